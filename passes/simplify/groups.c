// Few groups are counted: each block of points has a histogram, a scan adds those up, and a point finds its
// place from them and from the earlier points of its own block. More groups take a radix sort, and a
// bisection for the start of each.
#include "passes/simplify/groups.h"

#include "ir/expr/selection.h"
#include "passes/normal/bisection.h"
#include "passes/simplify/estimates.h"

#include <math.h>

enum { BLOCK_POINTS = 256, MOST_COUNTED = 1024 };
// A block is no shorter than this share of the groups, so that the histograms take no more room than a few
// copies of the keys, however many groups a launch has.
enum { GROUPS_TO_A_POINT = MOST_COUNTED / BLOCK_POINTS };

// Reads of what it has defined, at indices of its own.
struct Sorting {
  Exprs batch, points;
  Expr *position, *group; // the groups go on with that of the strays, and an empty one
  Expr *label;            // the key of a point, or the number of groups where that is out of range
  Expr *start, *place;
  Exprs order;   // for each of the points' indices
  Sorting *next; // with the same key, but other groups or another batch
  Expr *rank;    // NULL if it follows from the place
};

typedef struct {
  Editor *editor;
  Context *context;
  Sorting *sorting;
  Expr *point, *label; // one index over all the points, and the label there
  Expr *number;        // that index, for the points of the sorting
} Sorter;

static Expr *product_of(Context *context, Exprs factors) {
  Expr *product = expr_integer(context, 1);
  EACH (factor, factors)
    product = expr_multiply(context, product, *factor);
  return product;
}

static Expr *from_digits(Context *context, Exprs digits, Exprs counts) {
  Expr *number = expr_integer(context, 0);
  for (int i = 0; i < digits.count; i++)
    number = expr_add(context, expr_multiply(context, number, counts.items[i]), digits.items[i]);
  return number;
}

Exprs indices_of_key(Context *context, Expr *key) {
  Exprs listed = {0};
  EACH (read, nodes_of_op(context, key, OP_READ))
    EACH (subscript, expr_operands(*read))
      exprs_add_all(context, &listed, (*subscript)->free);
  return expr_free_in_order(context, key, listed);
}

Expr *joined_key(Context *context, Exprs keys, Exprs counts, Expr **groups) {
  *groups = product_of(context, counts);
  Expr *exists = expr_bool(context, true);
  for (int i = 0; i < keys.count; i++)
    exists = expr_and(context, exists, inside_axis(context, keys.items[i], counts.items[i]));
  return keys.count == 1
             ? keys.items[0]
             : expr_select(context, exists, from_digits(context, keys, counts), expr_integer(context, -1));
}

Exprs keys_of_group(Context *context, Expr *group, Exprs counts) {
  Exprs keys = exprs_joined(context, counts, (Exprs){0});
  for (int i = counts.count - 1; i > 0; i--) {
    keys.items[i] = expr_binary(context, OP_MODULO, group, counts.items[i]);
    group = expr_binary(context, OP_FLOOR_DIVIDE, group, counts.items[i]);
  }
  keys.items[0] = group;
  return keys;
}

// ---- Making one

static Exprs batch_and(const Sorter *sorter, Expr *first, Expr *second) {
  Exprs indices = exprs_joined(sorter->context, sorter->sorting->batch, exprs_of(sorter->context, first));
  if (second)
    PUSH(sorter->context, indices, second);
  return indices;
}

static Definition *define_numbers(const Sorter *sorter, const char *word, Exprs indices, Expr *value) {
  Definition *definition = editor_define(sorter->editor, word, indices, value);
  definition->tensor->type = TYPE_I32;
  definition->tensor->declared = true;
  return definition;
}

static Expr *numbers(const Sorter *sorter, const char *word, Exprs indices, Expr *value) {
  return definition_read(sorter->context, define_numbers(sorter, word, indices, value));
}

// Stores the value for each point of `from` at `target`, which takes every value once. Returns a read at
// `to`.
static Expr *permuted(const Sorter *sorter, const char *word, Expr *from, Expr *value, Expr *target,
                      Expr *to) {
  Definition *definition = define_numbers(sorter, word, batch_and(sorter, to, NULL), value);
  Expr *read = definition_read(sorter->context, definition);
  definition->indices = batch_and(sorter, from, NULL);
  definition->targets = batch_and(sorter, target, NULL);
  definition->condition = expr_bool(sorter->context, true);
  definition->joining = JOIN_REPLACE;
  return read;
}

