#include "symbolic/graph_parser.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "symbolic/builder.h"
#include "symbolic/calls.h"
#include "symbolic/ops.h"

namespace sirocco {
namespace {

using Bodies = absl::flat_hash_map<absl::string_view, GraphRef>;

struct Declaration {
  Token name;
  std::optional<TensorType> type;
  bool stop_gradient = true;
};

// Reads one graph, from its opening brace.
class GraphParser {
 public:
  GraphParser(Lexer& lexer, const ContextRegistry& contexts,
              const Bodies& bodies, std::string name)
      : lexer_(lexer),
        contexts_(contexts),
        bodies_(bodies),
        builder_(std::move(name)) {}

  Graph Parse() && {
    lexer_.Expect("{");
    while (lexer_.ok() && !lexer_.Accept("return")) ParseLine();
    const Token end = lexer_.Peek();
    std::vector<Tensor> outputs;
    lexer_.List("}", [&] { outputs.push_back(ParseTensor()); });
    if (!lexer_.ok()) return {};
    MergeRequirements(std::move(requirements_), builder_.graph());
    return ValueAt(end, std::move(builder_).Finish(std::move(outputs)));
  }

 private:
  template <typename T>
  T ValueAt(const Token& at, absl::StatusOr<T> value) {
    if (value.ok()) return *std::move(value);
    lexer_.Fail(at, value.status().message());
    return T();
  }

  // As a VariableLookup.
  auto Symbols() const {
    return [this](absl::string_view word) -> std::optional<Expr> {
      const auto found = symbols_.find(word);
      return found == symbols_.end() ? std::optional<Expr>() : found->second;
    };
  }

  // The op's first argument is text, which no size expression holds.
  bool SeesRequireOp() const {
    if (!lexer_.Sees("require")) return false;
    Lexer ahead = lexer_;
    ahead.Take();
    return ahead.PeekSecond().kind == Token::kString;
  }

  void ParseLine() {
    if (lexer_.Sees("input") || lexer_.Sees("parameter")) return ParseInput();
    if (!SeesRequireOp() && lexer_.Accept("require")) return ParseRequirement();
    if (lexer_.Peek().kind != Token::kWord ||
        lexer_.PeekSecond().text != "in") {
      return ParseStatement();
    }
    const Token name = lexer_.Take();
    lexer_.Take();
    const Expr symbol = builder_.AddSymbol(ParseSymbolRange(lexer_));
    if (!symbols_.emplace(name.text, symbol).second) {
      lexer_.Fail(name, absl::StrCat(name.text, " is declared twice"));
    }
  }

  void ParseInput() {
    const bool is_parameter = lexer_.Take().text == "parameter";
    const bool is_named = lexer_.Peek().kind == Token::kString;
    std::string name = is_named ? lexer_.String() : "";
    if (lexer_.Peek().kind != Token::kName) {
      if (!is_named) name = std::string(lexer_.Peek().text);
      builder_.AddIntegerInput(std::move(name), ParseExpr(lexer_, Symbols()));
    } else {
      const Declaration input = ParseDeclaration();
      if (!input.type) lexer_.FailExpecting("':' and a type");
      if (!is_named) name = std::string(input.name.text.substr(1));
      const int64_t group =
          lexer_.Accept("overlaps") ? lexer_.Integer(0, INT32_MAX) : -1;
      if (!lexer_.ok()) return;
      Define(input.name,
             ValueAt(input.name, builder_.AddInput(std::move(name), *input.type,
                                                   static_cast<int>(group),
                                                   input.stop_gradient)));
      if (lexer_.ok() && lexer_.Accept("fixed")) {
        builder_.graph().inputs.back().is_fixed = true;
      }
    }
    if (lexer_.ok()) builder_.graph().inputs.back().is_parameter = is_parameter;
  }

  void ParseRequirement() {
    Requirement requirement{.lhs = ParseExpr(lexer_, Symbols())};
    if (lexer_.Accept("<=")) {
      requirement.relation = Requirement::kAtMost;
    } else if (!lexer_.Accept("==")) {
      lexer_.FailExpecting("'==' or '<='");
    }
    requirement.rhs = ParseExpr(lexer_, Symbols());
    requirement.problem = lexer_.Peek().kind == Token::kString
                              ? lexer_.String()
                              : "a requirement does not hold";
    if (lexer_.Accept("else")) requirement.code = ParseErrorCode(lexer_);
    requirement.origin = ParseOrigin(lexer_);
    requirements_.push_back(std::move(requirement));
  }

  Declaration ParseDeclaration() {
    Declaration declaration{lexer_.Expect(Token::kName, "a tensor")};
    if (lexer_.Accept(":")) {
      declaration.type = ParseTensorType(lexer_, Symbols());
      declaration.stop_gradient = !lexer_.Accept("grad");
    }
    return declaration;
  }

