#include "symbolic/lexer.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "symbolic/expr_algebra.h"

namespace sirocco {
namespace {

constexpr int kMaxNesting = 100;

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// The kind and length of the token that opens `text`, which is not empty.
std::pair<Token::Kind, size_t> Measure(absl::string_view text) {
  const auto at = [&](size_t i) { return i < text.size() ? text[i] : '\n'; };
  const auto skip = [&](size_t i, auto matches) {
    while (matches(at(i))) ++i;
    return i;
  };
  if (absl::ascii_isdigit(text[0])) {
    const size_t digits = skip(0, absl::ascii_isdigit);
    size_t end = digits;
    if (at(end) == '.' && at(end + 1) != '.') {
      end = skip(end + 1, absl::ascii_isdigit);
    }
    const size_t exponent = end + (at(end + 1) == '-' || at(end + 1) == '+');
    if (absl::ascii_tolower(at(end)) == 'e' &&
        absl::ascii_isdigit(at(exponent + 1))) {
      end = skip(exponent + 1, absl::ascii_isdigit);
    }
    return {end == digits ? Token::kInteger : Token::kReal, end};
  }
  if (IsWordCharacter(text[0])) return {Token::kWord, skip(0, IsWordCharacter)};
  if ((text[0] == '%' || text[0] == '@') && IsWordCharacter(at(1))) {
    return {Token::kName, skip(1, IsWordCharacter)};
  }
  if (text[0] == '"') {
    size_t end = 1;
    while (at(end) != '"' && at(end) != '\n') {
      end += at(end) == '\\' && at(end + 1) != '\n' ? 2 : 1;
    }
    // With no closing quote, the opening one stands alone.
    if (at(end) == '"') return {Token::kString, end + 1};
  }
  for (const char* pair : {"..", "//", "==", "<=", ">=", "!=", "+=", "->"}) {
    if (text[0] == pair[0] && at(1) == pair[1]) return {Token::kPunctuation, 2};
  }
  return {Token::kPunctuation, 1};
}

class ExprParser {
 public:
  ExprParser(Lexer& lexer, VariableLookup variables)
      : lexer_(lexer), variables_(variables) {}

  Expr Sum() {
    Expr sum = Term();
    while (lexer_.Sees("+") || lexer_.Sees("-")) {
      const Token sign = lexer_.Peek();
      // A minus sign is left to the literal, so that the least integer fits.
      lexer_.Accept("+");
      sum += Term();
      Limit(sign, {sum});
    }
    return sum;
  }

 private:
  void Limit(const Token& at, absl::Span<const Expr> factors) {
    if (!IsTractable(factors)) lexer_.Fail(at, "the expression is too large");
  }

  // As in Python, but a leading minus applies to the whole term.
  Expr Term() {
    const bool is_negated =
        lexer_.Sees("-") && lexer_.PeekSecond().text != "9223372036854775808";
    if (is_negated) lexer_.Take();
    Expr value = Factor();
    while (lexer_.Sees("*") || lexer_.Sees("//") || lexer_.Sees("%")) {
      const Token sign = lexer_.Take();
      const Expr other = Factor();
      Limit(sign, {value, other});
      if (lexer_.ok() && sign.text != "*" && ProvablyAtMost(other, 0)) {
        lexer_.Fail(sign, "a divisor must be positive");
      }
      if (!lexer_.ok()) break;
      value = sign.text == "*"   ? value * other
              : sign.text == "%" ? Mod(value, other)
                                 : FloorDiv(value, other);
    }
    return is_negated ? -value : value;
  }

  Expr Factor() {
    const Token token = lexer_.Peek();
    if (token.kind == Token::kInteger || lexer_.Sees("-")) {
      return lexer_.Integer();
    }
    Expr value;
    if (lexer_.Accept("(")) {
      lexer_.Nested([&] { value = Sum(); });
      lexer_.Expect(")");
    } else if (lexer_.Accept("min") || lexer_.Accept("max")) {
      Shape operands;
      lexer_.Expect("(");
      lexer_.List(")", [&] { operands.push_back(Sum()); });
      if (operands.size() != 2) lexer_.Fail(token, "expected two operands");
      Limit(token, operands);
      if (!lexer_.ok()) return 0;
      value = (token.text == "min" ? Min : Max)(operands[0], operands[1]);
    } else if (lexer_.Expect(Token::kWord, "an integer").kind != Token::kEnd) {
      if (std::optional<Expr> known = variables_(token.text)) return *known;
      lexer_.Fail(token, absl::StrCat(token.text, " is not declared"));
    }
    return value;
  }

