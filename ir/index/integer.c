// Builders for the integer operations that ranges can decide: //, %, min, max and comparisons.
#include "ir/expr/private.h"

// dividend = divisor * quotient + rest, as whole numbers.
typedef struct {
  Sum quotient, rest;
} Split;

static Effort effort_for(const Facts *facts) {
  return facts ? EFFORT_PROOF : EFFORT_BUILDER;
}

static void split_by_constant(const Sum *dividend, int64_t divisor, Split *split) {
  sum_start(&split->quotient, floor_divide(dividend->constant, divisor));
  sum_start(&split->rest, floor_modulo(dividend->constant, divisor));
  for (int i = 0; i < dividend->count; i++) {
    Term term = dividend->terms[i];
    if (term.coefficient % divisor == 0)
      sum_add_term(&split->quotient, term.coefficient / divisor, term.atom);
    else
      sum_add_term(&split->rest, term.coefficient, term.atom);
  }
}

// Whether all values of the sum have one quotient, which is then moved from the rest to the quotient.
static bool settle_rest(Context *context, const Facts *facts, Split *split, int64_t divisor) {
  SumBounds span = sum_span(context, facts, &split->rest);
  if (span.low < INT64_MIN / 2 || span.high > INT64_MAX / 2)
    return false;
  int64_t periods = floor_divide((int64_t)span.low, divisor);
  if (periods != floor_divide((int64_t)span.high, divisor))
    return false;
  sum_add_term(&split->quotient, periods, NULL);
  sum_add_term(&split->rest, -periods * divisor, NULL);
  return true;
}

// With 0 <= b < f, (f * a + b) // (f * c) is a // c. Returns NULL if there is no such factor f.
static Expr *divide_by_factors(Context *context, const Facts *facts, Op op, const Sum *dividend,
                               int64_t divisor) {
  for (int i = 0; i < dividend->count; i++) {
    int64_t factor = divisor, least = common_divisor(dividend->terms[i].coefficient, 0);
    for (int k = 0; k < dividend->count; k++) {
      if (common_divisor(dividend->terms[k].coefficient, 0) >= least)
        factor = common_divisor(factor, dividend->terms[k].coefficient);
    }
    if (factor == 1)
      continue;
    Split split;
    split_by_constant(dividend, factor, &split);
    if (!settle_rest(context, facts, &split, factor))
      continue;
    Expr *high = expr_integer(context, divisor / factor);
    high = integer_divide(context, facts, op, sum_expr(context, &split.quotient), high);
    return op == OP_MODULO ? integer_add(context, sum_expr(context, &split.rest), factor, high) : high;
  }
  return NULL;
}

// Sets aside the terms that the facts, not their coefficients, make multiples of the divisor.
static Expr *divide_known_multiples(Context *context, const Facts *facts, Op op, const Sum *dividend,
                                    Expr *b) {
  Split split;
  Sum multiples;
  sum_start(&multiples, 0);
  sum_start(&split.quotient, 0);
  sum_start(&split.rest, dividend->constant);
  for (int i = 0; i < dividend->count; i++) {
    Term term = dividend->terms[i];
    bool divides = (Wide)term.coefficient * bounds_of(context, facts, term.atom).multiple % b->integer == 0;
    sum_add_term(divides ? &multiples : &split.rest, term.coefficient, term.atom);
  }
  if (!multiples.count)
    return NULL;
  if (op == OP_MODULO)
    return integer_divide(context, facts, op, sum_expr(context, &split.rest), b);
  if ((!split.rest.count && !split.rest.constant) || !settle_rest(context, facts, &split, b->integer))
    return NULL;
  Expr *whole = integer_divide(context, facts, op, sum_expr(context, &multiples), b);
  return integer_add(context, whole, 1, sum_expr(context, &split.quotient));
}

