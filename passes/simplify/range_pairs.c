// Conditions on the ranges that hold a pair of positions, as attention on packed sequences may be written.
// Each becomes one that bounds the loop over either position.
#include "passes/normal/domain.h"
#include "passes/simplify/ranges.h"

// The reduction that says whether any point passes, or that none does, if `e` is one or tests a count so.
static OpenReduction open_quantifier(const Editor *editor, const Expr *e) {
  if (e->op == OP_REDUCE && is_quantifier(e->reducer))
    return open_reduction(editor, e);
  if (e->op != OP_LESS || !expr_is_integer(e->operands[0], 0) || !is_reduction(e->operands[1], REDUCE_SUM))
    return (OpenReduction){0};
  OpenReduction open = open_reduction(editor, e->operands[1]);
  open.reducer = REDUCE_ANY;
  return open.term->op == OP_CONSTANT && open.term->integer == 1 ? open : (OpenReduction){0};
}

// Sorts the conjuncts that use the owner into bounds on the second position, and `holds`. Returns the others,
// or NULL if one is neither.
static Expr *read_second_range(Context *context, Exprs conjuncts, const Ownership *second, Limits *limits,
                               Expr **holds) {
  Expr *others = expr_bool(context, true);
  EACH (conjunct, conjuncts) {
    Expr *bound = solvable_inequality(context, NULL, *conjunct);
    if (!expr_uses(*conjunct, second->owner))
      others = expr_and(context, others, *conjunct);
    else if (!expr_uses(*conjunct, second->position))
      *holds = expr_and(context, *holds, *conjunct);
    else if (!bound || !limits_add(context, limits, second->position, bound))
      return NULL;
  }
  return others;
}

// `any[b] (Start[b] <= i < Start[b + 1] and Keys[b] <= j < Keys[b + 1])` bounds j by what the owners of i
// have. Nothing else need be tested if i has one owner, or if its ranges are those of j: they then join up
// around it.
static Expr *bound_by_owners(Editor *editor, Expr *e) {
  Context *context = editor->context;
  OpenReduction open = open_quantifier(editor, e);
  Ownership first, second;
  if (open.indices.count != 1 || !read_ownership(context, open.conjuncts, open.indices, &first) ||
      !read_ownership(context, first.rest, open.indices, &second) || second.position == first.position ||
      !editor_can_hoist(editor, e))
    return e;
  Limits limits = {0};
  Expr *holds = expr_bool(context, true),
       *test = read_second_range(context, open.conjuncts, &second, &limits, &holds);
  if (!test)
    return e;
  Expr *begin = limits_first(context, limits), *end = limits_end(context, limits);
  bool joins_up = begin == first.begin && end == first.end;
  begin = read_of_table(editor, "begin", expr_reduce(context, REDUCE_MIN, open.indices, holds, begin));
  end = read_of_table(editor, "end", expr_reduce(context, REDUCE_MAX, open.indices, holds, end));
  test = expr_and(context, test,
                  expr_and(context, expr_at_most(context, begin, second.position),
                           expr_less(context, second.position, end)));
  if (!joins_up) {
    Expr *in_order = are_in_order(editor, &first);
    Expr *passes = expr_and(context, only_as_exception(context, first.owner, in_order),
                            expr_conjunction(context, open.conjuncts));
    test =
        expr_and(context, test,
                 expr_or(context, in_order,
                         expr_reduce(context, REDUCE_ANY, open.indices, passes, expr_bool(context, true))));
  }
  return open.reducer == REDUCE_ANY ? test : expr_not(context, test);
}

// If `e` adds up sums over ranges like `like`, whose terms are the same for every range, then one such term.
static Expr *term_of_each_range(Context *context, Expr *e, const Expr **like) {
  if (e->op == OP_ADD || e->op == OP_SUBTRACT) {
    Expr *terms[] = {term_of_each_range(context, e->operands[0], like),
                     term_of_each_range(context, e->operands[1], like)};
    return terms[0] && terms[1] ? expr_rebuild(context, e, terms) : NULL;
  }
  *like = *like ? *like : e;
  bool is_like =
      is_reduction(e, REDUCE_SUM) && (*like)->op == OP_REDUCE &&
      !expr_uses_any(reduce_term(e), reduce_indices(e)) &&
      same_extents(reduce_indices(e), reduce_indices(*like)) &&
      same_condition(context, reduce_condition(*like),
                     expr_substitute(context, reduce_condition(e), reduce_indices(e), reduce_indices(*like)));
  return is_like ? reduce_term(e) : NULL;
}

// A factor may count the ranges that hold a pair of points, as the slope of a score does in `sum[b, j if
// ...]`. The sum then runs over those ranges itself, which bounds its other indices.
static Expr *take_over_ranges(Editor *editor, Expr *sum) {
  Context *context = editor->context;
  EACH (factor, varying_factors(context, sum)) {
    const Definition *formula = editor_formula(editor, factor->value);
    const Expr *like = NULL;
    Expr *term = formula && !formula->tensor->declared && formula->tensor->role == TENSOR_INTERMEDIATE
                     ? term_of_each_range(context, formula->value, &like)
                     : NULL;
    Ownership ownership;
    if (!term ||
        !read_ownership(context, expr_conjuncts(context, reduce_condition(like)), reduce_indices(like),
                        &ownership) ||
        !product_exchange(context, reduce_term(sum), factor->value, factor->value))
      continue;
    Exprs owners = exprs_fresh(context, reduce_indices(like)),
          from = exprs_joined(context, formula->indices, reduce_indices(like));
    Exprs to = exprs_joined(context, expr_operands(factor->value), owners);
    Expr *condition = expr_substitute(context, reduce_condition(like), from, to);
    if (!expr_uses_any(condition, reduce_indices(sum)))
      continue;
    Expr *each = editor_share_over(editor, "each", formula->indices, term);
    return expr_reduce(
        context, REDUCE_SUM, exprs_joined(context, owners, reduce_indices(sum)),
        expr_and(context, condition, reduce_condition(sum)),
        product_exchange(context, reduce_term(sum), factor->value, expr_substitute(context, each, from, to)));
  }
  return sum;
}

Expr *bound_pairs(Editor *editor, Expr *e) {
  return (e->kind == KIND_BOOL ? bound_by_owners : take_over_ranges)(editor, e);
}
