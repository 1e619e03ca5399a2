#include "runtime/bound_plan.h"

#include <algorithm>

#include "absl/strings/substitute.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

// No machine has this much, and sums of such sizes cannot overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 50;

class Binder {
 public:
  Binder(const LoadedPlan& loaded, absl::Span<const int64_t> symbols,
         const std::vector<bool>& skipped)
      : loaded_(loaded),
        plan_(loaded.plan),
        symbols_(symbols),
        skipped_(skipped) {}

  absl::StatusOr<std::unique_ptr<BoundPlan>> Run() && {
    SIROCCO_RETURN_IF_ERROR(PlaceInArenas());
    for (size_t index = 0; index < plan_.steps.size(); ++index) {
      SIROCCO_RETURN_IF_ERROR(AddStep(index));
    }
    SIROCCO_RETURN_IF_ERROR(EndSegment());
    for (const View& output : plan_.outputs) {
      SIROCCO_ASSIGN_OR_RETURN(bound_->outputs.emplace_back(),
                               BindView(output));
    }
    SIROCCO_RETURN_IF_ERROR(ScheduleHostMemory());
    bound_->symbols.assign(symbols_.begin(), symbols_.end());
    return std::move(bound_);
  }

 private:
  absl::StatusOr<int64_t> Evaluate(const Expr& expr) const {
    if (const auto value = expr.Evaluate(symbols_)) return *value;
    return EvaluateAll({expr}, symbols_).status();
  }

  absl::StatusOr<int64_t> Bytes(int id) const {
    const TensorType& type = plan_.buffers[id].type;
    SIROCCO_ASSIGN_OR_RETURN(const auto shape,
                             EvaluateAll(type.shape(), symbols_));
    double bytes = ByteSize(type.dtype);
    for (const int64_t size : shape) bytes *= static_cast<double>(size);
    if (bytes <= kMaxBytes) return static_cast<int64_t>(bytes);
    return absl::ResourceExhaustedError(absl::StrCat("out of memory: a tensor ",
                                                     type.ToString(), " needs ",
                                                     bytes, " bytes"));
  }

  absl::StatusOr<BoundView> BindView(const View& view) const {
    const TensorType& type = plan_.buffers[view.buffer].type;
    BoundView bound{view.buffer, type.dtype, type.device};
    SIROCCO_ASSIGN_OR_RETURN(bound.shape,
                             EvaluateAll(view.layout.shape, symbols_));
    SIROCCO_ASSIGN_OR_RETURN(bound.strides,
                             EvaluateAll(view.layout.strides, symbols_));
    SIROCCO_ASSIGN_OR_RETURN(bound.offset, Evaluate(view.layout.offset));
    return bound;
  }

  absl::StatusOr<BoundView> BindWhole(int id) const {
    SIROCCO_RETURN_IF_ERROR(Bytes(id).status());
    return BindView({id, plan_.buffers[id].type.layout});
  }

  absl::Status PlaceInArenas() {
    in_arena_.resize(plan_.buffers.size());
    std::vector<int64_t> slot_bytes(plan_.slot_count);
    for (int id = 0; id < std::ssize(plan_.buffers); ++id) {
      const Buffer& buffer = plan_.buffers[id];
      if (buffer.slot < 0) continue;
      SIROCCO_ASSIGN_OR_RETURN(const int64_t bytes, Bytes(id));
      slot_bytes[buffer.slot] = std::max(slot_bytes[buffer.slot], bytes);
      bound_->arena_places.push_back({id, loaded_.Find(buffer.type.device)});
      in_arena_[id] = true;
    }
    bound_->arena_bytes.resize(loaded_.devices.size());
    std::vector<int64_t> slot_offsets(plan_.slot_count, -1);
    for (BoundPlan::Place& place : bound_->arena_places) {
      const int slot = plan_.buffers[place.buffer].slot;
      int64_t& end = bound_->arena_bytes[place.device];
      if (slot_offsets[slot] < 0) {
        slot_offsets[slot] = end;
        end += (slot_bytes[slot] + kArenaAlignment - 1) & -kArenaAlignment;
        end = std::min(end, kMaxBytes);
      }
      place.byte_offset = slot_offsets[slot];
    }
    return absl::OkStatus();
  }

  absl::Status AddStep(size_t index) {
    const Step& step = plan_.steps[index];
    std::vector<Stage>& stages = bound_->stages;
    const bool is_kernel = step.kind == Step::kKernel;
    const int device = is_kernel ? loaded_.Find(step.device) : 0;
    if (!is_kernel || stages.empty() || stages.back().step != nullptr ||
        stages.back().device != device) {
      SIROCCO_RETURN_IF_ERROR(EndSegment());
      stages.push_back({.device = device, .step = is_kernel ? nullptr : &step});
    }
    stage_of_step_.push_back(static_cast<int>(stages.size()) - 1);
    return is_kernel ? AddLaunch(index) : BindOperands(step, stages.back());
  }

