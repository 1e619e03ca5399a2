#include "compiler/kernel_builder.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "absl/hash/hash.h"

namespace sirocco {
namespace {

auto Identity(const Node& node) {
  return std::make_tuple(node.kind, node.dtype, node.operands, node.op,
                         node.fast_math, node.constant.Bits(), node.expr,
                         node.buffer, node.fault);
}

// Whether `difference` OP 0 holds, if the ranges decide it.
std::optional<bool> DecideComparison(ScalarOp op, const Expr& difference) {
  const auto at_least = [&](int64_t bound) -> std::optional<bool> {
    if (ProvablyAtMost(bound, difference)) return true;
    if (ProvablyLess(difference, bound)) return false;
    return std::nullopt;
  };
  const bool is_strict = op == ScalarOp::kGt || op == ScalarOp::kLe;
  const std::optional<bool> greater = at_least(is_strict ? 1 : 0);
  if (!greater) return std::nullopt;
  return *greater == (op == ScalarOp::kGe || op == ScalarOp::kGt);
}

// Keeps index arithmetic far from wrapping, which Expr's proofs do not model.
bool IsModest(const Expr& expr) {
  constexpr int64_t kLimit = int64_t{1} << 24;
  const auto fits = [](int64_t value) {
    return -kLimit < value && value < kLimit;
  };
  bool is_size = true;
  expr.ForEachSymbol([&](const Atom& s) { is_size &= s.range.min >= 0; });
  return is_size && fits(expr.offset()) &&
         std::all_of(expr.terms().begin(), expr.terms().end(),
                     [&](const Term& term) { return fits(term.coefficient); });
}

}  // namespace

uint64_t AxesOf(const Kernel& kernel, const Node& node) {
  if (node.kind >= Node::kDot) return kernel.outer_axes();
  uint64_t axes = node.expr.axes();
  for (const NodeId id : node.operands) axes |= kernel.nodes[id].axes;
  if (node.kind == Node::kReduce) axes &= kernel.outer_axes();
  if (node.kind == Node::kScan) axes |= kernel.inner_axes();
  return axes;
}

KernelBuilder::KernelBuilder(Kernel::Kind kind, std::vector<Expr> outer_extents,
                             const std::vector<Expr>& inner_extents) {
  kernel_.kind = kind;
  kernel_.outer_rank = static_cast<int>(outer_extents.size());
  kernel_.extents = std::move(outer_extents);
  kernel_.extents.insert(kernel_.extents.end(), inner_extents.begin(),
                         inner_extents.end());
}

KernelBuilder::KernelBuilder(const Kernel& like)
    : kernel_{.kind = like.kind,
              .extents = like.extents,
              .outer_rank = like.outer_rank,
              .buffers = like.buffers,
              .symbols = like.symbols,
              .tf32 = like.tf32,
              .reduced_precision = like.reduced_precision,
              .convolution = like.convolution,
              .scale = like.scale,
              .causal = like.causal} {}

NodeId KernelBuilder::Constant(Scalar value) {
  return Add(
      {.kind = Node::kConstant, .dtype = value.dtype(), .constant = value});
}

NodeId KernelBuilder::Index(const Expr& expr) {
  return Add({.kind = Node::kIndex, .dtype = DType::kI64, .expr = expr});
}

NodeId KernelBuilder::Load(int buffer, DType dtype, const Expr& address,
                           NodeId offset) {
  Node load{
      .kind = Node::kLoad, .dtype = dtype, .expr = address, .buffer = buffer};
  if (offset != kNoNode) load.operands = {offset};
  return Add(std::move(load));
}

NodeId KernelBuilder::Cast(NodeId value, DType dtype) {
  return Add({.kind = Node::kCast, .dtype = dtype, .operands = {value}});
}

NodeId KernelBuilder::Compute(ScalarOp op, absl::Span<const NodeId> operands,
                              bool fast_math) {
  const DType main = node(operands[Def(op).main_operand()]).dtype;
  return Add({.kind = Node::kCompute,
              .dtype = Def(op).ResultType(main),
              .operands = {operands.begin(), operands.end()},
              .op = op,
              .fast_math = fast_math && IsFloat(main)});
}

NodeId KernelBuilder::Check(NodeId ok, NodeId culprit, int fault) {
  return Add({.kind = Node::kCheck,
              .dtype = DType::kBool,
              .operands = {ok, culprit},
              .fault = fault});
}

NodeId KernelBuilder::Reduce(ScalarOp op, NodeId value) {
  return Add({Node::kReduce, node(value).dtype, {value}, op});
}

NodeId KernelBuilder::Scan(ScalarOp op, NodeId value) {
  return Add({Node::kScan, node(value).dtype, {value}, op});
}

NodeId KernelBuilder::Dot(NodeId a, NodeId b) {
  return Add({Node::kDot, ComputeType(node(a).dtype), {a, b}});
}

NodeId KernelBuilder::Attend(absl::Span<const NodeId> operands) {
  return Add({Node::kAttend,
              ComputeType(node(operands[0]).dtype),
              {operands.begin(), operands.end()}});
}

NodeId KernelBuilder::Add(Node node) {
  const NodeId folded = Fold(node);
  return folded != kNoNode ? folded : Intern(std::move(node));
}

std::optional<Expr> KernelBuilder::AsIndex(NodeId id) const {
  if (node(id).dtype != DType::kI64) return std::nullopt;
  if (node(id).kind == Node::kIndex) return node(id).expr;
  if (node(id).kind == Node::kConstant) return node(id).constant.ToInt();
  return std::nullopt;
}

NodeId KernelBuilder::Fold(const Node& node) {
  switch (node.kind) {
    case Node::kIndex:
      if (!node.expr.constant()) return kNoNode;
      return Constant(Scalar::FromInt(node.expr.offset()));
    case Node::kLoad: {
      if (node.operands.empty()) return kNoNode;
      const std::optional<Expr> offset = AsIndex(node.operands[0]);
      if (!offset) return kNoNode;
      return Load(node.buffer, node.dtype, node.expr + *offset);
    }
    case Node::kCheck: {
      const Node& ok = this->node(node.operands[0]);
      const bool holds = ok.kind == Node::kConstant && ok.constant.ToInt() != 0;
      return holds ? node.operands[0] : kNoNode;
    }
    case Node::kCast:
      return FoldCast(node);
    case Node::kCompute:
      return FoldCompute(node);
    default:
      return kNoNode;
  }
}

NodeId KernelBuilder::FoldCast(const Node& node) {
  const Node& source = this->node(node.operands[0]);
  if (source.dtype == node.dtype) return node.operands[0];
  // Devices differ on floats that an integer cannot hold.
  const bool may_overflow = IsFloat(source.dtype) && IsInteger(node.dtype);
  if (source.kind == Node::kConstant && !may_overflow) {
    return Constant(source.constant.Cast(node.dtype));
  }
  // f16 -> f32 -> f16 changes nothing, and i8 -> bf16 -> f32 is one cast.
  // f32 -> f16 -> f32 rounds, so it stays.
  if (source.kind != Node::kCast) return kNoNode;
  const DType first = this->node(source.operands[0]).dtype;
  const bool skips_middle = IsLossless(first, source.dtype) &&
                            (first == node.dtype || IsFloat(node.dtype));
  return skips_middle ? Cast(source.operands[0], node.dtype) : kNoNode;
}

NodeId KernelBuilder::FoldCompute(const Node& node) {
  std::vector<Scalar> constants;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const Node& operand = this->node(node.operands[i]);
    if (operand.kind != Node::kConstant) continue;
    constants.push_back(operand.constant);
    const bool is_true = operand.constant.ToDouble() != 0;
    // A check must stay even where the result is known.
    if (node.op == ScalarOp::kWhere && i == 0 &&
        !needs_check_[node.operands[is_true ? 2 : 1]]) {
      return node.operands[is_true ? 1 : 2];
    }
    const bool is_neutral =
        (node.dtype == DType::kBool &&
         node.op == (is_true ? ScalarOp::kAnd : ScalarOp::kOr)) ||
        (node.op == ScalarOp::kMul && operand.constant.ToDouble() == 1) ||
        (node.op == ScalarOp::kAdd && IsInteger(node.dtype) && !is_true);
    if (is_neutral) return node.operands[1 - i];
  }
  // The devices' other functions may differ from the reference in the last bit.
  const bool is_exact = node.op <= ScalarOp::kSqrt && node.op != ScalarOp::kPow;
  if (is_exact && constants.size() == node.operands.size()) {
    return Constant(Def(node.op).reference(constants));
  }
  return node.operands.size() == 2 ? FoldIndexArithmetic(node) : kNoNode;
}

