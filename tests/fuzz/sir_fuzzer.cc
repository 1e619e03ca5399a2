// The program of a .sir file. It is put in a sound container, which would
// otherwise refuse every mutation that changes its length.
#include "runtime/files/argument_matcher.h"
#include "runtime/files/coverage.h"
#include "runtime/files/saved_file.h"
#include "tests/fuzz/compile.h"
#include "tests/fuzz/files.h"

namespace sirocco {
namespace {

void RequireInside(const TensorRef& weight, const StoredTensor& storage) {
  if (std::ranges::count(weight.shape, 0) > 0) return;
  const int64_t width = ByteSize(weight.dtype);
  int64_t first = static_cast<char*>(weight.data) - storage.data;
  int64_t last = first;
  for (size_t axis = 0; axis < weight.shape.size(); ++axis) {
    const int64_t step =
        (weight.shape[axis] - 1) * weight.strides[axis] * width;
    (step < 0 ? first : last) += step;
  }
  Require(first >= 0 && last + width <= storage.bytes,
          "a weight lies outside its storage");
}

void Use(const SavedFile& file) {
  for (int i = 0; i < std::ssize(file.storages); ++i) {
    RequireInside(file.Weight(i), *file.storages[i]);
  }
  const ArgumentMatcher matcher(file.program);
  Require(!Coverage(file.program).empty(), "the file says it covers nothing");
  for (const SavedVariant& variant : file.program.variants) {
    RequireNoInternalError(OutputNames(variant).status());
    RequireNoInternalError(Signature::Of(variant.graph).status());
    Compilation compilation = {.graph = variant.graph};
    RequireNoInternalError(RunPipeline(compilation));
  }
}

}  // namespace
}  // namespace sirocco

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto file = sirocco::SavedFile::Read(sirocco::FileHolding(
      sirocco::SirFileOf({reinterpret_cast<const char*>(data), size})));
  sirocco::RequireNoInternalError(file.status());
  if (file.ok()) sirocco::Use(*file);
  return 0;
}
