// Each polynomial is evaluated at 0, at pairs of opposite points, and at
// infinity, in that order.
#include "compiler/winograd.h"

#include <algorithm>
#include <cmath>

namespace sirocco {
namespace {

constexpr int kTaps = 3;

using Line = std::vector<NodeId>;
using Coefficients = std::vector<double>;

int PatchSide(int side) { return side + kTaps - 1; }

// The positive one of each pair. These round less than 1 and 2 would.
Coefficients PointsFor(int side) {
  return side == 2 ? Coefficients{1} : Coefficients{0.625, 1.5};
}

// The product of x * x - p * p over all points but `skipped`, lowest power
// first and times x to the `power`.
Coefficients Vanishing(const Coefficients& points, double skipped, int power) {
  Coefficients product(power + 1);
  product.back() = 1;
  for (const double point : points) {
    if (point == skipped) continue;
    product.insert(product.begin(), 2, 0);
    for (size_t i = 0; i + 2 < product.size(); ++i) {
      product[i] -= point * point * product[i + 2];
    }
  }
  return product;
}

// The three transforms of one row or column.
class Transforms {
 public:
  Transforms(KernelBuilder& kernel, int side)
      : kernel_(kernel), side_(side), points_(PointsFor(side)) {}

  Line OfFilter(const Line& taps) const {
    Line line = {Combine({1 / Vanishing(points_, 0, 0)[0]}, taps)};
    for (const double point : points_) {
      double scale = 2 * point * point;
      for (const double other : points_) {
        if (other != point) scale *= (point * point) - (other * other);
      }
      const NodeId even = Combine({1 / scale, 0, point * point / scale}, taps);
      AppendPair(even, point / scale, taps[1], line);
    }
    line.push_back(taps.back());
    return line;
  }

  Line OfPatch(const Line& pixels) const {
    Line line = {Combine(Vanishing(points_, 0, 0), pixels)};
    for (const double point : points_) {
      const NodeId even = Combine(Vanishing(points_, point, 2), pixels);
      const NodeId odd = Combine(Vanishing(points_, point, 1), pixels);
      AppendPair(even, point, odd, line);
    }
    line.push_back(Combine(Vanishing(points_, 0, 1), pixels));
    return line;
  }

  Line OfProducts(const Line& products) const {
    Line line;
    for (int power = 0; power < side_; ++power) {
      Line terms;
      Coefficients factors;
      for (size_t i = 0; i < points_.size(); ++i) {
        terms.push_back(
            Combine({power % 2 == 0 ? 1.0 : -1.0, 1},
                    {products[(2 * i) + 2], products[(2 * i) + 1]}));
        factors.push_back(std::pow(points_[i], power));
      }
      terms.push_back(power == 0 ? products.front() : products.back());
      factors.push_back(power == 0 || power == side_ - 1 ? 1 : 0);
      line.push_back(Combine(factors, terms));
    }
    return line;
  }

 private:
  // The last factor is most often 1, so the sum starts there.
  NodeId Combine(const Coefficients& factors, const Line& values) const {
    NodeId sum = kNoNode;
    for (size_t i = factors.size(); i-- > 0;) {
      if (factors[i] == 0) continue;
      const NodeId factor =
          kernel_.Constant(Scalar::FromDouble(factors[i], DType::kF32));
      sum = MultiplyAdd(kernel_, values[i], factor, sum);
    }
    return sum;
  }

  void AppendPair(NodeId even, double factor, NodeId odd, Line& line) const {
    line.push_back(Combine({factor, 1}, {odd, even}));
    line.push_back(Combine({-factor, 1}, {odd, even}));
  }

