#include "passes/fuse/loops.h"

#include "passes/normal/terms.h"

#include <math.h>
#include <string.h>

Expr *loop_position(Context *context, const PieceLoop *loop, Expr *count) {
  Expr *last = expr_subtract(context, loop->step->symbol->extent, expr_integer(context, 1));
  return loop->backward ? expr_subtract(context, last, count) : count;
}

Piece *read_in_loop(const PieceGraph *graph, const PieceLoop *loop, const Expr *e) {
  Piece *piece = piece_read(graph, e);
  return loop && piece && piece->loop == loop ? piece : NULL;
}

int steps_from_end(Context *context, const PieceLoop *loop, Expr *subscript) {
  Expr *last = expr_subtract(context, loop->step->symbol->extent, expr_integer(context, 1));
  return steps_between(context, subscript, loop_position(context, loop, last), loop->backward);
}

bool may_join_loop(const PieceGraph *graph, const char *name) {
  for (int at = 0; graph->looped && at < graph->looped->count; at++)
    if (strcmp(graph->looped->items[at], name) == 0)
      return true;
  return !graph->looped;
}

// The index of the piece that keeps a fixed distance from all that it reads of the loop, or NULL.
static Expr *index_in_step(const PieceGraph *graph, const Piece *piece, const PieceLoop *loop, Exprs reads) {
  EACH (index, piece->definition.indices) {
    bool keeps_up = (*index)->symbol->extent == loop->step->symbol->extent;
    EACH (read, reads) {
      const Piece *source = read_in_loop(graph, loop, *read);
      keeps_up &= !source ||
                  (!source->is_sample && read_lag(graph->context, &source->definition, *read, *index) >= 0);
    }
    if (keeps_up)
      return *index;
  }
  return NULL;
}

// Whether a contraction has a factor that all steps share, so that it is best done for many steps at once.
static bool shares_a_factor(Context *context, const Definition *definition, const Expr *step) {
  EACH (sum, nodes_of_op(context, definition->value, OP_REDUCE)) {
    Factors factors = varying_factors(context, *sum);
    EACH (factor, factors)
      if (!expr_uses(factor->value, step) && crosses_another(factors, factor->value))
        return true;
  }
  return false;
}

// A follower may cost a launch for each step, which pays if the steps would outweigh the arguments; or far
// outweigh them, if it gives up what they share. One with the shape of what it reads only joins that kernel.
static bool may_gain_by_following(const PieceGraph *graph, const Piece *piece, const PieceLoop *loop,
                                  Exprs reads, const Expr *step) {
  enum { FAR = 16 };
  const Tensor *tensor = piece->definition.tensor;
  bool reduces = expr_holds(piece->definition.value, OP_REDUCE), is_alike = false;
  double points = 0;
  EACH (read, reads)
    if (read_in_loop(graph, loop, *read)) {
      points = fmax(points, typical_points(graph, (*read)->tensor));
      is_alike |= same_exprs((*read)->tensor->shape, tensor->shape);
    }
  double least_bytes =
      graph->argument_bytes * (shares_a_factor(graph->context, &piece->definition, step) ? FAR : 1);
  bool is_large = points * type_bits(graph->program->float_type) / 8 > least_bytes;
  return graph->looped || (is_alike && !reduces) ||
         (is_large && typical_points(graph, tensor) * (reduces ? 2 : 1) <= points);
}

void follow_if_fit(PieceGraph *graph, Piece *piece) {
  Definition *definition = &piece->definition;
  Exprs reads = exprs_with_op(graph->context, definition_nodes(graph->context, definition), OP_READ);
  PieceLoop *loop = NULL;
  int awaited = 0; // the last loop that must have ended
  EACH (read, reads) {
    const Piece *source = piece_read(graph, *read);
    if (source && source->loop && (!loop || source->loop->number > loop->number))
      loop = source->loop;
  }
  EACH (read, reads) {
    const Piece *source = piece_read(graph, *read);
    if (source && (!loop || source->loop != loop))
      awaited = (int)larger(awaited, source->last_loop);
  }
  piece->last_loop = (int)larger(awaited, loop ? loop->number : 0);
  if (!loop || awaited >= loop->number || definition->targets.count || definition->condition ||
      definition->tensor->complaint || expr_holds(definition->value, OP_SCAN) ||
      !may_join_loop(graph, piece_name(piece)))
    return;
  Expr *step = index_in_step(graph, piece, loop, reads);
  if (!step || !may_gain_by_following(graph, piece, loop, reads, step))
    return;
  definition->step = step;
  definition->backward = loop->backward;
  piece->loop = loop;
  piece->is_follower = true;
}

// Elementwise work that only later kernels read is better left to those.
static void drop_idle_followers(PieceGraph *graph) {
  Table wanted = {0};
  for (int at = graph->pieces.count - 1; at >= 0; at--) {
    Piece *piece = graph->pieces.items[at];
    if (piece->is_follower && !piece_is_output(piece) && !piece->reduces && !piece->is_sample &&
        !graph->looped && !table_get(&wanted, piece)) {
      piece->loop = NULL;
      piece->definition.step = NULL;
      piece->is_follower = piece->definition.backward = false;
    }
    EACH (read, piece->reads)
      if (piece->loop && (*read)->loop == piece->loop)
        table_add(graph->context, &wanted, *read);
  }
}

static double most_points(const PieceGraph *graph, Pieces pieces) {
  double points = 0;
  EACH (piece, pieces)
    points = fmax(points, typical_points(graph, (*piece)->definition.tensor));
  return points;
}

// To compute a smaller piece after the loop would need all steps of the larger ones.
static void require_reads(const PieceGraph *graph, const Piece *reader) {
  EACH (read, definition_nodes(graph->context, &reader->definition)) {
    Piece *source = piece_read(graph, *read);
    if (!source || !source->loop || source->is_sample)
      continue;
    source->is_state |= source->loop == reader->loop &&
                        read_lag(graph->context, &source->definition, *read, reader->definition.step) != 0;
    source->is_handed_on |= source->loop != reader->loop && typical_points(graph, source->definition.tensor) <
                                                                most_points(graph, source->loop->pieces);
  }
}

void settle_loops(PieceGraph *graph) {
  if (!graph->loops.count)
    return;
  drop_idle_followers(graph);
  EACH (piece, graph->pieces)
    if ((*piece)->loop)
      PUSH(graph->context, (*piece)->loop->pieces, *piece);
  EACH (piece, graph->pieces)
    require_reads(graph, *piece);
}
