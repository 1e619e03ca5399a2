#include "runtime/profile/kernel_facts.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace sirocco {
namespace {

class Counter {
 public:
  Counter(const Kernel& kernel, absl::Span<const int64_t> symbols)
      : kernel_(kernel), symbols_(symbols) {}

  double Bytes() const {
    std::vector<double> loaded(kernel_.buffers.size());
    std::vector<double> stored(kernel_.buffers.size());
    for (const Node& node : kernel_.nodes) {
      if (node.kind == Node::kLoad) loaded[node.buffer] += Points(node.axes);
    }
    for (const Store& store : kernel_.stores) {
      stored[store.buffer] +=
          Points(store.per_inner_point ? kAllAxes : kernel_.outer_axes());
    }
    double bytes = 0;
    for (size_t i = 0; i < loaded.size(); ++i) {
      const double size = Value(kernel_.buffers[i].size);
      bytes += (std::min(loaded[i], size) + std::min(stored[i], size)) *
               ByteSize(kernel_.buffers[i].dtype);
    }
    return bytes;
  }

  double Flops(const Node& node) const {
    if (!IsFloat(node.dtype)) return 0;
    switch (node.kind) {
      case Node::kCompute:
        return Points(node.axes);
      case Node::kReduce:
      case Node::kScan:
        return Points(kAllAxes);
      case Node::kDot:
        return 2 * Points(kAllAxes);
      case Node::kAttend:
        return AttentionFlops();
      default:
        return 0;
    }
  }

 private:
  static constexpr uint64_t kAllAxes = ~uint64_t{0};

  double Value(const Expr& size) const {
    return static_cast<double>(size.Evaluate(symbols_).value_or(0));
  }
  double Extent(int axis) const { return Value(kernel_.extents[axis]); }

  double Points(uint64_t axes) const {
    double points = 1;
    for (int axis = 0; axis < kernel_.rank(); ++axis) {
      if ((axes >> axis & 1) != 0) points *= Extent(axis);
    }
    return points;
  }

  // The two products, over the pairs of a query and a key that it sees.
  double AttentionFlops() const {
    const double queries = Extent(kernel_.m_axis());
    const double keys = Extent(kernel_.j_axis());
    const double steps = kernel_.causal ? std::min(queries, keys) : 0;
    const double hidden = steps * keys - steps * (steps + 1) / 2;
    const double batches = Points((uint64_t{1} << kernel_.m_axis()) - 1);
    return 2 * batches * (queries * keys - hidden) *
           (Extent(kernel_.d_axis()) + Extent(kernel_.n_axis()));
  }

  const Kernel& kernel_;
  absl::Span<const int64_t> symbols_;
};

}  // namespace

Work WorkOf(const Kernel& kernel, absl::Span<const int64_t> symbols) {
  const Counter counter(kernel, symbols);
  Work work{.bytes = counter.Bytes()};
  for (const Node& node : kernel.nodes) work.flops += counter.Flops(node);
  return work;
}

const Origin& MainOrigin(const Step& step) {
  // A product takes the time, and not its epilogue. Hosts name the ops.
  if (step.kind == Step::kKernel && step.kernel.kind == Kernel::kMatmul) {
    for (const OriginRef& origin : step.origins) {
      for (const char* word : {"mm", "matmul", "linear", "convolution"}) {
        if (absl::StrContains(origin->op, word)) return *origin;
      }
    }
  }
  return *step.origins.back();
}

std::string SourceLine(const Origin& origin) {
  return origin.file.empty() ? "" : absl::StrCat(origin.file, ":", origin.line);
}

std::string WithoutIndices(absl::string_view layer) {
  std::vector<absl::string_view> parts = absl::StrSplit(layer, '.');
  for (absl::string_view& part : parts) {
    if (!part.empty() && std::ranges::all_of(part, absl::ascii_isdigit)) {
      part = "*";
    }
  }
  return absl::StrJoin(parts, ".");
}

}  // namespace sirocco
