// Saving and loading programs, and safetensors files.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sirocco/c_files.h"
#include "sirocco/cpp/function.h"

namespace sirocco {
inline namespace api {

// Arrays in order, each with a name.
class NamedArrays : public std::vector<std::pair<std::string, Array>> {
 public:
  using vector::vector;

  const Array& operator[](size_t position) const { return at(position).second; }
  const Array& operator[](const std::string& name) const {
    for (const auto& [known, array] : *this) {
      if (known == name) return array;
    }
    throw Error("no array has the name '" + name + "'", SIROCCO_NOT_FOUND);
  }
};

// An argument of a model. One with no name goes by position.
struct NamedValue {
  // NOLINTBEGIN(google-explicit-constructor): calls read as {x, {"mask", m}}.
  NamedValue(Array tensor) : value(std::move(tensor)) {}
  NamedValue(int64_t integer) : value(integer) {}
  // NOLINTEND(google-explicit-constructor)
  NamedValue(const char* keyword, Value given)
      : name(keyword), value(std::move(given)) {}
  NamedValue(const char* keyword, std::floating_point auto real)
      : name(keyword),
        constant({.kind = SIROCCO_ARGUMENT_REAL, .real = real}) {}
  NamedValue(const char* keyword, const char* text)
      : name(keyword),
        constant({.kind = SIROCCO_ARGUMENT_TEXT, .text = text}) {}

  const char* name = nullptr;
  Value value = int64_t{0};
  std::optional<sirocco_argument> constant;
};

namespace detail {

// A view of one of `arguments` keeps that argument alive.
inline NamedArrays Adopt(sirocco_tensors* tensors,
                         std::span<const NamedValue> arguments = {}) {
  const std::shared_ptr<sirocco_tensors> all(tensors, sirocco_tensors_free);
  NamedArrays arrays;
  for (const auto& [name, tensor] : std::span(all->items, all->count)) {
    std::vector<Array> viewed;
    for (const NamedValue& argument : arguments) {
      const std::optional<Array>& array = argument.value.array;
      if (array && array->Spans(Array(tensor))) viewed.push_back(*array);
    }
    auto owner = std::make_shared<std::pair<decltype(all), decltype(viewed)>>(
        all, std::move(viewed));
    arrays.emplace_back(name, Array(tensor, std::move(owner)));
  }
  return arrays;
}

inline std::vector<const char*> Pointers(
    const std::vector<std::string>& names) {
  std::vector<const char*> pointers;
  pointers.reserve(names.size());
  for (const std::string& name : names) pointers.push_back(name.c_str());
  return pointers;
}

}  // namespace detail

inline NamedArrays ReadSafetensors(const std::string& path) {
  sirocco_tensors* tensors = nullptr;
  Check(sirocco_safetensors_read(path.c_str(), &tensors));
  return detail::Adopt(tensors);
}

inline void WriteSafetensors(const std::string& path,
                             const NamedArrays& arrays) {
  std::vector<sirocco_named_tensor> tensors;
  for (const auto& [name, array] : arrays) {
    tensors.push_back({name.c_str(), array.dl()});
  }
  Check(
      sirocco_safetensors_write(path.c_str(), tensors.data(), tensors.size()));
}

// Either list may be empty.
struct SaveNames {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

// Saves the variants that the function has now, and says what they cover.
inline std::string Save(const Function& function, const std::string& path,
                        const SaveNames& names = {}) {
  const std::vector<const char*> inputs = detail::Pointers(names.inputs);
  const std::vector<const char*> outputs = detail::Pointers(names.outputs);
  std::string coverage;
  const sirocco_save_options options = {
      inputs.data(),  inputs.size(),  {},
      outputs.data(), outputs.size(), detail::AppendTo(coverage)};
  Check(sirocco_function_save(function.get(), path.c_str(), &options));
  return coverage;
}

// Saves a builder's graph. `weights` fill the inputs at their positions, under
// the names that those have, and the other inputs are the arguments.
inline std::string Save(const Runtime& runtime, const Callable& graph,
                        const std::string& path,
                        const std::map<int32_t, Array>& weights = {},
                        const std::vector<std::string>& output_names = {}) {
  std::vector<sirocco_binding> bindings;
  bindings.reserve(weights.size());
  for (const auto& [input, array] : weights) {
    bindings.push_back({SIROCCO_ROLE_WEIGHT,
                        nullptr,
                        input,
                        {true, 0, array.dl(), {}, 0},
                        {}});
  }
  const sirocco_variant variant = {nullptr, graph.get(), bindings.data(),
                                   bindings.size(), nullptr};
  const std::vector<const char*> outputs = detail::Pointers(output_names);
  std::string coverage;
  const sirocco_save_options options = {nullptr,
                                        0,
                                        {},
                                        outputs.data(),
                                        outputs.size(),
                                        detail::AppendTo(coverage)};
  Check(sirocco_save(runtime.get(), path.c_str(), &variant, 1, &options));
  return coverage;
}

// A loaded file. Copies are the same model, which many threads may call at
// once.
class Model {
 public:
  Model(const Runtime& runtime, const std::string& path,
        const sirocco_load_options& options = {}) {
    sirocco_model* model = nullptr;
    Check(sirocco_load(runtime.get(), path.c_str(), &options, &model));
    model_.reset(model, sirocco_model_free);
  }

  // See sirocco_model_call.
  NamedArrays operator()(const std::vector<NamedValue>& arguments) const {
    std::vector<sirocco_model_argument> raw(arguments.size());
    for (size_t i = 0; i < raw.size(); ++i) {
      const auto& [name, value, constant] = arguments[i];
      raw[i].name = name;
      raw[i].value.is_tensor = value.array.has_value();
      raw[i].value.integer = value.integer;
      if (value.array) raw[i].value.tensor = value.array->dl();
      if (constant) raw[i].constant = &*constant;
    }
    sirocco_tensors* outputs = nullptr;
    Check(sirocco_model_call(get(), raw.data(), raw.size(), &outputs, nullptr));
    return detail::Adopt(outputs, arguments);
  }

  sirocco_model* get() const { return model_.get(); }
  const sirocco_model_info& info() const {
    return *sirocco_model_describe(get());
  }

 private:
  std::shared_ptr<sirocco_model> model_;
};

}  // namespace api
}  // namespace sirocco
