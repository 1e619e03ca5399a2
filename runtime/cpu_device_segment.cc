#include "runtime/cpu_device_segment.h"

#include <unistd.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "runtime/launch_observer.h"
#include "runtime/thread_pool.h"
#include "symbolic/status.h"

namespace sirocco {

// A segment's work, laid out for one thread count.
struct CpuAgenda {
  // One phase of one launch.
  struct Step {
    CpuFunction function;
    int64_t tasks;
    std::vector<int64_t> parameters;
    const Launch* launch;
    int first_buffer;
  };
  // What runs between two barriers: one step cut into chunks of tasks, or a run
  // of small steps as a single chunk.
  struct Stage {
    int first_step;
    int end_step;
    int workers;
    int64_t chunks;
    int64_t chunks_through;  // Of this stage and all before it.
  };

  int threads = 1;
  std::vector<Step> steps;
  std::vector<Stage> stages;
  double cycles = 0;
  double cycles_saved = 0;  // By threads, at best.
  int64_t shared_scratch_bytes = 0;
  int64_t thread_scratch_bytes = 0;
  CpuAgenda* next = nullptr;
  // An agenda for each launch alone, made when a run is first observed.
  mutable std::once_flag split;
  mutable std::vector<std::unique_ptr<const CpuAgenda>> parts;
};

namespace {

// Below this much work, a worker's share is not worth a barrier.
constexpr int64_t kCyclesPerWorker = 4000;
// Below this much work, a chunk is not worth an atomic claim.
constexpr int64_t kCyclesPerChunk = 2000;
constexpr int64_t kChunksPerWorker = 64;
// What it costs to gather the threads and let them go.
constexpr int64_t kCyclesToEnter = 12000;
// Work for which the host should let go of its locks.
constexpr int64_t kLongCycles = 300000;

// Keeps one thread's prefetches out of another's scratch.
int64_t RoundToPages(int64_t bytes) { return (bytes + 4095) / 4096 * 4096; }

void AddStage(CpuAgenda& agenda, const CpuPhase& phase) {
  const int step = agenda.steps.size() - 1;
  const int workers =
      std::clamp<int64_t>(phase.cycles / kCyclesPerWorker, 1,
                          std::min<int64_t>(agenda.threads, phase.tasks));
  agenda.cycles += phase.cycles;
  agenda.cycles_saved += phase.cycles * (1 - 1.0 / workers);
  std::vector<CpuAgenda::Stage>& stages = agenda.stages;
  if (workers == 1 && !stages.empty() && stages.back().workers == 1) {
    stages.back().end_step = step + 1;
    return;
  }
  const int64_t share =
      std::min(phase.cycles / workers / kCyclesPerChunk, kChunksPerWorker);
  const int64_t chunks =
      workers == 1 ? 1 : std::min(phase.tasks, workers * share);
  const int64_t before = stages.empty() ? 0 : stages.back().chunks_through;
  stages.push_back({step, step + 1, workers, chunks, before + chunks});
}

std::unique_ptr<CpuAgenda> MakeAgenda(absl::Span<const Launch> launches,
                                      int threads) {
  auto agenda = std::make_unique<CpuAgenda>();
  agenda->threads = threads;
  int first_buffer = 0;
  for (const Launch& launch : launches) {
    const auto& kernel = static_cast<const CpuDeviceKernel&>(*launch.kernel);
    CpuLaunchPlan plan = kernel.schedule.plan(launch.symbols, threads);
    agenda->shared_scratch_bytes = std::max(
        agenda->shared_scratch_bytes, RoundToPages(plan.shared_scratch_bytes));
    agenda->thread_scratch_bytes = std::max(
        agenda->thread_scratch_bytes, RoundToPages(plan.thread_scratch_bytes));
    for (CpuPhase& phase : plan.phases) {
      if (phase.tasks <= 0) continue;
      agenda->steps.push_back({kernel.functions[phase.function], phase.tasks,
                               std::move(phase.parameters), &launch,
                               first_buffer});
      AddStage(*agenda, phase);
    }
    first_buffer += launch.buffers.size();
  }
  return agenda;
}

struct Fault {
  const Launch* launch = nullptr;  // Null if there is no fault.
  int64_t task = std::numeric_limits<int64_t>::max();
  int number = 0;
  int64_t culprit = 0;

