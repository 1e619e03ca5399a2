// Tensors of a trace, and the ops on them.
#pragma once

#include <concepts>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "sirocco/cpp/tracer.h"

namespace sirocco {
inline namespace api {

// Stands for a value while a function is recorded. Copies are the same tensor.
class Tensor {
 public:
  // Releases `id` when the last copy goes.
  Tensor(const Tracer& tracer, sirocco_tensor id)
      : handle_(std::make_shared<Handle>(tracer, id)) {}

  const Tracer& tracer() const { return handle_->tracer; }
  sirocco_tensor id() const { return handle_->id; }

  DLDataType dtype() const { return Describe().dtype; }
  DLDevice device() const { return Describe().device; }
  int rank() const { return Describe().rank; }
  Shape shape() const {
    const sirocco_tensor_type type = Describe();
    Shape shape;
    for (int i = 0; i < type.rank; ++i) {
      shape.emplace_back(tracer(), type.shape[i]);
    }
    return shape;
  }
  Size size(int axis) const { return shape()[Resolve(axis)]; }
  bool stops_gradient() const {
    bool stops = true;
    Describe(&stops);
    return stops;
  }

  // These two break the graph, and guard the variant by what they give.
  template <typename T>
  T Item() const {
    T item;
    Read(&item, 1);
    return item;
  }
  template <typename T>
  std::vector<T> ToVector() const {
    int64_t count = 1;
    for (const Size& size : shape()) count *= size.value();
    const auto items = std::make_unique<T[]>(count);
    Read(items.get(), count);
    return std::vector<T>(items.get(), items.get() + count);
  }

  // Any op, with this tensor as its first argument. Gives its first result.
  Tensor Call(const char* op, std::vector<Argument> values = {},
              Where where = Where::current()) const;

  Tensor Sum(int axis, bool keepdim = false,
             Where at = Where::current()) const {
    return Call("sum", {std::vector{axis}, keepdim}, at);
  }
  Tensor Mean(int axis, bool keepdim = false,
              Where at = Where::current()) const {
    return Call("mean", {std::vector{axis}, keepdim}, at);
  }
  Tensor Max(int axis, bool keepdim = false,
             Where at = Where::current()) const {
    return Call("amax", {std::vector{axis}, keepdim}, at);
  }
  Tensor Softmax(int axis, Where at = Where::current()) const {
    return Call("softmax", {axis}, at);
  }
  Tensor Cast(DLDataType dtype, Where at = Where::current()) const {
    return Call("cast", {dtype}, at);
  }
  Tensor To(DLDevice device, Where at = Where::current()) const {
    return Call("to_device", {device}, at);
  }
  Tensor Contiguous(Where at = Where::current()) const {
    return Call("contiguous", {}, at);
  }
  Tensor Reshape(const Shape& shape, Where at = Where::current()) const {
    return Call("reshape", {shape}, at);
  }
  Tensor Permute(const std::vector<int>& axes,
                 Where at = Where::current()) const {
    return Call("permute", {axes}, at);
  }
  Tensor Transpose(int a, int b, Where at = Where::current()) const {
    std::vector<int> axes(rank());
    for (size_t i = 0; i < axes.size(); ++i) axes[i] = static_cast<int>(i);
    std::swap(axes[Resolve(a)], axes[Resolve(b)]);
    return Permute(axes, at);
  }
  Tensor Select(int axis, const Size& index,
                Where at = Where::current()) const {
    return Call("select", {axis, index}, at);
  }
  Tensor Slice(int axis, const Size& start, const Size& stop,
               Where at = Where::current()) const {
    return Call("slice", {axis, start, stop}, at);
  }
  // Writes `source`, broadcast, over the elements.
  void Assign(const Argument& source, Where at = Where::current()) const;

 private:
  friend class Function;
  friend class Inputs;

  struct Handle {
    Handle(Tracer owner, sirocco_tensor tensor)
        : tracer(std::move(owner)), id(tensor) {}
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;
    ~Handle() {
      if (is_owned && tracer.if_open() != nullptr) {
        sirocco_trace_release(tracer.if_open(), id);
      }
    }

    Tracer tracer;
    sirocco_tensor id;
    bool is_owned = true;
  };

  sirocco_tensor_type Describe(bool* stop_gradient = nullptr) const {
    sirocco_tensor_type type;
    Check(sirocco_trace_describe(tracer().get(), id(), &type, stop_gradient));
    return type;
  }
  int Resolve(int axis) const {
    const int count = rank();
    if (-count <= axis && axis < count) return axis < 0 ? axis + count : axis;
    throw Error("a tensor of rank " + std::to_string(count) + " has no axis " +
                std::to_string(axis));
  }
  template <typename T>
  void Read(T* items, size_t count) const {
    detail::RequireDType<T>(dtype());
    Check(sirocco_trace_read(tracer().get(), id(), items, count * sizeof(T)));
  }

  std::shared_ptr<Handle> handle_;
};

inline Argument::Argument(const Tensor& tensor) : tracer_(tensor.tracer()) {
  Set(SIROCCO_ARGUMENT_TENSOR).tensor = tensor.id();
}

// Arguments in the C interface's form, and the trace that they belong to.
class ArgumentList {
 public:
  ArgumentList(Tracer tracer, std::span<const Argument> arguments)
      : tracer_(std::move(tracer)) {
    for (const Argument& argument : arguments) tracer_.Join(argument.tracer_);
    list_ = Convert(arguments);
  }

  // Runs `record`, which is like sirocco_trace_call_graph without the callee.
  template <typename Recorder>
  std::vector<Tensor> Record(Where where, const Recorder& record) const {
    sirocco_results results;
    Check(record(tracer_.get(), list_, detail::PlaceOf(where), &results));
    std::vector<Tensor> tensors;
    tensors.reserve(results.count);
    for (size_t i = 0; i < results.count; ++i) {
      tensors.emplace_back(tracer_, results.tensors[i]);
    }
    return tensors;
  }
  std::vector<Tensor> Call(sirocco_call_kind kind, const char* op,
                           Where where) const {
    return Record(where, [&](sirocco_tracer* tracer, auto... rest) {
      return sirocco_trace_call(tracer, kind, op, rest...);
    });
  }

 private:
  sirocco_argument_list Convert(std::span<const Argument> arguments) {
    sirocco_argument* items = lists_.emplace_back(arguments.size()).data();
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Argument& argument = arguments[i];
      items[i] = argument.value_;
      if (argument.weight_ != nullptr) {
        items[i].kind = SIROCCO_ARGUMENT_TENSOR;
        items[i].tensor =
            weights_.emplace_back(tracer_.Use(*argument.weight_)).id();
      } else if (items[i].kind == SIROCCO_ARGUMENT_LIST) {
        items[i].list = Convert(argument.items_);
      }
    }
    return {items, arguments.size()};
  }

  Tracer tracer_;
  std::vector<std::vector<sirocco_argument>> lists_;
  std::vector<Tensor> weights_;
  sirocco_argument_list list_;
};

inline std::vector<Tensor> Tracer::Call(const char* op,
                                        const std::vector<Argument>& values,
                                        Where where) const {
  return ArgumentList(*this, values).Call(SIROCCO_CALL_API, op, where);
}

inline std::vector<Tensor> Tracer::CallHost(const char* op,
                                            const std::vector<Argument>& values,
                                            Where where) const {
  return ArgumentList(*this, values).Call(SIROCCO_CALL_HOST_OP, op, where);
}

inline Tensor Tracer::Use(const Weight& weight) const {
  sirocco_tensor id = 0;
  Check(sirocco_trace_weight(get(), weight.get(), &id));
  return {*this, id};
}

namespace detail {

inline Tensor First(const char* op, std::vector<Tensor> results) {
  if (results.empty()) throw Error(std::string(op) + " has no result to give");
  return std::move(results[0]);
}

}  // namespace detail

inline Tensor Tensor::Call(const char* op, std::vector<Argument> values,
                           Where where) const {
  values.insert(values.begin(), *this);
  return detail::First(
      op, ArgumentList({}, values).Call(SIROCCO_CALL_METHOD, op, where));
}

inline void Tensor::Assign(const Argument& source, Where at) const {
  const Argument values[] = {*this, source};
  ArgumentList({}, values).Call(SIROCCO_CALL_METHOD, "copy_", at);
}

// Any op, in the trace of its operands. Gives its first result.
inline Tensor Call(const char* op, std::initializer_list<Argument> values,
                   Where where = Where::current()) {
  return detail::First(
      op, ArgumentList({}, values).Call(SIROCCO_CALL_API, op, where));
}

inline Tensor Matmul(const Argument& a, const Argument& b,
                     const Argument& bias = {}, Where at = Where::current()) {
  return Call("matmul", {a, b, bias}, at);
}
inline Tensor Attention(const Tensor& query, const Tensor& key,
                        const Tensor& value, double scale, bool causal = false,
                        Where at = Where::current()) {
  return Call("attention", {query, key, value, scale, {}, causal}, at);
}
// Over the last axis.
inline Tensor LayerNorm(const Tensor& x, const Argument& weight,
                        const Argument& bias, double eps = 1e-5,
                        Where at = Where::current()) {
  return Call("layer_norm", {x, std::vector{-1}, eps, weight, bias}, at);
}
inline Tensor Concat(const std::vector<Tensor>& tensors, int axis,
                     Where at = Where::current()) {
  return Call("concat", {tensors, axis}, at);
}
inline Tensor Full(const Tracer& tracer, const Shape& shape,
                   const Argument& value, DLDataType dtype = kF32,
                   DLDevice device = kCpu, Where at = Where::current()) {
  return tracer.Call("full", {shape, value, dtype, device}, at)[0];
}

#define SIROCCO_UNARY(name, op)                                      \
  inline Tensor name(const Tensor& x, Where at = Where::current()) { \
    return Call(op, {x}, at);                                        \
  }
SIROCCO_UNARY(Abs, "abs")
SIROCCO_UNARY(Exp, "exp")
SIROCCO_UNARY(Gelu, "gelu")
SIROCCO_UNARY(Log, "log")
SIROCCO_UNARY(Relu, "relu")
SIROCCO_UNARY(Sigmoid, "sigmoid")
SIROCCO_UNARY(Silu, "silu")
SIROCCO_UNARY(Sqrt, "sqrt")
SIROCCO_UNARY(Tanh, "tanh")
#undef SIROCCO_UNARY

// An operator takes no default argument, so its operand notes the place.
struct Operand {
  template <typename T>
    requires std::is_arithmetic_v<T> || std::same_as<T, Tensor> ||
                 std::same_as<T, Weight> || std::same_as<T, Size>
  // NOLINTNEXTLINE(google-explicit-constructor)
  Operand(const T& operand, Where at = Where::current())
      : value(operand), where(at) {}

