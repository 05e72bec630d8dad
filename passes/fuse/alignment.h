// Lays the indices of the pieces that one kernel stores along common axes, so that they meet the same data at
// the same points.
#ifndef TESSEL_PASSES_FUSE_ALIGNMENT_H
#define TESSEL_PASSES_FUSE_ALIGNMENT_H

#include "passes/fuse/pieces.h"

// A constant inner extent below this is not split off the last axis, where it would break up wide accesses.
enum { SHORTEST_RUN = 8 };

typedef struct {
  int parts;           // 0 if the axis is not unrolled
  bool is_interleaved; // the parts take turns, and else follow one another
} Unrolling;

// If it is split, it stands for outer * divisor + inner. If it is unrolled, its index runs over one of a few
// equal parts, and each part has writes of its own.
typedef struct {
  bool is_step;             // of a loop
  Expr *written;            // the index of the first member that has it
  Subscripted subscripted;  // by that index
  Expr *divisor, *quotient; // the extents of the inner and the outer index, or NULL
  Unrolling unrolling;      // the quotient is the extent of its parts
  Expr *outer, *inner, *image;
} Axis;
typedef VECTOR(Axis) Axes;

// Where an index of a member lies among the axes.
typedef struct {
  int axis;
  bool is_outer; // it counts blocks of that axis
} Match;
typedef VECTOR(Match) Matches;

typedef struct {
  Piece *largest;
  Axes axes;        // the largest member's, and then those that one member keeps and another reduces
  Matches *matches; // for each member
} Alignment;

// Finds the axes of the tensors that its indices run along. Extents cannot tell the rows of a square matrix
// from its columns, but these can. Needs the pieces that it reads to have been traced.
void trace_indices(const PieceGraph *graph, Piece *piece);
// False if some index is none of those, and counts no blocks of one.
bool align_members(const PieceGraph *graph, Pieces members, Alignment *alignment);
// A scatter that adds up an output may share its kernel with plain stores of the same points, as the two
// gradients of a sparse product do. Its atomics then wait while their loads do.
bool may_have_company(const Piece *scatter);
bool scatter_suits(const Piece *scatter, Pieces members);
// They cross if they need axes that the largest lacks.
bool can_share_kernel(const PieceGraph *graph, Pieces members, bool may_cross);
// extent / divisor, if that is known to be exact; else NULL.
Expr *exact_quotient(const PieceGraph *graph, Expr *extent, Expr *divisor);

#endif
