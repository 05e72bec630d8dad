// Indices: how they are bound, how reads give them their extents, and the reductions over them.
#include "frontend/lower.h"

static void check_binder(OpFrame *frame, NameScope scope, SyntaxNodes binders, int position) {
  const SyntaxNode *binder = binders.items[position];
  for (int i = 0; i < position; i++) {
    if (binders.items[i]->name == binder->name)
      refuse_value(frame, binder->place,
                   format_string(frame->context, "the index '%s' is bound twice", binder->name),
                   "give each axis an index of its own; a diagonal is 'where(i == j, x, 0)'");
  }
  const NameBinding *hidden = find_binding(frame, scope, binder->name);
  if (!hidden || hidden->kind == BOUND_FAILED || hidden->kind == BOUND_FUNCTION ||
      (hidden->tensor && (hidden->tensor->shape.count || hidden->position >= scope.op_names)))
    return;
  if (!refuse_at(frame, binder->place, "'%s' is %s, and cannot also be an index", binder->name, hidden->what))
    return;
  Operand value = hidden->value;
  if (value.expr && value.expr->kind == KIND_INTEGER && value.known <= KNOWN_FROM_SIZES)
    report_note(frame->context, hidden->name.place,
                "it is defined here; an index with that extent is 'k < %s'", binder->name);
  else
    report_note(frame->context, hidden->name.place, "it is defined here; give the index another name");
}

Expr *as_extent(OpFrame *frame, Expr *extent) {
  Context *context = frame->context;
  Expr *zero = expr_integer(context, 0);
  if (!extent || proves(context, frame->facts, expr_binary(context, OP_LESS_EQUAL, zero, extent)))
    return extent;
  return expr_binary(context, OP_MAX, extent, zero);
}

Expr *unknown_extent(Context *context, Place place) {
  return expr_symbol(context, (Symbol){.role = SYMBOL_SIZE, .name = "?", .type = TYPE_I64, .place = place});
}

bool is_unknown_extent(Context *context, Expr *extent) {
  EACH (symbol, nodes_of_op(context, extent, OP_SYMBOL))
    if ((*symbol)->symbol->name[0] == '?')
      return true;
  return false;
}

Indices open_indices(OpFrame *frame, NameScope *scope, SyntaxNodes binders) {
  Context *context = frame->context;
  frame->lowering->open_indices += binders.count;
  if (frame->lowering->open_indices > NESTING_LIMIT)
    fail(context, binders.items[0]->place, "indices are nested more than %d deep", NESTING_LIMIT);
  Indices indices = {0};
  NameScope outer = *scope;
  for (int i = 0; i < binders.count; i++) {
    const SyntaxNode *binder = binders.items[i];
    check_binder(frame, outer, binders, i);
    // Earlier indices of the list are in sight only so that using one gets the right message.
    Expr *extent =
        binder->left ? as_extent(frame, lower_size(frame, *scope, binder->left, "an extent")) : NULL;
    Index *index = NEW(context, Index);
    *index = (Index){.binder = binder, .is_stated = extent != NULL};
    Symbol symbol = {.role = SYMBOL_INDEX, .name = binder->name, .type = TYPE_I64, .place = binder->place};
    symbol.extent = extent ? extent : unknown_extent(context, binder->place);
    index->symbol = expr_symbol(context, symbol);
    PUSH(context, indices, index);
    Local *local = NEW(context, Local);
    *local = (Local){
        binder->name, {.expr = index->symbol, .known = KNOWN_PER_ELEMENT, .lone = index}, scope->locals};
    scope->locals = local;
  }
  return indices;
}

// Only the shortest axis keeps every read in range.
static void refuse_two_extents(OpFrame *frame, const Index *index) {
  Context *context = frame->context;
  const Symbol *symbol = index->symbol->symbol;
  const char *first = expr_string(context, symbol->extent);
  if (!refuse_at(frame, index->other_use, "the index '%s' runs over %s in '%s', but over %s in '%s'",
                 symbol->name, expr_string(context, index->other_extent), index->other_owner, first,
                 index->first_owner))
    return;
  report_note(context, index->first_use, "here it runs over %s", first);
  bool falls_short = index->is_output_axis && index->least_extent != symbol->extent;
  report_note(
      context, (Place){0},
      "nothing is broadcast or clipped: give both axes the same size, or state the extent, '%s < %s'%s",
      symbol->name, falls_short ? first : expr_string(context, index->least_extent),
      falls_short ? ", and say with 'else' what lies beyond the shorter axis" : "");
}

void offer_extent(OpFrame *frame, Index *index, Expr *extent, const char *owner) {
  if (index->later_owner || !extent || is_unknown_extent(frame->context, extent))
    return;
  index->later_owner = owner;
  index->later_extent = extent;
}

void take_later_extents(OpFrame *frame, Indices indices) {
  EACH (index, indices)
    if (!(*index)->first_owner && (*index)->later_owner)
      take_extent(frame, *index, (*index)->later_extent, (*index)->later_owner, (*index)->binder->place);
}

