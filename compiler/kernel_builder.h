// Builds kernel bodies, sharing equal nodes and folding the obvious ones.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "compiler/kernel.h"

namespace sirocco {

// Node::axes, for a node whose operands are in `kernel`.
uint64_t AxesOf(const Kernel& kernel, const Node& node);

class KernelBuilder {
 public:
  KernelBuilder(Kernel::Kind kind, std::vector<Expr> outer_extents,
                const std::vector<Expr>& inner_extents = {});
  // An empty body with the domain and attributes of `like`.
  explicit KernelBuilder(const Kernel& like);

  // For setting attributes, buffers and symbols.
  Kernel& kernel() { return kernel_; }
  const Node& node(NodeId id) const { return kernel_.nodes[id]; }
  Expr Axis(int id) const { return kernel_.Axis(id); }

  NodeId Constant(Scalar value);
  NodeId Index(const Expr& expr);
  NodeId Load(int buffer, DType dtype, const Expr& address,
              NodeId offset = kNoNode);
  NodeId Cast(NodeId value, DType dtype);
  NodeId Compute(ScalarOp op, absl::Span<const NodeId> operands,
                 bool fast_math = false);
  NodeId Check(NodeId ok, NodeId culprit, int fault);
  NodeId Reduce(ScalarOp op, NodeId value);
  NodeId Scan(ScalarOp op, NodeId value);
  NodeId Dot(NodeId a, NodeId b);
  NodeId Attend(absl::Span<const NodeId> operands);
  // Any of the above, given a node whose operands are this builder's.
  NodeId Add(Node node);

  void AddStore(Store store);

  // How Import rewrites another kernel's body.
  struct Rewriting {
    std::function<Expr(const Expr&)> expr;
    // May give a node to use in place of a load, or change the node. It sees
    // each node after `expr`, with this builder's operands.
    std::function<NodeId(Node& node)> node;
  };
  // Adds the nodes of `other`, and gives its stores rewritten to match.
  std::vector<Store> Import(const Kernel& other, const Rewriting& rewriting);

  // Drops the nodes that no store needs.
  Kernel Finish() &&;

 private:
  NodeId Fold(const Node& node);
  NodeId FoldCast(const Node& node);
  NodeId FoldCompute(const Node& node);
  NodeId FoldIndexArithmetic(const Node& node);
  std::optional<Expr> AsIndex(NodeId id) const;
  NodeId Intern(Node node);

  Kernel kernel_;
  std::vector<bool> needs_check_;  // By node: whether it is or uses a kCheck.
  absl::flat_hash_map<size_t, std::vector<NodeId>> by_hash_;
};

}  // namespace sirocco