// (x // a + k) // c is (x + k * a) // (a * c), and (x % (m * c)) % c is x % c.
static Expr *divide_nested(Context *context, const Facts *facts, Op op, const Sum *dividend,
                           int64_t divisor) {
  if (dividend->count != 1 || dividend->terms[0].coefficient != 1 || dividend->terms[0].atom->op != op)
    return NULL;
  Expr *x = dividend->terms[0].atom->operands[0], *inner = dividend->terms[0].atom->operands[1];
  if (inner->op != OP_CONSTANT || inner->integer <= 0 || inner->integer > INT32_MAX || divisor > INT32_MAX)
    return NULL;
  if (op == OP_MODULO && inner->integer % divisor != 0)
    return NULL;
  x = integer_add(context, x, op == OP_MODULO ? 1 : inner->integer,
                  expr_integer(context, dividend->constant));
  if (dividend->constant && may_wrap(bounds_of(context, facts, x)))
    return NULL;
  return integer_divide(context, facts, op, x,
                        expr_integer(context, op == OP_MODULO ? divisor : divisor * inner->integer));
}

static Expr *divide_by_constant(Context *context, const Facts *facts, Op op, const Sum *dividend, Expr *b) {
  Split split;
  split_by_constant(dividend, b->integer, &split);
  if (settle_rest(context, facts, &split, b->integer))
    return sum_expr(context, op == OP_MODULO ? &split.rest : &split.quotient);
  Expr *rest = sum_expr(context, &split.rest);
  if (may_wrap(bounds_of(context, facts, rest)))
    return NULL;
  Expr *part = divide_by_factors(context, facts, op, &split.rest, b->integer);
  part = part ? part : divide_known_multiples(context, facts, op, &split.rest, b);
  part = part ? part : divide_nested(context, facts, op, &split.rest, b->integer);
  part = part ? part : intern_binary(context, op, KIND_INTEGER, rest, b);
  return op == OP_MODULO ? part : integer_add(context, part, 1, sum_expr(context, &split.quotient));
}

// One round of long division, by the divisor's last term.
static void split_by_sum(Context *context, const Sum *dividend, const Sum *divisor, Split *split) {
  Term leading = divisor->terms[divisor->count - 1];
  sum_start(&split->quotient, 0);
  split->rest = *dividend;
  for (int i = 0; i < dividend->count; i++) {
    Term term = dividend->terms[i];
    Expr *atom;
    if (floor_modulo(term.coefficient, leading.coefficient) != 0 ||
        !atom_divide(context, term.atom, leading.atom, &atom))
      continue;
    int64_t coefficient = floor_divide(term.coefficient, leading.coefficient);
    sum_add_term(&split->quotient, coefficient, atom);
    sum_add_product(context, &split->rest, (Term){floor_divide(coefficient, -1), atom}, divisor);
  }
}

static bool is_remainder(Context *context, const Facts *facts, Expr *a, Expr *b) {
  return proves_gap(context, facts, expr_integer(context, 0), 0, a, effort_for(facts)) &&
         proves_gap(context, facts, a, 1, b, effort_for(facts));
}

static Expr *divide_by_symbols(Context *context, const Facts *facts, Op op, const Sum *dividend, Expr *a,
                               Expr *b) {
  if (is_remainder(context, facts, a, b))
    return op == OP_MODULO ? a : expr_integer(context, 0);
  Sum divisor;
  sum_start(&divisor, 0);
  sum_add(&divisor, 1, b);
  Split split;
  split_by_sum(context, dividend, &divisor, &split);
  if ((!split.quotient.count && !split.quotient.constant) || split.rest.too_large || split.rest.wrapped)
    return NULL;
  Expr *quotient = sum_expr(context, &split.quotient), *rest = sum_expr(context, &split.rest);
  if (may_wrap(bounds_of(context, facts, rest)))
    return NULL;
  if (is_remainder(context, facts, rest, b))
    return op == OP_MODULO ? rest : quotient;
  if (expr_is_integer(rest, 0) && op == OP_MODULO)
    return rest;
  // Dividing by 0 gives 0, which the quotient is not.
  if (divisor.count > 1 || divisor.constant || (op != OP_MODULO && !proves_positive(context, facts, b, a)))
    return NULL;
  Expr *part = integer_divide(context, facts, op, rest, b);
  return op == OP_MODULO ? part : integer_add(context, quotient, 1, part);
}

