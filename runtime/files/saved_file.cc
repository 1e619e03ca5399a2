#include "runtime/files/saved_file.h"

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "runtime/files/byte_layout.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

absl::StatusOr<int> ReadVersion(const Metadata& metadata) {
  const auto text = metadata.find(kVersionKey);
  if (text == metadata.end()) {
    return absl::InvalidArgumentError(
        "it is a safetensors file with no Sirocco program");
  }
  int version = 0;
  if (!absl::SimpleAtoi(text->second, &version) || version < 1) {
    return absl::InvalidArgumentError("its version is not a positive integer");
  }
  if (version <= kFormatVersion) return version;
  return absl::UnimplementedError(
      absl::StrCat("it is in version ", version,
                   " of the format, and this Sirocco reads up to version ",
                   kFormatVersion, "; load it with a newer Sirocco"));
}

absl::Status CheckFits(const SavedWeight& weight, const StoredTensor* storage) {
  const ByteRange range = *BytesReached(weight.layout());
  if (storage != nullptr && weight.byte_offset >= -range.begin &&
      weight.byte_offset <= storage->bytes - range.end) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "weight '", weight.name, "' does not lie inside a tensor of the file"));
}

absl::Status ReadProgram(SavedFile& file) {
  const Metadata& metadata = file.contents.metadata;
  SIROCCO_ASSIGN_OR_RETURN(file.version, ReadVersion(metadata));
  absl::flat_hash_map<absl::string_view, const StoredTensor*> tensors;
  for (const StoredTensor& each : file.contents.tensors) {
    tensors[each.name] = &each;
  }
  const StoredTensor* program = tensors[kProgramTensor];
  if (program == nullptr) {
    return absl::InvalidArgumentError("its program is missing");
  }
  const absl::string_view bytes(program->data, program->bytes);
  const auto checksum = metadata.find(kChecksumKey);
  if (checksum != metadata.end() && checksum->second != Checksum(bytes)) {
    return absl::InvalidArgumentError(
        "it is corrupted: its program does not have its checksum");
  }
  SIROCCO_ASSIGN_OR_RETURN(file.program, DecodeProgram(bytes));
  for (const SavedWeight& weight : file.program.weights) {
    file.storages.push_back(tensors[weight.storage]);
    SIROCCO_RETURN_IF_ERROR(CheckFits(weight, file.storages.back()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SavedFile> SavedFile::Read(const std::string& path) {
  SavedFile file;
  SIROCCO_ASSIGN_OR_RETURN(file.contents, Safetensors::Read(path));
  const absl::Status status = ReadProgram(file);
  if (!status.ok()) return Annotate(status, path);
  return file;
}

TensorRef SavedFile::Weight(int position) const {
  const SavedWeight& weight = program.weights[position];
  TensorRef tensor = weight.layout();
  tensor.data = storages[position]->data + weight.byte_offset;
  return tensor;
}

}  // namespace sirocco
