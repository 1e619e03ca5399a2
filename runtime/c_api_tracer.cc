// The C interface: tracers.
#include <algorithm>
#include <array>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "runtime/c_api_embedding.h"
#include "symbolic/status.h"

// It serves one body. That of a nested function gets another.
struct sirocco_tracer {
  sirocco::Tracer& tracer;
  const sirocco::c_api::Embedding& embedding;
  sirocco::c_api::SizeTable sizes;
  std::vector<sirocco_tensor> results;  // Of the last call.
  // Statements from one place share an origin. Hashed by line and op.
  std::array<sirocco::OriginRef, 256> origins;
};

namespace sirocco::c_api {
namespace {

void SetPlace(sirocco_tracer& trace, absl::string_view op,
              sirocco_place place) {
  const absl::string_view file = absl::NullSafeStringView(place.file);
  OriginRef& origin =
      trace.origins[absl::HashOf(op, place.line) % trace.origins.size()];
  if (origin == nullptr || origin->line != place.line || origin->op != op ||
      origin->file != file) {
    origin = std::make_shared<Origin>(Origin{
        .op = std::string(op), .file = std::string(file), .line = place.line});
  }
  trace.tracer.SetOrigin(origin);
}

absl::Status Deliver(sirocco_tracer& trace, const Tracer::Results& tensors,
                     sirocco_results& results) {
  if (!tensors.ok()) return tensors.status();
  trace.results.clear();
  for (const Tensor tensor : *tensors) trace.results.push_back(tensor.id);
  results = {trace.results.data(), trace.results.size()};
  return absl::OkStatus();
}

absl::Status CheckRuntime(const sirocco_tracer& trace,
                          const Surroundings& callee, absl::string_view name) {
  if (callee.embedding.get() == &trace.embedding) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("'", name, "' belongs to another runtime"));
}

Tracer::Results CallHostOp(sirocco_tracer& trace, const char* name,
                           sirocco_argument_list operands,
                           sirocco_place place) {
  const HostOp* op = trace.embedding.FindOp(name);
  if (op == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat("the host has added no op '", name, "'"));
  }
  SIROCCO_ASSIGN_OR_RETURN(Argument::List imported,
                           trace.sizes.Import(operands));
  std::vector<sirocco_tensor_type> inferred(op->callbacks.result_count);
  SIROCCO_RETURN_IF_ERROR(Import(op->callbacks.infer(
      op->callbacks.context, &trace, operands, inferred.data())));
  std::vector<TensorType> types;
  for (sirocco_tensor_type& result : inferred) {
    std::ranges::fill(result.strides, sirocco_size{});
    SIROCCO_ASSIGN_OR_RETURN(TensorType type, trace.sizes.Import(result));
    type.layout = Layout::RowMajor(type.shape());
    types.push_back(std::move(type));
  }
  SetPlace(trace, name, place);
  return trace.tracer.HostCall(op->id, op->name, std::move(imported), types);
}

Tracer::Results Call(sirocco_tracer& trace, sirocco_call_kind kind,
                     const char* op, sirocco_argument_list arguments,
                     sirocco_place place) {
  if (kind == SIROCCO_CALL_HOST_OP) {
    return CallHostOp(trace, op, arguments, place);
  }
  Argument::List positional;
  Keywords keywords;
  SIROCCO_RETURN_IF_ERROR(trace.sizes.Import(arguments, positional, keywords));
  const absl::string_view name = op;
  SetPlace(trace, name, place);
  return trace.tracer.Call(
      kind == SIROCCO_CALL_METHOD ? Statement::kMethod : Statement::kApi, name,
      std::move(positional), std::move(keywords));
}

}  // namespace

HostFunction ImportFunction(const sirocco_function_options& options,
                            const Embedding& embedding) {
  auto body = [options, context = OwnContext(options), &embedding](
                  Tracer& tracer,
                  const Argument::List& arguments) -> Tracer::Results {
    sirocco_tracer trace = {tracer, embedding};
    std::vector<sirocco_argument> exported;
    for (const Argument& argument : arguments) {
      exported.push_back(trace.sizes.Export(argument));
    }
    std::vector<sirocco_tensor> outputs(options.output_count, -1);
    SIROCCO_RETURN_IF_ERROR(Import(
        options.body(options.context, &trace,
                     {exported.data(), exported.size()}, outputs.data())));
    std::vector<Tensor> tensors(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) tensors[i].id = outputs[i];
    return tensors;
  };
  return {options.name, options.fast_math, std::move(body)};
}

