#include "tests/cuda_double/engine.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_format.h"
#include "tests/cuda_double/matrix_unit.h"

namespace sirocco::cuda_double {
namespace {

using hooks::Register;
using hooks::ShuffleMode;

constexpr int kWarpSize = 32;

const char* Describe(AccessKind kind) {
  constexpr std::array kNames = {"a load", "an invariant load", "a store",
                                 "an atomic update"};
  return kNames[static_cast<int>(kind)];
}

// The lane whose value `lane` gets from PTX's shfl.sync.
int SourceLane(ShuffleMode mode, int lane, uint32_t operand, uint32_t clamp) {
  const int step = operand % kWarpSize;
  const int segment = (clamp >> 8) % kWarpSize;
  const int limit = (lane & segment) | (clamp % kWarpSize & ~segment);
  if (mode == ShuffleMode::kUp)
    return lane - step >= limit ? lane - step : lane;
  const int source = mode == ShuffleMode::kDown ? lane + step
                     : mode == ShuffleMode::kButterfly
                         ? lane ^ step
                         : (lane & segment) | (step & ~segment);
  return source <= limit ? source : lane;
}

// One grid. Its blocks run one at a time. Within a block, a thread picked at
// random runs until it ends or has to wait.
class Launch {
 public:
  struct Setting {
    Memory& memory;
    StackPool& stacks;
    std::mt19937_64& random;
    LaunchOrder order;
    int device;
  };

  Launch(const CpuKernel& kernel, const Grid& grid, const Setting& setting)
      : kernel_(kernel),
        grid_(grid),
        setting_(setting),
        shared_(kernel.shared),
        threads_(grid.threads),
        warps_((grid.threads + kWarpSize - 1) / kWarpSize) {}
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch() {
    for (Thread& thread : threads_) ReleaseStack(thread);
  }

  std::optional<Fault> Run();

  // The rest is called by the running thread.
  void* Access(uint64_t address, uint32_t bytes, uint32_t alignment,
               AccessKind kind);
  uint32_t ReadRegister(Register which, uint32_t dimension) const;
  void Barrier(uint32_t site);
  uint32_t Shuffle(uint32_t site, int source, uint32_t members, uint32_t value);
  void MultiplyTiles(uint32_t site, DType dtype,
                     const TileFragments& fragments);
  float TileResult(uint32_t index) const {
    return threads_[current_].sums[index];
  }
  void WaitForPreviousKernel() { threads_[current_].has_waited = true; }
  // Abandons the thread's stack, so callers must hold nothing to destroy.
  [[noreturn]] void Fail(Fault::Kind kind, absl::string_view text);
  int lane() const { return current_ % kWarpSize; }

 private:
  struct Thread {
    std::byte* stack = nullptr;
    void* context = nullptr;
    bool has_ended = false;
    bool has_waited = false;
    uint32_t received = 0;
    std::array<float, 4> sums = {};
  };
  // Where threads gather for a barrier or a shuffle.
  struct Meeting {
    uint32_t site = 0;
    int arrived = 0;
  };
  struct Warp {
    Meeting meeting;
    std::array<uint32_t, kWarpSize> values;
    std::array<int, kWarpSize> sources;
    std::array<TileFragments, kWarpSize> fragments;
  };

  static void ThreadMain();
  void RunBlock();
  int PickReadyThread();
  void Resume(Thread& thread);
  void ReleaseStack(Thread& thread);
  void CheckNoneWaits();
  void Suspend() { SwitchContext(&threads_[current_].context, scheduler_); }
  // Returns whether the running thread is the last of `expected` to arrive.
  bool Arrive(Meeting& meeting, uint32_t site, int expected, const char* what);
  void Wake(int first, int count);
  void SetFault(Fault::Kind kind, absl::string_view text);
  [[noreturn]] void Abandon();
  std::byte* AccessGlobal(uint64_t address, uint32_t bytes, AccessKind kind);
  void SetAccessFault(Fault::Kind fault, uint32_t bytes, AccessKind kind,
                      absl::string_view problem);

  const CpuKernel& kernel_;
  const Grid& grid_;
  Setting setting_;
  SharedMemory shared_;
  std::array<uint32_t, 3> block_ = {};
  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  Meeting barrier_;
  std::vector<int> ready_;
  int current_ = 0;
  void* scheduler_ = nullptr;
  std::optional<Fault> fault_;
};

// Kernels have no parameter to carry it to the hooks.
thread_local Launch* running = nullptr;

std::optional<Fault> Launch::Run() {
  const auto [x, y, z] = grid_.blocks;
  std::vector<uint64_t> order(uint64_t{x} * y * z);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), setting_.random);
  running = this;
  for (size_t i = 0; i < order.size() && !fault_; ++i) {
    block_[0] = order[i] % x;
    block_[1] = order[i] / x % y;
    block_[2] = order[i] / x / y;
    RunBlock();
  }
  running = nullptr;
  return fault_;
}

