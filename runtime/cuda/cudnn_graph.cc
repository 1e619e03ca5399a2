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

class Attention final : public CudnnAttention {
 public:
  explicit Attention(std::shared_ptr<CudnnHandle> handle)
      : handle_(std::move(handle)) {}

  frontend::error_t Build(const Problem& problem) {
    Describe(problem);
    const std::lock_guard lock(handle_->mutex);
    // The stream of the handle's last use may be gone, or capturing.
    frontend::error_t error =
        ToError(frontend::detail::set_stream(handle_->handle, nullptr));
    if (error.is_bad()) return error;
    error = graph_.build(handle_->handle, {frontend::HeurMode_t::A});
    if (error.is_bad()) return error;
    return graph_.get_workspace_size(workspace_bytes_);
  }

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  absl::Status Run(const std::array<void*, kCount>& operands, void* workspace,
                   void* stream) const override {
    std::unordered_map<int64_t, void*> pointers;
    for (int i = 0; i < kCount; ++i) {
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
  void Describe(const Problem& problem) {
    using frontend::DataType_t;
    using frontend::graph::Tensor_attributes;
    graph_
        .set_io_data_type(problem.is_bf16 ? DataType_t::BFLOAT16
                                          : DataType_t::HALF)
        .set_intermediate_data_type(DataType_t::FLOAT)
        .set_compute_data_type(DataType_t::FLOAT);
    const auto lay_out = [&](Tensor_attributes& tensor, Operand operand) {
      const Array& array = *problem.arrays[operand];
      tensor.set_name("operand" + std::to_string(operand))
          .set_uid(Uid(operand))
          .set_dim({array.shape.begin(), array.shape.end()})
          .set_stride({array.strides.begin(), array.strides.end()});
    };
    const auto input = [&](Operand operand) {
      Tensor_attributes tensor;
      lay_out(tensor, operand);
      return graph_.tensor(tensor);
    };
    frontend::graph::SDPA_attributes options;
    options.set_name("attention")
        .set_generate_stats(false)
        .set_attn_scale(problem.scale)
        .set_causal_mask(problem.causal);
    if (problem.arrays[kBias]) options.set_bias(input(kBias));
    const auto results =
        graph_.sdpa(input(kQuery), input(kKey), input(kValue), options);
    lay_out(results[0]->set_output(true), kResult);
  }

  std::shared_ptr<CudnnHandle> handle_;
  frontend::graph::Graph graph_;
  int64_t workspace_bytes_ = 0;
};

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

absl::StatusOr<std::unique_ptr<CudnnAttention>> CudnnAttention::Plan(
    std::shared_ptr<CudnnHandle> handle, const Problem& problem) {
  auto attention = std::make_unique<Attention>(std::move(handle));
  absl::Status status = Try(absl::StatusCode::kUnimplemented,
                            [&] { return attention->Build(problem); });
  if (!status.ok()) return status;
  return attention;
}

}  // namespace sirocco