bool close_indices(OpFrame *frame, Indices indices, int failures) {
  take_later_extents(frame, indices);
  frame->lowering->open_indices -= indices.count;
  bool is_sound = frame->lowering->failures == failures, all_known = true;
  EACH (item, indices) {
    const Index *index = *item;
    const char *name = index->binder->name;
    if (index->other_owner) {
      refuse_two_extents(frame, index);
      all_known = false;
    }
    if (index->is_stated || index->first_owner || frame->is_trial)
      continue;
    all_known = false;
    if (is_sound && refuse_at(frame, index->binder->place, "the index '%s' has no extent", name))
      report_note(
          frame->context, (Place){0},
          "state one, as in '%s < N'; an index takes its extent only from axes where it stands alone, "
          "and not from a read with 'else' that has only lone indices",
          name);
  }
  return all_known;
}

// Nodes remember the bounds of their indices, so those built on a stand-in extent are built again.
Exprs settle_indices(Context *context, Indices indices, Expr **roots, int count) {
  Exprs stand_ins = {0}, symbols = {0};
  EACH (index, indices) {
    PUSH(context, stand_ins, (*index)->symbol);
    PUSH(context, symbols, expr_symbol(context, *(*index)->symbol->symbol));
  }
  for (int i = 0; i < count; i++)
    roots[i] = expr_substitute(context, roots[i], stand_ins, symbols);
  return symbols;
}

// An extent counts as 0 below 0, and an axis is never negative, so max(e, 0) and e are one extent.
static Expr *plain_extent(const OpFrame *frame, Expr *e) {
  for (int i = 0; i < 2 && e->op == OP_MAX; i++) {
    if (expr_is_integer(e->operands[i], 0))
      return plain_extent(frame, e->operands[1 - i]);
  }
  Expr *known_as = table_get(&frame->same_extents, e);
  return known_as ? known_as : e;
}

bool same_extent(OpFrame *frame, Expr *a, Expr *b) {
  return a == b || plain_extent(frame, a) == plain_extent(frame, b);
}

void take_extent(OpFrame *frame, Index *index, Expr *extent, const char *owner, Place place) {
  Context *context = frame->context;
  Symbol *symbol = index->symbol->symbol;
  if (index->is_stated || (frame->is_trial && is_unknown_extent(context, extent)))
    return;
  if (!index->first_owner) {
    symbol->extent = index->least_extent = extent;
    index->first_owner = owner;
    index->first_use = place;
    return;
  }
  if (same_extent(frame, symbol->extent, extent))
    return;
  if (!index->other_owner) {
    index->other_owner = owner;
    index->other_use = place;
    index->other_extent = extent;
  }
  if (proves(context, frame->facts, expr_binary(context, OP_LESS_EQUAL, extent, index->least_extent)))
    index->least_extent = extent;
}

// In NumPy, bools along an axis choose among its elements. Here they would read the first two.
static bool looks_like_a_mask(OpFrame *frame, Expr *subscript, Expr *axis) {
  if (subscript->kind != KIND_BOOL || axis->op == OP_CONSTANT || frame->is_trial)
    return false;
  Table seen = {0};
  Exprs nodes = {0};
  expr_collect(frame->context, subscript, &seen, &nodes);
  EACH (node, nodes)
    for (int k = 0; (*node)->op == OP_READ && k < (*node)->count; k++)
      if ((*node)->tensor->shape.items[k] == axis && expr_is_index((*node)->operands[k]))
        return true;
  return false;
}

// `axis` is NULL if it is not known.
static Operand lower_subscript(OpFrame *frame, NameScope scope, const SyntaxNode *node, Expr *axis) {
  Operand value = lower_expression(frame, scope, node);
  if (value.expr && axis && looks_like_a_mask(frame, value.expr, axis))
    return refuse_value(frame, node->place,
                        format_string(frame->context,
                                      "a subscript is no mask: '%s' would read element 0 or 1",
                                      place_text(frame->context, node->place)),
                        "choose elements with a condition, as in 'sum[i if Keep[i]] X[i]' or the update "
                        "'X[i if Keep[i]] = 0', or with 'where'; if 0 or 1 is meant, write 'i64(...)'");
  if (value.expr && value.expr->kind == KIND_FLOAT)
    return refuse_value(frame, node->place,
                        format_string(frame->context, "a subscript must be an integer, but '%s' is a float",
                                      place_text(frame->context, node->place)),
                        "'/' always gives a float: divide integers with '//', or cast with 'i64(...)'");
  if (value.expr)
    value.expr = as_number(frame->context, value.expr);
  return value;
}

