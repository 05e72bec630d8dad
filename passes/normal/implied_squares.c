// The algebra has multiplied squares out, so each is completed again. No term of a sum of squares is more
// than the whole. Like a product of sizes, the square of a distance between indices is trusted not to wrap.
#include "passes/normal/implied.h"

#include <math.h>

enum { MOST_SQUARES = 4, LARGEST_WEIGHT = 1 << 16 };
// Squares around a centre that is nearer than this cannot add up to wrap.
#define NEAR_CENTRE ((int64_t)1 << 29)

// weight * root ** 2
typedef struct {
  double weight;
  Expr *root, *centre; // the root is a multiple of an index, and this
} Square;

// The sum of the squares, and rest / scale.
typedef struct {
  Square squares[MOST_SQUARES];
  int count;
  Expr *rest;
  int64_t scale;
} Completion;

static Expr *at_value(Context *context, Expr *e, Expr *index, int64_t value) {
  return expr_replace(context, e, index, expr_integer(context, value));
}

// NULL unless the divisor is a factor of every coefficient.
static Expr *divided(Context *context, Expr *e, int64_t divisor) {
  Linear form = linear_form(context, e), quotient = {.constant = form.constant / divisor};
  EACH (term, form.terms)
    PUSH(context, quotient.terms, (Term){term->coefficient / divisor, term->atom});
  EACH (term, form.terms)
    if (term->coefficient % divisor)
      return NULL;
  return form.constant % divisor ? NULL : linear_expr(context, quotient);
}

// a * x * x + b * x + c is a * (x + b / 2a) ** 2 + c - b * b / 4a.
static bool complete_square(Context *context, Completion *completion, Expr *index) {
  Expr *whole = completion->rest, *c = at_value(context, whole, index, 0);
  Expr *above = at_value(context, whole, index, 1), *below = at_value(context, whole, index, -1);
  Expr *a =
      divided(context, expr_subtract(context, expr_add(context, above, below), expr_times(context, 2, c)), 2);
  Expr *b = divided(context, expr_subtract(context, above, below), 2);
  if (!a || !b || a->op != OP_CONSTANT || a->integer <= 0 ||
      a->integer > LARGEST_WEIGHT / completion->scale || completion->count == MOST_SQUARES ||
      b->bounds.magnitude >= (double)FAR_LIMIT * 0x1p8 ||
      whole != expr_add(context,
                        expr_multiply(context, expr_add(context, expr_multiply(context, a, index), b), index),
                        c))
    return false;
  Expr *centre = divided(context, b, 2 * a->integer);
  int64_t step = centre ? 1 : 2 * a->integer, growth = centre ? 1 : 4 * a->integer;
  if (!centre && !b->counts)
    return false;
  Expr *excess = centre ? expr_multiply(context, a, expr_multiply(context, centre, centre))
                        : expr_multiply(context, b, b);
  completion->rest = expr_subtract(context, expr_times(context, growth, c), excess);
  completion->scale *= growth;
  completion->squares[completion->count++] =
      (Square){(centre ? (double)a->integer : 1) / (double)completion->scale,
               expr_add(context, expr_times(context, step, index), centre ? centre : b), centre ? centre : b};
  return true;
}

// The most that the root can be, where all the squares add up to at most `room`.
static Expr *radius_of(Context *context, const Square *square, Expr *room) {
  if (room->op == OP_CONSTANT)
    return expr_integer(context,
                        room->real < 0 ? -1 : (int64_t)(sqrt(room->real / square->weight) * (1 + 0x1p-48)));
  room = expr_binary(context, OP_MAX, expr_divide(context, room, expr_float(context, square->weight)),
                     expr_float(context, 0));
  return whole_limit(context, expr_unary(context, OP_SQRT, room));
}

static Expr *has_far_centre(Context *context, const Completion *completion) {
  Expr *is_far = expr_bool(context, false);
  for (const Square *square = completion->squares; square < completion->squares + completion->count; square++)
    if (!square->centre->counts)
      is_far = expr_or(
          context, is_far,
          expr_less(context, expr_integer(context, (int64_t)(NEAR_CENTRE / sqrt(fmax(square->weight, 1)))),
                    expr_unary(context, OP_ABS, square->centre)));
  return is_far;
}

Expr *with_squares_bounded(Implier *implier, Expr *comparison) {
  Context *context = implier->context;
  Expr *sum = comparison->operands[0], *limit = comparison->operands[1];
  if (expr_uses_any(limit, implier->indices) || expr_is_integer(sum, 0)) {
    sum = expr_subtract(context, sum, limit);
    limit = expr_integer(context, 0);
  }
  Completion completion = {.rest = sum, .scale = 1};
  EACH (index, implier->indices)
    if (expr_uses(completion.rest, *index) && !complete_square(context, &completion, *index))
      return NULL;
  // What is left beside the squares must not have wrapped them round.
  if (!completion.count || (sum != comparison->operands[0] && expr_holds(comparison, OP_READ)) ||
      (!completion.rest->counts && completion.rest->bounds.magnitude > 0x1p62))
    return NULL;
  Expr *room = expr_subtract(context, expr_widen(context, KIND_FLOAT, limit),
                             expr_float(context, comparison->op == OP_LESS));
  room = expr_subtract(context, room,
                       expr_divide(context, completion.rest, expr_float(context, (double)completion.scale)));
  Expr *is_far = has_far_centre(context, &completion), *bounds = expr_bool(context, true);
  for (const Square *square = completion.squares; square < completion.squares + completion.count; square++) {
    Expr *radius = expr_select(context, is_far, expr_integer(context, 512 * FAR_LIMIT),
                               radius_of(context, square, room));
    for (int sign = 1; sign >= -1; sign -= 2)
      bounds = expr_and(
          context, bounds,
          at_most_zero(implier, expr_subtract(context, expr_times(context, sign, square->root), radius)));
  }
  bool is_exact =
      completion.count == 1 && room->op == OP_CONSTANT && room->real < 0x1p40 && expr_is_false(is_far);
  return is_exact ? bounds : expr_and(context, bounds, comparison);
}
