// A nest is the work of one kernel before tiling: stores whose values hold everything fused into them.
//
// Its expressions read only tensors in memory, and use only the reducers up to REDUCE_MIN, and
// selections whose rank is an index. Its indices are canonical: each is "the n-th index of this extent", and
// a reduction binds the first ones that are not free in it. So equal reductions are one node, sibling
// reductions over one extent bind one index, and a reduction may bind again an index that is bound further
// out but that it does not use. The schedule gives each canonical index one tile size. Indices of a nest have
// distinct names, which schedules use. An index that is free in one such sibling is passed over by all
// reductions, so that siblings still agree.
#ifndef TESSEL_IR_NEST_NEST_H
#define TESSEL_IR_NEST_NEST_H

#include "ir/loop/program.h"

// At each point of `indices` where `condition` holds and the subscripts are in range,
// tensor[subscripts] = value, converted to the tensor's type; or += value, atomically, if `adds`.
typedef struct {
  Tensor *tensor;
  Exprs indices, subscripts;
  Expr *condition, *value;
  bool adds; // the tensor is f32, f64, i32 or i64, and unless it is updated, is zeroed before the kernel
  bool keeps_largest; // in place of the sum, of integers taken as unsigned
  bool is_once;       // its subscripts are loaded, but it still writes each element just once
  Place place;
} Write;

// No write reads what the same launch writes, but for the old values of an updated input (overwrites.h). A
// scan's index is an index of the write that holds it, and the scan lies under no reduction that binds that
// index; all scans along one index go one way.
typedef struct {
  VECTOR(Write) writes;
  // If set, the kernel is launched once for each value of this index, in rising order. No write lists it.
  // Consecutive nests with one step form a loop of launches: all run for one value before any for the next.
  Expr *step;
  // If set, the kernel takes the values of this written index in rising order, and at each the writes that
  // list it, in their order; then the other writes. They read what is held (Tensor.is_held) at this index
  // less a constant, or less than its extent by one.
  Expr *carried;
  // Its writes' conditions fail everywhere unless the data are unusual, and then it does work that another
  // kernel is spared. So it is scheduled as if it were busy, but counted as idle. Nothing that it leaves
  // unwritten is loaded.
  bool is_standby;
  bool is_busy; // it is such a nest, but typical data gives it work too, so it is counted as busy
  // Its folds over segments evaluate their terms flat, into shared memory, and each row walks its own range
  // of those. The tile of the reduced index is that of the walk.
  bool stages_terms;
  bool has_gaps;    // the ranges of neighbouring rows may lie far apart, although they are in order
  bool is_unlisted; // the schedule does not know of it, and counts its kernels without it
} Nest;
typedef VECTOR(Nest *) Nests;

// Of all of a new intermediate tensor, which has an axis for each index.
Write write_intermediate(Context *context, const char *name, Type type, Exprs indices, Expr *value,
                         Place place);
// A nest with only this write.
Nest *nest_of(Context *context, Write write);
// A read of what it writes.
Expr *read_of_write(Context *context, const Write *write);
// A write's subscripts, condition and value.
Exprs write_roots(Context *context, const Write *write);
// Whether any of `nodes` lies in those.
bool write_holds_any(Context *context, const Write *write, Exprs nodes);
// Every distinct node of the nest's subscripts, conditions and values, operands first.
Exprs nest_nodes(Context *context, const Nest *nest);
// Its writes as reads, and then its reads.
Exprs nest_accesses(Context *context, const Nest *nest);
// The indices that the writes list or a reduction binds, in order of creation; not the step.
Exprs nest_indices(Context *context, const Nest *nest);
// A copy with each subscript, condition and value passed through `map`.
Nest *nest_map(Context *context, const Nest *nest, ExprMap *map, void *state);
// Such copies by expr_rewrite and by expr_substitute.
Nest *nest_rewrite(Context *context, const Nest *nest, ExprMap *rewrite, void *state);
Nest *nest_substitute(Context *context, const Nest *nest, Exprs from, Exprs to);
// Unlike a substitution, this also replaces a node under a binder of its free symbols, and lets it capture
// them.
Nest *nest_exchange(Context *context, const Nest *nest, Exprs from, Exprs to);
// The first of `nodes` that is a scan along the index, or NULL.
Expr *scan_along(Exprs nodes, const Expr *index);
// Whether a scan, or the ranks of a selection, run along the index. No formula may then take its place.
bool must_stay_an_index(Exprs nodes, const Expr *index);
// A scan that lies where the rules above allow none, or NULL.
Expr *nest_misplaced_scan(Context *context, const Nest *nest);

void nest_print(Text *text, const Nest *nest);
void nest_verify(Context *context, const Nest *nest);

#endif
