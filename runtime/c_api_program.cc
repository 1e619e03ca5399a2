// The C interface: compiling and running programs.
#include <atomic>
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/strings/str_cat.h"
#include "runtime/c_api_internal.h"
#include "symbolic/status.h"

namespace sirocco::c_api {
namespace {

using Values = absl::FixedArray<sirocco_value, 8>;

void* FirstElement(const DLTensor& tensor) {
  return static_cast<char*>(tensor.data) + tensor.byte_offset;
}

sirocco_value ExportValue(const TensorRef& tensor) {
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

sirocco_value ExportValue(int64_t integer) {
  return {.integer = integer, .tensor = {.device = {kDLCPU, 0}}};
}

bool HasLayout(const DLTensor& tensor) {
  return tensor.ndim == 0 || (tensor.ndim > 0 && tensor.shape != nullptr &&
                              tensor.strides != nullptr);
}

// This runs for every argument of every call, so it builds no status.
bool ImportValue(const sirocco_value& value, CallArgument& argument) {
  argument.is_tensor = value.is_tensor;
  if (!value.is_tensor) {
    argument.integer = value.integer;
    return true;
  }
  const DLTensor& tensor = value.tensor;
  const std::optional<DType> dtype = FindDType(tensor.dtype);
  const std::optional<DeviceId> device = FindDevice(tensor.device);
  if (!dtype || !device || !HasLayout(tensor)) return false;
  const size_t rank = tensor.ndim;
  argument.tensor = {.data = FirstElement(tensor),
                     .dtype = *dtype,
                     .device = *device,
                     .shape = {tensor.shape, rank},
                     .strides = {tensor.strides, rank},
                     .owner = value.owner,
                     .offset = value.offset};
  return true;
}

absl::Status WhyNotImported(const DLTensor& tensor) {
  SIROCCO_RETURN_IF_ERROR(Import(tensor.dtype).status());
  SIROCCO_RETURN_IF_ERROR(Import(tensor.device).status());
  return absl::InvalidArgumentError("a tensor needs a shape and strides");
}

void TakeMemory(const sirocco_value& value, TensorRef& tensor) {
  tensor.data = FirstElement(value.tensor);
  tensor.owner = value.owner;
}

// One call's view of the caller's callbacks.
class CallbackHost final : public Host, public ParallelFor {
 public:
  CallbackHost(const sirocco_host& host, const sirocco_program& program,
               absl::Span<const CallArgument> arguments)
      : host_(host), program_(program), arguments_(arguments) {}

  absl::Status Allocate(TensorRef& tensor) override {
    sirocco_value value = ExportValue(tensor);
    SIROCCO_RETURN_IF_ERROR(Import(host_.allocate(host_.context, &value)));
    TakeMemory(value, tensor);
    return absl::OkStatus();
  }

  void Release(void* owner) override { host_.release(host_.context, owner); }

  absl::Status Call(int64_t id, absl::Span<const CallArgument> operands,
                    absl::Span<TensorRef> results) override {
    if (host_.call == nullptr) {
      return absl::InvalidArgumentError(
          "the graph has host calls, and the host has no `call` function");
    }
    Values in(operands.size());
    for (size_t i = 0; i < in.size(); ++i) {
      in[i] = operands[i].is_tensor ? ExportValue(operands[i].tensor)
                                    : ExportValue(operands[i].integer);
    }
    Values out(results.size());
    for (size_t i = 0; i < out.size(); ++i) out[i] = ExportValue(results[i]);
    SIROCCO_RETURN_IF_ERROR(Import(host_.call(
        host_.context, id, in.data(), in.size(), out.data(), out.size())));
    for (size_t i = 0; i < out.size(); ++i) TakeMemory(out[i], results[i]);
    return absl::OkStatus();
  }

  absl::Status Return(absl::Span<const TensorRef> tensors) override {
    Values outputs(program_.integer_outputs.size());
    if (program_.signature) SIROCCO_RETURN_IF_ERROR(EvaluateIntegers(outputs));
    const TensorRef* next = tensors.data();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!program_.integer_outputs[i]) outputs[i] = ExportValue(*next++);
    }
    return Import(host_.deliver(host_.context, outputs.data(), outputs.size()));
  }

  ParallelFor& threads() override {
    if (host_.parallel == nullptr || host_.thread_count == nullptr) {
      return program_.threads->Get();
    }
    // Asked here, since thread_count() may be called from any thread.
    if (thread_count_ == 0) {
      thread_count_ = std::max(1, host_.thread_count(host_.context));
    }
    return *this;
  }

