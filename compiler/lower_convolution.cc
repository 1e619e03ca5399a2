// A convolution becomes a matmul whose rows and depth each stand for several
// indices, or a loop kernel where each group has one channel. It works on
// staged copies, channels last, which later passes fuse away.
#include <algorithm>
#include <array>

#include "compiler/fusion_support.h"
#include "compiler/images.h"
#include "compiler/step_writer.h"
#include "compiler/window_loops.h"
#include "compiler/winograd.h"

namespace sirocco {
namespace {

// In and out are a group's channels in the image and the response. Row and
// column are the response's, unless the result is the image.
enum Index : uint8_t {
  kBatch,
  kGroup,
  kIn,
  kOut,
  kRow,
  kColumn,
  kTapRow,
  kTapColumn,
};
using Indices = std::array<Expr, kTapColumn + 1>;
using IndexList = std::vector<Index>;

// Which operands of a product each index moves, outermost first.
struct Roles {
  IndexList both;
  IndexList rows;
  IndexList columns;
  IndexList depth;
};

// Below this many pixels, images share the work of fetching the weights.
constexpr int64_t kManyPixels = 512;
constexpr int64_t kMostUnrolledTaps = 9;
// What a GPU's thread loads at once, and what its matrix units do in a few
// microseconds.
constexpr int64_t kUnitChannels = 8;
constexpr int64_t kBriefProducts = 1 << 27;
constexpr int64_t kBriefPixels = 1 << 13;

Shape Pick(const Indices& values, const IndexList& indices) {
  Shape picked;
  for (const Index index : indices) picked.push_back(values[index]);
  return picked;
}

void Assign(Indices& at, const IndexList& indices, const Position& values) {
  for (size_t i = 0; i < indices.size(); ++i) at[indices[i]] = values[i];
}

IndexList Concatenated(std::initializer_list<IndexList> lists) {
  IndexList all;
  for (const IndexList& list : lists) {
    all.insert(all.end(), list.begin(), list.end());
  }
  return all;
}

// A 1-d convolution has images of one row.
View Planar(View view) {
  if (view.layout.rank() == 4) return view;
  view.layout.shape.insert(view.layout.shape.begin() + 2, 1);
  view.layout.strides.insert(view.layout.strides.begin() + 2, 0);
  return view;
}

// An element of a tensor, at some indices.
struct Element {
  View view;
  Position position;
};
using Factor = absl::FunctionRef<NodeId(KernelBuilder&, const Indices&)>;
using Destination = absl::FunctionRef<Element(const Indices&)>;

class ConvolutionLowering {
 public:
  explicit ConvolutionLowering(StepWriter& writer)
      : writer_(writer), statement_(writer.statement()) {
    const View result = writer.DefineResult();
    const auto [image, filter, response] = TensorsOfConvolution(statement_);
    image_ = Planar(writer.ViewOf(image));
    filter_ = Planar(writer.ViewOf(filter));
    response_ = Planar(writer.ViewOf(response));
    if (image == statement_.results[0]) made_ = Convolution::kImage;
    if (filter == statement_.results[0]) made_ = Convolution::kFilter;
    dtype_ = writer.TypeOf(result).dtype;
    device_ = writer.TypeOf(result).device;

    const Shape taps = writer.ViewOf(filter).layout.shape;
    windows_ = WindowsOf(statement_, absl::MakeConstSpan(taps).subspan(2));
    if (windows_.size() == 1) windows_.insert(windows_.begin(), Window());
    const Expr& groups = statement_.Get<Expr>("groups");
    const Shape& sizes = response_.layout.shape;
    extents_ = {sizes[0], groups,   taps[1],          FloorDiv(taps[0], groups),
                sizes[2], sizes[3], windows_[0].taps, windows_[1].taps};
  }

