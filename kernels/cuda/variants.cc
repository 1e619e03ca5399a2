#include "kernels/cuda/variants.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/tuning.h"

namespace sirocco {
namespace {

using Reach = CudaAssumptions::Reach;

// The counts up to `max` that no earlier range holds.
struct CountRange {
  int64_t typical;
  int64_t max;
};

size_t RangeOf(absl::Span<const CountRange> ranges, int64_t count) {
  return std::find_if(ranges.begin(), ranges.end() - 1,
                      [&](CountRange range) { return count <= range.max; }) -
         ranges.begin();
}

// The hint lies well inside its range, so that nearby sizes share a variant.
std::vector<CountRange> OuterRanges(const Expr& count) {
  const int64_t hint =
      std::clamp<int64_t>(count.Hint(), 1, CudaTuning::kLargestClass);
  if (count.constant())
    return {{std::max<int64_t>(count.Hint(), 1), SizeClass::kUnbounded}};
  std::vector<CountRange> ranges;
  for (int64_t typical = hint / CudaTuning::kCoarseClass; typical > 0;
       typical /= CudaTuning::kCoarseClass) {
    ranges.insert(ranges.begin(), {typical, typical * 4});
  }
  for (int64_t typical = hint;
       typical < CudaTuning::kLargestClass * CudaTuning::kCoarseClass;
       typical *= CudaTuning::kCoarseClass) {
    ranges.push_back({typical, typical * 4});
  }
  return ranges;
}

std::vector<CountRange> InnerRanges(const Expr& count) {
  if (count.constant()) return {{count.Hint(), count.Hint()}};
  std::vector<CountRange> ranges = {{0, 0}};
  int64_t max = CudaTuning::kShortestRowClass;
  for (; max <= CudaTuning::kLongestRowClass; max *= 2) {
    ranges.push_back({max, max});
  }
  for (max *= 4; max < CudaTuning::kLargestClass;
       max *= CudaTuning::kCoarseClass) {
    ranges.push_back({max / 2, max});
  }
  ranges.push_back({CudaTuning::kLargestClass, SizeClass::kUnbounded});
  return ranges;
}

struct Choice {
  std::shared_ptr<const CudaVariant> variant;
  int first_function = 0;
};

// The variants under one set of assumptions.
struct Tier {
  CudaAssumptions assumptions;
  std::vector<Choice> by_class;  // By outer range, then by inner.
};

class VariantTable {
 public:
  VariantTable(const Kernel& kernel, const CudaMachine& machine)
      : kernel_(std::make_shared<const Kernel>(kernel)),
        machine_(machine),
        outer_(kernel.OuterCount()),
        inner_(kernel.InnerCount()),
        outer_ranges_(OuterRanges(outer_)),
        inner_ranges_(InnerRanges(inner_)) {}

  const Tier& AddTier(Reach reach, CudaStrategy& strategy,
                      const std::string& name, CudaSchedule& schedule) {
    Tier tier = {CudaAssumptions(kernel_, reach)};
    tier.assumptions.AssumeInt32Indices();
    const VariantChooser choose = strategy(kernel_, machine_, tier.assumptions);
    for (const CountRange& outer : outer_ranges_) {
      for (const CountRange& inner : inner_ranges_) {
        CudaVariant variant = choose({outer.typical, inner.typical, inner.max});
        const auto same = absl::c_find_if(tier.by_class, [&](const Choice& c) {
          return c.variant->label == variant.label;
        });
        tier.by_class.push_back(
            same != tier.by_class.end()
                ? *same
                : Add(std::move(variant), tier.assumptions, name, schedule));
      }
    }
    return tiers_.emplace_back(std::move(tier));
  }

  // Marks the variant for the hints, and with `spread` 1 also those for the
  // next fewer and next more rows.
  void MarkLikely(const Tier& tier, int spread, CudaSchedule& schedule) const {
    const auto center =
        static_cast<int64_t>(RangeOf(outer_ranges_, outer_.Hint()));
    for (int64_t outer = std::max<int64_t>(center - spread, 0);
         outer <= center + spread && outer < std::ssize(outer_ranges_);
         ++outer) {
      const Choice& choice = Find(tier, outer, inner_.Hint());
      for (int phase = 0; phase < choice.variant->phases; ++phase) {
        schedule.functions[choice.first_function + phase].is_rare = false;
      }
    }
  }

