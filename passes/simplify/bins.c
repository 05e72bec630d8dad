#include "passes/simplify/bins.h"

#include "passes/normal/bisection.h"
#include "passes/normal/owners.h"

// To try fewer bins for each term takes no longer than a search, and fewer pairs in all than its launches.
enum { MANY_BINS = 64, MANY_PAIRS = 1 << 22 };

bool are_key_and_query(const Expr *key, const Expr *query) {
  return expr_holds(key, OP_READ) && !expr_holds(query, OP_READ) && !exprs_within(query->free, key->free);
}

// ---- Edges that are integers, evenly spaced

// A comparison of a key with an integer that moves.
typedef struct {
  Expr *key, *limit;
  bool is_strict;
} BinEnd;

static bool read_end(Expr *conjunct, int side, BinEnd *end) {
  if ((conjunct->op != OP_LESS && conjunct->op != OP_LESS_EQUAL) ||
      !are_key_and_query(conjunct->operands[side], conjunct->operands[1 - side]))
    return false;
  *end = (BinEnd){conjunct->operands[side], expr_unwidened(conjunct->operands[1 - side]),
                  conjunct->op == OP_LESS};
  return end->limit->kind == KIND_INTEGER && (end->limit->counts || is_moderate(end->limit));
}

// The equality that the two ends imply, if the bins follow each other without a gap; else NULL.
static Expr *number_of_bin(Context *context, BinEnd low, BinEnd high) {
  Expr *key = low.key;
  if (key->kind == KIND_FLOAT && low.is_strict == high.is_strict)
    return NULL;
  if (key->kind == KIND_FLOAT)
    key = expr_cast(context, TYPE_I64, expr_unary(context, low.is_strict ? OP_CEIL : OP_FLOOR, key));
  Expr *first = expr_plus(context, low.limit, low.is_strict);
  Expr *width = expr_subtract(context, expr_plus(context, high.limit, !high.is_strict), first);
  if (width->free.count)
    return NULL;
  EACH (bin, exprs_minus(context, first->free, key->free)) {
    Expr *origin = expr_replace(context, first, *bin, expr_integer(context, 0));
    if (first == expr_add(context, origin, expr_multiply(context, width, *bin)))
      return expr_equal(
          context, expr_binary(context, OP_FLOOR_DIVIDE, expr_subtract(context, key, origin), width), *bin);
  }
  return NULL;
}

// The equality of integers that one of floats implies, as `floor(X[n]) == v` does; else NULL.
static Expr *as_integers(Context *context, const Expr *e) {
  for (int side = 0; e->op == OP_EQUAL && e->operands[0]->kind == KIND_FLOAT && side < 2; side++) {
    Expr *key = e->operands[side], *query = expr_unwidened(e->operands[1 - side]);
    if (query->kind == KIND_INTEGER && query->counts && are_key_and_query(key, query))
      return expr_equal(context, expr_cast(context, TYPE_I64, key), query);
  }
  return NULL;
}

// What was written stays, for a key that is NaN and a width that is not positive.
void number_bins(Context *context, OpenReduction *open) {
  Expr *equality = NULL;
  EACH (lower, open->conjuncts) {
    equality = equality ? equality : as_integers(context, *lower);
    EACH (upper, open->conjuncts) {
      BinEnd low, high;
      if (!equality && read_end(*lower, 1, &low) && read_end(*upper, 0, &high) && low.key == high.key)
        equality = number_of_bin(context, low, high);
    }
  }
  if (equality)
    open->conjuncts = exprs_joined(context, open->conjuncts, exprs_of(context, equality));
}

// ---- Any edges

// The index of the bins, if the two are their lower and their upper end; else NULL.
static Expr *bin_between(Context *context, const OpenReduction *open, const Expr *lower, const Expr *upper) {
  if (lower->op == upper->op || (lower->op != OP_LESS && lower->op != OP_LESS_EQUAL) ||
      (upper->op != OP_LESS && upper->op != OP_LESS_EQUAL))
    return NULL;
  Expr *edge = lower->operands[0], *key = lower->operands[1];
  if (key != upper->operands[0] || !expr_holds(key, OP_READ) || !expr_uses_any(key, open->indices) ||
      expr_uses_any(edge, open->indices))
    return NULL;
  EACH (bin, exprs_minus(context, edge->free, key->free))
    if (expr_replace(context, edge, *bin, expr_plus(context, *bin, 1)) == upper->operands[1])
      return *bin;
  return NULL;
}

static Expr *reduce_by_search(Editor *editor, OpenReduction open, Expr *lower, Expr *upper, Expr *bin) {
  Context *context = editor->context;
  Expr *other = expr_symbol(context, *bin->symbol);
  Expr *rises =
      expr_replace(context, expr_at_most(context, lower->operands[0], upper->operands[1]), bin, other);
  Expr *all_rise = editor_share(
      editor, "in_order",
      expr_reduce(context, REDUCE_ALL, exprs_of(context, other), expr_bool(context, true), rises));
  Expr *begun = bisect(
      context, whole_bisection(context, editor->facts, other, expr_replace(context, lower, bin, other)));
  Expr *number = editor_share(editor, "bin", expr_plus(context, begun, -1));
  OpenReduction usual = open;
  usual.conjuncts = exprs_joined(context, exprs_of(context, expr_equal(context, number, bin)),
                                 exprs_without(context, open.conjuncts, lower));
  open.conjuncts =
      exprs_joined(context, exprs_of(context, only_as_exception(context, open.indices.items[0], all_rise)),
                   open.conjuncts);
  return expr_select(context, all_rise, close_reduction(context, &usual), close_reduction(context, &open));
}

Expr *search_bins(Editor *editor, OpenReduction open) {
  EACH (lower, open.conjuncts) {
    EACH (upper, open.conjuncts) {
      Expr *bin = bin_between(editor->context, &open, *lower, *upper);
      double bins = bin ? editor_points(editor, exprs_of(editor->context, bin)) : 0;
      if (bins >= MANY_BINS && bins * editor_points(editor, open.indices) >= MANY_PAIRS &&
          editor_can_hoist(editor, close_reduction(editor->context, &open)))
        return reduce_by_search(editor, open, *lower, *upper, bin);
    }
  }
  return NULL;
}
