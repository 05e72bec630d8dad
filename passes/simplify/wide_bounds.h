// A difference with 64 bits of data may wrap, so `0 <= n - Start[v]` alone says nothing of n. But one that
// lies between two limits, or whose size is small, has not wrapped.
#ifndef TESSEL_PASSES_SIMPLIFY_WIDE_BOUNDS_H
#define TESSEL_PASSES_SIMPLIFY_WIDE_BOUNDS_H

#include "passes/simplify/editor.h"

// Conjuncts that mean the same, and have bounds that cannot wrap in place of such differences, or beside
// them.
Exprs without_wrapping(Context *context, Exprs conjuncts);

#endif
