# What `cmake --install` gives: the package that find_package(Sirocco) finds.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Sirocco)
# Apart, so that it neither overwrites nor hides another package's DLPack.
set(third_party_dir ${CMAKE_INSTALL_INCLUDEDIR}/sirocco/third_party)

install(TARGETS sirocco EXPORT Sirocco
  INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${third_party_dir})
set_target_properties(sirocco_cli PROPERTIES
  INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
install(TARGETS sirocco_cli)
install(DIRECTORY runtime/include/sirocco TYPE INCLUDE)
install(FILES $<TARGET_PROPERTY:sirocco_dlpack,INTERFACE_INCLUDE_DIRECTORIES>/dlpack/dlpack.h
  DESTINATION ${third_party_dir}/dlpack)

install(EXPORT Sirocco NAMESPACE Sirocco:: FILE SiroccoConfig.cmake DESTINATION ${config_dir})
write_basic_package_version_file(SiroccoConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/SiroccoConfigVersion.cmake DESTINATION ${config_dir})
