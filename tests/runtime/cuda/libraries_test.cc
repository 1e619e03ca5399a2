// Library calls and their replay, on hand-made schedules.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "runtime/cuda/loaded_kernel.h"
#include "symbolic/status.h"
#include "tests/runtime/cuda/caller.h"

namespace sirocco {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Le;
using testing::Pointwise;
using Values = std::vector<double>;

// Its plan without libraries is empty.
Launch LaunchOf(CudaBackend& backend, CudaCommand command,
                std::vector<int> slots) {
  CudaSchedule schedule;
  schedule.plan = [command = std::move(command)](const CudaLaunchFacts& facts) {
    return facts.use_libraries ? CudaLaunchPlan{{command}} : CudaLaunchPlan{};
  };
  return {.kernel = Unwrap(CudaLoadedKernel::Compile(
              backend.context(), std::move(schedule), "library", false, {})),
          .buffers = std::move(slots)};
}

absl::Status RunAlone(CudaBackend& backend, const CudaCommand& command,
                      const std::vector<GpuTensor>& tensors) {
  std::vector<int> slots;
  std::vector<void*> pointers;
  for (const GpuTensor& tensor : tensors) {
    slots.push_back(static_cast<int>(slots.size()));
    pointers.push_back(tensor.data());
  }
  SIROCCO_ASSIGN_OR_RETURN(
      auto segment,
      backend.device().Prepare({LaunchOf(backend, command, slots)},
                               std::vector<bool>(slots.size())));
  CudaCaller caller(backend);
  SIROCCO_ASSIGN_OR_RETURN(auto call, backend.device().Begin(caller, 0));
  SIROCCO_RETURN_IF_ERROR(call->Run(*segment, pointers));
  return backend.Synchronize();
}

// Row-major, over buffers 0, 1 and 2.
CudaGemm Gemm(DType dtype, int64_t batch, int64_t m, int64_t n, int64_t k) {
  return {.dtype = dtype,
          .result_dtype = dtype,
          .batch = batch,
          .m = m,
          .n = n,
          .k = k,
          .a = {{0}, m * k, k, 1},
          .b = {{1}, k * n, n, 1},
          .result = {{2}, m * n, n, 1}};
}

double Activate(CudaGemm::Activation activation, double x) {
  if (activation == CudaGemm::Activation::kNone) return x;
  if (activation == CudaGemm::Activation::kRelu) return std::max(x, 0.0);
  const double inner = std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x);
  return x / 2 * (1 + std::tanh(inner));
}

Values Product(const CudaGemm& gemm, const std::vector<Values>& buffers) {
  Values result;
  ForEachIndex({gemm.batch, gemm.m, gemm.n}, [&](absl::Span<const int64_t> at) {
    const auto get = [&](const CudaGemm::Matrix& matrix, int64_t i, int64_t j) {
      return buffers[matrix.memory.buffer][at[0] * matrix.batch_stride +
                                           i * matrix.row_stride +
                                           j * matrix.column_stride];
    };
    double sum = gemm.bias ? buffers[gemm.bias->buffer][at[2]] : 0;
    if (gemm.addend) sum += get(*gemm.addend, at[1], at[2]);
    for (int64_t k = 0; k < gemm.k; ++k) {
      sum += get(gemm.a, at[1], k) * get(gemm.b, k, at[2]);
    }
    result.push_back(Activate(gemm.activation, sum));
  });
  return result;
}

class CudaLibrariesTest : public CudaRuntimeTest {
 protected:
  // The bias is buffer 3, and the addend buffer 4.
  void Check(const CudaGemm& gemm, double tolerance = 0,
             std::array<int64_t, 5> offsets = {}) {
    const int64_t results = gemm.batch * gemm.m * gemm.n;
    std::vector<Values> buffers;
    std::vector<GpuTensor> tensors;
    for (int64_t count :
         {gemm.batch * gemm.m * gemm.k, gemm.batch * gemm.k * gemm.n, results,
          gemm.n, results}) {
      const int index = static_cast<int>(buffers.size());
      buffers.push_back(SmallIntegers(count, index));
      tensors.push_back(caller.Make(index < 2 ? gemm.dtype : gemm.result_dtype,
                                    {count}, buffers.back(), offsets[index]));
    }
    ASSERT_EQ(RunAlone(backend, gemm, tensors), absl::OkStatus());
    EXPECT_THAT(caller.Read(tensors[2]),
                Pointwise(DoubleNear(tolerance), Product(gemm, buffers)));
  }
};

