// The tracer, with its sizes, arguments and scopes.
#pragma once

#include <concepts>
#include <initializer_list>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

#include "sirocco/cpp/array.h"

namespace sirocco {
inline namespace api {

using Where = std::source_location;
class Argument;
class Tensor;

// One run of a function's body. Copies may outlive it, and then throw if used.
class Tracer {
 public:
  // Of no trace, as a constant is.
  Tracer() = default;
  explicit Tracer(sirocco_tracer* tracer)
      : tracer_(std::make_shared<sirocco_tracer*>(tracer)) {}

  bool is_set() const { return tracer_ != nullptr; }
  // Null once the trace has ended.
  sirocco_tracer* if_open() const { return is_set() ? *tracer_ : nullptr; }
  sirocco_tracer* get() const {
    if (if_open() != nullptr) return *tracer_;
    throw Error(is_set() ? "a tensor or size is used after its trace has ended"
                         : "an operand must be a tensor of a trace");
  }
  void End() const { *tracer_ = nullptr; }
  // Becomes `other`, which must not belong to a different trace.
  void Join(const Tracer& other) {
    if (!other.is_set() || tracer_ == other.tracer_) return;
    if (is_set() && get() != other.get()) {
      throw Error("the operands belong to different traces");
    }
    tracer_ = other.tracer_;
  }

  // Any op of the op table, and any that the host has added.
  std::vector<Tensor> Call(const char* op, const std::vector<Argument>& values,
                           Where where = Where::current()) const;
  std::vector<Tensor> CallHost(const char* op,
                               const std::vector<Argument>& values,
                               Where where = Where::current()) const;
  Tensor Use(const Weight& weight) const;
  // The value of the innermost context of that type.
  std::optional<sirocco_argument> FindContext(const char* type) const {
    sirocco_argument value;
    if (sirocco_trace_find_context(get(), type, &value)) return value;
    return std::nullopt;
  }

 private:
  std::shared_ptr<sirocco_tracer*> tracer_;
};

// An integer that may be symbolic. Arithmetic keeps it so. A comparison guards
// the variant by its answer, and value() by the value.
class Size {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): integers are sizes.
  Size(std::integral auto constant)
      : size_{static_cast<int64_t>(constant), 0} {}
  Size(Tracer tracer, sirocco_size size)
      : tracer_(std::move(tracer)), size_(size) {}

  int64_t value() const {
    int64_t value = size_.constant;
    if (size_.id != 0) {
      Check(sirocco_trace_size_value(tracer_.get(), size_, &value));
    }
    return value;
  }
  const Tracer& tracer() const { return tracer_; }
  sirocco_size get() const { return size_; }

  friend Size operator+(const Size& a, const Size& b) {
    return Apply(SIROCCO_SIZE_ADD, a, b);
  }
  friend Size operator-(const Size& a, const Size& b) {
    return Apply(SIROCCO_SIZE_SUB, a, b);
  }
  friend Size operator*(const Size& a, const Size& b) {
    return Apply(SIROCCO_SIZE_MUL, a, b);
  }
  // These two round down, and need a positive divisor.
  friend Size operator/(const Size& a, const Size& b) {
    return Apply(SIROCCO_SIZE_FLOOR_DIV, a, b);
  }
  friend Size operator%(const Size& a, const Size& b) {
    return Apply(SIROCCO_SIZE_MOD, a, b);
  }
  friend bool operator==(const Size& a, const Size& b) {
    return Holds(SIROCCO_EQUAL, a, b);
  }
  friend bool operator<=(const Size& a, const Size& b) {
    return Holds(SIROCCO_AT_MOST, a, b);
  }
  friend bool operator>=(const Size& a, const Size& b) { return b <= a; }
  friend bool operator<(const Size& a, const Size& b) { return !(b <= a); }
  friend bool operator>(const Size& a, const Size& b) { return !(a <= b); }

 private:
  static Size Apply(sirocco_size_op op, Size a, const Size& b) {
    a.tracer_.Join(b.tracer_);
    sirocco_tracer* tracer = a.tracer_.is_set() ? a.tracer_.get() : nullptr;
    Check(sirocco_trace_size_apply(tracer, op, a.size_, b.size_, &a.size_));
    return a;
  }
  static bool Holds(sirocco_relation relation, Size a, const Size& b) {
    a.tracer_.Join(b.tracer_);
    if (!a.tracer_.is_set()) {
      return relation == SIROCCO_EQUAL ? a.value() == b.value()
                                       : a.value() <= b.value();
    }
    bool holds = false;
    Check(sirocco_trace_size_compare(a.tracer_.get(), relation, a.size_,
                                     b.size_, &holds));
    return holds;
  }

  Tracer tracer_;
  sirocco_size size_;
};

using Shape = std::vector<Size>;

// What an op is given. It borrows tensors, weights and text, so it should not
// outlive the expression that makes it.
class Argument {
 public:
  // NOLINTBEGIN(google-explicit-constructor): calls read as {x, 1, true}.
  Argument() = default;
  Argument(const Tensor& tensor);
  Argument(const Weight& weight) : weight_(&weight) {}
  Argument(const Size& size) : tracer_(size.tracer()) {
    Set(SIROCCO_ARGUMENT_SIZE).size = size.get();
  }
  Argument(std::integral auto integer) : Argument(Size(integer)) {}
  Argument(std::floating_point auto real) {
    Set(SIROCCO_ARGUMENT_REAL).real = real;
  }
  Argument(bool flag) { Set(SIROCCO_ARGUMENT_BOOL).flag = flag; }
  Argument(DLDataType dtype) { Set(SIROCCO_ARGUMENT_DTYPE).dtype = dtype; }
  Argument(DLDevice device) { Set(SIROCCO_ARGUMENT_DEVICE).device = device; }
  Argument(const char* text) { Set(SIROCCO_ARGUMENT_TEXT).text = text; }
  template <typename Item>
  Argument(const std::vector<Item>& items)
      : items_(items.begin(), items.end()) {
    Set(SIROCCO_ARGUMENT_LIST);
    for (const Argument& item : items_) tracer_.Join(item.tracer_);
  }
  // NOLINTEND(google-explicit-constructor)

