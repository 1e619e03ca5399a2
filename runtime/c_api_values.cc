// The C interface: conversions of sizes, arguments and tensors.
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/c_api_internal.h"
#include "symbolic/status.h"

namespace sirocco::c_api {
namespace {

static_assert(SIROCCO_MAX_RANK == kMaxRank);

// In the order of DType.
constexpr std::array<DLDataType, 10> kDTypes = {{
    {kDLBool, 8, 1},
    {kDLUInt, 8, 1},
    {kDLInt, 8, 1},
    {kDLInt, 16, 1},
    {kDLInt, 32, 1},
    {kDLInt, 64, 1},
    {kDLFloat, 16, 1},
    {kDLBfloat, 16, 1},
    {kDLFloat, 32, 1},
    {kDLFloat, 64, 1},
}};

std::optional<DType> FindDType(DLDataType dtype) {
  if (dtype.lanes != 1) return std::nullopt;
  for (int i = kDTypes.size() - 1; i >= 0; --i) {
    if (kDTypes[i].code == dtype.code && kDTypes[i].bits == dtype.bits) {
      return static_cast<DType>(i);
    }
  }
  return std::nullopt;
}

std::optional<DeviceId> FindDevice(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) {
    return DeviceId{};
  }
  if (device.device_type == kDLCUDA && device.device_id >= 0) {
    return DeviceId{DeviceId::kCuda, device.device_id};
  }
  return std::nullopt;
}

template <typename T>
absl::StatusOr<Argument> AsArgument(absl::StatusOr<T> value) {
  if (!value.ok()) return value.status();
  return Argument(*std::move(value));
}

bool HasLayout(const DLTensor& tensor) {
  return tensor.ndim == 0 || (tensor.ndim > 0 && tensor.shape != nullptr &&
                              tensor.strides != nullptr);
}

// This runs for every argument of every call, so it builds no status.
bool ImportTensor(const DLTensor& from, TensorRef& to) {
  const std::optional<DType> dtype = FindDType(from.dtype);
  const std::optional<DeviceId> device = FindDevice(from.device);
  if (!dtype || !device || !HasLayout(from)) return false;
  const size_t rank = from.ndim;
  to.data = static_cast<char*>(from.data) + from.byte_offset;
  to.dtype = *dtype;
  to.device = *device;
  to.shape = {from.shape, rank};
  to.strides = {from.strides, rank};
  return true;
}

absl::Status WhyNotImported(const DLTensor& tensor) {
  SIROCCO_RETURN_IF_ERROR(Import(tensor.dtype).status());
  SIROCCO_RETURN_IF_ERROR(Import(tensor.device).status());
  return absl::InvalidArgumentError(
      "a tensor needs a shape and strides; since DLPack 1.2, null strides do "
      "not stand for row-major ones");
}

}  // namespace

absl::StatusOr<DType> Import(DLDataType dtype) {
  if (const std::optional<DType> found = FindDType(dtype)) return *found;
  return absl::UnimplementedError(absl::StrCat(
      "DLPack dtype with code ", dtype.code, ", ", dtype.bits, " bits and ",
      dtype.lanes,
      " lanes; expected bool, u8, i8 to i64, f16, bf16, f32 or f64"));
}

absl::StatusOr<DeviceId> Import(DLDevice device) {
  if (const std::optional<DeviceId> found = FindDevice(device)) return *found;
  return absl::UnimplementedError(
      absl::StrCat("DLPack device of type ", device.device_type, " and index ",
                   device.device_id, "; expected the CPU or a CUDA device"));
}

DLDataType Export(DType dtype) { return kDTypes[static_cast<int>(dtype)]; }

DLDevice Export(DeviceId device) {
  return {device.kind == DeviceId::kCpu ? kDLCPU : kDLCUDA, device.index};
}

absl::StatusOr<Expr> SizeTable::Import(sirocco_size size) const {
  if (size.id == 0) return Expr(size.constant);
  if (size.id < 0 || std::cmp_greater(size.id, sizes_.size())) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no size with id ", size.id, " here"));
  }
  return sizes_[size.id - 1];
}

absl::StatusOr<TensorType> SizeTable::Import(
    const sirocco_tensor_type& from) const {
  if (from.rank < 0 || from.rank > kMaxRank) {
    return absl::InvalidArgumentError(
        absl::StrCat("rank ", from.rank, "; expected 0 to ", kMaxRank));
  }
  TensorType type;
  SIROCCO_ASSIGN_OR_RETURN(type.dtype, c_api::Import(from.dtype));
  SIROCCO_ASSIGN_OR_RETURN(type.device, c_api::Import(from.device));
  for (int axis = 0; axis < from.rank; ++axis) {
    SIROCCO_ASSIGN_OR_RETURN(type.layout.shape.emplace_back(),
                             Import(from.shape[axis]));
    SIROCCO_ASSIGN_OR_RETURN(type.layout.strides.emplace_back(),
                             Import(from.strides[axis]));
  }
  return type;
}

