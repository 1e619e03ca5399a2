// A loaded file as a Python callable. With tensors and constants for arguments,
// a call runs Python only to make a result that has named fields.
#include <cstring>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "python/src/call.h"
#include "python/src/callable_type.h"
#include "python/src/files.h"

namespace sirocco::python {
namespace {

nb::object FromConstant(const Runtime& runtime,
                        const sirocco_argument& constant) {
  switch (constant.kind) {
    case SIROCCO_ARGUMENT_BOOL:
      return nb::bool_(constant.flag);
    case SIROCCO_ARGUMENT_SIZE:
      return nb::int_(constant.size.constant);
    case SIROCCO_ARGUMENT_REAL:
      return nb::float_(constant.real);
    case SIROCCO_ARGUMENT_DTYPE:
      return nb::borrow(runtime.ToPython(constant.dtype));
    case SIROCCO_ARGUMENT_DEVICE:
      return runtime.ToPython(constant.device);
    case SIROCCO_ARGUMENT_TEXT:
      return nb::str(constant.text);
    case SIROCCO_ARGUMENT_LIST:
      return nb::tuple();
    default:
      return nb::none();
  }
}

const char* Text(PyObject* name) {
  const char* text = PyUnicode_AsUTF8(name);
  if (text == nullptr) throw nb::python_error();
  return text;
}

// Makes one part of a result.
class ResultMaker {
 public:
  ResultMaker(const sirocco_node& node, const Runtime& runtime,
              nb::handle structures)
      : kind_(node.kind),
        output_(node.output),
        object_(FromConstant(runtime, node.constant)) {
    nb::list keys;
    for (size_t i = 0; i < node.item_count; ++i) {
      items_.emplace_back(node.items[i], runtime, structures);
      keys.append(FromConstant(runtime, node.items[i].key));
    }
    if (kind_ < SIROCCO_NODE_MAP) return;
    object_ =
        structures.attr("maker")(static_cast<int>(kind_), node.type_name, keys);
  }

  nb::object Make(const Results& outputs) const {
    if (kind_ == SIROCCO_NODE_TENSOR) return outputs[output_];
    if (kind_ == SIROCCO_NODE_NUMBER) return outputs[output_].attr("item")();
    if (kind_ == SIROCCO_NODE_CONSTANT) return object_;
    nb::list items;
    for (const ResultMaker& item : items_) items.append(item.Make(outputs));
    if (kind_ == SIROCCO_NODE_LIST) return items;
    return kind_ == SIROCCO_NODE_TUPLE ? nb::tuple(items) : object_(items);
  }

 private:
  sirocco_node_kind kind_;
  int output_;
  nb::object object_;  // A constant, or a function of the items.
  std::vector<ResultMaker> items_;
};

// What is used of the module sirocco.files.structures.
struct Structures {
  explicit Structures(nb::handle from)
      : module(nb::borrow(from)),
        tensor_type(from.attr("torch").attr("Tensor")),
        is_neg(tensor_type.attr("is_neg")) {}

  nb::object module;
  nb::object tensor_type;
  nb::object is_neg;
};

// One call's arguments, by name.
class NamedArguments {
 public:
  NamedArguments(const Runtime& runtime, const Structures& structures)
      : runtime_(runtime), structures_(structures) {}

  void Add(const char* name, nb::handle object) {
    if (AddLeaf(name, object)) return;
    const nb::object leaves = structures_.module.attr("flatten")(name, object);
    kept_.push_back(leaves);
    for (const nb::handle leaf : leaves) {
      AddLeaf(Text(leaf[0].ptr()), leaf[1], /*is_checked=*/true);
    }
  }

  absl::Span<const sirocco_model_argument> Finish() {
    const sirocco_argument* next = constants_.data();
    for (sirocco_model_argument& each : arguments_) {
      if (!each.value.is_tensor) each.constant = next++;
    }
    return arguments_;
  }

  // Autograd refuses a saved tensor that has changed, and this is how it knows.
  void RaiseVersions(const sirocco_variant_info& variant) const {
    for (const sirocco_port& port :
         absl::MakeSpan(variant.inputs, variant.input_count)) {
      if (!port.is_written) continue;
      for (const sirocco_model_argument& each : arguments_) {
        if (!each.value.is_tensor || std::strcmp(each.name, port.name) != 0) {
          continue;
        }
        nb::list written;
        written.append(nb::handle(static_cast<PyObject*>(each.value.owner)));
        runtime_.RaiseVersions(written);
      }
    }
  }

