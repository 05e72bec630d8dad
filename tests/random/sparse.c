// Conditions and statements whose work should follow the data: keys, ranges from offsets, implied bounds and
// gathered factors.
#include "tests/random/generator.h"

static Variable *add_positions(Generator *generator, Axes axes, Data data, int bound) {
  Variable *positions = add_input(generator, one_in(generator->tape, 4) ? TYPE_I64 : TYPE_I32, axes);
  positions->data = data;
  positions->bound = bound;
  size_name(generator, bound);
  return positions;
}

// Often one that an earlier statement has read, since they may then share a grouping or a search.
static Variable *positions_along(Generator *generator, const Scope *scope, int axis, Data data, int bound) {
  EACH (item, generator->variables) {
    Variable *known = *item;
    if (known->data == data && known->bound == bound && known->axes.count == 1 &&
        known->axes.items[0] == axis && !one_in(generator->tape, 4))
      return known;
  }
  int batch = one_in(generator->tape, 4) ? any_axis(generator, scope, axis) : NO_AXIS;
  Variable *positions = add_positions(
      generator, axes_with(axes_with((Axes){0}, batch == bound ? NO_AXIS : batch), axis), data, bound);
  positions->has_one_more = data == DATA_OFFSETS;
  return positions;
}

static void mark_roles(Generator *generator, int entries, int groups) {
  generator->counts_groups[generator->size_of[groups]] = true;
  generator->counts_entries[generator->size_of[entries]] = true;
}

static const char *read_key(Generator *generator, const Scope *scope, int entries, int groups, Data data) {
  mark_roles(generator, entries, groups);
  return plain_read(generator, scope, positions_along(generator, scope, entries, data, groups));
}

static const char *has_key(Generator *generator, const Scope *scope, int entries, int groups) {
  static const char *const patterns[] = {
      "`K == `v",          "`K == `v",          "`v == `K",
      "`K - `v == 0",      "`K // 2 + 1 == `v", "`K == 2 * `v",
      "`v <= `K < `v + 1", "`K % 7 == `v",      "(`K == `v or `K + 1 == `v)"};
  const char *pieces[] = {read_key(generator, scope, entries, groups, DATA_KEYS), scope->indices[groups]};
  return substitute(generator, PICK(generator->tape, patterns), "Kv", pieces);
}

// Even a shift of 0 keeps the read from giving its index an extent.
static const char *read_shifted(Generator *generator, Scope scope, const Variable *variable, int axis,
                                int shift) {
  scope.indices[axis] = FORMAT("%s + %d", scope.indices[axis], shift);
  return plain_read(generator, &scope, variable);
}

static const char *lies_in_range(Generator *generator, const Scope *scope, int entries, int groups) {
  static const char *const patterns[] = {"`P <= `n < `Q",
                                         "`P <= `n < `Q",
                                         "`P <= `n < `Q",
                                         "`Q > `n and `n >= `P",
                                         "not (`n < `P or `Q <= `n)",
                                         "`P < `n <= `Q",
                                         "(`O else 0) <= `n < `P",
                                         "`P <= 2 * `n < `Q",
                                         "`P <= `n < (`R else `N)",
                                         "`P <= `n < min(`Q, `P + 9)",
                                         "`P <= `n"};
  mark_roles(generator, entries, groups);
  const Variable *offsets = positions_along(generator, scope, groups, DATA_OFFSETS, entries);
  const char *pieces[] = {read_shifted(generator, *scope, offsets, groups, -1),
                          read_shifted(generator, *scope, offsets, groups, 0),
                          read_shifted(generator, *scope, offsets, groups, 1),
                          read_shifted(generator, *scope, offsets, groups, 2),
                          scope->indices[entries],
                          size_name(generator, entries)};
  if (!one_in(generator->tape, 5))
    return substitute(generator, PICK(generator->tape, patterns), "OPQRnN", pieces);
  Variable *lengths = add_positions(generator, offsets->axes, DATA_LENGTHS, entries);
  return FORMAT("0 <= %s - %s < %s", pieces[4], pieces[1], plain_read(generator, scope, lengths));
}

