// Bins that follow each other without a gap give each term a key: the number of the bin that holds it.
#ifndef TESSEL_PASSES_SIMPLIFY_BINS_H
#define TESSEL_PASSES_SIMPLIFY_BINS_H

#include "passes/simplify/editor.h"

// Whether one side is loaded, and the other moves with an index that the first does not.
bool are_key_and_query(const Expr *key, const Expr *query);
// Adds an equality for that number, if a formula gives it: `T[n] // 8 == v` to `8*v <= T[n] < 8*v + 8`.
void number_bins(Context *context, OpenReduction *open);
// For any other edges, as in `Edge[v] <= X[n] < Edge[v + 1]`: the reduction by a number that is searched for,
// if the device finds that the edges rise, and else as written. NULL if it has no such bins.
Expr *search_bins(Editor *editor, OpenReduction open);

#endif
