// The choices that steer the speed of the loop schedules, never their results'
// correctness. A run is the lanes that a thread accesses at once. Counts of
// threads, runs and lanes are powers of two.
#pragma once

#include <cstdint>

namespace sirocco {

struct CudaTuning {
  // Threads in a block.
  static constexpr int kSmallBlock = 128;
  static constexpr int kBlock = 256;
  static constexpr int kLargeBlock = 512;
  static constexpr int kLargestBlock = 1024;

  // Threads per multiprocessor. Short of kBusyThreads, latency decides, and
  // work is spread thinner. kSaturatingThreads keep memory busy.
  static constexpr int kBusyThreads = 256;
  static constexpr int kSaturatingThreads = 1024;
  static constexpr int kResidentThreads = 2048;

  // What one thread has in flight, where there is enough work.
  static constexpr int kBytesInFlight = 64;
  static constexpr int kWideRuns = 4;
  static constexpr int kNarrowRuns = 8;
  static constexpr int kPointwiseElements = 16;
  // The most that copies of a body may cost together, for compile time.
  static constexpr int kUnrolledCost = 2048;

  // The least that neighbouring threads read together.
  static constexpr int kSectorBytes = 32;
  static constexpr int kRowSegmentBytes = 64;
  static constexpr int kColumnSegmentBytes = 128;
  static constexpr int kSplitSegmentBytes =
      512;  // Of columns that blocks share.

  // What a thread may keep of a row between passes.
  static constexpr int kHeldElements = 32;
  static constexpr int kHeldRuns = 16;
  // Up to this, few rows load even their last pass's operands at the start.
  static constexpr int kPrefetchedElements = 16;
  // Registers that a thread needs beside its data, and may use in all.
  static constexpr int kBaseRegisters = 20;
  static constexpr int kHeavyMathRegisters = 40;
  static constexpr int kMaxRegisters = 128;

  // A block with more elements than this shares them, if multiprocessors would
  // be idle; or, past the second limit, merely short of blocks.
  static constexpr int64_t kSplitWhenIdle = 32 << 10;
  static constexpr int64_t kSplitWhenUneven = 256 << 10;
  // A scan of more steps than this is split, if threads are few.
  static constexpr int kSerialScanSteps = 8;
  // A column longer than this is shared among threads, for accuracy.
  static constexpr int64_t kSerialSum = 2048;

  // Elements in a tile of a transposed operand.
  static constexpr int kLargeTile = 4096;
  static constexpr int kSmallTile = 1024;
  static constexpr int kLeastTile = 256;
  static constexpr int kTileBytes = 36 << 10;

  // Symbolic inner counts have a class per power of two in this range, and
  // then one per kCoarseClass, as outer counts do, up to kLargestClass.
  static constexpr int64_t kShortestRowClass = 16;
  static constexpr int64_t kLongestRowClass = 32 << 10;
  static constexpr int64_t kCoarseClass = 16;
  static constexpr int64_t kLargestClass = 1 << 24;

  // Past these, fusing costs more in registers and compile time than it saves.
  static constexpr int kFusedBuffers = 48;
  static constexpr int kFusedNodes = 600;
  static constexpr int kFusedReductions = 16;
};

}  // namespace sirocco
