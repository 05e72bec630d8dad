// What the parts of `invert-ranges` share.
#ifndef TESSEL_PASSES_SIMPLIFY_RANGES_H
#define TESSEL_PASSES_SIMPLIFY_RANGES_H

#include "passes/normal/owners.h"
#include "passes/simplify/editor.h"

// A read of the value, which a kernel of its own stores.
Expr *read_of_table(Editor *editor, const char *word, Expr *value);
// Such a read of whether each range ends by where the next begins.
Expr *are_in_order(Editor *editor, const Ownership *ownership);

// range_pairs.c
// Any node, rewritten if it asks whether a range holds two positions, or sums under a count of those that do.
Expr *bound_pairs(Editor *editor, Expr *e);

#endif
