#include "compiler/window_loops.h"

namespace sirocco {
namespace {

Shape WithoutOnes(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

EdgeGuard::EdgeGuard(KernelBuilder& kernel)
    : kernel_(kernel), is_true_(kernel.Constant(Scalar::FromBool(true))) {}

void EdgeGuard::RequireLess(const Expr& a, const Expr& b) {
  if (ProvablyLess(a, b)) return;
  const NodeId is_less =
      kernel_.Compute(ScalarOp::kLt, {kernel_.Index(a), kernel_.Index(b)});
  is_true_ = kernel_.Compute(ScalarOp::kAnd, {is_true_, is_less});
}

Expr EdgeGuard::Within(const Expr& position, const Expr& size) {
  RequireLess(-1, position);
  RequireLess(position, size);
  return Min(Max(position, 0), size - 1);
}

Expr EdgeGuard::Covered(const Window& window, const Expr& number,
                        const Expr& tap, const Expr& size) {
  return Within(number * window.stride + tap * window.dilation - window.padding,
                size);
}

Expr EdgeGuard::WithTapAt(const Window& window, const Expr& position,
                          const Expr& tap, const Expr& count) {
  const Expr start = position + window.padding - tap * window.dilation;
  RequireLess(Mod(start, window.stride), 1);
  return Within(FloorDiv(start, window.stride), count);
}

Expr EdgeGuard::CoveringCount(const Window& window) {
  return window.dilation == 1 ? CeilDiv(window.taps, window.stride)
                              : window.taps;
}

std::pair<Expr, Expr> EdgeGuard::Covering(const Window& window,
                                          const Expr& position,
                                          const Expr& turn, const Expr& count) {
  if (window.dilation != 1) {
    return {WithTapAt(window, position, turn, count), turn};
  }
  const Expr padded = position + window.padding;
  return {
      Within(FloorDiv(padded, window.stride) - turn, count),
      Within(Mod(padded, window.stride) + turn * window.stride, window.taps)};
}

NodeId EdgeGuard::Guarded(NodeId value, Scalar otherwise) {
  const NodeId other =
      kernel_.Constant(otherwise.Cast(kernel_.node(value).dtype));
  return kernel_.Compute(ScalarOp::kWhere, {is_true_, value, other});
}

WindowLoops::WindowLoops(const Shape& outer, const Shape& inner)
    : kernel_(Kernel::kLoops, outer, WithoutOnes(inner)),
      guard_(kernel_),
      outer_(Axes(kernel_, 0, static_cast<int>(outer.size()))) {
  int axis = static_cast<int>(outer.size());
  for (const Expr& extent : inner) {
    inner_.push_back(extent == 1 ? 0 : kernel_.Axis(axis++));
  }
}

NodeId WindowLoops::Reduce(ScalarOp op, NodeId value) {
  return kernel_.kernel().inner_rank() == 0 ? value : kernel_.Reduce(op, value);
}

NodeId WindowLoops::GuardedSum(NodeId value) {
  return Reduce(ScalarOp::kAdd, guard_.Guarded(value, Scalar::FromInt(0)));
}

}  // namespace sirocco
