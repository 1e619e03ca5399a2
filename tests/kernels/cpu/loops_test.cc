// Graphs that reach each loop, scan and scatter schedule, on every machine.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "symbolic/builder.h"
#include "symbolic/status.h"
#include "tests/kernels/loop_graphs.h"
#include "tests/support/cpu_backend.h"

namespace sirocco::loop_graphs {
namespace {

struct Sizes {
  std::vector<int64_t> hints;
  std::vector<std::vector<int64_t>> calls;
};

CheckOptions Filled(decltype(CheckOptions::fill) fill) {
  return {.fill = std::move(fill)};
}

// The input `index_input` holds indices below `limit`.
CheckOptions IndicesIn(int index_input, int64_t limit) {
  return Filled([=](int input, int64_t address) -> std::optional<double> {
    if (input != index_input) return std::nullopt;
    return address * address % limit;
  });
}

class CpuLoopsTest : public testing::TestWithParam<std::tuple<int, int>> {
 protected:
  absl::Status Check(const std::vector<std::string>& types, const Body& body,
                     CheckOptions options = {}, const Sizes& sizes = {}) {
    SIROCCO_ASSIGN_OR_RETURN(const Graph graph,
                             BuildGraph(body, types, sizes.hints));
    options.sizes = sizes.calls;
    options.input_offset = 1;
    return CheckGraph(*backend_, graph, options);
  }

  void Expect(const std::vector<std::string>& types, const Body& body,
              const CheckOptions& options = {}, const Sizes& sizes = {}) {
    EXPECT_EQ(Check(types, body, options, sizes), absl::OkStatus())
        << absl::StrJoin(types, ", ");
  }

