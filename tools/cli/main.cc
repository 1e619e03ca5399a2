// The `sirocco` command's flags and help. The command reaches the core only
// through the C ABI.
#include <CLI/CLI.hpp>
#include <iostream>
#include <new>
#include <string>

#include "tools/cli/commands.h"

namespace sirocco::cli {
namespace {

constexpr char kInputsHelp[] =
    R"(Inputs go by position, or by name as NAME=INPUT. `sirocco explain` lists them. Each is
  a .npy file, or - for one on standard input;
  a .safetensors file, whose tensors fill the inputs of their names; or
  a number, true, false or none.
)";

void AddModel(CLI::App& command, ModelOptions& options) {
  command.add_option("model", options.path, "A file that sirocco.save wrote")
      ->type_name("FILE")
      ->required();
  command
      .add_option("-d,--device", options.device,
                  "cpu, cuda or cuda:N; by default, where it was recorded")
      ->type_name("DEVICE");
  command
      .add_option("--libdevice", options.libdevice,
                  "NVIDIA's libdevice.10.bc, if it is in no usual place")
      ->allow_extra_args(false)
      ->type_name("PATH");
  command
      .add_option("--trace", options.trace,
                  "Write a Chrome trace, which Perfetto opens")
      ->type_name("FILE");
}

void AddCall(CLI::App& command, ModelOptions& options,
             std::vector<std::string>& inputs) {
  constexpr int kMaxThreads = 1024;
  AddModel(command, options);
  command.add_option("inputs", inputs, "The call's arguments; see below")
      ->type_name("INPUT");
  command
      .add_option("-t,--threads", options.threads,
                  "CPU threads; by default, as many as this process has CPUs")
      ->check(CLI::Range(1, kMaxThreads).description(""))
      ->type_name("N");
}

void AddRun(CLI::App& app, RunOptions& options) {
  CLI::App& run = *app.add_subcommand("run", "Call a saved model once");
  AddCall(run, options.model, options.inputs);
  run.add_option("-o,--output", options.outputs,
                 "Where to write the outputs; by default, they are printed")
      ->allow_extra_args(false)
      ->type_name("FILE");
  run.footer(std::string(kInputsHelp) + R"(
A .safetensors file takes all outputs. A .npy file, or - for standard output, takes one:
repeat -o for each in order, or pick one with -o NAME=FILE.

Examples:
  sirocco run model.sir ids.npy mask.npy -o out.safetensors
  sirocco run model.sir batch.safetensors -o logits=logits.npy --device cuda
  sirocco run model.sir x=image.npy scale=0.5 --trace trace.json)");
  run.callback([&] { Run(options); });
}

void AddBench(CLI::App& app, BenchOptions& options) {
  CLI::App& bench = *app.add_subcommand(
      "bench", "Time a saved model's loading, first call and warm calls");
  AddCall(bench, options.model, options.inputs);
  CLI::Option* seconds =
      bench
          .add_option("-s,--seconds", options.seconds,
                      "How long to go on calling; by default, 2")
          ->check(CLI::Range(0.0, 3600.0).description(""))
          ->type_name("S");
  bench.add_option("-n,--calls", options.calls, "Time this many calls instead")
      ->check(CLI::Range(1, 100'000'000).description(""))
      ->excludes(seconds)
      ->type_name("N");
  bench.footer(std::string(kInputsHelp) +
               R"(With none, values are made up at the sizes that were recorded.
On a GPU, a call's time includes copying its inputs and outputs.

Examples:
  sirocco bench model.sir
  sirocco bench model.sir ids.npy mask.npy --threads 4 --calls 10 --trace trace.json)");
  bench.callback([&] { Bench(options); });
}

void AddOutput(CLI::App& command, std::string& output) {
  command
      .add_option("-o,--output", output,
                  "Where to write; by default, standard output")
      ->type_name("FILE");
}

void AddExplain(CLI::App& app, ExplainOptions& options) {
  CLI::App& explain = *app.add_subcommand(
      "explain", "Show what a saved model takes, and what it compiles to");
  AddModel(explain, options.model);
  explain.add_option("--show", options.show, "What to write; see below")
      ->check(
          CLI::IsMember({"report", "dot", "graph", "plan", "kernels", "code"})
              .description(""))
      ->type_name("WHAT");
  explain
      .add_option_function<unsigned>(
          "--variant", [&](unsigned number) { options.variant = number; },
          "Only this variant, counted from 0")
      ->type_name("N");
  AddOutput(explain, options.output);
  explain.footer(R"(--show takes one of
  report   the inputs and sizes that the file covers, and its kernels (the default)
  dot      a picture of the fused groups, for Graphviz
  graph    the statement IR, which `sirocco opt` reads
  plan     the buffers and steps
  kernels  each kernel's IR
  code     each kernel's assembly or PTX
The device that --device names need not be in the machine.

Examples:
  sirocco explain model.sir
  sirocco explain model.sir --show dot | dot -Tsvg -o model.svg
  sirocco explain model.sir --show code --device cuda)");
  explain.callback([&] { Explain(options); });
}

void AddOpt(CLI::App& app, OptOptions& options) {
  CLI::App& opt = *app.add_subcommand(
      "opt", "Run compiler passes on the text of a graph or plan");
  opt.add_option("file", options.input,
                 "What to read; by default, standard input");
  AddOutput(opt, options.output);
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

void AddCache(CLI::App& app, unsigned& megabytes) {
  CLI::App& cache = *app.add_subcommand(
      "cache", "Show or empty the disk cache of machine code");
  cache.require_subcommand(0, 1);
  cache.add_subcommand("info", "Show its folder, size and limit (the default)")
      ->callback(ShowCache);
  cache.add_subcommand("dir", "Print its folder")->callback(ShowCacheFolder);
  cache.add_subcommand("clear", "Remove every entry")->callback([] {
    TrimCache(0);
  });
  cache.add_subcommand("trim", "Remove the entries that were used longest ago")
      ->callback([&] { TrimCache(megabytes); })
      ->add_option("size", megabytes, "How much to keep")
      ->type_name("MB")
      ->required();
  cache.footer(
      R"(SIROCCO_CACHE_DIR names the folder; by default, it is $XDG_CACHE_HOME/sirocco or
~/.cache/sirocco. SIROCCO_CACHE_MB sets the limit, and 0 turns the cache off.)");
  cache.callback([&] {
    if (cache.get_subcommands().empty()) ShowCache();
  });
}

int Main(int argc, char** argv) {
  CLI::App app("Sirocco, a graph capture and compile runtime", "sirocco");
  app.set_version_flag("--version", "sirocco " SIROCCO_VERSION);
  app.require_subcommand(0, 1);
  RunOptions run;
  BenchOptions bench;
  ExplainOptions explain;
  OptOptions opt;
  unsigned megabytes = 0;
  AddRun(app, run);
  AddBench(app, bench);
  AddExplain(app, explain);
  AddOpt(app, opt);
  AddCache(app, megabytes);
  app.footer("`sirocco SUBCOMMAND --help` gives its options and examples.");
  constexpr int kUsageError = 2;
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  if (!app.get_subcommands().empty()) return 0;
  std::cerr << app.help();
  return kUsageError;
}

}  // namespace
}  // namespace sirocco::cli

int main(int argc, char** argv) {
  try {
    return sirocco::cli::Main(argc, argv);
  } catch (const std::bad_alloc&) {
    std::cerr << "sirocco: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "sirocco: " << error.what() << "\n";
  }
  return 1;
}
