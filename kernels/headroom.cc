#include "kernels/headroom.h"

#include <sys/mman.h>

#include "absl/strings/str_cat.h"

namespace sirocco {

absl::Status CheckHeadroom(int64_t bytes) {
  void* const trial = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (trial == MAP_FAILED) {
    return absl::ResourceExhaustedError(
        absl::StrCat("out of memory: compiling a kernel needs ", bytes >> 20,
                     " MB to work in"));
  }
  munmap(trial, bytes);
  return absl::OkStatus();
}

}  // namespace sirocco
