// Finds shifts that cancel: exp(x - m) / sum exp(x - m) is the same for every m, so m needs no slope.
//
// Let each element of the tensor grow by its own amount t. Each later value is followed as one that stays,
// grows by rate * t, or is multiplied by exp(rate * t); anything else ends the search.
#include "passes/gradient/private.h"

#include <math.h>

typedef enum { STAYS, SHIFTS, SCALES, UNKNOWN } Change;

typedef struct {
  Change change;
  double rate;
  Expr *amount; // t, as a read of the tensor, times any factor of the rate that is not a constant
} Response;

typedef struct {
  Gradient *gradient;
  Table of_tensors, of_nodes;
} ResponseSearch;

static const Response unknown = {UNKNOWN, 0, NULL};

static Response at_rate(Response response, double factor) {
  response.rate *= factor;
  return response;
}

static Response converted(Response response, Change from, Change to, double factor) {
  return response.change == from && isfinite(factor) ? (Response){to, response.rate * factor, response.amount}
                                                     : unknown;
}

static bool rates_match(double a, double b) {
  return fabs(a - b) <= 1e-12 * fabs(a);
}

// Where the rates add: shifts under +, scales under *.
static Response combined(Response a, Response b, Change change) {
  if (a.change == STAYS || b.change == STAYS)
    return converted(a.change == STAYS ? b : a, change, change, 1);
  if (a.change != change || b.change != change || a.amount != b.amount)
    return unknown;
  return rates_match(a.rate, -b.rate) ? (Response){0} : (Response){change, a.rate + b.rate, a.amount};
}

// 0 is as good as scaled, and an infinity as good as shifted.
static bool absorbs(const Expr *e, Change change) {
  return e->op == OP_CONSTANT && e->kind == KIND_FLOAT && (change == SCALES ? e->real == 0 : isinf(e->real));
}

// Where both must change alike.
static Response shared(Expr *const *operands, Response a, Response b) {
  if (absorbs(operands[0], b.change) || absorbs(operands[1], a.change))
    return a.change == STAYS ? b : a;
  return a.change == b.change && a.amount == b.amount && rates_match(a.rate, b.rate) ? a : unknown;
}

// A branch that stays is one that shifts by 0.
static Response selected(Context *context, const Expr *e, Response a, Response b) {
  Response both = shared(e->operands + 1, a, b), moving = a.change == STAYS ? b : a;
  if (both.change != UNKNOWN || moving.change != SHIFTS || (a.change != STAYS && b.change != STAYS))
    return both;
  moving.amount = sum_select(context, e->operands[0], a.amount, b.amount);
  return moving;
}

static Response shift_times(Context *context, Response shift, Expr *factor, Op op) {
  if (factor->op == OP_CONSTANT)
    return converted(shift, SHIFTS, SHIFTS, op == OP_DIVIDE ? 1 / factor->real : factor->real);
  shift.amount = expr_binary(context, op, shift.amount, factor);
  return shift;
}

static Response product_response(Context *context, const Expr *e, Response a, Response b) {
  if (a.change == SHIFTS && b.change == STAYS)
    return shift_times(context, a, e->operands[1], e->op);
  if (a.change == STAYS && b.change == SHIFTS && e->op == OP_MULTIPLY)
    return shift_times(context, b, e->operands[0], e->op);
  return combined(a, at_rate(b, e->op == OP_DIVIDE ? -1 : 1), SCALES);
}

static Response reduction_response(const Expr *e, Response term, Response condition) {
  if (condition.change != STAYS || expr_uses_any(term.amount, reduce_indices(e)))
    return unknown;
  switch (e->reducer) {
  case REDUCE_SUM: return converted(term, SCALES, SCALES, 1);
  case REDUCE_LOGSUMEXP: return converted(term, SHIFTS, SHIFTS, 1);
  case REDUCE_MEAN:
  case REDUCE_MAX:
  case REDUCE_MIN: return term;
  default: return unknown;
  }
}

