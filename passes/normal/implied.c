#include "passes/normal/implied.h"

#include "passes/normal/terms.h"

enum { MOST_CASES = 24, DEEPEST = 24 };

static Expr *shown(Implier *implier, Expr *e);

static bool cannot_wrap(const Expr *integer) {
  return integer->bounds.magnitude < 0x1p60;
}

static bool reaches_index(const Implier *implier, const Expr *e, int *steps) {
  if (!expr_uses_any(e, implier->indices) || e->op == OP_READ || e->op == OP_REDUCE || e->op == OP_SCAN ||
      ++*steps > MOST_PATH_STEPS)
    return false;
  EACH (operand, expr_operands(e))
    if (reaches_index(implier, *operand, steps))
      return true;
  return e->op == OP_SYMBOL;
}

bool moves_with_index(const Implier *implier, const Expr *e) {
  return reaches_index(implier, e, &(int){0});
}

// With the positive terms on the left, and no factor that they all have.
static Expr *plain_inequality(Context *context, Expr *excess) {
  Linear form = linear_form(context, excess), sides[2] = {0};
  int64_t factor = 0;
  EACH (term, form.terms)
    factor = common_divisor(factor, term->coefficient);
  factor = larger(factor, 1);
  EACH (term, form.terms)
    PUSH(context, sides[term->coefficient < 0].terms,
         (Term){(term->coefficient < 0 ? -term->coefficient : term->coefficient) / factor, term->atom});
  sides[1].constant = floor_divide(-form.constant, factor);
  return expr_at_most(context, linear_expr(context, sides[0]), linear_expr(context, sides[1]));
}

// `rest + term <= 0`, with another value for the term's atom.
static Expr *with_atom(Implier *implier, Term term, Expr *rest, Expr *value) {
  Context *context = implier->context;
  return at_most_zero(implier, expr_add(context, rest, expr_times(context, term.coefficient, value)));
}

static Expr *either_case(Implier *implier, Expr *test, Expr *then, Expr *otherwise) {
  Context *context = implier->context;
  return expr_or(context, expr_and(context, shown(implier, test), then),
                 expr_and(context, shown(implier, expr_not(context, test)), otherwise));
}

static Expr *by_choice(Implier *implier, Term term, Expr *rest, Expr *test, Expr *then, Expr *otherwise) {
  then = with_atom(implier, term, rest, then);
  return either_case(implier, test, then, with_atom(implier, term, rest, otherwise));
}

// The larger of two is small enough if both are, and large enough if either is.
static Expr *by_extreme(Implier *implier, Term term, Expr *rest, Expr *a, Expr *b) {
  bool needs_both = (term.atom->op != OP_MIN) == (term.coefficient > 0);
  a = with_atom(implier, term, rest, a);
  return expr_binary(implier->context, needs_both ? OP_AND : OP_OR, a, with_atom(implier, term, rest, b));
}

static bool holds_moving_quotient(const Implier *implier, Expr *e) {
  EACH (quotient, nodes_of_op(implier->context, e, OP_FLOOR_DIVIDE))
    if (moves_with_index(implier, *quotient))
      return true;
  return false;
}

// x // d <= t where x < d * (t + 1), and x // d >= t where x >= d * t. A divisor of 0 gives 0.
static Expr *by_quotient(Implier *implier, Term term, Expr *rest) {
  Context *context = implier->context;
  Expr *dividend = term.atom->operands[0], *divisor = term.atom->operands[1],
       *zero = expr_integer(context, 0);
  int64_t sign = term.coefficient > 0 ? 1 : -1;
  Expr *room = expr_binary(context, OP_FLOOR_DIVIDE, expr_negate(context, rest),
                           expr_integer(context, sign * term.coefficient));
  Expr *limit = sign > 0
                    ? expr_plus(context, expr_multiply(context, divisor, expr_plus(context, room, 1)), -1)
                    : expr_multiply(context, divisor, room);
  bool is_whole_divisor = divisor->bounds.low >= 0 && !expr_uses_any(divisor, implier->indices);
  if (!is_whole_divisor || !cannot_wrap(limit) || !cannot_wrap(dividend) ||
      holds_moving_quotient(implier, room))
    return NULL;
  Expr *is_positive = expr_less(context, zero, divisor);
  if (!proves(context, implier->facts, is_positive)) {
    if (expr_uses_any(room, implier->indices) || dividend->bounds.magnitude >= (double)FAR_LIMIT)
      return NULL;
    limit = expr_select(context, is_positive, limit,
                        expr_select(context, expr_at_most(context, zero, room),
                                    expr_integer(context, FAR_LIMIT), expr_integer(context, -FAR_LIMIT)));
  }
  return at_most_zero(implier, expr_subtract(context, expr_times(context, sign, dividend), limit));
}

