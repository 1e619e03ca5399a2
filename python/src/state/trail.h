// How each object was reached, for naming it.
#pragma once

#include <string>
#include <vector>

#include "python/src/state/objects.h"

namespace sirocco::python {

class Trail {
 public:
  struct Step {
    int from = -1;  // An earlier step. Without one, `key` is a root's name.
    Access access = Access::kField;
    int index = 0;
    nb::object key;  // A scalar or null, so that it keeps nothing alive.
  };

  static Step StepTo(int from, Access access, int index, PyObject* key);

  void Add(Step step);
  const Step& operator[](int at) const { return steps_[at]; }
  // Such as "self.fc.weight" or "kwargs['cache'].layers[0]".
  std::string Path(const Step& step) const;
  std::string Path(int at) const { return Path(steps_[at]); }
  // Stands for the path, and is cheaper.
  size_t Hash(const Step& step) const;

 private:
  bool IsAttributes(int at) const;
  bool IsLayerTable(int at) const;

  std::vector<Step> steps_;
  std::vector<size_t> hashes_;
};

// A short description of a value that runs none of its code.
std::string Summary(PyObject* value);

}  // namespace sirocco::python
