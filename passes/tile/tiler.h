// What the parts of tiling share. Expressions of the nest go in, and tile-level expressions come out.
#ifndef TESSEL_PASSES_TILE_TILER_H
#define TESSEL_PASSES_TILE_TILER_H

#include "passes/normal/unions.h"
#include "passes/tile/indices.h"
#include "passes/tile/tile.h"

// Binds some indices or carries of the nest. A value belongs to the innermost scope that binds one of its
// own.
typedef struct Scope {
  struct Scope *outer;
  Block *block;
  Exprs bound;
  Table values;   // the tile-level form of each node that belongs here
  Table hoisted;  // reads of tiles that hold such forms, for loops further in
  Table operands; // tiles that hold them for dots
  Table scaled;   // for the largest magnitude along an operand's rows, the ScaledTerm that it gave
} Scope;

typedef VECTOR(const Write *) Writes;

// Writes that wait for the loop of a fold.
typedef struct {
  const SharedLoop *loop;
  Writes writes;
  Exprs unbound; // the indices that need further loops, inside that one
} Riders;

typedef struct {
  const Setting *setting;
  Context *context;
  const Nest *nest;
  const Indices *indices;
  Kernel *kernel;
  Table axes;         // of each index with tiles of more than 1
  Table masked_terms; // for a running maximum: its term, and that term with -inf outside the masks
  Table zero_outside; // tiles that are zero outside the masks of the fold that made them
  Table peaks;        // the powers of the exponentials whose tiles hold PEAK_LIFT times their value
  Table used_rows;    // for an axis, an index: no write needs its points from there on
  Riders riders;
  struct Carrier *carrier; // if the nest carries a recurrence
  Expr *flat_axis;         // if it stages terms
  Place place;
  int serial;
  bool has_dots;
} Tiler;

// One conjunct that points must pass.
typedef struct {
  Expr *source; // in the nest; for the end of an extent, the index
  Expr *test, *always;
  bool is_seldom; // data decide for the whole loop whether it is needed, and usual data do not need it
} Mask;
typedef VECTOR(Mask) Masks;

// tile.c
const Tiling *tiling_of(const Tiler *tiler, const Expr *index);
bool is_whole(const Tiler *tiler, const Expr *index);
Expr *tile_count(Tiler *tiler, Expr *index);
// A new index that counts the tiles of `index`.
Expr *tile_counter(Tiler *tiler, Expr *index);
void bind_symbol(Tiler *tiler, Scope *scope, Expr *symbol, Expr *value);
// Binds `index` to the points of tile number `number`.
void bind_tile(Tiler *tiler, Scope *scope, Expr *index, Expr *number);
Scope *scope_inside(Tiler *tiler, Scope *outer, Block *block);
Statement *emit(Tiler *tiler, Block *block, Statement statement);
void emit_assign(Tiler *tiler, Block *block, Tile *tile, Expr *value);
// Returns the branch's body.
Block *emit_if(Tiler *tiler, Block *block, Expr *condition);
// The axes of those of `indices` that have one, in the kernel's order.
Exprs axes_for(Tiler *tiler, Exprs indices);
Expr *within_extent(Tiler *tiler, Scope *scope, Expr *index);

// writes.c
// Emits all writes of the nest, in loops over `looped`.
void emit_nest(Tiler *tiler, Scope *root, Exprs looped);
// Emits these, each in loops over those of `unbound` that it lists.
void emit_writes(Tiler *tiler, Scope *scope, Writes writes, Exprs unbound);
// In a step of a fold's loop, emits the writes that ride in it, if any do.
void emit_riders(Tiler *tiler, Scope *step, const Fold *fold);

// ordered.c
Expr *lower_scan(Tiler *tiler, Scope *home, Expr *scan);
// As emit_nest, for a nest that carries a recurrence.
void emit_carried(Tiler *tiler, Scope *root, Exprs looped);
// The tile-level form of a read of what is held, with or without its fallback; NULL for any other node.
Expr *lower_held(Tiler *tiler, Scope *scope, Expr *e);

// grid.c
void bind_grid(Tiler *tiler, Scope *root);

// streams.c
// The inputs that the finished kernel reads only once, and that the cache could not keep for a later one.
Tensors streamed_tensors(Tiler *tiler);

// word_states.c
// Of a reduction or a scan.
bool sum_fits_a_word(Tiler *tiler, const Fold *fold, const State *state);
// An integer max or min runs in a signed word as its terms less `bias`. The word's limit stands for "none
// yet", unless a term may have that value; then `has_terms` tells.
typedef struct {
  bool fits;
  int64_t bias;
  Expr *has_terms;
} WordExtreme;
WordExtreme word_extreme(Tiler *tiler, const Fold *fold, const State *state);

// kept_tests.c
// Gives a tile to each test of a `random` under `roots` that belongs to this scope. Returns the assignments.
Block keep_random_tests(Tiler *tiler, Scope *scope, Exprs roots);
// Once the block is complete.
void move_behind_first_dot(Block block, Block tests);

