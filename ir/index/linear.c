// The normal form of integer sums. It is exact modulo 2^64, so it needs no facts.
//
// A sum is a chain that leans left, ((t1 + t2) + t3) + constant. A term is an atom, or atom * constant. A
// product of atoms leans left too, with its factors by rising id.
#include "ir/expr/private.h"

static bool is_product(const Expr *e) {
  return e->op == OP_MULTIPLY && !e->is_atom && e->operands[1]->op != OP_CONSTANT;
}

static Expr *link(Context *context, Op op, Expr *a, Expr *b) {
  Expr *operands[] = {a, b};
  return intern(context, &(Expr){.op = op, .kind = KIND_INTEGER, .count = 2, .operands = operands});
}

static Expr *link_as_atom(Context *context, Op op, Expr *a, Expr *b) {
  Expr *operands[] = {a->id < b->id ? a : b, a->id < b->id ? b : a};
  return intern(context,
                &(Expr){.op = op, .kind = KIND_INTEGER, .count = 2, .operands = operands, .is_atom = true});
}

static int64_t times(Sum *sum, int64_t a, int64_t b) {
  int64_t product;
  sum->wrapped |= __builtin_mul_overflow(a, b, &product);
  return product;
}

void sum_start(Sum *sum, int64_t constant) {
  sum->count = 0;
  sum->too_large = sum->wrapped = false;
  sum->constant = constant;
}

static void remove_term(Sum *sum, int at) {
  sum->count--;
  for (int i = at; i < sum->count; i++)
    sum->terms[i] = sum->terms[i + 1];
}

void sum_add_term(Sum *sum, int64_t coefficient, Expr *atom) {
  if (!atom || !coefficient) {
    sum->wrapped |= __builtin_add_overflow(sum->constant, coefficient, &sum->constant);
    return;
  }
  int at = sum->count;
  while (at > 0 && sum->terms[at - 1].atom->id > atom->id)
    at--;
  if (at > 0 && sum->terms[at - 1].atom == atom) {
    int64_t *total = &sum->terms[at - 1].coefficient;
    sum->wrapped |= __builtin_add_overflow(*total, coefficient, total);
    if (!*total)
      remove_term(sum, at - 1);
    return;
  }
  if (sum->count == MAX_TERMS) {
    sum->too_large = true;
    return;
  }
  for (int i = sum->count++; i > at; i--)
    sum->terms[i] = sum->terms[i - 1];
  sum->terms[at] = (Term){coefficient, atom};
}

void sum_add(Sum *sum, int64_t coefficient, Expr *e) {
  if (e->op == OP_CONSTANT) {
    sum_add_term(sum, times(sum, coefficient, e->integer), NULL);
  } else if (e->op == OP_ADD && !e->is_atom) {
    sum_add(sum, coefficient, e->operands[0]);
    sum_add(sum, coefficient, e->operands[1]);
  } else if (e->op == OP_MULTIPLY && !e->is_atom && e->operands[1]->op == OP_CONSTANT) {
    sum_add_term(sum, times(sum, coefficient, e->operands[1]->integer), e->operands[0]);
  } else {
    sum_add_term(sum, coefficient, e);
  }
}

void sum_add_exact(Context *context, const Facts *facts, Sum *sum, int64_t coefficient, Expr *e) {
  if (e->op != OP_CONSTANT && may_wrap(e->bounds) && may_wrap(bounds_of(context, facts, e)))
    sum_add_term(sum, coefficient, e);
  else
    sum_add(sum, coefficient, e);
}

int atom_factors(Expr *atom, Expr **factors) {
  if (!atom)
    return 0;
  int count = is_product(atom) ? atom_factors(atom->operands[0], factors) : 0;
  factors[count] = is_product(atom) ? atom->operands[1] : atom;
  return count + 1;
}

static Expr *append_factor(Context *context, Expr *product, Expr *factor) {
  return product ? link(context, OP_MULTIPLY, product, factor) : factor;
}

