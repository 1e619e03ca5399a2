// Ways in which graph compilers have gone wrong, on a GPU.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <latch>
#include <numeric>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "symbolic/builder.h"
#include "tests/runtime/cuda/caller.h"

namespace sirocco {
namespace {

using testing::ContainsRegex;
using testing::Each;
using testing::ElementsAre;
using testing::Gt;
using testing::HasSubstr;
using testing::Not;
using testing::SizeIs;
using List = Argument::List;
using Values = std::vector<double>;

constexpr double kInf = HUGE_VAL;
// The third call is the first to replay a CUDA graph, and the next patches it.
constexpr int kCalls = 4;
// Enough for a matmul to go to cuBLASLt.
constexpr int kDepth = 132;

// Input i holds `values[i]`, over and over. Results must match to the bit.
CheckOptions Exactly(std::vector<Values> values) {
  return {.fill =
              [values = std::move(values)](int input, int64_t address) {
                return values[input][address % values[input].size()];
              },
          .epsilons = 0};
}

class CudaHazardTest : public CudaRuntimeTest {
 protected:
  // With few multiprocessors, small sizes count as large.
  explicit CudaHazardTest(std::unique_ptr<CudaBackend> backend =
                              MakeCudaBackend({.multiprocessors = 4,
                                               .assemble = false}))
      : CudaRuntimeTest(std::move(backend)) {}

  Tensor Input(absl::string_view type, std::vector<Expr> strides = {},
               int overlap_group = -1) {
    TensorType parsed = TypeOf(type, kCuda0, b_.graph().symbols);
    if (!strides.empty()) parsed.layout.strides = std::move(strides);
    return Unwrap(b_.AddInput(absl::StrCat("x", b_.graph().inputs.size()),
                              parsed, overlap_group));
  }
  Tensor Transposed(Tensor x) { return b_("permute", {x, List{1, 0}}); }
  void AddInPlace(Tensor x, const Argument& y) {
    b_("copy_", {x, b_("add", {x, y})});
  }

  // These end the graph, and begin another.
  Graph Finish(std::vector<Tensor> outputs) {
    return Unwrap(
        std::exchange(b_, Builder("test")).Finish(std::move(outputs)));
  }
  std::unique_ptr<Program> Compile(Tensor output) {
    return Unwrap(backend.runtime().Compile(Finish({output})));
  }
  // Makes each call often enough to replay it.
  absl::Status Check(std::vector<Tensor> outputs, CheckOptions options = {}) {
    if (options.sizes.empty()) options.sizes.emplace_back();
    for (const auto& sizes : std::exchange(options.sizes, {})) {
      options.sizes.insert(options.sizes.end(), kCalls, sizes);
    }
    return CheckGraph(backend, Finish(std::move(outputs)), options);
  }

  Values Run(const Program& program, const std::vector<GpuTensor>& inputs) {
    return caller.Read(Unwrap(caller.Run(program, inputs)));
  }
  GpuTensor Filled(int64_t rows, int64_t columns, double value) {
    return caller.Make(DType::kF32, {rows, columns},
                       Values(rows * columns, value));
  }

  // Of x [9, kDepth] and w [kDepth, 12]: a kernel, cuBLASLt, and a kernel that
  // reads w too. Filled with x and w, it gives 12 w (kDepth (x + 1) + 1).
  std::unique_ptr<Program> CompileLayer() {
    const Tensor x = Input("f32[9,132]");
    const Tensor w = Input("f32[132,12]");
    const Tensor y = b_("matmul", {b_("add", {x, 1.0}), w});
    return Compile(
        b_("sum", {b_("add", {y, b_("select", {w, 0, 0})}), List{1}}));
  }
  static double Layer(double x, double w) {
    return 12 * w * (kDepth * (x + 1) + 1);
  }

