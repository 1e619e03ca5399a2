#include "tests/cuda_double/double_fixture.h"

#include <numeric>
#include <utility>

namespace sirocco::cuda_double {
namespace {

constexpr CodeBuilder::Parameter kArray = {DType::kI32, true, 1};

}  // namespace

TestKernel::TestKernel(Module& module, int threads)
    : code(module, "kernel", {kArray, kArray}),
      in(code.parameter(0)),
      out(code.parameter(1)),
      thread(Register("tid.x")),
      block(Register("ctaid.x")) {
  LLVMSetFunctionCallConv(code.function(), LLVMPTXKernelCallConv);
  code.AddAttribute("nvvm.reqntid", std::to_string(threads));
}

Value TestKernel::Register(const std::string& name) {
  return code.Call("llvm.nvvm.read.ptx.sreg." + name, {}, DType::kI32, 1);
}

Value TestKernel::Shared(DType dtype, int count) {
  LLVMTypeRef type = LLVMArrayType2(code.Type(dtype), count);
  LLVMValueRef array =
      LLVMAddGlobalInAddressSpace(code.module().get(), type, "shared", 3);
  LLVMSetLinkage(array, LLVMInternalLinkage);
  LLVMSetInitializer(array, LLVMGetUndef(type));
  LLVMSetAlignment(array, 16);
  return {&code, array, dtype};
}

void TestKernel::Barrier() {
  code.Call("llvm.nvvm.barrier.cta.sync.aligned.all",
            {code.Int(0, DType::kI32)});
}

Value TestKernel::Shuffle(const std::string& mode, Value value, int lane,
                          int clamp) {
  return code.Call("llvm.nvvm.shfl.sync." + mode + ".i32",
                   {code.Int(-1, DType::kI32), value,
                    code.Int(lane, DType::kI32), code.Int(clamp, DType::kI32)},
                   DType::kI32, 1);
}

void DoubleFixture::Start(const CudaDoubleOptions& options) {
  double_ = MakeCudaDouble(options);
  const absl::StatusOr<CudaDriver> driver = CudaDriver::Load(*double_);
  ASSERT_TRUE(driver.ok()) << driver.status();
  cuda_ = *driver;
  ASSERT_EQ(cuda_.cuInit(0), CUDA_SUCCESS);
  ASSERT_EQ(cuda_.cuDevicePrimaryCtxRetain(&context_, 0), CUDA_SUCCESS);
  ASSERT_EQ(cuda_.cuCtxSetCurrent(context_), CUDA_SUCCESS);
  std::vector<int> values(256);
  out_ = Upload(values);
  std::iota(values.begin(), values.end(), 0);
  in_ = Upload(values);
}

absl::StatusOr<std::string> DoubleFixture::MakeImage(const Body& body,
                                                     int threads) {
  Module module("test");
  {
    TestKernel kernel(module, threads);
    body(kernel);
  }
  return double_->MakeImage(std::move(module), {});
}

CUfunction DoubleFixture::Load(const Body& body) {
  const absl::StatusOr<std::string> image = MakeImage(body);
  EXPECT_TRUE(image.ok()) << image.status();
  CUfunction function = nullptr;
  if (cuda_.cuModuleLoadDataEx(&module_, image.value_or("").c_str(), 0, nullptr,
                               nullptr) == CUDA_SUCCESS) {
    cuda_.cuModuleGetFunction(&function, module_, "kernel");
  }
  return function;
}

CUresult DoubleFixture::Launch(CUfunction function, unsigned blocks,
                               CUstream stream, bool dependent) {
  CUlaunchAttribute attribute = {
      CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  attribute.value.programmaticStreamSerializationAllowed = dependent;
  const CUlaunchConfig config = {blocks, 1, 1,      kThreads,   1,
                                 1,      0, stream, &attribute, 1};
  void* parameters[] = {&in_, &out_};
  return cuda_.cuLaunchKernelEx(&config, function, parameters, nullptr);
}

std::string DoubleFixture::RunKernel(const Body& body, unsigned blocks) {
  Launch(Load(body), blocks);
  cuda_.cuStreamSynchronize(nullptr);
  return double_->error();
}

CUstream DoubleFixture::BeginCapture(CUstreamCaptureMode mode) {
  CUstream stream = nullptr;
  EXPECT_EQ(cuda_.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING),
            CUDA_SUCCESS);
  EXPECT_EQ(cuda_.cuStreamBeginCapture(stream, mode), CUDA_SUCCESS);
  return stream;
}

CUgraphExec DoubleFixture::EndCapture(CUstream stream) {
  CUgraphExec executable = nullptr;
  EXPECT_EQ(cuda_.cuStreamEndCapture(stream, &graph_), CUDA_SUCCESS);
  EXPECT_EQ(cuda_.cuGraphInstantiateWithFlags(&executable, graph_, 0),
            CUDA_SUCCESS);
  return executable;
}

}  // namespace sirocco::cuda_double
