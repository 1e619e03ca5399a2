#include "runtime/disk_cache.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

#include "absl/strings/str_cat.h"
#include "runtime/cpu_device.h"
#include "symbolic/graph_parser.h"
#include "tests/runtime/scratch.h"
#include "tests/support/cpu_backend.h"
#include "tests/support/cuda_backend.h"
#include "tests/support/random_graph.h"

namespace sirocco {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Optional;

class DiskCacheTest : public testing::Test {
 protected:
  fs::path folder() const { return scratch_ / "cache"; }
  DiskCache Open(int64_t bytes = 64 << 20) const {
    return DiskCache({.cache_dir = folder(), .cache_bytes = bytes});
  }
  std::vector<fs::path> Files() const {
    return {fs::directory_iterator(folder()), fs::directory_iterator()};
  }
  // Gives a backend with a runtime that has compiled nothing yet.
  std::unique_ptr<TestBackend> StartCpu(const CpuMachine& machine) const {
    auto backend = MakeCpuBackend(machine, 2);
    backend->runtime() = Runtime([machine, cache = Open()](DeviceId) {
      return MakeCpuDevice(machine, cache);
    });
    return backend;
  }
  std::unique_ptr<TestBackend> StartCuda(
      const CudaDoubleOptions& options = {}) const {
    const std::shared_ptr<CudaDouble> fake = MakeCudaDouble(options);
    auto backend = std::make_unique<CudaBackend>(fake);
    backend->runtime() = Runtime([fake, cache = Open()](DeviceId id) {
      if (id != kCuda0) return MakeCpuDevice(CpuMachine::Detect(), cache);
      return MakeCudaDevice(fake, TestCudaPaths(), 0, nullptr, cache);
    });
    return backend;
  }

  const Scratch scratch_;
};

TEST_F(DiskCacheTest, KeepsEntriesApartByEveryPartOfTheKey) {
  Open().For("a").For("bc").Store({"one", "", std::string(1, '\0')});
  EXPECT_THAT(Open().For("a").For("bc").Load(),
              Optional(ElementsAre("one", "", std::string(1, '\0'))));
  EXPECT_EQ(Open().For("ab").For("c").Load(), std::nullopt);
  EXPECT_EQ(Open().For("a").Load(), std::nullopt);
}

TEST_F(DiskCacheTest, AFileUnderAnotherKeysNameIsAMiss) {
  Open().For("a").Store({"a"});
  const fs::path first = Files()[0];
  fs::rename(first, scratch_ / "a");
  Open().For("b").Store({"b"});
  fs::rename(scratch_ / "a", Files()[0]);
  EXPECT_EQ(Open().For("b").Load(), std::nullopt);
}

TEST_F(DiskCacheTest, AnyDamageIsAMissThatTheNextStoreRepairs) {
  const DiskCache cache = Open().For("key");
  cache.Store({"code"});
  const fs::path file = Files()[0];
  for (size_t at = 0, size = fs::file_size(file); at < size; ++at) {
    fs::resize_file(file, at);
    EXPECT_EQ(cache.Load(), std::nullopt) << at;
    cache.Store({"code"});
    {
      std::fstream stream(file);
      const int byte = stream.seekg(at).get();
      stream.seekp(at).put(static_cast<char>(byte ^ 1));
    }
    EXPECT_EQ(cache.Load(), std::nullopt) << at;
    cache.Store({"code"});
    ASSERT_THAT(cache.Load(), Optional(ElementsAre("code")));
  }
  fs::remove(file);
  ASSERT_EQ(mkfifo(file.c_str(), S_IRWXU), 0);
  EXPECT_EQ(cache.Load(), std::nullopt);
}

TEST_F(DiskCacheTest, IsPrivateUnlessItsFolderWasMadeReadable) {
  const auto mode = [](const fs::path& path) {
    return static_cast<int>(fs::status(path).permissions());
  };
  Open().Store({"code"});
  EXPECT_EQ(mode(folder()), 0700);
  EXPECT_EQ(mode(Files()[0]), 0600);
  fs::permissions(folder(), fs::perms::all);
  Open().Store({"code"});
  EXPECT_EQ(mode(Files()[0]), 0644);
}

TEST_F(DiskCacheTest, DoesNotTrustWhatOthersCouldHaveWritten) {
  Open().Store({"code"});
  fs::permissions(Files()[0], fs::perms::group_write, fs::perm_options::add);
  EXPECT_EQ(Open().Load(), std::nullopt);
  EXPECT_EQ(Open().Measure()->unusable, 1);
}

TEST_F(DiskCacheTest, WorksReadOnlyForAnotherUser) {
  const DiskCache cache = Open();
  fs::create_directory(folder());
  fs::permissions(folder().parent_path(), fs::perms{0755});
  fs::permissions(folder(), fs::perms{0755});
  cache.For("baked").Store({"code"});
  fs::permissions(folder(), fs::perms{0555});
  const auto use = [&] {
    constexpr uid_t kNobody = 65534;
    if (geteuid() == 0 && setuid(kNobody) != 0) return 2;
    cache.For("new").Store({"code"});
    return cache.For("baked").Load() && !cache.For("new").Load() ? 0 : 1;
  };
  EXPECT_EXIT(_exit(use()), testing::ExitedWithCode(0), "");
  fs::permissions(folder(), fs::perms::owner_all);
}

TEST_F(DiskCacheTest, AWriteThatCannotSucceedLeavesNothing) {
  fs::create_directory(folder());
  const auto store_past_the_quota = [&] {
    const rlimit limit = {100, 100};
    setrlimit(RLIMIT_FSIZE, &limit);
    Open().Store({std::string(1000, 'x')});
    return 0;
  };
  EXPECT_EXIT(_exit(store_past_the_quota()), testing::ExitedWithCode(0), "");
  EXPECT_THAT(Files(), IsEmpty());

  Open().Store({"code"});
  const fs::path file = Files()[0];
  fs::remove(file);
  fs::create_directory(file);
  Open().Store({"code"});
  EXPECT_THAT(Files(), ElementsAre(file));
  EXPECT_EQ(Open().Load(), std::nullopt);
}

TEST_F(DiskCacheTest, ALimitOfZeroTurnsItOff) {
  Open(0).Store({"code"});
  EXPECT_FALSE(fs::exists(folder()));
  Open().Store({"code"});
  EXPECT_EQ(Open(0).Load(), std::nullopt);
}

TEST_F(DiskCacheTest, StaysBoundedAndDropsWhatWasUsedLongestAgo) {
  constexpr int64_t kLimit = 1 << 20;
  const DiskCache cache = Open(kLimit);
  const DiskCache::Entry code = {std::string(kLimit / 50, 'x')};
  cache.For("used").Store(code);
  cache.For("unused").Store(code);
  std::ofstream(Files()[0].string() + ".killed") << "half an entry";
  std::ofstream(folder() / "notes.txt") << "not ours";
  for (const fs::path& file : Files()) {
    fs::last_write_time(file,
                        fs::last_write_time(file) - std::chrono::hours(2));
  }
  ASSERT_TRUE(cache.For("used").Load());
  ASSERT_TRUE(cache.Trim(code[0].size() + 1000).ok());
  EXPECT_TRUE(cache.For("used").Load());
  EXPECT_FALSE(cache.For("unused").Load());

  for (int i = 0; i < 200; ++i) {
    cache.For(absl::StrCat(i)).Store(code);
    ASSERT_LE(cache.Measure()->bytes, kLimit);
  }
  EXPECT_GT(cache.Measure()->bytes, kLimit / 2);
  ASSERT_TRUE(cache.Trim(0).ok());
  EXPECT_THAT(Files(), ElementsAre(folder() / "notes.txt"));
}

TEST_F(DiskCacheTest, ReadersNeverSeeHalfOfAWrite) {
  const DiskCache cache = Open();
  const DiskCache::Entry code = {std::string(100000, 'x')};
  cache.Store(code);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 50; ++i) {
        cache.Store(code);
        EXPECT_TRUE(cache.Load() == code);
      }
    });
  }
}

