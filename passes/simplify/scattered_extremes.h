// Atomics can keep the largest of unsigned integers, from a fill of zeros. So each term becomes a key that
// rises with it, and the largest key is turned back into a value or a position.
#ifndef TESSEL_PASSES_SIMPLIFY_SCATTERED_EXTREMES_H
#define TESSEL_PASSES_SIMPLIFY_SCATTERED_EXTREMES_H

#include "passes/simplify/targets.h"

// The `max` of the terms, and their `argmax`, as functions of the axes.
Expr *scatter_largest(const AimedTerms *terms);
Expr *scatter_position_of_largest(const AimedTerms *terms);
// Whether a key of such a term takes 32 bits, and so leaves room for a position.
bool has_short_key(const Program *program, const Expr *term);

#endif
