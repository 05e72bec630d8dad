#include "passes/normal/terms.h"

#include <math.h>
#include <string.h>

enum { MAX_POWER = 4 };

bool search_finds(Search *search, Expr *e) {
  if (!search->nodes.count)
    return false;
  void *known = table_get(&search->known, e);
  if (known)
    return known == e;
  bool found = exprs_find(search->nodes, e) >= 0;
  for (int k = 0; k < e->count && !found; k++)
    found = search_finds(search, e->operands[k]);
  table_set(search->context, &search->known, e, found ? (void *)e : search->context);
  return found;
}

bool is_reduction(const Expr *e, Reducer reducer) {
  return e->op == OP_REDUCE && e->reducer == reducer;
}

bool is_max_or_min(const Expr *e) {
  return is_reduction(e, REDUCE_MAX) || is_reduction(e, REDUCE_MIN);
}

int live_branch(const Expr *e, double filler) {
  for (int live = 1; e->op == OP_SELECT && live <= 2; live++)
    if (is_float_constant(e->operands[3 - live], filler))
      return live;
  return 0;
}

Expr *matches_extreme(Context *context, Expr *x, Expr *extreme) {
  Expr *equal = expr_equal(context, x, extreme);
  return x->kind == KIND_FLOAT ? expr_or(context, equal, expr_unary(context, OP_IS_NAN, x)) : equal;
}

bool same_exprs(Exprs a, Exprs b) {
  bool same = a.count == b.count;
  for (int k = 0; same && k < a.count; k++)
    same = a.items[k] == b.items[k];
  return same;
}

bool exprs_within(Exprs some, Exprs all) {
  EACH (item, some)
    if (exprs_find(all, *item) < 0)
      return false;
  return true;
}

bool same_condition(Context *context, Expr *a, Expr *b) {
  if (a == b)
    return true;
  Exprs left = expr_conjuncts(context, a);
  Exprs right = expr_conjuncts(context, b);
  return exprs_within(left, right) && exprs_within(right, left);
}

static bool never_negative_within(const Expr *e, int depth) {
  if (depth == 0)
    return false;
  switch (e->op) {
  case OP_CONSTANT: return e->kind == KIND_FLOAT ? e->real >= 0 : e->integer >= 0;
  case OP_SYMBOL: return e->symbol->role == SYMBOL_SIZE || e->symbol->role == SYMBOL_INDEX;
  case OP_EXP:
  case OP_EXP2:
  case OP_EXP_BELOW:
  case OP_SQRT:
  case OP_RSQRT:
  case OP_RANDOM:
  case OP_SIGMOID: return true;
  case OP_CAST:
  case OP_TO_FLOAT: return never_negative_within(e->operands[0], depth - 1);
  case OP_REDUCE: return e->reducer == REDUCE_SUM && never_negative_within(reduce_term(e), depth - 1);
  case OP_SELECT:
  case OP_ADD:
  case OP_MULTIPLY:
  case OP_DIVIDE:
    return never_negative_within(e->operands[e->count - 2], depth - 1) &&
           never_negative_within(e->operands[e->count - 1], depth - 1);
  default: return false;
  }
}

bool never_negative(const Expr *e) {
  return never_negative_within(e, 8);
}

bool same_extents(Exprs a, Exprs b) {
  bool same = a.count == b.count;
  for (int k = 0; same && k < a.count; k++)
    same = a.items[k]->symbol->extent == b.items[k]->symbol->extent;
  return same;
}

Search peers_of(Context *context, Expr *term, Exprs bound) {
  Search peers = {.context = context};
  EACH (reduction, nodes_of_op(context, term, OP_REDUCE))
    if (!expr_uses_any(*reduction, bound) && same_extents(reduce_indices(*reduction), bound))
      PUSH(context, peers.nodes, *reduction);
  return peers;
}

Expr *product_join(Context *context, Expr *a, Expr *b) {
  if (!a || !b)
    return a ? a : b;
  return expr_multiply(context, a, b);
}

Expr *product_divide(Context *context, Expr *a, Expr *b) {
  return b ? expr_divide(context, product_value(context, a), b) : a;
}

Expr *product_value(Context *context, Expr *product) {
  return product ? product : expr_float(context, 1);
}

