#include "tests/compiler/support.h"

#include "absl/strings/str_split.h"
#include "compiler/text.h"

namespace sirocco {

std::function<absl::StatusOr<const Target*>(DeviceId)> FixedTarget(
    bool accepts) {
  struct Fixed final : Target {
    bool Accepts(const Kernel& /*fused*/) const override { return answer; }
    bool answer = true;
  };
  const auto target = std::make_shared<Fixed>();
  target->answer = accepts;
  return [target](DeviceId) -> const Target* { return target.get(); };
}

std::string Opt(absl::string_view passes, absl::string_view text,
                const Compiler& compiler, bool accepts) {
  absl::StatusOr<Compilation> compilation = ParseCompilation(text);
  absl::Status status = compilation.status();
  if (status.ok()) {
    compilation->target = FixedTarget(accepts);
    const std::vector<std::string> names =
        absl::StrSplit(passes, ',', absl::SkipEmpty());
    status = compiler.Run(*compilation, names);
  }
  return status.ok() ? ToString(*compilation)
                     : absl::StrCat("error: ", status.message());
}

}  // namespace sirocco
