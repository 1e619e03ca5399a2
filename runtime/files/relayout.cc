#include "runtime/files/relayout.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "runtime/files/byte_layout.h"
#include "symbolic/builder.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

// The layout's strides at these sizes, if they keep the elements apart and
// within `limit` of each other. Where it leaves them open, there are no gaps.
std::optional<std::vector<int64_t>> StridesAt(const Layout& layout,
                                              absl::Span<const int64_t> shape,
                                              int64_t limit) {
  const std::vector<int> order =
      layout.DenseOrder().value_or(layout.StrideOrder());
  std::vector<int64_t> strides(shape.size(), 1);
  int64_t extent = 1;
  for (const int axis : std::views::reverse(order)) {
    if (shape[axis] == 1) continue;
    strides[axis] = layout.strides[axis].constant().value_or(extent);
    if (strides[axis] < extent ||
        strides[axis] > (limit - extent) / (shape[axis] - 1)) {
      return std::nullopt;
    }
    extent += strides[axis] * (shape[axis] - 1);
  }
  return strides;
}

// Takes a tensor like `source` and then the strides for its copy, all of which
// are symbolic, so that one program serves every call.
absl::StatusOr<Graph> CopyGraph(const TensorRef& source,
                                absl::Span<const int64_t> strides) {
  Builder builder("relayout");
  Layout from;
  Layout to;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    const int64_t stride = source.strides[axis];
    from.shape.push_back(
        builder.AddSymbol({.min = 1, .hint = source.shape[axis]}));
    from.strides.push_back(builder.AddSymbol(
        stride < 0 ? SymbolRange{SymbolRange::kNoMin, -1, stride}
                   : SymbolRange{.hint = stride}));
    to.strides.push_back(builder.AddSymbol({.min = 1, .hint = strides[axis]}));
  }
  to.shape = from.shape;
  SIROCCO_ASSIGN_OR_RETURN(
      const Tensor input,
      builder.AddInput("source", {source.dtype, source.device, from}));
  for (const Expr& stride : to.strides)
    builder.AddIntegerInput("stride", stride);
  const Tensor storage = builder(
      "full", {Argument::List{to.End()}, 0, source.dtype, source.device});
  builder("copy_", {builder("as_strided", {storage, Argument::ListOf(to.shape),
                                           Argument::ListOf(to.strides), 0}),
                    input});
  return std::move(builder).Finish({storage});
}

}  // namespace

Relayout::~Relayout() {
  for (void* owner : owners_) host_.Release(owner);
}

void Relayout::Plan(const TensorType& type, TensorRef& tensor) {
  if (std::ssize(tensor.shape) != type.rank()) return;
  const std::optional<ByteRange> range = BytesReached(tensor);
  if (!range || range->end == 0) return;
  auto strides = StridesAt(type.layout, tensor.shape, max_elements_);
  if (!strides) return;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (tensor.shape[axis] == 1 || tensor.strides[axis] == (*strides)[axis]) {
      continue;
    }
    copies_.push_back({tensor, &tensor, *std::move(strides)});
    tensor.strides = copies_.back().strides;
    return;
  }
}

absl::Status Relayout::Run() {
  for (const Copy& copy : copies_) {
    SIROCCO_ASSIGN_OR_RETURN(Graph graph, CopyGraph(copy.source, copy.strides));
    SIROCCO_ASSIGN_OR_RETURN(const ProgramRef program,
                             programs_.Get(std::move(graph)));
    std::vector<CallArgument> arguments = {{true, copy.source}};
    for (const int64_t stride : copy.strides) {
      arguments.push_back({false, {}, stride});
    }
    target_ = copy.target;
    SIROCCO_RETURN_IF_ERROR(program->Run(arguments, *this));
  }
  return absl::OkStatus();
}

absl::Status Relayout::Return(absl::Span<const TensorRef> outputs) {
  target_->data = outputs[0].data;
  target_->owner = outputs[0].owner;
  target_->offset = 0;
  return absl::OkStatus();
}

}  // namespace sirocco
