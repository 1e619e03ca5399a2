#include "runtime/replay.h"

#include <algorithm>
#include <optional>

#include "absl/cleanup/cleanup.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "runtime/folded_results.h"
#include "runtime/huge_pages.h"
#include "runtime/lru_map.h"
#include "runtime/overlap.h"
#include "runtime/profile/watched_call.h"
#include "symbolic/ops.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

// How many sets of sizes a program keeps prepared.
constexpr int64_t kMaxBoundPlans = 64;

using Symbols = absl::InlinedVector<int64_t, 8>;

// One call's pointers and references.
class Call {
 public:
  Call(const LoadedPlan& loaded, Host& host, Stats& stats)
      : loaded_(loaded),
        host_(host),
        stats_(stats),
        pointers_(loaded.plan.buffers.size()),
        owners_(loaded.plan.buffers.size()) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    for (const int buffer : held_) Release(buffer);
  }

  void SetInput(int buffer, const TensorRef& tensor) {
    pointers_[buffer] = tensor.data;
    owners_[buffer] = tensor.owner;
  }

  absl::Status Run(const BoundPlan& bound) {
    for (size_t i = 0; i < loaded_.devices.size(); ++i) {
      SIROCCO_ASSIGN_OR_RETURN(
          devices_.emplace_back(),
          loaded_.devices[i].device->Begin(host_, bound.arena_bytes[i]));
      arenas_.push_back(static_cast<char*>(devices_[i]->arena()));
    }
    for (const BoundPlan::Place& place : bound.arena_places) {
      pointers_[place.buffer] = arenas_[place.device] + place.byte_offset;
    }
    for (const Stage& stage : bound.stages) SIROCCO_RETURN_IF_ERROR(Run(stage));
    absl::InlinedVector<TensorRef, 4> outputs;
    for (const BoundView& output : bound.outputs) outputs.push_back(At(output));
    return host_.Return(outputs);
  }

  absl::Status RunWatched(const BoundPlan& bound, const Profiler& profiler,
                          const std::string& name) {
    WatchedCall watched(profiler, loaded_.plan, bound);
    watched_ = &watched;
    const absl::Cleanup forget = [this] { watched_ = nullptr; };
    return watched.Run(name, [&] { return Run(bound); });
  }

 private:
  TensorRef At(const BoundView& view) const {
    TensorRef tensor = view.ToTensor();
    tensor.data = static_cast<char*>(pointers_[view.buffer]) +
                  view.offset * ByteSize(view.dtype);
    tensor.owner = owners_[view.buffer];
    return tensor;
  }

  void Hold(int buffer, const TensorRef& tensor) {
    SetInput(buffer, tensor);
    held_.push_back(buffer);
  }

  void Release(int buffer) {
    if (void* owner = std::exchange(owners_[buffer], nullptr))
      host_.Release(owner);
  }

  absl::Status Run(const Stage& stage) {
    for (const BoundView& view : stage.allocations) {
      TensorRef tensor = view.ToTensor();
      SIROCCO_RETURN_IF_ERROR(host_.Allocate(tensor));
      AskForHugePages(tensor);
      Hold(view.buffer, tensor);
    }
    if (stage.segment != nullptr) {
      stats_.kernel_launches.fetch_add(std::ssize(stage.launched_steps),
                                       std::memory_order_relaxed);
      DeviceCall& device = *devices_[stage.device];
      SIROCCO_RETURN_IF_ERROR(
          watched_ ? watched_->RunSegment(stage, device, pointers_)
                   : device.Run(*stage.segment, pointers_));
    } else if (stage.step != nullptr) {
      const auto run = [&] { return RunStep(stage); };
      SIROCCO_RETURN_IF_ERROR(watched_ ? watched_->RunStep(stage, run) : run());
    }
    for (const int buffer : stage.releases) Release(buffer);
    return absl::OkStatus();
  }

  absl::Status RunStep(const Stage& stage) {
    const Step& step = *stage.step;
    if (step.kind == Step::kHostCall) return CallHost(stage);
    if (step.kind == Step::kTransfer) return Transfer(stage);
    if (*static_cast<const uint8_t*>(At(stage.operands[0]).data) != 0)
      return absl::OkStatus();
    return {kMismatch, step.origins[0]->Locate(step.host_name)};
  }

  absl::Status CallHost(const Stage& stage) {
    absl::InlinedVector<CallArgument, 4> operands;
    for (const BoundView& view : stage.operands) {
      operands.push_back(view.buffer < 0 ? CallArgument{false, {}, view.offset}
                                         : CallArgument{true, At(view)});
    }
    absl::InlinedVector<TensorRef, 4> results;
    for (const BoundView& view : stage.results)
      results.push_back(view.ToTensor());
    stats_.host_calls.fetch_add(1, std::memory_order_relaxed);
    SIROCCO_RETURN_IF_ERROR(
        host_.Call(stage.step->host_id, operands, absl::MakeSpan(results)));
    for (size_t i = 0; i < results.size(); ++i) {
      Hold(stage.results[i].buffer, results[i]);
    }
    return absl::OkStatus();
  }

  absl::Status Transfer(const Stage& stage) {
    if (stage.transfer_bytes == 0) return absl::OkStatus();
    const TensorRef from = At(stage.operands[0]);
    const TensorRef to = At(stage.results[0]);
    return devices_[stage.device]->Copy(to.data, to.device, from.data,
                                        from.device, stage.transfer_bytes);
  }

  const LoadedPlan& loaded_;
  Host& host_;
  Stats& stats_;
  WatchedCall* watched_ = nullptr;
  absl::InlinedVector<void*, 32> pointers_;  // By buffer.
  absl::InlinedVector<void*, 32> owners_;
  absl::InlinedVector<int, 8> held_;
  absl::InlinedVector<std::unique_ptr<DeviceCall>, 2> devices_;
  absl::InlinedVector<char*, 2> arenas_;
};

