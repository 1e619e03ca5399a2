// The C interface: safetensors files, and saving.
#include "runtime/c_api_files.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/c_api_embedding.h"
#include "runtime/files/byte_layout.h"
#include "runtime/files/join_pieces.h"
#include "runtime/files/safetensors.h"
#include "runtime/files/save.h"
#include "symbolic/builder.h"
#include "symbolic/status.h"

namespace sirocco::c_api {
namespace {

static_assert(ResultNode::kRecord == int{SIROCCO_NODE_RECORD});

class FileTensors final : public OwnedTensors {
 public:
  explicit FileTensors(Safetensors contents) : contents_(std::move(contents)) {
    for (const StoredTensor& each : contents_.tensors) {
      const auto& strides = strides_.emplace_back(RowMajorStrides(each.shape));
      const TensorRef tensor = {each.data, each.dtype, {}, each.shape, strides};
      Add(each.name.c_str(), Export(tensor).tensor);
    }
  }

 private:
  Safetensors contents_;
  std::vector<std::vector<int64_t>> strides_;
};

// A file's graph gives a tensor of rank 0 for an integer.
Tensor AsTensor(const Expr& integer, Builder& builder) {
  return builder("full", {Argument::List(), integer, DType::kI64});
}

// Makes the input at the node's position one more output.
absl::Status PassThrough(Draft& draft, ResultNode& node) {
  if (static_cast<size_t>(node.output) >= draft.graph.inputs.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the graph has no input ", node.output, " to return"));
  }
  const auto input = draft.graph.inputs[node.output].value;
  const auto* integer = std::get_if<Expr>(&input);
  const bool is_real =
      std::ranges::any_of(draft.arguments, [&](const SavedArgument& each) {
        return each.is_real && each.input == node.output;
      });
  Builder builder(std::move(draft.graph));
  const Tensor output =
      integer ? AsTensor(*integer, builder) : std::get<Tensor>(input);
  draft.graph = std::move(builder.graph());
  node.kind = integer || is_real ? ResultNode::kNumber : ResultNode::kTensor;
  node.output = static_cast<int>(draft.graph.outputs.size());
  draft.graph.outputs.push_back(output);
  return builder.status();
}

absl::StatusOr<ResultNode> ImportNode(const sirocco_node& from, Draft& draft,
                                      int depth) {
  if (depth > kMaxResultDepth || from.kind > SIROCCO_NODE_INPUT) {
    return absl::InvalidArgumentError(
        absl::StrCat("a result may nest at most ", kMaxResultDepth,
                     " deep, in nodes of known kinds"));
  }
  ResultNode node{.kind = static_cast<ResultNode::Kind>(from.kind),
                  .output = from.output,
                  .type_name = from.type_name != nullptr ? from.type_name : ""};
  if (from.kind == SIROCCO_NODE_INPUT) {
    SIROCCO_RETURN_IF_ERROR(PassThrough(draft, node));
  }
  SIROCCO_ASSIGN_OR_RETURN(node.key, SizeTable().Import(from.key));
  SIROCCO_ASSIGN_OR_RETURN(node.constant, SizeTable().Import(from.constant));
  for (const sirocco_node& item : absl::MakeSpan(from.items, from.item_count)) {
    SIROCCO_ASSIGN_OR_RETURN(node.items.emplace_back(),
                             ImportNode(item, draft, depth + 1));
  }
  return node;
}

absl::Status AddUnreadInput(const DLTensor& example, Graph& graph) {
  SIROCCO_ASSIGN_OR_RETURN(const TensorRef tensor, Import(example));
  Builder builder(std::move(graph));
  const absl::Status status =
      builder.AddInput("unread", StaticType(tensor)).status();
  graph = std::move(builder.graph());
  return status;
}

absl::Status AddBinding(const sirocco_binding& binding, Draft& draft) {
  const std::vector<Input>& inputs = draft.graph.inputs;
  if (binding.role != SIROCCO_ROLE_CONSTANT && binding.weight.is_tensor &&
      binding.input == std::ssize(inputs)) {
    SIROCCO_RETURN_IF_ERROR(AddUnreadInput(binding.weight.tensor, draft.graph));
  }
  const bool has_input = binding.role < SIROCCO_ROLE_CONSTANT &&
                         static_cast<size_t>(binding.input) < inputs.size();
  if (!has_input && (binding.role != SIROCCO_ROLE_CONSTANT || !binding.name)) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected a constant with a name, or one of the graph's ",
                     inputs.size(), " inputs"));
  }
  const std::string name =
      binding.name ? binding.name : inputs[binding.input].name;
  if (binding.role == SIROCCO_ROLE_CONSTANT) {
    SIROCCO_ASSIGN_OR_RETURN(Argument constant,
                             SizeTable().Import(binding.constant));
    draft.arguments.push_back({name, -1, false, std::move(constant)});
  } else if (binding.role != SIROCCO_ROLE_WEIGHT) {
    draft.arguments.push_back(
        {name, binding.input, binding.role == SIROCCO_ROLE_REAL});
  } else if (binding.weight.is_tensor) {
    SIROCCO_ASSIGN_OR_RETURN(const TensorRef tensor,
                             Import(binding.weight.tensor));
    draft.held.push_back({name, binding.input, HeldTensor(tensor)});
  } else {
    draft.held.push_back({name, binding.input, {}, binding.weight.integer});
  }
  return absl::OkStatus();
}

