# The C files of each folder here, with those of its subfolders, are one Check executable, test_<folder>.
# See harness/harness.h.

if(TESSEL_FUZZ)
  file(GLOB fuzzers CONFIGURE_DEPENDS fuzz/*.c)
  foreach(source IN LISTS fuzzers)
    get_filename_component(name "${source}" NAME_WE)
    string(REGEX REPLACE "^fuzz_|_fuzzer$" "" name "${name}")
    add_executable(fuzz_${name} "${source}")
    target_link_libraries(fuzz_${name} PRIVATE tessel_cli tessel_compiler)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  endforeach()
endif()

add_subdirectory(harness/driver library/driver)

find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(CHECK QUIET IMPORTED_TARGET check)
endif()
if(NOT CHECK_FOUND)
  message(STATUS "The tests are left out: they need the packages check and pkg-config")
  return()
endif()

file(GLOB harness_sources CONFIGURE_DEPENDS harness/*.c)
add_library(test_harness STATIC ${harness_sources})
target_link_libraries(test_harness PUBLIC PkgConfig::CHECK)
target_compile_definitions(test_harness PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}"
                                                BUILD_FOLDER="${PROJECT_BINARY_DIR}")

file(GLOB areas CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *)
list(REMOVE_ITEM areas harness fuzz random)
foreach(area IN LISTS areas)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${area}/*.c")
  # The programs of earlier releases are data for test_releases.py.
  list(FILTER sources EXCLUDE REGEX "/tests/compatibility/")
  if(NOT sources)
    continue()
  endif()
  add_executable(test_${area} ${sources})
  target_link_libraries(test_${area} PRIVATE test_harness tessel_cli tessel_compiler)
  if(TESSEL_DEFAULT_BUILD)
    target_compile_options(test_${area} PRIVATE -O0)
  endif()
  add_test(NAME ${area} COMMAND test_${area} WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
endforeach()

# Its test_*.py files are likewise one run of pytest. Under sanitizers these leave out the exhaustive sweeps, and
# what loads the Python package, whose interpreter is not built for them.
set(python "${PROJECT_SOURCE_DIR}/.venv/bin/python")
if(NOT EXISTS "${python}")
  set(python python3)
endif()
if(TESSEL_SANITIZE)
  set(selection -m "not sweep")
  list(REMOVE_ITEM areas python bench)
endif()
foreach(area IN LISTS areas)
  file(GLOB_RECURSE scripts CONFIGURE_DEPENDS "${area}/test_*.py")
  if(NOT scripts)
    continue()
  endif()
  # A file's tests stay in one process and in order, since some draw their data from one generator.
  add_test(NAME ${area}.py
           COMMAND "${python}" -m pytest -q -rsfE -p no:cacheprovider -n auto --maxprocesses 8 --dist loadfile
                   ${selection} "tests/${area}"
           WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_property(TEST ${area}.py PROPERTY ENVIRONMENT "TSLC=${PROJECT_BINARY_DIR}/tslc"
               "TESSEL_LIBRARY=$<TARGET_FILE:tessel>" "PYTHONPATH=${PROJECT_SOURCE_DIR}/python")
endforeach()

# The random tester is a program of its own, which compiles through the public API. Its judge rewrites loop IR.
file(GLOB random_sources CONFIGURE_DEPENDS random/*.c)
add_executable(random_programs ${random_sources})
target_link_libraries(random_programs PRIVATE tessel_cli tessel tessel_frontend tessel_passes)
set(random_count 100)
if(TESSEL_SANITIZE)
  set(random_count 25) # each takes five times as long
endif()
add_test(NAME random COMMAND random_programs --count ${random_count} --work 100000)
