// Convolutions read and write images with their channels last. This pass gives
// that layout to the temporaries between them, so nothing is transposed twice.
#include <algorithm>
#include <numeric>

#include "compiler/fusion_support.h"
#include "compiler/passes.h"

namespace sirocco {
namespace {

bool HasChannelsLast(const Layout& layout) {
  return layout.rank() == 4 && layout.strides[1] == 1 && layout.shape[1] != 1;
}

// Whether `after` steps evenly along each axis where `before` does.
bool IsAsEven(const Kernel& kernel, const Expr& before, const Expr& after) {
  for (int axis = 0; axis < kernel.rank(); ++axis) {
    if (before.Stride(axis) && !after.Stride(axis)) return false;
  }
  return true;
}

// The kernel with `buffer` laid out as `to`, if its addresses stay as plain.
std::optional<Kernel> Relaid(Kernel kernel, int buffer, const Layout& from,
                             const Layout& to) {
  const auto move = [&](Expr& address) {
    const Expr before =
        std::exchange(address, to.Address(from.IndexAt(address)));
    return IsAsEven(kernel, before, address);
  };
  for (Node& node : kernel.nodes) {
    if (node.kind != Node::kLoad || node.buffer != buffer) continue;
    if (!node.operands.empty() || !move(node.expr)) return std::nullopt;
  }
  for (Store& store : kernel.stores) {
    if (store.buffer != buffer) continue;
    if (store.offset != kNoNode || !move(store.address)) return std::nullopt;
  }
  return Rebuild(KernelBuilder(kernel), kernel);
}

class LayoutKeeper {
 public:
  explicit LayoutKeeper(Plan& plan)
      : plan_(plan), uses_(plan.buffers.size()), renamed_(plan.buffers.size()) {
    std::iota(renamed_.begin(), renamed_.end(), 0);
    for (int index = 0; index < std::ssize(plan.steps); ++index) {
      const Step& step = plan.steps[index];
      for (const int id : step.Reads()) uses_[id].steps.push_back(index);
      for (const int id : step.Writes()) {
        Uses& uses = uses_[id];
        if (uses.steps.empty() || uses.steps.back() != index) {
          uses.steps.push_back(index);
        }
        uses_[plan.buffers[id].alias].last_write = index;
      }
    }
    for (size_t id = 0; id < uses_.size(); ++id) {
      uses_[id].is_image = HasChannelsLast(plan.buffers[id].type.layout);
    }
  }

  bool Run() {
    for (int index = 0; index < std::ssize(plan_.steps); ++index) {
      Step& step = plan_.steps[index];
      RenameBuffers(renamed_, step);
      if (step.kind != Step::kKernel || step.kernel.kind != Kernel::kLoops) {
        continue;
      }
      for (size_t i = 0; i < step.kernel.stores.size(); ++i) {
        FollowSource(index, step.kernel.stores[i]);
      }
      if (IsIdleCopy(index)) Bypass(step);
    }
    std::erase_if(plan_.steps, [](const Step& step) {
      return step.kind == Step::kKernel && step.kernel.stores.empty();
    });
    return changed_;
  }

 private:
  struct Uses {
    std::vector<int> steps;
    int last_write = -1;  // Of it or its aliases.
    bool is_image = false;
  };

  // How the store steps along the channels of an image that it follows.
  std::optional<Expr> ChannelStride(const Kernel& kernel,
                                    const Store& store) const {
    const uint64_t axes = store.address.axes();
    for (const Node& node : kernel.nodes) {
      if (node.kind != Node::kLoad || !uses_[node.buffer].is_image ||
          (node.axes & axes) != axes) {
        continue;
      }
      for (int axis = 0; axis < kernel.rank(); ++axis) {
        if (store.address.UsesAxis(axis) && node.expr.Stride(axis) == Expr(1)) {
          return store.address.Stride(axis);
        }
      }
    }
    return std::nullopt;
  }

  void FollowSource(int index, const Store& store) {
    const int id = store.buffer;
    const Buffer& buffer = plan_.buffers[id];
    if (buffer.home != Buffer::kArena || buffer.is_staged ||
        uses_[id].steps.front() != index) {
      return;
    }
    const auto stride = ChannelStride(plan_.steps[index].kernel, store);
    const Layout& layout = buffer.type.layout;
    std::optional<std::vector<int>> order = layout.DenseOrder();
    if (!stride || !order || layout.IsEmpty()) return;
    const auto channels = std::ranges::find_if(
        *order, [&](int axis) { return layout.strides[axis] == *stride; });
    if (channels == order->end()) return;
    std::rotate(channels, channels + 1, order->end());
    uses_[id].is_image =
        *stride == 1 || Relay(id, Layout::Dense(layout.shape, *order));
  }

  bool Relay(int id, const Layout& layout) {
    std::vector<Kernel> kernels;
    for (const int index : uses_[id].steps) {
      const Step& step = plan_.steps[index];
      if (step.kind != Step::kKernel) return false;
      std::optional<Kernel> kernel =
          Relaid(step.kernel, id, plan_.buffers[id].type.layout, layout);
      if (!kernel) return false;
      kernels.push_back(*std::move(kernel));
    }
    for (size_t i = 0; i < kernels.size(); ++i) {
      plan_.steps[uses_[id].steps[i]].kernel = std::move(kernels[i]);
    }
    plan_.buffers[id].type.layout = layout;
    changed_ = true;
    return true;
  }

  // Whether a step copies to or from a staged buffer that is just like it.
  bool IsIdleCopy(int index) const {
    const Kernel& kernel = plan_.steps[index].kernel;
    if (kernel.nodes.size() != 1 || kernel.stores.size() != 1) return false;
    const Node& load = kernel.nodes[0];
    const Store& store = kernel.stores[0];
    if (load.kind != Node::kLoad || load.expr != store.address) return false;
    const Buffer& from = plan_.buffers[load.buffer];
    const Buffer& to = plan_.buffers[store.buffer];
    const Uses& uses = uses_[store.buffer];
    const auto is_kernel = [&](int step) {
      return plan_.steps[step].kind == Step::kKernel;
    };
    return (from.is_staged || to.is_staged) && to.home == Buffer::kArena &&
           uses.steps.front() == index && uses.last_write == index &&
           uses_[from.alias].last_write < index &&
           std::ranges::all_of(uses.steps, is_kernel) &&
           LayoutIfWhole(plan_, kernel, store.buffer, store.address);
  }

  void Bypass(Step& copy) {
    const int from = copy.kernel.nodes[0].buffer;
    const int to = copy.kernel.stores[0].buffer;
    renamed_[to] = from;
    uses_[from].is_image |= uses_[to].is_image;
    Buffer& source = plan_.buffers[from];
    source.is_staged |= plan_.buffers[to].is_staged;
    copy = {};
    changed_ = true;
  }

  Plan& plan_;
  std::vector<Uses> uses_;  // By buffer.
  std::vector<int> renamed_;
  bool changed_ = false;
};

}  // namespace

absl::StatusOr<bool> KeepChannelsLast(Compilation& compilation) {
  Plan& plan = *compilation.plan;
  return std::ranges::any_of(plan.buffers, &Buffer::is_staged) &&
         LayoutKeeper(plan).Run();
}

}  // namespace sirocco