class CompiledProgram final : public Program {
 public:
  CompiledProgram(Graph graph, Signature signature, LoadedPlan loaded,
                  std::shared_ptr<Stats> stats,
                  std::shared_ptr<const Profiler> profiler)
      : graph_(std::move(graph)),
        signature_(std::move(signature)),
        loaded_(std::move(loaded)),
        folded_(loaded_),
        stats_(std::move(stats)),
        profiler_(std::move(profiler)),
        inputs_(graph_.inputs.size()) {
    const Plan& plan = loaded_.plan;
    std::vector<bool> is_written(plan.buffers.size());
    for (const Step& step : plan.steps) {
      for (const int buffer : step.Writes()) is_written[buffer] = true;
    }
    for (int id = 0; id < std::ssize(plan.buffers); ++id) {
      const Buffer& buffer = plan.buffers[id];
      if (buffer.home != Buffer::kInput) continue;
      inputs_[buffer.input] = {id, buffer.alias, is_written[id]};
      writes_inputs_ |= is_written[id];
    }
  }
  CompiledProgram(const CompiledProgram&) = delete;
  CompiledProgram& operator=(const CompiledProgram&) = delete;
  ~CompiledProgram() override {
    recent_.Clear();
    only_bound_.reset();
    loaded_.code.clear();
    for (const auto& named : loaded_.devices) named.device->Trim();
  }

  // A graph with no symbols needs no lookup, and so no lock, on each call.
  absl::Status BindIfStatic() {
    if (signature_.symbol_count() > 0) return absl::OkStatus();
    SIROCCO_ASSIGN_OR_RETURN(only_bound_, Bind({}));
    return absl::OkStatus();
  }

  const Graph& graph() const override { return graph_; }

  bool Accepts(absl::Span<const CallArgument> arguments) const {
    Symbols symbols(signature_.symbol_count());
    return signature_.Bind(arguments, absl::MakeSpan(symbols)).ok() &&
           !FindClash(arguments) &&
           CheckRequirements(graph_.requirements, symbols).ok();
  }

  void Forget(absl::Span<const void* const> addresses) const {
    folded_.Forget(addresses);
  }

  bool AllowsOverlap(absl::Span<const CallArgument> arguments) const override {
    return !FindClash(arguments);
  }

