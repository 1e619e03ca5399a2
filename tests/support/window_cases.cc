#include "tests/support/window_cases.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "symbolic/status.h"
#include "tests/symbolic/types.h"

namespace sirocco {
namespace {

using Tensors = std::vector<Tensor>;
using List = Argument::List;

Argument PlanarSizes(const Builder& b, Tensor x) {
  const Shape shape = b.type(x).shape();
  return Argument::ListOf(absl::MakeConstSpan(shape).subspan(2));
}

// A convolution of the inputs, and both its gradients.
auto WithGradients(const Keywords& steps) {
  return [steps](Builder& b, const Tensors& in) -> Tensors {
    const Argument bias = in.size() > 2 ? Argument(in[2]) : Argument();
    const Tensor y = b("convolution", {in[0], in[1], bias}, steps);
    const absl::StatusOr<Tensor> gradient = b.AddInput("gradient", b.type(y));
    if (!gradient.ok()) return {};
    Keywords sized = steps;
    sized.emplace_back("size", PlanarSizes(b, in[0]));
    return {y, b("transposed_convolution", {*gradient, in[1]}, sized),
            b("convolution_weight_gradient",
              {in[0], *gradient, PlanarSizes(b, in[1])}, steps)};
  };
}

auto Single(const char* op, const Keywords& steps) {
  return [op, steps](Builder& b, const Tensors& in) -> Tensors {
    return {b(op, {in.begin(), in.end()}, steps)};
  };
}

Keywords Steps(int stride, int padding, int dilation = 1, int groups = 1) {
  return {{"stride", List{stride, stride}},
          {"padding", List{padding, padding}},
          {"dilation", List{dilation, dilation}},
          {"groups", groups}};
}

// Both pools and both gradients. Rounding makes ties, and some values are NaN.
auto Pools(const Keywords& windows) {
  return [windows](Builder& b, const Tensors& in) -> Tensors {
    const Tensor x = b("round", {in[0]});
    const Tensor spoilt = b("where", {b("gt", {x, 1.5}), NAN, x});
    const auto peaks = b.Call("max_pool", {spoilt}, windows);
    if (!peaks.ok()) return {};
    const Tensor sums = b("sum_pool", {x}, windows);
    Keywords back = windows;
    std::erase_if(back, [](const auto& each) { return each.first == "size"; });
    back.emplace_back("size", PlanarSizes(b, x));
    const Tensor spread = b("unpool", {sums}, back);
    back.emplace_back("positions", (*peaks)[1]);
    return {(*peaks)[0], (*peaks)[1], sums, spread, b("unpool", {sums}, back)};
  };
}

Keywords Windows(int taps, int stride, int padding, int dilation = 1) {
  Keywords windows = Steps(stride, padding, dilation);
  windows.back() = {"window", List{taps, taps}};
  return windows;
}

// A stem, a pool, and a residual block with a depthwise layer.
Tensors Network(Builder& b, const Tensors& in) {
  const Tensor stem = b("convolution", {in[0], in[1]}, Steps(2, 1));
  const Tensor x =
      b("max_pool", {b("relu", {b("mul", {stem, in[2]})})}, Windows(3, 2, 1));
  const Tensor wide = b("relu", {b("convolution", {x, in[3]})});
  const Tensor mixed = b("convolution", {wide, in[4]}, Steps(1, 1, 1, 20));
  const Tensor sum =
      b("add", {b("convolution", {mixed, in[5]}, Steps(1, 1)), x});
  const Tensor joined = b("concat", {List{sum, x}, 1});
  return {b("mean", {joined, List{2, 3}}), b("relu", {joined})};
}

std::vector<std::string> NetworkTypes(const char* image, const char* mark) {
  std::vector<std::string> types = {image};
  for (const char* weights :
       {"[9,3,3,3]", "[9,1,1]", "[20,9,1,1]", "[20,1,3,3]", "[9,20,3,3]"}) {
    types.push_back(absl::StrCat(mark, "f32", weights));
  }
  return types;
}

}  // namespace

void PrintTo(const WindowCase& test, std::ostream* out) { *out << test.name; }

absl::Status WindowCase::Check(TestBackend& backend, DeviceId device) const {
  Builder builder(name);
  std::vector<Expr> symbols;
  for (size_t i = 0; !sizes.empty() && i < sizes[0].size(); ++i) {
    symbols.push_back(builder.AddSymbol({.min = 1, .hint = sizes[0][i]}));
  }
  Tensors inputs;
  for (absl::string_view type : types) {
    const bool is_fixed = absl::ConsumePrefix(&type, "!");
    SIROCCO_ASSIGN_OR_RETURN(inputs.emplace_back(),
                             builder.AddInput(absl::StrCat("x", inputs.size()),
                                              TypeOf(type, device, symbols)));
    builder.graph().inputs.back().is_fixed = is_fixed;
  }
  const Tensors outputs = body(builder, inputs);
  SIROCCO_ASSIGN_OR_RETURN(const Graph graph,
                           std::move(builder).Finish(outputs));
  if (outputs.empty()) return absl::InternalError("the case has no outputs");
  return CheckGraph(backend, graph, {.sizes = sizes, .epsilons = epsilons});
}

std::vector<WindowCase> WindowCases() {
  const std::vector<std::vector<int64_t>> images = {
      {2, 9, 12}, {1, 3, 3}, {3, 8, 5}};
  const auto trained = [](const char* name, std::vector<std::string> types,
                          const Keywords& steps, int library_calls = 3) {
    return WindowCase{
        name, std::move(types), WithGradients(steps), {}, library_calls};
  };
  return {
      trained("Padded", {"f32[2,9,7,6]", "f32[19,9,3,3]", "f32[19]"},
              Steps(1, 1)),
      trained("Stem", {"f32[1,3,47,48]", "f32[5,3,5,5]"}, Steps(2, 2)),
      trained("Deep", {"f32[1,128,3,4]", "f32[3,128,3,3]"}, Steps(1, 1)),
      trained("Pointwise", {"f32[2,11,3,5]", "f32[9,11,1,1]", "f32[9]"}, {}, 0),
      trained("Subsampled", {"f32[2,10,6,5]", "f32[9,10,1,1]"}, Steps(2, 0)),
      trained("Patches", {"bf16[2,3,9,8]", "bf16[10,3,4,4]"}, Steps(4, 0)),
      // A GPU's matrix units do these.
      {"Brief",
       {"bf16[2,16,7,6]", "bf16[12,16,3,3]", "bf16[12]"},
       Single("convolution", Steps(1, 1)),
       {{}},
       0},
      {"BriefAndSparse",
       {"f16[1,40,9,8]", "f16[9,40,2,3]"},
       Single("convolution", Steps(2, 3, 2)),
       {{}},
       0},
      trained("Dilated", {"f64[1,2,9,8]", "f64[3,2,3,2]"}, Steps(2, 3, 2)),
      trained("Grouped", {"f16[2,6,5,5]", "f16[4,3,3,3]", "f16[4]"},
              Steps(1, 2, 2, 2)),
      trained("Depthwise", {"f32[2,11,6,7]", "f32[11,1,3,3]", "f32[11]"},
              Steps(1, 1, 1, 11)),
      {"WideDepthwise",
       {"f32[1,139,3,4]", "f32[139,1,5,5]"},
       Single("convolution", Steps(1, 2, 1, 139)),
       {},
       1},
      trained("Multiplied", {"f32[1,3,7,6]", "f32[6,1,5,3]"},
              Steps(2, 2, 1, 3)),
      trained("OneAxis", {"f32[2,9,14]", "f32[10,9,3]"},
              {{"padding", List{1}}}),
      trained("RowsPadded", {"f32[1,8,4,5]", "f32[2,8,3,1]"},
              {{"padding", List{2, 0}}}),
      trained("OnePixel", {"f32[1,4,1,1]", "f32[12,4,3,3]"}, Steps(1, 1)),
      trained("ChannelsLast",
              {"f32[2,8,4,4] strides[128,1,32,8]",
               "f32[9,8,2,2] strides[32,1,16,8]"},
              {}),
      trained("NoImages", {"f32[0,2,4,4]", "f32[3,2,3,3]"}, {}, 0),
      {"Symbolic",
       {"f32[s0,8,s1,s2]", "f32[10,8,3,3]"},
       [](Builder& b, const Tensors& in) {
         Tensors all = WithGradients(Steps(1, 1))(b, in);
         all.push_back(b("convolution", {in[0], in[1]}, Steps(2, 0)));
         return all;
       },
       images,
       4},
      {"Upsampled",
       {"f32[s0,4,s1,s2]", "f32[4,9,3,4]", "f32[9]"},
       Single("transposed_convolution", Steps(2, 1)),
       images,
       1},
      {"PastTheLastWindow",
       {"f32[1,2,3,3]", "f32[2,2,2,2]"},
       Single("transposed_convolution",
              {{"dilation", List{3, 3}}, {"size", List{8, 7}}})},
      {"Network", NetworkTypes("f32[s0,3,s1,s2]", ""), Network, images, 3, 32},
      {"FixedNetwork", NetworkTypes("f32[2,3,17,14]", "!"), Network, {}, 3, 32},
      {"FixedSmallTiles",
       {"f32[1,96,7,8]", "!f32[80,96,3,3]", "!f32[80]"},
       Single("convolution", Steps(1, 1)),
       {},
       1,
       16},
      {"FixedLargeTiles",
       {"f32[1,24,s0,13]", "!f32[35,24,3,3]"},
       Single("convolution", Steps(1, 1)),
       {{18}},
       1,
       48},
      {"Pools", {"f32[2,9,7,8]"}, Pools(Windows(3, 2, 1))},
      {"DilatedPools", {"bf16[1,2,9,6]"}, Pools(Windows(2, 2, 1, 3))},
      {"TiledPools",
       {"f64[1,8,4,6] strides[192,1,48,8]"},
       Pools(Windows(2, 2, 0))},
      {"AdaptivePools", {"f32[2,3,7,3]"}, Pools({{"size", List{3, 5}}})},
      {"SymbolicPools", {"f32[s0,2,s1,s2]"}, Pools(Windows(3, 2, 1)), images},
      {"SymbolicAdaptivePools",
       {"f32[s0,2,s1,s2]"},
       Pools({{"size", List{4, 1}}}),
       images},
  };
}

}  // namespace sirocco
