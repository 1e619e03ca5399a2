// Ops that give another layout over the same storage.
#include <algorithm>

#include "symbolic/op_contexts.h"

namespace sirocco {
namespace {

Inferred ViewOf(InferContext& call, Layout layout) {
  SIROCCO_RETURN_IF_ERROR(call.RequireValidShape(layout.shape));
  TensorType type = call.type("x");
  type.layout = std::move(layout);
  return {{type}};
}

Inferred InferAsStrided(InferContext& call) {
  const Statement& statement = call.statement();
  const Layout layout{statement.GetList<Expr>("shape"),
                      statement.GetList<Expr>("strides"),
                      statement.Get<Expr>("offset")};
  if (layout.shape.size() != layout.strides.size()) {
    return call.Error("got ", layout.shape.size(), " sizes and ",
                      layout.strides.size(), " strides");
  }
  SIROCCO_RETURN_IF_ERROR(call.RequireValidShape(layout.shape));
  std::vector<Expr> steps = layout.strides;
  steps.push_back(layout.offset);
  double reach = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(
        0, steps[i], "strides and offset must not be negative"));
    const int64_t count = i < layout.shape.size() ? layout.shape[i].Hint() : 2;
    reach += static_cast<double>(steps[i].Hint()) * (count - 1);
  }
  if (reach > 0x1p62) return call.Error("the view's addresses overflow");
  const Graph& graph = call.graph();
  const Layout& storage =
      graph.type(graph.root(statement.Get<Tensor>("x"))).layout;
  SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(
      layout.End(), storage.End(), "the view must end inside its storage"));
  return ViewOf(call, layout);
}

Inferred InferView(InferContext& call) {
  const TensorType& x = call.type("x");
  const Expr count = x.layout.ElementCount();
  Shape shape = call.statement().GetList<Expr>("shape");
  const std::string problem = absl::StrCat("shape ", ToString(shape),
                                           " must hold all of ", x.ToString());
  const auto unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown != shape.end()) *unknown = 1;
  SIROCCO_RETURN_IF_ERROR(call.RequireValidShape(shape));
  if (unknown != shape.end()) {
    SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(1, Product(shape), problem));
    *unknown = FloorDiv(count, Product(shape));
  }
  SIROCCO_RETURN_IF_ERROR(call.RequireEqual(Product(shape), count, problem));
  const std::optional<Layout> layout = x.layout.Reshaped(shape);
  if (!layout) {
    return call.Error(x.ToString(), " needs a copy to take shape ",
                      ToString(shape));
  }
  return ViewOf(call, *layout);
}

Inferred InferPermute(InferContext& call) {
  const Layout& x = call.type("x").layout;
  const std::vector<int> axes = call.statement().axes();
  if (axes.size() != x.shape.size()) {
    return call.Error("got ", axes.size(), " axes; expected ", x.rank());
  }
  Layout layout{.offset = x.offset};
  for (const int axis : axes) {
    layout.shape.push_back(x.shape[axis]);
    layout.strides.push_back(x.strides[axis]);
  }
  return ViewOf(call, layout);
}

Inferred InferExpand(InferContext& call) {
  const Layout& x = call.type("x").layout;
  const Shape shape = call.statement().GetList<Expr>("shape");
  SIROCCO_RETURN_IF_ERROR(call.RequireBroadcastsTo(x.shape, shape));
  return ViewOf(call, x.BroadcastTo(shape));
}

Inferred InferUnsqueeze(InferContext& call) {
  Layout layout = call.type("x").layout;
  const Expr& given = call.statement().Get<Expr>("axis");
  const int64_t places = layout.rank() + 1;
  int64_t axis = given.constant().value_or(places);
  if (axis < -places || axis >= places) {
    return call.Error("got axis ", given.ToString(), "; expected ", -places,
                      " <= axis < ", places);
  }
  if (axis < 0) axis += places;
  const Expr stride =
      axis < layout.rank() ? layout.shape[axis] * layout.strides[axis] : 1;
  layout.shape.insert(layout.shape.begin() + axis, 1);
  layout.strides.insert(layout.strides.begin() + axis, stride);
  return ViewOf(call, layout);
}

