#include "runtime/profile/watched_call.h"

#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/strings/str_join.h"

namespace sirocco {
namespace {

// The distinct texts that the origins give, one to a line.
std::string Distinct(const Step& step,
                     absl::FunctionRef<std::string(const Origin&)> text_of) {
  std::vector<std::string> texts;
  for (const OriginRef& origin : step.origins) {
    std::string text = text_of(*origin);
    if (text.empty() || std::ranges::find(texts, text) != texts.end()) continue;
    texts.push_back(std::move(text));
  }
  return absl::StrJoin(texts, "\n");
}

const char* KindOf(const Step& step) {
  if (step.kind == Step::kHostCall) return kHostCallKind;
  return step.kind == Step::kTransfer ? kTransferKind : kValueGuardKind;
}

Label Describe(const Step& step, absl::Span<const int64_t> symbols) {
  const Origin& origin = MainOrigin(step);
  Label label{
      .details = {{"layer", origin.layer}, {"source", SourceLine(origin)}}};
  if (step.kind != Step::kKernel) {
    label.kind = KindOf(step);
    label.name = step.kind == Step::kHostCall ? step.host_name : label.kind;
    return label;
  }
  std::vector<int64_t> own;
  own.reserve(step.symbols.size());
  for (const Expr& symbol : step.symbols) {
    own.push_back(symbol.Evaluate(symbols).value_or(0));
  }
  label.kind = kKernelKind;
  label.name = KernelName(step);
  label.details.emplace_back("fused", Distinct(step, &Origin::ToString));
  label.work = WorkOf(step.kernel, own);
  label.device = step.device;
  return label;
}

const std::vector<LabelRef>& LabelsOf(const Plan& plan,
                                      const BoundPlan& bound) {
  std::call_once(bound.labelled, [&] {
    std::vector<LabelRef> labels;
    labels.reserve(plan.steps.size());
    for (const Step& step : plan.steps) {
      labels.push_back(std::make_shared<Label>(Describe(step, bound.symbols)));
    }
    bound.labels = std::move(labels);
  });
  return bound.labels;
}

}  // namespace

WatchedCall::WatchedCall(const Profiler& profiler, const Plan& plan,
                         const BoundPlan& bound)
    : watchers_(profiler.watchers()),
      plan_(plan),
      labels_(LabelsOf(plan, bound)),
      thread_(gettid()) {}

absl::Status WatchedCall::Run(const std::string& name,
                              absl::FunctionRef<absl::Status()> call) {
  const int64_t start = Now();
  absl::Status status = call();
  const TimeSpan interval{start, Now()};
  Label label{.kind = kCallKind, .name = name};
  if (!status.ok()) label.details.emplace_back("failed", status.message());
  records_.push_back({std::make_shared<Label>(std::move(label)), Record::kSpan,
                      thread_, interval});
  for (const auto& timeline : watchers_->timelines) {
    timeline->Add(records_, queued_);
  }
  return status;
}

absl::Status WatchedCall::RunSegment(const Stage& stage, DeviceCall& device,
                                     absl::Span<void* const> pointers) {
  stage_ = &stage;
  launch_ = 0;
  return device.RunObserved(*stage.segment, pointers, *this);
}

absl::Status WatchedCall::RunStep(const Stage& stage,
                                  absl::FunctionRef<absl::Status()> run) {
  const int64_t start = Now();
  absl::Status status = run();
  records_.push_back({labels_[stage.step - plan_.steps.data()], Record::kSpan,
                      thread_, TimeSpan{start, Now()}});
  return status;
}

void WatchedCall::Begin() {
  const std::string& name = launch_label()->name;
  if (watchers_->host_ranges) host_range_ = watchers_->host_ranges->Begin(name);
  if (watchers_->nvtx_ranges) watchers_->nvtx_ranges->Begin(name);
  start_ = Now();
}

void WatchedCall::End() {
  const TimeSpan interval{start_, Now()};
  if (watchers_->nvtx_ranges) watchers_->nvtx_ranges->End(nullptr);
  if (watchers_->host_ranges) watchers_->host_ranges->End(host_range_);
  const bool has_run = launch_label()->device.kind == DeviceId::kCpu;
  records_.push_back({launch_label(), has_run ? Record::kSpan : Record::kLaunch,
                      thread_, interval});
  ++launch_;
}

void WatchedCall::AddHelper(int64_t thread, TimeSpan interval) {
  records_.push_back({launch_label(), Record::kHelp, thread, interval});
}

void WatchedCall::SetTimes(std::shared_ptr<LaunchTimes> times) {
  QueuedLaunches queued{.times = std::move(times)};
  for (const int step : stage_->launched_steps) {
    queued.labels.push_back(labels_[step]);
  }
  queued_.push_back(std::move(queued));
}

}  // namespace sirocco
