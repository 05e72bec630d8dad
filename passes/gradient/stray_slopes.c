// A slope that reaches a stray read (strays.h) has no element to go to. So that it is not dropped in silence,
// it becomes a NaN in the gradient.
//
// The gradient evaluates reads at points that nothing selects, to multiply them by a slope of 0. So each read
// that might stray is first made harmless, and the NaN comes from the test of the forward program:
//
//   a gather whose slope is sure to arrive   reads the nearest element, whose slope takes the seed's NaN
//   any other                                gives 0, and all the gradient is NaN
//
// The first leaves a scatter at the cost that it had.
#include "passes/gradient/private.h"
#include "passes/simplify/strays.h"

typedef struct {
  Context *context;
  const StrayMap *map;
  Strays lost;    // with no indices left
  Table remedies; // of each read that might stray
  Rewriting remedying;
} StraySlopes;

typedef struct {
  enum { AXIS_PROVED, AXIS_GUARDED, AXIS_CLAMPED } axes[MAX_RANK];
  bool spoils; // its own slope, in place of the seed
} Remedy;

// Otherwise the gradient solves the subscript for an index, which a clamp would turn into a scatter.
static bool is_gather(Context *context, Expr *subscript) {
  EACH (index, subscript->free) {
    int64_t coefficient = 0;
    Expr *rest = NULL;
    if (linear_in(context, subscript, *index, &coefficient, &rest) && coefficient)
      return false;
  }
  return !subscript->free.count || expr_holds(subscript, OP_READ);
}

// A comparison with the wrong element could turn the NaN away.
static bool can_be_clamped(const StraySlopes *slopes, const Stray *stray) {
  Expr *read = stray->read;
  return read && read->kind == KIND_FLOAT && !is_hidden(slopes->map, read) &&
         is_gather(slopes->context, read->operands[stray->axis]);
}

// Then its slope is taken just where the output selects it, and the seed needs no pass over all the terms.
static bool is_factor_of_output(const StraySlopes *slopes, const Definition *definition, const Expr *read) {
  EACH (factor, varying_factors(slopes->context, definition->value))
    if (factor->value == read && !definition->step)
      return may_give_nan(slopes->map, read);
  return false;
}

// Returns where the seed must be NaN.
static Expr *catch_at(StraySlopes *slopes, const Tensor *output) {
  const Definition *definition = table_get(&slopes->map->definitions, output);
  Strays strays = require_no_strays(slopes->map, definition, strays_of(slopes->map, output)), at_seed = {0};
  EACH (stray, strays) {
    if (!can_be_clamped(slopes, stray)) {
      stray_somewhere(slopes->map, definition->indices, *stray, &slopes->lost);
      continue;
    }
    Remedy *remedy = table_get(&slopes->remedies, stray->read);
    remedy->axes[stray->axis] = AXIS_CLAMPED;
    if (is_factor_of_output(slopes, definition, stray->read))
      remedy->spoils = true;
    else
      PUSH(slopes->context, at_seed, *stray);
  }
  return strays_condition(slopes->context, at_seed);
}

static Expr *remedied(Context *context, Expr *e, void *state) {
  const StraySlopes *slopes = state;
  const Remedy *remedy = table_get(&slopes->remedies, slopes->remedying.original);
  if (!remedy)
    return e;
  Expr *operands[MAX_RANK];
  Expr *guard = expr_bool(context, true), *is_unclamped = guard;
  for (int axis = 0; axis < e->count; axis++) {
    operands[axis] = e->operands[axis];
    Expr *extent = e->tensor->shape.items[axis], *inside = inside_axis(context, operands[axis], extent);
    if (remedy->axes[axis] == AXIS_GUARDED)
      guard = expr_and(context, guard, inside);
    if (remedy->axes[axis] != AXIS_CLAMPED)
      continue;
    is_unclamped = expr_and(context, is_unclamped, inside);
    Expr *last = expr_subtract(context, extent, expr_integer(context, 1));
    operands[axis] = expr_binary(context, OP_MAX, expr_binary(context, OP_MIN, operands[axis], last),
                                 expr_integer(context, 0));
  }
  Expr *read = expr_select(context, guard, expr_rebuild(context, e, operands), expr_zero(context, e->kind));
  if (!remedy->spoils)
    return read;
  return expr_multiply(context, read,
                       nan_where(context, expr_not(context, is_unclamped), expr_float(context, 1)));
}

// For a test: its own reads have tests of their own, so the gradient need not test them again.
static Expr *with_fallback(Context *context, Expr *e, void *state) {
  if (e->op != OP_READ)
    return e;
  Expr *inside = read_in_range(context, e->tensor, e->operands);
  return proves(context, ((StraySlopes *)state)->map->facts, inside)
             ? e
             : expr_select(context, inside, e, expr_zero(context, e->kind));
}

Spoiled catch_stray_slopes(Context *context, Program *forward, Tensors outputs) {
  StraySlopes slopes = {.context = context, .map = find_strays(context, forward)};
  EACH (definition, forward->definitions)
    EACH (stray, strays_of(slopes.map, (*definition)->tensor))
      if (stray->read)
        TABLE_RECORD(context, &slopes.remedies, stray->read, Remedy)->axes[stray->axis] = AXIS_GUARDED;
  Spoiled spoiled = {0};
  EACH (output, outputs)
    table_set(context, &spoiled.seeds, *output,
              expr_rewrite(context, catch_at(&slopes, *output), with_fallback, &slopes));
  spoiled.lost = expr_rewrite(context, strays_condition(context, slopes.lost), with_fallback, &slopes);
  slopes.remedying = (Rewriting){remedied, .state = &slopes};
  rewrite_program(context, forward, &slopes.remedying);
  EACH (definition, forward->definitions)
    if (!table_get(&slopes.map->definitions, (*definition)->tensor))
      (*definition)->value = expr_rewrite(context, (*definition)->value, with_fallback, &slopes);
  return spoiled;
}
