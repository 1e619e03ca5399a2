// Words of the command line, and of messages.
#pragma once

#include <charconv>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

namespace sirocco::cli {

// The number that is all of `text`, if a T can hold it.
template <typename T>
std::optional<T> ParseNumber(std::string_view text) {
  T value = 0;
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) {
    return std::nullopt;
  }
  return value;
}

// "a, b", or "nothing".
template <typename Items, typename Name>
std::string ListNames(const Items& items, Name name) {
  std::string text;
  for (const auto& item : items) {
    text += (text.empty() ? "" : ", ") + std::string(std::invoke(name, item));
  }
  return text.empty() ? "nothing" : text;
}

}  // namespace sirocco::cli
