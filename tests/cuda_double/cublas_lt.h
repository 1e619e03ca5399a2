// The double's cuBLASLt. Each function is named and typed as in cublasLt.h.
#pragma once

#include <cublasLt.h>

#include <array>
#include <cstdint>

#include "tests/cuda_double/driver.h"
#include "tests/cuda_double/gemm.h"
#include "tests/cuda_double/handle_table.h"

namespace sirocco::cuda_double {

// Callers hold the driver's mutex, and call Driver::Enter first. An algorithm
// serves only the problem that it was chosen for, and relies on all the
// alignment that the heuristic was promised.
class CublasLt {
 public:
  using Status = cublasStatus_t;

  explicit CublasLt(Driver& driver) : driver_(driver) {}

  Status Create(cublasLtHandle_t* handle);
  Status Destroy(cublasLtHandle_t handle);
  const char* GetStatusName(Status status);

  Status MatmulDescCreate(cublasLtMatmulDesc_t* handle,
                          cublasComputeType_t compute, cudaDataType_t scale);
  Status MatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                cublasLtMatmulDescAttributes_t attribute,
                                const void* value, size_t bytes);
  Status MatmulDescDestroy(cublasLtMatmulDesc_t handle);

  Status MatrixLayoutCreate(cublasLtMatrixLayout_t* handle, cudaDataType type,
                            uint64_t rows, uint64_t columns, int64_t leading);
  Status MatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                  cublasLtMatrixLayoutAttribute_t attribute,
                                  const void* value, size_t bytes);
  Status MatrixLayoutDestroy(cublasLtMatrixLayout_t handle);

  Status MatmulPreferenceCreate(cublasLtMatmulPreference_t* handle);
  Status MatmulPreferenceSetAttribute(
      cublasLtMatmulPreference_t handle,
      cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
      size_t bytes);
  Status MatmulPreferenceDestroy(cublasLtMatmulPreference_t handle);

  Status MatmulAlgoGetHeuristic(
      cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
      cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
      cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
      cublasLtMatmulPreference_t preference_handle, int requested,
      cublasLtMatmulHeuristicResult_t* results, int* count);
  Status Matmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                const void* alpha, const void* a,
                cublasLtMatrixLayout_t a_layout, const void* b,
                cublasLtMatrixLayout_t b_layout, const void* beta,
                const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                cublasLtMatrixLayout_t d_layout,
                const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                size_t workspace_bytes, cudaStream_t stream);

 private:
  struct Operation {
    cublasComputeType_t compute;
    cudaDataType_t scale;
    int32_t transpose_a = CUBLAS_OP_N;
    int32_t transpose_b = CUBLAS_OP_N;
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    uint64_t bias = 0;
  };
  struct Layout {
    DType dtype;
    int64_t rows, columns, leading;
    int32_t batch = 1;
    int64_t batch_stride = 0;

    DeviceArray ToArray(bool transposed) const;
  };
  struct Preference {
    uint64_t workspace_bytes = 0;
    uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_MASK;
    std::array<uint32_t, 4> alignments = {256, 256, 256, 256};
  };
  // What a cublasLtMatmulAlgo_t holds.
  struct Algorithm {
    uint64_t problem_hash;
    uint64_t workspace_bytes;
    std::array<uint32_t, 5> alignments;  // Of a, b, c, d and the bias.
  };

  Status Breach(absl::string_view rule,
                Status status = CUBLAS_STATUS_INVALID_VALUE);
  Status Found(bool found);
  template <typename T>
  Status Set(T& field, const void* value, size_t bytes);
  Status UnknownAttribute(int attribute);
  Status CheckHandle(cublasLtHandle_t handle);
  // Checks the descriptors, and fills in all but addresses and factors.
  Status Describe(cublasLtMatmulDesc_t operation_handle,
                  std::array<cublasLtMatrixLayout_t, 4> layout_handles,
                  Gemm& gemm);
  Status DescribeEpilogue(const Operation& operation, Gemm& gemm);
  Status CheckOperands(const Gemm& gemm, const Algorithm& algorithm);

  Driver& driver_;
  HandleTable<cublasLtHandle_t, int> devices_;
  HandleTable<cublasLtMatmulDesc_t, Operation> operations_;
  HandleTable<cublasLtMatrixLayout_t, Layout> layouts_;
  HandleTable<cublasLtMatmulPreference_t, Preference> preferences_;
};

}  // namespace sirocco::cuda_double
