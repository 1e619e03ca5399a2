#include "kernels/body_emitter.h"

#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "compiler/kernel_builder.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/kernels/codegen_support.h"

namespace sirocco {
namespace {

using enum DType;
using enum ScalarOp;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr int kRows = 3;
constexpr int kColumns = 13;
constexpr int kLanes = 8;
constexpr int kSize = 256;
constexpr int64_t kSymbol = 5;
constexpr int64_t kUntouched = -99;

enum BufferId : uint8_t { kData, kIndices, kResult };

// A kernel over rows and columns with three i64 buffers and one symbol.
class BodyEmitterTest : public testing::Test {
 protected:
  BodyEmitterTest() {
    std::iota(data_.begin(), data_.end(), 1000);
    for (int i = 0; i < kSize; ++i) indices_[i] = (i * 7) % 11;
    Reset();
  }

  void Reset() {
    builder_ = KernelBuilder(Kernel::kLoops, {kRows, kColumns});
    builder_.kernel().buffers = {
        {.dtype = kI64, .size = kSize, .loaded = true},
        {.dtype = kI64, .size = kSize, .loaded = true},
        {.dtype = kI64, .size = kSize, .stored = true}};
    builder_.kernel().symbols = {symbol_};
    result_.fill(kUntouched);
  }

  NodeId Int(int64_t value) {
    return builder_.Constant(Scalar::FromInt(value));
  }
  NodeId Load(int buffer, const Expr& address, NodeId offset = kNoNode) {
    return builder_.Load(buffer, kI64, address, offset);
  }
  void StoreDensely(NodeId value) {
    builder_.AddStore({.buffer = kResult, .address = dense_, .value = value});
  }

  // Calls `emit` inside `void f(data, indices, result, fault, symbol, row,
  // column)`.
  Module Function(bool on_gpu, DType index_type,
                  absl::FunctionRef<void(KernelFrame&)> emit) {
    Module module("test");
    std::vector<CodeBuilder::Parameter> parameters(
        4, {kI64, true, on_gpu ? 1 : 0});
    parameters.resize(7);
    CodeBuilder code(module, "f", parameters);
    KernelFrame frame = {
        .kernel = builder_.kernel(),
        .code = code,
        .index_type = index_type,
        .buffers = {code.parameter(0), code.parameter(1), code.parameter(2)},
        .symbols = {code.Convert(code.parameter(4), index_type)},
        .report_fault = [&](int fault, Value culprit) {
          code.Write(code.parameter(3),
                     code.FromLanes({code.Int(fault), culprit}));
        }};
    if (on_gpu) {
      LLVMSetFunctionCallConv(code.function(), LLVMPTXKernelCallConv);
      frame.run_alignment = [](int, const Expr& address, int) {
        return address.offset() % 2 == 0 ? 16 : 8;
      };
    }
    emit(frame);
    return module;
  }

  static Point RunAt(CodeBuilder& code) {
    return {{code.parameter(5), code.parameter(6)}, 1, kLanes};
  }

  // Only the tail has a mask.
  void EmitRun(const KernelFrame& frame) {
    Point point = RunAt(frame.code);
    const auto emit = [&] {
      BodyEmitter(frame, point).EmitStores(builder_.kernel().stores);
    };
    frame.code.If(point.axes[1] + kLanes <= kColumns, emit, [&] {
      point.mask = frame.code.Iota(kI64, kLanes) + point.axes[1] < kColumns;
      emit();
    });
  }

  void Call(const JitCode& code, int64_t* data, int64_t symbol, int64_t row,
            int64_t column) {
    CallGenerated(code, "f", data, indices_.data(), result_.data(),
                  fault_.data(), symbol, row, column);
  }

  // Runs the domain as a CPU would, and then with a GPU's accesses and indices.
  void RunThen(absl::FunctionRef<void()> check) {
    for (const bool on_gpu : {false, true}) {
      SCOPED_TRACE(on_gpu ? "as a GPU" : "as a CPU");
      Module module =
          Function(on_gpu, on_gpu ? kI32 : kI64, [&](KernelFrame& frame) {
            LLVMSetFunctionCallConv(frame.code.function(), LLVMCCallConv);
            // These buffers are not really aligned.
            if (on_gpu)
              frame.run_alignment = [](int, const Expr&, int) { return 8; };
            EmitRun(frame);
          });
      const auto code = CompileOrFail(std::move(module), {});
      ASSERT_NE(code, nullptr);
      result_.fill(kUntouched);
      fault_ = {};
      for (int row = 0; row < kRows; ++row) {
        for (int column = 0; column < kColumns; column += kLanes) {
          Call(*code, data_.data(), kSymbol, row, column);
        }
      }
      check();
    }
  }

