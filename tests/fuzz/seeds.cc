// Writes valid inputs for the fuzzers to start from, under the folder that it
// is given. They are made anew, so that they follow the formats and the ops.
#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "runtime/files/safetensors.h"
#include "runtime/files/saved_program.h"
#include "tests/fuzz/compile.h"
#include "tests/fuzz/files.h"
#include "tests/support/random_graph.h"

namespace sirocco {
namespace {

void Write(const std::filesystem::path& folder, int number,
           const std::string& bytes) {
  std::filesystem::create_directories(folder);
  std::ofstream(folder / absl::StrCat("seed-", number)) << bytes;
}

// It also has a weight and a constant argument.
SavedProgram ProgramOf(const Graph& graph) {
  SavedProgram program = {.parameters = {"a0"}, .defaults = {{"mode", "x"}}};
  SavedVariant& variant = program.variants.emplace_back();
  variant.graph = graph;
  for (int i = 0; i < std::ssize(graph.inputs); ++i) {
    variant.arguments.push_back({.name = absl::StrCat("a", i), .input = i});
  }
  const int held = std::ssize(graph.inputs);
  const Tensor weight = {static_cast<int>(graph.tensors.size())};
  variant.graph.tensors.push_back(
      {.type = {.layout = Layout::RowMajor({2, 3})}, .root = weight});
  variant.graph.inputs.push_back({.name = "w", .value = weight});
  variant.held.push_back({.input = held, .weight = 0});
  program.weights.push_back({"w", "storage", 8, DType::kF32, {2, 3}, {3, 1}});
  variant.arguments.push_back({.name = "mode", .constant = "x"});
  variant.result.kind = ResultNode::kMap;
  for (int i = 0; i < std::ssize(graph.outputs); ++i) {
    variant.result.items.push_back({.key = absl::StrCat("r", i), .output = i});
  }
  return program;
}

void WriteGraphs(const std::filesystem::path& root) {
  constexpr int kGraphs = 40;
  for (int seed = 0; seed < kGraphs; ++seed) {
    const Graph graph = MakeRandomGraph(seed, DeviceId()).value().graph;
    Write(root / "text", seed, ToString(graph));
    Write(root / "sir", seed, EncodeProgram(ProgramOf(graph)).value());
    if (seed % 4 != 0) continue;
    Compilation compilation = {.graph = graph};
    Require(RunPipeline(compilation).ok(), "a random graph does not compile");
    Write(root / "text", kGraphs + seed, ToString(compilation));
  }
}

void WriteTensors(const std::filesystem::path& root) {
  const std::vector<StoredTensor> tensors = {{"a", DType::kF32, {2, 3}, 24},
                                             {"b", DType::kBF16, {0, 4}, 0},
                                             {"c", DType::kBool, {}, 1}};
  Write(root / "safetensors", 0,
        SafetensorsHeader({{kVersionKey, "1"}}, tensors).value() +
            std::string(25, '\1'));
  const Graph graph = MakeRandomGraph(0, DeviceId()).value().graph;
  Write(root / "safetensors", 1,
        SirFileOf(EncodeProgram(ProgramOf(graph)).value()));
  int number = 0;
  for (const char* type : {"'>i2', 'fortran_order': True, 'shape': (2, 3)",
                           "'|b1', 'fortran_order': False, 'shape': (12,)"}) {
    const std::string header = absl::StrCat("{'descr': ", type, "}\n");
    const std::string lengths = {1, 0, static_cast<char>(header.size()), 0};
    Write(root / "npy", number++,
          absl::StrCat("\x93NUMPY", lengths, header, std::string(12, '\1')));
  }
}

}  // namespace
}  // namespace sirocco

int main(int argc, char** argv) {
  sirocco::Require(argc == 2, "usage: fuzz_seeds FOLDER");
  sirocco::WriteGraphs(argv[1]);
  sirocco::WriteTensors(argv[1]);
}
