// The loop of a recurrence, as the planner sees it: the pieces that are computed a step at a time. Each has a
// step in its definition. They are
//
//   members     the recurrence's own, unrounded, and the reductions and operands inside them
//   followers   readers of those that join the loop, so that the steps need not be stored for them
//
// A piece that the loop reads at an earlier step is stored, and the planner treats the rest like any others.
// The loop's kernels then run as a loop of launches, or as one kernel (steps.h).
#ifndef TESSEL_PASSES_FUSE_LOOPS_H
#define TESSEL_PASSES_FUSE_LOOPS_H

#include "ir/loop/recurrence.h"
#include "passes/fuse/pieces.h"

struct PieceLoop {
  int number; // from 1, in the order of the program
  Expr *step; // counts from 0, whichever way the loop goes
  bool backward;
  Pieces pieces;
  bool is_carried; // by one kernel, in the plan
  int mark;
};

// Turns a count of steps into the subscript of that step, and back.
Expr *loop_position(Context *context, const PieceLoop *loop, Expr *count);
// The same loop's piece that `e` reads, or NULL.
Piece *read_in_loop(const PieceGraph *graph, const PieceLoop *loop, const Expr *e);
// If the subscript is one of the last few steps: how many come after it. Else -1.
int steps_from_end(Context *context, const PieceLoop *loop, Expr *subscript);
// Whether the schedule lets the value of this name follow a loop, or be added to one.
bool may_join_loop(const PieceGraph *graph, const char *name);

// Makes a new piece a follower, if it can be one and that might spare memory.
void follow_if_fit(PieceGraph *graph, Piece *piece);
// When all pieces are known: lets go of the followers that gain nothing, lists each loop's pieces, and says
// which must be stored.
void settle_loops(PieceGraph *graph);

// members.c

// A member of a recurrence, as it is cut into pieces.
typedef struct {
  const Definition *written;
  Definition exact;   // of `stored`, or of a new tensor if that rounds; it reads other members' like tensors
  Tensor *stored;     // what readers after the recurrence see
  Definition *factor; // NULL, or a narrow copy, which contractions read at earlier steps; perhaps of `stored`
} Member;
typedef VECTOR(Member) Members;

// Needs `written`, `stored` and the tensor of `exact`, and fills in the rest.
void prepare_members(const PieceGraph *graph, Members members);

#endif
