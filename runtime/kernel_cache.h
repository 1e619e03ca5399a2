// Compiles each distinct kernel once, for as long as some program uses it.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "compiler/plan.h"
#include "runtime/device.h"

namespace sirocco {

// Equal for two kernel steps exactly when they can share machine code.
std::string KernelKey(const Step& step);

class KernelCache {
 public:
  using Code = std::shared_ptr<const DeviceKernel>;
  using Compiler = std::function<absl::StatusOr<Code>(const Step&)>;

  // The code for each step, null for those that are not kernels. Missing
  // kernels compile in parallel. One that another thread is compiling is waited
  // for.
  absl::StatusOr<std::vector<Code>> Get(const Plan& plan,
                                        const Compiler& compile);

 private:
  struct Entry;
  std::shared_ptr<Entry> Find(const std::string& key);

  std::mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<Entry>> entries_;
  size_t sweep_at_ = 64;
};

}  // namespace sirocco
