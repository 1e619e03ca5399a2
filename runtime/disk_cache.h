// A folder of machine code that any number of processes share. Nothing here
// fails: whatever goes wrong is a miss, or an entry that is not kept.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "runtime/environment.h"

namespace sirocco {

struct Kernel;

// A view of the folder. It holds no lock and no descriptor, so it is safe to
// use from many threads, and across a fork.
class DiskCache {
 public:
  using Entry = std::vector<std::string>;
  struct Usage {
    int64_t entries = 0;
    int64_t bytes = 0;
    int64_t unusable = 0;  // Entries that this user cannot read or trust.
  };

  // Holds nothing.
  DiskCache() = default;
  // Touches no file. Entries made by another build of Sirocco are never found.
  explicit DiskCache(const Environment& environment);

  // The same folder, with `facts` as a further part of the key.
  DiskCache For(absl::string_view facts) const;
  // The same, for all that the kernel's code depends on but the machine.
  DiskCache For(const Kernel& kernel, absl::string_view name) const;
  std::optional<Entry> Load() const;
  void Store(const Entry& entry) const;

  const std::string& folder() const { return folder_; }
  int64_t limit_bytes() const { return limit_bytes_; }
  absl::StatusOr<Usage> Measure() const;
  // Removes the oldest entries until `bytes` are left at most. Files of other
  // programs are left alone.
  absl::Status Trim(int64_t bytes) const;

 private:
  bool is_on() const { return limit_bytes_ > 0; }
  std::string Path() const;
  absl::StatusOr<Entry> Read() const;
  absl::Status Write(absl::string_view contents) const;
  void Log(absl::string_view what, const absl::Status& cause) const;

  std::string folder_;
  int64_t limit_bytes_ = 0;
  bool log_ = false;
  std::string key_;
};

}  // namespace sirocco
