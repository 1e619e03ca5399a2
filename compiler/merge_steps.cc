#include <algorithm>

#include "compiler/fusion_support.h"
#include "compiler/merge_kernels.h"
#include "compiler/passes.h"

namespace sirocco {
namespace {

// How far back a step looks for its producers, which keeps the pass linear.
constexpr int kWindow = 512;

class Merger {
 public:
  Merger(Plan& plan, const Targets& targets)
      : targets_(targets), plan_(plan), readers_(plan_.buffers.size()) {
    for (const Step& step : plan_.steps) CountReads(step, 1);
    // A store that nothing reads is there for its checks, and must stay.
    for (int& readers : readers_) readers = std::max(readers, 1);
  }

  bool Run(const std::vector<StepFootprint>& footprints) {
    const size_t count = plan_.steps.size();
    auto footprint = footprints.begin();
    for (Step& step : std::exchange(plan_.steps, {})) {
      footprints_.push_back(*footprint++);
      plan_.steps.push_back(std::move(step));
      std::optional<int> position = static_cast<int>(plan_.steps.size()) - 1;
      while (position) position = MergeWithAProducer(*position);
    }
    return plan_.steps.size() != count;
  }

 private:
  void CountReads(const Step& step, int sign) {
    for (const int buffer : step.Reads()) readers_[buffer] += sign;
  }

  // Whether step `moved` may pass every step between `first` and `second`.
  bool MayCross(int moved, int first, int second) const {
    return std::none_of(footprints_.begin() + first + 1,
                        footprints_.begin() + second,
                        [&](const StepFootprint& other) {
                          return footprints_[moved].MustStayInOrderWith(other);
                        });
  }

  // Gives the merged step's position.
  std::optional<int> MergeWithAProducer(int second) {
    if (plan_.steps[second].kind != Step::kKernel) return std::nullopt;
    for (int first = second - 1; first >= std::max(second - kWindow, 0);
         --first) {
      if (!footprints_[second].ReadsFrom(footprints_[first])) continue;
      const bool rises = MayCross(second, first, second);
      if (!rises && !MayCross(first, first, second)) continue;
      if (!Merge(first, second)) continue;
      if (rises) {
        std::swap(plan_.steps[first], plan_.steps[second]);
      }
      const int gone = rises ? second : first;
      const int position = rises ? first : second - 1;
      plan_.steps.erase(plan_.steps.begin() + gone);
      footprints_.erase(footprints_.begin() + gone);
      footprints_[position] = StepFootprint(plan_, plan_.steps[position]);
      return position;
    }
    return std::nullopt;
  }

  // Whether `second` reads memory that `first` writes under another name.
  bool ReadsThroughAlias(const Step& first, const Step& second) const {
    const std::vector<int> reads = second.Reads();
    return std::ranges::any_of(first.Writes(), [&](int written) {
      return std::ranges::any_of(reads, [&](int read) {
        return read != written &&
               plan_.buffers[read].alias == plan_.buffers[written].alias;
      });
    });
  }

  // Leaves the merged step at `second`.
  bool Merge(int first, int second) {
    const Step& producer = plan_.steps[first];
    Step& consumer = plan_.steps[second];
    const StepFootprint& a = footprints_[first];
    const StepFootprint& b = footprints_[second];
    if (producer.kind != Step::kKernel ||
        ((a.may_fail || b.may_fail) && (a.writes_input || b.writes_input)) ||
        ReadsThroughAlias(producer, consumer)) {
      return false;
    }
    // Stores that only the consumer needed are gone once it is inside.
    CountReads(consumer, -1);
    const auto is_needed = [&](int buffer) {
      return readers_[buffer] > 0 ||
             plan_.buffers[buffer].home != Buffer::kArena;
    };
    std::optional<Kernel> merged =
        MergeKernels(plan_, *targets_.at(consumer.device), producer.kernel,
                     consumer.kernel, is_needed);
    if (merged) {
      CountReads(producer, -1);
      consumer.kernel = std::move(*merged);
      PrependOrigins(producer, consumer);
    }
    CountReads(consumer, 1);
    return merged.has_value();
  }

  const Targets& targets_;
  Plan& plan_;
  std::vector<int> readers_;  // How many steps read each buffer.
  std::vector<StepFootprint> footprints_;
};

}  // namespace

absl::StatusOr<bool> MergeSteps(PassRun& run) {
  SIROCCO_ASSIGN_OR_RETURN(const auto* targets, run.Get<Targets>(kTargets));
  SIROCCO_ASSIGN_OR_RETURN(const auto* footprints,
                           run.Get<std::vector<StepFootprint>>(kFootprints));
  return Merger(*run.compilation().plan, *targets).Run(*footprints);
}

}  // namespace sirocco
