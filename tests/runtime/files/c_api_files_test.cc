// Saving and loading through the C and C++ interfaces.
#include <sys/mman.h>
#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <thread>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/c_api_internal.h"
#include "symbolic/graph_parser.h"
#include "tests/runtime/scratch.h"
#include "tests/support/cuda_backend.h"

// Last, since it has names such as Tensor too.
#include "tests/runtime/c_api_support.h"

namespace sirocco::api {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Another layout over the elements of `base`.
Array View(const Array& base, std::vector<int64_t> shape,
           std::vector<int64_t> strides, int64_t offset = 0) {
  const auto parts = std::make_shared<
      std::tuple<Array, std::vector<int64_t>, std::vector<int64_t>>>(
      base, std::move(shape), std::move(strides));
  DLTensor tensor = base.dl();
  tensor.ndim = static_cast<int32_t>(std::get<1>(*parts).size());
  tensor.shape = std::get<1>(*parts).data();
  tensor.strides = std::get<2>(*parts).data();
  tensor.byte_offset += offset * sizeof(float);
  return Array(tensor, parts);
}

std::vector<float> First(const NamedArrays& outputs) {
  return outputs[0].ToVector<float>();
}

class FilesTest : public testing::Test {
 protected:
  Callable Build(const char* text) const {
    auto graph = ParseGraph(text);
    if (!graph.ok()) throw Error(graph.status().ToString());
    std::vector<sirocco_tensor> outputs;
    for (const auto output : graph->outputs) outputs.push_back(output.id);
    const sirocco_builder builder = {Builder(*std::move(graph))};
    return Callable(runtime_, &builder, outputs);
  }

  Model SaveAndLoad(const char* text,
                    const std::map<int32_t, Array>& weights = {}) {
    Save(runtime_, Build(text), path_, weights);
    return {runtime_, path_};
  }

  const Runtime runtime_;
  const Scratch scratch_;
  const std::string path_ = scratch_ / "model.sir";
};

constexpr const char* kLinear = R"(
  graph @linear {
    rows in 1..
    input %x: f32[rows,2]
    input %w: f32[2,2]
    %y = matmul(%x, %w) at "linear.py":3
    return %y
  }
  graph {
    n in 1..64 near 8
    input %x: f32[n,2]
    input %w: f32[2,2]
    input "shift" 0 + n
    %h = layer "fc" @linear(%x, %w) at "model.py":12
    %y = add(%h, n)
    %s = sum(%y, [0])
    return %y, %s
  })";

TEST_F(FilesTest, KeepsNamesSizesAndOrigins) {
  const std::string coverage =
      Save(runtime_, Build(kLinear), path_,
           {{1, Array::Of<float>({1, 2, 3, 4}, {2, 2})}}, {"y", "total"});
  EXPECT_EQ(coverage,
            "variant 0\n  x: f32[s0,2]\n  shift: s0\n  s0 is from 1 to 64\n");
  const Model model(runtime_, path_);
  EXPECT_EQ(model.info().coverage, coverage);
  const sirocco_port& x = model.info().variants[0].inputs[0];
  EXPECT_THAT((std::vector{x.shape[0].min, x.shape[0].max, x.shape[0].example}),
              ElementsAre(1, 64, 8));
  EXPECT_EQ(runtime_.stats().graphs_compiled, 0);

  const Array row = Array::Of<float>({1, 1}, {1, 2});
  EXPECT_THAT(model({row, 1})["y"].ToVector<float>(), ElementsAre(5, 7));
  const Array rows = Array::Of<float>({1, 0, 0, 1}, {2, 2});
  EXPECT_THAT(model({{"shift", 2}, {"x", rows}})["total"].ToVector<float>(),
              ElementsAre(8, 10));
  EXPECT_EQ(runtime_.stats().graphs_compiled, 1);

  sirocco_program* program = nullptr;
  Check(sirocco_model_program(model.get(), 0, &program));
  EXPECT_THAT(ToString(program->program->graph()),
              HasSubstr(R"(in "fc" at "linear.py":3, "model.py":12)"));
  sirocco_program_free(program);

  EXPECT_THAT([&] { model({Vector({1}), 1}); },
              Fails("fits no variant", "'x' is f32[1]; expected f32[s0,2]"));
  EXPECT_THAT([&] { model({row}); }, Fails("'shift' is missing"));
  EXPECT_THAT([&] { model({row, 1, 2}); }, Fails("too many", "(x, shift)"));
  EXPECT_THAT([&] { model({row, {"z", 1}}); }, Fails("no variant takes 'z'"));
  EXPECT_THAT([&] { model({row, {"x", row}}); }, Fails("got 'x' twice"));
}

