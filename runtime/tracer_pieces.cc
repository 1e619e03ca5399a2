// How the tracer starts and ends the pieces of a variant.
#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "runtime/overlap.h"
#include "runtime/tracer.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

// Puts inputs that overlap, directly or through others, into one group.
void GroupOverlaps(absl::Span<const CallArgument> arguments,
                   absl::Span<Input> inputs) {
  ForEachOverlap(arguments, [&](int first, int second) {
    // Pairs come in order of address, so `second` is in no other group.
    int& group = inputs[first].overlap_group;
    if (group < 0) group = first;
    inputs[second].overlap_group = group;
  });
}

absl::Status CheckWeights(const Piece& piece) {
  for (const WeightGuard& guard : piece.weight_guards) {
    if (guard.weight->version == guard.version) continue;
    return absl::FailedPreconditionError(
        absl::StrCat("weight '", guard.weight->name,
                     "' was freed or reshaped while the function that uses it "
                     "was being recorded"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Tracer::Trace(const HostFunction& function,
                           absl::Span<const Context> contexts) {
  function_ = &function;
  StartPiece();
  for (const Context& context : contexts) builder_.PushContext(context);
  Argument::List arguments;
  for (const CallForm::Parameter& parameter : variant_.form->parameters()) {
    const int position = static_cast<int>(arguments.size());
    if (const auto* type = std::get_if<TensorType>(&parameter)) {
      storages_.push_back(
          {{Source::kArgument, position}, ArgumentName(position), *type});
      arguments.emplace_back(WholeOf(static_cast<int>(storages_.size()) - 1));
    } else {
      arguments.emplace_back(std::get<Expr>(parameter));
    }
  }
  SIROCCO_ASSIGN_OR_RETURN(std::vector<Tensor> outputs,
                           RunBody(function, arguments));
  if (variant_.pieces.size() < frame_.depth()) return Repeat(false);
  for (Tensor& output : outputs) {
    SIROCCO_ASSIGN_OR_RETURN(output, Localize(output));
  }
  piece_.is_last = true;
  SIROCCO_ASSIGN_OR_RETURN(Graph graph, FinishGraph(std::move(outputs)));
  return Compile(std::move(graph));
}

Tracer::Results Tracer::RunBody(const HostFunction& function,
                                const Argument::List& arguments) {
  const size_t scope_count = scopes_.size();
  Results outputs = function.body(*this, arguments);
  const bool is_balanced = scopes_.size() == scope_count;
  while (scopes_.size() > scope_count) Leave().IgnoreError();
  SIROCCO_RETURN_IF_ERROR(failure_);
  if (!outputs.ok()) return outputs;
  if (!is_balanced) {
    return absl::InvalidArgumentError(absl::StrCat(
        "'", function.name, "' returned without leaving a layer or context"));
  }
  for (const Tensor output : *outputs) {
    if (const absl::Status live = CheckLive(output); !live.ok()) {
      return Annotate(live, absl::StrCat("an output of '", function.name, "'"));
    }
  }
  return outputs;
}

void Tracer::StartPiece() {
  const ContextStack contexts = builder_.contexts();
  builder_ =
      Builder(absl::StrCat(function_->name, ".", variant_.pieces.size()));
  builder_.SetContexts(contexts);
  builder_.SetFastMath(function_->fast_math);
  for (const SymbolRange& range : variant_.form->symbols()) {
    const Expr symbol = builder_.AddSymbol(range);
    builder_.AddIntegerInput(symbol.ToString(), symbol);
  }
  piece_ = {};
  guarded_.clear();
  for (const auto& [input, storage] : input_storages_) {
    storages_[storage].input = {};
  }
  input_storages_.clear();
  locals_.clear();
  for (Scope& scope : scopes_) {
    scope.mark = builder_.Mark();
    scope.first_local = 0;
  }
}

// Moves the live handles out of the current graph, and gives the roots that the
// frame must keep for them.
std::vector<Tensor> Tracer::StoreLiveTensors() {
  const Graph& graph = builder_.graph();
  std::vector<Tensor> roots;
  absl::flat_hash_map<int, int> storage_of = input_storages_;
  for (const auto& [input, storage] : input_storages_) {
    storages_[storage].stop_gradient = builder_.StopsGradient({input});
  }
  for (const Tensor tensor : locals_) {
    Handle& handle = handles_[tensor.id];
    const Tensor local = std::exchange(handle.local, {});
    if (local.id < 0) continue;
    const Tensor root = graph.root(local);
    const auto [entry, is_new] =
        storage_of.try_emplace(root.id, storages_.size());
    if (is_new) {
      roots.push_back(root);
      kept_storages_.push_back(entry->second);
      storages_.push_back({{Source::kKept, kept_count_},
                           absl::StrCat("kept ", kept_count_),
                           graph.type(root),
                           builder_.StopsGradient(root)});
      ++kept_count_;
    }
    if (handle.stored == nullptr) stored_.push_back(tensor);
    handle.stored = std::make_shared<Stored>(Stored{
        entry->second, graph.type(local), builder_.StopsGradient(local)});
  }
  std::erase_if(stored_, [&](Tensor t) { return !handles_[t.id].is_live; });
  absl::flat_hash_set<int> needed;
  for (const Tensor tensor : stored_) {
    needed.insert(handles_[tensor.id].stored->storage);
  }
  std::erase_if(kept_storages_, [&](int storage) {
    if (needed.contains(storage)) return false;
    piece_.dropped.push_back(storages_[storage].source.index);
    return true;
  });
  return roots;
}

absl::StatusOr<Graph> Tracer::FinishGraph(std::vector<Tensor> outputs) {
  for (const Requirement& requirement : builder_.graph().requirements) {
    AddGuard({requirement.relation, requirement.lhs, requirement.rhs});
  }
  // The next piece starts under the same contexts.
  const ContextStack contexts = builder_.contexts();
  Builder finished = std::exchange(builder_, Builder(""));
  builder_.SetContexts(contexts);
  return std::move(finished).Finish(std::move(outputs));
}

// Adds the piece to the variant, and puts the frame before it.
absl::Status Tracer::Compile(Graph graph) {
  SIROCCO_RETURN_IF_ERROR(CheckWeights(piece_));
  for (const auto& earlier : variant_.pieces) {
    SIROCCO_RETURN_IF_ERROR(CheckWeights(*earlier));
  }
  std::vector<CallArgument> tensors;
  tensors.reserve(piece_.sources.size());
  for (const Source& source : piece_.sources) {
    tensors.push_back({true, frame_.At(source)});
  }
  GroupOverlaps(tensors, absl::MakeSpan(graph.inputs).last(tensors.size()));
  SIROCCO_ASSIGN_OR_RETURN(piece_.program, programs_.Get(std::move(graph)));
  piece_.value_read = frame_.value_read();
  variant_.pieces.push_back(std::make_shared<Piece>(std::move(piece_)));
  frame_.Follow(variant_);
  return absl::OkStatus();
}

// Takes over a piece that the frame has run, in place of the current one.
absl::Status Tracer::Repeat(bool is_same) {
  if (is_same) {
    variant_.pieces.push_back(frame_.variant()->pieces[variant_.pieces.size()]);
    return absl::OkStatus();
  }
  has_diverged_ = true;
  return absl::FailedPreconditionError(absl::StrCat(
      "'", function_->name, "' recorded something else before break ",
      variant_.pieces.size() + 1,
      " than it did for the same call earlier, and that part has already run; "
      "it must depend only on what it learns from the tracer"));
}

absl::StatusOr<std::string> Tracer::Break(Tensor tensor) {
  for (const Scope& scope : std::views::reverse(scopes_)) {
    if (scope.kind) Outline(scope);
  }
  SIROCCO_ASSIGN_OR_RETURN(const Tensor value, Localize(tensor));
  Release(tensor);
  std::vector<Tensor> outputs = StoreLiveTensors();
  outputs.push_back(value);
  SIROCCO_ASSIGN_OR_RETURN(Graph graph, FinishGraph(std::move(outputs)));
  piece_.digest = absl::HashOf(StructuralKey(graph), piece_.dropped);
  const size_t index = variant_.pieces.size();
  if (index < frame_.depth()) {
    const Piece& done = *frame_.variant()->pieces[index];
    SIROCCO_RETURN_IF_ERROR(Repeat(done.digest == piece_.digest &&
                                   done.sources == piece_.sources &&
                                   done.size_guards == piece_.size_guards &&
                                   done.weight_guards == piece_.weight_guards));
  } else {
    ++programs_.runtime().stats().breaks;
    SIROCCO_RETURN_IF_ERROR(Compile(std::move(graph)));
    SIROCCO_RETURN_IF_ERROR(frame_.Advance());
  }
  StartPiece();
  return index + 1 < frame_.depth()
             ? frame_.variant()->pieces[index + 1]->value_read
             : frame_.value_read();
}

absl::StatusOr<std::string> Tracer::Read(Tensor tensor) {
  SIROCCO_ASSIGN_OR_RETURN(std::vector<Tensor> dense, Contiguous(tensor));
  SIROCCO_ASSIGN_OR_RETURN(const TensorType* type, TypeOf(dense[0]));
  if (type->device.kind != DeviceId::kCpu) {
    const Tensor remote = dense[0];
    SIROCCO_ASSIGN_OR_RETURN(
        dense, Call(Statement::kApi, "to_device", {remote, DeviceId()}));
    Release(remote);
  }
  absl::StatusOr<std::string> value = Break(dense[0]);
  failure_ = value.status();
  return value;
}

}  // namespace sirocco
