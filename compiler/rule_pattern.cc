// Rewrite rules written as text.
#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "compiler/rewrite.h"
#include "symbolic/graph_parser.h"
#include "symbolic/ops.h"

namespace sirocco {
namespace {

struct Pattern {
  enum Kind : uint8_t { kConstant, kVariable, kList, kCall };
  Kind kind = kConstant;
  Argument constant;
  std::string variable;
  std::optional<DType> dtype;  // That a variable's tensor must have.
  const OpDef* op = nullptr;
  std::vector<Pattern> items;  // A call has one per parameter.
};

using Bindings = std::map<std::string, Argument>;

class PatternParser {
 public:
  explicit PatternParser(absl::string_view text) : lexer_(text) {}

  // Gives the pattern, and then each of its replacements.
  absl::StatusOr<std::vector<Pattern>> Parse() && {
    std::vector<Pattern> sides = {ParseCall()};
    if (!lexer_.Accept("=") || !lexer_.Accept(">"))
      lexer_.FailExpecting("'=>'");
    is_replacement_ = true;
    do {
      const Token start = lexer_.Peek();
      const Pattern::Kind kind = sides.emplace_back(ParseItem()).kind;
      if (kind != Pattern::kVariable && kind != Pattern::kCall) {
        lexer_.Fail(start, "expected a variable or a call");
      }
    } while (lexer_.Accept(","));
    if (lexer_.Peek().kind != Token::kEnd) lexer_.FailExpecting("nothing more");
    SIROCCO_RETURN_IF_ERROR(lexer_.status());
    return sides;
  }

 private:
  Pattern ParseItem() {
    if (lexer_.Peek().kind == Token::kName) return ParseVariable();
    if (lexer_.Accept("[")) {
      Pattern list{Pattern::kList};
      lexer_.List("]", [&] { list.items.push_back(ParseItem()); });
      return list;
    }
    if (lexer_.Peek().kind == Token::kWord && lexer_.PeekSecond().text == "(") {
      return ParseCall();
    }
    const auto no_symbols = [](absl::string_view) {
      return std::optional<Expr>();
    };
    return {.constant = ParseConstant(lexer_, no_symbols)};
  }

  Pattern ParseVariable() {
    const Token name = lexer_.Take();
    Pattern pattern{.kind = Pattern::kVariable,
                    .variable = std::string(name.text)};
    if (!is_replacement_) {
      variables_.insert(name.text);
      if (lexer_.Accept(":")) pattern.dtype = ParseDType(lexer_);
    } else if (!variables_.contains(name.text)) {
      lexer_.Fail(name, absl::StrCat(name.text, " is not in the pattern"));
    }
    return pattern;
  }

  Pattern ParseCall() {
    const Token name = lexer_.Peek();
    Pattern call{.kind = Pattern::kCall, .op = FindOp(name.text)};
    if (call.op == nullptr) {
      lexer_.FailExpecting("an op");
      return call;
    }
    const OpKind kind = call.op->kind;
    if (kind == OpKind::kWrite || kind == OpKind::kScatter ||
        kind == OpKind::kCall || kind == OpKind::kGuard ||
        (kind == OpKind::kHostCall && is_replacement_)) {
      lexer_.Fail(name,
                  absl::StrCat(name.text,
                               " has effects, so a rule cannot use it here"));
    }
    lexer_.Take();
    const std::vector<Parameter>& parameters = call.op->parameters;
    std::vector<std::optional<Pattern>> given(parameters.size());
    size_t position = 0;
    lexer_.Expect("(");
    lexer_.List(")", [&] {
      const Token start = lexer_.Peek();
      if (lexer_.PeekSecond().text == "=") {
        position = std::ranges::find(parameters, lexer_.Take().text,
                                     &Parameter::name) -
                   parameters.begin();
        lexer_.Take();
      }
      if (position >= given.size() || given[position]) {
        return lexer_.Fail(
            start, absl::StrCat(name.text, " has no parameter left for this"));
      }
      given[position++] = ParseItem();
    });
    for (size_t i = 0; i < given.size(); ++i) {
      const auto& fallback = parameters[i].default_value;
      if (!given[i] && !fallback) {
        lexer_.Fail(
            name, absl::StrCat(name.text, " needs '", parameters[i].name, "'"));
      }
      call.items.push_back(std::move(given[i]).value_or(
          Pattern{.constant = fallback.value_or(Argument())}));
    }
    return call;
  }