// Each index of the point is stored, which spares the copies of a dot's operand a division in every step.
static Exprs digits_of(const Sorter *sorter, Expr *point) {
  return keys_of_group(sorter->context, point, index_extents(sorter->context, sorter->sorting->points));
}

static Expr *sum_over(Context *context, Expr *index, Expr *condition, Expr *term) {
  return expr_reduce(context, REDUCE_SUM, exprs_of(context, index), condition, term);
}

static Expr *sum_before(Context *context, Expr *index, Expr *term) {
  Expr *carry = expr_symbol(context, (Symbol){.role = SYMBOL_CARRY, .name = "sum", .type = TYPE_I64});
  Expr *so_far =
      expr_scan(context, expr_add(context, carry, term), expr_integer(context, 0), carry, index, false);
  return expr_subtract(context, so_far, term);
}

// Returns the place of each point.
static Expr *count_blocks(const Sorter *sorter) {
  Context *context = sorter->context;
  Sorting *sorting = sorter->sorting;
  Expr *group = sorting->group, *total = sorter->point->symbol->extent, *one = expr_integer(context, 1);
  Expr *length = expr_binary(
      context, OP_MAX, expr_integer(context, BLOCK_POINTS),
      expr_binary(context, OP_FLOOR_DIVIDE, group->symbol->extent, expr_integer(context, GROUPS_TO_A_POINT)));
  Expr *block = expr_index(context, "block", expr_ceil_divide(context, total, length));
  Expr *own = expr_index(context, "own", length), *other = expr_index(context, "other", length);
  Expr *first = expr_multiply(context, block, length), *others = expr_add(context, first, other);
  Expr *label = expr_replace(context, sorter->label, sorter->point, expr_add(context, first, own));
  Expr *other_label = expr_replace(context, sorter->label, sorter->point, others);
  Exprs bins = batch_and(sorter, block, group);
  Expr *counts = numbers(
      sorter, "counts", bins,
      sum_over(context, other,
               expr_and(context, expr_less(context, others, total), expr_equal(context, other_label, group)),
               one));
  Expr *earlier = numbers(sorter, "earlier", bins, sum_before(context, block, counts));
  Expr *sizes = numbers(sorter, "sizes", batch_and(sorter, group, NULL),
                        sum_over(context, block, expr_bool(context, true), counts));
  sorting->start =
      numbers(sorter, "start", batch_and(sorter, group, NULL), sum_before(context, group, sizes));
  Expr *neighbours = sum_over(context, other, expr_less(context, other, own),
                              expr_widen(context, KIND_INTEGER, expr_equal(context, other_label, label)));
  Expr *rank = numbers(sorter, "rank", batch_and(sorter, block, own),
                       expr_add(context, expr_replace(context, earlier, group, label), neighbours));
  Expr *in_blocks[] = {block, own};
  rank = expr_substitute(
      context, rank, (Exprs){in_blocks, 2, 2},
      keys_of_group(context, sorter->point, index_extents(context, (Exprs){in_blocks, 2, 2})));
  sorting->rank = expr_replace(context, rank, sorter->point, sorter->number);
  Expr *place = numbers(sorter, "places", batch_and(sorter, sorter->point, NULL),
                        expr_add(context, expr_replace(context, sorting->start, group, sorter->label), rank));
  place->tensor->is_kept = true;
  EACH (digit, digits_of(sorter, sorter->point))
    PUSH(context, sorting->order, permuted(sorter, "order", sorter->point, *digit, place, sorting->position));
  return place;
}

// Returns the place of each point.
static Expr *sort_labels(const Sorter *sorter) {
  Context *context = sorter->context;
  Sorting *sorting = sorter->sorting;
  Expr *position = sorting->position, *always = expr_bool(context, true);
  Expr *last = expr_plus(context, sorting->group->symbol->extent, -1);
  // A selection takes the largest first. The clamp tells it how few bits there are.
  Expr *key =
      expr_subtract(context, last, expr_clamp(context, sorter->label, expr_integer(context, 0), last));
  Exprs positions = batch_and(sorter, position, NULL);
  Expr *keys = numbers(sorter, "sorted", positions,
                       expr_selection(context, sorter->point, always, key, key, position));
  Expr *order = numbers(sorter, "points", positions,
                        expr_selection(context, sorter->point, always, sorter->point, key, position));
  EACH (digit, digits_of(sorter, order))
    PUSH(context, sorting->order, *digit == order ? order : numbers(sorter, "order", positions, *digit));
  Expr *is_earlier = expr_less(context, expr_subtract(context, last, sorting->group), keys);
  sorting->start =
      numbers(sorter, "start", batch_and(sorter, sorting->group, NULL),
              bisect(context, whole_bisection(context, sorter->editor->facts, position, is_earlier)));
  sorting->start->tensor->is_kept = true;
  return permuted(sorter, "places", position, position, order, sorter->point);
}

