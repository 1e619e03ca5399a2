#include "tests/runtime/cuda/caller.h"

#include <numeric>
#include <random>

#include "runtime/files/byte_layout.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

// The owner of every tensor that a call sees is a GpuTensor.
GpuTensor FromRef(const TensorRef& ref) {
  GpuTensor tensor = *static_cast<const GpuTensor*>(ref.owner);
  tensor.shape.assign(ref.shape.begin(), ref.shape.end());
  tensor.offset += ref.offset;
  return tensor;
}

void HandOver(const GpuTensor& tensor, TensorRef& ref) {
  ref.data = tensor.data();
  ref.owner = new GpuTensor(tensor);
}

std::shared_ptr<CUstream_st> NewStream(
    const std::shared_ptr<CudaContext>& context) {
  const CudaContext::Scope scope(*context);
  CUstream stream = nullptr;
  EXPECT_EQ(context->driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING),
            CUDA_SUCCESS);
  return {stream, [context](CUstream made) {
            context->Release([&] { context->driver().cuStreamDestroy(made); });
          }};
}

}  // namespace

int64_t GpuTensor::count() const {
  return std::reduce(shape.begin(), shape.end(), int64_t{1},
                     std::multiplies<>());
}

GpuTensor CudaCaller::Empty(DType dtype, std::vector<int64_t> shape,
                            int64_t offset) {
  GpuTensor tensor = {
      .dtype = dtype, .shape = std::move(shape), .offset = offset};
  const int64_t bytes = (tensor.count() + offset) * ByteSize(dtype);
  tensor.memory.reset(backend_.Allocate(kCuda0, bytes),
                      [&backend = backend_, bytes](void* memory) {
                        backend.Free(kCuda0, memory, bytes);
                      });
  return tensor;
}

GpuTensor CudaCaller::Make(DType dtype, std::vector<int64_t> shape,
                           const std::vector<double>& values, int64_t offset) {
  GpuTensor tensor = Empty(dtype, std::move(shape), offset);
  Write(tensor, values);
  return tensor;
}

void CudaCaller::Write(const GpuTensor& tensor,
                       const std::vector<double>& values) {
  const int size = ByteSize(tensor.dtype);
  std::vector<std::byte> bytes(values.size() * size);
  for (size_t i = 0; i < values.size(); ++i) {
    Scalar::FromDouble(values[i]).Cast(tensor.dtype).Store(&bytes[i * size]);
  }
  backend_.Upload(kCuda0, tensor.data(), bytes.data(), std::ssize(bytes));
}

std::vector<double> CudaCaller::Read(const GpuTensor& tensor) {
  {
    const CudaContext::Scope scope(*backend_.context());
    EXPECT_EQ(backend_.context()->Synchronize(stream_), absl::OkStatus());
  }
  const int size = ByteSize(tensor.dtype);
  std::vector<std::byte> bytes(tensor.count() * size);
  backend_.Download(kCuda0, bytes.data(), tensor.data(), std::ssize(bytes));
  std::vector<double> values(tensor.count());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = Scalar::Load(&bytes[i * size], tensor.dtype).ToDouble();
  }
  return values;
}

absl::StatusOr<GpuTensor> CudaCaller::Run(
    const Program& program, const std::vector<GpuTensor>& inputs) {
  std::vector<GpuTensor> owners = inputs;
  std::vector<std::vector<int64_t>> strides(inputs.size());
  std::vector<CallArgument> arguments(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    strides[i] = RowMajorStrides(inputs[i].shape);
    arguments[i].tensor = {.data = inputs[i].data(),
                           .dtype = inputs[i].dtype,
                           .device = kCuda0,
                           .shape = inputs[i].shape,
                           .strides = strides[i],
                           .owner = &owners[i]};
  }
  SIROCCO_RETURN_IF_ERROR(program.Run(arguments, *this));
  return std::exchange(returned_, {});
}

absl::Status CudaCaller::Allocate(TensorRef& tensor) {
  const GpuTensor made =
      Empty(tensor.dtype, {tensor.shape.begin(), tensor.shape.end()});
  if (is_capturing_) kept_.push_back(made);
  HandOver(made, tensor);
  return absl::OkStatus();
}

void CudaCaller::Release(void* owner) { delete static_cast<GpuTensor*>(owner); }

absl::Status CudaCaller::Call(int64_t /*id*/,
                              absl::Span<const CallArgument> operands,
                              absl::Span<TensorRef> results) {
  SIROCCO_ASSIGN_OR_RETURN(const GpuTensor result,
                           host_call_(FromRef(operands[0].tensor)));
  HandOver(result, results[0]);
  return absl::OkStatus();
}

absl::Status CudaCaller::Return(absl::Span<const TensorRef> outputs) {
  returned_ = FromRef(outputs[0]);
  return absl::OkStatus();
}

CallersGraph::CallersGraph(CudaBackend& backend, CudaCaller& caller,
                           absl::FunctionRef<absl::Status()> calls)
    : context_(*backend.context()),
      stream_(static_cast<CUstream>(backend.stream())) {
  const CudaDriver& driver = context_.driver();
  const CudaContext::Scope scope(context_);
  const auto side = NewStream(backend.context());
  EXPECT_EQ(
      driver.cuStreamBeginCapture(side.get(), CU_STREAM_CAPTURE_MODE_GLOBAL),
      CUDA_SUCCESS);
  caller.stream_ = side.get();
  caller.is_capturing_ = true;
  EXPECT_EQ(calls(), absl::OkStatus());
  caller.is_capturing_ = false;
  caller.stream_ = stream_;
  CUgraph source = nullptr;
  EXPECT_EQ(driver.cuStreamEndCapture(side.get(), &source), CUDA_SUCCESS);
  if (source == nullptr) return;
  EXPECT_EQ(driver.cuGraphInstantiateWithFlags(&graph_, source, 0),
            CUDA_SUCCESS);
  driver.cuGraphDestroy(source);
}

CallersGraph::~CallersGraph() {
  if (graph_ == nullptr) return;
  context_.Release([this] { context_.driver().cuGraphExecDestroy(graph_); });
}

void CallersGraph::Launch() const {
  ASSERT_NE(graph_, nullptr);
  const CudaContext::Scope scope(context_);
  EXPECT_EQ(context_.driver().cuGraphLaunch(graph_, stream_), CUDA_SUCCESS);
}

std::vector<double> SmallIntegers(int64_t count, int seed) {
  std::mt19937 random(seed);
  std::vector<double> values(count);
  for (double& value : values) value = static_cast<double>(random() % 5) - 2;
  return values;
}

void CudaRuntimeTest::TearDown() {
  EXPECT_EQ(backend.Synchronize(), absl::OkStatus());
  EXPECT_THAT(backend.notes(), testing::IsEmpty());
}

std::shared_ptr<CUstream_st> CudaRuntimeTest::MakeStream() {
  return NewStream(backend.context());
}

}  // namespace sirocco
