// cuBLASLt is column-major, so it is asked for the transposed product: its A
// is our b, its B is our a, and its bias runs along our columns.
#include "runtime/cuda/gemm.h"

#include <algorithm>
#include <limits>
#include <mutex>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "runtime/cuda/cublas_lt.h"
#include "symbolic/status.h"

namespace sirocco {

struct CublasLt : CublasLtFunctions {
  ~CublasLt() {
    if (handle == nullptr) return;
    context->Retire(
        [destroy = cublasLtDestroy, handle = handle] { destroy(handle); });
  }

  absl::Status Check(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
    return {status == CUBLAS_STATUS_ALLOC_FAILED
                ? absl::StatusCode::kResourceExhausted
                : absl::StatusCode::kInternal,
            absl::StrCat("cuBLASLt gave ", cublasLtGetStatusName(status))};
  }

  // Sets an attribute through one of the library's setters. The type of
  // `value` must be the one that the attribute is documented to have.
  template <typename Setter, typename Object, typename Attribute, typename T>
  absl::Status Set(Setter set, Object object, Attribute attribute,
                   T value) const {
    return Check(set(object, attribute, &value, sizeof(value)));
  }

  std::shared_ptr<CudaContext> context;
  cublasLtHandle_t handle = nullptr;
};

namespace {

// What NVIDIA advises for Hopper, the most of any GPU.
constexpr uint64_t kMaxWorkspaceBytes = 32 << 20;

cudaDataType_t DataType(DType dtype) {
  switch (dtype) {
    case DType::kF16:
      return CUDA_R_16F;
    case DType::kBF16:
      return CUDA_R_16BF;
    case DType::kF64:
      return CUDA_R_64F;
    default:
      return CUDA_R_32F;
  }
}

cublasComputeType_t Arithmetic(const CudaGemm& gemm) {
  if (gemm.dtype == DType::kF64) return CUBLAS_COMPUTE_64F;
  return gemm.dtype == DType::kF32 && gemm.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                : CUBLAS_COMPUTE_32F;
}

uint32_t Epilogue(const CudaGemm& gemm) {
  switch (gemm.activation) {
    case CudaGemm::Activation::kRelu:
      return gemm.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case CudaGemm::Activation::kGeluTanh:
      return gemm.bias ? CUBLASLT_EPILOGUE_GELU_BIAS : CUBLASLT_EPILOGUE_GELU;
    default:
      return gemm.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
  }
}

// The transpose of one of our matrices, in the library's terms.
struct Stored {
  int64_t rows, columns, leading;
  int32_t operation;
};

absl::StatusOr<Stored> Transpose(const CudaGemm::Matrix& matrix, int64_t rows,
                                 int64_t columns) {
  // The stride of an axis of length 1 means nothing.
  const int64_t row_stride = rows == 1 ? columns : matrix.row_stride;
  const int64_t column_stride = columns == 1 ? rows : matrix.column_stride;
  if ((columns == 1 || column_stride == 1) && row_stride >= columns) {
    return Stored{columns, rows, row_stride, CUBLAS_OP_N};
  }
  if ((rows == 1 || row_stride == 1) && column_stride >= rows) {
    return Stored{rows, columns, column_stride, CUBLAS_OP_T};
  }
  return absl::UnimplementedError("cuBLASLt cannot take these strides");
}

class GemmPlan final : public CudaLibraryPlan {
 public:
  GemmPlan(std::shared_ptr<CublasLt> library, const CudaGemm& gemm)
      : lt_(std::move(library)), gemm_(gemm) {}

  ~GemmPlan() override {
    for (cublasLtMatrixLayout_t layout : layouts_) {
      if (layout != nullptr) lt_->cublasLtMatrixLayoutDestroy(layout);
    }
    if (matmul_ != nullptr) lt_->cublasLtMatmulDescDestroy(matmul_);
  }

