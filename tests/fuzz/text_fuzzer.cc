// The text of graphs, plans, kernels and rewrite rules.
#include <array>
#include <random>

#include "compiler/text.h"
#include "symbolic/lexer.h"
#include "tests/fuzz/compile.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace sirocco {
namespace {

constexpr std::array<absl::string_view, 10> kEdges = {"0",
                                                      "1",
                                                      "-1",
                                                      "17",
                                                      "65",
                                                      "2147483648",
                                                      "4294967296",
                                                      "4611686018427387904",
                                                      "9223372036854775807",
                                                      "-9223372036854775808"};

// Puts another of its kind in one token's place, everywhere or once.
std::string ReplaceToken(absl::string_view text, std::minstd_rand& random) {
  std::vector<Token> tokens;
  for (Lexer lexer(text); lexer.Peek().kind != Token::kEnd;) {
    const Token token = lexer.Take();
    if (token.kind != Token::kPunctuation) tokens.push_back(token);
  }
  if (tokens.empty()) return std::string(text);
  const Token old = tokens[random() % tokens.size()];
  std::erase_if(tokens,
                [&](const Token& each) { return each.kind != old.kind; });
  const absl::string_view fresh =
      old.kind == Token::kInteger && random() % 4 != 0
          ? kEdges[random() % kEdges.size()]
          : tokens[random() % tokens.size()].text;
  const bool everywhere = random() % 2 == 0;
  std::string changed(text);
  for (auto at = tokens.rbegin(); at != tokens.rend(); ++at) {
    if (everywhere ? at->text != old.text : at->text.data() != old.text.data())
      continue;
    changed.replace(at->text.data() - text.data(), at->text.size(),
                    fresh.data(), fresh.size());
  }
  return changed;
}

}  // namespace
}  // namespace sirocco

// Changes of single bytes seldom get past the parser.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size,
                                          size_t max_size, unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 4 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const std::string changed =
      sirocco::ReplaceToken({reinterpret_cast<char*>(data), size}, random);
  return changed.copy(reinterpret_cast<char*>(data), max_size);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using sirocco::RequireNoInternalError;
  const absl::string_view text(reinterpret_cast<const char*>(data), size);
  RequireNoInternalError(sirocco::ParseKernel(text).status());
  RequireNoInternalError(sirocco::ParseRule("rule", text).status());
  absl::StatusOr<sirocco::Compilation> read = sirocco::ParseCompilation(text);
  RequireNoInternalError(read.status());
  if (!read.ok()) return 0;
  sirocco::Require(!ToString(*read).empty(), "what was read prints as nothing");
  if (!read->plan) RequireNoInternalError(RunPipeline(*read));
  return 0;
}
