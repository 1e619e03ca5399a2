// Matrix products and attention.
#include <algorithm>
#include <cmath>

#include "symbolic/op_contexts.h"

namespace sirocco {
namespace {

const Expr& Rows(const TensorType& type) { return type.shape().end()[-2]; }
const Expr& Columns(const TensorType& type) { return type.shape().back(); }

// Checks stacks of matrices, and gives their common leading axes.
absl::StatusOr<Shape> BatchShape(InferContext& call,
                                 absl::Span<const TensorType* const> stacks) {
  Shape batch;
  for (const TensorType* stack : stacks) {
    SIROCCO_RETURN_IF_ERROR(call.RequireFloat(*stack));
    SIROCCO_RETURN_IF_ERROR(call.RequireSameDType(*stacks[0], *stack));
    if (stack->rank() < 2) {
      return call.Error("got ", stack->ToString(), "; expected 2 or more axes");
    }
    const Shape leading(stack->shape().begin(), stack->shape().end() - 2);
    SIROCCO_ASSIGN_OR_RETURN(batch, call.Broadcast(batch, leading));
  }
  return batch;
}

Shape Stacked(Shape batch, const Expr& rows, const Expr& columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

absl::Status RequireBiasFits(InferContext& call, const Shape& shape) {
  SIROCCO_RETURN_IF_ERROR(call.RequireValidShape(shape));
  const TensorType* bias = call.TypeIfTensor(call.statement()["bias"]);
  if (bias == nullptr) return absl::OkStatus();
  SIROCCO_RETURN_IF_ERROR(call.RequireFloat(*bias));
  return call.RequireBroadcastsTo(bias->shape(), shape);
}

Inferred InferMatmul(InferContext& call) {
  const TensorType& a = call.type("a");
  const TensorType& b = call.type("b");
  SIROCCO_ASSIGN_OR_RETURN(const Shape batch, BatchShape(call, {&a, &b}));
  if (Columns(a) != Rows(b)) {
    SIROCCO_RETURN_IF_ERROR(call.RequireEqual(
        Columns(a), Rows(b),
        absl::StrCat("the columns of ", a.ToString(),
                     " must match the rows of ", b.ToString())));
  }
  const Shape shape = Stacked(batch, Rows(a), Columns(b));
  SIROCCO_RETURN_IF_ERROR(RequireBiasFits(call, shape));
  return {{call.NewType(a.dtype, shape)}};
}

Inferred InferAttention(InferContext& call) {
  const TensorType& query = call.type("query");
  const TensorType& key = call.type("key");
  const TensorType& value = call.type("value");
  SIROCCO_ASSIGN_OR_RETURN(const Shape batch,
                           BatchShape(call, {&query, &key, &value}));
  SIROCCO_RETURN_IF_ERROR(call.RequireEqual(
      Columns(query), Columns(key), "query and key must have one width"));
  SIROCCO_RETURN_IF_ERROR(call.RequireEqual(
      Rows(key), Rows(value), "key and value must have one length"));
  SIROCCO_RETURN_IF_ERROR(
      RequireBiasFits(call, Stacked(batch, Rows(query), Rows(key))));
  return {
      {call.NewType(query.dtype, Stacked(batch, Rows(query), Columns(value)))}};
}

// One matrix of a stack, which may be an absent bias.
class Matrix {
 public:
  Matrix(const EvaluateContext& call, absl::string_view parameter, Index batch)
      : index_(batch.begin(), batch.end()) {
    index_.resize(batch.size() + 2);
    if (!call.statement[parameter].is_none()) array_ = &call.array(parameter);
  }
  double operator()(int64_t row, int64_t column) {
    return array_ != nullptr ? array_->Get(At(row, column)).ToDouble() : -0.0;
  }
  Index At(int64_t row, int64_t column) {
    index_.end()[-2] = row;
    index_.back() = column;
    return index_;
  }
  int64_t rows() const { return array_->shape.end()[-2]; }
  int64_t columns() const { return array_->shape.back(); }

 private:
  const Array* array_ = nullptr;
  std::vector<int64_t> index_;
};

absl::Status ForEachResultRow(
    EvaluateContext& call,
    absl::FunctionRef<void(Index batch, int64_t row)> visit) {
  const Index shape = call.result().shape;
  ForEachIndex(shape.first(shape.size() - 1), [&](Index index) {
    visit(index.first(index.size() - 1), index.back());
  });
  return absl::OkStatus();
}

absl::Status EvaluateMatmul(EvaluateContext& call) {
  return ForEachResultRow(call, [&](Index batch, int64_t m) {
    Matrix a(call, "a", batch), b(call, "b", batch), bias(call, "bias", batch);
    std::vector<double> row(a.columns());
    for (int64_t k = 0; k < a.columns(); ++k) row[k] = a(m, k);
    for (int64_t n = 0; n < b.columns(); ++n) {
      long double sum = 0;
      for (int64_t k = 0; k < a.columns(); ++k) sum += row[k] * b(k, n);
      const double total = static_cast<double>(sum) + bias(m, n);
      call.result().Set(a.At(m, n), Scalar::FromDouble(total));
    }
  });
}

absl::Status EvaluateAttention(EvaluateContext& call) {
  const double scale = call.statement.Get<double>("scale");
  const bool is_causal = call.statement.Get<bool>("causal");
  return ForEachResultRow(call, [&](Index batch, int64_t m) {
    Matrix query(call, "query", batch), key(call, "key", batch);
    Matrix value(call, "value", batch), bias(call, "bias", batch);
    std::vector<double> scores(is_causal ? std::min(m + 1, key.rows())
                                         : key.rows());
    double peak = -INFINITY;
    for (int64_t j = 0; j < std::ssize(scores); ++j) {
      double dot = 0;
      for (int64_t d = 0; d < key.columns(); ++d)
        dot += query(m, d) * key(j, d);
      scores[j] = dot * scale + bias(m, j);
      if (scores[j] > peak || std::isnan(scores[j])) peak = scores[j];
    }
    double total = 0;
    for (double& score : scores) total += score = std::exp(score - peak);
    for (int64_t n = 0; n < value.columns(); ++n) {
      double sum = 0;
      for (int64_t j = 0; j < std::ssize(scores); ++j) {
        sum += scores[j] * value(j, n);
      }
      call.result().Set(
          query.At(m, n),
          Scalar::FromDouble(peak == -INFINITY ? 0 : sum / total));
    }
  });
}

}  // namespace

std::vector<OpDef> ContractionOps() {
  using enum Parameter::Kind;
  const Parameter bias = {"bias", kTensor, Argument()};
  return {
      {"matmul",
       "Floats `[..., M, K]` by `[..., K, N]` with the leading axes broadcast, "
       "plus `bias` broadcast to the result, before rounding. The flags allow "
       "TF32 products and partial sums rounded to half precision.",
       OpKind::kMatmul,
       {{"a"},
        {"b"},
        bias,
        {"tf32", kFlag, false},
        {"reduced_precision", kFlag, false}},
       InferMatmul,
       EvaluateMatmul},
      {"attention",
       "`softmax(scale * query key^T + bias) value`, with `query` `[..., M, "
       "D]`, `key` `[..., L, D]`, `value` `[..., L, E]`, the leading axes "
       "broadcast, and `bias` of any float dtype broadcast to `[..., M, L]`. "
       "With `causal`, row i sees keys 0 to i. A row whose scores are all -inf "
       "gives zeros.",
       OpKind::kAttention,
       {{"query"},
        {"key"},
        {"value"},
        {"scale", kReal},
        bias,
        {"causal", kFlag, false}},
       InferAttention,
       EvaluateAttention},
  };
}

}  // namespace sirocco