TEST_F(CudaLibrariesTest, MultipliesEveryDTypeAndOrientation) {
  for (DType dtype : {DType::kF16, DType::kBF16, DType::kF32, DType::kF64}) {
    for (int transposed = 0; transposed < 4; ++transposed) {
      SCOPED_TRACE(testing::Message() << Name(dtype) << " " << transposed);
      CudaGemm gemm = Gemm(dtype, 1 + transposed, 8, 24, 16);
      if ((transposed & 1) != 0) gemm.a = {{0}, 8 * 16, 1, 8};
      if ((transposed & 2) != 0) gemm.b = {{1}, 0, 1, 16};
      Check(gemm);
    }
  }
}

TEST_F(CudaLibrariesTest, IgnoresTheStrideOfAnAxisOfLengthOne) {
  CudaGemm row = Gemm(DType::kF32, 1, 1, 8, 16);
  row.a.row_stride = row.result.row_stride = 0;
  Check(row);
  CudaGemm column = Gemm(DType::kF32, 1, 8, 1, 16);
  column.b.column_stride = 0;
  Check(column);
}

TEST_F(CudaLibrariesTest, GivesAnF32ResultOfHalfOperands) {
  CudaGemm gemm = Gemm(DType::kBF16, 1, 8, 24, 16);
  gemm.result_dtype = DType::kF32;
  Check(gemm);
}

TEST_F(CudaLibrariesTest, AppliesEpilogues) {
  using enum CudaGemm::Activation;
  for (DType dtype : {DType::kF16, DType::kF32}) {
    for (CudaGemm::Activation activation : {kNone, kRelu, kGeluTanh}) {
      for (int extras = 0; extras < 4; ++extras) {
        CudaGemm gemm = Gemm(dtype, 1, 8, 24, 16);
        gemm.activation = activation;
        if ((extras & 1) != 0) gemm.bias = {3};
        if ((extras & 2) != 0) gemm.addend = {{4}, 8 * 24, 24, 1};
        // cuBLASLt's tanh is approximate.
        Check(gemm, activation == kGeluTanh ? 4e-3 : 0);
      }
    }
  }
}

TEST_F(CudaLibrariesTest, PlansAgainForMisalignedOperands) {
  CudaGemm gemm = Gemm(DType::kF32, 1, 8, 24, 16);
  gemm.bias = {3};
  for (const int by : {0, 2, 1}) Check(gemm, 0, {by, by, by, by});
}

TEST_F(CudaLibrariesTest, TakesABiasThatAloneIsMisaligned) {
  for (const DType dtype : {DType::kF16, DType::kF32}) {
    CudaGemm gemm = Gemm(dtype, 1, 128, 128, 16);
    gemm.bias = {3};
    Check(gemm, 0, {0, 0, 0, 1});
  }
}

TEST_F(CudaLibrariesTest, KeepsEveryBitOfF32UnlessTf32IsAllowed) {
  const double fine = 1 + std::ldexp(1.0, -15);
  CudaGemm gemm = Gemm(DType::kF32, 1, 128, 128, 128);
  const std::vector tensors = {
      caller.Make(DType::kF32, {128, 128}, Values(128 * 128, fine)),
      caller.Make(DType::kF32, {128, 128}, Values(128 * 128, 1)),
      caller.Empty(DType::kF32, {128, 128})};
  for (bool tf32 : {true, false}) {
    gemm.tf32 = tf32;
    ASSERT_EQ(RunAlone(backend, gemm, tensors), absl::OkStatus());
    EXPECT_EQ(caller.Read(tensors[2])[0], tf32 ? 128 : 128 * fine);
  }
}

constexpr int64_t kHeads = 4, kRows = 16, kWidth = 64;

