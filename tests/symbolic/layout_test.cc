// What no op shows of a layout, and the errors. tests/python/test_layouts.py
// compares the views themselves with NumPy's.
#include "symbolic/layout.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <limits>

#include "symbolic/builder.h"
#include "symbolic/layout_views.h"

namespace sirocco {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using List = Argument::List;
using Range = std::pair<int64_t, int64_t>;
using enum ElementOrder;

constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();

// In row-major order.
std::vector<int64_t> Addresses(const Layout& layout,
                               absl::Span<const int64_t> symbols = {}) {
  std::vector<int64_t> addresses;
  ForEachIndex(EvaluateAll(layout.shape, symbols).value(), [&](Index index) {
    const Shape position(index.begin(), index.end());
    addresses.push_back(layout.Address(position).Evaluate(symbols).value());
  });
  return addresses;
}

Range Extent(const Layout& layout, int item_size) {
  const AddressRange range = layout.ByteExtent(item_size);
  return {range.begin.constant().value(), range.end.constant().value()};
}

class LayoutTest : public testing::Test {
 protected:
  Tensor Input(Layout layout) {
    return b_.AddInput("x", {.layout = std::move(layout)}).value();
  }
  Tensor Input(Shape shape) {
    return Input(Layout::RowMajor(std::move(shape)));
  }
  Layout Result(absl::string_view op, std::vector<Argument> arguments) {
    return b_.type(b_.Call(op, std::move(arguments)).value()[0]).layout;
  }
  std::string Error(absl::string_view op, std::vector<Argument> arguments) {
    return std::string(b_.Call(op, std::move(arguments)).status().message());
  }