  void Define(const Token& name, Tensor tensor) {
    if (!tensors_.emplace(name.text, tensor).second) {
      lexer_.Fail(name, absl::StrCat(name.text, " is defined twice"));
    }
  }

  Tensor ParseTensor() {
    const Token name = lexer_.Expect(Token::kName, "a tensor");
    const auto found = tensors_.find(name.text);
    if (found != tensors_.end()) return found->second;
    lexer_.Fail(name, absl::StrCat(name.text, " is not defined"));
    return {};
  }

  Argument ParseArgument() {
    if (lexer_.Peek().kind == Token::kName) return ParseTensor();
    if (lexer_.Accept("[")) return ParseList("]");
    if (lexer_.Accept("{")) {
      Argument::Map map;
      lexer_.List("}", [&] { ParseKeyword(map); });
      return map;
    }
    if (lexer_.Accept("slice")) {
      lexer_.Expect("(");
      return Argument::Slice{ParseList(")")};
    }
    return ParseConstant(lexer_, Symbols());
  }

  Argument::List ParseList(absl::string_view close) {
    Argument::List list;
    lexer_.List(close, [&] { list.push_back(ParseArgument()); });
    return list;
  }

  void ParseKeyword(Keywords& keywords) {
    std::string name =
        lexer_.Peek().kind == Token::kString
            ? lexer_.String()
            : std::string(lexer_.Expect(Token::kWord, "a keyword").text);
    lexer_.Expect("=");
    keywords.emplace_back(std::move(name), ParseArgument());
  }

  void ParseArguments(Argument::List& arguments, Keywords& keywords) {
    lexer_.Expect("(");
    lexer_.List(")", [&] {
      if (!keywords.empty() || lexer_.PeekSecond().text == "=") {
        return ParseKeyword(keywords);
      }
      arguments.push_back(ParseArgument());
    });
  }

  void ParseOpCall(Statement& statement, Keywords& keywords) {
    if (lexer_.Peek().kind == Token::kName) {
      statement.kind = Statement::kMethod;
      statement.arguments.emplace_back(ParseTensor());
      lexer_.Expect(".");
    }
    const Token op = lexer_.Expect(Token::kWord, "a statement or 'return'");
    statement.op = FindOp(op.text);
    if (statement.op == nullptr) {
      lexer_.Fail(op, absl::StrCat(op.text, ": there is no such op"));
    }
    ParseArguments(statement.arguments, keywords);
  }

  void ParseBodyCall(Statement& statement) {
    const absl::string_view kind = lexer_.Take().text;
    statement.op = FindOp("call");
    statement.kind = kind == "layer"  ? Statement::kLayer
                     : kind == "call" ? Statement::kGraph
                                      : Statement::kFunction;
    std::optional<std::string> name;
    if (lexer_.Peek().kind == Token::kString) name = lexer_.String();
    Callee callee{.identity = lexer_.Accept("id") ? lexer_.Integer() : 0};
    const bool is_weak = lexer_.Accept("weak");
    const Token label = lexer_.Expect(Token::kName, "a graph's @label");
    const auto body = bodies_.find(label.text);
    if (body == bodies_.end()) {
      return lexer_.Fail(label, absl::StrCat(label.text,
                                             " is not a graph above this "
                                             "one; calls may not recurse"));
    }
    callee.body = body->second;
    callee.name = name.value_or(callee.body->name);
    if (is_weak) callee.owner = Immortal();
    statement.callee = std::make_shared<Callee>(std::move(callee));
    Argument::List arguments;
    Keywords keywords;
    ParseArguments(arguments, keywords);
    statement.arguments = {std::move(arguments), std::move(keywords)};
  }

  // A layer that was read from text has no host to drop it.
  static std::weak_ptr<const void> Immortal() {
    static const auto* const kOwner =
        new std::shared_ptr<const void>(std::make_shared<char>());
    return *kOwner;
  }

  ContextStack ParseContexts() {
    if (!lexer_.Accept("with")) return nullptr;
    auto stack = std::make_shared<std::vector<Context>>();
    do {
      const Token type = lexer_.Expect(Token::kWord, "a context");
      Argument value;
      if (lexer_.Accept("(")) {
        value = ParseArgument();
        lexer_.Expect(")");
      }
      stack->push_back(
          ValueAt(type, contexts_.Make(type.text, std::move(value))));
    } while (lexer_.Accept(","));
    return stack;
  }

  void ParseStatement() {
    std::vector<Declaration> results;
    if (lexer_.Peek().kind == Token::kName && lexer_.PeekSecond().text != ".") {
      lexer_.List("=", [&] { results.push_back(ParseDeclaration()); });
    }
    Statement statement{.fast_math = lexer_.Accept("fast")};
    Keywords keywords;
    const Token start = lexer_.Peek();
    if (lexer_.Sees("layer") || lexer_.Sees("call") ||
        lexer_.Sees("function")) {
      ParseBodyCall(statement);
    } else {
      ParseOpCall(statement, keywords);
    }
    statement.contexts = ParseContexts();
    statement.origin = ParseOrigin(lexer_);
    if (!lexer_.ok()) return;
    std::vector<TensorType> declared;
    for (size_t i = 0; i < results.size() && results[i].type; ++i) {
      declared.push_back(*results[i].type);
    }
    const std::vector<Tensor> tensors = ValueAt(
        start,
        builder_.Record(std::move(statement), std::move(keywords), declared));
    if (lexer_.ok()) DefineResults(start, results, tensors);
  }

