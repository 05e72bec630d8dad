#include "passes/tile/contraction.h"

#include "ir/tile.h"
#include "passes/algebra/narrow.h"

static void gather_factors(Context *context, Expr *e, Exprs *factors) {
  bool is_square = e->op == OP_MULTIPLY && e->operands[0] == e->operands[1];
  if (e->op == OP_MULTIPLY && !is_square) {
    gather_factors(context, e->operands[0], factors);
    gather_factors(context, e->operands[1], factors);
  } else if (e->op == OP_DIVIDE && e->operands[0]->op != OP_CONSTANT) {
    gather_factors(context, e->operands[0], factors);
    PUSH(context, *factors, expr_binary(context, OP_DIVIDE, expr_float(context, 1), e->operands[1]));
  } else {
    PUSH(context, *factors, e);
  }
}

static Exprs only_in(Context *context, const Expr *side, const Expr *other, Exprs bound) {
  Exprs own = {0};
  EACH (index, side->free)
    if (!expr_uses(other, *index) && exprs_find(bound, *index) < 0)
      PUSH(context, own, *index);
  return own;
}

static double points(const Setting *setting, Exprs indices) {
  double count = 1;
  EACH (index, indices)
    if (expr_is_index(*index))
      count *=
          (double)larger(typical_value(setting->context, setting->typical, (*index)->symbol->extent), 1) +
          0.01;
  return count;
}

static bool covers(const Expr *side, const Expr *e) {
  EACH (index, e->free)
    if (!expr_uses(side, *index))
      return false;
  return true;
}

// Joins every other factor to one of two seeds. Of two sides that would do, one that is computed anyway is
// cheaper, and then the smaller.
static void grow_sides(const Setting *setting, Exprs factors, int first, int second, Expr *sides[2]) {
  sides[0] = factors.items[first];
  sides[1] = factors.items[second];
  for (int i = 0; i < factors.count; i++) {
    Expr *factor = factors.items[i];
    if (i == first || i == second)
      continue;
    int side = points(setting, sides[1]->free) < points(setting, sides[0]->free);
    if (!plain_read(sides[0]) != !plain_read(sides[1]))
      side = plain_read(sides[0]) != NULL;
    if (covers(sides[0], factor) != covers(sides[1], factor))
      side = covers(sides[1], factor);
    sides[side] = expr_multiply(setting->context, sides[side], factor);
  }
}

// How many times each loaded element is used; 0 if the sides make no contraction.
static double reuse(const Setting *setting, Expr *reduction, Expr *const sides[2]) {
  Context *context = setting->context;
  Exprs bound = reduce_indices(reduction), conjuncts = expr_conjuncts(context, reduce_condition(reduction));
  EACH (conjunct, conjuncts)
    if (!covers(sides[0], *conjunct) && !covers(sides[1], *conjunct))
      return 0;
  Exprs rows = only_in(context, sides[0], sides[1], bound),
        columns = only_in(context, sides[1], sides[0], bound);
  if (!rows.count || !columns.count || !expr_uses_any(sides[0], bound) || !expr_uses_any(sides[1], bound))
    return 0;
  return 1 / (1 / points(setting, rows) + 1 / points(setting, columns));
}

static bool holds_sum(Context *context, Expr *e, Exprs varying) {
  Table seen = {0};
  Exprs nodes = {0};
  expr_collect(context, e, &seen, &nodes);
  EACH (node, nodes)
    if ((*node)->op == OP_REDUCE && (*node)->reducer == REDUCE_SUM && expr_uses_any(*node, varying) &&
        reduce_term(*node)->op == OP_MULTIPLY)
      return true;
  return false;
}

// Higher for indices that are further inside in the result, and highest for those that are not in it.
static int lateness(const Setting *setting, const Nest *nest, Exprs indices) {
  const Write *write = nest->writes.items;
  EACH (other, nest->writes)
    write = other->indices.count > write->indices.count ? other : write;
  int latest = 0, inner = placement_of(setting->memory, write->tensor)->inner_axis;
  EACH (index, indices) {
    int rank = MAX_RANK + 1;
    for (int axis = 0; axis < write->subscripts.count; axis++)
      if (expr_uses(write->subscripts.items[axis], *index))
        rank = axis == inner ? MAX_RANK : axis;
    latest = *index != nest->step && rank > latest ? rank : latest;
  }
  return latest;
}

// The narrowest type that holds the value exactly, as far as its form shows.
static Type exact_type(const Program *program, const Expr *e) {
  while (e->op == OP_TO_FLOAT || e->op == OP_TO_INTEGER || (e->op == OP_SELECT && is_zero(e->operands[2])))
    e = e->operands[e->op == OP_SELECT];
  if (e->op == OP_READ)
    return e->tensor->type;
  if (e->op == OP_CAST)
    return e->type;
  if (e->kind == KIND_INTEGER && e->bounds.low >= INT8_MIN && e->bounds.high <= INT8_MAX)
    return TYPE_I8;
  return e->kind == KIND_FLOAT ? program->float_type : e->kind == KIND_BOOL ? TYPE_BOOL : TYPE_I64;
}

