#include "tools/cli/inputs.h"

#include <algorithm>
#include <filesystem>
#include <memory>
#include <span>

#include "tools/cli/arrays.h"
#include "tools/cli/elements.h"
#include "tools/cli/npy.h"
#include "tools/cli/words.h"

namespace sirocco::cli {
namespace {

bool Exists(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(path, error);
}

std::optional<sirocco_argument> ParseLiteral(const std::string& text) {
  if (text == "none" || text == "None") return {{SIROCCO_ARGUMENT_NONE}};
  const bool is_true = text == "true" || text == "True";
  if (is_true || text == "false" || text == "False") {
    return {{.kind = SIROCCO_ARGUMENT_BOOL, .flag = is_true}};
  }
  if (const auto integer = ParseNumber<int64_t>(text)) {
    return {{.kind = SIROCCO_ARGUMENT_SIZE, .size = {*integer, 0}}};
  }
  if (const auto real = ParseNumber<double>(text)) {
    return {{.kind = SIROCCO_ARGUMENT_REAL, .real = *real}};
  }
  return std::nullopt;
}

bool LooksLikePath(const std::string& text) {
  return text == "-" || text.find_first_of("/.") != std::string::npos ||
         Exists(text);
}

// Floats spread from -1 to 1. Other dtypes hold 1, which masks nothing out.
Array ExampleOf(const sirocco_port& port) {
  std::vector<int64_t> shape;
  for (const sirocco_extent& size : std::span(port.shape, port.rank)) {
    shape.push_back(size.example);
  }
  const int64_t width = port.dtype.bits / 8;
  std::vector<char> bytes(ElementCount(shape) * width);
  for (int64_t i = 0; i * width < std::ssize(bytes); ++i) {
    const double real = static_cast<double>(i * 37 % 128) / 64 - 63.0 / 64;
    StoreElement(IsFloat(port.dtype) ? real : 1, port.dtype, &bytes[i * width]);
  }
  return MakeArray(port.dtype, std::move(shape), std::move(bytes));
}

}  // namespace

Inputs::Inputs(const sirocco_model_info& model,
               const std::vector<std::string>& words)
    : model_(model) {
  for (const std::string& word : words) AddWord(word);
}

Inputs Inputs::Examples(const sirocco_model_info& model) {
  Inputs examples(model, {});
  const sirocco_variant_info& variant = model.variants[0];
  for (const auto& port : std::span(variant.inputs, variant.input_count)) {
    if (port.is_tensor) {
      examples.inputs_.push_back({port.name, ExampleOf(port)});
    } else {
      examples.AddConstant(port.name, std::to_string(port.integer.example));
    }
  }
  return examples;
}

void Inputs::AddWord(const std::string& word) {
  const size_t equals = word.find('=');
  const bool is_named = equals != std::string::npos && !Exists(word);
  const std::string name = is_named ? word.substr(0, equals) : "";
  const std::string value = is_named ? word.substr(equals + 1) : word;
  if (ParseLiteral(value) || (is_named && !LooksLikePath(value))) {
    return AddConstant(name, value);
  }
  AddFile(name, value);
}

void Inputs::AddConstant(const std::string& name, const std::string& text) {
  const sirocco_argument as_text = {.kind = SIROCCO_ARGUMENT_TEXT,
                                    .text = texts_.emplace_back(text).c_str()};
  inputs_.push_back(
      {.name = name, .constant = ParseLiteral(text).value_or(as_text)});
}

void Inputs::AddFile(const std::string& name, const std::string& path) {
  if (path.ends_with(".safetensors")) return AddSafetensors(name, path);
  ReadFrom(path, [&](std::istream& stream) {
    if (!path.ends_with(".npy") &&
        stream.peek() != static_cast<uint8_t>(kNpyMagic[0])) {
      throw Error(
          "expected a .npy file, as numpy.save writes, or a name that ends in "
          ".safetensors");
    }
    inputs_.push_back({name, ReadNpy(stream)});
  });
}

void Inputs::AddSafetensors(const std::string& name, const std::string& path) {
  sirocco_tensors* file = nullptr;
  Check(sirocco_safetensors_read(path.c_str(), &file));
  const std::shared_ptr<sirocco_tensors> owner(file, sirocco_tensors_free);
  const std::span tensors(file->items, file->count);
  const auto add = [&](const std::string& as,
                       const sirocco_named_tensor& item) {
    inputs_.push_back({as, Array(item.tensor, owner)});
  };
  const auto is_input = [&](const auto& item) {
    return IsInputName(item.name);
  };
  const auto named =
      std::ranges::find(tensors, name, &sirocco_named_tensor::name);
  if (!name.empty() && named != tensors.end()) return add(name, *named);
  if (name.empty() && std::ranges::all_of(tensors, is_input)) {
    for (const sirocco_named_tensor& item : tensors) add(item.name, item);
    return;
  }
  if (tensors.size() == 1) return add(name, tensors[0]);
  // Writers order a file's tensors as they like, so that order means nothing.
  throw Error(
      path + " holds " + ListNames(tensors, &sirocco_named_tensor::name) +
      ", but the model takes " +
      ListNames(std::span(model_.input_names, model_.input_count),
                std::identity()) +
      "; give each tensor the name of an input, or pick one with NAME=" + path);
}

bool Inputs::IsInputName(const std::string& name) const {
  const std::span names(model_.input_names, model_.input_count);
  return std::ranges::find(names, name) != names.end();
}

Owned<sirocco_tensors> Inputs::Call(const sirocco_model* model) const {
  std::vector<sirocco_model_argument> arguments;
  arguments.reserve(inputs_.size());
  for (const Input& input : inputs_) {
    sirocco_model_argument& argument = arguments.emplace_back();
    if (!input.name.empty()) argument.name = input.name.c_str();
    if (input.array) {
      argument.value = {.is_tensor = true, .tensor = input.array->dl()};
    } else {
      argument.constant = &input.constant;
    }
  }
  sirocco_tensors* outputs = nullptr;
  Check(sirocco_model_call(model, arguments.data(), arguments.size(), &outputs,
                           nullptr));
  return {outputs, sirocco_tensors_free};
}

}  // namespace sirocco::cli
