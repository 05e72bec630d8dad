// A gather is sent to the nearest element, whose slope takes the NaN. The scatter then costs what it did.
#include "passes/algebra/stray_slopes.h"

#include "passes/algebra/strays.h"
#include "passes/algebra/terms.h"

struct StraySlopes {
  Context *context;
  const StrayMap *map;
  Table seeds; // from an output to where it strays
  Expr *is_lost;
  Table redirected; // from a read to its Redirection
};

typedef struct {
  bool clamps[MAX_RANK];
  bool spoils; // the slope on its way there, since the test would be dear at the seed
} Redirection;

// Otherwise the gradient solves the subscript for an index, which a clamp would turn into a scatter.
static bool is_gather(Context *context, Expr *subscript) {
  EACH (index, subscript->free) {
    int64_t coefficient = 0;
    Expr *rest = NULL;
    if (linear_in(context, subscript, *index, &coefficient, &rest) && coefficient)
      return false;
  }
  return !subscript->free.count || nodes_of_op(context, subscript, OP_READ).count;
}

// A comparison with the wrong element could turn the NaN away.
static bool can_be_redirected(Context *context, const Fates *fates, const Stray *stray) {
  return stray->read && !is_hidden(fates, stray->read) &&
         is_gather(context, stray->read->operands[stray->axis]);
}

static Redirection *redirect(StraySlopes *slopes, const Stray *stray) {
  Redirection *redirection = table_get(&slopes->redirected, stray->read);
  redirection = redirection ? redirection : NEW(slopes->context, Redirection);
  redirection->clamps[stray->axis] = true;
  table_set(slopes->context, &slopes->redirected, stray->read, redirection);
  return redirection;
}

static void catch_at(StraySlopes *slopes, const Fates *fates, const Tensor *output, Strays *lost) {
  Context *context = slopes->context;
  const Definition *definition = table_get(&slopes->map->definitions, output);
  Strays strays = require_no_strays(slopes->map, definition, strays_of(slopes->map, output)), at_seed = {0};
  EACH (item, strays) {
    const Stray *stray = *item;
    bool has_slope = type_kind(stray->tensor->type) == KIND_FLOAT;
    if (has_slope && !can_be_redirected(context, fates, stray))
      stray_somewhere(slopes->map, definition->indices, *stray, lost);
    else if (stray->is_dear && may_give_nan(fates, stray->read))
      redirect(slopes, stray)->spoils = true;
    else
      PUSH(context, at_seed, stray);
  }
  EACH (stray, at_seed)
    if (type_kind((*stray)->tensor->type) == KIND_FLOAT)
      redirect(slopes, *stray);
  table_set(context, &slopes->seeds, output, strays_condition(context, at_seed));
}

static Expr *redirected_read(Context *context, Expr *like, Expr **subscripts, void *state) {
  const Redirection *redirection = table_get(&((StraySlopes *)state)->redirected, like);
  if (!redirection)
    return expr_rebuild(context, like, subscripts);
  Expr *inside = expr_bool(context, true), *zero = expr_integer(context, 0), *one = expr_integer(context, 1);
  for (int axis = 0; axis < like->count; axis++) {
    if (!redirection->clamps[axis])
      continue;
    Expr *extent = like->tensor->shape.items[axis], *last = expr_subtract(context, extent, one);
    inside = expr_and(context, inside, inside_axis(context, subscripts[axis], extent));
    subscripts[axis] =
        expr_binary(context, OP_MAX, expr_binary(context, OP_MIN, subscripts[axis], last), zero);
  }
  Expr *read = expr_rebuild(context, like, subscripts);
  if (!redirection->spoils)
    return read;
  return expr_multiply(context, read,
                       nan_where(context, expr_unary(context, OP_NOT, inside), expr_float(context, 1)));
}

StraySlopes *catch_stray_slopes(Context *context, Program *forward, Tensors outputs) {
  StraySlopes *slopes = NEW(context, StraySlopes);
  const Fates *fates = find_fates(context, forward);
  *slopes = (StraySlopes){.context = context, .map = find_strays(context, forward)};
  Strays lost = {0};
  EACH (output, outputs)
    catch_at(slopes, fates, *output, &lost);
  slopes->is_lost = strays_condition(context, lost);
  rebuild_program(context, forward, redirected_read, slopes);
  return slopes;
}

Expr *spoil_seed(const StraySlopes *slopes, const Tensor *output, Expr *seed) {
  const Definition *definition = table_get(&slopes->map->definitions, output);
  Expr *strays = expr_substitute(slopes->context, table_get(&slopes->seeds, output), definition->indices,
                                 (Exprs){seed->operands, seed->count, seed->count});
  return nan_where(slopes->context, strays, seed);
}

Expr *spoil_slope(const StraySlopes *slopes, Expr *slope) {
  return nan_where(slopes->context, slopes->is_lost, slope);
}
