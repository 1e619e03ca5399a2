// The double's driver API. Each function is named and typed as in cuda.h.
#pragma once

#include <cuda.h>

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "tests/cuda_double/cpu_module.h"
#include "tests/cuda_double/double.h"
#include "tests/cuda_double/engine.h"
#include "tests/cuda_double/handle_table.h"

#define SIROCCO_RETURN_IF_CUDA_ERROR(expression)                         \
  do {                                                                   \
    if (const CUresult sirocco_code = (expression)) return sirocco_code; \
  } while (false)

namespace sirocco::cuda_double {

// Callers hold mutex(), and call Enter first.
class Driver {
 public:
  // Each includes those before it. kContext also needs that nothing faulted.
  enum class Needs : uint8_t { kNothing, kInit, kContext };
  // Work for a stream, other than a kernel. An error is a sticky fault.
  using Task = std::function<absl::Status()>;

  explicit Driver(const CudaDoubleOptions& options);

  std::mutex& mutex() { return mutex_; }
  CudaDoubleOptions& options() { return options_; }
  CudaDoubleCounters& counters() { return counters_; }
  const Memory& memory() const { return memory_; }
  std::string error() const { return fault_ ? fault_text_ : first_breach_; }

  CUresult Enter(const char* function, Needs needs);
  // Notes that the caller broke a rule, and returns `code`.
  CUresult Breach(CUresult code, absl::string_view rule);
  // The text of the latest error. It lives as long as the driver.
  const char* last_message() const { return last_message_; }
  // The device whose context is current, or -1.
  int CurrentDevice() { return Caller().device; }
  // Runs the task, or captures it.
  CUresult SubmitTask(CUstream stream, Task task);
  // For calls that a capture forbids unless the mode is relaxed.
  CUresult CheckAllowedDuringCapture();

  // driver_context.cc
  CUresult DriverGetVersion(int* version);
  CUresult Init(unsigned flags);
  CUresult GetErrorName(CUresult code, const char** name);
  CUresult GetErrorString(CUresult code, const char** text);
  CUresult DeviceGetCount(int* count);
  CUresult DeviceGet(CUdevice* device, int ordinal);
  CUresult DeviceGetAttribute(int* value, CUdevice_attribute attribute,
                              CUdevice device);
  CUresult DevicePrimaryCtxRetain(CUcontext* context, CUdevice device);
  CUresult DevicePrimaryCtxRelease(CUdevice device);
  CUresult CtxGetCurrent(CUcontext* context);
  CUresult CtxSetCurrent(CUcontext context);

  // driver_kernels.cc
  CUresult ModuleLoadDataEx(CUmodule* module, const void* image, unsigned count,
                            CUjit_option* options, void** values);
  CUresult ModuleGetFunction(CUfunction* function, CUmodule module,
                             const char* name);
  CUresult ModuleUnload(CUmodule module);
  CUresult LaunchKernelEx(const CUlaunchConfig* config, CUfunction function,
                          void** parameters, void** extra);

