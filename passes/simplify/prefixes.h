// Reductions over a prefix or a suffix that moves.
#ifndef TESSEL_PASSES_SIMPLIFY_PREFIXES_H
#define TESSEL_PASSES_SIMPLIFY_PREFIXES_H

#include "passes/simplify/editor.h"

// How many points the reduction typically visits once scan_prefixes has seen it; INFINITY if that leaves it.
double prefix_points(const Editor *editor, Expr *reduction);

#endif
