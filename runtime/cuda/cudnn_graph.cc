#include "runtime/cuda/cudnn_graph.h"

#define NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING
#define NV_CUDNN_FRONTEND_DISABLE_LOGGING
#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <exception>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

// The frontend finds cuDNN's functions through this, and has us define it.
void* cudnn_frontend::cudnn_dlhandle = nullptr;

namespace sirocco {

namespace frontend = cudnn_frontend;

struct CudnnHandle {
  ~CudnnHandle() {
    if (handle != nullptr) frontend::detail::destroy_handle(handle);
  }

  std::mutex mutex;  // A handle serves one thread at a time.
  cudnnHandle_t handle = nullptr;
};

namespace {

// The frontend reports some failures by value and others by exception.
template <typename Function>
absl::Status Try(absl::StatusCode code, Function function) {
  try {
    frontend::error_t error = function();
    if (error.is_good()) return absl::OkStatus();
    return {code, "cuDNN: " + error.get_message()};
  } catch (const std::exception& exception) {
    return {code, std::string("cuDNN: ") + exception.what()};
  }
}

frontend::error_t ToError(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return {};
  return {frontend::error_code_t::HANDLE_ERROR,
          frontend::detail::get_error_string(status)};
}

int64_t Uid(int operand) { return operand + 1; }

using frontend::DataType_t;
using frontend::graph::Graph;
using frontend::graph::Tensor_attributes;

void LayOut(Tensor_attributes& tensor, int operand, const CudnnArray& array) {
  tensor.set_name("operand" + std::to_string(operand))
      .set_uid(Uid(operand))
      .set_dim({array.shape.begin(), array.shape.end()})
      .set_stride({array.strides.begin(), array.strides.end()});
}

auto AddInput(Graph& graph, int operand, const CudnnArray& array) {
  Tensor_attributes tensor;
  LayOut(tensor, operand, array);
  return graph.tensor(tensor);
}

frontend::error_t BuildGraph(Graph& graph, cudnnHandle_t handle,
                             const CudnnAttention& problem) {
  using enum CudnnAttention::Operand;
  graph
      .set_io_data_type(problem.is_bf16 ? DataType_t::BFLOAT16
                                        : DataType_t::HALF)
      .set_intermediate_data_type(DataType_t::FLOAT)
      .set_compute_data_type(DataType_t::FLOAT);
  const auto input = [&](int operand) {
    return AddInput(graph, operand, *problem.arrays[operand]);
  };
  frontend::graph::SDPA_attributes options;
  options.set_name("attention")
      .set_generate_stats(false)
      .set_attn_scale(problem.scale)
      .set_causal_mask(problem.causal);
  if (problem.arrays[kBias]) options.set_bias(input(kBias));
  const auto results =
      graph.sdpa(input(kQuery), input(kKey), input(kValue), options);
  LayOut(results[0]->set_output(true), kResult, *problem.arrays[kResult]);
  return graph.build(handle, {frontend::HeurMode_t::A});
}

template <typename Attributes>
Attributes StepsOf(const CudnnConvolution& problem) {
  Attributes attributes;
  attributes.set_name("convolution")
      .set_stride({problem.stride[0], problem.stride[1]})
      .set_padding({problem.padding[0], problem.padding[1]})
      .set_dilation({problem.dilation[0], problem.dilation[1]});
  return attributes;
}

// cuDNN finds the groups from the channels of the image and the filter.
void Describe(Graph& graph, const CudnnConvolution& problem) {
  using enum CudnnConvolution::Operand;
  constexpr std::array kTypes = {DataType_t::HALF, DataType_t::BFLOAT16,
                                 DataType_t::FLOAT, DataType_t::FLOAT,
                                 DataType_t::DOUBLE};
  const DataType_t type = kTypes[static_cast<int>(problem.precision)];
  const DataType_t sums = type == DataType_t::DOUBLE ? type : DataType_t::FLOAT;
  graph.set_io_data_type(type)
      .set_intermediate_data_type(sums)
      .set_compute_data_type(sums);
  const auto input = [&](int operand) {
    return AddInput(graph, operand, problem.arrays[operand]);
  };
  std::shared_ptr<Tensor_attributes> result;
  if (problem.result == kResponse) {
    result = graph.conv_fprop(
        input(kImage), input(kFilter),
        StepsOf<frontend::graph::Conv_fprop_attributes>(problem));
  } else if (problem.result == kImage) {
    result = graph.conv_dgrad(
        input(kResponse), input(kFilter),
        StepsOf<frontend::graph::Conv_dgrad_attributes>(problem));
  } else {
    result = graph.conv_wgrad(
        input(kResponse), input(kImage),
        StepsOf<frontend::graph::Conv_wgrad_attributes>(problem));
  }
  LayOut(result->set_output(true), problem.result,
         problem.arrays[problem.result]);
}

frontend::error_t BuildGraph(Graph& graph, cudnnHandle_t handle,
                             const CudnnConvolution& problem) {
  using Note = frontend::NumericalNote_t;
  constexpr int64_t kMaxWorkspaceBytes = int64_t{1} << 30;
  Describe(graph, problem);
  frontend::error_t error = graph.validate();
  if (error.is_good()) error = graph.build_operation_graph(handle);
  if (error.is_good()) {
    error = graph.create_execution_plans(
        {frontend::HeurMode_t::A, frontend::HeurMode_t::FALLBACK});
  }
  if (error.is_bad()) return error;
  std::vector<Note> barred = {Note::NONDETERMINISTIC,
                              Note::DOWN_CONVERT_INPUTS};
  if (problem.precision == CudnnConvolution::Precision::kF32) {
    barred.push_back(Note::TENSOR_CORE);
  }
  graph.deselect_numeric_notes(barred).deselect_workspace_greater_than(
      kMaxWorkspaceBytes);
  error = graph.check_support();
  return error.is_good() ? graph.build_plans() : error;
}

class BuiltGraph final : public CudnnGraph {
 public:
  explicit BuiltGraph(std::shared_ptr<CudnnHandle> handle)
      : handle_(std::move(handle)) {}