void Launch::RunBlock() {
  shared_.StartBlock();
  std::fill(threads_.begin(), threads_.end(),
            Thread{.has_waited = !grid_.is_dependent});
  Wake(0, grid_.threads);
  while (!ready_.empty() && !fault_) {
    current_ = PickReadyThread();
    Resume(threads_[current_]);
  }
  if (!fault_) CheckNoneWaits();
}

int Launch::PickReadyThread() {
  const size_t pick = (setting_.random() >> 32) * ready_.size() >> 32;
  const int thread = std::exchange(ready_[pick], ready_.back());
  ready_.pop_back();
  return thread;
}

void Launch::Resume(Thread& thread) {
  if (!thread.stack) {
    thread.stack = setting_.stacks.Take();
    if (!thread.stack) {
      SetFault(Fault::kOther, "the host has no memory for another stack");
      return;
    }
    thread.context = MakeContext(thread.stack, ThreadMain);
  }
  VisitFiber(&scheduler_, thread.context, thread.stack);
  if (thread.has_ended) ReleaseStack(thread);
}

void Launch::ReleaseStack(Thread& thread) {
  if (thread.stack) setting_.stacks.Give(std::exchange(thread.stack, nullptr));
}

void Launch::ThreadMain() {
  Launch& launch = *running;
  launch.kernel_.entry(launch.grid_.arguments.data());
  launch.threads_[launch.current_].has_ended = true;
  launch.Abandon();
}

void Launch::CheckNoneWaits() {
  for (size_t warp = 0; warp < warps_.size(); ++warp) {
    if (const int arrived = warps_[warp].meeting.arrived) {
      SetFault(Fault::kOther,
               absl::StrFormat("divergent shuffle: only %d threads of warp %d "
                               "reach it",
                               arrived, warp));
      return;
    }
  }
  if (barrier_.arrived > 0) {
    SetFault(
        Fault::kOther,
        absl::StrFormat("divergent barrier: only %d of %d threads reach it",
                        barrier_.arrived, grid_.threads));
  }
}

void Launch::Wake(int first, int count) {
  ready_.resize(ready_.size() + count);
  std::iota(ready_.end() - count, ready_.end(), first);
}

bool Launch::Arrive(Meeting& meeting, uint32_t site, int expected,
                    const char* what) {
  if (meeting.arrived > 0 && meeting.site != site) {
    SetFault(Fault::kOther,
             absl::StrFormat("divergent %s: other threads wait at another one",
                             what));
    Abandon();
  }
  meeting.site = site;
  if (++meeting.arrived < expected) return false;
  meeting.arrived = 0;
  return true;
}

void Launch::Barrier(uint32_t site) {
  if (Arrive(barrier_, site, grid_.threads, "barrier")) {
    shared_.PassBarrier();
    Wake(0, grid_.threads);
  }
  Suspend();
}

uint32_t Launch::Shuffle(uint32_t site, int source, uint32_t members,
                         uint32_t value) {
  if (members != ~uint32_t{0}) {
    Fail(Fault::kOther, "the double runs shuffles over full warps only");
  }
  Warp& warp = warps_[current_ / kWarpSize];
  warp.values[lane()] = value;
  warp.sources[lane()] = source;
  if (Arrive(warp.meeting, site, kWarpSize, "shuffle")) {
    const int first = current_ - lane();
    for (int i = 0; i < kWarpSize; ++i) {
      threads_[first + i].received = warp.values[warp.sources[i]];
    }
    Wake(first, kWarpSize);
  }
  Suspend();
  return threads_[current_].received;
}

void Launch::MultiplyTiles(uint32_t site, DType dtype,
                           const TileFragments& fragments) {
  Warp& warp = warps_[current_ / kWarpSize];
  warp.fragments[lane()] = fragments;
  if (Arrive(warp.meeting, site, kWarpSize, "matrix product")) {
    const int first = current_ - lane();
    for (int i = 0; i < kWarpSize; ++i)
      threads_[first + i].sums = SumsOfLane(dtype, warp.fragments, i);
    Wake(first, kWarpSize);
  }
  Suspend();
}

