#include "tests/support/test_backend.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <list>
#include <map>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "symbolic/status.h"
#include "tests/support/guarded_memory.h"
#include "tests/support/test_host.h"

namespace sirocco {
namespace {

// The memory behind one input or overlap group, for each of the two runs.
struct Storage {
  DeviceId device;
  std::vector<std::byte> expected;
  TestHost::Block* actual = nullptr;
  std::vector<std::pair<int, DType>> members;  // Input and dtype.
};

struct Inputs {
  std::list<std::vector<int64_t>> lists;  // Shapes and strides.
  std::map<int, Storage> storages;
  std::vector<CallArgument> reference;
  std::vector<CallArgument> compiled;
};

void Fill(Storage& storage, const CheckOptions& options,
          std::mt19937_64& random) {
  std::normal_distribution<double> normal;
  const auto [input, dtype] = storage.members[0];
  const int size = ByteSize(dtype);
  for (int64_t i = 0; i < std::ssize(storage.expected) / size; ++i) {
    const int64_t address = i - options.input_offset;
    std::optional<double> value;
    if (options.fill && address >= 0) value = options.fill(input, address);
    if (!value && IsFloat(dtype)) value = normal(random);
    const int64_t whole = dtype == DType::kBool
                              ? static_cast<int64_t>(random() % 2)
                              : static_cast<int64_t>(random() % 17) - 8;
    (value ? Scalar::FromDouble(*value, dtype) : Scalar::FromInt(whole, dtype))
        .Store(&storage.expected[i * size]);
  }
}

absl::Status MakeInputs(const Graph& graph, absl::Span<const int64_t> symbols,
                        const CheckOptions& options, TestHost& host,
                        Inputs& inputs) {
  std::vector<std::pair<Storage*, int64_t>> places;
  for (int i = 0; i < std::ssize(graph.inputs); ++i) {
    const Input& input = graph.inputs[i];
    CallArgument& argument = inputs.reference.emplace_back();
    places.emplace_back();
    if (const auto* integer = std::get_if<Expr>(&input.value)) {
      argument = {false, {}, integer->Evaluate(symbols).value_or(0)};
      continue;
    }
    const TensorType& type = graph.type(std::get<Tensor>(input.value));
    argument.tensor = {nullptr, type.dtype, type.device};
    SIROCCO_ASSIGN_OR_RETURN(auto shape, EvaluateAll(type.shape(), symbols));
    SIROCCO_ASSIGN_OR_RETURN(auto strides,
                             EvaluateAll(type.layout.strides, symbols));
    argument.tensor.shape = inputs.lists.emplace_back(std::move(shape));
    argument.tensor.strides = inputs.lists.emplace_back(std::move(strides));
    Storage& storage =
        inputs
            .storages[input.overlap_group >= 0 ? input.overlap_group : -1 - i];
    // Each member of a group starts one element after the one before.
    const int64_t start = options.input_offset + std::ssize(storage.members) -
                          type.layout.Begin().Evaluate(symbols).value_or(0);
    const int64_t end = start + type.layout.End().Evaluate(symbols).value_or(0);
    storage.device = type.device;
    storage.members.emplace_back(i, type.dtype);
    storage.expected.resize(
        std::max<size_t>(storage.expected.size(), end * ByteSize(type.dtype)));
    places.back() = {&storage, start * ByteSize(type.dtype)};
  }
  std::mt19937_64 random(options.seed);
  for (auto& [key, storage] : inputs.storages) {
    Fill(storage, options, random);
    storage.actual = host.Upload(storage.device, storage.expected);
  }
  inputs.compiled = inputs.reference;
  for (size_t i = 0; i < places.size(); ++i) {
    const auto [storage, start] = places[i];
    if (storage == nullptr) continue;
    inputs.reference[i].tensor.data = storage->expected.data() + start;
    inputs.compiled[i].tensor.data = storage->actual->data + start;
    inputs.compiled[i].tensor.owner = storage->actual;
  }
  return absl::OkStatus();
}

double Epsilon(DType dtype) {
  switch (dtype) {
    case DType::kF16:
      return 0x1p-10;
    case DType::kBF16:
      return 0x1p-7;
    case DType::kF32:
      return 0x1p-23;
    default:
      return 0x1p-52;
  }
}

absl::Status Compare(const Array& actual, const Array& expected,
                     double epsilons) {
  if (actual.dtype != expected.dtype || actual.shape != expected.shape ||
      actual.strides != expected.strides || actual.offset != expected.offset) {
    return absl::DataLossError("the dtype or layout differs");
  }
  double largest = 0;
  ForEachIndex(expected.shape, [&](absl::Span<const int64_t> index) {
    const double value = expected.Get(index).ToDouble();
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  });
  const double tolerance = epsilons * Epsilon(expected.dtype) * largest;
  absl::Status status;
  ForEachIndex(expected.shape, [&](absl::Span<const int64_t> index) {
    const Scalar got = actual.Get(index);
    const Scalar wanted = expected.Get(index);
    const double a = got.ToDouble();
    const double b = wanted.ToDouble();
    const bool is_near =
        IsFloat(got.dtype()) &&
        (std::abs(a - b) <= tolerance || (std::isnan(a) && std::isnan(b)));
    if (got == wanted || is_near || !status.ok()) return;
    status = absl::DataLossError(absl::StrCat(
        "element [", absl::StrJoin(index, ","), "] is ", got.ToString(),
        "; expected ", wanted.ToString(), " within ", tolerance));
  });
  return status;
}

absl::Status CheckCall(TestBackend& backend, const Program& program,
                       absl::Span<const int64_t> symbols,
                       const CheckOptions& options) {
  TestHost host(backend, options.host_call);
  Inputs inputs;
  SIROCCO_RETURN_IF_ERROR(
      MakeInputs(program.graph(), symbols, options, host, inputs));
  const absl::Status ran = program.Run(inputs.compiled, host);
  SIROCCO_RETURN_IF_ERROR(backend.Synchronize());
  SIROCCO_RETURN_IF_ERROR(ran);
  if (host.held_count() != 0)
    return absl::DataLossError("the call leaked a tensor");
  const auto expected =
      Interpret(program.graph(), inputs.reference, options.host_call);
  if (!expected.ok()) {
    return absl::DataLossError(
        absl::StrCat("the call succeeded, but the interpreter says: ",
                     expected.status().message()));
  }
  for (size_t i = 0; i < expected->size(); ++i) {
    SIROCCO_RETURN_IF_ERROR(
        Annotate(Compare(host.Output(i), (*expected)[i], options.epsilons),
                 absl::StrCat("output ", i)));
  }
  for (auto& [key, storage] : inputs.storages) {
    const auto [input, dtype] = storage.members[0];
    const Array wanted{
        .base = storage.expected.data(),
        .dtype = dtype,
        .shape = {std::ssize(storage.expected) / ByteSize(dtype)},
        .strides = {1}};
    Array got = wanted;
    got.storage = host.Download(*storage.actual);
    if (*got.storage == storage.expected) continue;
    got.base = got.storage->data();
    SIROCCO_RETURN_IF_ERROR(Annotate(Compare(got, wanted, options.epsilons),
                                     absl::StrCat("storage of input ", input)));
  }
  return absl::OkStatus();
}

}  // namespace

void* TestBackend::Allocate(DeviceId /*device*/, int64_t bytes) {
  return MapGuarded(bytes, GuardedEnd::kBack, /*alignment=*/64);
}

void TestBackend::Free(DeviceId /*device*/, void* memory, int64_t bytes) {
  EXPECT_TRUE(UnmapGuarded(static_cast<std::byte*>(memory), bytes))
      << "something wrote outside a block of " << bytes << " bytes";
}

void TestBackend::Upload(DeviceId /*device*/, void* to, const void* from,
                         int64_t bytes) {
  std::memcpy(to, from, bytes);
}

void TestBackend::Download(DeviceId /*device*/, void* to, const void* from,
                           int64_t bytes) {
  std::memcpy(to, from, bytes);
}

absl::Status CheckGraph(TestBackend& backend, const Graph& graph,
                        const CheckOptions& options) {
  SIROCCO_ASSIGN_OR_RETURN(const auto program,
                           backend.runtime().Compile(graph));
  std::vector<std::vector<int64_t>> sizes = options.sizes;
  if (sizes.empty()) {
    sizes.emplace_back();
    for (const Expr& symbol : graph.symbols) sizes[0].push_back(symbol.Hint());
  }
  for (const std::vector<int64_t>& symbols : sizes) {
    const absl::Status status = CheckCall(backend, *program, symbols, options);
    if (!absl::IsDataLoss(status)) {
      SIROCCO_RETURN_IF_ERROR(status);
      continue;
    }
    return Annotate(status,
                    absl::StrCat("sizes [", absl::StrJoin(symbols, ","), "]"));
  }
  return absl::OkStatus();
}

}  // namespace sirocco
