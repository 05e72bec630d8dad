# Installing, the CMake and pkg-config packages, and CPack. An installation can be moved as a whole.

include(CMakePackageConfigHelpers)

# The cache tells builds apart by this id.
target_link_options(tessel PRIVATE LINKER:--build-id)

# Where compiler/standard.c looks for it in a build folder.
configure_file(examples/nn.tsl share/tessel/nn.tsl COPYONLY)

# A wheel has its own layout, and cannot hold the links of a versioned library.
if(SKBUILD)
  install(FILES examples/nn.tsl COMPONENT python DESTINATION tessel/share/tessel)
  return()
endif()

foreach(library tessel tessel_rt)
  set_target_properties(${library} PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR})
  target_include_directories(${library} INTERFACE "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
endforeach()

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/Tessel")
install(TARGETS tslc tessel tessel_rt EXPORT Tessel)
install(EXPORT Tessel NAMESPACE Tessel:: FILE TesselTargets.cmake DESTINATION "${package_folder}")
write_basic_package_version_file(package/TesselConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/TesselConfig.cmake "${PROJECT_BINARY_DIR}/package/TesselConfigVersion.cmake"
        DESTINATION "${package_folder}")

# pkg-config finds the prefix from the place of its own file.
file(RELATIVE_PATH pc_prefix "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_PREFIX}")
file(RELATIVE_PATH pc_includes "${CMAKE_INSTALL_PREFIX}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
foreach(pc_name tessel tessel_rt)
  if(pc_name STREQUAL tessel)
    set(pc_description "Compiles tensor operators to GPU kernels, and launches them")
  else()
    set(pc_description "Loads and launches compiled Tessel modules")
  endif()
  configure_file(cmake/tessel.pc.in package/${pc_name}.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/package/${pc_name}.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endforeach()

install(DIRECTORY include/tessel TYPE INCLUDE)
install(FILES examples/nn.tsl DESTINATION share/tessel)
install(FILES docs/tslc.1 DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
install(FILES LICENSE TYPE DOC)
install(DIRECTORY docs/ TYPE DOC FILES_MATCHING PATTERN "*.md")
install(DIRECTORY examples TYPE DOC PATTERN build EXCLUDE)

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "tensor compiler for NVIDIA GPUs")
set(CPACK_PACKAGE_DESCRIPTION "Tessel compiles operators written in index notation to fused GPU kernels.
This package holds tslc, the compiler and runtime libraries, and their headers.")
set(CPACK_PACKAGE_VENDOR Tessel)
set(CPACK_PACKAGE_CONTACT "The Tessel project" CACHE STRING "The maintainer that packages name")
set(CPACK_PACKAGE_FILE_NAME "tessel-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "gcc | c-compiler")
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/\\\\.git/;/build[^/]*/")
include(CPack)
