// Many of the first terms of a far longer row. A search finds the last of them, and one more pass lists those
// that reach it, the finalists. Only they are then sorted.
#ifndef TESSEL_PASSES_SIMPLIFY_FINALISTS_H
#define TESSEL_PASSES_SIMPLIFY_FINALISTS_H

#include "passes/simplify/editor.h"

// The order of the term at `rank`, or its position. The rank is an index, and the count is its extent.
Expr *among_finalists(Editor *editor, const Expr *selection, Expr *rank, bool as_position);

#endif