 private:
  // Python looks at a tensor that may not be what its memory holds.
  bool AddLeaf(const char* name, nb::handle object, bool is_checked = false) {
    if (runtime_.IsTensor(object)) {
      if (!is_checked && !IsPlain(object)) return false;
      sirocco_value value = kNoValue;
      value.is_tensor = true;
      value.owner = object.ptr();
      runtime_.Describe(object, value.tensor);
      if (!is_checked && value.tensor.data == nullptr) return false;
      arguments_.push_back({name, value});
      return true;
    }
    const std::optional<sirocco_argument> constant =
        AsConstant(runtime_, object);
    if (!constant) return false;
    constants_.push_back(*constant);
    arguments_.push_back({name, kNoValue});
    return true;
  }

  bool IsPlain(nb::handle tensor) const {
    return tensor.type().is(structures_.tensor_type) &&
           !nb::cast<bool>(structures_.is_neg(tensor));
  }

  const Runtime& runtime_;
  const Structures& structures_;
  absl::InlinedVector<sirocco_model_argument, 8> arguments_;
  absl::InlinedVector<sirocco_argument, 4> constants_;
  std::vector<nb::object> kept_;
};

class Loaded {
 public:
  // Takes the runtime, the path as bytes, a device or None, and the module
  // sirocco.files.structures.
  explicit Loaded(const nb::tuple& arguments)
      : runtime_object_(arguments[0]),
        runtime_(nb::cast<Runtime&>(runtime_object_)),
        structures_(arguments[3]) {
    const std::optional<DLDevice> device = runtime_.AsDevice(arguments[2]);
    const sirocco_load_options options = {device ? &*device : nullptr};
    const auto path = nb::cast<nb::bytes>(arguments[1]);
    const char* file = path.c_str();
    sirocco_model* model = nullptr;
    sirocco_status* status = nullptr;
    {
      const nb::gil_scoped_release release;
      status = sirocco_load(runtime_.handle(), file, &options, &model);
    }
    runtime_.Check(status);
    model_.reset(model);
    info_ = sirocco_model_describe(model);
    for (size_t i = 0; i < info_->variant_count; ++i) {
      results_.emplace_back(info_->variants[i].result, runtime_,
                            structures_.module);
    }
    programs_.resize(results_.size());
  }

  nb::object Call(nb::handle /*self*/, const CallArguments& given) {
    if (given.count > info_->parameter_count) {
      PyErr_Format(PyExc_TypeError,
                   "the file takes %zu arguments by position, and got %zu",
                   info_->parameter_count, given.count);
      throw nb::python_error();
    }
    NamedArguments named(runtime_, structures_);
    for (size_t i = 0; i < given.total(); ++i) {
      named.Add(i < given.count
                    ? info_->parameters[i]
                    : Text(PyTuple_GET_ITEM(given.names, i - given.count)),
                given.items[i]);
    }
    const auto arguments = named.Finish();
    size_t variant = info_->variant_count;
    python::Call call(runtime_, no_wiring_, {});
    runtime_.Check(call.Serve([&](const sirocco_host* host) {
      sirocco_status* status = sirocco_model_run(
          model_.get(), arguments.data(), arguments.size(), host, &variant);
      // A call that fails may have made some of its writes.
      if (variant < info_->variant_count)
        named.RaiseVersions(info_->variants[variant]);
      return status;
    }));
    if (!runtime_.watcher.is_none()) TellWatcher(variant);
    return results_[variant].Make(call.outputs());
  }

  const char* coverage() const { return info_->coverage; }
  // Nothing that it holds leads back to it.
  int Visit(visitproc /*visit*/, void* /*arg*/) const { return 0; }
  void Clear() {}

 private:
  void TellWatcher(size_t variant) {
    if (!programs_[variant].is_valid()) {
      sirocco_program* program = nullptr;
      runtime_.Check(sirocco_model_program(model_.get(), variant, &program));
      programs_[variant] = nb::cast(Program(runtime_object_, program));
    }
    const nb::object watcher = runtime_.watcher;
    watcher(programs_[variant]);
  }

  nb::object runtime_object_;
  Runtime& runtime_;
  Structures structures_;
  Owned<sirocco_model, sirocco_model_free> model_;
  const sirocco_model_info* info_ = nullptr;
  std::vector<ResultMaker> results_;  // By variant, as are the next.
  std::vector<nb::object> programs_;
  Wiring no_wiring_;
};

}  // namespace

void BindLoaded(nb::module_& module) {
  using Type = CallableType<Loaded>;
  module.attr("Loaded") = Type::Make("sirocco._native.Loaded");
  module.def("coverage",
             [](nb::handle loaded) { return Type::Get(loaded).coverage(); });
}

}  // namespace sirocco::python