static bool is_counted(const Editor *editor, GroupKey key) {
  return typical_value(editor->context, &editor->typical, key.groups) <= MOST_COUNTED;
}

static void require_few(Editor *editor, Expr *count, const char *message) {
  Expr *is_few = expr_less(editor->context, count, expr_integer(editor->context, INT32_MAX));
  if (!proves(editor->context, editor->facts, is_few))
    require_once(editor->context, editor->program, (Requirement){is_few, message, editor->current->place});
}

static Sorting *sort_points(Editor *editor, GroupKey key) {
  Context *context = editor->context;
  Exprs extents = index_extents(context, key.points);
  Expr *total = product_of(context, extents);
  require_few(editor, total, "fewer than 2^31 points can be grouped by a key");
  // This changes no number, but tells every pass that positions are small.
  total = expr_binary(context, OP_MIN, total, expr_integer(context, INT32_MAX));
  require_few(editor, key.groups, "a key can have fewer than 2^31 groups");
  Sorting *sorting = NEW(context, Sorting);
  *sorting = (Sorting){key.batch, key.points, expr_index(context, "position", total),
                       .group = expr_index(context, "group", expr_plus(context, key.groups, 2))};
  Sorter sorter = {editor, context, sorting, expr_index(context, "point", total),
                   .number = from_digits(context, key.points, extents)};
  Expr *label = expr_select(context, inside_axis(context, key.value, key.groups), key.value, key.groups);
  sorter.label =
      numbers(&sorter, "label", batch_and(&sorter, sorter.point, NULL),
              expr_substitute(context, label, key.points, keys_of_group(context, sorter.point, extents)));
  sorting->label = expr_replace(context, sorter.label, sorter.point, sorter.number);
  Expr *place = is_counted(editor, key) ? count_blocks(&sorter) : sort_labels(&sorter);
  sorting->place = numbers(&sorter, "place", exprs_joined(context, key.batch, key.points),
                           expr_replace(context, place, sorter.point, sorter.number));
  return sorting;
}

static Expr *identity_of(Editor *editor, GroupKey key) {
  return canonical_key(editor->context, &editor->pool, exprs_joined(editor->context, key.batch, key.points),
                       key.value);
}

static Sorting *sorting_for(Editor *editor, GroupKey key) {
  const Grouper *grouper = editor->state;
  Sorting *sorting = table_get(&grouper->sortings, identity_of(editor, key));
  while (sorting && (sorting->batch.count != key.batch.count ||
                     sorting->group->symbol->extent != expr_plus(editor->context, key.groups, 2)))
    sorting = sorting->next;
  return sorting;
}

double grouping_time(Editor *editor, GroupKey key) {
  const double counted_ps = 40, launches_us = 14;
  if (sorting_for(editor, key))
    return 0;
  Context *context = editor->context;
  double rows = editor_points(editor, key.batch), points = rows * editor_points(editor, key.points);
  if (is_counted(editor, key))
    return launches_us + 1e-6 * counted_ps * fmax(points, rows * BLOCK_POINTS);
  Expr *point = expr_index(context, "point", product_of(context, index_extents(context, key.points)));
  return sorted_time(editor, key.batch, point,
                     rows * (double)typical_value(context, &editor->typical, key.groups), points);
}

static KeyGroups groups_at(Context *context, const Sorting *sorting, Exprs batch, Exprs points) {
  return (KeyGroups){sorting, points, batch, expr_symbol(context, *sorting->position->symbol)};
}

