// Keeps the maximum and the logarithm of a logsumexp apart until the maximum has cancelled. Their sum cannot
// stand for them: beside a maximum of -1e9, as in a masked row, all of the logarithm is rounded away. So
//
//   l[i]   = logsumexp[j] s[i,j]             l_top[i] = finite(max[j] s[i,j])
//   Y[i,j] = s[i,j] - l[i]         becomes   l_log[i] = logsumexp[j] (s[i,j] - l_top[i])
//                                            Y[i,j]   = (s[i,j] - l_top[i]) - l_log[i]
//
// The same goes for any sum of a maximum and a logarithm, such as m + log(sum[j] exp(s[j] - m)). The parts
// are followed through names, selects and scales, but not through a narrow type. They stay apart in memory
// too, and where one kernel holds both, the normal form makes one loop of them again.
#ifndef TESSEL_PASSES_NORMAL_LOGSUMEXP_H
#define TESSEL_PASSES_NORMAL_LOGSUMEXP_H

#include "ir/loop/request.h"

// A rewrite as in rewrites.h.
void part_logsumexps(Context *context, Program *program, const Request *request);
// Gives two definitions to each logsumexp that is a whole definition and shares no work between its rows,
// whoever reads it, so that both can be saved. TSL can write the result.
void part_logsumexps_for_saving(Context *context, Program *program);

// where(isinf(x), 0, x)
Expr *finite_or_zero(Context *context, Expr *x);
// The x of such an expression; else `e`.
Expr *without_finite_test(Expr *e);

// Whether `e` may be a sum of a maximum and a logarithm, which loses the latter when it is stored.
// `definitions` maps the tensors that it may read to their Definitions.
bool hides_logarithm(Context *context, const Table *definitions, Expr *e);

#endif
