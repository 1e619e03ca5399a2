// Matches a call's arguments, by name, to those of a file's variants.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "runtime/files/saved_program.h"

namespace sirocco {

struct NamedArgument {
  std::optional<absl::string_view> name;  // None to go by position.
  CallArgument value;
  // Passed instead. An integer goes in `value`.
  std::optional<Argument> constant;
};

enum class Matching : uint8_t {
  kExact,
  // A constant that all variants share may be left out, and an integer serves
  // for a bool.
  kLoose,
};

class ArgumentMatcher {
 public:
  // One call's arguments.
  struct Given {
    Matching matching = Matching::kExact;
    absl::InlinedVector<const NamedArgument*, 16> by_name;
    int unusual = 0;  // How many differ from their defaults.
  };

  // The program must outlive the matcher.
  explicit ArgumentMatcher(const SavedProgram& program);

  // What a call passes by position.
  const std::vector<std::string>& input_names() const { return input_names_; }

  // `given` points into `arguments`.
  absl::Status Sort(absl::Span<const NamedArgument> arguments,
                    Given& given) const;
  // Sets those of the variant's inputs that arguments fill, and keeps each real
  // at its input's position in `reals`. On a miss sets `why`, unless it is
  // null.
  bool Fill(size_t variant, const Given& given, absl::Span<CallArgument> inputs,
            absl::Span<double> reals, std::string* why) const;

 private:
  struct Name {
    std::string text;
    std::optional<NamedArgument> fallback;  // The default.
    bool is_shared = false;  // Every variant has it as the same constant.
  };
  struct Slot {
    const SavedArgument* argument;
    int name;
    std::optional<NamedArgument> constant;
    int twin = -1;  // The name of an earlier argument with the same input.
  };

  int Intern(const std::string& name);
  void FindSharedConstants();
  void ListInputs();
  bool IsUsual(int name, const Given& given) const;
  std::string Unwanted(size_t variant, const Given& given) const;

  const SavedProgram& program_;
  std::vector<Name> names_;
  absl::flat_hash_map<std::string, int> ids_;
  std::vector<std::vector<Slot>> slots_;  // By variant.
  std::vector<std::string> input_names_;
};

}  // namespace sirocco
