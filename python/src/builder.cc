#include "python/src/builder.h"

namespace sirocco::python {
namespace {

// An integer that is not a constant. Constants are Python's own.
struct Size {
  nb::object builder;
  int32_t id;
};

sirocco_size ToSize(nb::handle object) {
  if (nb::isinstance<Size>(object)) {
    return {.id = nb::cast<const Size&>(object).id};
  }
  const int64_t constant = PyLong_AsLongLong(object.ptr());
  if (constant == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return {.constant = constant};
}

nb::object FromSize(const Builder& builder, sirocco_size size) {
  if (size.id == 0) return nb::int_(size.constant);
  return nb::cast(Size{nb::find(builder), size.id});
}

nb::tuple FromSizes(const Builder& builder, const sirocco_size* sizes,
                    int count) {
  nb::list items;
  for (int i = 0; i < count; ++i) items.append(FromSize(builder, sizes[i]));
  return nb::tuple(items);
}

nb::object Symbol(const Builder& builder, int64_t min, int64_t max,
                  int64_t hint) {
  sirocco_size size;
  builder.runtime().Check(
      sirocco_size_symbol(builder.handle(), min, max, hint, &size));
  return FromSize(builder, size);
}

template <sirocco_size_op kOp>
nb::object Apply(const Builder& builder, nb::handle a, nb::handle b) {
  sirocco_size size;
  builder.runtime().Check(
      sirocco_size_apply(builder.handle(), kOp, ToSize(a), ToSize(b), &size));
  return FromSize(builder, size);
}

template <sirocco_size_op kOp, bool kReflected = false>
nb::object Operator(nb::handle self, nb::handle other) {
  if (!nb::isinstance<Size>(other) && !nb::isinstance<nb::int_>(other)) {
    return nb::not_implemented();
  }
  const auto& builder =
      nb::cast<const Builder&>(nb::cast<const Size&>(self).builder);
  return kReflected ? Apply<kOp>(builder, other, self)
                    : Apply<kOp>(builder, self, other);
}

int64_t Hint(const Builder& builder, nb::handle size) {
  int64_t hint = 0;
  builder.runtime().Check(
      sirocco_size_hint(builder.handle(), ToSize(size), &hint));
  return hint;
}

// `spec` has the attributes dtype, device, shape and strides.
sirocco_tensor_type ToType(const Builder& builder, nb::handle spec) {
  const std::optional<DLDataType> dtype =
      builder.runtime().AsDType(spec.attr("dtype"));
  const std::optional<DLDevice> device =
      builder.runtime().AsDevice(spec.attr("device"));
  const nb::object shape = spec.attr("shape");
  const nb::object strides = spec.attr("strides");
  const size_t rank = nb::len(shape);
  if (!dtype || !device || rank > SIROCCO_MAX_RANK) {
    throw nb::type_error("a dtype, device or rank that Sirocco does not have");
  }
  sirocco_tensor_type type = {*dtype, *device, static_cast<int32_t>(rank)};
  for (size_t axis = 0; axis < rank; ++axis) {
    type.shape[axis] = ToSize(shape[axis]);
    type.strides[axis] = ToSize(strides[axis]);
  }
  return type;
}

// Gives (dtype, device, shape, strides, id, root, offset).
nb::tuple Describe(const Builder& builder, sirocco_tensor tensor) {
  const Runtime& runtime = builder.runtime();
  sirocco_tensor_info info;
  runtime.Check(sirocco_builder_describe(builder.handle(), tensor, &info));
  const sirocco_tensor_type& type = info.type;
  return nb::make_tuple(runtime.ToPython(type.dtype),
                        runtime.ToPython(type.device),
                        FromSizes(builder, type.shape, type.rank),
                        FromSizes(builder, type.strides, type.rank), tensor,
                        info.root, FromSize(builder, info.offset));
}

nb::list DescribeAll(const Builder& builder,
                     const std::vector<sirocco_tensor>& tensors) {
  nb::list results;
  for (const sirocco_tensor tensor : tensors) {
    results.append(Describe(builder, tensor));
  }
  return results;
}

nb::tuple AddInput(const Builder& builder, const char* name, nb::handle spec,
                   int32_t overlap_group) {
  const sirocco_tensor_type type = ToType(builder, spec);
  sirocco_tensor tensor = 0;
  builder.runtime().Check(sirocco_builder_add_input(
      builder.handle(), name, &type, overlap_group, &tensor));
  return Describe(builder, tensor);
}

void FixInput(const Builder& builder, sirocco_tensor input) {
  builder.runtime().Check(sirocco_builder_fix_input(builder.handle(), input));
}

void AddIntegerInput(const Builder& builder, const char* name,
                     nb::handle value) {
  builder.runtime().Check(
      sirocco_builder_add_integer_input(builder.handle(), name, ToSize(value)));
}

void SetOrigin(const Builder& builder, const char* op, const char* layer,
               const char* file, int line) {
  const sirocco_origin origin = {op, layer, file, line};
  builder.runtime().Check(
      sirocco_builder_set_origin(builder.handle(), &origin));
}

nb::list Call(const Builder& builder, const char* op,
              const nb::tuple& positional, const nb::dict& keywords) {
  ArgumentStore store;
  const sirocco_argument_list first = builder.ToArguments(positional, store);
  std::vector<sirocco_argument> arguments(first.items,
                                          first.items + first.count);
  const sirocco_argument* value =
      builder.ToArguments(keywords.values(), store).items;
  for (const auto& item : keywords) {
    arguments.emplace_back(*value++).keyword =
        nb::cast<const char*>(item.first);
  }
  const sirocco_tensor* results = nullptr;
  size_t count = 0;
  builder.runtime().Check(sirocco_builder_call(
      builder.handle(), op, {arguments.data(), arguments.size()}, &results,
      &count));
  return DescribeAll(builder, {results, results + count});
}

nb::list HostCall(const Builder& builder, int64_t id, const char* name,
                  nb::handle operands, nb::handle specs) {
  ArgumentStore store;
  std::vector<sirocco_tensor_type> types;
  for (const nb::handle spec : specs) types.push_back(ToType(builder, spec));
  std::vector<sirocco_tensor> results(types.size());
  builder.runtime().Check(sirocco_builder_host_call(
      builder.handle(), id, name, builder.ToArguments(operands, store),
      types.data(), types.size(), results.data()));
  return DescribeAll(builder, results);
}

}  // namespace

Builder::Builder(nb::handle runtime, const char* name, bool fast_math)
    : runtime_object_(nb::borrow(runtime)),
      runtime_(nb::cast<Runtime&>(runtime)) {
  sirocco_builder* handle = nullptr;
  runtime_.Check(sirocco_builder_new(name, fast_math, &handle));
  handle_.reset(handle);
}

sirocco_argument_list Builder::ToArguments(nb::handle items,
                                           ArgumentStore& store) const {
  std::vector<sirocco_argument> list;
  for (const nb::handle item : items) list.push_back(ToArgument(item, store));
  store.push_back(std::move(list));
  return {store.back().data(), store.back().size()};
}

sirocco_argument Builder::ToArgument(nb::handle object,
                                     ArgumentStore& store) const {
  if (object.is_none()) return {.kind = SIROCCO_ARGUMENT_NONE};
  if (nb::isinstance<nb::bool_>(object)) {
    return {.kind = SIROCCO_ARGUMENT_BOOL, .flag = nb::cast<bool>(object)};
  }
  if (nb::isinstance<nb::int_>(object) || nb::isinstance<Size>(object)) {
    return {.kind = SIROCCO_ARGUMENT_SIZE, .size = ToSize(object)};
  }
  if (nb::isinstance<nb::float_>(object)) {
    return {.kind = SIROCCO_ARGUMENT_REAL, .real = nb::cast<double>(object)};
  }
  if (nb::isinstance<nb::str>(object)) {
    return {.kind = SIROCCO_ARGUMENT_TEXT,
            .text = nb::cast<const char*>(object)};
  }
  if (nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object)) {
    return {.kind = SIROCCO_ARGUMENT_LIST, .list = ToArguments(object, store)};
  }
  if (const std::optional<DLDataType> dtype = runtime_.AsDType(object)) {
    return {.kind = SIROCCO_ARGUMENT_DTYPE, .dtype = *dtype};
  }
  if (const std::optional<DLDevice> device = runtime_.AsDevice(object)) {
    return {.kind = SIROCCO_ARGUMENT_DEVICE, .device = *device};
  }
  return {.kind = SIROCCO_ARGUMENT_TENSOR,
          .tensor = nb::cast<sirocco_tensor>(object.attr("id"))};
}

void BindBuilder(nb::module_& module) {
  nb::class_<Size>(module, "Size")
      .def("__add__", Operator<SIROCCO_SIZE_ADD>)
      .def("__radd__", Operator<SIROCCO_SIZE_ADD, true>)
      .def("__sub__", Operator<SIROCCO_SIZE_SUB>)
      .def("__rsub__", Operator<SIROCCO_SIZE_SUB, true>)
      .def("__mul__", Operator<SIROCCO_SIZE_MUL>)
      .def("__rmul__", Operator<SIROCCO_SIZE_MUL, true>)
      .def(
          "__eq__", [](const Size& a, const Size& b) { return a.id == b.id; },
          nb::is_operator())
      .def("__hash__", [](const Size& size) { return size.id; });

  nb::class_<Builder>(module, "Builder")
      .def(nb::init<nb::handle, const char*, bool>())
      .def("symbol", Symbol)
      .def("floor_div", Apply<SIROCCO_SIZE_FLOOR_DIV>)
      .def("mod", Apply<SIROCCO_SIZE_MOD>)
      .def("min", Apply<SIROCCO_SIZE_MIN>)
      .def("max", Apply<SIROCCO_SIZE_MAX>)
      .def("hint", Hint)
      .def("add_input", AddInput, nb::arg(), nb::arg(), nb::arg() = -1)
      .def("fix_input", FixInput)
      .def("add_integer_input", AddIntegerInput)
      .def("set_origin", SetOrigin)
      .def("call", Call)
      .def("host_call", HostCall);
}

}  // namespace sirocco::python
