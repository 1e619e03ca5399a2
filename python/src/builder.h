// Records a graph from Python objects.
#pragma once

#include <memory>
#include <vector>

#include "python/src/runtime.h"

namespace sirocco::python {

// Holds the lists that converted arguments point to.
using ArgumentStore = std::vector<std::vector<sirocco_argument>>;

class Builder {
 public:
  Builder(nb::handle runtime, const char* name, bool fast_math);

  nb::handle runtime_object() const { return runtime_object_; }
  Runtime& runtime() const { return runtime_; }
  sirocco_builder* handle() const { return handle_.get(); }

  // A tensor is any object whose attribute `id` is a tensor's number. Text is
  // borrowed from `items`.
  sirocco_argument_list ToArguments(nb::handle items,
                                    ArgumentStore& store) const;

 private:
  sirocco_argument ToArgument(nb::handle object, ArgumentStore& store) const;

  nb::object runtime_object_;
  Runtime& runtime_;
  Owned<sirocco_builder, sirocco_builder_free> handle_;
};

void BindBuilder(nb::module_& module);

}  // namespace sirocco::python
