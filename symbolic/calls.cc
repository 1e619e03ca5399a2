#include "symbolic/calls.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "symbolic/expr_algebra.h"
#include "symbolic/op_contexts.h"

namespace sirocco {
namespace {

// Visits the leaves but for none, each with its path: "name", "name.key", ...
void ForEachPath(
    const std::string& path, const Argument& argument,
    absl::FunctionRef<void(const std::string&, const Argument&)> visit) {
  const auto* slice = argument.As<Argument::Slice>();
  if (const auto* list =
          slice ? &slice->bounds : argument.As<Argument::List>()) {
    for (size_t i = 0; i < list->size(); ++i) {
      ForEachPath(absl::StrCat(path, ".", i), (*list)[i], visit);
    }
  } else if (const auto* map = argument.As<Argument::Map>()) {
    for (const auto& [key, item] : *map) {
      ForEachPath(absl::StrCat(path, ".", key), item, visit);
    }
  } else if (!argument.is_none()) {
    visit(path, argument);
  }
}

absl::StatusOr<std::vector<Argument>> FillInputs(const InferContext& call) {
  const Statement& statement = call.statement();
  const std::vector<Input>& inputs = statement.callee->body->inputs;
  absl::flat_hash_map<absl::string_view, size_t> positions;
  for (size_t i = 0; i < inputs.size(); ++i)
    positions.emplace(inputs[i].name, i);
  std::vector<Argument> values(inputs.size());
  absl::Status status;
  size_t count = 0;
  for (const auto& [name, value] : statement.Get<Argument::Map>("keywords")) {
    ForEachPath(
        name, value, [&](const std::string& path, const Argument& leaf) {
          ++count;
          const auto position = positions.find(path);
          if (position == positions.end()) {
            status.Update(call.Error("has no input '", path, "'"));
          } else if (!std::exchange(values[position->second], leaf).is_none()) {
            status.Update(call.Error("got '", path, "' twice"));
          }
        });
  }
  SIROCCO_RETURN_IF_ERROR(status);
  auto next = values.begin();
  ForEachPath("", statement["arguments"],
              [&](const std::string&, const Argument& leaf) {
                ++count;
                while (next != values.end() && !next->is_none()) ++next;
                if (next != values.end()) *next = leaf;
              });
  if (count != inputs.size()) {
    return call.Error("got ", count, " arguments; expected ", inputs.size());
  }
  return values;
}

// What a symbol may stand alone as.
enum class Field : uint8_t { kInteger, kSize, kStride };

// One number that an input expects, in the body's terms, and what the call
// gives.
struct Match {
  Field field;
  const Input& input;
  Expr expected;
  Expr given;
  Expr matters = 1;  // 0 where nothing depends on it.
};

absl::Status MatchInput(const InferContext& call, const Input& input,
                        const Argument& value, std::vector<Match>& matches) {
  const TensorType* given = call.TypeIfTensor(value);
  const auto misfit = [&](absl::string_view expected) {
    return call.Error("input '", input.name, "' is ",
                      given ? given->ToString() : ToString(value),
                      "; expected ", expected);
  };
  if (const auto* integer = std::get_if<Expr>(&input.value)) {
    if (value.As<Expr>() == nullptr) return misfit("an integer");
    matches.push_back({Field::kInteger, input, *integer, *value.As<Expr>()});
    return absl::OkStatus();
  }
  const TensorType& type =
      call.statement().callee->body->type(std::get<Tensor>(input.value));
  if (given == nullptr || given->dtype != type.dtype ||
      given->device != type.device || given->rank() != type.rank()) {
    return misfit(type.ToString());
  }
  const Expr has_elements = Min(given->layout.ElementCount(), 1);
  for (int axis = 0; axis < type.rank(); ++axis) {
    const Expr& size = given->shape()[axis];
    matches.push_back({Field::kSize, input, type.shape()[axis], size});
    matches.push_back({Field::kStride, input, type.layout.strides[axis],
                       given->layout.strides[axis],
                       Min(size - 1, 1) * has_elements});
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Expr>> FindSymbols(InferContext& call,
                                              absl::Span<const Match> matches) {
  const Graph& body = *call.statement().callee->body;
  std::vector<const Match*> sources(body.symbols.size());
  for (const Match& match : matches) {
    const Atom* atom = match.expected.AsAtom();
    if (atom == nullptr || atom->kind != Atom::kSymbol) continue;
    const Match*& source = sources[atom->id];
    if (source == nullptr || match.field < source->field) source = &match;
  }
  std::vector<Expr> values;
  for (const Expr& symbol : body.symbols) {
    const Match* source = sources[values.size()];
    if (source == nullptr) {
      return call.Error("no input gives the value of ", symbol.ToString());
    }
    const SymbolRange& range = symbol.AsAtom()->range;
    const std::string problem =
        absl::StrCat("input '", source->input.name, "' must keep ",
                     symbol.ToString(), " in ", range.ToString());
    const Expr& value =
        values.emplace_back(source->matters == 0 ? range.hint : source->given);
    if (range.min != SymbolRange::kNoMin) {
      SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(range.min, value, problem));
    }
    if (range.max != SymbolRange::kNoMax) {
      SIROCCO_RETURN_IF_ERROR(call.RequireAtMost(value, range.max, problem));
    }
  }
  return values;
}

// A bound on the coefficients that arise from putting `symbols` into `expr`, or
// with none given, on its own.
long double Reach(const Expr& expr, absl::Span<const Expr> symbols = {}) {
  long double sum = std::fabs(static_cast<long double>(expr.offset()));
  for (const Term& term : expr.terms()) {
    long double product = std::fabs(static_cast<long double>(term.coefficient));
    for (const AtomRef& atom : term.factors) {
      if (symbols.empty()) break;
      product *=
          atom->kind == Atom::kSymbol
              ? std::max(Reach(symbols[atom->id]), 1.0L)
              : std::max(Reach(atom->lhs, symbols), Reach(atom->rhs, symbols));
    }
    sum += product;
  }
  return sum;
}

// Whether putting the values in for the symbols keeps `expr` small enough to
// work with.
bool StaysTractable(const Expr& expr, absl::Span<const Expr> symbols) {
  return std::ranges::all_of(expr.terms(), [&](const Term& term) {
    Shape values;
    Expr::Of(term).ForEachSymbol(
        [&](const Atom& atom) { values.push_back(symbols[atom.id]); });
    return IsTractable(values);
  });
}

}  // namespace

Expr Binding::Translate(const Expr& expr) const {
  // Substituting simplifies, which could change an expression's form for
  // nothing.
  bool is_same = true;
  expr.ForEachSymbol([&](const Atom& atom) {
    const Atom* value = symbols[atom.id].AsAtom();
    is_same &= value != nullptr && value->kind == Atom::kSymbol &&
               value->id == atom.id && value->range.min == atom.range.min &&
               value->range.max == atom.range.max;
  });
  if (is_same) return expr;
  // Coefficients wrap, which could make a false requirement seem to hold.
  if (Reach(expr, symbols) > INT64_MAX || !StaysTractable(expr, symbols)) {
    is_too_large = true;
    return 0;
  }
  return expr.Substitute([&](const Atom& atom) { return symbols[atom.id]; });
}

TensorType Binding::Translate(TensorType type) const {
  for (Expr& size : type.layout.shape) size = Translate(size);
  for (Expr& stride : type.layout.strides) stride = Translate(stride);
  type.layout.offset = Translate(type.layout.offset);
  return type;
}

absl::Status Binding::status() const {
  if (!is_too_large) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "a call makes a size's expression too large");
}

OriginRef OriginInside(const Statement& call, const Origin& inner) {
  const Origin& outer = *call.origin;
  Origin origin = inner;
  origin.layer = outer.layer;
  for (const std::string& step :
       {call.kind == Statement::kLayer ? call.callee->name : "", inner.layer}) {
    if (!origin.layer.empty() && !step.empty()) origin.layer += ".";
    origin.layer += step;
  }
  if (inner.file.empty()) {
    origin.file = outer.file;
    origin.line = outer.line;
  } else if (!outer.file.empty()) {
    origin.callers.emplace_back(outer.file, outer.line);
  }
  std::ranges::copy(outer.callers, std::back_inserter(origin.callers));
  return std::make_shared<Origin>(std::move(origin));
}

absl::StatusOr<Binding> BindCall(InferContext& call) {
  const Callee& callee = *call.statement().callee;
  if (callee.owner && callee.owner->expired()) {
    return absl::FailedPreconditionError(call.Error("has expired").message());
  }
  const Graph& body = *callee.body;
  Binding binding;
  SIROCCO_ASSIGN_OR_RETURN(binding.inputs, FillInputs(call));
  std::vector<Match> matches;
  for (size_t i = 0; i < body.inputs.size(); ++i) {
    SIROCCO_RETURN_IF_ERROR(
        MatchInput(call, body.inputs[i], binding.inputs[i], matches));
  }
  SIROCCO_ASSIGN_OR_RETURN(binding.symbols, FindSymbols(call, matches));
  for (const Match& match : matches) {
    const Expr expected = binding.Translate(match.expected);
    if (expected == match.given) continue;
    SIROCCO_RETURN_IF_ERROR(binding.status());
    SIROCCO_RETURN_IF_ERROR(call.RequireEqual(
        match.given * match.matters, expected * match.matters,
        absl::StrCat("input '", match.input.name, "' must have the ",
                     match.field == Field::kStride ? "strides" : "sizes",
                     " that the body was built for")));
  }
  for (Requirement requirement : body.requirements) {
    requirement.lhs = binding.Translate(requirement.lhs);
    requirement.rhs = binding.Translate(requirement.rhs);
    requirement.origin = OriginInside(call.statement(), *requirement.origin);
    SIROCCO_RETURN_IF_ERROR(binding.status());
    SIROCCO_RETURN_IF_ERROR(call.Require(std::move(requirement)));
  }
  return binding;
}

namespace {

// The position among the inputs, by tensor id.
absl::flat_hash_map<int, size_t> InputPositions(const Graph& graph) {
  absl::flat_hash_map<int, size_t> positions;
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const auto* tensor = std::get_if<Tensor>(&graph.inputs[i].value);
    if (tensor != nullptr) positions[tensor->id] = i;
  }
  return positions;
}

}  // namespace