Expr *apply_factor(Context *context, Expr *product, Factor factor) {
  return (factor.divides ? product_divide : product_join)(context, product, factor.value);
}

Expr *sum_join(Context *context, Op op, Expr *a, Expr *b) {
  if (a && b)
    return expr_binary(context, op, a, b);
  if (!b)
    return a;
  return op == OP_ADD ? b : expr_negate(context, b);
}

Expr *sum_select(Context *context, Expr *condition, Expr *a, Expr *b) {
  Expr *zero = expr_integer(context, 0);
  return a || b ? expr_select(context, condition, a ? a : zero, b ? b : zero) : NULL;
}

bool is_plain_product(const Expr *e) {
  return e->kind == KIND_FLOAT && (e->op == OP_MULTIPLY || e->op == OP_DIVIDE || e->op == OP_NEGATE);
}

static bool can_open(Factor factor) {
  Expr *e = factor.value;
  if (is_plain_product(e))
    return true;
  if (e->kind != KIND_FLOAT || factor.divides)
    return false;
  if (e->op == OP_AS_WRITTEN)
    return true;
  if (e->op == OP_POWER) {
    Expr *power = e->operands[1];
    return power->op == OP_CONSTANT && power->real == floor(power->real) && power->real >= 2 &&
           power->real <= MAX_POWER;
  }
  return (e->op == OP_CAST && e->operands[0]->kind == KIND_FLOAT) || live_branch(e, 0);
}

static Expr *visit(ProductWalk *walk, Factor factor) {
  PUSH(walk->context, walk->met, factor);
  return walk->visit ? walk->visit(factor, walk->state) : factor.value;
}

static Expr *map_factor(ProductWalk *walk, Factor factor);

static Expr *map_operand(ProductWalk *walk, Factor factor, int operand) {
  factor.value = factor.value->operands[operand];
  return map_factor(walk, factor);
}

static Expr *map_negation(ProductWalk *walk, Factor factor) {
  Context *context = walk->context;
  Expr *inner = map_operand(walk, factor, 0);
  factor.value = expr_float(context, -1);
  Expr *sign = visit(walk, factor);
  if (sign != factor.value || !inner)
    return product_join(context, sign, inner);
  return expr_negate(context, inner);
}

static Expr *map_power(ProductWalk *walk, Factor factor) {
  Expr *product = NULL;
  bool changed = false;
  for (int k = 0; k < (int)factor.value->operands[1]->real; k++) {
    Expr *base = map_operand(walk, factor, 0);
    changed |= base != factor.value->operands[0];
    product = product_join(walk->context, product, base);
  }
  return changed ? product : factor.value;
}

static Expr *map_select(ProductWalk *walk, Factor factor) {
  Context *context = walk->context;
  Expr *e = factor.value;
  Expr *outside = walk->gate;
  walk->gate = NULL;
  factor.gated = true;
  int live = live_branch(e, 0);
  Expr *inner = map_operand(walk, factor, live);
  if (inner == e->operands[live]) {
    walk->gate = outside;
    return e;
  }
  Expr *condition = live == 1 ? e->operands[0] : expr_not(context, e->operands[0]);
  Expr *gate = walk->gate ? expr_and(context, condition, walk->gate) : condition;
  walk->gate = outside ? expr_and(context, outside, gate) : gate;
  return expr_select(context, condition, product_value(context, inner), expr_float(context, 0));
}

static Expr *map_factor(ProductWalk *walk, Factor factor) {
  Context *context = walk->context;
  Expr *e = factor.value;
  if (walk->visits++ >= MOST_PATH_STEPS || !can_open(factor) ||
      !(walk->opens ? walk->opens(e, walk->state) : is_plain_product(e)))
    return visit(walk, factor);
  if (e->op == OP_NEGATE)
    return map_negation(walk, factor);
  if (e->op == OP_POWER)
    return map_power(walk, factor);
  if (e->op == OP_SELECT)
    return map_select(walk, factor);
  Expr *left = map_operand(walk, factor, 0);
  if (e->op == OP_AS_WRITTEN)
    return left == e->operands[0] ? e : left;
  if (e->op == OP_CAST)
    return left ? expr_cast(context, e->type, left) : NULL;
  factor.divides ^= e->op == OP_DIVIDE;
  return (e->op == OP_DIVIDE ? product_divide : product_join)(context, left, map_operand(walk, factor, 1));
}

