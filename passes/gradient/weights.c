// What is subtracted from the terms of a logsumexp l to give their weights, exp(s - l).
//
// Where all terms are -inf, so is l, and the weights would be NaN. Such a row passes no slope, so its l is
// taken as 0. That has a definition, so that it is done once for each row.
//
// An l that the op returns has been rounded, which costs the weights as much as its last bit. So it serves
// only for the rows in which it is modest. The others are found again, by a loop that ordinary data never
// enters.
#include "passes/gradient/private.h"
#include "passes/normal/logsumexp.h"

static bool is_logsumexp(Gradient *gradient, const Expr *e) {
  const Definition *definition = formula_of(&gradient->definitions, e);
  return is_reduction(definition ? definition->value : e, REDUCE_LOGSUMEXP);
}

// The op may return such a value, as its form for training does.
static void find_returned(Gradient *gradient, const Definition *definition) {
  Expr *read = without_finite_test(definition->value);
  if (definition->tensor->role == TENSOR_INPUT && read != definition->value && read->op == OP_READ &&
      is_logsumexp(gradient, read) && stored_value_is_exact(gradient, definition) &&
      same_exprs(expr_operands(read), definition->indices) &&
      same_exprs(read->tensor->shape, definition->tensor->shape))
    table_set(gradient->context, &gradient->finite, read->tensor, (void *)definition);
}

void define_finite_logsumexps(Gradient *gradient) {
  Context *context = gradient->context;
  Definitions forward = gradient->program->definitions;
  EACH (definition, forward)
    find_returned(gradient, *definition);
  gradient->program->definitions = (Definitions){0};
  EACH (item, forward) {
    Definition *definition = *item;
    const Tensor *tensor = definition->tensor;
    PUSH(context, gradient->program->definitions, definition);
    if (!is_reduction(definition->value, REDUCE_LOGSUMEXP) || definition->step ||
        tensor->role == TENSOR_INPUT || table_get(&gradient->finite, tensor))
      continue;
    const char *name = format_string(context, "%s_finite", tensor->name);
    Expr *value = finite_or_zero(context, definition_read(context, definition));
    Definition *finite = gradient_define(gradient, name, definition->indices, value, definition->place);
    finite->tensor->place = tensor->place;
    table_set(context, &gradient->finite, tensor, finite);
  }
}

Expr *guard_weights(Context *context, Expr *e, void *state) {
  Gradient *gradient = state;
  if (e->op != OP_SUBTRACT || !is_logsumexp(gradient, e->operands[1]) ||
      exprs_within(e->operands[0]->free, e->operands[1]->free))
    return e;
  Expr *total = e->operands[1];
  const Definition *finite = total->op == OP_READ ? table_get(&gradient->finite, total->tensor) : NULL;
  return expr_subtract(context, e->operands[0],
                       finite ? expr_read(context, finite->tensor, total->operands)
                              : finite_or_zero(context, total));
}

// Up to this, the last bit of a logsumexp is far below the error that its terms have from their types.
static double modest_size(Gradient *gradient, Expr *logsumexp) {
  unsigned wide = 1U << TYPE_F32 | 1U << TYPE_F64;
  bool is_narrow =
      gradient->program->precision != PRECISION_EXACT && source_types(gradient, logsumexp) & ~wide;
  return is_narrow ? 1024 : 16;
}

// A prefix or a segment may be computed in a way that a bound for each row would spoil.
static bool may_skip_rows(const Definition *definition) {
  Expr *value = definition->value;
  return is_reduction(value, REDUCE_LOGSUMEXP) && !definition->step &&
         exprs_within(definition->indices, reduce_term(value)->free);
}

static void reuse_where_modest(Gradient *gradient, Definition *definition, Definition *finite,
                               Tensor *output) {
  Context *context = gradient->context;
  Expr *whole = definition->value, *index = reduce_indices(whole).items[0];
  Expr *returned = expr_read(context, output, definition->indices.items);
  Expr *is_modest = expr_at_most(context, expr_unary(context, OP_ABS, returned),
                                 expr_float(context, modest_size(gradient, whole)));
  Expr *end = expr_select(context, is_modest, expr_integer(context, 0), index->symbol->extent);
  Expr *condition = expr_and(context, reduce_condition(whole), expr_less(context, index, end));
  const char *name = format_string(context, "%s_again", output->name);
  Expr *value = expr_reduce(context, REDUCE_LOGSUMEXP, reduce_indices(whole), condition, reduce_term(whole));
  Expr *again = definition_read(
      context, gradient_define(gradient, name, definition->indices, value, definition->place));
  definition->value = expr_select(context, is_modest, returned, again);
  finite->tensor->is_safeguard = true;
  finite->value = expr_select(context, is_modest, returned, finite_or_zero(context, again));
}

void finish_logsumexps(Gradient *gradient) {
  Definitions derived = gradient->program->definitions;
  gradient->program->definitions = (Definitions){0};
  EACH (definition, derived) {
    Tensor *tensor = (*definition)->tensor, *output = table_get(&gradient->originals, tensor);
    Definition *finite = table_get(&gradient->finite, tensor);
    if (finite && finite->tensor->role == TENSOR_INTERMEDIATE) {
      // The value that readers now take gets the name by which a schedule may know it.
      finite->tensor->name = tensor->name;
      tensor->name = format_string(gradient->context, "%s_whole", tensor->name);
      if (output && may_skip_rows(*definition))
        reuse_where_modest(gradient, *definition, finite, output);
    }
    PUSH(gradient->context, gradient->program->definitions, *definition);
  }
}

static bool sums_shifted_exponentials(Gradient *gradient, Expr *e, int depth) {
  if (e->op == OP_EXP || e->op == OP_EXP2)
    return e->operands[0]->op == OP_SUBTRACT;
  if (depth-- == 0)
    return false;
  if (e->op == OP_ADD)
    return sums_shifted_exponentials(gradient, e->operands[0], depth) &&
           sums_shifted_exponentials(gradient, e->operands[1], depth);
  Expr *inner = is_reduction(e, REDUCE_SUM) ? reduce_term(e) : opened_read(gradient, e);
  return inner && sums_shifted_exponentials(gradient, inner, depth);
}

void note_normalisers(Gradient *gradient) {
  enum { MOST_DEPTH = 6 };
  EACH (item, gradient->program->definitions) {
    const Definition *definition = *item;
    // An intermediate that declares no type has none of its own yet.
    Type type = definition->tensor->declared ? definition->tensor->type : gradient->program->float_type;
    definition->tensor->is_moderate = type == TYPE_F32 && gradient->program->float_type == TYPE_F32 &&
                                      !definition->step &&
                                      sums_shifted_exponentials(gradient, definition->value, MOST_DEPTH);
  }
}
