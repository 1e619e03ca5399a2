#include "compiler/kernel.h"

#include <algorithm>
#include <array>
#include <bit>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "symbolic/layout.h"

namespace sirocco {
namespace {

std::string Ref(NodeId id) { return absl::StrCat("v", id); }

std::string Element(int buffer, const Expr& address, NodeId offset) {
  return absl::StrCat("b", buffer, "[", address.ToString(),
                      offset == kNoNode ? "" : ", " + Ref(offset), "]");
}

std::string Describe(const Node& node) {
  const std::string operands = absl::StrCat(
      "(",
      absl::StrJoin(node.operands, ", ",
                    [](std::string* text, NodeId id) { *text += Ref(id); }),
      ")");
  const absl::string_view op = Def(node.op).name;
  switch (node.kind) {
    case Node::kConstant:
      return node.constant.ToString();
    case Node::kIndex:
      return absl::StrCat("index(", node.expr.ToString(), ")");
    case Node::kLoad:
      return Element(node.buffer, node.expr,
                     node.operands.empty() ? kNoNode : node.operands[0]);
    case Node::kCast:
      return "cast" + operands;
    case Node::kCompute:
      return absl::StrCat(node.fast_math ? "fast " : "", op, operands);
    case Node::kCheck:
      return absl::StrCat("check ", node.fault, operands);
    case Node::kReduce:
      return absl::StrCat("reduce ", op, operands);
    case Node::kScan:
      return absl::StrCat("scan ", op, operands);
    case Node::kDot:
      return "dot" + operands;
    case Node::kAttend:
      return "attend" + operands;
  }
  return "";
}

std::string Heading(const Kernel& kernel) {
  const auto extents = absl::MakeConstSpan(kernel.extents);
  std::string text = absl::StrCat(
      kernel.KindName(), " outer", ToString(extents.first(kernel.outer_rank)),
      " inner", ToString(extents.subspan(kernel.outer_rank)),
      kernel.tf32 ? " tf32" : "",
      kernel.reduced_precision ? " reduced_precision" : "",
      kernel.causal ? " causal" : "");
  if (const auto& convolution = kernel.convolution) {
    absl::StrAppend(&text, " convolution ",
                    Convolution::kNames[convolution->result]);
    for (const Shape& shape : convolution->shapes) text += ToString(shape);
    absl::StrAppend(&text, " stride", ToString(convolution->stride), " padding",
                    ToString(convolution->padding), " dilation",
                    ToString(convolution->dilation));
  }
  if (kernel.kind == Kernel::kAttention) {
    absl::StrAppend(&text, " scale ",
                    Scalar::FromDouble(kernel.scale).ToString());
  }
  return text;
}

std::string Assignment(const Store& store) {
  if (!store.accumulate) return " = ";
  return store.combine == ScalarOp::kAdd
             ? " += "
             : absl::StrCat(" ", Def(store.combine).name, "= ");
}

}  // namespace

absl::string_view Kernel::KindName() const {
  constexpr std::array kNames = {"pointwise", "scan", "scatter", "matmul",
                                 "attention"};
  return kind == kLoops && inner_rank() > 0 ? "reduction" : kNames[kind];
}

Expr Kernel::OuterCount() const {
  return Product(absl::MakeConstSpan(extents).first(outer_rank));
}

Expr Kernel::InnerCount() const {
  return Product(absl::MakeConstSpan(extents).subspan(outer_rank));
}

NodeId Kernel::Find(Node::Kind wanted) const {
  for (size_t id = 0; id < nodes.size(); ++id) {
    if (nodes[id].kind == wanted) return static_cast<NodeId>(id);
  }
  return kNoNode;
}

std::vector<int> Kernel::ReductionDepths() const {
  std::vector<int> depths(nodes.size());
  for (size_t id = 0; id < nodes.size(); ++id) {
    for (const NodeId operand : nodes[id].operands) {
      depths[id] = std::max(depths[id], depths[operand]);
    }
    if (nodes[id].kind == Node::kReduce) ++depths[id];
  }
  return depths;
}

std::vector<bool> Kernel::NodesNeededBy(absl::Span<const NodeId> roots) const {
  std::vector<bool> needed(nodes.size());
  for (const NodeId root : roots) needed[root] = true;
  for (NodeId id = static_cast<NodeId>(nodes.size()) - 1; id >= 0; --id) {
    if (!needed[id]) continue;
    const bool is_root =
        std::find(roots.begin(), roots.end(), id) != roots.end();
    if (nodes[id].CombinesInnerAxes() && !is_root) continue;
    for (const NodeId operand : nodes[id].operands) needed[operand] = true;
  }
  return needed;
}

std::string ToString(const Kernel& kernel) {
  std::string text = Heading(kernel) + " {\n";
  for (const Expr& symbol : kernel.symbols) {
    const SymbolRange& range = symbol.AsAtom()->range;
    const uint64_t rounded =
        std::bit_ceil<uint64_t>(std::max<int64_t>(range.hint, 0));
    const int64_t near = std::min<int64_t>(
        std::min<uint64_t>(rounded, SymbolRange::kNoMax), range.max);
    absl::StrAppend(&text, "  ", symbol.ToString(), " in ", range.ToString(),
                    " near ", near, "\n");
  }
  for (size_t i = 0; i < kernel.buffers.size(); ++i) {
    const Kernel::Buffer& buffer = kernel.buffers[i];
    absl::StrAppend(&text, "  b", i, ": ", buffer.is_input ? "input " : "",
                    Name(buffer.dtype), "[", buffer.size.ToString(), "]\n");
  }
  for (size_t id = 0; id < kernel.nodes.size(); ++id) {
    const Node& node = kernel.nodes[id];
    absl::StrAppend(&text, "  v", id, ": ", Name(node.dtype), " = ",
                    Describe(node), "\n");
  }
  for (const Store& store : kernel.stores) {
    absl::StrAppend(&text, "  ",
                    Element(store.buffer, store.address, store.offset),
                    Assignment(store), Ref(store.value),
                    store.mask == kNoNode ? "" : " if " + Ref(store.mask),
                    store.per_inner_point ? " per inner point\n" : "\n");
  }
  return text + "}\n";
}

}  // namespace sirocco