// values.c
Scope *home_of(Scope *scope, const Expr *e);
Expr *lower(Tiler *tiler, Scope *scope, Expr *e);
// As `lower`, but never moved into a tile of its own.
Expr *lower_in_place(Tiler *tiler, Scope *scope, Expr *e);
// Gives a tile to each costly value of this scope that several of `roots` read.
void share_costly_values(Tiler *tiler, Scope *scope, Exprs roots);
Expr *simplified(Tiler *tiler, Expr *e);
// Puts the value in a new tile of its kind's type, and returns the read of that.
Expr *assign_new(Tiler *tiler, Block *block, const char *name, Expr *value);
// The axes along which some indices or carries vary.
Exprs axes_of_symbols(Tiler *tiler, Scope *scope, Exprs symbols);
// Whether `test` holds wherever the read is in range.
bool range_implies(Tiler *tiler, Expr *read, Expr *test);

// bounds.c
typedef struct {
  Context *context;
  Kernel *kernel;
  Exprs counters; // of the loops being bounded
  Exprs edges;    // the tests that the tile's other axes lie within their extents
  Block *outside; // before those loops: takes the reductions that bound loaded data over a tile
} Bounder;
// Both are the same for the whole tile. `some` holds if any point passes, and `always` only if every point
// does.
typedef struct {
  Expr *some, *always;
} Coverage;
Coverage coverage_of(Bounder *bounder, Expr *test);
// A warp reduces loaded bounds by itself, so there must be few.
#define MOST_CONTROL_POINTS 1024
// The read of a control tile that holds the least or the most that an integer is within the edges.
Expr *extreme_over_tile(Bounder *bounder, Expr *e, Reducer reducer);
// Whether some point passes, found by trying them all; or true if they are too many.
Expr *any_in_tile(Bounder *bounder, Expr *test);
// Tightens a loop to the steps where `some` holds. False if it is not a bound on that loop.
bool tighten_loop(Bounder *bounder, LoopStatement *loop, Expr *some);

// gaps.c
// Lets a finished loop take only these steps. It is to follow what is emitted into `outside`.
void leave_out_gaps(Tiler *tiler, Block *outside, Statement *statement, Union steps);

// masks.c
// Bounds `loops`, the outermost first, by the fold's condition, and returns what the points must still pass.
// Where a step must pass a test besides, the scope goes on inside a branch. `steps` comes back with ranges if
// the innermost loop has gaps to leave out.
Masks masks_for(Tiler *tiler, Scope *scope, const Fold *fold, Block loops, Block *outside, Union *steps);
// Those masks outside which the value is not already zero.
Masks masks_needed_by_sum(Tiler *tiler, Masks masks, Expr *value);
Mask masks_joined(Tiler *tiler, Masks masks);
// `value`, with `fill` outside the masks. With `may_branch`, full tiles skip that work where it pays.
Expr *apply_masks(Tiler *tiler, Block *block, Masks masks, Expr *value, Expr *fill, bool may_branch);
typedef struct {
  Block *full, *partial;
} Arms;
// Ends the block with a branch for the tiles where `always` holds, and one for the rest. With `gathers`, the
// exponentials that came last move into both, so that the assembler can fill their waits with what follows.
Arms branch_on_fullness(Tiler *tiler, Block *block, Expr *always, bool gathers);

// scales.c
typedef struct {
  Expr *value, *scale; // the scale is positive and finite, or NULL for 1
} ScaledTerm;
// Lowers the term of a running maximum, as a product where that saves work.
ScaledTerm without_scale(Tiler *tiler, Scope *scope, const Fold *fold, Expr *term);
// Parts a dot's operand into a value that suits f16, and a power of two for each row along the axis `depth`.
ScaledTerm scaled_for_f16(Tiler *tiler, Scope *home, Expr *operand, Expr *depth);
// A weight that peaks at 1 goes to f16 as so many times its value, so that a long tail of small ones counts.
#define PEAK_LIFT 16384.0
void find_peaks(Tiler *tiler);
// The tile of a lowered value that is such a tile over PEAK_LIFT; else NULL.
Expr *lifted_part(Expr *e);
// (tile / PEAK_LIFT) * row = tile * (row / PEAK_LIFT), which spares a product for each point.
Expr *with_lift_in_smaller_factor(Tiler *tiler, Expr *e);
// PEAK_LIFT times the lowered `operand`, which is the nest's exponential `peak` under any masks.
Expr *lifted(Tiler *tiler, Scope *home, Expr *operand, Expr *peak);

// selections.c
// Takes in the terms of one step of a fold, or all of them. Returns the sort that `end_selection` is to emit,
// after any loop. That gives their values to all the selections that are found together with this one.
Statement *start_selection(Tiler *tiler, Scope *scope, Expr *selection, Masks masks, bool is_looped);
void end_selection(Tiler *tiler, Scope *scope, Expr *selection, Statement *sort);
void emit_counting_sort(Tiler *tiler, Scope *scope, Expr *selection);

// folds.c
// Emits the looped reductions under `roots` that use none of `unbound`.
void emit_folds(Tiler *tiler, Scope *scope, Exprs roots, Exprs unbound);
// Emits one reduction, and returns its value.
Expr *emit_reduction(Tiler *tiler, Scope *home, Expr *reduction);

#endif
