# Each *_test.cc is compiled once. It goes into sirocco_tests, which holds the
# whole suite, and into a small executable named after the file, which is built
# only on request. Every other .cc file in a subfolder is support code.
#
# Tests find NVIDIA's tools through two environment variables:
#   SIROCCO_TEST_LIBDEVICE  the path of libdevice.10.bc
#   SIROCCO_TEST_PTXAS      the path of ptxas
# Where they are not set, test_main.cc sets them to the copies in Triton's wheel.

add_compile_options($<$<CONFIG:Release>:-O1>)

add_library(test_common INTERFACE)
target_link_libraries(test_common INTERFACE sirocco_common GTest::gmock)

sirocco_find_in_wheel(nvidia_tools triton 3.9.0 triton/backends/nvidia)
add_library(test_main OBJECT test_main.cc)
target_link_libraries(test_main PUBLIC test_common)
target_compile_definitions(test_main PRIVATE
  SIROCCO_TEST_LIBDEVICE="${nvidia_tools}/lib/libdevice.10.bc"
  SIROCCO_TEST_PTXAS="${nvidia_tools}/bin/ptxas")

add_executable(sirocco_tests)
target_link_libraries(sirocco_tests PRIVATE test_main)

# Adds a subfolder's support library, test_<folder>, and its tests.
function(sirocco_add_tests folder)
  file(GLOB_RECURSE support CONFIGURE_DEPENDS ${folder}/*.cc)
  set(tests ${support})
  list(FILTER support EXCLUDE REGEX "_test\\.cc$")
  list(FILTER tests INCLUDE REGEX "_test\\.cc$")
  sirocco_add_library(test_${folder} SOURCES ${support} LINK test_common ${ARGN})

  foreach(test IN LISTS tests)
    cmake_path(GET test STEM name)
    if(TARGET ${name}) # The name is taken: put the file's folder in front.
      cmake_path(GET test PARENT_PATH parent)
      cmake_path(GET parent FILENAME parent)
      set(name ${parent}_${name})
    endif()
    add_library(${name}_object OBJECT ${test})
    target_link_libraries(${name}_object PUBLIC test_${folder})
    add_executable(${name} EXCLUDE_FROM_ALL)
    target_link_libraries(${name} PRIVATE ${name}_object test_main)
    target_link_libraries(sirocco_tests PRIVATE ${name}_object)
    if(name MATCHES "^c_api")
      target_link_libraries(${name} PRIVATE sirocco_c_api)
    endif()
  endforeach()
endfunction()

sirocco_add_tests(symbolic sirocco_symbolic)
sirocco_add_tests(compiler sirocco_compiler test_symbolic)
sirocco_add_tests(cuda_double sirocco_runtime)
sirocco_add_tests(support test_compiler test_cuda_double)
sirocco_add_tests(kernels test_support)
sirocco_add_tests(runtime test_kernels sirocco_files)

target_link_libraries(sirocco_tests PRIVATE sirocco_c_api)

add_subdirectory(fuzz EXCLUDE_FROM_ALL)
