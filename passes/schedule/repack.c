#include "passes/schedule/repack.h"

#include "ir/tile.h"

#include <string.h>

Tensor *repackable_tensor(const Survey *survey, const char *name) {
  EACH (node, survey->indices->nodes)
    if ((*node)->op == OP_READ && strcmp((*node)->tensor->name, name) == 0)
      return type_bits((*node)->tensor->type) >= 8 && !survey->nest->step ? (*node)->tensor : NULL;
  return NULL;
}

static const Item *largest_contraction(const Survey *survey) {
  const Item *largest = NULL;
  double most = 0;
  EACH (item, survey->items) {
    double points = item->contraction ? 1 : 0;
    EACH_AXIS (axis, item->axes)
      points *= survey->extents[axis];
    largest = points > most ? item : largest;
    most = points > most ? points : most;
  }
  return largest;
}

// Leaving the operand alone comes first. A copy may put any summed axis innermost, or only pad its rows.
static Repacks ways_to_repack(const Setting *setting, const Survey *survey, const Item *contraction,
                              int side) {
  Repacks ways = {0};
  PUSH(setting->context, ways, (Repack){0});
  Expr *read = plain_read(contraction->contraction->sides[side]);
  if (!read || !repackable_tensor(survey, read->tensor->name))
    return ways;
  const Placement *placement = placement_of(setting->memory, read->tensor);
  for (int axis = 0; axis < read->count; axis++) {
    int index = exprs_find(survey->indices->all, read->operands[axis]);
    if (axis == placement->inner_axis
            ? placement->alignment < VECTOR_BYTES
            : index >= 0 && has_axis(contraction->depth, index) && survey->extents[index] >= VECTOR_BYTES)
      PUSH(setting->context, ways, (Repack){read->tensor, axis});
  }
  return ways;
}

RepackChoices repack_choices(const Setting *setting, const Survey *survey) {
  RepackChoices choices = {0};
  const Item *contraction = largest_contraction(survey);
  if (!contraction)
    return choices;
  Repacks rows = ways_to_repack(setting, survey, contraction, 0),
          columns = ways_to_repack(setting, survey, contraction, 1);
  EACH (row, rows)
    EACH (column, columns) {
      Repacks choice = {0};
      if (row->tensor)
        PUSH(setting->context, choice, *row);
      if (column->tensor)
        PUSH(setting->context, choice, *column);
      if (row->tensor != column->tensor)
        PUSH(setting->context, choices, choice);
    }
  return choices;
}

static Exprs moved_to_end(Context *context, Expr **items, int count, int moved) {
  Exprs result = {0};
  for (int i = 0; i < count; i++)
    if (i != moved)
      PUSH(context, result, items[i]);
  PUSH(context, result, items[moved]);
  return result;
}

typedef struct {
  Repack repack;
  Tensor *copy;
} Redirection;

static Expr *redirect_read(Context *context, Expr *e, void *state) {
  const Redirection *to = state;
  if (e->op != OP_READ || e->tensor != to->repack.tensor)
    return e;
  return expr_read(context, to->copy, moved_to_end(context, e->operands, e->count, to->repack.axis).items);
}

static Expr *redirect_reads(Context *context, Expr *e, void *state) {
  return expr_rewrite(context, e, redirect_read, state);
}

Nest *repack_nest(Context *context, const Nest *nest, Repack repack, Nest **copying) {
  Tensor *tensor = repack.tensor;
  Exprs indices = {0};
  EACH (extent, tensor->shape)
    PUSH(context, indices, expr_index(context, format_string(context, "i%d", indices.count), *extent));
  Write write = {.tensor = tensor_create(
                     context, format_string(context, "%s.repacked", tensor->name), TENSOR_INTERMEDIATE,
                     tensor->type, moved_to_end(context, tensor->shape.items, indices.count, repack.axis)),
                 .indices = moved_to_end(context, indices.items, indices.count, repack.axis),
                 .condition = expr_bool(context, true),
                 .value = expr_read(context, tensor, indices.items),
                 .place = nest->writes.items[0].place};
  write.subscripts = write.indices;
  *copying = NEW(context, Nest);
  PUSH(context, (*copying)->writes, write);
  return nest_map(context, nest, redirect_reads, &(Redirection){repack, write.tensor});
}
