// Facts about the shared library, or executable, that this code is part of.
#pragma once

#include <sys/types.h>

#include <string>

namespace sirocco {

struct ThisLibrary {
  static const ThisLibrary& Get();

  std::string build_id;  // The linker's hash of all its code; empty if none.
  uid_t owner = 0;       // Of its file.
};

}  // namespace sirocco