  CudaLaunchPlan Plan(const CudaLaunchFacts& facts) const {
    // The last tier assumes nothing.
    const Tier& tier = *std::find_if(
        tiers_.begin(), tiers_.end() - 1,
        [&](const Tier& t) { return t.assumptions.HoldFor(facts); });
    const Choice& choice =
        Find(tier, RangeOf(outer_ranges_, SizeAt(outer_, facts.symbols)),
             SizeAt(inner_, facts.symbols));
    const CudaVariant& variant = *choice.variant;
    CudaLaunchPlan plan = variant.plan(facts.symbols);
    int function = choice.first_function;
    for (CudaCommand& command : plan.commands) {
      auto& grid = std::get<CudaGrid>(command);
      grid.function = function++;
      grid.threads = variant.threads;
      for (const Expr& divisor : variant.divisors) {
        LoopFunction::AppendReciprocal(SizeAt(divisor, facts.symbols),
                                       grid.parameters);
      }
    }
    return plan;
  }

 private:
  const Choice& Find(const Tier& tier, size_t outer_range,
                     int64_t inner) const {
    return tier.by_class[(outer_range * inner_ranges_.size()) +
                         RangeOf(inner_ranges_, inner)];
  }

  Choice Add(CudaVariant variant, const CudaAssumptions& assumptions,
             const std::string& prefix, CudaSchedule& schedule) const {
    absl::c_copy(kernel_->extents, std::back_inserter(variant.divisors));
    std::erase_if(variant.divisors, [](const Expr& divisor) {
      return divisor.constant().has_value();
    });
    const Choice choice = {
        std::make_shared<const CudaVariant>(std::move(variant)),
        static_cast<int>(schedule.functions.size())};
    for (int phase = 0; phase < choice.variant->phases; ++phase) {
      std::string name = absl::StrCat(prefix, "_", choice.variant->label);
      if (choice.variant->phases > 1) absl::StrAppend(&name, "_", phase);
      const auto emit = [variant = choice.variant, machine = machine_,
                         assumptions, name, phase](Module& module) {
        LoopFunction function(module, name, *variant->kernel, machine,
                              {.threads = variant->threads,
                               .parameter_count = variant->parameter_count,
                               .index_type = assumptions.index_type(),
                               .resident_blocks = variant->resident_blocks},
                              variant->divisors);
        function.AssumeAlignment(assumptions);
        variant->emit(function, phase);
        return absl::OkStatus();
      };
      schedule.functions.push_back({name, /*is_rare=*/true, emit});
    }
    return choice;
  }

  std::shared_ptr<const Kernel> kernel_;
  CudaMachine machine_;
  Expr outer_;
  Expr inner_;
  std::vector<CountRange> outer_ranges_;
  std::vector<CountRange> inner_ranges_;
  std::vector<Tier> tiers_;
};

}  // namespace

CudaSchedule ScheduleVariants(const Kernel& kernel, const CudaMachine& machine,
                              const std::string& name, CudaStrategy& strategy) {
  CudaSchedule schedule;
  auto table = std::make_shared<VariantTable>(kernel, machine);
  const Tier& even =
      table->AddTier(Reach::kEvenSizes, strategy, name, schedule);
  table->MarkLikely(even, 1, schedule);
  if (even.assumptions.constrains_sizes()) {
    table->MarkLikely(
        table->AddTier(Reach::kUsualMemory, strategy, name + "_odd", schedule),
        0, schedule);
  }
  table->AddTier(Reach::kNothing, strategy, name + "_any", schedule);
  schedule.plan = [table](const CudaLaunchFacts& facts) {
    return table->Plan(facts);
  };
  return schedule;
}

}  // namespace sirocco
