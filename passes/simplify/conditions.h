#ifndef TESSEL_PASSES_SIMPLIFY_CONDITIONS_H
#define TESSEL_PASSES_SIMPLIFY_CONDITIONS_H

#include "passes/simplify/editor.h"

// Whether a reduction is a contraction, or holds one for each pair of a reduced point and another, as those
// of attention do. Its tiles then share their terms, which must stay where they are.
bool has_products(const Editor *editor, Expr *reduction);

#endif
