// What the handles of c_files.h hold.
#pragma once

#include <vector>

#include "sirocco/c_files.h"

namespace sirocco::c_api {

// A subclass owns what the items point to.
class OwnedTensors : public sirocco_tensors {
 public:
  OwnedTensors() : sirocco_tensors{} {}
  OwnedTensors(const OwnedTensors&) = delete;
  OwnedTensors& operator=(const OwnedTensors&) = delete;
  virtual ~OwnedTensors() = default;

  void Add(const char* name, const DLTensor& tensor) {
    items_.push_back({name, tensor});
    items = items_.data();
    count = items_.size();
  }

 private:
  std::vector<sirocco_named_tensor> items_;
};

}  // namespace sirocco::c_api