static Expr *reduce_division(Context *context, const Facts *facts, Op op, Expr *a, Expr *b) {
  if (a->depth > MAX_REASONING_DEPTH || may_wrap(bounds_of(context, facts, a)) ||
      may_wrap(bounds_of(context, facts, b)))
    return NULL;
  Sum dividend;
  sum_start(&dividend, 0);
  sum_add(&dividend, 1, a);
  if (b->op != OP_CONSTANT)
    return divide_by_symbols(context, facts, op, &dividend, a, b);
  return b->integer > 0 && b->integer <= SIZE_LIMIT ? divide_by_constant(context, facts, op, &dividend, b)
                                                    : NULL;
}

Expr *integer_divide(Context *context, const Facts *facts, Op op, Expr *a, Expr *b) {
  if (a->op == OP_CONSTANT && b->op == OP_CONSTANT)
    return expr_binary(context, op, a, b);
  if (expr_is_integer(a, 0))
    return a;
  if (b->op == OP_CONSTANT && b->integer >= -1 && b->integer <= 1)
    return op == OP_MODULO ? expr_integer(context, 0) : integer_multiply(context, a, b);
  // A node that exists has been through here.
  Expr *e = facts ? NULL : find_binary(context, op, KIND_INTEGER, a, b);
  e = e ? e : reduce_division(context, facts, op, a, b);
  return e ? e : intern_binary(context, op, KIND_INTEGER, a, b);
}

Expr *integer_extreme(Context *context, const Facts *facts, Op op, Expr *a, Expr *b) {
  Expr *e = facts ? NULL : find_binary(context, op, KIND_INTEGER, a, b);
  if (e)
    return e;
  if (proves_gap(context, facts, a, 0, b, effort_for(facts)))
    return op == OP_MIN ? a : b;
  if (proves_gap(context, facts, b, 0, a, effort_for(facts)))
    return op == OP_MIN ? b : a;
  return intern_binary(context, op, KIND_INTEGER, a, b);
}

static bool differ_in_remainder(Context *context, const Facts *facts, Expr *a, Expr *b) {
  Sum sum;
  sum_start(&sum, 0);
  sum_add_exact(context, facts, &sum, 1, a);
  sum_add_exact(context, facts, &sum, -1, b);
  return sum.constant % sum_span(context, facts, &sum).step != 0;
}

static Expr *decide_equality(Context *context, const Facts *facts, Op op, Expr *a, Expr *b) {
  Effort effort = effort_for(facts);
  if (proves_gap(context, facts, a, 1, b, effort) || proves_gap(context, facts, b, 1, a, effort) ||
      differ_in_remainder(context, facts, a, b))
    return expr_bool(context, op == OP_NOT_EQUAL);
  if (a == b ||
      (facts && proves_gap(context, facts, a, 0, b, effort) && proves_gap(context, facts, b, 0, a, effort)))
    return expr_bool(context, op == OP_EQUAL);
  return NULL;
}

static Expr *decide_order(Context *context, const Facts *facts, Op op, Expr *a, Expr *b) {
  if (proves_gap(context, facts, a, op == OP_LESS, b, effort_for(facts)))
    return expr_bool(context, true);
  return proves_gap(context, facts, b, op != OP_LESS, a, effort_for(facts)) ? expr_bool(context, false)
                                                                            : NULL;
}

Expr *integer_compare(Context *context, const Facts *facts, Op op, Expr *a, Expr *b) {
  Expr *e = facts ? NULL : find_binary(context, op, KIND_BOOL, a, b);
  if (!e)
    e = op_info(op)->commutes ? decide_equality(context, facts, op, a, b)
                              : decide_order(context, facts, op, a, b);
  return e ? e : intern_binary(context, op, KIND_BOOL, a, b);
}
