#include <algorithm>

#include "compiler/fusion_support.h"
#include "compiler/passes.h"

namespace sirocco {
namespace {

// Arithmetic up to this cost hides behind the load that it replaces.
constexpr int kCheapCost = 8;

int ArithmeticCost(const Kernel& kernel) {
  int cost = 0;
  for (const Node& node : kernel.nodes) {
    if (node.kind == Node::kCompute) cost += Def(node.op).cost;
    if (node.kind == Node::kCast) cost += 1;
  }
  return cost;
}

// How many elements an address reaches, for sizes at their hints.
double Reach(const Kernel& kernel, uint64_t axes) {
  double count = 1;
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    if (((axes >> axis) & 1) != 0) count *= kernel.extents[axis].Hint();
  }
  return count;
}

// A pointwise step that is the only writer of its one buffer.
struct Producer {
  int step = 0;
  Layout layout;
  StepFootprint footprint;
  bool is_cheap = false;
  bool reads_less_than_it_writes = false;
};

class Inliner {
 public:
  // Works on contractions if given their targets, and otherwise on the rest.
  Inliner(Plan& plan, const Targets* targets)
      : targets_(targets),
        plan_(plan),
        into_contractions_(targets != nullptr),
        readers_(plan_.buffers.size()),
        writers_(plan_.buffers.size()),
        last_write_(plan_.buffers.size(), -1),
        producers_(plan_.buffers.size()) {
    for (const Step& step : plan_.steps) {
      for (const int buffer : step.Writes()) ++writers_[buffer];
      CountReads(step.kernel, 1);
      if (step.kind == Step::kKernel) continue;
      for (const int buffer : step.Reads()) ++readers_[buffer];
    }
    for (const View& output : plan_.outputs) ++readers_[output.buffer];
  }

  bool Run() {
    bool changed = false;
    for (int index = 0; index < std::ssize(plan_.steps); ++index) {
      Step& step = plan_.steps[index];
      const bool is_contraction = step.kernel.kind >= Kernel::kMatmul;
      if (step.kind == Step::kKernel && is_contraction == into_contractions_) {
        for (const int buffer : step.Reads()) changed |= Inline(buffer, step);
      }
      StepFootprint footprint(plan_, step);
      for (const int alias : footprint.writes) last_write_[alias] = index;
      if (footprint.writes_input) last_input_write_ = index;
      OfferAsProducer(index, std::move(footprint));
    }
    std::erase_if(plan_.steps, [](const Step& step) {
      return step.kind == Step::kKernel && step.kernel.stores.empty();
    });
    return changed;
  }

 private:
  void CountReads(const Kernel& kernel, int sign) {
    for (const Node& node : kernel.nodes) {
      if (node.kind == Node::kLoad) readers_[node.buffer] += sign;
    }
  }

  void OfferAsProducer(int index, StepFootprint footprint) {
    const Kernel& kernel = plan_.steps[index].kernel;
    if (!kernel.IsPointwise() || kernel.stores.size() != 1) return;
    const Store& store = kernel.stores[0];
    const Buffer& buffer = plan_.buffers[store.buffer];
    if (writers_[store.buffer] != 1 || buffer.home == Buffer::kInput ||
        buffer.home == Buffer::kHostResult || buffer.is_staged) {
      return;
    }
    auto layout = LayoutIfWhole(plan_, kernel, store.buffer, store.address);
    if (!layout) return;
    double bytes_read = 0;
    for (const Node& node : kernel.nodes) {
      if (node.kind != Node::kLoad) continue;
      bytes_read += Reach(kernel, node.axes) * ByteSize(node.dtype);
    }
    const double bytes_written =
        Reach(kernel, kernel.outer_axes()) * ByteSize(buffer.type.dtype);
    producers_[store.buffer] = {index, *std::move(layout), std::move(footprint),
                                ArithmeticCost(kernel) <= kCheapCost,
                                bytes_read <= bytes_written};
  }

