// Writes a graph as its message.
#include "absl/container/flat_hash_map.h"
#include "runtime/files/graph_codec.h"
#include "symbolic/graph_parser.h"
#include "symbolic/ops.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

void EncodeDevice(DeviceId device, format::Device& message) {
  message.set_kind(device.kind == DeviceId::kCpu ? "cpu" : "cuda");
  message.set_index(device.index);
}

class GraphEncoder {
 public:
  GraphEncoder(const Graph& graph, format::Graph& message)
      : graph_(graph), message_(message), numbers_(graph.tensors.size()) {}

  absl::Status Run() {
    message_.set_name(graph_.name);
    for (const Expr& symbol : graph_.symbols) {
      const SymbolRange& range = symbol.AsAtom()->range;
      format::Symbol& entry = *message_.add_symbols();
      entry.set_min(range.min);
      entry.set_max(range.max);
      entry.set_hint(range.hint);
    }
    for (const Input& input : graph_.inputs) AddInput(input);
    for (const Statement& statement : graph_.statements) {
      SIROCCO_RETURN_IF_ERROR(AddStatement(statement));
    }
    for (const Tensor output : graph_.outputs) {
      message_.add_outputs(numbers_[output.id]);
    }
    return absl::OkStatus();
  }

 private:
  void EncodeAtom(const Atom& atom, format::Size& entry) {
    if (atom.kind == Atom::kSymbol) return entry.set_symbol(atom.id);
    format::Size::Pair* pair = nullptr;
    switch (atom.kind) {
      case Atom::kFloorDiv:
        pair = entry.mutable_floor_div();
        break;
      case Atom::kMod:
        pair = entry.mutable_mod();
        break;
      case Atom::kMin:
        pair = entry.mutable_least();
        break;
      default:
        pair = entry.mutable_greatest();
    }
    pair->set_a(SizeIndex(atom.lhs));
    pair->set_b(SizeIndex(atom.rhs));
  }

  void EncodeSum(const Expr& size, format::Size::Sum& sum) {
    sum.set_offset(size.offset());
    for (const Term& term : size.terms()) {
      format::Size::Term& entry = *sum.add_terms();
      entry.set_coefficient(term.coefficient);
      for (const AtomRef& factor : term.factors) {
        entry.add_factors(SizeIndex(Expr::Of(factor)));
      }
    }
  }

  uint32_t SizeIndex(const Expr& size) {
    if (const auto known = sizes_.find(size); known != sizes_.end()) {
      return known->second;
    }
    format::Size entry;
    if (size.constant()) {
      entry.set_constant(size.offset());
    } else if (const Atom* atom = size.AsAtom()) {
      EncodeAtom(*atom, entry);
    } else {
      EncodeSum(size, *entry.mutable_sum());
    }
    *message_.add_sizes() = std::move(entry);
    return sizes_[size] = message_.sizes_size() - 1;
  }

  uint32_t OriginIndex(const Origin& origin) {
    const auto [known, is_new] =
        origins_.try_emplace(OriginText(origin), origins_.size());
    if (!is_new) return known->second;
    format::Origin& entry = *message_.add_origins();
    entry.set_op(origin.op);
    entry.set_layer(origin.layer);
    const auto add_line = [&](const std::string& file, int number) {
      format::Origin::Line& line = *entry.add_lines();
      line.set_file(file);
      line.set_number(number);
    };
    add_line(origin.file, origin.line);
    for (const auto& [file, number] : origin.callers) add_line(file, number);
    return known->second;
  }

  void EncodeLayout(const Layout& layout, format::Layout& entry) {
    for (const Expr& size : layout.shape) entry.add_shape(SizeIndex(size));
    for (const Expr& step : layout.strides) entry.add_strides(SizeIndex(step));
  }

  void AddInput(const Input& input) {
    format::Input& entry = *message_.add_inputs();
    entry.set_name(input.name);
    if (const auto* integer = std::get_if<Expr>(&input.value)) {
      return entry.set_integer(SizeIndex(*integer));
    }
    const Tensor tensor = std::get<Tensor>(input.value);
    const TensorType& type = graph_.type(tensor);
    numbers_[tensor.id] = tensor_count_++;
    format::Input::Tensor& form = *entry.mutable_tensor();
    form.set_dtype(std::string(Name(type.dtype)));
    EncodeDevice(type.device, *form.mutable_device());
    EncodeLayout(type.layout, *form.mutable_layout());
    form.set_overlap_group(std::max(input.overlap_group, -1) + 1U);
  }

  absl::Status EncodeValue(const Argument& value, format::Value& entry) {
    if (const auto* tensor = value.As<Tensor>()) {
      entry.set_tensor(numbers_[tensor->id]);
    } else if (const auto* size = value.As<Expr>(); size && !size->constant()) {
      entry.set_size(SizeIndex(*size));
    } else if (const auto* list = value.As<Argument::List>()) {
      format::Value::List& items = *entry.mutable_list();
      for (const Argument& item : *list) {
        SIROCCO_RETURN_IF_ERROR(EncodeValue(item, *items.add_items()));
      }
    } else {
      return EncodeConstant(value, entry);
    }
    return absl::OkStatus();
  }

  absl::Status AddStatement(const Statement& statement) {
    format::Statement& entry = *message_.add_statements();
    entry.set_op(std::string(statement.op->name));
    entry.set_origin(OriginIndex(*statement.origin));
    entry.set_fast_math(statement.fast_math);
    // Defaults are written too, so that a file does not depend on them.
    for (size_t i = 0; i < statement.arguments.size(); ++i) {
      if (statement.arguments[i].is_none()) continue;
      format::NamedValue& argument = *entry.add_arguments();
      argument.set_name(std::string(statement.op->parameters[i].name));
      SIROCCO_RETURN_IF_ERROR(
          EncodeValue(statement.arguments[i], *argument.mutable_value()));
    }
    for (const Tensor result : statement.results) {
      numbers_[result.id] = tensor_count_++;
      format::Statement::Result& made = *entry.add_results();
      if (graph_.root(result) != result) continue;
      EncodeLayout(graph_.type(result).layout, *made.mutable_storage());
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  format::Graph& message_;
  std::vector<uint32_t> numbers_;  // By tensor.
  uint32_t tensor_count_ = 0;
  absl::flat_hash_map<Expr, uint32_t> sizes_;
  absl::flat_hash_map<std::string, uint32_t> origins_;
};

}  // namespace

absl::Status EncodeConstant(const Argument& constant, format::Value& message) {
  if (const auto* size = constant.As<Expr>(); size && size->constant()) {
    message.set_integer(size->offset());
  } else if (const auto* flag = constant.As<bool>()) {
    message.set_flag(*flag);
  } else if (const auto* real = constant.As<double>()) {
    message.set_real(*real);
  } else if (const auto* dtype = constant.As<DType>()) {
    message.set_dtype(std::string(Name(*dtype)));
  } else if (const auto* device = constant.As<DeviceId>()) {
    EncodeDevice(*device, *message.mutable_device());
  } else if (const auto* text = constant.As<std::string>()) {
    message.set_text(*text);
  } else if (const auto* list = constant.As<Argument::List>();
             list && list->empty()) {
    message.mutable_list();
  } else if (!constant.is_none()) {
    return Malformed(ToString(constant), " is not a constant");
  }
  return absl::OkStatus();
}

absl::Status EncodeGraph(const Graph& graph, format::Graph& message) {
  return GraphEncoder(graph, message).Run();
}

}  // namespace sirocco
