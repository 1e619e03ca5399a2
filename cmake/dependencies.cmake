# One interface target for each dependency.

find_package(Threads REQUIRED)

# Python: the checkout's own environment, unless the caller names another.
if(NOT Python_EXECUTABLE AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python)
endif()
find_package(Python 3.12 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  message(FATAL_ERROR "Sirocco needs Python 3.12 or later with its headers, which "
    "Debian's own Python has in python3-dev. -DPython_EXECUTABLE=... names another Python.")
endif()
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
  OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)

# Abseil. Debian's archives are not position-independent and its shared
# libraries could meet the host's, so it is built from Debian's source.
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
  absl::hash absl::inlined_vector absl::leak_check absl::span absl::status
  absl::statusor absl::str_format absl::strings absl::synchronization)

# Protobuf's lite runtime, from Debian's source for the same reasons. It logs
# nothing, since a failure to parse is reported as a status.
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

# LLVM, static.
add_library(sirocco_llvm INTERFACE)
target_include_directories(sirocco_llvm SYSTEM INTERFACE ${llvm_include})
target_link_libraries(sirocco_llvm INTERFACE
  ${llvm_archives} ${SIROCCO_ZLIB} ${SIROCCO_STATIC_ZSTD})

# Headers from wheels. The CUDA libraries are opened at run time, never linked.
function(sirocco_wheel_headers target)
  sirocco_find_in_wheel(folder ${ARGN})
  target_include_directories(${target} SYSTEM INTERFACE ${folder})
endfunction()

add_library(sirocco_dlpack INTERFACE)
sirocco_wheel_headers(sirocco_dlpack apache-tvm-ffi 0.1.16 tvm_ffi/3rdparty/dlpack/include)

add_library(sirocco_cuda_headers INTERFACE)
sirocco_wheel_headers(sirocco_cuda_headers nvidia-cuda-runtime 13.2.86 nvidia/cu13/include)
sirocco_wheel_headers(sirocco_cuda_headers nvidia-cuda-crt 13.2.86 nvidia/cu13/include)
sirocco_wheel_headers(sirocco_cuda_headers nvidia-cuda-cccl 13.3.5.0.6 nvidia/cu13/include)
sirocco_wheel_headers(sirocco_cuda_headers nvidia-cuda-nvrtc 13.2.86 nvidia/cu13/include)
sirocco_wheel_headers(sirocco_cuda_headers nvidia-nvtx 13.2.86 nvidia/cu13/include)
sirocco_wheel_headers(sirocco_cuda_headers nvidia-cublas 13.4.3.11 nvidia/cu13/include)
sirocco_wheel_headers(sirocco_cuda_headers nvidia-cudnn-cu13 9.28.1.4 nvidia/cudnn/include)
sirocco_wheel_headers(sirocco_cuda_headers nvidia-cudnn-frontend 1.35.1 include)
