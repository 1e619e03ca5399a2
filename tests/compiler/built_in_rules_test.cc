// Interprets both sides of each built-in rule, on random and special values.
#include "compiler/built_in_rules.h"

#include <gmock/gmock.h>

#include <cfloat>
#include <cmath>
#include <random>
#include <set>

#include "symbolic/interpreter.h"

namespace sirocco {
namespace {

using testing::HasSubstr;
using List = Argument::List;
using Index = absl::Span<const int64_t>;

constexpr int kTrials = 300;
// Each stands for a new input of rank 2.
constexpr Tensor kX;

// The special values to draw. NaN and both zeros are always among them.
enum Specials : uint8_t {
  kAll,
  kNoLarge,  // Their sums overflow on the way, as they do in eager.
  kModest,  // No infinities or denormals, whose complex powers vary by library.
};

struct Case {
  std::string op;
  List arguments;
  // Times the largest result at that place, or 1. With 0, bits must match.
  double epsilons = 0;
  Specials specials = kAll;
};

// By the rule's name.
std::multimap<std::string, Case> Cases() {
  const List rows = {1};
  const List both = {0, 1};
  return {
      {"decompose_relu", {"relu", {kX}}},
      {"decompose_sigmoid", {"sigmoid", {kX}, 2}},
      {"decompose_silu", {"silu", {kX}, 2}},
      {"decompose_gelu", {"gelu", {kX}, 4}},
      {"decompose_gelu_tanh", {"gelu_tanh", {kX}, 4}},
      {"decompose_softmax", {"softmax", {kX, 0}, 4}},
      {"decompose_softmax", {"softmax", {kX, 1, true}, 4}},
      {"decompose_log_softmax", {"log_softmax", {kX, 1}, 4}},
      {"decompose_mean", {"mean", {kX, rows}, 2, kNoLarge}},
      {"decompose_mean", {"mean", {kX, both, true}, 2, kNoLarge}},
      {"decompose_variance", {"variance", {kX, rows, 1.0}, 4, kNoLarge}},
      {"decompose_variance", {"variance", {kX, both, 0.0, true}, 4, kNoLarge}},
      {"decompose_layer_norm", {"layer_norm", {kX, both, 1e-5}, 4, kNoLarge}},
      {"decompose_layer_norm",
       {"layer_norm", {kX, rows, 1e-5, kX, kX}, 8, kNoLarge}},
      {"decompose_rms_norm", {"rms_norm", {kX, rows, 1e-6, kX}, 4, kNoLarge}},
      {"decompose_argmin", {"argmin", {kX, 0, true}}},
      {"decompose_argmax", {"argmax", {kX, 1}}},
      {"decompose_modf", {"modf", {kX}}},
      {"decompose_frexp", {"frexp", {kX}}},
      {"decompose_complex_pow", {"complex_pow", {kX, kX, kX, kX}, 32, kModest}},
      {"divide_by_power_of_two", {"div", {kX, 4}}},
      {"divide_by_power_of_two", {"div", {kX, -0.5}}},
      {"divide_by_power_of_two", {"div", {kX, 0x1p63}}},
      {"divide_by_power_of_two", {"div", {kX, 0x1p-64}}},
  };
}

struct Limits {
  double epsilon;
  double denormal;
  double largest;
};

Limits LimitsOf(DType dtype) {
  if (dtype == DType::kF16) return {0x1p-10, 0x1p-24, 65504};
  if (dtype == DType::kBF16) return {0x1p-7, 0x1p-133, 0x1.FEp127};
  if (dtype == DType::kF32) return {FLT_EPSILON, FLT_TRUE_MIN, FLT_MAX};
  return {DBL_EPSILON, DBL_TRUE_MIN, DBL_MAX};
}

bool Agree(Scalar got, Scalar wanted, double tolerance) {
  const double a = got.ToDouble();
  const double b = wanted.ToDouble();
  if (got == wanted || (std::isnan(a) && std::isnan(b))) return true;
  return IsFloat(got.dtype()) && std::isfinite(b) &&
         std::abs(a - b) < tolerance * LimitsOf(got.dtype()).epsilon;
}

// The two parts of a complex number share its error.
double SizeAt(Index index, const Array& result,
              const std::vector<Array>& results) {
  double size = 1;
  for (const Array& part : results) {
    if (part.shape != result.shape) continue;
    const double value = std::abs(part.Get(index).ToDouble());
    if (std::isfinite(value)) size = std::max(size, value);
  }
  return size;
}

// One statement, over a dtype, sizes, layouts and values drawn at random.
class Trial {
 public:
  Trial(const Case& test, int seed) : test_(test), random_(seed) {
    using enum DType;
    dtype_ = Pick({kF32, kF32, kF64, kF16, kBF16, kI8, kI64});
    special_share_ = Pick({0.0, 0.1, 0.5, 1.0});
    for (int axis = 0; axis < 2; ++axis) {
      const int size = Pick({0, 1, 2, 3, 5, 5, 9});
      const bool is_symbol = Pick({false, true});
      if (is_symbol) symbols_.push_back(size);
      shape_.push_back(is_symbol ? builder_.AddSymbol({.min = 0, .hint = 4})
                                 : size);
    }
  }

