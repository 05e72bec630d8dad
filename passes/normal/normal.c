#include "passes/normal/normal.h"

#include "ir/expr/random.h"
#include "passes/normal/logsumexp.h"
#include "passes/normal/ready.h"
#include "passes/normal/regroup.h"
#include "passes/normal/rules.h"

#include <math.h>

enum { MAX_ADDENDS = 8 };

typedef struct {
  Context *context;
  const Facts *facts;
  Type exact;
  Rewriting walk;
  Table pinned;
  Table contracted;    // the casts that are factors of a contraction
  bool casts_contract; // whether those among the factors of the sum in hand all are
} Normaliser;

// The work on one sum: what stays in its term is returned, and what moves out gathers here.
typedef struct {
  Context *context;
  Type exact;
  Domain domain;
  bool casts_contract;
  Search peers;
  Exprs kept; // factors that stay although they do not vary
  double constant;
  Expr *outside;
  bool has_extreme; // among the factors of `outside`
  Exprs later;      // further extreme ones, whose product with that could leave the range
} Factoring;

static bool varies(const Factoring *factoring, const Expr *e) {
  return expr_uses_any(e, factoring->domain.indices);
}

// Whether a cast that is a factor of a contraction rounds an exponential that at most a normaliser divides.
// Only then may the rounding happen under another shift, and only under one that makes it no smaller.
static bool may_shift_under(Factoring *factoring, Expr *cast) {
  int exponentials = 0;
  EACH (factor, product_factors(factoring->context, cast->operands[0])) {
    Expr *e = factor->value;
    Shifted shifted;
    if (shift_exponential(&factoring->peers, factoring->domain, factoring->exact, *factor, &shifted) &&
        shifted.only_shrinks)
      exponentials++;
    else if (!is_float_constant(e, 1) && (varies(factoring, e) || !factor->divides ||
                                          !search_finds(&factoring->peers, e) || !never_negative(e)))
      return false;
  }
  return exponentials == 1;
}

static bool opens_term(Expr *e, void *state) {
  Factoring *factoring = state;
  if (!varies(factoring, e))
    return false;
  if (is_plain_product(e))
    return true;
  if (!search_finds(&factoring->peers, e))
    return false;
  return e->op != OP_CAST || e->type == factoring->exact ||
         (factoring->casts_contract && may_shift_under(factoring, e));
}

static void move_out(Factoring *factoring, Factor factor) {
  double value = factor.value->op == OP_CONSTANT ? factor.value->real : NAN;
  double constant = factor.divides ? factoring->constant / value : factoring->constant * value;
  if (isnormal((float)constant))
    factoring->constant = constant;
  else
    factoring->outside = apply_factor(factoring->context, factoring->outside, factor);
}

static void move_out_in_order(Factoring *factoring, Factor factor) {
  Context *context = factoring->context;
  bool is_extreme = is_extreme_factor(factoring->exact, factor.value);
  if (is_extreme && factoring->has_extreme)
    PUSH(context, factoring->later, apply_factor(context, NULL, factor));
  else
    move_out(factoring, factor);
  factoring->has_extreme |= is_extreme;
}

static Expr *factor_out(Factor factor, void *state) {
  Factoring *factoring = state;
  Shifted shifted;
  if (!varies(factoring, factor.value)) {
    if (exprs_find(factoring->kept, factor.value) >= 0)
      return factor.value;
    move_out_in_order(factoring, factor);
    return NULL;
  }
  if (factor.divides ||
      !shift_exponential(&factoring->peers, factoring->domain, factoring->exact, factor, &shifted))
    return factor.value;
  move_out(factoring, (Factor){.value = shifted.residual});
  return shifted.below;
}

static Expr *normal_sum(Normaliser *normaliser, Domain written, Expr *term);

// Whether one of them has all the indices of `e`.
static bool one_covers(Factors factors, const Expr *e) {
  EACH (factor, factors)
    if (exprs_within(e->free, factor->value->free))
      return true;
  return false;
}

// Whether `e` adds up products that each could be a contraction with the indices of `whole`, one at least
// being so. `budget` counts the addends down.
static bool adds_contractions(Context *context, Exprs bound, Expr *e, const Expr *whole, int *budget,
                              bool *any) {
  if (e->op == OP_ADD || e->op == OP_SUBTRACT)
    return --*budget > 0 && adds_contractions(context, bound, e->operands[0], whole, budget, any) &&
           adds_contractions(context, bound, e->operands[1], whole, budget, any);
  Factors factors = product_factors(context, e);
  *any |= factors_cross(factors, bound);
  return !one_covers(factors, whole);
}

