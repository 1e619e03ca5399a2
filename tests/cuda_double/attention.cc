#include "tests/cuda_double/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "symbolic/status.h"
#include "tests/cuda_double/cudnn.h"
#include "tests/cuda_double/device_array.h"

namespace sirocco::cuda_double {
namespace {

using Array = CudaAttention::Array;
using Shape = std::array<int64_t, 4>;

constexpr int kAlignment = 16;
constexpr int kWorkspaceBytes = 1024;

Shape ScoreShape(const CudaAttention& attention) {
  Shape shape = attention.query.shape;
  shape[3] = attention.key.shape[2];
  return shape;
}

bool ShapesAgree(const CudaAttention& attention) {
  const auto [batch, heads, rows, depth] = attention.query.shape;
  const auto [key_batch, key_heads, keys, key_depth] = attention.key.shape;
  const int64_t value_heads = attention.value.shape[1];
  const int64_t width = attention.value.shape[3];
  for (int i = 0; attention.bias && i < 4; ++i) {
    const int64_t size = attention.bias->shape[i];
    if (size != 1 && size != ScoreShape(attention)[i]) return false;
  }
  return std::min({batch, heads, rows, depth, key_heads, keys, value_heads,
                   width}) > 0 &&
         key_batch == batch && key_depth == depth && heads % key_heads == 0 &&
         heads % value_heads == 0 &&
         attention.value.shape == Shape{batch, value_heads, keys, width} &&
         attention.result.shape == Shape{batch, heads, rows, width};
}

// Null if cuDNN has an engine.
const char* WhyNoEngine(const CudaAttention& attention, int sm) {
  if (sm < 80) return "it needs sm_80";
  if (!IsHalf(attention.dtype)) return "it needs f16 or bf16";
  const bool is_ampere_decode = sm < 90 && attention.query.shape[2] == 1;
  for (const Array& array :
       {attention.query, attention.key, attention.value, attention.result}) {
    if (array.shape[3] % 8 != 0) return "the head size is no multiple of 8";
    if (array.shape[3] > (is_ampere_decode ? 128 : 256)) {
      return "the head size is too large";
    }
    if (array.strides[3] != 1) return "a last stride is not 1";
    for (int i = 0; i < 3; ++i) {
      if (array.shape[i] > 1 && array.strides[i] % 8 != 0) {
        return "a stride is no multiple of 16 bytes";
      }
    }
  }
  if (attention.bias && attention.bias->strides[3] != 1) {
    return "the bias's last stride is not 1";
  }
  return nullptr;
}

// Adds the softmax of `scores`, times the rows of `values`, to `result`.
void AddWeightedSum(std::vector<double>& scores, const double* values,
                    absl::Span<double> result) {
  constexpr double kMasked = -std::numeric_limits<double>::infinity();
  if (std::ranges::count(scores, kMasked) == std::ssize(scores)) return;
  const double highest = std::ranges::max(scores);
  for (double& score : scores) score = std::exp(score - highest);
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (const double score : scores) {
    for (double& sum : result) sum += score / total * *values++;
  }
}

// A plan's arrays, at the addresses of one call.
struct Call {
  DeviceArray query, key, value, result, workspace;
  std::optional<DeviceArray> bias;  // Broadcast to the scores' shape.
  double scale;
  bool causal;

