// The list has two halves of `count` places. The first takes the terms that rank before the last one, which
// are fewer. The second takes as many of its equals as fit. Each keeps the order of the row, so a stable sort
// of the list puts equals as one of the row would.
#include "passes/simplify/finalists.h"

#include "ir/expr/selection.h"
#include "passes/simplify/comparisons.h"
#include "passes/simplify/digits.h"

// For each `place` of the list, 1 more than the position of its term; 0 if it has none.
static Expr *list_finalists(Editor *editor, DigitSearch search, Expr *count, Expr *place) {
  Context *context = editor->context;
  Expr *last = search_digits(editor, search);
  Expr *is_ahead = expr_and(context, search.condition, ranks_before(context, search.key, last));
  Expr *is_equal = expr_and(context, search.condition, ranks_alike(context, search.key, last));
  Expr *ahead = count_before(editor, search.index, is_ahead),
       *equals = count_before(editor, search.index, is_equal);
  Expr *own = expr_select(context, is_ahead, ahead, expr_add(context, count, equals));
  Expr *lies_there = expr_and(context, expr_or(context, is_ahead, is_equal), expr_equal(context, own, place));
  return editor_share(editor, "finalists",
                      expr_reduce(context, REDUCE_SUM, exprs_of(context, search.index), lies_there,
                                  expr_plus(context, search.index, 1)));
}

Expr *among_finalists(Editor *editor, const Expr *selection, Expr *rank, bool as_position) {
  Context *context = editor->context;
  Expr *count = rank->symbol->extent;
  DigitSearch search = search_for_rank(editor, selection, expr_plus(context, count, -1));
  if (expr_holds(search.key, OP_REDUCE))
    search.key = editor_share(editor, "key", search.key);
  Expr *place = expr_index(context, "place", expr_multiply(context, expr_integer(context, 2), count));
  Expr *position = expr_plus(context, list_finalists(editor, search, count, place), -1);
  Expr *order = expr_replace(context, search.key, search.index, position);
  Expr *chosen = expr_selection(context, place, inside_axis(context, position, search.index->symbol->extent),
                                order, order, rank);
  if (!as_position)
    return chosen;
  Expr *its_place = selection_position(context, chosen, rank);
  return expr_select(context, inside_axis(context, its_place, place->symbol->extent),
                     expr_replace(context, position, place, its_place), expr_integer(context, -1));
}
