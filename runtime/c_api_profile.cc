// The C interface: profiles.
#include <utility>

#include "runtime/c_api_internal.h"
#include "runtime/environment.h"
#include "runtime/profile/profile.h"
#include "sirocco/c_profile.h"
#include "symbolic/status.h"

struct sirocco_profile {
  sirocco::Profile profile;
};

namespace sirocco::c_api {
namespace {

class HostRanges final : public Ranges {
 public:
  HostRanges(const sirocco_ranges& ranges, std::shared_ptr<void> context)
      : ranges_(ranges), context_(std::move(context)) {}

  void* Begin(const std::string& kernel) const override {
    return ranges_.begin(ranges_.context, kernel.c_str());
  }
  void End(void* range) const override { ranges_.end(ranges_.context, range); }

 private:
  sirocco_ranges ranges_;
  std::shared_ptr<void> context_;
};

Label ImportLabel(const sirocco_label& from) {
  Label label{.kind = from.kind, .name = from.name};
  for (const auto& [key, value] : absl::Span(from.details, from.detail_count)) {
    label.details.emplace_back(key, value);
  }
  return label;
}

sirocco_status* WriteProfile(const sirocco_profile& profile,
                             std::string (*format)(const Records&),
                             sirocco_writer output) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(const Records* records, profile.profile.records());
    const std::string text = format(*records);
    output.write(output.context, text.data(), text.size());
    return absl::OkStatus();
  });
}

}  // namespace

extern "C" {

sirocco_status* sirocco_profile_start(sirocco_runtime* runtime,
                                      sirocco_profile** profile) {
  return Guarded([&] {
    *profile = new sirocco_profile{Profile(runtime->runtime)};
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_profile_stop(sirocco_profile* profile) {
  return Guarded([&] { return profile->profile.Stop(); });
}

sirocco_status* sirocco_profile_write_trace(const sirocco_profile* profile,
                                            sirocco_writer output) {
  return WriteProfile(*profile, ToTrace, output);
}

sirocco_status* sirocco_profile_write_table(const sirocco_profile* profile,
                                            sirocco_writer output) {
  return WriteProfile(*profile, ToTable, output);
}

void sirocco_profile_free(sirocco_profile* profile) { delete profile; }

bool sirocco_runtime_is_profiled(const sirocco_runtime* runtime) {
  return runtime->runtime.profiler().has_timelines();
}

int64_t sirocco_profile_now() { return Now(); }

sirocco_status* sirocco_runtime_add_span(sirocco_runtime* runtime,
                                         const sirocco_label* label,
                                         int64_t start) {
  return Guarded([&] {
    runtime->runtime.profiler().AddSpan(ImportLabel(*label), start);
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_runtime_add_instant(sirocco_runtime* runtime,
                                            const sirocco_label* label) {
  return Guarded([&] {
    runtime->runtime.profiler().AddInstant(ImportLabel(*label));
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_runtime_set_ranges(sirocco_runtime* runtime,
                                           const sirocco_ranges* ranges) {
  return Guarded([&] {
    std::shared_ptr<const Ranges> fresh;
    if (ranges != nullptr) {
      fresh = std::make_shared<HostRanges>(*ranges, OwnContext(*ranges));
    }
    runtime->runtime.profiler().Change(
        [&](Watchers& watchers) { watchers.host_ranges = fresh; });
    return absl::OkStatus();
  });
}

bool sirocco_check_is_requested() { return Environment::Read().check; }

}  // extern "C"
}  // namespace sirocco::c_api
