// Tensors in memory, as a call passes them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "symbolic/dtype.h"
#include "symbolic/graph.h"

namespace sirocco {

// Owns nothing, not even its shape.
struct TensorRef {
  void* data = nullptr;  // The first element.
  DType dtype = DType::kF32;
  DeviceId device;
  absl::Span<const int64_t> shape;
  absl::Span<const int64_t> strides;  // In elements.
  // The host's handle for the tensor whose storage this is, and how many
  // elements after that tensor's first one `data` lies.
  void* owner = nullptr;
  int64_t offset = 0;
};

// A tensor or an integer.
struct CallArgument {
  bool is_tensor = true;
  TensorRef tensor;
  int64_t integer = 0;
};

// A graph's weights, by name.
using ParameterHolder = std::map<std::string, TensorRef>;

// A call's arguments: the parameters from `holder`, and `inputs` for the rest.
absl::StatusOr<std::vector<CallArgument>> WithParameters(
    const Graph& graph, absl::Span<const CallArgument> inputs,
    const ParameterHolder& holder);

// Finds the symbols' values from a call's arguments, and checks the arguments
// against the graph's inputs. Built once per graph; Bind is on every call's
// path, so static inputs cost a few comparisons each and nothing is allocated.
class Signature {
 public:
  // Fails if some symbol stands alone in no input.
  static absl::StatusOr<Signature> Of(const Graph& graph);

  int symbol_count() const;
  // Checks count, kind, dtype, device, rank, sizes, symbol ranges, a GPU's
  // alignment to the element size, and the strides of axes longer than 1 in
  // tensors that have elements. An error names the input, what it got, what was
  // expected, and the origin of the first statement that reads the input.
  absl::Status Bind(absl::Span<const CallArgument> arguments,
                    absl::Span<int64_t> symbols) const;
  // Whether Bind would succeed. It words no error, so a miss is as quick.
  bool Matches(absl::Span<const CallArgument> arguments,
               absl::Span<int64_t> symbols) const;

 private:
  struct Checks;
  std::shared_ptr<const Checks> checks_;
};

// The error gives the requirement's problem, both values and the origin.
absl::Status CheckRequirements(absl::Span<const Requirement> requirements,
                               absl::Span<const int64_t> symbols);

// Fails, naming the expression, where Expr::Evaluate gives nothing.
absl::StatusOr<std::vector<int64_t>> EvaluateAll(
    absl::Span<const Expr> exprs, absl::Span<const int64_t> symbols);

}  // namespace sirocco
