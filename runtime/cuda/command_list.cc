#include "runtime/cuda/command_list.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>
#include <variant>

#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "symbolic/status.h"

namespace sirocco {
namespace {

using Command = CudaCommandList::Command;

constexpr int64_t kWorkspaceAlignment = 256;
// Launches that need more scratch share the first lane's, which bounds the sum.
constexpr int64_t kMaxSideScratch = 4 << 20;

int64_t AlignWorkspace(int64_t bytes) {
  return (bytes + kWorkspaceAlignment - 1) & -kWorkspaceAlignment;
}

CudaBindings InLane(const Command& command, CudaBindings bindings) {
  bindings.scratch =
      static_cast<char*>(bindings.scratch) + command.scratch_offset;
  return bindings;
}

PerOperand<std::optional<CudaOperand>> OperandsOf(const CudaGemm& gemm) {
  PerOperand<std::optional<CudaOperand>> operands;
  operands[kGemmA] = gemm.a.memory;
  operands[kGemmB] = gemm.b.memory;
  operands[kGemmResult] = gemm.result.memory;
  operands[kGemmBias] = gemm.bias;
  if (gemm.addend) operands[kGemmAddend] = gemm.addend->memory;
  return operands;
}

PerOperand<std::optional<CudaOperand>> OperandsOf(
    const CudaAttention& attention) {
  using enum CudnnAttention::Operand;
  PerOperand<std::optional<CudaOperand>> operands;
  operands[kQuery] = attention.query.memory;
  operands[kKey] = attention.key.memory;
  operands[kValue] = attention.value.memory;
  operands[kResult] = attention.result.memory;
  if (attention.bias) operands[kBias] = attention.bias->memory;
  return operands;
}

PerOperand<std::optional<CudaOperand>> OperandsOf(
    const CudaConvolution& convolution) {
  PerOperand<std::optional<CudaOperand>> operands;
  std::ranges::copy(convolution.memory, operands.begin());
  return operands;
}

// The address of each of a kernel's arguments, as the driver takes them.
absl::InlinedVector<void*, 64> Arguments(const Command& command,
                                         const CudaBindings& bindings) {
  absl::InlinedVector<void*, 64> arguments;
  for (int slot : command.buffer_slots) {
    arguments.push_back(const_cast<void**>(&bindings.pointers[slot]));
  }
  arguments.push_back(const_cast<void**>(&bindings.scratch));
  for (const int64_t& constant : command.constants) {
    arguments.push_back(const_cast<int64_t*>(&constant));
  }
  return arguments;
}

absl::Status CallLibrary(const Command& command, const CudaBindings& bindings,
                         CUstream stream) {
  const auto find = [&](const CudaOperand& operand) {
    void* base = operand.buffer == CudaOperand::kScratch
                     ? bindings.scratch
                     : bindings.pointers[operand.buffer];
    return static_cast<char*>(base) + operand.byte_offset;
  };
  PerOperand<void*> operands = {};
  for (size_t i = 0; i < operands.size(); ++i) {
    if (command.operands[i]) operands[i] = find(*command.operands[i]);
  }
  return command.library->Run(
      operands, find({.byte_offset = command.workspace_offset}), stream);
}

// A call fails too, through no fault of the library's, if memory is short or
// the caller's capture is broken.
bool IsRefusal(const absl::Status& failure, const CudaDriver& driver,
               CUstream stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  return !absl::IsResourceExhausted(failure) &&
         driver.cuStreamIsCapturing(stream, &capture) == CUDA_SUCCESS &&
         capture != CU_STREAM_CAPTURE_STATUS_INVALIDATED;
}

// The buffers that earlier launches write. Adds this one's to `written`.
uint64_t FindUnsettled(const Launch& launch,
                       absl::flat_hash_set<int>& written) {
  uint64_t unsettled = 0;
  for (size_t i = 0; i < launch.accesses.size(); ++i) {
    if (written.contains(launch.accesses[i].memory))
      unsettled |= uint64_t{1} << i;
  }
  for (const Launch::Access& access : launch.accesses) {
    if (access.writes) written.insert(access.memory);
  }
  return unsettled;
}

}  // namespace

// Adds one launch's commands to a list.
class CudaCommandList::Resolver {
 public:
  Resolver(const Services& services, const Launch& launch, uint64_t unsettled,
           const std::vector<bool>& in_arena, absl::Span<void* const> pointers)
      : services_(services),
        launch_(launch),
        unsettled_(unsettled),
        kernel_(static_cast<const CudaLoadedKernel&>(*launch.kernel)),
        in_arena_(in_arena),
        pointers_(pointers) {}

