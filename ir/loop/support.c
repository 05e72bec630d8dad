#include "ir/loop/support.h"

#include "ir/expr/random.h"

#include <math.h>

// Limits that keep a long chain of definitions linear.
enum { DEEPEST_WRITTEN_OUT = 48, MOST_CONJUNCTS = 16 };
// Beside ordinary scores, one this low has no weight.
#define MASKING_SCORE (-1e4)

// Unless all of `nonzero` hold the value is 0, and unless all of `unmasked` hold it is as good as -inf.
typedef struct {
  Exprs nonzero, unmasked;
} Support;

typedef struct {
  Exprs indices;
  Expr *written_out; // or NULL
  Support support;
} Named;

static Exprs joined(Context *context, Exprs a, Exprs b) {
  a.capacity = a.count; // so that adding to it makes a copy
  EACH (conjunct, b)
    if (a.count < MOST_CONJUNCTS)
      exprs_add_once(context, &a, *conjunct);
  return a;
}

static Expr *at_read(Context *context, const Named *named, Expr *read, Expr *e) {
  return expr_substitute(context, e, named->indices, (Exprs){read->operands, read->count, read->count});
}

static Expr *write_out(Context *context, Expr *e, void *state) {
  const Named *named = e->op == OP_READ ? table_get(&((Supports *)state)->definitions, e->tensor) : NULL;
  return named && named->written_out ? at_read(context, named, e, named->written_out) : e;
}

Exprs guards_of(Supports *supports, Expr *condition) {
  Context *context = supports->counter->context;
  return expr_conjuncts(context, condition->depth > DEEPEST_WRITTEN_OUT
                                     ? condition
                                     : expr_rewrite(context, condition, write_out, supports));
}

static bool has_all_indices(const Expr *read, const Expr *e) {
  Exprs subscripts = {read->operands, read->count, read->count};
  EACH (index, e->free)
    if (expr_is_index(*index) && exprs_find(subscripts, *index) < 0)
      return false;
  return true;
}

// It reads something for each element of the value, or is a draw or a hash.
static bool decides_by_element(Supports *supports, Expr *guard, const Expr *value) {
  Table seen = {0};
  Exprs nodes = {0};
  if (holds_data(supports->counter, guard))
    expr_collect(supports->counter->context, guard, &seen, &nodes);
  EACH (node, nodes)
    if (is_draw(*node) || (*node)->op == OP_BIT_XOR || (*node)->op == OP_IS_NAN || (*node)->op == OP_IS_INF ||
        ((*node)->op == OP_READ && has_all_indices(*node, guard) && has_all_indices(*node, value)))
      return true;
  return false;
}

static Exprs guards_for(Supports *supports, Expr *condition, const Expr *value) {
  Exprs all = guards_of(supports, condition), guards = {0};
  EACH (guard, all)
    if (!decides_by_element(supports, *guard, value))
      PUSH(supports->counter->context, guards, *guard);
  return guards;
}

Exprs branch_guards(Supports *supports, Expr *select, int branch) {
  Expr *condition = select->operands[0], *other = select->operands[3 - branch];
  // A NaN marks a read that is out of range, which right data never makes.
  if (other->op == OP_CONSTANT && other->kind == KIND_FLOAT && isnan(other->real))
    return (Exprs){0};
  condition = branch == 1 ? condition : expr_unary(supports->counter->context, OP_NOT, condition);
  return guards_for(supports, condition, select->operands[branch]);
}

static Support support_of(Supports *supports, Expr *e);

static Support support_of_select(Supports *supports, Expr *e) {
  Context *context = supports->counter->context;
  int branch = e->operands[2]->op == OP_CONSTANT ? 1 : 2;
  if (e->operands[1]->op == OP_CONSTANT && e->kind == KIND_FLOAT &&
      (e->operands[1]->real <= MASKING_SCORE ||
       (e->operands[1]->real == 0 && branch == 1 && e->operands[2]->real > 0)))
    branch = 2;
  const Expr *other = e->operands[3 - branch];
  if (other->op != OP_CONSTANT)
    return (Support){0};
  double rest = other->kind == KIND_FLOAT ? other->real : (double)other->integer;
  Support inner = support_of(supports, e->operands[branch]);
  if (rest == 0)
    return (Support){.nonzero = joined(context, inner.nonzero, branch_guards(supports, e, branch))};
  if (rest <= MASKING_SCORE)
    return (Support){.unmasked = joined(context, inner.unmasked, branch_guards(supports, e, branch))};
  return isnan(rest) ? inner : (Support){0};
}

