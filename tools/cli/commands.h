// What each subcommand is given. They throw what goes wrong.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace sirocco::cli {

struct ModelOptions {
  std::string path;
  std::string device;  // If empty, where the model was recorded.
  std::vector<std::string> libdevice;
  int threads = 0;  // If 0, as many as the process has CPUs.
  std::string trace;
};

struct RunOptions {
  ModelOptions model;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};
void Run(const RunOptions& options);

struct BenchOptions {
  ModelOptions model;
  std::vector<std::string> inputs;
  double seconds = 2;
  int64_t calls = 0;  // If 0, as many as fit the time.
};
void Bench(const BenchOptions& options);

struct ExplainOptions {
  ModelOptions model;
  std::optional<size_t> variant;
  std::string show = "report";
  std::string output = "-";
};
void Explain(const ExplainOptions& options);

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
void Opt(const OptOptions& options);

void ShowCache();
void ShowCacheFolder();
void TrimCache(int64_t megabytes);

}  // namespace sirocco::cli
