#include "runtime/files/placement.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "symbolic/builder.h"
#include "symbolic/calls.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

constexpr DeviceId kCpu;

// Records the graph again, on other devices.
class Mover {
 public:
  Mover(const SavedVariant& variant, const Placement& placement)
      : source_(variant.graph),
        placement_(placement),
        stays_on_cpu_(source_.inputs.size()),
        builder_(source_.name) {
    has_gpu_ = std::ranges::any_of(source_.tensors, [](const TensorInfo& each) {
      return each.type.device != kCpu;
    });
    for (const SavedArgument& each : variant.arguments) {
      if (each.is_constant()) continue;
      stays_on_cpu_[each.input] = each.is_real || placement.cpu_arguments;
    }
  }

  bool IsNeeded() const {
    return std::ranges::any_of(source_.tensors, [&](const TensorInfo& each) {
      const DeviceId device = each.type.device;
      return Map(device) != device ||
             (placement_.cpu_arguments && device != kCpu);
    });
  }

  absl::StatusOr<Graph> Run() && {
    builder_.graph().symbols = source_.symbols;
    SIROCCO_ASSIGN_OR_RETURN(Binding binding, AddInputs());
    Replayer replayer(source_, std::move(binding), builder_);
    for (const Statement& original : source_.statements) {
      Statement statement = replayer.Translate(original);
      for (Argument& argument : statement.arguments) {
        if (const auto* device = argument.As<DeviceId>())
          argument = Map(*device);
      }
      SIROCCO_RETURN_IF_ERROR(replayer.Record(std::move(statement)));
    }
    for (const auto& [memory, copy] : written_) {
      builder_("copy_", {memory, builder_("to_device", {copy, kCpu})});
    }
    std::vector<Tensor> outputs = replayer.Lookup(source_.outputs);
    for (Tensor& output : outputs) {
      if (placement_.cpu_arguments && builder_.type(output).device != kCpu) {
        output = builder_("to_device", {output, kCpu});
      }
    }
    MergeRequirements(source_.requirements, builder_.graph());
    return std::move(builder_).Finish(std::move(outputs));
  }

 private:
  DeviceId Map(DeviceId device) const {
    return has_gpu_ && device == kCpu ? kCpu
                                      : placement_.device.value_or(device);
  }

  // Copies all that the input spans, since a view may reach into its gaps.
  Tensor Upload(Tensor input, DeviceId device, bool is_written) {
    const Layout layout = builder_.type(input).layout;
    const Tensor memory = builder_(
        "as_strided", {input, Argument::List{layout.End() - layout.Begin()},
                       Argument::List{1}, layout.Begin()});
    const Tensor copy = builder_("to_device", {memory, device});
    if (is_written) written_.emplace_back(memory, copy);
    return builder_("as_strided",
                    {copy, Argument::ListOf(layout.shape),
                     Argument::ListOf(layout.strides), -layout.Begin()});
  }

  absl::StatusOr<Binding> AddInputs() {
    const std::vector<bool> is_written = WrittenRoots(source_);
    Binding binding{.symbols = source_.symbols};
    for (const Input& input : source_.inputs) {
      if (const auto* integer = std::get_if<Expr>(&input.value)) {
        builder_.AddIntegerInput(input.name, *integer);
        binding.inputs.emplace_back(*integer);
        continue;
      }
      const Tensor original = std::get<Tensor>(input.value);
      TensorType type = source_.type(original);
      const DeviceId inside = Map(type.device);
      type.device = stays_on_cpu_[binding.inputs.size()] ? kCpu : inside;
      SIROCCO_ASSIGN_OR_RETURN(Tensor tensor,
                               builder_.AddInput(input.name, type));
      Input& added = builder_.graph().inputs.back();
      added = input;
      added.value = tensor;
      if (type.device != inside) {
        added.overlap_group = -1;  // The copies would not overlap.
        tensor = Upload(tensor, inside, is_written[original.id]);
      }
      binding.inputs.emplace_back(tensor);
    }
    SIROCCO_RETURN_IF_ERROR(builder_.status());
    return binding;
  }

  const Graph& source_;
  const Placement& placement_;
  bool has_gpu_;
  std::vector<bool> stays_on_cpu_;  // By input.
  Builder builder_;
  std::vector<std::pair<Tensor, Tensor>> written_;  // Inputs and their copies.
};

absl::Status CopyPrivateOutputs(SavedVariant& variant) {
  Builder builder(std::move(variant.graph));
  Graph& graph = builder.graph();
  std::vector<bool> is_private(graph.tensors.size());
  const auto mark = [&](int input) {
    const auto* tensor = std::get_if<Tensor>(&graph.inputs[input].value);
    if (tensor != nullptr) is_private[tensor->id] = true;
  };
  for (const HeldInput& held : variant.held) mark(held.input);
  for (const SavedArgument& each : variant.arguments) {
    if (each.is_real) mark(each.input);
  }
  for (Tensor& output : graph.outputs) {
    if (!is_private[graph.root(output).id]) continue;
    output = builder("cast", {output, graph.type(output).dtype});
  }
  variant.graph = std::move(graph);
  return builder.status();
}

}  // namespace

absl::Status Place(SavedVariant& variant, const Placement& placement) {
  if (Mover mover(variant, placement); mover.IsNeeded()) {
    SIROCCO_ASSIGN_OR_RETURN(variant.graph, std::move(mover).Run());
  }
  return CopyPrivateOutputs(variant);
}

absl::StatusOr<std::vector<Requirement>> RequirementsWithin(const Graph& graph,
                                                            int64_t limit) {
  std::vector<Requirement> requirements = graph.requirements;
  const OriginRef nowhere = std::make_shared<Origin>();
  absl::flat_hash_set<Shape> seen;
  for (const TensorInfo& tensor : graph.tensors) {
    if (!seen.insert(tensor.type.shape()).second) continue;
    // Loops run over the other axes of a tensor that has an empty one.
    Shape lengths = tensor.type.shape();
    std::erase(lengths, 0);
    Requirement requirement{Requirement::kAtMost, Product(lengths), limit,
                            "a tensor has too many elements", nowhere};
    if (!requirement.lhs.constant()) {
      requirements.push_back(std::move(requirement));
    } else if (requirement.lhs.offset() > limit) {
      return requirement.Failure(requirement.lhs, limit);
    }
  }
  return requirements;
}

}  // namespace sirocco