  // The same, for the parameter called `keyword`.
  Argument Named(const char* keyword) && {
    value_.keyword = keyword;
    return std::move(*this);
  }

 private:
  friend class ArgumentList;
  friend class Context;

  sirocco_argument& Set(sirocco_argument_kind kind) {
    value_.kind = kind;
    return value_;
  }

  Tracer tracer_;
  sirocco_argument value_ = {};
  const Weight* weight_ = nullptr;
  std::vector<Argument> items_;
};

class Context {
 public:
  explicit Context(const char* type, const Argument& value = {})
      : context_{type, value.value_} {}
  static Context NoGrad() { return Context("no_grad"); }
  static Context Autocast(DLDataType dtype) {
    return Context("autocast", dtype);
  }

  const sirocco_context& get() const { return context_; }

 private:
  sirocco_context context_;
};

namespace detail {

inline sirocco_place PlaceOf(Where where) {
  return {where.file_name(), static_cast<int32_t>(where.line())};
}

// Leaves a scope on every exit.
class Scope {
 public:
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 protected:
  // Takes the status of entering.
  Scope(Tracer tracer, sirocco_status* status) : tracer_(std::move(tracer)) {
    Check(status);
  }
  ~Scope() {
    if (sirocco_tracer* tracer = tracer_.if_open()) {
      sirocco_status_free(sirocco_trace_leave(tracer));
    }
  }

 private:
  Tracer tracer_;
};

}  // namespace detail

// What is recorded while it lives is under the context.
class ContextGuard : detail::Scope {
 public:
  ContextGuard(const Tracer& tracer, const Context& context)
      : Scope(tracer,
              sirocco_trace_enter_context(tracer.get(), &context.get())) {}
};

// What is recorded while it lives becomes one call of a layer.
class LayerGuard : detail::Scope {
 public:
  LayerGuard(const Tracer& tracer, const std::string& name,
             Where where = Where::current())
      : Scope(tracer, sirocco_trace_enter_layer(tracer.get(), name.c_str(),
                                                detail::PlaceOf(where))) {}
};

}  // namespace api
}  // namespace sirocco