// sum w * (a * b - c * d) = sum w * a * b - sum w * c * d, where only the parts are contractions. Each
// product rounds anyway, so no more cancels than before; that does not hold for a power of such a factor.
static Expr *part_contractions(Normaliser *normaliser, Domain domain, Expr *term) {
  Context *context = normaliser->context;
  Expr *widest = NULL;
  EACH (factor, product_factors(context, term))
    if (exprs_within(term->free, factor->value->free)) {
      if (widest || factor->divides)
        return NULL;
      widest = factor->value;
    }
  int budget = MAX_ADDENDS;
  bool any = false;
  if (!widest || (widest->op != OP_ADD && widest->op != OP_SUBTRACT) ||
      !adds_contractions(context, domain.indices, widest, widest, &budget, &any) || !any)
    return NULL;
  Expr *parts[2];
  for (int k = 0; k < 2; k++)
    parts[k] = normal_sum(normaliser, domain, product_exchange(context, term, widest, widest->operands[k]));
  return expr_binary(context, widest->op, parts[0], parts[1]);
}

// Whether the condition could be a mask on no one factor, while two factors would make a contraction.
static bool blocks_contraction(Context *context, Domain domain, Exprs unconditioned, Expr *term) {
  Factors factors = product_factors(context, term);
  EACH (conjunct, expr_conjuncts(context, domain.condition))
    if (!one_covers(factors, *conjunct))
      return factors_cross(factors, unconditioned);
  return false;
}

// sum[e, k if c(e)] = sum[e if c(e)] sum[k], where only the inner sum is a contraction.
static Expr *part_condition(Normaliser *normaliser, Domain domain, Expr *term) {
  Context *context = normaliser->context;
  Domain outer = {exprs_common(context, domain.indices, domain.condition->free), domain.condition};
  Domain inner = {exprs_minus(context, domain.indices, outer.indices), expr_bool(context, true)};
  if (!outer.indices.count || !blocks_contraction(context, domain, inner.indices, term))
    return NULL;
  return normal_sum(normaliser, outer, normal_sum(normaliser, inner, term));
}

// The product with one side of its contraction zeroed where the test fails; NULL if none has the test's
// indices.
static Expr *with_side_zeroed(Context *context, Expr *product, Expr *test) {
  Factors factors = product_factors(context, product);
  const Expr *side = NULL;
  EACH (factor, factors)
    if (exprs_within(test->free, factor->value->free) && crosses_another(factors, factor->value))
      side = factor->value;
  if (!side)
    return NULL;
  Expr *parts[2] = {0};
  EACH (factor, factors) {
    bool is_outside = !exprs_within(factor->value->free, side->free);
    if (is_outside && exprs_within(test->free, factor->value->free))
      return NULL;
    parts[is_outside] = apply_factor(context, parts[is_outside], *factor);
  }
  return product_join(context, expr_select(context, test, parts[0], expr_float(context, 0)), parts[1]);
}

// A random test skips no tile, and as a condition it would part a contraction from its peers and its
// siblings.
static Expr *with_random_tests_in_term(Context *context, Domain *domain, Expr *term) {
  EACH (test, exprs_using(context, expr_conjuncts(context, domain->condition), domain->indices)) {
    Expr *zeroed = is_random_test(*test) ? with_side_zeroed(context, term, *test) : NULL;
    if (zeroed) {
      term = zeroed;
      domain->condition = expr_without_conjuncts(context, domain->condition, exprs_of(context, *test));
    }
  }
  return term;
}

// An empty sum is 0 even if the factor is not finite. `gate` is what else lets terms in, or NULL.
static Expr *times_factor_of_terms(Normaliser *normaliser, Domain domain, Expr *gate, Expr *sum,
                                   Expr *factor) {
  Context *context = normaliser->context;
  Expr *any = domain_any(context, normaliser->facts, domain, gate);
  // Behind a select, a repair by a maximum that is NaN would spoil even that 0.
  return gate ? expr_select(context, any, expr_multiply(context, sum, factor), expr_float(context, 0))
              : expr_multiply(context, sum, expr_select(context, any, factor, expr_float(context, 1)));
}

