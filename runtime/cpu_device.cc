#include "runtime/cpu_device.h"

#include <cstring>
#include <new>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/cpu_function.h"
#include "kernels/cpu/cpu_target.h"
#include "kernels/jit.h"
#include "runtime/cpu_device_memory.h"
#include "runtime/cpu_device_segment.h"
#include "runtime/environment.h"
#include "runtime/profile/perf_map.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

JitOptions OptionsFor(CpuMachine::Isa isa) {
  using Isa = CpuMachine::Isa;
  if (isa == CpuMachine::Detect().isa) return JitOptions::ForHost();
  if (isa == Isa::kGeneric) return {.cpu = "x86-64"};
  return {.cpu = isa == Isa::kAvx2 ? "x86-64-v3" : "x86-64-v4"};
}

std::string CacheFacts(const CpuMachine& machine, const JitOptions& options) {
  // A field that is added to the machine and not to the key does not compile.
  const auto& [isa, vector_bytes, registers, l1_bytes, l2_bytes, pairs] =
      machine;
  return absl::StrCat("cpu ", static_cast<int>(isa), " ", vector_bytes, " ",
                      registers, " ", l1_bytes, " ", l2_bytes, " ", pairs, " ",
                      options.cpu, " ", options.features);
}

void StoreObject(const DiskCache& cache, const CpuObject& object) {
  DiskCache::Entry entry = object.exports;
  entry.push_back(object.elf);
  cache.Store(entry);
}

std::optional<CpuObject> LoadObject(const DiskCache& cache) {
  std::optional<DiskCache::Entry> entry = cache.Load();
  if (!entry || entry->empty()) return std::nullopt;
  std::string elf = std::move(entry->back());
  entry->pop_back();
  return CpuObject{.elf = std::move(elf), .exports = *std::move(entry)};
}

struct CallMemory;

// It lives inside its memory, so beginning a call allocates nothing.
class CpuCall final : public DeviceCall {
 public:
  CpuCall(Host& host, CallMemory& memory, IdlePool<CallMemory>& pool)
      : host_(host), memory_(memory), pool_(pool) {}
  // Gives the memory back to the pool.
  static void operator delete(CpuCall* call, std::destroying_delete_t);

  void* arena() override;
  absl::Status Run(const Segment& segment,
                   absl::Span<void* const> pointers) override;
  absl::Status RunObserved(const Segment& segment,
                           absl::Span<void* const> pointers,
                           LaunchObserver& observer) override;
  absl::Status Copy(void* to, DeviceId to_device, const void* from,
                    DeviceId from_device, int64_t bytes) override;

 private:
  Host& host_;
  CallMemory& memory_;
  IdlePool<CallMemory>& pool_;
};

struct CallMemory {
  PageBlock arena;
  PageBlock scratch;
  alignas(CpuCall) std::byte call[sizeof(CpuCall)];
};

void CpuCall::operator delete(CpuCall* call, std::destroying_delete_t) {
  IdlePool<CallMemory>& pool = call->pool_;
  std::unique_ptr<CallMemory> memory(&call->memory_);
  call->~CpuCall();
  pool.Put(std::move(memory));
}

void* CpuCall::arena() { return memory_.arena.data(); }

absl::Status CpuCall::Run(const Segment& segment,
                          absl::Span<void* const> pointers) {
  return static_cast<const CpuSegment&>(segment).Run(pointers, host_,
                                                     memory_.scratch);
}

absl::Status CpuCall::RunObserved(const Segment& segment,
                                  absl::Span<void* const> pointers,
                                  LaunchObserver& observer) {
  return static_cast<const CpuSegment&>(segment).RunObserved(
      pointers, host_, memory_.scratch, observer);
}

absl::Status CpuCall::Copy(void* to, DeviceId to_device, const void* from,
                           DeviceId from_device, int64_t bytes) {
  if (to_device.kind != DeviceId::kCpu || from_device.kind != DeviceId::kCpu) {
    return absl::InternalError("the CPU was asked to copy a GPU's memory");
  }
  if (bytes > 0) std::memcpy(to, from, bytes);
  return absl::OkStatus();
}

class CpuDevice final : public Device {
 public:
  CpuDevice(const CpuMachine& machine, const DiskCache& cache)
      : target_(machine),
        options_(OptionsFor(machine.isa)),
        cache_(cache.For(CacheFacts(machine, options_))) {}

  const Target& target() const override { return target_; }

  absl::StatusOr<std::shared_ptr<const DeviceKernel>> Compile(
      const Kernel& kernel, const std::string& name) override {
    const DiskCache cache = cache_.For(kernel, name);
    std::optional<CpuObject> object = LoadObject(cache);
    auto compiled = std::make_shared<CpuDeviceKernel>();
    compiled->from_disk = object.has_value();
    Module module(name);
    if (object) {
      for (const std::string& function : object->exports) {
        DeclareCpuFunction(module, function);
      }
    }
    SIROCCO_ASSIGN_OR_RETURN(
        compiled->schedule,
        ScheduleCpu(kernel, target_.machine(), name, module));
    if (!object) {
      SIROCCO_ASSIGN_OR_RETURN(object,
                               CompileToObject(std::move(module), options_));
      StoreObject(cache, *object);
    }
    SIROCCO_ASSIGN_OR_RETURN(std::shared_ptr<const JitCode> code,
                             JitCode::Load(*object));
    if (names_for_perf_)
      SIROCCO_RETURN_IF_ERROR(perf_map_.Add(name, *object, code));
    for (const std::string& function : compiled->schedule.functions) {
      SIROCCO_ASSIGN_OR_RETURN(void* address, code->Find(function));
      compiled->functions.push_back(reinterpret_cast<CpuFunction>(address));
    }
    compiled->code = std::move(code);
    return compiled;
  }

  absl::StatusOr<std::string> Code(const Kernel& kernel,
                                   const std::string& name) override {
    Module module(name);
    SIROCCO_RETURN_IF_ERROR(
        ScheduleCpu(kernel, target_.machine(), name, module).status());
    return CpuAssembly(std::move(module), options_);
  }

  absl::StatusOr<std::unique_ptr<Segment>> Prepare(
      std::vector<Launch> launches,
      const std::vector<bool>& /*in_arena*/) override {
    return std::make_unique<CpuSegment>(std::move(launches));
  }

  absl::StatusOr<std::unique_ptr<DeviceCall>> Begin(
      Host& host, int64_t arena_bytes) override {
    std::unique_ptr<CallMemory> memory = pool_.Take();
    if (memory == nullptr) memory = std::make_unique<CallMemory>();
    SIROCCO_RETURN_IF_ERROR(memory->arena.Reserve(arena_bytes));
    CallMemory& taken = *memory.release();
    return std::unique_ptr<DeviceCall>(::new (taken.call)
                                           CpuCall(host, taken, pool_));
  }

  void Trim() override { pool_.Clear(); }

 private:
  const CpuTarget target_;
  const JitOptions options_;
  const DiskCache cache_;
  IdlePool<CallMemory> pool_;
  const bool names_for_perf_ = Environment::Read().perf_map;
  PerfMap perf_map_;
};

}  // namespace

std::shared_ptr<Device> MakeCpuDevice(const CpuMachine& machine,
                                      const DiskCache& cache) {
  return std::make_shared<CpuDevice>(machine, cache);
}

}  // namespace sirocco
