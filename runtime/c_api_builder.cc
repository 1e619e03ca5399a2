// The C interface: size expressions and builders.
#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/c_api_internal.h"
#include "symbolic/status.h"

namespace sirocco::c_api {
namespace {

static_assert(SIROCCO_MAX_RANK == kMaxRank);

absl::StatusOr<Expr> ImportSize(const sirocco_builder& builder,
                                sirocco_size size) {
  if (size.id == 0) return Expr(size.constant);
  if (size.id < 0 || std::cmp_greater(size.id, builder.sizes.size())) {
    return absl::InvalidArgumentError(
        absl::StrCat("this builder has no size with id ", size.id));
  }
  return builder.sizes[size.id - 1];
}

sirocco_size ExportSize(sirocco_builder& builder, const Expr& size) {
  if (const std::optional<int64_t> constant = size.constant()) {
    return {.constant = *constant, .id = 0};
  }
  auto found = builder.size_ids.find(size);
  if (found == builder.size_ids.end()) {
    builder.sizes.push_back(size);
    found = builder.size_ids.emplace(size, builder.sizes.size()).first;
  }
  return {.constant = 0, .id = found->second};
}

absl::StatusOr<Tensor> ImportTensor(const sirocco_builder& builder,
                                    sirocco_tensor tensor) {
  if (tensor < 0 ||
      std::cmp_greater_equal(tensor, builder.builder.graph().tensors.size())) {
    return absl::InvalidArgumentError(
        absl::StrCat("this builder has no tensor ", tensor));
  }
  return Tensor{tensor};
}

absl::StatusOr<TensorType> ImportType(const sirocco_builder& builder,
                                      const sirocco_tensor_type& from) {
  if (from.rank < 0 || from.rank > kMaxRank) {
    return absl::InvalidArgumentError(
        absl::StrCat("rank ", from.rank, "; expected 0 to ", kMaxRank));
  }
  TensorType type;
  SIROCCO_ASSIGN_OR_RETURN(type.dtype, Import(from.dtype));
  SIROCCO_ASSIGN_OR_RETURN(type.device, Import(from.device));
  for (int axis = 0; axis < from.rank; ++axis) {
    SIROCCO_ASSIGN_OR_RETURN(type.layout.shape.emplace_back(),
                             ImportSize(builder, from.shape[axis]));
    SIROCCO_ASSIGN_OR_RETURN(type.layout.strides.emplace_back(),
                             ImportSize(builder, from.strides[axis]));
  }
  return type;
}

template <typename T>
absl::StatusOr<Argument> AsArgument(absl::StatusOr<T> value) {
  if (!value.ok()) return value.status();
  return Argument(*std::move(value));
}

absl::StatusOr<Argument> ImportArgument(const sirocco_builder& builder,
                                        const sirocco_argument& argument) {
  switch (argument.kind) {
    case SIROCCO_ARGUMENT_NONE:
      return Argument();
    case SIROCCO_ARGUMENT_TENSOR:
      return AsArgument(ImportTensor(builder, argument.tensor));
    case SIROCCO_ARGUMENT_BOOL:
      return Argument(argument.flag);
    case SIROCCO_ARGUMENT_SIZE:
      return AsArgument(ImportSize(builder, argument.size));
    case SIROCCO_ARGUMENT_REAL:
      return Argument(argument.real);
    case SIROCCO_ARGUMENT_DTYPE:
      return AsArgument(Import(argument.dtype));
    case SIROCCO_ARGUMENT_DEVICE:
      return AsArgument(Import(argument.device));
    case SIROCCO_ARGUMENT_TEXT:
      return Argument(argument.text);
    case SIROCCO_ARGUMENT_LIST:
      return AsArgument(Import(builder, argument.list));
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown kind of argument ", argument.kind));
}

absl::StatusOr<Expr> Apply(sirocco_size_op op, const Expr& a, const Expr& b) {
  const bool divides = op == SIROCCO_SIZE_FLOOR_DIV || op == SIROCCO_SIZE_MOD;
  if (divides && (b == 0 || !ProvablyNonNegative(b))) {
    return absl::UnimplementedError(absl::StrCat(
        "a size is divided by ", b.ToString(), ", which may not be positive"));
  }
  switch (op) {
    case SIROCCO_SIZE_ADD:
      return a + b;
    case SIROCCO_SIZE_SUB:
      return a - b;
    case SIROCCO_SIZE_MUL:
      return a * b;
    case SIROCCO_SIZE_FLOOR_DIV:
      return FloorDiv(a, b);
    case SIROCCO_SIZE_MOD:
      return Mod(a, b);
    case SIROCCO_SIZE_MIN:
      return Min(a, b);
    case SIROCCO_SIZE_MAX:
      return Max(a, b);
  }
  return absl::InvalidArgumentError(absl::StrCat("unknown size op ", op));
}

absl::Status Call(sirocco_builder& builder, const char* op,
                  sirocco_argument_list arguments) {
  SIROCCO_ASSIGN_OR_RETURN(Argument::List values, Import(builder, arguments));
  Argument::List positional;
  Keywords keywords;
  for (size_t i = 0; i < values.size(); ++i) {
    if (const char* keyword = arguments.items[i].keyword) {
      keywords.emplace_back(keyword, std::move(values[i]));
    } else {
      positional.push_back(std::move(values[i]));
    }
  }
  SIROCCO_ASSIGN_OR_RETURN(
      const std::vector<Tensor> results,
      builder.builder.Call(op, std::move(positional), std::move(keywords)));
  builder.results.clear();
  for (const Tensor result : results) builder.results.push_back(result.id);
  return absl::OkStatus();
}

const char* OrEmpty(const char* text) { return text == nullptr ? "" : text; }

}  // namespace

absl::StatusOr<Argument::List> Import(const sirocco_builder& builder,
                                      sirocco_argument_list list) {
  Argument::List arguments(list.count);
  for (size_t i = 0; i < list.count; ++i) {
    SIROCCO_ASSIGN_OR_RETURN(arguments[i],
                             ImportArgument(builder, list.items[i]));
  }
  return arguments;
}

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
    *size = ExportSize(*builder, builder->builder.AddSymbol(range));
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_size_apply(sirocco_builder* builder, sirocco_size_op op,
                                   sirocco_size a, sirocco_size b,
                                   sirocco_size* size) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(const Expr lhs, ImportSize(*builder, a));
    SIROCCO_ASSIGN_OR_RETURN(const Expr rhs, ImportSize(*builder, b));
    SIROCCO_ASSIGN_OR_RETURN(const Expr result, Apply(op, lhs, rhs));
    *size = ExportSize(*builder, result);
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_size_hint(const sirocco_builder* builder,
                                  sirocco_size size, int64_t* hint) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(const Expr value, ImportSize(*builder, size));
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
    SIROCCO_ASSIGN_OR_RETURN(TensorType imported, ImportType(*builder, *type));
    SIROCCO_ASSIGN_OR_RETURN(
        const Tensor input,
        builder->builder.AddInput(name, std::move(imported), overlap_group));
    *tensor = input.id;
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_builder_add_integer_input(sirocco_builder* builder,
                                                  const char* name,
                                                  sirocco_size value) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(Expr imported, ImportSize(*builder, value));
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
    SIROCCO_ASSIGN_OR_RETURN(Argument::List values, Import(*builder, operands));
    std::vector<TensorType> imported(result_count);
    for (size_t i = 0; i < result_count; ++i) {
      SIROCCO_ASSIGN_OR_RETURN(imported[i], ImportType(*builder, types[i]));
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
    info->type.dtype = Export(type.dtype);
    info->type.device = Export(type.device);
    info->type.rank = type.rank();
    for (int axis = 0; axis < type.rank(); ++axis) {
      info->type.shape[axis] = ExportSize(*builder, type.shape()[axis]);
      info->type.strides[axis] =
          ExportSize(*builder, type.layout.strides[axis]);
    }
    info->root = graph.root(known).id;
    info->offset = ExportSize(*builder, type.layout.offset);
    return absl::OkStatus();
  });
}

}  // extern "C"
}  // namespace sirocco::c_api