// One batch over buffers 0 to 4, with two heads of keys. The query and result
// have heads inside rows, as a transformer's do.
CudaAttention Attention(bool causal, bool biased) {
  const auto by_row = [](int buffer) -> CudaAttention::Array {
    return {
        {buffer}, {1, kHeads, kRows, kWidth}, {0, kWidth, kHeads * kWidth, 1}};
  };
  const auto by_head = [](int buffer) -> CudaAttention::Array {
    return {{buffer}, {1, 2, kRows, kWidth}, {0, kRows * kWidth, kWidth, 1}};
  };
  CudaAttention attention = {.dtype = DType::kF16,
                             .query = by_row(0),
                             .key = by_head(1),
                             .value = by_head(2),
                             .result = by_row(3),
                             .scale = 0.0625,
                             .causal = causal};
  if (biased) attention.bias = {{4}, {1, 1, kRows, kRows}, {0, 0, kRows, 1}};
  return attention;
}

Values Attend(const CudaAttention& attention, const std::vector<Values>& in) {
  Values result(kRows * kHeads * kWidth);
  ForEachIndex({kRows, kHeads}, [&](absl::Span<const int64_t> at) {
    const int64_t query = (at[0] * kHeads + at[1]) * kWidth;
    double total = 0;
    for (int64_t j = 0; j < (attention.causal ? at[0] + 1 : kRows); ++j) {
      const int64_t key = (at[1] / 2 * kRows + j) * kWidth;
      double score = attention.bias ? in[4][at[0] * kRows + j] : 0;
      for (int64_t d = 0; d < kWidth; ++d) {
        score += attention.scale * in[0][query + d] * in[1][key + d];
      }
      total += std::exp(score);
      for (int64_t d = 0; d < kWidth; ++d) {
        result[query + d] += std::exp(score) * in[2][key + d];
      }
    }
    for (int64_t d = 0; d < kWidth; ++d) result[query + d] /= total;
  });
  return result;
}

TEST_F(CudaLibrariesTest, AttendsDirectlyAndFromAGraph) {
  std::vector<Values> buffers;
  std::vector<GpuTensor> tensors;
  std::vector<void*> pointers;
  for (int i = 0; i < 5; ++i) {
    buffers.push_back(SmallIntegers(kRows * kHeads * kWidth, i));
    tensors.push_back(
        caller.Make(DType::kF16, {kRows, kHeads, kWidth}, buffers[i]));
    pointers.push_back(tensors[i].data());
  }
  for (int form = 0; form < 3; ++form) {
    const CudaAttention attention = Attention(form == 1, form == 2);
    const Launch launch = LaunchOf(backend, attention, {0, 1, 2, 3, 4});
    const auto segment = Unwrap(
        backend.device().Prepare({launch, launch}, std::vector<bool>(5)));
    for (int call = 0; call < 4; ++call) {
      caller.Write(tensors[3], buffers[3]);
      ASSERT_EQ(
          Unwrap(backend.device().Begin(caller, 0))->Run(*segment, pointers),
          absl::OkStatus());
      EXPECT_THAT(caller.Read(tensors[3]),
                  Pointwise(DoubleNear(4e-3), Attend(attention, buffers)));
    }
  }
  SIROCCO_EXPECT_COUNTER(backend, graph_launches, 6);
}

TEST(CudaLibraryRefusalTest, PlansAgainWithoutTheLibrary) {
  for (const CudaDoubleOptions& options :
       {CudaDoubleOptions{.has_cublas_lt = false, .has_cudnn = false},
        CudaDoubleOptions{.libraries_refuse = true},
        CudaDoubleOptions{.libraries_fail = true}}) {
    CudaBackend backend(MakeCudaDouble(options));
    std::vector<GpuTensor> tensors(5);
    for (GpuTensor& tensor : tensors) {
      tensor = CudaCaller(backend).Empty(DType::kF32, {4096});
    }
    for (int repeat = 0; repeat < 2; ++repeat) {
      EXPECT_EQ(RunAlone(backend, Gemm(DType::kF32, 1, 8, 8, 8), tensors),
                absl::OkStatus());
      EXPECT_EQ(RunAlone(backend, Attention(false, false), tensors),
                absl::OkStatus());
    }
    EXPECT_EQ(backend.fake()->counters().gemms_run, 0);
    EXPECT_EQ(backend.fake()->counters().attentions_run, 0);
    // Each is asked once.
    EXPECT_THAT(backend.notes(),
                ElementsAre(HasSubstr("cuBLAS"), HasSubstr("cuDNN")));
  }
}

