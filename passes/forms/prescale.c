#include "passes/forms/prescale.h"

#include "passes/normal/range.h"
#include "passes/normal/terms.h"
#include "passes/tile/contraction.h"

typedef struct {
  const Setting *setting;
  const Nest *nest;
  Nests *copying;
  Table sums; // as rewritten, since several writes may hold the same
} Prescaler;

// As they lie in the side's largest read, the fastest last.
static Exprs in_memory_order(Context *context, Expr *side) {
  Exprs reads = nodes_of_op(context, side, OP_READ), order = {0};
  const Expr *largest = NULL;
  EACH (read, reads)
    largest = !largest || (*read)->free.count > largest->free.count ? *read : largest;
  EACH (index, side->free)
    if (!largest || !expr_uses(largest, *index))
      PUSH(context, order, *index);
  for (int axis = 0; largest && axis < largest->count; axis++)
    EACH (index, largest->operands[axis]->free)
      exprs_add_once(context, &order, *index);
  return order;
}

// Adds a write to the latest copying nest, and returns the read of what it writes.
static Expr *store(const Prescaler *prescaler, const char *suffix, Type type, Exprs indices, Expr *value) {
  Context *context = prescaler->setting->context;
  const Write *served = prescaler->nest->writes.items;
  Exprs shape = {0};
  EACH (index, indices)
    PUSH(context, shape, (*index)->symbol->extent);
  const char *name =
      format_string(context, "%s.%s%d", served->tensor->name, suffix, prescaler->copying->count);
  Tensor *tensor = tensor_create(context, name, TENSOR_INTERMEDIATE, type, shape);
  PUSH(context, LAST(*prescaler->copying)->writes,
       (Write){tensor, indices, indices, expr_bool(context, true), value, .place = served->place});
  return expr_read(context, tensor, indices.items);
}

// What the condition leaves out may be anything, so it must not set the scale.
static Expr *zero_where_left_out(Context *context, Expr *sum, Expr *side) {
  Exprs conjuncts = expr_conjuncts(context, reduce_condition(sum));
  Expr *counts = expr_bool(context, true);
  EACH (conjunct, conjuncts)
    if (exprs_within((*conjunct)->free, side->free))
      counts = expr_and(context, counts, *conjunct);
  return expr_select(context, counts, side, expr_float(context, 0));
}

// Replaces the side by a read of its copy, and returns the scale; or NULL if it cannot be copied.
static Expr *copy_side(const Prescaler *prescaler, Expr *sum, Expr **side) {
  Context *context = prescaler->setting->context;
  Expr *value = zero_where_left_out(context, sum, *side);
  if (value->free.count > MAX_RANK || nodes_of_op(context, value, OP_REDUCE).count ||
      nodes_of_op(context, value, OP_SCAN).count)
    return NULL;
  Exprs indices = in_memory_order(context, value), rows = {0}, summed = {0};
  EACH (index, indices) {
    if (!expr_is_index(*index))
      return NULL;
    exprs_add_once(context, exprs_find(reduce_indices(sum), *index) < 0 ? &rows : &summed, *index);
  }
  Expr *top =
      expr_reduce(context, REDUCE_MAX, summed, expr_bool(context, true), expr_unary(context, OP_ABS, value));
  Expr *power = f16_scale_power(context, expr_binary(context, OP_MAX, top, expr_float(context, 0)));
  Expr *inverse = expr_unary(context, OP_EXP2, expr_unary(context, OP_NEGATE, power));
  PUSH(context, *prescaler->copying, NEW(context, Nest));
  *side = store(prescaler, "scaled", TYPE_F16, indices, expr_multiply(context, value, inverse));
  return store(prescaler, "scale", TYPE_F32, rows, expr_unary(context, OP_EXP2, power));
}

static Expr *prescale_sum(Context *context, const Prescaler *prescaler, Expr *e) {
  Contraction *found = contraction_of(prescaler->setting, prescaler->nest, e);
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

static Expr *prescale_once(Context *context, Expr *e, void *state) {
  Prescaler *prescaler = state;
  if (e->op == OP_REDUCE && !table_get(&prescaler->sums, e))
    table_set(context, &prescaler->sums, e, prescale_sum(context, prescaler, e));
  return e->op == OP_REDUCE ? table_get(&prescaler->sums, e) : e;
}

static Expr *prescale_all(Context *context, Expr *e, void *state) {
  return expr_rewrite(context, e, prescale_once, state);
}

Nest *prescale_nest(const Setting *setting, const Nest *nest, Nests *copying) {
  if (nest->step)
    return NULL;
  int earlier = copying->count;
  Nest *result = nest_map(setting->context, nest, prescale_all, &(Prescaler){setting, nest, copying, {0}});
  return copying->count > earlier ? result : NULL;
}
