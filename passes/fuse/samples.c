#include "passes/fuse/samples.h"

#include "passes/fuse/loops.h"
#include "passes/normal/terms.h"

#include <stdlib.h>

// Each sample of a scan may take its steps again, so a few that together hold them all would only cost.
enum { SHORTEST_SCAN_STRIDE = 4 };

// The axis along which a piece takes one step after another, if it would pay to store only some; else -1. A
// loop keeps its last steps anyway.
static int serial_axis(const PieceGraph *graph, const Piece *piece, const Expr *read) {
  const Definition *definition = &piece->definition;
  if (piece_is_output(piece) || !piece->loop)
    return definition->value->op == OP_SCAN && !piece_is_output(piece)
               ? exprs_find(definition->indices, definition->value->operands[3])
               : -1;
  Expr *position = read->operands[step_axis(definition)];
  // What gives the position must be there before the loop.
  EACH (source, nodes_of_op(graph->context, position, OP_READ))
    if (piece_read(graph, *source) && piece_read(graph, *source)->last_loop >= piece->loop->number)
      return -1;
  return steps_from_end(graph->context, piece->loop, position) < 0 ? step_axis(definition) : -1;
}

static bool runs_over_axis(const Expr *read, int axis) {
  Expr *subscript = read->operands[axis];
  return expr_is_index(subscript) && exprs_find(expr_operands(read), subscript) == axis &&
         subscript->symbol->extent == read->tensor->shape.items[axis];
}

// The position is stride * count + offset, where the count is the only index that it has for itself.
static bool sample_every_few(Context *context, const Piece *source, int along, Expr *position, Expr *count,
                             Sample *sample) {
  Definition *definition = &sample->definition;
  int64_t stride = coefficient_of(context, position, count);
  Expr *length = expr_integer(context, llabs(stride));
  Expr *offset =
      expr_subtract(context, position, expr_multiply(context, expr_integer(context, stride), count));
  if (llabs(stride) < (source->loop ? 2 : SHORTEST_SCAN_STRIDE) || expr_uses(offset, count))
    return false;
  Expr *step = definition->indices.items[along];
  Expr *distance = stride > 0 ? expr_subtract(context, step, offset) : expr_subtract(context, offset, step);
  definition->condition =
      expr_equal(context, expr_binary(context, OP_MODULO, distance, length), expr_integer(context, 0));
  INSERT(context, definition->targets, along, expr_binary(context, OP_FLOOR_DIVIDE, distance, length));
  INSERT(context, sample->axes, along, count);
  INSERT(context, sample->subscripts, along, count);
  return true;
}

bool find_sample(const PieceGraph *graph, const Piece *source, Expr *read, Sample *sample) {
  Context *context = graph->context;
  int along = serial_axis(graph, source, read);
  if (along < 0)
    return false;
  Exprs indices = source->definition.indices, given = {0}, own = {0};
  *sample =
      (Sample){.definition = {.indices = indices, .value = expr_read(context, read->tensor, indices.items)}};
  for (int axis = 0; axis < read->count; axis++) {
    if (axis == along)
      continue;
    // A scan can be computed for just the points that are read, unless it is sampled.
    if (!runs_over_axis(read, axis) && !source->loop)
      return false;
    PUSH(context, sample->definition.targets, indices.items[axis]);
    PUSH(context, sample->axes, indices.items[axis]);
    PUSH(context, sample->subscripts, read->operands[axis]);
    if (runs_over_axis(read, axis)) {
      PUSH(context, given, read->operands[axis]);
      PUSH(context, own, indices.items[axis]);
    }
  }
  Exprs counts = exprs_minus(context, read->operands[along]->free, given);
  if (counts.count > 1 ||
      (counts.count && (!expr_is_index(counts.items[0]) || CONTAINS(indices, counts.items[0]))))
    return false;
  Expr *position = expr_substitute(context, read->operands[along], given, own);
  if (counts.count)
    return sample_every_few(context, source, along, position, counts.items[0], sample);
  sample->definition.condition = expr_equal(context, indices.items[along], position);
  return true;
}
