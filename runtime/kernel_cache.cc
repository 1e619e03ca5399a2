#include "runtime/kernel_cache.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <new>
#include <system_error>
#include <thread>

#include "absl/container/flat_hash_set.h"
#include "kernels/headroom.h"
#include "runtime/thread_pool.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

size_t ThreadsFor(size_t kernels) {
  // A thread's stack, and the heap that malloc reserves for it.
  constexpr int64_t kThreadBytes = 144 << 20;
  size_t threads = std::min<size_t>(AffinityCpus(), kernels);
  while (threads > 1 &&
         !CheckHeadroom(threads * (kThreadBytes + kCompileBytes)).ok()) {
    threads /= 2;
  }
  return threads;
}

// The threads end with the compile, so none is left to fight the host's pool.
void ForEachInParallel(size_t count, absl::FunctionRef<void(size_t)> body) {
  const size_t threads = ThreadsFor(count);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < count; i = next++) body(i);
  };
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < threads) helpers.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
    // The threads that did start finish the job.
  }
  work();
}

// An exception must not leave one of our threads.
absl::StatusOr<KernelCache::Code> CompileSafely(
    const KernelCache::Compiler& compile, const Step& step) {
  try {
    SIROCCO_RETURN_IF_ERROR(CheckHeadroom());
    return compile(step);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace

std::string KernelKey(const Step& step) {
  return step.device.ToString() + " " + ToString(step.kernel);
}

struct KernelCache::Entry {
  std::mutex compiling;
  Code code;
};

std::shared_ptr<KernelCache::Entry> KernelCache::Find(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  if (entries_.size() >= sweep_at_) {
    absl::erase_if(entries_,
                   [](const auto& item) { return item.second.expired(); });
    sweep_at_ = std::max(sweep_at_, 2 * entries_.size());
  }
  std::weak_ptr<Entry>& slot = entries_[key];
  std::shared_ptr<Entry> entry = slot.lock();
  if (entry == nullptr) slot = entry = std::make_shared<Entry>();
  return entry;
}

absl::StatusOr<std::vector<KernelCache::Code>> KernelCache::Get(
    const Plan& plan, const Compiler& compile) {
  std::vector<std::shared_ptr<Entry>> entries(plan.steps.size());
  absl::flat_hash_set<const Entry*> seen;
  std::vector<size_t> distinct;
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    if (plan.steps[i].kind != Step::kKernel) continue;
    entries[i] = Find(KernelKey(plan.steps[i]));
    if (seen.insert(entries[i].get()).second) distinct.push_back(i);
  }
  // The slowest to compile go first, so that the threads end together.
  std::ranges::stable_sort(distinct, std::greater(),
                           [&](size_t i) { return plan.steps[i].kernel.kind; });

  std::vector<absl::Status> statuses(distinct.size());
  ForEachInParallel(distinct.size(), [&](size_t job) {
    const Step& step = plan.steps[distinct[job]];
    Entry& entry = *entries[distinct[job]];
    const std::scoped_lock lock(entry.compiling);
    if (entry.code != nullptr) return;
    absl::StatusOr<Code> code = CompileSafely(compile, step);
    statuses[job] = code.status();
    if (code.ok()) entry.code = *std::move(code);
  });
  for (size_t job = 0; job < distinct.size(); ++job) {
    const Step& step = plan.steps[distinct[job]];
    if (statuses[job].ok()) continue;
    return absl::Status(statuses[job].code(),
                        step.origins.back()->Locate(statuses[job].message()));
  }

  std::vector<Code> codes(plan.steps.size());
  for (size_t i = 0; i < codes.size(); ++i) {
    // Holding the code holds its entry, which is what keeps it in the cache.
    if (entries[i]) codes[i] = Code(entries[i], entries[i]->code.get());
  }
  return codes;
}

}  // namespace sirocco
