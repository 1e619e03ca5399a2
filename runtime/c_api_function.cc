// The C interface: what a host registers, weights, functions and callables.
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/c_api_embedding.h"
#include "symbolic/ops.h"
#include "symbolic/status.h"

namespace sirocco::c_api {
namespace {

constexpr size_t kDefaultMaxVariants = 64;

absl::Status ApplyContext(const sirocco_context_type& type,
                          const Argument& value, const Statement& statement,
                          Effects& effects) {
  if (type.apply == nullptr) return absl::OkStatus();
  sirocco_effects exported = {effects.stop_gradient, effects.fast_math};
  if (effects.float_dtype) exported.float_dtype = Export(*effects.float_dtype);
  const sirocco_argument argument = SizeTable().Export(value);
  const std::string op(statement.op->name);
  SIROCCO_RETURN_IF_ERROR(
      Import(type.apply(type.context, &argument, op.c_str(), &exported)));
  effects.stop_gradient = exported.stop_gradient;
  effects.fast_math = exported.fast_math;
  effects.float_dtype.reset();
  if (exported.float_dtype.bits == 0) return absl::OkStatus();
  SIROCCO_ASSIGN_OR_RETURN(effects.float_dtype, Import(exported.float_dtype));
  if (IsFloat(*effects.float_dtype)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(op, ": a context casts to ",
                                                 Name(*effects.float_dtype),
                                                 "; expected a float dtype"));
}

// A ManagedHost takes every owner for one of its own.
absl::Status ImportUnowned(const sirocco_value* values,
                           CallArguments& arguments) {
  SIROCCO_RETURN_IF_ERROR(Import(values, arguments));
  for (CallArgument& argument : arguments) argument.tensor.owner = nullptr;
  return absl::OkStatus();
}

absl::StatusOr<TensorRef> ImportWeight(absl::string_view name,
                                       const DLTensor& tensor) {
  absl::StatusOr<TensorRef> imported = Import(tensor);
  if (!imported.ok()) {
    return Annotate(imported.status(), absl::StrCat("weight '", name, "'"));
  }
  SIROCCO_RETURN_IF_ERROR(
      Builder("").AddInput(std::string(name), StaticType(*imported)).status());
  return imported;
}

}  // namespace

absl::Status Embedding::SetServices(const sirocco_services& services) {
  if ((services.allocate == nullptr) != (services.free == nullptr) ||
      (services.parallel == nullptr) != (services.thread_count == nullptr)) {
    return absl::InvalidArgumentError(
        "`allocate` goes with `free`, and `parallel` with `thread_count`");
  }
  const std::scoped_lock lock(mutex_);
  services_ = services;
  return absl::OkStatus();
}

sirocco_services Embedding::services() const {
  const std::scoped_lock lock(mutex_);
  return services_;
}

absl::StatusOr<int64_t> Embedding::AddOp(const sirocco_op& op) {
  std::shared_ptr<void> context = OwnContext(op);
  if (op.result_count > SIROCCO_MAX_RESULTS || op.infer == nullptr ||
      op.run == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat("op '", op.name, "' needs `infer`, `run` and at most ",
                     SIROCCO_MAX_RESULTS, " results"));
  }
  const std::scoped_lock lock(mutex_);
  const int64_t id = std::ssize(ops_);
  if (op_ids_.contains(op.name)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the host has already added an op '", op.name, "'"));
  }
  ops_.push_back({id, op.name, op, std::move(context)});
  op_ids_[op.name] = id;
  return id;
}

const HostOp* Embedding::FindOp(absl::string_view name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = op_ids_.find(name);
  return found == op_ids_.end() ? nullptr : &ops_[found->second];
}

const HostOp* Embedding::FindOp(int64_t id) const {
  const std::scoped_lock lock(mutex_);
  return id >= 0 && id < std::ssize(ops_) ? &ops_[id] : nullptr;
}

absl::Status Embedding::AddContextType(const sirocco_context_type& type) {
  const ContextHandler handler = [type, context = OwnContext(type)](
                                     const Argument& value, const Graph&,
                                     const Statement& statement,
                                     Effects& effects) {
    return ApplyContext(type, value, statement, effects);
  };
  const std::scoped_lock lock(mutex_);
  return contexts_.Register(type.name, handler);
}

absl::StatusOr<Context> Embedding::MakeContext(
    const sirocco_context& context) const {
  const sirocco_argument& given = context.value;
  if (given.kind == SIROCCO_ARGUMENT_TENSOR ||
      given.kind == SIROCCO_ARGUMENT_LIST ||
      (given.kind == SIROCCO_ARGUMENT_SIZE && given.size.id != 0)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the value of context '", context.type, "' must be one constant"));
  }
  SIROCCO_ASSIGN_OR_RETURN(Argument value, SizeTable().Import(given));
  const std::scoped_lock lock(mutex_);
  return contexts_.Make(context.type, std::move(value));
}

