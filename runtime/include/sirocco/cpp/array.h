// Tensors in memory: a function's arguments, outputs and weights.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "sirocco/cpp/error.h"

namespace sirocco {
inline namespace api {

template <typename T>
  requires std::is_arithmetic_v<T>
inline constexpr DLDataType kDTypeOf = {std::is_same_v<T, bool>       ? kDLBool
                                        : std::is_floating_point_v<T> ? kDLFloat
                                        : std::is_signed_v<T>         ? kDLInt
                                                                      : kDLUInt,
                                        8 * sizeof(T), 1};
inline constexpr DLDataType kBool = kDTypeOf<bool>;
inline constexpr DLDataType kI32 = kDTypeOf<int32_t>;
inline constexpr DLDataType kI64 = kDTypeOf<int64_t>;
inline constexpr DLDataType kF16 = {kDLFloat, 16, 1};
inline constexpr DLDataType kBF16 = {kDLBfloat, 16, 1};
inline constexpr DLDataType kF32 = kDTypeOf<float>;
inline constexpr DLDataType kF64 = kDTypeOf<double>;
inline constexpr DLDevice kCpu = {kDLCPU, 0};

namespace detail {

template <typename T>
void RequireDType(DLDataType dtype) {
  if (dtype.code != kDTypeOf<T>.code || dtype.bits != kDTypeOf<T>.bits ||
      dtype.lanes != 1) {
    throw Error("the C++ type is not that of the tensor's elements");
  }
}

}  // namespace detail

// Copies share the elements.
class Array {
 public:
  // Holds on to `owner`, which may be null. Without it, the elements, shape and
  // strides must outlive the array.
  explicit Array(const DLTensor& tensor, std::shared_ptr<void> owner = nullptr)
      : tensor_(tensor), owner_(std::move(owner)) {}

  // A row-major array in CPU memory.
  template <typename T>
  static Array Of(std::vector<T> elements, std::vector<int64_t> shape) {
    struct Parts {
      std::vector<T> elements;
      std::vector<int64_t> shape;
      std::vector<int64_t> strides;
    };
    std::vector<int64_t> strides(shape.size());
    int64_t count = 1;
    for (size_t axis = shape.size(); axis-- > 0;) {
      strides[axis] = std::exchange(count, count * shape[axis]);
    }
    if (count != std::ssize(elements)) {
      throw Error("the shape holds " + std::to_string(count) +
                  " elements; got " + std::to_string(elements.size()));
    }
    const auto parts = std::make_shared<Parts>(
        Parts{std::move(elements), std::move(shape), std::move(strides)});
    return Array({parts->elements.data(), kCpu,
                  static_cast<int32_t>(parts->shape.size()), kDTypeOf<T>,
                  parts->shape.data(), parts->strides.data(), 0},
                 parts);
  }

  const DLTensor& dl() const { return tensor_; }
  std::span<const int64_t> shape() const {
    return {tensor_.shape, static_cast<size_t>(tensor_.ndim)};
  }
  // The first element.
  template <typename T>
  T* data() const {
    detail::RequireDType<T>(tensor_.dtype);
    return reinterpret_cast<T*>(address());
  }
  // The elements in row-major order, whatever the strides.
  template <typename T>
  std::vector<T> ToVector() const {
    const DLDeviceType device = tensor_.device.device_type;
    if (device != kDLCPU && device != kDLCUDAHost) {
      throw Error("the array is not in CPU memory");
    }
    std::vector<T> elements;
    Collect(data<T>(), 0, elements);
    return elements;
  }

  // Whether `view` starts among this array's elements.
  bool Spans(const Array& view) const {
    uintptr_t low = address();
    uintptr_t high = low;
    for (int axis = 0; axis < tensor_.ndim; ++axis) {
      const int64_t reach = (tensor_.shape[axis] - 1) * tensor_.strides[axis];
      (reach < 0 ? low : high) += reach * (tensor_.dtype.bits / 8);
    }
    return low <= view.address() && view.address() <= high;
  }

 private:
  uintptr_t address() const {
    return reinterpret_cast<uintptr_t>(tensor_.data) + tensor_.byte_offset;
  }

  template <typename T>
  void Collect(const T* first, int axis, std::vector<T>& elements) const {
    if (axis == tensor_.ndim) return elements.push_back(*first);
    for (int64_t i = 0; i < tensor_.shape[axis]; ++i) {
      Collect(first + i * tensor_.strides[axis], axis + 1, elements);
    }
  }

  DLTensor tensor_;
  std::shared_ptr<void> owner_;
};

// A layer's parameter. Traced functions read its elements afresh on each call.
// Copies are the same weight.
class Weight {
 public:
  Weight(const std::string& name, Array array)
      : array_(std::make_shared<Array>(std::move(array))) {
    sirocco_weight* weight = nullptr;
    Check(sirocco_weight_new(name.c_str(), &array_->dl(), &weight));
    weight_.reset(weight, sirocco_weight_free);
  }

  const Array& array() const { return *array_; }
  // Not while a call uses the weight.
  void Set(Array array) {
    Check(sirocco_weight_set(weight_.get(), &array.dl()));
    *array_ = std::move(array);
  }
  const sirocco_weight* get() const { return weight_.get(); }

 private:
  std::shared_ptr<Array> array_;
  std::shared_ptr<sirocco_weight> weight_;
};

}  // namespace api
}  // namespace sirocco
