// Reads a matmul kernel as a call of cuBLASLt.
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "kernels/cuda/contraction_staging.h"
#include "kernels/cuda/matmul.h"
#include "symbolic/ops.h"

namespace sirocco::cuda_contraction {
namespace {

using Activation = CudaGemm::Activation;

std::vector<int> BatchAxes(const Kernel& kernel) {
  std::vector<int> axes(kernel.m_axis());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

// Whether it is a stack of matrices whose rows run along `along`.
bool IsStack(const Kernel& kernel, const StridedArray& array, int across,
             int along) {
  return array.MergedStride(kernel, BatchAxes(kernel)) &&
         array.strides[along] == 1 &&
         array.strides[across].Hint() >= kernel.extents[along].Hint();
}

std::optional<StridedArray> OperandInPlace(const Kernel& kernel, int index) {
  const int outer = index == 0 ? kernel.m_axis() : kernel.n_axis();
  auto array = LoadedArray(kernel, OperandOf(kernel, index));
  if (array && (IsStack(kernel, *array, outer, kernel.k_axis()) ||
                IsStack(kernel, *array, kernel.k_axis(), outer))) {
    return array;
  }
  return std::nullopt;
}

// Takes the activations' decompositions apart. kNoNode stands for no match,
// and matches nothing in turn.
class ActivationMatcher {
 public:
  explicit ActivationMatcher(const Kernel& kernel) : kernel_(kernel) {}

  // The library's relu may drop NaN, so it too needs fast math.
  NodeId ReluInput(NodeId id) const {
    const NodeId x = Argument(id, ScalarOp::kWhere, 2);
    const bool matches =
        IsConstant(Argument(id, ScalarOp::kWhere, 1), 0) &&
        Beside(Argument(id, ScalarOp::kWhere, 0), ScalarOp::kLt, 0) == x;
    return matches ? x : kNoNode;
  }

  NodeId GeluInput(NodeId id) const {
    using enum ScalarOp;
    const NodeId x = Beside(Argument(id, kMul, 0), kMul, 0.5);
    const NodeId tanh = Beside(Argument(id, kMul, 1), kAdd, 1);
    const NodeId sum =
        Beside(Argument(tanh, kTanh, 0), kMul, std::sqrt(2 / std::numbers::pi));
    const NodeId cube = Beside(Argument(sum, kAdd, 1), kMul, kGeluCubicTerm);
    const NodeId square = Argument(cube, kMul, 0);
    for (const NodeId use :
         {Argument(sum, kAdd, 0), Argument(cube, kMul, 1),
          Argument(square, kMul, 0), Argument(square, kMul, 1)}) {
      if (use != x) return kNoNode;
    }
    return x;
  }

 private:
  NodeId Argument(NodeId id, ScalarOp op, int index) const {
    if (id == kNoNode) return kNoNode;
    const Node& node = kernel_.nodes[id];
    return node.kind == Node::kCompute && node.op == op && node.fast_math
               ? node.operands[index]
               : kNoNode;
  }

  bool IsConstant(NodeId id, double value) const {
    if (id == kNoNode) return false;
    const Node& node = kernel_.nodes[id];
    return node.kind == Node::kConstant &&
           node.constant == Scalar::FromDouble(value, node.dtype);
  }

  // The x of `x op value`.
  NodeId Beside(NodeId id, ScalarOp op, double value) const {
    return IsConstant(Argument(id, op, 1), value) ? Argument(id, op, 0)
                                                  : kNoNode;
  }

  const Kernel& kernel_;
};

struct Epilogue {
  StridedArray result;
  std::optional<StridedArray> bias;
  std::optional<StridedArray> addend;
  Activation activation = Activation::kNone;
};

bool TakeTerm(const Kernel& kernel, NodeId term, Epilogue& epilogue) {
  const auto array =
      LoadedArray(kernel, WithoutCastTo(kernel, term, SumType(kernel)));
  if (!array || array->dtype != epilogue.result.dtype) return false;
  const bool is_row = kernel.nodes[term].axes == uint64_t{1}
                                                     << kernel.n_axis() &&
                      array->strides[kernel.n_axis()] == 1;
  if (!is_row && !IsStack(kernel, *array, kernel.m_axis(), kernel.n_axis())) {
    return false;
  }
  std::optional<StridedArray>& place = is_row ? epilogue.bias : epilogue.addend;
  return !std::exchange(place, array).has_value();
}

// Whether `sum` is the dot, plus a bias and an addend at most. A rounding to
// half between them is a cast, and so ends the match.
bool TakeSum(const Kernel& kernel, NodeId sum, Epilogue& epilogue) {
  const Node& node = kernel.nodes[sum];
  if (node.kind == Node::kDot) return true;
  if (node.kind != Node::kCompute || node.op != ScalarOp::kAdd) return false;
  for (const int side : {0, 1}) {
    Epilogue trial = epilogue;
    if (TakeTerm(kernel, node.operands[side], trial) &&
        TakeSum(kernel, node.operands[1 - side], trial)) {
      epilogue = std::move(trial);
      return true;
    }
  }
  return false;
}

std::optional<Epilogue> MatchEpilogue(const Kernel& kernel) {
  if (kernel.stores.size() != 1) return std::nullopt;
  const DType dtype = kernel.nodes[OperandOf(kernel, 0)].dtype;
  const auto result = StoredArray(kernel, kernel.stores[0]);
  if (!result || result->dtype != dtype ||
      !IsStack(kernel, *result, kernel.m_axis(), kernel.n_axis())) {
    return std::nullopt;
  }
  Epilogue epilogue = {*result};
  NodeId value = WithoutCastTo(kernel, kernel.stores[0].value, dtype);
  const ActivationMatcher matcher(kernel);
  for (const auto& [input, activation] :
       {std::pair(matcher.ReluInput(value), Activation::kRelu),
        std::pair(matcher.GeluInput(value), Activation::kGeluTanh)}) {
    if (input == kNoNode || dtype == DType::kF64) continue;
    value = input;
    epilogue.activation = activation;
  }
  if (!TakeSum(kernel, value, epilogue)) return std::nullopt;
  return epilogue;
}

StridedArray Operand(const Study& study, int index, Staging& staging) {
  const Kernel& kernel = *study.kernel;
  if (auto array = OperandInPlace(kernel, index)) return *std::move(array);
  const NodeId operand = OperandOf(kernel, index);
  const uint64_t batch_bits = (uint64_t{1} << kernel.m_axis()) - 1;
  std::vector<int> axes;
  if ((kernel.nodes[operand].axes & batch_bits) != 0) axes = BatchAxes(kernel);
  int across = index == 0 ? kernel.m_axis() : kernel.n_axis();
  int along = kernel.k_axis();
  if (PrefersAxis(study, operand, across, along)) std::swap(across, along);
  axes.insert(axes.end(), {across, along});
  return staging.StageOperand(operand, axes);
}

CudaGemm GemmAt(const Kernel& kernel, const StridedArray& a,
                const StridedArray& b, const Epilogue& epilogue,
                Symbols symbols) {
  const int m = kernel.m_axis();
  const int n = kernel.n_axis();
  const int k = kernel.k_axis();
  const auto matrix = [&](const StridedArray& array, int rows, int columns) {
    return CudaGemm::Matrix{
        array.MemoryAt(symbols),
        SizeAt(array.MergedStride(kernel, BatchAxes(kernel)).value_or(0),
               symbols),
        SizeAt(array.strides[rows], symbols),
        SizeAt(array.strides[columns], symbols)};
  };
  CudaGemm gemm = {.dtype = a.dtype,
                   .result_dtype = epilogue.result.dtype,
                   .batch = SizeAt(Product(BatchExtents(kernel)), symbols),
                   .m = SizeAt(kernel.extents[m], symbols),
                   .n = SizeAt(kernel.extents[n], symbols),
                   .k = SizeAt(kernel.extents[k], symbols),
                   .a = matrix(a, m, k),
                   .b = matrix(b, k, n),
                   .result = matrix(epilogue.result, m, n),
                   .activation = epilogue.activation,
                   .tf32 = kernel.tf32,
                   .reduced_precision = kernel.reduced_precision};
  if (epilogue.bias) gemm.bias = epilogue.bias->MemoryAt(symbols);
  if (epilogue.addend) gemm.addend = matrix(*epilogue.addend, m, n);
  return gemm;
}

}  // namespace

bool IsOneGemm(const Kernel& kernel) {
  return OperandInPlace(kernel, 0) && OperandInPlace(kernel, 1) &&
         MatchEpilogue(kernel);
}

std::vector<Method> GemmMethods(const Study& study) {
  Staging staging(study, "gemm");
  const StridedArray a = Operand(study, 0, staging);
  const StridedArray b = Operand(study, 1, staging);
  const std::optional<Epilogue> matched = MatchEpilogue(*study.kernel);
  const Epilogue epilogue =
      matched ? *matched
              : Epilogue{staging.StageResult(SumType(*study.kernel))};
  return {std::move(staging).Finish(
      [kernel = study.kernel, a, b,
       epilogue](Symbols symbols) -> std::optional<CudaCommand> {
        const CudaGemm gemm = GemmAt(*kernel, a, b, epilogue, symbols);
        if (IsSmallProduct(gemm.batch * gemm.m * gemm.n, gemm.k)) {
          return std::nullopt;
        }
        return gemm;
      })};
}

}  // namespace sirocco::cuda_contraction