  void Run() && {
    const View result = Made();
    if (image_.layout.IsEmpty() || filter_.layout.IsEmpty()) {
      return writer_.Map(result, [&](KernelBuilder& kernel,
                                     const Position& at) {
        const NodeId zero = kernel.Cast(kernel.Index(0), ComputeType(dtype_));
        return AddBias(kernel, zero, at[1]);
      });
    }
    if (made_ == Convolution::kImage && IsForwardInReverse()) Reverse();
    if (IsBriefOnGpu()) return ForwardInPlace();
    if (NeedsLibrary()) return CallLibrary();
    if (made_ == Convolution::kFilter) return WeightGradient();
    const View staged = StageLike(writer_, result, dtype_);
    if (made_ == Convolution::kResponse) {
      Forward(staged);
    } else {
      Transposed(staged);
    }
    writer_.Copy(staged, result);
  }

 private:
  const View& Made() const {
    return *std::array{&image_, &filter_, &response_}[made_];
  }
  bool IsOnCpu() const { return device_.kind == DeviceId::kCpu; }
  bool IsDepthwise() const {
    return extents_[kIn] == 1 && extents_[kGroup] != 1;
  }
  bool IsPointwise() const {
    return std::ranges::all_of(windows_, [](const Window& window) {
      return window.taps == 1 && window.stride == 1 && window.padding == 0;
    });
  }
  bool NeedsLibrary() const {
    return !IsOnCpu() && (!IsPointwise() || extents_[kGroup] != 1);
  }
  // Matrix units then beat the library, as they fuse with what follows.
  bool IsBriefOnGpu() const {
    const auto products =
        Product(Shape(extents_.begin(), extents_.end())).constant();
    return NeedsLibrary() && made_ == Convolution::kResponse &&
           IsHalf(dtype_) && extents_[kGroup] == 1 &&
           Mod(extents_[kIn], kUnitChannels) == 0 && products &&
           *products <= kBriefProducts &&
           Product(Pick(extents_, {kBatch, kRow, kColumn})).Hint() <=
               kBriefPixels;
  }
  // A GPU's libraries multiply halves as they are.
  DType FactorType() const { return IsOnCpu() ? ComputeType(dtype_) : dtype_; }

  Expr Channel(const Indices& at, Index within_group) const {
    return at[kGroup] * extents_[within_group] + at[within_group];
  }
  Position InFilter(const Indices& at) const {
    return {Channel(at, kOut), at[kIn], at[kTapRow], at[kTapColumn]};
  }
  Position InResponse(const Indices& at) const {
    return {at[kBatch], Channel(at, kOut), at[kRow], at[kColumn]};
  }
  // For an image that has its padding.
  Position UnderTap(const Indices& at) const {
    return {at[kBatch], Channel(at, kIn),
            at[kRow] * windows_[0].stride + at[kTapRow] * windows_[0].dilation,
            at[kColumn] * windows_[1].stride +
                at[kTapColumn] * windows_[1].dilation};
  }

  NodeId LoadFactor(KernelBuilder& kernel, const View& view,
                    const Position& position) const {
    return kernel.Cast(writer_.Load(kernel, view, position), FactorType());
  }
  NodeId AddBias(KernelBuilder& kernel, NodeId sum, const Expr& channel) const {
    if (statement_["bias"].is_none()) return sum;
    const NodeId bias = writer_.Load(kernel, writer_.ViewOf("bias"), {channel});
    return kernel.Compute(ScalarOp::kAdd,
                          {sum, kernel.Cast(bias, kernel.node(sum).dtype)});
  }

