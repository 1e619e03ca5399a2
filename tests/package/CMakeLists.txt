# An outside project that sees Sirocco only as it is installed. `tools/dev test`
# builds it and runs its tests.
cmake_minimum_required(VERSION 3.25)
project(SiroccoPackageTests LANGUAGES C CXX)
enable_testing()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

find_package(Sirocco 0.1 REQUIRED)

add_subdirectory(../../examples examples)

find_program(SIROCCO_COMMAND sirocco REQUIRED NO_SYSTEM_ENVIRONMENT_PATH NO_CMAKE_SYSTEM_PATH)
add_test(NAME command COMMAND ${SIROCCO_COMMAND} opt --list)

add_test(NAME symbols COMMAND bash ${PROJECT_SOURCE_DIR}/check_symbols.sh
  $<TARGET_FILE:Sirocco::sirocco>)

find_package(absl REQUIRED)
find_package(Protobuf REQUIRED)
# Another LLVM than Sirocco's. Its C API is stable, so any version's headers do.
find_library(HOST_LLVM LLVM-19 REQUIRED)
find_path(HOST_LLVM_INCLUDE llvm-c/Core.h PATHS /usr/lib/llvm-22/include NO_DEFAULT_PATH REQUIRED)
add_executable(crowded_host crowded_host.cc)
target_compile_features(crowded_host PRIVATE cxx_std_20)
target_include_directories(crowded_host SYSTEM PRIVATE ${HOST_LLVM_INCLUDE})
# The host's libraries come first, so they would win any symbol that both have.
target_link_libraries(crowded_host PRIVATE
  ${HOST_LLVM} protobuf::libprotobuf absl::flat_hash_map absl::strings Sirocco::sirocco)
add_test(NAME crowded_host COMMAND crowded_host)
