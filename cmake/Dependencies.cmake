# Finds what Tessel builds on. Gives the targets tessel_llvm and tessel_json, and the path TESSEL_LIBCLC.

function(tessel_require variable package)
  if(NOT ${variable})
    message(FATAL_ERROR "${variable} was not found. Install ${package}, or run scripts/setup.")
  endif()
endfunction()

find_package(Threads REQUIRED)
find_program(TESSEL_FLEX flex)
tessel_require(TESSEL_FLEX flex)
find_program(TESSEL_BISON bison)
tessel_require(TESSEL_BISON bison)
find_program(TESSEL_LLVM_CONFIG NAMES llvm-config-22 llvm-config)
tessel_require(TESSEL_LLVM_CONFIG llvm-22-dev)
find_file(TESSEL_LIBCLC nvptx64--.bc PATHS /usr/lib/clc /usr/share/clc /usr/lib64/clc)
tessel_require(TESSEL_LIBCLC libclc-22)
find_path(TESSEL_DLPACK dlpack/dlpack.h)
tessel_require(TESSEL_DLPACK libdlpack-dev)

# Static, so that the library and tslc run on machines that have none of this installed.
find_library(TESSEL_JSON NAMES libjson-c.a json-c)
tessel_require(TESSEL_JSON libjson-c-dev)
add_library(tessel_json INTERFACE)
target_link_libraries(tessel_json INTERFACE "${TESSEL_JSON}")

function(tessel_ask_llvm variable)
  execute_process(COMMAND "${TESSEL_LLVM_CONFIG}" ${ARGN} OUTPUT_VARIABLE answer
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${variable} "${answer}" PARENT_SCOPE)
endfunction()

tessel_ask_llvm(TESSEL_LLVM_VERSION --version)
if(NOT TESSEL_LLVM_VERSION MATCHES "^22\\.")
  message(FATAL_ERROR "Tessel needs LLVM 22, but ${TESSEL_LLVM_CONFIG} is ${TESSEL_LLVM_VERSION}. "
                      "Install llvm-22-dev, or set TESSEL_LLVM_CONFIG.")
endif()
tessel_ask_llvm(TESSEL_LLVM_INCLUDES --includedir)
tessel_ask_llvm(TESSEL_LLVM_TOOLS --bindir)
if(TESSEL_SHARED_LLVM)
  tessel_ask_llvm(llvm_libraries --link-shared --libfiles)
else()
  tessel_ask_llvm(llvm_libraries --link-static --libfiles nvptx passes irreader linker)
  list(APPEND llvm_libraries z zstd stdc++)
endif()
add_library(tessel_llvm INTERFACE)
target_include_directories(tessel_llvm SYSTEM INTERFACE ${TESSEL_LLVM_INCLUDES})
target_link_libraries(tessel_llvm INTERFACE ${llvm_libraries})