  absl::Status ToStatus() const {
    if (launch == nullptr) return absl::OkStatus();
    return launch->describe_fault(number, culprit);
  }
};

// One run's memory.
struct Workspace {
  void** buffers;
  std::byte* shared_scratch;
  std::byte* thread_scratch;  // The first worker's.
};

// Runs a step's tasks from `begin` up to `end`, or to the first that faults.
bool RunTasks(const CpuAgenda::Step& step, int64_t begin, int64_t end,
              const Workspace& memory, Fault& fault) {
  int64_t report[2] = {0, 0};
  const CpuTaskArguments arguments = {memory.buffers + step.first_buffer,
                                      step.launch->symbols.data(),
                                      step.parameters.data(),
                                      memory.shared_scratch,
                                      memory.thread_scratch,
                                      report};
  for (int64_t task = begin; task < end; ++task) {
    step.function(&arguments, task);
    if (report[0] == 0) continue;
    if (task < fault.task) {
      fault = {step.launch, task, static_cast<int>(report[0] - 1), report[1]};
    }
    return false;
  }
  return true;
}

bool RunSteps(absl::Span<const CpuAgenda::Step> steps, const Workspace& memory,
              Fault& fault) {
  return std::ranges::all_of(steps, [&](const CpuAgenda::Step& step) {
    return RunTasks(step, 0, step.tasks, memory, fault);
  });
}

// A worker's contiguous share of each stage's chunks. The owner claims from the
// front and thieves from the back, so data tends to stay in one core's cache.
class alignas(128) Share {
 public:
  // Gives a position below `count`, unless all are taken.
  std::optional<int> Claim(uint32_t stage, int count, bool from_back) {
    Claims seen = claims_.load(std::memory_order_relaxed);
    while (seen.stage <= stage) {
      Claims next = seen.stage == stage ? seen : Claims{.stage = stage};
      if (next.front + next.back >= count) break;
      const int position = from_back ? count - ++next.back : next.front++;
      if (claims_.compare_exchange_weak(seen, next)) return position;
    }
    return std::nullopt;
  }

  Fault fault;  // The owner's.

 private:
  // Naming the stage saves resetting the counts for each.
  struct alignas(8) Claims {
    uint32_t stage = 0;
    uint16_t front = 0;
    uint16_t back = 0;
  };
  std::atomic<Claims> claims_;
};

// The workers of one run. They wait only for chunks that have been claimed, so
// any one of them can finish alone.
class Team {
 public:
  Team(const CpuAgenda& agenda, const Workspace& memory, Share* shares)
      : agenda_(agenda), memory_(memory), shares_(shares) {
    std::uninitialized_value_construct_n(shares, agenda.threads);
  }

  void Work(int worker) {
    for (size_t i = 0; i < agenda_.stages.size() && !failed_; ++i) {
      const CpuAgenda::Stage& stage = agenda_.stages[i];
      const auto done = [&] { return finished_ >= stage.chunks_through; };
      // A worker with no share steps in only if the others seem to be absent.
      if (worker < stage.workers ? done() : SpinBriefly(done)) continue;
      if (const int64_t chunks = RunStage(i, worker)) finished_ += chunks;
      SpinUntil(done);
    }
  }

  // The fault that one thread would have met first.
  const Fault& FirstFault() const {
    const auto task = [](const Share& share) { return share.fault.task; };
    return std::ranges::min_element(shares_, shares_ + agenda_.threads, {},
                                    task)
        ->fault;
  }

 private:
  // Returns how many chunks this worker ran.
  int64_t RunStage(uint32_t index, int worker) {
    const CpuAgenda::Stage& stage = agenda_.stages[index];
    int64_t chunks = 0;
    for (int i = 0; i < stage.workers; ++i) {
      const int owner = (worker + i) % stage.workers;
      const int64_t first = stage.chunks * owner / stage.workers;
      const int count = stage.chunks * (owner + 1) / stage.workers - first;
      while (auto at = shares_[owner].Claim(index, count, owner != worker)) {
        if (!RunChunk(stage, first + *at, worker)) failed_ = true;
        ++chunks;
      }
    }
    return chunks;
  }

  bool RunChunk(const CpuAgenda::Stage& stage, int64_t chunk, int worker) {
    Workspace memory = memory_;
    memory.thread_scratch += worker * agenda_.thread_scratch_bytes;
    Fault& fault = shares_[worker].fault;
    const CpuAgenda::Step* const steps = agenda_.steps.data();
    if (stage.workers == 1) {
      return RunSteps(
          absl::MakeSpan(steps + stage.first_step, steps + stage.end_step),
          memory, fault);
    }
    const CpuAgenda::Step& step = steps[stage.first_step];
    return RunTasks(step, step.tasks * chunk / stage.chunks,
                    step.tasks * (chunk + 1) / stage.chunks, memory, fault);
  }

