#include "tests/cuda_double/gemm.h"

#include <bit>
#include <cmath>
#include <numbers>
#include <vector>

#include "symbolic/status.h"

namespace sirocco::cuda_double {
namespace {

void RoundToTf32(std::vector<double>& values) {
  for (double& value : values) {
    if (!std::isfinite(value)) continue;
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
    value = std::bit_cast<float>((bits + 0x1000) & ~uint32_t{0x1FFF});
  }
}

double Activate(CudaGemm::Activation activation, double x) {
  if (activation == CudaGemm::Activation::kRelu) return x < 0 ? 0 : x;
  if (activation == CudaGemm::Activation::kNone) return x;
  const double inner =
      std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  return x / 2 * (1 + std::tanh(inner));
}

absl::StatusOr<std::vector<double>> Multiply(const Gemm& gemm,
                                             const Memory& memory, int device) {
  SIROCCO_ASSIGN_OR_RETURN(auto a, gemm.a.Read(memory, device));
  SIROCCO_ASSIGN_OR_RETURN(auto b, gemm.b.Read(memory, device));
  if (gemm.tf32) {
    RoundToTf32(a);
    RoundToTf32(b);
  }
  const auto [one, batch, m, n] = gemm.d.shape;
  const int64_t k = gemm.a.shape[3];
  std::vector<double> product(batch * m * n);
  for (int64_t row = 0; row < batch * m; ++row) {
    double* sums = &product[row * n];
    for (int64_t i = 0; i < k; ++i) {
      const double left = gemm.alpha * a[row * k + i];
      const double* right = &b[(row / m * k + i) * n];
      for (int64_t j = 0; j < n; ++j) sums[j] += left * right[j];
    }
  }
  return product;
}

}  // namespace

bool Gemm::HasOverlap() const {
  const bool in_place = c && c->address == d.address && c->strides == d.strides;
  for (const std::optional<DeviceArray>& input :
       {{a}, {b}, bias, in_place ? std::nullopt : c}) {
    if (input &&
        (input->Overlaps(d) || (workspace && input->Overlaps(*workspace)))) {
      return true;
    }
  }
  return workspace && workspace->Overlaps(d);
}

absl::Status Gemm::Run(const Memory& memory, int device) const {
  if (workspace) SIROCCO_RETURN_IF_ERROR(workspace->Clobber(memory, device));
  SIROCCO_ASSIGN_OR_RETURN(auto result, Multiply(*this, memory, device));
  for (const auto& [term, factor] :
       {std::pair(c, beta), std::pair(bias, 1.0)}) {
    if (!term) continue;
    SIROCCO_ASSIGN_OR_RETURN(const auto values, term->Read(memory, device));
    for (size_t i = 0; i < result.size(); ++i) result[i] += factor * values[i];
  }
  for (double& value : result) value = Activate(activation, value);
  return d.Write(memory, device, result);
}

}  // namespace sirocco::cuda_double
