// A program cut into the values that a fusion plan may store: its definitions, each reduction and scan
// inside them, each computed operand of a contraction, and the dear term of a reduction to one value.
#ifndef TESSEL_PASSES_FUSE_PIECES_H
#define TESSEL_PASSES_FUSE_PIECES_H

#include "ir/index/algebra.h"
#include "ir/loop/count.h"

typedef struct Piece Piece;
typedef VECTOR(Piece *) Pieces;
typedef struct Fused Fused; // a kernel; see planner.h
typedef VECTOR(Fused *) Grouping;
typedef struct PieceLoop PieceLoop; // see loops.h
typedef VECTOR(const char *) ValueNames;

// Beyond some limits, a nest takes too long to schedule.
typedef struct {
  int64_t nodes, reductions, indices, loop_depth;
} Bulk;

typedef struct {
  const Tensor *tensor;
  int axis;
  int distance;  // the pieces in between
  double points; // of the tensor, at the typical sizes
} TensorAxis;
// The nearest few axes that an index stands in alone, in a piece and in those that it is computed from.
typedef VECTOR(TensorAxis) Subscripted;

struct Piece {
  int number; // its position in the graph
  // Reads the tensors of other pieces. Its own tensor has the type in which it would be stored.
  Definition definition;
  const char *alias;        // of an output: the intermediate that it holds (copies.c), or NULL
  Piece *rounded;           // a narrow copy of it that its loop reads (loops.h), or NULL
  Pieces reads;             // those before it
  PieceLoop *loop;          // in which it is computed, or NULL
  int last_loop;            // the number of the last that it is in or waits for, or 0
  bool is_follower;         // of its loop
  bool is_state;            // its loop reads earlier steps of it
  bool is_handed_on;        // it is read after its loop, where it could not be computed without larger pieces
  Subscripted *subscripted; // by each of its indices
  Subscripted reduced; // by the indices that it reduces, or else by those of the reductions that it reads
  int readings;        // distinct reads of it
  bool is_named;       // by the user
  bool is_sample; // one step of a scan or a loop: like a scatter, but it writes each element at most once
  bool is_narrow_copy;  // of the piece before it. No definition reads it
  bool reduces;         // holds a reduction or a scan
  bool holds_reduction; // itself or through what it reads
  bool walks_segments;  // itself, or it reduces nothing and reads a piece that does
  bool is_repeated;     // read inside a reduction, or by a piece with more indices
  bool is_fragile;      // its last bits depend on the schedule, and reach a comparison or a maximum
  bool is_loose_score;  // fragile unless a schedule says where it is computed; see steady.c
  bool is_sieved;       // a selection of few ranks reads it
  Piece *sibling;       // of a selection: an earlier one that is found together with it, or NULL
  bool shares_sort;     // it is or has a sibling, and they have many ranks
  double bytes;         // at the typical sizes
  // Of a tenant (updates.h): the input in whose memory it is stored, and the version that lies there before
  // it.
  Tensor *memory, *replaced;
  bool reads_replaced;   // reads a version that a tenant replaces
  bool is_staged;        // a part of a tenant's definition that reads the version which that replaces
  bool precedes_updates; // a check that rests on no update

  // In the plan under study.
  bool is_stored;
  bool is_settled;       // by the user's choices
  bool is_carried;       // by the kernel that takes all the steps of a loop, or computed at its end
  bool keeps_few_steps;  // it is stored, but never for all the steps of its loop
  bool is_unlisted;      // a safeguard that the schedule does not name
  const Pieces *between; // a pinned kernel that both feeds it and needs it, or NULL
  const char *reason;    // why it is stored, or why not
  Bulk bulk;             // at most, with all that it reads and that the first plan does not store
  Fused *candidates;     // the kernels whose first member it is
  Fused *home;           // the one of the plan that stores it
  Grouping users;        // those that load or compute it
  Grouping earlier;      // of a tenant: the other kernels that must have run before it is stored
  int evaluations;
  int horizon; // its kernel waits for no piece with a higher number
  int changed; // the last round of the search in which one of its users did
};

typedef struct {
  Context *context;
  const Program *program;
  const Facts *facts;
  Pieces pieces; // those that a result depends on, each before its readers
  Table by_tensor;
  Table replacers; // from a version to the tenant that replaces it
  VECTOR(PieceLoop *) loops;
  const ValueNames *looped; // all that a complete schedule has in loops; else NULL
  Table narrow_copies;      // from a read to the copy that serves it, if that is stored
  double argument_bytes;
  double layer_bytes; // of only a few arguments like the largest, so that it does not grow with the program
  Counter *counter;
} PieceGraph;

// `pairs` are those of pair_copies, and `looped` is for the graph.
PieceGraph *cut_into_pieces(Context *context, const Program *program, const Request *request, Table pairs,
                            const ValueNames *looped);

static inline const char *piece_name(const Piece *piece) {
  return piece->definition.tensor->name;
}
static inline bool piece_is_output(const Piece *piece) {
  return tensor_is_result(piece->definition.tensor) || piece->memory;
}
// Whether it cannot be computed where it is read.
static inline bool piece_needs_memory(const Piece *piece) {
  return piece->definition.targets.count || piece->is_sample || piece->is_state || piece->is_handed_on;
}
// A scatter or a scan's sample has a kernel to itself, as a rule (see alignment.h).
static inline bool piece_stands_alone(const Piece *piece) {
  return !piece->loop && piece_needs_memory(piece) && piece->definition.joining != JOIN_REPLACE;
}
// The piece that `e` reads, or NULL if it is no read of one.
Piece *piece_read(const PieceGraph *graph, const Expr *e);
// The name of the maximum that goes with the logarithm of this name (see normal/logsumexp.h).
const char *top_name(Context *context, const char *name);

// study.c
void weigh_arguments(PieceGraph *graph);
// Notes each piece's readers, and drops those that no result depends on.
void keep_needed_pieces(PieceGraph *graph);
double typical_points(const PieceGraph *graph, const Tensor *tensor);
// Far larger than a layer's arguments.
bool piece_is_huge(const PieceGraph *graph, const Piece *piece);
// Huge, and a large part of any device's memory.
bool piece_fills_memory(const PieceGraph *graph, const Piece *piece);

// compared.c
// Marks what must be computed as written, and the pieces that are fragile.
void settle_compared_values(PieceGraph *graph);

// factors.c
// Gives a narrow type to the pieces that are read only as factors for the tensor cores, and a narrow copy to
// those that have other readers too. Numbers the pieces anew.
void narrow_factors(PieceGraph *graph);

// steady.c
// Sets `is_steady` on the tensors of the scores whose maximum is an argument, for the case that they are
// stored.
void mark_steady_pieces(PieceGraph *graph);
// Sets `is_loose_score`. Needs the sizes of the pieces.
void mark_loose_scores(PieceGraph *graph);

#endif
