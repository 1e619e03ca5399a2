// The C interface: the disk cache, and the results that programs keep.
#include "runtime/c_api_internal.h"
#include "runtime/disk_cache.h"
#include "runtime/replay.h"
#include "sirocco/c_cache.h"
#include "symbolic/status.h"

using sirocco::DiskCache;
using sirocco::Environment;
using sirocco::c_api::Guarded;

sirocco_status* sirocco_cache_describe(sirocco_writer folder,
                                       sirocco_cache_usage* usage) {
  return Guarded([&]() -> absl::Status {
    const DiskCache cache(Environment::Read());
    SIROCCO_ASSIGN_OR_RETURN(const DiskCache::Usage found, cache.Measure());
    folder.write(folder.context, cache.folder().data(), cache.folder().size());
    *usage = {.entries = found.entries,
              .unusable_entries = found.unusable,
              .bytes = found.bytes,
              .limit_bytes = cache.limit_bytes()};
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_cache_trim(int64_t bytes) {
  return Guarded([&] { return DiskCache(Environment::Read()).Trim(bytes); });
}

sirocco_status* sirocco_program_forget(const sirocco_program* program,
                                       const void* const* addresses,
                                       size_t count) {
  return Guarded([&] {
    sirocco::ForgetFixedInputs(*program->program, {addresses, count});
    return absl::OkStatus();
  });
}
