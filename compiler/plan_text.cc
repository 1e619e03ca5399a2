// Prints a plan, leaving out only the buffers that nothing touches.
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "compiler/plan.h"
#include "symbolic/graph_parser.h"

namespace sirocco {
namespace {

class PlanPrinter {
 public:
  explicit PlanPrinter(const Plan& plan)
      : plan_(plan), is_used_(plan.buffers.size()) {}

  // The declarations come first, but follow from what the rest uses.
  std::string Print() && {
    std::string steps;
    for (size_t id = 0; id < plan_.faults.size(); ++id) {
      const Fault& fault = plan_.faults[id];
      absl::StrAppend(&steps, "  fault ", id, ": ",
                      absl::StatusCodeToString(fault.code), " ",
                      Quote(fault.problem), " limit ", Text(fault.limit),
                      OriginText(*fault.origin), "\n");
    }
    for (const Step& step : plan_.steps) steps += Text(step);
    absl::StrAppend(&steps, "  return", plan_.outputs.empty() ? "" : " ",
                    Join(plan_.outputs), "\n}\n");
    std::string buffers;
    for (int id = 0; id < std::ssize(plan_.buffers); ++id) {
      if (!is_used_[id] && plan_.buffers[id].home != Buffer::kInput) continue;
      buffers += Declaration(id);
    }
    std::string text = "plan {\n";
    for (const auto& [id, range] : symbols_) {
      absl::StrAppend(&text, "  s", id, " in ", range.ToString(), " near ",
                      range.hint, "\n");
    }
    return absl::StrCat(text, buffers, steps);
  }

 private:
  void Note(absl::Span<const Expr> exprs) {
    for (const Expr& expr : exprs) {
      expr.ForEachSymbol([&](const Atom& s) { symbols_[s.id] = s.range; });
    }
  }

  template <typename T>
  std::string Join(const std::vector<T>& items) {
    return absl::StrJoin(items, ", ", [&](std::string* text, const T& item) {
      *text += Text(item);
    });
  }

  std::string Text(const Expr& expr) {
    Note({expr});
    return expr.ToString();
  }
  std::string Text(int buffer) {
    is_used_[buffer] = true;
    return absl::StrCat("b", buffer);
  }
  std::string Text(const TensorType& type) {
    Note(type.layout.shape);
    Note(type.layout.strides);
    Note({type.layout.offset});
    return ExactText(type);
  }
  std::string Text(const View& view) {
    TensorType type = plan_.buffers[view.buffer].type;
    if (view.layout == type.layout) return Text(view.buffer);
    type.layout = view.layout;
    return absl::StrCat(Text(view.buffer), " as ", Text(type));
  }
  std::string Text(const std::variant<View, Expr>& operand) {
    return std::visit([&](const auto& value) { return Text(value); }, operand);
  }

  std::string Text(const Step& step) {
    std::string text;
    for (const OriginRef& origin : step.origins) {
      const std::string place = OriginText(*origin);
      if (!place.empty()) absl::StrAppend(&text, "  origin", place, "\n");
    }
    if (step.kind == Step::kKernel) return text + KernelText(step);
    std::string call = "transfer";
    if (step.kind != Step::kTransfer) {
      call = step.kind == Step::kGuard
                 ? "guard"
                 : absl::StrCat("host_call ", step.host_id);
      absl::StrAppend(&call, " ", Quote(step.host_name));
    }
    return absl::StrCat(text, "  ", call, "(", Join(step.operands), ") -> (",
                        Join(step.results), ")\n");
  }

  std::string KernelText(const Step& step) {
    const Kernel& kernel = step.kernel;
    std::string text = "  ";
    if (step.buffers.empty()) {
      Note(kernel.extents);
      if (kernel.convolution) {
        for (const Shape& shape : kernel.convolution->shapes) Note(shape);
      }
      for (const Node& node : kernel.nodes) Note({node.expr});
      for (const Store& store : kernel.stores) Note({store.address});
      for (const int id : step.Reads()) is_used_[id] = true;
      for (const int id : step.Writes()) is_used_[id] = true;
    } else {
      absl::StrAppend(&text, "launch(", Join(step.buffers), ") ");
    }
    if (!step.symbols.empty()) {
      absl::StrAppend(&text, "symbols[", Join(step.symbols), "] ");
    }
    if (!step.faults.empty()) {
      absl::StrAppend(&text, "faults(", absl::StrJoin(step.faults, ", "), ") ");
    }
    text += absl::StrReplaceAll(ToString(kernel), {{"\n", "\n  "}});
    text.resize(text.size() - 2);
    return text;
  }

  std::string Declaration(int id) {
    const Buffer& buffer = plan_.buffers[id];
    std::string text = absl::StrCat("  b", id, ": ", Text(buffer.type));
    if (buffer.home == Buffer::kInput) {
      absl::StrAppend(&text, " input ", buffer.input);
    }
    if (buffer.home == Buffer::kHostAllocated) text += " host_allocated";
    if (buffer.home == Buffer::kHostResult) text += " host_result";
    if (buffer.home == Buffer::kFolded) text += " folded";
    if (buffer.is_staged) text += " staged";
    if (buffer.is_fixed) text += " fixed";
    if (buffer.alias != id) absl::StrAppend(&text, " aliases b", buffer.alias);
    if (buffer.slot >= 0) absl::StrAppend(&text, " slot ", buffer.slot);
    return text + "\n";
  }

  const Plan& plan_;
  std::vector<bool> is_used_;
  std::map<int, SymbolRange> symbols_;
};

}  // namespace

std::string ToString(const Plan& plan) { return PlanPrinter(plan).Print(); }

}  // namespace sirocco
