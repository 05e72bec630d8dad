// Kernels that divide their work by the same offsets each have helpers that make the same tables.
#ifndef TESSEL_PASSES_SEARCH_REPEATS_H
#define TESSEL_PASSES_SEARCH_REPEATS_H

#include "passes/normal/canonical.h"
#include "passes/search/search.h"

// The tables of integers that helpers have made so far. A zeroed one has none.
typedef struct {
  IndexPool pool;
  Table by_value;
} MadeTables;

// Drops the helpers whose tables have all been made, and has the other kernels read those. Takes solutions in
// the order of their launches.
void drop_repeated_helpers(const Setting *setting, MadeTables *made, Solution *solution);

#endif
