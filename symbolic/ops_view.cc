// Ops that give another layout over the same storage.
#include "symbolic/layout_views.h"
#include "symbolic/op_contexts.h"

namespace sirocco {
namespace {

const Layout& Source(const InferContext& call) { return call.type("x").layout; }

Inferred ViewOf(InferContext& call, absl::StatusOr<Layout> layout) {
  SIROCCO_RETURN_IF_ERROR(layout.status());
  SIROCCO_RETURN_IF_ERROR(call.RequireValidLayout(*layout));
  const TensorType& x = call.type("x");
  return {{{x.dtype, x.device, *std::move(layout)}}};
}

Inferred InferAsStrided(InferContext& call) {
  const Statement& statement = call.statement();
  const Layout layout{statement.GetList<Expr>("shape"),
                      statement.GetList<Expr>("strides"),
                      statement.Get<Expr>("offset")};
  SIROCCO_ASSIGN_OR_RETURN(auto types, ViewOf(call, layout));
  const Graph& graph = call.graph();
  const Layout& storage =
      graph.type(graph.root(statement.Get<Tensor>("x"))).layout;
  SIROCCO_RETURN_IF_ERROR(
      call.RequireAtMost(storage.Begin(), layout.Begin(),
                         "the view must begin inside its storage"));
  SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(
      layout.End(), storage.End(), "the view must end inside its storage"));
  return types;
}

// For view, reshape and ravel.
absl::StatusOr<Reshaping> Reshaped(InferContext& call) {
  const Statement& statement = call.statement();
  const auto& name = statement.Get<std::string>("order");
  if (name != "C" && name != "F" && name != "A") {
    return call.Error("got order '", name, "'; expected C, F or A");
  }
  using enum ElementOrder;
  const ElementOrder order = name == "C" ? kC : (name == "F" ? kF : kA);
  if (statement["shape"].is_none()) return Ravel(Source(call), order);
  return Reshape(call, Source(call), statement.GetList<Expr>("shape"), order);
}

Inferred InferReshape(InferContext& call) {
  SIROCCO_ASSIGN_OR_RETURN(Reshaping result, Reshaped(call));
  if (result.needs_copy && call.statement().op->kind == OpKind::kView) {
    return call.Error(call.type("x").ToString(), " needs a copy to take shape ",
                      ToString(result.layout.shape));
  }
  return ViewOf(call, std::move(result.layout));
}

absl::Status EvaluateReshape(EvaluateContext& call) {
  if (GivesView(call.graph, call.statement)) return absl::OkStatus();
  const Array& x = call.array("x");
  Array copy = call.result();
  copy.shape = x.shape;
  SIROCCO_ASSIGN_OR_RETURN(
      copy.strides,
      EvaluateAll(SourceInCopy(call.graph, call.statement).strides,
                  call.symbols));
  ForEachIndex(x.shape, [&](Index index) { copy.Set(index, x.Get(index)); });
  return absl::OkStatus();
}

Inferred InferSqueeze(InferContext& call) {
  std::optional<std::vector<int>> axes;
  if (!call.statement()["axes"].is_none()) axes = call.statement().axes();
  SIROCCO_ASSIGN_OR_RETURN(Reshaping result, Squeeze(call, Source(call), axes));
  return ViewOf(call, std::move(result.layout));
}

Inferred InferUnsqueeze(InferContext& call) {
  return ViewOf(
      call, Unsqueeze(call, Source(call), call.statement().Get<Expr>("axis")));
}

Inferred InferPermute(InferContext& call) {
  const Layout& x = Source(call);
  const std::vector<int> axes = call.statement().axes();
  if (axes.size() != x.shape.size()) {
    return call.Error("got ", axes.size(), " axes; expected ", x.rank());
  }
  return ViewOf(call, Permute(x, axes));
}

Inferred InferExpand(InferContext& call) {
  const Shape shape = call.statement().GetList<Expr>("shape");
  SIROCCO_RETURN_IF_ERROR(call.RequireBroadcastsTo(Source(call).shape, shape));
  return ViewOf(call, Source(call).BroadcastTo(shape));
}

std::optional<AxisIndex> AsIndex(const Argument& argument) {
  if (const auto* integer = argument.As<Expr>()) return *integer;
  const auto* list = argument.As<Argument::List>();
  if (list == nullptr || list->size() > 3) return std::nullopt;
  std::optional<Expr> fields[3];
  for (size_t i = 0; i < list->size(); ++i) {
    if (const auto* integer = (*list)[i].As<Expr>()) {
      fields[i] = *integer;
    } else if (!(*list)[i].is_none()) {
      return std::nullopt;
    }
  }
  return AxisSlice{fields[0], fields[1], fields[2].value_or(1)};
}

Inferred InferIndex(InferContext& call) {
  std::vector<AxisIndex> indices;
  for (const Argument& item : call.statement().Get<Argument::List>("indices")) {
    std::optional<AxisIndex> index = AsIndex(item);
    if (!index) {
      return call.Error("an index is ", ToString(item),
                        "; expected an integer or [start, stop, step]");
    }
    indices.push_back(*std::move(index));
  }
  return ViewOf(call, Indexed(call, Source(call), indices));
}

// Applies one index to each of the statement's axes.
Inferred IndexAxes(InferContext& call, const AxisIndex& index) {
  std::vector<AxisIndex> indices(Source(call).shape.size());
  for (const int axis : call.statement().axes()) indices[axis] = index;
  return ViewOf(call, Indexed(call, Source(call), indices));
}

Inferred InferSelect(InferContext& call) {
  return IndexAxes(call, call.statement().Get<Expr>("index"));
}

Inferred InferSlice(InferContext& call) {
  const Statement& statement = call.statement();
  return IndexAxes(
      call, AxisSlice{statement.Get<Expr>("start"), statement.Get<Expr>("stop"),
                      statement.Get<Expr>("step")});
}

Inferred InferFlip(InferContext& call) {
  return IndexAxes(call, AxisSlice{.step = -1});
}

}  // namespace

