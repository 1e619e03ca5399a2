// Checks that a plan is well formed. It may have come from text, so nothing is
// looked up before its index is checked.
#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "compiler/plan.h"
#include "compiler/text.h"

namespace sirocco {
namespace {

// What is wrong, or nothing.
using Flaw = absl::string_view;

template <typename T>
bool Has(const std::vector<T>& items, int index) {
  return static_cast<size_t>(index) < items.size();
}

// Several stores may fill a staged buffer, each its own stretch, in order.
bool EndsBefore(const Plan& plan, const Store& first, const Store& second) {
  if (first.buffer != second.buffer || !plan.buffers[first.buffer].is_staged) {
    return false;
  }
  const std::optional<Expr> last = UpperBound(first.address);
  return last && ProvablyLess(*last, second.address);
}

// Whether some point could see another point's store.
bool HasRace(const Plan& plan, const Kernel& kernel, const Store& store) {
  const auto may_overlap = [&](int buffer) {
    return plan.buffers[buffer].alias == plan.buffers[store.buffer].alias;
  };
  const Store* end = std::to_address(kernel.stores.end());
  const Store* next =
      std::ranges::find_if(&store + 1, end, may_overlap, &Store::buffer);
  if (next != end && !EndsBefore(plan, store, *next)) return true;
  return std::ranges::any_of(kernel.nodes, [&](const Node& node) {
    if (node.kind != Node::kLoad || !may_overlap(node.buffer)) return false;
    return !kernel.IsPointwise() || node.buffer != store.buffer ||
           node.expr != store.address || !node.operands.empty();
  });
}

// The node that combines over the inner axes, by the kernel's kind.
Node::Kind MainNode(const Kernel& kernel) {
  return std::array{Node::kReduce, Node::kScan, Node::kConstant, Node::kDot,
                    Node::kAttend}[kernel.kind];
}

Flaw FlawInRoles(const Kernel& kernel) {
  if (kernel.inner_rank() > 0 && kernel.Find(MainNode(kernel)) == kNoNode) {
    return "nothing combines over its inner axes";
  }
  for (const Store& store : kernel.stores) {
    const uint64_t axes = store.address.axes() | kernel.nodes[store.value].axes;
    if (!store.per_inner_point && (axes & kernel.inner_axes()) != 0) {
      return "a store per outer point uses an inner axis";
    }
  }
  return "";
}

bool IsWellFormed(const Convolution& convolution) {
  const auto is_pair = [](const Shape& steps) {
    return steps.size() == 2 && steps[0].constant() && steps[1].constant();
  };
  const auto is_array = [](const Shape& shape) { return shape.size() == 4; };
  return std::ranges::all_of(convolution.shapes, is_array) &&
         is_pair(convolution.stride) && is_pair(convolution.padding) &&
         is_pair(convolution.dilation);
}

Flaw FlawInDomain(const Kernel& kernel) {
  constexpr std::array kInnerRanks = {-1, 1, 0, 1, 2};
  if (kernel.rank() >= Expr::kMaxAxes || kernel.inner_rank() < 0 ||
      kernel.outer_rank < (kernel.kind >= Kernel::kMatmul ? 2 : 0) ||
      (kernel.kind != Kernel::kLoops &&
       kernel.inner_rank() != kInnerRanks[kernel.kind])) {
    return "its kind does not allow that many axes";
  }
  for (const Expr& extent : kernel.extents) {
    if (extent.axes() != 0 || extent.constant().value_or(0) < 0) {
      return "an extent is negative or uses an axis";
    }
  }
  const auto combining =
      std::ranges::count(kernel.nodes, true, &Node::CombinesInnerAxes);
  if (kernel.kind != Kernel::kLoops && combining > 1) {
    return "more than one node combines over its inner axes";
  }
  if (kernel.convolution && !IsWellFormed(*kernel.convolution)) {
    return "its convolution is not over two axes with constant steps";
  }
  if (kernel.stores.empty()) return "it stores nothing";
  return kernel.kind == Kernel::kScatter && kernel.stores.size() > 1
             ? "a scatter has more than one store"
             : "";
}

using DTypes = absl::Span<const DType>;

bool FitsCompute(const Node& node, DTypes operands) {
  const ScalarOpDef& def = Def(node.op);
  if (std::ssize(operands) != def.arity) return false;
  const DType main = operands[def.main_operand()];
  const uint8_t group = IsFloat(main)     ? ScalarOpDef::kFloats
                        : IsInteger(main) ? ScalarOpDef::kIntegers
                                          : ScalarOpDef::kBools;
  std::array expected = {main, main, main};
  using enum ScalarOpDef::Signature;
  if (def.signature == kSelect) expected[0] = DType::kBool;
  if (def.signature == kI32Exponent) expected[1] = DType::kI32;
  return (def.accepts & group) != 0 && !IsHalf(main) &&
         node.dtype == def.ResultType(main) &&
         operands == DTypes(expected).first(def.arity);
}

bool FitsOperands(const Node& node, DTypes operands) {
  const auto are = [&](DTypes expected) { return operands == expected; };
  const auto share_a_float = [&](size_t count) {
    return operands.size() >= count && IsFloat(operands[0]) &&
           node.dtype == ComputeType(operands[0]) &&
           operands[1] == operands[0] && operands[count - 1] == operands[0];
  };
  const bool adds_or_multiplies =
      node.op == ScalarOp::kAdd || node.op == ScalarOp::kMul;
  switch (node.kind) {
    case Node::kConstant:
      return operands.empty() && node.dtype == node.constant.dtype();
    case Node::kIndex:
      return operands.empty() && node.dtype == DType::kI64;
    case Node::kLoad:
      return operands.empty() || are({DType::kI64});
    case Node::kCast:
      return operands.size() == 1;
    case Node::kCompute:
      return FitsCompute(node, operands);
    case Node::kCheck:
      return node.dtype == DType::kBool && are({DType::kBool, DType::kI64});
    case Node::kReduce:
      return are({node.dtype}) && !IsHalf(node.dtype) &&
             (adds_or_multiplies || node.op == ScalarOp::kMin ||
              node.op == ScalarOp::kMax);
    case Node::kScan:
      return are({node.dtype}) && !IsHalf(node.dtype) && adds_or_multiplies;
    case Node::kDot:
      return share_a_float(2) && operands.size() == 2;
    case Node::kAttend:
      return share_a_float(3) && operands.size() <= 4 &&
             IsFloat(operands.back());
  }
  return false;
}

// Whether the operands of a dot or attend use only the axes that they may.
bool KeepsToItsAxes(const Kernel& kernel, const Node& node) {
  if (node.kind < Node::kDot) return true;
  const uint64_t m = uint64_t{1} << kernel.m_axis();
  const uint64_t n = m << 1;
  const uint64_t j = m << 2;
  const uint64_t d = m << 3;
  const std::array barred = node.kind == Node::kDot
                                ? std::array{n, m, uint64_t{}, uint64_t{}}
                                : std::array{n | j, m | n, m | d, n | d};
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if ((kernel.nodes[node.operands[i]].axes & barred[i]) != 0) return false;
  }
  return true;
}

class KernelChecker {
 public:
  KernelChecker(const Plan& plan, const Step& step)
      : plan_(plan), step_(step), kernel_(step.kernel) {}

