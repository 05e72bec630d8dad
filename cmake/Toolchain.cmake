# Compiler and linker settings that hold for every target.

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# With no build type, optimise as far as keeps the build quick.
if(NOT CMAKE_BUILD_TYPE)
  set(TESSEL_DEFAULT_BUILD ON)
  add_compile_options(-O1 -g1)
endif()

# Without contraction, the reference evaluator and the simulator round alike on every host.
add_compile_options(-Wall -Wextra -ffp-contract=off -ffunction-sections -fdata-sections
                    -fno-semantic-interposition)
add_compile_definitions(_GNU_SOURCE=)
add_link_options(LINKER:--gc-sections LINKER:--as-needed)
include_directories("${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include" "${PROJECT_BINARY_DIR}/generated")

if(TESSEL_WERROR)
  add_compile_options(-Werror)
endif()

if(TESSEL_SANITIZE)
  add_compile_options(-fsanitize=${TESSEL_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TESSEL_SANITIZE})
endif()
if(TESSEL_FUZZ)
  add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_program(TESSEL_LLD ld.lld)
if(TESSEL_LLD)
  add_link_options(-fuse-ld=lld)
endif()

# Relative paths let several checkouts share one cache.
find_program(TESSEL_CCACHE ccache)
if(TESSEL_CCACHE AND NOT CMAKE_C_COMPILER_LAUNCHER)
  set(CMAKE_C_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_NOHASHDIR=1 "${TESSEL_CCACHE}")
endif()