 private:
  std::unique_ptr<TestBackend> backend_ = MakeCpuBackend(
      TestMachines()[std::get<0>(GetParam())], std::get<1>(GetParam()));
};

TEST_P(CpuLoopsTest, Pointwise) {
  Expect({"f32[]", "f32[]"}, BiasGelu);
  Expect({"f32[9001]", "f32[1]"}, BiasGelu);
  Expect({"f32[3,3001]", "f32[3001]"}, BiasGelu);
  Expect({"f32[2001,3]", "f32[3]"}, BiasGelu);
  Expect({"f32[5,7,9,43]", "f32[5,1,9,1]"}, BiasGelu);
}

TEST_P(CpuLoopsTest, PointwiseOnEveryDType) {
  for (const std::string dtype : {"u8", "i16", "i64", "f16", "bf16", "f64"}) {
    Expect({dtype + "[3,93]", dtype + "[93]"}, Add);
    Expect({dtype + "[3,s0]", dtype + "[s0]"}, Add, {},
           {{100}, {{1}, {7}, {64}, {93}}});
  }
}

TEST_P(CpuLoopsTest, PointwiseWithSymbolicSizes) {
  Expect({"f32[s0,s1,s2]", "f32[s1,1]"}, BiasGelu, {},
         {{4, 4, 64}, {{1, 1, 1}, {2, 0, 3}, {1, 2, 5003}, {7, 31, 33}}});
}

TEST_P(CpuLoopsTest, PointwiseInPlaceWithGaps) {
  Expect({"f32[37,90]", "f32[37,45]"}, [](Builder& b, const Tensors& in) {
    const Tensor odd = b("slice", {in[0], 1, 1, 90, 2});
    b("copy_", {odd, b("mul", {odd, in[1]})});
    return Tensors{};
  });
}

TEST_P(CpuLoopsTest, TransposedOperands) {
  Expect({"f32[2,101,203]", "f32[2,203,101]"}, AddTransposed);
  Expect({"f64[1,32,64]", "f64[1,64,32]"}, AddTransposed);
  Expect({"bf16[1,7,13]", "bf16[1,13,7]"}, AddTransposed);
  Expect({"f32[2,s0,s1]", "f32[2,s1,s0]"}, AddTransposed, {},
         {{64, 64}, {{1, 1}, {3, 70}, {35, 5}, {33, 600}}});
}

TEST_P(CpuLoopsTest, Softmax) {
  for (const char* type : {"f32[50,197]", "f32[33,3]", "f32[4,64]",
                           "f32[1,2500]", "bf16[3,45]", "f64[3,45]"}) {
    Expect({type}, Along("softmax", 1));
  }
  Expect({"f32[s0,s1]"}, Along("softmax", 1), {},
         {{8, 100},
          {{1, 1},
           {3, 0},
           {5, 31},
           {19, 128},
           {9, 257},
           {9, 512},
           {9, 513},
           {7, 1500}}});
}

TEST_P(CpuLoopsTest, SoftmaxDownColumns) {
  Expect({"f32[3,10,37]"}, Along("softmax", 1));
  Expect({"f32[70,150]"}, Along("softmax", 0));
  Expect({"f32[s0,s1]"}, Along("softmax", 0), {},
         {{8, 100}, {{1, 1}, {0, 3}, {50, 231}}});
}

TEST_P(CpuLoopsTest, SoftmaxInPlace) {
  Expect({"f32[9,77]"}, [](Builder& b, const Tensors& in) {
    b("copy_", {in[0], b("softmax", {in[0], 1})});
    return Tensors{};
  });
}

TEST_P(CpuLoopsTest, LayerNorm) {
  Expect({"f32[40,384]", "f32[40,384]", "f32[384]"}, ResidualNorm);
  Expect({"f16[s0,s1]", "f16[s0,s1]", "f16[s1]"}, ResidualNorm, {},
         {{8, 100}, {{2, 3}, {5, 1100}}});
  Expect({"f32[6,5,37]"}, [](Builder& b, const Tensors& in) {
    return Tensors{b("layer_norm", {b("exp", {in[0]}), List{0, 2}, 1e-5})};
  });
}

TEST_P(CpuLoopsTest, RowReductions) {
  Expect({"f32[4,8]"}, Reduce("sum", {1}));
  Expect({"f32[101,3]"}, Reduce("sum", {1}));
  Expect({"f32[5,6,49]"}, Reduce("mean", {0, 2}));
  Expect({"f32[5,0]"}, Reduce("sum", {1}));
  Expect({"f64[3,700]"}, Reduce("sum", {1}));
  Expect({"i64[7,21]"}, Reduce("prod", {1}));
  Expect({"u8[7,77]"}, Reduce("sum", {1}));
  Expect({"i16[7,77]"}, Reduce("amin", {1}));
  Expect({"bool[40,9]"}, Reduce("amin", {1}));
  Expect({"f32[7,77]"}, Along("argmax", 1));
}

TEST_P(CpuLoopsTest, ColumnReductions) {
  Expect({"f32[5,77]"}, Reduce("sum", {0}));
  Expect({"f32[41,2101]"}, Reduce("sum", {0}));
  Expect({"f64[2,70,19]"}, Reduce("mean", {1}));
  Expect({"i32[7,3,9,21]"}, Reduce("sum", {0, 2}));
  Expect({"bool[50,21]"}, Reduce("amax", {0}));
  Expect({"f32[s0,s1]"}, Reduce("sum", {0}), {},
         {{100, 100}, {{0, 5}, {1, 1}, {17, 1100}, {1500, 51}}});
}

TEST_P(CpuLoopsTest, ReductionsSharedAmongTasks) {
  const auto exp_sum = [](const List& axes) -> Body {
    return [=](Builder& b, const Tensors& in) {
      const Tensor e = b("exp", {in[0]});
      return Tensors{e, b("mean", {e, axes}), b("amax", {e, axes})};
    };
  };
  Expect({"f32[20011]"}, exp_sum({0}));
  Expect({"f64[2,9001]"}, exp_sum({1}));
  Expect({"f32[30,2,333]"}, exp_sum({0, 2}));
  Expect({"f32[2,700,13]"}, exp_sum({1}));
  Expect({"f32[s0,s1]"}, exp_sum({1}), {}, {{4, 64}, {{3, 5}, {1, 20011}}});
}

TEST_P(CpuLoopsTest, ReductionsKeepNanAndInfinity) {
  const CheckOptions special =
      Filled([](int, int64_t address) -> std::optional<double> {
        if (address % 2111 == 5)
          return std::numeric_limits<double>::quiet_NaN();
        if (address % 1303 == 7) return std::numeric_limits<double>::infinity();
        return std::nullopt;
      });
  for (const int axis : {0, 1}) {
    Expect({"f32[40,611]"}, Reduce("amax", {axis}), special);
    Expect({"f32[40,611]"}, Reduce("amin", {axis}), special);
    Expect({"f64[40,611]"}, Reduce("sum", {axis}), special);
  }
}

TEST_P(CpuLoopsTest, Scans) {
  Expect({"f32[50,301]"}, Along("cumsum", 1));
  Expect({"f32[50,301]"}, Along("cumsum", 0));
  Expect({"i64[77]"}, Along("cumsum", 0));
  Expect({"i32[3,21]"}, Along("cumprod", 1));
  Expect({"f32[11,9]"}, Along("cumprod", 1));
  Expect({"f64[9]"}, Along("cumprod", 0));
  Expect({"bf16[s0,s1]"}, Along("cumsum", 1), {},
         {{2, 100}, {{1, 1}, {2, 0}, {3, 45}}});
}

Body Scatter(bool accumulate, const char* combine = "add") {
  return [=](Builder& b, const Tensors& in) {
    b("scatter_", {in[0], List{in[1]}, in[2], accumulate, false, combine});
    return Tensors{};
  };
}

TEST_P(CpuLoopsTest, Gathers) {
  Expect({"f32[11,45]", "i64[30]"}, Gather, IndicesIn(1, 11));
  Expect({"f32[11]", "i32[s0]"}, Gather, IndicesIn(1, 11), {{64}, {{1}, {45}}});
}

TEST_P(CpuLoopsTest, ScattersTakeCollisionsInOrder) {
  for (const bool accumulate : {false, true}) {
    Expect({"f32[11,45]", "i64[30]", "f32[30,45]"}, Scatter(accumulate),
           IndicesIn(1, 11));
    Expect({"i32[11]", "i64[30]", "i32[30]"}, Scatter(accumulate),
           IndicesIn(1, 11));
    Expect({"bool[11,5]", "i64[9]", "bool[9,5]"}, Scatter(accumulate),
           IndicesIn(1, 11));
    Expect({"f16[11,s0]", "i64[9]", "f16[9,s0]"}, Scatter(accumulate),
           IndicesIn(1, 11), {{64}, {{1}, {21}}});
  }
}

// An odd number of rows puts the border between two tasks inside one of them.
TEST_P(CpuLoopsTest, TasksShareTheDestinationOfLongRows) {
  for (const bool accumulate : {false, true}) {
    Expect({"f32[7,301]", "i64[400]", "f32[400,301]"}, Scatter(accumulate),
           IndicesIn(1, 7));
  }
  Expect({"bf16[7,s0]", "i64[400]", "bf16[400,s0]"}, Scatter(true, "max"),
         IndicesIn(1, 7), {{300}, {{0}, {5}, {256}, {411}}});
}

// The rows of the destination lie `pitch` apart, and overlap if that is
// below 11.
TEST_P(CpuLoopsTest, TasksShareRowsThatCannotCollide) {
  for (const int pitch : {11, 10}) {
    for (const bool accumulate : {false, true}) {
      const auto along_rows = [&](Builder& b, const Tensors& in) {
        const Tensor columns =
            b("as_strided", {in[0], List{11, 37}, List{1, pitch}, 0});
        return Scatter(accumulate)(b, {columns, in[1], in[2]});
      };
      Expect({"i32[407]", "i64[s0]", "i32[s0,37]"}, along_rows,
             IndicesIn(1, 11), {{900}, {{0}, {3}, {900}}});
    }
  }
}

TEST_P(CpuLoopsTest, ScattersCombineInOtherWays) {
  Expect({"f32[11,45]", "i64[30]", "f32[30,45]"}, Scatter(true, "max"),
         IndicesIn(1, 11));
  Expect({"bf16[11]", "i64[30]", "bf16[30]"}, Scatter(true, "min"),
         IndicesIn(1, 11));
  Expect({"i32[11,5]", "i64[9]", "i32[9,5]"}, Scatter(true, "mul"),
         IndicesIn(1, 11));
  Expect({"bool[11,5]", "i64[9]", "bool[9,5]"}, Scatter(true, "mul"),
         IndicesIn(1, 11));
}

TEST_P(CpuLoopsTest, BadIndicesAreErrors) {
  const CheckOptions bad = Filled([](int input, int64_t address) {
    return input == 1 && address == 20 ? 1e9 : 0;
  });
  EXPECT_EQ(Check({"f32[11]", "i64[30]"}, Gather, bad).code(),
            absl::StatusCode::kOutOfRange);
  EXPECT_EQ(
      Check({"f32[11,9]", "i64[30]", "f32[30,9]"}, Scatter(true), bad).code(),
      absl::StatusCode::kOutOfRange);
}

std::string NameOf(const testing::TestParamInfo<std::tuple<int, int>>& info) {
  const auto [machine, threads] = info.param;
  return absl::StrCat("Bytes", TestMachines()[machine].vector_bytes, "Threads",
                      threads);
}

INSTANTIATE_TEST_SUITE_P(Machines, CpuLoopsTest,
                         testing::Combine(testing::Range(0, 3),
                                          testing::Values(1, 3)),
                         NameOf);

}  // namespace
}  // namespace sirocco::loop_graphs
