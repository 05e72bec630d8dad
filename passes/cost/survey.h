// The work of a nest, listed once so that thousands of schedules can be costed without looking at it again.
// Indices become axes, numbered in memory order, and sets of them become bit masks.
#ifndef TESSEL_PASSES_COST_SURVEY_H
#define TESSEL_PASSES_COST_SURVEY_H

#include "passes/cost/features.h"
#include "passes/tile/contraction.h"
#include "passes/tile/indices.h"
#include "passes/tile/selections.h"

#define MOST_AXES 64
#define MOST_SITES 256
#define SMALL_TENSOR_BYTES 1e6 // the nearest caches keep such a tensor

typedef uint64_t AxisSet;

static inline AxisSet axis_bit(int axis) {
  return (AxisSet)1 << axis;
}
static inline bool has_axis(AxisSet set, int axis) {
  return set >> axis & 1;
}
#define EACH_AXIS(axis, set)                                                                                 \
  for (AxisSet axis##_left = (set), axis = 0;                                                                \
       axis##_left && (axis = (AxisSet)__builtin_ctzll(axis##_left), true); axis##_left &= axis##_left - 1)

// How a condition narrows the loop over one axis.
typedef struct {
  int axis;
  double share;  // of its extent; 0 for a loop that only unusual data enter
  AxisSet moves; // what the bounds depend on
  int moving_bounds;
  bool is_loaded;
  bool is_segment; // data gives both ends, and the ranges are taken to divide the extent between them
  bool is_window;  // data gives an end, and neighbours are taken to share most of their ranges
  double longest;  // where a bound that does not move ends every range; else 0
} Reach;

// The loops of one fold. Site 0 is outside all of them.
typedef struct {
  int parent;
  const Expr *first;        // reduction; a fold that lies at two sites has the same at both
  AxisSet binds, enclosing; // `enclosing` includes `binds`
  AxisSet uses;             // the written axes that its outermost fold depends on
  VECTOR(Reach) ranges;
  AxisSet tested; // axes that a test reads in blocks of `granule`
  int granule;
  bool is_irregular; // how much work a tile has depends on data
  bool is_exception; // only unusual data enter it (passes/normal/owners.h)
} Site;

typedef enum { ITEM_READ, ITEM_WRITE, ITEM_ARITHMETIC, ITEM_REDUCE, ITEM_SCAN, ITEM_SELECT } ItemKind;

typedef struct {
  ItemKind kind;
  int site;
  AxisSet axes;  // all that it varies along, with those that it reduces
  AxisSet uses;  // the written axes whose loops repeat it
  bool has_twin; // an earlier item does the same, and serves for both unless `twin_axes` have two loops
  AxisSet twin_axes;
  Work work; // for each point

  // Of a read or write.
  const Tensor *tensor;
  double tensor_bytes;
  int inner; // the axis along which it is contiguous, or -1
  int vector_bytes;
  int copy_bytes;              // the widest piece of a copy to shared memory
  AxisSet window;              // axes that share a subscript with one further inside, and so add little
  uint8_t partners[MOST_AXES]; // for each of those, that axis
  int halo;                    // if an earlier read differs only by a shift, the axis of that shift; else -1
  AxisSet coarse;              // axes that it reads in blocks of `granule`
  int granule;
  AxisSet gathered; // axes that reach it through loaded subscripts
  int spread;       // the product of the steps by which its windows move
  bool is_gather;
  bool is_repeat; // an earlier read there runs the same way over the same axes, and is taken to bring it into
                  // the cache
  int operand_of; // the item of the contraction that takes it as it is, or -1

  // Of a reduction or scan.
  AxisSet along;
  bool is_pivot;
  bool is_repaired; // when the pivots move
  Expr *reduction;
  const Contraction *contraction;
  AxisSet own[2], batch, depth; // `depth`: the summed axes that both sides have
  bool is_computed[2];

  // Of a selection, which also has `along` and `reduction`. Its `axes` leave out that of its ranks.
  AxisSet ranks;
  KeyBits key_bits;
  int bins, moved_bits; // of a counting sort, else 0: its bins, and the bits of a term's results
} Item;

// A SharedLoop, by axis numbers.
typedef struct {
  AxisSet along, uses;
} SharedAxes;

// Tiles that each hold some rows of one group (passes/forms/ragged.c).
typedef struct {
  Expr *tile, *row, *group; // indices: of the tiles, of a tile's rows, and of the groups
  double each;              // how many tiles a group is expected to have
} GroupTiles;

typedef struct {
  const Nest *nest;
  const Indices *indices;
  int count;
  double extents[MOST_AXES]; // typical
  bool is_constant[MOST_AXES];
  AxisSet written, reduced, scanned, inside, whole, single, windowed;
  AxisSet carried, held;  // the step of a recurrence that the nest carries, and the axes of its state
  VECTOR(AxisSet) states; // the axes of each tile that it holds from step to step
  AxisSet hoists;  // written axes that some reduction does not depend on, so that a loop over them saves work
  AxisSet guarded; // axes that the condition of an update reads, so that some tiles along them may be skipped
  AxisSet ragged;  // axes whose points start their ranges together, and get their lengths from data
  AxisSet queries; // reduced axes whose points each have a window of another, as in the gradient of attention
  AxisSet group_tiles, groups; // the axes of any GroupTiles
  double tiles_of_group;
  double segment_length; // the mean of those
  int uneven;            // an axis, or -1
  VECTOR(SharedAxes) shared_loops;
  VECTOR(Site) sites;
  VECTOR(Item) items;
  int table_bytes;     // that each block copies to shared memory
  const Item *scatter; // the write that adds, or NULL; a nest has at most one, as its last
  // Of that write: the axes in its first subscripts, up to one that is loaded, and the elements that share
  // those.
  AxisSet scatter_rows;
  double scatter_window;
} Survey;

// NULL if the nest has too many indices or loops.
Survey *survey_nest(const Setting *setting, const Nest *nest);
// -1 if the nest has no such index, where the second fails.
int axis_named(const Survey *survey, const char *name);
int pinned_axis(Context *context, const Survey *survey, const char *name, Place place);
// Whether some range has two ends that move.
bool has_sliding_range(const Survey *survey);
// For the survey of a nest that walks its ranges by offsets: they are as long as in the original.
void inherit_lengths(Survey *offset, const Survey *original);
// For that of a nest that hands over its segments, unless they are at most so long.
void limit_lengths(Survey *survey, double length);
// For the survey of a nest with ragged tiles: those that are left over cost nothing, and the others have one
// group each.
void expect_group_tiles(Survey *survey, GroupTiles tiles);

#endif
