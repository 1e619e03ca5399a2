// The calls that one recording of a traced function stands for.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "symbolic/tensor_ref.h"

namespace sirocco {

// The type of a tensor in memory, with the plainest strides that describe it.
TensorType StaticType(const TensorRef& tensor);

class CallForm {
 public:
  using Parameter = std::variant<TensorType, Expr>;

  // The form is static, unless `previous`, which must resemble the call, is
  // given. Then each size, stride or integer that has ever changed is symbolic,
  // and those that have always been equal share a symbol.
  static absl::StatusOr<std::shared_ptr<const CallForm>> Of(
      absl::Span<const CallArgument> arguments, const CallForm* previous);

  // Whether the call differs at most in sizes, strides and integers.
  bool Resembles(absl::Span<const CallArgument> arguments) const;

  const std::vector<SymbolRange>& symbols() const { return symbols_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  const Signature& signature() const { return signature_; }

 private:
  // What has been seen of one size, stride or integer.
  struct History {
    int64_t last = 0;
    bool has_changed = false;
    int group = 0;  // Shared by those that have always been equal.
  };
  class Maker;

  std::vector<History> histories_;
  std::vector<SymbolRange> symbols_;
  std::vector<Parameter> parameters_;
  Signature signature_;
};

// "argument 0"
std::string ArgumentName(size_t position);

}  // namespace sirocco
