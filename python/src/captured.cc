#include "python/src/captured.h"

#include <nanobind/stl/optional.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "python/src/interceptor.h"
#include "python/src/variant.h"

namespace sirocco::python {
namespace {

constexpr size_t kMaxVariants = 64;
// After this many misses in a row, a function that has stopped recording tries
// its variants on only one call in kTriesEvery, so that it costs what eager
// does.
constexpr int64_t kMissesBeforeRest = 32;
constexpr int64_t kTriesEvery = 32;

// How calls run that no variant fits and that are not to be recorded.
struct Fallback {
  nb::object function;
  nb::object interceptors;  // A tuple.
  nb::object reason;        // For `explain`, or None.
  int64_t calls_left = 0;   // Until it lapses.
};

// Keeps Dynamo, if it is watching this thread, out of Sirocco's own Python.
class DynamoPause {
 public:
  explicit DynamoPause(nb::handle set_callback) {
    if (_PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) ==
        _PyEval_EvalFrameDefault)
      return;
    set_callback_ = set_callback;
    callback_ = set_callback(nb::none());
  }
  DynamoPause(const DynamoPause&) = delete;
  DynamoPause& operator=(const DynamoPause&) = delete;
  ~DynamoPause() {
    if (set_callback_)
      Py_XDECREF(PyObject_CallOneArg(set_callback_.ptr(), callback_.ptr()));
  }

 private:
  nb::handle set_callback_;
  nb::object callback_;
};

class Captured {
 public:
  // Takes the function, its sirocco.capturing.history.History, the runtime and
  // the module sirocco._torch.
  explicit Captured(const nb::tuple& arguments) {
    if (arguments.size() != 4)
      throw nb::type_error("Captured takes four arguments");
    function_ = arguments[0];
    history_ = arguments[1];
    runtime_object_ = arguments[2];
    runtime_ = nb::cast<Runtime*>(runtime_object_);
    set_dynamo_callback_ = arguments[3].attr("set_dynamo_callback");
    is_grad_enabled_ = arguments[3].attr("torch").attr("is_grad_enabled");
    dispatch_mode_count_ = arguments[3].attr("dispatch_mode_count");
    is_disabled_ = sirocco_runtime_disabled(runtime_->handle());
  }

  nb::handle function() const { return function_; }

  nb::object Call(PyObject* self, CallArguments arguments) {
    if (is_disabled_) return arguments.PassTo(function_);
    const DynamoPause pause(set_dynamo_callback_);
    Miss first_miss;
    nb::object first;
    if (has_stopped_) ++misses_;
    if (!has_stopped_ || misses_ < kMissesBeforeRest ||
        misses_ % kTriesEvery == 0) {
      // By position, since other threads change the list while kernels run.
      for (size_t i = 0; i < variants_.size(); ++i) {
        const Variant variant = variants_[i];
        Miss later_miss;
        Miss& miss = i == 0 ? first_miss : later_miss;
        nb::object result = variant.Replay(arguments, miss);
        if (miss.check == Miss::kRaised) return arguments.PassTo(function_);
        if (i == 0) first = nb::borrow(variant.record());
        if (!result.is_valid()) continue;
        misses_ = 0;
        if (i > 0 || !variant.was_used) NoteUse(variant);
        return result;
      }
    }
    const size_t kind = KindOf(arguments);
    // A mode, such as an outer recording's, must see the function's own ops.
    if (nb::cast<int>(dispatch_mode_count_()) == 0) {
      if (const std::optional<Fallback> fallback = TakeFallback(kind)) {
        return Run(*fallback, arguments);
      }
    }
    return Record(self, arguments, kind, first, first_miss);
  }

  void Add(nb::object record) {
    variants_.emplace(variants_.begin(), std::move(record));
    if (variants_.size() <= kMaxVariants) return;
    // Freeing it can run Python, which must find the list whole.
    const Variant oldest = variants_.back();
    variants_.pop_back();
  }

  nb::list Records() const {
    nb::list records;
    for (const Variant& variant : variants_) records.append(variant.record());
    return records;
  }

  // With no kind, it serves every call that has no fallback of its own.
  void SetFallback(std::optional<size_t> kind, Fallback fallback) {
    for (const nb::handle item : fallback.interceptors)
      CallableType<Interceptor>::Get(item);
    std::swap(fallbacks_[kind.value_or(kAnyKind)], fallback);
    has_stopped_ = fallbacks_.contains(kAnyKind);
  }

  int Visit(visitproc visit, void* arg) const {
    Py_VISIT(function_.ptr());
    Py_VISIT(history_.ptr());
    for (const Variant& variant : variants_) Py_VISIT(variant.record().ptr());
    for (const auto& [kind, fallback] : fallbacks_) {
      Py_VISIT(fallback.function.ptr());
      Py_VISIT(fallback.interceptors.ptr());
    }
    return 0;
  }

  void Clear() {
    const auto variants = std::exchange(variants_, {});
    const auto fallbacks = std::exchange(fallbacks_, {});
    function_ = history_ = nb::none();
  }