  const CpuAgenda& agenda_;
  const Workspace memory_;
  Share* const shares_;
  alignas(128) std::atomic<int64_t> finished_ = 0;  // Chunks, of all stages.
  std::atomic<bool> failed_ = false;
};

// `buffers` are those of the agenda's launches, end to end.
absl::Status RunAgenda(const CpuAgenda& agenda, absl::Span<const int> buffers,
                       absl::Span<void* const> pointers, ParallelFor* threads,
                       PageBlock& scratch) {
  const int64_t shares_bytes = agenda.threads * sizeof(Share);
  const int64_t head_bytes =
      RoundToPages(shares_bytes + buffers.size() * sizeof(void*));
  SIROCCO_RETURN_IF_ERROR(
      scratch.Reserve(head_bytes + agenda.shared_scratch_bytes +
                      agenda.threads * agenda.thread_scratch_bytes));
  const Workspace memory = {
      reinterpret_cast<void**>(scratch.data() + shares_bytes),
      scratch.data() + head_bytes,
      scratch.data() + head_bytes + agenda.shared_scratch_bytes};
  std::ranges::transform(buffers, memory.buffers,
                         [&](int buffer) { return pointers[buffer]; });

  if (threads == nullptr ||
      (agenda.threads == 1 && agenda.cycles < kLongCycles)) {
    Fault fault;
    RunSteps(agenda.steps, memory, fault);
    return fault.ToStatus();
  }
  Team team(agenda, memory, reinterpret_cast<Share*>(scratch.data()));
  // A serial agenda has scratch for one, so whoever comes first takes it.
  std::atomic<bool> taken = false;
  threads->Run([&](int worker) {
    if (agenda.threads > 1) return team.Work(worker);
    if (!taken.exchange(true)) team.Work(0);
  });
  return team.FirstFault().ToStatus();
}

// Reports the time that each worker spends, other than the calling thread.
class ObservedThreads final : public ParallelFor {
 public:
  ObservedThreads(ParallelFor& threads, LaunchObserver& observer)
      : threads_(threads), observer_(observer) {}

  int thread_count() const override { return threads_.thread_count(); }
  void Run(absl::FunctionRef<void(int)> worker) override {
    std::vector<std::pair<int64_t, TimeSpan>> shares(thread_count());
    threads_.Run([&](int index) {
      const int64_t start = Now();
      worker(index);
      shares[index] = {gettid(), {start, Now()}};
    });
    const int64_t caller = gettid();
    for (const auto& [thread, interval] : shares) {
      if (thread != 0 && thread != caller)
        observer_.AddHelper(thread, interval);
    }
  }

 private:
  ParallelFor& threads_;
  LaunchObserver& observer_;
};

}  // namespace

CpuSegment::CpuSegment(std::vector<Launch> launches)
    : launches_(std::move(launches)), serial_(MakeAgenda(launches_, 1)) {
  for (const Launch& launch : launches_) {
    buffers_.insert(buffers_.end(), launch.buffers.begin(),
                    launch.buffers.end());
  }
}

CpuSegment::~CpuSegment() {
  for (CpuAgenda* agenda = threaded_; agenda != nullptr;) {
    delete std::exchange(agenda, agenda->next);
  }
}

const CpuAgenda& CpuSegment::AgendaFor(int threads) const {
  if (threads <= 1) return *serial_;
  for (CpuAgenda* known = threaded_; known != nullptr; known = known->next) {
    if (known->threads == threads) return *known;
  }
  CpuAgenda* const agenda = MakeAgenda(launches_, threads).release();
  while (!threaded_.compare_exchange_weak(agenda->next, agenda)) {
  }
  return *agenda;
}

const CpuAgenda& CpuSegment::Choose(Host& host, ParallelFor*& threads) const {
  if (serial_->cycles <= kCyclesToEnter) return *serial_;
  threads = &host.threads();
  const CpuAgenda& threaded = AgendaFor(threads->thread_count());
  return threaded.cycles_saved > kCyclesToEnter ? threaded : *serial_;
}

absl::Status CpuSegment::Run(absl::Span<void* const> pointers, Host& host,
                             PageBlock& scratch) const {
  ParallelFor* threads = nullptr;
  const CpuAgenda& agenda = Choose(host, threads);
  return RunAgenda(agenda, buffers_, pointers, threads, scratch);
}

absl::Status CpuSegment::RunObserved(absl::Span<void* const> pointers,
                                     Host& host, PageBlock& scratch,
                                     LaunchObserver& observer) const {
  ParallelFor* threads = nullptr;
  const CpuAgenda& whole = Choose(host, threads);
  std::call_once(whole.split, [&] {
    whole.parts.resize(launches_.size());
    for (size_t i = 0; i < launches_.size(); ++i) {
      whole.parts[i] = MakeAgenda({&launches_[i], 1}, whole.threads);
    }
  });
  for (size_t i = 0; i < launches_.size(); ++i) {
    const CpuAgenda& part = *whole.parts[i];
    std::optional<ObservedThreads> observed;
    if (part.cycles_saved > 0 || part.cycles >= kLongCycles) {
      observed.emplace(*threads, observer);
    }
    observer.Begin();
    const absl::Status status =
        RunAgenda(part, launches_[i].buffers, pointers,
                  observed ? &*observed : nullptr, scratch);
    observer.End();
    SIROCCO_RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

}  // namespace sirocco