// As in packed attention: the axis lies between the start of the other index's sequence and its end.
static const char *shares_range(Generator *generator, const Scope *scope, int axis, int other) {
  static const char *const patterns[] = {"(max[`B if `P <= `i] `P) <= `j <= `i",
                                         "(max[`B if `P <= `i] `P) <= `j < (min[`B if `P > `i] `P)",
                                         "(sum[`B] (`P <= `i)) == (sum[`B] (`P <= `j))"};
  Axes taken = {0};
  for (int each = 0; each < AXES; each++)
    taken = axes_with(taken, scope->indices[each] ? each : NO_AXIS);
  int groups = new_axis(generator, taken);
  if (groups == NO_AXIS)
    return has_key(generator, scope, axis, other);
  Scope inner = *scope;
  const char *binder = bind_axis(generator, &inner, groups);
  mark_roles(generator, axis, groups);
  generator->counts_entries[generator->size_of[other]] = true;
  Variable *starts = add_positions(generator, axes_with((Axes){0}, groups), DATA_OFFSETS, other);
  starts->has_one_more = true;
  const char *pieces[] = {binder, plain_read(generator, &inner, starts), scope->indices[other],
                          scope->indices[axis]};
  return substitute(generator, PICK(generator->tape, patterns), "BPij", pieces);
}

static const char *implies_bounds(Generator *generator, const Scope *scope, int axis, int other) {
  static const char *const patterns[] = {"abs(`j - `i) <= $k",
                                         "abs(2 * `j - `i) < $k",
                                         "abs(`j - `i - 3) + $k < 7",
                                         "(`j - `i) ** 2 < 4 * $k",
                                         "(`j - `i) * (`j - `i) + `i % 3 <= 9",
                                         "max(`i - `j, `j - `i) < $k",
                                         "min(`i - `j, `j + $k - `i) >= 0",
                                         "(`j == `i - 1 or `j == `i + $k)",
                                         "(`j < $k or 0 <= `i - `j < $k)",
                                         "`j // $k == `i // 4",
                                         "abs(`j // 3 - `i // $k) <= 1",
                                         "not abs(`j - `i) > $k",
                                         "abs(`j - `i) / 2 < 1.5",
                                         "abs(`j - $n) <= $k"};
  generator->counts_entries[generator->size_of[axis]] = generator->counts_entries[generator->size_of[other]] =
      true;
  const char *pieces[] = {scope->indices[other], scope->indices[axis]};
  return expand(generator, scope, 0, substitute(generator, PICK(generator->tape, patterns), "ij", pieces));
}

const char *sparse_condition(Generator *generator, const Scope *scope, int axis, int other) {
  switch (choose(generator->tape, 10)) {
  case 0:
  case 1:
  case 2: return has_key(generator, scope, axis, other);
  case 3:
  case 4: return lies_in_range(generator, scope, axis, other);
  case 5:
  case 6: return lies_in_range(generator, scope, other, axis);
  case 7: return shares_range(generator, scope, axis, other);
  case 8: return has_key(generator, scope, other, axis);
  default: return implies_bounds(generator, scope, axis, other);
  }
}

// Under any reducer, of floats, integers or bools.
static void finish_reduction(Generator *generator, Statement statement, const Scope *inner,
                             const char *binders) {
  static const struct {
    const char *pattern;
    Kind kind;
  } exact[] = {{"sum[`B] 1", KIND_INTEGER},        {"sum[`B] $n", KIND_INTEGER},
               {"max[`B] $n", KIND_INTEGER},       {"min[`B] $n", KIND_INTEGER},
               {"argmax[`B] $x", KIND_INTEGER},    {"argmin[`B] $n", KIND_INTEGER},
               {"argmax(1)[`B] $x", KIND_INTEGER}, {"prod[`B] ($n | 1)", KIND_INTEGER},
               {"any[`B] $b", KIND_BOOL},          {"all[`B] $b", KIND_BOOL}};
  if (one_in(generator->tape, 4))
    binders = FORMAT("%s and %s", binders, expand(generator, inner, 0, "$b"));
  if (generator->has_gradient || !one_in(generator->tape, 3)) {
    const char *body = expand(generator, inner, one_in(generator->tape, 3), "$f");
    finish_statement(generator, statement, finite_reduction(generator, binders, body));
    return;
  }
  int form = choose(generator->tape, COUNT_OF(exact));
  const char *pattern = expand(generator, inner, 0, exact[form].pattern);
  finish_exact(generator, statement, exact[form].kind, substitute(generator, pattern, "B", &binders));
}

