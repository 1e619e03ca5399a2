#include "runtime/files/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <random>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

constexpr size_t kBlockBytes = 1 << 20;

absl::Status SystemError(absl::string_view action, absl::string_view path) {
  const int code = errno;
  return {code == ENOENT ? absl::StatusCode::kNotFound
                         : absl::StatusCode::kUnavailable,
          absl::StrCat("cannot ", action, " ", path, ": ",
                       std::generic_category().message(code))};
}

bool WriteAll(int file, absl::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

// Blocks of zeros, as in an empty cache, become holes.
bool WriteSparsely(int file, absl::string_view bytes) {
  while (!bytes.empty()) {
    const absl::string_view block = bytes.substr(0, kBlockBytes);
    bytes.remove_prefix(block.size());
    const bool is_hole =
        !bytes.empty() && block[0] == 0 &&
        std::memcmp(block.data(), block.data() + 1, block.size() - 1) == 0;
    if (is_hole ? lseek(file, kBlockBytes, SEEK_CUR) < 0
                : !WriteAll(file, block)) {
      return false;
    }
  }
  return true;
}

// A pipe or a device is written to, never replaced.
absl::Status WriteStream(const std::string& path,
                         absl::FunctionRef<absl::Status(AppendBytes)> fill) {
  const int file = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  if (file < 0) return SystemError("write", path);
  const absl::Cleanup closer = [file] { close(file); };
  return fill([&](absl::string_view bytes) {
    return WriteAll(file, bytes) ? absl::OkStatus()
                                 : SystemError("write", path);
  });
}

}  // namespace

absl::StatusOr<MappedFile> MappedFile::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return SystemError("read", path);
  const absl::Cleanup closer = [file] { close(file); };
  struct stat facts = {};
  if (fstat(file, &facts) != 0) return SystemError("read", path);
  if (!S_ISREG(facts.st_mode)) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", path, ": it is not a regular file"));
  }
  const int64_t size = facts.st_size;
  if (size == 0) return MappedFile();
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_NORESERVE, file, 0);
  if (data == MAP_FAILED) return SystemError("map", path);
  return MappedFile{
      {static_cast<char*>(data), [size](char* start) { munmap(start, size); }},
      size};
}

absl::Status ReplaceFile(const std::string& path, Durability durability,
                         absl::FunctionRef<absl::Status(AppendBytes)> fill) {
  struct stat old = {};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) return WriteStream(path, fill);
  // A link keeps pointing at the file.
  std::error_code error;
  const std::filesystem::path target =
      exists ? std::filesystem::canonical(path, error).string() : path;
  const std::filesystem::path draft =
      target.parent_path() /
      absl::StrCat(".sirocco-", absl::Hex(std::random_device()()), ".partial");
  const int file =
      open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file < 0) return SystemError("write", path);
  absl::Cleanup remover = [&] { unlink(draft.c_str()); };
  absl::Cleanup closer = [file] { close(file); };
  if (exists && fchmod(file, old.st_mode & 0777) != 0) {
    return SystemError("write", path);
  }
  SIROCCO_RETURN_IF_ERROR(fill([&](absl::string_view bytes) {
    return WriteSparsely(file, bytes) ? absl::OkStatus()
                                      : SystemError("write", path);
  }));
  if (durability == Durability::kOnDisk && fsync(file) != 0) {
    return SystemError("write", path);
  }
  std::move(closer).Cancel();
  if (close(file) != 0 || rename(draft.c_str(), target.c_str()) != 0) {
    return SystemError("write", path);
  }
  std::move(remover).Cancel();
  return absl::OkStatus();
}

}  // namespace sirocco