  // Adds a step, without the bias if the products are not the whole result.
  void Multiply(const Roles& roles, Factor a, Factor b, Destination destination,
                bool with_bias, std::optional<Convolution> convolution = {}) {
    const std::array<Shape, 3> merged = {Pick(extents_, roles.rows),
                                         Pick(extents_, roles.columns),
                                         Pick(extents_, roles.depth)};
    KernelBuilder kernel(Kernel::kMatmul,
                         Joined(Pick(extents_, roles.both),
                                {Product(merged[0]), Product(merged[1])}),
                         {Product(merged[2])});
    kernel.kernel().tf32 = statement_.Get<bool>("tf32");
    kernel.kernel().convolution = std::move(convolution);
    const int m = kernel.kernel().m_axis();
    Indices at;
    Assign(at, roles.both, Axes(kernel, 0, m));
    const std::array lists = {&roles.rows, &roles.columns, &roles.depth};
    for (int i = 0; i < std::ssize(lists); ++i) {
      Assign(at, *lists[i],
             Layout::RowMajor(merged[i]).IndexAt(kernel.Axis(m + i)));
    }
    const NodeId first = a(kernel, at);
    NodeId sum = kernel.Dot(first, b(kernel, at));
    const auto [view, position] = destination(at);
    if (with_bias) sum = AddBias(kernel, sum, position[1]);
    writer_.Finish(kernel, view, position, {.value = sum});
  }

  // The same as a loop kernel. The `unrolled` indices of the depth, which have
  // constant extents, are written out in its body.
  void MultiplyInLoops(Roles roles, Factor a, Factor b, Destination destination,
                       const IndexList& unrolled = {}) {
    for (const Index index : unrolled) std::erase(roles.depth, index);
    const IndexList outer =
        Concatenated({roles.rows, roles.both, roles.columns});
    WindowLoops loops(Pick(extents_, outer), Pick(extents_, roles.depth));
    KernelBuilder& kernel = loops.kernel();
    Indices at;
    Assign(at, outer, loops.outer());
    Assign(at, roles.depth, loops.inner());
    const Layout terms = Layout::RowMajor(Pick(extents_, unrolled));
    NodeId sum = kNoNode;
    for (int64_t term = 0; term < terms.ElementCount().offset(); ++term) {
      Assign(at, unrolled, terms.IndexAt(term));
      const NodeId first = a(kernel, at);
      sum = MultiplyAdd(kernel, first, b(kernel, at), sum);
    }
    sum = loops.Reduce(ScalarOp::kAdd, sum);
    const auto [view, position] = destination(at);
    writer_.Finish(kernel, view, position,
                   {.value = AddBias(kernel, sum, position[1])});
  }

  // A whole small filter, or else one row.
  IndexList UnrolledTaps() const {
    const auto is_small = [](const Expr& taps) {
      return taps.constant().value_or(kMostUnrolledTaps + 1) <=
             kMostUnrolledTaps;
    };
    if (is_small(extents_[kTapRow] * extents_[kTapColumn])) {
      return {kTapRow, kTapColumn};
    }
    return is_small(extents_[kTapColumn]) ? IndexList{kTapColumn} : IndexList();
  }

  Margin Padding() const { return {windows_[0].padding, windows_[1].padding}; }
  View PaddedImage() {
    return PadImage(writer_, image_, FactorType(), Padding(), Padding());
  }

  View StageFilter(absl::Span<const int> order) {
    View staged = writer_.Stage(
        {FactorType(), device_, Layout::Dense(filter_.layout.shape, order)});
    writer_.Copy(filter_, staged);
    return staged;
  }
  View FilterWithOutputsLast() { return StageFilter({1, 2, 3, 0}); }

  // In the order of the filter's memory, so that it is a plain matrix.
  IndexList FilterIndices() const {
    constexpr std::array kIndices = {kOut, kIn, kTapRow, kTapColumn};
    IndexList indices;
    for (const int axis : filter_.layout.StrideOrder()) {
      if (axis > 0) indices.push_back(kIndices[axis]);
    }
    return indices;
  }

  Roles ForwardRoles() const {
    Roles roles = {{kGroup}, {kBatch, kRow, kColumn}, {kOut}, FilterIndices()};
    // Alone, an image is a matrix in either layout.
    if (IsOnCpu() && !IsDepthwise() &&
        (extents_[kRow] * extents_[kColumn]).Hint() >= kManyPixels) {
      roles.both = {kBatch, kGroup};
      roles.rows = {kRow, kColumn};
    }
    return roles;
  }