  absl::Status Run(absl::Span<const CallArgument> arguments,
                   Host& host) const override {
    Symbols symbols(signature_.symbol_count());
    SIROCCO_RETURN_IF_ERROR(
        signature_.Bind(arguments, absl::MakeSpan(symbols)));
    if (const auto clash = FindClash(arguments)) {
      return absl::FailedPreconditionError(absl::StrCat(
          "inputs '", graph_.inputs[clash->first].name, "' and '",
          graph_.inputs[clash->second].name,
          "' overlap and the graph writes one of them, but it was recorded "
          "for inputs that lie apart"));
    }
    std::shared_ptr<const BoundPlan> found;
    if (only_bound_ == nullptr) {
      SIROCCO_ASSIGN_OR_RETURN(found, FindOrBind(symbols));
    }
    Call call(loaded_, host, *stats_);
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const int buffer = inputs_[i].buffer;
      if (buffer >= 0) call.SetInput(buffer, arguments[i].tensor);
    }
    const BoundPlan& bound = found ? *found : *only_bound_;
    const auto run = [&](const BoundPlan& plan) {
      if (!profiler_->is_watched()) [[likely]]
        return call.Run(plan);
      return call.RunWatched(plan, *profiler_, graph_.name);
    };
    if (folded_.empty()) return run(bound);
    return folded_.Run(arguments, host,
                       [&](const auto& buffers, bool is_first) {
                         for (const auto& [buffer, data] : buffers)
                           call.SetInput(buffer, {data});
                         if (!is_first) return run(bound);
                         const auto whole = BoundPlan::Make(loaded_, symbols);
                         return whole.ok() ? run(**whole) : whole.status();
                       });
  }

 private:
  struct InputBuffer {
    int buffer = -1;  // None for an integer.
    int alias = -1;
    bool is_written = false;
  };

  absl::StatusOr<std::unique_ptr<BoundPlan>> Bind(
      absl::Span<const int64_t> symbols) const {
    SIROCCO_RETURN_IF_ERROR(CheckRequirements(graph_.requirements, symbols));
    return BoundPlan::Make(loaded_, symbols, folded_.folded_steps());
  }

  absl::StatusOr<std::shared_ptr<const BoundPlan>> FindOrBind(
      const Symbols& symbols) const {
    if (auto known = recent_.Find(symbols)) return known;
    SIROCCO_ASSIGN_OR_RETURN(auto bound, Bind(symbols));
    return recent_.Insert(symbols, std::move(bound));
  }

  // Two inputs that overlap against the graph's promise, by position.
  std::optional<std::pair<int, int>> FindClash(
      absl::Span<const CallArgument> arguments) const {
    std::optional<std::pair<int, int>> clash;
    if (!writes_inputs_) return clash;
    ForEachOverlap(arguments, [&](int first, int second) {
      const InputBuffer& a = inputs_[first];
      const InputBuffer& b = inputs_[second];
      if (!clash && a.alias != b.alias && (a.is_written || b.is_written)) {
        clash = {first, second};
      }
    });
    return clash;
  }

  Graph graph_;
  Signature signature_;
  LoadedPlan loaded_;
  FoldedResults folded_;
  std::shared_ptr<Stats> stats_;
  std::shared_ptr<const Profiler> profiler_;
  std::vector<InputBuffer> inputs_;  // By position.
  bool writes_inputs_ = false;
  std::unique_ptr<const BoundPlan> only_bound_;
  mutable SharedLruMap<Symbols, const BoundPlan> recent_{kMaxBoundPlans};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Program>> MakeProgram(
    Graph graph, LoadedPlan loaded, std::shared_ptr<Stats> stats,
    std::shared_ptr<const Profiler> profiler) {
  SIROCCO_ASSIGN_OR_RETURN(Signature signature, Signature::Of(graph));
  auto program = std::make_unique<CompiledProgram>(
      std::move(graph), std::move(signature), std::move(loaded),
      std::move(stats), std::move(profiler));
  SIROCCO_RETURN_IF_ERROR(program->BindIfStatic());
  return program;
}

absl::Status TryProgram(const Program& program,
                        absl::Span<const CallArgument> arguments, Host& host) {
  absl::Status status = program.Run(arguments, host);
  // Asking only after a failure keeps a call that fits from checking twice.
  if (status.ok() || status.code() == kMismatch ||
      dynamic_cast<const CompiledProgram&>(program).Accepts(arguments)) {
    return status;
  }
  return {kMismatch, status.message()};
}

void ForgetFixedInputs(const Program& program,
                       absl::Span<const void* const> addresses) {
  dynamic_cast<const CompiledProgram&>(program).Forget(addresses);
}

}  // namespace sirocco