  // Whether the producer would compute the same, and fail no later, here.
  bool MayMoveInto(const Producer& producer, const Step& step) const {
    const auto is_stale = [&](int alias) {
      return last_write_[alias] > producer.step;
    };
    if (std::ranges::any_of(producer.footprint.reads, is_stale)) return false;
    return !producer.footprint.may_fail ||
           (last_input_write_ < producer.step &&
            !StepFootprint(plan_, step).writes_input);
  }

  // A consumer that read only some points would make only their checks.
  bool KeepsChecks(int buffer, const Kernel& consumer) const {
    if (!producers_[buffer]->footprint.may_fail) return true;
    const auto reads_all = [&](const Node& node) {
      return node.kind == Node::kLoad && node.buffer == buffer &&
             LayoutIfWhole(plan_, consumer, buffer, node.expr);
    };
    return consumer.OuterCount() * consumer.InnerCount() != 0 &&
           std::ranges::any_of(consumer.nodes, reads_all);
  }

  bool PaysOff(int buffer, const Kernel& consumer) const {
    const Producer& producer = *producers_[buffer];
    for (const Node& node : consumer.nodes) {
      const bool is_indirect =
          node.kind == Node::kLoad && !node.operands.empty();
      if (is_indirect && node.buffer == buffer) return false;
    }
    if (producer.is_cheap && producer.reads_less_than_it_writes) return true;
    if (readers_[buffer] != 1) return false;
    // A contraction's target knows how often it evaluates an operand.
    if (producer.is_cheap || into_contractions_) return true;
    const double uses =
        Reach(consumer, consumer.outer_axes() | consumer.inner_axes());
    return uses <= static_cast<double>(plan_.buffers[buffer].size().Hint());
  }

  bool Inline(int buffer, Step& step) {
    const std::optional<Producer>& producer = producers_[buffer];
    if (!producer || !MayMoveInto(*producer, step) ||
        !KeepsChecks(buffer, step.kernel) || !PaysOff(buffer, step.kernel)) {
      return false;
    }
    Step& source = plan_.steps[producer->step];
    KernelBuilder builder(step.kernel);
    const auto recompute = [&](Node& node) {
      if (node.kind != Node::kLoad || node.buffer != buffer) return kNoNode;
      const auto position = WithAxes(producer->layout.IndexAt(node.expr));
      return builder.Import(source.kernel, position)[0].value;
    };
    for (Store& store : builder.Import(step.kernel, {.node = recompute})) {
      builder.AddStore(std::move(store));
    }
    Kernel fused = std::move(builder).Finish();
    if (!IsViable(plan_, fused) ||
        (into_contractions_ && !targets_->at(step.device)->Accepts(fused))) {
      return false;
    }
    CountReads(step.kernel, -1);
    CountReads(fused, 1);
    step.kernel = std::move(fused);
    PrependOrigins(source, step);
    if (readers_[buffer] == 0) {
      // At once, or a chain would hold a copy of each of its prefixes.
      CountReads(source.kernel, -1);
      source = {};
      producers_[buffer].reset();
    }
    return true;
  }

  const Targets* targets_;
  Plan& plan_;
  bool into_contractions_;
  // By buffer. Readers count loads at distinct addresses, and the host.
  std::vector<int> readers_;
  std::vector<int> writers_;
  std::vector<int> last_write_;
  std::vector<std::optional<Producer>> producers_;
  int last_input_write_ = -1;
};

}  // namespace

absl::StatusOr<bool> InlineIntoLoops(Compilation& compilation) {
  return Inliner(*compilation.plan, nullptr).Run();
}

absl::StatusOr<bool> InlineIntoContractions(PassRun& run) {
  SIROCCO_ASSIGN_OR_RETURN(const auto* targets, run.Get<Targets>(kTargets));
  return Inliner(*run.compilation().plan, targets).Run();
}

}  // namespace sirocco
