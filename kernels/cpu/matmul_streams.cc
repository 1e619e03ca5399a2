#include "kernels/cpu/matmul_streams.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/math.h"

namespace sirocco {
namespace {

// A dot product is summed in runs, to keep each chain of additions short.
constexpr int64_t kLongestRun = 2048;

// How many rows share one pass over the operand.
int GroupSize(const Kernel& kernel, const AxisRange& rows) {
  if (rows.limit == 1) return 1;
  return std::min(kernel.extents[rows.axis].Hint(), rows.limit) > 2
             ? StreamedProduct::kMostRows
             : 2;
}

// How the operand is read.
struct Pace {
  int streams = 4;  // Lines that are read side by side.
  int chains = 1;   // Vectors of each line in one turn, each with its own sum.
  int prefetch_bytes = 0;  // How far ahead, if at all.
  int prefetch_level = 2;
  bool primes = false;  // Whether to ask at once for what prefetching skips.
};

Pace ChoosePace(const BlockEmitter& blocks, const StreamedProduct& product,
                const Node* load, int rows, bool dots) {
  const int bytes = ByteSize(load != nullptr ? load->dtype : blocks.dtype());
  const int vectors_per_line = kCacheLineBytes / (blocks.lanes() * bytes);
  const bool is_wide =
      blocks.lanes() * ByteSize(blocks.dtype()) == kCacheLineBytes;
  if (is_wide && dots && rows == 1) {
    // Vectors this wide keep up with memory in few streams, and each stream
    // starts cold. Bytes have chains enough in one. A row too long to stay in
    // L1 is shared by more streams, or reading it would set the pace.
    constexpr int64_t kLongestRowInL1 = 4096;
    const bool is_deep = product.depth.limit > kLongestRowInL1;
    const int streams = is_deep ? 4 : bytes == 1 ? 1 : 2;
    const int lines_ahead = bytes < 4 ? 128 : 64;
    return {.streams = streams,
            .chains = std::max(vectors_per_line, 2),
            .prefetch_bytes = lines_ahead * kCacheLineBytes / streams,
            .prefetch_level = 1,
            .primes = streams == 1};
  }
  // Past the end of a line that is read whole lies the next.
  constexpr int kAheadBytes = 16 * kCacheLineBytes;
  if (is_wide && !product.is_cached &&
      (dots || product.wide.limit <= kAheadBytes / bytes)) {
    return {.prefetch_bytes = kAheadBytes, .prefetch_level = 1};
  }
  // Narrow elements take so many instructions for each line of cache that the
  // processor does not run far enough ahead by itself, and four chains of
  // additions would not keep up. Many rows leave registers for few lines.
  const bool is_narrow = bytes < 4;
  Pace pace{.prefetch_bytes = is_narrow ? 4 * kCacheLineBytes : 0};
  if (rows == StreamedProduct::kMostRows) pace.streams = 3;
  if (rows == 1 && is_narrow) pace.streams = 6;
  return pace;
}

// The lines are cut into a few long stretches, which are read side by side.
// The processor prefetches those by itself, and draws far more bandwidth from
// them than from neighbouring lines.
class StreamEmitter {
 public:
  // The operand is read in `lines`, each of which runs `along` another axis.
  StreamEmitter(const BlockEmitter& blocks, const StreamedProduct& product,
                const AxisRange& lines, const AxisRange& along)
      : blocks_(blocks),
        code_(blocks.code()),
        product_(product),
        lines_(lines),
        along_(along),
        group_(GroupSize(blocks.kernel(), product.rows)),
        pace_(ChoosePace(
            blocks, product,
            MainLoad(blocks.kernel(), product.node, lines.axis, along.axis),
            group_, /*dots=*/along.axis == product.depth.axis)) {}

  void EmitDots() const {
    const Value stretch =
        code_.DivUnsigned(lines_.count + (pace_.streams - 1), pace_.streams);
    if (pace_.primes) Prime(Lines(code_.Int(0), stretch));
    code_.For(code_.Int(0), stretch, 1, [&](Value first) {
      std::vector<Value> lines = Lines(first, stretch);
      if (lines_.multiple % pace_.streams != 0) {
        for (Value& line : lines) line = code_.Min(line, lines_.count - 1);
      }
      ForEachGroup([&](Value row) { EmitDotTile(row, lines); });
    });
  }