// An index that stays below the divisor passes at most one multiple of it.
static Expr *by_remainder(Implier *implier, Term term, Expr *rest) {
  Context *context = implier->context;
  Expr *divisor = term.atom->operands[1], *offset = NULL;
  int64_t slope = 0;
  EACH (index, implier->indices) {
    if (!linear_in(context, term.atom->operands[0], *index, &slope, &offset) || (slope != 1 && slope != -1) ||
        expr_uses_any(offset, implier->indices) || !cannot_wrap(term.atom->operands[0]) ||
        divisor->free.count ||
        !proves(context, implier->facts, expr_at_most(context, (*index)->symbol->extent, divisor)))
      continue;
    Expr *near =
        expr_add(context, expr_times(context, slope, *index),
                 simplify(context, implier->facts, expr_binary(context, OP_MODULO, offset, divisor)));
    Expr *stays =
        slope > 0 ? expr_less(context, near, divisor) : expr_at_most(context, expr_integer(context, 0), near);
    return by_choice(implier, term, rest, stays, near,
                     expr_subtract(context, near, expr_times(context, slope, divisor)));
  }
  return NULL;
}

// `rest + term <= 0` without the term's atom, or NULL.
static Expr *without_atom(Implier *implier, Term term, Expr *rest) {
  Context *context = implier->context;
  Expr *const *operands = term.atom->operands;
  EACH (operand, expr_operands(term.atom))
    if ((*operand)->kind == KIND_FLOAT || (double)term.coefficient * (*operand)->bounds.magnitude >= 0x1p60 ||
        (double)term.coefficient * (*operand)->bounds.magnitude <= -0x1p60)
      return NULL;
  switch (term.atom->op) {
  case OP_ABS: return by_extreme(implier, term, rest, operands[0], expr_negate(context, operands[0]));
  case OP_MAX:
  case OP_MIN: return by_extreme(implier, term, rest, operands[0], operands[1]);
  case OP_SELECT: return by_choice(implier, term, rest, operands[0], operands[1], operands[2]);
  case OP_TO_INTEGER:
    return by_choice(implier, term, rest, operands[0], expr_integer(context, 1), expr_integer(context, 0));
  case OP_FLOOR_DIVIDE: return by_quotient(implier, term, rest);
  case OP_MODULO: return by_remainder(implier, term, rest);
  default: return NULL;
  }
}

// Such an atom is a key, as `End[r - 1] else 0` is. In cases, no search or hull would know it.
static bool is_loaded_along_index(const Implier *implier, Expr *atom) {
  return exprs_using(implier->context, nodes_of_op(implier->context, atom, OP_READ), implier->indices).count;
}

// NULL if no atom opens.
static Expr *opened_inequality(Implier *implier, Expr *excess) {
  Context *context = implier->context;
  EACH (term, linear_form(context, excess).terms) {
    if (expr_is_index(term->atom) || !moves_with_index(implier, term->atom) ||
        is_loaded_along_index(implier, term->atom) || implier->cases_left-- <= 0)
      continue;
    Expr *opened = without_atom(
        implier, *term, expr_subtract(context, excess, expr_times(context, term->coefficient, term->atom)));
    if (opened)
      return opened;
  }
  return NULL;
}

Expr *at_most_zero(Implier *implier, Expr *excess) {
  Expr *opened = opened_inequality(implier, excess);
  return opened ? opened : plain_inequality(implier->context, excess);
}

// Beside a side that cannot wrap, a huge value compares as a merely large one does.
static Expr *shown_in_integers(Implier *implier, Expr *comparison) {
  Context *context = implier->context;
  Expr *bounded = with_squares_bounded(implier, comparison), *sides[2];
  for (int side = 0; side < 2 && !bounded; side++) {
    sides[side] = comparison->operands[side];
    if (!cannot_wrap(sides[side]) && !expr_uses_any(sides[side], implier->indices) &&
        comparison->operands[!side]->bounds.magnitude < (double)FAR_LIMIT)
      sides[side] = expr_clamp(context, sides[side], expr_integer(context, -FAR_LIMIT),
                               expr_integer(context, FAR_LIMIT));
    if (!cannot_wrap(sides[side]))
      return comparison;
  }
  if (!bounded)
    bounded = opened_inequality(
        implier, expr_plus(context, expr_subtract(context, sides[0], sides[1]), comparison->op == OP_LESS));
  return bounded ? bounded : comparison;
}

