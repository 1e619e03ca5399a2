// The C interface: compiling and running programs.
#include <utility>

#include "absl/container/fixed_array.h"
#include "absl/strings/str_cat.h"
#include "runtime/c_api_callback_host.h"
#include "runtime/replay.h"
#include "symbolic/ops.h"
#include "symbolic/status.h"

namespace sirocco::c_api {
namespace {

// Also delivers a program's integer outputs.
class ProgramHost final : public CallbackHost {
 public:
  ProgramHost(const sirocco_host& host, const sirocco_program& program,
              absl::Span<const CallArgument> arguments)
      : CallbackHost(host, *program.threads),
        program_(program),
        arguments_(arguments) {}

  absl::Status Return(absl::Span<const TensorRef> tensors) override {
    Values outputs(program_.integer_outputs.size());
    if (program_.signature) SIROCCO_RETURN_IF_ERROR(EvaluateIntegers(outputs));
    const TensorRef* next = tensors.data();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!program_.integer_outputs[i]) outputs[i] = Export(*next++);
    }
    return Deliver(outputs);
  }

 private:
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
      outputs[i] = Export(TensorRef());
      outputs[i].is_tensor = false;
      outputs[i].integer = *value;
    }
    return absl::OkStatus();
  }

  const sirocco_program& program_;
  absl::Span<const CallArgument> arguments_;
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
                             builder->sizes.Import(outputs));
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
    CallArguments imported(count);
    SIROCCO_RETURN_IF_ERROR(Import(arguments, imported));
    ProgramHost callbacks(*host, *program, imported);
    return program->program->Run(imported, callbacks);
  });
}

sirocco_status* sirocco_program_try(const sirocco_program* program,
                                    const sirocco_value* arguments,
                                    size_t count, const sirocco_host* host) {
  return Guarded([&] {
    CallArguments imported(count);
    const absl::Status status = Import(arguments, imported);
    if (!status.ok()) return absl::Status(kMismatch, status.message());
    ProgramHost callbacks(*host, *program, imported);
    return TryProgram(*program->program, imported, callbacks);
  });
}

}  // extern "C"
}  // namespace sirocco::c_api