  // driver_memory.cc
  CUresult MemAlloc(CUdeviceptr* address, size_t bytes);
  CUresult MemFree(CUdeviceptr address);
  CUresult MemHostAlloc(void** pointer, size_t bytes, unsigned flags);
  CUresult MemHostGetDevicePointer(CUdeviceptr* address, void* pointer,
                                   unsigned flags);
  CUresult MemFreeHost(void* pointer);
  CUresult MemsetD8Async(CUdeviceptr to, unsigned char value, size_t count,
                         CUstream stream);
  CUresult MemsetD32Async(CUdeviceptr to, unsigned value, size_t count,
                          CUstream stream);
  CUresult MemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes,
                           CUstream stream);
  CUresult MemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes,
                           CUstream stream);
  CUresult MemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                           CUstream stream);
  CUresult MemcpyPeerAsync(CUdeviceptr to, CUcontext to_context,
                           CUdeviceptr from, CUcontext from_context,
                           size_t bytes, CUstream stream);

  // driver_streams.cc
  CUresult CtxSynchronize();
  CUresult StreamCreate(CUstream* handle, unsigned flags);
  CUresult StreamDestroy(CUstream handle);
  CUresult StreamGetId(CUstream handle, unsigned long long* id);
  CUresult StreamSynchronize(CUstream handle);
  CUresult StreamWaitEvent(CUstream handle, CUevent event_handle,
                           unsigned flags);
  CUresult EventCreate(CUevent* handle, unsigned flags);
  CUresult EventRecord(CUevent handle, CUstream stream_handle);
  CUresult EventSynchronize(CUevent handle);
  CUresult EventElapsedTime(float* milliseconds, CUevent from, CUevent to);
  CUresult EventDestroy(CUevent handle);

  // driver_graphs.cc
  CUresult StreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status);
  CUresult StreamBeginCapture(CUstream handle, CUstreamCaptureMode mode);
  CUresult StreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status,
                                cuuint64_t* id, CUgraph* graph,
                                const CUgraphNode** dependencies,
                                const CUgraphEdgeData** edges, size_t* count);
  CUresult StreamUpdateCaptureDependencies(CUstream handle, CUgraphNode* nodes,
                                           const CUgraphEdgeData* edges,
                                           size_t count, unsigned flags);
  CUresult StreamEndCapture(CUstream handle, CUgraph* graph);
  CUresult ThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode);
  CUresult GraphInstantiateWithFlags(CUgraphExec* handle, CUgraph graph_handle,
                                     unsigned long long flags);
  CUresult GraphExecKernelNodeSetParams(CUgraphExec handle, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* launch);
  CUresult GraphLaunch(CUgraphExec handle, CUstream stream_handle);
  CUresult GraphExecDestroy(CUgraphExec handle);
  CUresult GraphDestroy(CUgraph handle);

 private:
  struct HostThread {
    int device = -1;
    CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  };
  struct Context {
    CUcontext handle = NewHandle<CUcontext>();
    CUstream legacy_stream = nullptr;
    int references = 0;
  };
  struct LoadedModule {
    int device;
    CpuModule code;
    std::vector<CUfunction> functions;  // One for each kernel.
  };
  struct Function {
    int device;
    const CpuKernel* kernel;
  };
  struct KernelCall {
    CUfunction function = nullptr;
    Grid grid;
  };
  using Work = std::variant<KernelCall, Task>;
  struct Graph {
    int device;
    std::vector<CUgraphNode> nodes;
    std::vector<Work> work;
    std::vector<std::vector<CUgraphNode>> dependencies;
  };
  struct GraphExec {
    CUgraph source;
    Graph graph;
  };
  struct Capture {
    CUgraph graph;
    CUstreamCaptureMode mode;
    const HostThread* thread;
    bool is_invalid = false;
    std::vector<CUgraphNode> dependencies;  // Of the next node.
  };
  struct Stream {
    int device;
    // Whether it synchronises with the legacy stream.
    bool is_blocking = false;
    bool ends_in_kernel = false;
    std::optional<Capture> capture;
  };
  struct Event {
    int device;
    bool is_recorded = false;
    CUgraph captured_in = nullptr;
    bool is_timed = false;
    int64_t nanoseconds = 0;  // On the host's clock, since work runs at once.
  };

  HostThread& Caller();
  CUresult CheckDevice(CUdevice device);
  // A Breach for a handle that was never made, or was destroyed.
  CUresult Unknown(absl::string_view what);
  void SetFault(CUresult code, std::string text);

  CUresult PrepareCall(const CUDA_KERNEL_NODE_PARAMS& launch, int device,
                       KernelCall& call);
  CUresult CheckGrid(const CUDA_KERNEL_NODE_PARAMS& launch,
                     const CpuKernel& kernel);
  void RunKernel(const KernelCall& call, const Stream& stream);

  CUresult Allocate(size_t bytes, int device, uint64_t& address);
  CUresult Free(uint64_t address, bool on_host);
  CUresult CheckRange(uint64_t address, size_t bytes);
  CUresult CheckHostRange(const void* pointer, size_t bytes, CUstream stream);
  CUresult Fill(CUdeviceptr to, uint32_t value, size_t unit, size_t count,
                CUstream stream);
  CUresult Copy(uint64_t to, uint64_t from, size_t bytes, CUstream stream);

  // Null stands for the current context's legacy stream.
  CUresult FindStream(CUstream handle, Stream*& stream);
  // The same, for a call that gives the stream work or waits for it.
  CUresult UseStream(CUstream handle, Stream*& stream);
  // A capture that any use of `stream` would implicitly join, or null.
  Capture* ImplicitCapture(const Stream& stream);
  CUresult Invalidate(Capture& capture, CUresult code, absl::string_view rule);
  CUresult Submit(CUstream handle, Work work);
  void Run(const Work& work, Stream& stream);

  std::mutex mutex_;
  CudaDoubleOptions options_;
  CudaDoubleCounters counters_;
  Memory memory_;
  Engine engine_;

  const char* function_ = "";
  CUresult fault_ = CUDA_SUCCESS;
  std::string fault_text_;
  std::string first_breach_;
  CUresult last_code_ = CUDA_SUCCESS;
  const char* last_message_ = "";
  std::set<std::string> breaches_;

  std::map<uint64_t, HostThread> threads_;
  std::vector<Context> contexts_;
  HandleTable<CUmodule, LoadedModule> modules_;
  HandleTable<CUfunction, Function> functions_;
  HandleTable<CUstream, Stream> streams_;
  HandleTable<CUevent, Event> events_;
  HandleTable<CUgraph, Graph> graphs_;
  HandleTable<CUgraphExec, GraphExec> executables_;
};

}  // namespace sirocco::cuda_double