static Expr *atom_multiply(Context *context, Sum *sum, Expr *a, Expr *b) {
  if (!a || !b)
    return a ? a : b;
  Expr *left[MAX_FACTORS], *right[MAX_FACTORS], *product = NULL;
  int left_count = atom_factors(a, left), right_count = atom_factors(b, right);
  if (left_count + right_count > MAX_FACTORS) {
    sum->too_large = true;
    return a;
  }
  for (int i = 0, j = 0; i < left_count || j < right_count;) {
    bool from_left = j == right_count || (i < left_count && left[i]->id <= right[j]->id);
    product = append_factor(context, product, from_left ? left[i++] : right[j++]);
  }
  return product;
}

bool atom_divide(Context *context, Expr *atom, Expr *divisor, Expr **quotient) {
  Expr *factors[MAX_FACTORS], *wanted[MAX_FACTORS];
  int count = atom_factors(atom, factors), wanted_count = atom_factors(divisor, wanted), found = 0, kept = 0;
  for (int i = 0; i < count; i++) {
    if (found < wanted_count && factors[i] == wanted[found])
      found++;
    else
      factors[kept++] = factors[i];
  }
  if (found < wanted_count)
    return false;
  *quotient = NULL;
  for (int i = 0; i < kept; i++)
    *quotient = append_factor(context, *quotient, factors[i]);
  return true;
}

void sum_add_product(Context *context, Sum *sum, Term factor, const Sum *other) {
  sum->too_large |= other->too_large;
  sum->wrapped |= other->wrapped;
  for (int i = 0; i < other->count && factor.coefficient && !sum->too_large; i++) {
    Expr *atom = atom_multiply(context, sum, factor.atom, other->terms[i].atom);
    sum_add_term(sum, times(sum, factor.coefficient, other->terms[i].coefficient), atom);
  }
  sum_add_term(sum, times(sum, factor.coefficient, other->constant), factor.atom);
}

Expr *sum_expr(Context *context, const Sum *sum) {
  Expr *e = NULL;
  for (int i = 0; i < sum->count; i++) {
    Expr *term = sum->terms[i].atom;
    if (sum->terms[i].coefficient != 1)
      term = link(context, OP_MULTIPLY, term, expr_integer(context, sum->terms[i].coefficient));
    e = e ? link(context, OP_ADD, e, term) : term;
  }
  if (e && !sum->constant)
    return e;
  Expr *constant = expr_integer(context, sum->constant);
  return e ? link(context, OP_ADD, e, constant) : constant;
}

static bool has_term(const Sum *sum, Term term) {
  for (int i = 0; i < sum->count; i++) {
    if (sum->terms[i].atom == term.atom)
      return sum->terms[i].coefficient == term.coefficient;
  }
  return false;
}

// Turns k * b * (a // b) + k * (a % b) into k * a, for the term `remainder`.
static bool join_remainder(Context *context, Sum *sum, Term remainder) {
  Expr *a = remainder.atom->operands[0], *b = remainder.atom->operands[1];
  Sum divisor, whole;
  sum_start(&divisor, 0);
  sum_add(&divisor, 1, b);
  Expr *quotient = integer_divide(context, NULL, OP_FLOOR_DIVIDE, a, b);
  if (quotient->op != OP_FLOOR_DIVIDE || divisor.count + (divisor.constant != 0) != 1)
    return false;
  sum_start(&whole, 0);
  sum_add_product(context, &whole, (Term){remainder.coefficient, quotient}, &divisor);
  if (whole.too_large || whole.count != 1 || !has_term(sum, whole.terms[0]) ||
      !proves_positive(context, NULL, b, a))
    return false;
  Sum joined = *sum, parts = whole;
  sum_add_term(&parts, remainder.coefficient, remainder.atom);
  sum_add_product(context, &joined, (Term){-1, NULL}, &parts);
  sum_add(&joined, remainder.coefficient, a);
  if (!joined.too_large)
    *sum = joined;
  return !joined.too_large;
}

static bool has_quotient(const Sum *sum) {
  for (int i = 0; i < sum->count; i++) {
    Expr *factors[MAX_FACTORS];
    for (int k = atom_factors(sum->terms[i].atom, factors); k-- > 0;) {
      if (factors[k]->op == OP_FLOOR_DIVIDE)
        return true;
    }
  }
  return false;
}

