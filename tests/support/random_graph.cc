#include "tests/support/random_graph.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <optional>
#include <random>

#include "absl/strings/str_cat.h"
#include "symbolic/builder.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

using enum DType;

constexpr double kInputBound = 8;
constexpr double kUnbounded = HUGE_VAL;  // Or not a whole number.
constexpr int64_t kMaxElements = 3000;
constexpr int64_t kMaxSymbol = 19;

class Generator {
 public:
  Generator(uint64_t seed, DeviceId device)
      : random_(seed), device_(device), rounds_(seed % 2 == 1) {}

  absl::StatusOr<RandomGraph> Run() && {
    CheckOptions options{.seed = random_(), .input_offset = Below(2)};
    ChooseSizes(options);
    NewInput(RandomShape(), Pick({kF32, kF32, RandomDType()}));
    for (int count = 3 + Below(14); count > 0; --count) AddOperation();
    std::vector<Tensor> outputs = {pool_.back(), Pick(pool_)};
    for (int count = Below(3); count > 0; --count)
      outputs.push_back(Pick(pool_));
    for (int count = rounds_ ? 2 : 0; count > 0; --count) {
      outputs.push_back(RoundingOp());
    }
    options.epsilons = rounds_ ? 16 : 0;
    options.fill = [salt = random_()](int input, int64_t address) {
      std::minstd_rand mix((salt + input) * 2654435761U +
                           address * address * 40503 + address);
      mix.discard(2);
      return static_cast<double>(mix() % 9) * (mix() % 2 == 0 ? 1 : -1);
    };
    options.host_call = Negate;
    SIROCCO_ASSIGN_OR_RETURN(Graph graph, std::move(b_).Finish(outputs));
    return RandomGraph{std::move(graph), std::move(options)};
  }

 private:
  static absl::Status Negate(int64_t /*id*/, absl::Span<const Array> operands,
                             absl::Span<const Array> results) {
    ForEachIndex(results[0].shape, [&](absl::Span<const int64_t> index) {
      results[0].Set(index,
                     Scalar::FromDouble(-operands[0].Get(index).ToDouble()));
    });
    return absl::OkStatus();
  }

