// Prints docs/ops.md.
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "symbolic/ops.h"

namespace sirocco {
namespace {

constexpr absl::string_view kIntroduction = R"(# Ops

<!-- Made from the op table by `tools/dev docs`. -->

Every front end records these ops, by name. Arguments go by position or keyword.

- Nothing is promoted. Tensor operands share a dtype and a device, and a number
  in place of an elementwise operand is cast to that dtype.
- Operands broadcast where a size is the constant 1.
- An op on f16 or bf16 computes in f32, numbers included, and rounds once.
- Integers wrap. The elementwise float functions take integers too, each
  converted to f64.
- An integer argument may be symbolic. A negative axis counts from the back.
- New storage is dense. It follows the operands' order of axes for an
  elementwise op or cast, and is row-major otherwise. The keyword
  `result_strides` sets other dense strides.
)";

// In the page's order.
constexpr absl::string_view kSections[] = {"Views", "Primitives", "Composites",
                                           "Elementwise ops"};

absl::string_view SectionOf(const OpDef& op) {
  switch (op.kind) {
    case OpKind::kView:
    case OpKind::kReshape:
      return kSections[0];
    case OpKind::kComposite:
      return kSections[2];
    case OpKind::kElementwise:
      return kSections[3];
    default:
      return kSections[1];
  }
}

std::string AcceptedDTypes(const OpDef& op) {
  if (op.kind != OpKind::kElementwise) return "";
  std::vector<absl::string_view> names;
  for (const auto& [bit, name] : {std::pair(ScalarOpDef::kFloats, "floats"),
                                  std::pair(ScalarOpDef::kIntegers, "integers"),
                                  std::pair(ScalarOpDef::kBools, "bool")}) {
    if ((Def(op.scalar_op).accepts & bit) != 0) names.emplace_back(name);
  }
  return absl::StrCat(" On ", absl::StrJoin(names, ", "), ".");
}

std::string Row(const OpDef& op) {
  const auto format = [](std::string* text, const Parameter& parameter) {
    absl::StrAppend(text, parameter.name);
    if (!parameter.default_value) return;
    absl::StrAppend(text, "=", ToString(*parameter.default_value));
  };
  return absl::StrCat("| `", op.name, "(",
                      absl::StrJoin(op.parameters, ", ", format), ")` | ",
                      op.doc, AcceptedDTypes(op), " |\n");
}

void PrintPage() {
  std::cout << kIntroduction;
  for (const absl::string_view section : kSections) {
    std::cout << "\n## " << section << "\n\n| Op | Meaning |\n|---|---|\n";
    for (const OpDef& op : OpTable()) {
      if (SectionOf(op) == section) std::cout << Row(op);
    }
  }
}

}  // namespace
}  // namespace sirocco

int main() { sirocco::PrintPage(); }
