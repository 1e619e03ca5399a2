#include "tools/cli/io.h"

#include <cerrno>
#include <fstream>
#include <iostream>
#include <system_error>

#include "sirocco/cpp/error.h"

namespace sirocco::cli {
namespace {

[[noreturn]] void FailTo(const std::string& action) {
  throw std::system_error(errno, std::generic_category(), "cannot " + action);
}

}  // namespace

void ReadFrom(const std::string& path,
              const std::function<void(std::istream&)>& read) {
  std::ifstream file;
  if (path != "-") file.open(path, std::ios::binary);
  std::istream& stream = path == "-" ? std::cin : file;
  stream.peek();  // A folder opens, and fails only here.
  if (stream.fail()) FailTo("read " + path);
  try {
    read(stream);
  } catch (const Error& error) {
    if (path == "-") throw;
    throw Error(path + ": " + error.what(), error.code());
  }
}

void WriteTo(const std::string& path,
             const std::function<void(std::ostream&)>& write) {
  std::ofstream file;
  if (path != "-") file.open(path, std::ios::binary);
  std::ostream& stream = path == "-" ? std::cout : file;
  if (stream) write(stream);
  if (!stream.flush()) FailTo("write " + path);
}

void WriteText(const std::string& path, const std::string& text) {
  WriteTo(path, [&](std::ostream& stream) { stream << text; });
}

sirocco_writer WriterTo(std::ostream& stream) {
  return {&stream, [](void* context, const char* text, size_t size) {
            static_cast<std::ostream*>(context)->write(text, size);
          }};
}

}  // namespace sirocco::cli
