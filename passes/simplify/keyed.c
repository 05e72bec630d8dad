// Once the points are sorted by their key, those with one key are a segment:
//
//   max[n if Id[n] == v] X[n]     is     max[p if start[v] <= p < start[v + 1]] X[order[p]]
//
// The terms keep their order, so this serves every reducer, and gives the same bits each time.
#include "ir/expr/selection.h"
#include "passes/normal/domain.h"
#include "passes/simplify/equalities.h"
#include "passes/simplify/estimates.h"
#include "passes/simplify/groups.h"
#include "passes/simplify/prefixes.h"
#include "passes/simplify/scatters.h"

#include <math.h>

// Trying each of so few groups for every term is no more than a constant times the work. Nor need so few
// pairs in all be spared.
enum { FEW_GROUPS = 16, FEW_PAIRS = 1 << 14 };

// Atomics need one launch and hardly any workspace, so a sort must be so many times faster by its rough time.
#define LEAST_GAIN 1.5

typedef struct {
  Editor *editor;
  Context *context;
  OpenReduction open; // without the conjuncts that give the key
  GroupKey key;
  Expr *group; // that the result is for
} Keyed;

// An index of the result is solved for, but stays in the term: a segment's terms may depend on its group.
static bool find_key(Keyed *keyed, Exprs results) {
  Context *context = keyed->context;
  OpenReduction *open = &keyed->open;
  Exprs keys = {0}, solved = {0};
  for (SolvedIndices next = find_solution(keyed->editor, open, results, true); next.saving > 0;
       next = find_solution(keyed->editor, open, results, true)) {
    results = exprs_minus(context, results, next.indices);
    if (exprs_using(context, next.values, solved).count || exprs_using(context, keys, next.indices).count)
      continue;
    open->conjuncts = exprs_without(context, open->conjuncts, next.conjunct);
    EACH (key, next.values)
      PUSH(context, keys, expr_select(context, next.exists, *key, expr_integer(context, -1)));
    PUSH_ALL(context, solved, next.indices);
  }
  if (!keys.count)
    return false;
  Exprs counts = index_extents(context, solved);
  keyed->key.value = joined_key(context, keys, counts, &keyed->key.groups);
  keyed->group = simplify(context, NULL, joined_key(context, solved, counts, &keyed->key.groups));
  Exprs indices = indices_of_key(context, keyed->key.value);
  keyed->key.points = exprs_common(context, indices, open->indices);
  keyed->key.batch = exprs_minus(context, indices, open->indices);
  return !have_common_index(scanned_indices(context, open), keyed->key.points);
}

// Of the widest element that a term loads.
static double term_bytes(const Keyed *keyed) {
  double bytes = 2;
  EACH (read, nodes_of_op(keyed->context, keyed->open.term, OP_READ))
    if ((*read)->free.count == keyed->open.term->free.count && (*read)->tensor->role == TENSOR_INPUT)
      bytes = fmax(bytes, type_bits((*read)->tensor->type) / 8.0);
  return bytes;
}

static double time_in_groups(const Keyed *keyed, const Expr *reduction) {
  const double lone_ps = 10, byte_ps = 0.3, dot_ps = 0.005, launches_us = 6;
  Editor *editor = keyed->editor;
  Exprs across = exprs_minus(keyed->context, reduction->free, keyed->group->free);
  double row = editor_points(editor, across) / editor_points(editor, keyed->key.batch);
  double terms = editor_points(editor, across) * editor_points(editor, keyed->open.indices);
  double term_ps = has_crossing_factors(keyed->context, close_reduction(keyed->context, &keyed->open))
                       ? dot_ps
                       : term_bytes(keyed) * byte_ps;
  return grouping_time(editor, keyed->key) + launches_us +
         1e-6 * (terms * fmax(lone_ps / row, term_ps) +
                 editor_points(editor, reduction->free) * term_bytes(keyed) * byte_ps);
}