  std::string Check() const {
    if (const Flaw flaw = FlawInDomain(kernel_); !flaw.empty()) {
      return std::string(flaw);
    }
    if (!IsBoundWell()) return "its bindings do not fit its declarations";
    for (NodeId id = 0; id < std::ssize(kernel_.nodes); ++id) {
      const Flaw flaw = FlawInNode(id);
      if (!flaw.empty()) return absl::StrCat("v", id, " ", flaw);
    }
    for (const Store& store : kernel_.stores) {
      const Flaw flaw = FlawInStore(store);
      if (!flaw.empty()) {
        return absl::StrCat("the store to b", store.buffer, " ", flaw);
      }
    }
    return std::string(is_bound() ? FlawInRoles(kernel_)
                                  : FindFlaw(plan_, kernel_));
  }

 private:
  bool is_bound() const { return !step_.buffers.empty(); }

  bool IsBoundWell() const {
    if (step_.buffers.size() != kernel_.buffers.size() ||
        step_.symbols.size() != kernel_.symbols.size()) {
      return false;
    }
    for (int id = 0; id < std::ssize(step_.buffers); ++id) {
      if (!Reaches(id, kernel_.buffers[id].dtype)) return false;
    }
    return std::ranges::all_of(step_.faults,
                               [&](int id) { return Has(plan_.faults, id); });
  }

