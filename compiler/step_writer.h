// What lowering knows at one statement, and how it adds steps to the plan.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "compiler/kernel_builder.h"
#include "compiler/plan.h"

namespace sirocco {

using Position = std::vector<Expr>;

// Axes `first` and on of a kernel.
Position Axes(const KernelBuilder& kernel, int first, int count);
Position Joined(Position front, const Position& back);
// `value` in its compute type.
NodeId Widen(KernelBuilder& kernel, NodeId value);
// a * b + sum, or a * b if there is no sum yet, fused where the machine can.
NodeId MultiplyAdd(KernelBuilder& kernel, NodeId a, NodeId b, NodeId sum);

class StepWriter {
 public:
  explicit StepWriter(const Graph& graph)
      : graph_(graph), buffer_of_root_(graph.tensors.size(), -1) {}

  const Statement& statement() const { return *statement_; }

  View Define(Tensor root, Buffer::Home home = Buffer::kArena);
  View DefineResult() { return Define(statement_->results[0]); }
  // A temporary that no tensor names. See Buffer::is_staged.
  View Stage(const TensorType& type);
  View ViewOf(Tensor tensor) const;
  View ViewOf(absl::string_view parameter) const;
  TensorType TypeOf(const View& view) const;
  bool IsFixed(const View& view) const {
    return plan_.buffers[view.buffer].is_fixed;
  }

  // The view broadcasts against the end of `position`.
  NodeId Load(KernelBuilder& kernel, const View& view,
              absl::Span<const Expr> position, NodeId offset = kNoNode) const;
  // Stores `store.value` at `position` in `target`.
  void AddStore(KernelBuilder& kernel, const View& target,
                const Position& position, Store store) const;
  // Ends a kernel that has its stores, or else after adding one.
  void Finish(KernelBuilder& kernel);
  void Finish(KernelBuilder& kernel, const View& target,
              const Position& position, Store store);
  void Map(const View& target,
           absl::FunctionRef<NodeId(KernelBuilder&, const Position&)> body);
  void Copy(const View& source, const View& target);

 protected:
  const Graph& graph_;
  const Statement* statement_ = nullptr;
  std::vector<int> buffer_of_root_;  // Where each storage lives now.
  Plan plan_;
};

// Each lowers the writer's statement, of its kind.
void LowerConvolution(StepWriter& writer);
void LowerPool(StepWriter& writer);

}  // namespace sirocco