  Argument value;
  Where where;
};

inline Tensor operator-(const Operand& x) {
  return Call("neg", {x.value}, x.where);
}
#define SIROCCO_BINARY(symbol, op)                                    \
  inline Tensor operator symbol(const Operand& a, const Operand& b) { \
    return Call(op, {a.value, b.value}, a.where);                     \
  }
SIROCCO_BINARY(+, "add")
SIROCCO_BINARY(-, "sub")
SIROCCO_BINARY(*, "mul")
SIROCCO_BINARY(/, "div")
SIROCCO_BINARY(==, "eq")
SIROCCO_BINARY(!=, "ne")
SIROCCO_BINARY(<, "lt")
SIROCCO_BINARY(<=, "le")
SIROCCO_BINARY(>, "gt")
SIROCCO_BINARY(>=, "ge")
#undef SIROCCO_BINARY

// A layer of one input and one output. Others use a LayerGuard themselves.
class Layer {
 public:
  explicit Layer(std::string name) : name_(std::move(name)) {}
  virtual ~Layer() = default;

  Tensor operator()(const Tensor& x, Where where = Where::current()) const {
    const LayerGuard guard(x.tracer(), name_, where);
    return Forward(x);
  }

 private:
  virtual Tensor Forward(const Tensor& x) const = 0;

