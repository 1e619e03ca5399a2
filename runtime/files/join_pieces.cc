#include "runtime/files/join_pieces.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/overlap.h"
#include "symbolic/builder.h"
#include "symbolic/calls.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

class Joiner {
 public:
  Joiner(const std::string& name, const Variant& variant)
      : variant_(variant), builder_(name) {}

  absl::StatusOr<Draft> Run(absl::Span<const std::string> names) && {
    SIROCCO_RETURN_IF_ERROR(AddArguments(names));
    std::vector<Tensor> outputs;
    for (const auto& piece : variant_.pieces) {
      if (!outputs.empty()) {
        SIROCCO_RETURN_IF_ERROR(Expect(outputs.back(), piece->value_read));
        kept_.insert(kept_.end(), outputs.begin(), outputs.end() - 1);
      }
      SIROCCO_ASSIGN_OR_RETURN(outputs, AddPiece(*piece));
    }
    GroupSharedWeights();
    SIROCCO_ASSIGN_OR_RETURN(draft_.graph,
                             std::move(builder_).Finish(std::move(outputs)));
    return std::move(draft_);
  }

 private:
  std::vector<Input>& inputs() { return builder_.graph().inputs; }

  absl::Status AddArguments(absl::Span<const std::string> names) {
    for (const SymbolRange& range : variant_.form->symbols()) {
      builder_.AddSymbol(range);
    }
    for (const CallForm::Parameter& parameter : variant_.form->parameters()) {
      const size_t position = inputs().size();
      std::string name =
          position < names.size() ? names[position] : ArgumentName(position);
      draft_.arguments.push_back({name, static_cast<int>(position)});
      if (const auto* type = std::get_if<TensorType>(&parameter)) {
        SIROCCO_RETURN_IF_ERROR(builder_.AddInput(name, *type).status());
      } else {
        builder_.AddIntegerInput(std::move(name), std::get<Expr>(parameter));
      }
    }
    if (!variant_.contexts.empty()) {
      draft_.arguments.push_back(
          {.name = "contexts", .constant = variant_.contexts});
    }
    return absl::OkStatus();
  }

  // Gives the position of the new input.
  absl::StatusOr<int> Hold(const std::string& name, const TensorRef& tensor) {
    const int position = static_cast<int>(inputs().size());
    SIROCCO_RETURN_IF_ERROR(
        builder_.AddInput(name, StaticType(tensor)).status());
    draft_.held.push_back({name, position, HeldTensor(tensor)});
    return position;
  }

  absl::StatusOr<Tensor> Find(const Source& source, bool may_overlap) {
    if (source.kind == Source::kKept) return kept_[source.index];
    int position = source.index;
    if (const Weight* weight = source.weight) {
      if (!weights_.contains(weight)) {
        SIROCCO_ASSIGN_OR_RETURN(weights_[weight],
                                 Hold(weight->name, weight->tensor.ref()));
      }
      position = weights_[weight];
    }
    if (may_overlap) inputs()[position].overlap_group = 0;
    return std::get<Tensor>(inputs()[position].value);
  }

  // No piece knew of two weights that only different pieces use.
  void GroupSharedWeights() {
    std::vector<CallArgument> tensors;
    tensors.reserve(draft_.held.size());
    for (const Draft::Held& held : draft_.held) {
      tensors.push_back({true, held.tensor->ref()});
    }
    ForEachOverlap(tensors, [&](int first, int second) {
      inputs()[draft_.held[first].input].overlap_group = 0;
      inputs()[draft_.held[second].input].overlap_group = 0;
    });
  }

  void Require(const SizeGuard& guard) {
    const auto& [relation, a, b, holds] = guard;
    if (relation == Requirement::kEqual) {
      builder_("require", {holds ? "equal" : "differs", a, b});
    } else {
      builder_("require", {"at_most", holds ? a : b + 1, holds ? b : a});
    }
  }

  // Unlike eq, this tells -0 from 0, and takes one NaN for another.
  Tensor SameFloats(Tensor a, Tensor b) {
    Builder& op = builder_;
    const Tensor signs = op("eq", {op("div", {1.0, a}), op("div", {1.0, b})});
    return op("or", {op("and", {op("eq", {a, b}), signs}),
                     op("and", {op("isnan", {a}), op("isnan", {b})})});
  }

  absl::Status Expect(Tensor value, const std::string& bytes) {
    const TensorType type = builder_.type(value);
    const int64_t shape[] = {std::ssize(bytes) / ByteSize(type.dtype)};
    const int64_t strides[] = {1};
    Require({Requirement::kEqual, type.layout.ElementCount(), shape[0]});
    if (bytes.empty()) return builder_.status();
    SIROCCO_ASSIGN_OR_RETURN(
        const int position,
        Hold(
            "value read",
            {const_cast<char*>(bytes.data()), type.dtype, {}, shape, strides}));
    const Tensor recorded = std::get<Tensor>(inputs()[position].value);
    const Tensor flat =
        builder_("as_strided", {value, Argument::ListOf(shape),
                                Argument::ListOf(strides), type.layout.offset});
    const Tensor same = IsFloat(type.dtype) ? SameFloats(flat, recorded)
                                            : builder_("eq", {flat, recorded});
    const std::string shown =
        shape[0] == 1 ? Scalar::Load(bytes.data(), type.dtype).ToString()
                      : "what it was when recorded";
    builder_("expect", {builder_("amin", {same, Argument::List{0}}),
                        absl::StrCat("the value read is not ", shown)});
    return builder_.status();
  }

  absl::StatusOr<std::vector<Tensor>> AddPiece(const Piece& piece) {
    builder_.SetOrigin(nullptr);
    for (const SizeGuard& guard : piece.size_guards) Require(guard);
    SIROCCO_ASSIGN_OR_RETURN(const Graph graph,
                             Flatten(piece.program->graph()));
    Binding binding{.symbols = builder_.graph().symbols};
    binding.inputs.assign(binding.symbols.begin(), binding.symbols.end());
    for (const Source& source : piece.sources) {
      const int group = graph.inputs[binding.inputs.size()].overlap_group;
      SIROCCO_ASSIGN_OR_RETURN(const Tensor tensor, Find(source, group >= 0));
      binding.inputs.emplace_back(tensor);
    }
    Replayer replayer(graph, std::move(binding), builder_);
    for (const Statement& statement : graph.statements) {
      SIROCCO_RETURN_IF_ERROR(replayer.Record(replayer.Translate(statement)));
      builder_.SetOrigin(statement.origin);  // For the guard that follows.
    }
    return replayer.Lookup(graph.outputs);
  }

  const Variant& variant_;
  Builder builder_;
  Draft draft_;
  std::vector<Tensor> kept_;
  std::map<const Weight*, int> weights_;  // Their positions among the inputs.
};

}  // namespace

bool IsCurrent(const Variant& variant) {
  return std::ranges::all_of(variant.pieces, [](const auto& piece) {
    return std::ranges::all_of(piece->weight_guards, [](const auto& guard) {
      return guard.weight->version == guard.version;
    });
  });
}

absl::StatusOr<Draft> JoinPieces(const std::string& name,
                                 const Variant& variant,
                                 absl::Span<const std::string> names) {
  return Joiner(name, variant).Run(names);
}

}  // namespace sirocco
