#include "runtime/cuda/fault_log.h"

#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

constexpr int64_t kFaultsPerTag = int64_t{1} << 20;
// A launch's work may still be queued when its program is dropped.
constexpr size_t kUnregisteredTagsKept = 1024;

enum Field : uint8_t { kCode, kCulprit, kFieldCount };

}  // namespace

absl::StatusOr<std::shared_ptr<CudaFaultLog>> CudaFaultLog::Create(
    std::shared_ptr<CudaContext> context) {
  const CudaDriver& driver = context->driver();
  std::shared_ptr<CudaFaultLog> log(new CudaFaultLog);
  log->context_ = std::move(context);
  const CudaContext::RelaxedScope scope(*log->context_);
  void* memory = nullptr;
  SIROCCO_RETURN_IF_ERROR(
      driver.Check(driver.cuMemHostAlloc(&memory, kFieldCount * sizeof(int64_t),
                                         CU_MEMHOSTALLOC_DEVICEMAP),
                   "allocate the fault record"));
  log->host_record_ = static_cast<int64_t*>(memory);
  log->host_record_[kCode] = 0;
  SIROCCO_RETURN_IF_ERROR(driver.Check(
      driver.cuMemHostGetDevicePointer(&log->device_record_, memory, 0),
      "map the fault record"));
  return log;
}

CudaFaultLog::~CudaFaultLog() {
  if (host_record_ == nullptr) return;
  context_->Retire([free = context_->driver().cuMemFreeHost,
                    memory = host_record_] { free(memory); });
}

std::shared_ptr<const int64_t> CudaFaultLog::Register(Describer describe) {
  const std::lock_guard lock(mutex_);
  last_tag_ += kFaultsPerTag;
  describers_[last_tag_] = std::move(describe);
  return {new int64_t{last_tag_},
          [log = shared_from_this()](const int64_t* tag) {
            log->Unregister(*tag);
            delete tag;
          }};
}

void CudaFaultLog::Unregister(int64_t tag) {
  if (context_->forked()) return;
  const std::lock_guard lock(mutex_);
  unregistered_.push_back(tag);
  if (unregistered_.size() > kUnregisteredTagsKept) {
    describers_.erase(unregistered_.front());
    unregistered_.pop_front();
  }
}

absl::Status CudaFaultLog::Take(CUstream stream, absl::string_view origin) {
  const std::atomic_ref<int64_t> recorded(host_record_[kCode]);
  if (recorded.load(std::memory_order_relaxed) == 0) return absl::OkStatus();
  SIROCCO_RETURN_IF_ERROR(context_->Synchronize(stream));

  const std::lock_guard lock(mutex_);
  const int64_t culprit = host_record_[kCulprit];
  const int64_t code = recorded.exchange(0);
  if (code == 0) return absl::OkStatus();  // Another thread has raised it.
  const int fault = static_cast<int>(code % kFaultsPerTag);
  const auto found = describers_.find(code - fault);
  const absl::Status error =
      found != describers_.end() && found->second
          ? found->second(fault, culprit)
          : absl::InvalidArgumentError(
                absl::StrCat("a kernel's check failed on the value ", culprit));
  return {error.code(), absl::StrCat(error.message(), " (this came from ",
                                     origin, " on cuda:", context_->index(),
                                     ", since a GPU reports late)")};
}

}  // namespace sirocco