TEST_F(FilesTest, KeepsRequirementsThatNoStatementImplies) {
  const Model model = SaveAndLoad(R"(graph {
    n in 1..
    input %x: f32[n]
    require n % 2 == 0 "n must be even"
    %y = neg(%x)
    return %y })");
  EXPECT_THAT(model.info().coverage, HasSubstr("only if (s0 % 2) == 0"));
  EXPECT_THAT(First(model({Vector({1, 2})})), ElementsAre(-1, -2));
  EXPECT_THAT([&] { model({Vector({1})}); }, Fails("n must be even"));
}

TEST_F(FilesTest, CopiesArgumentsThatHaveOtherStrides) {
  const Array base = Vector({0, 1, 2, 3, 4, 5, 6, 7});
  const Model dense = SaveAndLoad(
      "graph { n in 1.. input %x: f32[n,2] %y = neg(%x) return %y }");
  EXPECT_THAT(First(dense({View(base, {2, 2}, {1, 4})})),
              ElementsAre(0, -4, -1, -5));
  EXPECT_THAT(First(dense({View(base, {2, 2}, {0, -1}, 7)})),
              ElementsAre(-7, -6, -7, -6));
  const Model gaps = SaveAndLoad(
      "graph { input %x: f32[2,2] strides[9,2] %y = neg(%x) return %y }");
  EXPECT_THAT(First(gaps({View(base, {2, 2}, {2, 1})})),
              ElementsAre(0, -1, -2, -3));
  const Model writes = SaveAndLoad(
      "graph { input %x: f32[2] %y = neg(%x) copy_(%x, %y) return }");
  EXPECT_THAT([&] { writes({View(base, {2}, {2})}); },
              Fails("is f32[2] strides[2]; expected f32[2]"));
}

TEST_F(FilesTest, StoresSharedMemoryOnceAndLeavesOutIdleWeights) {
  const Array base = Vector({1, 2, 3, 4, 5, 6});
  const Model model = SaveAndLoad(
      R"(graph {
        input %whole: f32[6]
        input %tied: f32[6]
        input %back: f32[3] strides[-2]
        input %idle: f32[1]
        input %other: f32[1]
        %a = add(%whole, %tied)
        %b = mul(%back, %other)
        return %a, %b })",
      {{0, base},
       {1, base},
       {2, View(base, {3}, {-2}, 5)},
       {3, Vector({0})},
       {4, Vector({10})}});
  const NamedArrays outputs = model({});
  EXPECT_THAT(First(outputs), ElementsAre(2, 4, 6, 8, 10, 12));
  EXPECT_THAT(outputs["output.1"].ToVector<float>(), ElementsAre(60, 40, 20));
  std::vector<std::string> names;
  for (const auto& [name, array] : ReadSafetensors(path_)) {
    if (name.starts_with("sirocco.")) continue;
    names.push_back(name);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(array.data<float>()) % 64, 0);
  }
  EXPECT_THAT(names, ElementsAre("whole", "other"));
}

TEST_F(FilesTest, WritesToWeightsStayInTheModel) {
  const Model model = SaveAndLoad(
      R"(graph {
        input %count: f32[1]
        %next = add(%count, 1.0)
        copy_(%count, %next)
        return %count })",
      {{0, Vector({5})}});
  const std::string before = ReadFile(path_);
  const NamedArrays first = model({});
  EXPECT_THAT(First(model({})), ElementsAre(7));
  EXPECT_THAT(First(first), ElementsAre(6));
  EXPECT_EQ(ReadFile(path_), before);
  EXPECT_THAT(First(Model(runtime_, path_)({})), ElementsAre(6));
}

