// Prints the statement IR, as text and as a key for caches.
#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "symbolic/contexts.h"
#include "symbolic/graph.h"
#include "symbolic/graph_parser.h"
#include "symbolic/ops.h"

namespace sirocco {
namespace {

template <typename Range, typename Format>
std::string Join(const Range& items, Format format,
                 absl::string_view separator = ", ") {
  return absl::StrJoin(
      items, separator,
      [&](std::string* text, const auto& item) { text->append(format(item)); });
}

struct ArgumentPrinter {
  std::string Print(const Argument& argument) const {
    return std::visit(*this, argument.value);
  }
  std::string Items(const Argument::List& list) const {
    return Join(list, [&](const Argument& item) { return Print(item); });
  }
  std::string Keyword(absl::string_view name, const Argument& value) const {
    return absl::StrCat(IsWord(name) ? std::string(name) : Quote(name), "=",
                        Print(value));
  }

  std::string operator()(std::monostate) const { return "none"; }
  std::string operator()(Tensor tensor) const {
    const bool is_known = static_cast<size_t>(tensor.id) < numbers.size();
    return absl::StrCat("%", is_known ? numbers[tensor.id] : tensor.id);
  }
  std::string operator()(bool flag) const { return flag ? "true" : "false"; }
  std::string operator()(const Expr& expr) const { return expr.ToString(); }
  std::string operator()(double real) const {
    return Scalar::FromDouble(real).ToString();
  }
  std::string operator()(DType dtype) const { return std::string(Name(dtype)); }
  std::string operator()(DeviceId device) const { return device.ToString(); }
  std::string operator()(const std::string& text) const { return Quote(text); }
  std::string operator()(const Argument::List& list) const {
    return absl::StrCat("[", Items(list), "]");
  }
  std::string operator()(const Argument::Map& map) const {
    const auto format = [&](const auto& entry) {
      return Keyword(entry.first, entry.second);
    };
    return absl::StrCat("{", Join(map, format), "}");
  }
  std::string operator()(const Argument::Slice& slice) const {
    return absl::StrCat("slice(", Items(slice.bounds), ")");
  }

  std::vector<int> numbers;  // By tensor. Without one, it prints as its id.
};

// Tensors that nothing defines come last, so that invalid IR prints clearly.
std::vector<int> NumberTensors(const Graph& graph) {
  std::vector<int> numbers(graph.tensors.size(), -1);
  int next = 0;
  const auto define = [&](Tensor tensor) {
    if (numbers.at(tensor.id) < 0) numbers[tensor.id] = next++;
  };
  for (const Input& input : graph.inputs) {
    if (const auto* tensor = std::get_if<Tensor>(&input.value)) define(*tensor);
  }
  for (const Statement& statement : graph.statements) {
    for (const Tensor result : statement.results) define(result);
  }
  for (int id = 0; id < std::ssize(numbers); ++id) define({id});
  return numbers;
}

// The graphs of one text. Callees that print alike share a label.
struct Module {
  bool is_key = false;
  std::string text;
  absl::flat_hash_map<const Graph*, size_t> label_of_body;
  absl::flat_hash_map<std::string, size_t> label_of_text;
};

class GraphPrinter {
 public:
  GraphPrinter(const Graph& graph, Module& module)
      : GraphPrinter(graph, module, {NumberTensors(graph)}) {}
  GraphPrinter(const Graph& graph, Module& module, ArgumentPrinter arguments)
      : graph_(graph), module_(module), arguments_(std::move(arguments)) {}

  std::string Line(const Statement& statement) && {
    Add(statement);
    return std::string(absl::StripAsciiWhitespace(text_));
  }

  // All that follows the word "graph" and the label.
  std::string Print() && {
    text_ = absl::StrCat(Remark(" " + Quote(graph_.name)), " {\n");
    for (const Expr& symbol : graph_.symbols) {
      const SymbolRange& range = symbol.AsAtom()->range;
      absl::StrAppend(&text_, "  ", symbol.ToString(), " in ", range.ToString(),
                      Remark(absl::StrCat(" near ", range.hint)), "\n");
    }
    for (const Input& input : graph_.inputs) Add(input);
    for (const Requirement& required : graph_.requirements) Add(required);
    for (const Statement& statement : graph_.statements) Add(statement);
    absl::StrAppend(&text_, "  return", graph_.outputs.empty() ? "" : " ",
                    Join(graph_.outputs, std::cref(arguments_)), "\n}\n");
    return std::move(text_);
  }

 private:
  // What does not bear on the program's meaning.
  std::string Remark(const std::string& text) const {
    return module_.is_key ? "" : text;
  }

  std::string Declaration(Tensor tensor) const {
    const TensorInfo& info = graph_.tensors[tensor.id];
    // Views inherit even the strides of a root that a type's text leaves out.
    const std::string text =
        info.root == tensor ? ExactText(info.type) : info.type.ToString();
    return absl::StrCat(arguments_(tensor), ": ", text,
                        info.stop_gradient ? "" : " grad");
  }

  void Add(const Origin& origin) {
    if (!module_.is_key) text_ += OriginText(origin);
  }

