#include "tests/cuda_double/cublas_lt.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "symbolic/status.h"

namespace sirocco::cuda_double {
namespace {

using Status = CublasLt::Status;

constexpr uint64_t kWorkspaceAlignment = 256;
constexpr uint64_t kWorkspaceUsed = 4096;

std::optional<DType> ToDType(cudaDataType type) {
  switch (type) {
    case CUDA_R_16F:
      return DType::kF16;
    case CUDA_R_16BF:
      return DType::kBF16;
    case CUDA_R_32F:
      return DType::kF32;
    case CUDA_R_64F:
      return DType::kF64;
    default:
      return std::nullopt;
  }
}

// The rows of cuBLAS's table of types that have real floats.
bool HasKernel(cublasComputeType_t compute, cudaDataType_t scale, DType input,
               DType output) {
  switch (compute) {
    case CUBLAS_COMPUTE_16F:
      return scale == CUDA_R_16F && input == DType::kF16 && output == input;
    case CUBLAS_COMPUTE_32F:
      return scale == CUDA_R_32F && input != DType::kF64 &&
             (output == input || output == DType::kF32);
    case CUBLAS_COMPUTE_32F_FAST_TF32:
      return scale == CUDA_R_32F && input == DType::kF32 && output == input;
    case CUBLAS_COMPUTE_64F:
      return scale == CUDA_R_64F && input == DType::kF64 && output == input;
    default:
      return false;
  }
}

bool ShapesAgree(const Gemm& gemm) {
  const auto [one, batch, m, n] = gemm.d.shape;
  const int64_t k = gemm.a.shape[3];
  return gemm.a.shape == std::array{one, batch, m, k} &&
         gemm.b.shape == std::array{one, batch, k, n} &&
         gemm.c->shape == gemm.d.shape;
}

uint64_t HashOfProblem(const Gemm& gemm) {
  const auto key = [](const DeviceArray& array) {
    return std::tuple(array.dtype, array.shape, array.strides);
  };
  return absl::HashOf(key(gemm.a), key(gemm.b), key(*gemm.c), key(gemm.d),
                      gemm.bias.has_value(), gemm.tf32, gemm.activation);
}

uint32_t AlignmentOf(uint64_t address) {
  return uint32_t{1} << std::countr_zero(address | 256);
}

}  // namespace

DeviceArray CublasLt::Layout::ToArray(bool transposed) const {
  if (transposed) {
    return {0, dtype, {1, batch, columns, rows}, {0, batch_stride, leading, 1}};
  }
  return {0, dtype, {1, batch, rows, columns}, {0, batch_stride, 1, leading}};
}

Status CublasLt::Breach(absl::string_view rule, Status status) {
  driver_.Breach(CUDA_ERROR_INVALID_VALUE, rule);
  return status;
}

Status CublasLt::Found(bool found) {
  return found ? CUBLAS_STATUS_SUCCESS : Breach("the handle does not exist");
}

template <typename T>
Status CublasLt::Set(T& field, const void* value, size_t bytes) {
  if (bytes != sizeof(T)) {
    return Breach(absl::StrFormat("the attribute has %d bytes, not %d",
                                  sizeof(T), bytes));
  }
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

Status CublasLt::UnknownAttribute(int attribute) {
  return Breach(absl::StrCat("the double lacks attribute ", attribute),
                CUBLAS_STATUS_NOT_SUPPORTED);
}

Status CublasLt::CheckHandle(cublasLtHandle_t handle) {
  const int* device = devices_.Find(handle);
  if (device && *device == driver_.CurrentDevice()) {
    return CUBLAS_STATUS_SUCCESS;
  }
  return Breach("the handle was not made in the current context",
                CUBLAS_STATUS_NOT_INITIALIZED);
}

Status CublasLt::Create(cublasLtHandle_t* handle) {
  if (driver_.CheckAllowedDuringCapture()) return CUBLAS_STATUS_NOT_INITIALIZED;
  *handle = devices_.Add(driver_.CurrentDevice());
  return CUBLAS_STATUS_SUCCESS;
}

Status CublasLt::Destroy(cublasLtHandle_t handle) {
  return Found(devices_.Remove(handle));
}

const char* CublasLt::GetStatusName(Status status) {
  if (status == CUBLAS_STATUS_SUCCESS) return "CUBLAS_STATUS_SUCCESS";
  // This says more than the real library's name would.
  return driver_.last_message();
}

Status CublasLt::MatmulDescCreate(cublasLtMatmulDesc_t* handle,
                                  cublasComputeType_t compute,
                                  cudaDataType_t scale) {
  *handle = operations_.Add({compute, scale});
  return CUBLAS_STATUS_SUCCESS;
}

Status CublasLt::MatmulDescSetAttribute(
    cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t attribute,
    const void* value, size_t bytes) {
  Operation* operation = operations_.Find(handle);
  if (!operation) return Found(false);
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA:
      return Set(operation->transpose_a, value, bytes);
    case CUBLASLT_MATMUL_DESC_TRANSB:
      return Set(operation->transpose_b, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE:
      return Set(operation->epilogue, value, bytes);
    case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
      return Set(operation->bias, value, bytes);
    default:
      return UnknownAttribute(attribute);
  }
}

Status CublasLt::MatmulDescDestroy(cublasLtMatmulDesc_t handle) {
  return Found(operations_.Remove(handle));
}

Status CublasLt::MatrixLayoutCreate(cublasLtMatrixLayout_t* handle,
                                    cudaDataType type, uint64_t rows,
                                    uint64_t columns, int64_t leading) {
  const std::optional<DType> dtype = ToDType(type);
  if (!dtype) {
    return Breach("the double has only real floats",
                  CUBLAS_STATUS_NOT_SUPPORTED);
  }
  if (rows == 0 || columns == 0 || std::cmp_less(leading, rows)) {
    return Breach(absl::StrFormat(
        "a %d by %d matrix is empty, or too tall for a leading dimension of %d",
        rows, columns, leading));
  }
  *handle = layouts_.Add({*dtype, static_cast<int64_t>(rows),
                          static_cast<int64_t>(columns), leading});
  return CUBLAS_STATUS_SUCCESS;
}

Status CublasLt::MatrixLayoutSetAttribute(
    cublasLtMatrixLayout_t handle, cublasLtMatrixLayoutAttribute_t attribute,
    const void* value, size_t bytes) {
  Layout* layout = layouts_.Find(handle);
  if (!layout) return Found(false);
  switch (attribute) {
    case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT:
      return Set(layout->batch, value, bytes);
    case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET:
      return Set(layout->batch_stride, value, bytes);
    default:
      return UnknownAttribute(attribute);
  }
}

Status CublasLt::MatrixLayoutDestroy(cublasLtMatrixLayout_t handle) {
  return Found(layouts_.Remove(handle));
}

Status CublasLt::MatmulPreferenceCreate(cublasLtMatmulPreference_t* handle) {
  *handle = preferences_.Add({});
  return CUBLAS_STATUS_SUCCESS;
}

Status CublasLt::MatmulPreferenceSetAttribute(
    cublasLtMatmulPreference_t handle,
    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
    size_t bytes) {
  Preference* preference = preferences_.Find(handle);
  if (!preference) return Found(false);
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return Set(preference->workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK:
      return Set(preference->reduction_schemes, value, bytes);
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES:
    case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES:
      return Set(
          preference->alignments[attribute -
                                 CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES],
          value, bytes);
    default:
      return UnknownAttribute(attribute);
  }
}

Status CublasLt::MatmulPreferenceDestroy(cublasLtMatmulPreference_t handle) {
  return Found(preferences_.Remove(handle));
}

Status CublasLt::Describe(cublasLtMatmulDesc_t operation_handle,
                          std::array<cublasLtMatrixLayout_t, 4> layout_handles,
                          Gemm& gemm) {
  const Operation* operation = operations_.Find(operation_handle);
  if (!operation) return Found(false);
  std::array<const Layout*, 4> layouts = {};
  for (size_t i = 0; i < layouts.size(); ++i) {
    layouts[i] = layouts_.Find(layout_handles[i]);
    if (!layouts[i]) return Found(false);
    if (layouts[i]->batch < 1 || layouts[i]->batch_stride < 0) {
      return Breach("a batch is empty or has a negative stride");
    }
  }
  gemm.a = layouts[0]->ToArray(operation->transpose_a != CUBLAS_OP_N);
  gemm.b = layouts[1]->ToArray(operation->transpose_b != CUBLAS_OP_N);
  gemm.c = layouts[2]->ToArray(false);
  gemm.d = layouts[3]->ToArray(false);
  gemm.tf32 = operation->compute == CUBLAS_COMPUTE_32F_FAST_TF32;
  if (!ShapesAgree(gemm)) return Breach("the shapes or batch counts disagree");
  if (layouts[3]->batch > 1 && layouts[3]->batch_stride == 0) {
    return Breach("the results of the batch overlap");
  }
  if (gemm.a.dtype != gemm.b.dtype || gemm.c->dtype != gemm.d.dtype ||
      !HasKernel(operation->compute, operation->scale, gemm.a.dtype,
                 gemm.d.dtype)) {
    return Breach("no kernel has this combination of types",
                  CUBLAS_STATUS_NOT_SUPPORTED);
  }
  return DescribeEpilogue(*operation, gemm);
}

Status CublasLt::DescribeEpilogue(const Operation& operation, Gemm& gemm) {
  if (operation.epilogue & CUBLASLT_EPILOGUE_BIAS) {
    gemm.bias = {operation.bias, gemm.d.dtype, gemm.d.shape, {0, 0, 1, 0}};
  }
  if (operation.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
      operation.epilogue == CUBLASLT_EPILOGUE_BIAS) {
    return CUBLAS_STATUS_SUCCESS;
  }
  const uint32_t activation = operation.epilogue & ~CUBLASLT_EPILOGUE_BIAS;
  if (activation == CUBLASLT_EPILOGUE_RELU) {
    gemm.activation = CudaGemm::Activation::kRelu;
  } else if (activation == CUBLASLT_EPILOGUE_GELU) {
    gemm.activation = CudaGemm::Activation::kGeluTanh;
  } else {
    return Breach(
        absl::StrCat("the double lacks epilogue ", operation.epilogue),
        CUBLAS_STATUS_NOT_SUPPORTED);
  }
  return CUBLAS_STATUS_SUCCESS;
}

Status CublasLt::MatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
    cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
    cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference_handle, int requested,
    cublasLtMatmulHeuristicResult_t* results, int* count) {
  *count = 0;
  Gemm gemm;
  if (const Status status = CheckHandle(handle)) return status;
  if (const Status status = Describe(operation, {a, b, c, d}, gemm)) {
    return status;
  }
  const Preference* preference = preferences_.Find(preference_handle);
  if (!preference) return Found(false);
  if (requested < 1) return Breach("no algorithm is requested");
  if (!std::ranges::all_of(preference->alignments,
                           std::has_single_bit<uint32_t>)) {
    return Breach("an alignment is not a power of two");
  }
  if (driver_.options().libraries_refuse) return CUBLAS_STATUS_SUCCESS;

  Algorithm algorithm = {HashOfProblem(gemm),
                         std::min(preference->workspace_bytes, kWorkspaceUsed)};
  std::ranges::copy(preference->alignments, algorithm.alignments.begin());
  if (gemm.bias) {
    // As some of the real kernels do, it takes the bias to be aligned as D is.
    algorithm.alignments[4] =
        std::max(AlignmentOf(gemm.bias->address), algorithm.alignments[3]);
  }
  results[0] = {.workspaceSize = algorithm.workspace_bytes,
                .state = CUBLAS_STATUS_SUCCESS};
  static_assert(sizeof(algorithm) <= sizeof(results[0].algo));
  std::memcpy(&results[0].algo, &algorithm, sizeof(algorithm));
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

Status CublasLt::CheckOperands(const Gemm& gemm, const Algorithm& algorithm) {
  constexpr std::array kNames = {"A", "B", "C", "D", "the bias"};
  const std::array<std::optional<DeviceArray>, 5> operands = {
      gemm.a, gemm.b, gemm.c, gemm.d, gemm.bias};
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i]) continue;
    const uint32_t needed = std::max<uint32_t>(algorithm.alignments[i],
                                               ByteSize(operands[i]->dtype));
    if (operands[i]->address % needed == 0) continue;
    return Breach(
        absl::StrFormat("%s is aligned to %d bytes, but the algorithm needs %d",
                        kNames[i], AlignmentOf(operands[i]->address), needed));
  }
  if (gemm.workspace && gemm.workspace->address % kWorkspaceAlignment != 0) {
    return Breach("the workspace is not aligned to 256 bytes");
  }
  if (gemm.HasOverlap()) {
    return Breach("D or the workspace overlaps another operand");
  }
  return CUBLAS_STATUS_SUCCESS;
}

