// The cuBLASLt functions that Sirocco calls.
#pragma once

#include <cublasLt.h>

// X(name): each is found by name, and is the same in cuBLAS 12 and 13.
//
// Layouts are column-major. The attributes that are set:
//   matmul      TRANSA, TRANSB, EPILOGUE, BIAS_POINTER
//   layout      BATCH_COUNT, STRIDED_BATCH_OFFSET
//   preference  MAX_WORKSPACE_BYTES, REDUCTION_SCHEME_MASK,
//               MIN_ALIGNMENT_{A,B,C,D}_BYTES
// The heuristic is shown a made-up bias pointer with the real one's alignment.
#define SIROCCO_CUBLAS_LT_FUNCTIONS(X)    \
  X(cublasLtCreate)                       \
  X(cublasLtDestroy)                      \
  X(cublasLtGetStatusName)                \
  X(cublasLtMatmulDescCreate)             \
  X(cublasLtMatmulDescSetAttribute)       \
  X(cublasLtMatmulDescDestroy)            \
  X(cublasLtMatrixLayoutCreate)           \
  X(cublasLtMatrixLayoutSetAttribute)     \
  X(cublasLtMatrixLayoutDestroy)          \
  X(cublasLtMatmulPreferenceCreate)       \
  X(cublasLtMatmulPreferenceSetAttribute) \
  X(cublasLtMatmulPreferenceDestroy)      \
  X(cublasLtMatmulAlgoGetHeuristic)       \
  X(cublasLtMatmul)

namespace sirocco {

struct CublasLtFunctions {
#define SIROCCO_DECLARE(name) decltype(&::name) name = nullptr;
  SIROCCO_CUBLAS_LT_FUNCTIONS(SIROCCO_DECLARE)
#undef SIROCCO_DECLARE
};

}  // namespace sirocco
