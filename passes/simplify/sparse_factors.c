// A factor may be zero but where a few keys point, as a router's weight for each expert is, or a gather's
// gradient. A sum with such a factor need visit only those keys:
//
//   w[m, e] = sum[k if Id[m, k] == e] Share[m, k]
//   sum[e] w[m, e] * H[m, e, d]     is     sum[k] Share[m, k] * H[m, Id[m, k], d]
#include "passes/simplify/groups.h"

// The factor is looked for through so many products, sums and formulas, and so many nodes in all.
enum { DEEPEST_FACTOR = 16, MOST_STEPS = 256 };

// The sum of `open` over the keys, where `index` equals one.
typedef struct {
  OpenReduction open;
  Expr *index, *key;
} Spread;

typedef struct {
  Editor *editor;
  int steps;
} Opener;

// Takes the equality out of the conjuncts, if the keys are few among the values of its index.
static bool find_spread(Editor *editor, OpenReduction open, Spread *spread) {
  Context *context = editor->context;
  EACH (conjunct, exprs_with_op(context, open.conjuncts, OP_EQUAL))
    for (int side = 0; side < 2; side++) {
      Expr *index = (*conjunct)->operands[side], *key = (*conjunct)->operands[!side];
      Exprs keys = exprs_common(context, open.indices, key->free);
      if (!expr_is_index(index) || CONTAINS(open.indices, index) || key->kind != KIND_INTEGER ||
          !expr_holds(key, OP_READ) || expr_uses(key, index) ||
          2 * editor_points(editor, keys) > editor_points(editor, index->free))
        continue;
      Exprs others = exprs_minus(context, open.indices, keys),
            rest = exprs_without(context, open.conjuncts, *conjunct);
      OpenReduction inner = {REDUCE_SUM, others, exprs_using(context, rest, others), open.term};
      *spread = (Spread){{REDUCE_SUM, keys, exprs_minus(context, rest, inner.conjuncts),
                          others.count ? close_reduction(context, &inner) : open.term},
                         index,
                         key};
      return true;
    }
  return false;
}

static bool read_spread(Opener *opener, Expr *e, Spread *spread, int depth);

static bool spread_of_sum(Opener *opener, Expr *sum, Spread *spread, int depth) {
  Context *context = opener->editor->context;
  Exprs bound = reduce_indices(sum), fresh = exprs_fresh(context, bound);
  sum = expr_reduce(context, REDUCE_SUM, fresh, expr_substitute(context, reduce_condition(sum), bound, fresh),
                    expr_substitute(context, reduce_term(sum), bound, fresh));
  if (sum->op != OP_REDUCE || find_spread(opener->editor, open_reduction(opener->editor, sum), spread))
    return sum->op == OP_REDUCE;
  if (!read_spread(opener, reduce_term(sum), spread, depth + 1) || CONTAINS(fresh, spread->index) ||
      expr_uses_any(spread->key, fresh) || exprs_using(context, spread->open.conjuncts, fresh).count)
    return false;
  spread->open.term = expr_reduce(context, REDUCE_SUM, fresh, reduce_condition(sum), spread->open.term);
  return true;
}

static bool spread_of_formula(Opener *opener, Expr *read, Spread *spread, int depth) {
  const Grouper *grouper = opener->editor->state;
  const Definition *definition =
      editor_formula(opener->editor, read) ? formula_of(&grouper->written, read) : NULL;
  return definition && !read->tensor->declared && read->tensor->role == TENSOR_INTERMEDIATE &&
         read_spread(opener, definition_at_read(opener->editor->context, definition, read), spread,
                     depth + 1);
}

// Whether `e` is zero where this operand is, and is linear in it.
static bool scales_operand(const Expr *e, int position) {
  return e->op == OP_MULTIPLY || e->op == OP_NEGATE || (e->op == OP_DIVIDE && position == 0) ||
         (position > 0 && position == live_branch(e, 0));
}

static bool read_spread(Opener *opener, Expr *e, Spread *spread, int depth) {
  Context *context = opener->editor->context;
  if (depth > DEEPEST_FACTOR || opener->steps++ > MOST_STEPS || e->kind != KIND_FLOAT)
    return false;
  if (e->op == OP_READ)
    return spread_of_formula(opener, e, spread, depth);
  if (is_reduction(e, REDUCE_SUM))
    return spread_of_sum(opener, e, spread, depth);
  int live = live_branch(e, 0);
  if (live &&
      find_spread(opener->editor,
                  (OpenReduction){REDUCE_SUM,
                                  .conjuncts = expr_conjuncts(context, operand_guard(context, e, live)),
                                  .term = e->operands[live]},
                  spread))
    return true;
  for (int i = 0; i < e->count; i++)
    if (scales_operand(e, i) && read_spread(opener, e->operands[i], spread, depth + 1)) {
      spread->open.term =
          expr_rebuild(context, e, exprs_with_item(context, expr_operands(e), i, spread->open.term).items);
      return true;
    }
  return false;
}

static Expr *read_at_key(Context *context, Expr *e, void *state) {
  const Spread *spread = state;
  bool is_dense = e->op == OP_READ && e->tensor->role == TENSOR_INTERMEDIATE && expr_uses(e, spread->index) &&
                  expr_uses_any(e, spread->key->free);
  return is_dense ? expr_replace(context, e, spread->index, spread->key) : e;
}

// A sum under `Id[m] == e` needs H[m, e] only at H[m, Id[m]].
static Expr *with_reads_at_keys(Editor *editor, Expr *sum) {
  Context *context = editor->context;
  Spread spread;
  OpenReduction open = {REDUCE_SUM, .conjuncts = expr_conjuncts(context, reduce_condition(sum)),
                        .term = reduce_term(sum)};
  if (!find_spread(editor, open, &spread) || CONTAINS(reduce_indices(sum), spread.index))
    return sum;
  return expr_reduce(context, REDUCE_SUM, reduce_indices(sum), reduce_condition(sum),
                     expr_rewrite(context, reduce_term(sum), read_at_key, &spread));
}

Expr *visit_only_keys(Editor *editor, Expr *sum) {
  Context *context = editor->context;
  Spread spread;
  if (!is_reduction(sum, REDUCE_SUM) || expr_holds(sum, OP_SCAN) || expr_holds(sum, OP_RANKED))
    return sum;
  if (!read_spread(&(Opener){editor, 0}, reduce_term(sum), &spread, 0))
    return with_reads_at_keys(editor, sum);
  Exprs bound = reduce_indices(sum);
  bool is_bound = CONTAINS(bound, spread.index);
  if (!is_bound && !expr_uses_any(spread.key, bound))
    return sum;
  Expr *rest = expr_and(context, reduce_condition(sum), expr_conjunction(context, spread.open.conjuncts));
  Expr *picks = is_bound ? inside_axis(context, spread.key, spread.index->symbol->extent)
                         : expr_equal(context, spread.key, spread.index);
  Exprs indices = exprs_joined(context, exprs_without(context, bound, spread.index), spread.open.indices);
  Expr *condition = expr_and(context, picks, expr_replace(context, rest, spread.index, spread.key));
  Expr *term = expr_replace(context, spread.open.term, spread.index, spread.key);
  return indices.count ? expr_reduce(context, REDUCE_SUM, indices, condition, term)
                       : expr_select(context, condition, term, expr_float(context, 0));
}
