// Says where a slope arrives at all. Elsewhere it is 0, and must not be multiplied by what the forward op
// computed there and never used, which may be NaN: 0 / 0 in the derivative of a norm that a `where` avoids.
//
// A reach is a condition like any other, in which `any` stands for the points that were summed over.
#include "passes/gradient/private.h"
#include "passes/normal/domain.h"

// A reach that is deeper gets a definition, lest each layer of a program repeat those of all later ones.
enum { DEEPEST_REACH = 16 };

Expr *any_point(Gradient *gradient, Exprs indices, Expr *condition, bool must_be_exact) {
  Context *context = gradient->context;
  Exprs used = exprs_common(context, indices, condition->free);
  if (!used.count)
    return condition;
  // What depends on the sizes alone leaves out all points or none.
  if (!must_be_exact && !domain_any(context, gradient->facts, (Domain){used, condition}, NULL)->free.count &&
      !test_kinds(gradient, condition).reads_data)
    return expr_bool(context, true);
  return expr_reduce(context, REDUCE_ANY, used, expr_bool(context, true), condition);
}

TestKinds test_kinds(Gradient *gradient, Expr *condition) {
  TestKinds kinds = {0};
  EACH (node, expr_nodes(gradient->context, condition)) {
    const Expr *e = *node;
    const TestKinds *named = e->op == OP_READ ? table_get(&gradient->reaches, e->tensor) : NULL;
    kinds.is_derived |= named || e->op == OP_OR || is_reduction(e, REDUCE_ANY);
    kinds.reads_data |= named ? named->reads_data : e->op == OP_READ;
    kinds.tests_floats |= named ? named->tests_floats : e->kind == KIND_FLOAT;
    kinds.tests_slopes |=
        named ? named->tests_slopes : e->op == OP_READ && table_get(&gradient->active, e->tensor) != NULL;
  }
  return kinds;
}

Expr *named_if_deep(Gradient *gradient, Expr *reach, const Definition *forward, Exprs indices) {
  if (reach->depth <= DEEPEST_REACH || !gradient_is_safe(gradient, reach))
    return reach;
  const char *name = format_string(gradient->context, "%s_reached", forward->tensor->name);
  Expr *read = gradient_hoist(gradient, reach, indices, name, forward->place);
  if (read != reach)
    *TABLE_RECORD(gradient->context, &gradient->reaches, read->tensor, TestKinds) =
        test_kinds(gradient, reach);
  return read;
}

// As in `j < 4 or abs(i - j) < 9`.
static bool ties_two_indices(Context *context, Expr *conjunct) {
  EACH (node, expr_nodes(context, conjunct))
    if ((*node)->op >= OP_LESS && (*node)->op <= OP_EQUAL && (*node)->operands[0]->kind == KIND_INTEGER &&
        (*node)->free.count > 1)
      return !expr_holds(conjunct, OP_REDUCE);
  return false;
}

// As a mask on a contraction a derived reach costs much, and pays only if indices or flags in memory decide
// it.
bool is_worth_a_mask(Gradient *gradient, Expr *conjunct) {
  TestKinds kinds = test_kinds(gradient, conjunct);
  return !kinds.is_derived ||
         (!kinds.tests_slopes && (kinds.reads_data || ties_two_indices(gradient->context, conjunct)));
}

static bool holds_at_some_point(Context *context, Expr *any, Exprs indices, Expr *given) {
  if (!is_plain_reduction(any, REDUCE_ANY))
    return false;
  Exprs bound = reduce_indices(any), images = {0};
  EACH (index, bound) {
    Expr *image = NULL;
    EACH (other, indices)
      if (!image && (*other)->symbol->extent == (*index)->symbol->extent && exprs_find(images, *other) < 0)
        image = *other;
    if (!image)
      return false;
    PUSH(context, images, image);
  }
  Exprs needed = expr_conjuncts(context, expr_substitute(context, reduce_term(any), bound, images));
  return exprs_within(needed, expr_conjuncts(context, given));
}

Expr *either_reach(Context *context, Expr *a, Expr *b) {
  if (a == expr_not(context, b))
    return expr_bool(context, true);
  for (int side = 0; side < 2; side++) {
    Expr *any = side ? a : b, *point = side ? b : a;
    if (holds_at_some_point(context, any, exprs_minus(context, point->free, any->free), point))
      return any;
  }
  return expr_or(context, a, b);
}

// Tries both answers to one comparison after another, for as many as `budget` allows.
static bool holds_in_every_case(Context *context, const Facts *facts, Expr *condition, int *budget) {
  condition = simplify(context, facts, condition);
  Expr *test = NULL;
  EACH (node, expr_nodes(context, condition))
    if (!test && (*node)->op >= OP_LESS && (*node)->op <= OP_NOT_EQUAL)
      test = *node;
  if (!test || --*budget < 0)
    return expr_is_true(condition);
  if (test->op >= OP_EQUAL) {
    Expr *a = test->operands[0], *b = test->operands[1];
    test = proves(context, facts, expr_at_most(context, b, a)) ? expr_less(context, b, a)
                                                               : expr_less(context, a, b);
  }
  return holds_in_every_case(context, facts_with(context, facts, test), condition, budget) &&
         holds_in_every_case(context, facts_with(context, facts, expr_not(context, test)), condition, budget);
}

