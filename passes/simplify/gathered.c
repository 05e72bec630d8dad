// Where a key picks one operand of a sum for each point, neighbouring points share nothing. In sorted order
// they do:
//
//   Y[m, n] = sum[d] X[m, d] * W[Id[m], n, d]
//
//   Z[p, n] = sum[e if start[e] <= p < start[e + 1]] sum[d] X[order[p], d] * W[e, n, d]
//   Y[m, n] = Z[place[m], n]
//
// The rows of Z come in ranges, so forms/ragged.c can put them on the tensor cores.
#include "passes/normal/domain.h"
#include "passes/normal/owners.h"
#include "passes/simplify/groups.h"

#include <math.h>

// With so many rows for each key, the sum is a contraction as it stands.
enum { ENOUGH_ROWS = 8 };
enum { DEEPEST_FACTOR = 8 };

typedef struct {
  Editor *editor;
  Context *context;
  OpenReduction open; // its term is in `factors`
  Factors factors;
  Exprs keys, counts; // the loaded subscripts of one read, and the extents of their axes
  GroupKey key;
  Exprs depth;          // the indices that the dots sum over
  Factors rows, picked; // the two sides of the dots
  Factors outside;
  bool groups_strays; // the points whose key is out of range are one more group
  Expr *is_number;    // false where a factor is NaN for a key that is out of range
} Gathering;

static bool is_nan_constant(const Expr *e) {
  return e->op == OP_CONSTANT && e->kind == KIND_FLOAT && isnan(e->real);
}

static bool passes_nan_on(const Expr *e) {
  return e->kind == KIND_FLOAT && (is_plain_product(e) || e->op == OP_ADD || e->op == OP_SUBTRACT ||
                                   (e->op == OP_CAST && type_has_nan(e->type)));
}

// Takes out what makes a factor NaN at some of the points, since that would do the same to the sum.
static Expr *without_nan(Gathering *gathering, Expr *e, int depth) {
  Context *context = gathering->context;
  int live = e->op != OP_SELECT                ? 0
             : is_nan_constant(e->operands[2]) ? 1
             : is_nan_constant(e->operands[1]) ? 2
                                               : 0;
  if (live && !expr_uses_any(e->operands[0], gathering->depth)) {
    gathering->is_number = expr_and(context, gathering->is_number, operand_guard(context, e, live));
    return without_nan(gathering, e->operands[live], depth);
  }
  if (depth == DEEPEST_FACTOR || !passes_nan_on(e))
    return e;
  Exprs operands = {0};
  EACH (operand, expr_operands(e))
    PUSH(context, operands, without_nan(gathering, *operand, depth + 1));
  return expr_rebuild(context, e, operands.items);
}

static bool is_gather(const Expr *e) {
  EACH (subscript, e->op == OP_READ ? expr_operands(e) : (Exprs){0})
    if (expr_holds(*subscript, OP_READ))
      return true;
  return false;
}

// A gather that has a name of its own is written out.
static Expr *opened_gather(Context *context, Expr *e, void *editor) {
  const Definition *definition = editor_formula(editor, e);
  KeyGroups groups;
  if (!definition || e->kind != KIND_FLOAT || definition->value->kind != KIND_FLOAT ||
      expr_holds(definition->value, OP_REDUCE) || expr_holds(definition->value, OP_SCAN) ||
      reads_by_place(editor, definition->value, definition->indices, &groups))
    return e;
  EACH (read, nodes_of_op(context, definition->value, OP_READ))
    if (is_gather(*read) && (*read)->free.count == definition->indices.count) {
      Expr *value = definition_at_read(context, definition, e);
      return e->tensor->declared || e->tensor->role == TENSOR_OUTPUT
                 ? expr_cast(context, e->tensor->type, value)
                 : value;
    }
  return e;
}

// `e` as it is for the points of one group.
static Expr *of_group(const Gathering *gathering, Expr *e, Expr *group) {
  Context *context = gathering->context;
  return expr_substitute(context, e, gathering->keys, keys_of_group(context, group, gathering->counts));
}

// The key is made of the read's loaded subscripts. An index that the others use too cannot be sorted.
static bool take_key(Gathering *gathering, const Expr *read) {
  Context *context = gathering->context;
  Exprs others = {0};
  gathering->keys = gathering->counts = (Exprs){0};
  for (int axis = 0; axis < read->count; axis++) {
    Expr *subscript = read->operands[axis];
    if (expr_holds(subscript, OP_READ) && !CONTAINS(gathering->keys, subscript)) {
      PUSH(context, gathering->keys, subscript);
      PUSH(context, gathering->counts, read->tensor->shape.items[axis]);
    } else {
      exprs_add_all(context, &others, subscript->free);
    }
  }
  GroupKey *key = &gathering->key;
  key->value = joined_key(context, gathering->keys, gathering->counts, &key->groups);
  Exprs indices = indices_of_key(context, key->value);
  key->batch = exprs_common(context, indices, others);
  key->points = exprs_minus(context, indices, others);
  return key->points.count && exprs_minus(context, others, indices).count >= 2 &&
         !expr_holds(key->value, OP_SCAN) && !expr_holds(key->value, OP_REDUCE);
}

