// Records one call of a program, for those who watched when it began.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "runtime/bound_plan.h"
#include "runtime/profile/profiler.h"

namespace sirocco {

class WatchedCall final : private LaunchObserver {
 public:
  WatchedCall(const Profiler& profiler, const Plan& plan,
              const BoundPlan& bound);

  // `call` runs the stages, each through one of the next two methods.
  absl::Status Run(const std::string& name,
                   absl::FunctionRef<absl::Status()> call);
  absl::Status RunSegment(const Stage& stage, DeviceCall& device,
                          absl::Span<void* const> pointers);
  // Any step but a kernel.
  absl::Status RunStep(const Stage& stage,
                       absl::FunctionRef<absl::Status()> run);

 private:
  void Begin() override;
  void End() override;
  void AddHelper(int64_t thread, TimeSpan interval) override;
  bool wants_times() const override { return !watchers_->timelines.empty(); }
  void SetTimes(std::shared_ptr<LaunchTimes> times) override;

  const LabelRef& launch_label() const {
    return labels_[stage_->launched_steps[launch_]];
  }

  const std::shared_ptr<const Watchers> watchers_;
  const Plan& plan_;
  const std::vector<LabelRef>& labels_;  // By step.
  const int64_t thread_;
  std::vector<Record> records_;
  std::vector<QueuedLaunches> queued_;

  // Of the launch under way.
  const Stage* stage_ = nullptr;
  size_t launch_ = 0;
  int64_t start_ = 0;
  void* host_range_ = nullptr;
};

}  // namespace sirocco