  bool Reaches(int buffer, DType dtype) const {
    if (is_bound()) {
      if (!Has(step_.buffers, buffer)) return false;
      buffer = step_.buffers[buffer];
    }
    return Has(plan_.buffers, buffer) &&
           plan_.buffers[buffer].type.dtype == dtype &&
           plan_.buffers[buffer].type.device == step_.device;
  }

  bool IsInDomain(const Expr& expr) const {
    return (expr.axes() >> kernel_.rank()) == 0;
  }

  Flaw FlawInNode(NodeId id) const {
    const Node& node = kernel_.nodes[id];
    absl::InlinedVector<DType, 4> operands;
    for (const NodeId operand : node.operands) {
      if (operand < 0 || operand >= id) return "comes before its operand";
      operands.push_back(kernel_.nodes[operand].dtype);
    }
    if (!FitsOperands(node, operands)) return "does not fit its operands";
    if (!IsInDomain(node.expr)) return "uses an axis that the kernel lacks";
    if (node.kind == Node::kLoad && !Reaches(node.buffer, node.dtype)) {
      return "loads no buffer of its dtype and device";
    }
    if (node.kind == Node::kCheck &&
        !(is_bound() ? Has(step_.faults, node.fault)
                     : Has(plan_.faults, node.fault))) {
      return "names no fault";
    }
    if (node.CombinesInnerAxes() &&
        (node.kind != MainNode(kernel_) || kernel_.inner_rank() == 0)) {
      return "does not belong in this kind of kernel";
    }
    return KeepsToItsAxes(kernel_, node) ? ""
                                         : "has an operand along a wrong axis";
  }

  Flaw FlawInStore(const Store& store) const {
    const auto& nodes = kernel_.nodes;
    if (!Has(nodes, store.value)) return "has no value";
    if (!Reaches(store.buffer, nodes[store.value].dtype)) {
      return "finds no buffer of its dtype and device";
    }
    if (!IsInDomain(store.address)) return "uses an axis that the kernel lacks";
    const bool is_scatter = kernel_.kind == Kernel::kScatter;
    const auto fits = [&](NodeId id, DType dtype) {
      return id == kNoNode ||
             (is_scatter && Has(nodes, id) && nodes[id].dtype == dtype);
    };
    if (!fits(store.offset, DType::kI64) || !fits(store.mask, DType::kBool) ||
        (store.accumulate && !is_scatter)) {
      return "has an offset, mask or += that only a scatter may, in i64 and "
             "bool";
    }
    return store.per_inner_point && kernel_.kind >= Kernel::kMatmul
               ? "is per inner point of a contraction"
               : "";
  }