  // Or 0, for plain sums.
  int WinogradTile() const {
    const auto suits = [](const Window& window) {
      return window.taps == 3 && window.stride == 1 && window.dilation == 1 &&
             window.padding != 0;
    };
    const bool applies = writer_.IsFixed(filter_) && dtype_ == DType::kF32 &&
                         extents_[kGroup] == 1 &&
                         std::ranges::all_of(windows_, suits);
    return applies ? WinogradSide(response_.layout.shape, extents_[kIn]) : 0;
  }

  void ForwardByWinograd(const View& result, int side) {
    const WinogradResponse sums(writer_, image_, filter_, result.layout.shape,
                                Padding(), side);
    writer_.Map(result, [&](KernelBuilder& kernel, const Position& at) {
      return AddBias(kernel, sums.Load(kernel, at), at[1]);
    });
  }

  void Forward(const View& result) {
    if (const int side = WinogradTile()) return ForwardByWinograd(result, side);
    if (IsDepthwise()) {
      filter_ = FilterWithOutputsLast();
    } else if (IsReversed(filter_.layout)) {
      filter_ = StageFilter({0, 2, 3, 1});
    }
    const View image = PaddedImage();
    const auto a = [&](KernelBuilder& kernel, const Indices& at) {
      return LoadFactor(kernel, image, UnderTap(at));
    };
    const auto b = [&](KernelBuilder& kernel, const Indices& at) {
      return LoadFactor(kernel, filter_, InFilter(at));
    };
    const auto destination = [&](const Indices& at) {
      return Element{result, InResponse(at)};
    };
    if (IsDepthwise())
      return MultiplyInLoops(ForwardRoles(), a, b, destination, UnrolledTaps());
    Multiply(ForwardRoles(), a, b, destination, /*with_bias=*/true);
  }

  void WeightGradient() {
    const View response = StageImage(writer_, response_, FactorType());
    const View image = PaddedImage();
    const Roles roles = {
        {kGroup}, FilterIndices(), {kOut}, {kBatch, kRow, kColumn}};
    const auto a = [&](KernelBuilder& kernel, const Indices& at) {
      return LoadFactor(kernel, image, UnderTap(at));
    };
    const auto b = [&](KernelBuilder& kernel, const Indices& at) {
      return LoadFactor(kernel, response, InResponse(at));
    };
    const auto destination = [&](const Indices& at) {
      return Element{filter_, InFilter(at)};
    };
    if (IsDepthwise()) return MultiplyInLoops(roles, a, b, destination);
    Multiply(roles, a, b, destination, /*with_bias=*/false);
  }

  // Without strides, a transposed convolution is one by the mirrored filter.
  bool IsForwardInReverse() const {
    if (NeedsLibrary()) return false;
    for (int i = 0; i < 2; ++i) {
      const Window& window = windows_[i];
      if (window.stride != 1 || !window.taps.constant() ||
          !ProvablyLess(window.padding, window.Span()) ||
          image_.layout.shape[2 + i] != window.SizeFor(extents_[kRow + i])) {
        return false;
      }
    }
    return true;
  }

  void Reverse() {
    filter_ = MirroredFilter();
    std::swap(image_, response_);
    std::swap(extents_[kIn], extents_[kOut]);
    for (int i = 0; i < 2; ++i) {
      windows_[i].padding = windows_[i].Span() - 1 - windows_[i].padding;
      extents_[kRow + i] = response_.layout.shape[2 + i];
    }
    made_ = Convolution::kResponse;
  }

