// A reduction over any range of some terms, in a time that hardly grows with the range. Blocks of the terms
// have totals, blocks of those have totals too, and a range takes only its ragged ends from each level.
#ifndef TESSEL_PASSES_SIMPLIFY_RANGE_TOTALS_H
#define TESSEL_PASSES_SIMPLIFY_RANGE_TOTALS_H

#include "passes/simplify/editor.h"

// Whether the reducer's results for parts of the terms, as terms, give its result for all.
bool reducer_nests(Reducer reducer);
// Over first <= index < end, where both lie within the extent or at its end. The term uses no index that
// moves them.
Expr *reduce_range(Editor *editor, Reducer reducer, Expr *index, Expr *term, Expr *first, Expr *end);

#endif
