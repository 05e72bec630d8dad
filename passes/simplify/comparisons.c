#include "passes/simplify/comparisons.h"

#include "ir/expr/selection.h"
#include "passes/normal/domain.h"

enum { DEEPEST_OPENED = 8 };

typedef enum { KEY_GREATER, KEY_EQUAL, KEY_LESS, KEY_UNORDERED } Ordering;

typedef struct {
  Expr *key, *query;
  Ordering ordering;
} Supposition;

Expr *is_nan(Context *context, Expr *e) {
  return e->kind == KIND_FLOAT ? expr_unary(context, OP_IS_NAN, e) : expr_bool(context, false);
}

Expr *ranks_before(Context *context, Expr *a, Expr *b) {
  return expr_and(context, expr_not(context, is_nan(context, b)),
                  expr_not(context, expr_at_most(context, a, b)));
}

Expr *ranks_alike(Context *context, Expr *a, Expr *b) {
  return expr_or(context, expr_equal(context, a, b),
                 expr_and(context, is_nan(context, a), is_nan(context, b)));
}

static bool compares(const Expr *e) {
  return e->op >= OP_LESS && e->op <= OP_NOT_EQUAL && e->operands[0]->kind != KIND_BOOL;
}

static Expr *supposed(Context *context, Expr *e, void *state) {
  const Supposition *supposition = state;
  for (int side = 0; compares(e) && side < 2; side++) {
    if (e->operands[side] != supposition->key || e->operands[1 - side] != supposition->query)
      continue;
    bool is_equal = supposition->ordering == KEY_EQUAL;
    bool is_less = supposition->ordering == (side ? KEY_GREATER : KEY_LESS);
    return expr_bool(context, e->op == OP_LESS         ? is_less
                              : e->op == OP_LESS_EQUAL ? is_less || is_equal
                                                       : is_equal == (e->op == OP_EQUAL));
  }
  return e;
}

static Expr *if_so(Context *context, Expr *condition, const Comparison *comparison, Ordering ordering) {
  return expr_rewrite(context, condition, supposed,
                      &(Supposition){comparison->key, comparison->query, ordering});
}

// With the bools that it names written out.
static Expr *opened_condition(const Editor *editor, Expr *e, int depth) {
  Context *context = editor->context;
  if (e->kind != KIND_BOOL || compares(e) || e->op == OP_REDUCE || !e->count || depth == DEEPEST_OPENED)
    return e;
  if (e->op == OP_READ) {
    const Definition *definition = editor_formula(editor, e);
    return definition ? opened_condition(editor, definition_at_read(context, definition, e), depth + 1) : e;
  }
  Exprs operands = {0};
  EACH (operand, expr_operands(e))
    PUSH(context, operands, opened_condition(editor, *operand, depth + 1));
  return expr_rebuild(context, e, operands.items);
}

// Sorts the conjuncts, and works out what those that compare the key with the query mean.
static bool read_orderings(Context *context, Exprs conjuncts, Comparison *comparison) {
  Expr *condition = expr_bool(context, true);
  comparison->open.conjuncts = (Exprs){0};
  EACH (conjunct, conjuncts) {
    if (expr_uses_any(*conjunct, comparison->open.indices) && expr_uses_any(*conjunct, comparison->movers))
      condition = expr_and(context, condition, *conjunct);
    else
      PUSH(context, comparison->open.conjuncts, *conjunct);
  }
  Expr *greater = if_so(context, condition, comparison, KEY_GREATER);
  Expr *less = if_so(context, condition, comparison, KEY_LESS);
  Expr *unordered = comparison->key->kind == KIND_FLOAT ? if_so(context, condition, comparison, KEY_UNORDERED)
                                                        : expr_bool(context, false);
  comparison->tie = if_so(context, condition, comparison, KEY_EQUAL);
  if (greater->op != OP_CONSTANT || less->op != OP_CONSTANT || unordered->op != OP_CONSTANT ||
      (greater->integer && less->integer))
    return false;
  comparison->takes_greater = greater->integer || less->integer;
  comparison->takes_nan = unordered->integer;
  if (less->integer) {
    comparison->key = expr_reversed(context, comparison->key);
    comparison->query = expr_reversed(context, comparison->query);
  }
  return comparison->takes_greater || !comparison->takes_nan;
}