// At least one operand changes, and none in an unknown way.
static Response operation_response(Context *context, const Expr *e, const Response *of) {
  Response a = of[0], b = of[1];
  switch (e->op) {
  case OP_ADD:
  case OP_SUBTRACT:
    if (a.change == SCALES || b.change == SCALES)
      return shared(e->operands, a, b);
    return combined(a, at_rate(b, e->op == OP_ADD ? 1 : -1), SHIFTS);
  case OP_NEGATE: return at_rate(a, a.change == SHIFTS ? -1 : 1);
  case OP_MULTIPLY:
  case OP_DIVIDE: return product_response(context, e, a, b);
  case OP_POWER:
    return e->operands[1]->op == OP_CONSTANT ? converted(a, SCALES, SCALES, e->operands[1]->real) : unknown;
  case OP_SQRT: return converted(a, SCALES, SCALES, 0.5);
  case OP_RSQRT: return converted(a, SCALES, SCALES, -0.5);
  case OP_EXP: return converted(a, SHIFTS, SCALES, 1);
  case OP_EXP2: return converted(a, SHIFTS, SCALES, log(2));
  case OP_LOG: return converted(a, SCALES, SHIFTS, 1);
  case OP_LOG2: return converted(a, SCALES, SHIFTS, 1 / log(2));
  case OP_CAST: return e->kind == KIND_FLOAT ? a : unknown;
  case OP_MAX:
  case OP_MIN: return shared(e->operands, a, b);
  case OP_LESS:
  case OP_LESS_EQUAL:
  case OP_EQUAL:
  case OP_NOT_EQUAL: return shared(e->operands, a, b).change == UNKNOWN ? unknown : (Response){0};
  case OP_SELECT: return a.change == STAYS ? selected(context, e, b, of[2]) : unknown;
  case OP_IS_NAN:
  case OP_IS_INF: return (Response){0};
  case OP_REDUCE: return reduction_response(e, a, b);
  default: return unknown;
  }
}

static Response response_of(ResponseSearch *search, Expr *e) {
  Context *context = search->gradient->context;
  Response *response = table_get(&search->of_nodes, e);
  if (response)
    return *response;
  Response of[3] = {0};
  Change most = STAYS;
  for (int i = 0; i < e->count; i++) {
    Response operand = response_of(search, e->operands[i]);
    most = (Change)larger(most, operand.change);
    if (i < COUNT_OF(of))
      of[i] = operand;
  }
  response = TABLE_RECORD(context, &search->of_nodes, e, Response);
  const Response *whole = e->op == OP_READ ? table_get(&search->of_tensors, e->tensor) : NULL;
  if (most != STAYS) {
    *response = most == UNKNOWN ? unknown : operation_response(context, e, of);
  } else if (whole) {
    const Definition *definition = table_get(&search->gradient->definitions, e->tensor);
    *response = *whole;
    response->amount = expr_substitute(context, whole->amount, definition->indices, expr_operands(e));
  }
  return *response;
}

bool shift_cancels(Gradient *gradient, int position, const Table *last_needed) {
  Context *context = gradient->context;
  Definitions definitions = gradient->program->definitions;
  ResponseSearch search = {.gradient = gradient};
  for (int at = position, last = position; at <= last; at++) {
    const Definition *definition = definitions.items[at];
    const int *last_reader = table_get(last_needed, definition->tensor);
    if (!last_reader)
      continue;
    Response response = at == position ? (Response){SHIFTS, 1, definition_read(context, definition)}
                                       : response_of(&search, definition->value);
    if (response.change == STAYS)
      continue;
    if (response.change == UNKNOWN || definition->step || *last_reader == definitions.count)
      return false;
    *TABLE_RECORD(context, &search.of_tensors, definition->tensor, Response) = response;
    last = (int)larger(last, *last_reader);
  }
  return true;
}
