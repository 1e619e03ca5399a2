// One recording of a captured function, and its warm call.
#pragma once

#include "python/src/callable_type.h"
#include "python/src/program.h"
#include "python/src/state/effects.h"
#include "python/src/state/guard.h"

namespace sirocco::python {

// Which check a call failed, in the order in which they are made. After
// kRaised, eager must run the call, to make the stores before the error.
struct Miss {
  enum Check : uint8_t { kNone, kModes, kState, kTensors, kProgram, kRaised };
  Check check = kNone;
  nb::object detail;  // The tensors, if they failed their check.
  Mismatch status;
};

class Variant {
 public:
  // `record` is a sirocco.capturing.variant.Variant, whose fields never change.
  explicit Variant(nb::object record);

  // Gives the call's result, or nothing, having done nothing.
  nb::object Replay(CallArguments arguments, Miss& miss) const;
  nb::handle record() const { return record_; }

  bool was_used = false;

 private:
  bool ModesHold() const;
  bool TensorsFit(const Match& match, Miss& miss) const;
  // The probe, and then the inputs at `positions`.
  nb::object TensorsAt(const Match& match, nb::handle positions) const;
  bool Run(const Match& match, Results& leaves, Miss& miss) const;

  nb::object record_;  // It owns the rest.
  nb::handle modes_;
  nb::handle tensors_;
  nb::handle check_tensors_;
  nb::handle weights_;
  nb::handle others_;
  nb::handle check_others_;
  nb::handle probe_;
  nb::handle recovery_;  // Or None.
  bool saves_;  // Whether the recovery needs something from before the run.
  Guard* guard_;
  const Effects* effects_;
  const Program* program_;
};

}  // namespace sirocco::python
