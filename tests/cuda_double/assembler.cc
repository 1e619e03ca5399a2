#include "tests/cuda_double/assembler.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/cuda/ptx.h"
#include "symbolic/status.h"

namespace sirocco::cuda_double {
namespace {

absl::StatusOr<std::string> ToolPath(const char* variable) {
  const char* path = std::getenv(variable);
  if (path) return path;
  return absl::FailedPreconditionError(absl::StrCat(variable, " is not set"));
}

// Reducing a huge angle takes an array on the stack, for each inlined call.
int AllowedFrameBytes(const Module& module) {
  constexpr int kBytesPerCall = 48;
  int bytes = 0;
  for (const char* name : {"sin", "cos", "tan", "tgamma", "lgamma"}) {
    for (const char* suffix : {"", "f"}) {
      LLVMValueRef function = LLVMGetNamedFunction(
          module.get(), absl::StrCat("__nv_", name, suffix).c_str());
      for (LLVMUseRef use = function ? LLVMGetFirstUse(function) : nullptr; use;
           use = LLVMGetNextUse(use)) {
        bytes += kBytesPerCall;
      }
    }
  }
  return bytes;
}

absl::StatusOr<std::string> ToPtx(absl::string_view bitcode,
                                  const CudaMachine& machine) {
  SIROCCO_ASSIGN_OR_RETURN(const std::string libdevice,
                           ToolPath("SIROCCO_TEST_LIBDEVICE"));
  SIROCCO_ASSIGN_OR_RETURN(Module module, Module::FromBitcode(bitcode));
  return CompileToPtx(std::move(module), machine, libdevice);
}

// Returns what `ptxas -v` says.
absl::StatusOr<std::string> RunPtxas(const std::string& ptx, int sm) {
  SIROCCO_ASSIGN_OR_RETURN(const std::string ptxas,
                           ToolPath("SIROCCO_TEST_PTXAS"));
  const int input = memfd_create("ptx", 0);
  const absl::Cleanup close_input = [input] { close(input); };
  if (write(input, ptx.data(), ptx.size()) != std::ssize(ptx)) {
    return absl::InternalError("cannot make an input file for ptxas");
  }
  const std::string command =
      absl::StrFormat("'%s' -v -arch=sm_%d -o /dev/null /proc/self/fd/%d 2>&1",
                      ptxas, sm, input);
  // NOLINTNEXTLINE(bugprone-command-processor): the build names the program.
  FILE* pipe = popen(command.c_str(), "re");
  if (!pipe) return absl::InternalError("cannot start ptxas");
  std::string log;
  for (int c = std::fgetc(pipe); c != EOF; c = std::fgetc(pipe)) {
    log += static_cast<char>(c);
  }
  if (pclose(pipe) == 0) return log;
  return absl::InternalError(
      absl::StrFormat("ptxas fails for sm_%d: %s", sm, log));
}

absl::Status CheckLocalMemory(const std::string& log, int sm,
                              int allowed_frame_bytes) {
  constexpr absl::string_view kHeading =
      "ptxas info    : Function properties for ";
  const std::vector<std::string> lines = absl::StrSplit(log, '\n');
  bool reported = false;
  for (size_t i = 0; i + 1 < lines.size(); ++i) {
    absl::string_view function = lines[i];
    int frame = 0;
    int spilled = 0;
    if (!absl::ConsumePrefix(&function, kHeading) ||
        // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion)
        std::sscanf(lines[i + 1].c_str(),
                    "%d bytes stack frame, %d bytes spill", &frame,
                    &spilled) != 2) {
      continue;
    }
    reported = true;
    if (spilled == 0 && frame <= allowed_frame_bytes) continue;
    return absl::InternalError(
        absl::StrFormat("%s %s on sm_%d: %s", function,
                        spilled > 0 ? "spills" : "has a needless stack frame",
                        sm, absl::StripAsciiWhitespace(lines[i + 1])));
  }
  if (reported) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("ptxas reports on no function: ", log));
}

// A file that exists if `ptx` has passed.
std::filesystem::path PassMark(const std::string& ptx) {
  std::error_code ignored;
  const std::filesystem::path folder =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() /
      "assembled_ptx";
  std::filesystem::create_directory(folder, ignored);
  return folder /
         absl::StrFormat("%016x-%d", std::hash<std::string>()(ptx), ptx.size());
}

}  // namespace

absl::Status Assemble(absl::string_view bitcode, const CudaMachine& machine) {
  CudaMachine oldest = machine;
  oldest.sm = machine.dependent_launch ? 90 : 80;
  SIROCCO_ASSIGN_OR_RETURN(const std::string own, ToPtx(bitcode, machine));
  const std::filesystem::path mark = PassMark(own);
  if (std::error_code ignored; std::filesystem::exists(mark, ignored)) {
    return absl::OkStatus();
  }
  SIROCCO_ASSIGN_OR_RETURN(const Module module, Module::FromBitcode(bitcode));
  for (CudaMachine target = oldest; target.sm <= 90; target.sm += 10) {
    SIROCCO_ASSIGN_OR_RETURN(
        const std::string ptx,
        target.sm == machine.sm ? own : ToPtx(bitcode, target));
    SIROCCO_ASSIGN_OR_RETURN(const std::string log, RunPtxas(ptx, target.sm));
    SIROCCO_RETURN_IF_ERROR(
        CheckLocalMemory(log, target.sm, AllowedFrameBytes(module)));
  }
  std::ofstream(mark).flush();
  return absl::OkStatus();
}

}  // namespace sirocco::cuda_double