bool reaches_all_points(Gradient *gradient, Expr *reach) {
  int budget = 32;
  if (reach->op != OP_OR || reach->free.count != 1 || expr_holds(reach, OP_REDUCE))
    return false;
  TestKinds kinds = test_kinds(gradient, reach);
  return !kinds.reads_data && !kinds.tests_floats &&
         holds_in_every_case(gradient->context, gradient->facts, reach, &budget);
}

// The indices of a member that all members have: its step, and then those along which they never meet.
static Exprs common_indices(Context *context, Definitions members, MemberAxes independent, int at) {
  Exprs indices = exprs_of(context, members.items[at]->step);
  EACH (axis, independent)
    PUSH(context, indices, axis->items[at]);
  return indices;
}

// Whether the readers reach the member at the step `common` has, or after it.
static Expr *reached_later(Gradient *gradient, const Definition *member, Expr *direct, Exprs own,
                           Exprs common) {
  Context *context = gradient->context;
  Exprs mixed = exprs_minus(context, member->indices, exprs_without(context, own, member->step));
  Exprs others = exprs_fresh(context, mixed);
  Expr *step = common.items[0], *other = others.items[exprs_find(mixed, member->step)];
  Expr *is_later = member->backward ? expr_at_most(context, other, step) : expr_at_most(context, step, other);
  Expr *there = expr_substitute(context, expr_substitute(context, direct, mixed, others), own, common);
  return any_point(gradient, others,
                   expr_uses(direct, member->step) ? expr_and(context, is_later, there) : there, false);
}

// Steps that lengths or masks in memory leave out may hold anything. For those that only sizes or computed
// values leave out, the search would cost too much.
Exprs reach_of_steps(Gradient *gradient, Definitions members, Exprs direct) {
  Context *context = gradient->context;
  MemberAxes independent = independent_axes(context, members);
  Exprs common = exprs_fresh(context, common_indices(context, members, independent, 0)), reaches = {0};
  common.items[0] = expr_index(context, common.items[0]->symbol->name, recurrence_steps(context, members));
  Expr *reach = expr_bool(context, false);
  for (int at = 0; at < members.count && !expr_is_true(reach); at++) {
    TestKinds kinds = test_kinds(gradient, direct.items[at]);
    Exprs own = common_indices(context, members, independent, at);
    if (kinds.reads_data && !kinds.tests_slopes)
      reach =
          expr_or(context, reach, reached_later(gradient, members.items[at], direct.items[at], own, common));
    else if (!expr_is_false(direct.items[at]))
      reach = expr_bool(context, true);
  }
  for (int at = 0; at < members.count; at++)
    PUSH(context, reaches,
         expr_substitute(context, reach, common, common_indices(context, members, independent, at)));
  return reaches;
}

Slope with_reach_in_factor(Context *context, Slope slope, Expr *reach, Expr *carried) {
  Product factors = factors_of(context, slope.value);
  Exprs conjuncts = expr_conjuncts(context, slope.condition), tests = expr_conjuncts(context, reach);
  int position = exprs_find(factors.numerators, carried);
  if (position < 0 || !tests.count || !exprs_within(tests, conjuncts))
    return slope;
  slope.condition = expr_conjunction(context, exprs_minus(context, conjuncts, tests));
  factors.numerators.items[position] = expr_float(context, 1);
  Expr *factor = expr_select(context, reach, factors_product(context, factors), expr_float(context, 0));
  slope.value = expr_multiply(context, factor, carried);
  return slope;
}

Expr *condition_within(Context *context, Expr *condition, Expr *reduction) {
  Expr *rest = expr_bool(context, true);
  EACH (conjunct, expr_conjuncts(context, condition))
    if (!holds_at_some_point(context, *conjunct, reduce_indices(reduction), reduce_condition(reduction)))
      rest = expr_and(context, rest, *conjunct);
  return expr_and(context, rest, reduce_condition(reduction));
}

// A count can be a scatter or share a loop with the slope's own sum, which `any` cannot.
Expr *spell_any(Context *context, Expr *e, void *state) {
  Gradient *gradient = state;
  if (!is_plain_reduction(e, REDUCE_ANY))
    return e;
  Domain domain = {reduce_indices(e), reduce_term(e)};
  Expr *closed = domain_any(context, gradient->facts, domain, NULL), *one = expr_integer(context, 1);
  if (closed->op != OP_REDUCE && gradient_is_safe(gradient, e))
    return closed;
  if (test_kinds(gradient, e).tests_floats)
    return e;
  return expr_less(context, expr_integer(context, 0), domain_reduce(context, domain, REDUCE_SUM, one));
}
