#include "passes/simplify/range_totals.h"

enum { BLOCK_TERMS = 32, MOST_LEVELS = 4 };

bool reducer_nests(Reducer reducer) {
  return reducer != REDUCE_MEAN && reducer != REDUCE_ARGMAX && reducer != REDUCE_ARGMIN &&
         reducer != REDUCE_RANKED;
}

// Of at most `longest` terms from `first` on.
static Expr *walk_terms(Context *context, Reducer reducer, Expr *index, Expr *term, Expr *first, Expr *end,
                        Expr *longest) {
  Expr *offset = expr_index(context, "offset", longest);
  return expr_reduce(context, reducer, exprs_of(context, offset),
                     expr_less(context, offset, expr_subtract(context, end, first)),
                     expr_replace(context, term, index, expr_add(context, first, offset)));
}

static Expr *join_parts(Context *context, Reducer reducer, Exprs parts) {
  Expr *part = expr_index(context, "part", expr_integer(context, parts.count)), *term = parts.items[0];
  for (int i = 1; i < parts.count; i++)
    term = expr_select(context, expr_equal(context, part, expr_integer(context, i)), parts.items[i], term);
  return expr_reduce(context, reducer, exprs_of(context, part), expr_bool(context, true), term);
}

// The terms of a row lie together, as they do in the result.
static Expr *share_along(Editor *editor, const char *word, Expr *index, Expr *value) {
  return editor_share_over(
      editor, word, exprs_joined(editor->context, exprs_of(editor->context, index), editor->current->indices),
      value);
}

Expr *reduce_range(Editor *editor, Reducer reducer, Expr *index, Expr *term, Expr *first, Expr *end) {
  Context *context = editor->context;
  Expr *size = expr_integer(context, BLOCK_TERMS);
  Exprs parts = {0};
  term = share_along(editor, "terms", index, term);
  for (int level = 1; level < MOST_LEVELS && editor_points(editor, exprs_of(context, index)) > BLOCK_TERMS;
       level++) {
    Expr *first_block = expr_ceil_divide(context, first, size),
         *end_block = expr_binary(context, OP_FLOOR_DIVIDE, end, size);
    Expr *head_end = expr_binary(context, OP_MIN, expr_multiply(context, first_block, size), end);
    Expr *tail = expr_binary(context, OP_MAX, expr_multiply(context, end_block, size), head_end);
    PUSH(context, parts, walk_terms(context, reducer, index, term, first, head_end, size));
    PUSH(context, parts, walk_terms(context, reducer, index, term, tail, end, size));
    Expr *block =
        expr_index(context, "block", expr_binary(context, OP_FLOOR_DIVIDE, index->symbol->extent, size));
    Expr *start = expr_multiply(context, block, size);
    term =
        share_along(editor, "totals", block,
                    walk_terms(context, reducer, index, term, start, expr_add(context, start, size), size));
    if (term->op == OP_READ)
      term->tensor->is_kept = true;
    index = block;
    first = first_block;
    end = end_block;
  }
  PUSH(context, parts, walk_terms(context, reducer, index, term, first, end, index->symbol->extent));
  return join_parts(context, reducer, parts);
}
