// The kernel IR: a domain, addresses and a scalar body. It says what to
// compute, and nothing of threads, tiles or vector width.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "symbolic/dtype.h"
#include "symbolic/expr.h"
#include "symbolic/scalar_ops.h"

namespace sirocco {

// An index into Kernel::nodes. Operands come before their users.
using NodeId = int;
inline constexpr NodeId kNoNode = -1;

// Only constants, loads and casts have a half dtype; arithmetic never does.
struct Node {
  enum Kind : uint8_t {
    kConstant,  // `constant`
    kIndex,     // The value of `expr`, as i64.
    // Element `expr` of `buffer`, plus the value of an i64 operand if there is
    // one. It is in bounds at every point of the domain.
    kLoad,
    kCast,     // (x), as Scalar::Cast.
    kCompute,  // `op` of the operands.
    // (ok, culprit): gives `ok`. Where that is false, the launch reports fault
    // number `fault` with the i64 `culprit`, and goes on.
    kCheck,
    // (x): combined by `op` (kAdd, kMul, kMin or kMax) over all inner axes, in
    // any order. Over nothing it is the identity.
    kReduce,
    // (x): combined by `op` (kAdd or kMul) from the start of the one inner axis
    // up to and including this position.
    kScan,
    // (a, b): the sum over k of a * b. Both operands have one float dtype,
    // which may be half; the node has its compute type. `a` does not use n,
    // and `b` does not use m.
    kDot,
    // (query, key, value[, bias]), as the attention op, in the compute type of
    // the first three. Beside the batch axes, query uses only m and d, key j
    // and d, value j and n, and bias (of any float dtype) m and j.
    kAttend,
  };

  Kind kind = kConstant;
  DType dtype = DType::kF32;
  absl::InlinedVector<NodeId, 3> operands;
  ScalarOp op = ScalarOp::kAdd;
  bool fast_math = false;
  Scalar constant;
  Expr expr;
  int buffer = -1;
  int fault = -1;
  // Bit i is set if the value depends on axis i. A kReduce, kDot or kAttend
  // depends on no inner axis; the last two depend on every outer one.
  uint64_t axes = 0;

  bool CombinesInnerAxes() const { return kind >= kReduce; }
};

// Writes `value` to element `address` of `buffer`, once per point of the outer
// axes, or per point of all axes if `per_inner_point`. No two points write the
// same element, except in a kScatter kernel. Where a kernel loads a buffer that
// it also stores, each point loads only the element that it stores, and must do
// so first.
struct Store {
  int buffer = -1;
  Expr address;
  NodeId value = kNoNode;
  bool per_inner_point = false;
  // Only in a kScatter kernel:
  NodeId offset = kNoNode;  // An i64 added to the address.
  NodeId mask = kNoNode;    // Nothing is written where it is false.
  // Combines the value with the element, by kAdd, kMul, kMin or kMax.
  bool accumulate = false;
  ScalarOp combine = ScalarOp::kAdd;
};

// Says that a matmul kernel is exactly a 2-d convolution or one of its
// gradients, so that a library may run it instead. Each of the three arrays
// fills a buffer, with its axis 1 innermost. One is the result, and the dot's
// operands load the others: the filter second, or else the image first.
struct Convolution {
  enum Array : uint8_t { kImage, kFilter, kResponse };
  static constexpr std::array<absl::string_view, 3> kNames = {"image", "filter",
                                                              "response"};

  Array result = kResponse;
  // By Array: [N, C, H, W], [K, C / groups, R, S] and [N, K, P, Q].
  std::array<std::vector<Expr>, 3> shapes;
  std::vector<Expr> stride;  // These have two constants each.
  std::vector<Expr> padding;
  std::vector<Expr> dilation;
};

// Axis i is Expr::Axis(i, extents[i]): first the outer axes, whose points are
// independent, and then the inner ones, which nodes combine over. An axis whose
// extent is the constant 1 occurs in no expression. A kernel is never launched
// when an outer extent is 0, but an inner one may be. Every dividend in an
// address is non-negative unless it has a negative coefficient or offset.
struct Kernel {
  enum Kind : uint8_t {
    // Any number of outer and inner axes, each group with the axis of least
    // stride last and neighbours merged where every address allows. With no
    // inner axes it is pointwise. Otherwise it has kReduce nodes, which may
    // feed
    // each other and stores per inner point, as in a softmax.
    kLoops,
    // As kLoops, with exactly one inner axis and one kScan node.
    kScan,
    // No inner axes and one store, whose points may collide. On the CPU they
    // take effect in row-major order.
    kScatter,
    // Outer axes (batch..., m, n), inner axis k, and one kDot node.
    kMatmul,
    // Outer axes (batch..., m, n), inner axes (j, d), and one kAttend node.
    kAttention,
  };
  struct Buffer {
    DType dtype = DType::kF32;
    Expr size;  // Elements that may be addressed.
    bool loaded = false;
    bool stored = false;
    // The caller's memory, aligned only to the element size. The rest is
    // aligned to at least 64 bytes. A stored buffer overlaps no other buffer.
    bool is_input = false;
  };

  Kind kind = kLoops;
  std::vector<Expr> extents;
  int outer_rank = 0;
  std::vector<Node> nodes;
  std::vector<Store> stores;
  // A launch passes one pointer per buffer and one value per symbol. Symbol i
  // has id i.
  std::vector<Buffer> buffers;
  std::vector<Expr> symbols;

  // Of a matmul: see the op.
  bool tf32 = false;
  bool reduced_precision = false;
  std::optional<Convolution> convolution;  // If set, nothing may be fused in.
  // Of attention.
  double scale = 1;
  bool causal = false;

  int rank() const { return static_cast<int>(extents.size()); }
  int inner_rank() const { return rank() - outer_rank; }
  Expr Axis(int id) const { return Expr::Axis(id, extents[id]); }
  uint64_t outer_axes() const { return (uint64_t{1} << outer_rank) - 1; }
  uint64_t inner_axes() const {
    return ((uint64_t{1} << rank()) - 1) & ~outer_axes();
  }
  bool IsPointwise() const { return kind == kLoops && inner_rank() == 0; }
  absl::string_view KindName() const;
  Expr OuterCount() const;
  Expr InnerCount() const;

  // The named axes of a matmul or attention. The batch axes are those before m.
  int m_axis() const { return outer_rank - 2; }
  int n_axis() const { return outer_rank - 1; }
  int k_axis() const { return outer_rank; }
  int j_axis() const { return outer_rank; }
  int d_axis() const { return outer_rank + 1; }

  // The first node of a kind, or kNoNode.
  NodeId Find(Node::Kind wanted) const;
  // For each node, the longest chain of kReduce nodes that it needs, itself
  // included. A reduction at depth d is accumulated in pass d over the row.
  std::vector<int> ReductionDepths() const;
  // Marks the nodes that `roots` need. The search does not look below nodes
  // that combine over inner axes, other than the roots themselves.
  std::vector<bool> NodesNeededBy(absl::Span<const NodeId> roots) const;
};

// Everything that code generated for the kernel may depend on, the rough size
// of the symbols' hints included, so it also serves as the cache key.
std::string ToString(const Kernel& kernel);

}  // namespace sirocco