  void EmitScaledRows() const {
    const Value zero = code_.Int(0);
    code_.For(zero, RoundUpTo(product_.rows.count, group_), 1, [&](Value row) {
      blocks_.Clear(product_.products.At(row, 0), along_.count);
    });
    const Value stretch = code_.DivUnsigned(lines_.count, pace_.streams);
    code_.For(zero, stretch, 1, [&](Value first) {
      const std::vector<Value> lines = Lines(first, stretch);
      ForEachGroup([&](Value row) { AddScaledLines(row, lines); });
    });
    if (lines_.multiple % pace_.streams == 0) return;
    code_.For(stretch * pace_.streams, lines_.count, 1, [&](Value line) {
      ForEachGroup([&](Value row) { AddScaledLines(row, {line}); });
    });
  }

 private:
  std::vector<Value> Lines(Value first, Value stretch) const {
    std::vector<Value> lines(pace_.streams);
    for (int s = 0; s < pace_.streams; ++s) lines[s] = first + stretch * s;
    return lines;
  }

  void ForEachGroup(absl::FunctionRef<void(Value row)> body) const {
    if (product_.rows.limit <= group_) {
      body(code_.Int(0));
    } else {
      code_.For(code_.Int(0), product_.rows.count, group_, body);
    }
  }

  // Rows past the end repeat the last one.
  Value Few(Value row, Value k) const {
    return product_.few.At(code_.Min(row, product_.rows.count - 1), k);
  }

  Value Read(Value line, Value offset, Value mask) const {
    return blocks_.Read(product_.node, lines_, line, along_, offset, mask);
  }

  void Prime(absl::Span<const Value> lines) const {
    const auto memory = blocks_.Locate(product_.node, lines_, along_);
    if (!memory) return;
    const int bytes = ByteSize(memory->data.dtype);
    code_.For(code_.Int(0), code_.Int(pace_.prefetch_bytes / bytes),
              kCacheLineBytes / bytes, [&](Value offset) {
                for (const Value line : lines) {
                  EmitPrefetch(memory->At(line, offset), pace_.prefetch_level);
                }
              });
  }

  void PrefetchAlong(absl::Span<const Value> lines, Value offset) const {
    if (pace_.prefetch_bytes == 0) return;
    const auto memory = blocks_.Locate(product_.node, lines_, along_);
    if (!memory) return;
    const int bytes = ByteSize(memory->data.dtype);
    const int turn_bytes = pace_.chains * blocks_.lanes() * bytes;
    for (const Value line : lines) {
      for (int at = 0; at < turn_bytes; at += kCacheLineBytes) {
        EmitPrefetch(code_.Offset(memory->At(line, offset),
                                  (pace_.prefetch_bytes + at) / bytes),
                     pace_.prefetch_level);
      }
    }
  }

  void EmitDotTile(Value row, absl::Span<const Value> lines) const {
    std::vector<Value> dots;
    if (along_.limit <= kLongestRun) {
      dots = Dots(row, lines, code_.Int(0), along_);
    } else {
      std::vector<Variable> totals(group_ * pace_.streams);
      for (Variable& total : totals)
        total = Variable(code_.Float(0, blocks_.dtype()));
      code_.For(code_.Int(0), along_.count, kLongestRun, [&](Value start) {
        const std::vector<Value> parts =
            Dots(row, lines, start, along_.Part(start, kLongestRun));
        for (size_t i = 0; i < totals.size(); ++i)
          totals[i].Set(totals[i].Get() + parts[i]);
      });
      for (const Variable& total : totals) dots.push_back(total.Get());
    }
    for (int i = 0; i < std::ssize(dots); ++i) {
      code_.Write(product_.products.At(row + i / pace_.streams,
                                       lines[i % pace_.streams]),
                  dots[i]);
    }
  }