static bool grouping_pays(const Keyed *keyed, Expr *reduction) {
  Editor *editor = keyed->editor;
  // A running value for each group may be less work than all the terms of each result's group.
  double results = editor_points(editor, exprs_minus(keyed->context, reduction->free, keyed->group->free));
  if (prefix_points(editor, reduction) <= results * editor_points(editor, keyed->open.indices))
    return false;
  double us = time_in_groups(keyed, reduction), by_atomics = scatter_time(editor, reduction);
  if (isfinite(by_atomics))
    return LEAST_GAIN * us < by_atomics;
  double groups = editor_points(editor, keyed->group->free),
         points = editor_points(editor, keyed->key.points);
  return (groups > FEW_GROUPS && groups * points > FEW_PAIRS) ||
         us < time_as_written(editor, reduction, (Exprs){0});
}

// The smallest factor that has all the indices of this one, and that no other has more than.
static int side_of(const Keyed *keyed, Factors factors, const Expr *e) {
  int side = -1;
  for (int i = 0; i < factors.count; i++) {
    Exprs own = factors.items[i].value->free;
    bool heads = exprs_within(e->free, own);
    EACH (other, factors)
      heads &= other->value->free.count == own.count || !exprs_within(own, other->value->free);
    if (heads && (side < 0 || editor_points(keyed->editor, own) <
                                  editor_points(keyed->editor, factors.items[side].value->free)))
      side = i;
  }
  return side;
}

// A test of each element is part of a side, and so can be stored with it.
static void mask_sides(Keyed *keyed, Factors factors, Expr **sides) {
  Context *context = keyed->context;
  EACH (conjunct, keyed->open.conjuncts) {
    int side = side_of(keyed, factors, *conjunct);
    if (side < 0 || !expr_holds(*conjunct, OP_READ) ||
        exprs_within((*conjunct)->free, keyed->key.value->free))
      continue;
    sides[side] = expr_select(context, *conjunct, sides[side], expr_zero(context, sides[side]->kind));
    keyed->open.conjuncts = exprs_without(context, keyed->open.conjuncts, *conjunct);
  }
}

// Each side of a contraction could be stored, with a row for each position.
static Expr *sorted_term(Keyed *keyed, const KeyGroups *groups) {
  Context *context = keyed->context;
  Expr *term = keyed->open.term, *sorted = NULL;
  if (!has_crossing_factors(context, close_reduction(context, &keyed->open)))
    return in_sorted_order(keyed->editor, groups, term);
  Factors factors = product_factors(context, term);
  Expr **sides = NEW_ARRAY(context, Expr *, factors.count);
  EACH (factor, factors) {
    Expr **side = &sides[side_of(keyed, factors, factor->value)];
    *side = apply_factor(context, *side, *factor);
  }
  mask_sides(keyed, factors, sides);
  for (int i = 0; i < factors.count; i++)
    if (sides[i])
      sorted = product_join(context, sorted,
                            (expr_uses_any(sides[i], keyed->group->free) ? in_sorted_order : sorted_operand)(
                                keyed->editor, groups, sides[i]));
  return sorted;
}

// Indices that are not sorted are reduced first, for each point by itself.
static void reduce_other_indices(Keyed *keyed) {
  Context *context = keyed->context;
  OpenReduction *open = &keyed->open;
  Exprs others = exprs_minus(context, open->indices, keyed->key.points);
  OpenReduction inner = {open->reducer, others, exprs_using(context, open->conjuncts, others), open->term};
  if (!others.count || open->reducer == REDUCE_MEAN ||
      has_crossing_factors(context, close_reduction(context, open)))
    return;
  open->term = editor_share(keyed->editor, "term", close_reduction(context, &inner));
  open->indices = keyed->key.points;
  open->conjuncts = exprs_minus(context, open->conjuncts, inner.conjuncts);
}

static Expr *point_at(Editor *editor, const KeyGroups *groups, Expr *position) {
  Context *context = editor->context;
  position = editor_share(editor, "position", position);
  Expr *point = expr_replace(context, in_sorted_order(editor, groups, groups->points.items[0]),
                             groups->position, position);
  return expr_select(context, expr_less(context, position, expr_integer(context, 0)), position, point);
}

