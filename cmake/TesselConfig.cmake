# find_package(Tessel) gives the targets Tessel::tessel, Tessel::tessel_rt and Tessel::tslc, and the function
#
#   tessel_add_library(<target> SOURCES <file.tsl>... [STATIC | SHARED] [NAME <prefix>] [ARCHS <arch>...]
#                      [DEFINES <name=value>...] [TYPICAL <name=value>...] [INCLUDES <folder>...] [CUBIN]
#                      [OPTIONS <flag>...])
#
# It makes a C library of the exports in SOURCES, with the header <prefix>.h. NAME defaults to the target's name.
# The library is built again when a source, anything that it imports, or tslc changes.

if(CMAKE_VERSION VERSION_LESS 3.20)
  set(Tessel_FOUND FALSE)
  set(Tessel_NOT_FOUND_MESSAGE "Tessel needs CMake 3.20 or later")
  return()
endif()

include("${CMAKE_CURRENT_LIST_DIR}/TesselTargets.cmake")

cmake_policy(PUSH)
cmake_policy(VERSION 3.20)

function(tessel_add_library target)
  cmake_parse_arguments(PARSE_ARGV 1 library "STATIC;SHARED;CUBIN" "NAME"
                        "SOURCES;ARCHS;DEFINES;TYPICAL;INCLUDES;OPTIONS")
  if(library_UNPARSED_ARGUMENTS OR NOT library_SOURCES)
    message(FATAL_ERROR "Write tessel_add_library(${target} SOURCES file.tsl ...)")
  endif()
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  if(NOT "C" IN_LIST languages)
    message(FATAL_ERROR "tessel_add_library writes C: add C to the languages in project()")
  endif()
  if(NOT library_NAME)
    string(MAKE_C_IDENTIFIER "${target}" library_NAME)
  endif()

  set(sources "")
  foreach(source IN LISTS library_SOURCES)
    get_filename_component(source "${source}" ABSOLUTE)
    list(APPEND sources "${source}")
  endforeach()
  set(flags ${library_OPTIONS})
  foreach(include IN LISTS library_INCLUDES)
    get_filename_component(include "${include}" ABSOLUTE)
    list(APPEND flags -I "${include}")
  endforeach()
  list(TRANSFORM library_ARCHS PREPEND --arch=)
  list(TRANSFORM library_DEFINES PREPEND -D)
  list(TRANSFORM library_TYPICAL PREPEND --typical=)
  list(APPEND flags ${library_ARCHS} ${library_DEFINES} ${library_TYPICAL})
  if(library_CUBIN)
    list(APPEND flags --cubin)
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}.tessel")
  set(stem "${folder}/${library_NAME}")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(OUTPUT "${stem}.c" "${stem}.h" DEPENDS ${sources} Tessel::tslc "$<TARGET_FILE:Tessel::tessel>"
                     DEPFILE "${stem}.d" COMMENT "Compiling the Tessel library ${library_NAME}" VERBATIM
                     COMMAND Tessel::tslc build ${sources} --name "${library_NAME}" -o "${folder}"
                             --depfile "${stem}.d" ${flags})

  set(kind "")
  if(library_SHARED)
    set(kind SHARED)
  elseif(library_STATIC)
    set(kind STATIC)
  endif()
  add_library(${target} ${kind} "${stem}.c" "${stem}.h")
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET default)
  target_compile_features(${target} PRIVATE c_std_11)
  # The checks run on every call, so they are optimised in a debug build too.
  target_compile_options(${target} PRIVATE -O2)
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${folder}>")
  target_link_libraries(${target} PUBLIC ${CMAKE_DL_LIBS} pthread m)
endfunction()

cmake_policy(POP)