Expr *product_map(ProductWalk *walk, Expr *product) {
  return map_factor(walk, (Factor){.value = product});
}

Factors product_factors(Context *context, Expr *product) {
  ProductWalk walk = {.context = context};
  product_map(&walk, product);
  return walk.met;
}

typedef struct {
  Expr *from, *to;
  int count;
} FactorExchange;

static Expr *exchange_factor(Factor factor, void *state) {
  FactorExchange *exchange = state;
  bool matches = factor.value == exchange->from && !factor.divides;
  exchange->count += matches;
  return matches ? exchange->to : factor.value;
}

Expr *product_exchange(Context *context, Expr *product, Expr *from, Expr *to) {
  FactorExchange exchange = {from, to, 0};
  Expr *result = product_map(&(ProductWalk){context, .visit = exchange_factor, .state = &exchange}, product);
  return exchange.count == 1 ? result : NULL;
}

bool indices_cross(const Expr *a, const Expr *b) {
  return !exprs_within(a->free, b->free) && !exprs_within(b->free, a->free);
}

bool crosses_another(Factors factors, const Expr *e) {
  EACH (other, factors)
    if (indices_cross(e, other->value))
      return true;
  return false;
}

Factors varying_factors(Context *context, Expr *e) {
  Factors varying = {0};
  if (!is_reduction(e, REDUCE_SUM) || e->kind != KIND_FLOAT)
    return varying;
  EACH (factor, product_factors(context, reduce_term(e)))
    if (expr_uses_any(factor->value, reduce_indices(e)))
      PUSH(context, varying, *factor);
  return varying;
}

bool factors_cross(Factors factors, Exprs indices) {
  EACH (a, factors)
    EACH (b, factors)
      if (expr_uses_any(a->value, indices) && expr_uses_any(b->value, indices) &&
          indices_cross(a->value, b->value))
        return true;
  return false;
}

bool has_crossing_factors(Context *context, Expr *e) {
  return e->op == OP_REDUCE && factors_cross(varying_factors(context, e), reduce_indices(e));
}

static bool is_weight(const Expr *e) {
  return e->op == OP_CONSTANT && isnormal(e->real);
}

static Expr *keep_only_sign(Factor factor, void *context) {
  if (!is_weight(factor.value))
    return factor.value;
  return factor.value->real < 0 ? expr_float(context, -1) : NULL;
}

Expr *strip_scale(Context *context, Expr *e, double *scale) {
  if (!is_plain_product(e))
    return e;
  ProductWalk walk = {context, .visit = keep_only_sign, .state = context};
  Expr *rest = product_map(&walk, e);
  double found = 1;
  EACH (factor, walk.met)
    if (is_weight(factor->value))
      found = factor->divides ? found / fabs(factor->value->real) : found * fabs(factor->value->real);
  // Without an extreme scale the rest might overflow.
  if (!rest || found < 1e-9 || found > 1e9)
    return e;
  *scale *= found;
  return rest;
}

Expr *scaled(Context *context, double scale, Expr *e) {
  if (scale == -1)
    return expr_negate(context, e);
  return product_join(context, expr_float(context, scale), e);
}

void addends_add(Context *context, Addends *addends, double weight, Expr *atom) {
  EACH (addend, *addends)
    if (addend->atom == atom) {
      // Constants multiplied in another order differ in their last bits.
      bool cancels = fabs(addend->weight + weight) <= 1e-15 * fabs(weight);
      addend->weight = cancels ? 0 : addend->weight + weight;
      return;
    }
  PUSH(context, *addends, (Addend){weight, atom});
}

// Atoms of one weight are added before they are scaled, since they tend to be large and nearly to cancel.
static Expr *sum_of_weight(Context *context, Addends addends, double weight) {
  Expr *sum = NULL;
  EACH (addend, addends)
    if (fabs(addend->weight) == fabs(weight))
      sum = sum_join(context, addend->weight == weight ? OP_ADD : OP_SUBTRACT, sum, addend->atom);
  return scaled(context, weight, sum);
}

