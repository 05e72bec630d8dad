// Where all terms are -inf, so is their logsumexp l, and their weights exp(s - l) would be NaN. Such a row
// passes no slope, so its l is taken as 0. That has a definition, so that it is done once for each row.
#include "passes/algebra/gradient_private.h"
#include "passes/algebra/logsumexp.h"
#include "passes/algebra/terms.h"

static bool is_logsumexp(Gradient *gradient, const Expr *e) {
  const Definition *definition = e->op == OP_READ ? table_get(&gradient->definitions, e->tensor) : NULL;
  return is_reduction(definition && !definition->step ? definition->value : e, REDUCE_LOGSUMEXP);
}

// The op may return such a value, as its form for training does.
static void find_returned(Gradient *gradient, const Definition *definition) {
  Expr *read = without_finite_test(definition->value);
  if (definition->tensor->role == TENSOR_INPUT && read != definition->value && read->op == OP_READ &&
      is_logsumexp(gradient, read) && stored_value_is_exact(gradient, definition) &&
      same_exprs((Exprs){read->operands, read->count, read->count}, definition->indices) &&
      same_exprs(read->tensor->shape, definition->tensor->shape))
    table_set(gradient->context, &gradient->finite, read->tensor, definition->tensor);
}

void define_finite_logsumexps(Gradient *gradient) {
  Context *context = gradient->context;
  Program forward = *gradient->program;
  EACH (definition, forward.definitions)
    find_returned(gradient, *definition);
  gradient->program->definitions = (__typeof__(forward.definitions)){0};
  EACH (item, forward.definitions) {
    Definition *definition = *item;
    const Tensor *tensor = definition->tensor;
    PUSH(context, gradient->program->definitions, definition);
    if (!is_reduction(definition->value, REDUCE_LOGSUMEXP) || definition->step ||
        tensor->role == TENSOR_INPUT || table_get(&gradient->finite, tensor))
      continue;
    const char *name = format_string(context, "%s_finite", tensor->name);
    Tensor *finite = gradient_tensor(gradient, name, KIND_FLOAT, definition->indices);
    finite->place = tensor->place;
    gradient_define(
        gradient, finite, definition->indices,
        finite_or_zero(context, expr_read(context, definition->tensor, definition->indices.items)),
        definition->place);
    table_set(context, &gradient->finite, tensor, finite);
  }
}

static Expr *guard_weights(Context *context, Expr *e, void *state) {
  Gradient *gradient = state;
  if (e->op != OP_SUBTRACT || !is_logsumexp(gradient, e->operands[1]) ||
      exprs_within(e->operands[0]->free, e->operands[1]->free))
    return e;
  Expr *total = e->operands[1];
  Tensor *finite = total->op == OP_READ ? table_get(&gradient->finite, total->tensor) : NULL;
  return expr_subtract(context, e->operands[0],
                       finite ? expr_read(context, finite, total->operands) : finite_or_zero(context, total));
}

Expr *with_finite_weights(Gradient *gradient, Expr *e) {
  return expr_rewrite(gradient->context, e, guard_weights, gradient);
}