  template <typename Problem>
  frontend::error_t Build(const Problem& problem) {
    const std::lock_guard lock(handle_->mutex);
    // The stream of the handle's last use may be gone, or capturing.
    frontend::error_t error =
        ToError(frontend::detail::set_stream(handle_->handle, nullptr));
    if (error.is_good()) error = BuildGraph(graph_, handle_->handle, problem);
    return error.is_good() ? graph_.get_workspace_size(workspace_bytes_)
                           : error;
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  absl::Status Run(absl::Span<void* const> operands, void* workspace,
                   void* stream) const override {
    std::unordered_map<int64_t, void*> pointers;
    for (int i = 0; i < std::ssize(operands); ++i) {
      if (operands[i] != nullptr) pointers[Uid(i)] = operands[i];
    }
    const std::lock_guard lock(handle_->mutex);
    return Try(absl::StatusCode::kInternal, [&] {
      frontend::error_t error = ToError(frontend::detail::set_stream(
          handle_->handle, static_cast<cudaStream_t>(stream)));
      if (error.is_bad()) return error;
      return graph_.execute(handle_->handle, pointers, workspace);
    });
  }

 private:
  std::shared_ptr<CudnnHandle> handle_;
  Graph graph_;
  int64_t workspace_bytes_ = 0;
};

template <typename Problem>
absl::StatusOr<std::unique_ptr<CudnnGraph>> PlanGraph(
    std::shared_ptr<CudnnHandle> handle, const Problem& problem) {
  auto graph = std::make_unique<BuiltGraph>(std::move(handle));
  absl::Status status = Try(absl::StatusCode::kUnimplemented,
                            [&] { return graph->Build(problem); });
  if (!status.ok()) return status;
  return graph;
}

}  // namespace

absl::StatusOr<std::shared_ptr<CudnnHandle>> MakeCudnnHandle(void* library) {
  static std::once_flag once;
  std::call_once(once, [library] { frontend::cudnn_dlhandle = library; });
  auto handle = std::make_shared<CudnnHandle>();
  absl::Status status = Try(absl::StatusCode::kUnimplemented, [&] {
    return ToError(frontend::detail::create_handle(&handle->handle));
  });
  if (!status.ok()) return status;
  return handle;
}

absl::StatusOr<std::unique_ptr<CudnnGraph>> CudnnGraph::Plan(
    std::shared_ptr<CudnnHandle> handle, const CudnnAttention& problem) {
  return PlanGraph(std::move(handle), problem);
}

absl::StatusOr<std::unique_ptr<CudnnGraph>> CudnnGraph::Plan(
    std::shared_ptr<CudnnHandle> handle, const CudnnConvolution& problem) {
  return PlanGraph(std::move(handle), problem);
}

}  // namespace sirocco
