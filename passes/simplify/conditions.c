// Writes the conditions of reductions so that later passes see their bounds and equalities
// (passes/normal/implied.h), and parts a reduction under a disjunction into one for each case:
//
//   sum[j if j < 4 or abs(j - i) <= 2] X[j]     sum[j if j < 4] X[j] + sum[j if i - 2 <= j <= i + 2 and 4 <=
//   j] X[j]
//
// Reductions over scores stay whole, since they share one loop. The tiler leaves the gaps out of that.
#include "passes/simplify/conditions.h"

#include "passes/normal/implied.h"
#include "passes/simplify/comparisons.h"
#include "passes/simplify/remainders.h"
#include "passes/simplify/rewrites.h"
#include "passes/simplify/wide_bounds.h"

enum { DEEPEST_NAME = 6, DEEPEST_FORMULA = 16, MOST_CASES = 6, FEWEST_POINTS = 64 };

typedef struct {
  const Editor *editor;
  Exprs indices;
  int depth;
} Opener;

// Writes out the names of bools, and of numbers that tie a reduced index to another.
static Expr *written_out(Context *context, Expr *e, void *state) {
  Opener inner = *(const Opener *)state;
  const Definition *formula = editor_formula(inner.editor, e);
  if (!formula || inner.depth++ == DEEPEST_NAME || !expr_uses_any(e, inner.indices) || e->free.count < 2 ||
      formula->value->depth > DEEPEST_FORMULA || expr_holds(formula->value, OP_REDUCE) ||
      expr_holds(formula->value, OP_SCAN) || formula->value->kind != e->kind ||
      (e->kind != KIND_BOOL && (e->tensor->declared || e->tensor->role == TENSOR_OUTPUT)))
    return e;
  return expr_rewrite(context, definition_at_read(context, formula, e), written_out, &inner);
}

// Whether the term has a value for each pair of a reduced point and another, which a reduction gives.
static bool has_scores(const Editor *editor, Expr *term, Exprs indices, int depth) {
  EACH (node, expr_nodes(editor->context, term)) {
    if (!expr_uses_any(*node, indices) || exprs_within((*node)->free, indices))
      continue;
    const Definition *formula = depth < DEEPEST_NAME ? formula_of(&editor->definitions, *node) : NULL;
    if ((*node)->op == OP_REDUCE ||
        (formula &&
         has_scores(editor, definition_at_read(editor->context, formula, *node), indices, depth + 1)))
      return true;
  }
  return false;
}

bool has_products(const Editor *editor, Expr *reduction) {
  return has_crossing_factors(editor->context, reduction) ||
         has_scores(editor, reduce_term(reduction), reduce_indices(reduction), 0);
}

// `solve-equalities` does better with a quotient or a remainder. But where the points of a block share
// theirs, as in `j // 64 == i // 64`, its solution would hide that from a product.
static bool is_better_solved(Context *context, const Expr *conjunct, Exprs indices, bool is_product) {
  bool is_solvable = false, is_shared = false;
  if (conjunct->op != OP_EQUAL || conjunct->operands[0]->kind != KIND_INTEGER)
    return false;
  EACH (term,
        linear_form(context, expr_subtract(context, conjunct->operands[0], conjunct->operands[1])).terms) {
    bool divides = term->atom->op == OP_FLOOR_DIVIDE || term->atom->op == OP_MODULO;
    EACH (index, indices)
      is_solvable |=
          term->atom == *index || (divides && coefficient_of(context, term->atom->operands[0], *index) == 1);
    is_shared |=
        term->atom->op == OP_FLOOR_DIVIDE && term->atom->free.count && !expr_uses_any(term->atom, indices);
  }
  return is_solvable && !(is_shared && is_product);
}

static bool is_integer_test(const Expr *e) {
  return e->op >= OP_LESS && e->op <= OP_EQUAL && e->operands[0]->kind == KIND_INTEGER;
}

// Whether some part of it compares integers, one of which moves with the indices.
static bool tests_integers(const Expr *e, Exprs indices) {
  if ((e->op == OP_AND || e->op == OP_OR) && e->depth <= DEEPEST_NAME * DEEPEST_FORMULA)
    return tests_integers(e->operands[0], indices) ||
           (e->op == OP_AND && tests_integers(e->operands[1], indices));
  return is_integer_test(e) && expr_uses_any(e, indices);
}

