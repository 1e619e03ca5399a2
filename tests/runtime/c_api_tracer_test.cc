// Traced functions, through the C++ header and so through the C interface.
#include <atomic>
#include <latch>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sirocco/sirocco.h"
#include "tests/runtime/c_api_support.h"

namespace sirocco::api {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using Floats = std::vector<float>;

// 0, 1, 2 and so on.
Array Iota(std::vector<int64_t> shape) {
  Floats elements(
      std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
  std::iota(elements.begin(), elements.end(), 0.0F);
  return Array::Of(std::move(elements), std::move(shape));
}

Floats First(const std::vector<Array>& outputs) {
  return outputs.at(0).ToVector<float>();
}

class TracerTest : public ::testing::Test {
 protected:
  TracerTest() {
    runtime_.AddOp({.name = "count",
                    .infer =
                        [](const Inputs& in) {
                          return std::vector<HostOp::Result>{{in[0].shape()}};
                        },
                    .run =
                        [this](HostOp::Values in, HostOp::Values out) {
                          ++host_calls_;
                          std::ranges::copy(
                              Array(in[0].tensor).ToVector<float>(),
                              Array(out[0].tensor).data<float>());
                        }});
  }

  // `body` takes only the inputs.
  template <typename Body>
  Function Trace(Body body, const FunctionOptions& options = {}) {
    return Function(
        runtime_, "f",
        [body](const Tracer&, const Inputs& in) { return body(in); }, options);
  }
  // A host op that copies its operand.
  static Tensor Count(const Tensor& x) {
    return x.tracer().CallHost("count", {x})[0];
  }
  int64_t compiles() const { return runtime_.stats().graphs_compiled; }

  Runtime runtime_;
  std::atomic<int> host_calls_ = 0;
};

TEST_F(TracerTest, AVaryingDimensionCompilesTwice) {
  const Function f = Trace([](const Inputs& in) { return in[0].Sum(-1); });
  EXPECT_THAT(First(f({Iota({2, 2})})), ElementsAre(1, 5));
  EXPECT_THAT(First(f({Iota({2, 2})})), ElementsAre(1, 5));
  EXPECT_EQ(compiles(), 1);
  EXPECT_THAT(f.ToString(), HasSubstr("f32[2,2]"));
  EXPECT_THAT(First(f({Iota({3, 2})})), ElementsAre(1, 5, 9));
  EXPECT_THAT(f.ToString(), HasSubstr("f32[s0,2]"));
  EXPECT_THAT(First(f({Iota({4, 2})})), ElementsAre(1, 5, 9, 13));
  EXPECT_THAT(First(f({Iota({1, 2})})), ElementsAre(1));
  EXPECT_EQ(compiles(), 2);
  EXPECT_EQ(f.stats().recordings, 2);
  EXPECT_THAT(First(f({Iota({0, 2})})), IsEmpty());
}

TEST_F(TracerTest, TensorsFollowDLPack) {
  const Function f = Trace([](const Inputs& in) { return in[0] + 1; });
  const Array empty = f({Iota({0, 2})})[0];
  EXPECT_EQ(empty.dl().data, nullptr);
  EXPECT_THAT(f({empty})[0].shape(), ElementsAre(0, 2));

  const Array x = Iota({3});
  DLTensor pinned = x.dl();
  pinned.device = {kDLCUDAHost, 0};
  EXPECT_THAT(Array(pinned).ToVector<float>(), ElementsAre(0, 1, 2));
  EXPECT_THAT(First(f({Array(pinned)})), ElementsAre(1, 2, 3));

  DLTensor vectors = x.dl();
  vectors.dtype.lanes = 4;
  EXPECT_THAT([&] { Array(vectors).data<float>(); }, Fails("C++ type"));
  DLTensor old = x.dl();
  old.strides = nullptr;
  EXPECT_THAT([&] { f({Array(old)}); }, Fails("DLPack 1.2"));
}

TEST_F(TracerTest, SizesThatChangeAlikeShareASymbolUntilTheyPart) {
  const Function f =
      Trace([](const Inputs& in) { return Concat({in[0], in[1]}, 0); });
  f({Iota({2}), Iota({2})});
  f({Iota({3}), Iota({3})});
  EXPECT_THAT(f.ToString(), AllOf(HasSubstr("[2*s0]"), Not(HasSubstr("s1"))));
  EXPECT_THAT(First(f({Iota({1}), Iota({3})})), ElementsAre(0, 0, 1, 2));
  EXPECT_THAT(First(f({Iota({3}), Iota({2})})), ElementsAre(0, 1, 2, 0, 1));
  EXPECT_EQ(f.stats().recordings, 3);
}

TEST_F(TracerTest, IntegersBecomeSymbolicToo) {
  const Function f =
      Trace([](const Inputs& in) { return in[0].Select(0, in.integer(1)); });
  for (const int index : {0, 1, 3, 2}) {
    EXPECT_THAT(First(f({Iota({4}), index})), ElementsAre(index));
  }
  EXPECT_EQ(f.stats().recordings, 2);
  EXPECT_THAT(First(f({Iota({4}), -1})), ElementsAre(3));
  EXPECT_THAT([&] { f({Iota({4}), 4}); }, Fails("select", "out of range"));
}

TEST_F(TracerTest, ASizeThatTheHostSeesIsAGuard) {
  const Function compares = Trace([](const Inputs& in) {
    return in[0].Sum(0) * (in[0].size(0) > 3 ? 1 : -1);
  });
  const Function looks = Trace([](const Inputs& in) {
    return in[0].Sum(0) + static_cast<double>(in[0].size(0).value());
  });
  const Function computes = Trace(
      [](const Inputs& in) { return in[0].Sum(0) + in[0].size(0) * 3 / 2; });
  for (const int n : {2, 3, 4, 5, 1, 6, 3}) {
    const int sum = n * (n - 1) / 2;
    EXPECT_THAT(First(compares({Iota({n})})), ElementsAre(n > 3 ? sum : -sum));
    EXPECT_THAT(First(looks({Iota({n})})), ElementsAre(sum + n));
    EXPECT_THAT(First(computes({Iota({n})})), ElementsAre(sum + n * 3 / 2));
  }
  EXPECT_EQ(compares.stats().recordings, 3);
  EXPECT_EQ(looks.stats().recordings, 6);
  EXPECT_EQ(computes.stats().recordings, 2);
}

TEST(SizeTest, ConstantsNeedNoTrace) {
  EXPECT_EQ((Size(2) + 3 * Size(4)).value(), 14);
  EXPECT_EQ((Size(-7) / 2).value(), -4);
  EXPECT_TRUE(Size(3) == 3 && Size(2) < 3 && !(Size(3) <= 2));
  EXPECT_THROW(Size(1) % 0, Error);
}

TEST_F(TracerTest, ASymbolicTraceBroadcastsAndFailsAsAStaticOneDoes) {
  const Function f = Trace([](const Inputs& in) { return in[0] + in[1]; });
  f({Iota({2}), Iota({2})});
  f({Iota({3}), Iota({3})});
  EXPECT_THAT(First(f({Iota({4}), Vector({1})})), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(First(f({Vector({1}), Iota({2})})), ElementsAre(1, 2));
  EXPECT_THAT([&] { f({Iota({4}), Iota({5})}); },
              Fails("add: shape [5] must broadcast to [4]", "tracer_test.cc"));
}

TEST_F(TracerTest, DTypeRankAndStridesAreGuards) {
  const Function f = Trace([](const Inputs& in) { return in[0] + 1; });
  const Array x = Iota({2, 3});
  EXPECT_THAT(First(f({x})), ElementsAre(1, 2, 3, 4, 5, 6));
  const auto view = [&](int64_t first, std::vector<int64_t> strides) {
    int64_t shape[] = {2, 2};
    return First(f({Array(
        {x.data<float>() + first, kCpu, 2, kF32, shape, strides.data()})}));
  };
  EXPECT_THAT(view(0, {1, 2}), ElementsAre(1, 3, 2, 4));
  EXPECT_THAT(view(0, {3, 1}), ElementsAre(1, 2, 4, 5));
  EXPECT_THAT(view(0, {3, 2}), ElementsAre(1, 3, 4, 6));
  EXPECT_THAT(view(0, {0, 1}), ElementsAre(1, 2, 1, 2));
  EXPECT_THAT(view(5, {-3, -1}), ElementsAre(6, 5, 3, 2));
  EXPECT_THAT(First(f({Iota({2})})), ElementsAre(1, 2));
  EXPECT_THAT(f({Array::Of<int32_t>({7, 8}, {2})})[0].ToVector<int32_t>(),
              ElementsAre(8, 9));
}

TEST_F(TracerTest, OverlapOfAWrittenInputIsAGuard) {
  const Function f = Trace([](const Inputs& in) {
    in[0].Assign(in[0] + 10);
    return in[1] * 2;
  });
  const Array x = Iota({3});
  EXPECT_THAT(First(f({x, Iota({3})})), ElementsAre(0, 2, 4));
  EXPECT_THAT(First(f({x, x})), ElementsAre(40, 42, 44));
  EXPECT_THAT(First(f({x, x})), ElementsAre(60, 62, 64));
  EXPECT_EQ(f.stats().recordings, 2);
}

TEST_F(TracerTest, AMissAfterABreakRepeatsNoWriteAndNoHostCall) {
  const Function f = Trace([](const Inputs& in) {
    const Tensor counter = in[0];
    const Tensor view = Count(in[1] * 2).Slice(0, 1, in[1].size(0));
    counter.Assign(counter + 1);
    const bool first = (view.Sum(0) > 0).Item<bool>();
    counter.Assign(counter + 10);
    const bool second = (Count(view).Sum(0) > 10).Item<bool>();
    // A size guard, after two breaks.
    return view + (first ? 100 : 0) + (second ? 1000 : 0) +
           (view.size(0) > 2 ? 0.5 : 0);
  });
  const Array counter = Vector({0});
  int calls = 0;
  const auto call = [&](const Floats& x) {
    const Floats y = First(f({counter, Vector(x)}));
    ++calls;
    EXPECT_EQ(*counter.data<float>(), 11 * calls);
    EXPECT_EQ(host_calls_, 2 * calls);
    return y;
  };
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(call({0, 1}), ElementsAre(102));
    EXPECT_THAT(call({0, -1}), ElementsAre(-2));
    EXPECT_THAT(call({0, 6}), ElementsAre(1112));
    EXPECT_THAT(call({0, 1, 1}), ElementsAre(102, 102));
    EXPECT_THAT(call({0, 1, 1, 1}), ElementsAre(102.5, 102.5, 102.5));
    EXPECT_EQ(f.stats().recordings, 5);
  }
}

TEST_F(TracerTest, ViewsStillAliasAfterABreak) {
  const Function f = Trace([](const Inputs& in) {
    const Tensor whole = in[0] + 0;
    const Tensor column = whole.Select(1, 1);
    EXPECT_THAT(whole.Transpose(0, 1).ToVector<float>(),
                ElementsAre(0, 2, 1, 3));
    column.Assign(column * 10);
    return whole;
  });
  EXPECT_THAT(First(f({Iota({2, 2})})), ElementsAre(0, 10, 2, 30));
  EXPECT_THAT(First(f({Iota({2, 2})})), ElementsAre(0, 10, 2, 30));
  EXPECT_EQ(runtime_.stats().breaks, 1);
}

TEST_F(TracerTest, ABodyThatChangesItsPastIsRefusedAndThenRecordedAfresh) {
  double hidden = 1;
  const Function f = Trace([&](const Inputs& in) {
    const Tensor y = in[0] * hidden;
    return (y > 0).Item<bool>() ? y : -y;
  });
  f({Vector({1})});
  hidden = 2;
  EXPECT_THAT([&] { f({Vector({-1})}); }, Fails("recorded something else"));
  EXPECT_THAT(First(f({Vector({-1})})), ElementsAre(2));
}

TEST_F(TracerTest, AFaultAtABreakEndsTheCallEvenIfTheBodyGoesOn) {
  const Function f = Trace([](const Inputs& in) {
    const Tensor picked = in[0].Call("gather", {std::vector{in[1]}});
    EXPECT_THROW(picked.Item<float>(), Error);
    return in[0];
  });
  EXPECT_THAT([&] { f({Iota({2}), Array::Of<int64_t>({5}, {1})}); },
              Fails("index 5"));
  EXPECT_EQ(f.stats().variants, 0);
}

TEST_F(TracerTest, TheLeastRecentlyUsedVariantIsDropped) {
  const Function f =
      Trace([](const Inputs& in) { return in[0] + in[0].Item<float>(); },
            {.max_variants = 2});
  for (const float x : {1, 2, 1, 3, 1}) {
    EXPECT_THAT(First(f({Vector({x})})), ElementsAre(2 * x));
  }
  EXPECT_EQ(f.stats().recordings, 3);
  const int64_t before = compiles();
  f({Vector({2})});
  EXPECT_EQ(f.stats().recordings, 4);
  EXPECT_EQ(f.stats().variants, 2);
  EXPECT_EQ(compiles(), before);
}

TEST_F(TracerTest, AnErrorCitesItsOwnLineAndNotThatOfAnEqualGraph) {
  const Array index = Array::Of(std::vector<int64_t>{7}, {1});
  for (const Where at : {Where::current(),  // Each on a line of its own.
                         Where::current()}) {
    const Function f = Trace([at](const Inputs& in) {
      return Call("gather", {in[0], std::vector{in[1]}}, at);
    });
    const auto call = [&] { f({Iota({2}), index}); };
    EXPECT_THAT(call, Fails("index 7", ".cc:" + std::to_string(at.line())));
  }
  EXPECT_EQ(runtime_.stats().kernels_compiled, 1);
}

TEST_F(TracerTest, AFailedStatementRollsBack) {
  const Function f = Trace([](const Inputs& in) {
    EXPECT_THAT([&] { Matmul(in[0], in[0]); }, Fails("matmul"));
    return -in[0];
  });
  for (const int rows : {1, 3}) {
    EXPECT_EQ(First(f({Iota({rows, 2})})).back(), 1 - 2 * rows);
    EXPECT_THAT(f.ToString(),
                Not(AnyOf(HasSubstr("matmul"), HasSubstr("as_strided"))));
  }
}

class Scale : public Layer {
 public:
  Scale(const std::string& name, Weight factor)
      : Layer(name), factor_(std::move(factor)) {}

 private:
  Tensor Forward(const Tensor& x) const override { return x * factor_; }

  Weight factor_;
};

TEST_F(TracerTest, WeightsAreReadOnEachCall) {
  Weight weight("factor", Vector({2}));
  auto layer = std::make_unique<Scale>("scale", weight);
  const Function f = Trace([&](const Inputs& in) { return (*layer)(in[0]); });
  const Array x = Vector({1, 2});
  EXPECT_THAT(First(f({x})), ElementsAre(2, 4));
  *weight.array().data<float>() = 3;
  EXPECT_THAT(First(f({x})), ElementsAre(3, 6));
  weight.Set(Vector({4}));
  EXPECT_THAT(First(f({x})), ElementsAre(4, 8));
  EXPECT_EQ(f.stats().recordings, 1);
  weight.Set(Vector({5, 6}));
  EXPECT_THAT(First(f({x})), ElementsAre(5, 12));
  weight = Weight("factor", Vector({7, 8}));
  layer = std::make_unique<Scale>("scale", weight);
  EXPECT_THAT(First(f({x})), ElementsAre(7, 16));
}

TEST_F(TracerTest, LayersNestAcrossBreaksAndNameThemselvesInErrors) {
  const Scale inner("inner", Weight("factor", Vector({2, 3})));
  const Function f = Trace([&](const Inputs& in) {
    const LayerGuard guard(in[0].tracer(), "outer");
    const Tensor y = inner(in[0]);
    return (y.Sum(0) > 0).Item<bool>() ? inner(y) : y;
  });
  EXPECT_THAT(First(f({Vector({1, 1})})), ElementsAre(4, 9));
  EXPECT_THAT(f.ToString(), AllOf(HasSubstr("layer"), HasSubstr("outer"),
                                  HasSubstr("inner"), HasSubstr("factor")));
  EXPECT_THAT(First(f({Vector({-1, -1})})), ElementsAre(-2, -3));
  EXPECT_THAT([&] { f({Iota({3})}); }, Fails("mul: ", "(outer.inner)"));
}

TEST_F(TracerTest, FunctionsCallFunctionsButNotThemselves) {
  const Function absolute(runtime_, "absolute",
                          [](const Tracer&, const Inputs& in) {
                            const Tensor y = in[0] * in.integer(1);
                            return (y.Sum(0) < 0).Item<bool>() ? -y : y;
                          });
  const Function f = Trace([&](const Inputs& in) {
    return absolute.Trace(in[0].tracer(), {in[0], in[0].size(0)})[0] + in[0];
  });
  EXPECT_THAT(First(f({Vector({-1})})), ElementsAre(0));
  EXPECT_THAT(First(f({Vector({1, 2})})), ElementsAre(3, 6));
  EXPECT_THAT(f.ToString(), HasSubstr("absolute"));

  const Function* self = nullptr;
  const Function traces_itself = Trace(
      [&](const Inputs& in) { return self->Trace(in[0].tracer(), {in[0]}); });
  const Function calls_itself = Trace([&](const Inputs&) { (*self)({}); });
  self = &traces_itself;
  EXPECT_THAT([&] { traces_itself({Iota({1})}); }, Fails("recursion"));
  self = &calls_itself;
  EXPECT_THAT([&] { calls_itself({}); }, Fails("while it was being recorded"));
}

TEST_F(TracerTest, NestedNoGradMarksResultsWithoutSplittingTheGraph) {
  const Weight weight("w", Vector({2}));
  const Function f(runtime_, "f", [&](const Tracer& tracer, const Inputs& in) {
    const Tensor before = in[0] * weight;
    std::vector<Tensor> inside;
    {
      const ContextGuard outer(tracer, Context::NoGrad());
      {
        const ContextGuard inner(tracer, Context::NoGrad());
        inside.push_back(before + 1);
      }
      inside.push_back(before + 2);
    }
    const Tensor after = before + inside[0] + inside[1];
    EXPECT_FALSE(before.stops_gradient() || after.stops_gradient());
    EXPECT_TRUE(inside[0].stops_gradient() && inside[1].stops_gradient());
    EXPECT_FALSE(tracer.FindContext("no_grad").has_value());
    return after;
  });
  EXPECT_THAT(First(f({Vector({1})})), ElementsAre(9));
  EXPECT_EQ(compiles(), 1);
}

TEST_F(TracerTest, TheCallersContextsApplyAndAreGuards) {
  runtime_.AddContextType("wide",
                          [](const sirocco_argument& value, std::string_view op,
                             sirocco_effects& effects) {
                            if (op == value.text) effects.float_dtype = kF64;
                          });
  const Function f = Trace([](const Inputs& in) {
    in[0].Item<float>();  // Contexts outlast a break.
    return Matmul(in[0], in[0]);
  });
  const auto bits = [&](const std::vector<Context>& contexts) {
    return f({Iota({1, 1})}, contexts)[0].dl().dtype.bits;
  };
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(bits({}), 32);
    EXPECT_EQ(bits({Context::Autocast(kBF16)}), 16);
    EXPECT_EQ(bits({Context("wide", "matmul")}), 64);
    EXPECT_EQ(bits({Context("wide", "add")}), 32);
  }
  EXPECT_EQ(f.stats().recordings, 4);
  EXPECT_THAT([&] { bits({Context("narrow")}); }, Fails("narrow"));
  EXPECT_THAT([&] { runtime_.AddContextType("wide", nullptr); }, Fails("wide"));
}

TEST_F(TracerTest, ThirtyTwoFirstCallsCompileOnceAndBranchSafely) {
  const Function plain = Trace([](const Inputs& in) { return in[0] * 3; });
  const Function branches = Trace([](const Inputs& in) {
    const Tensor y = Count(in[0]);
    return (y > 15).Item<bool>() ? y + 1 : y - 1;
  });
  constexpr int kThreads = 32;
  const auto together = [](const std::function<void(float)>& work) {
    std::latch start(kThreads);
    std::vector<std::jthread> threads(kThreads);
    for (int i = 0; i < kThreads; ++i) {
      threads[i] = std::jthread([&, i] {
        start.arrive_and_wait();
        for (int call = 0; call < 20; ++call) work(i);
      });
    }
  };
  together([&](float x) {
    EXPECT_THAT(First(plain({Vector({x})})), ElementsAre(3 * x));
  });
  EXPECT_EQ(plain.stats().recordings, 1);
  EXPECT_EQ(compiles(), 1);
  together([&](float x) {
    EXPECT_THAT(First(branches({Vector({x})})),
                ElementsAre(x > 15 ? x + 1 : x - 1));
  });
  EXPECT_EQ(branches.stats().recordings, 2);
  EXPECT_EQ(host_calls_, kThreads * 20);
}

TEST_F(TracerTest, MisuseIsAnError) {
  std::vector<Tensor> escaped;
  const Function leaks = Trace([&](const Inputs& in) {
    escaped.push_back(in[0] + 1);
    EXPECT_THAT([&] { in[0].Item<float>(); }, Fails("cannot read 4 bytes"));
    EXPECT_THAT([&] { in[0].Item<int>(); }, Fails("not that of the tensor"));
    EXPECT_THAT([&] { in.integer(0); }, Fails("not an integer"));
    EXPECT_THAT([&] { Tensor(in[0].tracer(), 99) + 1; }, Fails("tensor 99"));
    EXPECT_THAT([&] { Check(sirocco_trace_leave(in[0].tracer().get())); },
                Fails("no layer or context"));
  });
  leaks({Iota({2})});
  EXPECT_THAT([&] { escaped[0] + 1; }, Fails("after its trace has ended"));
  const Function drops_its_weight =
      Trace([](const Inputs& in) { return in[0] * Weight("w", Iota({2})); });
  EXPECT_THAT([&] { drops_its_weight({Iota({2})}); }, Fails("'w' was freed"));
  EXPECT_THAT([&] { Weight("w", Iota(std::vector<int64_t>(17, 1))); },
              Fails("'w'", "at most 16 axes"));
  const Function throws =
      Trace([](const Inputs&) { throw std::logic_error("the host's own"); });
  EXPECT_THAT([&] { throws({}); }, Fails("the host's own"));
  const Function short_of_outputs =
      Trace([](const Inputs&) { return std::vector<Tensor>(); });
  EXPECT_THAT([&] { short_of_outputs({}); }, Fails("gave 0 outputs"));
}

TEST_F(TracerTest, TwoRuntimesDoNotMeet) {
  runtime_.AddContextType("mine", [](auto&&...) {});
  runtime_.AddRule("swap", "after-inference", "sub(%x, %y) => add(%x, %y)");
  std::vector<std::string> events;
  const ListenerGuard listening(
      runtime_, "pipeline",
      [&](const sirocco_event& event) { events.emplace_back(event.graph); });
  const auto body = [](const Tracer&, const Inputs& in) {
    return in[0] - in[1];
  };
  const Function here(runtime_, "here", body);
  EXPECT_THAT(First(here({Vector({5}), Vector({2})})), ElementsAre(7));

  const Runtime other;
  EXPECT_EQ(other.stats().graphs_compiled, 0);
  const Function there(other, "there", body);
  EXPECT_THAT(First(there({Vector({5}), Vector({2})})), ElementsAre(3));
  EXPECT_EQ(other.stats().kernels_compiled, 1);
  EXPECT_EQ(compiles(), 1);
  EXPECT_THAT(events, ElementsAre("here.0", "here.0"));
  EXPECT_THAT([&] { there({}, {Context("mine")}); }, Fails("mine"));
  const Function borrows(
      other, "borrows", [&](const Tracer& tracer, const Inputs& in) {
        EXPECT_THAT([&] { Count(in[0]); }, Fails("no op 'count'"));
        EXPECT_THAT([&] { here.Trace(tracer, {}); }, Fails("another runtime"));
      });
  borrows({Iota({1})});
}

TEST_F(TracerTest, ANewRuleOrPassReachesGraphsThatWereCompiledBefore) {
  const auto subtract = [&] {
    return First(Trace([](const Inputs& in) { return in[0] - in[1]; })(
        {Vector({5}), Vector({2})}));
  };
  EXPECT_THAT(subtract(), ElementsAre(3));
  runtime_.AddRule("swap", "after-inference", "sub(%x, %y) => add(%x, %y)");
  EXPECT_THAT(subtract(), ElementsAre(7));
  const auto to_product = [](std::string_view graph) {
    std::string text(graph);
    return text.replace(text.find("sub("), 3, "mul");
  };
  runtime_.AddPass("to_product", "inline_calls", to_product);
  EXPECT_THAT(subtract(), ElementsAre(10));
  EXPECT_THAT(runtime_.ListPasses(), HasSubstr("to_product"));
  EXPECT_THAT([&] { runtime_.RunPasses("nonsense"); }, Fails("1:1"));
}

// The recipe of docs/embedding.md: y = relu(x w), and the gradient of w.
TEST_F(TracerTest, AHostSuppliesItsBackwardGraph) {
  const Weight w("w", Array::Of<float>({1, -1}, {1, 2}));
  const Function forward =
      Trace([&](const Inputs& in) { return Relu(Matmul(in[0], w)); });
  const Function step(
      runtime_, "backward", [&](const Tracer& tracer, const Inputs& in) {
        const ContextGuard guard(tracer, Context::NoGrad());
        const Tensor through = Call("where", {in[1] > 0, in[2], 0});
        tracer.Use(w).Assign(w - 0.5 * Matmul(in[0].Transpose(0, 1), through));
      });
  const Array x = Array::Of<float>({1}, {1, 1});
  step({x, forward({x})[0], Array::Of<float>({1, 1}, {1, 2})});
  EXPECT_THAT(w.array().ToVector<float>(), ElementsAre(0.5, -1));
  EXPECT_THAT(First(forward({x})), ElementsAre(0.5, 0));
}

}  // namespace
}  // namespace sirocco::api
