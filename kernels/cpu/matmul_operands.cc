#include "kernels/cpu/matmul_operands.h"

namespace sirocco {
namespace {

// The dot's operand, if it is a plain load of the dot's own dtype.
const Node* PlainLoad(const Kernel& kernel, int operand) {
  const Node& dot = kernel.nodes[kernel.Find(Node::kDot)];
  const Node& load = kernel.nodes[dot.operands[operand]];
  const bool is_plain = load.kind == Node::kLoad && load.operands.empty() &&
                        load.dtype == dot.dtype;
  return is_plain ? &load : nullptr;
}

}  // namespace

std::optional<WindowedOperand> WindowedOperand::Find(const Kernel& kernel) {
  const Node* load = PlainLoad(kernel, 0);
  const int m = kernel.m_axis();
  const int k = kernel.k_axis();
  if (load == nullptr || (load->expr.Stride(m) && load->expr.Stride(k))) {
    return std::nullopt;
  }
  Expr depth_offset;
  for (const Term& term : load->expr.terms()) {
    const Expr part = Expr::Of(term);
    if (!part.UsesAxis(k)) continue;
    if (part.UsesAxis(m)) return std::nullopt;
    depth_offset += part;
  }
  return {{load->buffer, load->expr - depth_offset, depth_offset}};
}

std::optional<PackedOperand> PackedOperand::Find(const Kernel& kernel,
                                                 int width) {
  const Node* load = PlainLoad(kernel, 1);
  if (load == nullptr) return std::nullopt;
  const Expr n = kernel.Axis(kernel.n_axis());
  const Expr panel_size = kernel.InnerCount() * width;
  const Expr start = load->expr - FloorDiv(n, width) * panel_size -
                     kernel.Axis(kernel.k_axis()) * width - Mod(n, width);
  const Expr end =
      start + CeilDiv(kernel.extents[kernel.n_axis()], width) * panel_size;
  const Kernel::Buffer& buffer = kernel.buffers[load->buffer];
  if ((start.axes() >> kernel.m_axis()) != 0 || buffer.is_input ||
      !ProvablyAtMost(end, buffer.size)) {
    return std::nullopt;
  }
  return {{load->buffer, start, width}};
}

Value PackedOperand::At(const BlockEmitter& blocks, Value n, Value k) const {
  const KernelFrame& frame = blocks.frame();
  const Value depth = frame.Emit(frame.kernel.InnerCount());
  return frame.code.Offset(frame.buffers[buffer],
                           blocks.Emit(start) + n * depth + k * width);
}

}  // namespace sirocco