// The builders leave `not (a or b)` as it is.
static void add_conjuncts(Context *context, Exprs *conjuncts, Expr *e) {
  EACH (conjunct, expr_conjuncts(context, e)) {
    const Expr *denied = (*conjunct)->op == OP_NOT ? (*conjunct)->operands[0] : NULL;
    if (denied && denied->op == OP_OR && denied->depth <= DEEPEST_FORMULA)
      EACH (operand, expr_operands(denied))
        add_conjuncts(context, conjuncts, expr_not(context, *operand));
    else
      exprs_add_once(context, conjuncts, *conjunct);
  }
}

// By how much an inequality of integers fails, or NULL.
static Expr *excess_of(Context *context, const Expr *e) {
  if (!is_integer_test(e) || e->op == OP_EQUAL || !is_moderate(e->operands[0]) ||
      !is_moderate(e->operands[1]))
    return NULL;
  return expr_add(context, expr_subtract(context, e->operands[0], e->operands[1]),
                  expr_integer(context, e->op == OP_LESS));
}

// `v <= Id[n] < v + 1` is an equality.
static Exprs with_equalities(Context *context, Exprs conjuncts) {
  Exprs joined = conjuncts;
  EACH (first, conjuncts)
    for (Expr **second = conjuncts.items, *excess = excess_of(context, *first); excess && second < first;
         second++)
      if (expr_holds(excess, OP_READ) && excess_of(context, *second) == expr_negate(context, excess)) {
        Expr *equal = expr_equal(
            context, expr_add(context, (*first)->operands[0], expr_integer(context, (*first)->op == OP_LESS)),
            (*first)->operands[1]);
        joined = exprs_replace(context, exprs_without(context, joined, *second), *first, equal);
      }
  return joined;
}

static Exprs shown_conjuncts(const Editor *editor, const OpenReduction *open, bool is_product) {
  Context *context = editor->context;
  Exprs conjuncts = {0};
  EACH (conjunct, open->conjuncts) {
    Exprs parts = {0}, shown = {0};
    add_conjuncts(context, &parts,
                  expr_rewrite(context, *conjunct, written_out, &(Opener){editor, open->indices, 0}));
    EACH (part, parts)
      add_conjuncts(context, &shown,
                    is_better_solved(context, *part, open->indices, is_product)
                        ? *part
                        : with_bounds_shown(context, editor->facts, open->indices, *part));
    bool gains = tests_integers(expr_conjunction(context, shown), open->indices);
    exprs_add_all(context, &conjuncts, gains ? shown : exprs_of(context, *conjunct));
  }
  return with_equalities(context, conjuncts);
}

// ---- Disjunctions

static void add_cases(Context *context, Exprs *cases, Expr *e) {
  if (e->op != OP_OR || cases->count > MOST_CASES || e->depth > DEEPEST_NAME * DEEPEST_FORMULA) {
    PUSH(context, *cases, e);
    return;
  }
  EACH (operand, expr_operands(e))
    add_cases(context, cases, *operand);
}

// Whether it has an equality or a bound for one of the indices; or needs none, since it picks rows by their
// number.
static bool narrows(Context *context, Expr *condition, Exprs indices) {
  EACH (conjunct, expr_conjuncts(context, condition))
    EACH (index, indices)
      if (is_integer_test(*conjunct) &&
          ((*conjunct)->op == OP_EQUAL ? (*conjunct)->free.count > 1 && expr_uses(*conjunct, *index)
                                       : bound_slope(context, *conjunct, *index) != 0))
        return true;
  return !expr_uses_any(condition, indices) && condition->free.count && !expr_holds(condition, OP_READ);
}

// Whether other conjuncts keep every index of the disjunction within a window or to one value already.
static bool is_confined(Context *context, const OpenReduction *open, Expr *disjunction) {
  EACH (index, exprs_common(context, open->indices, disjunction->free)) {
    bool has_first = false, has_end = false;
    EACH (conjunct, exprs_using(context, open->conjuncts, exprs_of(context, *index))) {
      int64_t slope = (*conjunct)->free.count > 1 ? bound_slope(context, *conjunct, *index) : 0;
      bool is_equality = (*conjunct)->op == OP_EQUAL && (*conjunct)->free.count > 1;
      has_first |= slope > 0 || is_equality;
      has_end |= slope < 0 || is_equality;
    }
    if (!has_first || !has_end)
      return false;
  }
  return true;
}

