#include "passes/simplify/size_bounds.h"

enum { DEEPEST = 10 };

// A value made of sizes that `e` never exceeds, or if `sign` is -1, never falls below; NULL if none is known.
static Expr *bound_of(const Editor *editor, Expr *e, int sign, int depth);

static bool is_of_sizes(Context *context, Expr *e) {
  EACH (node, expr_nodes(context, e))
    if ((*node)->op == OP_READ || (*node)->op == OP_REDUCE || (*node)->kind == KIND_FLOAT ||
        ((*node)->op == OP_SYMBOL && (*node)->symbol->role != SYMBOL_SIZE))
      return false;
  return true;
}

static Expr *bound_of_extreme(const Editor *editor, Expr *e, int sign, int depth) {
  Expr *a = bound_of(editor, e->operands[e->count - 2], sign, depth + 1);
  Expr *b = bound_of(editor, e->operands[e->count - 1], sign, depth + 1);
  Op op = e->op != OP_SELECT ? e->op : sign > 0 ? OP_MAX : OP_MIN;
  if (a && b)
    return expr_binary(editor->context, op, a, b);
  return (op == OP_MIN) == (sign > 0) ? (a ? a : b) : NULL;
}

static Expr *bound_of_atom(const Editor *editor, Expr *e, int sign, int depth) {
  Context *context = editor->context;
  const Definition *definition = formula_of(&editor->definitions, e);
  if (expr_is_index(e))
    return sign > 0 ? expr_subtract(context, e->symbol->extent, expr_integer(context, 1))
                    : expr_integer(context, 0);
  if (definition && !e->tensor->declared && definition->value->kind == KIND_INTEGER)
    return bound_of(editor, definition->value, sign, depth + 1);
  if (e->op == OP_MIN || e->op == OP_MAX || e->op == OP_SELECT)
    return bound_of_extreme(editor, e, sign, depth);
  bool scales = e->op == OP_FLOOR_DIVIDE || (e->op == OP_MULTIPLY && e->counts);
  for (int side = 0; scales && side <= (e->op == OP_MULTIPLY); side++) {
    Expr *factor = e->operands[1 - side];
    Expr *bound = factor->bounds.low >= 0 && is_of_sizes(context, factor)
                      ? bound_of(editor, e->operands[side], sign, depth + 1)
                      : NULL;
    if (bound)
      return expr_binary(context, e->op, bound, factor);
  }
  if (e->op == OP_MODULO && e->operands[1]->bounds.low >= 0 && sign > 0)
    return bound_of(editor, e->operands[1], sign, depth + 1);
  return NULL;
}

static Expr *bound_of(const Editor *editor, Expr *e, int sign, int depth) {
  Context *context = editor->context;
  if (is_of_sizes(context, e))
    return e;
  Linear form = linear_form(context, e);
  Expr *total = depth < DEEPEST ? expr_integer(context, form.constant) : NULL;
  for (int i = 0; i < form.terms.count && total; i++) {
    Term term = form.terms.items[i];
    int own = term.coefficient > 0 ? sign : -sign;
    Expr *part =
        term.atom == e ? bound_of_atom(editor, e, own, depth) : bound_of(editor, term.atom, own, depth + 1);
    // A sum that is bounded on one side only may wrap.
    bool is_safe = term.atom == e || term.atom->counts || is_moderate(term.atom) || own > 0;
    total = part && is_safe ? expr_add(context, total,
                                       expr_multiply(context, expr_integer(context, term.coefficient), part))
                            : NULL;
  }
  if (total && (total->counts || is_moderate(total)))
    return total;
  Range range = range_of(context, editor->facts, e);
  int64_t end = sign > 0 ? range.high : range.low;
  return end > -SIZE_LIMIT && end < SIZE_LIMIT ? expr_integer(context, end) : NULL;
}

Expr *size_above(const Editor *editor, Expr *integer) {
  return bound_of(editor, integer, 1, 0);
}
