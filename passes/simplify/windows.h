// An update whose condition pins an index visits only the points that can pass:
//
//   X[b, j if j == At[b]] = V[b]                    X[b, At[b]] = V[b]
//   X[b, j if At[b] <= j < At[b] + 4] = V[b]        X[b, At[b] + w] = V[b], for a new index w < 4
//   X[b,j] = where(j == At[b], V[b], X[b,j])        as the first
//   X[v] = X[v] + sum[n if Id[n] == v] V[n]         X[Id[n]] += V[n], if that is far fewer points
#ifndef TESSEL_PASSES_SIMPLIFY_WINDOWS_H
#define TESSEL_PASSES_SIMPLIFY_WINDOWS_H

#include "ir/index/algebra.h"
#include "ir/loop/request.h"

void confine_updates(Context *context, Program *program, const Facts *facts, const Typical *typical);

#endif
