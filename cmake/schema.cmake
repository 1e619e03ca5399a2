# The classes of the .sir schema. They are generated when configuring, so that
# clang-tidy finds them without a build.

set(schema runtime/files/program)
set(generated ${PROJECT_BINARY_DIR}/generated)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema}.proto)
if(${PROJECT_SOURCE_DIR}/${schema}.proto IS_NEWER_THAN ${generated}/${schema}.pb.cc)
  file(MAKE_DIRECTORY ${generated})
  execute_process(COMMAND ${SIROCCO_PROTOC} --cpp_out=${generated} ${schema}.proto
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
endif()

add_library(sirocco_schema STATIC ${generated}/${schema}.pb.cc)
target_include_directories(sirocco_schema SYSTEM PUBLIC ${generated})
target_link_libraries(sirocco_schema PUBLIC libprotobuf-lite)