  absl::Status AddLaunch(size_t index) {
    if (!skipped_.empty() && skipped_[index]) return absl::OkStatus();
    const Step& step = plan_.steps[index];
    Launch launch{loaded_.code[index], step.buffers};
    SIROCCO_ASSIGN_OR_RETURN(launch.symbols,
                             EvaluateAll(step.symbols, symbols_));
    for (int axis = 0; axis < step.kernel.outer_rank; ++axis) {
      if (step.kernel.extents[axis].Evaluate(launch.symbols) == 0) {
        return absl::OkStatus();
      }
    }
    for (size_t i = 0; i < step.buffers.size(); ++i) {
      const Buffer& buffer = plan_.buffers[step.buffers[i]];
      launch.accesses.push_back({buffer.slot < 0 ? buffer.alias : ~buffer.slot,
                                 step.kernel.buffers[i].stored});
    }
    std::vector<Fault> faults;
    for (const int id : step.faults) {
      Fault& fault = faults.emplace_back(plan_.faults[id]);
      SIROCCO_ASSIGN_OR_RETURN(fault.limit, Evaluate(fault.limit));
    }
    launch.describe_fault = [faults = std::move(faults)](int id,
                                                         int64_t culprit) {
      const Fault& fault = faults[id];
      return absl::Status(fault.code,
                          fault.origin->Locate(absl::Substitute(
                              fault.problem, culprit, fault.limit.offset())));
    };
    launches_.push_back(std::move(launch));
    bound_->stages.back().launched_steps.push_back(static_cast<int>(index));
    return absl::OkStatus();
  }

  absl::Status EndSegment() {
    if (launches_.empty()) return absl::OkStatus();
    Stage& stage = bound_->stages.back();
    SIROCCO_ASSIGN_OR_RETURN(stage.segment,
                             loaded_.devices[stage.device].device->Prepare(
                                 std::exchange(launches_, {}), in_arena_));
    return absl::OkStatus();
  }

  absl::Status BindOperands(const Step& step, Stage& stage) const {
    for (const auto& operand : step.operands) {
      BoundView& bound = stage.operands.emplace_back();
      if (const auto* view = std::get_if<View>(&operand)) {
        SIROCCO_ASSIGN_OR_RETURN(bound, BindView(*view));
      } else {
        SIROCCO_ASSIGN_OR_RETURN(bound.offset,
                                 Evaluate(std::get<Expr>(operand)));
      }
    }
    for (const int id : step.results) {
      SIROCCO_ASSIGN_OR_RETURN(stage.results.emplace_back(), BindWhole(id));
    }
    if (step.kind != Step::kTransfer) return absl::OkStatus();
    // The GPU's side does the copying.
    stage.device = loaded_.Find(
        std::max(stage.operands[0].device, stage.results[0].device));
    SIROCCO_ASSIGN_OR_RETURN(stage.transfer_bytes, Bytes(step.results[0]));
    return absl::OkStatus();
  }

  // The host's memory is held only from the stage that writes it to the last
  // that reads it.
  absl::Status ScheduleHostMemory() {
    std::vector<Stage>& stages = bound_->stages;
    if (stages.empty()) stages.emplace_back();
    std::vector<bool> is_output(plan_.buffers.size());
    for (const View& output : plan_.outputs) is_output[output.buffer] = true;
    for (int id = 0; id < std::ssize(plan_.buffers); ++id) {
      const Buffer::Home home = plan_.buffers[id].home;
      const auto [first, last] = loaded_.lifetimes[id];
      if (home < Buffer::kHostAllocated || (first < 0 && !is_output[id]))
        continue;
      if (home == Buffer::kHostAllocated) {
        Stage& stage = stages[first < 0 ? 0 : stage_of_step_[first]];
        SIROCCO_ASSIGN_OR_RETURN(stage.allocations.emplace_back(),
                                 BindWhole(id));
      }
      if (!is_output[id]) stages[stage_of_step_[last]].releases.push_back(id);
    }
    return absl::OkStatus();
  }

  const LoadedPlan& loaded_;
  const Plan& plan_;
  absl::Span<const int64_t> symbols_;
  const std::vector<bool>& skipped_;
  std::unique_ptr<BoundPlan> bound_ = std::make_unique<BoundPlan>();
  std::vector<bool> in_arena_;
  std::vector<int> stage_of_step_;
  std::vector<Launch> launches_;  // Of the last stage.
};

}  // namespace

int LoadedPlan::Find(DeviceId id) const {
  return static_cast<int>(std::ranges::find(devices, id, &NamedDevice::id) -
                          devices.begin());
}

absl::StatusOr<std::unique_ptr<BoundPlan>> BoundPlan::Make(
    const LoadedPlan& loaded, absl::Span<const int64_t> symbols,
    const std::vector<bool>& skipped) {
  return Binder(loaded, symbols, skipped).Run();
}

}  // namespace sirocco