  Lexer& lexer_;
  VariableLookup variables_;
};

}  // namespace

Lexer::Lexer(absl::string_view text)
    : rest_(absl::StripPrefix(text, "\xEF\xBB\xBF")) {
  Scan();
}

void Lexer::Scan() {
  bool in_comment = false;
  while (!rest_.empty() &&
         (in_comment || rest_[0] == '#' || absl::ascii_isspace(rest_[0]))) {
    const bool ends_line = rest_[0] == '\n';
    in_comment = !ends_line && (in_comment || rest_[0] == '#');
    line_ += ends_line;
    column_ = ends_line ? 1 : column_ + 1;
    rest_.remove_prefix(1);
  }
  next_ = {.line = line_, .column = column_};
  if (rest_.empty()) return;
  const auto [kind, length] = Measure(rest_);
  next_.kind = kind;
  next_.text = rest_.substr(0, length);
  rest_.remove_prefix(length);
  // Columns count characters, not the bytes of UTF-8.
  for (const char byte : next_.text) column_ += (byte & 0xC0) != 0x80;
  if (Sees("\"")) Fail(next_, "the string does not end on its line");
}

Token Lexer::PeekSecond() const {
  Lexer ahead = *this;
  ahead.Take();
  return ahead.next_;
}

Token Lexer::Take() {
  const Token token = next_;
  Scan();
  return token;
}

bool Lexer::Accept(absl::string_view text) {
  if (!Sees(text)) return false;
  Scan();
  return true;
}

void Lexer::Expect(absl::string_view text) {
  if (!Accept(text)) FailExpecting(absl::StrCat("'", text, "'"));
}

Token Lexer::Expect(Token::Kind kind, absl::string_view what) {
  if (next_.kind != kind) FailExpecting(what);
  return Take();
}

int64_t Lexer::Integer(int64_t min, int64_t max) {
  const Token start = next_;
  const char* sign = Accept("-") ? "-" : "";
  const std::string text =
      absl::StrCat(sign, Expect(Token::kInteger, "an integer").text);
  int64_t value = 0;
  if (!absl::SimpleAtoi(text, &value) || value < min || value > max) {
    Fail(start, absl::StrCat("expected an integer from ", min, " to ", max));
  }
  return ok() ? value : std::clamp<int64_t>(0, min, max);
}

double Lexer::Real() {
  const bool is_negated = Accept("-");
  double value = 0;
  const auto [end, error] =
      std::from_chars(next_.text.begin(), next_.text.end(), value);
  if (error != std::errc() || end != next_.text.end()) {
    FailExpecting("a number that f64 can hold");
  }
  Take();
  return is_negated ? -value : value;
}

std::string Lexer::String() {
  const Token token = Expect(Token::kString, "a string in quotes");
  std::string text;
  if (token.kind == Token::kString &&
      !absl::CUnescape(token.text.substr(1, token.text.size() - 2), &text)) {
    Fail(token, "the string has a bad escape");
  }
  return text;
}

void Lexer::List(absl::string_view close, absl::FunctionRef<void()> read_item) {
  while (ok() && !Sees(close)) {
    Nested(read_item);
    if (!Accept(",")) break;
  }
  Expect(close);
}

void Lexer::Nested(absl::FunctionRef<void()> read) {
  if (depth_ == kMaxNesting) return Fail(next_, "this nests too deep");
  ++depth_;
  read();
  --depth_;
}

void Lexer::Fail(const Token& at, absl::string_view problem) {
  status_.Update(absl::InvalidArgumentError(
      absl::StrCat(at.line, ":", at.column, ": ", problem)));
  rest_ = {};
  next_ = {};
}

void Lexer::FailExpecting(absl::string_view what) {
  constexpr size_t kMaxShown = 40;
  const std::string got =
      next_.kind == Token::kEnd
          ? "the end of the text"
          : absl::StrCat("'", absl::CEscape(next_.text.substr(0, kMaxShown)),
                         "'");
  const char* hint =
      next_.kind == Token::kPunctuation && !absl::ascii_isascii(next_.text[0])
          ? "; only strings and comments may go beyond ASCII, in UTF-8"
          : "";
  Fail(next_, absl::StrCat("expected ", what, ", got ", got, hint));
}

bool IsWord(absl::string_view text) {
  return !text.empty() && Measure(text) == std::pair(Token::kWord, text.size());
}

std::string Quote(absl::string_view text) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(text), "\"");
}

Expr ParseExpr(Lexer& lexer, VariableLookup variables) {
  return ExprParser(lexer, variables).Sum();
}

Shape ParseExprs(Lexer& lexer, VariableLookup variables) {
  Shape list;
  lexer.Expect("[");
  lexer.List("]", [&] { list.push_back(ParseExpr(lexer, variables)); });
  return list;
}

SymbolRange ParseSymbolRange(Lexer& lexer) {
  const auto sees_integer = [&] {
    return lexer.Peek().kind == Token::kInteger || lexer.Sees("-");
  };
  SymbolRange range;
  range.min = sees_integer() ? lexer.Integer() : SymbolRange::kNoMin;
  lexer.Expect("..");
  if (sees_integer()) range.max = lexer.Integer(range.min);
  range.hint = lexer.Accept("near")
                   ? lexer.Integer(range.min, range.max)
                   : std::clamp(range.hint, range.min, range.max);
  return range;
}

DType ParseDType(Lexer& lexer) {
  const std::optional<DType> dtype = ParseDType(lexer.Peek().text);
  if (!dtype) lexer.FailExpecting("a dtype");
  lexer.Take();
  return dtype.value_or(DType::kF32);
}

DeviceId ParseDevice(Lexer& lexer) {
  if (lexer.Accept("cpu")) return {};
  if (!lexer.Accept("cuda")) lexer.FailExpecting("a device");
  lexer.Expect(":");
  return {DeviceId::kCuda, static_cast<int>(lexer.Integer(0, INT32_MAX))};
}

TensorType ParseTensorType(Lexer& lexer, VariableLookup variables) {
  const Token start = lexer.Peek();
  TensorType type{.dtype = ParseDType(lexer)};
  Shape shape = ParseExprs(lexer, variables);
  if (shape.size() > kMaxRank || !IsTractable(shape)) {
    lexer.Fail(start, "the shape is too large");
    return type;
  }
  type.layout = Layout::RowMajor(std::move(shape));
  if (lexer.Accept("strides")) {
    Shape strides = ParseExprs(lexer, variables);
    if (strides.size() != type.shape().size()) {
      lexer.Fail(start, "expected one stride per axis");
      return type;
    }
    type.layout.strides = std::move(strides);
  }
  if (lexer.Accept("offset")) {
    lexer.Expect("[");
    type.layout.offset = ParseExpr(lexer, variables);
    lexer.Expect("]");
  }
  if (lexer.Sees("cpu") || lexer.Sees("cuda")) type.device = ParseDevice(lexer);
  return type;
}

}  // namespace sirocco