NodeId KernelBuilder::FoldIndexArithmetic(const Node& node) {
  const std::optional<Expr> a = AsIndex(node.operands[0]);
  const std::optional<Expr> b = AsIndex(node.operands[1]);
  if (!a || !b || !IsModest(*a) || !IsModest(*b)) return kNoNode;
  switch (node.op) {
    case ScalarOp::kAdd:
      return Index(*a + *b);
    case ScalarOp::kSub:
      return Index(*a - *b);
    case ScalarOp::kMul:
      return a->axes() == 0 || b->axes() == 0 ? Index(*a * *b) : kNoNode;
    case ScalarOp::kLt:
    case ScalarOp::kLe:
    case ScalarOp::kGt:
    case ScalarOp::kGe: {
      const std::optional<bool> holds = DecideComparison(node.op, *a - *b);
      return holds ? Constant(Scalar::FromBool(*holds)) : kNoNode;
    }
    default:
      return kNoNode;
  }
}

NodeId KernelBuilder::Intern(Node node) {
  const auto identity = Identity(node);
  std::vector<NodeId>& candidates = by_hash_[absl::HashOf(identity)];
  for (const NodeId id : candidates) {
    if (Identity(kernel_.nodes[id]) == identity) return id;
  }
  node.axes = AxesOf(kernel_, node);
  candidates.push_back(static_cast<NodeId>(kernel_.nodes.size()));
  needs_check_.push_back(node.kind == Node::kCheck ||
                         std::ranges::any_of(node.operands, [&](NodeId id) {
                           return needs_check_[id];
                         }));
  kernel_.nodes.push_back(std::move(node));
  return candidates.back();
}