static Expr *reduce_segment(Keyed *keyed) {
  Context *context = keyed->context;
  Editor *editor = keyed->editor;
  KeyGroups groups = group_by(editor, keyed->key);
  reduce_other_indices(keyed);
  const OpenReduction *open = &keyed->open;
  Expr *term = sorted_term(keyed, &groups);
  Expr *filter = in_sorted_order(editor, &groups, expr_conjunction(context, open->conjuncts));
  Expr *condition = expr_and(context, lies_in_group(context, &groups, keyed->group), filter);
  Exprs indices = exprs_joined(context, exprs_of(context, groups.position),
                               exprs_minus(context, open->indices, groups.points));
  if (open->reducer == REDUCE_RANKED && open->term->operands[0] != open->term->operands[1]) {
    Expr *order = in_sorted_order(editor, &groups, open->term->operands[1]);
    Expr *position =
        expr_selection(context, groups.position, condition, groups.position, order, open->term->operands[2]);
    return point_at(editor, &groups, position);
  }
  Expr *result = expr_reduce(context, open->reducer, indices, condition, term);
  return gives_position(open->reducer) ? point_at(editor, &groups, result) : result;
}

Expr *group_terms(Editor *editor, Expr *reduction) {
  Keyed keyed = {editor, editor->context, .open = open_reduction(editor, reduction)};
  Exprs results = is_selection(reduction)
                      ? exprs_without(editor->context, reduction->free, selection_rank(reduction))
                      : reduction->free;
  return find_key(&keyed, results) && grouping_pays(&keyed, reduction) ? reduce_segment(&keyed) : reduction;
}

// ---- Counts

// Finds `key == query` among the conjuncts, where the query is the key of the point `*own`, and picks a row
// of the gather in hand.
static Expr *find_own_key(Editor *editor, const OpenReduction *open, GroupKey *key, Expr **own) {
  Context *context = editor->context;
  const Grouper *grouper = editor->state;
  Expr *index = open->indices.items[0];
  EACH (conjunct, exprs_with_op(context, open->conjuncts, OP_EQUAL))
    for (int side = 0; side < 2; side++) {
      Expr *value = (*conjunct)->operands[side], *query = (*conjunct)->operands[!side];
      int known = exprs_find(grouper->known_keys, query);
      Exprs movers = exprs_minus(context, query->free, value->free);
      if (known < 0 || movers.count != 1 || movers.items[0]->symbol->extent != index->symbol->extent ||
          expr_replace(context, value, index, movers.items[0]) != query)
        continue;
      *own = movers.items[0];
      *key = (GroupKey){query, movers, exprs_without(context, indices_of_key(context, query), *own),
                        grouper->known_groups.items[known]};
      return *conjunct;
    }
  return NULL;
}

Expr *count_in_group(Editor *editor, Expr *reduction) {
  Context *context = editor->context;
  OpenReduction open = open_reduction(editor, reduction);
  if (open.reducer != REDUCE_SUM || open.indices.count != 1 || open.conjuncts.count != 2 ||
      open.term->op != OP_CONSTANT)
    return reduction;
  GroupKey key;
  Expr *own = NULL, *equality = find_own_key(editor, &open, &key, &own);
  Limits limits = {0};
  if (!equality || !limits_add(context, &limits, open.indices.items[0],
                               exprs_without(context, open.conjuncts, equality).items[0]))
    return reduction;
  // The bound parts the group just before the point itself, or just after.
  Expr *past = expr_subtract(context, (limits.lows.count ? limits.lows : limits.highs).items[0], own);
  if (!expr_is_integer(past, 0) && !expr_is_integer(past, 1))
    return reduction;
  KeyGroups groups = group_by(editor, key);
  Expr *count = expr_add(context, rank_in_group(context, &groups), past);
  if (limits.lows.count)
    count = expr_subtract(context, size_of_group(context, &groups, key.value), count);
  return expr_select(context, expr_less(context, expr_integer(context, 0), count),
                     expr_multiply(context, count, open.term), expr_zero(context, reduction->kind));
}