  Builder b_{"test"};
};

TEST_F(LayoutTest, DenseStridesAndContiguity) {
  const Layout f = Layout::Contiguous({2, 3, 4}, kF);
  EXPECT_THAT(f.InBytes(4).strides, ElementsAre(4, 8, 24));
  EXPECT_THAT(Layout::Contiguous({2, 3, 4}, kC).strides, ElementsAre(12, 4, 1));
  EXPECT_TRUE(f.IsContiguous(kF) && f.IsContiguous(kA) && !f.IsContiguous(kC));
  for (const Layout& both : {Layout{.offset = 3}, Layout{{3, 0}, {-7, 5}},
                             Layout{{1, 4, 1}, {9, 1, 0}}}) {
    EXPECT_TRUE(both.IsContiguous(kC) && both.IsContiguous(kF));
  }
  EXPECT_FALSE((Layout{{2, 3}, {0, 1}}.IsContiguous(kA)));
  EXPECT_FALSE((Layout{{3}, {-1}, 2}.IsContiguous(kA)));
}

TEST_F(LayoutTest, ExtentsAreTrue) {
  const Tensor reversed = b_("flip", {Input(Shape{4, 5}), List{0, -1}});
  EXPECT_EQ(Extent(b_.type(reversed).layout, 4), Range(0, 80));
  const Layout part = Result("index", {reversed, List{1, List{1, {}, 2}}});
  EXPECT_THAT(Addresses(part), ElementsAre(13, 11));
  EXPECT_EQ(Extent(part, 8), Range(88, 112));
  const Layout element = Result("index", {reversed, List{0, -1}});
  EXPECT_EQ(element.InBytes(4).offset, 60);
  EXPECT_EQ(Extent(element, 4), Range(60, 64));
  EXPECT_EQ(Extent({{3, 0}, {5, 1}, 7}, 4), Range(0, 0));
  EXPECT_EQ(Extent({{3}, {-2}}, 1), Range(-4, 1));
}

TEST_F(LayoutTest, RunsCoverTheElements) {
  const auto expect = [](const ContiguousRuns& runs, int length, auto starts) {
    EXPECT_EQ(runs.length, length);
    EXPECT_THAT(Addresses(runs.starts), starts);
  };
  const Tensor x = Input(Shape{4, 5});
  const Layout rows = Result("slice", {x, 0, 0, 4, 2});
  expect(rows.Runs(), 5, ElementsAre(0, 10));
  expect(Layout{{2, 3}, {1, 2}, 4}.Runs(), 6, ElementsAre(4));
  expect(Layout{{2, 2}, {5, -1}, 1}.Runs(), 1, ElementsAre(1, 0, 6, 5));

  InferContext call(b_.graph(), b_.graph().statements[0]);
  for (const Reshaping& result :
       {Reshape(call, rows, {2, 1, 5}, kC).value(),
        Squeeze(call, rows, std::nullopt).value(), Ravel(rows, kC)}) {
    expect(result.source_runs, 5, ElementsAre(0, 10));
  }
}

TEST_F(LayoutTest, BadViewsNameTheirCause) {
  const Tensor x = Input(Shape{3, 4, 5});
  EXPECT_THAT(Error("reshape", {x, List{-1, 7}}), HasSubstr("(56 != 60)"));
  EXPECT_THAT(Error("reshape", {x, List{-1, -1, 3}}), HasSubstr("one -1"));
  EXPECT_THAT(Error("reshape", {x, List{-1, 0}}), HasSubstr("must hold"));
  EXPECT_THAT(Error("reshape", {x, List{59}}), HasSubstr("must hold"));
  EXPECT_THAT(Error("reshape", {x, List{-2, -30}}), HasSubstr("negative"));
  EXPECT_THAT(Error("ravel", {x, "K"}), HasSubstr("expected C, F or A"));
  EXPECT_THAT(Error("view", {Input(Layout::Contiguous({2, 3}, kF)), List{6}}),
              HasSubstr("needs a copy"));
  EXPECT_THAT(Error("squeeze", {x, List{-1}}), HasSubstr("must have size 1"));
  EXPECT_THAT(Error("index", {x, List{0, 0, 0, 0}}), HasSubstr("4 indices"));
  EXPECT_THAT(Error("index", {x, List{-4}}), HasSubstr("out of range"));
  EXPECT_THAT(Error("index", {x, List{0.5}}), HasSubstr("expected an integer"));
  EXPECT_THAT(Error("slice", {x, 0, 0, 1, 0}), HasSubstr("must not be 0"));
  EXPECT_THAT(Error("select", {Input(Layout{{3}, {0}}), 0, 3}),
              HasSubstr("out of range"));
  EXPECT_THAT(Error("as_strided", {x, List{3}, List{-1}, 1}),
              HasSubstr("must begin inside its storage (0 > -1)"));
}

TEST_F(LayoutTest, NothingOverflows) {
  const Tensor x = Input(Shape{3, 4});
  EXPECT_THAT(Addresses(Result("index", {x, List{List{kMost, kLeast, kLeast},
                                                 List{kLeast, kMost, kMost}}})),
              ElementsAre(8));
  EXPECT_THAT(Error("select", {x, 0, kLeast}), HasSubstr("out of range"));
  EXPECT_THAT(Error("as_strided", {x, List{5}, List{int64_t{1} << 62}, 0}),
              HasSubstr("overflow"));
  // The product wraps around to 12.
  EXPECT_THAT(Error("reshape", {x, List{4, (int64_t{1} << 62) + 3}}),
              HasSubstr("too many elements"));
  const Tensor rows = Input(Shape{b_.AddSymbol({}), 4});
  EXPECT_THAT(Error("slice", {rows, 0, 0, kMost, kMost}),
              HasSubstr("overflow"));
  EXPECT_THAT(b_.AddInput("x", {.layout = {{3}, {kLeast}}}).status().ToString(),
              HasSubstr("overflow"));
}

TEST_F(LayoutTest, SymbolicSlicesAgreeWithConstantOnes) {
  const Tensor symbolic = Input(Shape{b_.AddSymbol({})});
  const List ends = {{}, -3, -1, 0, 1, 3};
  for (int64_t size = 0; size < 5; ++size) {
    const Tensor constant = Input(Shape{size});
    for (const Argument& start : ends) {
      for (const Argument& stop : ends) {
        for (const int step : {-2, -1, 1, 2}) {
          const List indices(1, List{start, stop, step});
          EXPECT_EQ(Addresses(Result("index", {symbolic, indices}), {size}),
                    Addresses(Result("index", {constant, indices})))
              << ToString(indices) << " of " << size;
        }
      }
    }
  }
}

TEST_F(LayoutTest, TheCallChecksWhatDecidedASqueezesRank) {
  EXPECT_EQ(Result("squeeze", {Input(Shape{1, b_.AddSymbol({})})}).rank(), 1);
  EXPECT_TRUE(CheckRequirements(b_.graph().requirements, {0}).ok());
  EXPECT_THAT(CheckRequirements(b_.graph().requirements, {1}).ToString(),
              HasSubstr("must not be 1"));
}

}  // namespace
}  // namespace sirocco