Expr *addends_value(Context *context, Addends addends) {
  Expr *sum = NULL;
  EACH (addend, addends) {
    bool first = addend->weight != 0;
    for (Addend *earlier = addends.items; earlier < addend; earlier++)
      first &= fabs(earlier->weight) != fabs(addend->weight);
    if (first)
      sum = sum_join(context, OP_ADD, sum, sum_of_weight(context, addends, addend->weight));
  }
  return sum;
}

typedef struct {
  Context *context;
  Search *peers;
  Exprs bound;
  Type exact;
  int visits;
} Separating;

static bool is_exact_cast(const Separating *separating, const Expr *e) {
  return e->op == OP_CAST && e->type == separating->exact && e->operands[0]->kind == KIND_FLOAT;
}

static void take_whole(Separating *separating, Expr *e, double weight, Addends *offset) {
  Expr **operands = e->operands;
  Op op = separating->visits++ < MOST_PATH_STEPS ? e->op : OP_COUNT;
  if (op == OP_ADD || op == OP_SUBTRACT) {
    take_whole(separating, operands[0], weight, offset);
    take_whole(separating, operands[1], op == OP_ADD ? weight : -weight, offset);
  } else if (op == OP_NEGATE || is_exact_cast(separating, e)) {
    take_whole(separating, operands[0], e->op == OP_NEGATE ? -weight : weight, offset);
  } else if (op == OP_MULTIPLY && (is_weight(operands[0]) || is_weight(operands[1]))) {
    int constant = is_weight(operands[1]);
    take_whole(separating, operands[!constant], weight * operands[constant]->real, offset);
  } else if (op == OP_DIVIDE && is_weight(operands[1])) {
    take_whole(separating, operands[0], weight / operands[1]->real, offset);
  } else {
    addends_add(separating->context, offset, weight, e);
  }
}

static Expr *take_offset(Separating *separating, Expr *e, double weight, Addends *offset);

static Expr *take_from_multiple(Separating *separating, Expr *e, double weight, Addends *offset) {
  Context *context = separating->context;
  int varying = e->op == OP_MULTIPLY && !expr_uses_any(e->operands[0], separating->bound);
  Expr *multiplier = e->operands[!varying];
  if (expr_uses_any(multiplier, separating->bound) || search_finds(separating->peers, multiplier))
    return e;
  Addends inner = {0};
  Expr *rest = take_offset(separating, e->operands[varying], 1, &inner);
  EACH (addend, inner)
    if (addend->weight != 0)
      take_whole(separating, expr_binary(context, e->op, addend->atom, multiplier), weight * addend->weight,
                 offset);
  return expr_binary(context, e->op, rest, multiplier);
}

// Returns the rest, which is NULL only if `e` does not vary.
static Expr *take_offset(Separating *separating, Expr *e, double weight, Addends *offset) {
  Context *context = separating->context;
  if (!search_finds(separating->peers, e))
    return e;
  if (!expr_uses_any(e, separating->bound)) {
    take_whole(separating, e, weight, offset);
    return NULL;
  }
  if (separating->visits++ >= MOST_PATH_STEPS)
    return e;
  if (e->op == OP_MULTIPLY || e->op == OP_DIVIDE)
    return take_from_multiple(separating, e, weight, offset);
  if (e->op == OP_NEGATE || is_exact_cast(separating, e)) {
    Expr *rest = take_offset(separating, e->operands[0], e->op == OP_NEGATE ? -weight : weight, offset);
    return expr_rebuild(context, e, &rest);
  }
  if (e->op != OP_ADD && e->op != OP_SUBTRACT)
    return e;
  Expr *left = take_offset(separating, e->operands[0], weight, offset);
  Expr *right = take_offset(separating, e->operands[1], e->op == OP_ADD ? weight : -weight, offset);
  return sum_join(context, e->op, left, right);
}

Separation separate_offset(Search *peers, Exprs bound, Type exact, Expr *e) {
  Separating separating = {.context = peers->context, .peers = peers, .bound = bound, .exact = exact};
  Separation separation = {0};
  separation.rest = take_offset(&separating, e, 1, &separation.offset);
  return separation;
}

const char *unused_name(Context *context, Exprs indices, const char *name) {
  EACH (index, indices)
    if (strcmp((*index)->symbol->name, name) == 0)
      return unused_name(context, indices, format_string(context, "%s_", name));
  return name;
}