  // Those of each row of a group with each line, over the `run` at `start`.
  std::vector<Value> Dots(Value row, absl::Span<const Value> lines, Value start,
                          const AxisRange& run) const {
    const int tile = group_ * pace_.streams;
    std::vector<Variable> sums(pace_.chains * tile);
    for (Variable& sum : sums) sum = Variable(blocks_.Vector(0));
    const auto add = [&](int chain, Value k, Value mask) {
      if (chain == 0) PrefetchAlong(lines, k);
      std::vector<Value> operands(pace_.streams);
      for (int i = 0; i < group_; ++i) {
        const Value factor = code_.Load(Few(row + i, k), blocks_.lanes());
        for (int s = 0; s < pace_.streams; ++s) {
          if (i == 0) operands[s] = Read(lines[s], k, mask);
          const Variable& sum = sums[chain * tile + i * pace_.streams + s];
          sum.Set(code_.MulAdd(factor, operands[s], sum.Get()));
        }
      }
    };
    const int turn = pace_.chains * blocks_.lanes();
    const Value done = pace_.chains > 1 ? run.count & -turn : code_.Int(0);
    if (pace_.chains > 1) {
      code_.For(start, start + done, turn, [&](Value k) {
        for (int chain = 0; chain < pace_.chains; ++chain) {
          add(chain, k + chain * blocks_.lanes(), {});
        }
      });
    }
    if (pace_.chains == 1 || run.multiple % turn != 0) {
      blocks_.ForEachVector(
          run.Part(done, run.count, turn),
          [&](Value k, Value mask) { add(0, start + done + k, mask); });
    }
    std::vector<Value> dots(tile);
    for (int i = 0; i < tile; ++i) {
      Value sum = sums[i].Get();
      for (int chain = 1; chain < pace_.chains; ++chain) {
        sum = sum + sums[chain * tile + i].Get();
      }
      dots[i] = EmitLaneReduce(blocks_.frame().math, ScalarOp::kAdd, sum);
    }
    return dots;
  }

  void AddScaledLines(Value row, absl::Span<const Value> lines) const {
    const int count = static_cast<int>(lines.size());
    std::vector<Value> factors(group_ * count);
    for (int i = 0; i < group_; ++i) {
      for (int s = 0; s < count; ++s) {
        factors[i * count + s] =
            code_.Splat(code_.Load(Few(row + i, lines[s])), blocks_.lanes());
      }
    }
    // The sums of many rows fit L1 only for a part of each line, and the
    // processor cannot foresee the jump to the next.
    const bool runs_on = pace_.prefetch_level == 1;
    const std::optional<Matrix> memory =
        group_ == StreamedProduct::kMostRows && !runs_on
            ? blocks_.Locate(product_.node, lines_, along_)
            : std::nullopt;
    blocks_.ForEachVector(along_, [&](Value column, Value mask) {
      if (runs_on) PrefetchAlong(lines, column);
      std::vector<Value> operands(count);
      for (int s = 0; s < count; ++s) {
        if (memory) EmitPrefetch(memory->At(lines[s] + 1, column));
        operands[s] = Read(lines[s], column, mask);
      }
      for (int i = 0; i < group_; ++i) {
        Value sum = factors[i * count] * operands[0];
        for (int s = 1; s < count; ++s) {
          sum = code_.MulAdd(factors[i * count + s], operands[s], sum);
        }
        const Value target = product_.products.At(row + i, column);
        code_.Write(target, code_.Load(target, blocks_.lanes()) + sum);
      }
    });
  }

  const BlockEmitter& blocks_;
  CodeBuilder& code_;
  const StreamedProduct& product_;
  const AxisRange& lines_;
  const AxisRange& along_;
  int group_;
  Pace pace_;
};

}  // namespace

bool StreamsDots(const Kernel& kernel, NodeId node, int wide_axis,
                 int depth_axis) {
  return !RunsAlong(kernel, node, wide_axis, depth_axis);
}

void AddTo(const BlockEmitter& blocks, Value sums, Value addends, Value count) {
  CodeBuilder& code = blocks.code();
  code.For(code.Int(0), count, blocks.lanes(), [&](Value offset) {
    const Value sum = code.Offset(sums, offset);
    code.Write(sum,
               code.Load(sum, blocks.lanes()) +
                   code.Load(code.Offset(addends, offset), blocks.lanes()));
  });
}

void EmitStreamedProduct(const BlockEmitter& blocks,
                         const StreamedProduct& product) {
  if (StreamsDots(blocks.kernel(), product.node, product.wide.axis,
                  product.depth.axis)) {
    StreamEmitter(blocks, product, product.wide, product.depth).EmitDots();
  } else {
    StreamEmitter(blocks, product, product.depth, product.wide)
        .EmitScaledRows();
  }
}

}  // namespace sirocco
