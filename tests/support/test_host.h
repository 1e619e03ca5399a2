// A Host over a TestBackend's memory. Its blocks live as long as it does.
#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <vector>

#include "runtime/host.h"
#include "tests/support/test_backend.h"

namespace sirocco {

class TestHost final : public Host {
 public:
  // What an owner points to.
  struct Block {
    DeviceId device;
    std::byte* data;
    int64_t bytes;
  };

  explicit TestHost(TestBackend& backend, ReferenceHostCall host_call = nullptr)
      : backend_(backend), host_call_(std::move(host_call)) {}
  TestHost(const TestHost&) = delete;
  TestHost& operator=(const TestHost&) = delete;
  ~TestHost() override;

  Block* Upload(DeviceId device, absl::Span<const std::byte> bytes);
  std::shared_ptr<std::vector<std::byte>> Download(const Block& block);
  // The block that holds that byte, or null.
  const Block* FindBlock(const std::byte* address) const;
  // A copy of an output of the last call.
  Array Output(size_t position);
  // References that the runtime was given and has not released.
  int held_count() const { return held_count_; }

  absl::Status Allocate(TensorRef& tensor) override;
  void Release(void* /*owner*/) override { --held_count_; }
  absl::Status Call(int64_t id, absl::Span<const CallArgument> operands,
                    absl::Span<TensorRef> results) override;
  absl::Status Return(absl::Span<const TensorRef> outputs) override;
  ParallelFor& threads() override { return backend_.threads(); }
  absl::StatusOr<void*> Stream(int /*device_index*/) override {
    return backend_.stream();
  }

 private:
  // An Array that has no storage yet, and where to find it.
  struct Located {
    Array array;
    const Block* block;
    int64_t base_byte;
  };
  static Located Locate(const TensorRef& tensor);
  Array Fetch(const Located& located);
  Block* NewBlock(DeviceId device, int64_t bytes);

  TestBackend& backend_;
  ReferenceHostCall host_call_;
  std::list<Block> blocks_;
  std::vector<Located> outputs_;
  int held_count_ = 0;
};

}  // namespace sirocco
