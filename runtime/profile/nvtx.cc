#include "runtime/profile/nvtx.h"

#include <nvtx3/nvToolsExt.h>

namespace sirocco {
namespace {

class NvtxRanges final : public Ranges {
 public:
  void* Begin(const std::string& kernel) const override {
    nvtxRangePushA(kernel.c_str());
    return nullptr;
  }
  void End(void* /*range*/) const override { nvtxRangePop(); }
};

}  // namespace

std::shared_ptr<const Ranges> MakeNvtxRanges() {
  return std::make_shared<NvtxRanges>();
}

}  // namespace sirocco
