// A condition on the remainder of a reduced index, solved by counting just the points that it lets in:
//
//   sum[j if (j - i) % N < 3]                       j = (i + t) % N, for a new index t < 3, if j runs up to N
//   sum[j if (i - j) % 4 == 0 and i - 9 < j <= i]   j = i - 8 + 4 * t, for t < 3
//
// Points of a tile then share no terms, so this does not suit a product.
#ifndef TESSEL_PASSES_SIMPLIFY_REMAINDERS_H
#define TESSEL_PASSES_SIMPLIFY_REMAINDERS_H

#include "passes/simplify/editor.h"

// Each solves at most one conjunct, and returns whether it has. The result must not be a position.
bool solve_circular_window(const Editor *editor, OpenReduction *open);
bool solve_dilation(const Editor *editor, OpenReduction *open);

#endif