// A tie that orders pairs by `high` and then by `low`, as a bound on `number`, which counts them so; or NULL.
static Expr *order_of_pairs(Context *context, Expr *tie, Expr *high, Expr *low, Expr *number) {
  Expr *zero = expr_integer(context, 0), *radix = low->symbol->extent;
  Expr *flat = expr_replace(context, expr_replace(context, tie, high, zero), low, number);
  if (expr_replace(context, flat, number, expr_add(context, expr_multiply(context, high, radix), low)) == tie)
    return flat;
  EACH (node, exprs_with_op(context, expr_nodes(context, tie), OP_EQUAL)) {
    Comparison first = {.key = high, .query = (*node)->operands[(*node)->operands[0] == high]};
    Expr *before = if_so(context, tie, &first, KEY_LESS), *after = if_so(context, tie, &first, KEY_GREATER);
    Expr *beside = if_so(context, tie, &first, KEY_EQUAL);
    Limits limits = {0};
    if (!expr_is_index(first.query) || before->op != OP_CONSTANT || after != expr_not(context, before) ||
        expr_uses(beside, high) || beside->count != 2 || !beside->operands[0]->counts ||
        !beside->operands[1]->counts || !limits_add(context, &limits, low, beside) ||
        (limits.highs.count > 0) != expr_is_true(before))
      continue;
    Expr *limit =
        expr_clamp(context, (limits.highs.count ? limits.highs : limits.lows).items[0], zero, radix);
    limit = expr_add(context, expr_multiply(context, first.query, radix), limit);
    return limits.highs.count ? expr_less(context, number, limit) : expr_at_most(context, limit, number);
  }
  return NULL;
}

// A key that runs over several indices runs over one instead.
static bool join_key_indices(Context *context, Comparison *comparison) {
  OpenReduction *open = &comparison->open;
  Exprs own = exprs_common(context, open->indices, comparison->key->free);
  Exprs others = exprs_minus(context, open->indices, own);
  Expr *number = expr_index(context, "number", expr_integer(context, SIZE_LIMIT)), *ordered = NULL;
  for (int high = 0; own.count == 2 && high < 2 && !ordered && expr_uses_any(comparison->tie, own); high++) {
    Expr *pair[] = {own.items[high], own.items[!high]};
    ordered = order_of_pairs(context, comparison->tie, pair[0], pair[1], number);
    own = ordered ? exprs_joined(context, (Exprs){pair, 2, 2}, (Exprs){0}) : own;
  }
  Expr *parts[] = {comparison->key, comparison->tie, open->term, expr_conjunction(context, open->conjuncts)};
  comparison->index = join_indices(context, own, parts, COUNT_OF(parts));
  comparison->key = parts[0];
  comparison->tie = ordered ? expr_replace(context, ordered, number, comparison->index) : parts[1];
  *open = (OpenReduction){open->reducer, exprs_joined(context, exprs_of(context, comparison->index), others),
                          expr_conjuncts(context, parts[3]), parts[2]};
  return !expr_uses_any(comparison->tie, others);
}

bool read_comparison(const Editor *editor, Expr *reduction, Comparison *comparison) {
  Context *context = editor->context;
  if (reduction->op != OP_REDUCE || is_selection(reduction) || !reduction->free.count ||
      expr_holds(reduction, OP_SCAN) || !editor_can_share(editor, reduction))
    return false;
  OpenReduction open = open_reduction(editor, reduction);
  Expr *condition = opened_condition(editor, expr_conjunction(context, open.conjuncts), 0);
  EACH (node, expr_nodes(context, condition)) {
    for (int side = 0; compares(*node) && side < 2; side++) {
      Expr *key = (*node)->operands[side], *query = (*node)->operands[1 - side];
      *comparison = (Comparison){open, .key = key, .query = query,
                                 .movers = exprs_minus(context, query->free, key->free)};
      if (comparison->movers.count && expr_holds(key, OP_READ) && expr_uses_any(key, open.indices) &&
          exprs_within((*node)->free, condition->free) && !expr_uses_any(query, open.indices) &&
          read_orderings(context, expr_conjuncts(context, condition), comparison))
        return join_key_indices(context, comparison);
    }
  }
  return false;
}

Expr *comparison_test(Context *context, const Comparison *comparison, Expr *key, Expr *query, Expr *tie) {
  Expr *test = expr_and(context, expr_equal(context, key, query), tie);
  if (comparison->takes_greater)
    test = expr_is_true(tie) ? expr_at_most(context, query, key)
                             : expr_or(context, expr_less(context, query, key), test);
  return comparison->takes_nan
             ? expr_or(context, test, expr_or(context, is_nan(context, key), is_nan(context, query)))
             : test;
}
