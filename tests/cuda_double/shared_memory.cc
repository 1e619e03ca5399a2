#include "tests/cuda_double/shared_memory.h"

#include <bit>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace sirocco::cuda_double {
namespace {

constexpr uint64_t kSharedBase = uint64_t{1} << 61;
constexpr int kWindowBits = 40;

}  // namespace

uint64_t SharedMemory::AddressOf(size_t index, const SharedArray& array) {
  return kSharedBase + (index << kWindowBits) +
         (uint64_t{1} << (kWindowBits - 1)) + array.alignment;
}

SharedMemory::SharedMemory(const SharedLayout& layout)
    : word_shift_(std::countr_zero(layout.word_bytes)) {
  for (const SharedArray& array : layout.arrays) {
    arrays_.push_back({AddressOf(arrays_.size(), array),
                       std::vector<std::byte>(array.bytes),
                       std::vector<Word>((array.bytes >> word_shift_) + 1)});
  }
}

void SharedMemory::StartBlock() {
  for (Array& array : arrays_) {
    FillWithGarbage(array.data.data(), array.data.size());
  }
  ++phase_;
}

int SharedMemory::Touch(Word& word, AccessKind kind, int thread) const {
  if (word.phase != phase_) word = {.phase = phase_};
  const auto is_other = [thread](int who) {
    return who != kNobody && who != thread;
  };
  if (is_other(word.storer)) return word.storer;
  if (Writes(kind) && is_other(word.loader)) return word.loader;
  if (kind != AccessKind::kAtomic && is_other(word.atomic_updater)) {
    return word.atomic_updater;
  }
  int16_t& role = kind == AccessKind::kStore    ? word.storer
                  : kind == AccessKind::kAtomic ? word.atomic_updater
                                                : word.loader;
  role = is_other(role) ? kSeveral : thread;
  return kNobody;
}

std::byte* SharedMemory::Access(uint64_t address, uint64_t bytes,
                                AccessKind kind, int thread) {
  const uint64_t index = (address - kSharedBase) >> kWindowBits;
  if (index >= arrays_.size()) {
    problem_ = "is out of bounds, far from any shared array";
    return nullptr;
  }
  Array& array = arrays_[index];
  const uint64_t offset = address - array.address;
  if (offset > array.data.size() || bytes > array.data.size() - offset) {
    problem_ = absl::StrFormat(
        "is out of bounds, at offset %d of shared array %d, which has %d bytes",
        static_cast<int64_t>(offset), index, array.data.size());
    return nullptr;
  }
  const uint64_t last = (offset + bytes - 1) >> word_shift_;
  for (uint64_t word = offset >> word_shift_; word <= last; ++word) {
    const int rival = Touch(array.words[word], kind, thread);
    if (rival == kNobody) continue;
    problem_ = absl::StrFormat(
        "races with %s at offset %d of shared array %d: no barrier lies "
        "between them",
        rival == kSeveral ? "other threads" : absl::StrCat("thread ", rival),
        word << word_shift_, index);
    return nullptr;
  }
  return &array.data[offset];
}

}  // namespace sirocco::cuda_double
