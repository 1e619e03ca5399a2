// Reads an attention kernel as a call of cuDNN, whose arrays have exactly one
// axis of batches and one of heads.
#include <algorithm>
#include <array>
#include <utility>

#include "absl/algorithm/container.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/contraction_staging.h"

namespace sirocco::cuda_contraction {
namespace {

constexpr int kLargestHead = 256;
// Follows the operands in lists of arrays.
constexpr int kResult = kBias + 1;

// The kernel's axes that make up each of an array's four.
using AxisGroups = std::array<std::vector<int>, 4>;

struct Placement {
  AxisGroups groups;
  std::optional<StridedArray> array;  // None until it is staged.
};
using Placements = std::array<std::optional<Placement>, kResult + 1>;

bool IsHeadSize(int64_t size) {
  return size > 0 && size <= kLargestHead && size % kLibraryRowMultiple == 0;
}

DType HalfType(const Kernel& kernel) {
  return kernel.nodes[OperandOf(kernel, kQuery)].dtype;
}

// A half bias may have been widened.
NodeId Source(const Kernel& kernel, int index) {
  const NodeId operand = OperandOf(kernel, index);
  return operand == kNoNode ? kNoNode
                            : WithoutCastTo(kernel, operand, SumType(kernel));
}

bool Uses(uint64_t bits, absl::Span<const int> axes) {
  return absl::c_any_of(axes, [&](int axis) { return (bits >> axis) & 1; });
}

bool IsPlainResult(const Kernel& kernel) {
  const NodeId value = kernel.stores[0].value;
  return kernel.stores.size() == 1 &&
         WithoutCastTo(kernel, value, HalfType(kernel)) == MainNode(kernel) &&
         value != MainNode(kernel);
}

Placement Place(const Kernel& kernel, AxisGroups groups,
                std::optional<StridedArray> array) {
  for (int i = 0; array && i < 4; ++i) {
    const std::optional<Expr> stride = array->MergedStride(kernel, groups[i]);
    const bool is_single = absl::c_all_of(
        groups[i], [&](int axis) { return kernel.extents[axis] == 1; });
    const bool fits =
        i == 3 ? stride == Expr(1)
               : is_single || (stride && stride->Hint() > 0 &&
                               Mod(*stride, kLibraryRowMultiple) == 0);
    if (!fits) array.reset();
  }
  return {std::move(groups), std::move(array)};
}

// The first `batch_rank` axes are batches, and the other batch axes are heads.
// The last of those, if keys and values do not use them, are a group of query
// heads.
Placements PlaceAll(const Kernel& kernel, int batch_rank) {
  const int m = kernel.m_axis();
  const int n = kernel.n_axis();
  const int j = kernel.j_axis();
  const int d = kernel.d_axis();
  std::vector<int> batch;
  std::vector<int> heads;
  for (int axis = 0; axis < m; ++axis) {
    (axis < batch_rank ? batch : heads).push_back(axis);
  }
  const auto axes_of = [&](int index) {
    return kernel.nodes[OperandOf(kernel, index)].axes;
  };
  std::vector<int> key_heads = heads;
  while (!key_heads.empty() &&
         !Uses(axes_of(kKey) | axes_of(kValue), {key_heads.back()})) {
    key_heads.pop_back();
  }
  const auto place = [&](int index, AxisGroups groups) {
    return Place(kernel, std::move(groups),
                 LoadedArray(kernel, Source(kernel, index)));
  };
  Placements all;
  all[kQuery] = place(kQuery, {batch, heads, {m}, {d}});
  all[kKey] = place(kKey, {batch, key_heads, {j}, {d}});
  all[kValue] = place(kValue, {batch, key_heads, {j}, {n}});
  if (OperandOf(kernel, kBias) != kNoNode) {
    AxisGroups groups = {batch, heads, {m}, {j}};
    for (int i = 0; i < 3; ++i) {
      if (!Uses(axes_of(kBias), groups[i])) groups[i].clear();
    }
    all[kBias] = place(kBias, groups);
  }
  all[kResult] =
      Place(kernel, {batch, heads, {m}, {n}},
            IsPlainResult(kernel) ? StoredArray(kernel, kernel.stores[0])
                                  : std::nullopt);
  return all;
}

int64_t CountStaged(const Placements& all) {
  return absl::c_count_if(all, [](const std::optional<Placement>& placement) {
    return placement && !placement->array;
  });
}

Placements BestPlacements(const Kernel& kernel) {
  Placements best = PlaceAll(kernel, 0);
  for (int rank = 1; rank <= kernel.m_axis(); ++rank) {
    Placements other = PlaceAll(kernel, rank);
    if (CountStaged(other) < CountStaged(best)) best = std::move(other);
  }
  return best;
}

struct PlacedArray {
  AxisGroups groups;
  StridedArray array;

