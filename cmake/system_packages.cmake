# Finds what Debian's packages bring, and names all that are missing at once.

set(missing "")
macro(sirocco_require found debian_package)
  if(NOT ${found})
    list(APPEND missing ${debian_package})
  endif()
endmacro()
macro(sirocco_stop_if_missing)
  if(missing)
    list(JOIN missing " " missing)
    # CMake does not wrap an indented line.
    message(FATAL_ERROR "Sirocco needs more Debian packages to build. Install them with:\n"
      "  apt-get update && apt-get install ${missing}")
  endif()
endmacro()

include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
else()
  unset(CMAKE_CXX_COMPILER CACHE) # So that the next run looks again.
  # Only a compiler knows where the libraries would be.
  set(missing g++ dpkg-dev protobuf-compiler nlohmann-json3-dev libcli11-dev llvm-22-dev
    zlib1g-dev libzstd-dev)
  sirocco_stop_if_missing()
endif()

find_program(SIROCCO_DPKG_SOURCE dpkg-source)
sirocco_require(SIROCCO_DPKG_SOURCE dpkg-dev)
# Debian's own, which matches the source that the runtime is built from.
find_program(SIROCCO_PROTOC protoc PATHS /usr/bin NO_DEFAULT_PATH)
sirocco_require(SIROCCO_PROTOC protobuf-compiler)
find_package(nlohmann_json CONFIG QUIET)
sirocco_require(nlohmann_json_FOUND nlohmann-json3-dev)
find_package(CLI11 CONFIG QUIET)
sirocco_require(CLI11_FOUND libcli11-dev)

# llvm-config comes in another package than the archives, and fails without them.
find_program(SIROCCO_LLVM_CONFIG llvm-config-22)
function(sirocco_llvm_config result)
  execute_process(COMMAND ${SIROCCO_LLVM_CONFIG} --link-static ${ARGN}
    OUTPUT_VARIABLE output ERROR_QUIET)
  separate_arguments(output UNIX_COMMAND "${output}")
  set(${result} ${output} PARENT_SCOPE)
endfunction()
sirocco_llvm_config(llvm_include --includedir)
sirocco_llvm_config(llvm_archives --libfiles
  x86codegen x86asmparser x86disassembler nvptx orcjit passes linker
  bitreader bitwriter irreader)
sirocco_require(llvm_archives llvm-22-dev)
find_library(SIROCCO_ZLIB z)
sirocco_require(SIROCCO_ZLIB zlib1g-dev)
# Unlike zlib, it is not among the libraries that a wheel may count on.
find_library(SIROCCO_STATIC_ZSTD libzstd.a)
sirocco_require(SIROCCO_STATIC_ZSTD libzstd-dev)

if(SIROCCO_BUILD_TESTS)
  find_package(GTest CONFIG QUIET)
  if(NOT TARGET GTest::gmock)
    list(APPEND missing libgmock-dev)
  endif()
endif()
sirocco_stop_if_missing()
