cmake_minimum_required(VERSION 3.20)
# Tessel is C. C++ is enabled only to link LLVM's static libraries.
project(tessel VERSION 0.1.0 LANGUAGES C CXX)

option(TESSEL_SHARED_LLVM "Link LLVM's shared library: quicker links, but the result needs LLVM installed" OFF)
option(TESSEL_WERROR "Treat warnings as errors" OFF)
option(TESSEL_TESTS "Build the tests, if Check is installed" ON)
option(TESSEL_FUZZ "Build the libFuzzer targets in tests/fuzz (needs clang)" OFF)
set(TESSEL_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

include(GNUInstallDirs)
include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

# The layers, lowest first, each with the layers that it may use.
tessel_layer(support)
tessel_layer(target USES support)
tessel_layer(ir USES target)
tessel_layer(frontend USES ir)
tessel_layer(passes USES ir)
tessel_layer(runtime USES support EXCLUDE runtime/sim/)
tessel_layer(sim FOLDER runtime/sim USES runtime)
tessel_layer(codegen USES ir runtime)
tessel_layer(compiler USES frontend passes codegen sim)

tessel_grammar(frontend frontend/scanner.l frontend/parser.y)
tessel_embed(codegen libclc_bitcode "${TESSEL_LIBCLC}")
include(cmake/Amalgam.cmake)
target_link_libraries(tessel_support PUBLIC m Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(tessel_codegen PUBLIC tessel_llvm)
target_link_libraries(tessel_compiler PUBLIC tessel_json)
target_compile_definitions(tessel_compiler PRIVATE TESSEL_VERSION="${PROJECT_VERSION}")
if(TESSEL_DEFAULT_BUILD AND NOT TESSEL_SANITIZE)
  # Where the time goes: interpreting PTX, costing schedules, building expressions, and each launch.
  target_compile_options(tessel_sim PRIVATE -O2)
  file(GLOB hot_sources passes/cost/*.c passes/search/climb.c passes/search/moves.c ir/expr/*.c
       support/table.c runtime/*.c)
  set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS -O2)
endif()

tessel_shared_library(tessel LAYERS compiler codegen sim runtime passes frontend ir target support)
tessel_shared_library(tessel_rt LAYERS runtime USES support)
set_target_properties(tessel PROPERTIES LINKER_LANGUAGE CXX)

# The command line sees only the public API, and support/ for arenas and number formats.
tessel_layer(cli USES support EXCLUDE cli/main.c)
target_link_libraries(tessel_cli PUBLIC tessel_json)
if(EXISTS "${PROJECT_SOURCE_DIR}/cli/main.c")
  add_executable(tslc cli/main.c)
  target_link_libraries(tslc PRIVATE tessel_cli tessel)
  set_target_properties(tslc PROPERTIES BUILD_WITH_INSTALL_RPATH ON
                        INSTALL_RPATH "$ORIGIN;$ORIGIN/../lib;$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
endif()

add_executable(own_pass examples/research/own_pass.c)
target_link_libraries(own_pass PRIVATE tessel_ir)

# tslc, with one more file and one more row in the table of forms (docs/research.md).
file(CONFIGURE OUTPUT "${TESSEL_GENERATED}/own_form/passes/forms/table.h" CONTENT [[
FORM(expand, FORM_IF_ASKED, SWITCH("expand"))
#include "@PROJECT_SOURCE_DIR@/passes/forms/table.h"
]])
add_executable(own_form examples/research/own_form.c passes/forms/forms.c cli/main.c)
target_include_directories(own_form BEFORE PRIVATE "${TESSEL_GENERATED}/own_form")
target_link_libraries(own_form PRIVATE tessel_cli tessel_compiler)

add_library(prices MODULE bench/calibrate/prices.c)
target_link_libraries(prices PRIVATE tessel_passes)

include(cmake/Packaging.cmake OPTIONAL)
include(cmake/Python.cmake)

if(TESSEL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
