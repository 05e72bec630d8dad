# The Python package's extension, and what a wheel holds.

find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  # It uses the stable ABI, so one file serves every later Python.
  add_library(tessel_launch MODULE python/launch.c python/launch_list.c python/match.c python/outputs.c
                                   python/route.c)
  target_include_directories(tessel_launch SYSTEM PRIVATE ${Python_INCLUDE_DIRS})
  target_compile_options(tessel_launch PRIVATE -O2 -fvisibility=hidden)
  set_target_properties(tessel_launch PROPERTIES PREFIX "" OUTPUT_NAME _launch SUFFIX .abi3.so)
elseif(SKBUILD)
  message(FATAL_ERROR "The headers of Python 3.11 or later were not found. Install python3-dev.")
endif()

if(SKBUILD)
  install(TARGETS tessel tessel_launch tslc COMPONENT python DESTINATION tessel)
endif()
