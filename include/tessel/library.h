// What `tslc build` does with compiled modules. All of it is in libtessel, and none of it needs a GPU.
#ifndef TESSEL_LIBRARY_H
#define TESSEL_LIBRARY_H

#include "tessel/compiler.h"

#ifdef __cplusplus
extern "C" {
#endif

// Makes a copy of a module with machine code beside each kernel's PTX, so that loading it compiles nothing.
// It runs `ptxas`: a path, or NULL for $TESSEL_PTXAS, else the one on PATH, in $CUDA_HOME or in
// /usr/local/cuda. The caller frees the copy.
TSL_API tsl_status tsl_module_assemble(const tsl_module *module, const char *ptxas, tsl_module **assembled,
                                       tsl_error *error);

// Writes the text of NAME.h and NAME.c, with a function NAME_OP for each module. Free both with
// tsl_text_free.
TSL_API tsl_status tsl_library_generate(const char *name, const tsl_module *const *modules, int count,
                                        char **header, char **source, tsl_error *error);

#ifdef __cplusplus
}
#endif

#endif
