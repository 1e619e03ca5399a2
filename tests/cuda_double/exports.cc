#include "tests/cuda_double/exports.h"

#include <cudaTypedefs.h>

#include <array>
#include <atomic>
#include <climits>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"

namespace sirocco::cuda_double {
namespace {

using enum Driver::Needs;

constexpr int kSlotCount = 8;

struct Slot {
  std::atomic<Driver*> driver;
  CublasLt* cublas_lt;
};
std::array<Slot, kSlotCount> slots;

struct Export {
  const char* name;
  Driver::Needs needs;
  std::array<void*, kSlotCount> addresses;
  // The CUDA versions in which the name has this signature.
  int since = 0;
  int until = INT_MAX;
};

const Export& ExportAt(const void* address);

template <auto kMethod, typename Signature>
struct Thunks;

// Signature comes from NVIDIA's header, so the compiler holds the method to it.
template <auto kMethod, typename Result, typename... Arguments>
struct Thunks<kMethod, Result (*)(Arguments...)> {
  template <typename Library>
  [[gnu::noinline]] static Result Dispatch(
      Result (Library::*method)(Arguments...), Slot& slot,
      Arguments... arguments) {
    static const Export& kExport = ExportAt(reinterpret_cast<void*>(Call<0>));
    Driver& driver = *slot.driver;
    const std::lock_guard lock(driver.mutex());
    const CUresult entered = driver.Enter(kExport.name, kExport.needs);
    if constexpr (std::is_same_v<Library, Driver>) {
      return entered ? entered : (driver.*method)(arguments...);
    } else {
      if constexpr (std::is_same_v<Result, cublasStatus_t>) {
        if (entered) return CUBLAS_STATUS_EXECUTION_FAILED;
      }
      return (slot.cublas_lt->*method)(arguments...);
    }
  }

  template <int kSlot>
  static Result Call(Arguments... arguments) {
    return Dispatch(kMethod, slots[kSlot], arguments...);
  }

