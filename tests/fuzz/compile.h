// What was read goes on to the passes, which must cope with all that is let in.
#pragma once

#include "compiler/compiler.h"
#include "tests/fuzz/fuzzer.h"

namespace sirocco {

inline void RequireNoInternalError(const absl::Status& status) {
  Require(!absl::IsInternal(status), status.ToString());
}

inline absl::Status RunPipeline(Compilation& compilation) {
  struct FusesAll final : Target {
    bool Accepts(const Kernel& /*fused*/) const override { return true; }
  };
  static const FusesAll kTarget;
  static const Compiler kCompiler;
  compilation.target = [](DeviceId) -> const Target* { return &kTarget; };
  SIROCCO_RETURN_IF_ERROR(Verify(compilation));
  return kCompiler.Run(compilation);
}

}  // namespace sirocco
