// Traces the indices of pieces to the axes of the tensors that they run along. Extents cannot tell the rows
// of a square matrix from its columns, but these can.
#include "passes/fuse/pieces.h"

#include <math.h>

// Keeps the lists of a long chain of pieces short.
enum { MOST_TRACED = 24 };

static TensorAxis tensor_axis(const PieceGraph *graph, const Tensor *tensor, int axis) {
  return (TensorAxis){tensor, axis, typical_points(graph, tensor)};
}

static bool has_tensor_axis(Subscripted list, TensorAxis axis) {
  EACH (known, list)
    if (known->tensor == axis.tensor && known->axis == axis.axis)
      return true;
  return false;
}

static void add_all(Context *context, Subscripted *list, Subscripted more) {
  EACH (axis, more)
    if (list->count < MOST_TRACED && !has_tensor_axis(*list, *axis))
      PUSH(context, *list, *axis);
}

static void trace(const PieceGraph *graph, Exprs reads, Expr *index, Subscripted *list) {
  Context *context = graph->context;
  Subscripted further = {0};
  EACH (read, reads)
    for (int axis = 0; axis < (*read)->count; axis++) {
      if ((*read)->operands[axis] != index)
        continue;
      const Piece *source = piece_read(graph, *read);
      TensorAxis direct = tensor_axis(graph, (*read)->tensor, axis);
      add_all(context, list, (Subscripted){&direct, 1, 1});
      if (source && source->subscripted)
        add_all(context, &further, source->subscripted[axis]);
    }
  add_all(context, list, further);
}

void trace_indices(const PieceGraph *graph, Piece *piece) {
  Context *context = graph->context;
  const Definition *definition = &piece->definition;
  Exprs nodes = definition_nodes(context, definition), reads = {0}, bound = {0};
  EACH (node, nodes) {
    Exprs indices = (*node)->op == OP_REDUCE ? reduce_indices(*node) : (Exprs){0};
    EACH (index, indices)
      exprs_add_once(context, &bound, *index);
    if ((*node)->op == OP_READ)
      PUSH(context, reads, *node);
  }
  Subscripted *lists = NEW_ARRAY(context, Subscripted, definition->indices.count + 1);
  for (int k = 0; k < definition->indices.count; k++) {
    PUSH(context, lists[k], tensor_axis(graph, definition->tensor, k));
    trace(graph, reads, definition->indices.items[k], &lists[k]);
  }
  piece->subscripted = lists;
  EACH (index, bound)
    trace(graph, reads, *index, &piece->reduced);
  for (int k = 0; k < piece->reads.count && !bound.count; k++)
    add_all(context, &piece->reduced, piece->reads.items[k]->reduced);
}

double points_in_common(Subscripted a, Subscripted b) {
  double points = 0;
  EACH (axis, a)
    points = has_tensor_axis(b, *axis) ? fmax(points, axis->points) : points;
  return points;
}
