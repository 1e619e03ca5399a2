// Traced functions, and graphs that a builder made.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "sirocco/cpp/runtime.h"

namespace sirocco {
inline namespace api {

// An array or an integer, as a call passes it.
struct Value {
  // NOLINTBEGIN(google-explicit-constructor): calls read as {x, 3}.
  Value(Array tensor) : array(std::move(tensor)) {}
  Value(int64_t value) : integer(value) {}
  // NOLINTEND(google-explicit-constructor)

  std::optional<Array> array;
  int64_t integer = 0;
};

namespace detail {

// Runs `call` on the values in the C interface's form, and takes its outputs.
template <typename Call>
std::vector<Array> Invoke(const std::vector<Value>& values, size_t output_count,
                          const Call& call) {
  std::vector<sirocco_value> raw(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    raw[i].is_tensor = values[i].array.has_value();
    raw[i].integer = values[i].integer;
    if (values[i].array) raw[i].tensor = values[i].array->dl();
  }
  std::vector<DLManagedTensorVersioned*> managed(output_count);
  Check(call(raw.data(), raw.size(), managed.data()));
  std::vector<Array> outputs;
  outputs.reserve(output_count);
  for (DLManagedTensorVersioned* output : managed) {
    // A view of an argument keeps that argument alive.
    std::vector<Array> viewed;
    for (const Value& value : values) {
      if (value.array && value.array->Spans(Array(output->dl_tensor))) {
        viewed.push_back(*value.array);
      }
    }
    auto drop = [output, viewed = std::move(viewed)](void* /*unused*/) {
      output->deleter(output);
    };
    outputs.emplace_back(output->dl_tensor,
                         std::shared_ptr<void>(output, std::move(drop)));
  }
  return outputs;
}

}  // namespace detail

struct FunctionOptions {
  size_t output_count = 1;  // Of a body that gives a vector.
  size_t max_variants = 0;  // 0 means the default.
  bool fast_math = false;
};

// Copies are the same function, which many threads may call at once.
class Function {
 public:
  // `body` takes (const Tracer&, const Inputs&), and gives a Tensor, a vector
  // of them, or nothing. It runs only when no recorded variant fits a call.
  template <typename Body>
  Function(const Runtime& runtime, const std::string& name, Body body,
           const FunctionOptions& options = {}) {
    using Result = std::invoke_result_t<Body&, const Tracer&, const Inputs&>;
    output_count_ = std::is_void_v<Result>           ? 0
                    : std::is_same_v<Result, Tensor> ? 1
                                                     : options.output_count;
    auto as_vector = [body = std::move(body)](
                         const Tracer& tracer,
                         const Inputs& inputs) -> std::vector<Tensor> {
      if constexpr (std::is_void_v<Result>) {
        body(tracer, inputs);
        return {};
      } else {
        return {body(tracer, inputs)};
      }
    };
    const sirocco_function_options callbacks = {
        name.c_str(),
        output_count_,
        options.max_variants,
        options.fast_math,
        new Closure{std::move(as_vector), output_count_},
        RunBody,
        detail::Destroy<Closure>};
    sirocco_function* function = nullptr;
    Check(sirocco_function_new(runtime.get(), &callbacks, &function));
    function_.reset(function, sirocco_function_free);
  }

  std::vector<Array> operator()(
      const std::vector<Value>& values,
      const std::vector<Context>& contexts = {}) const {
    std::vector<sirocco_context> in_force;
    in_force.reserve(contexts.size());
    for (const Context& context : contexts) in_force.push_back(context.get());
    return detail::Invoke(
        values, output_count_, [&](auto raw, size_t count, auto outputs) {
          return sirocco_function_call(get(), raw, count, in_force.data(),
                                       in_force.size(), outputs);
        });
  }

  // Records a call of this function in another's trace.
  std::vector<Tensor> Trace(const Tracer& tracer,
                            const std::vector<Argument>& values,
                            Where where = Where::current()) const {
    return ArgumentList(tracer, values)
        .Record(where, [&](sirocco_tracer* raw, auto... rest) {
          return sirocco_trace_call_function(raw, get(), rest...);
        });
  }

  sirocco_function* get() const { return function_.get(); }
  sirocco_function_stats stats() const {
    return sirocco_function_get_stats(get());
  }
  // The graphs of the variant that was used last.
  std::string ToString() const {
    std::string text;
    Check(sirocco_function_print(get(), detail::AppendTo(text)));
    return text;
  }

 private:
  struct Closure {
    std::function<std::vector<Tensor>(const Tracer&, const Inputs&)> body;
    size_t output_count;
  };

  static sirocco_status* RunBody(void* context, sirocco_tracer* raw,
                                 sirocco_argument_list arguments,
                                 sirocco_tensor* outputs) {
    const Closure& closure = *static_cast<Closure*>(context);
    return detail::WithTracer(
        raw, arguments, [&](Tracer tracer, const Inputs& inputs) {
          const std::vector<Tensor> results = closure.body(tracer, inputs);
          if (results.size() != closure.output_count) {
            throw Error("the body gave " + std::to_string(results.size()) +
                        " outputs; expected " +
                        std::to_string(closure.output_count));
          }
          for (size_t i = 0; i < results.size(); ++i) {
            tracer.Join(results[i].tracer());
            results[i].handle_->is_owned = false;
            outputs[i] = results[i].id();
          }
        });
  }

  size_t output_count_;
  std::shared_ptr<sirocco_function> function_;
};

// A builder's graph, which compiles on its first call. With no builder, it does
// nothing and gives nothing.
class Callable {
 public:
  explicit Callable(const Runtime& runtime,
                    const sirocco_builder* builder = nullptr,
                    const std::vector<sirocco_tensor>& outputs = {})
      : output_count_(outputs.size()) {
    sirocco_callable* callable = nullptr;
    Check(sirocco_callable_new(runtime.get(), builder, outputs.data(),
                               outputs.size(), &callable));
    callable_.reset(callable, sirocco_callable_free);
  }

  std::vector<Array> operator()(const std::vector<Value>& values = {}) const {
    return detail::Invoke(values, output_count_, [&](auto... rest) {
      return sirocco_callable_call(get(), rest...);
    });
  }

  // Records a call of this graph in a function's trace.
  std::vector<Tensor> Trace(const Tracer& tracer,
                            const std::vector<Argument>& values,
                            Where where = Where::current()) const {
    return ArgumentList(tracer, values)
        .Record(where, [&](sirocco_tracer* raw, auto... rest) {
          return sirocco_trace_call_graph(raw, get(), rest...);
        });
  }

  sirocco_callable* get() const { return callable_.get(); }
  size_t operation_count() const {
    return sirocco_callable_operation_count(get());
  }

 private:
  size_t output_count_;
  std::shared_ptr<sirocco_callable> callable_;
};

}  // namespace api
}  // namespace sirocco