// Compiles and checks the same graphs in two runtimes, one after the other.
template <typename Start>
void ExpectSecondStartIsWarm(Start start, DeviceId device, int graphs) {
  for (const bool warm : {false, true}) {
    const std::unique_ptr<TestBackend> backend = start();
    for (int seed = 0; seed < graphs; ++seed) {
      const RandomGraph random = MakeRandomGraph(seed, device).value();
      EXPECT_EQ(CheckGraph(*backend, random.graph, random.options),
                absl::OkStatus())
          << seed;
    }
    const Stats& stats = backend->runtime().stats();
    EXPECT_EQ(stats.kernels_compiled == 0, warm);
    EXPECT_TRUE(!warm || stats.disk_hits >= graphs);
  }
}

TEST_F(DiskCacheTest, ServesEveryKernelOfAWarmCpu) {
  ExpectSecondStartIsWarm([&] { return StartCpu(CpuMachine::Detect()); },
                          DeviceId(), 40);
}

TEST_F(DiskCacheTest, ServesEveryKernelOfAWarmGpu) {
  ExpectSecondStartIsWarm([&] { return StartCuda(); }, kCuda0, 6);
}

TEST_F(DiskCacheTest, NeverServesOneGpuWithAnothersKernel) {
  const Graph graph = ParseGraph(R"(graph "g" {
    input "x" %0: f32[40] cuda:0
    %1 = neg(%0)
    return %1
  })")
                          .value();
  const auto hits = [&](int sm, int multiprocessors) {
    const auto backend = StartCuda(
        {.sm = sm, .multiprocessors = multiprocessors, .assemble = false});
    EXPECT_EQ(CheckGraph(*backend, graph), absl::OkStatus());
    return backend->runtime().stats().disk_hits.load();
  };
  EXPECT_EQ(hits(90, 132), 0);
  EXPECT_EQ(hits(80, 132), 0);
  EXPECT_EQ(hits(90, 114), 0);
  EXPECT_EQ(hits(90, 132), 1);
}

TEST_F(DiskCacheTest, NeverConfusesKernelsThatDifferInOneWay) {
  const auto hits = [&](absl::string_view type, absl::string_view constant,
                        const CpuMachine& machine) {
    const auto backend = StartCpu(machine);
    const std::string text =
        absl::StrCat("graph \"g\" {\n input \"x\" %0: ", type,
                     "\n %1 = mul(%0, ", constant, ")\n return %1\n}");
    EXPECT_EQ(CheckGraph(*backend, ParseGraph(text).value()), absl::OkStatus());
    return backend->runtime().stats().disk_hits.load();
  };
  const CpuMachine here = CpuMachine::Detect();
  CpuMachine smaller = here;
  smaller.l2_bytes /= 2;
  EXPECT_EQ(hits("f32[40]", "2.0", here), 0);
  EXPECT_EQ(hits("f64[40]", "2.0", here), 0);
  EXPECT_EQ(hits("f32[40] strides[2]", "2.0", here), 0);
  EXPECT_EQ(hits("f32[40]", "2.000001", here), 0);
  EXPECT_EQ(hits("f32[40]", "2.0", smaller), 0);
  EXPECT_EQ(hits("f32[40]", "2.0", CpuMachine()), 0);
  EXPECT_EQ(hits("f32[40]", "2.0", here), 1);
}

}  // namespace
}  // namespace sirocco
