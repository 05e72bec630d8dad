// Gives each patch a form that one store does rightly in any order of its points:
//
//   the patch                             becomes
//   has a condition that pins an index    a patch of fewer points (windows.h), and then as below
//   is a changed copy, or visits all      an ordinary definition
//   adds, and no two points meet          X[t] = X[t] + value
//   adds, in a type that atomics can      itself
//   adds to about all of the tensor       X = X + a scatter
//   adds otherwise                        X[t] = X[t] + the sum over the points that meet there
//   replaces, and must be deterministic   itself, at the last of the points that meet
#include "ir/index/injective.h"
#include "ir/loop/updates.h"
#include "passes/simplify/editor.h"
#include "passes/simplify/rewrites.h"
#include "passes/simplify/windows.h"

#include <math.h>

// Up to so many points, to compare each with all others is faster than the launches that would save it.
enum { FEW_POINTS = 256 };
// To clear so many entries of a table takes as long as a sort, and so many more for each of its points.
enum { ENTRIES_PER_SORT = 1 << 25, ENTRIES_PER_SORTED = 64 };

typedef struct {
  Context *context;
  Program *program;
  const Facts *facts;
  Typical typical;
  // Of the patch in hand:
  int position;
  Definition *patch;
  Exprs rivals; // the indices in which points that meet may differ
} Patcher;

static double points_of(const Patcher *patcher, Exprs indices) {
  return typical_product(patcher->context, &patcher->typical, index_extents(patcher->context, indices));
}

// With an axis for each of `first`, and then for each of the patch's indices that it uses.
static Expr *define(Patcher *patcher, const char *word, Exprs first, Expr *value) {
  Context *context = patcher->context;
  Exprs axes = exprs_joined(context, first, exprs_common(context, patcher->patch->indices, value->free));
  return insert_definition(context, patcher->program, &patcher->position, patcher->patch->tensor->name, word,
                           axes, value);
}

// The other rewrites look only at values, and what is read at other points must have a name.
static Expr *named_if_it_loops(Patcher *patcher, const char *word, Expr *e) {
  return expr_holds(e, OP_REDUCE) || expr_holds(e, OP_SCAN) ? define(patcher, word, (Exprs){0}, e) : e;
}

// What several points add to one element whatever the data is an ordinary sum.
static void sum_over_unused(Patcher *patcher) {
  Context *context = patcher->context;
  Definition *patch = patcher->patch;
  Exprs unused = patch->indices;
  EACH (target, patch->targets)
    unused = exprs_minus(context, unused, (*target)->free);
  if (!unused.count)
    return;
  Exprs tests = exprs_using(context, expr_conjuncts(context, patch->condition), unused);
  patch->value = expr_reduce(context, REDUCE_SUM, unused, expr_conjunction(context, tests), patch->value);
  patch->condition = expr_without_conjuncts(context, patch->condition, tests);
  patch->indices = exprs_minus(context, patch->indices, unused);
}

static bool take_up(Patcher *patcher) {
  Definition *patch = patcher->patch = patcher->program->definitions.items[patcher->position];
  if (patch->old)
    patcher->rivals = ambiguous_indices(patcher->context, patcher->facts, patch->targets, patch->indices);
  return patch->old;
}

// Floats that are narrower than the program's must be rounded once, and narrow integers saturate.
static bool adds_atomically(const Patcher *patcher) {
  Type type = patcher->patch->tensor->type;
  return type == TYPE_I64 || (type == patcher->program->float_type && !patcher->program->deterministic);
}

static bool is_better_whole(const Patcher *patcher) {
  const Definition *patch = patcher->patch;
  if (spanning_indices(patcher->context, patch).count == patch->targets.count)
    return true;
  return patch->joining == JOIN_ADD && patcher->rivals.count && !adds_atomically(patcher) &&
         2 * points_of(patcher, patch->indices) >=
             typical_product(patcher->context, &patcher->typical, patch->tensor->shape);
}

// A reduction of `term` over the points that meet the one in hand.
static Expr *over_rivals(const Patcher *patcher, Reducer reducer, Expr *term) {
  Context *context = patcher->context;
  Exprs own = patcher->rivals, others = exprs_fresh(context, own);
  Expr *meets = expr_substitute(context, patcher->patch->condition, own, others);
  EACH (target, exprs_using(context, patcher->patch->targets, own))
    meets = expr_and(context, meets,
                     expr_equal(context, expr_substitute(context, *target, own, others), *target));
  return expr_reduce(context, reducer, others, meets, expr_substitute(context, term, own, others));
}

// A number below that of the rivals, which is the same just for those with equal keys: how many have lower
// ones.
static Expr *dense_key(Patcher *patcher, Exprs axes, Exprs keys) {
  Context *context = patcher->context;
  Expr *position = expr_substitute(context, point_number(context, axes), axes, keys);
  for (int axis = 0; axis < axes.count; axis++)
    position = expr_select(context, inside_axis(context, keys.items[axis], axes.items[axis]->symbol->extent),
                           position, expr_integer(context, -1));
  position = define(patcher, "position", (Exprs){0}, position);
  Exprs others = exprs_fresh(context, patcher->rivals);
  Expr *is_lower = expr_less(context, expr_substitute(context, position, patcher->rivals, others), position);
  return define(patcher, "key", (Exprs){0},
                expr_reduce(context, REDUCE_SUM, others, is_lower, expr_integer(context, 1)));
}