extern "C" {

sirocco_status* sirocco_trace_call(sirocco_tracer* tracer,
                                   sirocco_call_kind kind, const char* op,
                                   sirocco_argument_list arguments,
                                   sirocco_place place,
                                   sirocco_results* results) {
  return Guarded([&] {
    return Deliver(*tracer, Call(*tracer, kind, op, arguments, place),
                   *results);
  });
}

sirocco_status* sirocco_trace_call_graph(sirocco_tracer* tracer,
                                         const sirocco_callable* graph,
                                         sirocco_argument_list arguments,
                                         sirocco_place place,
                                         sirocco_results* results) {
  return Guarded([&] {
    const GraphRef& body = graph->callable.graph();
    SIROCCO_RETURN_IF_ERROR(
        CheckRuntime(*tracer, graph->surroundings, body->name));
    Argument::List positional;
    Keywords keywords;
    SIROCCO_RETURN_IF_ERROR(
        tracer->sizes.Import(arguments, positional, keywords));
    SetPlace(*tracer, "", place);
    return Deliver(*tracer,
                   tracer->tracer.CallGraph(body, std::move(positional),
                                            std::move(keywords)),
                   *results);
  });
}

sirocco_status* sirocco_trace_call_function(sirocco_tracer* tracer,
                                            const sirocco_function* function,
                                            sirocco_argument_list arguments,
                                            sirocco_place place,
                                            sirocco_results* results) {
  return Guarded([&] {
    const HostFunction& callee = function->function.function();
    SIROCCO_RETURN_IF_ERROR(
        CheckRuntime(*tracer, function->surroundings, callee.name));
    SIROCCO_ASSIGN_OR_RETURN(Argument::List imported,
                             tracer->sizes.Import(arguments));
    SetPlace(*tracer, "", place);
    return Deliver(*tracer,
                   tracer->tracer.CallFunction(callee, std::move(imported)),
                   *results);
  });
}

sirocco_status* sirocco_trace_weight(sirocco_tracer* tracer,
                                     const sirocco_weight* weight,
                                     sirocco_tensor* tensor) {
  return Guarded([&] {
    *tensor = tracer->tracer.Use(weight->weight).id;
    return absl::OkStatus();
  });
}

void sirocco_trace_release(sirocco_tracer* tracer, sirocco_tensor tensor) {
  tracer->tracer.Release({tensor});
}

sirocco_status* sirocco_trace_enter_layer(sirocco_tracer* tracer,
                                          const char* name,
                                          sirocco_place place) {
  return Guarded([&] {
    SetPlace(*tracer, "", place);
    tracer->tracer.EnterLayer(name);
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_trace_enter_context(sirocco_tracer* tracer,
                                            const sirocco_context* context) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(Context made,
                             tracer->embedding.MakeContext(*context));
    tracer->tracer.EnterContext(std::move(made));
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_trace_leave(sirocco_tracer* tracer) {
  return Guarded([&] { return tracer->tracer.Leave(); });
}

bool sirocco_trace_find_context(const sirocco_tracer* tracer, const char* type,
                                sirocco_argument* value) {
  const Context* context = tracer->tracer.FindContext(type);
  if (context != nullptr) *value = SizeTable().Export(context->value);
  return context != nullptr;
}

sirocco_status* sirocco_trace_describe(sirocco_tracer* tracer,
                                       sirocco_tensor tensor,
                                       sirocco_tensor_type* type,
                                       bool* stop_gradient) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(const TensorType* known,
                             tracer->tracer.TypeOf({tensor}));
    tracer->sizes.Export(*known, *type);
    if (stop_gradient != nullptr) {
      *stop_gradient = tracer->tracer.StopsGradient({tensor});
    }
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_trace_size_apply(sirocco_tracer* tracer,
                                         sirocco_size_op op, sirocco_size a,
                                         sirocco_size b, sirocco_size* size) {
  return Guarded([&] {
    SizeTable none;
    SizeTable& sizes = tracer != nullptr ? tracer->sizes : none;
    SIROCCO_ASSIGN_OR_RETURN(const Expr lhs, sizes.Import(a));
    SIROCCO_ASSIGN_OR_RETURN(Expr rhs, sizes.Import(b));
    if ((op == SIROCCO_SIZE_FLOOR_DIV || op == SIROCCO_SIZE_MOD) &&
        tracer != nullptr && !ProvablyLess(0, rhs)) {
      SIROCCO_ASSIGN_OR_RETURN(rhs, tracer->tracer.ValueOf(rhs));
    }
    SIROCCO_ASSIGN_OR_RETURN(const Expr result, Apply(op, lhs, rhs));
    *size = sizes.Export(result);
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_trace_size_value(sirocco_tracer* tracer,
                                         sirocco_size size, int64_t* value) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(const Expr known, tracer->sizes.Import(size));
    SIROCCO_ASSIGN_OR_RETURN(*value, tracer->tracer.ValueOf(known));
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_trace_size_compare(sirocco_tracer* tracer,
                                           sirocco_relation relation,
                                           sirocco_size a, sirocco_size b,
                                           bool* holds) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(const Expr lhs, tracer->sizes.Import(a));
    SIROCCO_ASSIGN_OR_RETURN(const Expr rhs, tracer->sizes.Import(b));
    SIROCCO_ASSIGN_OR_RETURN(
        *holds,
        tracer->tracer.Holds(relation == SIROCCO_EQUAL ? Requirement::kEqual
                                                       : Requirement::kAtMost,
                             lhs, rhs));
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_trace_read(sirocco_tracer* tracer,
                                   sirocco_tensor tensor, void* data,
                                   size_t bytes) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(const TensorType* type,
                             tracer->tracer.TypeOf({tensor}));
    SIROCCO_ASSIGN_OR_RETURN(
        const int64_t size, tracer->tracer.ValueOf(type->layout.ElementCount() *
                                                   ByteSize(type->dtype)));
    if (std::cmp_not_equal(size, bytes)) {
      return absl::InvalidArgumentError(
          absl::StrCat("cannot read ", bytes, " bytes from ", type->ToString(),
                       ", which has ", size));
    }
    SIROCCO_ASSIGN_OR_RETURN(const std::string value,
                             tracer->tracer.Read({tensor}));
    value.copy(static_cast<char*>(data), bytes);
    return absl::OkStatus();
  });
}

}  // extern "C"
}  // namespace sirocco::c_api
