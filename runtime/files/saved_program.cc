#include "runtime/files/saved_program.h"

#include <zlib.h>

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "runtime/files/byte_layout.h"
#include "runtime/files/graph_codec.h"
#include "symbolic/ops.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

constexpr size_t kMaxProgramBytes = 256 << 20;
constexpr size_t kMaxVariants = 1024;
constexpr size_t kMaxSharers = 256;
constexpr size_t kMaxOutputs = 1 << 14;

static_assert(ResultNode::kRecord == int{format::Node::RECORD});

// Writing.

absl::Status EncodeNode(const ResultNode& node, format::Node& entry) {
  entry.set_kind(static_cast<format::Node::Kind>(node.kind));
  entry.set_output(node.output);
  entry.set_type_name(node.type_name);
  if (!node.key.is_none()) {
    SIROCCO_RETURN_IF_ERROR(EncodeConstant(node.key, *entry.mutable_key()));
  }
  for (const ResultNode& item : node.items) {
    SIROCCO_RETURN_IF_ERROR(EncodeNode(item, *entry.add_items()));
  }
  if (node.constant.is_none()) return absl::OkStatus();
  return EncodeConstant(node.constant, *entry.mutable_constant());
}

absl::Status EncodeVariant(const SavedVariant& variant,
                           format::Variant& message) {
  for (const SavedArgument& argument : variant.arguments) {
    format::Argument& entry = *message.add_arguments();
    entry.set_name(argument.name);
    if (argument.is_constant()) {
      SIROCCO_RETURN_IF_ERROR(
          EncodeConstant(argument.constant, *entry.mutable_constant()));
    } else if (argument.is_real) {
      entry.set_real_input(argument.input);
    } else {
      entry.set_input(argument.input);
    }
  }
  for (const HeldInput& held : variant.held) {
    format::Held& entry = *message.add_held();
    entry.set_input(held.input);
    entry.set_frozen(variant.graph.inputs[held.input].is_fixed);
    if (held.weight < 0) {
      entry.set_integer(held.integer);
    } else {
      entry.set_weight(held.weight);
    }
  }
  SIROCCO_RETURN_IF_ERROR(
      EncodeNode(variant.result, *message.mutable_result()));
  return EncodeGraph(variant.graph, *message.mutable_graph());
}

void EncodeWeight(const SavedWeight& weight, format::Weight& entry) {
  entry.set_name(weight.name);
  entry.set_storage(weight.storage);
  entry.set_byte_offset(weight.byte_offset);
  entry.set_dtype(std::string(Name(weight.dtype)));
  entry.mutable_shape()->Add(weight.shape.begin(), weight.shape.end());
  entry.mutable_strides()->Add(weight.strides.begin(), weight.strides.end());
}

// Reading.

absl::StatusOr<SavedWeight> DecodeWeight(const format::Weight& entry) {
  SIROCCO_RETURN_IF_ERROR(CheckName(entry.name()));
  SIROCCO_ASSIGN_OR_RETURN(const DType dtype, DecodeDType(entry.dtype()));
  SavedWeight weight = {entry.name(),
                        entry.storage(),
                        entry.byte_offset(),
                        dtype,
                        {entry.shape().begin(), entry.shape().end()},
                        {entry.strides().begin(), entry.strides().end()}};
  if (BytesReached(weight.layout())) return weight;
  return Malformed("weight '", weight.name, "' has no valid layout");
}

// Whether the weight has the type's dtype, rank, fixed sizes and fixed strides.
// Each call checks the rest.
bool MayFill(const SavedWeight& weight, const TensorType& type) {
  if (weight.dtype != type.dtype || std::ssize(weight.shape) != type.rank()) {
    return false;
  }
  const auto differs = [](const Expr& expected, int64_t value) {
    return expected.constant().value_or(value) != value;
  };
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (differs(type.shape()[axis], weight.shape[axis]) ||
        (weight.shape[axis] > 1 && !type.layout.IsEmpty() &&
         differs(type.layout.strides[axis], weight.strides[axis]))) {
      return false;
    }
  }
  return true;
}

class VariantDecoder {
 public:
  explicit VariantDecoder(absl::Span<const SavedWeight> weights)
      : weights_(weights) {}

  absl::StatusOr<SavedVariant> Run(const format::Variant& message) && {
    SIROCCO_RETURN_IF_ERROR(CheckCount(message.graph().outputs_size(),
                                       kMaxOutputs, "the number of outputs"));
    SIROCCO_ASSIGN_OR_RETURN(variant_.graph, DecodeGraph(message.graph()));
    const std::vector<Input>& inputs = variant_.graph.inputs;
    fillers_.resize(inputs.size());
    for (const format::Argument& entry : message.arguments()) {
      SIROCCO_RETURN_IF_ERROR(AddArgument(entry));
    }
    for (const format::Held& entry : message.held()) {
      SIROCCO_RETURN_IF_ERROR(AddHeld(entry));
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (fillers_[i] != kNothing) continue;
      return Malformed("nothing fills the input '", inputs[i].name, "'");
    }
    SIROCCO_ASSIGN_OR_RETURN(variant_.result, DecodeNode(message.result(), 1));
    SIROCCO_RETURN_IF_ERROR(OutputNames(variant_).status());
    return std::move(variant_);
  }