  absl::Status Describe() {
    if (gemm_.batch > std::numeric_limits<int32_t>::max()) {
      return absl::UnimplementedError("cuBLASLt cannot take so many matrices");
    }
    SIROCCO_RETURN_IF_ERROR(lt_->Check(lt_->cublasLtMatmulDescCreate(
        &matmul_, Arithmetic(gemm_), DataType(ComputeType(gemm_.dtype)))));
    SIROCCO_ASSIGN_OR_RETURN(const int32_t on_a,
                             LayOut(kGemmA, gemm_.m, gemm_.k));
    SIROCCO_ASSIGN_OR_RETURN(const int32_t on_b,
                             LayOut(kGemmB, gemm_.k, gemm_.n));
    for (GemmOperand operand : {kGemmResult, kGemmAddend}) {
      SIROCCO_ASSIGN_OR_RETURN(const int32_t operation,
                               LayOut(operand, gemm_.m, gemm_.n));
      if (operation != CUBLAS_OP_N) {
        return absl::UnimplementedError("cuBLASLt cannot transpose a result");
      }
    }
    SIROCCO_RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_TRANSA, on_b));
    SIROCCO_RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_TRANSB, on_a));
    return Set(CUBLASLT_MATMUL_DESC_EPILOGUE, Epilogue(gemm_));
  }

  absl::Status ChooseAlgorithm(PerOperand<int> alignments) {
    if (gemm_.bias) {
      // The header says that the heuristic reads the bias's alignment from its
      // address, but some kernels assume that it is the result's.
      const uintptr_t address = 256 + alignments[kGemmBias];
      SIROCCO_RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, address));
      alignments[kGemmResult] =
          std::min(alignments[kGemmResult], alignments[kGemmBias]);
    }
    if (!gemm_.addend) alignments[kGemmAddend] = alignments[kGemmResult];
    cublasLtMatmulPreference_t preference = nullptr;
    SIROCCO_RETURN_IF_ERROR(
        lt_->Check(lt_->cublasLtMatmulPreferenceCreate(&preference)));
    const absl::Cleanup destroy = [&] {
      lt_->cublasLtMatmulPreferenceDestroy(preference);
    };
    SIROCCO_RETURN_IF_ERROR(Prefer(preference, alignments));
    int found = 0;
    SIROCCO_RETURN_IF_ERROR(lt_->Check(lt_->cublasLtMatmulAlgoGetHeuristic(
        lt_->handle, matmul_, layouts_[kGemmB], layouts_[kGemmA],
        layouts_[kGemmAddend], layouts_[kGemmResult], preference, 1, &choice_,
        &found)));
    if (found == 0)
      return absl::UnimplementedError("cuBLASLt has no algorithm");
    return lt_->Check(choice_.state);
  }

  int64_t workspace_bytes() const override {
    return static_cast<int64_t>(choice_.workspaceSize);
  }

  absl::Status Run(const PerOperand<void*>& operands, void* workspace,
                   CUstream stream) override {
    static constexpr float kSingles[] = {0, 1};
    static constexpr double kDoubles[] = {0, 1};
    const auto factor = [this](bool one) -> const void* {
      if (gemm_.dtype == DType::kF64) return &kDoubles[one ? 1 : 0];
      return &kSingles[one ? 1 : 0];
    };
    const std::lock_guard lock(mutex_);
    if (gemm_.bias) {
      SIROCCO_RETURN_IF_ERROR(
          Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands[kGemmBias]));
    }
    return lt_->Check(lt_->cublasLtMatmul(
        lt_->handle, matmul_, factor(true), operands[kGemmB], layouts_[kGemmB],
        operands[kGemmA], layouts_[kGemmA], factor(gemm_.addend.has_value()),
        operands[gemm_.addend ? kGemmAddend : kGemmResult],
        layouts_[kGemmAddend], operands[kGemmResult], layouts_[kGemmResult],
        &choice_.algo, choice_.workspaceSize == 0 ? nullptr : workspace,
        choice_.workspaceSize, stream));
  }

 private:
  template <typename T>
  absl::Status Set(cublasLtMatmulDescAttributes_t attribute, T value) {
    return lt_->Set(lt_->cublasLtMatmulDescSetAttribute, matmul_, attribute,
                    value);
  }

  // With no addend, the result stands in for it.
  const CudaGemm::Matrix& MatrixOf(GemmOperand operand) const {
    if (operand == kGemmA) return gemm_.a;
    if (operand == kGemmB) return gemm_.b;
    return operand == kGemmAddend && gemm_.addend ? *gemm_.addend
                                                  : gemm_.result;
  }

  // Returns the operation that the library must apply to the stored matrix.
  absl::StatusOr<int32_t> LayOut(GemmOperand operand, int64_t rows,
                                 int64_t columns) {
    const CudaGemm::Matrix& matrix = MatrixOf(operand);
    SIROCCO_ASSIGN_OR_RETURN(const Stored stored,
                             Transpose(matrix, rows, columns));
    cublasLtMatrixLayout_t& layout = layouts_[operand];
    SIROCCO_RETURN_IF_ERROR(lt_->Check(lt_->cublasLtMatrixLayoutCreate(
        &layout, DataType(GemmOperandDType(gemm_, operand)), stored.rows,
        stored.columns, stored.leading)));
    if (gemm_.batch > 1) {
      const auto set = lt_->cublasLtMatrixLayoutSetAttribute;
      SIROCCO_RETURN_IF_ERROR(lt_->Set(set, layout,
                                       CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                                       static_cast<int32_t>(gemm_.batch)));
      SIROCCO_RETURN_IF_ERROR(
          lt_->Set(set, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                   matrix.batch_stride));
    }
    return stored.operation;
  }

  absl::Status Prefer(cublasLtMatmulPreference_t preference,
                      const PerOperand<int>& alignments) const {
    const auto prefer = [&](auto attribute, auto value) {
      return lt_->Set(lt_->cublasLtMatmulPreferenceSetAttribute, preference,
                      attribute, value);
    };
    for (const auto& [operand, attribute] :
         {std::pair(kGemmB, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
          std::pair(kGemmA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES),
          std::pair(kGemmAddend, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES),
          std::pair(kGemmResult, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES)}) {
      const int64_t step = gemm_.batch > 1 ? MatrixOf(operand).batch_stride : 0;
      const uint32_t alignment = std::min(
          alignments[operand],
          AlignmentOf(step * ByteSize(GemmOperandDType(gemm_, operand))));
      SIROCCO_RETURN_IF_ERROR(prefer(attribute, alignment));
    }
    if (IsHalf(gemm_.result_dtype) && !gemm_.reduced_precision) {
      SIROCCO_RETURN_IF_ERROR(
          prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                 uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE}));
    }
    return prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspaceBytes);
  }

  std::shared_ptr<CublasLt> lt_;
  CudaGemm gemm_;
  PerOperand<cublasLtMatrixLayout_t> layouts_ = {};
  cublasLtMatmulHeuristicResult_t choice_ = {};
  std::mutex mutex_;  // The descriptor holds the bias's address.
  cublasLtMatmulDesc_t matmul_ = nullptr;
};

}  // namespace