absl::StatusOr<Argument> SizeTable::Import(
    const sirocco_argument& argument) const {
  switch (argument.kind) {
    case SIROCCO_ARGUMENT_NONE:
      return Argument();
    case SIROCCO_ARGUMENT_TENSOR:
      return Argument(Tensor{argument.tensor});
    case SIROCCO_ARGUMENT_BOOL:
      return Argument(argument.flag);
    case SIROCCO_ARGUMENT_SIZE:
      return AsArgument(Import(argument.size));
    case SIROCCO_ARGUMENT_REAL:
      return Argument(argument.real);
    case SIROCCO_ARGUMENT_DTYPE:
      return AsArgument(c_api::Import(argument.dtype));
    case SIROCCO_ARGUMENT_DEVICE:
      return AsArgument(c_api::Import(argument.device));
    case SIROCCO_ARGUMENT_TEXT:
      return Argument(argument.text);
    case SIROCCO_ARGUMENT_LIST:
      return AsArgument(Import(argument.list));
  }
  return absl::InvalidArgumentError(
      absl::StrCat("unknown kind of argument ", argument.kind));
}

absl::StatusOr<Argument::List> SizeTable::Import(
    sirocco_argument_list list) const {
  Argument::List arguments(list.count);
  for (size_t i = 0; i < list.count; ++i) {
    SIROCCO_ASSIGN_OR_RETURN(arguments[i], Import(list.items[i]));
  }
  return arguments;
}

absl::Status SizeTable::Import(sirocco_argument_list list,
                               Argument::List& positional,
                               Keywords& keywords) const {
  positional.reserve(list.count);
  for (const sirocco_argument& item : absl::MakeSpan(list.items, list.count)) {
    SIROCCO_ASSIGN_OR_RETURN(Argument value, Import(item));
    if (item.keyword != nullptr) {
      keywords.emplace_back(item.keyword, std::move(value));
    } else {
      positional.push_back(std::move(value));
    }
  }
  return absl::OkStatus();
}

sirocco_size SizeTable::Export(const Expr& size) {
  if (const std::optional<int64_t> constant = size.constant()) {
    return {.constant = *constant, .id = 0};
  }
  auto found = ids_.find(size);
  if (found == ids_.end()) {
    sizes_.push_back(size);
    found = ids_.emplace(size, sizes_.size()).first;
  }
  return {.constant = 0, .id = found->second};
}

void SizeTable::Export(const TensorType& type, sirocco_tensor_type& to) {
  to.dtype = c_api::Export(type.dtype);
  to.device = c_api::Export(type.device);
  to.rank = type.rank();
  for (int axis = 0; axis < type.rank(); ++axis) {
    to.shape[axis] = Export(type.shape()[axis]);
    to.strides[axis] = Export(type.layout.strides[axis]);
  }
}

sirocco_argument SizeTable::Export(const Argument& argument) {
  if (const auto* tensor = argument.As<Tensor>()) {
    return {.kind = SIROCCO_ARGUMENT_TENSOR, .tensor = tensor->id};
  }
  if (const auto* size = argument.As<Expr>()) {
    return {.kind = SIROCCO_ARGUMENT_SIZE, .size = Export(*size)};
  }
  if (const auto* flag = argument.As<bool>()) {
    return {.kind = SIROCCO_ARGUMENT_BOOL, .flag = *flag};
  }
  if (const auto* real = argument.As<double>()) {
    return {.kind = SIROCCO_ARGUMENT_REAL, .real = *real};
  }
  if (const auto* dtype = argument.As<DType>()) {
    return {.kind = SIROCCO_ARGUMENT_DTYPE, .dtype = c_api::Export(*dtype)};
  }
  if (const auto* device = argument.As<DeviceId>()) {
    return {.kind = SIROCCO_ARGUMENT_DEVICE, .device = c_api::Export(*device)};
  }
  if (const auto* text = argument.As<std::string>()) {
    return {.kind = SIROCCO_ARGUMENT_TEXT, .text = text->c_str()};
  }
  return {.kind = SIROCCO_ARGUMENT_NONE};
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

absl::Status Import(const sirocco_value* values, CallArguments& arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const sirocco_value& value = values[i];
    CallArgument& argument = arguments[i];
    argument.is_tensor = value.is_tensor;
    argument.integer = value.integer;
    argument.tensor.owner = value.owner;
    argument.tensor.offset = value.offset;
    if (value.is_tensor && !ImportTensor(value.tensor, argument.tensor)) {
      return Annotate(WhyNotImported(value.tensor),
                      absl::StrCat("argument ", i));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorRef> Import(const DLTensor& tensor) {
  TensorRef imported;
  if (!ImportTensor(tensor, imported)) return WhyNotImported(tensor);
  return imported;
}

sirocco_value Export(const TensorRef& tensor) {
  return {.is_tensor = true,
          .tensor = {.data = tensor.data,
                     .device = Export(tensor.device),
                     .ndim = static_cast<int32_t>(tensor.shape.size()),
                     .dtype = Export(tensor.dtype),
                     .shape = const_cast<int64_t*>(tensor.shape.data()),
                     .strides = const_cast<int64_t*>(tensor.strides.data())},
          .owner = tensor.owner,
          .offset = tensor.offset};
}

Values Export(absl::Span<const CallArgument> arguments) {
  Values values(arguments.size());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = Export(arguments[i].tensor);
    values[i].is_tensor = arguments[i].is_tensor;
    values[i].integer = arguments[i].integer;
  }
  return values;
}

Values Export(absl::Span<const TensorRef> tensors) {
  Values values(tensors.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = Export(tensors[i]);
  return values;
}

}  // namespace sirocco::c_api
