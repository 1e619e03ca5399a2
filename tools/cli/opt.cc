#include <array>
#include <iostream>
#include <sstream>

#include "tools/cli/commands.h"
#include "tools/cli/io.h"
#include "tools/cli/session.h"

namespace sirocco::cli {
namespace {

// The limit ends an endless stream.
std::string ReadText(std::istream& stream) {
  constexpr size_t kMaxBytes = 256 << 20;
  std::string text;
  std::array<char, 1 << 16> piece = {};
  while (stream.read(piece.data(), piece.size()).gcount() > 0) {
    text.append(piece.data(), stream.gcount());
    if (text.size() > kMaxBytes) throw Error("the text is longer than 256 MiB");
  }
  return text;
}

void RunPasses(sirocco_runtime* runtime, const std::string& text,
               const OptOptions& options, std::ostream& output) {
  std::ostringstream trace;
  const sirocco_pass_options chosen = {
      .passes = options.passes ? options.passes->c_str() : nullptr,
      .generate_code = options.generate_code,
      .timings = options.timings ? WriterTo(std::cerr) : sirocco_writer{},
      .trace = options.trace.empty() ? sirocco_writer{} : WriterTo(trace)};
  Owned<sirocco_status> status(
      sirocco_run_passes(runtime, text.data(), text.size(), &chosen,
                         WriterTo(output)),
      sirocco_status_free);
  if (!trace.view().empty()) WriteText(options.trace, trace.str());
  Check(status.release());
}

}  // namespace

void Opt(const OptOptions& options) {
  const Owned<sirocco_runtime> runtime = NewRuntime({});
  for (const auto& [name, stage, pattern] : options.rules) {
    Check(sirocco_runtime_add_rule(runtime.get(), name.c_str(), stage.c_str(),
                                   pattern.c_str()));
  }
  std::ostringstream output;
  if (options.list) {
    Check(sirocco_list_passes(runtime.get(), WriterTo(output)));
  } else {
    ReadFrom(options.input, [&](std::istream& input) {
      RunPasses(runtime.get(), ReadText(input), options, output);
    });
  }
  WriteText(options.output, output.str());
}

}  // namespace sirocco::cli
