// A loaded file, which runs the first of its variants that fits a call.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/files/argument_matcher.h"
#include "runtime/files/device_weights.h"
#include "runtime/files/placement.h"
#include "runtime/files/saved_file.h"
#include "runtime/program_cache.h"

namespace sirocco {

// Every method is safe to call from many threads.
class Model {
 public:
  struct Options {
    Placement placement;
    int64_t max_elements = int64_t{1} << 40;
  };

  static absl::StatusOr<std::unique_ptr<Model>> Load(
      const std::string& path, const Options& options,
      std::shared_ptr<ProgramCache> programs);

  int version() const { return file_.version; }
  const SavedProgram& program() const { return file_.program; }
  const std::vector<std::string>& input_names() const {
    return matcher_.input_names();
  }

  absl::StatusOr<ProgramRef> Compile(size_t variant);
  // Sets `variant` before the host gets the outputs.
  absl::Status Call(absl::Span<const NamedArgument> arguments,
                    Matching matching, Host& host, size_t& variant);

 private:
  struct Entry {
    Signature signature;
    // The graph's requirements, and the limit on elements.
    std::vector<Requirement> requirements;
    // With those that are held. Only `placed` has the weights' addresses.
    std::vector<CallArgument> inputs;
    // Arguments that are neither written nor viewed.
    std::vector<int> copyable;

    std::mutex compiling;
    ProgramRef program;
    std::mutex placing;
    std::vector<CallArgument> placed;
    std::atomic<bool> is_ready = false;
  };
  class Attempt;

  Model(SavedFile file, const Options& options,
        std::shared_ptr<ProgramCache> programs);
  absl::Status AddEntry(const SavedVariant& variant);
  absl::Status MakeReady(size_t variant, Host& host);
  void NoteMiss(size_t variant, const absl::Status& miss) const;

  const SavedFile file_;
  const int64_t max_elements_;
  const std::shared_ptr<ProgramCache> programs_;
  const ArgumentMatcher matcher_;
  DeviceWeights device_weights_;
  std::deque<Entry> entries_;  // By variant.
};

}  // namespace sirocco