// As two inequalities, if those open.
static Expr *shown_equality(Implier *implier, Expr *equality) {
  Context *context = implier->context;
  Expr *a = equality->operands[0], *b = equality->operands[1];
  if (a->kind == KIND_BOOL)
    return either_case(implier, a, shown(implier, b), shown(implier, expr_not(context, b)));
  Expr *both = expr_and(context, expr_at_most(context, a, b), expr_at_most(context, b, a)),
       *opened = shown(implier, both);
  return opened == both ? equality : opened;
}

// A choice between two tests of data leaves out nothing.
static Expr *shown_choice(Implier *implier, Expr *choice) {
  Expr *then = choice->operands[1], *otherwise = choice->operands[2];
  if (then->count && otherwise->count && !moves_with_index(implier, then) &&
      !moves_with_index(implier, otherwise))
    return choice;
  implier->cases_left--;
  then = shown(implier, then);
  return either_case(implier, choice->operands[0], then, shown(implier, otherwise));
}

static Expr *shown_negation(Implier *implier, Expr *negation) {
  Context *context = implier->context;
  Expr *e = negation->operands[0];
  if (e->op == OP_AND || e->op == OP_OR)
    return shown(implier, expr_binary(context, e->op == OP_AND ? OP_OR : OP_AND,
                                      expr_not(context, e->operands[0]), expr_not(context, e->operands[1])));
  // What has opened into integers alone has no NaN to heed.
  Expr *opened = shown(implier, e);
  EACH (node, expr_nodes(context, opened))
    if (opened == e || (*node)->kind == KIND_FLOAT)
      return negation;
  return shown(implier, expr_not(context, opened));
}

static Expr *shown(Implier *implier, Expr *e) {
  if (!moves_with_index(implier, e) || e->depth > DEEPEST || implier->cases_left <= 0)
    return e;
  Expr *first = NULL;
  switch (e->op) {
  case OP_AND:
  case OP_OR:
    first = shown(implier, e->operands[0]);
    return expr_binary(implier->context, e->op, first, shown(implier, e->operands[1]));
  case OP_NOT: return shown_negation(implier, e);
  case OP_SELECT: return shown_choice(implier, e);
  case OP_LESS:
  case OP_LESS_EQUAL:
    return (e->operands[0]->kind == KIND_INTEGER ? shown_in_integers : with_floats_bounded)(implier, e);
  case OP_EQUAL: return shown_equality(implier, e);
  case OP_NOT_EQUAL:
    first = expr_not(implier->context, e);
    return shown_equality(implier, first) == first
               ? e
               : shown(implier, expr_not(implier->context, shown_equality(implier, first)));
  default: return e;
  }
}

static int count_indices(const Implier *implier, const Expr *e) {
  return exprs_common(implier->context, implier->indices, e->free).count;
}

// The sides of a diamond each bound two indices at once. Two of them add up to a bound on one.
static Exprs corners_of(const Implier *implier, Exprs conjuncts) {
  Context *context = implier->context;
  Exprs excesses = {0}, corners = {0};
  EACH (conjunct, conjuncts)
    if ((*conjunct)->op == OP_LESS_EQUAL && (*conjunct)->operands[0]->kind == KIND_INTEGER &&
        count_indices(implier, *conjunct) > 1 && cannot_wrap((*conjunct)->operands[0]) &&
        cannot_wrap((*conjunct)->operands[1]))
      PUSH(context, excesses, expr_subtract(context, (*conjunct)->operands[0], (*conjunct)->operands[1]));
  for (int a = 0; a < excesses.count; a++)
    for (int b = 0; b < a; b++) {
      Expr *sum = expr_add(context, excesses.items[a], excesses.items[b]);
      if (count_indices(implier, sum) == 1)
        exprs_add_once(context, &corners, plain_inequality(context, sum));
    }
  return corners;
}

static bool holds_bound(Context *context, Exprs indices, Expr *e) {
  if (e->op == OP_AND || e->op == OP_OR)
    return holds_bound(context, indices, e->operands[0]) || holds_bound(context, indices, e->operands[1]);
  EACH (index, indices)
    if (bound_slope(context, e, *index))
      return true;
  return false;
}

Expr *with_bounds_shown(Context *context, const Facts *facts, Exprs indices, Expr *condition) {
  Exprs written = expr_conjuncts(context, condition), conjuncts = {0};
  EACH (conjunct, written) {
    Implier implier = {context, facts, indices, MOST_CASES};
    Expr *opened = shown(&implier, *conjunct);
    bool gains = opened != *conjunct && holds_bound(context, indices, opened);
    Exprs parts = expr_conjuncts(context, gains ? opened : *conjunct);
    exprs_add_all(context, &conjuncts, exprs_joined(context, corners_of(&implier, parts), parts));
  }
  return same_exprs(conjuncts, written) ? condition : expr_conjunction(context, conjuncts);
}