std::vector<Tensor> CallResults(const Graph& body) {
  absl::flat_hash_map<int, size_t> known = InputPositions(body);
  for (const Tensor output : body.outputs) known.try_emplace(output.id);
  std::vector<Tensor> results = body.outputs;
  for (const Tensor output : body.outputs) {
    const Tensor root = body.root(output);
    if (known.try_emplace(root.id).second) results.push_back(root);
  }
  return results;
}

absl::StatusOr<std::vector<TensorInfo>> InferCallResults(InferContext& call) {
  SIROCCO_ASSIGN_OR_RETURN(const Binding binding, BindCall(call));
  const Graph& body = *call.statement().callee->body;
  const std::vector<Tensor>& ids = call.statement().results;
  const std::vector<Tensor> results = CallResults(body);
  if (results.size() != ids.size()) {
    return call.Error("has ", ids.size(), " results; expected ",
                      results.size());
  }
  const auto inputs = InputPositions(body);
  absl::flat_hash_map<int, Tensor> in_caller;
  for (size_t i = 0; i < ids.size(); ++i)
    in_caller.emplace(results[i].id, ids[i]);
  std::vector<TensorInfo> infos;
  for (const Tensor result : results) {
    TensorInfo& info = infos.emplace_back(body.tensors[result.id]);
    info.type = binding.Translate(std::move(info.type));
    SIROCCO_RETURN_IF_ERROR(binding.status());
    SIROCCO_RETURN_IF_ERROR(call.RequireValidShape(info.type.shape()));
    if (const auto input = inputs.find(info.root.id); input != inputs.end()) {
      const Tensor operand = *binding.inputs[input->second].As<Tensor>();
      info.type.layout.offset += call.graph().type(operand).layout.offset;
      info.root = call.graph().root(operand);
    } else {
      info.root = in_caller[info.root.id];
    }
  }
  return infos;
}

