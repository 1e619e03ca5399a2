#include "compiler/plan.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace sirocco {
namespace {

std::vector<int> InPlan(const Step& step, std::vector<int> buffers) {
  if (!step.buffers.empty()) {
    for (int& buffer : buffers) buffer = step.buffers[buffer];
  }
  std::sort(buffers.begin(), buffers.end());
  buffers.erase(std::unique(buffers.begin(), buffers.end()), buffers.end());
  return buffers;
}

// Whether some point could see another point's store.
bool HasRace(const Plan& plan, const Kernel& kernel, const Store& store) {
  const auto may_overlap = [&](int buffer) {
    return plan.buffers[buffer].alias == plan.buffers[store.buffer].alias;
  };
  for (const Store& other : kernel.stores) {
    if (&other != &store && may_overlap(other.buffer)) return true;
  }
  return std::ranges::any_of(kernel.nodes, [&](const Node& node) {
    if (node.kind != Node::kLoad || !may_overlap(node.buffer)) return false;
    return !kernel.IsPointwise() || node.buffer != store.buffer ||
           node.expr != store.address || !node.operands.empty();
  });
}

bool LacksItsMainNode(const Kernel& kernel) {
  constexpr std::array kMainNodes = {
      Node::kReduce, Node::kScan, Node::kConstant, Node::kDot, Node::kAttend};
  return kernel.inner_rank() > 0 &&
         kernel.Find(kMainNodes[kernel.kind]) == kNoNode;
}

std::string Names(absl::Span<const int> buffers) {
  return absl::StrJoin(buffers, ", ", [](std::string* text, int buffer) {
    absl::StrAppend(text, "b", buffer);
  });
}

std::string Describe(const Step& step) {
  const std::string call = absl::StrCat("(", Names(step.Reads()), ") -> (",
                                        Names(step.Writes()), ")");
  if (step.kind == Step::kTransfer)
    return absl::StrCat("transfer ", call, "\n");
  if (step.kind == Step::kHostCall) {
    return absl::StrCat("host call ", step.host_name, call, "\n");
  }
  if (step.buffers.empty()) return ToString(step.kernel);
  return absl::StrCat(KernelName(step), " on ", step.device.ToString(), " ",
                      call, "\n");
}

}  // namespace

std::vector<int> Step::Reads() const {
  std::vector<int> reads;
  for (const Node& node : kernel.nodes) {
    if (node.kind == Node::kLoad) reads.push_back(node.buffer);
  }
  for (const auto& operand : operands) {
    if (const auto* view = std::get_if<View>(&operand)) {
      reads.push_back(view->buffer);
    }
  }
  return InPlan(*this, std::move(reads));
}

std::vector<int> Step::Writes() const {
  std::vector<int> writes = results;
  for (const Store& store : kernel.stores) writes.push_back(store.buffer);
  return InPlan(*this, std::move(writes));
}

std::string KernelName(const Step& step) {
  constexpr size_t kMaxLength = 60;
  std::string name(step.kernel.KindName());
  std::vector<std::string> seen;
  for (const OriginRef& origin : step.origins) {
    // "aten.addmm.default" gives "addmm".
    std::string op = origin->op.substr(origin->op.find('.') + 1);
    op = op.substr(0, op.find('.'));
    std::erase_if(op,
                  [](char c) { return !absl::ascii_isalnum(c) && c != '_'; });
    if (op.empty() || std::ranges::find(seen, op) != seen.end()) continue;
    if (name.size() + op.size() > kMaxLength) break;
    absl::StrAppend(&name, op[0] == '_' ? "" : "_", op);
    seen.push_back(std::move(op));
  }
  return name;
}

int Plan::AddBuffer(TensorType type, Buffer::Home home) {
  const int id = static_cast<int>(buffers.size());
  buffers.push_back({.type = std::move(type), .home = home, .alias = id});
  return id;
}

std::vector<Lifetime> Lifetimes(const Plan& plan) {
  std::vector<Lifetime> lifetimes(plan.buffers.size());
  for (int index = 0; index < std::ssize(plan.steps); ++index) {
    const Step& step = plan.steps[index];
    for (const std::vector<int>& buffers : {step.Reads(), step.Writes()}) {
      for (const int id : buffers) {
        if (lifetimes[id].first < 0) lifetimes[id].first = index;
        lifetimes[id].last = index;
      }
    }
  }
  return lifetimes;
}

absl::string_view FindFlaw(const Plan& plan, const Kernel& kernel) {
  if (LacksItsMainNode(kernel)) return "nothing combines over its inner axes";
  for (const Store& store : kernel.stores) {
    if (HasRace(plan, kernel, store)) return "it races with its own store";
    const uint64_t axes = store.address.axes() | kernel.nodes[store.value].axes;
    if (!store.per_inner_point && (axes & kernel.inner_axes()) != 0) {
      return "a store per outer point uses an inner axis";
    }
  }
  return "";
}

absl::Status Verify(const Plan& plan) {
  std::vector<bool> written(plan.buffers.size());
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    const Step& step = plan.steps[i];
    for (const int id : step.Reads()) {
      const Buffer& buffer = plan.buffers[id];
      if (written[id] || buffer.home == Buffer::kInput) continue;
      if (buffer.type.layout.IsEmpty()) continue;
      return absl::InternalError(
          absl::StrCat("step ", i, " reads b", id, " before it is written"));
    }
    for (const int id : step.Writes()) written[id] = true;
    if (step.kind != Step::kKernel || !step.buffers.empty()) continue;
    if (const auto flaw = FindFlaw(plan, step.kernel); !flaw.empty()) {
      return absl::InternalError(absl::StrCat("step ", i, " is invalid: ", flaw,
                                              "\n", ToString(step.kernel)));
    }
  }
  return absl::OkStatus();
}

std::string ToString(const Plan& plan) {
  constexpr std::array kHomes = {"arena", "input", "host", "host result"};
  std::vector<bool> used(plan.buffers.size());
  std::string steps;
  for (const Step& step : plan.steps) {
    for (const int id : step.Reads()) used[id] = true;
    for (const int id : step.Writes()) used[id] = true;
    steps += Describe(step);
  }
  std::vector<int> outputs;
  for (const View& output : plan.outputs) {
    outputs.push_back(output.buffer);
    used[output.buffer] = true;
  }
  std::string text;
  for (size_t id = 0; id < plan.buffers.size(); ++id) {
    const Buffer& buffer = plan.buffers[id];
    if (!used[id]) continue;
    absl::StrAppend(&text, "b", id, ": ", buffer.type.ToString(), " in ",
                    kHomes[buffer.home]);
    const int place = std::max(buffer.input, buffer.slot);
    absl::StrAppend(&text, place < 0 ? "" : absl::StrCat(" ", place), "\n");
  }
  return absl::StrCat(text, steps, "return ", Names(outputs), "\n");
}

}  // namespace sirocco