Function Branching(const Runtime& runtime, const Weight& weight) {
  return {runtime, "f", [&weight](const Tracer&, const Inputs& in) {
            const Tensor y = in[0] * weight;
            in[0].Assign(in[0] + 1);
            if (in[0].size(0) > 3) return y * 0;
            return (y.Sum(0) > 0).Item<bool>() ? y : y - 100;
          }};
}

TEST_F(FilesTest, SavesATracedFunctionWithItsBranches) {
  const Weight weight("w", Vector({2}));
  const Function f = Branching(runtime_, weight);
  EXPECT_THAT([&] { Save(f, path_); }, Fails("until it is called"));
  f({Vector({1})});
  f({Vector({1, 2})});
  EXPECT_THAT(Save(f, path_, {{"x"}, {"y"}}),
              AllOf(HasSubstr("variant 1\n  x: f32[s0]\n  s0 is from 1 to 3"),
                    HasSubstr("refused if the value read is not true")));
  const Model positive(runtime_, path_);
  const Array x = Vector({-1, -2, -3});
  EXPECT_THAT([&] { positive({x}); }, Fails("variant 1: the value read"));
  EXPECT_THAT(x.ToVector<float>(), ElementsAre(-1, -2, -3));

  f({Vector({-1, -2})});
  f({Vector({1, 1, 1, 1})});
  Save(f, path_);
  const Model model(runtime_, path_);
  EXPECT_THAT(First(model({x})), ElementsAre(-102, -104, -106));
  EXPECT_THAT(x.ToVector<float>(), ElementsAre(0, -1, -2));
  EXPECT_THAT(First(model({Vector({1, 2, 3})})), ElementsAre(2, 4, 6));
  EXPECT_THAT(First(model({Vector({1, 2, 3, 4, 5})})), testing::Each(0));
  // It still has the file that has been replaced.
  EXPECT_THAT(First(positive({Vector({4})})), ElementsAre(8));
}

TEST_F(FilesTest, GuardsTheBitsOfAFloatThatWasRead) {
  const Function f(runtime_, "f", [](const Tracer&, const Inputs& in) {
    const auto value = in[0].Item<float>();
    return in[1] + (std::isnan(value) ? 1 : (std::signbit(value) ? 2 : 3));
  });
  const std::vector<float> values = {NAN, -0.0F, 0.0F};
  for (const float value : values) f({Vector({value}), Vector({0})});
  Save(f, path_);
  const Model model(runtime_, path_);
  for (int i = 0; i < 3; ++i) {
    EXPECT_THAT(First(model({Vector({values[i]}), Vector({0})})),
                ElementsAre(i + 1));
  }
}

TEST_F(FilesTest, ChoosesAVariantByItsContexts) {
  const Function f(runtime_, "f", [](const Tracer&, const Inputs& in) {
    return Matmul(in[0], in[0]);
  });
  const Array x = Array::Of<float>({3}, {1, 1});
  f({x}, {Context::Autocast(kBF16)});
  f({x});
  Save(f, path_);
  const Model model(runtime_, path_);
  EXPECT_THAT(First(model({x})), ElementsAre(9));
  EXPECT_EQ(model({x, {"contexts", "autocast(bf16)"}})[0].dl().dtype.code,
            kDLBfloat);
}

TEST_F(FilesTest, RunsOnAnotherDevice) {
  const Weight weight("w", Vector({2}));
  const Function f = Branching(runtime_, weight);
  for (const Array& x : {Vector({1}), Vector({1, 2}), Vector({-1, -2})}) f({x});
  Save(f, path_);

  const std::unique_ptr<CudaBackend> backend = MakeCudaBackend();
  const Runtime runtime(c_api::NewRuntime(backend->runtime()));
  const DLDevice gpu = {kDLCUDA, 0};
  const Array x = Vector({-1, -2, -3});
  EXPECT_THAT(First(Model(runtime, path_, {&gpu, true})({x})),
              ElementsAre(-102, -104, -106));
  EXPECT_THAT(x.ToVector<float>(), ElementsAre(0, -1, -2));

  const auto move_to = [&](DLDevice device, const Array& array) {
    return Function(runtime, "move", [=](const Tracer&, const Inputs& in) {
      return in[0].To(device);
    })({array})[0];
  };
  const Model model(runtime, path_, {&gpu});
  const Array y = model({move_to(gpu, Vector({1, 2, 3}))})[0];
  EXPECT_EQ(y.dl().device.device_type, kDLCUDA);
  EXPECT_THAT(move_to(kCpu, y).ToVector<float>(), ElementsAre(2, 4, 6));
  EXPECT_THAT([&] { model({x}); }, Fails("expected f32[s0] cuda:0"));

  // And back, with a weight that is on the GPU when it is saved.
  const Weight remote("w", y);
  const Function g = Branching(runtime, remote);
  g({move_to(gpu, Vector({1, 1, 1}))});
  Save(g, path_);
  EXPECT_THAT(First(Model(runtime_, path_, {&kCpu})({Vector({3, 2, 1})})),
              ElementsAre(6, 8, 6));
}