void MergeRequirements(std::vector<Requirement> first, Graph& graph) {
  absl::flat_hash_set<std::tuple<Requirement::Relation, Expr, Expr>> known;
  const auto is_new = [&](const Requirement& requirement) {
    return known.emplace(requirement.relation, requirement.lhs, requirement.rhs)
        .second;
  };
  std::ranges::for_each(first, is_new);
  std::ranges::copy_if(graph.requirements, std::back_inserter(first), is_new);
  graph.requirements = std::move(first);
}

Replayer::Replayer(const Graph& source, Binding binding, Builder& builder)
    : source_(source),
      builder_(builder),
      binding_(std::move(binding)),
      values_(source.tensors.size()) {
  for (const auto& [id, position] : InputPositions(source)) {
    values_[id] = *binding_.inputs[position].As<Tensor>();
  }
}

Replayer::Replayer(const Graph& source, Builder& builder)
    : source_(source),
      builder_(builder),
      binding_{.symbols = source.symbols},
      values_(source.tensors.size()) {
  Graph& graph = builder.graph();
  graph.symbols = source.symbols;
  graph.inputs = source.inputs;
  for (Input& input : graph.inputs) {
    auto* tensor = std::get_if<Tensor>(&input.value);
    if (tensor == nullptr) continue;
    const Tensor copy{static_cast<int>(graph.tensors.size())};
    graph.tensors.emplace_back(source.tensors[tensor->id]).root = copy;
    values_[tensor->id] = copy;
    *tensor = copy;
  }
}

