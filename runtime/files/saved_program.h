// The program of a .sir file, in memory. program.proto explains its fields.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "symbolic/tensor_ref.h"

namespace sirocco {

// The newest version of the format, which is the one that is written.
inline constexpr int kFormatVersion = 1;
// Names in the safetensors header.
inline constexpr const char* kVersionKey = "sirocco.version";
inline constexpr const char* kChecksumKey = "sirocco.crc32";
inline constexpr const char* kProgramTensor = "sirocco.program";

inline constexpr int kMaxResultDepth = 32;

struct SavedWeight {
  // With no data or device.
  TensorRef layout() const {
    return {.dtype = dtype, .shape = shape, .strides = strides};
  }

  std::string name;
  std::string storage;
  int64_t byte_offset = 0;
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
};

struct SavedArgument {
  bool is_constant() const { return input < 0; }

  std::string name;
  int input = -1;
  bool is_real = false;
  Argument constant;
};

struct HeldInput {
  int input = 0;
  int weight = -1;  // None for an integer.
  int64_t integer = 0;
};

struct ResultNode {
  // As in program.proto and sirocco_node_kind.
  enum Kind : uint8_t {
    kTensor,
    kNumber,
    kConstant,
    kTuple,
    kList,
    kMap,
    kNamedTuple,
    kObject,
    kRecord,
  };
  Kind kind = kTensor;
  Argument key;
  int output = 0;
  Argument constant;
  std::string type_name;
  std::vector<ResultNode> items;
};

struct SavedVariant {
  Graph graph;
  std::vector<SavedArgument> arguments;
  std::vector<HeldInput> held;
  ResultNode result;
};

struct SavedProgram {
  std::vector<std::string> parameters;
  Keywords defaults;
  std::vector<SavedWeight> weights;
  std::vector<SavedVariant> variants;
};

// The graphs may hold no calls, contexts or host calls.
absl::StatusOr<std::string> EncodeProgram(const SavedProgram& program);
// Trusts nothing. All that is left to check is that weights lie in storages.
absl::StatusOr<SavedProgram> DecodeProgram(absl::string_view bytes);
std::string Checksum(absl::string_view bytes);

// The path to each output in the variant's result, such as "hidden_states.3".
absl::StatusOr<std::vector<std::string>> OutputNames(
    const SavedVariant& variant);

// By tensor: whether it owns storage that the graph writes.
std::vector<bool> WrittenRoots(const Graph& graph);

}  // namespace sirocco
