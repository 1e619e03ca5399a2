#include "compiler/scatter_axes.h"

#include <optional>

namespace sirocco {
namespace {

// Writes an offset as an expression, in which a checked index is a new axis.
class OffsetReader {
 public:
  explicit OffsetReader(const Kernel& kernel)
      : nodes_(kernel.nodes), next_axis_(kernel.rank()) {}

  std::optional<Expr> Read(NodeId id) {
    const Node& node = nodes_[id];
    if (node.kind == Node::kConstant) return node.constant.ToInt();
    if (node.kind == Node::kIndex) return node.expr;
    if (Is(node, ScalarOp::kWhere)) return ReadChecked(node);
    const bool adds = Is(node, ScalarOp::kAdd);
    if (!adds && !Is(node, ScalarOp::kMul)) return std::nullopt;
    const std::optional<Expr> a = Read(node.operands[0]);
    const std::optional<Expr> b = a ? Read(node.operands[1]) : a;
    if (!a || !b) return std::nullopt;
    return adds ? *a + *b : *a * *b;
  }

 private:
  static bool Is(const Node& node, ScalarOp op) {
    return node.kind == Node::kCompute && node.op == op;
  }

  // where(check(index >= 0 and index < size), index, 0)
  std::optional<Expr> ReadChecked(const Node& where) {
    const Node& check = nodes_[where.operands[0]];
    if (check.kind != Node::kCheck || next_axis_ == Expr::kMaxAxes) {
      return std::nullopt;
    }
    const Node& both = nodes_[check.operands[0]];
    if (!Is(both, ScalarOp::kAnd)) return std::nullopt;
    const auto bound = [&](int side, ScalarOp op) -> std::optional<Expr> {
      const Node& test = nodes_[both.operands[side]];
      if (!Is(test, op) || test.operands[0] != where.operands[1]) return {};
      return Read(test.operands[1]);
    };
    const std::optional<Expr> size = bound(1, ScalarOp::kLt);
    if (!size || size->axes() != 0 || bound(0, ScalarOp::kGe) != Expr(0) ||
        Read(where.operands[2]) != Expr(0)) {
      return std::nullopt;
    }
    return Expr::Axis(next_axis_++, *size);
  }

  const std::vector<Node>& nodes_;
  int next_axis_;
};

}  // namespace

int AxisApart(const Kernel& scatter) {
  const Store& store = scatter.stores[0];
  const std::optional<Expr> offset =
      store.offset == kNoNode ? 0 : OffsetReader(scatter).Read(store.offset);
  if (!offset) return -1;
  const Expr element = store.address + *offset;
  for (int axis = 0; axis < scatter.rank(); ++axis) {
    const std::optional<Expr> stride = element.Stride(axis);
    if (!stride || !element.UsesAxis(axis)) continue;
    const Expr rest = element - *stride * scatter.Axis(axis);
    const std::optional<Expr> least = LowerBound(rest);
    if (least && ProvablyLess(rest - *least, *stride)) return axis;
  }
  return -1;
}

}  // namespace sirocco
