// Chooses how a kernel walks each axis of its members: as it is, split, or unrolled.
#include "passes/fuse/updates.h"
#include "passes/normal/terms.h"

static const Unrolling unrollings[] = {{2, false}, {2, true}, {4, false}, {4, true}};
// Further writes are worth it only if they leave at most this share of the sums.
static const double MOST_SUMS_LEFT = 0.8;

// Splits an index that is read as index // R or index % R, so that what needs one of them is shared along the
// other.
static bool choose_split(const PieceGraph *graph, Exprs nodes, Axis *axis, bool is_last) {
  if (axis->divisor || axis->unrolling.parts || must_stay_an_index(nodes, axis->image))
    return false;
  for (int at = 0; at < nodes.count && !axis->divisor; at++) {
    Expr *e = nodes.items[at];
    if ((e->op != OP_FLOOR_DIVIDE && e->op != OP_MODULO) || e->operands[0] != axis->inner)
      continue;
    Expr *divisor = e->operands[1];
    if (divisor->kind != KIND_INTEGER || !divisor->counts || divisor->free.count || divisor->bounds.low < 0 ||
        (divisor->op == OP_CONSTANT && divisor->integer < (is_last ? SHORTEST_RUN : 2)))
      continue;
    axis->quotient = exact_quotient(graph, axis->written->symbol->extent, divisor);
    axis->divisor = axis->quotient ? divisor : NULL;
  }
  return axis->divisor;
}

// How deeply loops must nest: a reduction counts inside another only if it varies with it.
static int64_t loop_depth(Context *context, Exprs reductions) {
  int64_t *depths = NEW_ARRAY(context, int64_t, reductions.count + 1), deepest = 0;
  for (int at = 0; at < reductions.count; at++) {
    EACH (inner, nodes_of_op(context, reduce_term(reductions.items[at]), OP_REDUCE))
      if (expr_uses_any(*inner, reduce_indices(reductions.items[at])))
        depths[at] = larger(depths[at], depths[exprs_find(reductions, *inner)]);
    deepest = larger(deepest, ++depths[at]);
  }
  return deepest;
}

// Whether a piece that reduces is computed at several points of the axis for each that is written.
static bool has_partners(const Fused *fused, const Axis *axis) {
  EACH (read, fused->reduced)
    for (Expr **other = fused->reduced.items; other < read; other++)
      if ((*other)->tensor == (*read)->tensor && expr_uses(*read, axis->image) &&
          expr_uses(*other, axis->image))
        return true;
  return false;
}

// Whether the place along the axis alone chooses some sum, as in a concatenation of products.
static bool chooses_sums(const PieceGraph *graph, const Fused *fused, const Axis *axis) {
  EACH (choice, exprs_with_op(graph->context, nest_nodes(graph->context, fused->nest), OP_SELECT)) {
    const Expr *test = (*choice)->operands[0];
    if (test->free.count == 1 && expr_uses(test, axis->image) && !expr_holds(test, OP_READ) &&
        expr_holds(*choice, OP_REDUCE))
      return true;
  }
  return false;
}

static Expr *simplified(Context *context, Expr *e, void *facts) {
  return simplify(context, facts, e);
}

// Each part then has only the reads that it selects, and equal ones are one node.
static Fused *assemble_simply(const PieceGraph *graph, Pieces members, Alignment alignment) {
  Fused *fused = assemble_on(graph, members, alignment);
  EACH (axis, alignment.axes)
    if (axis->unrolling.parts && !fused->misfit)
      fused->nest = nest_map(graph->context, fused->nest, simplified, (void *)graph->facts);
  return fused;
}

// The parts of an update must not read what others of them write.
static bool reads_what_it_updates(const PieceGraph *graph, const Fused *fused) {
  EACH (read, exprs_with_op(graph->context, nest_nodes(graph->context, fused->nest), OP_READ)) {
    const Piece *source = piece_read(graph, *read);
    EACH (member, fused->members)
      if ((*member)->memory && (*member)->memory == (source ? source->memory : (*read)->tensor))
        return true;
  }
  return false;
}

// How many values its reductions give, at the typical sizes.
static double count_sums(const PieceGraph *graph, const Fused *fused) {
  double sums = 0;
  EACH (reduction, exprs_with_op(graph->context, nest_nodes(graph->context, fused->nest), OP_REDUCE))
    sums += count_points(graph->counter, (*reduction)->free);
  return sums;
}

// A copy in which the axis is unrolled. It has no axes if the parts may be unequal.
static Alignment with_parts(const PieceGraph *graph, Alignment whole, int at, Unrolling unrolling) {
  Alignment copy = {whole.largest, .matches = whole.matches};
  const Axis *axis = &whole.axes.items[at];
  Expr *quotient =
      exact_quotient(graph, axis->written->symbol->extent, expr_integer(graph->context, unrolling.parts));
  if (!quotient)
    return copy;
  PUSH_ALL(graph->context, copy.axes, whole.axes);
  copy.axes.items[at] = (Axis){.written = axis->written, axis->subscripted, .quotient = quotient, unrolling};
  return copy;
}

// Points that need one another's sums, as the halves of a rotated head do, are written together, so that each
// sum is found once; so are those that take different sums, lest each find all. Whether halves or quarters,
// in turn or one after another, are such partners is found by trying.
static Fused *unroll_an_axis(const PieceGraph *graph, Fused *plain, Alignment *alignment) {
  Fused *best = plain;
  Alignment whole = *alignment;
  if (plain->misfit || plain->members.items[0]->loop)
    return plain;
  EACH (axis, whole.axes) {
    if (axis->divisor || !(has_partners(plain, axis) || chooses_sums(graph, plain, axis)) ||
        reads_what_it_updates(graph, plain))
      continue;
    for (int way = 0; way < COUNT_OF(unrollings); way++) {
      Alignment trial = with_parts(graph, whole, (int)(axis - whole.axes.items), unrollings[way]);
      Fused *fused = trial.axes.count ? assemble_simply(graph, plain->members, trial) : NULL;
      if (fused && !fused->misfit && count_sums(graph, fused) < MOST_SUMS_LEFT * count_sums(graph, best)) {
        best = fused;
        *alignment = trial;
      }
    }
  }
  return best;
}

Fused *assemble(const PieceGraph *graph, Pieces members) {
  Context *context = graph->context;
  Alignment alignment;
  ENSURE(context, align_members(graph, members, &alignment));
  Fused *fused = unroll_an_axis(graph, assemble_on(graph, members, alignment), &alignment);
  Exprs nodes = nest_nodes(context, fused->nest);
  bool splits = false;
  EACH (axis, alignment.axes)
    splits |= !fused->misfit && choose_split(graph, nodes, axis, axis == &LAST(alignment.axes));
  if (splits) {
    fused = assemble_simply(graph, members, alignment);
    nodes = nest_nodes(context, fused->nest);
  }
  if (graph->program->updates.count && !fused->misfit)
    place_updates(graph, fused);
  Exprs reductions = exprs_with_op(context, nodes, OP_REDUCE);
  fused->bulk =
      (Bulk){nodes.count, reductions.count, fused->pool.indices.count, loop_depth(context, reductions)};
  fused->accesses = nest_accesses(context, fused->nest);
  if (fused->misfit)
    fused->nest = NULL;
  return fused;
}