  const Plan& plan_;
  const Step& step_;
  const Kernel& kernel_;
};

Flaw FlawInBuffer(const Plan& plan, int id) {
  const Buffer& buffer = plan.buffers[id];
  const bool is_input = buffer.home == Buffer::kInput;
  if (buffer.alias != id &&
      !(is_input && Has(plan.buffers, buffer.alias) &&
        plan.buffers[buffer.alias].alias == buffer.alias &&
        plan.buffers[buffer.alias].home == Buffer::kInput)) {
    return "only an input may alias, and only the first input of its group";
  }
  return buffer.slot >= (buffer.home == Buffer::kArena ? plan.slot_count : 0)
             ? "its slot is not in the arena"
             : "";
}

bool IsShownToHost(const Plan& plan, const View& view) {
  return Has(plan.buffers, view.buffer) &&
         plan.buffers[view.buffer].home >= Buffer::kInput;
}

Flaw FlawInGuard(const Plan& plan, const Step& step) {
  const View* view = step.operands.size() == 1
                         ? std::get_if<View>(step.operands.data())
                         : nullptr;
  if (view != nullptr && step.results.empty() &&
      Has(plan.buffers, view->buffer)) {
    const TensorType& type = plan.buffers[view->buffer].type;
    if (type.dtype == DType::kBool && type.device == DeviceId() &&
        type.layout.ElementCount() == 1 && view->layout == type.layout) {
      return "";
    }
  }
  return "a guard needs one operand, which is a buffer of one bool on the CPU";
}

Flaw FlawInCall(const Plan& plan, const Step& step) {
  if (step.kind == Step::kGuard) return FlawInGuard(plan, step);
  const bool is_transfer = step.kind == Step::kTransfer;
  for (const int id : step.results) {
    if (!Has(plan.buffers, id) ||
        (plan.buffers[id].home == Buffer::kHostResult) == is_transfer) {
      return "a result must be a host_result buffer just if the host makes it";
    }
  }
  for (const auto& operand : step.operands) {
    const auto* view = std::get_if<View>(&operand);
    if (is_transfer ? view == nullptr || !Has(plan.buffers, view->buffer)
                    : view != nullptr && !IsShownToHost(plan, *view)) {
      return "an operand is not a buffer that it may read";
    }
  }
  if (!is_transfer) return "";
  if (step.operands.size() == 1 && step.results.size() == 1) {
    const View& from = std::get<View>(step.operands[0]);
    const TensorType& to = plan.buffers[step.results[0]].type;
    if (plan.buffers[from.buffer].type.dtype == to.dtype &&
        from.layout == to.layout) {
      return "";
    }
  }
  return "a transfer needs one operand, and one result like it";
}

}  // namespace

absl::string_view FindFlaw(const Plan& plan, const Kernel& kernel) {
  for (const Store& store : kernel.stores) {
    if (HasRace(plan, kernel, store)) return "it races with its own store";
  }
  return FlawInRoles(kernel);
}

std::optional<PlanFlaw> FindFlaw(const Plan& plan) {
  for (int id = 0; id < std::ssize(plan.buffers); ++id) {
    const Flaw flaw = FlawInBuffer(plan, id);
    if (!flaw.empty()) return {{absl::StrCat("b", id, ": ", flaw), -1}};
  }
  std::vector<bool> written(plan.buffers.size());
  const auto is_unset = [&](int id) {
    return !written[id] && plan.buffers[id].home != Buffer::kInput &&
           !plan.buffers[id].type.layout.IsEmpty();
  };
  std::optional<bool> is_bound;
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    const Step& step = plan.steps[index];
    const auto fail = [&](const auto&... problem) {
      return PlanFlaw{absl::StrCat("step ", index, ": ", problem...), index};
    };
    const bool is_kernel = step.kind == Step::kKernel;
    const std::string flaw = is_kernel ? KernelChecker(plan, step).Check()
                                       : std::string(FlawInCall(plan, step));
    if (!flaw.empty()) return fail(flaw);
    if (is_kernel && !is_bound) is_bound = !step.buffers.empty();
    if (is_kernel && is_bound == step.buffers.empty()) {
      return fail("either every kernel is bound, or none");
    }
    for (const int id : step.Reads()) {
      if (is_unset(id)) return fail("it reads b", id, " before it is written");
    }
    for (const int id : step.Writes()) written[id] = true;
  }
  for (const View& output : plan.outputs) {
    if (IsShownToHost(plan, output) && !is_unset(output.buffer)) continue;
    return {{absl::StrCat("output b", output.buffer,
                          " is in the arena, or is never written"),
             static_cast<int>(plan.steps.size())}};
  }
  return std::nullopt;
}

absl::Status Verify(const Plan& plan) {
  const std::optional<PlanFlaw> flaw = FindFlaw(plan);
  return flaw ? absl::InternalError(flaw->problem) : absl::OkStatus();
}

}  // namespace sirocco