  absl::Status AddTo(CudaCommandList& list) {
    list.needs_.push_back(launch_.kernel);
    if (kernel_.has_checks()) {
      auto tag = services_.faults->Register(launch_.describe_fault);
      tag_ = *tag;
      list.needs_.push_back(std::move(tag));
    }
    if (!Plan(/*use_libraries=*/true) && !Plan(/*use_libraries=*/false)) {
      return absl::InternalError(kernel_.name() +
                                 " has no plan that does without libraries");
    }
    for (size_t i = 0; i < commands_.size(); ++i) {
      if (const auto* grid = std::get_if<CudaGrid>(&plan_.commands[i])) {
        if (std::ranges::min(grid->blocks) == 0) continue;
        SIROCCO_ASSIGN_OR_RETURN(commands_[i], ResolveGrid(*grid));
      }
      list.commands_.push_back(std::move(commands_[i]));
    }
    return absl::OkStatus();
  }

  int64_t scratch_bytes() const { return scratch_bytes_; }

 private:
  // Resolves only the library calls, so that a plan that one of them refuses
  // costs no compile of a rare function.
  bool Plan(bool use_libraries) {
    CudaLaunchFacts facts = {.symbols = launch_.symbols,
                             .unsettled = unsettled_,
                             .use_libraries = use_libraries};
    for (size_t i = 0; i < launch_.buffers.size(); ++i) {
      if (IsMisaligned(pointers_[launch_.buffers[i]])) {
        facts.misaligned |= uint64_t{1} << i;
      }
    }
    plan_ = kernel_.schedule().plan(facts);
    scratch_bytes_ = plan_.scratch_bytes;
    commands_.assign(plan_.commands.size(), {});
    for (size_t i = 0; i < commands_.size(); ++i) {
      const auto resolve = [&](const auto& call) {
        return ResolveCall(call, commands_[i]);
      };
      if (!std::visit(resolve, plan_.commands[i])) return false;
    }
    return true;
  }

  static bool ResolveCall(const CudaGrid& /*grid*/, Command& /*command*/) {
    return true;
  }

  template <typename Call>
  bool ResolveCall(const Call& call, Command& command) {
    command.operands = OperandsOf(call);
    PerOperand<int> alignments;
    alignments.fill(kFullAlignment);
    for (size_t i = 0; i < alignments.size(); ++i) {
      if (!command.operands[i]) continue;
      CudaOperand& operand = *command.operands[i];
      alignments[i] = AlignmentOf(operand.byte_offset);
      if (operand.buffer == CudaOperand::kScratch) continue;
      operand.buffer = launch_.buffers[operand.buffer];
      if (!in_arena_[operand.buffer]) {
        command.moving_slots.push_back(operand.buffer);
      }
      // Other calls may be misaligned by other amounts.
      if (IsMisaligned(pointers_[operand.buffer])) {
        alignments[i] = ByteSize(DTypeOf(call, i));
      }
    }
    command.library = services_.libraries->Plan(call, alignments);
    if (command.library == nullptr) return false;
    if (const int64_t bytes = command.library->workspace_bytes(); bytes > 0) {
      command.workspace_offset = AlignWorkspace(plan_.scratch_bytes);
      scratch_bytes_ =
          std::max(scratch_bytes_, command.workspace_offset + bytes);
    }
    return true;
  }