  void ExpectDense(absl::FunctionRef<int64_t(int64_t, int64_t)> value) {
    std::array<int64_t, kSize> expected;
    expected.fill(kUntouched);
    for (int i = 0; i < kRows * kColumns; ++i) {
      expected[i] = value(i / kColumns, i % kColumns);
    }
    RunThen([&] { EXPECT_EQ(result_, expected); });
  }

  std::string Ptx(bool invariant_loads = true) {
    return PtxOrFail(Function(true, kI32, [&](KernelFrame& frame) {
      frame.invariant_loads = invariant_loads;
      BodyEmitter(frame, RunAt(frame.code))
          .EmitStores(builder_.kernel().stores);
    }));
  }

  KernelBuilder builder_{Kernel::kLoops, {}};
  const Expr symbol_ = Expr::Symbol(0, {.min = 0, .hint = kSymbol});
  const Expr row_ = Expr::Axis(0, kRows);
  const Expr column_ = Expr::Axis(1, kColumns);
  const Expr dense_ = (row_ * kColumns) + column_;
  std::array<int64_t, kSize> data_;
  std::array<int64_t, kSize> indices_;
  std::array<int64_t, kSize> result_;
  std::array<int64_t, 2> fault_ = {};
};

TEST_F(BodyEmitterTest, LoadsFromEveryKindOfAddress) {
  for (const Expr& address :
       {dense_ + 3, row_, Expr(7), (column_ * 3) + row_, column_ * symbol_,
        Expr(40) - column_, column_ * 2, row_ * column_,
        FloorDiv(dense_, 4) + (Mod(column_, 3) * 20), Mod(column_ - 9, symbol_),
        FloorDiv(row_ - column_, 5) + 9,
        Min(column_, symbol_) + Max(row_, 1)}) {
    SCOPED_TRACE(address.ToString());
    Reset();
    StoreDensely(Load(kData, address));
    ExpectDense([&](int64_t row, int64_t column) {
      return data_[address.Evaluate({kSymbol}, {row, column}).value()];
    });
  }
}

TEST_F(BodyEmitterTest, StoresWithAStride) {
  builder_.AddStore({.buffer = kResult,
                     .address = (column_ * symbol_) + row_,
                     .value = Load(kData, dense_)});
  std::array<int64_t, kSize> expected = result_;
  for (int i = 0; i < kRows * kColumns; ++i) {
    expected[(i % kColumns * kSymbol) + (i / kColumns)] = data_[i];
  }
  RunThen([&] { EXPECT_EQ(result_, expected); });
}

TEST_F(BodyEmitterTest, AStridedRunReadsNothingPastItsEnds) {
  const GuardedMemory memory;
  auto* const page = reinterpret_cast<int64_t*>(memory.begin());
  constexpr int kCount = GuardedMemory::kBytes / sizeof(int64_t);
  std::iota(page, page + kCount, 0);
  for (const Expr& address :
       {Expr(kLanes - 1) - column_, ((column_ - kLanes) * 2) + kCount + 1}) {
    Reset();
    StoreDensely(Load(kData, address));
    const auto code = CompileOrFail(
        Function(false, kI64, [&](KernelFrame& frame) { EmitRun(frame); }), {});
    ASSERT_NE(code, nullptr);
    Call(*code, page, kSymbol, 0, 0);
    EXPECT_EQ(result_[kLanes - 1], address.Evaluate({}, {0, kLanes - 1}));
  }
}

TEST_F(BodyEmitterTest, AnIndexMayPassTheIndexType) {
  constexpr int64_t kStep = int64_t{1} << 33;
  StoreDensely(builder_.Index(FloorDiv((column_ * kStep) - row_, 3)));
  ExpectDense([](int64_t row, int64_t column) {
    return (((column * kStep) - row + 3) / 3) - 1;
  });
}

TEST_F(BodyEmitterTest, GathersByAnOffsetInEachLane) {
  StoreDensely(Load(kData, row_ * 20, Load(kIndices, column_)));
  ExpectDense([&](int64_t row, int64_t column) {
    return data_[(row * 20) + indices_[column]];
  });
}

TEST_F(BodyEmitterTest, AnEmbeddingRowIsContiguous) {
  const auto embed = [&](int width) {
    Reset();
    StoreDensely(
        Load(kData, column_,
             builder_.Compute(kMul, {Load(kIndices, row_), Int(width)})));
    ExpectDense([&](int64_t row, int64_t column) {
      return data_[(indices_[row] * width) + column];
    });
    return Ptx();
  };
  EXPECT_THAT(embed(14), HasSubstr("ld.global.nc.v2.b64"));
  EXPECT_THAT(embed(13), Not(HasSubstr("ld.global.nc.v2.b64")));
}

TEST_F(BodyEmitterTest, ScattersInOrderWhereTheMaskIsOn) {
  const NodeId index = Load(kIndices, dense_);
  builder_.AddStore({.buffer = kResult,
                     .address = 2,
                     .value = Load(kData, dense_),
                     .offset = builder_.Compute(kAnd, {index, Int(3)}),
                     .mask = builder_.Compute(kLt, {index, Int(7)})});
  std::array<int64_t, kSize> expected = result_;
  for (int i = 0; i < kRows * kColumns; ++i) {
    if (indices_[i] < 7) expected[2 + (indices_[i] & 3)] = data_[i];
  }
  RunThen([&] { EXPECT_EQ(result_, expected); });
}

TEST_F(BodyEmitterTest, ReportsTheFirstFailingLaneInsideTheDomain) {
  const auto check_below = [&](int limit) {
    Reset();
    const NodeId position = builder_.Index(dense_);
    const NodeId ok = builder_.Compute(kLt, {position, Int(limit)});
    StoreDensely(builder_.Cast(builder_.Check(ok, position, 4), kI64));
  };
  check_below(kRows * kColumns);
  RunThen([&] { EXPECT_THAT(fault_, ElementsAre(0, 0)); });
  check_below((kRows * kColumns) - 3);
  RunThen([&] { EXPECT_THAT(fault_, ElementsAre(4, (kRows * kColumns) - 3)); });
}

TEST_F(BodyEmitterTest, AScalarMaskThatIsOffMakesAnyPointHarmless) {
  StoreDensely(builder_.Compute(
      kAdd, {Load(kData, row_), Load(kData, FloorDiv(column_, symbol_))}));
  const auto code = CompileOrFail(
      Function(false, kI64,
               [&](KernelFrame& frame) {
                 Point point = RunAt(frame.code);
                 point.mask = point.axes[0] < kRows;
                 BodyEmitter(frame, point).EmitStores(builder_.kernel().stores);
               }),
      {});
  ASSERT_NE(code, nullptr);
  Call(*code, nullptr, /*symbol=*/0, kRows, 0);
  EXPECT_THAT(result_, testing::Each(kUntouched));
}

TEST_F(BodyEmitterTest, AtKeepsWhatDoesNotDependOnTheChangedAxes) {
  const NodeId by_row = Load(kData, row_);
  const NodeId by_column = Load(kData, column_);
  Function(false, kI64, [&](KernelFrame& frame) {
    BodyEmitter first(frame, RunAt(frame.code));
    EXPECT_EQ(first.Emit(by_row).lanes, 1);
    EXPECT_EQ(first.Emit(by_column).lanes, kLanes);
    Point point = first.point();
    point.axes[0] = frame.code.Int(1);
    BodyEmitter next_row = first.At(point, 1);
    EXPECT_NE(next_row.Emit(by_row).ref, first.Emit(by_row).ref);
    EXPECT_EQ(next_row.Emit(by_column).ref, first.Emit(by_column).ref);
    point.lanes = 1;
    EXPECT_EQ(next_row.At(point, 0).Emit(by_column).lanes, 1);
  });
}

TEST_F(BodyEmitterTest, GpuRunsAreSplitByAlignment) {
  StoreDensely(Load(kData, column_ + 1));
  EXPECT_THAT(
      Ptx(), AllOf(HasSubstr("st.global.v2.b64"), HasSubstr("ld.global.nc.b64"),
                   Not(HasSubstr("ld.global.nc.v2"))));
  EXPECT_THAT(Ptx(/*invariant_loads=*/false), Not(HasSubstr(".nc")));
}

TEST_F(BodyEmitterTest, AStoredBufferIsNotInvariant) {
  StoreDensely(builder_.Compute(kNeg, {Load(kResult, dense_)}));
  EXPECT_THAT(Ptx(),
              AllOf(HasSubstr("ld.global.v2.b64"), Not(HasSubstr(".nc"))));
}

TEST_F(BodyEmitterTest, AMissingAxisIsAnError) {
  const Module module =
      Function(false, kI64, [&](KernelFrame& frame) { frame.Emit(column_); });
  EXPECT_THAT(std::string(module.Verify().message()),
              HasSubstr("no value for axis 1"));
}

}  // namespace
}  // namespace sirocco
