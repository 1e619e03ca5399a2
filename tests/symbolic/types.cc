#include "tests/symbolic/types.h"

#include <gtest/gtest.h>

#include "symbolic/lexer.h"

namespace sirocco {

TensorType TypeOf(absl::string_view text, DeviceId device,
                  absl::Span<const Expr> symbols) {
  Lexer lexer(text);
  TensorType type = ParseTensorType(
      lexer, [&](absl::string_view word) -> std::optional<Expr> {
        for (const Expr& symbol : symbols) {
          if (symbol.ToString() == word) return symbol;
        }
        return std::nullopt;
      });
  lexer.Expect(Token::kEnd, "nothing more");
  EXPECT_TRUE(lexer.ok()) << text << ": " << lexer.status();
  type.device = device;
  return type;
}

}  // namespace sirocco