  static DType DTypeOf(const CudaGemm& gemm, size_t operand) {
    return GemmOperandDType(gemm, static_cast<GemmOperand>(operand));
  }
  template <typename CudnnCall>
  static DType DTypeOf(const CudnnCall& call, size_t /*operand*/) {
    return call.dtype;
  }

  absl::StatusOr<Command> ResolveGrid(const CudaGrid& grid) const {
    if (std::ranges::max(grid.blocks) > std::numeric_limits<int32_t>::max()) {
      return absl::InternalError(kernel_.name() + " has too many blocks");
    }
    Command command;
    SIROCCO_ASSIGN_OR_RETURN(command.function, kernel_.Function(grid.function));
    std::ranges::copy(grid.blocks, command.blocks.begin());
    command.threads = grid.threads;
    command.buffer_slots = launch_.buffers;
    for (int slot : launch_.buffers) {
      if (!in_arena_[slot]) command.moving_slots.push_back(slot);
    }
    command.constants = {static_cast<int64_t>(services_.faults->record()),
                         tag_};
    for (const auto* values : {&launch_.symbols, &grid.parameters}) {
      command.constants.insert(command.constants.end(), values->begin(),
                               values->end());
    }
    return command;
  }

  const Services& services_;
  const Launch& launch_;
  uint64_t unsettled_;
  const CudaLoadedKernel& kernel_;
  const std::vector<bool>& in_arena_;
  absl::Span<void* const> pointers_;
  int64_t tag_ = 0;
  CudaLaunchPlan plan_;
  std::vector<Command> commands_;  // One for each of the plan's.
  int64_t scratch_bytes_ = 0;      // The plan's, and its libraries' workspace.
};

absl::StatusOr<std::shared_ptr<const CudaCommandList>> CudaCommandList::Resolve(
    const Services& services, absl::Span<const Launch> launches,
    const std::vector<bool>& in_arena, absl::Span<void* const> pointers) {
  const CudaContext::RelaxedScope scope(*services.context);
  std::shared_ptr<CudaCommandList> list(new CudaCommandList);
  list->context_ = services.context;
  std::vector<int64_t> scratch_bytes;
  absl::flat_hash_set<int> written;
  for (const Launch& launch : launches) {
    Resolver resolver(services, launch, FindUnsettled(launch, written),
                      in_arena, pointers);
    SIROCCO_RETURN_IF_ERROR(resolver.AddTo(*list));
    list->launch_ends_.push_back(list->size());
    scratch_bytes.push_back(resolver.scratch_bytes());
  }
  list->SpreadOverLanes(launches, scratch_bytes);
  return list;
}

void CudaCommandList::SpreadOverLanes(absl::Span<const Launch> launches,
                                      absl::Span<const int64_t> scratch_bytes) {
  CudaLanes lanes;
  std::array<int64_t, CudaLanes::kCount> lane_bytes = {};
  std::vector<int> lane_of_command;
  std::vector<int> last_commands;  // Of the launches that have any.
  for (size_t i = 0; i < launches.size(); ++i) {
    const int begin = static_cast<int>(lane_of_command.size());
    const int end = launch_ends_[i];
    if (begin == end) continue;
    const CudaLanes::Place place =
        lanes.Add(launches[i].accesses, scratch_bytes[i] > kMaxSideScratch);
    for (const int launch : place.follows)
      commands_[begin].follows.push_back(last_commands[launch]);
    for (int index = begin + 1; index < end; ++index)
      commands_[index].follows = {index - 1};
    lane_of_command.resize(end, place.lane);
    last_commands.push_back(end - 1);
    lane_bytes[place.lane] =
        std::max(lane_bytes[place.lane], AlignWorkspace(scratch_bytes[i]));
  }
  std::array<int64_t, CudaLanes::kCount> offsets = {};
  std::exclusive_scan(lane_bytes.begin(), lane_bytes.end(), offsets.begin(),
                      int64_t{0});
  scratch_bytes_ = offsets.back() + lane_bytes.back();
  for (int index = 0; index < size(); ++index)
    commands_[index].scratch_offset = offsets[lane_of_command[index]];
}

absl::Status CudaCommandList::QueueLaunch(int launch, bool may_start_early,
                                          const CudaBindings& bindings,
                                          CUstream stream) const {
  const int begin = launch == 0 ? 0 : launch_ends_[launch - 1];
  for (int index = begin; index < launch_ends_[launch]; ++index) {
    absl::Status status = QueueOne(index, index > (may_start_early ? 0 : begin),
                                   bindings, stream);
    if (status.ok()) continue;
    CudaLibraryPlan* library = commands_[index].library.get();
    if (library != nullptr && IsRefusal(status, context_->driver(), stream)) {
      context_->Log("a generated kernel replaces a library call", status);
      library->is_refused = true;
      is_refused_ = true;
    }
    return status;
  }
  return absl::OkStatus();
}

absl::Status CudaCommandList::Queue(int begin, int end,
                                    const CudaBindings& bindings,
                                    CUstream stream) const {
  for (int index = begin; index < end; ++index) {
    SIROCCO_RETURN_IF_ERROR(QueueOne(index, index > begin, bindings, stream));
  }
  return absl::OkStatus();
}

// A library's kernel may overlap with work from before the list. The first
// generated one waits that out, so that later ones may read their inputs early.
bool CudaCommandList::FollowsGeneratedKernel(int index) const {
  return std::any_of(
      commands_.begin(), commands_.begin() + index,
      [](const Command& command) { return command.library == nullptr; });
}

absl::Status CudaCommandList::QueueOne(int index, bool follows_another,
                                       const CudaBindings& bindings,
                                       CUstream stream) const {
  const Command& command = commands_[index];
  const CudaBindings own = InLane(command, bindings);
  if (command.library != nullptr) return CallLibrary(command, own, stream);

  CUlaunchConfig config = {.gridDimX = command.blocks[0],
                           .gridDimY = command.blocks[1],
                           .gridDimZ = command.blocks[2],
                           .blockDimX = command.threads,
                           .blockDimY = 1,
                           .blockDimZ = 1,
                           .hStream = stream};
  CUlaunchAttribute overlap = {
      .id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  // Under capture this becomes a programmatic edge.
  if (context_->machine().dependent_launch && follows_another &&
      FollowsGeneratedKernel(index)) {
    overlap.value.programmaticStreamSerializationAllowed = 1;
    config.attrs = &overlap;
    config.numAttrs = 1;
  }
  const CudaDriver& driver = context_->driver();
  return driver.Check(
      driver.cuLaunchKernelEx(&config, command.function,
                              Arguments(command, own).data(), nullptr),
      "launch a kernel");
}

absl::Status CudaCommandList::Patch(int index, const CudaBindings& bindings,
                                    CUgraphExec graph, CUgraphNode node) const {
  const Command& command = commands_[index];
  const CudaBindings own = InLane(command, bindings);
  auto arguments = Arguments(command, own);
  const CUDA_KERNEL_NODE_PARAMS parameters = {.func = command.function,
                                              .gridDimX = command.blocks[0],
                                              .gridDimY = command.blocks[1],
                                              .gridDimZ = command.blocks[2],
                                              .blockDimX = command.threads,
                                              .blockDimY = 1,
                                              .blockDimZ = 1,
                                              .kernelParams = arguments.data()};
  const CudaDriver& driver = context_->driver();
  return driver.Check(
      driver.cuGraphExecKernelNodeSetParams(graph, node, &parameters),
      "update a graph");
}

}  // namespace sirocco
