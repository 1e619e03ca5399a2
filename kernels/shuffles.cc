#include "kernels/shuffles.h"

#include <numeric>
#include <utility>

namespace sirocco {
namespace {

// Alternates the lanes of `a` and `b` from one half of each piece.
Value Interleave(Value a, Value b, int piece, int half) {
  std::vector<int> order(a.lanes);
  for (int lane = 0; lane < a.lanes; ++lane) {
    const int within = lane % piece;
    order[lane] =
        lane - within + half * piece / 2 + within / 2 + lane % 2 * a.lanes;
  }
  return a.code->Shuffle(a, b, order);
}

}  // namespace

Value Concatenate(std::vector<Value> pieces) {
  CodeBuilder& code = *pieces.front().code;
  for (size_t count = pieces.size(); count > 1; count /= 2) {
    std::vector<int> order(2 * pieces.front().lanes);
    std::iota(order.begin(), order.end(), 0);
    for (size_t i = 0; i < count / 2; ++i) {
      pieces[i] = code.Shuffle(pieces[2 * i], pieces[2 * i + 1], order);
    }
  }
  return pieces.front();
}

std::vector<Value> TransposePieces(std::vector<Value> vectors) {
  const int piece = static_cast<int>(vectors.size());
  for (int done = 1; done < piece; done *= 2) {
    std::vector<Value> next(piece);
    for (int i = 0; i < piece; ++i) {
      next[i] =
          Interleave(vectors[i / 2], vectors[(i + piece) / 2], piece, i % 2);
    }
    vectors = std::move(next);
  }
  return vectors;
}

}  // namespace sirocco