// Returns NULL if failed.
static Tensor *find_tensor(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  Context *context = frame->context;
  const NameBinding *binding = find_binding(frame, scope, node->name);
  binding = binding ? binding : find_forward(frame, scope, node);
  binding = binding ? binding : find_file_table(frame, scope, node->name);
  if (binding && binding->kind == BOUND_TENSOR) {
    int rank = binding->tensor->shape.count;
    if (node->items.count == rank)
      return binding->tensor;
    if (refuse_at(frame, node->place, "'%s' has %d ax%s, but is read with %d subscript%s", node->name, rank,
                  rank == 1 ? "is" : "es", node->items.count, plural_ending(node->items.count)))
      report_note(context, binding->name.place, "it is defined here");
  } else if (binding && binding->kind == BOUND_FAILED) {
    failed_value(frame);
  } else if (binding || find_local(scope, node->name)) {
    const char *what = binding ? binding->what : "a single value";
    refuse_value(frame, node->place,
                 format_string(context, "'%s' is %s, and takes no subscripts", node->name, what),
                 binding ? NULL : "a function takes elements, not tensors");
  } else if (builtin_arity(node->name) || file_find(scope.owner, node->name)) {
    refuse_value(frame, node->place, format_string(context, "'%s' is not a tensor", node->name),
                 format_string(context, "a call takes parentheses: '%s(...)'", node->name));
  } else {
    refuse_unknown(frame, scope, node);
  }
  return NULL;
}

static void give_extents(OpFrame *frame, const Tensor *tensor, const SyntaxNode *node,
                         const Operand *subscripts) {
  bool all_lone = true;
  for (int axis = 0; axis < node->items.count; axis++)
    all_lone &= subscripts[axis].lone != NULL;
  for (int axis = 0; axis < node->items.count && !(all_lone && node->right); axis++) {
    Index *index = subscripts[axis].lone;
    Expr *extent = tensor->shape.items[axis];
    if (index && !is_stand_in(frame, tensor)) {
      take_extent(frame, index, extent, node->name, node->items.items[axis]->place);
    } else if (index) {
      offer_extent(frame, index, extent, node->name);
    }
  }
}

Operand lower_read(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  Context *context = frame->context;
  const NameBinding *binding = find_binding(frame, scope, node->name);
  if (binding && binding->kind == BOUND_VALUE && !node->items.count)
    return binding->value;
  Tensor *tensor = find_tensor(frame, scope, node);
  Operand *values = NEW_ARRAY(context, Operand, node->items.count + 1);
  Expr **subscripts = NEW_ARRAY(context, Expr *, node->items.count + 1);
  bool is_sound = tensor != NULL;
  for (int axis = 0; axis < node->items.count; axis++) {
    values[axis] = lower_subscript(frame, scope, node->items.items[axis],
                                   tensor && tensor != frame->defining ? tensor->shape.items[axis] : NULL);
    subscripts[axis] = values[axis].expr;
    is_sound &= subscripts[axis] != NULL;
  }
  if (is_sound && tensor != frame->defining)
    give_extents(frame, tensor, node, values);
  else if (is_sound)
    tensor->recurrent = true;
  Expr *fallback = node->right ? lower_expression(frame, scope, node->right).expr : NULL;
  if (!is_sound || (node->right && !fallback))
    return (Operand){0};
  Expr *read = expr_read(context, tensor, subscripts);
  if (!read->place.source || !fallback)
    read->place = node->place;
  if (fallback)
    read = expr_select(context, read_in_range(context, tensor, subscripts), read, fallback);
  return stored_value(frame, read, KNOWN_PER_ELEMENT, (DeclaredType){tensor->type, tensor->declared});
}

static Operand lower_term(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  if (node->reducer == REDUCE_ANY || node->reducer == REDUCE_ALL)
    return lower_condition(frame, scope, node->left);
  Operand term = lower_expression(frame, scope, node->left);
  bool needs_float = node->reducer == REDUCE_MEAN || node->reducer == REDUCE_LOGSUMEXP;
  if (term.expr)
    term.expr = needs_float ? expr_widen(frame->context, KIND_FLOAT, term.expr)
                            : as_number(frame->context, term.expr);
  return term;
}

Operand lower_reduction(OpFrame *frame, NameScope scope, const SyntaxNode *node) {
  Context *context = frame->context;
  int failures = frame->lowering->failures;
  if ((node->reducer == REDUCE_ARGMAX || node->reducer == REDUCE_ARGMIN) && node->items.count > 1)
    refuse_value(frame, node->items.items[1]->place,
                 format_string(context, "'%s' takes one index", reducer_name(node->reducer)),
                 "run one index over both axes: 'argmax[k < M * N] X[k // N, k % N]'");
  Expr *rank = node->rank ? lower_rank(frame, scope, node) : NULL;
  Indices indices = open_indices(frame, &scope, node->items);
  Expr *parts[2];
  parts[0] = node->right ? lower_condition(frame, scope, node->right).expr : expr_bool(context, true);
  parts[1] = lower_term(frame, scope, node).expr;
  if (!close_indices(frame, indices, failures) || frame->lowering->failures > failures)
    return (Operand){0};
  Exprs symbols = settle_indices(context, indices, parts, COUNT_OF(parts));
  Expr *value = rank ? ranked_reduction(context, node->reducer, symbols, parts[0], parts[1], rank)
                     : expr_reduce(context, node->reducer, symbols, parts[0], parts[1]);
  return (Operand){.expr = value, .known = KNOWN_PER_ELEMENT};
}
