// What rounding takes from a logarithm that is added to a huge value. See node.h.
#include "ir/eval/node.h"

#include <math.h>

// Whether the operand is a scaled addend of the node, or may be chosen as its value.
static bool passes_on(const Evaluator *evaluator, const Expr *e, int operand) {
  switch (e->op) {
  case OP_ADD:
  case OP_SUBTRACT:
  case OP_MAX:
  case OP_MIN:
  case OP_NEGATE: return true;
  case OP_REDUCE: return operand == 0 && (e->reducer == REDUCE_MAX || e->reducer == REDUCE_MIN);
  case OP_SELECT: return operand > 0;
  case OP_CAST: return e->type == evaluator->program->float_type;
  case OP_MULTIPLY: return !e->operands[1 - operand]->free.count;
  case OP_DIVIDE: return operand == 0 && !e->operands[1]->free.count;
  default: return false;
  }
}

static bool is_sum(const Node *node) {
  return node->op == OP_ADD || node->op == OP_SUBTRACT;
}

static bool adds_logarithm(const Node *node) {
  return is_sum(node) && (node->operands[0]->is_logarithm || node->operands[1]->is_logarithm);
}

// Marks the differences that an exponent starts with: s - m in exp((s - m) - g).
static void mark_shifts(Node *node) {
  for (; node->op == OP_SUBTRACT; node = node->operands[0]) {
    const Expr *shift = node->operands[1]->e;
    node->may_meet_itself |= shift->op == OP_READ && shift->free.count < node->e->free.count;
  }
}

// A maximum that was saved for a gradient has been rounded, and the score that it came from has not. Where
// the last bit is large, their difference would leave the largest weight 0 or infinite.
double exponent_difference(const Evaluator *evaluator, double a, double b) {
  enum { LEAST_LARGE = 1 << 20 };
  Value rounded = store_as(evaluator, evaluator->program->float_type, KIND_FLOAT, (Value){.real = a});
  return fabs(a) >= LEAST_LARGE && isfinite(b) && rounded.real == b ? 0 : a - b;
}

void classify_node(const Evaluator *evaluator, Node *node) {
  const Expr *e = node->e;
  if (e->kind != KIND_FLOAT)
    return;
  if (e->op == OP_READ) {
    node->is_logarithm = node->storage->is_logarithm;
    node->has_rest = node->storage->rests != NULL;
    return;
  }
  bool is_logsumexp = e->op == OP_REDUCE && e->reducer == REDUCE_LOGSUMEXP;
  if (is_logsumexp || e->op == OP_EXP)
    mark_shifts(node->operands[0]);
  node->is_logarithm = e->op == OP_LOG || e->op == OP_LOG2 || e->op == OP_LOG1P;
  node->has_rest = is_logsumexp || adds_logarithm(node);
  for (int i = 0; i < e->count; i++) {
    if (!passes_on(evaluator, e, i))
      continue;
    node->is_logarithm |= !is_sum(node) && node->operands[i]->is_logarithm;
    node->has_rest |= node->operands[i]->has_rest;
  }
}

double add_with_rest(double a, double b, double *rest) {
  double sum = a + b;
  *rest = !isfinite(sum) ? 0 : fabs(a) >= fabs(b) ? a - sum + b : b - sum + a;
  return sum;
}

double rest_of_rounding(double exact, double rounded) {
  return isfinite(rounded) ? exact - rounded : 0;
}

double rest_of_extreme(Op op, double a, double a_rest, double b, double b_rest) {
  bool a_is_larger = a == b ? a_rest > b_rest : a > b;
  return a_is_larger == (op == OP_MAX) ? a_rest : b_rest;
}

// The rest of the result, before it is joined with the value.
static double rest_from_operands(const Node *node, double value) {
  const Node *a = node->operands[0], *b = node->operands[node->e->count - 1];
  double sign = node->op == OP_SUBTRACT ? -1 : 1, lost = 0;
  switch (node->op) {
  case OP_NEGATE: return -a->rest;
  case OP_SELECT: return node->operands[a->value.integer ? 1 : 2]->rest;
  case OP_MAX:
  case OP_MIN: return rest_of_extreme(node->op, a->value.real, a->rest, b->value.real, b->rest);
  case OP_CAST: return a->rest + rest_of_rounding(a->value.real, value);
  case OP_MULTIPLY: return a->rest * b->value.real + a->value.real * b->rest;
  case OP_DIVIDE: return a->rest / b->value.real;
  default:
    if (adds_logarithm(node))
      add_with_rest(a->value.real, sign * b->value.real, &lost);
    return lost + a->rest + sign * b->rest;
  }
}

double settle_rest(Node *node, double value) {
  double rest = rest_from_operands(node, value);
  node->rest = isfinite(value) && isfinite(rest) ? rest : 0;
  // What a cast or a store has rounded stays so for all readers but a sum.
  return is_sum(node) && node->rest != 0 ? add_with_rest(value, node->rest, &node->rest) : value;
}
