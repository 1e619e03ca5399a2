// The tracer's handles, statements, scopes and size guards.
#include "runtime/tracer.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "symbolic/contexts.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

// Gives the first failure.
absl::Status ForEachLeaf(Argument::List& arguments, Keywords& keywords,
                         absl::FunctionRef<absl::Status(Argument&)> visit) {
  absl::Status status;
  const auto step = [&](Argument& leaf) {
    if (status.ok()) status = visit(leaf);
  };
  for (Argument& argument : arguments) argument.ForEachLeaf(step);
  for (auto& keyword : keywords) keyword.second.ForEachLeaf(step);
  return status;
}

absl::StatusOr<Tensor> AsStrided(Builder& builder, Tensor tensor,
                                 const Layout& layout) {
  SIROCCO_ASSIGN_OR_RETURN(
      const std::vector<Tensor> results,
      builder.Call("as_strided",
                   {tensor, Argument::ListOf(layout.shape),
                    Argument::ListOf(layout.strides), layout.offset}));
  return results[0];
}

}  // namespace

absl::Status Tracer::CheckLive(Tensor tensor) const {
  if (!failure_.ok()) return failure_;
  if (static_cast<size_t>(tensor.id) < handles_.size() &&
      handles_[tensor.id].is_live) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "tensor ", tensor.id, " was released, or is not one of this trace"));
}

Tensor Tracer::AddHandle(Handle handle) {
  const Tensor tensor{static_cast<int>(handles_.size())};
  if (handle.local.id >= 0) locals_.push_back(tensor);
  if (handle.stored != nullptr) stored_.push_back(tensor);
  handles_.push_back(std::move(handle));
  return tensor;
}

Tensor Tracer::Duplicate(Tensor tensor) {
  return AddHandle(handles_[tensor.id]);
}

Tensor Tracer::WholeOf(int storage) {
  const Storage& whole = storages_[storage];
  return AddHandle({.stored = std::make_shared<Stored>(
                        Stored{storage, whole.type, whole.stop_gradient})});
}

void Tracer::Release(Tensor tensor) {
  if (static_cast<size_t>(tensor.id) >= handles_.size()) return;
  handles_[tensor.id] = {.is_live = false};
}

Tensor Tracer::Use(const std::shared_ptr<const Weight>& weight) {
  const auto [entry, is_new] =
      weight_storages_.try_emplace(weight.get(), storages_.size());
  if (is_new) {
    piece_.weight_guards.push_back({weight, weight->version});
    storages_.push_back({.source = {Source::kWeight, 0, weight.get()},
                         .name = weight->name,
                         .type = StaticType(weight->tensor.ref()),
                         .stop_gradient = false});
  }
  const auto layer = std::ranges::find(scopes_.rbegin(), scopes_.rend(),
                                       Statement::kLayer, &Scope::kind);
  if (layer != scopes_.rend()) layer->weights.insert(entry->second);
  return WholeOf(entry->second);
}

absl::StatusOr<Tensor> Tracer::Localize(Tensor tensor) {
  SIROCCO_RETURN_IF_ERROR(CheckLive(tensor));
  Handle& handle = handles_[tensor.id];
  if (handle.local.id < 0) {
    SIROCCO_ASSIGN_OR_RETURN(handle.local, Import(*handle.stored));
    locals_.push_back(tensor);
  }
  return handle.local;
}

absl::StatusOr<Tensor> Tracer::Import(const Stored& stored) {
  Storage& storage = storages_[stored.storage];
  if (storage.input.id < 0) {
    SIROCCO_ASSIGN_OR_RETURN(storage.input,
                             builder_.AddInput(storage.name, storage.type, -1,
                                               storage.stop_gradient));
    builder_.graph().inputs.back().is_parameter =
        storage.source.kind == Source::kWeight;
    input_storages_[storage.input.id] = stored.storage;
    piece_.sources.push_back(storage.source);
  }
  const bool detaches = stored.stop_gradient && !storage.stop_gradient;
  if (stored.type == storage.type && !detaches) return storage.input;
  // The view was made earlier, so the contexts of now do not apply.
  const ContextStack contexts = builder_.contexts();
  builder_.SetContexts(nullptr);
  if (detaches) {
    SIROCCO_ASSIGN_OR_RETURN(Context no_grad,
                             ContextRegistry().Make("no_grad"));
    builder_.PushContext(std::move(no_grad));
  }
  auto view = AsStrided(builder_, storage.input, stored.type.layout);
  builder_.SetContexts(contexts);
  return view;
}

// Makes an operand static, under guards.
absl::Status Tracer::Pin(Argument& leaf) {
  const auto pin = [&](Expr& size) {
    SIROCCO_ASSIGN_OR_RETURN(size, ValueOf(size));
    return absl::OkStatus();
  };
  if (auto* size = std::get_if<Expr>(&leaf.value)) return pin(*size);
  const auto* tensor = leaf.As<Tensor>();
  if (tensor == nullptr) return absl::OkStatus();
  Layout layout = builder_.graph().type(*tensor).layout;
  for (Expr& size : layout.shape) SIROCCO_RETURN_IF_ERROR(pin(size));
  for (Expr& stride : layout.strides) SIROCCO_RETURN_IF_ERROR(pin(stride));
  SIROCCO_RETURN_IF_ERROR(pin(layout.offset));
  if (layout != builder_.graph().type(*tensor).layout) {
    SIROCCO_ASSIGN_OR_RETURN(leaf, AsStrided(builder_, *tensor, layout));
  }
  return absl::OkStatus();
}

