// The command's files. The path "-" is standard input or output, and problems
// are thrown.
#pragma once

#include <functional>
#include <istream>
#include <memory>
#include <ostream>
#include <string>

#include "sirocco/c_api.h"

namespace sirocco::cli {

// A handle of the C interface, with the function that frees it.
template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// An Error that `read` throws gains the path.
void ReadFrom(const std::string& path,
              const std::function<void(std::istream&)>& read);
void WriteTo(const std::string& path,
             const std::function<void(std::ostream&)>& write);
void WriteText(const std::string& path, const std::string& text);

sirocco_writer WriterTo(std::ostream& stream);

}  // namespace sirocco::cli
