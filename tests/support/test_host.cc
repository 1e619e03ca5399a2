#include "tests/support/test_host.h"

#include <algorithm>

#include "symbolic/status.h"

namespace sirocco {

TestHost::~TestHost() {
  for (const Block& block : blocks_) {
    backend_.Free(block.device, block.data, block.bytes);
  }
}

TestHost::Block* TestHost::NewBlock(DeviceId device, int64_t bytes) {
  auto* data = static_cast<std::byte*>(backend_.Allocate(device, bytes));
  return &blocks_.emplace_back(Block{device, data, bytes});
}

TestHost::Block* TestHost::Upload(DeviceId device,
                                  absl::Span<const std::byte> bytes) {
  Block* block = NewBlock(device, std::ssize(bytes));
  if (!bytes.empty())
    backend_.Upload(device, block->data, bytes.data(), block->bytes);
  return block;
}

std::shared_ptr<std::vector<std::byte>> TestHost::Download(const Block& block) {
  auto bytes = std::make_shared<std::vector<std::byte>>(block.bytes);
  if (block.bytes > 0) {
    backend_.Download(block.device, bytes->data(), block.data, block.bytes);
  }
  return bytes;
}

const TestHost::Block* TestHost::FindBlock(const std::byte* address) const {
  const auto found = std::ranges::find_if(blocks_, [&](const Block& block) {
    return block.data <= address && address < block.data + block.bytes;
  });
  return found != blocks_.end() ? &*found : nullptr;
}

TestHost::Located TestHost::Locate(const TensorRef& tensor) {
  const auto* block = static_cast<const Block*>(tensor.owner);
  return {{.dtype = tensor.dtype,
           .shape = {tensor.shape.begin(), tensor.shape.end()},
           .strides = {tensor.strides.begin(), tensor.strides.end()},
           .offset = tensor.offset},
          block,
          static_cast<std::byte*>(tensor.data) - block->data -
              tensor.offset * ByteSize(tensor.dtype)};
}

Array TestHost::Fetch(const Located& located) {
  Array array = located.array;
  array.storage = Download(*located.block);
  array.base = array.storage->data() + located.base_byte;
  return array;
}

Array TestHost::Output(size_t position) { return Fetch(outputs_.at(position)); }

absl::Status TestHost::Allocate(TensorRef& tensor) {
  int64_t bytes = ByteSize(tensor.dtype);
  for (const int64_t size : tensor.shape) bytes *= size;
  Block* block = NewBlock(tensor.device, bytes);
  tensor.data = block->data;
  tensor.owner = block;
  ++held_count_;
  return absl::OkStatus();
}

absl::Status TestHost::Call(int64_t id, absl::Span<const CallArgument> operands,
                            absl::Span<TensorRef> results) {
  SIROCCO_RETURN_IF_ERROR(backend_.Synchronize());
  std::vector<Array> read;
  for (const CallArgument& operand : operands) {
    if (operand.is_tensor) read.push_back(Fetch(Locate(operand.tensor)));
  }
  std::vector<Array> written;
  for (TensorRef& result : results) {
    SIROCCO_RETURN_IF_ERROR(Allocate(result));
    written.push_back(Fetch(Locate(result)));
  }
  if (absl::Status status = host_call_(id, read, written); !status.ok()) {
    held_count_ -= static_cast<int>(results.size());
    return status;
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const std::vector<std::byte>& bytes = *written[i].storage;
    if (bytes.empty()) continue;
    backend_.Upload(results[i].device, results[i].data, bytes.data(),
                    std::ssize(bytes));
  }
  return absl::OkStatus();
}

absl::Status TestHost::Return(absl::Span<const TensorRef> outputs) {
  outputs_.clear();
  for (const TensorRef& output : outputs) outputs_.push_back(Locate(output));
  return absl::OkStatus();
}

}  // namespace sirocco