 private:
  static constexpr size_t kAnyKind = 0;

  // Tells apart calls that are likely to take different paths, so that one
  // which cannot be replayed does not keep the others from being recorded.
  size_t KindOf(CallArguments arguments) const {
    if (has_stopped_ && fallbacks_.size() == 1) return kAnyKind;
    size_t kind = absl::HashOf(is_grad_enabled_().ptr(), arguments.count);
    for (size_t i = 0; i < arguments.total(); ++i) {
      PyObject* item = arguments.items[i];
      const bool is_flag = PyBool_Check(item) || PyUnicode_CheckExact(item);
      kind =
          absl::HashOf(kind, Py_TYPE(item), is_flag ? PyObject_Hash(item) : 0);
    }
    return kind | 1;
  }

  std::optional<Fallback> TakeFallback(size_t kind) {
    auto found = fallbacks_.find(kind);
    if (found == fallbacks_.end()) found = fallbacks_.find(kAnyKind);
    if (found == fallbacks_.end()) return std::nullopt;
    if (--found->second.calls_left >= 0) return found->second;
    DropFallback(found->first);
    return std::nullopt;
  }

  void DropFallback(size_t kind) {
    has_stopped_ &= kind != kAnyKind;
    const auto dropped = fallbacks_.extract(kind);
  }

  void NoteUse(const Variant& variant) {
    const auto found =
        std::ranges::find_if(variants_, [&](const Variant& each) {
          return each.record().is(variant.record());
        });
    if (found == variants_.end()) return;
    std::rotate(variants_.begin(), found, found + 1);
    if (std::exchange(variants_[0].was_used, true)) return;
    // Recording has paid off, so it may go on.
    DropFallback(kAnyKind);
    history_.attr("note_first_use")();
  }

  nb::object Run(const Fallback& fallback, CallArguments arguments) const {
    if (!runtime_->watcher.is_none() && !fallback.reason.is_none())
      nb::object(runtime_->watcher)(fallback.reason);
    const auto item = [&](size_t i) {
      return PyTuple_GET_ITEM(fallback.interceptors.ptr(), i);
    };
    size_t entered = 0;
    const absl::Cleanup leave = [&] {
      while (entered > 0) {
        PyObject* each = item(--entered);
        CallableType<Interceptor>::Find(each)->Leave(each);
      }
    };
    for (; entered < nb::len(fallback.interceptors); ++entered) {
      CallableType<Interceptor>::Find(item(entered))->Enter(item(entered));
    }
    return arguments.PassTo(fallback.function);
  }

  nb::object Record(PyObject* self, CallArguments arguments, size_t kind,
                    nb::handle variant, const Miss& miss) const {
    nb::list args;
    nb::dict kwargs;
    for (size_t i = 0; i < arguments.total(); ++i) {
      const nb::handle item = arguments.items[i];
      if (i < arguments.count) {
        args.append(item);
      } else {
        kwargs[PyTuple_GET_ITEM(arguments.names, i - arguments.count)] = item;
      }
    }
    nb::object why = nb::none();
    if (variant) {
      nb::object detail = miss.detail ? miss.detail : nb::none();
      if (miss.status)
        detail = nb::str(sirocco_status_message(miss.status.get()));
      why = nb::make_tuple(variant, static_cast<int>(miss.check), detail);
    }
    return history_.attr("miss")(nb::handle(self), nb::tuple(args), kwargs,
                                 kind, why);
  }

  nb::object function_;
  nb::object history_;
  nb::object runtime_object_;
  Runtime* runtime_;
  nb::object set_dynamo_callback_;
  nb::object is_grad_enabled_;
  nb::object dispatch_mode_count_;
  bool is_disabled_;
  std::vector<Variant> variants_;  // The last used comes first.
  absl::flat_hash_map<size_t, Fallback> fallbacks_;  // By kind of call.
  bool has_stopped_ = false;  // Whether there is a fallback for any kind.
  int64_t misses_ = 0;
};

using CapturedType = CallableType<Captured>;

}  // namespace

PyObject* CapturedFunction(PyObject* object) {
  const Captured* captured = CapturedType::Find(object);
  return captured == nullptr ? nullptr : captured->function().ptr();
}

void BindCaptured(nb::module_& module) {
  module.attr("Captured") = CapturedType::Make("sirocco._native.Captured");
  module.attr("Interceptor") =
      CallableType<Interceptor>::Make("sirocco._native.Interceptor");
  module.def("variants", [](nb::handle captured) {
    return CapturedType::Get(captured).Records();
  });
  module.def("add_variant", [](nb::handle captured, nb::object record) {
    CapturedType::Get(captured).Add(std::move(record));
  });
  module.def(
      "set_fallback",
      [](nb::handle captured, std::optional<size_t> kind, nb::object function,
         nb::tuple interceptors, nb::object reason, int64_t calls) {
        CapturedType::Get(captured).SetFallback(
            kind, {std::move(function), std::move(interceptors),
                   std::move(reason), calls});
      },
      nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(),
      nb::arg());
}

}  // namespace sirocco::python