Statement Replayer::Translate(const Statement& statement) const {
  Statement translated = statement;
  for (Argument& argument : translated.arguments) {
    argument.ForEachLeaf([&](Argument& leaf) {
      if (const auto* tensor = leaf.As<Tensor>()) leaf = values_[tensor->id];
      if (const auto* size = leaf.As<Expr>()) leaf = binding_.Translate(*size);
    });
  }
  if (statement.op->name == "as_strided") {
    // What was a root may now lie further into its storage.
    const Tensor root = values_[source_.root(statement.Get<Tensor>("x")).id];
    std::get<Expr>(translated.arguments.back().value) +=
        builder_.graph().type(root).layout.offset;
  }
  return translated;
}

absl::Status Replayer::Record(Statement translated) {
  const std::vector<Tensor> originals = std::exchange(translated.results, {});
  std::vector<TensorType> declared;
  declared.reserve(originals.size());
  for (const Tensor original : originals) {
    declared.push_back(binding_.Translate(source_.type(original)));
  }
  SIROCCO_RETURN_IF_ERROR(binding_.status());
  Statement copy{FindOp("cast"), {}, {}, translated.origin};
  copy.contexts = translated.contexts;
  SIROCCO_ASSIGN_OR_RETURN(
      std::vector<Tensor> results,
      builder_.Record(std::move(translated), {}, declared));
  for (size_t i = 0; i < originals.size(); ++i) {
    // On other sizes, a reshape may decide otherwise whether to copy.
    const bool was_view = source_.root(originals[i]) != originals[i];
    const bool is_view = builder_.graph().root(results[i]) != results[i];
    if (was_view && !is_view) {
      return absl::UnimplementedError(copy.origin->Locate(
          "a view in a body cannot be taken of the caller's operand"));
    }
    if (is_view && !was_view) {
      copy.arguments = {results[i], builder_.type(results[i]).dtype};
      SIROCCO_ASSIGN_OR_RETURN(const auto copied,
                               builder_.Record(copy, {}, {declared[i]}));
      results[i] = copied[0];
    }
    Define(originals[i], results[i]);
  }
  return absl::OkStatus();
}

std::vector<Tensor> Replayer::Lookup(absl::Span<const Tensor> tensors) const {
  std::vector<Tensor> values;
  values.reserve(tensors.size());
  for (const Tensor tensor : tensors) values.push_back(values_[tensor.id]);
  return values;
}

}  // namespace sirocco
