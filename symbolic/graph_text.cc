// Prints the statement IR.
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "symbolic/graph.h"
#include "symbolic/ops.h"

namespace sirocco {
namespace {

template <typename Range>
std::string Join(const Range& items) {
  return absl::StrJoin(items, ", ", [](std::string* text, const auto& item) {
    text->append(ToString(Argument(item)));
  });
}

struct ArgumentPrinter {
  std::string operator()(std::monostate) const { return "none"; }
  std::string operator()(Tensor tensor) const {
    return absl::StrCat("%", tensor.id);
  }
  std::string operator()(bool flag) const { return flag ? "true" : "false"; }
  std::string operator()(const Expr& expr) const { return expr.ToString(); }
  std::string operator()(double real) const {
    return Scalar::FromDouble(real).ToString();
  }
  std::string operator()(DType dtype) const { return std::string(Name(dtype)); }
  std::string operator()(DeviceId device) const { return device.ToString(); }
  std::string operator()(const std::string& text) const {
    return absl::StrCat("\"", absl::Utf8SafeCEscape(text), "\"");
  }
  std::string operator()(const Argument::List& list) const {
    return absl::StrCat("[", Join(list), "]");
  }
};

std::string Declaration(const Graph& graph, Tensor tensor) {
  return absl::StrCat("%", tensor.id, ": ", graph.type(tensor).ToString());
}

std::string Line(const Graph& graph, const Statement& statement) {
  std::vector<std::string> results;
  results.reserve(statement.results.size());
  for (const Tensor result : statement.results) {
    results.push_back(Declaration(graph, result));
  }
  std::vector<std::string> arguments;
  for (size_t i = 0; i < statement.arguments.size(); ++i) {
    const Parameter& parameter = statement.op->parameters[i];
    const std::string text = ToString(statement.arguments[i]);
    if (!parameter.default_value) {
      arguments.push_back(text);
    } else if (text != ToString(*parameter.default_value)) {
      arguments.push_back(absl::StrCat(parameter.name, "=", text));
    }
  }
  const std::string origin =
      absl::Utf8SafeCEscape(statement.origin->ToString());
  return absl::StrCat(absl::StrJoin(results, ", "),
                      results.empty() ? "" : " = ",
                      statement.fast_math ? "fast " : "", statement.op->name,
                      "(", absl::StrJoin(arguments, ", "), ")",
                      origin.empty() ? "" : "  # ", origin);
}

}  // namespace

std::string ToString(const Argument& argument) {
  return std::visit(ArgumentPrinter(), argument.value);
}

std::string ToString(const Graph& graph) {
  std::string text = absl::StrCat("graph ", ToString(graph.name), " {\n");
  for (const Expr& symbol : graph.symbols) {
    const SymbolRange& range = symbol.AsAtom()->range;
    absl::StrAppend(&text, "  ", symbol.ToString(), " in ", range.ToString(),
                    " near ", range.hint, "\n");
  }
  for (const Input& input : graph.inputs) {
    const auto* tensor = std::get_if<Tensor>(&input.value);
    absl::StrAppend(&text, "  input ", ToString(input.name), " ",
                    tensor != nullptr ? Declaration(graph, *tensor)
                                      : std::get<Expr>(input.value).ToString());
    if (input.overlap_group >= 0) {
      absl::StrAppend(&text, " overlaps ", input.overlap_group);
    }
    text += "\n";
  }
  for (const Requirement& requirement : graph.requirements) {
    absl::StrAppend(
        &text, "  require ", requirement.lhs.ToString(),
        requirement.relation == Requirement::kEqual ? " == " : " <= ",
        requirement.rhs.ToString(), "\n");
  }
  for (const Statement& statement : graph.statements) {
    absl::StrAppend(&text, "  ", Line(graph, statement), "\n");
  }
  return absl::StrCat(text, "  return ", Join(graph.outputs), "\n}\n");
}

}  // namespace sirocco
