#include <algorithm>
#include <cmath>

#include "tests/cuda_double/double_fixture.h"

namespace sirocco::cuda_double {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

class DoubleEngineTest : public DoubleFixture {};

void Copy(TestKernel& k, Value to, Value from) {
  k.code.Write(to, k.code.Load(from));
}

// Reverses each block's part of the input.
void Reverse(TestKernel& k, bool with_barrier) {
  const Value tile = k.Shared(DType::kI32, 64);
  const Value index = k.block * 64 + k.thread;
  Copy(k, k.code.Offset(tile, k.thread), k.code.Offset(k.in, index));
  if (with_barrier) k.Barrier();
  Copy(k, k.code.Offset(k.out, index), k.code.Offset(tile, k.thread ^ 63));
}

Value AtomicIncrement(TestKernel& k, Value pointer) {
  return {&k.code,
          LLVMBuildAtomicRMW(k.code.builder(), LLVMAtomicRMWBinOpAdd,
                             pointer.ref, k.code.Int(1, DType::kI32).ref,
                             LLVMAtomicOrderingMonotonic, 0),
          DType::kI32};
}

TEST_F(DoubleEngineTest, RunsACorrectKernel) {
  Start({.assemble = true});
  ASSERT_EQ(RunKernel([](TestKernel& k) { Reverse(k, true); }, 4), "");
  const std::vector<int> out = Download(out_, 256);
  for (int i = 0; i < 256; ++i) EXPECT_EQ(out[i], i ^ 63);
}

TEST_F(DoubleEngineTest, CatchesAMissingBarrierInEveryOrder) {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    Start({.seed = seed, .assemble = false});
    EXPECT_THAT(RunKernel([](TestKernel& k) { Reverse(k, false); }),
                HasSubstr("no barrier lies between them"));
  }
}

TEST_F(DoubleEngineTest, CatchesAMissingBarrierBeforeReuse) {
  EXPECT_THAT(RunKernel([](TestKernel& k) {
                const Value cell = k.Shared(DType::kI32, 1);
                k.code.If(k.thread == 0, [&] { Copy(k, cell, k.in); });
                k.Barrier();
                Copy(k, k.code.Offset(k.out, k.thread), cell);
                k.code.If(k.thread == 0, [&] { Copy(k, cell, k.in); });
              }),
              HasSubstr("races with"));
}

TEST_F(DoubleEngineTest, NeighbouringBytesAndAtomicsDoNotRace) {
  EXPECT_EQ(RunKernel([](TestKernel& k) {
              k.code.Write(k.code.Offset(k.Shared(DType::kU8, 64), k.thread),
                           k.code.Int(1, DType::kU8));
              AtomicIncrement(k, k.Shared(DType::kI32, 1));
            }),
            "");
}

