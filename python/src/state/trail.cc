#include "python/src/state/trail.h"

#include <tuple>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"

namespace sirocco::python {
namespace {

constexpr Py_ssize_t kLongestSummary = 60;

std::string Text(const nb::object& name) { return nb::str(name).c_str(); }

}  // namespace

Trail::Step Trail::StepTo(int from, Access access, int index, PyObject* key) {
  const bool is_named = key != nullptr && IsScalar(key);
  return {from, access, index, nb::borrow(is_named ? key : nullptr)};
}

void Trail::Add(Step step) {
  hashes_.push_back(Hash(step));
  steps_.push_back(std::move(step));
}

size_t Trail::Hash(const Step& step) const {
  const size_t from = step.from < 0 ? 0 : hashes_[step.from];
  const Py_hash_t last =
      step.key.is_valid() ? PyObject_Hash(step.key.ptr()) : step.index;
  return absl::Hash<std::pair<size_t, Py_hash_t>>()({from, last});
}

bool Trail::IsAttributes(int at) const {
  const Access access = steps_[at].access;
  return access == Access::kAttributes || access == Access::kLocals;
}

// Where torch.nn.Module keeps what looks like its attributes.
bool Trail::IsLayerTable(int at) const {
  const Step& step = steps_[at];
  PyObject* key = step.key.ptr();
  return step.from >= 0 && IsAttributes(step.from) &&
         (IsText(key, "_modules") || IsText(key, "_parameters") ||
          IsText(key, "_buffers"));
}

std::string Trail::Path(const Step& step) const {
  if (step.from < 0 || step.access == Access::kClosure) return Text(step.key);
  PyObject* key = step.key.ptr();
  const bool is_name = key != nullptr && PyUnicode_Check(key);
  if (step.access == Access::kItem && is_name && IsLayerTable(step.from)) {
    return absl::StrCat(Path(steps_[step.from].from), ".", Text(step.key));
  }
  std::string from = Path(step.from);
  switch (step.access) {
    case Access::kAttributes:
    case Access::kLocals:
      return from;
    case Access::kElement:
      return absl::StrCat(from, "[", step.index, "]");
    case Access::kItem:
      if (key == nullptr) return absl::StrCat(from, "[#", step.index, "]");
      if (is_name && IsAttributes(step.from)) break;
      return absl::StrCat(from, "[", Summary(key), "]");
    default:
      if (IsText(key, "cell_contents")) return from;
      if (from == "self" && IsText(key, "__self__")) return from;
  }
  return absl::StrCat(from, ".", Text(step.key));
}

std::string Summary(PyObject* value) {
  if (value == nullptr) return "absent";
  if (PyType_Check(value)) return AsType(value)->tp_name;
  if (PyCode_Check(value)) {
    return absl::StrCat("the code of ",
                        Text(nb::getattr(value, "co_qualname")));
  }
  if (IsScalar(value) || PyComplex_CheckExact(value)) {
    const nb::object text = nb::steal(PyObject_Repr(value));
    if (text.is_valid()) {
      return Text(Checked(PyUnicode_Substring(text.ptr(), 0, kLongestSummary)));
    }
    PyErr_Clear();  // An int with too many digits.
  }
  return absl::StrCat("a ", Py_TYPE(value)->tp_name);
}

}  // namespace sirocco::python
