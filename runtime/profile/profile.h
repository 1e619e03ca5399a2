// Records a runtime's work, from its making until it stops.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "runtime/profile/profiler.h"
#include "runtime/program.h"

namespace sirocco {

class Profile {
 public:
  explicit Profile(Runtime runtime);
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile() { Detach(); }

  // Waits for the GPU work that was recorded.
  absl::Status Stop();
  // Fails unless it has stopped.
  absl::StatusOr<const Records*> records() const;

 private:
  void Detach();

  Runtime runtime_;
  std::shared_ptr<Timeline> timeline_ = std::make_shared<Timeline>();
  int64_t listener_;
};

}  // namespace sirocco
