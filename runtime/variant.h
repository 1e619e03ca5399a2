// What one run of a traced function's body recorded, and how a call replays it.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "runtime/call_form.h"
#include "runtime/host.h"
#include "runtime/program_cache.h"

namespace sirocco {

// A host whose tensors can be kept from one program to the next.
class RetainingHost : public Host {
 public:
  // Takes a reference for Release to drop.
  virtual void Retain(void* owner) = 0;
};

// A TensorRef that owns its shape and strides.
class HeldTensor {
 public:
  explicit HeldTensor(const TensorRef& tensor);
  HeldTensor(HeldTensor&&) = default;
  HeldTensor& operator=(HeldTensor&&) = default;

  const TensorRef& ref() const { return ref_; }

 private:
  std::vector<int64_t> sizes_;
  TensorRef ref_;
};

struct Weight {
  Weight(std::string weight_name, const TensorRef& first)
      : name(std::move(weight_name)), tensor(first) {}
  void Set(const TensorRef& replacement);

  std::string name;
  HeldTensor tensor;
  // Changes with the tensor's type, and when the host drops the weight.
  std::atomic<int64_t> version = 0;
};

struct SizeGuard {
  bool Passes(absl::Span<const int64_t> symbols) const;
  friend bool operator==(const SizeGuard&, const SizeGuard&) = default;
  template <typename H>
  friend H AbslHashValue(H state, const SizeGuard& guard) {
    return H::combine(std::move(state), guard.lhs, guard.rhs);
  }

  Requirement::Relation relation = Requirement::kEqual;
  Expr lhs;
  Expr rhs;
  bool holds = true;
};

struct WeightGuard {
  friend bool operator==(const WeightGuard&, const WeightGuard&) = default;

  std::shared_ptr<const Weight> weight;
  int64_t version = 0;
};

// Where a call finds a tensor.
struct Source {
  friend bool operator==(const Source&, const Source&) = default;

  enum Kind : uint8_t { kArgument, kWeight, kKept };
  Kind kind = kArgument;
  int index = 0;                   // Among the arguments, or the kept tensors.
  const Weight* weight = nullptr;  // A guard keeps it alive.
};

// What was recorded from one break to the next. Its program takes the symbols
// and then the sources. The last piece gives the function's outputs; any other
// gives the tensors to keep, and then the one that was read.
struct Piece {
  // The guards, which are all checked before the piece does anything.
  std::string value_read;  // At the break before it.
  std::vector<SizeGuard> size_guards;
  std::vector<WeightGuard> weight_guards;

  std::vector<Source> sources;
  ProgramRef program;
  bool is_last = false;
  std::vector<int> dropped;  // The kept tensors that no later piece needs.
  size_t digest = 0;         // Tells whether a later recording repeats it.
};

// Variants that part at a break share the pieces before it.
struct Variant {
  std::shared_ptr<const CallForm> form;
  std::string contexts;
  std::vector<std::shared_ptr<const Piece>> pieces;
  mutable std::atomic<int64_t> last_used = 0;
};

// One call's progress through the pieces.
class Frame {
 public:
  Frame(absl::Span<const CallArgument> arguments, RetainingHost& host)
      : arguments_(arguments), host_(host) {}
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  // Finds the symbols' values, unless the arguments do not have the form.
  bool Bind(const CallForm& form);
  // Turns to `variant` if it has the pieces that have run, and the guards of
  // its next one pass.
  bool Choose(const Variant& variant);
  // The same for a variant that was recorded for this call.
  void Follow(const Variant& variant);
  // Runs the next piece of the variant.
  absl::Status Advance();

  const TensorRef& At(const Source& source) const;
  absl::Span<const CallArgument> arguments() const { return arguments_; }
  absl::Span<const int64_t> symbols() const { return symbols_; }
  const Variant* variant() const { return variant_; }
  // How many pieces have run.
  size_t depth() const { return depth_; }
  const std::string& value_read() const { return value_read_; }

 private:
  class Keeper;

  void Gather(const Piece& piece);

  absl::Span<const CallArgument> arguments_;
  RetainingHost& host_;
  const Variant* variant_ = nullptr;
  size_t depth_ = 0;
  std::string value_read_;
  absl::InlinedVector<int64_t, 8> symbols_;
  absl::InlinedVector<CallArgument, 16> inputs_;  // Of the next piece.
  std::vector<HeldTensor> kept_;
};

}  // namespace sirocco
