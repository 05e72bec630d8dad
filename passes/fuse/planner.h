// What the parts of the fusion planner share: plans, their kernels, and what they cost.
#ifndef TESSEL_PASSES_FUSE_PLANNER_H
#define TESSEL_PASSES_FUSE_PLANNER_H

#include "passes/fuse/alignment.h"
#include "passes/fuse/assemble.h"
#include "passes/fuse/fusion.h"

// A candidate kernel. It holds for every plan that stores all that it loads and nothing else that it
// computes.
typedef struct Fused Fused;
struct Fused {
  Assembly *assembly;
  Nest *nest;  // in normal form, once asked for
  double cost; // NAN until asked for
  Fused *next; // with the same first member
  int mark;
};
typedef VECTOR(Fused *) Grouping;

#define SAME_BITS_REASON "every comparison and maximum must see the same bits of it"

// What the planner knows of one piece.
typedef struct {
  Fused *candidates;     // those whose first member it is
  Fused *home;           // scratch: the kernel that stores it
  int evaluations, mark; // scratch
  bool is_unlisted;      // a safeguard that the schedule does not name
  bool is_settled;       // by the user's choices
  const char *reason;    // why it is stored, or why not
} Record;

typedef struct {
  Context *context;
  PieceGraph *graph;
  const Request *request;
  CostFunction cost;
  void *state;
  Record *records;       // one for each piece
  VECTOR(Pieces) groups; // that the user put in one kernel
  Grouping kernels;
  int marks;
  bool counts_on_chunks; // to make room for values that would fill the memory
  bool may_cross;        // kernels may merge whose members cross (alignment.h)
  bool has_crossings;    // such a merge was put off
  double effort;         // spent on assembling and costing kernels, in about 64 bytes of memory each
  double labour;         // spent by the cost function, which takes time and no memory
} Planner;

static inline Record *record_of(const Planner *planner, const Piece *piece) {
  return &planner->records[piece->number];
}

// The kernel for these members, given which pieces are stored now.
Fused *fused_for(Planner *planner, Pieces members);
Nest *fused_nest(Planner *planner, Fused *fused);
// Microseconds, with a charge for workspace. Finite even if no schedule fits, and then lower for fewer nodes.
double fused_cost(Planner *planner, Fused *fused);
bool fused_fits(Planner *planner, Fused *fused);
double workspace_charge(const Planner *planner, const Piece *piece);
// The first plan has no slack; the search may use a slack of 1.
bool is_too_large(Bulk bulk, int slack);

// In the graph's order.
Pieces pieces_with(Context *context, Pieces pieces, Piece *piece);
// The same groups of members, after a change in which pieces are stored; it drops those that are not.
Grouping grouping_refresh(Planner *planner, Grouping kernels);
// Sets each record's `home` and `evaluations`.
void grouping_survey(Planner *planner, Grouping kernels);
// The fragile pieces that are computed more than once, so that comparisons might see different bits.
Pieces grouping_repeats(Planner *planner, Grouping kernels);
// Puts each kernel after those that it reads, if there is such an order.
bool grouping_order(Planner *planner, Grouping *kernels);

// Lowers the cost of planner->kernels by one change at a time.
void improve_grouping(Planner *planner);
// Applies the user's choices to an empty plan.
void follow_choices(Planner *planner, const FusionChoices *choices);
// Fails unless the program has such a value.
// The maximum that goes with a logarithm, or NULL.
Piece *top_of_piece(const Planner *planner, const Piece *logarithm);
Piece *piece_named(Planner *planner, const char *name, Place place);
void cut_into_chunks(Planner *planner, const FusionChoices *choices, FusionPlan *plan);
// Whether the plan stores the whole of a value that fills the memory.
bool overflows_memory(const Planner *planner, const FusionPlan *plan);
void explain_grouping(Planner *planner, FusionPlan *plan);

#endif