extern "C" {

sirocco_status* sirocco_runtime_set_services(sirocco_runtime* runtime,
                                             const sirocco_services* services) {
  return Guarded([&] { return runtime->embedding->SetServices(*services); });
}

sirocco_status* sirocco_runtime_add_op(sirocco_runtime* runtime,
                                       const sirocco_op* op, int64_t* id) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(const int64_t added,
                             runtime->embedding->AddOp(*op));
    if (id != nullptr) *id = added;
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_runtime_add_context_type(
    sirocco_runtime* runtime, const sirocco_context_type* type) {
  return Guarded([&] { return runtime->embedding->AddContextType(*type); });
}

sirocco_status* sirocco_weight_new(const char* name, const DLTensor* tensor,
                                   sirocco_weight** weight) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(const TensorRef imported,
                             ImportWeight(name, *tensor));
    *weight = new sirocco_weight{std::make_shared<Weight>(name, imported)};
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_weight_set(sirocco_weight* weight,
                                   const DLTensor* tensor) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(const TensorRef imported,
                             ImportWeight(weight->weight->name, *tensor));
    weight->weight->Set(imported);
    return absl::OkStatus();
  });
}

void sirocco_weight_free(sirocco_weight* weight) {
  if (weight != nullptr) ++weight->weight->version;
  delete weight;
}

sirocco_status* sirocco_function_new(sirocco_runtime* runtime,
                                     const sirocco_function_options* options,
                                     sirocco_function** function) {
  return Guarded([&] {
    const Embedding& embedding = *runtime->embedding;
    *function = new sirocco_function{
        Surroundings(*runtime),
        TracedFunction(embedding.programs(),
                       ImportFunction(*options, embedding),
                       options->max_variants > 0 ? options->max_variants
                                                 : kDefaultMaxVariants)};
    return absl::OkStatus();
  });
}

void sirocco_function_free(sirocco_function* function) { delete function; }

sirocco_status* sirocco_function_call(sirocco_function* function,
                                      const sirocco_value* arguments,
                                      size_t count,
                                      const sirocco_context* contexts,
                                      size_t context_count,
                                      DLManagedTensorVersioned** outputs) {
  return Guarded([&] {
    CallArguments imported(count);
    SIROCCO_RETURN_IF_ERROR(ImportUnowned(arguments, imported));
    const Surroundings& surroundings = function->surroundings;
    std::vector<Context> in_force(context_count);
    for (size_t i = 0; i < context_count; ++i) {
      SIROCCO_ASSIGN_OR_RETURN(
          in_force[i], surroundings.embedding->MakeContext(contexts[i]));
    }
    ManagedHost host(surroundings, outputs);
    return function->function.Call(imported, in_force, host);
  });
}

sirocco_function_stats sirocco_function_get_stats(
    const sirocco_function* function) {
  return {.recordings = function->function.recording_count(),
          .variants = static_cast<int64_t>(function->function.variant_count())};
}

sirocco_status* sirocco_function_print(const sirocco_function* function,
                                       sirocco_writer output) {
  return Guarded([&] {
    const std::string text = function->function.ToString();
    output.write(output.context, text.data(), text.size());
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_callable_new(sirocco_runtime* runtime,
                                     const sirocco_builder* builder,
                                     const sirocco_tensor* outputs,
                                     size_t output_count,
                                     sirocco_callable** callable) {
  return Guarded([&] {
    std::vector<Tensor> tensors(output_count);
    for (size_t i = 0; i < output_count; ++i) tensors[i].id = outputs[i];
    Builder copy = builder != nullptr ? builder->builder : Builder("nothing");
    SIROCCO_ASSIGN_OR_RETURN(Graph graph,
                             std::move(copy).Finish(std::move(tensors)));
    *callable = new sirocco_callable{
        Surroundings(*runtime),
        Callable(runtime->embedding->programs(), std::move(graph))};
    return absl::OkStatus();
  });
}

void sirocco_callable_free(sirocco_callable* callable) { delete callable; }

size_t sirocco_callable_operation_count(const sirocco_callable* callable) {
  return callable->callable.operation_count();
}

sirocco_status* sirocco_callable_call(sirocco_callable* callable,
                                      const sirocco_value* arguments,
                                      size_t count,
                                      DLManagedTensorVersioned** outputs) {
  return Guarded([&] {
    CallArguments imported(count);
    SIROCCO_RETURN_IF_ERROR(ImportUnowned(arguments, imported));
    ManagedHost host(callable->surroundings, outputs);
    return callable->callable.Run(imported, host);
  });
}

}  // extern "C"
}  // namespace sirocco::c_api
