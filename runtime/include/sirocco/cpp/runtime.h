// The runtime, and what a host may register with it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sirocco/cpp/tensor.h"

namespace sirocco {
inline namespace api {

// An op that the host computes. See sirocco_op.
struct HostOp {
  struct Result {
    Shape shape;
    DLDataType dtype = kF32;
    DLDevice device = kCpu;
  };
  using Values = std::span<const sirocco_value>;

  std::string name;
  size_t result_count = 1;
  std::function<std::vector<Result>(const Inputs& operands)> infer;
  std::function<void(Values operands, Values results)> run;
};

// Copies are the same runtime.
class Runtime {
 public:
  using ContextHandler = std::function<void(
      const sirocco_argument& value, std::string_view op, sirocco_effects&)>;
  // Gives the new text, or nothing to leave it alone.
  using Pass = std::function<std::optional<std::string>(std::string_view text)>;
  // It must not throw.
  using Listener = std::function<void(const sirocco_event&)>;

  explicit Runtime(const sirocco_runtime_options* options = nullptr) {
    if (!sirocco_abi_supports(SIROCCO_ABI_MAJOR, SIROCCO_ABI_MINOR)) {
      throw Error("the Sirocco library does not have this header's version",
                  SIROCCO_FAILED_PRECONDITION);
    }
    sirocco_runtime* runtime = nullptr;
    Check(sirocco_runtime_new(options, &runtime));
    runtime_.reset(runtime, sirocco_runtime_free);
  }

  // Takes over a runtime that the C interface made.
  explicit Runtime(sirocco_runtime* runtime)
      : runtime_(runtime, sirocco_runtime_free) {}

  sirocco_runtime* get() const { return runtime_.get(); }
  sirocco_stats stats() const { return sirocco_runtime_stats(get()); }

  // For the functions and graphs that are made from now on.
  void SetServices(const sirocco_services& services) const {
    Check(sirocco_runtime_set_services(get(), &services));
  }

  // Gives the id for sirocco_builder_host_call.
  int64_t AddOp(HostOp op) const {
    auto* kept = new HostOp(std::move(op));
    const sirocco_op callbacks = {
        kept->name.c_str(),     kept->result_count, kept, Infer, Run,
        detail::Destroy<HostOp>};
    int64_t id = 0;
    Check(sirocco_runtime_add_op(get(), &callbacks, &id));
    return id;
  }

  void AddContextType(const char* name, ContextHandler handler) const {
    const sirocco_context_type type = {
        name, new ContextHandler(std::move(handler)),
        [](void* context, const sirocco_argument* value, const char* op,
           sirocco_effects* effects) {
          return detail::Catch([&] {
            (*static_cast<ContextHandler*>(context))(*value, op, *effects);
          });
        },
        detail::Destroy<ContextHandler>};
    Check(sirocco_runtime_add_context_type(get(), &type));
  }

  void AddRule(const char* name, const char* stage, const char* pattern) const {
    Check(sirocco_runtime_add_rule(get(), name, stage, pattern));
  }

  // With a null `after`, it runs only where RunPasses names it.
  void AddPass(const char* name, const char* after, Pass pass) const {
    const sirocco_pass callbacks = {
        name, after, new Pass(std::move(pass)),
        [](void* context, const char* text, sirocco_writer output) {
          return detail::Catch([&] {
            if (const auto changed = (*static_cast<Pass*>(context))(text)) {
              output.write(output.context, changed->data(), changed->size());
            }
          });
        },
        detail::Destroy<Pass>};
    Check(sirocco_runtime_add_pass(get(), &callbacks));
  }

  // A null `kind` means all. Gives the id for RemoveListener.
  int64_t AddListener(const char* kind, Listener listener) const {
    const sirocco_listener callbacks = {
        kind, new Listener(std::move(listener)),
        [](void* context, const sirocco_event* event) noexcept {
          (*static_cast<Listener*>(context))(*event);
        },
        detail::Destroy<Listener>};
    int64_t id = 0;
    Check(sirocco_runtime_add_listener(get(), &callbacks, &id));
    return id;
  }
  void RemoveListener(int64_t id) const {
    sirocco_runtime_remove_listener(get(), id);
  }

  std::string ListPasses() const {
    std::string text;
    Check(sirocco_list_passes(get(), detail::AppendTo(text)));
    return text;
  }
  // `passes` is a comma list, or null for the whole pipeline.
  std::string RunPasses(std::string_view text,
                        const char* passes = nullptr) const {
    sirocco_pass_options options = {};
    options.passes = passes;
    std::string result;
    Check(sirocco_run_passes(get(), text.data(), text.size(), &options,
                             detail::AppendTo(result)));
    return result;
  }

 private:
  static void SetType(const HostOp::Result& result, Tracer tracer,
                      sirocco_tensor_type& type) {
    type.dtype = result.dtype;
    type.device = result.device;
    type.rank = static_cast<int32_t>(result.shape.size());
    for (int axis = 0; axis < type.rank && axis < SIROCCO_MAX_RANK; ++axis) {
      tracer.Join(result.shape[axis].tracer());
      type.shape[axis] = result.shape[axis].get();
    }
  }

  static sirocco_status* Infer(void* context, sirocco_tracer* raw,
                               sirocco_argument_list operands,
                               sirocco_tensor_type* types) {
    const HostOp& op = *static_cast<HostOp*>(context);
    return detail::WithTracer(
        raw, operands, [&](const Tracer& tracer, const Inputs& inputs) {
          const std::vector<HostOp::Result> results = op.infer(inputs);
          if (results.size() != op.result_count) {
            throw Error(op.name + ": the type rule gave " +
                        std::to_string(results.size()) + " results; expected " +
                        std::to_string(op.result_count));
          }
          for (size_t i = 0; i < results.size(); ++i) {
            SetType(results[i], tracer, types[i]);
          }
        });
  }

  static sirocco_status* Run(void* context, const sirocco_value* operands,
                             size_t count, const sirocco_value* results) {
    const HostOp& op = *static_cast<HostOp*>(context);
    return detail::Catch(
        [&] { op.run({operands, count}, {results, op.result_count}); });
  }

  std::shared_ptr<sirocco_runtime> runtime_;
};

// Listens while it lives.
class ListenerGuard {
 public:
  ListenerGuard(Runtime runtime, const char* kind, Runtime::Listener listener)
      : runtime_(std::move(runtime)),
        id_(runtime_.AddListener(kind, std::move(listener))) {}
  ListenerGuard(const ListenerGuard&) = delete;
  ListenerGuard& operator=(const ListenerGuard&) = delete;
  ~ListenerGuard() { runtime_.RemoveListener(id_); }

 private:
  Runtime runtime_;
  int64_t id_;
};

}  // namespace api
}  // namespace sirocco
