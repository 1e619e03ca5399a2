#include "kernels/body_emitter.h"

#include <utility>

#include "absl/container/inlined_vector.h"
#include "kernels/math_casts.h"

namespace sirocco {

Value KernelFrame::Emit(const Expr& expr) const {
  return BodyEmitter(*this, {}).Emit(expr);
}

BodyEmitter::BodyEmitter(const KernelFrame& frame, Point point)
    : frame_(&frame),
      point_(std::move(point)),
      values_(frame.kernel.nodes.size()) {}

uint64_t BodyEmitter::VectorAxisBit() const {
  return point_.lanes > 1 && point_.vector_axis >= 0
             ? uint64_t{1} << point_.vector_axis
             : 0;
}

BodyEmitter BodyEmitter::At(Point point, uint64_t changed) const {
  BodyEmitter next(*frame_, std::move(point));
  if (next.VectorAxisBit() != VectorAxisBit() ||
      next.point_.lanes != point_.lanes) {
    changed |= VectorAxisBit() | next.VectorAxisBit();
  }
  for (size_t id = 0; id < values_.size(); ++id) {
    if ((frame_->kernel.nodes[id].axes & changed) == 0) {
      next.values_[id] = values_[id];
    }
  }
  for (const auto& [key, value] : expressions_) {
    if ((std::get<Expr>(key).axes() & changed) == 0) {
      next.expressions_.emplace(key, value);
    }
  }
  return next;
}

void BodyEmitter::Set(NodeId node, Value value) { values_[node] = value; }

// No recursion, as a body may be a chain of thousands of nodes.
Value BodyEmitter::Emit(NodeId node) {
  absl::InlinedVector<NodeId, 16> pending = {node};
  while (!pending.empty()) {
    const NodeId id = pending.back();
    const Node& current = frame_->kernel.nodes[id];
    const size_t waiting = pending.size();
    if (!values_[id] && current.kind < Node::kReduce) {
      for (size_t i = current.operands.size(); i-- > 0;) {
        if (!values_[current.operands[i]]) {
          pending.push_back(current.operands[i]);
        }
      }
    }
    if (pending.size() > waiting) continue;
    if (!values_[id]) values_[id] = EmitNode(current);
    pending.pop_back();
  }
  return values_[node];
}

Value BodyEmitter::EmitVector(NodeId node) {
  return frame_->code.Splat(Emit(node), point_.lanes);
}

// The operands have their values.
Value BodyEmitter::EmitNode(const Node& node) {
  switch (node.kind) {
    case Node::kConstant:
      return frame_->code.Constant(node.constant);
    case Node::kIndex:
      return EmitIndex(node.expr);
    case Node::kLoad:
      return EmitLoad(node);
    case Node::kCast:
      return EmitCastNode(frame_->math, frame_->kernel, node,
                          values_[node.operands[0]]);
    case Node::kCompute: {
      absl::InlinedVector<Value, 3> operands;
      for (const NodeId id : node.operands) operands.push_back(values_[id]);
      return EmitScalarOp(frame_->math, node.op, operands, node.fast_math);
    }
    case Node::kCheck:
      return EmitCheck(node);
    default:
      return frame_->code.Fail(
          "the schedule set no value for a node that combines over inner axes",
          node.dtype);
  }
}

// Reports the first lane that fails.
Value BodyEmitter::EmitCheck(const Node& node) {
  CodeBuilder& code = frame_->code;
  const Value ok = values_[node.operands[0]];
  const Value culprits = values_[node.operands[1]];
  const Value mask = ok.lanes > 1 ? point_.mask : ScalarMask();
  const Value failed = mask ? ~ok & mask : ~ok;
  code.If(code.AnyLane(failed), [&] {
    Value culprit = code.Lane(culprits, failed.lanes - 1);
    for (int lane = failed.lanes - 2; lane >= 0; --lane) {
      culprit = code.Select(code.Lane(failed, lane), code.Lane(culprits, lane),
                            culprit);
    }
    frame_->report_fault(node.fault, culprit);
  });
  return ok;
}

void BodyEmitter::EmitStores(absl::Span<const Store> stores) {
  for (const Store& store : stores) {
    for (const NodeId node : {store.value, store.offset, store.mask}) {
      if (node != kNoNode) Emit(node);
    }
  }
  for (const Store& store : stores) {
    if (!store.accumulate) EmitStore(store);
  }
}

}  // namespace sirocco
