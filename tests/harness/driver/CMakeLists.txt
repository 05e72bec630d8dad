# libcuda.so.1 on the simulator, and a `cc` whose programs can load it: they need the same sanitizers.
add_library(test_cuda SHARED libcuda.c)
target_link_libraries(test_cuda PRIVATE tessel_sim)
target_link_options(test_cuda PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(test_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

set(sanitize "")
if(TESSEL_SANITIZE)
  set(sanitize "-fsanitize=${TESSEL_SANITIZE} -fno-sanitize-recover=all")
endif()
file(GENERATE OUTPUT cc CONTENT "#!/bin/sh\nexec '${CMAKE_C_COMPILER}' ${sanitize} \"$@\"\n"
     FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE)