KeyGroups group_by(Editor *editor, GroupKey key) {
  Context *context = editor->context;
  Grouper *grouper = editor->state;
  Expr *identity = identity_of(editor, key);
  Sorting *sorting = sorting_for(editor, key);
  grouper->uses++;
  if (!sorting) {
    sorting = sort_points(editor, key);
    sorting->next = table_get(&grouper->sortings, identity);
    table_set(context, &grouper->sortings, identity, sorting);
    table_set(context, &grouper->sortings, sorting->place->tensor, sorting);
  }
  return groups_at(context, sorting, key.batch, key.points);
}

// ---- Using one

// One of the sorting's reads, at the indices of its user.
static Expr *for_user(Context *context, const KeyGroups *groups, Expr *e) {
  const Sorting *sorting = groups->sorting;
  Exprs from = exprs_joined(context, sorting->batch, sorting->points),
        to = exprs_joined(context, groups->batch, groups->points);
  PUSH(context, from, sorting->position);
  PUSH(context, to, groups->position);
  return expr_substitute(context, e, from, to);
}

static Expr *start_of_group(Context *context, const KeyGroups *groups, Expr *group) {
  return expr_replace(context, for_user(context, groups, groups->sorting->start), groups->sorting->group,
                      group);
}

Expr *lies_in_group(Context *context, const KeyGroups *groups, Expr *group) {
  return expr_and(
      context, expr_at_most(context, start_of_group(context, groups, group), groups->position),
      expr_less(context, groups->position, start_of_group(context, groups, expr_plus(context, group, 1))));
}

Expr *place_of_point(Context *context, const KeyGroups *groups) {
  return for_user(context, groups, groups->sorting->place);
}

Expr *rank_in_group(Context *context, const KeyGroups *groups) {
  const Sorting *sorting = groups->sorting;
  if (sorting->rank)
    return for_user(context, groups, sorting->rank);
  return expr_subtract(context, place_of_point(context, groups),
                       start_of_group(context, groups, for_user(context, groups, sorting->label)));
}

Expr *size_of_group(Context *context, const KeyGroups *groups, Expr *group) {
  return expr_subtract(context, start_of_group(context, groups, expr_plus(context, group, 1)),
                       start_of_group(context, groups, group));
}

Expr *in_sorted_order(Editor *editor, const KeyGroups *groups, Expr *e) {
  Context *context = editor->context;
  Exprs from = exprs_joined(context, groups->points, exprs_of(context, place_of_point(context, groups)));
  Exprs to = {0};
  EACH (digit, groups->sorting->order)
    PUSH(context, to, for_user(context, groups, *digit));
  PUSH(context, to, groups->position);
  return expr_substitute(context, e, from, to);
}

// Each position has a row of its own, in memory too.
static Expr *share_rows(Editor *editor, const KeyGroups *groups, const char *word, Expr *sorted) {
  Context *context = editor->context;
  Exprs order = exprs_joined(context, groups->batch, exprs_of(context, groups->position));
  exprs_add_all(context, &order, editor->current->indices);
  return editor_share_over(editor, word, order, sorted);
}

Expr *sorted_operand(Editor *editor, const KeyGroups *groups, Expr *e) {
  Expr *sorted = in_sorted_order(editor, groups, e);
  bool is_in_order = sorted->op == OP_READ && CONTAINS(expr_operands(sorted), groups->position);
  return is_in_order || sorted == e ? sorted : share_rows(editor, groups, "rows", sorted);
}

bool reads_by_place(Editor *editor, Expr *e, Exprs indices, KeyGroups *groups) {
  const Grouper *grouper = editor->state;
  EACH (read, grouper->sortings.count ? nodes_of_op(editor->context, e, OP_READ) : (Exprs){0}) {
    const Sorting *sorting = table_get(&grouper->sortings, (*read)->tensor);
    Exprs at = expr_operands(*read);
    if (!sorting || (*read)->free.count != at.count || !exprs_within(at, indices) ||
        !same_exprs(index_extents(editor->context, at), (*read)->tensor->shape))
      continue;
    int batch = sorting->batch.count;
    *groups = groups_at(editor->context, sorting, (Exprs){at.items, batch, batch},
                        (Exprs){at.items + batch, at.count - batch, at.count - batch});
    return true;
  }
  return false;
}

Expr *at_own_place(Editor *editor, const KeyGroups *groups, const char *word, Expr *sorted) {
  Context *context = editor->context;
  return expr_replace(context, share_rows(editor, groups, word, sorted), groups->position,
                      place_of_point(context, groups));
}
