// Tokens, expressions and types: what the text forms of every IR share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "symbolic/layout.h"

namespace sirocco {

struct Token {
  enum Kind : uint8_t {
    kEnd,
    kWord,         // add, f32, s0
    kName,         // %x, %12, @body: the text includes the sign
    kInteger,      // Without a sign.
    kReal,         // 1.5, 1e-05
    kString,       // The text includes the quotes.
    kPunctuation,  // One character, or .. // == <= >= != += ->
  };
  Kind kind = kEnd;
  absl::string_view text;
  int line = 1;
  int column = 1;
};

// Skips a byte-order mark, white space and comments from # to the line's end.
// The first failure is kept, as "line:column: problem". From then on every
// token is kEnd and readers give dummy values, so a parser need only check ok()
// in its loops and before it uses what it read.
class Lexer {
 public:
  explicit Lexer(absl::string_view text);

  const Token& Peek() const { return next_; }
  Token PeekSecond() const;
  Token Take();
  bool Sees(absl::string_view text) const { return next_.text == text; }
  // Takes the next token if it is `text`.
  bool Accept(absl::string_view text);
  void Expect(absl::string_view text);
  // `what` completes "expected ...".
  Token Expect(Token::Kind kind, absl::string_view what);

  // Each number may have a minus sign. A real may be an integer, inf or nan.
  int64_t Integer(int64_t min = SymbolRange::kNoMin,
                  int64_t max = SymbolRange::kNoMax);
  double Real();
  std::string String();
  // Reads items between commas up to `close`, and takes that too. Lists that
  // nest too deep for the stack fail.
  void List(absl::string_view close, absl::FunctionRef<void()> read_item);
  // Runs `read` one level deeper, under the same limit.
  void Nested(absl::FunctionRef<void()> read);

  void Fail(const Token& at, absl::string_view problem);
  // "expected `what`, got ..." at the next token.
  void FailExpecting(absl::string_view what);
  bool ok() const { return status_.ok(); }
  const absl::Status& status() const { return status_; }

 private:
  void Scan();

  absl::string_view rest_;
  Token next_;
  int line_ = 1;
  int column_ = 1;
  int depth_ = 0;
  absl::Status status_;
};

// Whether `text` is one word token.
bool IsWord(absl::string_view text);
// `text` as a string token.
std::string Quote(absl::string_view text);

// Gives the symbol or axis that a word stands for, if any.
using VariableLookup =
    absl::FunctionRef<std::optional<Expr>(absl::string_view word)>;

// Each reads what the type's ToString writes.
Expr ParseExpr(Lexer& lexer, VariableLookup variables);
// "[s0,8]"
Shape ParseExprs(Lexer& lexer, VariableLookup variables);
// "2..512", with "near 8" after it if there is a hint.
SymbolRange ParseSymbolRange(Lexer& lexer);
DType ParseDType(Lexer& lexer);
DeviceId ParseDevice(Lexer& lexer);
TensorType ParseTensorType(Lexer& lexer, VariableLookup variables);

}  // namespace sirocco
