#include "compiler/pass_manager.h"

#include <chrono>

#include "absl/strings/str_cat.h"
#include "symbolic/status.h"

namespace sirocco {

absl::Status PassManager::Run(Compilation& compilation,
                              const Listener& after_pass) const {
  for (const Pass& pass : passes_) {
    const std::string place = absl::StrCat(name_, ", pass ", pass.name);
    const auto start = std::chrono::steady_clock::now();
    const absl::StatusOr<bool> changed = pass.run(compilation);
    const std::chrono::duration<double> time =
        std::chrono::steady_clock::now() - start;
    SIROCCO_RETURN_IF_ERROR(Annotate(changed.status(), place));
    if (after_pass) after_pass({pass, compilation, *changed, time.count()});
    if (!*changed) continue;
    const absl::Status validity = compilation.plan ? Verify(*compilation.plan)
                                                   : Verify(compilation.graph);
    if (!validity.ok()) {
      return absl::InternalError(
          absl::StrCat(place, " left invalid IR: ", validity.message()));
    }
  }
  return absl::OkStatus();
}

std::string ToString(const Compilation& compilation) {
  return compilation.plan ? ToString(*compilation.plan)
                          : ToString(compilation.graph);
}

}  // namespace sirocco
