// Profiles, which show where a runtime's time goes, and reports of what was
// compiled. The conventions of c_api.h hold here. Any text may hold any bytes.
#pragma once

#include "sirocco/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

// Profiles.

typedef struct sirocco_profile sirocco_profile;

// Until it stops, the profile records what the runtime and its programs do on
// any thread. Several may be on at once, and one may outlive its runtime.
sirocco_status* sirocco_profile_start(sirocco_runtime* runtime,
                                      sirocco_profile** profile);
// Waits for the GPU work that was recorded. A second stop does nothing.
sirocco_status* sirocco_profile_stop(sirocco_profile* profile);
// These two need a profile that has stopped. The trace is JSON, which Perfetto
// and chrome://tracing open.
sirocco_status* sirocco_profile_write_trace(const sirocco_profile* profile,
                                            sirocco_writer output);
sirocco_status* sirocco_profile_write_table(const sirocco_profile* profile,
                                            sirocco_writer output);
// Accepts null, and a profile that is still on.
void sirocco_profile_free(sirocco_profile* profile);

// A host's own spans and instants, on the calling thread.

typedef struct sirocco_detail {
  const char* key;
  const char* value;
} sirocco_detail;

typedef struct sirocco_label {
  // Any word. The table knows "recording", and "guard miss" with the detail
  // "reason".
  const char* kind;
  const char* name;
  const sirocco_detail* details;
  size_t detail_count;
} sirocco_label;

// Whether any profile is on. If none is, adding does nothing.
bool sirocco_runtime_is_profiled(const sirocco_runtime* runtime);
// The clock of profiles: CLOCK_MONOTONIC, in nanoseconds.
int64_t sirocco_profile_now(void);
// The span runs from `start` until now.
sirocco_status* sirocco_runtime_add_span(sirocco_runtime* runtime,
                                         const sirocco_label* label,
                                         int64_t start);
sirocco_status* sirocco_runtime_add_instant(sirocco_runtime* runtime,
                                            const sirocco_label* label);

// Ranges, which show each kernel to another profiler.

// `begin` and `end` are called on the thread that made the call, around each
// kernel's run on the CPU or its launch on a GPU. `end` gets what `begin` gave.
// `destroy` is as in sirocco_listener.
typedef struct sirocco_ranges {
  void* context;
  void* (*begin)(void* context, const char* kernel);
  void (*end)(void* context, void* range);
  void (*destroy)(void* context);
} sirocco_ranges;

// Replaces those set before; null removes them. A call that is under way keeps
// the ones that it started with.
sirocco_status* sirocco_runtime_set_ranges(sirocco_runtime* runtime,
                                           const sirocco_ranges* ranges);

// Whether SIROCCO_CHECK asks hosts to compare each call with their own code.
bool sirocco_check_is_requested(void);

// Reports and pictures of what sirocco_explain gave.

// Why something was left to the host. Text may be null.
typedef struct sirocco_remark {
  // An item of some graph's `host_calls`, or null for a break.
  const char* host_call;
  const char* reason;  // A break's also says where it is.
  const char* advice;  // What the user can do about it.
} sirocco_remark;

typedef struct sirocco_report {
  const sirocco_explanation* const* graphs;
  size_t graph_count;
  const sirocco_remark* remarks;
  size_t remark_count;
} sirocco_report;

// Writes totals, each break and host call, and the kernels by layer.
sirocco_status* sirocco_report_write_text(const sirocco_report* report,
                                          sirocco_writer output);
// Writes the graphs for Graphviz, with a box for each fused group. Layers that
// repeat are drawn once.
sirocco_status* sirocco_report_write_dot(const sirocco_report* report,
                                         sirocco_writer output);

#ifdef __cplusplus
}  // extern "C"
#endif
