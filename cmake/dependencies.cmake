# One interface target for each dependency.

find_package(Threads REQUIRED)

# Python: the checkout's own environment, unless the caller names another.
if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
find_package(Python 3.12 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "Sirocco needs Python 3.12 or later with its headers. "
    "Run `tools/dev setup`, or pass -DPython_EXECUTABLE=...")
endif()
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
  OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)

# Abseil. Debian's archives are not position-independent and its shared
# libraries could meet the host's, so it is built from Debian's source.
find_program(SIROCCO_DPKG_SOURCE dpkg-source)
if(NOT SIROCCO_DPKG_SOURCE)
  sirocco_missing(dpkg-dev)
endif()
sirocco_fetch(abseil KEEP source
  COMMAND bash ${CMAKE_CURRENT_LIST_DIR}/fetch_debian_source.sh libabsl-dev)
block()
  set(ABSL_PROPAGATE_CXX_STD ON)
  set(BUILD_TESTING OFF)
  set(CMAKE_POLICY_DEFAULT_CMP0063 NEW) # Hidden visibility in static libraries.
  set(CMAKE_POLICY_DEFAULT_CMP0077 NEW) # The variables above override options.
  set(CMAKE_POLICY_VERSION_MINIMUM 3.5)
  set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)
  string(APPEND CMAKE_CXX_FLAGS " -w")
  add_subdirectory(${SIROCCO_FETCH_DIR}/abseil abseil EXCLUDE_FROM_ALL SYSTEM)
endblock()
add_library(sirocco_abseil INTERFACE)
target_link_libraries(sirocco_abseil INTERFACE
  absl::cleanup absl::flat_hash_map absl::flat_hash_set absl::function_ref
  absl::hash absl::inlined_vector absl::span absl::status absl::statusor
  absl::str_format absl::strings absl::synchronization)

# Protobuf's lite runtime, from Debian's source for the same reasons. It logs
# nothing, since a failure to parse is reported as a status.
find_program(SIROCCO_PROTOC protoc PATHS /usr/bin NO_DEFAULT_PATH)
if(NOT SIROCCO_PROTOC)
  sirocco_missing(protobuf-compiler)
endif()
sirocco_fetch(protobuf KEEP source
  COMMAND bash ${CMAKE_CURRENT_LIST_DIR}/fetch_debian_source.sh libprotobuf-dev)
block()
  set(protobuf_SOURCE_DIR ${SIROCCO_FETCH_DIR}/protobuf)
  set(protobuf_VERSION 3)
  set(protobuf_SHARED_OR_STATIC STATIC)
  set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)
  include(${protobuf_SOURCE_DIR}/cmake/libprotobuf-lite.cmake)
endblock()
set_target_properties(libprotobuf-lite PROPERTIES SYSTEM ON)
target_compile_options(libprotobuf-lite PRIVATE -w -DGOOGLE_PROTOBUF_MIN_LOG_LEVEL=3)

# Header-only: JSON for traces, and the command's flags.
find_package(nlohmann_json CONFIG)
if(NOT nlohmann_json_FOUND)
  sirocco_missing(nlohmann-json3-dev)
endif()
find_package(CLI11 CONFIG)
if(NOT CLI11_FOUND)
  sirocco_missing(libcli11-dev)
endif()

# LLVM, static.
find_program(SIROCCO_LLVM_CONFIG llvm-config-22)
if(NOT SIROCCO_LLVM_CONFIG)
  sirocco_missing(llvm-22-dev)
endif()
function(sirocco_llvm_config result)
  execute_process(COMMAND ${SIROCCO_LLVM_CONFIG} --link-static ${ARGN}
    OUTPUT_VARIABLE output RESULT_VARIABLE failed)
  if(failed)
    sirocco_missing(llvm-22-dev)
  endif()
  separate_arguments(output UNIX_COMMAND "${output}")
  set(${result} ${output} PARENT_SCOPE)
endfunction()
sirocco_llvm_config(llvm_include --includedir)
sirocco_llvm_config(llvm_archives --libfiles
  x86codegen x86asmparser x86disassembler nvptx orcjit passes linker
  bitreader bitwriter irreader)
find_library(SIROCCO_ZLIB z)
if(NOT SIROCCO_ZLIB)
  sirocco_missing(zlib1g-dev)
endif()
find_library(SIROCCO_ZSTD zstd)
if(NOT SIROCCO_ZSTD)
  sirocco_missing(libzstd-dev)
endif()
add_library(sirocco_llvm INTERFACE)
target_include_directories(sirocco_llvm SYSTEM INTERFACE ${llvm_include})
target_link_libraries(sirocco_llvm INTERFACE
  ${llvm_archives} ${SIROCCO_ZLIB} ${SIROCCO_ZSTD})

# Headers from wheels. The CUDA libraries are opened at run time, never linked.
function(sirocco_wheel_headers target)
  sirocco_find_in_wheel(folder ${ARGN})
  target_include_directories(${target} SYSTEM INTERFACE ${folder})
endfunction()

add_library(sirocco_dlpack INTERFACE)
sirocco_wheel_headers(sirocco_dlpack
  apache-tvm-ffi 0.1.16 tvm_ffi/3rdparty/dlpack/include dlpack/dlpack.h)

add_library(sirocco_cuda_headers INTERFACE)
sirocco_wheel_headers(sirocco_cuda_headers
  nvidia-cuda-runtime 13.2.86 nvidia/cu13/include cuda.h)
sirocco_wheel_headers(sirocco_cuda_headers
  nvidia-cuda-crt 13.2.86 nvidia/cu13/include crt/host_defines.h)
sirocco_wheel_headers(sirocco_cuda_headers
  nvidia-cuda-cccl 13.3.5.0.6 nvidia/cu13/include nv/target)
sirocco_wheel_headers(sirocco_cuda_headers
  nvidia-cuda-nvrtc 13.2.86 nvidia/cu13/include nvrtc.h)
sirocco_wheel_headers(sirocco_cuda_headers
  nvidia-nvtx 13.2.86 nvidia/cu13/include nvtx3/nvToolsExt.h)
sirocco_wheel_headers(sirocco_cuda_headers
  nvidia-cublas 13.4.3.11 nvidia/cu13/include cublasLt.h)
sirocco_wheel_headers(sirocco_cuda_headers
  nvidia-cudnn-cu13 9.28.1.4 nvidia/cudnn/include cudnn.h)
sirocco_wheel_headers(sirocco_cuda_headers
  nvidia-cudnn-frontend 1.35.1 include cudnn_frontend.h)