// The number of the last point that meets the one in hand. Many points look it up in a table, which has the
// tensor's axes along which they may meet; or where those are huge, an entry for each point.
static Expr *last_rival(Patcher *patcher) {
  Context *context = patcher->context;
  const Definition *patch = patcher->patch;
  Exprs all = indices_over(context, patch->tensor->shape), axes = {0}, keys = {0};
  Expr *meets = patch->condition, *number = point_number(context, patcher->rivals);
  for (int axis = 0; axis < all.count; axis++)
    if (expr_uses_any(patch->targets.items[axis], patcher->rivals)) {
      PUSH(context, axes, all.items[axis]);
      PUSH(context, keys, patch->targets.items[axis]);
      meets = expr_and(context, meets, expr_equal(context, LAST(keys), LAST(axes)));
    }
  double points = points_of(patcher, patcher->rivals);
  Expr *table = expr_reduce(context, REDUCE_MAX, patcher->rivals, meets, number);
  if (points <= FEW_POINTS || points * points <= fmin(points_of(patcher, axes), ENTRIES_PER_SORT) ||
      !fits_a_tensor(table))
    return define(patcher, "last", (Exprs){0}, over_rivals(patcher, REDUCE_MAX, number));
  if (points_of(patcher, axes) > ENTRIES_PER_SORT + ENTRIES_PER_SORTED * points) {
    keys = exprs_of(context, dense_key(patcher, axes, keys));
    axes = exprs_of(context, expr_index(context, "key", point_count(context, patcher->rivals)));
    table = expr_reduce(
        context, REDUCE_MAX, patcher->rivals,
        expr_and(context, patch->condition, expr_equal(context, keys.items[0], axes.items[0])), number);
  }
  return expr_substitute(context, define(patcher, "last", axes, table), axes, keys);
}

static Expr *old_element(const Patcher *patcher) {
  return expr_read(patcher->context, patcher->patch->old, patcher->patch->targets.items);
}

// All that meet scatter their terms onto the last of them, which brings the old value and stores the sum.
static void add_at_last_rival(Patcher *patcher) {
  Context *context = patcher->context;
  Definition *patch = patcher->patch;
  Expr *last = last_rival(patcher), *number = point_number(context, patcher->rivals);
  Expr *owner = expr_index(context, "owner", point_count(context, patcher->rivals)),
       *is_last = expr_equal(context, last, number);
  Expr *term =
      expr_add(context, patch->value,
               expr_select(context, is_last, old_element(patcher), expr_zero(context, patch->value->kind)));
  Expr *meets = expr_and(context, patch_writes(context, patch), expr_equal(context, last, owner));
  Expr *sums = define(patcher, "sums", exprs_of(context, owner),
                      expr_reduce(context, REDUCE_SUM, patcher->rivals, meets, term));
  patch->value = expr_replace(context, sums, owner, number);
  patch->condition = expr_and(context, patch->condition, is_last);
}

static void resolve_sums(Patcher *patcher) {
  Context *context = patcher->context;
  Definition *patch = patcher->patch;
  if (patcher->rivals.count && adds_atomically(patcher))
    return;
  patch->joining = JOIN_REPLACE;
  if (!patcher->rivals.count) {
    patch->value = expr_add(context, old_element(patcher), patch->value);
    return;
  }
  patch->value = named_if_it_loops(patcher, "term", patch->value);
  if (points_of(patcher, patcher->rivals) > FEW_POINTS)
    add_at_last_rival(patcher);
  else
    patch->value = expr_add(context, old_element(patcher), over_rivals(patcher, REDUCE_SUM, patch->value));
}

static void resolve_patch(Patcher *patcher) {
  Context *context = patcher->context;
  Definition *patch = patcher->patch;
  patch->condition = named_if_it_loops(patcher, "if", patch->condition);
  EACH (target, patch->targets)
    *target = named_if_it_loops(patcher, "at", *target);
  if (patch->joining == JOIN_ADD) {
    resolve_sums(patcher);
  } else if (patcher->program->deterministic && expr_uses_any(patch->value, patcher->rivals)) {
    Expr *is_last = expr_equal(context, last_rival(patcher), point_number(context, patcher->rivals));
    patch->condition = expr_and(context, patch->condition, is_last);
  }
}

void resolve_patches(Context *context, Program *program, const Request *request) {
  Patcher patcher = {context, program, program_facts(context, program),
                     .typical = typical_sizes(context, program, request)};
  confine_updates(context, program, patcher.facts, &patcher.typical);
  for (patcher.position = 0; patcher.position < program->definitions.count; patcher.position++) {
    if (take_up(&patcher) && patcher.patch->joining == JOIN_ADD)
      sum_over_unused(&patcher);
    if (take_up(&patcher) && is_better_whole(&patcher))
      patcher.position = expand_patch(context, program, patcher.position, true);
  }
  expand_copies(context, program);
  for (patcher.position = 0; patcher.position < program->definitions.count; patcher.position++)
    if (take_up(&patcher))
      resolve_patch(&patcher);
}

void keep_old_values(Context *context, Program *program, const Request *request) {
  (void)request;
  expand_copies(context, program);
  copy_replaced_versions(context, program);
}
