// Each pool is one loop kernel, which reads its operand in any layout.
#include <algorithm>
#include <numeric>

#include "compiler/step_writer.h"
#include "compiler/window_loops.h"
#include "symbolic/ops.h"

namespace sirocco {
namespace {

// The most elements that one of `count` adaptive windows covers of `size`.
Expr AdaptiveTaps(const Expr& size, const Expr& count) {
  if (size.constant() && count.constant()) {
    return CeilDiv(size + count - std::gcd(size.offset(), count.offset()),
                   count);
  }
  return ExactDiv(size, count).value_or(FloorDiv(size, count) + 2);
}

// Adaptive windows are their own transpose, so this serves unpool as well.
Expr AdaptiveTap(EdgeGuard& guard, const Expr& number, const Expr& tap,
                 const Expr& size, const Expr& count) {
  const Expr position = FloorDiv(number * size, count) + tap;
  guard.RequireLess(position, CeilDiv((number + 1) * size, count));
  return Min(position, size - 1);
}

class PoolLowering {
 public:
  explicit PoolLowering(StepWriter& writer)
      : writer_(writer),
        statement_(writer.statement()),
        x_(writer.ViewOf("x")),
        result_(writer.DefineResult()),
        is_unpool_(statement_.op->name == "unpool"),
        windows_(Windows()),
        first_(x_.layout.rank() - PooledRank()),
        loops_(result_.layout.shape, Taps()),
        kernel_(loops_.kernel()),
        source_(Source()) {}

  void Run() && {
    const NodeId element = Widen(kernel_, writer_.Load(kernel_, x_, source_));
    const NodeId value = statement_.op->scalar_op == ScalarOp::kMax
                             ? Greatest(element)
                             : loops_.GuardedSum(IfChosen(element));
    writer_.Finish(kernel_, result_, loops_.outer(), {.value = value});
  }

 private:
  std::vector<Window> Windows() const {
    const Shape taps = statement_.GetList<Expr>("window");
    return taps.empty() ? std::vector<Window>() : WindowsOf(statement_, taps);
  }

  int PooledRank() const {
    return static_cast<int>(std::max(
        windows_.size(), statement_.Get<Argument::List>("size").size()));
  }

  Shape Taps() const {
    Shape taps;
    for (int axis = first_; axis < x_.layout.rank(); ++axis) {
      if (windows_.empty()) {
        taps.push_back(
            AdaptiveTaps(x_.layout.shape[axis], result_.layout.shape[axis]));
      } else {
        const Window& window = windows_[axis - first_];
        taps.push_back(is_unpool_ ? EdgeGuard::CoveringCount(window)
                                  : window.taps);
      }
    }
    return taps;
  }

  Position Source() {
    Position source = loops_.outer();
    for (int axis = first_; axis < x_.layout.rank(); ++axis) {
      const Expr& tap = loops_.inner()[axis - first_];
      const Expr& size = x_.layout.shape[axis];
      Expr& at = source[axis];
      if (windows_.empty()) {
        at = AdaptiveTap(loops_.guard(), at, tap, size,
                         result_.layout.shape[axis]);
      } else if (is_unpool_) {
        at = loops_.guard()
                 .Covering(windows_[axis - first_], at, tap, size)
                 .first;
      } else {
        at = loops_.guard().Covered(windows_[axis - first_], at, tap, size);
      }
    }
    return source;
  }

  // Row-major, over the pooled axes of `image`.
  Expr Flat(const View& image, const Position& position) const {
    Expr flat;
    for (int axis = first_; axis < image.layout.rank(); ++axis) {
      flat = flat * image.layout.shape[axis] + position[axis];
    }
    return flat;
  }

  NodeId IfChosen(NodeId element) {
    if (statement_["positions"].is_none()) return element;
    const NodeId chosen =
        writer_.Load(kernel_, writer_.ViewOf("positions"), source_);
    const NodeId here = kernel_.Index(Flat(result_, loops_.outer()));
    const NodeId zero =
        kernel_.Constant(Scalar::FromInt(0).Cast(kernel_.node(element).dtype));
    return kernel_.Compute(
        ScalarOp::kWhere,
        {kernel_.Compute(ScalarOp::kEq, {chosen, here}), element, zero});
  }

  NodeId Greatest(NodeId element) {
    const Scalar lowest = Scalar::Lowest(kernel_.node(element).dtype);
    const NodeId peak =
        loops_.Reduce(ScalarOp::kMax, loops_.guard().Guarded(element, lowest));
    writer_.AddStore(kernel_, writer_.Define(statement_.results[1]),
                     loops_.outer(), {.value = PositionOf(element, peak)});
    return peak;
  }

  // Each element gets a rank, of which the greatest wins: a NaN its position,
  // one equal to the peak the complement of that, and the rest the lowest.
  NodeId PositionOf(NodeId element, NodeId peak) {
    using enum ScalarOp;
    const Shape& shape = x_.layout.shape;
    const Expr count = Product(absl::MakeConstSpan(shape).subspan(first_));
    const DType dtype =
        ProvablyAtMost(count, INT32_MAX) ? DType::kI32 : DType::kI64;
    const Expr flat = Flat(x_, source_);
    const auto number = [&](const Expr& value) {
      return kernel_.Cast(kernel_.Index(value), dtype);
    };
    const NodeId lowest = kernel_.Constant(Scalar::Lowest(dtype));
    NodeId rank = kernel_.Compute(
        kWhere,
        {kernel_.Compute(kEq, {element, peak}), number(-flat - 1), lowest});
    if (IsFloat(kernel_.node(element).dtype)) {
      rank = kernel_.Compute(
          kWhere, {kernel_.Compute(kIsNan, {element}), number(flat), rank});
    }
    const NodeId best = loops_.Reduce(
        kMax, loops_.guard().Guarded(rank, Scalar::Lowest(dtype)));
    const NodeId position =
        kernel_.Compute(kMax, {best, kernel_.Compute(kNot, {best})});
    return kernel_.Compute(
        kWhere, {kernel_.Compute(kEq, {best, lowest}), number(-1), position});
  }

  StepWriter& writer_;
  const Statement& statement_;
  const View x_;
  const View result_;
  const bool is_unpool_;
  const std::vector<Window> windows_;  // None if they are adaptive.
  const int first_;                    // Of the pooled axes.
  WindowLoops loops_;
  KernelBuilder& kernel_;
  const Position source_;  // In x.
};

}  // namespace

void LowerPool(StepWriter& writer) { PoolLowering(writer).Run(); }

}  // namespace sirocco
