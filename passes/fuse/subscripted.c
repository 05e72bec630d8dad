// Traces the indices of pieces to the axes of the tensors that they run along. Extents cannot tell the rows
// of a square matrix from its columns, but these can.
#include "passes/fuse/pieces.h"

#include <math.h>

// Keeps the lists of a long chain of pieces short.
enum { MOST_TRACED = 24 };

static TensorAxis tensor_axis(const PieceGraph *graph, const Tensor *tensor, int axis) {
  return (TensorAxis){tensor, axis, 0, typical_points(graph, tensor)};
}

// The list's length if it is absent.
static int position_in(Subscripted list, TensorAxis axis) {
  int at = 0;
  while (at < list.count && (list.items[at].tensor != axis.tensor || list.items[at].axis != axis.axis))
    at++;
  return at;
}

// A full list keeps the nearest, so that it is the same however long a chain comes before the piece.
static void add_axis(Context *context, Subscripted *list, TensorAxis axis) {
  int at = (int)smaller(position_in(*list, axis), MOST_TRACED - 1);
  if (at == list->count)
    PUSH(context, *list, axis);
  else if (list->items[at].distance <= axis.distance)
    return;
  for (; at > 0 && list->items[at - 1].distance > axis.distance; at--)
    list->items[at] = list->items[at - 1];
  list->items[at] = axis;
}

static void add_further(Context *context, Subscripted *list, Subscripted more) {
  EACH (axis, more)
    add_axis(context, list, (TensorAxis){axis->tensor, axis->axis, axis->distance + 1, axis->points});
}

static void trace(const PieceGraph *graph, Exprs reads, Expr *index, Subscripted *list) {
  EACH (read, reads)
    for (int axis = 0; axis < (*read)->count; axis++) {
      if ((*read)->operands[axis] != index)
        continue;
      const Piece *source = piece_read(graph, *read);
      add_axis(graph->context, list, tensor_axis(graph, (*read)->tensor, axis));
      if (source && source->subscripted)
        add_further(graph->context, list, source->subscripted[axis]);
    }
}

void trace_indices(const PieceGraph *graph, Piece *piece) {
  Context *context = graph->context;
  const Definition *definition = &piece->definition;
  Exprs nodes = definition_nodes(context, definition), reads = exprs_with_op(context, nodes, OP_READ),
        bound = {0};
  EACH (node, nodes)
    if ((*node)->op == OP_REDUCE)
      exprs_add_all(context, &bound, reduce_indices(*node));
  Subscripted *lists = NEW_ARRAY(context, Subscripted, definition->indices.count + 1);
  for (int k = 0; k < definition->indices.count; k++) {
    PUSH(context, lists[k], tensor_axis(graph, definition->tensor, k));
    trace(graph, reads, definition->indices.items[k], &lists[k]);
  }
  piece->subscripted = lists;
  EACH (index, bound)
    trace(graph, reads, *index, &piece->reduced);
  for (int k = 0; k < piece->reads.count && !bound.count; k++)
    add_further(context, &piece->reduced, piece->reads.items[k]->reduced);
}

double points_in_common(Subscripted a, Subscripted b) {
  double points = 0;
  EACH (axis, a)
    points = position_in(b, *axis) < b.count ? fmax(points, axis->points) : points;
  return points;
}
