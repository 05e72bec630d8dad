// Reductions under a condition such as `Id[n] == v`, done by atomics.
#ifndef TESSEL_PASSES_SIMPLIFY_SCATTERS_H
#define TESSEL_PASSES_SIMPLIFY_SCATTERS_H

#include "passes/simplify/editor.h"

// Whether atomics should do such a reduction in the current definition, if its condition gives them targets.
bool may_scatter(const Editor *editor, Expr *reduction);
// The rough microseconds (estimates.h) of doing the reduction by atomics, with the fills and conversions; or
// of a scan, if that takes their place. INFINITY if they cannot do it.
double scatter_time(Editor *editor, Expr *reduction);

#endif
