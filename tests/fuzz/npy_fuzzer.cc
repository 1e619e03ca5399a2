#include <algorithm>
#include <optional>
#include <sstream>

#include "tests/fuzz/fuzzer.h"
#include "tools/cli/arrays.h"
#include "tools/cli/npy.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  namespace cli = sirocco::cli;
  std::istringstream input({reinterpret_cast<const char*>(data), size});
  std::optional<sirocco::Array> array;
  try {
    array = cli::ReadNpy(input);
  } catch (const sirocco::Error&) {
    return 0;
  }
  std::stringstream copy;
  cli::WriteNpy(array->dl(), copy);
  const sirocco::Array again = cli::ReadNpy(copy);
  sirocco::Require(
      std::ranges::equal(array->shape(), again.shape()) &&
          cli::RowMajorBytes(array->dl()) == cli::RowMajorBytes(again.dl()),
      "the array changed when it was written and read");
  return 0;
}
