#include "kernels/cpu/matmul_streams.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/math.h"

namespace sirocco {
namespace {

// The operand's rows that are read side by side.
constexpr int kStreams = 4;
// How far ahead of the loads to prefetch.
constexpr int kLeadBytes = 4096;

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
        group_(product.rows.limit == 1 ? 1 : StreamedProduct::kMostRows),
        ahead_(blocks.Locate(product.node, lines, along)) {
    if (!ahead_) return;
    const Value line_bytes =
        code_.Max(along.count, 1) * ByteSize(ahead_->data.dtype);
    const Value lead = code_.DivUnsigned(code_.Int(kLeadBytes), line_bytes);
    ahead_ = ahead_->From(code_.Max(lead, kStreams), 0);
  }

  void EmitDots() const {
    code_.For(code_.Int(0), lines_.count, kStreams, [&](Value line) {
      ForEachGroup([&](Value row) { EmitDotTile(row, line); });
    });
  }

  void EmitScaledRows() const {
    const Value zero = code_.Int(0);
    code_.For(zero, RoundUpTo(product_.rows.count, group_), 1, [&](Value row) {
      blocks_.Clear(product_.products.At(row, 0), along_.count);
    });
    const auto add_lines = [&](Value begin, Value end, int count) {
      code_.For(begin, end, count, [&](Value line) {
        ForEachGroup([&](Value row) { AddScaledLines(row, line, count); });
      });
    };
    const Value whole = lines_.count & -kStreams;
    add_lines(zero, whole, kStreams);
    if (lines_.multiple % kStreams != 0) add_lines(whole, lines_.count, 1);
  }

 private:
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
    if (ahead_) EmitPrefetch(ahead_->At(line, offset));
    return blocks_.Read(product_.node, lines_, line, along_, offset, mask);
  }

  void EmitDotTile(Value row, Value first_line) const {
    std::vector<Value> lines(kStreams);
    for (int s = 0; s < kStreams; ++s) {
      lines[s] = lines_.multiple % kStreams == 0
                     ? first_line + s
                     : code_.Min(first_line + s, lines_.count - 1);
    }
    std::vector<Variable> sums(group_ * kStreams);
    for (Variable& sum : sums) sum = Variable(blocks_.Vector(0));
    blocks_.ForEachVector(along_, [&](Value k, Value mask) {
      std::vector<Value> factors(group_);
      for (int i = 0; i < group_; ++i) {
        factors[i] = code_.Load(Few(row + i, k), blocks_.lanes());
      }
      for (int s = 0; s < kStreams; ++s) {
        const Value operand = Read(lines[s], k, mask);
        for (int i = 0; i < group_; ++i) {
          const Variable& sum = sums[i * kStreams + s];
          sum.Set(code_.MulAdd(factors[i], operand, sum.Get()));
        }
      }
    });
    for (int i = 0; i < group_; ++i) {
      for (int s = 0; s < kStreams; ++s) {
        code_.Write(product_.products.At(row + i, first_line + s),
                    EmitLaneReduce(blocks_.frame().math, ScalarOp::kAdd,
                                   sums[i * kStreams + s].Get()));
      }
    }
  }

  void AddScaledLines(Value row, Value first_line, int count) const {
    std::vector<Value> factors(group_ * count);
    for (int i = 0; i < group_; ++i) {
      for (int s = 0; s < count; ++s) {
        factors[i * count + s] = code_.Splat(
            code_.Load(Few(row + i, first_line + s)), blocks_.lanes());
      }
    }
    blocks_.ForEachVector(along_, [&](Value column, Value mask) {
      std::vector<Value> sums(group_);
      for (int s = 0; s < count; ++s) {
        const Value operand = Read(first_line + s, column, mask);
        for (int i = 0; i < group_; ++i) {
          const Value factor = factors[i * count + s];
          sums[i] = s == 0 ? factor * operand
                           : code_.MulAdd(factor, operand, sums[i]);
        }
      }
      for (int i = 0; i < group_; ++i) {
        const Value target = product_.products.At(row + i, column);
        code_.Write(target, code_.Load(target, blocks_.lanes()) + sums[i]);
      }
    });
  }

  const BlockEmitter& blocks_;
  CodeBuilder& code_;
  const StreamedProduct& product_;
  const AxisRange& lines_;
  const AxisRange& along_;
  int group_;
  std::optional<Matrix> ahead_;
};

}  // namespace

bool StreamsDots(const Kernel& kernel, NodeId node, int wide_axis,
                 int depth_axis) {
  return !RunsAlong(kernel, node, wide_axis, depth_axis);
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