  template <int... kSlots>
  static std::array<void*, kSlotCount> All(
      std::integer_sequence<int, kSlots...> /*slots*/) {
    return {reinterpret_cast<void*>(Call<kSlots>)...};
  }
};

constexpr std::make_integer_sequence<int, kSlotCount> kAllSlots;

#define SIROCCO_DRIVER(name, needs, since, ...)                           \
  {"cu" #name, needs,                                                     \
   Thunks<&Driver::name, PFN_cu##name##_v##since>::All(kAllSlots), since, \
   __VA_ARGS__}
#define SIROCCO_CUBLAS_LT(name, needs) \
  {"cublasLt" #name, needs,            \
   Thunks<&CublasLt::name, decltype(&cublasLt##name)>::All(kAllSlots)}

absl::Span<const Export> AllExports() {
  static const Export kExports[] = {
      SIROCCO_DRIVER(DriverGetVersion, kNothing, 2020),
      SIROCCO_DRIVER(Init, kNothing, 2000),
      SIROCCO_DRIVER(GetErrorName, kNothing, 6000),
      SIROCCO_DRIVER(GetErrorString, kNothing, 6000),
      SIROCCO_DRIVER(DeviceGetCount, kInit, 2000),
      SIROCCO_DRIVER(DeviceGet, kInit, 2000),
      SIROCCO_DRIVER(DeviceGetAttribute, kInit, 2000),
      SIROCCO_DRIVER(DevicePrimaryCtxRetain, kInit, 7000),
      SIROCCO_DRIVER(DevicePrimaryCtxRelease, kInit, 11000),
      SIROCCO_DRIVER(CtxGetCurrent, kInit, 4000),
      SIROCCO_DRIVER(CtxSetCurrent, kInit, 4000),
      SIROCCO_DRIVER(CtxSynchronize, kContext, 2000, 13000),
      SIROCCO_DRIVER(ModuleLoadDataEx, kContext, 2010),
      SIROCCO_DRIVER(ModuleGetFunction, kContext, 2000),
      SIROCCO_DRIVER(ModuleUnload, kContext, 2000),
      SIROCCO_DRIVER(LaunchKernelEx, kContext, 11060),
      SIROCCO_DRIVER(MemAlloc, kContext, 3020),
      SIROCCO_DRIVER(MemFree, kContext, 3020),
      SIROCCO_DRIVER(MemHostAlloc, kContext, 2020),
      SIROCCO_DRIVER(MemHostGetDevicePointer, kContext, 3020),
      SIROCCO_DRIVER(MemFreeHost, kContext, 2000),
      SIROCCO_DRIVER(MemsetD8Async, kContext, 3020),
      SIROCCO_DRIVER(MemsetD32Async, kContext, 3020),
      SIROCCO_DRIVER(MemcpyHtoDAsync, kContext, 3020),
      SIROCCO_DRIVER(MemcpyDtoHAsync, kContext, 3020),
      SIROCCO_DRIVER(MemcpyDtoDAsync, kContext, 3020),
      SIROCCO_DRIVER(MemcpyPeerAsync, kContext, 4000),
      SIROCCO_DRIVER(StreamCreate, kContext, 2000),
      SIROCCO_DRIVER(StreamDestroy, kContext, 4000),
      SIROCCO_DRIVER(StreamGetId, kContext, 12000),
      SIROCCO_DRIVER(StreamSynchronize, kContext, 2000),
      SIROCCO_DRIVER(StreamWaitEvent, kContext, 3020),
      SIROCCO_DRIVER(EventCreate, kContext, 2000),
      SIROCCO_DRIVER(EventRecord, kContext, 2000),
      SIROCCO_DRIVER(EventSynchronize, kContext, 2000),
      SIROCCO_DRIVER(EventElapsedTime, kContext, 2000),
      SIROCCO_DRIVER(EventDestroy, kContext, 4000),
      SIROCCO_DRIVER(StreamIsCapturing, kContext, 10000),
      SIROCCO_DRIVER(StreamBeginCapture, kContext, 10010),
      SIROCCO_DRIVER(StreamGetCaptureInfo, kContext, 12030),
      SIROCCO_DRIVER(StreamUpdateCaptureDependencies, kContext, 12030),
      SIROCCO_DRIVER(StreamEndCapture, kContext, 10000),
      SIROCCO_DRIVER(ThreadExchangeStreamCaptureMode, kInit, 10010),
      SIROCCO_DRIVER(GraphInstantiateWithFlags, kContext, 11040),
      SIROCCO_DRIVER(GraphExecKernelNodeSetParams, kContext, 12000),
      SIROCCO_DRIVER(GraphLaunch, kContext, 10000),
      SIROCCO_DRIVER(GraphExecDestroy, kContext, 10000),
      SIROCCO_DRIVER(GraphDestroy, kContext, 10000),
      SIROCCO_CUBLAS_LT(Create, kContext),
      SIROCCO_CUBLAS_LT(Destroy, kNothing),
      SIROCCO_CUBLAS_LT(GetStatusName, kNothing),
      SIROCCO_CUBLAS_LT(MatmulDescCreate, kNothing),
      SIROCCO_CUBLAS_LT(MatmulDescSetAttribute, kNothing),
      SIROCCO_CUBLAS_LT(MatmulDescDestroy, kNothing),
      SIROCCO_CUBLAS_LT(MatrixLayoutCreate, kNothing),
      SIROCCO_CUBLAS_LT(MatrixLayoutSetAttribute, kNothing),
      SIROCCO_CUBLAS_LT(MatrixLayoutDestroy, kNothing),
      SIROCCO_CUBLAS_LT(MatmulPreferenceCreate, kNothing),
      SIROCCO_CUBLAS_LT(MatmulPreferenceSetAttribute, kNothing),
      SIROCCO_CUBLAS_LT(MatmulPreferenceDestroy, kNothing),
      SIROCCO_CUBLAS_LT(MatmulAlgoGetHeuristic, kContext),
      SIROCCO_CUBLAS_LT(Matmul, kContext),
  };
  return kExports;
}

const Export* FindExport(absl::string_view name) {
  for (const Export& entry : AllExports()) {
    if (entry.name == name) return &entry;
  }
  return nullptr;
}

const Export& ExportAt(const void* address) {
  const Export* entry = AllExports().data();
  while (entry->addresses[0] != address) ++entry;
  return *entry;
}

CUresult GetProcAddressIn(int slot, const char* name, void** address,
                          int version, CUdriverProcAddressQueryResult* found) {
  Driver& driver = *slots[slot].driver;
  const std::lock_guard lock(driver.mutex());
  driver.Enter("cuGetProcAddress", kNothing);
  *address = nullptr;
  if (version > driver.options().driver_version) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  const Export* entry = FindExport(name);
  if (entry && version >= entry->since && version < entry->until) {
    *address = entry->addresses[slot];
  } else {
    driver.Breach(CUDA_ERROR_NOT_FOUND,
                  absl::StrCat("the double has no ", name,
                               " with the signature of version ", version));
  }
  if (found) {
    *found = *address ? CU_GET_PROC_ADDRESS_SUCCESS
                      : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  }
  return CUDA_SUCCESS;
}

template <int kSlot>
CUresult GetProcAddress(const char* name, void** address, int version,
                        cuuint64_t /*flags*/,
                        CUdriverProcAddressQueryResult* found) {
  return GetProcAddressIn(kSlot, name, address, version, found);
}

template <int... kSlots>
std::array<PFN_cuGetProcAddress_v12000, kSlotCount> AllGetProcAddress(
    std::integer_sequence<int, kSlots...> /*slots*/) {
  return {GetProcAddress<kSlots>...};
}

}  // namespace

Exports::Exports(Driver& driver, CublasLt& cublas_lt) {
  for (int i = 0; i < kSlotCount && !has_slot(); ++i) {
    Driver* none = nullptr;
    if (!slots[i].driver.compare_exchange_strong(none, &driver)) continue;
    slots[i].cublas_lt = &cublas_lt;
    slot_ = i;
  }
}

Exports::~Exports() {
  if (has_slot()) slots[slot_].driver = nullptr;
}

void* Exports::FindInDriver(absl::string_view name) const {
  if (name != "cuGetProcAddress_v2") return nullptr;
  return reinterpret_cast<void*>(AllGetProcAddress(kAllSlots)[slot_]);
}

void* Exports::FindInCublasLt(absl::string_view name) const {
  const Export* entry = FindExport(name);
  return entry ? entry->addresses[slot_] : nullptr;
}

}  // namespace sirocco::cuda_double
