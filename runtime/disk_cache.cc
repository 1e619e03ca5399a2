// An entry's file is a checksum, and then sized strings: the whole key, so that
// keys with one hash are never confused, and the entry's parts.
#include "runtime/disk_cache.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <functional>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "compiler/kernel.h"
#include "runtime/this_library.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

constexpr absl::string_view kSuffix = ".sirocco-kernel";
constexpr int64_t kLargestFile = 64 << 20;
// Trimming lists the whole folder, so it happens only about this many times
// while the limit's worth is written.
constexpr int64_t kTrimsPerLimit = 64;
// A hit renews an entry's age only after this long, so that most write nothing.
constexpr time_t kRenewalSeconds = 3600;

// Unlike Abseil's hash, this one is the same in every process.
uint64_t Hash(absl::string_view bytes) {
  return std::hash<std::string_view>()({bytes.data(), bytes.size()});
}

void AppendNumber(std::string& bytes, uint64_t number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

void AppendSized(std::string& bytes, absl::string_view part) {
  AppendNumber(bytes, part.size());
  absl::StrAppend(&bytes, part);
}

std::optional<uint64_t> TakeNumber(absl::string_view& bytes) {
  uint64_t number = 0;
  if (bytes.size() < sizeof(number)) return std::nullopt;
  std::memcpy(&number, bytes.data(), sizeof(number));
  bytes.remove_prefix(sizeof(number));
  return number;
}

std::string Encode(absl::string_view key, const DiskCache::Entry& entry) {
  std::string body;
  AppendSized(body, key);
  for (const std::string& part : entry) AppendSized(body, part);
  std::string contents;
  AppendNumber(contents, Hash(body));
  return contents + body;
}

absl::StatusOr<DiskCache::Entry> Decode(absl::string_view key,
                                        absl::string_view bytes) {
  absl::Status damaged = absl::DataLossError("it is damaged");
  const std::optional<uint64_t> checksum = TakeNumber(bytes);
  if (checksum != Hash(bytes)) return damaged;
  DiskCache::Entry parts;
  while (!bytes.empty()) {
    const std::optional<uint64_t> size = TakeNumber(bytes);
    if (!size || *size > bytes.size()) return damaged;
    parts.emplace_back(bytes.substr(0, *size));
    bytes.remove_prefix(*size);
  }
  if (parts.empty() || parts.front() != key) {
    return absl::FailedPreconditionError("it holds another kernel");
  }
  parts.erase(parts.begin());
  return parts;
}

absl::Status SystemError(int number = errno) {
  const std::string cause = std::generic_category().message(number);
  return number == ENOENT ? absl::NotFoundError(cause)
                          : absl::UnavailableError(cause);
}

// Entries are run, so only those who could change our code anyway may write
// them.
bool IsTrusted(const struct stat& file) {
  return S_ISREG(file.st_mode) && (file.st_mode & (S_IWGRP | S_IWOTH)) == 0 &&
         (file.st_uid == geteuid() || file.st_uid == 0 ||
          file.st_uid == ThisLibrary::Get().owner);
}

// Gives the folder's mode. One that has to be made is private.
absl::StatusOr<mode_t> EnsureFolder(const std::filesystem::path& folder) {
  struct stat found = {};
  if (stat(folder.c_str(), &found) == 0) return found.st_mode;
  std::error_code ignored;  // mkdir then says what is wrong.
  std::filesystem::create_directories(folder.parent_path(), ignored);
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    return SystemError();
  }
  return S_IRWXU;
}

// Passing the process's limit would raise SIGXFSZ.
bool MayWriteFileOf(size_t bytes) {
  rlimit limit = {};
  return bytes <= kLargestFile && getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
         bytes <= limit.rlim_cur;
}

struct CachedFile {
  std::string path;
  struct stat facts;
};

// Includes what killed writers left, which thus ages and goes like the rest.
absl::StatusOr<std::vector<CachedFile>> List(const std::string& folder) {
  std::vector<CachedFile> files;
  std::error_code error;
  for (std::filesystem::directory_iterator item(folder, error), end;
       !error && item != end; item.increment(error)) {
    CachedFile file = {.path = item->path()};
    if (absl::StrContains(item->path().filename().native(), kSuffix) &&
        lstat(file.path.c_str(), &file.facts) == 0 &&
        S_ISREG(file.facts.st_mode)) {
      files.push_back(std::move(file));
    }
  }
  if (!error || error == std::errc::no_such_file_or_directory) return files;
  return Annotate(SystemError(error.value()), "cannot read " + folder);
}

}  // namespace

DiskCache::DiskCache(const Environment& environment) : log_(environment.log) {
  std::error_code error;
  std::filesystem::path folder =
      std::filesystem::absolute(environment.cache_dir, error);
  if (error) return;
  folder_ = folder.has_filename() ? folder : folder.parent_path();
  const std::string& build_id = ThisLibrary::Get().build_id;
  if (!build_id.empty()) limit_bytes_ = environment.cache_bytes;
  AppendSized(key_, build_id);
}