  KernelBuilder& kernel_;
  int side_;
  Coefficients points_;
};

using Transform = Line (Transforms::*)(const Line&) const;
// Gives an element of the source's square, at a point of the result's last
// axes.
using Square =
    absl::FunctionRef<Position(int row, int column, const Position&)>;

// Transforms squares of `count` a side along both axes. The result has the two
// axes of its squares first, and then `shape`.
View TransformSquares(StepWriter& writer, const View& source,
                      const Shape& shape, int side, int count,
                      Transform transform, Square square) {
  KernelBuilder kernel(Kernel::kLoops, shape);
  const Position at = Axes(kernel, 0, static_cast<int>(shape.size()));
  const Transforms transforms(kernel, side);
  std::vector<Line> rows;
  for (int column = 0; column < count; ++column) {
    Line given;
    for (int row = 0; row < count; ++row) {
      given.push_back(writer.Load(kernel, source, square(row, column, at)));
    }
    const Line made = (transforms.*transform)(given);
    rows.resize(made.size());
    for (size_t row = 0; row < made.size(); ++row)
      rows[row].push_back(made[row]);
  }
  const int made_side = static_cast<int>(rows.size());
  TensorType type = writer.TypeOf(source);
  type.layout = Layout::RowMajor(Joined({made_side, made_side}, shape));
  View result = writer.Stage(type);
  for (int row = 0; row < made_side; ++row) {
    const Line made = (transforms.*transform)(rows[row]);
    for (int column = 0; column < made_side; ++column) {
      writer.AddStore(kernel, result, Joined({row, column}, at),
                      {.value = made[column]});
    }
  }
  writer.Finish(kernel);
  return result;
}

// [side, side, tiles..., C] times [side, side, C, K].
View Multiply(StepWriter& writer, const View& patches, const View& weights) {
  const Shape& sizes = weights.layout.shape;
  TensorType type = writer.TypeOf(patches);
  type.layout.shape.back() = sizes[3];
  type.layout = Layout::RowMajor(type.layout.shape);
  View products = writer.Stage(type);
  const Expr points = sizes[0] * sizes[1];
  const Expr tiles = Product(absl::MakeConstSpan(type.shape()).subspan(2, 3));
  const auto stack = [&](const View& view, const Expr& rows) {
    return View{view.buffer,
                Layout::RowMajor({points, rows, view.layout.shape.back()})};
  };
  KernelBuilder kernel(Kernel::kMatmul, {points, tiles, sizes[3]}, {sizes[2]});
  const Position at = Axes(kernel, 0, 4);
  const NodeId a =
      writer.Load(kernel, stack(patches, tiles), {at[0], at[1], at[3]});
  const NodeId b =
      writer.Load(kernel, stack(weights, sizes[2]), {at[0], at[3], at[2]});
  writer.Finish(kernel, stack(products, tiles), {at[0], at[1], at[2]},
                {.value = kernel.Dot(a, b)});
  return products;
}

}  // namespace

int WinogradSide(const Shape& response, const Expr& channels) {
  // In multiplications: fetching a weight from memory, and passing one value of
  // a tile through a transform and the cache.
  constexpr double kFetchCost = 14;
  constexpr double kTransformCost = 24;
  const auto in = static_cast<double>(channels.Hint());
  const auto out = static_cast<double>(response[1].Hint());
  const auto cost = [&](int side) {
    const auto tiles = static_cast<double>(
        (response[0] * CeilDiv(response[2], side) * CeilDiv(response[3], side))
            .Hint());
    const double transforms =
        side == 1 ? 0 : tiles * (in + out) * kTransformCost;
    return std::pow(PatchSide(side), 2) *
           ((in * out * std::max(tiles, kFetchCost)) + transforms);
  };
  const int best = std::ranges::min({1, 2, 4}, {}, cost);
  return best == 1 ? 0 : best;
}

WinogradResponse::WinogradResponse(StepWriter& writer, const View& image,
                                   const View& filter, const Shape& response,
                                   const Margin& padding, int side)
    : writer_(writer), side_(side) {
  const Shape& taps = filter.layout.shape;
  const View weights = TransformSquares(
      writer, filter, {taps[1], taps[0]}, side, kTaps, &Transforms::OfFilter,
      [](int row, int column, const Position& at) {
        return Position{at[1], at[0], row, column};
      });

  Shape tiles = {response[0]};
  Margin after;
  for (int i = 0; i < 2; ++i) {
    tiles.push_back(CeilDiv(response[2 + i], side));
    after[i] = padding[i] + tiles.back() * side - response[2 + i];
  }
  const View padded = PadImage(writer, image, DType::kF32, padding, after);
  const View patches = TransformSquares(
      writer, padded, Joined(tiles, {taps[1]}), side, PatchSide(side),
      &Transforms::OfPatch, [&](int row, int column, const Position& at) {
        return Position{at[0], at[3], at[1] * side + row,
                        at[2] * side + column};
      });

  tiles_ = TransformSquares(writer, Multiply(writer, patches, weights),
                            Joined(tiles, {taps[0]}), side, PatchSide(side),
                            &Transforms::OfProducts,
                            [](int row, int column, const Position& at) {
                              return Joined({row, column}, at);
                            });
}

NodeId WinogradResponse::Load(KernelBuilder& kernel, const Position& at) const {
  return writer_.Load(kernel, tiles_,
                      {Mod(at[2], side_), Mod(at[3], side_), at[0],
                       FloorDiv(at[2], side_), FloorDiv(at[3], side_), at[1]});
}

}  // namespace sirocco