static bool is_picked(const Gathering *gathering, Expr *factor) {
  Expr *replaced =
      of_group(gathering, factor, expr_index(gathering->context, "group", gathering->key.groups));
  return replaced != factor && !expr_uses_any(replaced, gathering->key.points);
}

// The dots sum over what the read has in common with one factor of the rows: the one that leaves the smallest
// result, if any columns are left.
static bool choose_depth(Gathering *gathering, const Expr *read) {
  Context *context = gathering->context;
  Exprs own = exprs_minus(context, read->free, gathering->key.value->free);
  gathering->depth = (Exprs){0};
  EACH (factor, gathering->factors) {
    Exprs depth =
        exprs_common(context, exprs_common(context, own, gathering->open.indices), factor->value->free);
    if (expr_uses_any(factor->value, gathering->key.points) && !is_picked(gathering, factor->value) &&
        depth.count &&
        depth.count < exprs_minus(context, own, exprs_minus(context, factor->value->free, depth)).count &&
        (!gathering->depth.count ||
         editor_points(gathering->editor, depth) > editor_points(gathering->editor, gathering->depth)))
      gathering->depth = depth;
  }
  return gathering->depth.count;
}

static Expr *product_of(Context *context, Factors factors) {
  Expr *product = NULL;
  EACH (factor, factors)
    product = apply_factor(context, product, *factor);
  return product_value(context, product);
}

static Exprs depth_conjuncts(const Gathering *gathering) {
  return exprs_using(gathering->context, gathering->open.conjuncts, gathering->depth);
}

// A point whose key is out of range is in no group, and so gets the sum 0. Whether that is its sum, or
// unread.
static bool strays_vanish(const Gathering *gathering) {
  Context *context = gathering->context;
  EACH (factor, gathering->picked)
    if (expr_unwidened(factor->value)->op == OP_READ && !factor->divides &&
        exprs_within(gathering->keys, expr_operands(expr_unwidened(factor->value))))
      return true;
  Expr *is_read =
      expr_and(context, gathering->is_number, expr_conjunction(context, gathering->open.conjuncts));
  const Facts *facts = facts_with(context, gathering->editor->facts, is_read);
  for (int i = 0; i < gathering->keys.count; i++) {
    Expr *count = gathering->counts.items[i];
    if (!proves(context, facts_with(context, facts, expr_less(context, expr_integer(context, 0), count)),
                inside_axis(context, gathering->keys.items[i], count)))
      return false;
  }
  return true;
}

static Expr *read_past_the_groups(Context *context, Expr *e, void *state) {
  const Gathering *gathering = state;
  for (int axis = 0; e->op == OP_READ && axis < e->count; axis++)
    if (e->operands[axis] == gathering->key.value && e->tensor->shape.items[axis] == gathering->key.groups)
      return expr_zero(context, e->kind);
  return e;
}

// Whether all keys that are out of range pick the same operand.
static bool strays_are_alike(Gathering *gathering) {
  Context *context = gathering->context;
  Expr *picked =
      expr_rewrite(context, product_of(context, gathering->picked), read_past_the_groups, gathering);
  return !expr_uses_any(picked, gathering->key.points);
}

// False unless the two sides make a contraction once the key is one group.
static bool part_factors(Gathering *gathering, Expr *read) {
  Context *context = gathering->context;
  gathering->rows = gathering->picked = gathering->outside = (Factors){0};
  gathering->is_number = expr_bool(context, true);
  EACH (factor, gathering->factors) {
    if (!expr_uses_any(factor->value, gathering->depth)) {
      PUSH(context, gathering->outside, *factor);
      continue;
    }
    bool picks = is_picked(gathering, factor->value) || !expr_uses_any(factor->value, gathering->key.points);
    PUSH(context, *(picks ? &gathering->picked : &gathering->rows), *factor);
    if (picks)
      LAST(gathering->picked).value = without_nan(gathering, factor->value, 0);
  }
  gathering->groups_strays = !strays_vanish(gathering);
  Expr *rows = product_of(context, gathering->rows);
  Exprs own = exprs_minus(context, rows->free, read->free);
  EACH (conjunct, depth_conjuncts(gathering))
    if (!exprs_within((*conjunct)->free, exprs_joined(context, gathering->key.value->free, rows->free)))
      return false;
  return exprs_minus(context, exprs_minus(context, read->free, gathering->key.value->free), rows->free)
             .count &&
         editor_points(gathering->editor, own) < ENOUGH_ROWS &&
         (!gathering->groups_strays || strays_are_alike(gathering));
}

