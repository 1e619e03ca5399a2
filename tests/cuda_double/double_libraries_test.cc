#include <cmath>

#include "runtime/cuda/cublas_lt.h"
#include "tests/cuda_double/double_fixture.h"

namespace sirocco::cuda_double {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

void* Pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

// D = relu(A B + bias), where A is stored transposed.
class DoubleCublasLtTest : public DoubleFixture {
 protected:
  void SetUp() override {
    DoubleFixture::SetUp();
#define SIROCCO_FIND(name)                                         \
  lt_.name = reinterpret_cast<decltype(lt_.name)>(                 \
      double_->FindSymbol(CudaPlatform::Library::kCublasLt, #name) \
          .value_or(nullptr));                                     \
  ASSERT_TRUE(lt_.name != nullptr);
    SIROCCO_CUBLAS_LT_FUNCTIONS(SIROCCO_FIND)
#undef SIROCCO_FIND
    a_ = Upload<float>({1, 2, 3, -4, -5, -6});
    b_ = Upload<float>({1, 0, 1, 0, 1, 0, 0});
    const CUdeviceptr bias = Upload<float>({10, 7});
    ASSERT_EQ(cuda_.cuMemAlloc(&workspace_, kWorkspaceBytes), CUDA_SUCCESS);
    lt_.cublasLtCreate(&handle_);
    lt_.cublasLtMatmulDescCreate(&operation_, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    Set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    Set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU_BIAS);
    Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    lt_.cublasLtMatrixLayoutCreate(&operand_, CUDA_R_32F, 3, 2, 3);
    lt_.cublasLtMatrixLayoutCreate(&result_, CUDA_R_32F, 2, 2, 2);
    lt_.cublasLtMatmulPreferenceCreate(&preference_);
    lt_.cublasLtMatmulPreferenceSetAttribute(
        preference_, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &kWorkspaceBytes,
        sizeof(kWorkspaceBytes));
    ASSERT_EQ(Choose(), CUBLAS_STATUS_SUCCESS) << double_->error();
  }

  template <typename T>
  cublasStatus_t Set(cublasLtMatmulDescAttributes_t attribute, T value) {
    return lt_.cublasLtMatmulDescSetAttribute(operation_, attribute, &value,
                                              sizeof(value));
  }
  cublasStatus_t Choose() {
    int count = 0;
    return lt_.cublasLtMatmulAlgoGetHeuristic(handle_, operation_, operand_,
                                              operand_, result_, result_,
                                              preference_, 1, &chosen_, &count);
  }
  cublasStatus_t Multiply(CUstream stream = nullptr) {
    const float alpha = 1;
    const float beta = 0;
    return lt_.cublasLtMatmul(
        handle_, operation_, &alpha, Pointer(a_), operand_, Pointer(b_),
        operand_, &beta, Pointer(out_), result_, Pointer(out_), result_,
        &chosen_.algo, Pointer(workspace_), kWorkspaceBytes, stream);
  }

  static constexpr size_t kWorkspaceBytes = 1 << 20;
  CublasLtFunctions lt_;
  CUdeviceptr a_ = 0, b_ = 0, workspace_ = 0;
  cublasLtHandle_t handle_ = nullptr;
  cublasLtMatmulDesc_t operation_ = nullptr;
  cublasLtMatrixLayout_t operand_ = nullptr, result_ = nullptr;
  cublasLtMatmulPreference_t preference_ = nullptr;
  cublasLtMatmulHeuristicResult_t chosen_ = {};
};

TEST_F(DoubleCublasLtTest, ComputesInColumnMajorOrder) {
  ASSERT_EQ(Multiply(), CUBLAS_STATUS_SUCCESS) << double_->error();
  EXPECT_THAT(Download<float>(out_, 4), ElementsAre(14, 0, 12, 2));
}

TEST_F(DoubleCublasLtTest, AGraphBakesInThePointers) {
  CUstream stream = BeginCapture();
  ASSERT_EQ(Multiply(stream), CUBLAS_STATUS_SUCCESS);
  CUgraphExec graph = EndCapture(stream);
  Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, in_);
  EXPECT_THAT(Download<float>(out_, 4), ElementsAre(0, 0, 0, 0));
  cuda_.cuGraphLaunch(graph, nullptr);
  EXPECT_THAT(Download<float>(out_, 4), ElementsAre(14, 0, 12, 2));
  cuda_.cuMemFree(workspace_);
  cuda_.cuGraphLaunch(graph, nullptr);
  EXPECT_THAT(double_->error(), HasSubstr("is in freed memory"));
}

TEST_F(DoubleCublasLtTest, HoldsPointersToThePromisedAlignment) {
  b_ += 4;
  EXPECT_EQ(Multiply(), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_THAT(double_->error(), HasSubstr("B is aligned to 4 bytes"));
  const uint32_t alignment = 4;
  lt_.cublasLtMatmulPreferenceSetAttribute(
      preference_, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, &alignment, 4);
  ASSERT_EQ(Choose(), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(Multiply(), CUBLAS_STATUS_SUCCESS);
}

TEST_F(DoubleCublasLtTest, ChecksDescriptors) {
  EXPECT_EQ(Set(CUBLASLT_MATMUL_DESC_TRANSA, int64_t{0}),
            CUBLAS_STATUS_INVALID_VALUE);
  cublasLtMatrixLayout_t layout = nullptr;
  EXPECT_EQ(lt_.cublasLtMatrixLayoutCreate(&layout, CUDA_R_32F, 3, 2, 2),
            CUBLAS_STATUS_INVALID_VALUE);
  Set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_N);
  EXPECT_EQ(Choose(), CUBLAS_STATUS_INVALID_VALUE);
}

TEST_F(DoubleCublasLtTest, RefusesAResultThatOverlapsAnOperand) {
  out_ = a_;
  EXPECT_EQ(Multiply(), CUBLAS_STATUS_INVALID_VALUE);
  EXPECT_THAT(double_->error(), HasSubstr("overlaps"));
}

class DoubleAttentionTest : public DoubleFixture {
 protected:
  // Two query heads over one key head, with two rows each.
  static CudaAttention Problem() {
    const CudaAttention::Array two = {{}, {1, 2, 2, 8}, {32, 16, 8, 1}};
    const CudaAttention::Array one = {{}, {1, 1, 2, 8}, {16, 16, 8, 1}};
    return {DType::kF16, two, one, one, two, std::nullopt, 0.5, true};
  }
  // Each row repeats one number.
  void* UploadRows(const std::vector<double>& rows) {
    std::vector<uint16_t> bits;
    for (const double row : rows) {
      bits.insert(bits.end(), 8, Scalar::FromDouble(row, DType::kF16).Bits());
    }
    return Pointer(Upload(bits));
  }
};

TEST_F(DoubleAttentionTest, ComputesCausalGroupedAttention) {
  const auto plan = double_->PlanAttention(Problem(), 0);
  ASSERT_TRUE(plan.ok()) << plan.status();
  std::vector pointers = {UploadRows({1, 0, 1, 0.25}), UploadRows({0, 1}),
                          UploadRows({2, 4}), Pointer(out_)};
  ASSERT_EQ((*plan)->Run(pointers, Pointer(in_), nullptr), absl::OkStatus());
  const std::vector<uint16_t> out = Download<uint16_t>(out_, 32);
  const double expected[] = {2, 3, 2, (2 + 4 * M_E) / (1 + M_E)};
  for (int i = 0; i < 32; ++i) {
    EXPECT_EQ(out[i], Scalar::FromDouble(expected[i / 8], DType::kF16).Bits());
  }
  pointers[CudnnAttention::kResult] = Pointer(out_ + 8);
  EXPECT_THAT((*plan)->Run(pointers, Pointer(in_), nullptr).ToString(),
              HasSubstr("not aligned to 16 bytes"));
}

TEST_F(DoubleAttentionTest, HasNoEngineForF32) {
  CudaAttention problem = Problem();
  problem.dtype = DType::kF32;
  EXPECT_TRUE(
      absl::IsUnimplemented(double_->PlanAttention(problem, 0).status()));
}

}  // namespace
}  // namespace sirocco::cuda_double
