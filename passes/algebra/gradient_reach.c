// Says where a slope arrives at all. Elsewhere it is 0, and must not be multiplied by what the forward op
// computed there and never used, which may be NaN: 0 / 0 in the derivative of a norm that a `where` avoids.
//
// A reach is a condition like any other, in which `any` stands for the points that were summed over.
#include "passes/algebra/domain.h"
#include "passes/algebra/gradient_private.h"

// A reach that is deeper gets a definition, lest each layer of a program repeat those of all later ones.
enum { DEEPEST_REACH = 16 };

Expr *any_point(Gradient *gradient, Exprs indices, Expr *condition, bool must_be_exact) {
  Context *context = gradient->context;
  Exprs used = {0};
  EACH (index, indices)
    if (expr_uses(condition, *index))
      PUSH(context, used, *index);
  if (!used.count)
    return condition;
  // What depends on the sizes alone leaves out all points or none.
  if (!must_be_exact && !domain_any(context, gradient->facts, (Domain){used, condition}, NULL)->free.count &&
      !test_kinds(gradient, condition).reads_data)
    return expr_bool(context, true);
  return expr_reduce(context, REDUCE_ANY, used, expr_bool(context, true), condition);
}

TestKinds test_kinds(Gradient *gradient, Expr *condition) {
  Table seen = {0};
  Exprs nodes = {0};
  TestKinds kinds = {0};
  expr_collect(gradient->context, condition, &seen, &nodes);
  EACH (node, nodes) {
    const Expr *e = *node;
    const TestKinds *named = e->op == OP_READ ? table_get(&gradient->reaches, e->tensor) : NULL;
    kinds.is_derived |= named || e->op == OP_OR || (e->op == OP_REDUCE && e->reducer == REDUCE_ANY);
    kinds.reads_data |= named ? named->reads_data : e->op == OP_READ;
    kinds.tests_floats |= named ? named->tests_floats : e->kind == KIND_FLOAT;
    kinds.tests_slopes |=
        named ? named->tests_slopes : e->op == OP_READ && table_get(&gradient->active, e->tensor) != NULL;
  }
  return kinds;
}

void note_reach(Gradient *gradient, const Tensor *tensor, Expr *reach) {
  TestKinds *kinds = NEW(gradient->context, TestKinds);
  *kinds = test_kinds(gradient, reach);
  table_set(gradient->context, &gradient->reaches, tensor, kinds);
}

Expr *named_if_deep(Gradient *gradient, Expr *reach, const Definition *forward, Exprs indices) {
  if (reach->depth <= DEEPEST_REACH || !gradient_is_safe(gradient, reach))
    return reach;
  const char *name = format_string(gradient->context, "%s_reached", forward->tensor->name);
  Expr *read = gradient_hoist(gradient, reach, indices, name, forward->place);
  if (read != reach)
    note_reach(gradient, read->tensor, reach);
  return read;
}

// As a mask on a contraction a derived reach costs much, and pays only if indices or flags in memory decide
// it.
bool is_worth_a_mask(Gradient *gradient, Expr *conjunct) {
  TestKinds kinds = test_kinds(gradient, conjunct);
  return !kinds.is_derived || (kinds.reads_data && !kinds.tests_slopes);
}

static bool holds_at_some_point(Context *context, Expr *any, Exprs indices, Exprs given) {
  if (any->op != OP_REDUCE || any->reducer != REDUCE_ANY || !expr_is_true(reduce_condition(any)))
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
  EACH (conjunct, needed)
    if (exprs_find(given, *conjunct) < 0)
      return false;
  return true;
}

Expr *condition_within(Context *context, Expr *condition, Expr *reduction) {
  Exprs conjuncts = expr_conjuncts(context, condition);
  Exprs given = expr_conjuncts(context, reduce_condition(reduction));
  Expr *rest = expr_bool(context, true);
  EACH (conjunct, conjuncts)
    if (!holds_at_some_point(context, *conjunct, reduce_indices(reduction), given))
      rest = expr_and(context, rest, *conjunct);
  return expr_and(context, rest, reduce_condition(reduction));
}

// A count can be a scatter or share a loop with the slope's own sum, which `any` cannot.
static Expr *spell_any(Context *context, Expr *e, void *state) {
  Gradient *gradient = state;
  if (e->op != OP_REDUCE || e->reducer != REDUCE_ANY || !expr_is_true(reduce_condition(e)))
    return e;
  Domain domain = {reduce_indices(e), reduce_term(e)};
  Expr *closed = domain_any(context, gradient->facts, domain, NULL), *one = expr_integer(context, 1);
  if (closed->op != OP_REDUCE && gradient_is_safe(gradient, e))
    return closed;
  if (test_kinds(gradient, e).tests_floats)
    return e;
  return expr_less(context, expr_integer(context, 0), domain_reduce(context, domain, REDUCE_SUM, one));
}

Expr *with_reaches_spelled_out(Gradient *gradient, Expr *e) {
  return expr_rewrite(gradient->context, e, spell_any, gradient);
}
