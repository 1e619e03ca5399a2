// The manual's C++ examples, with checks of what they give. It writes f.sir and
// trace.json.
#include <sirocco/sirocco.h>

#include <algorithm>
#include <fstream>
#include <iostream>
#include <stdexcept>
#include <vector>

namespace sirocco {
namespace {

void Expect(const Array& array, const std::vector<float>& elements) {
  if (array.ToVector<float>() != elements) {
    throw std::runtime_error("an example gave the wrong answer");
  }
}

void SaveAndLoad(const Runtime& runtime, const Function& f, const Array& x) {
  Save(f, "f.sir", {.inputs = {"x"}, .outputs = {"y"}});

  const Model model(runtime, "f.sir");
  const Array y = model({{"x", x}})["y"];  // Or by position: model({x})[0].
  Expect(y, {10});
  Expect(model({x})[0], {10});
}

void TimeACall(const Runtime& runtime, const Function& f, const Array& x) {
  Profile profile(runtime);
  f({x});
  std::ofstream("trace.json") << profile.Trace();
  std::cout << profile.Table();
}

void TraceAFunction() {
  const Runtime runtime;
  const Weight w("w", Array::Of<float>({1, 2, 3, 4}, {2, 2}));
  const Function f(runtime, "f", [&](const Tracer&, const Inputs& in) {
    return Relu(Matmul(in[0], w)).Sum(-1);
  });
  const Array x = Array::Of<float>({1, 1}, {1, 2});
  const Array y = f({x})[0];  // y.ToVector<float>() is {10}.
  Expect(y, {10});
  SaveAndLoad(runtime, f, x);
  TimeACall(runtime, f, x);
}

void Sort(const DLTensor& from, const DLTensor& to) {
  std::vector<float> elements = Array(from).ToVector<float>();
  std::ranges::sort(elements);
  std::ranges::copy(elements, Array(to).data<float>());
}

void AddAnOp() {
  const Runtime runtime;
  runtime.AddOp({
      .name = "sort",
      .infer =
          [](const Inputs& in) {
            return std::vector<HostOp::Result>{{in[0].shape()}};
          },
      .run = [](HostOp::Values in,
                HostOp::Values out) { Sort(in[0].tensor, out[0].tensor); },
  });
  const Function f(runtime, "f", [](const Tracer& tracer, const Inputs& in) {
    return tracer.CallHost("sort", {in[0] + 1})[0];
  });
  Expect(f({Array::Of<float>({3, 1, 2}, {3})})[0], {2, 3, 4});
}

void TakeAStep() {
  const Runtime runtime;
  const Weight w("w", Array::Of<float>({1, -1}, {1, 2}));
  const Array x = Array::Of<float>({1}, {1, 1});
  const Array gradient = Array::Of<float>({1, 1}, {1, 2});
  const Function forward(
      runtime, "forward",
      [&](const Tracer&, const Inputs& in) { return Relu(Matmul(in[0], w)); });
  const Function backward(
      runtime, "backward", [&](const Tracer& tracer, const Inputs& in) {
        const ContextGuard guard(tracer, Context::NoGrad());
        const Tensor through = Call("where", {in[1] > 0, in[2], 0});
        tracer.Use(w).Assign(w - 0.5 * Matmul(in[0].Transpose(0, 1), through));
      });
  backward({x, forward({x})[0], gradient});
  Expect(w.array(), {0.5, -1});
  Expect(forward({x})[0], {0.5, 0});
}

}  // namespace
}  // namespace sirocco

int main() {
  try {
    sirocco::TraceAFunction();
    sirocco::AddAnOp();
    sirocco::TakeAStep();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