 private:
  enum Filler : uint8_t { kNothing, kArguments, kReals, kHeld };

  // Gives the input's type, or null for an integer.
  absl::StatusOr<const TensorType*> Fill(uint32_t position, Filler filler) {
    if (position >= fillers_.size()) {
      return Malformed("the graph has no input ", position);
    }
    const Input& input = variant_.graph.inputs[position];
    const Filler before = std::exchange(fillers_[position], filler);
    sharers_ += before != kNothing;
    SIROCCO_RETURN_IF_ERROR(
        CheckCount(sharers_, kMaxSharers, "the number of repeated arguments"));
    if (before == kHeld || (before != kNothing && before != filler)) {
      return Malformed("the input '", input.name, "' is filled twice");
    }
    const auto* tensor = std::get_if<Tensor>(&input.value);
    return tensor != nullptr ? &variant_.graph.type(*tensor) : nullptr;
  }

  absl::Status AddArgument(const format::Argument& entry) {
    SIROCCO_RETURN_IF_ERROR(CheckName(entry.name()));
    if (!names_.insert(entry.name()).second) {
      return Malformed("two arguments have the name '", entry.name(), "'");
    }
    SavedArgument& argument = variant_.arguments.emplace_back();
    argument.name = entry.name();
    if (entry.has_constant()) {
      SIROCCO_ASSIGN_OR_RETURN(argument.constant,
                               DecodeConstant(entry.constant()));
      return absl::OkStatus();
    }
    argument.is_real = entry.has_real_input();
    if (!argument.is_real && !entry.has_input()) {
      return Malformed("the argument '", entry.name(), "' has no known role");
    }
    const uint32_t input =
        argument.is_real ? entry.real_input() : entry.input();
    SIROCCO_ASSIGN_OR_RETURN(
        const TensorType* type,
        Fill(input, argument.is_real ? kReals : kArguments));
    argument.input = static_cast<int>(input);
    if (argument.is_real && (!type || *type != TensorType{DType::kF64})) {
      return Malformed("the real '", entry.name(),
                       "' must fill an f64 of rank 0 on the CPU");
    }
    return absl::OkStatus();
  }

  absl::Status AddHeld(const format::Held& entry) {
    SIROCCO_ASSIGN_OR_RETURN(const TensorType* type,
                             Fill(entry.input(), kHeld));
    Input& input = variant_.graph.inputs[entry.input()];
    const bool fits = type == nullptr
                          ? entry.has_integer()
                          : entry.has_weight() &&
                                entry.weight() < weights_.size() &&
                                MayFill(weights_[entry.weight()], *type);
    if (!fits) {
      return Malformed("the weight for the input '", input.name, "' is not ",
                       type != nullptr ? type->ToString() : "an integer");
    }
    input.is_parameter = type != nullptr;
    input.is_fixed = type != nullptr && entry.frozen();
    variant_.held.push_back(
        {static_cast<int>(entry.input()),
         type != nullptr ? static_cast<int>(entry.weight()) : -1,
         entry.integer()});
    return absl::OkStatus();
  }

