// Pins the oracle to known values.
#include "symbolic/interpreter.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <list>

#include "symbolic/builder.h"
#include "tests/symbolic/types.h"

namespace sirocco {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsNan;
using List = Argument::List;

class InterpreterTest : public testing::Test {
 protected:
  Tensor Input(absl::string_view text, const std::vector<double>& values) {
    const TensorType type = TypeOf(text);
    auto& bytes = storage_.emplace_back(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      Scalar::FromDouble(values[i], type.dtype)
          .Store(reinterpret_cast<char*>(bytes.data()) +
                 i * ByteSize(type.dtype));
    }
    const auto& shape = storage_.emplace_back(*EvaluateAll(type.shape(), {}));
    const auto& strides =
        storage_.emplace_back(*EvaluateAll(type.layout.strides, {}));
    arguments_.push_back(
        {true, {bytes.data(), type.dtype, {}, shape, strides}});
    return b_.AddInput("x", type).value();
  }
  absl::StatusOr<std::vector<Array>> Run(Tensor output) {
    return Interpret(Builder(b_).Finish({output}).value(), arguments_);
  }
  std::vector<double> Values(Tensor output) {
    const Array array = Run(output).value()[0];
    std::vector<double> values;
    ForEachIndex(array.shape, [&](absl::Span<const int64_t> index) {
      values.push_back(array.Get(index).ToDouble());
    });
    return values;
  }

  Builder b_{"test"};
  std::list<std::vector<int64_t>> storage_;
  std::vector<CallArgument> arguments_;
};

TEST_F(InterpreterTest, DividesAsPythonDoes) {
  const Tensor a = Input("i8[4]", {-7, 7, -128, 6});
  const Tensor d = Input("i8[4]", {2, -2, -1, 3});
  EXPECT_THAT(Values(b_("floor_div", {a, d})), ElementsAre(-4, -4, -128, 2));
  EXPECT_THAT(Values(b_("mod", {a, d})), ElementsAre(1, -1, 0, 0));
  EXPECT_THAT(Values(b_("floor_div", {Input("f64[1]", {1}), 0.1})),
              ElementsAre(9));
  EXPECT_THAT(Run(b_("mod", {a, 0})).status().ToString(),
              HasSubstr("ZeroDivisionError"));
}

TEST_F(InterpreterTest, RoundsHalfTypesOnce) {
  const Tensor x = Input("bf16[2]", {256, 258});
  EXPECT_THAT(Values(b_("add", {x, 1})), ElementsAre(256, 260));
  EXPECT_THAT(Values(b_("cast", {Input("f32[1]", {65520}), DType::kF16})),
              ElementsAre(HUGE_VAL));
}

TEST_F(InterpreterTest, AWriteReadsItsWholeSourceFirst) {
  const Tensor x = Input("f32[4]", {1, 2, 3, 4});
  b_("copy_", {b_("slice", {x, 0, 1, 4}), b_("slice", {x, 0, 0, 3})});
  EXPECT_THAT(Values(x), ElementsAre(1, 1, 2, 3));
}

TEST_F(InterpreterTest, NanWinsAndTiesGoToTheFirst) {
  const Tensor x = Input("f32[2,3]", {5, 1, 5, 0, NAN, NAN});
  EXPECT_THAT(Values(b_("argmax", {x, 1})), ElementsAre(0, 1));
  EXPECT_THAT(Values(b_("amin", {x, List{1}})), ElementsAre(1, IsNan()));
}

TEST_F(InterpreterTest, GathersAndScatters) {
  const Tensor x = Input("f32[3,2]", {0, 1, 10, 11, 20, 21});
  const List index = {Input("i64[2]", {-1, 2})};
  EXPECT_THAT(Values(b_("gather", {x, index, true})),
              ElementsAre(20, 21, 20, 21));
  b_("scatter_", {x, index, Input("f32[2]", {1, 2}), true, true});
  EXPECT_THAT(Values(x), ElementsAre(0, 1, 10, 11, 22, 25));
  EXPECT_TRUE(absl::IsOutOfRange(Run(b_("gather", {x, index})).status()));
}

TEST_F(InterpreterTest, ContractsAndNormalizes) {
  const Tensor a = Input("f64[2,2]", {1, 2, 3, 4});
  EXPECT_THAT(Values(b_("matmul", {a, a, Input("f64[2]", {100, 200})})),
              ElementsAre(107, 210, 115, 222));
  EXPECT_THAT(Values(b_("layer_norm", {a, List{1}, 0.75})),
              ElementsAre(-0.5, 0.5, -0.5, 0.5));
  EXPECT_THAT(Values(b_("cumsum", {a, 0})), ElementsAre(1, 2, 4, 6));
  const Tensor bias = Input("f64[2,2]", {-HUGE_VAL, -HUGE_VAL, 0, std::log(3)});
  EXPECT_THAT(
      Values(b_("attention", {a, a, a, 0.0, bias})),
      ElementsAre(0, 0, DoubleNear(2.5, 1e-15), DoubleNear(3.5, 1e-15)));
}

TEST_F(InterpreterTest, RefusesArgumentsThatDoNotFit) {
  const Tensor x = Input("f32[2]", {1, 2});
  b_.SetOrigin(std::make_shared<Origin>(Origin{"aten.exp", "", "model.py", 9}));
  const Tensor y = b_("exp", {x});
  arguments_[0].tensor.dtype = DType::kI32;
  EXPECT_EQ(Run(y).status().message(),
            "input 'x' is i32[2]; expected f32[2], in aten.exp at model.py:9");
  arguments_.clear();
  EXPECT_EQ(Run(y).status().message(), "got 0 arguments; expected 1");
}

}  // namespace
}  // namespace sirocco