// What holds only for some sizes, as when a symbol that is 1 broadcasts, is
// recorded for this call's. So a symbolic trace fails only where a static one
// would, and in the same words.
Tracer::Results Tracer::RecordAtSizes(Argument::List arguments,
                                      Keywords keywords, Recorder record) {
  const Builder::Checkpoint mark = builder_.Mark();
  const auto check = [&](Results results) {
    if (results.ok()) {
      const absl::Status status =
          CheckRequirements(absl::MakeSpan(builder_.graph().requirements)
                                .subspan(mark.requirements),
                            frame_.symbols());
      if (!status.ok()) results = status;
    }
    if (!results.ok()) builder_.Rollback(mark);
    return results;
  };
  Results results = check(record(arguments, keywords));
  if (results.ok()) return results;
  const absl::Status pinned = ForEachLeaf(
      arguments, keywords, [&](Argument& leaf) { return Pin(leaf); });
  if (!pinned.ok()) return check(pinned);
  return check(record(std::move(arguments), std::move(keywords)));
}

Tracer::Results Tracer::Record(Argument::List arguments, Keywords keywords,
                               Recorder record) {
  SIROCCO_RETURN_IF_ERROR(failure_);
  builder_.SetOrigin(origin_);
  SIROCCO_RETURN_IF_ERROR(ForEachLeaf(arguments, keywords, [&](Argument& leaf) {
    if (auto* tensor = std::get_if<Tensor>(&leaf.value)) {
      SIROCCO_ASSIGN_OR_RETURN(*tensor, Localize(*tensor));
    }
    return absl::OkStatus();
  }));
  Results results =
      frame_.symbols().empty()
          ? record(std::move(arguments), std::move(keywords))
          : RecordAtSizes(std::move(arguments), std::move(keywords), record);
  if (!results.ok()) return InLayer(results.status());
  for (Tensor& result : *results) result = AddHandle({.local = result});
  return results;
}

Tracer::Results Tracer::Call(Statement::Kind kind, absl::string_view op,
                             Argument::List arguments, Keywords keywords) {
  if (op == "contiguous") {
    if (arguments.size() != 1 || !keywords.empty() ||
        arguments[0].As<Tensor>() == nullptr) {
      return absl::InvalidArgumentError("contiguous: expected one tensor");
    }
    return Contiguous(*arguments[0].As<Tensor>());
  }
  return Record(std::move(arguments), std::move(keywords),
                [&](Argument::List locals, Keywords named) {
                  return kind == Statement::kMethod
                             ? builder_.CallMethod(op, std::move(locals),
                                                   std::move(named))
                             : builder_.Call(op, std::move(locals),
                                             std::move(named));
                });
}

Tracer::Results Tracer::Contiguous(Tensor tensor) {
  SIROCCO_ASSIGN_OR_RETURN(const TensorType* type, TypeOf(tensor));
  if (type->layout.IsContiguous(ElementOrder::kC)) {
    return std::vector{Duplicate(tensor)};
  }
  return Call(Statement::kApi, "cast", {tensor, type->dtype},
              {{"result_strides",
                Argument::ListOf(Layout::RowMajor(type->shape()).strides)}});
}

Tracer::Results Tracer::HostCall(int64_t id, const std::string& name,
                                 Argument::List operands,
                                 const std::vector<TensorType>& types) {
  return Record(std::move(operands), {},
                [&](Argument::List locals, const Keywords& /*named*/) {
                  return builder_.HostCall(id, name, std::move(locals), types);
                });
}

Tracer::Results Tracer::CallGraph(const GraphRef& graph,
                                  Argument::List arguments, Keywords keywords) {
  builder_.Register(graph);
  return Record(std::move(arguments), std::move(keywords),
                [&](Argument::List locals, Keywords named) {
                  return builder_.CallGraph(graph->name, std::move(locals),
                                            std::move(named));
                });
}

Tracer::Results Tracer::CallFunction(const HostFunction& function,
                                     Argument::List arguments) {
  if (&function == function_ ||
      std::ranges::count(scopes_, &function, &Scope::function) > 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "'", function.name, "' calls itself; recursion cannot be traced"));
  }
  for (const Argument& argument : arguments) {
    if (const auto* tensor = argument.As<Tensor>()) {
      SIROCCO_RETURN_IF_ERROR(CheckLive(*tensor));
    } else if (argument.As<Expr>() == nullptr) {
      return absl::InvalidArgumentError(
          absl::StrCat("'", function.name, "' got ", ToString(argument),
                       "; expected a tensor or an integer"));
    }
  }
  // The body gets handles of its own, which it may release.
  const int first_handle = static_cast<int>(handles_.size());
  for (Argument& argument : arguments) {
    if (const auto* tensor = argument.As<Tensor>()) {
      argument = Duplicate(*tensor);
    }
  }
  Enter(Statement::kFunction, function.name);
  scopes_.back().function = &function;
  Results results = RunBody(function, arguments);
  if (results.ok()) {
    for (Tensor& result : *results) result = Duplicate(result);
  }
  const size_t result_count = results.ok() ? results->size() : 0;
  for (size_t id = first_handle; id + result_count < handles_.size(); ++id) {
    Release({static_cast<int>(id)});
  }
  scopes_.back().function = nullptr;
  SIROCCO_RETURN_IF_ERROR(Leave());
  return results;
}

