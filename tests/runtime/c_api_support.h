// What the tests of the C++ interface share.
#pragma once

#include <cstdint>
#include <vector>

#include "gmock/gmock.h"
#include "sirocco/sirocco.h"

namespace sirocco::api {

inline Array Vector(const std::vector<float>& elements) {
  return Array::Of(elements, {std::ssize(elements)});
}

inline Array Filled(int64_t size, float value = 1) {
  return Array::Of(std::vector(size, value), {size});
}

// Matches a function that throws an Error whose message has all of `parts`.
template <typename... Parts>
auto Fails(const Parts&... parts) {
  return testing::ThrowsMessage<Error>(
      testing::AllOf(testing::HasSubstr(parts)...));
}

}  // namespace sirocco::api
