// The two forms that copy operands into a better arrangement before a kernel reads them.
//
// Repacking puts another axis innermost, and pads rows to whole vectors, as every intermediate's are.
// Flattening copies the operands of the largest contraction into the type that its dot takes, with all its
// summed indices as one, innermost, so that it runs as one long loop over whole vectors. That index is named
// for its parts, as in "r_s_c". Operands that would be scaled for f16 are copied scaled instead (prescale.h).
#include "ir/tile/tile.h"
#include "passes/forms/forms.h"
#include "passes/forms/prescale.h"
#include "passes/normal/terms.h"

#include <string.h>

#define COPY_MARGIN 0.05

typedef struct {
  Tensor *tensor;
  int axis; // that is to be innermost
} Repack;
typedef VECTOR(Repack) Repacks;
typedef VECTOR(Repacks) RepackChoices;

// The tensor of this name that the nest reads, if it can be copied; else NULL.
static Tensor *repackable_tensor(const Survey *survey, const char *name) {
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

// The sets of copies that might help the largest contraction; none of them is empty.
static RepackChoices repack_choices(const Setting *setting, const Survey *survey) {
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

// Returns the nest that reads the copy instead. `copying` becomes the nest that makes it.
static Nest *repack_nest(Context *context, const Nest *nest, Repack repack, Nest **copying) {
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

// index = position, as the joined indices give it
typedef struct {
  Exprs joined;
  Expr *index, *position;
} Flattening;

// In memory order, but led by an index along which an operand lies, whose copy then need not turn it.
static Exprs joining_order(Context *context, const Survey *survey, AxisSet axes) {
  Exprs order = {0};
  EACH (item, survey->items)
    if (item->operand_of >= 0 && item->inner >= 0 && has_axis(axes, item->inner) && !order.count)
      PUSH(context, order, survey->indices->all.items[item->inner]);
  EACH_AXIS (axis, axes)
    exprs_add_once(context, &order, survey->indices->all.items[axis]);
  return order;
}

static Flattening join_indices(Context *context, const Survey *survey, AxisSet axes) {
  Flattening flat = {.joined = joining_order(context, survey, axes), .position = expr_integer(context, 0)};
  Expr *extent = expr_integer(context, 1);
  const char *name = NULL;
  EACH (joined, flat.joined) {
    Expr *index = *joined;
    flat.position = expr_add(context, flat.position, expr_multiply(context, extent, index));
    extent = expr_multiply(context, extent, index->symbol->extent);
    name = name ? format_string(context, "%s_%s", index->symbol->name, name) : index->symbol->name;
  }
  flat.index = flat.joined.count == 1
                   ? flat.position
                   : expr_index(context, unused_name(context, survey->indices->all, name), extent);
  return flat;
}

// Returns the read of the copy.
static Expr *flatten_side(Context *context, const Survey *survey, const Flattening *flat, Expr *side,
                          Type type, Nests *copying) {
  const Tensor *tensor = plain_read(side)->tensor;
  if (flat->joined.count == 1 && tensor->type == type)
    return side;
  Write write = {
      .condition = expr_bool(context, true), .value = side, .place = survey->nest->writes.items[0].place};
  Exprs shape = {0}, read = {0};
  for (int axis = survey->count - 1; axis >= 0; axis--) {
    Expr *index = survey->indices->all.items[axis];
    if (!expr_uses(side, index) || exprs_find(flat->joined, index) >= 0)
      continue;
    PUSH(context, shape, index->symbol->extent);
    PUSH(context, read, index);
    PUSH(context, write.subscripts, index);
    PUSH(context, write.indices, index);
  }
  for (int i = flat->joined.count - 1; i >= 0; i--)
    PUSH(context, write.indices, flat->joined.items[i]);
  PUSH(context, shape, flat->index->symbol->extent);
  PUSH(context, read, flat->index);
  PUSH(context, write.subscripts, flat->position);
  write.tensor = tensor_create(context, format_string(context, "%s.flat%d", tensor->name, copying->count),
                               TENSOR_INTERMEDIATE, type, shape);
  PUSH(context, *copying, NEW(context, Nest));
  PUSH(context, LAST(*copying)->writes, write);
  return expr_widen(context, side->kind, expr_read(context, write.tensor, read.items));
}

static bool can_be_copied(Context *context, const Survey *survey, Expr *side) {
  Expr *read = plain_read(side);
  return read && side->free.count < MAX_RANK && exprs_within(side->free, survey->indices->all) &&
         !nodes_of_op(context, side, OP_REDUCE).count && !nodes_of_op(context, side, OP_SCAN).count &&
         !nodes_of_op(context, side, OP_CAST).count;
}

typedef struct {
  Expr *from, *to;
} Replacement;

static Expr *replace_node(Context *context, Expr *e, void *state) {
  (void)context;
  const Replacement *replacement = state;
  return e == replacement->from ? replacement->to : e;
}

static Expr *replace_nodes(Context *context, Expr *e, void *state) {
  return expr_rewrite(context, e, replace_node, state);
}

// Returns NULL if no copy would differ; else appends the nests that copy.
static Nest *flatten_nest(const Setting *setting, const Survey *survey, Nests *copying) {
  Context *context = setting->context;
  const Item *item = largest_contraction(survey);
  if (!item || item->is_computed[0] || item->is_computed[1] || survey->nest->step ||
      !expr_is_true(reduce_condition(item->reduction)) ||
      !can_be_copied(context, survey, item->contraction->sides[0]) ||
      !can_be_copied(context, survey, item->contraction->sides[1]))
    return NULL;
  Flattening flat = join_indices(context, survey, item->along);
  Expr *rows =
      flatten_side(context, survey, &flat, item->contraction->sides[0], item->contraction->types[0], copying);
  Expr *columns =
      flatten_side(context, survey, &flat, item->contraction->sides[1], item->contraction->types[1], copying);
  if (!copying->count)
    return NULL;
  Expr *sum = expr_reduce(context, REDUCE_SUM, (Exprs){&flat.index, 1, 1}, expr_bool(context, true),
                          expr_multiply(context, rows, columns));
  return nest_map(context, survey->nest, replace_nodes, &(Replacement){item->reduction, sum});
}

static bool may_copy(const FormRequest *request, const Formed *from) {
  const Setting *setting = request->setting;
  return !from->kernels.before.count &&
         (request->is_asked || (setting->target->repacking && setting->memory->assumes_layout));
}

static Formed *add_copying(const Setting *setting, FormedList *list, const Formed *from, const Nest *nest,
                           Nests copying) {
  Formed *formed = add_formed(setting, list, from, nest);
  if (formed) {
    formed->kernels.before = copying;
    formed->margin += COPY_MARGIN;
  }
  return formed;
}

FormedList flatten_form(const FormRequest *request, const Formed *from) {
  FormedList list = {0};
  Nests copying = {0};
  if (!may_copy(request, from))
    return list;
  const Nest *nest = prescale_nest(request->setting, from->kernels.nest, &copying);
  nest = nest ? nest : flatten_nest(request->setting, from->survey, &copying);
  add_copying(request->setting, &list, from, nest, copying);
  return list;
}

static Repacks pinned_repacks(Context *context, const Survey *survey, const Pins *pins) {
  Repacks repacks = {0};
  EACH (pin, pins->forms) {
    if (strcmp(pin->name, "repack") != 0)
      continue;
    Repack repack = {repackable_tensor(survey, pin->tensor), pinned_number(context, pin, 0, MAX_RANK - 1)};
    if (!repack.tensor)
      fail(context, pin->place, "this kernel reads no tensor '%s' that can be repacked", pin->tensor);
    if (repack.axis >= repack.tensor->shape.count)
      fail(context, pin->place, "'%s' has %d axes, which count from 0", pin->tensor,
           repack.tensor->shape.count);
    EACH (earlier, repacks)
      if (earlier->tensor == repack.tensor)
        fail(context, pin->place, "'%s' is repacked already", pin->tensor);
    PUSH(context, repacks, repack);
  }
  return repacks;
}

FormedList repack_form(const FormRequest *request, const Formed *from) {
  Context *context = request->setting->context;
  FormedList list = {0};
  RepackChoices choices = {0};
  if (may_copy(request, from) && request->is_asked)
    PUSH(context, choices, pinned_repacks(context, from->survey, request->pins));
  else if (may_copy(request, from))
    choices = repack_choices(request->setting, from->survey);
  EACH (repacks, choices) {
    const Nest *nest = from->kernels.nest;
    Nests copying = {0};
    FormUses uses = from->kernels.uses;
    EACH (repack, *repacks) {
      PUSH(context, copying, NULL);
      nest = repack_nest(context, nest, *repack, &LAST(copying));
      uses = uses_with(context, uses, (FormUse){"repack", repack->axis, .tensor = repack->tensor});
    }
    if (add_copying(request->setting, &list, from, nest, copying))
      LAST(list).kernels.uses = uses;
  }
  return list;
}