  // Whether the op takes such operands and the rule applied. Fails if the two
  // sides differ.
  absl::StatusOr<bool> Run(const RewriteRule& rule) && {
    List arguments = test_.arguments;
    for (Argument& argument : arguments) {
      if (argument.As<Tensor>() == nullptr) continue;
      SIROCCO_ASSIGN_OR_RETURN(argument, AddInput());
    }
    const auto results = builder_.Call(test_.op, arguments);
    if (!results.ok()) return false;
    SIROCCO_ASSIGN_OR_RETURN(const Graph before,
                             std::move(builder_).Finish(*results));
    Graph after = before;
    RewriteRegistry registry;
    SIROCCO_RETURN_IF_ERROR(registry.Register(kAfterInference, rule));
    SIROCCO_ASSIGN_OR_RETURN(const RuleHits hits,
                             registry.Apply(kAfterInference, after));
    if (hits.empty()) return false;
    SIROCCO_RETURN_IF_ERROR(
        Annotate(CompareSides(before, after), ToString(before)));
    return true;
  }

 private:
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  Scalar Draw() {
    const bool is_special =
        std::bernoulli_distribution(special_share_)(random_);
    if (!IsFloat(dtype_)) {
      return is_special
                 ? Pick({Scalar::Lowest(dtype_), Scalar::Highest(dtype_)})
                 : Scalar::FromInt(Pick({-2, -1, 0, 1, 2}));
    }
    if (!is_special) {
      return Scalar::FromDouble(std::normal_distribution()(random_));
    }
    const Limits limits = LimitsOf(dtype_);
    std::vector<double> sizes = {0, 1, 2, NAN};
    if (test_.specials != kModest) {
      sizes.insert(sizes.end(), {limits.denormal, HUGE_VAL, HUGE_VAL});
    }
    if (test_.specials == kAll) {
      sizes.insert(sizes.end(), {20, 100, 800, limits.largest});
    }
    const double size = sizes[random_() % sizes.size()];
    return Scalar::FromDouble(Pick({size, -size}));
  }

  absl::StatusOr<Tensor> AddInput() {
    const int outer = Pick({0, 1});
    const TensorType type{
        dtype_, {}, Layout::Dense(shape_, {outer, 1 - outer})};
    Array& array = inputs_.emplace_back();
    SIROCCO_RETURN_IF_ERROR(LayOut(type, symbols_, /*is_root=*/true, array));
    ForEachIndex(array.shape, [&](Index index) { array.Set(index, Draw()); });
    return builder_.AddInput(absl::StrCat("x", inputs_.size()), type);
  }