  // Results at the end may go unnamed.
  void DefineResults(const Token& start, absl::Span<const Declaration> results,
                     absl::Span<const Tensor> tensors) {
    if (results.size() > tensors.size()) {
      return lexer_.Fail(start,
                         absl::StrCat("the statement gives ", tensors.size(),
                                      " results, not ", results.size()));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      const auto& [name, type, stop_gradient] = results[i];
      Define(name, tensors[i]);
      if (!type) continue;
      TensorInfo& info = builder_.graph().tensors[tensors[i].id];
      info.stop_gradient = stop_gradient;
      if (*type != info.type && type->ToString() != info.type.ToString()) {
        lexer_.Fail(name, absl::StrCat(name.text, " is ", info.type.ToString(),
                                       ", not ", type->ToString()));
      }
    }
  }

  Lexer& lexer_;
  const ContextRegistry& contexts_;
  const Bodies& bodies_;
  Builder builder_;
  absl::flat_hash_map<absl::string_view, Expr> symbols_;
  absl::flat_hash_map<absl::string_view, Tensor> tensors_;
  std::vector<Requirement> requirements_;  // Those that the text states.
};

std::pair<std::string, int> ParseFrame(Lexer& lexer) {
  std::string file = lexer.String();
  lexer.Expect(":");
  return {std::move(file), lexer.Integer(INT32_MIN, INT32_MAX)};
}

}  // namespace

absl::StatusCode ParseErrorCode(Lexer& lexer) {
  constexpr int kLast = static_cast<int>(absl::StatusCode::kUnauthenticated);
  for (int number = 1; number <= kLast; ++number) {
    const auto code = static_cast<absl::StatusCode>(number);
    if (lexer.Accept(absl::StatusCodeToString(code))) return code;
  }
  lexer.FailExpecting("an error code such as OUT_OF_RANGE");
  return absl::StatusCode::kUnknown;
}

OriginRef ParseOrigin(Lexer& lexer) {
  Origin origin;
  if (lexer.Accept("from")) origin.op = lexer.String();
  if (lexer.Accept("in")) origin.layer = lexer.String();
  if (lexer.Accept("at")) {
    std::tie(origin.file, origin.line) = ParseFrame(lexer);
    while (lexer.Accept(",")) origin.callers.push_back(ParseFrame(lexer));
  }
  return std::make_shared<Origin>(std::move(origin));
}

Argument ParseConstant(Lexer& lexer, VariableLookup variables) {
  const Token token = lexer.Peek();
  if (token.kind == Token::kString) return lexer.String();
  if (lexer.Accept("none")) return {};
  if (lexer.Accept("true")) return true;
  if (lexer.Accept("false")) return false;
  if (lexer.Sees("cpu") || lexer.Sees("cuda")) return ParseDevice(lexer);
  if (ParseDType(token.text)) return ParseDType(lexer);
  const Token number = lexer.Sees("-") ? lexer.PeekSecond() : token;
  if (number.kind == Token::kReal || number.text == "inf" ||
      number.text == "nan") {
    return lexer.Real();
  }
  return ParseExpr(lexer, variables);
}

absl::StatusOr<Graph> ParseGraph(Lexer& lexer,
                                 const ContextRegistry& contexts) {
  Bodies bodies;
  while (true) {
    lexer.Expect("graph");
    const Token label =
        lexer.Peek().kind == Token::kName ? lexer.Take() : Token();
    if (bodies.contains(label.text)) {
      lexer.Fail(label, absl::StrCat(label.text, " is defined twice"));
    }
    std::string name = lexer.Peek().kind == Token::kString ? lexer.String()
                       : label.text.empty() ? ""
                                            : std::string(label.text.substr(1));
    Graph graph = GraphParser(lexer, contexts, bodies, std::move(name)).Parse();
    if (!lexer.ok()) return lexer.status();
    if (label.text.empty() || !lexer.Sees("graph")) return graph;
    bodies[label.text] = std::make_shared<const Graph>(std::move(graph));
  }
}

absl::StatusOr<Graph> ParseGraph(absl::string_view text,
                                 const ContextRegistry& contexts) {
  Lexer lexer(text);
  absl::StatusOr<Graph> graph = ParseGraph(lexer, contexts);
  lexer.Expect(Token::kEnd, "the end of the text");
  if (!lexer.ok()) return lexer.status();
  return graph;
}

}  // namespace sirocco