DiskCache DiskCache::For(absl::string_view facts) const {
  DiskCache narrower = *this;
  AppendSized(narrower.key_, facts);
  return narrower;
}

DiskCache DiskCache::For(const Kernel& kernel, absl::string_view name) const {
  if (!is_on()) return *this;
  std::string facts = absl::StrCat(name, " ", ToString(kernel));
  // The text rounds the hints. A hit is scheduled again, from the exact ones,
  // and that schedule must be the one that the code was made for.
  for (const Expr& symbol : kernel.symbols) {
    absl::StrAppend(&facts, " ", symbol.Hint());
  }
  return For(facts);
}

std::string DiskCache::Path() const {
  return absl::StrCat(folder_, "/", absl::Hex(Hash(key_), absl::kZeroPad16),
                      kSuffix);
}

void DiskCache::Log(absl::string_view what, const absl::Status& cause) const {
  Environment{.log = log_}.Log(
      absl::StrCat(what, " ", Path(), ": ", cause.message()));
}

std::optional<DiskCache::Entry> DiskCache::Load() const {
  if (!is_on()) return std::nullopt;
  absl::StatusOr<Entry> entry = Read();
  if (entry.ok()) return *std::move(entry);
  if (!absl::IsNotFound(entry.status())) Log("cannot use", entry.status());
  return std::nullopt;
}

absl::StatusOr<DiskCache::Entry> DiskCache::Read() const {
  const int file =
      open(Path().c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return SystemError();
  const absl::Cleanup close_file = [&] { close(file); };
  struct stat facts = {};
  if (fstat(file, &facts) != 0) return SystemError();
  if (!IsTrusted(facts)) {
    return absl::PermissionDeniedError("another user could have written it");
  }
  // Whatever is cut off here fails the checksum.
  std::string contents(std::min(facts.st_size, kLargestFile), '\0');
  if (read(file, contents.data(), contents.size()) < 0) return SystemError();
  if (std::time(nullptr) - facts.st_mtime > kRenewalSeconds) {
    futimens(file, nullptr);
  }
  return Decode(key_, contents);
}

void DiskCache::Store(const Entry& entry) const {
  if (!is_on()) return;
  const std::string contents = Encode(key_, entry);
  const absl::Status status = Write(contents);
  if (!status.ok()) return Log("cannot write", status);
  // The hash draws the lot, so processes need share no counter.
  if (Hash(contents) % (limit_bytes_ / kTrimsPerLimit + 1) < contents.size()) {
    Trim(limit_bytes_ - limit_bytes_ / 8).IgnoreError();
  }
}

// There is no fsync: an entry that a power cut tears fails its checksum.
absl::Status DiskCache::Write(absl::string_view contents) const {
  if (!MayWriteFileOf(contents.size())) return SystemError(EFBIG);
  SIROCCO_ASSIGN_OR_RETURN(const mode_t folder_mode, EnsureFolder(folder_));
  const std::string path = Path();
  std::string partial = path + ".XXXXXX";
  const int file = mkostemp(partial.data(), O_CLOEXEC);
  if (file < 0) return SystemError();
  // Those who may read the folder may read its entries.
  fchmod(file, S_IRUSR | S_IWUSR | (folder_mode & (S_IRGRP | S_IROTH)));
  errno = ENOSPC;  // What a short write means.
  const bool written =
      write(file, contents.data(), contents.size()) == std::ssize(contents);
  if (close(file) == 0 && written &&
      rename(partial.c_str(), path.c_str()) == 0) {
    return absl::OkStatus();
  }
  const absl::Status error = SystemError();
  unlink(partial.c_str());
  return error;
}

absl::StatusOr<DiskCache::Usage> DiskCache::Measure() const {
  SIROCCO_ASSIGN_OR_RETURN(const std::vector<CachedFile> files, List(folder_));
  Usage usage;
  for (const CachedFile& file : files) {
    usage.bytes += file.facts.st_size;
    if (!absl::EndsWith(file.path, kSuffix)) continue;
    ++usage.entries;
    if (!IsTrusted(file.facts) || eaccess(file.path.c_str(), R_OK) != 0) {
      ++usage.unusable;
    }
  }
  return usage;
}

absl::Status DiskCache::Trim(int64_t bytes) const {
  SIROCCO_ASSIGN_OR_RETURN(std::vector<CachedFile> files, List(folder_));
  std::ranges::sort(files, std::greater(), [](const CachedFile& file) {
    return std::pair(file.facts.st_mtim.tv_sec, file.facts.st_mtim.tv_nsec);
  });
  absl::Status status;
  for (const CachedFile& file : files) {
    bytes -= std::max<int64_t>(file.facts.st_size, 1);
    if (bytes >= 0 || unlink(file.path.c_str()) == 0 || errno == ENOENT) {
      continue;
    }
    const absl::Status error = SystemError();
    status.Update(Annotate(error, "cannot remove " + file.path));
  }
  return status;
}

}  // namespace sirocco
