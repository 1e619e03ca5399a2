// The choices that steer the speed of GPU matmuls and attention, never their
// results' correctness. A run is the lanes that a thread accesses at once.
#pragma once

#include <cstdint>

#include "kernels/cuda/tuning.h"

namespace sirocco::cuda_contraction {

struct Tuning {
  static constexpr int kSmallBlock = CudaTuning::kSmallBlock;
  static constexpr int kBlock = CudaTuning::kBlock;
  static constexpr int kResidentThreads = CudaTuning::kResidentThreads;

  static constexpr int kMaxLanes = 8;
  // The loads that a thread has in flight, of a small and a large operand.
  static constexpr int kFewLoads = 4;
  static constexpr int kManyLoads = 8;
  static constexpr int64_t kLargeOperandBytes = 4 << 20;
  // A thread's sums.
  static constexpr int kAccumulatorBytes = 128;
  // The most that copies of one operand's body may cost together.
  static constexpr int kUnrolledCost = 256;

  // Up to this many rows, a product streams its other operand.
  static constexpr int kMatvecRows = 8;
  // What neighbouring threads read together of a row of [K,N] weights. It
  // narrows if blocks are few, and furthest if K is short too.
  static constexpr int kWideSegmentBytes = 128;
  static constexpr int kSegmentBytes = 64;
  static constexpr int kNarrowSegmentBytes = 32;
  static constexpr int64_t kShortDepth = 2048;

  // With idle multiprocessors, more steps than this are shared among blocks.
  static constexpr int kSerialSteps = 2;
  static constexpr int kSplitBlocksPerMultiprocessor = 2;
  static constexpr int kMaxParts = 128;
  static constexpr int kPartsInFlight = 16;

  // Generated tiles beat the library on outer products, and on small products
  // that are also shallow.
  static constexpr int64_t kOuterProductDepth = 8;
  static constexpr int64_t kShallowDepth = 128;
  static constexpr double kSmallProducts = 1 << 23;

  // What a multiprocessor reads from the L2 cache, alone and when all do.
  static constexpr double kLoneCacheBytesPerMicrosecond = 70e3;
  static constexpr double kCacheBytesPerMicrosecond = 42e3;
  // Half-precision attention that takes longer to read is left to a library.
  static constexpr double kUnitAttentionMicroseconds = 6;

  // The time of a product on the matrix units, less its launch, fitted on an
  // H200: for what a block loads, for its partial sums, and for each step.
  static constexpr double kUnitBytesPerMicrosecond = 91e3;
  static constexpr double kUnitSumsPerMicrosecond = 12.8e3;
  static constexpr double kUnitStepMicroseconds = 0.3;
  // A longer one is left to the library, which needs a copy of any windows.
  static constexpr double kUnitMicroseconds = 4.6;
  static constexpr double kUnitWindowMicroseconds = 12;

  // Up to this many query rows, attention streams its keys and values.
  static constexpr int kDecodeRows = 16;
  static constexpr int kSharedQueryRows = 4;
  static constexpr int64_t kLongestStagedQuery = 512;

  // Costs per element, for fusing: of an operand that is evaluated many times,
  // and of one that is evaluated about once.
  static constexpr int kRepeatedCost = 12;
  static constexpr int kSingleCost = 96;
  // Instructions that take no longer than the launch that fusing them saves.
  static constexpr double kLaunchInstructions = 2e7;
};

}  // namespace sirocco::cuda_contraction