TEST(CudaLibraryRefusalTest, KeepsFromCudnnWhatItWouldPlanAndGetWrong) {
  CudaBackend backend(MakeCudaDouble());
  CudaAttention attention = Attention(false, false);
  for (auto* array : {&attention.query, &attention.key, &attention.value,
                      &attention.result}) {
    array->shape[0] = 1 << 16;
  }
  const std::vector tensors(4, CudaCaller(backend).Empty(DType::kF16, {8}));
  EXPECT_EQ(RunAlone(backend, attention, tensors), absl::OkStatus());
  attention = Attention(false, false);
  attention.scale = -1;
  EXPECT_EQ(RunAlone(backend, attention, tensors), absl::OkStatus());
  EXPECT_THAT(backend.notes(), ElementsAre(HasSubstr("fewer batches"),
                                           HasSubstr("positive scale")));
}

// Runs attention on a device of its own, which is then dropped.
absl::Status AttendOnce(const std::shared_ptr<CudaDouble>& fake,
                        CudaBackend& backend, CudaCaller& caller,
                        const std::vector<void*>& pointers) {
  const auto device = MakeCudaDevice(fake, {}, 0);
  SIROCCO_ASSIGN_OR_RETURN(
      const auto segment,
      device->Prepare(
          {LaunchOf(backend, Attention(false, false), {0, 0, 0, 1})},
          {false, false}));
  SIROCCO_ASSIGN_OR_RETURN(const auto call, device->Begin(caller, 0));
  return call->Run(*segment, pointers);
}

TEST(CudaLibraryLifetimeTest, ACapturedPlanOutlivesItsDevice) {
  const auto fake = MakeCudaDouble();
  CudaBackend backend(fake);
  CudaCaller caller(backend);
  const Values ones(kRows * kHeads * kWidth, 1);
  const GpuTensor x = caller.Make(DType::kF16, {std::ssize(ones)}, ones);
  const GpuTensor y = caller.Empty(DType::kF16, x.shape);
  const CallersGraph graph(backend, caller, [&] {
    return AttendOnce(fake, backend, caller, {x.data(), y.data()});
  });
  graph.Launch();
  EXPECT_EQ(caller.Read(y), ones);
}

// A double whose attention runs on one stream alone, and so in no capture.
class Uncapturable final : public CudaDouble {
 public:
  struct Plan final : CudnnGraph {
    explicit Plan(Uncapturable& owner) : owner(owner) {}
    int64_t workspace_bytes() const override { return 0; }
    absl::Status Run(absl::Span<void* const> /*operands*/, void* /*workspace*/,
                     void* stream) const override {
      if (stream != owner.only_stream) {
        return absl::InternalError("wrong stream");
      }
      ++owner.runs;
      return absl::OkStatus();
    }
    Uncapturable& owner;
  };

  absl::StatusOr<std::unique_ptr<CudnnGraph>> PlanAttention(
      const CudaAttention& /*attention*/, int /*device_index*/) override {
    return std::make_unique<Plan>(*this);
  }
  absl::StatusOr<std::unique_ptr<CudnnGraph>> PlanConvolution(
      const CudaConvolution& convolution, int device_index) override {
    return inner_->PlanConvolution(convolution, device_index);
  }
  absl::StatusOr<void*> FindSymbol(Library library, const char* name) override {
    return inner_->FindSymbol(library, name);
  }
  absl::StatusOr<std::string> MakeImage(Module module,
                                        const CudaMachine& machine) override {
    return inner_->MakeImage(std::move(module), machine);
  }
  CudaDoubleCounters counters() const override { return inner_->counters(); }
  std::string error() const override { return inner_->error(); }
  void SetMemoryLimit(int64_t bytes) override { inner_->SetMemoryLimit(bytes); }

  void* only_stream = nullptr;
  int runs = 0;

 private:
  std::shared_ptr<CudaDouble> inner_ = MakeCudaDouble();
};