  absl::Status CheckOutput(const format::Node& entry) const {
    const Graph& graph = variant_.graph;
    if (entry.output() >= graph.outputs.size()) {
      return Malformed("the graph has no output ", entry.output());
    }
    const TensorType& type = graph.type(graph.outputs[entry.output()]);
    if (entry.kind() == format::Node::NUMBER && type.rank() > 0) {
      return Malformed(type.ToString(), " cannot stand for a number");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<ResultNode> DecodeNode(const format::Node& entry,
                                        int depth) const {
    SIROCCO_RETURN_IF_ERROR(
        CheckCount(depth, kMaxResultDepth, "the depth of a result"));
    SIROCCO_RETURN_IF_ERROR(CheckName(entry.type_name()));
    if (!format::Node::Kind_IsValid(entry.kind())) {
      return Malformed("a part of the result is of no known kind");
    }
    ResultNode node{.kind = static_cast<ResultNode::Kind>(entry.kind()),
                    .type_name = entry.type_name()};
    SIROCCO_ASSIGN_OR_RETURN(node.key, DecodeConstant(entry.key()));
    SIROCCO_ASSIGN_OR_RETURN(node.constant, DecodeConstant(entry.constant()));
    if (node.kind <= ResultNode::kNumber) {
      SIROCCO_RETURN_IF_ERROR(CheckOutput(entry));
      node.output = static_cast<int>(entry.output());
    }
    if (node.kind <= ResultNode::kConstant) return node;
    for (const format::Node& item : entry.items()) {
      if (node.kind > ResultNode::kMap && !item.key().has_text()) {
        return Malformed("the name of a field must be text");
      }
      SIROCCO_ASSIGN_OR_RETURN(node.items.emplace_back(),
                               DecodeNode(item, depth + 1));
    }
    return node;
  }

  absl::Span<const SavedWeight> weights_;
  SavedVariant variant_;
  std::vector<Filler> fillers_;  // By input.
  size_t sharers_ = 0;
  absl::flat_hash_set<absl::string_view> names_;
};

absl::Status NameOutputs(const ResultNode& node, std::string& path,
                         std::vector<std::string>& names) {
  if (node.kind <= ResultNode::kNumber && names[node.output].empty()) {
    names[node.output] = path.empty() ? "output" : path;
    return CheckName(path);
  }
  const size_t length = path.size();
  for (size_t i = 0; i < node.items.size(); ++i) {
    const ResultNode& item = node.items[i];
    const bool has_keys = node.kind >= ResultNode::kMap;
    const auto* text = item.key.As<std::string>();
    absl::StrAppend(&path, length > 0 ? "." : (has_keys ? "" : "output."),
                    !has_keys ? absl::StrCat(i)
                              : (text != nullptr ? *text : ToString(item.key)));
    SIROCCO_RETURN_IF_ERROR(NameOutputs(item, path, names));
    path.resize(length);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> EncodeProgram(const SavedProgram& program) {
  format::Program message;
  for (const auto& name : program.parameters) message.add_parameters(name);
  for (const auto& [name, value] : program.defaults) {
    format::NamedValue& entry = *message.add_defaults();
    entry.set_name(name);
    SIROCCO_RETURN_IF_ERROR(EncodeConstant(value, *entry.mutable_value()));
  }
  for (const SavedWeight& weight : program.weights) {
    EncodeWeight(weight, *message.add_weights());
  }
  for (const SavedVariant& variant : program.variants) {
    SIROCCO_RETURN_IF_ERROR(EncodeVariant(variant, *message.add_variants()));
  }
  SIROCCO_RETURN_IF_ERROR(CheckCount(message.ByteSizeLong(), kMaxProgramBytes,
                                     "the size of the program"));
  return message.SerializeAsString();
}

absl::StatusOr<SavedProgram> DecodeProgram(absl::string_view bytes) {
  SIROCCO_RETURN_IF_ERROR(
      CheckCount(bytes.size(), kMaxProgramBytes, "the size of the program"));
  google::protobuf::Arena arena;
  auto& message =
      *google::protobuf::Arena::CreateMessage<format::Program>(&arena);
  if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return Malformed("the program is malformed, or has text that is not UTF-8");
  }
  SavedProgram program;
  for (const std::string& name : message.parameters()) {
    SIROCCO_RETURN_IF_ERROR(CheckName(name));
    program.parameters.push_back(name);
  }
  for (const format::NamedValue& entry : message.defaults()) {
    SIROCCO_RETURN_IF_ERROR(CheckName(entry.name()));
    SIROCCO_ASSIGN_OR_RETURN(Argument value, DecodeConstant(entry.value()));
    program.defaults.emplace_back(entry.name(), std::move(value));
  }
  for (const format::Weight& entry : message.weights()) {
    SIROCCO_ASSIGN_OR_RETURN(program.weights.emplace_back(),
                             DecodeWeight(entry));
  }
  if (message.variants().empty()) return Malformed("there is no variant");
  SIROCCO_RETURN_IF_ERROR(CheckCount(message.variants_size(), kMaxVariants,
                                     "the number of variants"));
  for (const format::Variant& entry : message.variants()) {
    auto variant = VariantDecoder(program.weights).Run(entry);
    if (!variant.ok()) {
      return Annotate(variant.status(),
                      absl::StrCat("variant ", program.variants.size()));
    }
    program.variants.push_back(*std::move(variant));
  }
  return program;
}

std::string Checksum(absl::string_view bytes) {
  return absl::StrFormat(
      "%08x",
      crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

absl::StatusOr<std::vector<std::string>> OutputNames(
    const SavedVariant& variant) {
  std::vector<std::string> names(variant.graph.outputs.size());
  std::string path;
  SIROCCO_RETURN_IF_ERROR(NameOutputs(variant.result, path, names));
  // Such as one that a host only uses to update its own state.
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i].empty()) names[i] = absl::StrCat("unused.", i);
  }
  return names;
}

std::vector<bool> WrittenRoots(const Graph& graph) {
  std::vector<bool> written(graph.tensors.size());
  for (const Statement& statement : graph.statements) {
    const OpKind kind = statement.op->kind;
    if (kind != OpKind::kWrite && kind != OpKind::kScatter) continue;
    written[graph.root(statement.Get<Tensor>("x")).id] = true;
  }
  return written;
}

}  // namespace sirocco