TEST_F(FilesTest, ManyThreadsShareOneCompile) {
  const Model model = SaveAndLoad(
      "graph { input %x: f32[1] input %w: f32[1] %y = mul(%x, %w) return %y }",
      {{1, Vector({3})}});
  {
    std::vector<std::jthread> threads;
    threads.reserve(8);
    for (int i = 0; i < 8; ++i) {
      threads.emplace_back([&, x = static_cast<float>(i)] {
        EXPECT_THAT(First(model({Vector({x})})), ElementsAre(3 * x));
      });
    }
  }
  EXPECT_EQ(runtime_.stats().graphs_compiled, 1);
}

TEST_F(FilesTest, HoldsWeightsOver2GB) {
  constexpr int64_t kCount = (int64_t{1} << 29) + 5;
  void* memory = mmap(nullptr, kCount * 4, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  int64_t shape[] = {kCount};
  int64_t strides[] = {1};
  const Array large({memory, kCpu, 1, kF32, shape, strides, 0});
  large.data<float>()[kCount - 1] = 7;
  Save(runtime_, Build(R"(graph {
         input %i: i64[2]
         input %large: f32[536870917]
         input %after: f32[1]
         %picked = gather(%large, [%i])
         %y = add(%picked, %after)
         return %y })"),
       path_, {{1, large}, {2, Vector({1})}});
  munmap(memory, kCount * 4);
  EXPECT_GT(std::filesystem::file_size(path_), uint64_t{1} << 31);

  const auto resident_pages = [] {
    int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages;
  };
  const int64_t before = resident_pages();
  const Model model(runtime_, path_);
  EXPECT_THAT(First(model({Array::Of<int64_t>({0, kCount - 1}, {2})})),
              ElementsAre(1, 8));
  EXPECT_LT(resident_pages() - before, kCount * 4 / 4096 / 10);
}

TEST_F(FilesTest, AFailedSaveLeavesTheOldFile) {
  constexpr const char* kText =
      "graph { input %w: f32[9000] %y = neg(%w) return %y }";
  WriteFile(path_, "old");
  EXPECT_THAT([&] { SaveAndLoad(kText, {{0, Vector({1})}}); },
              Fails("'w' is not f32[9000]"));
  EXPECT_THAT(
      [&] {
        SaveAndLoad(R"(graph {
          input %x: f32[1]
          %y: f32[1] = host_call(0, [%x], "shuffle") at "model.py":4
          %z: f32[1] = host_call(1, [%y], "sort") at "model.py":5
          return %z })");
      },
      Fails("shuffle at model.py:4", "sort at model.py:5"));

  // As when the disk fills.
  rlimit usual = {};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small = {4096, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  std::string message;
  try {
    SaveAndLoad(kText, {{0, Vector(std::vector(9000, 1.0F))}});
  } catch (const Error& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_THAT(message, HasSubstr("cannot write " + path_));
  EXPECT_EQ(ReadFile(path_), "old");
  EXPECT_EQ(scratch_.FileCount(), 1);
}

TEST_F(FilesTest, RefusesANewerVersion) {
  SaveAndLoad("graph { input %x: f32[1] return %x }");
  std::string bytes = ReadFile(path_);
  const std::string key = R"("sirocco.version":")";
  bytes[bytes.find(key) + key.size()] = '9';
  WriteFile(path_, bytes);
  EXPECT_THAT([&] { Model(runtime_, path_); },
              Fails("version 9 of the format", "a newer Sirocco"));
}

