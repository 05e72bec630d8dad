#ifndef TESSEL_CODEGEN_DETOURS_H
#define TESSEL_CODEGEN_DETOURS_H

#include "codegen/generator.h"

// False unless `e` is a detour (ir/expr/detours.h). A thread takes it if any of its registers needs to.
bool evaluate_detour(Frame *frame, int count, Expr *e, Scalar *results);

#endif
