#include "kernels/cuda/unit_operand.h"

#include <utility>
#include <vector>

#include "kernels/cuda/matrix_units.h"

namespace sirocco::cuda_contraction {
namespace {

// What `expr` grows by from one lane of an aligned run to the next.
std::optional<Expr> StrideInRuns(const Kernel& kernel, const Expr& expr) {
  std::vector<Expr> axes(kernel.rank());
  for (int id = 0; id < kernel.rank(); ++id) axes[id] = kernel.Axis(id);
  Expr& depth = axes[kernel.k_axis()];
  depth = depth * kUnitRun + Expr::Axis(kernel.rank(), kUnitRun);
  return expr.SubstituteAxes(axes).Stride(kernel.rank());
}

// Whether it follows from the position alone, and is the same over a run.
bool IsOfWholeRuns(const Kernel& kernel, NodeId condition) {
  const std::vector<bool> needed = kernel.NodesNeededBy({condition});
  for (NodeId id = 0; id < std::ssize(needed); ++id) {
    const Node& node = kernel.nodes[id];
    if (!needed[id] || node.kind == Node::kConstant ||
        node.kind == Node::kCompute) {
      continue;
    }
    if (node.kind != Node::kIndex || StrideInRuns(kernel, node.expr) != Expr(0))
      return false;
  }
  return true;
}

NodeId WithoutCast(const Kernel& kernel, NodeId id) {
  const Node& node = kernel.nodes[id];
  return node.kind == Node::kCast && IsFloat(node.dtype) ? node.operands[0]
                                                         : id;
}

bool IsZero(const Node& node) {
  return node.kind == Node::kConstant &&
         node.constant == Scalar::FromDouble(0, node.dtype);
}

}  // namespace

Value UnitOperand::Run::GetIf(Value inside) const {
  CodeBuilder& code = *halves.code;
  return code.Select(inside & is_kept, halves,
                     code.Float(0, halves.dtype, halves.lanes));
}

std::optional<UnitOperand> UnitOperand::Match(const Kernel& kernel, int index) {
  const NodeId operand = OperandOf(kernel, index);
  UnitOperand match(operand, kNoNode);
  const Node& choice = kernel.nodes[WithoutCast(kernel, operand)];
  if (choice.kind == Node::kCompute && choice.op == ScalarOp::kWhere &&
      choice.dtype == DType::kF32 && IsZero(kernel.nodes[choice.operands[2]]) &&
      IsOfWholeRuns(kernel, choice.operands[0])) {
    match = {WithoutCast(kernel, choice.operands[1]), choice.operands[0]};
  }
  const Node& load = kernel.nodes[match.load_];
  if (load.kind != Node::kLoad || !load.operands.empty() ||
      !IsHalf(load.dtype) || load.dtype != kernel.nodes[operand].dtype ||
      StrideInRuns(kernel, load.expr) != Expr(1)) {
    return std::nullopt;
  }
  return match;
}

bool UnitOperand::AssumeAligned(const Kernel& kernel,
                                CudaAssumptions& assumptions) const {
  const Node& load = kernel.nodes[load_];
  assumptions.PromiseAxisStep(kernel.k_axis(), kUnitRun);
  return assumptions.AssumeMultiple(kernel.InnerCount(), kUnitRun) &&
         assumptions.AssumeAlignedRun(load.buffer, load.expr, kUnitRun) ==
             kWidestAccessBytes;
}

Value UnitOperand::Locate(LoopFunction& function, BodyEmitter& body) const {
  const Node& load = function.kernel().nodes[load_];
  return function.code().Offset(function.frame().buffers[load.buffer],
                                body.Emit(load.expr));
}

Value UnitOperand::Locate(LoopFunction& function, Axes axes) const {
  BodyEmitter body(function.frame(), {std::move(axes)});
  return Locate(function, body);
}

UnitOperand::Run UnitOperand::Load(LoopFunction& function, Axes axes) const {
  BodyEmitter body(function.frame(), {std::move(axes)});
  return {function.code().Load(Locate(function, body), kUnitRun,
                               {.alignment = kWidestAccessBytes}),
          condition_ == kNoNode ? function.True() : body.Emit(condition_)};
}

}  // namespace sirocco::cuda_contraction