  Builder b_{"test"};
};

TEST_F(CudaHazardTest, ReadsSeeTheWritesBeforeThemAndNoOthers) {
  const Tensor a = Input("f32[40,36]");
  const Tensor b = Input("f32[40,36]");
  const Tensor x = Input("f32[36,36]");
  b_("copy_", {a, b});
  // Nothing that the next write needs comes from this.
  const Tensor before = b_("amax", {b, List{0}});
  AddInPlace(b, 1.0);
  AddInPlace(x, b_("flip", {x, List{0}}));
  AddInPlace(x, Transposed(x));
  AddInPlace(b_("slice", {b_("view", {x, List{-1}}), 0, 0, 36 * 36, 2}), 5.0);
  EXPECT_EQ(Check({before, b_("amax", {x, List{1}}), b_("sub", {a, b})},
                  {.epsilons = 0}),
            absl::OkStatus());
  SIROCCO_EXPECT_COUNTER(backend, graph_launches, 2);
}

TEST_F(CudaHazardTest, ALibraryMayWriteOverItsOwnOperands) {
  const Tensor x = Input("f32[9,132]");
  const Tensor sums = Input("f32[9,132]");
  const Tensor w = Input("f32[132,132]");
  AddInPlace(sums, b_("matmul", {x, w}));
  b_("copy_", {x, b_("matmul", {x, w})});
  EXPECT_EQ(
      Check({}, Exactly({{1, -2, 0, 3, 1}, {4, 7}, {2, 0, -1, 1, 0, 3, 1}})),
      absl::OkStatus());
  SIROCCO_EXPECT_COUNTER(backend, gemms_run, Gt(0));
}

TEST_F(CudaHazardTest, InputsOfOneGroupMayOverlap) {
  const Tensor a = Input("f32[1500]", {}, 0);
  const Tensor b = Input("f32[1500]", {}, 0);
  const Tensor before = b_("amax", {b, List{0}});
  AddInPlace(a, b);
  EXPECT_EQ(Check({before, b_("mul", {a, b})}, {.epsilons = 0}),
            absl::OkStatus());
}

TEST_F(CudaHazardTest, InputsThatBeginToOverlapAreRefusedUntouched) {
  const Tensor a = Input("f32[2,2]");
  const Tensor b = Input("f32[2,2]");
  AddInPlace(a, 1.0);
  const auto program = Compile(b_("cumsum", {b_("mul", {a, b}), 0}));
  const GpuTensor x = Filled(2, 2, 0);
  for (int call = 0; call < kCalls; ++call) Run(*program, {x, Filled(2, 2, 1)});
  EXPECT_THAT(caller.Run(*program, {x, x}).status().ToString(),
              HasSubstr("overlap"));
  EXPECT_THAT(caller.Read(x), Each(kCalls));
}

TEST_F(CudaHazardTest, InputsMayHaveAnyLayoutAndOutputsFollowIt) {
  using Strides = std::vector<Expr>;
  for (const Strides& strides :
       {Strides{1, 12}, Strides{0, 1}, Strides{1, 0}, Strides{267, 2}}) {
    const Graph graph = [&] {
      const Tensor x = Input("f32[12,132]", strides);
      return Finish({b_("add", {x, x}), b_("sum", {x, List{1}}),
                     b_("matmul", {x, Input("f32[132,10]")})});
    }();
    for (const int offset : {0, 1}) {
      EXPECT_EQ(CheckGraph(backend, graph, {.input_offset = offset}),
                absl::OkStatus())
          << strides[0].Hint() << " " << strides[1].Hint() << " " << offset;
    }
  }
}

TEST_F(CudaHazardTest, NoBroadcastSurvivesASizeOfOne) {
  b_.AddSymbol({.hint = 1});
  b_.AddSymbol({.hint = 1});
  const Tensor y = b_("add", {Input("f32[s0,s1]"), Input("f32[s1]")});
  EXPECT_EQ(Check({y, b_("sum", {y, List{0}}), b_("cumsum", {y, 1})},
                  {.sizes = {{1, 1}, {3, 3}, {0, 3}, {3, 0}, {5, 1}}}),
            absl::OkStatus());
}

TEST_F(CudaHazardTest, NoLibraryIsGivenASizeOfZero) {
  b_.AddSymbol({.hint = 12});
  b_.AddSymbol({.hint = kDepth});
  EXPECT_EQ(Check({b_("matmul", {Input("f32[s0,s1]"), Input("f32[s1,12]")})},
                  {.sizes = {{12, kDepth}, {0, kDepth}, {12, 0}, {1, kDepth}}}),
            absl::OkStatus());
  SIROCCO_EXPECT_COUNTER(backend, gemms_run, Gt(0));

  b_.AddSymbol({.hint = 2});
  b_.AddSymbol({.hint = 16});
  const Tensor keys = Input("f16[s0,s1,8]");
  EXPECT_EQ(Check({b_("attention", {Input("f16[s0,20,8]"), keys, keys, 0.5})},
                  {.sizes = {{2, 16}, {0, 16}, {2, 0}, {1, 1}}}),
            absl::OkStatus());
  SIROCCO_EXPECT_COUNTER(backend, attentions_run, Gt(0));

  b_.AddSymbol({.hint = 2});
  EXPECT_EQ(Check({b_("convolution",
                      {Input("f32[s0,8,5,5]"), Input("f32[8,8,3,3]")})},
                  {.sizes = {{2}, {0}, {1}}}),
            absl::OkStatus());
  SIROCCO_EXPECT_COUNTER(backend, convolutions_run, Gt(0));
}

TEST_F(CudaHazardTest, IntegersWrapAndShiftAtTheirOwnWidth) {
  const Tensor big = Input("i64[5]");
  const Tensor small = Input("i8[5]");
  const Tensor places = Input("i64[5]");
  std::vector outputs = {b_("sum", {big, List{0}})};
  for (const Tensor x : {big, small, b_("cast", {big, DType::kI32})}) {
    const Tensor by = b_("cast", {places, b_.type(x).dtype});
    outputs.insert(outputs.end(),
                   {b_("mul", {x, x}), b_("neg", {x}),
                    b_("shift_left", {x, by}), b_("shift_right", {x, by})});
  }
  EXPECT_EQ(Check(outputs, Exactly({{0x1p33 + 1, -0x1p62, 0x1p31, -3, 1},
                                    {-128, 127, -3, 100, 1},
                                    {64, 8, 33, -1, 63}})),
            absl::OkStatus());
}

// The kernel was compiled for sizes that 32 bits can count.
TEST_F(CudaHazardTest, AddressesReachPastTwoToThe31) {
  constexpr int64_t kFar = int64_t{1} << 30;
  b_.AddSymbol({.min = 4, .hint = 16});
  const auto program = Compile(
      b_("cast", {b_("select", {Input("u8[3,s0]"), 1, 3}), DType::kF32}));
  for (const int64_t columns : {int64_t{16}, kFar}) {
    const GpuTensor x = caller.Empty(DType::kU8, {3, columns});
    for (const int row : {0, 1, 2}) {
      caller.Write({x.memory, x.dtype, {1}, row * columns + 3}, {row + 7.0});
    }
    EXPECT_THAT(Run(*program, {x}), ElementsAre(7, 8, 9));
  }
}

// The last run of points is not whole, so it has lanes that divide by nothing.
TEST_F(CudaHazardTest, IntegersDivideWithEverySign) {
  for (const auto& [type, lowest] :
       {std::pair("i8[1031]", -0x1p7), std::pair("i32[1031]", -0x1p31),
        std::pair("i64[1031]", -0x1p63)}) {
    const Tensor x = Input(type);
    const Tensor y = Input(type);
    EXPECT_EQ(Check({b_("floor_div", {x, y}), b_("trunc_div", {x, y}),
                     b_("mod", {x, y}), b_("fmod", {x, y})},
                    Exactly({{lowest, -7, 7, 0, 6}, {-1, 2, -2, 3}})),
              absl::OkStatus())
        << type;
  }
}

TEST_F(CudaHazardTest, AnIntegerDivisorOfZeroSpoilsOnlyItsOwnElement) {
  const Tensor x = Input("i32[3]");
  const Tensor y = Input("i32[3]");
  const auto program =
      Compile(b_("add", {b_("floor_div", {x, y}), b_("mod", {x, y})}));
  EXPECT_THAT(Run(*program, {caller.Make(DType::kI32, {3}, {7, 7, -7}),
                             caller.Make(DType::kI32, {3}, {2, 0, 2})}),
              ElementsAre(4, testing::_, -3));
}

TEST_F(CudaHazardTest, FloatsDivideAsInPython) {
  const Tensor x = Input("f64[4]");
  const Tensor y = Input("f64[4]");
  const auto program = Compile(
      b_("concat", {List{b_("floor_div", {x, y}), b_("mod", {x, y})}, 0}));
  EXPECT_THAT(
      Run(*program, {caller.Make(DType::kF64, {4}, {1, -1, 5, -5}),
                     caller.Make(DType::kF64, {4}, {.1, .1, -2, kInf})}),
      ElementsAre(9, -10, -3, -1, 0.09999999999999995, 0x1p-54, -1, kInf));
}

// A reciprocal shows the sign of a zero.
TEST_F(CudaHazardTest, NanInfinityDenormalsAndMinusZeroSurvive) {
  for (const char* type : {"f32[42]", "bf16[42]"}) {
    const Tensor x = Input(type);
    const Tensor y = Input(type);
    EXPECT_EQ(Check({b_("max", {x, b_("abs", {y})}), b_("lt", {x, y}),
                     b_("div", {1.0, b_("add", {x, 0.0})}),
                     b_("div", {1.0, b_("mul", {x, 0.0})}),
                     b_("isnan", {b_("relu", {x})}), b_("sub", {x, x}),
                     b_("div", {x, y}), b_("sqrt", {x})},
                    Exactly({{NAN, kInf, -kInf, -0.0, 0x1p-130, -2, 3e38},
                             {NAN, kInf, 1, -0.0, 0x1p-128, 3e38}})),
              absl::OkStatus())
        << type;
  }
}

TEST_F(CudaHazardTest, TheFirstOfEqualsWinsInATransposedTensor) {
  const Tensor x = Input("f32[70,300]", {1, 70});
  EXPECT_EQ(Check({b_("argmax", {x, 0}), b_("argmin", {x, 1}),
                   b_("argmax", {b_("reshape", {x, List{-1}}), 0})},
                  Exactly({{1, 0, 2, 2, 0, 1, 2, 1, 0}})),
            absl::OkStatus());
}

TEST_F(CudaHazardTest, EachOpRoundsOnce) {
  const Tensor x = Input("f32[8,64]");
  const Tensor c = Input("f32[8,64]");
  const Tensor half = Input("bf16[8,64]");
  const Tensor quotient = b_("div", {half, 3.0});
  EXPECT_EQ(
      Check({b_("cast", {b_("cast", {x, DType::kF16}), DType::kF32}),
             b_("add", {b_("mul", {x, c}), b_("mul", {b_("neg", {x}), c})}),
             b_("eq", {quotient, b_("amax", {quotient, List{1}, true})}),
             b_("mul", {half, 1.0 / 3}), b_("div", {x, 3.0})},
            {.epsilons = 0}),
      absl::OkStatus());
}

// The double runs what comes before PTX, so it would not notice these.
TEST_F(CudaHazardTest, PtxNeitherFusesNorFlushesNorApproximates) {
  const Tensor x = Input("f32[64]");
  const Tensor y = Input("f32[64]");
  const Tensor sum = b_("add", {b_("mul", {x, y}), x});
  const auto explained = Unwrap(
      backend.runtime().Explain(Finish({b_("div", {b_("sqrt", {sum}), y})})));
  ASSERT_THAT(explained.kernels, SizeIs(1));
  const std::string& ptx = explained.kernels[0].code;
  EXPECT_THAT(ptx, HasSubstr("mul.rn.f32"));
  EXPECT_THAT(ptx, Not(ContainsRegex(R"(fma\.|\.ftz|\.approx|div\.full)")));
}

// Added in order in f32, the sum would be off by over 1 part in 10,000.
TEST_F(CudaHazardTest, LongAndOffsetSumsKeepTheirDigits) {
  constexpr int kCount = 100'000;
  const auto mean = Compile(b_("mean", {Input("f32[1,100000]"), List{1}}));
  EXPECT_NEAR(Run(*mean, {Filled(1, kCount, 0.1)})[0], 0.1, 1e-7);

  Values offset(kCount);
  for (int i = 0; i < kCount; ++i) offset[i] = i % 2 == 0 ? 99'999 : 100'001;
  const auto variance =
      Compile(b_("variance", {Input("f32[100000]"), List{0}}));
  EXPECT_NEAR(Run(*variance, {caller.Make(DType::kF32, {kCount}, offset)})[0],
              1, 1e-5);
}

TEST_F(CudaHazardTest, AttentionKeepsAnUnusualScaleAndItsProbabilities) {
  for (const double scale : {-0.7, 0.0}) {
    const Tensor q = Input("f32[20,16]");
    const Tensor k = Input("f32[24,16]");
    const Tensor scores = b_("mul", {b_("matmul", {q, Transposed(k)}), scale});
    const Tensor probabilities = b_("softmax", {scores, 1});
    EXPECT_EQ(Check({probabilities, b_("matmul", {probabilities, k}),
                     b_("attention", {q, k, k, scale, Argument(), true})},
                    {.epsilons = 32}),
              absl::OkStatus());
  }
}

// The third would be in range if it were cut to 32 bits.
TEST_F(CudaHazardTest, AReplayedGraphReportsABadIndexAndTouchesNothing) {
  const Tensor table = Input("f32[2,2]");
  const Tensor index = Input("i64[1]");
  b_("scatter_", {table, List{index}, Input("f32[1,2]"), true, true});
  const auto program = Compile(b_("gather", {table, List{index}, true}));
  const GpuTensor x = Filled(2, 2, 0);
  const auto at = [&](double position) {
    return Run(*program,
               {x, caller.Make(DType::kI64, {1}, {position}), Filled(1, 2, 1)});
  };
  for (int call = 1; call <= kCalls; ++call) EXPECT_THAT(at(-1), Each(call));
  for (const double bad : {2.0, -3.0, 0x1p32 + 1}) {
    at(bad);
    EXPECT_THAT(backend.Synchronize().ToString(),
                HasSubstr(absl::StrCat("index ", static_cast<int64_t>(bad),
                                       " is out of range")));
  }
  EXPECT_THAT(caller.Read(x), ElementsAre(0, 0, kCalls, kCalls));
  SIROCCO_EXPECT_COUNTER(backend, graph_launches, Gt(3));
}

TEST_F(CudaHazardTest, NoIndexFitsAnEmptySource) {
  b_.AddSymbol({.hint = 4});
  const Tensor table = Input("f32[s0,8]");
  CheckOptions options = Exactly({{1}, {0}});
  options.sizes = {{4}, {0}};
  EXPECT_THAT(
      Check({b_("gather", {table, List{Input("i64[3]")}})}, options).ToString(),
      HasSubstr("the axis is empty"));
}

TEST_F(CudaHazardTest, KernelsAndPlansThatDifferInOneWayAreNeverConfused) {
  struct Form {
    const char* dtype;
    double constant;
    std::vector<Expr> strides;
  };
  std::vector<std::unique_ptr<Program>> kept;  // These keep the caches full.
  for (const auto& [dtype, constant, strides] :
       {Form{"f32", 0.0}, Form{"f32", -0.0}, Form{"f64", 0.0},
        Form{"f32", 0.0, {1, 9}}, Form{"f32", 0.0, {136, 1}}}) {
    const Tensor x = Input(absl::StrCat(dtype, "[9,132]"), strides);
    const Tensor w = Input(absl::StrCat(dtype, "[132,12]"));
    const Graph graph =
        Finish({b_("copysign", {x, constant}), b_("matmul", {x, w})});
    kept.push_back(Unwrap(backend.runtime().Compile(graph)));
    EXPECT_EQ(CheckGraph(backend, graph), absl::OkStatus()) << kept.size();
  }
}

TEST_F(CudaHazardTest, OnlyAMatmulThatAllowsTf32GetsIt) {
  const double fine = 1 + 0x1p-15;
  const auto compile = [&](bool tf32) {
    const Tensor x = Input("f32[128,256]");
    return Compile(b_("matmul", {x, Input("f32[256,128]"), Argument(), tf32}));
  };
  const std::array programs = {compile(false), compile(true)};
  const std::vector inputs = {Filled(128, 256, fine), Filled(256, 128, 1)};
  for (const int tf32 : {0, 1, 0}) {
    EXPECT_THAT(Run(*programs[tf32], inputs),
                Each(tf32 == 1 ? 256 : 256 * fine));
  }
}

TEST_F(CudaHazardTest, AGraphSeesWeightsThatAreWrittenOrReplaced) {
  const auto program = CompileLayer();
  const GpuTensor x = Filled(9, kDepth, 1);
  const std::array weights = {Filled(kDepth, 12, 0), Filled(kDepth, 12, 0)};
  double value = 0;
  for (const int which : {0, 0, 0, 0, 1, 1, 1, 0, 1}) {
    caller.Write(weights[which], Values(kDepth * 12, ++value));
    EXPECT_THAT(Run(*program, {x, weights[which]}), Each(Layer(1, value)));
  }
  SIROCCO_EXPECT_COUNTER(backend, graph_instantiations, 2);
  SIROCCO_EXPECT_COUNTER(backend, gemms_run, 9);
}

TEST_F(CudaHazardTest, ManyThreadsMayMakeTheFirstCallAtOnce) {
  constexpr int kThreads = 32;
  const Tensor y = b_("matmul", {Input("f32[9,132]"), Input("f32[132,12]")});
  const Graph graph = Finish({b_("sum", {y, List{1}})});
  const std::vector inputs = {Filled(9, kDepth, 1), Filled(kDepth, 12, 2)};
  std::array<std::unique_ptr<Program>, kThreads> programs;
  std::latch start(kThreads);
  std::latch compiled(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (auto& program : programs) {
    threads.emplace_back([&] {
      start.arrive_and_wait();
      program = Unwrap(backend.runtime().Compile(graph));
      compiled.arrive_and_wait();
      CudaCaller host(backend);
      for (int call = 0; call < kCalls; ++call) {
        EXPECT_THAT(host.Read(Unwrap(host.Run(*programs[0], inputs))),
                    Each(12 * kDepth * 2));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(backend.runtime().stats().kernels_compiled, 2);
}

class CudaHazardOnDoubleTest : public CudaHazardTest {
 protected:
  explicit CudaHazardOnDoubleTest(bool libraries_fail = false)
      : CudaHazardTest(std::make_unique<CudaBackend>(MakeCudaDouble(
            {.libraries_fail = libraries_fail, .assemble = false}))) {}

  CudaDoubleCounters counters() { return backend.fake()->counters(); }
};

TEST_F(CudaHazardOnDoubleTest, AForkedChildGetsAnErrorAndLeavesTheDriverAlone) {
  auto program = CompileLayer();
  const std::vector inputs = {Filled(9, kDepth, 1), Filled(kDepth, 12, 2)};
  for (int call = 0; call < kCalls; ++call) Run(*program, inputs);
  const pid_t child = fork();
  if (child == 0) {
    const int64_t before = counters().calls;
    const absl::Status status = caller.Run(*program, inputs).status();
    program.reset();
    _exit(absl::IsFailedPrecondition(status) && counters().calls == before ? 0
                                                                           : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(Run(*program, inputs), Each(Layer(1, 2)));
}

TEST_F(CudaHazardOnDoubleTest, ProgramsThatComeAndGoLeaveNoMemoryOrGraph) {
  const std::vector inputs = {Filled(9, kDepth, 1), Filled(kDepth, 12, 2)};
  const int64_t bytes = counters().live_bytes;
  std::vector<GpuTensor> outputs;
  for (int model = 0; model < 3; ++model) {
    const auto program = CompileLayer();
    for (int call = 0; call < kCalls; ++call) {
      outputs.push_back(Unwrap(caller.Run(*program, inputs)));
    }
  }
  for (const GpuTensor& y : std::exchange(outputs, {})) {
    EXPECT_THAT(caller.Read(y), Each(Layer(1, 2)));
  }
  EXPECT_EQ(counters().graph_instantiations, 3);
  EXPECT_EQ(counters().live_graphs, 0);
  EXPECT_EQ(counters().live_bytes, bytes);
}

// The libraries plan every call, and then fail to run it.
class CudaLateRefusalTest : public CudaHazardOnDoubleTest {
 protected:
  CudaLateRefusalTest() : CudaHazardOnDoubleTest(/*libraries_fail=*/true) {}
  void TearDown() override {
    EXPECT_EQ(backend.Synchronize(), absl::OkStatus());
    EXPECT_THAT(backend.notes(), Each(HasSubstr("replaces a library call")));
  }
};

TEST_F(CudaLateRefusalTest, GeneratedKernelsTakeOverAndNoStepRunsTwice) {
  for (const int offset : {0, 1}) {
    const Tensor x = Input("f32[9,132]");
    const Tensor w = Input("f32[132,12]");
    AddInPlace(x, 1.0);
    const Tensor first = b_("matmul", {x, w});
    AddInPlace(x, 1.0);
    EXPECT_EQ(Check({first, b_("matmul", {x, w})}, {.input_offset = offset}),
              absl::OkStatus());
  }
  EXPECT_THAT(backend.notes(), SizeIs(2));  // Each plan is tried once.
  EXPECT_EQ(counters().graph_launches, 2 * (kCalls - 2));

  const Tensor q = Input("f16[2,19,8]");
  EXPECT_EQ(Check({b_("attention", {q, q, q, 0.5, Input("f16[19,19]")}),
                   b_("convolution",
                      {Input("f32[1,8,5,5]"), Input("f32[8,8,3,3]")})}),
            absl::OkStatus());
  EXPECT_THAT(backend.notes(), SizeIs(4));
}

TEST_F(CudaLateRefusalTest, TheCallersCaptureGetsTheGeneratedKernel) {
  const auto program = CompileLayer();
  const std::vector inputs = {Filled(9, kDepth, 1), Filled(kDepth, 12, 2)};
  absl::StatusOr<GpuTensor> y;
  const CallersGraph graph(backend, caller, [&] {
    y = caller.Run(*program, inputs);
    return y.status();
  });
  graph.Launch();
  EXPECT_THAT(caller.Read(Unwrap(y)), Each(Layer(1, 2)));
  EXPECT_THAT(backend.notes(), SizeIs(1));
}

}  // namespace
}  // namespace sirocco
