// The C interface: passes, rewrite rules and events.
#include <utility>

#include "absl/strings/str_split.h"
#include "compiler/compiler.h"
#include "compiler/text.h"
#include "runtime/c_api_embedding.h"

namespace sirocco::c_api {
namespace {

void Write(sirocco_writer writer, absl::string_view text) {
  writer.write(writer.context, text.data(), text.size());
}

absl::StatusOr<std::string> RunHostPass(const sirocco_pass& pass,
                                        const std::string& text) {
  using Output = absl::StatusOr<std::string>;
  Output output = std::string();
  const auto append = [](void* context, const char* piece, size_t size) {
    Output& so_far = *static_cast<Output*>(context);
    // No exception may cross the host's frames.
    absl::Status status = Import(Guarded([&] {
      if (so_far.ok()) so_far->append(piece, size);
      return absl::OkStatus();
    }));
    if (!status.ok()) so_far = std::move(status);
  };
  SIROCCO_RETURN_IF_ERROR(
      Import(pass.run(pass.context, text.c_str(), {&output, append})));
  return output;
}

void Notify(const sirocco_listener& listener, const Event& event) {
  const std::string kind(Name(event.kind));
  const sirocco_event exported = {kind.c_str(),        event.name.c_str(),
                                  event.graph.c_str(), event.flags.c_str(),
                                  event.types.c_str(), event.is_end,
                                  event.failed,        event.seconds};
  listener.notify(listener.context, &exported);
}

absl::Status RunPasses(Runtime& runtime, absl::string_view text,
                       const sirocco_pass_options& options,
                       sirocco_writer output) {
  SIROCCO_ASSIGN_OR_RETURN(Compilation compilation, ParseCompilation(text));
  PassChoice passes;
  if (options.passes != nullptr) {
    passes.emplace() = absl::StrSplit(options.passes, absl::ByAnyChar(", "),
                                      absl::SkipEmpty());
  }
  Events events(&runtime.compiler().events());
  const EventRecorder recorder;
  if (options.trace.write != nullptr) events.Subscribe({}, recorder);
  absl::Status status =
      runtime.RunPasses(compilation, passes, options.generate_code, events);
  if (options.trace.write != nullptr) {
    Write(options.trace, ChromeTrace(recorder.events()));
  }
  if (options.timings.write != nullptr) {
    Write(options.timings, TimingTable(compilation));
  }
  if (status.ok()) Write(output, ToString(compilation));
  return status;
}

}  // namespace

extern "C" {

sirocco_status* sirocco_runtime_add_rule(sirocco_runtime* runtime,
                                         const char* name, const char* stage,
                                         const char* pattern) {
  return Guarded([&] {
    SIROCCO_RETURN_IF_ERROR(
        runtime->runtime.compiler().AddRule(name, stage, pattern));
    runtime->embedding->programs()->Clear();
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_runtime_add_pass(sirocco_runtime* runtime,
                                         const sirocco_pass* pass) {
  return Guarded([&] {
    const auto owner = OwnContext(*pass);
    const auto transform = [owner, host = *pass](const std::string& text) {
      return RunHostPass(host, text);
    };
    std::optional<std::string> after;
    if (pass->after != nullptr) after = pass->after;
    SIROCCO_RETURN_IF_ERROR(runtime->runtime.compiler().AddPass(
        TextPass(pass->name, transform), after));
    runtime->embedding->programs()->Clear();
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_runtime_add_listener(sirocco_runtime* runtime,
                                             const sirocco_listener* listener,
                                             int64_t* id) {
  return Guarded([&]() -> absl::Status {
    const auto owner = OwnContext(*listener);
    std::optional<Event::Kind> kind;
    if (listener->kind != nullptr) {
      SIROCCO_ASSIGN_OR_RETURN(kind, ParseEventKind(listener->kind));
    }
    const int64_t given = runtime->runtime.compiler().events().Subscribe(
        kind,
        [owner, host = *listener](const Event& event) { Notify(host, event); });
    if (id != nullptr) *id = given;
    return absl::OkStatus();
  });
}

void sirocco_runtime_remove_listener(sirocco_runtime* runtime, int64_t id) {
  runtime->runtime.compiler().events().Unsubscribe(id);
}

sirocco_status* sirocco_list_passes(sirocco_runtime* runtime,
                                    sirocco_writer output) {
  return Guarded([&]() -> absl::Status {
    SIROCCO_ASSIGN_OR_RETURN(const std::string text,
                             runtime->runtime.compiler().ListPasses());
    Write(output, text);
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_run_passes(sirocco_runtime* runtime, const char* text,
                                   size_t size,
                                   const sirocco_pass_options* options,
                                   sirocco_writer output) {
  return Guarded([&] {
    return RunPasses(runtime->runtime, {text, size},
                     options != nullptr ? *options : sirocco_pass_options{},
                     output);
  });
}

}  // extern "C"
}  // namespace sirocco::c_api
