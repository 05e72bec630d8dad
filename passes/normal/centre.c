// Rewrites sum w * (c - r)^n as a sum of the moments sum w * (c - P)^k, each times a power of P - r.
#include "passes/normal/fold.h"
#include "passes/normal/logsumexp.h"
#include "passes/normal/polynomial.h"
#include "passes/normal/terms.h"

typedef struct {
  Context *context;
  Domain domain;
  Search peers;
  Polynomial polynomial;
  Expr *steps[MAX_DEGREE]; // written factor = centred factor + step
  double scale;            // taken out of the factors
  bool refused;
  Expr *mixed;     // a factor that was refused because it joins terms that each have their own extreme
  bool on_mean;    // some centre is a running mean
  bool other_mean; // and the written offset is not made of that same sum
} Centring;

static bool can_pivot(Centring *centring, Expr *e) {
  return e->op == OP_REDUCE && same_exprs(reduce_indices(e), centring->domain.indices) &&
         same_condition(centring->context, reduce_condition(e), centring->domain.condition) &&
         !search_finds(&centring->peers, reduce_term(e));
}

// Returns the centre, or NULL if the offset holds no extreme; `step` gets the offset plus the centre.
static Expr *centre_by_extremes(Centring *centring, Addends offset, Expr **step) {
  Context *context = centring->context;
  Addends centre = {0};
  Addends left = {0};
  EACH (addend, offset) {
    Expr *atom = addend->atom;
    if (addend->weight != 0 && is_max_or_min(atom) && can_pivot(centring, atom)) {
      addends_add(context, &centre, -addend->weight, finite_or_zero(context, atom));
      atom = expr_subtract(context, atom, finite_or_zero(context, atom));
    }
    addends_add(context, &left, addend->weight, atom);
  }
  *step = addends_value(context, left);
  return addends_value(context, centre);
}

static Expr *centre_by_mean(Centring *centring, Separation parts, Expr **step) {
  Context *context = centring->context;
  double scale = 1;
  Expr *x = strip_scale(context, parts.rest, &scale);
  if (x->op == OP_NEGATE) {
    x = x->operands[0];
    scale = -scale;
  }
  Expr *centre = scaled(context, scale, centre_on_mean(context, centring->domain, x));
  centring->on_mean = true;
  centring->other_mean |=
      exprs_find(centring->peers.nodes, domain_reduce(context, centring->domain, REDUCE_SUM, x)) < 0;
  *step = sum_join(context, OP_ADD, centre, addends_value(context, parts.offset));
  return centre;
}

static bool opens_dependent(Expr *e, void *state) {
  Centring *centring = state;
  return e->op != OP_CAST && e->op != OP_SELECT && search_finds(&centring->peers, e);
}

// k * a - k * b + offset = k * (a - b + offset / k), which spares each term two multiplications.
static void take_out_scale(Centring *centring, Separation *parts) {
  Context *context = centring->context;
  if (parts->rest->op != OP_ADD && parts->rest->op != OP_SUBTRACT)
    return;
  double scales[] = {1, 1};
  Expr *operands[2];
  for (int i = 0; i < 2; i++)
    operands[i] = strip_scale(context, parts->rest->operands[i], &scales[i]);
  if (scales[0] != scales[1] || scales[0] == 1)
    return;
  parts->rest = expr_rebuild(context, parts->rest, operands);
  EACH (addend, parts->offset)
    addend->weight /= scales[0];
  centring->scale *= scales[0];
}

static bool is_made_of_sums(Context *context, Expr *e) {
  double scale = 1;
  e = strip_scale(context, e, &scale);
  if (e->op == OP_ADD || e->op == OP_SUBTRACT)
    return e->depth < 32 && is_made_of_sums(context, e->operands[0]) &&
           is_made_of_sums(context, e->operands[1]);
  return is_reduction(e, REDUCE_SUM);
}

// In (x - max x) - (z - max z), x - z would lose z beside a huge x. Sums have as large an error anyway.
static bool mixes_extremes(Context *context, Separation parts) {
  int extremes = 0;
  EACH (addend, parts.offset)
    extremes += addend->weight != 0 && is_max_or_min(addend->atom);
  return extremes > 1 && !is_made_of_sums(context, parts.rest);
}

// Of (x - r) + v, leaves x - r and returns v; else NULL. x + v would lose v where x is large, so v is added
// last.
static Expr *take_late_addends(Centring *centring, Expr **e) {
  Context *context = centring->context;
  Expr *whole = *e;
  for (int k = 0; k < 2 && (whole->op == OP_ADD || whole->op == OP_SUBTRACT); k++) {
    Expr *inner = whole->operands[k], *late = whole->operands[!k];
    if (search_finds(&centring->peers, late) || !expr_uses_any(inner, centring->domain.indices))
      continue;
    Expr *more = take_late_addends(centring, &inner);
    bool negates = whole->op == OP_SUBTRACT && k == 1;
    *e = negates ? expr_negate(context, inner) : inner;
    return sum_join(context, OP_ADD, more && negates ? expr_negate(context, more) : more,
                    whole->op == OP_SUBTRACT && k == 0 ? expr_negate(context, late) : late);
  }
  return NULL;
}