  absl::Status CompareSides(const Graph& before, const Graph& after) const {
    std::vector<CallArgument> arguments;
    arguments.reserve(inputs_.size());
    for (const Array& x : inputs_) {
      arguments.push_back(
          {.tensor = {x.base, x.dtype, {}, x.shape, x.strides}});
    }
    const auto wanted = Interpret(before, arguments);
    const auto got = Interpret(after, arguments);
    if (!wanted.ok() || !got.ok()) {
      return got.status() == wanted.status()
                 ? absl::OkStatus()
                 : absl::DataLossError(
                       absl::StrCat("gave ", got.status().ToString(),
                                    "; expected ", wanted.status().ToString()));
    }
    for (size_t i = 0; i < wanted->size(); ++i) {
      SIROCCO_RETURN_IF_ERROR(
          Annotate(Compare((*got)[i], (*wanted)[i], *wanted),
                   absl::StrCat("result ", i)));
    }
    return absl::OkStatus();
  }

  absl::Status Compare(const Array& got, const Array& wanted,
                       const std::vector<Array>& results) const {
    if (got.dtype != wanted.dtype || got.shape != wanted.shape ||
        got.strides != wanted.strides) {
      return absl::DataLossError("the dtype or layout differs");
    }
    absl::Status status;
    ForEachIndex(wanted.shape, [&](Index index) {
      const double tolerance = test_.epsilons * SizeAt(index, wanted, results);
      if (Agree(got.Get(index), wanted.Get(index), tolerance)) return;
      status.Update(absl::DataLossError(
          absl::StrCat("gave ", got.Get(index).ToString(), "; expected ",
                       wanted.Get(index).ToString(), OperandsAt(index))));
    });
    return status;
  }

  // Of a result that has its operands' axes.
  std::string OperandsAt(Index index) const {
    std::string text;
    for (const Array& x : inputs_) {
      if (index.size() < x.shape.size() || x.storage->empty()) break;
      absl::StrAppend(&text, text.empty() ? " of " : ", ",
                      x.Get(index).ToString());
    }
    return text;
  }

  const Case& test_;
  std::mt19937 random_;
  Builder builder_{"trial"};
  DType dtype_;
  double special_share_;
  Shape shape_;
  std::vector<int64_t> symbols_;
  std::vector<Array> inputs_;
};

absl::Status Check(const RewriteRule& rule, const Case& test) {
  int applied = 0;
  for (int seed = 0; seed < kTrials; ++seed) {
    SIROCCO_ASSIGN_OR_RETURN(const bool did_apply, Trial(test, seed).Run(rule));
    applied += did_apply ? 1 : 0;
  }
  return applied > kTrials / 2
             ? absl::OkStatus()
             : absl::NotFoundError("the rule seldom applies to this case");
}

TEST(BuiltInRulesTest, EveryRuleHasACase) {
  std::set<std::string> rules;
  std::set<std::string> tested;
  for (const RewriteRule& rule : BuiltInRules()) rules.insert(rule.name);
  for (const auto& [rule, test] : Cases()) tested.insert(rule);
  EXPECT_EQ(tested, rules);
}

TEST(BuiltInRulesTest, BothSidesAgree) {
  for (const RewriteRule& rule : BuiltInRules()) {
    for (const auto& [name, test] : Cases()) {
      if (name != rule.name) continue;
      EXPECT_EQ(Check(rule, test), absl::OkStatus()) << name;
    }
  }
}

TEST(BuiltInRulesTest, ARuleThatIsWrongOnlyAtTheEdgesIsCaught) {
  const auto problem = [](absl::string_view pattern, const Case& test) {
    return Check(ParseRule("wrong", pattern).value(), test).ToString();
  };
  EXPECT_THAT(problem("relu(%x) => where(le(%x, 0), 0, %x)", {"relu", {kX}}),
              HasSubstr("gave 0.0; expected -0.0"));
  EXPECT_THAT(problem("sigmoid(%x) => div(exp(%x), add(exp(%x), 1))",
                      {"sigmoid", {kX}, 4}),
              HasSubstr("nan; expected 1.0"));
  EXPECT_THAT(problem("div(%x, 8) => mul(%x, 0.125)", {"div", {kX, 4}}),
              HasSubstr("seldom applies"));
}

}  // namespace
}  // namespace sirocco
