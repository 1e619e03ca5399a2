// What the tests of CPU matmul and attention share.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "symbolic/builder.h"
#include "tests/support/cpu_backend.h"

namespace sirocco {

// Runs on each test machine, with an L2 so small that modest sizes span several
// blocks along every axis.
class ProductFixture : public testing::TestWithParam<CpuMachine> {
 public:
  static std::string MachineName(
      const testing::TestParamInfo<CpuMachine>& info) {
    return absl::StrCat("Vectors", 8 * info.param.vector_bytes);
  }

 protected:
  Expr Size(int64_t hint) {
    return symbols_.emplace_back(builder_.AddSymbol({.hint = hint}));
  }
  Tensor Input(TensorType type) {
    const std::string name = absl::StrCat("x", builder_.graph().inputs.size());
    const absl::StatusOr<Tensor> input =
        builder_.AddInput(name, std::move(type));
    EXPECT_EQ(input.status(), absl::OkStatus());
    return input.value_or(Tensor{});
  }
  Tensor Input(absl::string_view type) {
    return Input(TypeOf(type, {}, symbols_));
  }
  Tensor Input(Shape shape, DType dtype = DType::kF32) {
    return Input(TensorType{.dtype = dtype,
                            .layout = Layout::RowMajor(std::move(shape))});
  }
  Tensor Op(absl::string_view op, std::vector<Argument> arguments,
            Keywords keywords = {}) {
    return builder_(op, std::move(arguments), std::move(keywords));
  }
  Tensor Permute(Tensor x, const std::vector<int>& axes) {
    return Op("permute", {x, Argument::ListOf(axes)});
  }
  // A matrix whose rows or columns are adjacent in memory.
  Tensor Matrix(const Expr& rows, const Expr& columns, bool column_major,
                DType dtype = DType::kF32) {
    if (!column_major) return Input({rows, columns}, dtype);
    return Permute(Input({columns, rows}, dtype), {1, 0});
  }

  // Each of these ends the graph and starts another.
  absl::Status Check(std::vector<Tensor> outputs,
                     const CheckOptions& options = {}) {
    const absl::StatusOr<Graph> graph = Finish(std::move(outputs));
    if (!graph.ok()) return graph.status();
    return CheckGraph(*backend_, *graph, options);
  }
  // Also requires that the graph became `kernels` kernels.
  absl::Status CheckFused(int64_t kernels, std::vector<Tensor> outputs,
                          const CheckOptions& options = {}) {
    const int64_t before = backend_->runtime().stats().kernels_compiled;
    const absl::Status status = Check(std::move(outputs), options);
    EXPECT_EQ(backend_->runtime().stats().kernels_compiled - before, kernels);
    return status;
  }

 private:
  static CpuMachine WithSmallCache(CpuMachine machine) {
    machine.l2_bytes = machine.vector_bytes << 10;
    return machine;
  }
  absl::StatusOr<Graph> Finish(std::vector<Tensor> outputs) {
    symbols_.clear();
    return std::exchange(builder_, Builder("test")).Finish(std::move(outputs));
  }

  std::unique_ptr<TestBackend> backend_ =
      MakeCpuBackend(WithSmallCache(GetParam()), 3);
  Builder builder_{"test"};
  std::vector<Expr> symbols_;
};

}  // namespace sirocco