  // With each group's channels exchanged, too.
  View MirroredFilter() {
    const Layout& filter = filter_.layout;
    const std::vector<Expr>& step = filter.strides;
    const Shape shape =
        Pick(extents_, {kGroup, kIn, kOut, kTapRow, kTapColumn});
    const Layout source = {
        shape,
        {step[0] * extents_[kOut], step[1], step[0], -step[2], -step[3]},
        filter.Address({0, 0, shape[3] - 1, shape[4] - 1})};
    const Shape joined = {shape[0] * shape[1], shape[2], shape[3], shape[4]};
    if (shape[0] == 1 && shape[3] * shape[4] == 1) {
      return {filter_.buffer,
              {joined, {step[1], step[0], 0, 0}, filter.offset}};
    }
    const View staged = writer_.Stage(
        {FactorType(), device_, Layout::Dense(shape, {2, 3, 4, 0, 1})});
    writer_.Copy({filter_.buffer, source}, staged);
    return {staged.buffer, Layout::Dense(joined, {1, 2, 3, 0})};
  }

  // Each pixel of the response times the filter: [N, P, Q, groups, R, S, in].
  View Patches(const View& response) {
    const IndexList order = {kBatch,  kRow,       kColumn, kGroup,
                             kTapRow, kTapColumn, kIn};
    const View filter = StageFilter({0, 2, 3, 1});
    View patches = writer_.Stage({ComputeType(dtype_), device_,
                                  Layout::RowMajor(Pick(extents_, order))});
    Multiply(
        {{kGroup}, {kBatch, kRow, kColumn}, {kTapRow, kTapColumn, kIn}, {kOut}},
        [&](KernelBuilder& kernel, const Indices& at) {
          return LoadFactor(kernel, response, InResponse(at));
        },
        [&](KernelBuilder& kernel, const Indices& at) {
          return LoadFactor(kernel, filter, InFilter(at));
        },
        [&](const Indices& at) { return Element{patches, Pick(at, order)}; },
        /*with_bias=*/false);
    return patches;
  }

  // Each pixel of the image sums what the windows over it hold for it.
  void Transposed(const View& result) {
    const View response = StageImage(writer_, response_, FactorType());
    const View source =
        IsDepthwise() ? FilterWithOutputsLast() : Patches(response);
    const Shape& size = result.layout.shape;
    WindowLoops loops(
        {extents_[kBatch], size[2], size[3], extents_[kGroup], extents_[kIn]},
        {IsDepthwise() ? extents_[kOut] : 1,
         EdgeGuard::CoveringCount(windows_[0]),
         EdgeGuard::CoveringCount(windows_[1])});
    KernelBuilder& kernel = loops.kernel();
    Indices at;
    Assign(at, {kBatch, kRow, kColumn, kGroup, kIn}, loops.outer());
    const Position written = {at[kBatch], Channel(at, kIn), at[kRow],
                              at[kColumn]};
    at[kOut] = loops.inner()[0];
    for (int i = 0; i < 2; ++i) {
      std::tie(at[kRow + i], at[kTapRow + i]) = loops.guard().Covering(
          windows_[i], at[kRow + i], loops.inner()[1 + i], extents_[kRow + i]);
    }
    NodeId term = kNoNode;
    if (IsDepthwise()) {
      term = kernel.Compute(
          ScalarOp::kMul,
          {Widen(kernel, LoadFactor(kernel, response, InResponse(at))),
           Widen(kernel, LoadFactor(kernel, source, InFilter(at)))});
    } else {
      term = writer_.Load(
          kernel, source,
          Pick(at, {kBatch, kRow, kColumn, kGroup, kTapRow, kTapColumn, kIn}));
    }
    writer_.Finish(
        kernel, result, written,
        {.value = AddBias(kernel, loops.GuardedSum(term), written[1])});
  }

  // An element of the image under a tap, or of the response above one; or 0.
  NodeId LoadOrZero(KernelBuilder& kernel, const View& view,
                    const Indices& at) const {
    const bool is_response = made_ == Convolution::kImage;
    EdgeGuard guard(kernel);
    Position position = is_response ? InResponse(at) : UnderTap(at);
    for (int i = 0; i < 2; ++i) {
      const Expr& size = view.layout.shape[2 + i];
      Expr& along = position[2 + i];
      along = is_response
                  ? guard.WithTapAt(windows_[i], along, at[kTapRow + i], size)
                  : guard.Within(along - windows_[i].padding, size);
    }
    const NodeId element = Widen(kernel, writer_.Load(kernel, view, position));
    return kernel.Cast(guard.Guarded(element, Scalar::FromInt(0)), dtype_);
  }