static Expr *centre_factor(Factor factor, void *state) {
  Centring *centring = state;
  Context *context = centring->context;
  Expr *e = factor.value;
  if (!search_finds(&centring->peers, e))
    return e;
  if (e->op == OP_EXP_BELOW && !factor.divides && can_pivot(centring, e->operands[1]))
    return e;
  Expr *late = take_late_addends(centring, &e);
  Separation parts = separate_offset(&centring->peers, centring->domain.indices, TYPE_COUNT, e);
  Exprs pivots = {0};
  if (factor.divides || !parts.rest || search_finds(&centring->peers, parts.rest) ||
      (e->op == OP_SUBTRACT && is_centre(context, e->operands[1], &pivots))) {
    centring->refused = true;
    return factor.value;
  }
  if (mixes_extremes(context, parts)) {
    centring->refused = true;
    centring->mixed = factor.value;
    return factor.value;
  }
  if (!late)
    take_out_scale(centring, &parts);
  Expr *step = NULL;
  Expr *centre = centre_by_extremes(centring, parts.offset, &step);
  centre = centre ? centre : centre_by_mean(centring, parts, &step);
  Expr *centred = sum_join(context, OP_ADD, expr_subtract(context, parts.rest, centre), late);
  int at = polynomial_multiply(&centring->polynomial, centred);
  // Two written factors with one centred form would need a step each.
  if (at < 0 || (centring->steps[at] && centring->steps[at] != step))
    centring->refused = true;
  else
    centring->steps[at] = step;
  return NULL;
}

// The plain mean is a poor centre for weighted terms, unless it is what the user subtracts anyway. Weights
// with indices of their own would add a moment as dear as a contraction.
static bool is_worthwhile(Centring *centring) {
  Polynomial *polynomial = &centring->polynomial;
  if (centring->refused || !polynomial->count)
    return false;
  if (!centring->on_mean || !polynomial->base)
    return true;
  return !centring->other_mean && exprs_within(polynomial->base->free, polynomial->factors[0]->free);
}

static Expr *expand(Centring *centring) {
  Context *context = centring->context;
  const Polynomial *whole = &centring->polynomial;
  Expr *any = domain_any(context, NULL, centring->domain, NULL);
  for (int k = 0; k < whole->count; k++)
    centring->steps[k] = expr_select(context, any, centring->steps[k], expr_float(context, 0));
  Expr *sum = NULL;
  Polynomial lower = *whole;
  do {
    Expr *moment = domain_reduce(context, centring->domain, REDUCE_SUM, polynomial_term(context, &lower));
    sum = sum_join(context, OP_ADD, sum,
                   polynomial_share(context, whole, &lower, centring->steps, NULL, moment));
  } while (polynomial_next_lower(whole, &lower));
  // Rounding must not take a sum of squares below 0, where its root would be NaN.
  bool squares = !whole->base && whole->count == 1 && whole->degree % 2 == 0;
  return squares ? expr_binary(context, OP_MAX, sum, expr_float(context, 0)) : sum;
}

static Expr *centre_sum(Context *context, Expr *e, void *state);

// sum w * (a - b) = sum w * a - sum w * b, where each of those can have a centre of its own.
static Expr *centre_apart(Context *context, Expr *sum, Expr *mixed, void *looped) {
  Expr *parts[2];
  if (mixed->op != OP_ADD && mixed->op != OP_SUBTRACT)
    return sum;
  for (int k = 0; k < 2; k++) {
    Expr *term = product_exchange(context, reduce_term(sum), mixed, mixed->operands[k]);
    if (!term)
      return sum;
    Expr *part = domain_reduce(context, domain_of(sum), REDUCE_SUM, term);
    parts[k] = centre_sum(context, part, looped);
    if (parts[k] == part)
      return sum;
  }
  return expr_binary(context, mixed->op, parts[0], parts[1]);
}

static Expr *centre_sum(Context *context, Expr *e, void *state) {
  const Exprs *looped = state;
  if (!is_reduction(e, REDUCE_SUM) || e->kind != KIND_FLOAT || !have_common_index(reduce_indices(e), *looped))
    return e;
  Centring centring = {.context = context, .domain = domain_of(e), .scale = 1};
  centring.peers = peers_of(context, reduce_term(e), centring.domain.indices);
  bool has_peer_to_join = false;
  EACH (peer, centring.peers.nodes)
    has_peer_to_join = has_peer_to_join || can_pivot(&centring, *peer);
  if (!has_peer_to_join)
    return e;
  ProductWalk walk = {context, opens_dependent, centre_factor, .state = &centring};
  centring.polynomial.base = product_map(&walk, reduce_term(e));
  if (centring.mixed)
    return centre_apart(context, e, centring.mixed, state);
  return is_worthwhile(&centring) ? scaled(context, centring.scale, expand(&centring)) : e;
}

Nest *centre_nest(Context *context, const Nest *nest, Exprs looped) {
  return nest_rewrite(context, nest, centre_sum, &looped);
}