// Splitting an index into digits and putting them together again gives the index.
static Expr *finish_sum(Context *context, Sum *sum) {
  for (int i = 0; i < sum->count; i++) {
    const Expr *atom = sum->terms[i].atom;
    if (atom->op == OP_MODULO && atom->depth < MAX_REASONING_DEPTH && has_quotient(sum) &&
        join_remainder(context, sum, sum->terms[i]))
      i = -1;
  }
  return sum_expr(context, sum);
}

Expr *integer_add(Context *context, Expr *a, int64_t coefficient, Expr *b) {
  if (expr_is_integer(b, 0))
    return a;
  Sum sum;
  sum_start(&sum, 0);
  sum_add(&sum, 1, a);
  sum_add(&sum, coefficient, b);
  if (sum.too_large)
    return link_as_atom(context, OP_ADD, a, integer_multiply(context, b, expr_integer(context, coefficient)));
  return finish_sum(context, &sum);
}

Expr *integer_multiply(Context *context, Expr *a, Expr *b) {
  if (expr_is_integer(a, 1) || expr_is_integer(b, 1))
    return expr_is_integer(a, 1) ? b : a;
  Sum left, right, product;
  sum_start(&left, 0);
  sum_start(&right, 0);
  sum_start(&product, 0);
  sum_add(&left, 1, a);
  sum_add(&right, 1, b);
  product.too_large = left.count * right.count > MAX_TERMS;
  for (int i = 0; i < left.count; i++)
    sum_add_product(context, &product, left.terms[i], &right);
  sum_add_product(context, &product, (Term){left.constant, NULL}, &right);
  return product.too_large ? link_as_atom(context, OP_MULTIPLY, a, b) : finish_sum(context, &product);
}

Linear linear_form(Context *context, Expr *integer) {
  Sum sum;
  sum_start(&sum, 0);
  sum_add(&sum, 1, expr_widen(context, KIND_INTEGER, integer));
  Linear form = {.constant = sum.constant};
  for (int i = 0; i < sum.count; i++)
    PUSH(context, form.terms, sum.terms[i]);
  return form;
}

Expr *linear_expr(Context *context, Linear form) {
  Sum sum;
  sum_start(&sum, form.constant);
  EACH (term, form.terms)
    sum_add(&sum, term->coefficient, term->atom);
  if (!sum.too_large)
    return finish_sum(context, &sum);
  Expr *e = expr_integer(context, form.constant);
  EACH (term, form.terms)
    e = integer_add(context, e, term->coefficient, term->atom);
  return e;
}

bool linear_in(Context *context, Expr *e, Expr *index, int64_t *coefficient, Expr **rest) {
  if (e->kind != KIND_INTEGER)
    return false;
  Sum sum;
  sum_start(&sum, 0);
  sum_add(&sum, 1, e);
  int64_t found = 0;
  for (int i = sum.count; i-- > 0;) {
    if (sum.terms[i].atom == index) {
      found = sum.terms[i].coefficient;
      remove_term(&sum, i);
    } else if (expr_uses(sum.terms[i].atom, index)) {
      return false;
    }
  }
  *coefficient = found;
  *rest = found ? sum_expr(context, &sum) : e;
  return true;
}

int64_t coefficient_of(Context *context, Expr *e, Expr *index) {
  int64_t coefficient = 0;
  return linear_in(context, e, index, &coefficient, &(Expr *){NULL}) ? coefficient : 0;
}

bool bounds_index(Context *context, Expr *comparison, Expr *index, int64_t *coefficient, Expr **rest) {
  if ((comparison->op != OP_LESS && comparison->op != OP_LESS_EQUAL) ||
      comparison->operands[0]->kind != KIND_INTEGER)
    return false;
  Expr *room = expr_subtract(context, comparison->operands[1], comparison->operands[0]);
  room = expr_subtract(context, room, expr_integer(context, comparison->op == OP_LESS));
  return linear_in(context, room, index, coefficient, rest) && *coefficient != 0;
}

int64_t bound_slope(Context *context, Expr *comparison, Expr *index) {
  int64_t slope = 0;
  return bounds_index(context, comparison, index, &slope, &(Expr *){NULL}) ? slope : 0;
}
