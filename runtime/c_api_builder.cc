// The C interface: size expressions and builders.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/c_api_internal.h"
#include "symbolic/status.h"

namespace sirocco::c_api {
namespace {

absl::StatusOr<Tensor> ImportTensor(const sirocco_builder& builder,
                                    sirocco_tensor tensor) {
  if (tensor < 0 ||
      std::cmp_greater_equal(tensor, builder.builder.graph().tensors.size())) {
    return absl::InvalidArgumentError(
        absl::StrCat("this builder has no tensor ", tensor));
  }
  return Tensor{tensor};
}

absl::Status Call(sirocco_builder& builder, const char* op,
                  sirocco_argument_list arguments) {
  Argument::List positional;
  Keywords keywords;
  SIROCCO_RETURN_IF_ERROR(
      builder.sizes.Import(arguments, positional, keywords));
  SIROCCO_ASSIGN_OR_RETURN(
      const std::vector<Tensor> results,
      builder.builder.Call(op, std::move(positional), std::move(keywords)));
  builder.results.clear();
  for (const Tensor result : results) builder.results.push_back(result.id);
  return absl::OkStatus();
}

const char* OrEmpty(const char* text) { return text == nullptr ? "" : text; }

}  // namespace

// C linkage makes these the header's functions, whatever the namespace.
extern "C" {

sirocco_status* sirocco_builder_new(const char* name, bool fast_math,
                                    sirocco_builder** builder) {
  return Guarded([&] {
    *builder = new sirocco_builder{.builder = Builder(name)};
    (*builder)->builder.SetFastMath(fast_math);
    return absl::OkStatus();
  });
}

void sirocco_builder_free(sirocco_builder* builder) { delete builder; }

sirocco_status* sirocco_size_symbol(sirocco_builder* builder, int64_t min,
                                    int64_t max, int64_t hint,
                                    sirocco_size* size) {
  return Guarded([&] {
    if (min > max) {
      return absl::InvalidArgumentError(
          absl::StrCat("a symbol cannot run from ", min, " to ", max));
    }
    const SymbolRange range = {min, max, std::clamp(hint, min, max)};
    *size = builder->sizes.Export(builder->builder.AddSymbol(range));
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_size_apply(sirocco_builder* builder, sirocco_size_op op,
                                   sirocco_size a, sirocco_size b,
                                   sirocco_size* size) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(const Expr lhs, builder->sizes.Import(a));
    SIROCCO_ASSIGN_OR_RETURN(const Expr rhs, builder->sizes.Import(b));
    SIROCCO_ASSIGN_OR_RETURN(const Expr result, Apply(op, lhs, rhs));
    *size = builder->sizes.Export(result);
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_size_hint(const sirocco_builder* builder,
                                  sirocco_size size, int64_t* hint) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(const Expr value, builder->sizes.Import(size));
    *hint = value.Hint();
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_builder_add_input(sirocco_builder* builder,
                                          const char* name,
                                          const sirocco_tensor_type* type,
                                          int32_t overlap_group,
                                          sirocco_tensor* tensor) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(TensorType imported, builder->sizes.Import(*type));
    SIROCCO_ASSIGN_OR_RETURN(
        const Tensor input,
        builder->builder.AddInput(name, std::move(imported), overlap_group));
    *tensor = input.id;
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_builder_fix_input(sirocco_builder* builder,
                                          sirocco_tensor input) {
  return Guarded([&] {
    for (sirocco::Input& each : builder->builder.graph().inputs) {
      const auto* tensor = std::get_if<Tensor>(&each.value);
      if (tensor == nullptr || tensor->id != input) continue;
      each.is_fixed = true;
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(
        absl::StrCat("fix_input: tensor ", input, " is not an input"));
  });
}

sirocco_status* sirocco_builder_add_integer_input(sirocco_builder* builder,
                                                  const char* name,
                                                  sirocco_size value) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(Expr imported, builder->sizes.Import(value));
    builder->builder.AddIntegerInput(name, std::move(imported));
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_builder_set_origin(sirocco_builder* builder,
                                           const sirocco_origin* origin) {
  return Guarded([&] {
    builder->builder.SetOrigin(
        std::make_shared<Origin>(Origin{.op = OrEmpty(origin->op),
                                        .layer = OrEmpty(origin->layer),
                                        .file = OrEmpty(origin->file),
                                        .line = origin->line}));
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_builder_call(sirocco_builder* builder, const char* op,
                                     sirocco_argument_list arguments,
                                     const sirocco_tensor** results,
                                     size_t* result_count) {
  return Guarded([&] {
    SIROCCO_RETURN_IF_ERROR(Call(*builder, op, arguments));
    *results = builder->results.data();
    *result_count = builder->results.size();
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_builder_host_call(sirocco_builder* builder, int64_t id,
                                          const char* name,
                                          sirocco_argument_list operands,
                                          const sirocco_tensor_type* types,
                                          size_t result_count,
                                          sirocco_tensor* results) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(Argument::List values,
                             builder->sizes.Import(operands));
    std::vector<TensorType> imported(result_count);
    for (size_t i = 0; i < result_count; ++i) {
      SIROCCO_ASSIGN_OR_RETURN(imported[i], builder->sizes.Import(types[i]));
    }
    SIROCCO_ASSIGN_OR_RETURN(
        const std::vector<Tensor> tensors,
        builder->builder.HostCall(id, name, std::move(values), imported));
    for (size_t i = 0; i < result_count; ++i) results[i] = tensors[i].id;
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_builder_describe(sirocco_builder* builder,
                                         sirocco_tensor tensor,
                                         sirocco_tensor_info* info) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(const Tensor known,
                             ImportTensor(*builder, tensor));
    const Graph& graph = builder->builder.graph();
    const TensorType& type = graph.type(known);
    if (type.rank() > kMaxRank) {
      return absl::InternalError(
          absl::StrCat("a tensor of rank ", type.rank()));
    }
    builder->sizes.Export(type, info->type);
    info->root = graph.root(known).id;
    info->offset = builder->sizes.Export(type.layout.offset);
    return absl::OkStatus();
  });
}

}  // extern "C"
}  // namespace sirocco::c_api
