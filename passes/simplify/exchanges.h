// A selection among a few terms, such as the median of a window, needs no loop. Its terms are written out and
// sorted by exchanges, so it is elementwise work, which fuses with whatever reads it.
#ifndef TESSEL_PASSES_SIMPLIFY_EXCHANGES_H
#define TESSEL_PASSES_SIMPLIFY_EXCHANGES_H

#include "passes/simplify/editor.h"

bool has_few_terms(const Expr *selection);
// The order of the chosen term, or its position.
Expr *by_exchanges(Editor *editor, const Expr *selection, bool as_position);

#endif
