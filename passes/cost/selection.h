// What the statements of a selection do, for the bound and for the count alike. A sieve's work depends on the
// data, and is counted for terms in random order.
#ifndef TESSEL_PASSES_COST_SELECTION_H
#define TESSEL_PASSES_COST_SELECTION_H

#include "ir/tile/selection.h"
#include "passes/cost/features.h"

typedef struct {
  KeyBits bits;
  double ways[HOLDER_COUNT]; // among which a row's terms are divided
  double rows, own_rows;     // of the tile, and of a thread
  double warps, team;        // of the block, and of those that prune a row together
  double ranks, capacity;
  double steps; // of a sieve
} SelectionSize;

// Of one warp and one tile, with all the steps of a sieve.
typedef struct {
  Work work;
  double exchange_waits;
  double code, registers;
} SelectionWork;

SelectionWork sorting_work(const SelectionSize *size);
// With the sort of its candidates.
SelectionWork sieving_work(const SelectionSize *size);
SelectionWork counting_work(double terms, double warps, double bins);
// It is a chain of waits, which no dot of the same warps hides.
void add_selection_work(const SelectionWork *selection, double runs, Features *features);

#endif