absl::StatusOr<Graph> GraphOf(const sirocco_program& program) {
  const Graph& graph = program.program->graph();
  Builder builder(graph);
  std::vector<Tensor> outputs;
  auto next = graph.outputs.begin();
  outputs.reserve(program.integer_outputs.size());
  for (const std::optional<Expr>& integer : program.integer_outputs) {
    outputs.push_back(integer ? AsTensor(*integer, builder) : *next++);
  }
  return std::move(builder).Finish(std::move(outputs));
}

void MarkIntegers(const sirocco_program& program, ResultNode& node) {
  const auto& integers = program.integer_outputs;
  if (node.kind == ResultNode::kTensor &&
      static_cast<size_t>(node.output) < integers.size() &&
      integers[node.output]) {
    node.kind = ResultNode::kNumber;
  }
  for (ResultNode& item : node.items) MarkIntegers(program, item);
}

// One save, with its options imported.
class Saving {
 public:
  explicit Saving(const sirocco_save_options* options)
      : options_(options != nullptr ? *options : sirocco_save_options()),
        output_names_(options_.output_names,
                      options_.output_names + options_.output_name_count) {
    program_.parameters.assign(options_.parameters,
                               options_.parameters + options_.parameter_count);
  }

  absl::Status Add(const sirocco_variant& variant) {
    Draft& draft = drafts_.emplace_back();
    if (variant.program != nullptr) {
      SIROCCO_ASSIGN_OR_RETURN(draft.graph, GraphOf(*variant.program));
    } else if (variant.callable != nullptr) {
      draft.graph = *variant.callable->callable.graph();
    } else {
      return absl::InvalidArgumentError("a variant needs a graph");
    }
    for (size_t i = 0; i < variant.binding_count; ++i) {
      const absl::Status status = AddBinding(variant.bindings[i], draft);
      if (!status.ok()) return Annotate(status, absl::StrCat("binding ", i));
    }
    SIROCCO_ASSIGN_OR_RETURN(
        draft.result,
        variant.result != nullptr
            ? ImportNode(*variant.result, draft, 1)
            : PlainResult(draft.graph.outputs.size(), output_names_));
    if (variant.program != nullptr)
      MarkIntegers(*variant.program, draft.result);
    return absl::OkStatus();
  }

  absl::Status Add(const std::string& name, const Variant& variant) {
    std::vector<std::string>& names = program_.parameters;
    while (names.size() < variant.form->parameters().size()) {
      names.push_back(ArgumentName(names.size()));
    }
    SIROCCO_ASSIGN_OR_RETURN(Draft draft, JoinPieces(name, variant, names));
    SIROCCO_ASSIGN_OR_RETURN(
        draft.result, PlainResult(draft.graph.outputs.size(), output_names_));
    drafts_.push_back(std::move(draft));
    return absl::OkStatus();
  }

  absl::Status Write(const char* path, const Surroundings& surroundings) && {
    if (drafts_.empty()) {
      return absl::InvalidArgumentError(
          "there is no variant to save; a function has none until it is "
          "called");
    }
    Argument::List unnamed;
    SIROCCO_RETURN_IF_ERROR(
        SizeTable().Import(options_.defaults, unnamed, program_.defaults));
    if (!unnamed.empty()) {
      return absl::InvalidArgumentError("a default needs a keyword");
    }
    ManagedHost host(surroundings, nullptr);
    SIROCCO_ASSIGN_OR_RETURN(
        const std::string coverage,
        Save(path, std::move(program_), std::move(drafts_),
             surroundings.embedding->programs()->runtime(), host));
    if (const auto [context, write] = options_.coverage; write != nullptr) {
      write(context, coverage.data(), coverage.size());
    }
    return absl::OkStatus();
  }

 private:
  sirocco_save_options options_;
  std::vector<std::string> output_names_;
  SavedProgram program_;
  std::vector<Draft> drafts_;
};

}  // namespace

extern "C" {

void sirocco_tensors_free(sirocco_tensors* tensors) {
  delete static_cast<OwnedTensors*>(tensors);
}

sirocco_status* sirocco_safetensors_read(const char* path,
                                         sirocco_tensors** tensors) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(Safetensors contents, Safetensors::Read(path));
    *tensors = new FileTensors(std::move(contents));
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_safetensors_write(const char* path,
                                          const sirocco_named_tensor* tensors,
                                          size_t count) {
  return Guarded([&] {
    std::vector<std::pair<std::string, TensorRef>> named;
    for (const sirocco_named_tensor& each : absl::MakeSpan(tensors, count)) {
      const absl::StatusOr<TensorRef> tensor = Import(each.tensor);
      if (!tensor.ok()) return Annotate(tensor.status(), each.name);
      named.emplace_back(each.name, *tensor);
    }
    return WriteSafetensors(path, std::move(named));
  });
}

sirocco_status* sirocco_save(sirocco_runtime* runtime, const char* path,
                             const sirocco_variant* variants, size_t count,
                             const sirocco_save_options* options) {
  return Guarded([&] {
    Saving saving(options);
    for (const sirocco_variant& variant : absl::MakeSpan(variants, count)) {
      SIROCCO_RETURN_IF_ERROR(saving.Add(variant));
    }
    return std::move(saving).Write(path, Surroundings(*runtime));
  });
}

sirocco_status* sirocco_function_save(const sirocco_function* function,
                                      const char* path,
                                      const sirocco_save_options* options) {
  return Guarded([&] {
    Saving saving(options);
    const auto variants = function->function.Snapshot();
    for (const auto& variant : *variants) {
      if (!IsCurrent(*variant)) continue;
      SIROCCO_RETURN_IF_ERROR(
          saving.Add(function->function.function().name, *variant));
    }
    return std::move(saving).Write(path, function->surroundings);
  });
}

}  // extern "C"
}  // namespace sirocco::c_api