  std::string name_;
};

// The tensors and integers that a body or a type rule is given.
class Inputs {
 public:
  // It does not release them.
  Inputs(Tracer tracer, sirocco_argument_list list)
      : tracer_(std::move(tracer)), items_(list.items, list.count) {}

  size_t size() const { return items_.size(); }
  Tensor operator[](size_t position) const {
    Tensor tensor(tracer_, At(position, SIROCCO_ARGUMENT_TENSOR).tensor);
    tensor.handle_->is_owned = false;
    return tensor;
  }
  Size integer(size_t position) const {
    return {tracer_, At(position, SIROCCO_ARGUMENT_SIZE).size};
  }

 private:
  const sirocco_argument& At(size_t position,
                             sirocco_argument_kind kind) const {
    if (position < size() && items_[position].kind == kind) {
      return items_[position];
    }
    throw Error("argument " + std::to_string(position) + " is missing or not " +
                (kind == SIROCCO_ARGUMENT_SIZE ? "an integer" : "a tensor"));
  }

  Tracer tracer_;
  std::span<const sirocco_argument> items_;
};

namespace detail {

// Runs `callback` with a Tracer that ends when it returns.
template <typename Callback>
sirocco_status* WithTracer(sirocco_tracer* raw, sirocco_argument_list list,
                           const Callback& callback) noexcept {
  Tracer tracer;
  sirocco_status* status = Catch([&] {
    tracer = Tracer(raw);
    callback(tracer, Inputs(tracer, list));
  });
  if (tracer.is_set()) tracer.End();
  return status;
}

}  // namespace detail
}  // namespace api
}  // namespace sirocco
