#include "runtime/thread_pool.h"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <vector>

#include "absl/strings/strip.h"

namespace sirocco {
namespace {

// "max" does not parse and -1 is not positive: both mean no limit.
int CpusOf(std::istream& quota_file, std::istream& period_file) {
  int64_t quota = 0;
  int64_t period = 0;
  quota_file >> quota;
  period_file >> period;
  if (quota <= 0 || period <= 0) return INT_MAX;
  return std::min<int64_t>((quota + period - 1) / period, INT_MAX);
}

// The tightest limit of this process's version 2 group and its ancestors.
int UnifiedGroupCpus(const std::string& root) {
  std::filesystem::path group;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    absl::string_view name = line;
    if (absl::ConsumePrefix(&name, "0::/")) group = std::string(name);
  }
  int cpus = INT_MAX;
  for (;; group = group.parent_path()) {
    std::ifstream limit(root + "/sys/fs/cgroup/" + group.string() + "/cpu.max");
    cpus = std::min(cpus, CpusOf(limit, limit));
    if (!group.has_relative_path()) return cpus;
  }
}

int LegacyGroupCpus(const std::string& root) {
  std::ifstream quota(root + "/sys/fs/cgroup/cpu/cpu.cfs_quota_us");
  std::ifstream period(root + "/sys/fs/cgroup/cpu/cpu.cfs_period_us");
  return CpusOf(quota, period);
}

// A futex, unlike a condition variable, has no lock that a fork could strand.
void Futex(std::atomic<uint32_t>& word, int operation, uint32_t value) {
  syscall(SYS_futex, &word, operation, value, nullptr, nullptr, 0);
}

}  // namespace

int AffinityCpus() {
  cpu_set_t mask;
  // It fails only on a machine with more CPUs than the mask has bits.
  if (sched_getaffinity(0, sizeof(mask), &mask) != 0) return CPU_SETSIZE;
  return CPU_COUNT(&mask);
}

int CpuQuota(const std::string& root) {
  return std::min(
      {AffinityCpus(), UnifiedGroupCpus(root), LegacyGroupCpus(root)});
}

// A thread joins a job only while it is open, and the caller closes it once its
// own share is done. So the caller never waits for a thread to wake.
struct ThreadPool::State {
  static constexpr uint64_t kOpen = uint64_t{1} << 31;

  void Serve();
  bool TryJoin(uint32_t number);
  void Announce();
  void CloseAndWait();

  pid_t process = getpid();
  std::vector<pthread_t> threads;
  std::atomic<int> next_index = 1;
  std::atomic<bool> stopping = false;

  alignas(64) std::atomic<bool> busy = false;
  std::atomic<int> sleepers = 0;
  alignas(64) std::atomic<uint32_t> announcements = 0;
  // The job's number in the high half; then kOpen, plus the threads in it.
  std::atomic<uint64_t> members = 0;
  const absl::FunctionRef<void(int)>* job = nullptr;
};

void ThreadPool::State::Serve() {
  const int index = next_index++;
  for (uint32_t seen = 0;;) {
    while (!SpinBriefly([&] { return announcements != seen; })) {
      ++sleepers;
      Futex(announcements, FUTEX_WAIT_PRIVATE, seen);
      --sleepers;
    }
    seen = announcements;
    if (stopping) return;
    if (!TryJoin(seen)) continue;
    (*job)(index);
    --members;
  }
}

bool ThreadPool::State::TryJoin(uint32_t number) {
  uint64_t state = members;
  while ((state & kOpen) != 0 && state >> 32 == number) {
    if (members.compare_exchange_weak(state, state + 1)) return true;
  }
  return false;
}

void ThreadPool::State::Announce() {
  ++announcements;
  if (sleepers > 0) Futex(announcements, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void ThreadPool::State::CloseAndWait() {
  members &= ~kOpen;
  SpinUntil([&] { return static_cast<uint32_t>(members) == 0; });
}

ThreadPool::ThreadPool(int threads) : state_(std::make_unique<State>()) {
  // Signals are for the host's own threads.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const auto serve = [](void* state) -> void* {
    static_cast<State*>(state)->Serve();
    return nullptr;
  };
  for (int i = 1; i < threads; ++i) {
    pthread_t thread;
    if (pthread_create(&thread, nullptr, serve, state_.get()) != 0) break;
    state_->threads.push_back(thread);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

ThreadPool::~ThreadPool() {
  if (getpid() != state_->process) return;  // A child has no threads to join.
  state_->stopping = true;
  state_->Announce();
  for (pthread_t thread : state_->threads) pthread_join(thread, nullptr);
}

int ThreadPool::thread_count() const { return state_->threads.size() + 1; }

void ThreadPool::Run(absl::FunctionRef<void(int index)> worker) {
  State& state = *state_;
  if (state.threads.empty() || state.busy.exchange(true)) return worker(0);
  state.job = &worker;
  state.members = uint64_t{state.announcements + 1} << 32 | State::kOpen;
  state.Announce();
  worker(0);
  state.CloseAndWait();
  state.busy = false;
}

}  // namespace sirocco