  Lexer lexer_;
  absl::flat_hash_set<absl::string_view> variables_;
  bool is_replacement_ = false;
};

// 2 and 2.0 count as the same.
bool AreSame(const Argument& a, const Argument& b) {
  const std::string left = ToString(a);
  const std::string right = ToString(b);
  return left == right || left == right + ".0" || left + ".0" == right;
}

struct Matcher {
  bool MatchesAll(const Pattern& pattern, const Argument::List& arguments) {
    return std::ranges::equal(pattern.items, arguments,
                              [&](const Pattern& item, const Argument& a) {
                                return Matches(item, a);
                              });
  }

  bool Matches(const Pattern& pattern, const Argument& argument) {
    const auto* tensor = argument.As<Tensor>();
    switch (pattern.kind) {
      case Pattern::kConstant:
        return AreSame(pattern.constant, argument);
      case Pattern::kVariable: {
        if (pattern.dtype &&
            (!tensor || site.graph.type(*tensor).dtype != pattern.dtype)) {
          return false;
        }
        const auto [bound, is_new] =
            bindings.try_emplace(pattern.variable, argument);
        return is_new || AreSame(bound->second, argument);
      }
      case Pattern::kList: {
        const auto* list = argument.As<Argument::List>();
        return list != nullptr && MatchesAll(pattern, *list);
      }
      case Pattern::kCall: {
        const Statement* call = tensor ? site.definition(*tensor) : nullptr;
        return call != nullptr && call->op == pattern.op &&
               MatchesAll(pattern, call->arguments);
      }
    }
    return false;
  }

  const RewriteSite& site;
  Bindings bindings;
};

Argument Build(Builder& builder, const Pattern& pattern,
               const Bindings& bindings) {
  if (pattern.kind == Pattern::kConstant) return pattern.constant;
  if (pattern.kind == Pattern::kVariable) return bindings.at(pattern.variable);
  Argument::List items;
  items.reserve(pattern.items.size());
  for (const Pattern& item : pattern.items) {
    items.push_back(Build(builder, item, bindings));
  }
  if (pattern.kind == Pattern::kList) return items;
  return builder(pattern.op->name, std::move(items));
}

}  // namespace

absl::StatusOr<RewriteRule> ParseRule(std::string name,
                                      absl::string_view pattern) {
  SIROCCO_ASSIGN_OR_RETURN(auto parsed, PatternParser(pattern).Parse());
  const auto sides =
      std::make_shared<const std::vector<Pattern>>(std::move(parsed));
  const auto match = [sides](const RewriteSite& site) -> std::any {
    Matcher matcher{site};
    if (!matcher.MatchesAll(sides->front(), site.statement.arguments))
      return {};
    return std::move(matcher.bindings);
  };
  const auto apply = [sides](Builder& builder, const Statement& statement,
                             const std::any& found) {
    std::vector<Tensor> values;
    for (const Pattern& side : absl::MakeSpan(*sides).subspan(1)) {
      const Argument value =
          Build(builder, side, std::any_cast<const Bindings&>(found));
      values.push_back(value.As<Tensor>() ? *value.As<Tensor>() : Tensor());
    }
    // One call may give all of a statement's results.
    const bool is_one_call = values.size() == 1 && builder.status().ok() &&
                             sides->back().kind == Pattern::kCall;
    return is_one_call && statement.results.size() > 1
               ? builder.graph().statements.back().results
               : values;
  };
  return RewriteRule{std::move(name), std::string(sides->front().op->name),
                     match, apply};
}

}  // namespace sirocco
