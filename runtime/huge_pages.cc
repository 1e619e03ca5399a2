#include "runtime/huge_pages.h"

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace sirocco {

void AskForHugePages(const TensorRef& tensor) {
  constexpr int64_t kHugePageBytes = 2 << 20;
  int64_t bytes = ByteSize(tensor.dtype);
  for (const int64_t size : tensor.shape) bytes *= size;
  if (bytes < 2 * kHugePageBytes || tensor.device.kind != DeviceId::kCpu)
    return;
  const int64_t before =
      -reinterpret_cast<intptr_t>(tensor.data) & (kHugePageBytes - 1);
  // A refusal costs only speed.
  madvise(static_cast<std::byte*>(tensor.data) + before,
          (bytes - before) & -kHugePageBytes, MADV_HUGEPAGE);
}

}  // namespace sirocco