  void Add(const Input& input) {
    const auto* tensor = std::get_if<Tensor>(&input.value);
    absl::StrAppend(&text_, input.is_parameter ? "  parameter " : "  input ",
                    Quote(input.name), " ",
                    tensor != nullptr ? Declaration(*tensor)
                                      : std::get<Expr>(input.value).ToString());
    if (input.overlap_group >= 0) {
      absl::StrAppend(&text_, " overlaps ", input.overlap_group);
    }
    if (input.is_fixed) text_ += " fixed";
    text_ += "\n";
  }

  void Add(const Requirement& required) {
    absl::StrAppend(&text_, "  require ", required.lhs.ToString(),
                    required.relation == Requirement::kEqual ? " == " : " <= ",
                    required.rhs.ToString(),
                    Remark(" " + Quote(required.problem)));
    if (required.code != absl::StatusCode::kInvalidArgument) {
      absl::StrAppend(&text_, " else ",
                      absl::StatusCodeToString(required.code));
    }
    Add(*required.origin);
    text_ += "\n";
  }

  void Add(const Statement& statement) {
    const auto declare = [&](Tensor result) { return Declaration(result); };
    absl::StrAppend(&text_, "  ", Join(statement.results, declare),
                    statement.results.empty() ? "" : " = ",
                    statement.fast_math ? "fast " : "",
                    statement.callee ? BodyCall(statement) : OpCall(statement));
    if (statement.contexts != nullptr) {
      const auto format = [](const Context& context) {
        if (context.value.is_none()) return context.type->name;
        return absl::StrCat(context.type->name, "(", ToString(context.value),
                            ")");
      };
      absl::StrAppend(&text_, " with ", Join(*statement.contexts, format));
    }
    Add(*statement.origin);
    text_ += "\n";
  }

  std::string OpCall(const Statement& statement) const {
    std::string receiver;
    std::vector<std::string> items;
    for (size_t i = 0; i < statement.arguments.size(); ++i) {
      const Parameter& parameter = statement.op->parameters[i];
      const std::string text = arguments_.Print(statement.arguments[i]);
      if (i == 0 && statement.kind == Statement::kMethod) {
        receiver = text + ".";
      } else if (!parameter.default_value) {
        items.push_back(text);
      } else if (text != ToString(*parameter.default_value)) {
        items.push_back(absl::StrCat(parameter.name, "=", text));
      }
    }
    return absl::StrCat(receiver, statement.op->name, "(",
                        absl::StrJoin(items, ", "), ")");
  }

  std::string BodyCall(const Statement& statement) {
    const Callee& callee = *statement.callee;
    std::string text = statement.kind == Statement::kLayer   ? "layer"
                       : statement.kind == Statement::kGraph ? "call"
                                                             : "function";
    if (callee.name != callee.body->name)
      text += Remark(" " + Quote(callee.name));
    if (callee.identity != 0) absl::StrAppend(&text, " id ", callee.identity);
    if (callee.owner) text += " weak";
    std::string items =
        arguments_.Items(statement.Get<Argument::List>("arguments"));
    for (const auto& [name, value] : statement.Get<Argument::Map>("keywords")) {
      absl::StrAppend(&items, items.empty() ? "" : ", ",
                      arguments_.Keyword(name, value));
    }
    return absl::StrCat(text, " @", Label(*callee.body), "(", items, ")");
  }

  size_t Label(const Graph& body) {
    const auto known = module_.label_of_body.find(&body);
    if (known != module_.label_of_body.end()) return known->second;
    std::string text = GraphPrinter(body, module_).Print();
    const auto [entry, is_new] = module_.label_of_text.try_emplace(
        std::move(text), module_.label_of_text.size());
    if (is_new) {
      absl::StrAppend(&module_.text, "graph @", entry->second, entry->first);
    }
    return module_.label_of_body[&body] = entry->second;
  }

  const Graph& graph_;
  Module& module_;
  const ArgumentPrinter arguments_;
  std::string text_;
};

std::string Print(const Graph& graph, bool is_key) {
  Module module{.is_key = is_key};
  const std::string last = GraphPrinter(graph, module).Print();
  return absl::StrCat(module.text, "graph", last);
}

}  // namespace

std::string ToString(const Argument& argument) {
  return ArgumentPrinter().Print(argument);
}

std::string ToString(const Graph& graph) { return Print(graph, false); }

std::string StructuralKey(const Graph& graph) { return Print(graph, true); }

std::string OriginText(const Origin& origin) {
  std::string text;
  if (!origin.op.empty()) absl::StrAppend(&text, " from ", Quote(origin.op));
  if (!origin.layer.empty()) {
    absl::StrAppend(&text, " in ", Quote(origin.layer));
  }
  if (origin.file.empty() && origin.line == 0 && origin.callers.empty())
    return text;
  absl::StrAppend(&text, " at ", Quote(origin.file), ":", origin.line);
  for (const auto& [file, line] : origin.callers) {
    absl::StrAppend(&text, ", ", Quote(file), ":", line);
  }
  return text;
}

std::string ExactText(const TensorType& type) {
  std::string text = type.ToString();
  if (text.find("strides") == std::string::npos &&
      type.layout.strides != Layout::RowMajor(type.shape()).strides) {
    text.insert(text.find(']') + 1, " strides" + ToString(type.layout.strides));
  }
  return text;
}

std::string ToString(const Graph& graph, const Statement& statement) {
  Module module;
  return GraphPrinter(graph, module, {}).Line(statement);
}

}  // namespace sirocco
