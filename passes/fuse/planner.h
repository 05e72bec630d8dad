// What the parts of the fusion planner share: plans, their kernels, and what they cost.
#ifndef TESSEL_PASSES_FUSE_PLANNER_H
#define TESSEL_PASSES_FUSE_PLANNER_H

#include "passes/fuse/alignment.h"
#include "passes/fuse/assemble.h"
#include "passes/fuse/fusion.h"
#include "passes/fuse/rough.h"

// A candidate kernel. It holds for every plan that stores all that it loads and nothing else that it
// computes.
typedef struct Fused Fused;
struct Fused {
  Assembly *assembly;
  Rough rough;
  Nest *nest;  // in normal form, once asked for
  double cost; // by the cost function; NAN until asked for
  Fused *next; // with the same first member
  int mark;
};
typedef VECTOR(Fused *) Grouping;

#define SAME_BITS_REASON "every comparison and maximum must see the same bits of it"

// What the planner knows of one piece.
typedef struct {
  Fused *candidates; // those whose first member it is
  Fused *home;       // the kernel of the plan that stores it
  Grouping users;    // those that load or compute it
  int evaluations, loads;
  int horizon;        // its kernel waits for no piece with a higher number
  int changed;        // the last round of the search in which one of its users did
  bool is_unlisted;   // a safeguard that the schedule does not name
  bool is_settled;    // by the user's choices
  const char *reason; // why it is stored, or why not
} Record;

typedef struct {
  Context *context;
  PieceGraph *graph;
  const Request *request;
  CostFunction cost;
  void *state;
  Record *records;       // one for each piece
  VECTOR(Pieces) groups; // that the user put in one kernel
  Target target;
  int repeats; // fragile pieces that are computed more than once, so that comparisons might see other bits
  int marks, round;
  bool counts_on_chunks; // to make room for values that would fill the memory
  bool is_drafting;      // kernels cost their likely time, and the cost function is not asked
  bool may_cross;        // kernels may merge whose members cross (alignment.h)
} Planner;

// A few kernels of the plan replaced by others. It takes effect as it is built, and is then kept or undone.
typedef struct {
  Pieces toggled; // that it stores, or stops storing
  Grouping gone, come;
} Change;

static inline Record *record_of(const Planner *planner, const Piece *piece) {
  return &planner->records[piece->number];
}

bool still_holds(const Assembly *assembly);
// The kernel for these members, given which pieces are stored now.
Fused *fused_for(Planner *planner, Pieces members);
Nest *fused_nest(Planner *planner, Fused *fused);
// Microseconds, with a charge for workspace. Finite even if no schedule fits, and then lower for fewer nodes.
double fused_cost(Planner *planner, Fused *fused);
bool fused_fits(Planner *planner, Fused *fused);
double workspace_charge(const Planner *planner, const Fused *fused);
// The draft has no slack; the search may use a slack of 1.
bool is_too_large(Bulk bulk, int slack);

// In the graph's order.
Pieces pieces_with(Context *context, Pieces pieces, Piece *piece);
Pieces just(Context *context, Piece *piece);
// Whether the search may store it or not, and with others.
bool is_free(const Planner *planner, const Piece *piece);

// Whether it could otherwise be computed twice or inside a loop, or a reduction be stored in a wider type.
bool may_gain_by_storing(const Piece *piece);

// change.c
void change_toggle(Planner *planner, Change *change, Piece *piece);
// Gives these stored pieces one kernel, in place of any that they had.
Fused *change_group(Planner *planner, Change *change, Pieces members);
// Assembles the kernels again that use what was toggled.
void change_refresh(Planner *planner, Change *change);
// Has each value that would only be copied written by the kernel of what it copies.
void change_absorb_copies(Planner *planner, Change *change);
void change_keep(Planner *planner, const Change *change);
void change_undo(Planner *planner, const Change *change);
// Whether a kernel that a change has just grouped reads, by way of others, what it writes.
bool waits_for_itself(Planner *planner, Fused *fused);
// Each after those that it reads; none if there is no such order.
Grouping kernels_in_order(Planner *planner);

// From each intermediate that an output only copies to that output, and back; but not where the choices keep
// them apart.
Table pair_copies(Context *context, const Program *program, const FusionChoices *choices);
// Lowers the plan's cost by one change at a time.
void improve_plan(Planner *planner);
// Applies the user's choices to an empty plan.
void follow_choices(Planner *planner, const FusionChoices *choices);
// The maximum that goes with a logarithm, or NULL.
Piece *top_of_piece(const Planner *planner, const Piece *logarithm);
// Fails unless the program has such a value.
Piece *piece_named(Planner *planner, const char *name, Place place);
void cut_into_chunks(Planner *planner, const FusionChoices *choices, FusionPlan *plan);
// Whether the plan stores the whole of a value that fills the memory.
bool overflows_memory(const Planner *planner, const FusionPlan *plan);
void explain_plan(Planner *planner, FusionPlan *plan);

#endif
