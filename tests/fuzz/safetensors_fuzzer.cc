// Safetensors files, and the container of .sir files.
#include "runtime/files/saved_file.h"
#include "tests/fuzz/compile.h"
#include "tests/fuzz/files.h"

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using sirocco::Require;
  const std::string path =
      sirocco::FileHolding({reinterpret_cast<const char*>(data), size});
  const auto contents = sirocco::Safetensors::Read(path);
  sirocco::RequireNoInternalError(contents.status());
  if (!contents.ok()) return 0;
  // The address sanitizer does not know where a mapping ends.
  for (const sirocco::StoredTensor& tensor : contents->tensors) {
    int64_t bytes = ByteSize(tensor.dtype);
    for (const int64_t extent : tensor.shape) bytes *= extent;
    const int64_t start = tensor.data - contents->file.data.get();
    Require(bytes >= 0 && start >= 0 && start + bytes <= contents->file.size,
            "a tensor lies outside the file");
  }
  sirocco::RequireNoInternalError(sirocco::SavedFile::Read(path).status());
  return 0;
}
