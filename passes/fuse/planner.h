// What the parts of the fusion planner share: plans, their kernels, and what they cost.
#ifndef TESSEL_PASSES_FUSE_PLANNER_H
#define TESSEL_PASSES_FUSE_PLANNER_H

#include "passes/fuse/alignment.h"
#include "passes/fuse/fusion.h"
#include "passes/fuse/loops.h"
#include "passes/normal/canonical.h"

#define SAME_BITS_REASON "every comparison and maximum must see the same bits of it"

// All in microseconds. A value is counted again for each tile of an index that its loop has and it lacks.
typedef struct {
  double least;    // no schedule is faster
  double likely;   // without its launch; errs against computing anything twice
  double memory;   // to move each tensor once
  double dots;     // for the contractions, at the peak rate
  double launches; // for all but the first, in a loop
  int contractions;
} Rough;

// A candidate kernel. It holds for every plan that stores all that it loads and nothing else that it
// computes.
struct Fused {
  Pieces members;   // what it stores, in the graph's order
  Pieces writers;   // the member of each write
  Pieces computed;  // once for each distinct read, the members included
  Exprs reduced;    // those reads, of the pieces that reduce
  Pieces loaded;    // but for earlier steps of its own loop, which it need not wait for
  Pieces replacers; // the tenants of other kernels that must wait for it (updates.h)
  bool clashes;     // its members must be stored one after the other, so no plan may have it
  Exprs accesses;   // of its nest
  Piece *misfit;    // holds a scan or a selection that cannot run here; there is then no nest
  Nest *nest;       // not yet in normal form
  IndexPool pool;
  Bulk bulk;
  Rough rough;
  Nest *normal; // its nest in normal form, once asked for
  double cost;  // by the cost function; NAN until asked for
  Fused *next;  // with the same first member
  int mark;
};

typedef struct {
  Context *context;
  PieceGraph *graph;
  const Request *request;
  FusionChoices choices; // the user's
  CostFunction cost;
  void *state;
  VECTOR(Pieces) groups; // that the user put in one kernel
  Target target;
  int repeats; // fragile pieces that are computed more than once, so that comparisons might see other bits
  int marks, round;
  bool counts_on_chunks; // to make room for values that would fill the memory
  bool spares_loops;     // their kernels compute no reduction of each step that needs nothing of the loop
  bool is_drafting;      // kernels cost their likely time, and the cost function is not asked
  bool may_cross;        // kernels may merge whose members cross (alignment.h)
} Planner;

// A few kernels of the plan replaced by others. It takes effect as it is built, and is then kept or undone.
typedef struct {
  Pieces toggled; // that it stores, or stops storing
  Grouping gone, come;
} Change;

// Builds a kernel's nest, bulk and lists of pieces. Needs members that can share a kernel.
Fused *assemble(const PieceGraph *graph, Pieces members);
// Only its nest and lists, along axes that are already chosen. Gives those their indices.
Fused *assemble_on(const PieceGraph *graph, Pieces members, Alignment alignment);
// As `assemble`, for all that a loop stores, in a nest whose writes list its step and read one another. After
// those may come pieces that read its last steps.
Fused *assemble_loop(const PieceGraph *graph, PieceLoop *loop, Pieces stored);
Rough rough_times(const PieceGraph *graph, const Target *target, const Nest *nest);

bool still_holds(const Fused *fused);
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
// Those that are still stored, but for `left_out`, which may be NULL.
Pieces other_members(Context *context, const Fused *fused, const Piece *left_out);
// Whether the search may store it or not, and with others.
static inline bool is_free(const Piece *piece) {
  return !piece->is_settled && !piece_stands_alone(piece);
}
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
// Each after those that it reads. Fails if the user's choices leave no such order.
Grouping kernels_in_order(Planner *planner);

// From each intermediate that an output only copies to that output, and back; but not where the choices keep
// them apart.
Table pair_copies(Context *context, const Program *program, const FusionChoices *choices);
// Lowers the plan's cost by one change at a time.
void improve_plan(Planner *planner);
// Applies the user's choices to an empty plan.
void follow_choices(Planner *planner);
// The maximum that goes with a logarithm, or NULL.
Piece *top_of_piece(const Planner *planner, const Piece *logarithm);
// Fails unless the program has such a value.
Piece *piece_named(Planner *planner, const char *name);
// What the user's choices say of it, or NULL.
const LoopChoice *loop_choice(Planner *planner, const PieceLoop *loop);
// All that a complete schedule has in loops; else NULL.
const ValueNames *looped_values(Context *context, const FusionChoices *choices);
// Makes each loop one of launches or one kernel, which stores only the steps that are read.
void run_loops(Planner *planner, FusionPlan *plan);
// All the nests, with a loop of launches among them that shrinks `tensor` along `axis`, and those others of
// `large` that it can; none if there is no such loop. Its chunks are about equal, and at most `longest` long.
Nests loop_over_chunks(const PieceGraph *graph, Nests nests, Tensor *tensor, int axis, Tensors large,
                       int64_t longest);
void cut_into_chunks(Planner *planner, FusionPlan *plan);
// Whether the plan stores the whole of a value that fills the memory.
bool overflows_memory(const Planner *planner, const FusionPlan *plan);
void explain_plan(Planner *planner, FusionPlan *plan);

#endif