static Expr *normal_sum(Normaliser *normaliser, Domain written, Expr *term) {
  Context *context = normaliser->context;
  if (term->kind != KIND_FLOAT)
    return domain_reduce(context, written, REDUCE_SUM, term);
  Expr *parted = part_contractions(normaliser, written, term);
  parted = parted ? parted : part_condition(normaliser, written, term);
  if (parted)
    return parted;
  term = with_random_tests_in_term(context, &written, term);
  Unmasked unmasked = unmask_sum(context, normaliser->facts, written, term);
  Domain domain = unmasked.domain;
  Factoring factoring = {context, normaliser->exact, domain, normaliser->casts_contract, .constant = 1};
  factoring.peers = peers_of(context, unmasked.term, domain.indices);
  factoring.kept =
      factors_that_keep_range(&factoring.peers, domain.indices, normaliser->exact, unmasked.term);
  ProductWalk walk = {context, opens_term, factor_out, .state = &factoring};
  Expr *rest = product_map(&walk, unmasked.term);
  Expr *sum = rest ? domain_reduce(context, domain, REDUCE_SUM, rest)
                   : expr_widen(context, KIND_FLOAT, domain_count(context, normaliser->facts, domain));
  if (factoring.outside)
    sum = times_factor_of_terms(normaliser, domain, walk.gate, sum, factoring.outside);
  sum = scaled(context, factoring.constant, sum);
  EACH (factor, factoring.later)
    sum = times_factor_of_terms(normaliser, domain, walk.gate, sum, *factor);
  return expr_select(context, unmasked.outside, sum, expr_float(context, 0));
}

static Expr *normal_extreme(Normaliser *normaliser, Reducer reducer, Domain domain, Expr *term, bool pinned) {
  Context *context = normaliser->context;
  if (term->kind != KIND_FLOAT)
    return domain_reduce(context, domain, reducer, term);
  double ignored = reducer == REDUCE_MAX ? -INFINITY : INFINITY;
  Unmasked unmasked = unmask_extreme(context, normaliser->facts, domain, term, ignored);
  double scale = 1;
  Expr *x = pinned ? unmasked.term : strip_scale(context, unmasked.term, &scale);
  return scaled(context, scale, domain_reduce(context, unmasked.domain, reducer, x));
}

static Expr *normal_mean(Normaliser *normaliser, Domain domain, Expr *term) {
  Context *context = normaliser->context;
  Expr *sum = normal_sum(normaliser, domain, expr_widen(context, KIND_FLOAT, term));
  return product_divide(context, sum,
                        expr_widen(context, KIND_FLOAT, domain_count(context, normaliser->facts, domain)));
}

// The size of what every term is shifted by. An empty logsumexp is -inf even if that is not finite.
static Expr *offset_of_terms(Normaliser *normaliser, Domain domain, Addend addend) {
  Context *context = normaliser->context;
  Expr *offset = scaled(context, fabs(addend.weight), addend.atom), *zero = expr_float(context, 0);
  if (addend.weight == 0)
    return zero;
  if (without_finite_test(addend.atom) != addend.atom)
    return offset;
  return expr_select(context, domain_any(context, normaliser->facts, domain, NULL), offset, zero);
}

static Expr *normal_logsumexp(Normaliser *normaliser, Domain domain, Expr *term) {
  Context *context = normaliser->context;
  Unmasked unmasked =
      unmask_extreme(context, normaliser->facts, domain, expr_widen(context, KIND_FLOAT, term), -INFINITY);
  Search peers = peers_of(context, unmasked.term, domain.indices);
  Separation parts = {.rest = unmasked.term};
  if (expr_uses_any(unmasked.term, domain.indices))
    parts = separate_shift(&peers, unmasked.domain, normaliser->exact, unmasked.term);
  double scale = 1;
  Expr *x = strip_scale(context, parts.rest, &scale);
  Expr *top = domain_reduce(context, unmasked.domain, REDUCE_MAX, x);
  Expr *sum = domain_reduce(context, unmasked.domain, REDUCE_SUM, expr_exp_below(context, x, top, scale));
  Expr *lead = scaled(context, scale, top);
  EACH (addend, parts.offset)
    lead = expr_binary(context, addend->weight < 0 ? OP_SUBTRACT : OP_ADD, lead,
                       offset_of_terms(normaliser, unmasked.domain, *addend));
  return expr_add(context, lead, expr_unary(context, OP_LOG, sum));
}

// The least index whose term is the extreme one.
static Expr *normal_position(Context *context, Reducer reducer, Domain domain, Expr *term) {
  Expr *x = term->kind == KIND_BOOL ? expr_widen(context, KIND_INTEGER, term) : term;
  Expr *index = domain.indices.items[0];
  Expr *beyond = index->symbol->extent;
  Expr *matches = matches_extreme(context, x, domain_reduce(context, domain, reducer, x));
  Expr *first = domain_reduce(context, domain, REDUCE_MIN, expr_select(context, matches, index, beyond));
  return expr_select(context, expr_less(context, first, beyond), first, expr_integer(context, -1));
}

