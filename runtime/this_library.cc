#include "runtime/this_library.h"

#include <link.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdint>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace sirocco {
namespace {

size_t RoundUp(size_t size, size_t step) {
  return (size + step - 1) / step * step;
}

absl::string_view BuildIdIn(absl::string_view notes, size_t alignment) {
  while (notes.size() >= sizeof(Elf64_Nhdr)) {
    const auto& note = *reinterpret_cast<const Elf64_Nhdr*>(notes.data());
    const size_t start = RoundUp(sizeof(note) + note.n_namesz, alignment);
    const size_t end = RoundUp(start + note.n_descsz, alignment);
    if (end > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID) {
      return notes.substr(start, note.n_descsz);
    }
    notes.remove_prefix(end);
  }
  return {};
}

int DescribeIfOurs(dl_phdr_info* info, size_t /*size*/, void* result) {
  const auto segments = absl::MakeConstSpan(info->dlpi_phdr, info->dlpi_phnum);
  const auto here = reinterpret_cast<uintptr_t>(&DescribeIfOurs);
  if (std::ranges::none_of(segments, [&](const Elf64_Phdr& segment) {
        return here - (info->dlpi_addr + segment.p_vaddr) < segment.p_memsz;
      })) {
    return 0;
  }
  auto& library = *static_cast<ThisLibrary*>(result);
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_NOTE || !library.build_id.empty()) continue;
    library.build_id = std::string(BuildIdIn(
        {reinterpret_cast<const char*>(info->dlpi_addr + segment.p_vaddr),
         segment.p_memsz},
        std::max<size_t>(segment.p_align, 4)));
  }
  struct stat file = {};
  if (stat(info->dlpi_name, &file) == 0) library.owner = file.st_uid;
  return 1;
}

}  // namespace

const ThisLibrary& ThisLibrary::Get() {
  // Never destroyed, since threads may still compile while the process exits.
  static const ThisLibrary* const kLibrary = [] {
    auto* library = new ThisLibrary;
    dl_iterate_phdr(DescribeIfOurs, library);
    return library;
  }();
  return *kLibrary;
}

}  // namespace sirocco