bool GivesView(const Graph& graph, const Statement& statement) {
  if (statement.op->kind != OpKind::kReshape) {
    return statement.op->kind == OpKind::kView;
  }
  InferContext call(graph, statement);
  const absl::StatusOr<Reshaping> result = Reshaped(call);
  return result.ok() && !result->needs_copy;
}

Layout SourceInCopy(const Graph& graph, const Statement& statement) {
  // Order A means F only for a source that needs no copy.
  const bool is_f = statement.Get<std::string>("order") == "F";
  return Layout::Contiguous(graph.type(statement.Get<Tensor>("x")).shape(),
                            is_f ? ElementOrder::kF : ElementOrder::kC);
}

std::vector<OpDef> ViewOps() {
  using enum Parameter::Kind;
  using enum OpKind;
  const Parameter x = {"x"};
  const Parameter axis = {"axis", kAxis};
  const Parameter shape = {"shape", kIntegers};
  const Parameter order = {"order", kText, "C"};
  return {
      {"as_strided",
       "Any layout inside the storage. `offset` counts from the first element "
       "of the tensor that owns the storage.",
       kView,
       {x, shape, {"strides", kIntegers}, {"offset", kInteger}},
       InferAsStrided},
      {"view",
       "As `reshape`, but it fails where that would copy.",
       kView,
       {x, shape, order},
       InferReshape},
      {"reshape",
       "The same elements, taken in `order` (C, F or A), under `shape`, where "
       "one size may be -1. A view if the strides allow, and otherwise a copy.",
       kReshape,
       {x, shape, order},
       InferReshape,
       EvaluateReshape},
      {"ravel",
       "The elements along one axis, taken in `order`. A view if `x` is "
       "contiguous in that order, and otherwise a copy.",
       kReshape,
       {x, order},
       InferReshape,
       EvaluateReshape},
      {"squeeze",
       "Drops `axes`, which must have size 1, or else every axis of size 1.",
       kView,
       {x, {"axes", kAxes, Argument()}},
       InferSqueeze},
      {"unsqueeze",
       "Inserts an axis of size 1.",
       kView,
       {x, {"axis", kInteger}},
       InferUnsqueeze},
      {"permute",
       "Axis i of the result is axis `axes[i]` of `x`.",
       kView,
       {x, {"axes", kAxes}},
       InferPermute},
      {"expand", "Broadcasts to `shape`.", kView, {x, shape}, InferExpand},
      {"index",
       "Python's `x[indices]`. Each index is an integer, which drops its axis, "
       "or a slice `[start, stop, step]` whose fields may be none or missing. "
       "Later axes stay whole.",
       kView,
       {x, {"indices", kList}},
       InferIndex},
      {"select",
       "Drops `axis`, keeping position `index` of it.",
       kView,
       {x, axis, {"index", kInteger}},
       InferSelect},
      {"slice",
       "Python's `start:stop:step` along `axis`.",
       kView,
       {x,
        axis,
        {"start", kInteger},
        {"stop", kInteger},
        {"step", kInteger, 1}},
       InferSlice},
      {"flip", "Reverses `axes`.", kView, {x, {"axes", kAxes}}, InferFlip},
  };
}

}  // namespace sirocco
