#include "compiler/plan.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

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

}  // namespace sirocco