TEST(CudaLibraryRefusalTest, LaunchesOneByOneWhenACaptureFails) {
  const auto fake = std::make_shared<Uncapturable>();
  CudaBackend backend(fake);
  fake->only_stream = backend.stream();
  CudaCaller caller(backend);
  const Launch launch =
      LaunchOf(backend, Attention(false, false), {0, 0, 0, 0});
  const auto segment =
      Unwrap(backend.device().Prepare({launch, launch}, std::vector<bool>(1)));
  for (int call = 0; call < 20; ++call) {
    ASSERT_EQ(
        Unwrap(backend.device().Begin(caller, 0))->Run(*segment, {nullptr}),
        absl::OkStatus());
  }
  EXPECT_EQ(fake->runs, 2 * 20);
  EXPECT_EQ(backend.Synchronize(), absl::OkStatus());
  // It tries three times, and then no more.
  EXPECT_THAT(backend.notes(),
              testing::AllOf(testing::SizeIs(3),
                             testing::Each(HasSubstr("wrong stream"))));
}

// y = x w w w w, with the three products between in the arena.
class CudaLibraryReplayTest : public CudaRuntimeTest {
 protected:
  enum Slot : uint8_t { kX, kW, kY };
  static constexpr int64_t kCount = 8 * 8;

  void SetUp() override {
    const auto step = [&](int from, int to) {
      return LaunchOf(backend, gemm, {from, kW, to});
    };
    segment = Unwrap(backend.device().Prepare(
        {step(kX, 3), step(3, 4), step(4, 5), step(5, kY)},
        {false, false, false, true, true, true}));
  }

  GpuTensor Fresh() {
    return kept.emplace_back(
        caller.Make(DType::kF32, {8, 8}, SmallIntegers(kCount, ++seed)));
  }

  // Gives `x` new values first, so that a stale answer shows.
  void Check(const GpuTensor& x, const GpuTensor& w, const GpuTensor& y) {
    Values expected = SmallIntegers(kCount, ++seed);
    caller.Write(x, expected);
    const auto call =
        Unwrap(backend.device().Begin(caller, 3 * kCount * sizeof(float)));
    auto* arena = static_cast<float*>(call->arena());
    ASSERT_EQ(call->Run(*segment, {x.data(), w.data(), y.data(), arena,
                                   arena + kCount, arena + 2 * kCount}),
              absl::OkStatus());
    const Values weights = caller.Read(w);
    for (int i = 0; i < 4; ++i) expected = Product(gemm, {expected, weights});
    ASSERT_EQ(caller.Read(y), expected);
  }

  const CudaGemm gemm = Gemm(DType::kF32, 1, 8, 8, 8);
  std::unique_ptr<Segment> segment;
  std::vector<GpuTensor> kept;  // So that no address comes back by chance.
  int seed = 0;
};

TEST_F(CudaLibraryReplayTest, GivesEachAlternatingPlacementOneGraph) {
  const GpuTensor x = Fresh(), w = Fresh();
  const std::array outputs = {Fresh(), Fresh()};
  for (int call = 0; call < 20; ++call) Check(x, w, outputs[call % 2]);
  SIROCCO_EXPECT_COUNTER(backend, graph_instantiations, 2);
  SIROCCO_EXPECT_COUNTER(backend, graph_launches, 17);
}

TEST_F(CudaLibraryReplayTest, LeavesOutCallsWhoseOperandsNeverRepeat) {
  const GpuTensor w = Fresh();
  for (int call = 0; call < 30; ++call) Check(Fresh(), w, Fresh());
  SIROCCO_EXPECT_COUNTER(backend, graph_instantiations, 1);
  SIROCCO_EXPECT_COUNTER(backend, graph_launches, 25);
  // The graph in the middle holds the old weights.
  Check(Fresh(), Fresh(), Fresh());
}

TEST_F(CudaLibraryReplayTest, FollowsWeightsThatMove) {
  const GpuTensor x = Fresh(), y = Fresh();
  for (const GpuTensor& w : {Fresh(), Fresh()}) {
    for (int call = 0; call < 5; ++call) Check(x, w, y);
  }
  SIROCCO_EXPECT_COUNTER(backend, graph_instantiations, 2);
}

TEST_F(CudaLibraryReplayTest, StopsRecordingWhenEachPlacementComesOnlyTwice) {
  const GpuTensor x = Fresh(), w = Fresh();
  for (int placement = 0; placement < 100; ++placement) {
    const GpuTensor y = Fresh();
    Check(x, w, y);
    Check(x, w, y);
  }
  SIROCCO_EXPECT_COUNTER(backend, graph_instantiations, Le(9));
}

}  // namespace
}  // namespace sirocco
