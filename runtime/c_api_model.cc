// The C interface: loading files, and calling them.
#include <algorithm>
#include <deque>
#include <utility>

#include "absl/strings/str_cat.h"
#include "runtime/c_api_callback_host.h"
#include "runtime/c_api_embedding.h"
#include "runtime/c_api_files.h"
#include "runtime/files/coverage.h"
#include "runtime/files/model.h"

namespace sirocco::c_api {
namespace {

sirocco_argument ExportConstant(const Argument& constant) {
  if (constant.As<Argument::List>()) return {.kind = SIROCCO_ARGUMENT_LIST};
  return SizeTable().Export(constant);
}

sirocco_extent ExtentOf(const Expr& size,
                        absl::Span<const SymbolRange> ranges) {
  if (size.constant()) return {size.offset(), size.offset(), size.offset()};
  const Atom* atom = size.AsAtom();
  if (atom != nullptr && atom->kind == Atom::kSymbol) {
    return {ranges[atom->id].min, ranges[atom->id].max, size.Hint()};
  }
  return {ProvablyNonNegative(size) ? 0 : SymbolRange::kNoMin,
          SymbolRange::kNoMax, size.Hint()};
}

// The C struct, together with all that it points to outside of the model.
class Description : public sirocco_model_info {
 public:
  Description() : sirocco_model_info{} {}

  absl::Status Describe(const Model& model) {
    const SavedProgram& program = model.program();
    version = model.version();
    coverage = Keep(Coverage(program));
    input_names = List(model.input_names());
    input_count = model.input_names().size();
    parameters = List(program.parameters);
    parameter_count = program.parameters.size();
    for (const SavedVariant& variant : program.variants) {
      SIROCCO_RETURN_IF_ERROR(AddVariant(variant));
    }
    variants = variants_.data();
    variant_count = variants_.size();
    return absl::OkStatus();
  }

 private:
  const char* Keep(std::string text) {
    return texts_.emplace_back(std::move(text)).c_str();
  }

  const char* const* List(const std::vector<std::string>& names) {
    std::vector<const char*>& list = lists_.emplace_back();
    for (const std::string& name : names) list.push_back(name.c_str());
    return list.data();
  }

  sirocco_port NewPort(std::string name, std::string type) {
    return {.name = Keep(std::move(name)),
            .type = Keep(std::move(type)),
            .device = {kDLCPU, 0}};
  }

  void SetType(const TensorType& type, absl::Span<const SymbolRange> ranges,
               sirocco_port& port) {
    std::vector<sirocco_extent>& shape = shapes_.emplace_back();
    for (const Expr& size : type.shape())
      shape.push_back(ExtentOf(size, ranges));
    port.is_tensor = true;
    port.dtype = Export(type.dtype);
    port.device = Export(type.device);
    port.rank = type.rank();
    port.shape = shape.data();
  }

  sirocco_node ExportNode(const ResultNode& node) {
    std::vector<sirocco_node>& items = nodes_.emplace_back();
    for (const ResultNode& item : node.items) items.push_back(ExportNode(item));
    return {static_cast<sirocco_node_kind>(node.kind),
            ExportConstant(node.key),
            node.output,
            ExportConstant(node.constant),
            node.type_name.c_str(),
            items.data(),
            items.size()};
  }

  absl::Status AddVariant(const SavedVariant& variant) {
    const Graph& graph = variant.graph;
    const std::vector<SymbolRange> ranges = ServedRanges(graph);
    const std::vector<bool> is_written = WrittenRoots(graph);
    std::vector<sirocco_port>& inputs = ports_.emplace_back();
    for (const SavedArgument& argument : variant.arguments) {
      if (argument.is_constant()) continue;
      inputs.push_back(NewPort(argument.name, InputText(graph, argument)));
      const auto& value = graph.inputs[argument.input].value;
      if (const auto* tensor = std::get_if<Tensor>(&value)) {
        SetType(graph.type(*tensor), ranges, inputs.back());
        inputs.back().is_written = is_written[tensor->id];
      } else {
        inputs.back().integer = ExtentOf(std::get<Expr>(value), ranges);
      }
    }
    SIROCCO_ASSIGN_OR_RETURN(auto names, OutputNames(variant));
    std::vector<sirocco_port>& outputs = ports_.emplace_back();
    for (size_t i = 0; i < names.size(); ++i) {
      const TensorType& type = graph.type(graph.outputs[i]);
      outputs.push_back(NewPort(std::move(names[i]), type.ToString()));
      SetType(type, ranges, outputs.back());
    }
    variants_.push_back({inputs.data(), inputs.size(), outputs.data(),
                         outputs.size(), ExportNode(variant.result)});
    return absl::OkStatus();
  }

  std::deque<std::string> texts_;
  std::deque<std::vector<const char*>> lists_;
  std::deque<std::vector<sirocco_extent>> shapes_;
  std::deque<std::vector<sirocco_port>> ports_;
  std::deque<std::vector<sirocco_node>> nodes_;
  std::vector<sirocco_variant_info> variants_;
};

class CallOutputs final : public OwnedTensors {
 public:
  explicit CallOutputs(size_t most) : managed_(most) {}
  ~CallOutputs() override {
    for (size_t i = 0; i < count; ++i) managed_[i]->deleter(managed_[i]);
  }

  DLManagedTensorVersioned** managed() { return managed_.data(); }
  void Name(const sirocco_variant_info& variant) {
    names_.reserve(variant.output_count);
    for (size_t i = 0; i < variant.output_count; ++i) {
      Add(names_.emplace_back(variant.outputs[i].name).c_str(),
          managed_[i]->dl_tensor);
    }
  }

