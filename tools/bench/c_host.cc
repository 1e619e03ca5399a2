// A host of the C interface with no Python in its process, for saved.py.
//
//   bench_c_host THREADS ANSWER MODEL INPUT...
//
// For each number on standard input, it calls the model for that many seconds
// and prints the time per call. The tensors are in safetensors files.
#include <chrono>
#include <exception>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "sirocco/sirocco.h"

namespace sirocco {
namespace {

using Arguments = std::vector<sirocco_model_argument>;
using Clock = std::chrono::steady_clock;

double SecondsPerCall(const Model& model, const Arguments& arguments,
                      double seconds) {
  const Clock::time_point start = Clock::now();
  std::chrono::duration<double> elapsed{};
  double calls = 0;
  do {
    sirocco_tensors* outputs = nullptr;
    Check(sirocco_model_call(model.get(), arguments.data(), arguments.size(),
                             &outputs, nullptr));
    sirocco_tensors_free(outputs);
    ++calls;
    elapsed = Clock::now() - start;
  } while (elapsed.count() < seconds);
  return elapsed.count() / calls;
}

void Serve(int threads, const std::string& answer_path,
           const std::string& model_path, std::span<char*> input_paths) {
  const Runtime runtime;
  Check(sirocco_runtime_set_thread_count(runtime.get(), threads));
  const Model model(runtime, model_path);
  std::vector<Array> inputs;
  Arguments arguments;
  for (const char* path : input_paths) {
    inputs.push_back(ReadSafetensors(path)[0]);
    arguments.push_back(
        {.value = {.is_tensor = true, .tensor = inputs.back().dl()}});
  }
  WriteSafetensors(answer_path, model(std::vector<NamedValue>(inputs.begin(),
                                                              inputs.end())));
  for (double seconds = 0; std::cin >> seconds;) {
    std::cout << SecondsPerCall(model, arguments, seconds) << '\n'
              << std::flush;
  }
}

}  // namespace
}  // namespace sirocco

int main(int argc, char** argv) {
  if (argc < 4) {
    std::cerr << "usage: bench_c_host THREADS ANSWER MODEL INPUT...\n";
    return 2;
  }
  try {
    sirocco::Serve(std::stoi(argv[1]), argv[2], argv[3],
                   std::span(argv, argc).subspan(4));
  } catch (const std::exception& error) {
    std::cerr << "bench_c_host: " << error.what() << '\n';
    return 1;
  }
}