  Convolution Description() const {
    return {made_,
            {image_.layout.shape, filter_.layout.shape, response_.layout.shape},
            {windows_[0].stride, windows_[1].stride},
            {windows_[0].padding, windows_[1].padding},
            {windows_[0].dilation, windows_[1].dilation}};
  }

  // One plain matmul, which reads the padding as zeros.
  void ForwardInPlace() {
    const View image = StageImage(writer_, image_, dtype_);
    const View filter = StageImage(writer_, filter_, dtype_);
    const View staged = StageLike(writer_, response_, dtype_);
    Multiply(
        {{kGroup}, {kBatch, kRow, kColumn}, {kOut}, {kTapRow, kTapColumn, kIn}},
        [&](KernelBuilder& kernel, const Indices& at) {
          return LoadOrZero(kernel, image, at);
        },
        [&](KernelBuilder& kernel, const Indices& at) {
          return writer_.Load(kernel, filter, InFilter(at));
        },
        [&](const Indices& at) { return Element{staged, InResponse(at)}; },
        /*with_bias=*/true);
    writer_.Copy(staged, response_);
  }

  // One matmul that says what it is. Its body runs where the library cannot.
  void CallLibrary() {
    const View result = Made();
    std::array arrays = {image_, filter_, response_};
    for (int i = 0; i < std::ssize(arrays); ++i) {
      arrays[i] = i == made_ ? StageLike(writer_, arrays[i], dtype_)
                             : StageImage(writer_, arrays[i], dtype_);
    }
    const IndexList pixels = {kBatch, kRow, kColumn};
    const IndexList window = {kTapRow, kTapColumn, kIn};
    const std::array<Roles, 3> roles = {
        {{{kGroup}, pixels, {kIn}, {kTapRow, kTapColumn, kOut}},
         {{kGroup}, window, {kOut}, pixels},
         {{kGroup}, pixels, {kOut}, window}}};
    const auto element = [&](int array, const Indices& at) {
      const std::array<Position, 3> positions = {
          Position{at[kBatch], Channel(at, kIn), at[kRow], at[kColumn]},
          InFilter(at), InResponse(at)};
      return Element{arrays[array], positions[array]};
    };
    Assign(extents_, {kRow, kColumn}, PixelsOfProduct());
    const int first = made_ == Convolution::kImage ? Convolution::kResponse
                                                   : Convolution::kImage;
    const int second = made_ == Convolution::kFilter ? Convolution::kResponse
                                                     : Convolution::kFilter;
    Multiply(
        roles[made_],
        [&](KernelBuilder& kernel, const Indices& at) {
          return LoadOrZero(kernel, arrays[first], at);
        },
        [&](KernelBuilder& kernel, const Indices& at) {
          return writer_.Load(kernel, arrays[second],
                              element(second, at).position);
        },
        [&](const Indices& at) { return element(made_, at); },
        /*with_bias=*/false, Description());
    writer_.Map(result, [&](KernelBuilder& kernel, const Position& at) {
      return AddBias(kernel,
                     Widen(kernel, writer_.Load(kernel, arrays[made_], at)),
                     at[1]);
    });
  }

  Shape PixelsOfProduct() const {
    const Shape& shape =
        (made_ == Convolution::kImage ? image_ : response_).layout.shape;
    return {shape[2], shape[3]};
  }

  StepWriter& writer_;
  const Statement& statement_;
  View image_;
  View filter_;
  View response_;
  Convolution::Array made_ = Convolution::kResponse;
  DType dtype_;
  DeviceId device_;
  std::vector<Window> windows_;
  Indices extents_;
};

}  // namespace

void LowerConvolution(StepWriter& writer) { ConvolutionLowering(writer).Run(); }

}  // namespace sirocco
