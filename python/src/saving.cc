// Hands the variants that sirocco.files describes to the core.
#include <cstring>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "python/src/files.h"
#include "python/src/program.h"

namespace sirocco::python {
namespace {

// Converts Python's descriptions, and holds the lists that the results point
// to. Text and tensors are borrowed from the descriptions.
class Converter {
 public:
  explicit Converter(const Runtime& runtime) : runtime_(runtime) {}

  sirocco_argument Constant(nb::handle object) const {
    const std::optional<sirocco_argument> constant =
        AsConstant(runtime_, object);
    if (!constant) throw nb::type_error("expected a constant");
    return *constant;
  }

  sirocco_variant Variant(nb::handle from) {
    std::vector<sirocco_binding>& bindings = bindings_.emplace_back();
    for (const nb::handle each : from.attr("bindings")) {
      bindings.push_back(Binding(each));
    }
    std::vector<sirocco_node>& result = nodes_.emplace_back();
    result.push_back(Node(from.attr("result")));
    return {.program = nb::cast<const Program&>(from.attr("program")).handle(),
            .bindings = bindings.data(),
            .binding_count = bindings.size(),
            .result = result.data()};
  }

 private:
  sirocco_binding Binding(nb::handle from) const {
    sirocco_binding binding = {
        .role = static_cast<sirocco_role>(nb::cast<int>(from.attr("role"))),
        .name = nb::cast<const char*>(from.attr("name")),
        .input = nb::cast<int32_t>(from.attr("input")),
        .weight = kNoValue};
    const nb::object value = from.attr("value");
    if (binding.role == SIROCCO_ROLE_CONSTANT)
      binding.constant = Constant(value);
    if (binding.role == SIROCCO_ROLE_CONSTANT || value.is_none())
      return binding;
    binding.weight.is_tensor = runtime_.IsTensor(value);
    if (binding.weight.is_tensor) {
      runtime_.Describe(value, binding.weight.tensor);
    } else {
      binding.weight.integer = nb::cast<int64_t>(value);
    }
    return binding;
  }

  sirocco_node Node(nb::handle from) {
    std::vector<sirocco_node>& items = nodes_.emplace_back();
    for (const nb::handle item : from.attr("items"))
      items.push_back(Node(item));
    return {static_cast<sirocco_node_kind>(nb::cast<int>(from.attr("kind"))),
            Constant(from.attr("key")),
            nb::cast<int32_t>(from.attr("output")),
            Constant(from.attr("constant")),
            nb::cast<const char*>(from.attr("type_name")),
            items.data(),
            items.size()};
  }

  const Runtime& runtime_;
  std::deque<std::vector<sirocco_binding>> bindings_;
  std::deque<std::vector<sirocco_node>> nodes_;
};

nb::str Save(const Runtime& runtime, const nb::bytes& path,
             const nb::list& drafts, const nb::list& parameters,
             const nb::dict& defaults) {
  Converter converter(runtime);
  std::vector<sirocco_variant> variants;
  for (const nb::handle each : drafts)
    variants.push_back(converter.Variant(each));
  std::vector<const char*> names;
  for (const nb::handle name : parameters) {
    names.push_back(nb::cast<const char*>(name));
  }
  std::vector<sirocco_argument> constants;
  for (const auto [name, value] : defaults) {
    constants.emplace_back(converter.Constant(value)).keyword =
        nb::cast<const char*>(name);
  }
  std::string coverage;
  const sirocco_save_options options = {
      .parameters = names.data(),
      .parameter_count = names.size(),
      .defaults = {constants.data(), constants.size()},
      .coverage = {&coverage, [](void* context, const char* text, size_t size) {
                     static_cast<std::string*>(context)->append(text, size);
                   }}};
  const char* file = path.c_str();
  sirocco_status* status = nullptr;
  {
    const nb::gil_scoped_release release;
    status = sirocco_save(runtime.handle(), file, variants.data(),
                          variants.size(), &options);
  }
  runtime.Check(status);
  return nb::str(coverage.data(), coverage.size());
}

// The places of the graph's inputs and of the results, the extras, and which
// outputs are numbers.
nb::tuple WiringOf(const Program& program) {
  const auto list = [](const auto& items) {
    nb::list all;
    for (auto item : items) all.append(item);
    return all;
  };
  const Wiring& wiring = program.wiring();
  return nb::make_tuple(list(wiring.inputs), list(wiring.results),
                        list(wiring.extras), list(wiring.numbers));
}

}  // namespace

std::optional<sirocco_argument> AsConstant(const Runtime& runtime,
                                           nb::handle object) {
  PyObject* const raw = object.ptr();
  if (object.is_none()) return {{.kind = SIROCCO_ARGUMENT_NONE}};
  if (PyBool_Check(raw)) {
    return {{.kind = SIROCCO_ARGUMENT_BOOL, .flag = raw == Py_True}};
  }
  if (int64_t value = 0;
      PyLong_CheckExact(raw) && nb::try_cast(object, value)) {
    return {{.kind = SIROCCO_ARGUMENT_SIZE, .size = {value}}};
  }
  if (PyFloat_CheckExact(raw)) {
    return {{.kind = SIROCCO_ARGUMENT_REAL, .real = PyFloat_AS_DOUBLE(raw)}};
  }
  if (PyUnicode_CheckExact(raw)) {
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(raw, &size);
    if (text == nullptr) throw nb::python_error();
    if (std::cmp_not_equal(std::strlen(text), size)) return std::nullopt;
    return {{.kind = SIROCCO_ARGUMENT_TEXT, .text = text}};
  }
  if (PyTuple_CheckExact(raw) && PyTuple_GET_SIZE(raw) == 0) {
    return {{.kind = SIROCCO_ARGUMENT_LIST, .list = {}}};
  }
  if (const std::optional<DLDataType> dtype = runtime.AsDType(object)) {
    return {{.kind = SIROCCO_ARGUMENT_DTYPE, .dtype = *dtype}};
  }
  if (const std::optional<DLDevice> device = runtime.AsDevice(object)) {
    return {{.kind = SIROCCO_ARGUMENT_DEVICE, .device = *device}};
  }
  return std::nullopt;
}

void BindSaving(nb::module_& module) {
  module.def("save", Save).def("wiring_of", WiringOf);
  module.def(
      "is_constant",
      [](const Runtime& runtime, nb::handle object) {
        return AsConstant(runtime, object).has_value();
      },
      nb::arg(), nb::arg().none());
}

}  // namespace sirocco::python