uint32_t Launch::ReadRegister(Register which, uint32_t dimension) const {
  switch (which) {
    case Register::kThread:
      return dimension == 0 ? current_ : 0;
    case Register::kThreads:
      return dimension == 0 ? grid_.threads : 1;
    case Register::kBlock:
      return block_[dimension];
    case Register::kBlocks:
      return grid_.blocks[dimension];
    case Register::kLane:
      break;
  }
  return lane();
}

void* Launch::Access(uint64_t address, uint32_t bytes, uint32_t alignment,
                     AccessKind kind) {
  std::byte* data = nullptr;
  if (address & (alignment - 1)) {
    SetAccessFault(Fault::kMisalignedAddress, bytes, kind,
                   absl::StrFormat("is misaligned: its address is %d modulo %d",
                                   address % alignment, alignment));
  } else if (SharedMemory::IsSharedAddress(address)) {
    data = shared_.Access(address, bytes, kind, current_);
    if (!data) {
      SetAccessFault(Fault::kIllegalAddress, bytes, kind, shared_.problem());
    }
  } else {
    data = AccessGlobal(address, bytes, kind);
  }
  if (!data) Abandon();
  return data;
}

std::byte* Launch::AccessGlobal(uint64_t address, uint32_t bytes,
                                AccessKind kind) {
  const Thread& thread = threads_[current_];
  const Memory& memory = setting_.memory;
  if (Allocation* allocation = memory.FindOn(setting_.device, address, bytes)) {
    const char* problem = allocation->Record(address, bytes, kind,
                                             setting_.order, thread.has_waited);
    if (!problem) return allocation->Data(address, bytes);
    SetAccessFault(Fault::kOther, bytes, kind, problem);
    return nullptr;
  }
  // The rewriter cannot always tell that a pointer is to the thread's stack.
  if (reinterpret_cast<uint64_t>(thread.stack) - address <
      StackPool::kStackBytes) {
    return reinterpret_cast<std::byte*>(address);
  }
  SetAccessFault(Fault::kIllegalAddress, bytes, kind,
                 memory.Explain(setting_.device, address, bytes));
  return nullptr;
}

void Launch::SetAccessFault(Fault::Kind fault, uint32_t bytes, AccessKind kind,
                            absl::string_view problem) {
  SetFault(fault, absl::StrFormat("%s of %d bytes by thread %d %s",
                                  Describe(kind), bytes, current_, problem));
}

void Launch::SetFault(Fault::Kind kind, absl::string_view text) {
  fault_ = {kind, absl::StrFormat("%s, block (%d, %d, %d): %s", kernel_.name,
                                  block_[0], block_[1], block_[2], text)};
}

void Launch::Fail(Fault::Kind kind, absl::string_view text) {
  SetFault(kind, text);
  Abandon();
}

void Launch::Abandon() {
  Suspend();
  __builtin_unreachable();
}

}  // namespace

std::optional<Fault> Engine::Run(const CpuKernel& kernel, const Grid& grid,
                                 int device) {
  ++order_.number;
  if (!grid.is_dependent) order_.overlaps_from = order_.number;
  return Launch(kernel, grid, {memory_, stacks_, random_, order_, device})
      .Run();
}

namespace hooks {

void* Access(uint64_t address, uint32_t bytes, uint32_t alignment,
             uint32_t kind) {
  return running->Access(address, bytes, alignment,
                         static_cast<AccessKind>(kind));
}

uint32_t ReadRegister(uint32_t which, uint32_t dimension) {
  return running->ReadRegister(static_cast<Register>(which), dimension);
}

void Barrier(uint32_t site) { running->Barrier(site); }

uint32_t Shuffle(uint32_t site, uint32_t mode, uint32_t members, uint32_t value,
                 uint32_t lane, uint32_t clamp) {
  const int source =
      SourceLane(static_cast<ShuffleMode>(mode), running->lane(), lane, clamp);
  return running->Shuffle(site, source, members, value);
}

void MultiplyTiles(uint32_t site, uint32_t dtype, uint32_t a0, uint32_t a1,
                   uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1, float c0,
                   float c1, float c2, float c3) {
  running->MultiplyTiles(site, static_cast<DType>(dtype),
                         {{a0, a1, a2, a3}, {b0, b1}, {c0, c1, c2, c3}});
}

float TileResult(uint32_t index) { return running->TileResult(index); }

void WaitForPreviousKernel() { running->WaitForPreviousKernel(); }

void Trap() { running->Fail(Fault::kOther, "a thread trapped"); }

}  // namespace hooks
}  // namespace sirocco::cuda_double
