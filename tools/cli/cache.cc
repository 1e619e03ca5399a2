#include <iomanip>
#include <sstream>

#include "sirocco/c_cache.h"
#include "sirocco/cpp/error.h"
#include "tools/cli/commands.h"
#include "tools/cli/io.h"

namespace sirocco::cli {
namespace {

constexpr int64_t kMegabyte = 1 << 20;

struct CacheState {
  std::string folder;
  sirocco_cache_usage usage = {};
};

CacheState Describe() {
  std::ostringstream folder;
  sirocco_cache_usage usage = {};
  Check(sirocco_cache_describe(WriterTo(folder), &usage));
  if (folder.view().empty()) {
    throw Error("there is no cache folder: set SIROCCO_CACHE_DIR or HOME");
  }
  return {folder.str(), usage};
}

}  // namespace

void ShowCache() {
  const CacheState cache = Describe();
  const sirocco_cache_usage& usage = cache.usage;
  WriteTo("-", [&](std::ostream& out) {
    out << "folder   " << cache.folder << "\nentries  " << usage.entries;
    if (usage.unusable_entries > 0) {
      out << ", of which this user cannot read or trust "
          << usage.unusable_entries;
    }
    out << "\nsize     " << std::fixed << std::setprecision(1)
        << static_cast<double>(usage.bytes) / kMegabyte << " MB\nlimit    "
        << usage.limit_bytes / kMegabyte
        << (usage.limit_bytes > 0 ? " MB\n" : " MB: the cache is off\n");
  });
}

void ShowCacheFolder() { WriteText("-", Describe().folder + "\n"); }

void TrimCache(int64_t megabytes) {
  Check(sirocco_cache_trim(megabytes * kMegabyte));
  ShowCache();
}

}  // namespace sirocco::cli
