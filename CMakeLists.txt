cmake_minimum_required(VERSION 3.25)
project(Sirocco VERSION 0.1.0 LANGUAGES NONE)

option(SIROCCO_BUILD_TESTS "Build the C++ tests" ON)

include(cmake/system_packages.cmake)
include(cmake/toolchain.cmake)
include(cmake/fetch.cmake)
include(cmake/dependencies.cmake)

# What every Sirocco source file is compiled with.
add_library(sirocco_common INTERFACE)
target_include_directories(sirocco_common INTERFACE . runtime/include)
target_compile_options(sirocco_common INTERFACE
  -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(sirocco_common INTERFACE sirocco_abseil sirocco_dlpack)

# Adds a static library, or only its dependencies if there are no sources.
function(sirocco_add_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  if(arg_SOURCES)
    add_library(${name} STATIC ${arg_SOURCES})
    target_link_libraries(${name} PUBLIC ${arg_LINK})
  else()
    add_library(${name} INTERFACE)
    target_link_libraries(${name} INTERFACE ${arg_LINK})
  endif()
endfunction()

foreach(layer symbolic compiler kernels runtime)
  file(GLOB_RECURSE ${layer}_sources CONFIGURE_DEPENDS ${layer}/*.cc)
endforeach()
file(GLOB c_api_sources CONFIGURE_DEPENDS runtime/c_api*.cc)
file(GLOB files_sources CONFIGURE_DEPENDS runtime/files/*.cc)
list(REMOVE_ITEM runtime_sources ${c_api_sources} ${files_sources})
# cuDNN's frontend takes minutes to optimise, and gains nothing from it.
set_source_files_properties(runtime/cuda/cudnn_graph.cc
  PROPERTIES COMPILE_OPTIONS -Og)

sirocco_add_library(sirocco_symbolic SOURCES ${symbolic_sources}
  LINK sirocco_common)
sirocco_add_library(sirocco_compiler SOURCES ${compiler_sources}
  LINK sirocco_symbolic nlohmann_json::nlohmann_json)
sirocco_add_library(sirocco_kernels SOURCES ${kernels_sources}
  LINK sirocco_compiler sirocco_llvm)
sirocco_add_library(sirocco_runtime SOURCES ${runtime_sources}
  LINK sirocco_kernels sirocco_cuda_headers Threads::Threads ${CMAKE_DL_LIBS})

include(cmake/schema.cmake)
sirocco_add_library(sirocco_files SOURCES ${files_sources} LINK sirocco_runtime)
target_link_libraries(sirocco_files PRIVATE sirocco_schema ${SIROCCO_ZLIB})

add_library(sirocco_c_api OBJECT ${c_api_sources})
target_link_libraries(sirocco_c_api PUBLIC sirocco_files)
set_target_properties(sirocco_c_api PROPERTIES CXX_VISIBILITY_PRESET default)

# Only the C ABI is exported, so a host's own LLVM or Abseil never meets ours.
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
add_library(sirocco SHARED cmake/arc4random.cc)
target_link_libraries(sirocco PRIVATE sirocco_c_api
  PUBLIC $<BUILD_INTERFACE:sirocco_dlpack>)
target_include_directories(sirocco INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>)
target_link_options(sirocco PRIVATE
  LINKER:--version-script=${exports} LINKER:--exclude-libs,ALL LINKER:-z,defs)
set_target_properties(sirocco PROPERTIES LINK_DEPENDS ${exports}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

include(cmake/command.cmake)
include(cmake/install.cmake)
include(cmake/python_package.cmake)

add_executable(op_reference EXCLUDE_FROM_ALL tools/op_reference.cc)
target_link_libraries(op_reference PRIVATE sirocco_symbolic)

add_executable(bench_c_host EXCLUDE_FROM_ALL tools/bench/c_host.cc)
target_link_libraries(bench_c_host PRIVATE sirocco)

find_package(benchmark CONFIG QUIET)
if(benchmark_FOUND)
  add_executable(bench_core EXCLUDE_FROM_ALL tools/bench_core.cc)
  target_link_libraries(bench_core PRIVATE sirocco benchmark::benchmark)
endif()

if(SIROCCO_BUILD_TESTS)
  add_subdirectory(tests)
endif()