  absl::StatusOr<void*> Stream(int device_index) override {
    void* stream = nullptr;
    if (host_.stream != nullptr) {
      SIROCCO_RETURN_IF_ERROR(
          Import(host_.stream(host_.context, device_index, &stream)));
    }
    return stream;
  }

  int thread_count() const override { return thread_count_; }

  // An exception must not unwind through the host's threads, so it is carried
  // around them.
  void Run(absl::FunctionRef<void(int)> worker) override {
    Job job = {.worker = worker};
    host_.parallel(host_.context, Work, &job);
    if (job.error) std::rethrow_exception(job.error);
  }

 private:
  struct Job {
    absl::FunctionRef<void(int)> worker;
    std::atomic<bool> failed = false;
    std::exception_ptr error;
  };

  static void Work(void* opaque, int32_t index) {
    Job& job = *static_cast<Job*>(opaque);
    try {
      job.worker(index);
    } catch (...) {
      if (!job.failed.exchange(true)) job.error = std::current_exception();
    }
  }

  absl::Status EvaluateIntegers(Values& outputs) const {
    absl::FixedArray<int64_t> symbols(program_.signature->symbol_count());
    SIROCCO_RETURN_IF_ERROR(
        program_.signature->Bind(arguments_, absl::MakeSpan(symbols)));
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::optional<Expr>& output = program_.integer_outputs[i];
      if (!output) continue;
      const std::optional<int64_t> value = output->Evaluate(symbols);
      if (!value) {
        return absl::InvalidArgumentError(
            absl::StrCat("output ", i, ": ", output->ToString(),
                         " overflows or divides by zero"));
      }
      outputs[i] = ExportValue(*value);
    }
    return absl::OkStatus();
  }

  const sirocco_host& host_;
  const sirocco_program& program_;
  absl::Span<const CallArgument> arguments_;
  int thread_count_ = 0;
};

absl::StatusOr<std::unique_ptr<sirocco_program>> Compile(
    sirocco_runtime& runtime, Builder builder, const Argument::List& outputs) {
  auto program = std::make_unique<sirocco_program>();
  program->threads = runtime.threads;
  std::vector<Tensor> tensors;
  for (const Argument& output : outputs) {
    if (const auto* tensor = output.As<Tensor>()) {
      tensors.push_back(*tensor);
      program->integer_outputs.emplace_back();
    } else if (const auto* integer = output.As<Expr>()) {
      program->integer_outputs.emplace_back(*integer);
    } else {
      return absl::InvalidArgumentError(
          "an output must be a tensor or an integer");
    }
  }
  const bool has_integers = tensors.size() < outputs.size();
  SIROCCO_ASSIGN_OR_RETURN(Graph graph,
                           std::move(builder).Finish(std::move(tensors)));
  if (has_integers) {
    SIROCCO_ASSIGN_OR_RETURN(program->signature, Signature::Of(graph));
  }
  SIROCCO_ASSIGN_OR_RETURN(program->program,
                           runtime.runtime.Compile(std::move(graph)));
  return program;
}

}  // namespace

extern "C" {

sirocco_status* sirocco_compile(sirocco_runtime* runtime,
                                const sirocco_builder* builder,
                                sirocco_argument_list outputs,
                                sirocco_program** program) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(const Argument::List imported,
                             Import(*builder, outputs));
    SIROCCO_ASSIGN_OR_RETURN(std::unique_ptr<sirocco_program> compiled,
                             Compile(*runtime, builder->builder, imported));
    *program = compiled.release();
    return absl::OkStatus();
  });
}

void sirocco_program_free(sirocco_program* program) { delete program; }

sirocco_status* sirocco_program_run(const sirocco_program* program,
                                    const sirocco_value* arguments,
                                    size_t count, const sirocco_host* host) {
  return Guarded([&] {
    absl::FixedArray<CallArgument, 16> imported(count);
    for (size_t i = 0; i < count; ++i) {
      if (!ImportValue(arguments[i], imported[i])) {
        return Annotate(WhyNotImported(arguments[i].tensor),
                        absl::StrCat("argument ", i));
      }
    }
    CallbackHost callbacks(*host, *program, imported);
    return program->program->Run(imported, callbacks);
  });
}

}  // extern "C"
}  // namespace sirocco::c_api
