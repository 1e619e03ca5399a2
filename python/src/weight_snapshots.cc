#include "python/src/weight_snapshots.h"

#include <malloc.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "python/src/runtime.h"

namespace sirocco::python {
namespace {

using Words = absl::Span<void* const>;

Words Allocation(void* start) {
  return {static_cast<void**>(start),
          malloc_usable_size(start) / sizeof(void*)};
}

Words ObjectWords(PyObject* object) {
  return {reinterpret_cast<void**>(object),
          Py_TYPE(object)->tp_basicsize / sizeof(void*)};
}

std::optional<size_t> FindWord(Words words, nb::handle address) {
  const auto* found = std::ranges::find(
      words, reinterpret_cast<void*>(nb::cast<uintptr_t>(address)));
  if (found == words.end()) return std::nullopt;
  return found - words.begin();
}

bool Contains(Words words, const void* address) {
  return address >= words.begin() && address < words.end();
}

void Prefetch(Words words) {
  constexpr size_t kWordsPerLine = 8;
  for (size_t i = 0; i < words.size(); i += kWordsPerLine) {
    __builtin_prefetch(&words[i]);
  }
  __builtin_prefetch(&words.back());
}

}  // namespace

std::optional<TensorLinks> TensorLinks::Find(nb::handle torch) {
  const nb::tuple sample(torch.attr("sample_tensor")());
  const nb::object tensor = sample[0];
  const auto impl = FindWord(ObjectWords(tensor.ptr()), sample[1]);
  if (!impl) return std::nullopt;
  const Words words = Allocation(ObjectWords(tensor.ptr())[*impl]);
  const auto storage = FindWord(words, sample[2]);
  if (!storage || *storage + 1 == words.size()) return std::nullopt;
  // A tensor gets its AutogradMeta when it first needs one.
  const size_t autograd = *storage + 1;
  if (words[autograd] != nullptr) return std::nullopt;
  sample[3]();
  if (words[autograd] == nullptr) return std::nullopt;
  return TensorLinks{*impl, *storage, autograd, Allocation(words[autograd])[0]};
}

void WeightSnapshots::Take(const Runtime& runtime,
                           absl::Span<const nb::object> inputs,
                           absl::Span<const size_t> positions) {
  is_taken_ = false;
  if (!runtime.links()) return;
  tensors_.assign(inputs.size(), nullptr);
  descriptions_.resize(inputs.size());
  blocks_.clear();
  copies_.clear();
  for (const size_t position : positions) {
    PyObject* tensor = inputs[position].ptr();
    try {
      // This comes first, since it unshares a storage that is copied on write.
      runtime.Describe(tensor, descriptions_[position]);
    } catch (const nb::python_error&) {
      return;  // DLPack lacks its dtype, so only host calls can be using it.
    }
    if (!Add(*runtime.links(), tensor, descriptions_[position])) return;
    tensors_[position] = tensor;
  }
  is_taken_ = true;
}

bool WeightSnapshots::Add(const TensorLinks& links, PyObject* tensor,
                          const DLTensor& description) {
  const auto add = [&](Words words) {
    blocks_.push_back(words);
    copies_.insert(copies_.end(), words.begin(), words.end());
  };
  const Words object = ObjectWords(tensor);
  const Words impl = Allocation(object[links.impl]);
  // Sizes and strides of many axes have a block of their own.
  if (description.ndim > 0 && !(Contains(impl, description.shape) &&
                                Contains(impl, description.strides))) {
    return false;
  }
  add(object.subspan(1, links.impl));  // From its type on.
  add(impl);
  add(Allocation(impl[links.storage]));
  if (impl[links.autograd] == nullptr) return true;
  const Words autograd = Allocation(impl[links.autograd]);
  add(autograd);
  return autograd[0] == links.plain_autograd;
}

bool WeightSnapshots::Hold(absl::Span<const nb::object> inputs) const {
  if (!is_taken_) return false;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    if (tensors_[i] != nullptr && tensors_[i] != inputs[i].ptr()) return false;
  }
  constexpr size_t kBlocksAhead = 24;
  void* const* copy = copies_.data();
  for (size_t i = 0; i < blocks_.size(); ++i) {
    if (i + kBlocksAhead < blocks_.size()) Prefetch(blocks_[i + kBlocksAhead]);
    const Words block = blocks_[i];
    if (std::memcmp(block.data(), copy, block.size() * sizeof(void*)) != 0)
      return false;
    copy += block.size();
  }
  return true;
}

}  // namespace sirocco::python
