# The functions from which CMakeLists.txt assembles Tessel.

set(TESSEL_GENERATED "${PROJECT_BINARY_DIR}/generated")

# A static library tessel_<name> of every C file under a folder.
function(tessel_layer name)
  cmake_parse_arguments(layer "" "FOLDER;EXCLUDE" "USES" ${ARGN})
  if(NOT layer_FOLDER)
    set(layer_FOLDER ${name})
  endif()
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" "${layer_FOLDER}/*.c")
  if(layer_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "^${layer_EXCLUDE}")
  endif()
  if(NOT sources)
    set(sources "${TESSEL_GENERATED}/empty.c")
    file(CONFIGURE OUTPUT "${sources}" CONTENT "typedef int empty;\n")
  endif()
  add_library(tessel_${name} STATIC ${sources})
  set_target_properties(tessel_${name} PROPERTIES ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/layers")
  list(TRANSFORM layer_USES PREPEND tessel_)
  target_link_libraries(tessel_${name} PUBLIC ${layer_USES})
endfunction()

# Adds a flex scanner and a bison parser to a layer. Their headers are "<layer>/scanner.h" and "<layer>/parser.h".
function(tessel_grammar layer scanner parser)
  if(NOT EXISTS "${PROJECT_SOURCE_DIR}/${scanner}" OR NOT EXISTS "${PROJECT_SOURCE_DIR}/${parser}")
    return()
  endif()
  set(folder "${TESSEL_GENERATED}/${layer}")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(OUTPUT "${folder}/parser.c" "${folder}/parser.h" DEPENDS "${parser}" VERBATIM
                     COMMAND "${TESSEL_BISON}" "--defines=${folder}/parser.h" -o "${folder}/parser.c"
                             "${PROJECT_SOURCE_DIR}/${parser}")
  add_custom_command(OUTPUT "${folder}/scanner.c" "${folder}/scanner.h" DEPENDS "${scanner}" VERBATIM
                     COMMAND "${TESSEL_FLEX}" "--header-file=${folder}/scanner.h" -o "${folder}/scanner.c"
                             "${PROJECT_SOURCE_DIR}/${scanner}")
  target_sources(tessel_${layer} PRIVATE "${folder}/parser.c" "${folder}/scanner.c")
  set_source_files_properties("${folder}/parser.c" "${folder}/scanner.c" PROPERTIES COMPILE_OPTIONS
                              "-Wno-unused-parameter;-Wno-unused-function;-Wno-unused-but-set-variable")
endfunction()

# Puts a file's bytes in a layer as `const unsigned char <symbol>[]` and `const size_t <symbol>_size`.
# A zero byte follows them, uncounted, so that text is a C string.
function(tessel_embed layer symbol file)
  get_filename_component(file "${file}" ABSOLUTE BASE_DIR "${PROJECT_SOURCE_DIR}")
  set(source "${TESSEL_GENERATED}/${symbol}.c")
  configure_file("${PROJECT_SOURCE_DIR}/cmake/embed.c.in" "${source}" @ONLY)
  set_source_files_properties("${source}" PROPERTIES OBJECT_DEPENDS "${file}")
  target_sources(tessel_${layer} PRIVATE "${source}")
endfunction()

# A shared library of all of LAYERS, and as much of USES as they need, that exports only tsl_*.
function(tessel_shared_library name)
  cmake_parse_arguments(library "" "" "LAYERS;USES" ${ARGN})
  list(TRANSFORM library_LAYERS PREPEND tessel_)
  list(TRANSFORM library_USES PREPEND tessel_)
  set(objects "")
  foreach(layer IN LISTS library_LAYERS)
    list(APPEND objects "$<TARGET_OBJECTS:${layer}>")
  endforeach()
  set(exports "${PROJECT_SOURCE_DIR}/cmake/exports.map")
  add_library(${name} SHARED ${objects})
  target_link_libraries(${name} PRIVATE ${library_LAYERS} ${library_USES})
  target_link_options(${name} PRIVATE "LINKER:--version-script=${exports}")
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C LINK_DEPENDS "${exports}")
endfunction()
