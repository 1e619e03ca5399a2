// C function pointers into a Driver and a CublasLt.
#pragma once

#include "absl/strings/string_view.h"
#include "tests/cuda_double/cublas_lt.h"
#include "tests/cuda_double/driver.h"

namespace sirocco::cuda_double {

// A C function cannot hold an object, so each exists once for each of a few
// slots. This takes a slot for as long as it lives.
class Exports {
 public:
  Exports(Driver& driver, CublasLt& cublas_lt);
  Exports(const Exports&) = delete;
  Exports& operator=(const Exports&) = delete;
  ~Exports();

  // False if every slot was taken.
  bool has_slot() const { return slot_ >= 0; }
  // These need a slot. Null if the library does not export `name`.
  void* FindInDriver(absl::string_view name) const;
  void* FindInCublasLt(absl::string_view name) const;

 private:
  int slot_ = -1;
};

}  // namespace sirocco::cuda_double
