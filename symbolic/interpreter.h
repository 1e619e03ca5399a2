// Runs statement IR with the op table's plain loops. It is the oracle for
// tests, and never a path for users' work.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "symbolic/graph.h"
#include "symbolic/tensor_ref.h"

namespace sirocco {

// A tensor in CPU memory, whatever device it stands for.
struct Array {
  // Set if the interpreter made the storage.
  std::shared_ptr<std::vector<std::byte>> storage;
  std::byte* base = nullptr;  // The root's first element.
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  int64_t offset = 0;

  // `index` broadcasts: it may be longer than the shape, and is ignored along
  // axes of size 1.
  std::byte* Address(absl::Span<const int64_t> index) const;
  Scalar Get(absl::Span<const int64_t> index) const {
    return Scalar::Load(Address(index), dtype);
  }
  void Set(absl::Span<const int64_t> index, Scalar value) const {
    value.Cast(dtype).Store(Address(index));
  }
};

// Gives `array` the layout of `type`, and zeroed storage if `is_root`.
absl::Status LayOut(const TensorType& type, absl::Span<const int64_t> symbols,
                    bool is_root, Array& array);

// Visits the indices in row-major order.
void ForEachIndex(absl::Span<const int64_t> shape,
                  absl::FunctionRef<void(absl::Span<const int64_t>)> visit);

// Fills `results` for the host call `id`, given its tensor operands.
using ReferenceHostCall =
    std::function<absl::Status(int64_t id, absl::Span<const Array> operands,
                               absl::Span<const Array> results)>;

// Every argument's memory must be readable by the CPU. Writes to inputs happen
// in place. Calls run their bodies, and each statement runs under its contexts.
absl::StatusOr<std::vector<Array>> Interpret(
    const Graph& graph, absl::Span<const CallArgument> arguments,
    const ReferenceHostCall& host_call = nullptr);

}  // namespace sirocco