// As written, each multiply-add loads its own operand. Grouped, each group's is loaded once, but the points
// must be sorted, moved there and back, and cut into tiles.
static bool grouping_pays(const Gathering *gathering, const Expr *read) {
  const double loaded_ps = 0.4, operand_ps = 0.7, dot_ps = 0.02, moved_ps = 2.5, listed_ps = 1,
               launches_us = 8;
  Editor *editor = gathering->editor;
  Context *context = gathering->context;
  GroupKey key = gathering->key;
  Exprs own = exprs_minus(context, read->free, key.value->free);
  double batch = editor_points(editor, key.batch), points = editor_points(editor, key.points);
  double groups = fmax((double)typical_value(context, &editor->typical, key.groups), 1);
  double operand = editor_points(editor, own), depth = editor_points(editor, gathering->depth);
  double used = groups * (1 - exp(-points / groups));
  double alone = fmax(points * loaded_ps, used * operand_ps) * operand;
  double grouped = (used * operand_ps + points * dot_ps) * operand +
                   points * (depth + operand / depth) * moved_ps + groups * groups * listed_ps;
  return suits_ragged_tiles(points, groups) &&
         1e-6 * batch * (alone - grouped) > launches_us + grouping_time(editor, key);
}

static Expr *sum_in_groups(const Gathering *gathering) {
  Context *context = gathering->context;
  Editor *editor = gathering->editor;
  KeyGroups groups = group_by(editor, gathering->key);
  Expr *group =
      expr_index(context, "group",
                 expr_add(context, gathering->key.groups, expr_integer(context, gathering->groups_strays)));
  // A test of the row's elements is part of the operand, and so can be stored with it.
  Expr *rows = product_of(context, gathering->rows);
  rows = sorted_operand(
      editor, &groups,
      expr_select(context,
                  expr_conjunction(context, exprs_using(context, depth_conjuncts(gathering), groups.points)),
                  rows, expr_zero(context, rows->kind)));
  Expr *picked =
      simplify(context, editor->facts, of_group(gathering, product_of(context, gathering->picked), group));
  Exprs conjuncts = depth_conjuncts(gathering);
  conjuncts = exprs_minus(context, conjuncts, exprs_using(context, conjuncts, groups.points));
  Expr *dots = expr_reduce(context, REDUCE_SUM, gathering->depth, expr_conjunction(context, conjuncts),
                           expr_multiply(context, rows, picked));
  Expr *sorted = expr_reduce(context, REDUCE_SUM, exprs_of(context, group),
                             lies_in_group(context, &groups, group), dots);
  return at_own_place(editor, &groups, "grouped", sorted);
}

// Whether the dots have any terms. Without, their sum is 0 whatever the other factors are.
static Expr *has_terms(const Gathering *gathering) {
  Context *context = gathering->context;
  Domain depth = {gathering->depth, expr_conjunction(context, depth_conjuncts(gathering))};
  return domain_any(context, gathering->editor->facts, depth, NULL);
}

static Expr *grouped_sum(const Gathering *gathering) {
  Context *context = gathering->context;
  Expr *dots = sum_in_groups(gathering);
  if (!expr_is_true(gathering->is_number))
    dots = expr_select(context, gathering->is_number, dots, expr_float(context, NAN));
  Exprs conjuncts = exprs_minus(context, gathering->open.conjuncts, depth_conjuncts(gathering));
  Exprs indices = exprs_minus(context, gathering->open.indices, gathering->depth);
  if (gathering->outside.count || !expr_is_true(gathering->is_number))
    PUSH(context, conjuncts, has_terms(gathering));
  Expr *condition = expr_conjunction(context, conjuncts);
  Expr *term =
      gathering->outside.count ? expr_multiply(context, product_of(context, gathering->outside), dots) : dots;
  return indices.count ? expr_reduce(context, REDUCE_SUM, indices, condition, term)
                       : expr_select(context, condition, term, expr_zero(context, term->kind));
}

static void add_factors(Context *context, Expr *e, Factors *factors) {
  if (e->kind == KIND_FLOAT || e->op != OP_MULTIPLY || e->depth > DEEPEST_FACTOR) {
    PUSH_ALL(context, *factors, product_factors(context, e));
    return;
  }
  EACH (operand, expr_operands(e))
    add_factors(context, *operand, factors);
}

Expr *group_operands(Editor *editor, Expr *sum) {
  Context *context = editor->context;
  if (!is_reduction(sum, REDUCE_SUM) || expr_holds(sum, OP_SCAN) || expr_holds(sum, OP_RANKED))
    return sum;
  Expr *opened = expr_rewrite(context, sum, opened_gather, editor);
  Gathering gathering = {editor, context, .open = open_reduction(editor, opened)};
  add_factors(context, gathering.open.term, &gathering.factors);
  EACH (read, nodes_of_op(context, gathering.open.term, OP_READ))
    if (is_gather(*read) && exprs_within((*read)->free, gathering.open.term->free) &&
        take_key(&gathering, *read) && choose_depth(&gathering, *read) && part_factors(&gathering, *read) &&
        grouping_pays(&gathering, *read))
      return grouped_sum(&gathering);
  return sum;
}
