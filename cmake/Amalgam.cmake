# Gives the code generator the text that it copies into each library that `tslc build` writes.

# All that a launch needs, each file after those that it includes. Their static names must differ.
set(amalgam_files
    include/tessel/runtime.h support/hash.h support/number.h runtime/driver.h runtime/report.h runtime/code.h
    runtime/table.h runtime/plan.h runtime/overlap.h runtime/leading.h runtime/binding.h runtime/scope.h runtime/device.h runtime/cuda.h
    runtime/maps.h runtime/module.h runtime/execution.h runtime/embedded.h
    support/number.c runtime/report.c runtime/code.c runtime/format.c runtime/validate.c runtime/overlap.c
    runtime/leading.c runtime/binding.c runtime/scope.c runtime/cuda.c runtime/maps.c runtime/module.c
    runtime/execution.c runtime/launch.c runtime/embedded.c)
list(TRANSFORM amalgam_files PREPEND "${PROJECT_SOURCE_DIR}/")
file(MAKE_DIRECTORY "${TESSEL_GENERATED}")
add_custom_command(OUTPUT "${TESSEL_GENERATED}/runtime_source.txt" DEPENDS ${amalgam_files}
                   COMMAND "${CMAKE_COMMAND}" -E cat ${amalgam_files} > "${TESSEL_GENERATED}/runtime_source.txt"
                   VERBATIM)

tessel_embed(codegen runtime_source "${TESSEL_GENERATED}/runtime_source.txt")
tessel_embed(codegen tensor_header include/tessel/tensor.h)
tessel_embed(codegen reserved_names codegen/reserved_names.txt)