TEST_F(DoubleEngineTest, CatchesAnOutOfBoundsStoreAndStaysBroken) {
  EXPECT_THAT(
      RunKernel([](TestKernel& k) {
        k.code.Write(k.code.Offset(k.out, k.thread + 193), k.thread);
      }),
      "kernel, block (0, 0, 0): a store of 4 bytes by thread 63 is out of "
      "bounds, at offset 1024 of an allocation of 1024 bytes");
  CUdeviceptr address = 0;
  const CUresult result = cuda_.cuMemAlloc(&address, 4);
  EXPECT_EQ(result, CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_THAT(std::string(cuda_.Check(result, "allocate").message()),
              HasSubstr("out of bounds"));
}

TEST_F(DoubleEngineTest, CatchesALoadBeforeASharedArray) {
  EXPECT_THAT(RunKernel([](TestKernel& k) {
                Copy(k, k.out,
                     k.code.Offset(k.Shared(DType::kI32, 64), k.thread - 1));
              }),
              HasSubstr("out of bounds, at offset -4 of shared array 0"));
}

TEST_F(DoubleEngineTest, CatchesAMisalignedVectorAccess) {
  const auto copy_from = [](int first) {
    return [first](TestKernel& k) {
      k.code.Write(
          k.out, k.code.Load(k.code.Offset(k.in, first), 4, {.alignment = 16}));
    };
  };
  ASSERT_EQ(RunKernel(copy_from(4)), "");
  EXPECT_THAT(Download(out_, 4), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(RunKernel(copy_from(2)), HasSubstr("is 8 modulo 16"));
  EXPECT_EQ(cuda_.cuCtxSynchronize(), CUDA_ERROR_MISALIGNED_ADDRESS);
}

TEST_F(DoubleEngineTest, CatchesAHostPointer) {
  int on_host = 0;
  out_ = reinterpret_cast<CUdeviceptr>(&on_host);
  EXPECT_THAT(RunKernel([](TestKernel& k) { k.code.Write(k.out, k.thread); }),
              HasSubstr("not device memory"));
}

TEST_F(DoubleEngineTest, CatchesAnInvariantLoadOfWhatTheLaunchWrites) {
  const CUfunction copy = Load([](TestKernel& k) {
    k.code.Write(
        k.code.Offset(k.out, k.thread),
        k.code.Load(k.code.Offset(k.in, k.thread), 1, {.invariant = true}));
  });
  out_ = in_ + 4 * kThreads;
  Launch(copy);
  std::swap(in_, out_);
  Launch(copy);
  ASSERT_EQ(double_->error(), "");
  out_ = in_;
  Launch(copy);
  EXPECT_THAT(double_->error(), HasSubstr("writes and loads as invariant"));
}

TEST_F(DoubleEngineTest, CatchesADependentKernelThatLoadsBeforeItWaits) {
  const auto copy = [this](bool waits_first) {
    return Load([=](TestKernel& k) {
      if (waits_first) k.code.Call("llvm.nvvm.griddepcontrol.wait", {});
      const Value value = k.code.Load(k.in);
      k.code.Call("llvm.nvvm.griddepcontrol.wait", {});
      k.code.Write(k.out, value);
    });
  };
  for (const bool waits_first : {true, true, false}) {
    ASSERT_EQ(double_->error(), "");
    Launch(copy(waits_first), 1, nullptr, /*dependent=*/true);
    std::swap(in_, out_);
  }
  EXPECT_THAT(double_->error(), HasSubstr("before the wait"));
}

TEST_F(DoubleEngineTest, CatchesABarrierThatSomeThreadsSkip) {
  EXPECT_THAT(RunKernel([](TestKernel& k) {
                k.code.If(k.thread < 40, [&] { k.Barrier(); });
              }),
              HasSubstr("divergent barrier: only 40 of 64 threads"));
}

TEST_F(DoubleEngineTest, CatchesThreadsAtDifferentBarriers) {
  EXPECT_THAT(RunKernel([](TestKernel& k) {
                k.code.If(
                    k.thread < 32, [&] { k.Barrier(); }, [&] { k.Barrier(); });
              }),
              HasSubstr("divergent barrier"));
}

TEST_F(DoubleEngineTest, CatchesADivergentShuffle) {
  EXPECT_THAT(RunKernel([](TestKernel& k) {
                k.code.If(k.thread < 40,
                          [&] { k.Shuffle("bfly", k.thread, 1, 31); });
              }),
              HasSubstr("divergent shuffle: only 8 threads of warp 1"));
}

TEST_F(DoubleEngineTest, ShufflesAsPtxDoes) {
  ASSERT_EQ(RunKernel([](TestKernel& k) {
              k.code.Write(
                  k.code.Offset(k.out, k.thread * 4),
                  k.code.FromLanes({k.Shuffle("bfly", k.thread, 5, 31),
                                    k.Shuffle("up", k.thread, 3, 0),
                                    k.Shuffle("down", k.thread, 3, 31),
                                    k.Shuffle("idx", k.thread, 7, 31)}));
            }),
            "");
  const std::vector<int> out = Download(out_, 256);
  for (int i = 0; i < kThreads; ++i) {
    EXPECT_THAT(absl::MakeSpan(&out[4 * i], 4),
                ElementsAre(i ^ 5, i % 32 < 3 ? i : i - 3,
                            i % 32 > 28 ? i : i + 3, i / 32 * 32 + 7));
  }
}

TEST_F(DoubleEngineTest, TheSeedOrdersBlocksAndThreads) {
  const auto order = [this](uint64_t seed) {
    Start({.seed = seed, .assemble = false});
    const auto take_turn = [](TestKernel& k) {
      k.code.Write(k.code.Offset(k.out, AtomicIncrement(k, k.in)),
                   k.block * kThreads + k.thread);
    };
    EXPECT_EQ(RunKernel(take_turn, 4), "");
    return Download(out_, 256);
  };
  const std::vector<int> first = order(1);
  EXPECT_EQ(order(1), first);
  EXPECT_NE(order(2), first);
  EXPECT_FALSE(std::ranges::is_sorted(first));
  EXPECT_TRUE(std::ranges::is_permutation(first, Download(out_, 256)));
}

TEST_F(DoubleEngineTest, FreshMemoryIsGarbage) {
  ASSERT_EQ(cuda_.cuMemAlloc(&in_, 1 << 20), CUDA_SUCCESS);
  EXPECT_THAT(Download<float>(in_ + (1 << 19), 4), Each(testing::IsNan()));
  const auto read_then_clear = [](TestKernel& k) {
    const Value cell = k.code.Offset(k.Shared(DType::kI32, 64), k.thread);
    Copy(k, k.code.Offset(k.out, k.block * kThreads + k.thread), cell);
    k.code.Write(cell, k.code.Int(0, DType::kI32));
  };
  ASSERT_EQ(RunKernel(read_then_clear, 4), "");
  EXPECT_THAT(Download<float>(out_, 256), Each(testing::IsNan()));
}

TEST_F(DoubleEngineTest, RunsLibdeviceFunctionsAndAllowsTheirStackFrames) {
  Start({.assemble = true});
  ASSERT_EQ(RunKernel([](TestKernel& k) {
              const Value x = k.code.Convert(
                  k.code.Load(k.code.Offset(k.in, k.thread)), DType::kF32);
              k.code.Write(k.code.Offset(k.out, k.thread),
                           k.code.Call("__nv_sinf", {x}, DType::kF32, 1));
            }),
            "");
  const std::vector<float> out = Download<float>(out_, kThreads);
  for (int i = 0; i < kThreads; ++i) EXPECT_FLOAT_EQ(out[i], std::sin(i));
}

TEST_F(DoubleEngineTest, AddsHalvesAtomically) {
  ASSERT_EQ(RunKernel([](TestKernel& k) {
              LLVMContextRef context = k.code.module().context();
              int word = 0;
              for (LLVMTypeRef type : {LLVMHalfTypeInContext(context),
                                       LLVMBFloatTypeInContext(context)}) {
                LLVMBuildAtomicRMW(k.code.builder(), LLVMAtomicRMWBinOpFAdd,
                                   k.code.Offset(k.out, word++).ref,
                                   LLVMConstReal(type, 0.5),
                                   LLVMAtomicOrderingMonotonic, 0);
              }
            }),
            "");
  EXPECT_THAT(Download(out_, 2),
              ElementsAre(Scalar::FromInt(32, DType::kF16).Bits(),
                          Scalar::FromInt(32, DType::kBF16).Bits()));
}

TEST_F(DoubleEngineTest, NamesAnOperationThatItLacks) {
  EXPECT_THAT(RunKernel([](TestKernel& k) { k.Register("smid"); }),
              HasSubstr("does not have llvm.nvvm.read.ptx.sreg.smid"));
}

TEST_F(DoubleEngineTest, PtxasRejectsAnArrayOnTheStack) {
  Start({.assemble = true});
  const auto image = MakeImage([](TestKernel& k) {
    const Value array = k.code.StackArray(DType::kI32, 64);
    k.code.For(k.code.Int(0, DType::kI32), k.block, 1, [&](Value i) {
      Copy(k, k.code.Offset(array, i), k.code.Offset(k.in, i));
    });
    Copy(k, k.out, k.code.Offset(array, k.thread));
  });
  EXPECT_THAT(image.status().ToString(),
              HasSubstr("kernel has a needless stack frame on sm_80"));
}

TEST_F(DoubleEngineTest, PtxasRejectsASpill) {
  Start({.assemble = true});
  // A block of 1024 threads leaves each 64 registers.
  const auto hold_96_values = [](TestKernel& k) {
    std::vector<Value> values(96);
    for (int i = 0; i < 96; ++i) {
      values[i] = k.code.Load(k.code.Offset(k.in, k.thread + i));
    }
    k.Barrier();
    for (int i = 0; i < 96; ++i) {
      k.code.Write(k.code.Offset(k.out, k.thread + i), values[i]);
    }
  };
  EXPECT_THAT(MakeImage(hold_96_values, 1024).status().ToString(),
              AllOf(HasSubstr("kernel spills"), HasSubstr("sm_80")));
}

}  // namespace
}  // namespace sirocco::cuda_double