static Support support_of_read(Supports *supports, Expr *read) {
  Context *context = supports->counter->context;
  const Named *named = table_get(&supports->definitions, read->tensor);
  Support support = {0};
  for (int k = 0; named && k < named->support.nonzero.count; k++)
    PUSH(context, support.nonzero, at_read(context, named, read, named->support.nonzero.items[k]));
  for (int k = 0; named && k < named->support.unmasked.count; k++)
    PUSH(context, support.unmasked, at_read(context, named, read, named->support.unmasked.items[k]));
  return support;
}

static Support find_support(Supports *supports, Expr *e) {
  Context *context = supports->counter->context;
  if (e->kind == KIND_BOOL)
    return (Support){.nonzero = guards_for(supports, e, e)};
  if (e->op == OP_SELECT || e->op == OP_READ)
    return e->op == OP_READ ? support_of_read(supports, e) : support_of_select(supports, e);
  if (!e->count || expr_bound(e).count)
    return (Support){0};
  Support first = support_of(supports, e->operands[0]),
          last = support_of(supports, e->operands[e->count - 1]);
  switch (e->op) {
  case OP_MULTIPLY:
    return (Support){joined(context, first.nonzero, last.nonzero),
                     joined(context, first.unmasked, last.unmasked)};
  case OP_ADD: return (Support){.unmasked = joined(context, first.unmasked, last.unmasked)};
  case OP_SUBTRACT: return (Support){.unmasked = first.unmasked};
  case OP_NEGATE: return (Support){.nonzero = first.nonzero};
  case OP_EXP:
  case OP_EXP2:
  case OP_SIGMOID: return (Support){.nonzero = first.unmasked};
  case OP_DIVIDE:
  case OP_CAST:
  case OP_TO_FLOAT:
  case OP_TO_INTEGER:
  case OP_AS_WRITTEN: return first;
  default: return (Support){0};
  }
}

static Support support_of(Supports *supports, Expr *e) {
  Support *known = table_get(&supports->known, e);
  if (!known) {
    known = NEW(supports->counter->context, Support);
    *known = find_support(supports, e);
    table_set(supports->counter->context, &supports->known, e, known);
  }
  return *known;
}

static bool is_shallow(Exprs conjuncts) {
  EACH (conjunct, conjuncts)
    if ((*conjunct)->depth > DEEPEST_WRITTEN_OUT)
      return false;
  return true;
}

void supports_add(Supports *supports, const Definition *definition) {
  Context *context = supports->counter->context;
  Expr *value = definition->value;
  if (definition->step || definition->targets.count || definition->condition || expr_bound(value).count)
    return;
  Named *named = NEW(context, Named);
  *named = (Named){definition->indices, .support = support_of(supports, value)};
  if (!is_shallow(named->support.nonzero) || !is_shallow(named->support.unmasked))
    named->support = (Support){0};
  if (value->kind != KIND_FLOAT && value->kind == type_kind(definition->tensor->type) &&
      value->depth <= DEEPEST_WRITTEN_OUT) {
    value = expr_rewrite(context, value, write_out, supports);
    named->written_out = value->depth <= DEEPEST_WRITTEN_OUT ? value : NULL;
  }
  table_set(context, &supports->definitions, definition->tensor, named);
}

Exprs terms_that_count(Supports *supports, Expr *reduction) {
  Support term = support_of(supports, reduce_term(reduction));
  Reducer reducer = reduction->reducer;
  Exprs hidden = {0};
  if (reducer == REDUCE_SUM || reducer == REDUCE_MEAN || reducer == REDUCE_ANY)
    hidden = term.nonzero;
  else if (reducer == REDUCE_MAX || reducer == REDUCE_LOGSUMEXP || reducer == REDUCE_ARGMAX)
    hidden = term.unmasked;
  return joined(supports->counter->context, guards_of(supports, reduce_condition(reduction)), hidden);
}