  CudaAttention::Array At(const Kernel& kernel, Symbols symbols) const {
    CudaAttention::Array result = {array.MemoryAt(symbols), {1, 1, 1, 1}, {}};
    int64_t span = 1;  // A plausible stride, for an axis of length 1.
    for (int i = 3; i >= 0; --i) {
      for (const int axis : groups[i]) {
        result.shape[i] *= SizeAt(kernel.extents[axis], symbols);
      }
      const Expr stride = array.MergedStride(kernel, groups[i]).value_or(0);
      result.strides[i] = result.shape[i] == 1 ? span : SizeAt(stride, symbols);
      span =
          std::max(span, DivideRoundingUp(result.strides[i] * result.shape[i],
                                          kLibraryRowMultiple) *
                             kLibraryRowMultiple);
    }
    return result;
  }
};
using PlacedArrays = std::array<std::optional<PlacedArray>, kResult + 1>;

PlacedArrays StageTheRest(const Kernel& kernel, Staging& staging) {
  const Placements placements = BestPlacements(kernel);
  PlacedArrays arrays;
  for (int index = 0; index <= kResult; ++index) {
    const std::optional<Placement>& placement = placements[index];
    if (!placement) continue;
    std::vector<int> axes;
    for (const std::vector<int>& group : placement->groups) {
      axes.insert(axes.end(), group.begin(), group.end());
    }
    const auto stage = [&] {
      return index == kResult
                 ? staging.StageResult(HalfType(kernel))
                 : staging.StageOperand(Source(kernel, index), axes);
    };
    arrays[index] = {placement->groups,
                     placement->array ? *placement->array : stage()};
  }
  return arrays;
}

std::optional<CudaCommand> CallAt(const Kernel& kernel,
                                  const PlacedArrays& arrays, Symbols symbols) {
  CudaAttention call = {.dtype = HalfType(kernel),
                        .scale = kernel.scale,
                        .causal = kernel.causal};
  if (arrays[kBias]) call.bias.emplace();
  const std::array<CudaAttention::Array*, kResult + 1> targets = {
      &call.query, &call.key, &call.value, call.bias ? &*call.bias : nullptr,
      &call.result};
  for (int index = 0; index <= kResult; ++index) {
    if (const auto& array = arrays[index]) {
      *targets[index] = array->At(kernel, symbols);
    }
  }
  if (call.query.shape[2] <= Tuning::kDecodeRows || call.key.shape[2] <= 1 ||
      !IsHeadSize(call.key.shape[3]) || !IsHeadSize(call.value.shape[3])) {
    return std::nullopt;
  }
  return call;
}

}  // namespace

bool SuitsCudnn(const Kernel& kernel) {
  const NodeId bias = Source(kernel, kBias);
  return IsHalf(HalfType(kernel)) &&
         (bias == kNoNode || kernel.nodes[bias].dtype == HalfType(kernel)) &&
         IsHeadSize(kernel.extents[kernel.d_axis()].Hint()) &&
         IsHeadSize(kernel.extents[kernel.n_axis()].Hint());
}

// Batch axes are left out of it: a // on one has yet to become two axes.
bool IsOneCudnnCall(const Kernel& kernel) {
  const auto has_rows = [](const Expr& address, int rows, int columns) {
    return address.Stride(rows) && address.Stride(columns) == Expr(1);
  };
  const int m = kernel.m_axis();
  const int n = kernel.n_axis();
  const int j = kernel.j_axis();
  const int d = kernel.d_axis();
  const std::array<std::pair<int, int>, kResult> sides = {
      {{m, d}, {j, d}, {j, n}, {m, j}}};
  for (int index = 0; index < kResult; ++index) {
    if (Source(kernel, index) == kNoNode) continue;
    const Node& load = kernel.nodes[Source(kernel, index)];
    if (load.kind != Node::kLoad || !load.operands.empty() ||
        !has_rows(load.expr, sides[index].first, sides[index].second)) {
      return false;
    }
  }
  return IsPlainResult(kernel) && has_rows(kernel.stores[0].address, m, n);
}

std::vector<Method> CudnnMethods(const Study& study) {
  if (!SuitsCudnn(*study.kernel)) return {};
  Staging staging(study, "cudnn");
  const PlacedArrays arrays = StageTheRest(*study.kernel, staging);
  return {std::move(staging).Finish(
      [kernel = study.kernel, arrays](Symbols symbols) {
        return CallAt(*kernel, arrays, symbols);
      })};
}

}  // namespace sirocco::cuda_contraction