  // Null if the pointers are fit for cuDNN.
  const char* Problem() const;
  absl::Status Run(const Memory& memory, int device) const;
};

const char* Call::Problem() const {
  for (const DeviceArray& other :
       {query, key, value, bias.value_or(query), workspace}) {
    if ((other.address | result.address) % kAlignment != 0) {
      return "a pointer is not aligned to 16 bytes";
    }
    if (other.Overlaps(result)) return "the result overlaps another operand";
  }
  return nullptr;
}

absl::Status Call::Run(const Memory& memory, int device) const {
  SIROCCO_RETURN_IF_ERROR(workspace.Clobber(memory, device));
  SIROCCO_ASSIGN_OR_RETURN(const auto q, query.Read(memory, device));
  SIROCCO_ASSIGN_OR_RETURN(const auto k, key.Read(memory, device));
  SIROCCO_ASSIGN_OR_RETURN(const auto v, value.Read(memory, device));
  std::vector<double> added;
  if (bias) {
    SIROCCO_ASSIGN_OR_RETURN(added, bias->Read(memory, device));
  }
  const auto [batch, heads, rows, width] = result.shape;
  const int64_t keys = key.shape[2];
  const int64_t depth = key.shape[3];
  std::vector<double> out(batch * heads * rows * width);
  for (int64_t row = 0; row < batch * heads * rows; ++row) {
    const int64_t key_head = row / rows / (heads / key.shape[1]);
    const int64_t value_head = row / rows / (heads / value.shape[1]);
    std::vector<double> scores(causal ? std::min(row % rows + 1, keys) : keys);
    for (int64_t i = 0; i < std::ssize(scores); ++i) {
      const double* left = &q[row * depth];
      const double* right = &k[(key_head * keys + i) * depth];
      scores[i] = scale * std::inner_product(left, left + depth, right, 0.0) +
                  (bias ? added[row * keys + i] : 0);
    }
    AddWeightedSum(scores, &v[value_head * keys * width],
                   absl::MakeSpan(&out[row * width], width));
  }
  return result.Write(memory, device, out);
}

class Plan final : public CudaPlatform::AttentionPlan,
                   public std::enable_shared_from_this<Plan> {
 public:
  Plan(std::shared_ptr<Driver> driver, const CudaAttention& attention,
       int device)
      : driver_(std::move(driver)), attention_(attention), device_(device) {}

  int64_t workspace_bytes() const override { return kWorkspaceBytes; }

  absl::Status Run(const Pointers& pointers, void* stream) override {
    Driver& driver = *driver_;
    const std::lock_guard lock(driver.mutex());
    SIROCCO_RETURN_IF_ERROR(EnterCudnn(driver, "AttentionPlan::Run", device_));
    const Call call = Bind(pointers);
    if (const char* problem = call.Problem()) {
      driver.Breach(CUDA_ERROR_INVALID_VALUE, problem);
      return LastError(driver);
    }
    const auto run = [&driver, call, device = device_,
                      plan = weak_from_this()] {
      if (plan.expired()) {
        return absl::InternalError(
            "a graph ran an attention whose plan has been destroyed");
      }
      ++driver.counters().attentions_run;
      const absl::Status status = call.Run(driver.memory(), device);
      return status.ok() ? status : Annotate(status, "attention");
    };
    return driver.SubmitTask(static_cast<CUstream>(stream), run)
               ? LastError(driver)
               : absl::OkStatus();
  }

 private:
  DeviceArray At(const Array& array, const void* pointer) const {
    return {reinterpret_cast<uint64_t>(pointer), attention_.dtype, array.shape,
            array.strides};
  }

  Call Bind(const Pointers& pointers) const {
    Call call = {
        .query = At(attention_.query, pointers.query),
        .key = At(attention_.key, pointers.key),
        .value = At(attention_.value, pointers.value),
        .result = At(attention_.result, pointers.result),
        .workspace = DeviceArray::OfBytes(pointers.workspace, kWorkspaceBytes),
        .scale = attention_.scale,
        .causal = attention_.causal};
    if (!attention_.bias) return call;
    call.bias = At(*attention_.bias, pointers.bias);
    for (int i = 0; i < 4; ++i) {
      if (call.bias->shape[i] == 1) call.bias->strides[i] = 0;
    }
    call.bias->shape = ScoreShape(attention_);
    return call;
  }

  std::shared_ptr<Driver> driver_;
  CudaAttention attention_;
  int device_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<CudaPlatform::AttentionPlan>> PlanFakeAttention(
    std::shared_ptr<Driver> driver, const CudaAttention& attention,
    int device) {
  const std::lock_guard lock(driver->mutex());
  SIROCCO_RETURN_IF_ERROR(
      BeginCudnnPlan(*driver, "PlanAttention", device, ShapesAgree(attention)));
  if (const char* reason = WhyNoEngine(attention, driver->options().sm)) {
    return absl::UnimplementedError(
        absl::StrCat("cuDNN has no engine for this attention: ", reason));
  }
  return std::make_shared<Plan>(std::move(driver), attention, device);
}

}  // namespace sirocco::cuda_double
