// Sirocco's C interface for the disk cache that the environment names.
//
// The conventions and the compatibility rule of c_api.h hold here too.
#pragma once

#include "sirocco/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sirocco_cache_usage {
  int64_t entries;
  int64_t unusable_entries;  // Those that this user cannot read or trust.
  int64_t bytes;
  int64_t limit_bytes;  // 0 if the cache is off.
} sirocco_cache_usage;

// Writes the folder's path, or nothing if the environment names none.
sirocco_status* sirocco_cache_describe(sirocco_writer folder,
                                       sirocco_cache_usage* usage);
// Removes the entries that were used longest ago, until at most `bytes` remain.
sirocco_status* sirocco_cache_trim(int64_t bytes);

#ifdef __cplusplus
}  // extern "C"
#endif
