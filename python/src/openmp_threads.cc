#include "python/src/openmp_threads.h"

#include <dlfcn.h>

namespace sirocco::python {
namespace {

// Looks where the dynamic linker does: in the global scope, then in what the
// library depends on.
template <typename Function>
void Find(void* library, const char* name, Function*& function) {
  void* address = dlsym(RTLD_DEFAULT, name);
  if (address == nullptr) address = dlsym(library, name);
  function = reinterpret_cast<Function*>(address);
}

struct Region {
  void (*worker)(void* job, int32_t index);
  void* job;
  int (*thread_index)();
};

void RunRegion(void* data) {
  const Region& region = *static_cast<const Region*>(data);
  region.worker(region.job, region.thread_index());
}

}  // namespace

OpenMpThreads::OpenMpThreads(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return;
  Find(handle, "omp_get_thread_num", thread_index_);
  Find(handle, "omp_get_num_procs", core_count_);
  if (thread_index_ != nullptr && core_count_ != nullptr)
    Find(handle, "GOMP_parallel", parallel_);
  dlclose(handle);
}

void OpenMpThreads::Run(int threads, void (*worker)(void*, int32_t),
                        void* job) const {
  if (threads <= 1 || !usable()) {
    worker(job, 0);
    return;
  }
  const int busy = busy_.fetch_add(threads);
  if (busy > 0 && busy + threads > core_count_()) {
    worker(job, 0);
  } else {
    Region region = {worker, job, thread_index_};
    parallel_(RunRegion, &region, threads, 0);
  }
  busy_ -= threads;
}

}  // namespace sirocco::python
