#include "tests/symbolic/types.h"

#include <gtest/gtest.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace sirocco {

TensorType TypeOf(absl::string_view text, DeviceId device,
                  absl::Span<const Expr> symbols) {
  const std::vector<absl::string_view> words =
      absl::StrSplit(text, absl::ByAnyChar("[], "), absl::SkipEmpty());
  Shape shape;
  for (absl::string_view word : absl::MakeSpan(words).subspan(1)) {
    const bool is_symbol = absl::ConsumePrefix(&word, "s");
    int64_t number = 0;
    EXPECT_TRUE(absl::SimpleAtoi(word, &number)) << text;
    shape.push_back(is_symbol ? symbols.at(number) : Expr(number));
  }
  return {ParseDType(words[0]).value(), device, Layout::RowMajor(shape)};
}

}  // namespace sirocco
