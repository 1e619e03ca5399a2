# The builds of `tools/dev sanitize`, which gives this file to CMake as CMAKE_PROJECT_Sirocco_INCLUDE
# and names Clang's sanitizers in SIROCCO_SANITIZERS. Abseil and protobuf are instrumented too;
# LLVM and the kernels that it makes are not.

set(CMAKE_BUILD_TYPE Sanitize)
# The check of function pointers reads a mark in front of the function, which kernels lack.
set(CMAKE_CXX_FLAGS_SANITIZE "-w -gline-tables-only -D_GLIBCXX_ASSERTIONS \
-fsanitize=${SIROCCO_SANITIZERS} -fno-sanitize=function -fno-sanitize-recover=all")

# Parsing the libraries' headers is most of the work of a build that does not optimise.
function(sirocco_precompile headers first)
  target_precompile_headers(${first} PRIVATE ${headers})
  foreach(target IN LISTS ARGN)
    target_precompile_headers(${target} REUSE_FROM ${first})
  endforeach()
endfunction()

function(sirocco_adjust_sanitized_targets)
  set(headers <algorithm> <cmath> <functional> <map> <memory> <mutex> <numeric> <optional> <span>
    <string> <variant> <vector> <absl/container/flat_hash_map.h> <absl/container/flat_hash_set.h>
    <absl/container/inlined_vector.h> <absl/functional/function_ref.h> <absl/status/statusor.h>
    <absl/strings/str_format.h> <absl/strings/str_join.h>)
  get_directory_property(tests DIRECTORY tests BUILDSYSTEM_TARGETS)
  list(FILTER tests INCLUDE REGEX "_object$|^test_(compiler|kernels|runtime|support)$")

  sirocco_precompile("${headers}" sirocco_compiler sirocco_kernels sirocco_runtime sirocco_files)
  sirocco_precompile("${headers}" sirocco_c_api)
  sirocco_precompile("${headers};<gmock/gmock.h>;<random>" test_symbolic ${tests})
  set_source_files_properties(runtime/cuda/cudnn_graph.cc PROPERTIES COMPILE_OPTIONS "")
  # The interpreter and the driver double are where the tests spend their time.
  foreach(target sirocco_symbolic test_cuda_double)
    sirocco_precompile("${headers}" ${target})
    target_compile_options(${target} PRIVATE -O1)
  endforeach()
  # ThreadSanitizer keeps a call stack for each thread, which frames that the double's fibers
  # suspend or abandon must stay off. A record of its own for each fiber would be far too slow.
  if(SIROCCO_SANITIZERS STREQUAL thread)
    target_compile_options(test_cuda_double PRIVATE -fno-sanitize-thread-func-entry-exit)
  endif()
endfunction()
cmake_language(DEFER CALL sirocco_adjust_sanitized_targets)