static Expr *normal_reduction(Normaliser *normaliser, Expr *e, bool pinned) {
  Context *context = normaliser->context;
  Domain domain = domain_of(e);
  Expr *term = reduce_term(e);
  switch (e->reducer) {
  case REDUCE_SUM: return normal_sum(normaliser, domain, term);
  case REDUCE_MAX:
  case REDUCE_MIN: return normal_extreme(normaliser, e->reducer, domain, term, pinned);
  case REDUCE_MEAN: return normal_mean(normaliser, domain, term);
  case REDUCE_LOGSUMEXP: return normal_logsumexp(normaliser, domain, term);
  case REDUCE_ARGMAX: return normal_position(context, REDUCE_MAX, domain, term);
  case REDUCE_ARGMIN: return normal_position(context, REDUCE_MIN, domain, term);
  case REDUCE_ANY: return domain_reduce(context, domain, REDUCE_MAX, term);
  case REDUCE_ALL: return domain_reduce(context, domain, REDUCE_MIN, term);
  default: return e;
  }
}

// log(exp(a) / l) = a - log(l), which leaves a polynomial factor where there was a function of a reduction.
static Expr *normal_logarithm(Context *context, Expr *e) {
  Expr *quotient = e->operands[0];
  if (quotient->op != OP_DIVIDE || quotient->operands[0]->op != OP_EXP ||
      !expr_holds(quotient->operands[1], OP_REDUCE))
    return e;
  return expr_subtract(context, quotient->operands[0]->operands[0],
                       expr_unary(context, OP_LOG, quotient->operands[1]));
}

static Table contracted_casts(Context *context, const Nest *nest) {
  Table casts = {0};
  EACH (node, nest_nodes(context, nest)) {
    Factors factors = varying_factors(context, *node);
    EACH (cast, factors)
      EACH (other, factors)
        if (cast->value->op == OP_CAST && !exprs_within(other->value->free, cast->value->free))
          table_add(context, &casts, cast->value);
  }
  return casts;
}

static bool all_casts_contract(Normaliser *normaliser, Expr *sum) {
  bool any = false;
  EACH (factor, varying_factors(normaliser->context, sum))
    if (factor->value->op == OP_CAST && expr_holds(factor->value, OP_REDUCE)) {
      if (!table_get(&normaliser->contracted, factor->value))
        return false;
      any = true;
    }
  return any;
}

static Expr *normalise(Context *context, Expr *e, void *state) {
  Normaliser *normaliser = state;
  Expr *written = normaliser->walk.original;
  bool pinned = table_get(&normaliser->pinned, written);
  normaliser->casts_contract = all_casts_contract(normaliser, written);
  if (written->op == OP_REDUCE && e->op == OP_REDUCE)
    return normal_reduction(normaliser, e, pinned);
  return e->op == OP_LOG && !pinned ? normal_logarithm(context, e) : e;
}

static Expr *rebind(Context *context, Expr *e, void *renaming) {
  (void)context;
  return canonical_expr(renaming, e, (Exprs){0}, (Exprs){0});
}

// Where extents coincide, one reduction may bind an index that is free in its sibling, and the two could then
// never share a loop. Such an index is kept from all reductions, unless each binds what the other keeps:
// those two cross, like the sums of rows and of columns, and share their points instead.
static const Nest *align_siblings(Context *context, IndexPool *pool, const Nest *nest) {
  Exprs outer = nest_outer_reductions(context, nest);
  EACH (binder, outer)
    EACH (sibling, outer)
      if (same_extents(reduce_indices(*binder), reduce_indices(*sibling)) &&
          !expr_uses_any(*binder, reduce_indices(*sibling)))
        exprs_add_all(context, &pool->unbound,
                      exprs_common(context, reduce_indices(*binder), (*sibling)->free));
  Renaming renaming = {.context = context, .pool = pool};
  return pool->unbound.count ? nest_map(context, nest, rebind, &renaming) : nest;
}

Nest *normalise_nest(Context *context, const Program *program, const Facts *facts, IndexPool *pool,
                     const Nest *nest) {
  for (int known = -1; known < pool->unbound.count;) {
    known = pool->unbound.count;
    nest = align_siblings(context, pool, nest);
  }
  Normaliser normaliser = {context, facts, program->float_type, .pinned = pinned_nodes(context, nest)};
  normaliser.contracted = contracted_casts(context, nest);
  normaliser.walk = (Rewriting){normalise, .state = &normaliser};
  Nest *normal = nest_map(context, nest, expr_rewrite_with, &normaliser.walk);
  // A sum that lost a factor may have lost a free index.
  Renaming renaming = {.context = context, .pool = pool};
  return regroup_nest(context, program, nest_map(context, normal, rebind, &renaming));
}
