// Counts what one block of a kernel with dots does and holds, under one choice. cost_dots.c turns the counts
// into time.
#ifndef TESSEL_PASSES_COST_DOT_TALLY_H
#define TESSEL_PASSES_COST_DOT_TALLY_H

#include "passes/cost/model.h"

#define MOST_ANCHORS 16

// A layout that a dot dictates: of its result, or of an operand in registers. What lies within its axes is
// evaluated in it.
typedef struct {
  AxisSet sides[2], batch;
  double each[2];              // the points of a side that one thread holds
  int lanes[2], warps[2];      // the ways in which they divide it
  int first_row, first_column; // the axes that vary fastest among lanes
} Anchor;

typedef struct {
  Model *model;
  Anchor anchors[MOST_ANCHORS];
  int anchor_count;
  const Item *kept;                              // an operand that is loaded into registers
  bool *feeds_dots, *is_innermost;               // of each site
  double tensor, shared_traffic, moved, copying; // cycles of a block; `moved` in bytes
  double multicast;                              // the bytes of `moved` that another block fetches
  double loop_instructions, tile_instructions, specials, stalls, handovers;
  double registers, staged_bytes, fixed_bytes, outer_bytes, store_bytes, stage_rounds;
  double store_stalls, boxed_stores, plain_stores, turned_stores, awkward_stores, loose_loads, barriers,
      masking;
  double widest_term; // a thread's share of the largest tile that a loop reduces
  int reductions;     // of tiles as large
  bool stages_stores, doubles_outer;
  double operations, floor_cycles, rounds;
  bool needs_whole_staging, has_chain, uses_wgmma, copies_by_thread;
  bool needs_copier; // for TMA, or since a copy holds up the thread that makes it
  double chain_registers, spare_registers;
  double partial_registers; // of a thread, for sums that wait to be promoted
  double promoting;         // cycles of a tile in which a group of warps awaits and adds them
  bool waits_within_dots;   // for the earlier runs or slices of one
  double spared;            // instructions of a step, on average, if it rescales lazily
} Tally;

// Needs `model`, and cleared marks for each site. False if some item cannot be laid out.
bool tally_dot_kernel(Tally *tally);
// The first anchor that covers these axes, or NULL.
const Anchor *anchor_for(const Tally *tally, AxisSet axes);
// The points along these axes that one thread holds.
double anchored_share(const Tally *tally, AxisSet axes);

// dot_tally_memory.c; needs the dots to be counted.
void tally_transfer(Tally *tally, const Item *item, double rounds);

#endif
