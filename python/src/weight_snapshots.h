// Spares a captured call from checking and describing weights that are as they
// were. Asking torch takes some 150 ns for each, and ten times that once the
// last call has swept the caches.
//
// All that a check or a description reads of a tensor lies in four blocks of
// memory: its Python object, its TensorImpl, its StorageImpl and its
// AutogradMeta. A snapshot copies their bytes, without interpreting them. Any
// difference, even in a reference count, sends the call back to torch.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <optional>
#include <vector>

#include "absl/types/span.h"
#include "sirocco/c_api.h"

namespace sirocco::python {

namespace nb = nanobind;

class Runtime;

// Which word of each block points to the next.
struct TensorLinks {
  // Nothing if this torch links its blocks in some other way. `torch` is the
  // module sirocco._torch.
  static std::optional<TensorLinks> Find(nb::handle torch);

  size_t impl;
  size_t storage;
  size_t autograd;
  // The vtable of an AutogradMeta that is not a view's, which asks its base.
  const void* plain_autograd;
};

// It holds no references, and needs the GIL.
class WeightSnapshots {
 public:
  // The inputs at `positions` are tensors that have just passed their check.
  void Take(const Runtime& runtime, absl::Span<const nb::object> inputs,
            absl::Span<const size_t> positions);
  void Clear() { is_taken_ = false; }
  // Whether `inputs` has the same tensors there, and they are unchanged.
  bool Hold(absl::Span<const nb::object> inputs) const;

  // What Runtime::Describe gave, or null. It is as fresh as the last Hold.
  const DLTensor* Find(size_t position, nb::handle tensor) const {
    return is_taken_ && position < tensors_.size() &&
                   tensors_[position] == tensor.ptr()
               ? &descriptions_[position]
               : nullptr;
  }

 private:
  bool Add(const TensorLinks& links, PyObject* tensor,
           const DLTensor& description);

  bool is_taken_ = false;
  std::vector<const PyObject*> tensors_;  // By position, or null.
  std::vector<DLTensor> descriptions_;
  // Each follows the one that points to it, and so is alive if that is
  // unchanged.
  std::vector<absl::Span<void* const>> blocks_;
  std::vector<void*> copies_;  // End to end.
};

}  // namespace sirocco::python