// One axis gives way to another. The next statement may then read each entry's group back.
static void add_regrouping(Generator *generator) {
  int axis = old_axis(generator), other = new_axis(generator, generator->last->axes);
  Statement statement =
      begin_statement(generator, axes_with(axes_without(generator->last->axes, axis), other));
  Scope inner = statement.scope;
  const char *binder = bind_axis(generator, &inner, axis);
  finish_reduction(generator, statement, &inner,
                   FORMAT("%s if %s", binder, sparse_condition(generator, &inner, axis, other)));
}

// Each entry against its own group's result, as in a softmax over edges.
static void add_round_trip(Generator *generator) {
  int entries = old_axis(generator), groups = new_axis(generator, generator->last->axes);
  Variable *source = generator->last;
  Statement first = begin_statement(generator, axes_with(axes_without(source->axes, entries), groups));
  Scope inner = first.scope;
  const char *binder = bind_axis(generator, &inner, entries);
  const char *key = read_key(generator, &inner, entries, groups, DATA_KEYS),
             *term = last_as_float(generator, &inner);
  finish_statement(
      generator, first,
      finite_reduction(generator, FORMAT("%s if %s == %s", binder, key, inner.indices[groups]), term));
  Statement second = begin_statement(generator, source->axes);
  Scope own = second.scope;
  own.indices[groups] = key;
  finish_statement(generator, second,
                   FORMAT("%s - (%s else 0)", term, plain_read(generator, &own, first.variable)));
}

// Over the entries that have this one's key: all, or those before it, which counts its place in its group.
static void add_peers(Generator *generator) {
  static const char *const orders[] = {"", " and `j < `i", " and `j <= `i", " and `j > `i"};
  int entries = old_axis(generator), groups = new_axis(generator, generator->last->axes);
  Statement statement = begin_statement(generator, generator->last->axes);
  Scope inner = statement.scope;
  const char *binder = bind_axis(generator, &inner, entries);
  mark_roles(generator, entries, groups);
  const Variable *keys = positions_along(generator, &inner, entries, DATA_KEYS, groups);
  const char *pieces[] = {statement.scope.indices[entries], inner.indices[entries]};
  finish_reduction(generator, statement, &inner,
                   FORMAT("%s if %s == %s%s", binder, plain_read(generator, &inner, keys),
                          plain_read(generator, &statement.scope, keys),
                          substitute(generator, PICK(generator->tape, orders), "ij", pieces)));
}

// Each row takes the weights of its group, which a subscript or a condition picks.
static void add_gathered_product(Generator *generator) {
  Axes first = generator->last->axes;
  int depth = old_axis(generator), columns = new_axis(generator, first);
  Axes kept = axes_without(first, depth);
  int groups = new_axis(generator, axes_with(first, columns));
  if (!kept.count || groups == NO_AXIS) {
    add_regrouping(generator);
    return;
  }
  int rows = kept.items[choose(generator->tape, kept.count)];
  Statement statement = begin_statement(generator, axes_with(kept, columns));
  Scope inner = statement.scope;
  const char *binders = bind_axis(generator, &inner, depth), *left = last_as_float(generator, &inner);
  Axes axes = axes_with(axes_with(axes_with((Axes){0}, groups), columns), depth);
  Variable *weights = add_input(generator, float_type(generator),
                                one_in(generator->tape, 3) ? shuffled(generator, axes) : axes);
  int form = choose(generator->tape, 5);
  if (form < 2) {
    inner.indices[groups] = read_key(generator, &inner, rows, groups, form ? DATA_KEYS : DATA_INSIDE);
  } else {
    binders = FORMAT("%s, %s", bind_axis(generator, &inner, groups), binders);
    binders =
        FORMAT("%s if %s", binders, (form == 2 ? has_key : lies_in_range)(generator, &inner, rows, groups));
  }
  const char *right = plain_read(generator, &inner, weights);
  finish_statement(generator, statement,
                   FORMAT("0.125 * sum[%s] %s * (%s%s)", binders, left, right, form == 1 ? " else 0" : ""));
}

void add_sparse_statement(Generator *generator) {
  static void (*const forms[])(Generator *) = {add_regrouping,      add_regrouping, add_regrouping,
                                               add_round_trip,      add_peers,      add_gathered_product,
                                               add_gathered_product};
  PICK(generator->tape, forms)(generator);
}
