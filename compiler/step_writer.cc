#include "compiler/step_writer.h"

namespace sirocco {

Position Axes(const KernelBuilder& kernel, int first, int count) {
  Position axes;
  for (int i = 0; i < count; ++i) axes.push_back(kernel.Axis(first + i));
  return axes;
}

Position Joined(Position front, const Position& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

NodeId Widen(KernelBuilder& kernel, NodeId value) {
  return kernel.Cast(value, ComputeType(kernel.node(value).dtype));
}

NodeId MultiplyAdd(KernelBuilder& kernel, NodeId a, NodeId b, NodeId sum) {
  const NodeId product =
      kernel.Compute(ScalarOp::kMul, {a, b}, /*fast_math=*/true);
  if (sum == kNoNode) return product;
  return kernel.Compute(ScalarOp::kAdd, {product, sum}, /*fast_math=*/true);
}

View StepWriter::Define(Tensor root, Buffer::Home home) {
  buffer_of_root_[root.id] = plan_.AddBuffer(graph_.type(root), home);
  return ViewOf(root);
}

View StepWriter::Stage(const TensorType& type) {
  const int buffer = plan_.AddBuffer(type);
  plan_.buffers[buffer].is_staged = true;
  return {buffer, type.layout};
}

View StepWriter::ViewOf(Tensor tensor) const {
  return {buffer_of_root_[graph_.root(tensor).id], graph_.type(tensor).layout};
}

View StepWriter::ViewOf(absl::string_view parameter) const {
  return ViewOf(statement_->Get<Tensor>(parameter));
}

TensorType StepWriter::TypeOf(const View& view) const {
  const TensorType& type = plan_.buffers[view.buffer].type;
  return {type.dtype, type.device, view.layout};
}

NodeId StepWriter::Load(KernelBuilder& kernel, const View& view,
                        absl::Span<const Expr> position, NodeId offset) const {
  const Layout wide = view.layout.BroadcastTo(view.layout.shape);
  return kernel.Load(view.buffer, plan_.buffers[view.buffer].type.dtype,
                     wide.Address(position.last(wide.shape.size())), offset);
}

void StepWriter::AddStore(KernelBuilder& kernel, const View& target,
                          const Position& position, Store store) const {
  store.buffer = target.buffer;
  store.address = target.layout.Address(position);
  store.value =
      kernel.Cast(store.value, plan_.buffers[target.buffer].type.dtype);
  kernel.AddStore(std::move(store));
}

void StepWriter::Finish(KernelBuilder& kernel, const View& target,
                        const Position& position, Store store) {
  AddStore(kernel, target, position, std::move(store));
  Finish(kernel);
}

void StepWriter::Finish(KernelBuilder& kernel) {
  const int stored = kernel.kernel().stores[0].buffer;
  plan_.steps.push_back({.origins = {statement_->origin},
                         .device = plan_.buffers[stored].type.device,
                         .kernel = std::move(kernel).Finish()});
}

void StepWriter::Map(
    const View& target,
    absl::FunctionRef<NodeId(KernelBuilder&, const Position&)> body) {
  KernelBuilder kernel(Kernel::kLoops, target.layout.shape);
  const Position position = Axes(kernel, 0, target.layout.rank());
  Finish(kernel, target, position, {.value = body(kernel, position)});
}

void StepWriter::Copy(const View& source, const View& target) {
  Map(target, [&](KernelBuilder& kernel, const Position& position) {
    return Load(kernel, source, position);
  });
}

}  // namespace sirocco
