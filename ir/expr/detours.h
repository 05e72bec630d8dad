// A detour is a choice between integers whose first value, and nothing else in it, waits for a chain of
// loads. Kernels work out both values of any other choice, but take a branch around this one.
#ifndef TESSEL_IR_EXPR_DETOURS_H
#define TESSEL_IR_EXPR_DETOURS_H

#include "ir/expr/expr.h"

// The shortest such chain.
enum { DETOUR_LOADS = 3 };

bool is_detour(Context *context, const Expr *e);

#endif
