// Starts a GPU function, and gives schedules the GPU's own operations.
#pragma once

#include <string>
#include <vector>

#include "kernels/body_emitter.h"
#include "kernels/cuda/assumptions.h"
#include "kernels/cuda/cuda_kernel.h"

namespace sirocco {

// The test double runs exactly these operations, in the LLVM forms named here.
class CudaFunctionBuilder {
 public:
  struct Options {
    int threads = 128;  // "nvvm.reqntid"
    int parameter_count = 0;
    DType index_type = DType::kI32;
    // "nvvm.minctasm": caps registers so that this many blocks fit on one
    // multiprocessor. With 0, ptxas guesses, and delays loads to save
    // registers.
    int resident_blocks = 0;
  };
  // The function has the parameters that CudaGrid describes, with pointers in
  // address space 1. Its frame starts by assuming element alignment only.
  // With CudaMachine::dependent_launch it opens with
  // llvm.nvvm.griddepcontrol.{launch.dependents,wait}.
  CudaFunctionBuilder(Module& module, const std::string& name,
                      const Kernel& kernel, const CudaMachine& machine,
                      const Options& options);
  ~CudaFunctionBuilder();

  // Lets the frame's accesses be as wide as `assumptions` allow.
  void AssumeAlignment(const CudaAssumptions& assumptions);

  CodeBuilder& code() { return code_; }
  KernelFrame& frame() { return frame_; }
  Value Parameter(int index);  // As the index type.
  Value Scratch(DType dtype);

  // llvm.nvvm.read.ptx.sreg.{tid.x, ctaid.*, nctaid.*}, as the index type.
  Value ThreadIndex();
  Value BlockIndex(int dimension = 0);
  Value BlockCount(int dimension = 0);

  // A global in address space 3, aligned to 16 bytes.
  Value SharedArray(DType dtype, int64_t count);
  // llvm.nvvm.barrier.cta.sync.aligned.all. Every thread must reach it.
  void Barrier();
  // llvm.nvvm.shfl.sync.{bfly,up,idx}.i32 over a full warp, on a scalar of any
  // dtype. Every thread of the warp must reach it.
  Value ShuffleXor(Value value, int lane_mask);
  Value ShuffleUp(Value value, int distance);
  Value ShuffleFrom(Value value, Value lane);
  // atomicrmw or a cmpxchg loop, on a scalar of any dtype.
  void AtomicUpdate(ScalarOp op, Value pointer, Value value);

  // With dependent launch, emits llvm.nvvm.prefetch.global.L2 of each pointer,
  // and moves the wait here, which every thread must reach. What comes before
  // may not touch memory that a running kernel could write.
  void PrefetchAndWait(absl::Span<const Value> pointers);
  // A second wait, ahead of that one.
  void WaitIf(Value condition);

  // One step of a reduction, where the sign of a zero extreme is free.
  Value Combine(ScalarOp op, Value a, Value b);
  // Combines by kAdd, kMul, kMin or kMax over each aligned group of `group`
  // threads, a power of two up to the block's size. Every thread of the block
  // must call it, and gets its group's result.
  Value ReduceAcrossThreads(ScalarOp op, Value value, int group);
  // The same for several values at once, which share their barriers.
  std::vector<Value> ReduceAcrossThreads(absl::Span<const ScalarOp> ops,
                                         std::vector<Value> values, int group);

 private:
  void CompareAndSwap(ScalarOp op, Value pointer, Value value);
  Value SpecialRegister(const std::string& name);
  Value Shuffle(const std::string& mode, Value value, Value lane, int clamp);
  Value ReduceInWarp(ScalarOp op, Value value, int group);
  void ReportFault(int fault, Value culprit);

  Options options_;
  bool dependent_launch_;
  LLVMValueRef wait_ = nullptr;
  CodeBuilder code_;
  KernelFrame frame_;
};

}  // namespace sirocco