Status CublasLt::Matmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                        const void* alpha, const void* a,
                        cublasLtMatrixLayout_t a_layout, const void* b,
                        cublasLtMatrixLayout_t b_layout, const void* beta,
                        const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                        cublasLtMatrixLayout_t d_layout,
                        const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                        size_t workspace_bytes, cudaStream_t stream) {
  Gemm gemm;
  if (const Status status = CheckHandle(handle)) return status;
  if (const Status status =
          Describe(operation, {a_layout, b_layout, c_layout, d_layout}, gemm)) {
    return status;
  }
  Algorithm chosen = {};
  if (algorithm) std::memcpy(&chosen, algorithm, sizeof(chosen));
  if (chosen.problem_hash != HashOfProblem(gemm)) {
    return Breach("the algorithm was not chosen for this problem");
  }
  if (workspace_bytes < chosen.workspace_bytes) {
    return Breach("the workspace is smaller than the algorithm needs");
  }
  if (chosen.workspace_bytes > 0) {
    gemm.workspace = DeviceArray::OfBytes(workspace, chosen.workspace_bytes);
  }
  const DType scale = *ToDType(operations_.Find(operation)->scale);
  gemm.alpha = Scalar::Load(alpha, scale).ToDouble();
  gemm.beta = Scalar::Load(beta, scale).ToDouble();
  gemm.a.address = reinterpret_cast<uint64_t>(a);
  gemm.b.address = reinterpret_cast<uint64_t>(b);
  gemm.c->address = reinterpret_cast<uint64_t>(c);
  gemm.d.address = reinterpret_cast<uint64_t>(d);
  if (gemm.beta == 0) gemm.c.reset();
  if (const Status status = CheckOperands(gemm, chosen)) return status;
  if (driver_.options().libraries_fail) return CUBLAS_STATUS_NOT_SUPPORTED;

  const auto run = [this, gemm, device = driver_.CurrentDevice()] {
    ++driver_.counters().gemms_run;
    const absl::Status status = gemm.Run(driver_.memory(), device);
    return status.ok() ? status : Annotate(status, "cublasLtMatmul");
  };
  return driver_.SubmitTask(stream, run) ? CUBLAS_STATUS_EXECUTION_FAILED
                                         : CUBLAS_STATUS_SUCCESS;
}

}  // namespace sirocco::cuda_double