void Tracer::Enter(Statement::Kind kind, std::string name) {
  scopes_.push_back({.kind = kind,
                     .name = std::move(name),
                     .origin = origin_,
                     .mark = builder_.Mark(),
                     .first_local = locals_.size()});
}

void Tracer::EnterLayer(std::string name) {
  Enter(Statement::kLayer, std::move(name));
}

void Tracer::EnterContext(Context context) {
  scopes_.emplace_back();
  builder_.PushContext(std::move(context));
}

absl::Status Tracer::Leave() {
  if (scopes_.empty() || scopes_.back().function != nullptr) {
    return absl::InvalidArgumentError("there is no layer or context to leave");
  }
  const Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  if (!scope.kind) {
    builder_.PopContext();
  } else if (failure_.ok()) {
    Outline(scope);
  }
  return absl::OkStatus();
}

// Turns what the scope has recorded into one statement. Past the builder's
// limits on calls it stays in line, which computes the same.
void Tracer::Outline(const Scope& scope) {
  if (builder_.Mark().statements == scope.mark.statements) return;
  std::vector<Tensor> results;
  const auto is_gone = [&](Tensor tensor) {
    Handle& handle = handles_[tensor.id];
    if (handle.stored != nullptr) handle.local = {};
    if (std::cmp_greater_equal(handle.local.id, scope.mark.tensors)) {
      results.push_back(handle.local);
    }
    return handle.local.id < 0;
  };
  locals_.erase(std::remove_if(locals_.begin() + scope.first_local,
                               locals_.end(), is_gone),
                locals_.end());
  std::ranges::sort(results);
  results.erase(std::ranges::unique(results).begin(), results.end());
  Keywords parameters;
  absl::flat_hash_set<absl::string_view> names;
  for (const int index : scope.weights) {
    const Storage& weight = storages_[index];
    if (weight.input.id < 0 || !names.insert(weight.name).second) continue;
    parameters.emplace_back(weight.name, weight.input);
  }
  builder_.SetOrigin(scope.origin);
  builder_
      .Outline(scope.mark, *scope.kind, {.name = scope.name}, results,
               parameters)
      .IgnoreError();
}

// Adds the path of the open layers, which no origin has yet.
absl::Status Tracer::InLayer(const absl::Status& status) const {
  std::vector<absl::string_view> path;
  for (const Scope& scope : scopes_) {
    if (scope.kind == Statement::kLayer) path.emplace_back(scope.name);
  }
  if (path.empty()) return status;
  return {status.code(),
          absl::StrCat(status.message(), " (", absl::StrJoin(path, "."), ")")};
}

const Context* Tracer::FindContext(absl::string_view type) const {
  if (builder_.contexts() == nullptr) return nullptr;
  for (const Context& context : std::views::reverse(*builder_.contexts())) {
    if (context.type->name == type) return &context;
  }
  return nullptr;
}

absl::StatusOr<const TensorType*> Tracer::TypeOf(Tensor tensor) const {
  SIROCCO_RETURN_IF_ERROR(CheckLive(tensor));
  const Handle& handle = handles_[tensor.id];
  return handle.stored != nullptr ? &handle.stored->type
                                  : &builder_.graph().type(handle.local);
}

bool Tracer::StopsGradient(Tensor tensor) const {
  const Handle& handle = handles_[tensor.id];
  return handle.local.id < 0 ? handle.stored->stop_gradient
                             : builder_.StopsGradient(handle.local);
}

void Tracer::AddGuard(SizeGuard guard) {
  if (guarded_.insert(guard).second) {
    piece_.size_guards.push_back(std::move(guard));
  }
}

absl::StatusOr<int64_t> Tracer::ValueOf(const Expr& size) {
  if (const std::optional<int64_t> constant = size.constant()) return *constant;
  SIROCCO_ASSIGN_OR_RETURN(const std::vector<int64_t> values,
                           EvaluateAll({size}, frame_.symbols()));
  AddGuard({Requirement::kEqual, size, values[0]});
  return values[0];
}

absl::StatusOr<bool> Tracer::Holds(Requirement::Relation relation,
                                   const Expr& a, const Expr& b) {
  SIROCCO_RETURN_IF_ERROR(EvaluateAll({a, b}, frame_.symbols()).status());
  SizeGuard guard = {relation, a, b};
  const bool holds = guard.Passes(frame_.symbols());
  guard.holds = holds;
  if (a != b && (!a.constant() || !b.constant())) AddGuard(std::move(guard));
  return holds;
}

}  // namespace sirocco