void KernelBuilder::AddStore(Store store) {
  kernel_.stores.push_back(std::move(store));
}

std::vector<Store> KernelBuilder::Import(const Kernel& other,
                                         const Rewriting& rewriting) {
  const auto rewrite = [&](const Expr& expr) {
    return rewriting.expr ? rewriting.expr(expr) : expr;
  };
  std::vector<NodeId> imported;
  imported.reserve(other.nodes.size());
  for (Node node : other.nodes) {
    for (NodeId& operand : node.operands) operand = imported[operand];
    node.expr = rewrite(node.expr);
    const NodeId given = rewriting.node ? rewriting.node(node) : kNoNode;
    imported.push_back(given != kNoNode ? given : Add(std::move(node)));
  }
  std::vector<Store> stores = other.stores;
  for (Store& store : stores) {
    store.address = rewrite(store.address);
    for (NodeId* id : {&store.value, &store.offset, &store.mask}) {
      if (*id != kNoNode) *id = imported[*id];
    }
  }
  return stores;
}

Kernel KernelBuilder::Finish() && {
  std::vector<NodeId*> roots;
  for (Store& store : kernel_.stores) {
    for (NodeId* root : {&store.value, &store.offset, &store.mask}) {
      if (*root != kNoNode) roots.push_back(root);
    }
  }
  std::vector<Node> nodes = std::move(kernel_.nodes);
  std::vector<bool> live(nodes.size());
  for (const NodeId* root : roots) live[*root] = true;
  for (size_t id = nodes.size(); id-- > 0;) {
    if (!live[id]) continue;
    for (const NodeId operand : nodes[id].operands) live[operand] = true;
  }
  kernel_.nodes.clear();
  std::vector<NodeId> renumbered(nodes.size());
  for (size_t id = 0; id < nodes.size(); ++id) {
    if (!live[id]) continue;
    for (NodeId& operand : nodes[id].operands) operand = renumbered[operand];
    renumbered[id] = static_cast<NodeId>(kernel_.nodes.size());
    kernel_.nodes.push_back(std::move(nodes[id]));
  }
  for (NodeId* root : roots) *root = renumbered[*root];
  return std::move(kernel_);
}

}  // namespace sirocco
