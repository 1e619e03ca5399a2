// The arguments of a model's call, as the command line gives them.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "sirocco/c_files.h"
#include "sirocco/cpp/array.h"
#include "tools/cli/io.h"

namespace sirocco::cli {

class Inputs {
 public:
  // Each word is a file or a constant, with or without "NAME=" before it.
  Inputs(const sirocco_model_info& model,
         const std::vector<std::string>& words);
  // Made-up values, at the sizes that the first variant was recorded with.
  static Inputs Examples(const sirocco_model_info& model);

  Owned<sirocco_tensors> Call(const sirocco_model* model) const;

 private:
  struct Input {
    std::string name;  // Empty to go by position.
    std::optional<Array> array;
    sirocco_argument constant = {};  // Without an array.
  };

  void AddWord(const std::string& word);
  void AddFile(const std::string& name, const std::string& path);
  void AddSafetensors(const std::string& name, const std::string& path);
  void AddConstant(const std::string& name, const std::string& text);
  bool IsInputName(const std::string& name) const;

  const sirocco_model_info& model_;
  std::vector<Input> inputs_;
  std::deque<std::string> texts_;  // What constants point to.
};

}  // namespace sirocco::cli
