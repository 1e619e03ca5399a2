# The `sirocco` command. It is linked twice, since CMake's package and the wheel
# put the library in different places.

file(GLOB cli_sources CONFIGURE_DEPENDS tools/cli/*.cc)
add_library(sirocco_cli_objects OBJECT ${cli_sources})
target_include_directories(sirocco_cli_objects PRIVATE .)
target_link_libraries(sirocco_cli_objects PUBLIC sirocco CLI11::CLI11 ${CMAKE_DL_LIBS})
target_compile_options(sirocco_cli_objects PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
set_source_files_properties(tools/cli/main.cc PROPERTIES
  COMPILE_DEFINITIONS SIROCCO_VERSION="${PROJECT_VERSION}"
  COMPILE_OPTIONS -O0) # CLI11 builds much sooner.

add_executable(sirocco_cli)
add_executable(wheel_command EXCLUDE_FROM_ALL)
foreach(target sirocco_cli wheel_command)
  target_link_libraries(${target} PRIVATE sirocco_cli_objects)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME sirocco)
endforeach()

# From a folder of scripts to the package: in an environment, under Debian's and
# Fedora's own Pythons, and after `pip install --target`.
set(python python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
set(package_places lib/${python}/site-packages lib/${python}/dist-packages
  lib64/${python}/site-packages .)
list(TRANSFORM package_places REPLACE ".+" "$ORIGIN/../\\0/sirocco")
set_target_properties(wheel_command PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/bin
  INSTALL_RPATH "${package_places}" BUILD_WITH_INSTALL_RPATH ON)
if(SKBUILD_SCRIPTS_DIR)
  install(TARGETS wheel_command
    RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python EXCLUDE_FROM_ALL)
endif()