TEST_F(FilesTest, RefusesEveryTruncationAndEveryChangeOfTheProgram) {
  SaveAndLoad(kLinear, {{1, Array::Of<float>({1, 2, 3, 4}, {2, 2})}});
  const std::string whole = ReadFile(path_);
  const size_t program_bytes =
      ReadSafetensors(path_)["sirocco.program"].shape()[0];
  const size_t start = 8 + *reinterpret_cast<const uint64_t*>(whole.data());
  const auto load = [&] { Model(runtime_, path_); };
  for (size_t size = 0; size < whole.size(); size += 3) {
    WriteFile(path_, whole.substr(0, size));
    ASSERT_THAT(load, Fails(path_, size > 8 ? "truncated" : "does not start"));
  }
  for (size_t place = start; place < start + program_bytes; place += 3) {
    std::string bytes = whole;
    bytes[place] ^= 1;
    WriteFile(path_, bytes);
    ASSERT_THAT(load, Fails(path_, "corrupted"));
  }
}

TEST_F(FilesTest, SafetensorsRoundTrip) {
  const Array base = Vector({0, 1, 2, 3, 4, 5});
  WriteSafetensors(path_, {{"bytes", Array::Of<uint8_t>({1, 2, 3}, {3})},
                           {"flipped \"é\"", View(base, {3, 2}, {-1, 3}, 2)},
                           {"scalar", Array::Of<int64_t>({-4}, {})},
                           {"empty", Array::Of<float>({}, {0, 5})}});
  const NamedArrays read = ReadSafetensors(path_);
  EXPECT_THAT(read["bytes"].ToVector<uint8_t>(), ElementsAre(1, 2, 3));
  EXPECT_THAT(read["flipped \"é\""].ToVector<float>(),
              ElementsAre(2, 5, 1, 4, 0, 3));
  EXPECT_THAT(read["scalar"].ToVector<int64_t>(), ElementsAre(-4));
  EXPECT_EQ(read["empty"].shape()[1], 5);
  EXPECT_THAT([&] { Model(runtime_, path_); }, Fails(path_, "no Sirocco"));
  EXPECT_THAT([&] { WriteSafetensors(path_, {{"a", base}, {"a", base}}); },
              Fails("'a'", "taken"));
}

TEST_F(FilesTest, ReadsAHeaderThatIsPaddedInFront) {
  WriteFile(path_, WithHeader(R"(
    {"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}} )",
                              "\1\2"));
  EXPECT_THAT(ReadSafetensors(path_)["a"].ToVector<uint8_t>(),
              ElementsAre(1, 2));
}

TEST_F(FilesTest, RefusesMalformedSafetensors) {
  const auto entry = [](const char* dtype, const char* shape,
                        const char* span) {
    return absl::StrCat(R"({"a":{"dtype":")", dtype, R"(","shape":[)", shape,
                        R"(],"data_offsets":[)", span, "]}}");
  };
  const std::pair<std::string, const char*> cases[] = {
      {"{]", "not valid JSON"},
      {R"({"a":)" + std::string(100000, '['), "not valid JSON"},
      {R"({"a":3})", "no dtype"},
      {R"({"__metadata__":{"a":1}})", "text to text"},
      {entry("F8_E4M3", "8", "0,8"), "'F8_E4M3'; expected BOOL"},
      {entry("U8", "-8", "0,8"), "'shape' must be"},
      {entry("U8", "1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,8", "0,8"), "at most 16"},
      {entry("U8", "4294967296,4294967296", "0,0"), "too many elements"},
      {entry("F32", "8", "0,8"), "must span 32 bytes"},
      {entry("U8", "8", "8,16"), "truncated"},
      {entry("U8", "4", "4,8"), "does not start where"},
      {entry("U8", "4", "0,4"), "4 bytes follow"}};
  for (const auto& [header, problem] : cases) {
    WriteFile(path_, WithHeader(header, "12345678"));
    EXPECT_THAT([&] { ReadSafetensors(path_); }, Fails(path_, problem));
  }
  EXPECT_THAT([&] { ReadSafetensors(scratch_ / "absent"); },
              Fails("absent", "No such file"));
  EXPECT_THAT([&] { ReadSafetensors(scratch_ / ""); },
              Fails("cannot read", "not a regular file"));
}

}  // namespace
}  // namespace sirocco::api