static bool is_fp8(Type type) {
  return type == TYPE_F8E4M3 || type == TYPE_F8E5M2;
}

static bool may_hold(const Setting *setting, Type half, Expr *side) {
  Type exact = exact_type(setting->program, side);
  return exact == half || type_bits(exact) <= 8 ||
         narrow_type(setting->context, setting->program, side) == half;
}

static bool choose_tensor_types(const Setting *setting, Contraction *c) {
  const Program *program = setting->program;
  if (c->sides[0]->kind != KIND_FLOAT) {
    for (int side = 0; side < 2; side++)
      if (type_bits(c->types[side]) > 8)
        return false;
    for (int side = 0; side < 2; side++)
      c->types[side] = c->types[side] == TYPE_U8 ? TYPE_U8 : TYPE_I8;
    c->sum_type = TYPE_I32;
    return true;
  }
  if (program->float_type != TYPE_F32)
    return false;
  if (setting->target->fp8 && is_fp8(c->types[0]) && is_fp8(c->types[1]) &&
      program->precision != PRECISION_EXACT)
    return true;
  const Type halves[] = {TYPE_BF16, TYPE_F16};
  for (int i = 0; i < COUNT_OF(halves); i++)
    if (may_hold(setting, halves[i], c->sides[0]) && may_hold(setting, halves[i], c->sides[1])) {
      c->types[0] = c->types[1] = halves[i];
      return true;
    }
  if (program->precision == PRECISION_TF32)
    c->types[0] = c->types[1] = TYPE_F32;
  return program->precision == PRECISION_TF32;
}

static void choose_types(const Setting *setting, Contraction *c) {
  c->sum_type = c->sides[0]->kind == KIND_FLOAT ? setting->program->float_type : TYPE_I64;
  for (int side = 0; side < 2; side++)
    c->types[side] = exact_type(setting->program, c->sides[side]);
  c->suits_tensor_cores = (setting->target->wgmma || setting->target->mma) && choose_tensor_types(setting, c);
  for (int side = 0; side < 2 && !c->suits_tensor_cores; side++)
    if (type_kind(c->types[side]) != c->sides[side]->kind || type_bits(c->types[side]) < 8)
      c->types[side] = c->sum_type;
}

Contraction contraction_swapped(const Contraction *contraction) {
  Contraction swapped = *contraction;
  for (int side = 0; side < 2; side++) {
    swapped.sides[side] = contraction->sides[1 - side];
    swapped.own[side] = contraction->own[1 - side];
    swapped.types[side] = contraction->types[1 - side];
  }
  return swapped;
}

static void describe(const Setting *setting, const Nest *nest, Expr *reduction, Contraction *c) {
  Context *context = setting->context;
  Exprs bound = reduce_indices(reduction);
  for (int side = 0; side < 2; side++)
    c->own[side] = only_in(context, c->sides[side], c->sides[1 - side], bound);
  EACH (index, reduction->free)
    if (exprs_find(c->own[0], *index) < 0 && exprs_find(c->own[1], *index) < 0)
      PUSH(context, c->batch, *index);
  choose_types(setting, c);
  bool chained[] = {holds_sum(context, c->sides[0], bound), holds_sum(context, c->sides[1], bound)};
  c->is_chained = chained[0] || chained[1];
  if (chained[0] != chained[1] ? chained[1]
                               : lateness(setting, nest, c->own[0]) > lateness(setting, nest, c->own[1]))
    *c = contraction_swapped(c);
}

// A side that is only read can be copied ahead, straight to where the tensor cores take it.
static int plain_sides(Expr *const sides[2]) {
  return (plain_read(sides[0]) != NULL) + (plain_read(sides[1]) != NULL);
}

Contraction *contraction_of(const Setting *setting, const Nest *nest, Expr *reduction) {
  enum { MOST_SEEDS = 12 };
  if (reduction->reducer != REDUCE_SUM)
    return NULL;
  Exprs factors = {0};
  gather_factors(setting->context, reduce_term(reduction), &factors);
  Contraction *best = NEW(setting->context, Contraction);
  double most = 0;
  for (int second = 1; second < factors.count && second < MOST_SEEDS; second++)
    for (int first = 0; first < second; first++) {
      Expr *sides[2];
      grow_sides(setting, factors, first, second, sides);
      double uses = reuse(setting, reduction, sides);
      if (uses > most || (uses == most && most > 0 && plain_sides(sides) > plain_sides(best->sides)))
        *best = (Contraction){.sides = {sides[0], sides[1]}};
      most = uses > most ? uses : most;
    }
  if (most == 0)
    return NULL;
  describe(setting, nest, reduction, best);
  return best;
}