 private:
  std::vector<DLManagedTensorVersioned*> managed_;
  std::vector<std::string> names_;
};

using NamedArguments = absl::FixedArray<NamedArgument, 8>;

absl::Status ImportArgument(const sirocco_model_argument& from,
                            NamedArgument& to) {
  if (from.name != nullptr) to.name = from.name;
  if (from.constant != nullptr) {
    SIROCCO_ASSIGN_OR_RETURN(Argument constant,
                             SizeTable().Import(*from.constant));
    if (const auto* integer = constant.As<Expr>()) {
      to.value = {false, {}, integer->offset()};
    } else {
      to.constant = std::move(constant);
    }
  } else if (from.value.is_tensor) {
    SIROCCO_ASSIGN_OR_RETURN(to.value.tensor, Import(from.value.tensor));
    to.value.tensor.owner = from.value.owner;
    to.value.tensor.offset = from.value.offset;
  } else {
    to.value = {false, {}, from.value.integer};
  }
  return absl::OkStatus();
}

absl::Status ImportArguments(const sirocco_model_argument* from,
                             NamedArguments& to) {
  for (size_t i = 0; i < to.size(); ++i) {
    const absl::Status status = ImportArgument(from[i], to[i]);
    if (status.ok()) continue;
    return Annotate(status, from[i].name ? from[i].name : ArgumentName(i));
  }
  return absl::OkStatus();
}

absl::StatusOr<Model::Options> ImportOptions(const sirocco_load_options* from) {
  Model::Options options;
  if (from == nullptr) return options;
  if (from->device != nullptr) {
    SIROCCO_ASSIGN_OR_RETURN(options.placement.device, Import(*from->device));
  }
  options.placement.cpu_arguments = from->cpu_arguments;
  if (from->max_elements > 0) options.max_elements = from->max_elements;
  return options;
}

}  // namespace
}  // namespace sirocco::c_api

struct sirocco_model {
  sirocco::c_api::Surroundings surroundings;
  std::shared_ptr<sirocco::c_api::DefaultThreads> threads;
  std::unique_ptr<sirocco::Model> model;
  sirocco::c_api::Description info;
  size_t most_outputs = 0;
};

namespace sirocco::c_api {
extern "C" {

sirocco_status* sirocco_load(sirocco_runtime* runtime, const char* path,
                             const sirocco_load_options* options,
                             sirocco_model** model) {
  return Guarded([&] {
    SIROCCO_ASSIGN_OR_RETURN(const auto imported, ImportOptions(options));
    std::unique_ptr<sirocco_model> made(
        new sirocco_model{Surroundings(*runtime), runtime->threads});
    SIROCCO_ASSIGN_OR_RETURN(
        made->model,
        Model::Load(path, imported, runtime->embedding->programs()));
    SIROCCO_RETURN_IF_ERROR(made->info.Describe(*made->model));
    for (const SavedVariant& each : made->model->program().variants) {
      made->most_outputs =
          std::max(made->most_outputs, each.graph.outputs.size());
    }
    *model = made.release();
    return absl::OkStatus();
  });
}

void sirocco_model_free(sirocco_model* model) { delete model; }

const sirocco_model_info* sirocco_model_describe(const sirocco_model* model) {
  return &model->info;
}

sirocco_status* sirocco_model_program(const sirocco_model* model,
                                      size_t variant,
                                      sirocco_program** program) {
  return Guarded([&] {
    if (variant >= model->info.variant_count) {
      return absl::InvalidArgumentError(
          absl::StrCat("there is no variant ", variant, "; the file has ",
                       model->info.variant_count));
    }
    SIROCCO_ASSIGN_OR_RETURN(ProgramRef compiled,
                             model->model->Compile(variant));
    auto made = std::make_unique<sirocco_program>();
    made->integer_outputs.resize(compiled->graph().outputs.size());
    made->program = std::move(compiled);
    made->threads = model->threads;
    *program = made.release();
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_model_call(const sirocco_model* model,
                                   const sirocco_model_argument* arguments,
                                   size_t count, sirocco_tensors** outputs,
                                   size_t* variant) {
  return Guarded([&] {
    NamedArguments imported(count);
    SIROCCO_RETURN_IF_ERROR(ImportArguments(arguments, imported));
    // A ManagedHost takes every owner for one of its own.
    for (NamedArgument& each : imported) each.value.tensor.owner = nullptr;
    auto made = std::make_unique<CallOutputs>(model->most_outputs);
    ManagedHost host(model->surroundings, made->managed());
    size_t chosen = 0;
    SIROCCO_RETURN_IF_ERROR(
        model->model->Call(imported, Matching::kLoose, host, chosen));
    made->Name(model->info.variants[chosen]);
    if (variant != nullptr) *variant = chosen;
    *outputs = made.release();
    return absl::OkStatus();
  });
}

sirocco_status* sirocco_model_run(const sirocco_model* model,
                                  const sirocco_model_argument* arguments,
                                  size_t count, const sirocco_host* host,
                                  size_t* variant) {
  return Guarded([&] {
    NamedArguments imported(count);
    SIROCCO_RETURN_IF_ERROR(ImportArguments(arguments, imported));
    CallbackHost callbacks(*host, *model->threads);
    size_t unwanted = 0;
    return model->model->Call(imported, Matching::kExact, callbacks,
                              variant != nullptr ? *variant : unwanted);
  });
}

}  // extern "C"
}  // namespace sirocco::c_api