absl::StatusOr<std::shared_ptr<CublasLt>> OpenCublasLt(
    std::shared_ptr<CudaContext> context) {
  auto library = std::make_shared<CublasLt>();
#define SIROCCO_FIND(name)                                                  \
  {                                                                         \
    SIROCCO_ASSIGN_OR_RETURN(void* address,                                 \
                             context->platform()->FindSymbol(               \
                                 CudaPlatform::Library::kCublasLt, #name)); \
    library->name = reinterpret_cast<decltype(library->name)>(address);     \
  }
  SIROCCO_CUBLAS_LT_FUNCTIONS(SIROCCO_FIND)
#undef SIROCCO_FIND
  library->context = std::move(context);
  cublasLtHandle_t handle = nullptr;
  SIROCCO_RETURN_IF_ERROR(library->Check(library->cublasLtCreate(&handle)));
  library->handle = handle;
  return library;
}

absl::StatusOr<std::shared_ptr<CudaLibraryPlan>> PlanGemm(
    std::shared_ptr<CublasLt> library, const CudaGemm& gemm,
    const PerOperand<int>& alignments) {
  auto plan = std::make_shared<GemmPlan>(std::move(library), gemm);
  SIROCCO_RETURN_IF_ERROR(plan->Describe());
  SIROCCO_RETURN_IF_ERROR(plan->ChooseAlgorithm(alignments));
  return plan;
}

}  // namespace sirocco
