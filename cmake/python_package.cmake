# The Python package. `pip install .` installs the two libraries beside the
# Python files; the target python_package lays the same out in build/python,
# which works as a PYTHONPATH and follows edits to the Python files.

file(GLOB_RECURSE native_sources CONFIGURE_DEPENDS python/src/*.cc)

execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR
    "Sirocco needs nanobind. Run `${Python_EXECUTABLE} -m pip install nanobind`.")
endif()
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS
  NB_DOMAIN sirocco ${native_sources})
target_link_libraries(_native PRIVATE sirocco sirocco_common ${CMAKE_DL_LIBS})
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

set(package_root ${PROJECT_BINARY_DIR}/python)
set_target_properties(sirocco _native PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${package_root}/sirocco)
set_target_properties(_native PROPERTIES
  INSTALL_RPATH $ORIGIN BUILD_WITH_INSTALL_RPATH ON)
# A wheel holds no links, and only the wheel asks for this component.
install(TARGETS sirocco _native
  LIBRARY DESTINATION sirocco COMPONENT python EXCLUDE_FROM_ALL NAMELINK_SKIP)

file(GLOB_RECURSE python_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python
  python/sirocco/*.py python/sirocco/*.pyi python/sirocco/*.typed)
file(GLOB_RECURSE old_links ${package_root}/*.py ${package_root}/*.pyi)
file(REMOVE ${old_links} ${package_root}/sirocco/py.typed)
foreach(file IN LISTS python_files)
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package_root}/${folder})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/${file} ${package_root}/${file} SYMBOLIC)
endforeach()

set(dist_info ${package_root}/sirocco_runtime-${PROJECT_VERSION}.dist-info)
file(WRITE ${dist_info}/METADATA
  "Metadata-Version: 2.1\nName: sirocco-runtime\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${dist_info}/entry_points.txt
  "[torch_dynamo_backends]\nsirocco = sirocco.backend:compile_graph\n")

add_custom_target(python_package DEPENDS _native)
