// Reads the assembly, so that it needs no machine with AVX-512.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "symbolic/graph_parser.h"
#include "tests/support/cpu_backend.h"

namespace sirocco {
namespace {

using testing::ContainsRegex;

// As a scalar store, LLVM 22 would write four bytes for the last bf16 of a row.
TEST(MaskedStoreTest, ATailOfOneNarrowedElementStaysMasked) {
  const auto backend =
      MakeCpuBackend(CpuMachine::For(CpuMachine::Isa::kAvx512), 1);
  const Graph graph = ParseGraph(R"(graph "tail" {
    input "x" %x: bf16[1,3,17,2]
    input "w" %w: bf16[9,1,1,3]
    %y = convolution(%x, %w, stride=[1, 3], padding=[0, 1], dilation=[1, 1], groups=3)
    %positive = gt(%y, 0)
    %z = cast(%positive, bf16)
    return %z
  })")
                          .value();
  const std::string code =
      backend->runtime().Explain(graph).value().kernels.back().code;
  EXPECT_THAT(
      code,
      Not(ContainsRegex("movl\t%e..?, -?[0-9]*\\(%r([a-d]x|[sd]i|[0-9]+)")));
  EXPECT_THAT(code, ContainsRegex("(vpmovdw|vmovdqu16)\t[^\n]*\\) \\{%k"));
}

}  // namespace
}  // namespace sirocco
