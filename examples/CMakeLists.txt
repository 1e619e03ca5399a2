# The C and C++ examples, as an outside project builds them:
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=<where Sirocco is installed>
cmake_minimum_required(VERSION 3.25)
project(SiroccoExamples LANGUAGES C CXX)
enable_testing()

find_package(Sirocco 0.1 REQUIRED)

add_executable(manual manual.cc)
target_compile_features(manual PRIVATE cxx_std_20)
target_link_libraries(manual PRIVATE Sirocco::sirocco)

add_executable(scale_rows scale_rows.c)
target_compile_features(scale_rows PRIVATE c_std_11)
target_link_libraries(scale_rows PRIVATE Sirocco::sirocco)

add_executable(transformer_block transformer_block.cc)
target_compile_features(transformer_block PRIVATE cxx_std_20)
target_link_libraries(transformer_block PRIVATE Sirocco::sirocco)

foreach(example manual scale_rows transformer_block)
  add_test(NAME ${example} COMMAND ${example})
endforeach()
