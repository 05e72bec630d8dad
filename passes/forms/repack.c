// The two forms that copy operands into a better arrangement before a kernel reads them.
//
// Repacking puts another axis innermost, and pads rows to whole vectors, as every intermediate's are.
// Flattening copies the operands of the largest contraction into the type that its dot takes, with all its
// summed indices as one, innermost, so that it runs as one long loop over whole vectors. That index is named
// for its parts, as in "r_s_c". Operands that would be scaled for f16 are copied scaled instead, since a dot
// scales an operand whose range is not known each time that it takes a tile of it:
//
//   sum[k] x[i,k] * W[j,k]  =  Scale[i] * sum[k] Copy[i,k] * W[j,k],  Copy[i,k] = f16(x[i,k] / Scale[i])
#include "ir/tile/tile.h"
#include "passes/forms/forms.h"
#include "passes/normal/range.h"
#include "passes/normal/terms.h"
#include "passes/tile/contraction.h"

#include <string.h>

#define COPY_MARGIN 0.05

// The tensor of this name that the nest reads, if it can be copied; else NULL.
static Tensor *repackable_tensor(const Survey *survey, const char *name) {
  EACH (node, survey->indices->nodes)
    if ((*node)->op == OP_READ && strcmp((*node)->tensor->name, name) == 0)
      return !type_is_packed((*node)->tensor->type) && !survey->nest->step ? (*node)->tensor : NULL;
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

// Each way names a tensor, and its axis that is to be innermost. A copy may put any summed axis innermost, or
// only pad its rows. Leaving the operand alone comes last, since an early good time spares the search of the
// others.
static FormUses ways_to_repack(const Setting *setting, const Survey *survey, const Item *contraction,
                               int side) {
  FormUses ways = {0};
  Expr *read = plain_read(contraction->contraction->sides[side]);
  int rank = read && repackable_tensor(survey, read->tensor->name) ? read->count : 0;
  for (int axis = 0; axis < rank; axis++) {
    const Placement *placement = placement_of(setting->memory, read->tensor);
    int index = exprs_find(survey->indices->all, read->operands[axis]);
    if (axis == placement->inner_axis
            ? placement->alignment < VECTOR_BYTES
            : index >= 0 && has_axis(contraction->depth, index) && survey->extents[index] >= VECTOR_BYTES)
      PUSH(setting->context, ways, (FormUse){"repack", axis, .tensor = read->tensor});
  }
  PUSH(setting->context, ways, (FormUse){0});
  return ways;
}

static Expr *redirect_read(Context *context, Expr *e, void *state) {
  const Write *copy = state;
  if (e->op != OP_READ || e->tensor != copy->value->tensor)
    return e;
  return expr_substitute(context, read_of_write(context, copy), expr_operands(copy->value), expr_operands(e));
}

// Returns the nest that reads the copy instead, and appends the nest that makes it.
static Nest *repack_nest(Context *context, const Nest *nest, FormUse repack, Nests *copying) {
  Tensor *tensor = repack.tensor;
  Exprs indices = indices_over(context, tensor->shape);
  Exprs axes = exprs_without(context, indices, indices.items[repack.number]);
  PUSH(context, axes, indices.items[repack.number]);
  Write write =
      write_intermediate(context, format_string(context, "%s.repacked", tensor->name), tensor->type, axes,
                         expr_read(context, tensor, indices.items), nest->writes.items[0].place);
  PUSH(context, *copying, nest_of(context, write));
  return nest_rewrite(context, nest, redirect_read, &write);
}

// index = position, as the joined indices give it
typedef struct {
  Exprs joined;
  Expr *index, *position;
} Flattening;

// In memory order, but led by an index along which an operand lies, whose copy then need not turn it.
static Flattening join_indices(Context *context, const Survey *survey, AxisSet axes) {
  Flattening flat = {.position = expr_integer(context, 0)};
  EACH (item, survey->items)
    if (item->operand_of >= 0 && item->inner >= 0 && has_axis(axes, item->inner) && !flat.joined.count)
      PUSH(context, flat.joined, survey->indices->all.items[item->inner]);
  EACH_AXIS (axis, axes)
    exprs_add_once(context, &flat.joined, survey->indices->all.items[axis]);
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
  Exprs kept = {0};
  EACH (index, survey->indices->all)
    if (expr_uses(side, *index) && !CONTAINS(flat->joined, *index))
      INSERT(context, kept, 0, *index);
  Exprs axes = exprs_joined(context, kept, exprs_of(context, flat->index));
  const char *name = format_string(context, "%s.flat%d", tensor->name, copying->count);
  Write write = write_intermediate(context, name, type, axes, side, survey->nest->writes.items[0].place);
  write.subscripts = exprs_replace(context, axes, flat->index, flat->position);
  write.indices = kept;
  for (int i = flat->joined.count - 1; i >= 0; i--)
    PUSH(context, write.indices, flat->joined.items[i]);
  PUSH(context, *copying, nest_of(context, write));
  return expr_widen(context, side->kind, expr_read(context, write.tensor, axes.items));
}

static bool holds_loop(const Expr *e) {
  return expr_holds(e, OP_REDUCE) || expr_holds(e, OP_SCAN);
}

static bool can_be_copied(const Survey *survey, const Item *item, int which) {
  Expr *side = item->contraction->sides[which];
  return !item->contraction->is_scaled[which] && plain_read(side) && side->free.count < MAX_RANK &&
         exprs_within(side->free, survey->indices->all) && !holds_loop(side) && !expr_holds(side, OP_CAST);
}

// Returns NULL if no copy would differ; else appends the nests that copy.
static Nest *flatten_nest(Context *context, const Survey *survey, Nests *copying) {
  const Item *item = largest_contraction(survey);
  if (!item || !expr_is_true(reduce_condition(item->reduction)) || !can_be_copied(survey, item, 0) ||
      !can_be_copied(survey, item, 1))
    return NULL;
  const Contraction *product = item->contraction;
  Flattening flat = join_indices(context, survey, item->along);
  Expr *rows = flatten_side(context, survey, &flat, product->sides[0], product->types[0], copying);
  Expr *columns = flatten_side(context, survey, &flat, product->sides[1], product->types[1], copying);
  if (!copying->count)
    return NULL;
  Expr *sum = expr_reduce(context, REDUCE_SUM, (Exprs){&flat.index, 1, 1}, expr_bool(context, true),
                          expr_multiply(context, rows, columns));
  return nest_exchange(context, survey->nest, exprs_of(context, item->reduction), exprs_of(context, sum));
}

typedef struct {
  const Setting *setting;
  const Nest *nest;
  Nests *copying;
} Prescaler;

// As they lie in the side's largest read, the fastest last.
static Exprs in_memory_order(Context *context, Expr *side) {
  const Expr *largest = NULL;
  EACH (read, nodes_of_op(context, side, OP_READ))
    largest = !largest || (*read)->free.count > largest->free.count ? *read : largest;
  Exprs order = exprs_minus(context, side->free, largest ? largest->free : (Exprs){0});
  for (int axis = 0; largest && axis < largest->count; axis++)
    exprs_add_all(context, &order, largest->operands[axis]->free);
  return order;
}

// Adds a write to the latest copying nest, and returns the read of what it writes.
static Expr *store(const Prescaler *prescaler, const char *suffix, Type type, Exprs indices, Expr *value) {
  Context *context = prescaler->setting->context;
  const Write *served = prescaler->nest->writes.items;
  const char *name =
      format_string(context, "%s.%s%d", served->tensor->name, suffix, prescaler->copying->count);
  Write write = write_intermediate(context, name, type, indices, value, served->place);
  PUSH(context, LAST(*prescaler->copying)->writes, write);
  return read_of_write(context, &write);
}

// What the condition leaves out may be anything, so it must not set the scale.
static Expr *zero_where_left_out(Context *context, Expr *sum, Expr *side) {
  Expr *counts = expr_bool(context, true);
  EACH (conjunct, expr_conjuncts(context, reduce_condition(sum)))
    if (exprs_within((*conjunct)->free, side->free))
      counts = expr_and(context, counts, *conjunct);
  return expr_select(context, counts, side, expr_float(context, 0));
}

// Replaces the side by a read of its copy, and returns the scale; or NULL if it cannot be copied.
static Expr *copy_side(const Prescaler *prescaler, Expr *sum, Expr **side) {
  Context *context = prescaler->setting->context;
  Expr *value = zero_where_left_out(context, sum, *side);
  if (!fits_a_tensor(value) || holds_loop(value))
    return NULL;
  Exprs indices = in_memory_order(context, value);
  Exprs summed = exprs_common(context, indices, reduce_indices(sum)),
        rows = exprs_minus(context, indices, summed);
  Expr *top =
      expr_reduce(context, REDUCE_MAX, summed, expr_bool(context, true), expr_unary(context, OP_ABS, value));
  Expr *power = f16_scale_power(context, expr_binary(context, OP_MAX, top, expr_float(context, 0)));
  Expr *inverse = expr_unary(context, OP_EXP2, expr_negate(context, power));
  PUSH(context, *prescaler->copying, NEW(context, Nest));
  *side = store(prescaler, "scaled", TYPE_F16, indices, expr_multiply(context, value, inverse));
  return store(prescaler, "scale", TYPE_F32, rows, expr_unary(context, OP_EXP2, power));
}

static Expr *prescale_sum(Context *context, Expr *e, void *state) {
  const Prescaler *prescaler = state;
  Contraction *found = e->op == OP_REDUCE ? contraction_of(prescaler->setting, prescaler->nest, e) : NULL;
  Expr *scale = NULL;
  for (int side = 0; found && side < 2; side++)
    if (found->is_scaled[side])
      scale = product_join(context, scale, copy_side(prescaler, e, &found->sides[side]));
  if (!scale)
    return e;
  Expr *term = expr_multiply(context, found->sides[0], found->sides[1]);
  return expr_multiply(context,
                       expr_reduce(context, REDUCE_SUM, reduce_indices(e), reduce_condition(e), term), scale);
}

static bool may_copy(const FormRequest *request, const Formed *from) {
  const Setting *setting = request->setting;
  return !from->kernels.before.count &&
         (request->is_asked || (setting->target->repacking && setting->memory->assumes_layout));
}

static void add_copying(const Setting *setting, FormedList *list, const Formed *from, Kernels kernels) {
  Formed copying = *from;
  copying.kernels = kernels;
  copying.margin += COPY_MARGIN;
  add_formed(setting, list, &copying, kernels.nest);
}

void flatten_form(const FormRequest *request, const Formed *from, FormedList *list) {
  const Setting *setting = request->setting;
  Kernels kernels = from->kernels;
  if (!may_copy(request, from) || kernels.nest->step)
    return;
  kernels.nest = nest_rewrite(setting->context, kernels.nest, prescale_sum,
                              &(Prescaler){setting, kernels.nest, &kernels.before});
  if (!kernels.before.count)
    kernels.nest = flatten_nest(setting->context, from->survey, &kernels.before);
  add_copying(setting, list, from, kernels);
}

static FormUses pinned_repacks(Context *context, const Survey *survey, const Pins *pins) {
  FormUses repacks = {0};
  EACH (pin, pins->forms) {
    if (strcmp(pin->name, "repack") != 0)
      continue;
    Tensor *tensor = repackable_tensor(survey, pin->tensor);
    int axis = pinned_number(context, pin, 0, MAX_RANK - 1);
    if (!tensor)
      fail(context, pin->place, "this kernel reads no tensor '%s' that can be repacked", pin->tensor);
    if (axis >= tensor->shape.count)
      fail(context, pin->place, "'%s' has %d axes, which count from 0", pin->tensor, tensor->shape.count);
    EACH (earlier, repacks)
      if (earlier->tensor == tensor)
        fail(context, pin->place, "'%s' is repacked already", pin->tensor);
    PUSH(context, repacks, (FormUse){"repack", axis, .tensor = tensor});
  }
  return repacks;
}

static void add_repacked(const Setting *setting, FormedList *list, const Formed *from, FormUses repacks) {
  Kernels kernels = from->kernels;
  EACH (repack, repacks)
    if (repack->tensor) {
      kernels.nest = repack_nest(setting->context, kernels.nest, *repack, &kernels.before);
      kernels.uses = uses_with(setting->context, kernels.uses, *repack);
    }
  add_copying(setting, list, from, kernels);
}

// Unless a schedule names them, it offers the copies that might help the largest contraction.
void repack_form(const FormRequest *request, const Formed *from, FormedList *list) {
  const Setting *setting = request->setting;
  const Item *contraction = largest_contraction(from->survey);
  if (!may_copy(request, from))
    return;
  if (request->is_asked)
    add_repacked(setting, list, from, pinned_repacks(setting->context, from->survey, request->pins));
  else if (contraction)
    EACH (row, ways_to_repack(setting, from->survey, contraction, 0))
      EACH (column, ways_to_repack(setting, from->survey, contraction, 1))
        if (row->tensor != column->tensor)
          add_repacked(setting, list, from, (FormUses){(FormUse[]){*row, *column}, 2, 2});
}