// A position that is negative counts from the end. One whose sign is not known
// must not be negative.
absl::StatusOr<Expr> FromFront(InferContext& call, absl::string_view parameter,
                               const Expr& size) {
  const Expr& position = call.statement().Get<Expr>(parameter);
  if (ProvablyLess(position, 0)) return position + size;
  SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(
      0, position, absl::StrCat(parameter, " must not change its sign")));
  return position;
}

Inferred InferSelect(InferContext& call) {
  Layout layout = call.type("x").layout;
  const int axis = call.statement().axis();
  const Expr size = layout.shape[axis];
  SIROCCO_ASSIGN_OR_RETURN(const Expr index, FromFront(call, "index", size));
  for (const auto& [low, high] : {std::pair<Expr, Expr>(0, index),
                                  std::pair<Expr, Expr>(index, size - 1)}) {
    SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(
        low, high, "the index is out of range", absl::StatusCode::kOutOfRange));
  }
  layout.offset += index * layout.strides[axis];
  layout.shape.erase(layout.shape.begin() + axis);
  layout.strides.erase(layout.strides.begin() + axis);
  return ViewOf(call, layout);
}

Inferred InferSlice(InferContext& call) {
  Layout layout = call.type("x").layout;
  const int axis = call.statement().axis();
  const Expr size = layout.shape[axis];
  const Expr& step = call.statement().Get<Expr>("step");
  SIROCCO_RETURN_IF_ERROR(
      call.RequireAtMost(1, step, "the step must be positive"));
  SIROCCO_ASSIGN_OR_RETURN(Expr start, FromFront(call, "start", size));
  SIROCCO_ASSIGN_OR_RETURN(Expr stop, FromFront(call, "stop", size));
  start = Min(Max(start, 0), size);
  // Hosts say "to the end" with the greatest integer.
  stop = stop == SymbolRange::kNoMax ? size : Min(stop, size);
  layout.shape[axis] = CeilDiv(Max(stop - start, 0), step);
  layout.offset += start * layout.strides[axis];
  layout.strides[axis] *= step;
  return ViewOf(call, layout);
}

}  // namespace

bool GivesView(const Graph& /*graph*/, const Statement& statement) {
  return statement.op->kind == OpKind::kView;
}

std::vector<OpDef> ViewOps() {
  using enum Parameter::Kind;
  constexpr OpKind kView = OpKind::kView;
  return {
      {"as_strided",
       "Any layout inside the storage. `offset` counts from the first element "
       "of the tensor that owns the storage.",
       kView,
       {{"x"},
        {"shape", kIntegers},
        {"strides", kIntegers},
        {"offset", kInteger}},
       InferAsStrided},
      {"view",
       "The same elements under `shape`, where one size may be -1. Fails if "
       "that needs a copy.",
       kView,
       {{"x"}, {"shape", kIntegers}},
       InferView},
      {"permute",
       "Axis i of the result is axis `axes[i]` of `x`.",
       kView,
       {{"x"}, {"axes", kAxes}},
       InferPermute},
      {"expand",
       "Broadcasts to `shape`.",
       kView,
       {{"x"}, {"shape", kIntegers}},
       InferExpand},
      {"unsqueeze",
       "Inserts an axis of size 1.",
       kView,
       {{"x"}, {"axis", kInteger}},
       InferUnsqueeze},
      {"select",
       "Drops `axis`, keeping position `index` of it.",
       kView,
       {{"x"}, {"axis", kAxis}, {"index", kInteger}},
       InferSelect},
      {"slice",
       "Python's `start:stop:step` along `axis`.",
       kView,
       {{"x"},
        {"axis", kAxis},
        {"start", kInteger},
        {"stop", kInteger},
        {"step", kInteger, 1}},
       InferSlice},
  };
}

}  // namespace sirocco