  int Below(size_t limit) { return static_cast<int>(random_() % limit); }
  bool OneIn(int count) { return Below(count) == 0; }
  template <typename T>
  T Pick(const std::vector<T>& items) {
    return items[Below(items.size())];
  }
  template <typename T>
  T Pick(std::initializer_list<T> items) {
    return items.begin()[Below(items.size())];
  }
  DType RandomDType() {
    return static_cast<DType>(Below(static_cast<int>(kF64) + 1));
  }
  std::vector<int> RandomOrder(int rank) {
    std::vector<int> order(rank);
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_);
    return order;
  }

  void ChooseSizes(CheckOptions& options) {
    sizes_ = {1, 2, 3, 4, 5, 8, 16, 17, 33};
    const int symbols = Pick({0, 0, 1, 2});
    options.sizes.resize(symbols == 0 ? 1 : 3);
    for (int i = 0; i < symbols; ++i) {
      const int least = Below(3);
      const Expr size = b_.AddSymbol({.min = least, .hint = 2 + Below(8)});
      b_.AddIntegerInput(size.ToString(), size);
      sizes_.insert(sizes_.end(), 4, size);
      for (std::vector<int64_t>& values : options.sizes) {
        values.push_back(OneIn(4) ? least : 2 + Below(kMaxSymbol - 1));
      }
    }
  }

  static int64_t Largest(const Expr& size) {
    return size.Evaluate({kMaxSymbol, kMaxSymbol}).value_or(0);
  }
  static bool Fits(const Shape& shape) {
    return shape.size() <= 5 && Largest(Product(shape)) <= kMaxElements;
  }
  Shape RandomShape() {
    Shape shape(Pick({0, 1, 2, 2, 2, 3, 3, 4}));
    for (Expr& size : shape) size = Pick(sizes_);
    return Fits(shape) ? shape : RandomShape();
  }

  double& BoundOf(Tensor tensor) {
    const Tensor root = b_.status().ok() ? b_.graph().root(tensor) : tensor;
    const auto group = groups_.find(root.id);
    return bounds_[group == groups_.end() ? root.id : -2 - group->second];
  }
  // Adds a tensor with storage of its own.
  Tensor Keep(Tensor tensor, double bound) {
    const DType dtype = b_.type(tensor).dtype;
    if (dtype == kF16 && bound > 6e4) bound = kUnbounded;
    if (!IsFloat(dtype) && (bound > 127 || dtype == kU8)) {
      bound = Scalar::Highest(dtype).ToDouble() + 1;
    }
    // Rounding to bf16 may go up.
    BoundOf(tensor) =
        std::max(BoundOf(tensor), dtype == kBF16 ? bound * 1.01 : bound);
    return pool_.emplace_back(tensor);
  }

  Tensor NewInput(const Shape& shape, DType dtype) {
    const int rank = static_cast<int>(shape.size());
    Shape padded = shape;
    if (rank > 0 && OneIn(4)) padded[Below(rank)] += 1 + Below(3);
    Layout layout = OneIn(3) ? Layout::Dense(padded, RandomOrder(rank))
                             : Layout::RowMajor(padded);
    layout.shape = shape;
    if (OneIn(8)) {
      for (Expr& stride : layout.strides) stride *= 2;
    }
    if (rank > 0 && OneIn(6)) layout.strides[Below(rank)] *= -1;
    const int group = OneIn(3) ? static_cast<int>(dtype) : -1;
    const Tensor input =
        b_.AddInput(absl::StrCat("x", b_.graph().inputs.size()),
                    {dtype, device_, layout}, group)
            .value();
    if (group >= 0) groups_[input.id] = group;
    return Keep(input, kInputBound);
  }

  Tensor Recent() {
    const int count = static_cast<int>(pool_.size());
    return OneIn(3) ? Pick(pool_)
                    : pool_[count - 1 - Below(std::min(count, 2))];
  }

  Tensor As(Tensor x, DType dtype) {
    const TensorType type = b_.type(x);
    if (type.dtype == dtype) return x;
    // Devices differ on floats that an integer cannot hold.
    if (IsFloat(type.dtype) && IsInteger(dtype) &&
        (BoundOf(x) > 127 || dtype == kU8)) {
      x = Keep(b_("gt", {x, 1}), 1);
    }
    return Keep(b_("cast", {x, dtype}), BoundOf(x));
  }

  // A tensor that broadcasts to `shape`, from the pool if there is one.
  Tensor Fitting(const Shape& shape, DType dtype) {
    std::vector<Tensor> candidates;
    for (const Tensor tensor : pool_) {
      const Shape have = b_.type(tensor).shape();
      if (have.size() <= shape.size() &&
          std::equal(
              have.rbegin(), have.rend(), shape.rbegin(),
              [](const Expr& a, const Expr& b) { return a == 1 || a == b; })) {
        candidates.push_back(tensor);
      }
    }
    if (!candidates.empty() && !OneIn(4)) return As(Pick(candidates), dtype);
    Shape own(shape.begin() + (OneIn(3) ? Below(shape.size() + 1) : 0),
              shape.end());
    for (Expr& size : own) size = OneIn(5) ? 1 : size;
    return NewInput(own, dtype);
  }
  Tensor Expanded(const Shape& shape, DType dtype) {
    return b_("expand", {Fitting(shape, dtype), Argument::ListOf(shape)});
  }

  // A tensor like `x` whose values are at most `bound`.
  Tensor Bounded(Tensor x, double bound) {
    if (BoundOf(x) <= bound) return x;
    return Keep(b_("cast", {b_("gt", {x, 0}), b_.type(x).dtype}), 1);
  }

  void AddOperation() {
    const auto operation = Pick(
        {&Generator::AddMap, &Generator::AddMap, &Generator::AddMap,
         &Generator::AddMap, &Generator::AddView, &Generator::AddView,
         &Generator::AddView, &Generator::AddReduction,
         &Generator::AddReduction, &Generator::AddWrite, &Generator::AddWrite,
         &Generator::AddConcat, &Generator::AddIndexing, &Generator::AddMatmul,
         &Generator::AddConvolution, &Generator::AddPool,
         &Generator::AddOther});
    if (b_.status().ok()) (this->*operation)(Recent());
  }

  void AddMap(Tensor x) {
    const TensorType type = b_.type(x);
    const Tensor y = Fitting(type.shape(), type.dtype);
    const double larger = std::max(BoundOf(x), BoundOf(y));
    const int choice = Below(type.dtype == kBool ? 4 : 11);
    if (choice == 0) {
      Keep(b_(Pick({"min", "max"}), {x, y}), larger);
    } else if (choice == 1) {
      Keep(b_(Pick({"eq", "ne", "lt", "le", "gt", "ge"}), {y, x}), 1);
    } else if (choice == 2) {
      Keep(b_("where", {Fitting(type.shape(), kBool), x, y}), larger);
    } else if (choice == 3) {
      As(x, Pick({kF32, RandomDType()}));
    } else if (choice <= 6) {
      Keep(b_(Pick({"add", "sub"}), {y, x}), 2 * larger);
    } else if (choice == 7) {
      Keep(b_("mul", {x, OneIn(2) ? Argument(y) : 3}),
           std::max(larger, 3.0) * larger);
    } else if (choice == 8) {
      Keep(b_(Pick({"neg", "abs", "relu"}), {x}), BoundOf(x));
    } else if (IsFloat(type.dtype)) {
      Keep(b_("div", {x, b_("add", {b_("abs", {y}), 1})}), kUnbounded);
    } else {
      const auto* op =
          Pick({"floor_div", "trunc_div", "mod", "fmod", "xor", "shift_right"});
      Keep(b_(op, {x, b_("or", {y, 1})}), 2 * larger + 2);
    }
  }

  Tensor RandomView(Tensor x) {
    const Layout layout = b_.type(x).layout;
    const int rank = layout.rank();
    const int choice = Below(10);
    if (rank == 0 || choice == 0) {
      return rank < 5 ? b_("unsqueeze", {x, Below(rank + 1)}) : x;
    }
    const int axis = Below(rank);
    Shape shape = layout.shape;
    if (choice == 1)
      return b_("permute", {x, Argument::ListOf(RandomOrder(rank))});
    if (choice == 2) {
      return b_("slice",
                {x, axis, Below(2), Pick({-1, 3, 100, 100}), Pick({1, 1, 2})});
    }
    if (choice == 3 && ProvablyAtMost(1, shape[axis])) {
      return b_("select", {x, axis, Pick({0, -1})});
    }
    if (choice == 4) return b_("flip", {x, Argument::List{axis}});
    if (choice == 5) {
      Argument::List indices(axis + 1, Argument::List());
      for (Argument& index : indices) {
        index = Argument::List{Pick<Argument>({{}, {}, -2, 9}),
                               Pick<Argument>({{}, {}, 0, -7}),
                               Pick({-1, -1, -2, -3})};
      }
      return b_("index", {x, indices});
    }
    if (choice == 6 && shape[axis] == 1)
      return b_("squeeze", {x, Argument::List{axis}});
    if (shape[axis] == 1) {
      shape[axis] = Pick(sizes_);
      return Fits(shape) ? b_("expand", {x, Argument::ListOf(shape)}) : x;
    }
    const Expr factor = Pick(sizes_);
    if (const auto rest = ExactDiv(shape[axis], factor); rest && rank < 5) {
      shape[axis] = *rest;
      shape.insert(shape.begin() + axis + Below(2), factor);
    } else if (axis > 0) {
      shape[axis - 1] *= shape[axis];
      shape.erase(shape.begin() + axis);
    }
    const char* order = Pick({"C", "C", "F", "A"});
    const Tensor result =
        OneIn(8) ? b_("ravel", {x, order})
                 : b_("reshape", {x, Argument::ListOf(shape), order});
    BoundOf(result) = BoundOf(x);
    return result;
  }
  void AddView(Tensor x) { pool_.push_back(RandomView(x)); }

  void AddReduction(Tensor x) {
    const TensorType type = b_.type(x);
    if (type.rank() == 0) return;
    std::vector<int> axes = RandomOrder(type.rank());
    axes.resize(OneIn(2) ? 1 : 1 + Below(axes.size()));
    if (OneIn(2)) axes = {type.rank() - 1};
    Expr length = 1;
    for (const int axis : axes) length *= type.shape()[axis];
    const bool keepdim = !OneIn(3);
    const int choice = ProvablyAtMost(1, length) ? Below(6) : 2 + Below(4);
    if (choice == 0) {
      Keep(b_(Pick({"amin", "amax"}), {x, Argument::ListOf(axes), keepdim}),
           BoundOf(x));
    } else if (choice == 1) {
      Keep(b_(Pick({"argmin", "argmax"}), {x, axes[0], keepdim}), kMaxElements);
    } else {
      const Tensor terms =
          Bounded(As(x, type.dtype == kBool ? kI64 : type.dtype), 4096);
      Keep(choice == 2 ? b_("cumsum", {terms, axes[0]})
                       : b_("sum", {terms, Argument::ListOf(axes), keepdim}),
           BoundOf(terms) * static_cast<double>(Largest(length)));
    }
    if (!keepdim || OneIn(3) || b_.type(pool_.back()).dtype != type.dtype)
      return;
    const Tensor row = pool_.back();
    Keep(b_("min", {x, row}), std::max(BoundOf(x), BoundOf(row)));
  }

  bool IsWritable(Tensor x) {
    const Layout layout = b_.type(x).layout;
    for (int axis = 0; axis < layout.rank(); ++axis) {
      if (layout.strides[axis] == 0 && layout.shape[axis] != 1) return false;
    }
    return true;
  }

  void AddWrite(Tensor x) {
    if (OneIn(2)) x = RandomView(x);
    if (!IsWritable(x)) return;
    const TensorType type = b_.type(x);
    Tensor source = Fitting(type.shape(), type.dtype);
    if (OneIn(2) && type.dtype != kBool) {
      source = Keep(b_("add", {x, source}), BoundOf(x) + BoundOf(source));
    }
    b_("copy_", {x, source});
    Keep(x, BoundOf(source));
  }

  void AddConcat(Tensor x) {
    const TensorType type = b_.type(x);
    if (type.rank() == 0) return;
    const int axis = Below(type.rank());
    Shape shape = type.shape();
    Shape whole = shape;
    shape[axis] = Pick(sizes_);
    whole[axis] = 2 * whole[axis] + shape[axis];
    if (!Fits(whole)) return;
    const Tensor y = Expanded(shape, type.dtype);
    const Argument::List pieces =
        OneIn(2) ? Argument::List{x, y} : Argument::List{y, x, x};
    Keep(b_("concat", {pieces, axis}), std::max(BoundOf(x), BoundOf(y)));
  }

  void AddIndexing(Tensor x) {
    const TensorType type = b_.type(x);
    if (type.rank() == 0 || !ProvablyAtMost(1, type.shape()[0])) return;
    const Expr size = type.shape()[0];
    Shape shape = type.shape();
    shape[0] = Pick(sizes_);
    if (!Fits(shape)) return;
    const bool wraps = OneIn(2);
    Tensor index = b_("mod", {Expanded({shape[0]}, Pick({kI64, kI32})), size});
    if (wraps) index = b_("sub", {index, size});
    if (OneIn(2) || !IsWritable(x)) {
      Keep(b_("gather", {x, Argument::List{index}, wraps}), BoundOf(x));
      return;
    }
    // Colliding writes have no order on a GPU, and half sums would round.
    const bool accumulates =
        OneIn(2) && !IsHalf(type.dtype) && BoundOf(x) <= 4096;
    if (!accumulates && device_.kind != DeviceId::kCpu) {
      shape[0] = size;
      index = b_("sub", {size - 1, b_("iota", {size, device_})});
    }
    const Tensor values = Bounded(Fitting(shape, type.dtype), 4096);
    b_("scatter_", {x, Argument::List{index}, values, accumulates, wraps});
    Keep(x,
         BoundOf(x) + BoundOf(values) * static_cast<double>(Largest(shape[0])));
  }

  Tensor AsMatrices(Tensor x, double bound) {
    while (b_.status().ok() && b_.type(x).rank() < 2)
      x = b_("unsqueeze", {x, 0});
    return Bounded(As(x, IsFloat(b_.type(x).dtype) ? b_.type(x).dtype : kF32),
                   bound);
  }

  void AddMatmul(Tensor x) {
    const Tensor a = AsMatrices(x, 64);
    const TensorType type = b_.type(a);
    const Expr depth = type.shape().back();
    Shape result = type.shape();
    result.back() = Pick(sizes_);
    Shape other(result.end() - (OneIn(2) ? 2 : type.rank()), result.end());
    other.end()[-2] = depth;
    if (!Fits(result) || !Fits(other)) return;
    const Tensor weights = Bounded(Expanded(other, type.dtype), 64);
    const Argument bias =
        OneIn(2) ? Argument() : Bounded(Fitting(result, type.dtype), 64);
    Keep(b_("matmul", {a, weights, bias}),
         BoundOf(a) * BoundOf(weights) * static_cast<double>(Largest(depth)) +
             65);
  }

  // Nothing if an axis of the image may be empty.
  std::optional<Tensor> AsImages(Tensor x) {
    x = AsMatrices(x, 64);
    const int rank = Pick({3, 4, 4});
    while (b_.status().ok() && b_.type(x).rank() < rank) {
      x = b_("unsqueeze", {x, Below(2)});
    }
    const Shape shape = b_.type(x).shape();
    const auto has_pixels = [](const Expr& size) {
      return ProvablyAtMost(1, size);
    };
    if (shape.size() < 3 || shape.size() > 4 ||
        !std::all_of(shape.begin() + 2, shape.end(), has_pixels)) {
      return std::nullopt;
    }
    return x;
  }

  // Appends to `taps` windows that fit in any image.
  Keywords RandomWindows(int rank, Shape& taps) {
    Argument::List strides, padding, dilations;
    for (int axis = 0; axis < rank; ++axis) {
      const int count = Pick({1, 2, 3, 3});
      const int dilation = Pick({1, 1, 2});
      taps.emplace_back(count);
      strides.emplace_back(Pick({1, 1, 2, 3}));
      padding.emplace_back((((count - 1) * dilation) + 1 + Below(2)) / 2);
      dilations.emplace_back(dilation);
    }
    return {{"stride", strides}, {"padding", padding}, {"dilation", dilations}};
  }

  Argument PlanarSizes(Tensor x) const {
    const Shape shape = b_.type(x).shape();
    return Argument::ListOf(absl::MakeConstSpan(shape).subspan(2));
  }

  void AddConvolution(Tensor given) {
    const std::optional<Tensor> x = AsImages(given);
    if (!x) return;
    const TensorType type = b_.type(*x);
    const Expr channels = type.shape()[1];
    Expr groups = Pick<Expr>({1, 1, 2, channels});
    if (!ProvablyAtMost(1, groups) || !ExactDiv(channels, groups)) groups = 1;
    Shape filter = {groups * Pick({1, 1, 3, 9}), FloorDiv(channels, groups)};
    Keywords steps = RandomWindows(type.rank() - 2, filter);
    steps.emplace_back("groups", groups);
    Shape largest = {type.shape()[0], filter[0]};
    for (int axis = 2; axis < type.rank(); ++axis) {
      largest.push_back(type.shape()[axis] + 2);
    }
    if (!Fits(filter) || !Fits(largest)) return;
    // Small enough for every sum to be exact.
    const double most = 8 * static_cast<double>(kMaxElements);
    const Tensor weights = Bounded(Expanded(filter, type.dtype), 8);
    const Argument bias =
        OneIn(2) ? Argument() : Bounded(Expanded({filter[0]}, type.dtype), 8);
    const Tensor y =
        Keep(b_("convolution", {*x, weights, bias}, steps), 65 * most);
    if (OneIn(2)) return;
    const Tensor gradient = Bounded(y, 8);
    if (OneIn(2)) {
      steps.emplace_back("size", PlanarSizes(*x));
      Keep(b_("transposed_convolution", {gradient, weights}, steps), 8 * most);
    } else {
      Keep(b_("convolution_weight_gradient",
              {*x, gradient, PlanarSizes(weights)}, steps),
           64 * most);
    }
  }

  void AddPool(Tensor given) {
    const std::optional<Tensor> x = AsImages(given);
    if (!x) return;
    Shape taps;
    Keywords windows = RandomWindows(b_.type(*x).rank() - 2, taps);
    if (OneIn(4)) windows.clear();
    Keywords forward = windows;
    forward.emplace_back(windows.empty() ? "size" : "window",
                         Argument::ListOf(taps));
    if (!windows.empty()) windows = forward;
    windows.emplace_back("size", PlanarSizes(*x));
    const auto pooled = b_.Call(Pick({"max_pool", "sum_pool"}), {*x}, forward);
    if (!pooled.ok() || !Fits(b_.type(pooled->front()).shape())) return;
    if (pooled->size() > 1) {
      windows.emplace_back("positions", Keep(pooled->back(), kMaxElements));
    }
    // A window of padding alone has the maximum -inf.
    const Tensor y =
        Keep(b_("max", {pooled->front(), -4096}), 64 * kMaxElements);
    if (OneIn(2)) Keep(b_("unpool", {Bounded(y, 64)}, windows), 64 * 9);
  }

  void AddOther(Tensor x) {
    TensorType type = b_.type(x);
    const int choice = Below(4);
    if (choice == 0) {
      Keep(b_("iota", {Pick(sizes_), device_}), 33);
    } else if (choice == 1) {
      Keep(b_("full", {Argument::ListOf(type.shape()), Pick(sizes_), type.dtype,
                       device_}),
           33);
    } else if (choice == 2) {
      const Tensor away = b_("to_device", {x, DeviceId()});
      Keep(b_("to_device", {b_("max", {away, away}), device_}), BoundOf(x));
    } else if (IsFloat(type.dtype)) {
      type.layout = Layout::Dense(type.shape(), RandomOrder(type.rank()));
      Keep(b_.HostCall(0, "negate", {x}, {type}).value()[0], BoundOf(x));
    }
  }

  // Nothing reads its result, which need not match to the bit.
  Tensor RoundingOp() {
    const Tensor x = AsMatrices(Pick(pool_), 32);
    const TensorType type = b_.type(x);
    const int axis = OneIn(2) ? -1 : Below(type.rank());
    const Argument::List axes = {axis};
    Shape keys = type.shape();
    keys.end()[-2] = Pick(sizes_);
    switch (Below(Fits(keys) ? 6 : 5)) {
      case 0:
        return b_(Pick({"exp", "tanh", "sigmoid", "silu", "sin", "erf"}), {x});
      case 1:
        return b_("softmax", {x, axis});
      case 2:
        return b_("layer_norm",
                  {x, axes, 0.5, Bounded(Fitting(type.shape(), kF32), 32)});
      case 3:
        return b_("rms_norm", {x, axes, 0.5});
      case 4:
        return b_(Pick({"mean", "variance"}), {x, axes});
      default: {
        // Scores stay small, and values positive, so that nothing cancels.
        const Tensor key = Bounded(Expanded(keys, type.dtype), 32);
        const double scale =
            1.0 / 1024 / std::max<double>(Largest(keys.back()), 1);
        return b_("attention", {x, key, b_("abs", {key}), scale},
                  {{"causal", OneIn(2)}});
      }
    }
  }

  std::mt19937_64 random_;
  DeviceId device_;
  bool rounds_;
  Builder b_{"random"};
  std::vector<Expr> sizes_;
  std::vector<Tensor> pool_;
  std::map<int, int> groups_;     // By input tensor.
  std::map<int, double> bounds_;  // By storage: the largest magnitude in it.
};

}  // namespace

absl::StatusOr<RandomGraph> MakeRandomGraph(uint64_t seed, DeviceId device) {
  return Generator(seed, device).Run();
}

}  // namespace sirocco
