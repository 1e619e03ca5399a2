# A fuzzer for each reader of untrusted files, which `tools/dev fuzz` builds and runs.
# libFuzzer needs Clang, so these targets swap the compiler. They hold no LLVM and are not
# optimised, and they share Abseil and protobuf with the rest, so that they build soon.

set(sanitizers address,undefined,float-cast-overflow)

function(sirocco_instrument target)
  set(launcher env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/with_clang)
  set_target_properties(${target} PROPERTIES
    CXX_COMPILER_LAUNCHER "${launcher}" CXX_LINKER_LAUNCHER "${launcher}")
  target_compile_definitions(${target} PRIVATE _GLIBCXX_ASSERTIONS)
  target_compile_options(${target} PRIVATE -w -O0 -gline-tables-only
    -fsanitize=fuzzer-no-link,${sanitizers} -fno-sanitize-recover=all)
endfunction()

add_library(fuzzed_text STATIC ${symbolic_sources} ${compiler_sources})
target_link_libraries(fuzzed_text PUBLIC sirocco_common nlohmann_json::nlohmann_json)

add_library(fuzzed_files STATIC)
foreach(file argument_matcher byte_layout coverage graph_decoder graph_encoder mapped_file
    safetensors saved_file saved_program)
  target_sources(fuzzed_files PRIVATE ${PROJECT_SOURCE_DIR}/runtime/files/${file}.cc)
endforeach()
target_link_libraries(fuzzed_files PUBLIC fuzzed_text sirocco_schema ${SIROCCO_ZLIB})

add_library(fuzzed_npy STATIC)
foreach(file arrays npy npy_header)
  target_sources(fuzzed_npy PRIVATE ${PROJECT_SOURCE_DIR}/tools/cli/${file}.cc)
endforeach()
target_link_libraries(fuzzed_npy PUBLIC sirocco_common)

foreach(library fuzzed_text fuzzed_files fuzzed_npy)
  sirocco_instrument(${library})
  # clang-tidy sees these files in their own targets.
  set_target_properties(${library} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endforeach()

function(sirocco_add_fuzzer reader library)
  add_executable(${reader}_fuzzer ${reader}_fuzzer.cc)
  sirocco_instrument(${reader}_fuzzer)
  target_link_libraries(${reader}_fuzzer PRIVATE ${library})
  target_link_options(${reader}_fuzzer PRIVATE -fsanitize=fuzzer,${sanitizers})
endfunction()

sirocco_add_fuzzer(npy fuzzed_npy)
sirocco_add_fuzzer(safetensors fuzzed_files)
sirocco_add_fuzzer(sir fuzzed_files)
sirocco_add_fuzzer(text fuzzed_text)

add_executable(fuzz_seeds seeds.cc)
target_link_libraries(fuzz_seeds PRIVATE test_support sirocco_files)
