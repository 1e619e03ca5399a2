#include "runtime/traced_function.h"

#include <algorithm>
#include <ranges>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "runtime/profile/profiler.h"
#include "symbolic/contexts.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

using VariantSpan = absl::Span<const std::shared_ptr<const Variant>>;

std::string KeyOf(absl::Span<const Context> contexts) {
  std::string key;
  for (const Context& context : contexts) {
    absl::StrAppend(&key, context.type->name, "(", ToString(context.value),
                    ")");
  }
  return key;
}

// The oldest that fits wins, so a static variant beats a symbolic one.
bool Choose(Frame& frame, VariantSpan variants, const std::string& contexts) {
  return std::ranges::any_of(variants, [&](const auto& variant) {
    return variant->contexts == contexts && frame.Choose(*variant);
  });
}

// Also binds the frame's symbols.
absl::StatusOr<std::shared_ptr<const CallForm>> FormFor(Frame& frame,
                                                        VariantSpan variants) {
  if (frame.depth() > 0) return frame.variant()->form;
  const CallForm* previous = nullptr;
  for (const auto& variant : std::views::reverse(variants)) {
    if (frame.Bind(*variant->form)) return variant->form;
    if (previous == nullptr && variant->form->Resembles(frame.arguments())) {
      previous = variant->form.get();
    }
  }
  SIROCCO_ASSIGN_OR_RETURN(auto form,
                           CallForm::Of(frame.arguments(), previous));
  if (frame.Bind(*form)) return form;
  // Such as a GPU's tensor at an odd address.
  std::vector<int64_t> symbols(form->symbols().size());
  return form->signature().Bind(frame.arguments(), absl::MakeSpan(symbols));
}

int64_t LastUse(const std::shared_ptr<const Variant>& variant) {
  return variant->last_used;
}

std::string ToText(const SizeGuard& guard) {
  const char* const relation = guard.relation == Requirement::kEqual
                                   ? (guard.holds ? " == " : " != ")
                                   : (guard.holds ? " <= " : " > ");
  return absl::StrCat(guard.lhs.ToString(), relation, guard.rhs.ToString());
}

// Why the frame cannot go on with the variant that it is on, or else with the
// one that was used last.
std::string ExplainMiss(const Frame& frame, VariantSpan variants,
                        const std::string& contexts) {
  const Variant& variant =
      frame.depth() > 0 ? *frame.variant()
                        : **std::ranges::max_element(variants, {}, LastUse);
  if (variant.contexts != contexts) {
    return absl::StrCat("the contexts were [", variant.contexts, "] and are [",
                        contexts, "]");
  }
  std::vector<int64_t> symbols(variant.form->symbols().size());
  const absl::Status fit = variant.form->signature().Bind(
      frame.arguments(), absl::MakeSpan(symbols));
  if (!fit.ok()) return std::string(fit.message());
  const Piece& piece = *variant.pieces[frame.depth()];
  if (piece.value_read != frame.value_read()) {
    return "a value that the body reads has changed";
  }
  for (const SizeGuard& guard : piece.size_guards) {
    if (!guard.Passes(symbols)) return ToText(guard) + " no longer holds";
  }
  for (const auto& [weight, version] : piece.weight_guards) {
    if (weight->version == version) continue;
    return absl::StrCat("the weight '", weight->name,
                        "' was dropped, or has another type");
  }
  return "a tensor that the body writes overlaps another";
}

}  // namespace

absl::Status TracedFunction::Call(absl::Span<const CallArgument> arguments,
                                  absl::Span<const Context> contexts,
                                  RetainingHost& host) {
  const std::string key = KeyOf(contexts);
  VariantsRef variants = Snapshot();
  Frame frame(arguments, host);
  do {
    if (!Choose(frame, *variants, key)) {
      SIROCCO_ASSIGN_OR_RETURN(variants, Extend(frame, contexts));
    }
    SIROCCO_RETURN_IF_ERROR(frame.Advance());
  } while (frame.depth() < frame.variant()->pieces.size());
  // Calls that keep to one variant write nothing here.
  std::atomic<int64_t>& last_used = frame.variant()->last_used;
  if (last_used != clock_) last_used = ++clock_;
  return absl::OkStatus();
}

TracedFunction::VariantsRef TracedFunction::Snapshot() const {
  const std::scoped_lock lock(variants_mutex_);
  return variants_;
}

TracedFunction::VariantsRef TracedFunction::Publish(Variants variants) {
  VariantsRef fresh = std::make_shared<Variants>(std::move(variants));
  VariantsRef stale = fresh;  // Destroyed after the lock is let go.
  const std::scoped_lock lock(variants_mutex_);
  variants_.swap(stale);
  return fresh;
}

absl::StatusOr<TracedFunction::VariantsRef> TracedFunction::Extend(
    Frame& frame, absl::Span<const Context> contexts) {
  if (recorder_ == std::this_thread::get_id()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "'", function_.name, "' was called while it was being recorded"));
  }
  const std::scoped_lock lock(recording_mutex_);
  VariantsRef variants = Snapshot();
  if (Choose(frame, *variants, KeyOf(contexts))) return variants;
  recorder_ = std::this_thread::get_id();
  const absl::Cleanup done = [this] { recorder_ = std::thread::id(); };
  const Profiler& profiler = programs_->runtime().profiler();
  if (profiler.has_timelines() && !variants->empty()) {
    profiler.AddInstant(
        {kGuardMissKind,
         function_.name,
         {{"reason", ExplainMiss(frame, *variants, KeyOf(contexts))}}});
  }
  const int64_t start = Now();
  absl::StatusOr<VariantsRef> extended = Record(frame, contexts, *variants);
  profiler.AddSpan({kRecordingKind, function_.name}, start);
  return extended;
}

absl::StatusOr<TracedFunction::VariantsRef> TracedFunction::Record(
    Frame& frame, absl::Span<const Context> contexts, Variants variants) {
  auto variant = std::make_shared<Variant>();
  variant->contexts = KeyOf(contexts);
  SIROCCO_ASSIGN_OR_RETURN(variant->form, FormFor(frame, variants));
  const Piece* first =
      frame.depth() > 0 ? frame.variant()->pieces[0].get() : nullptr;
  ++recording_count_;
  Tracer tracer(*programs_, frame, *variant);
  absl::Status status = tracer.Trace(function_, contexts);
  if (tracer.has_diverged()) {
    // The body no longer does what these recorded.
    std::erase_if(variants, [&](const auto& stale) {
      return stale->pieces[0].get() == first;
    });
    Publish(std::move(variants));
    return status;
  }
  SIROCCO_RETURN_IF_ERROR(status);
  if (variants.size() >= max_variants_) {
    variants.erase(std::ranges::min_element(variants, {}, LastUse));
  }
  variant->last_used = ++clock_;
  variants.push_back(std::move(variant));
  return Publish(std::move(variants));
}

std::string TracedFunction::ToString() const {
  const VariantsRef variants = Snapshot();
  std::string text;
  if (variants->empty()) return text;
  const auto latest = std::ranges::max_element(*variants, {}, LastUse);
  for (const auto& piece : (*latest)->pieces) {
    text += sirocco::ToString(piece->program->graph());
  }
  return text;
}

}  // namespace sirocco
