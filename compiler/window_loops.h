// Kernels over windows that may hang over the edge of an image.
#pragma once

#include <utility>
#include <vector>

#include "compiler/step_writer.h"
#include "symbolic/windows.h"

namespace sirocco {

// Gives positions that are safe to load, and tracks where they are the true
// ones.
class EdgeGuard {
 public:
  explicit EdgeGuard(KernelBuilder& kernel);

  void RequireLess(const Expr& a, const Expr& b);
  Expr Within(const Expr& position, const Expr& size);
  // Under `tap` of window `number`, in an axis of `size`.
  Expr Covered(const Window& window, const Expr& number, const Expr& tap,
               const Expr& size);
  // Which of `count` windows has `tap` at `position`.
  Expr WithTapAt(const Window& window, const Expr& position, const Expr& tap,
                 const Expr& count);
  // Of `count` windows, at most CoveringCount cover `position`. Gives the
  // number of the one at `turn`, and its tap there.
  std::pair<Expr, Expr> Covering(const Window& window, const Expr& position,
                                 const Expr& turn, const Expr& count);
  static Expr CoveringCount(const Window& window);

  // `value` where the positions so far are true, and `otherwise` elsewhere.
  NodeId Guarded(NodeId value, Scalar otherwise);

 private:
  KernelBuilder& kernel_;
  NodeId is_true_;
};

// A kLoops kernel, which leaves out the inner axes of extent 1.
class WindowLoops {
 public:
  WindowLoops(const Shape& outer, const Shape& inner);
  WindowLoops(const WindowLoops&) = delete;
  WindowLoops& operator=(const WindowLoops&) = delete;

  KernelBuilder& kernel() { return kernel_; }
  EdgeGuard& guard() { return guard_; }
  const Position& outer() const { return outer_; }
  const Position& inner() const { return inner_; }

  NodeId Reduce(ScalarOp op, NodeId value);
  NodeId GuardedSum(NodeId value);

 private:
  KernelBuilder kernel_;
  EdgeGuard guard_;
  Position outer_;
  Position inner_;
};

}  // namespace sirocco
