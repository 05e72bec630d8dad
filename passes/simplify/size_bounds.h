// Bounds that are made of sizes, where the index algebra gives constants: `2 * r + 1` is at most `2 * K - 1`.
#ifndef TESSEL_PASSES_SIMPLIFY_SIZE_BOUNDS_H
#define TESSEL_PASSES_SIMPLIFY_SIZE_BOUNDS_H

#include "passes/simplify/editor.h"

// One that the integer never exceeds, unless it has wrapped round from below; NULL if none is known.
Expr *size_above(const Editor *editor, Expr *integer);

#endif
