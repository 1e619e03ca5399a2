// Sirocco's C interface for what is kept to save work: the disk cache that the
// environment names, and what a program has worked out from its fixed inputs.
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

// Ends the promise of sirocco_builder_fix_input for the tensors whose first
// elements were at these addresses, and frees what the program kept of them.
// Call it before their memory takes other values. Calls that are running go on.
sirocco_status* sirocco_program_forget(const sirocco_program* program,
                                       const void* const* addresses,
                                       size_t count);

#ifdef __cplusplus
}  // extern "C"
#endif
