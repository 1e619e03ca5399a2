// The `sirocco` command. It reaches the core only through the C ABI.
#include <CLI/CLI.hpp>
#include <cerrno>
#include <fstream>
#include <iostream>
#include <memory>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>
#include <tuple>
#include <vector>

#include "sirocco/c_api.h"

namespace {

struct OptOptions {
  std::string input = "-";
  std::string output = "-";
  std::optional<std::string> passes;
  std::vector<std::tuple<std::string, std::string, std::string>> rules;
  std::string trace;
  bool list = false;
  bool timings = false;
  bool generate_code = false;
};

void Check(sirocco_status* status, const std::string& prefix = "") {
  const std::unique_ptr<sirocco_status, void (*)(sirocco_status*)> owned(
      status, sirocco_status_free);
  if (owned) throw std::runtime_error(prefix + sirocco_status_message(status));
}

std::string ReadFile(const std::string& path) {
  std::ifstream file;
  if (path != "-") file.open(path, std::ios::binary);
  std::istream& stream = path == "-" ? std::cin : file;
  stream.peek();  // A folder opens, and fails only here.
  if (stream.fail()) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot read " + path);
  }
  return {std::istreambuf_iterator<char>(stream), {}};
}

void WriteFile(const std::string& path, const std::string& text) {
  std::ofstream file;
  if (path != "-") file.open(path, std::ios::binary);
  if (!((path == "-" ? std::cout : file) << text << std::flush)) {
    throw std::system_error(errno, std::generic_category(),
                            "cannot write " + path);
  }
}

sirocco_writer WriterTo(std::ostream& stream) {
  return {&stream, [](void* context, const char* text, size_t size) {
            static_cast<std::ostream*>(context)->write(text, size);
          }};
}

void Opt(const OptOptions& options) {
  sirocco_runtime* runtime = nullptr;
  Check(sirocco_runtime_new(nullptr, &runtime));
  const std::unique_ptr<sirocco_runtime, void (*)(sirocco_runtime*)> owned(
      runtime, sirocco_runtime_free);
  for (const auto& [name, stage, pattern] : options.rules) {
    Check(sirocco_runtime_add_rule(runtime, name.c_str(), stage.c_str(),
                                   pattern.c_str()));
  }
  std::ostringstream output;
  if (options.list) {
    Check(sirocco_list_passes(runtime, WriterTo(output)));
    return WriteFile(options.output, output.str());
  }
  const std::string text = ReadFile(options.input);
  std::ostringstream trace;
  const sirocco_pass_options chosen = {
      .passes = options.passes ? options.passes->c_str() : nullptr,
      .generate_code = options.generate_code,
      .timings = options.timings ? WriterTo(std::cerr) : sirocco_writer{},
      .trace = options.trace.empty() ? sirocco_writer{} : WriterTo(trace)};
  sirocco_status* status = sirocco_run_passes(runtime, text.data(), text.size(),
                                              &chosen, WriterTo(output));
  if (!trace.view().empty()) WriteFile(options.trace, trace.str());
  Check(status, options.input == "-" ? "" : options.input + ": ");
  WriteFile(options.output, output.str());
}

void AddOpt(CLI::App& app, OptOptions& options) {
  CLI::App& opt = *app.add_subcommand(
      "opt", "Run compiler passes on the text of a graph or plan");
  opt.add_option("file", options.input,
                 "What to read; by default, standard input");
  opt.add_option("-o,--output", options.output,
                 "Where to write; by default, standard output")
      ->type_name("FILE");
  opt.add_option_function<std::string>(
         "-p,--passes",
         [&](const std::string& list) {
           options.passes = list == "none" ? "" : list;
         },
         "A comma list, or none; by default, the whole pipeline")
      ->type_name("LIST");
  opt.add_flag("-l,--list", options.list, "List the passes and the pipeline");
  opt.add_option("--rule", options.rules,
                 "Add a rewrite rule for before-inference or after-inference")
      ->allow_extra_args(false)
      ->type_name("NAME STAGE PATTERN");
  opt.add_flag("--generate-code", options.generate_code,
               "Also check that the plan's kernels compile");
  opt.add_flag("--timings", options.timings,
               "Print each pass's time and each rule's hits to standard error");
  opt.add_option("--trace", options.trace, "Write a Chrome trace")
      ->type_name("FILE");
  opt.footer(R"(Examples:
  sirocco opt model.ir
  sirocco opt -p rewrite_after_inference,lower model.ir | sirocco opt -p merge_steps
  sirocco opt -p rewrite_before_inference model.ir \
    --rule sub before-inference 'add(%x, neg(%y)) => sub(%x, %y)'

SIROCCO_DUMP=all shows the IR after each pass, and SIROCCO_DUMP_RULES=all each rewrite.)");
  opt.callback([&] { Opt(options); });
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Sirocco, a graph capture and compile runtime", "sirocco");
  app.require_subcommand(1);
  OptOptions opt;
  AddOpt(app, opt);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const std::exception& error) {
    std::cerr << "sirocco: " << error.what() << "\n";
    return 1;
  }
}