static Expr *joined_results(Context *context, Reducer reducer, Exprs results) {
  Expr *total = results.items[0],
       *part = reducer == REDUCE_LOGSUMEXP ? expr_index(context, "part", expr_integer(context, results.count))
                                           : NULL;
  for (int at = 1; at < results.count; at++)
    total = part ? expr_select(context, expr_equal(context, part, expr_integer(context, at)),
                               results.items[at], total)
            : is_quantifier(reducer)
                ? expr_binary(context, reducer == REDUCE_ANY ? OP_OR : OP_AND, total, results.items[at])
                : reducer_combine(context, reducer, total, results.items[at]);
  return part ? expr_reduce(context, reducer, exprs_of(context, part), expr_bool(context, true), total)
              : total;
}

// Each case leaves out those before it, which is only a mask.
static Expr *reduce_by_cases(Context *context, OpenReduction open, Exprs cases) {
  if (open.reducer == REDUCE_MEAN) {
    OpenReduction count = {REDUCE_SUM, open.indices, open.conjuncts, expr_integer(context, 1)};
    open.reducer = REDUCE_SUM;
    return expr_divide(context, reduce_by_cases(context, open, cases),
                       reduce_by_cases(context, count, cases));
  }
  bool may_repeat = open.reducer == REDUCE_MAX || open.reducer == REDUCE_MIN || is_quantifier(open.reducer);
  Expr *left = expr_conjunction(context, open.conjuncts);
  Exprs results = {0};
  EACH (one, cases) {
    PUSH(context, results,
         expr_reduce(context, open.reducer, open.indices, expr_and(context, *one, left), open.term));
    left = may_repeat ? left : expr_and(context, left, expr_not(context, *one));
  }
  return joined_results(context, open.reducer, results);
}

// NULL if it stays whole.
static Expr *parted_by_cases(const Editor *editor, OpenReduction open) {
  Context *context = editor->context;
  EACH (conjunct, exprs_with_op(context, open.conjuncts, OP_OR)) {
    Exprs cases = {0}, own = exprs_common(context, open.indices, (*conjunct)->free);
    add_cases(context, &cases, *conjunct);
    bool pays = cases.count <= MOST_CASES && own.count < (*conjunct)->free.count &&
                editor_points(editor, own) >= FEWEST_POINTS && !is_confined(context, &open, *conjunct);
    EACH (one, cases)
      pays = pays && narrows(context, *one, own);
    if (pays) {
      open.conjuncts = exprs_without(context, open.conjuncts, *conjunct);
      return reduce_by_cases(context, open, cases);
    }
  }
  return NULL;
}

// The masks that scores hold are found later, for all the reductions that share them alike.
static Expr *show_in_reduction(Context *context, Expr *e, void *state) {
  const Editor *editor = state;
  if (e->op != OP_REDUCE)
    return e;
  bool is_of_scores = has_scores(editor, reduce_term(e), reduce_indices(e), 0);
  bool is_product = has_products(editor, e);
  bool gives_value =
      e->reducer != REDUCE_RANKED && e->reducer != REDUCE_ARGMAX && e->reducer != REDUCE_ARGMIN;
  OpenReduction open = {e->reducer, reduce_indices(e), expr_conjuncts(context, reduce_condition(e)),
                        reduce_term(e)};
  open = is_product ? open : open_reduction(editor, e);
  Exprs written = open.conjuncts;
  while (gives_value && !is_product && solve_circular_window(editor, &open))
    continue;
  open.conjuncts = without_wrapping(context, open.conjuncts);
  open.conjuncts = shown_conjuncts(editor, &open, is_product);
  while (gives_value && !is_product && solve_dilation(editor, &open))
    continue;
  Expr *parted = gives_value && !is_of_scores ? parted_by_cases(editor, open) : NULL;
  // Cases that only say how ties are broken are for a sort to read.
  if (parted && !read_comparison(editor, e, &(Comparison){0}))
    return parted;
  return exprs_within(open.conjuncts, written) && same_exprs(open.indices, reduce_indices(e))
             ? e
             : close_reduction(context, &open);
}

void show_bounds(Context *context, Program *program, const Request *request) {
  edit_program(context, program, request, NULL, show_in_reduction);
}
