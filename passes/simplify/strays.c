// Follows stray reads through a program, from its first definition to its last.
#include "passes/simplify/strays.h"

#include "ir/expr/selection.h"
#include "ir/loop/recurrence.h"
#include "ir/loop/updates.h"
#include "passes/simplify/editor.h"

// Longer lists are joined, one item to each of the first tensors and one for the rest; larger tests become
// definitions.
enum { MOST_STRAYS = 64, MOST_NAMED = 16, MOST_GUARDS = 24, LARGEST_TEST = 160 };

typedef struct {
  StrayMap *map;
  Context *context;
  const Definition *current;
  Table known; // the list of each node of the current definition
  Definitions done;
} StrayFinder;

static Strays strays_in(StrayFinder *finder, Expr *e);

Strays strays_of(const StrayMap *map, const Tensor *tensor) {
  const Strays *strays = table_get(&map->strays, tensor);
  return strays ? *strays : (Strays){0};
}

const char *stray_message(Context *context, const Tensor *tensor) {
  if (!tensor)
    return "one of many reads is out of range, and has no 'else'; the reference evaluator says which";
  return format_string(context, "a read of '%s' is out of range, and has no 'else'", tensor->name);
}

// ---- Lists

static void add_stray(Context *context, Strays *strays, Stray stray) {
  EACH (other, *strays)
    if (other->test == stray.test && other->tensor == stray.tensor && other->read == stray.read &&
        other->axis == stray.axis && other->sum == stray.sum && other->sum_strays == stray.sum_strays &&
        exprs_within(other->guards, stray.guards))
      return;
  if (!expr_is_false(stray.test))
    PUSH(context, *strays, stray);
}

Strays take_alike(Context *context, Strays *strays, bool by_read) {
  Stray first = strays->items[0];
  Strays alike = {0}, others = {0};
  EACH (stray, *strays) {
    bool is_alike = stray->tensor == first.tensor &&
                    (!by_read || (stray->read == first.read && stray->axis == first.axis));
    PUSH(context, *(is_alike ? &alike : &others), *stray);
  }
  *strays = others;
  return alike;
}

static void add_under(StrayFinder *finder, Strays *strays, Expr *condition, Strays more) {
  bool is_plain = expr_is_true(condition);
  if (is_plain && !strays->count) {
    *strays = (Strays){more.items, more.count, more.count};
    return;
  }
  EACH (stray, more)
    add_stray(finder->context, strays, is_plain ? *stray : stray_under(finder->map, condition, *stray));
}

// Each path through shared nodes has its own guards, so a list could grow as a power of the program.
static Strays kept_short(Context *context, Strays strays) {
  bool is_long = strays.count > MOST_STRAYS;
  EACH (stray, strays)
    is_long |= stray->guards.count > MOST_GUARDS;
  if (!is_long)
    return strays;
  Strays joined = {0};
  Stray rest = {.test = expr_bool(context, false)};
  while (strays.count) {
    Stray all = {strays.items[0].tensor, .test = expr_bool(context, false)};
    EACH (stray, take_alike(context, &strays, false))
      all.test = expr_or(context, all.test, stray_condition(context, stray));
    // A tensor with no name is a marker: see passed_on.
    if (all.tensor && (joined.count < MOST_NAMED || !all.tensor->name))
      PUSH(context, joined, all);
    else
      rest.test = expr_or(context, rest.test, all.test);
  }
  add_stray(context, &joined, rest);
  return joined;
}

// ---- Definitions of our own

// It has no name until it is added.
static Definition *new_definition(StrayFinder *finder, Exprs axes, Expr *value) {
  return define_intermediate(finder->context, finder->map->program, NULL, axes, value,
                             finder->current->place);
}

// Returns a read of it. The program's list holds it at once, so that its name counts as taken; `done` has the
// right order.
static Expr *add_definition(StrayFinder *finder, Definition *definition) {
  Context *context = finder->context;
  Program *program = finder->map->program;
  definition->tensor->name = unused_tensor_name(context, program, finder->current->tensor->name, "strays");
  PUSH(context, program->definitions, definition);
  PUSH(context, finder->done, definition);
  return definition_read(context, definition);
}

// The indices of the current definition that `e` uses, and those of `others`, in its order.
static Exprs axes_of(const StrayFinder *finder, const Expr *e, Exprs others) {
  return exprs_common(finder->context, finder->current->indices,
                      exprs_joined(finder->context, e->free, others));
}

static Stray with_test(Stray stray, Expr *test) {
  stray.guards = (Exprs){0};
  stray.test = test;
  stray.subscript = NULL;
  return stray;
}

// ---- Expressions

// What an integer that is only passed along was computed as.
static Expr *origin_of(const StrayMap *map, Expr *e) {
  while (e->op == OP_CAST && e->operands[0]->kind == KIND_INTEGER)
    e = e->operands[0];
  const Definition *definition = formula_of(&map->definitions, e);
  if (!definition || definition->value->kind != KIND_INTEGER || expr_holds(definition->value, OP_SCAN))
    return e;
  return origin_of(map, definition_at_read(map->context, definition, e));
}

// As for a remainder, a clamp or an argmax. A cast on the way only brings such a value nearer to 0.
static bool strays_only_if_empty(const StrayMap *map, Expr *subscript, Expr *extent) {
  Context *context = map->context;
  Expr *zero = expr_integer(context, 0), *origin = origin_of(map, subscript);
  Facts *facts = facts_with(context, map->facts, expr_less(context, zero, extent));
  if (!is_reduction(origin, REDUCE_ARGMAX) && !is_reduction(origin, REDUCE_ARGMIN))
    return proves(context, facts, inside_axis(context, origin, extent));
  Expr *last = expr_subtract(context, origin->operands[2]->symbol->extent, expr_integer(context, 1));
  return expr_is_true(reduce_condition(origin)) && proves(context, facts, inside_axis(context, last, extent));
}

// A position among all the points of an axis lies outside it only if its rank does. Returns that test, or
// NULL.
static Expr *rank_strays(const StrayMap *map, Expr *subscript, Expr *extent) {
  Context *context = map->context;
  const Expr *selection = positioned_selection(origin_of(map, subscript));
  if (!selection || !expr_is_true(reduce_condition(selection)) ||
      expr_holds(selection_rank(selection), OP_REDUCE))
    return NULL;
  Expr *terms = selection_index(selection)->symbol->extent;
  return proves(context, map->facts, expr_at_most(context, terms, extent))
             ? expr_not(context, inside_axis(context, selection_rank(selection), terms))
             : NULL;
}

static void add_axis(const StrayMap *map, Strays *strays, Expr *read, int axis) {
  Context *context = map->context;
  Expr *subscript = read->operands[axis], *extent = read->tensor->shape.items[axis];
  Expr *inside = inside_axis(context, subscript, extent);
  if (proves(context, map->facts, inside))
    return;
  Stray stray = {read->tensor, read, axis, .test = expr_not(context, inside), .subscript = subscript};
  if (strays_only_if_empty(map, subscript, extent))
    stray = with_test(stray, expr_at_most(context, extent, expr_integer(context, 0)));
  Expr *by_rank = rank_strays(map, subscript, extent);
  if (by_rank)
    stray = with_test(stray, by_rank);
  add_stray(context, strays, stray_under(map, expr_bool(context, true), stray));
}

static Stray substituted(const StrayMap *map, Stray stray, Exprs from, Exprs to) {
  Context *context = map->context;
  Expr *guard = expr_substitute(context, expr_conjunction(context, stray.guards), from, to);
  stray.guards = (Exprs){0};
  stray.test = expr_substitute(context, stray.test, from, to);
  stray.subscript = stray.subscript ? expr_substitute(context, stray.subscript, from, to) : NULL;
  return stray_under(map, guard, stray);
}

static void add_read(const StrayMap *map, Strays *strays, Expr *read) {
  for (int axis = 0; axis < read->count; axis++)
    add_axis(map, strays, read, axis);
  const Definition *definition = table_get(&map->definitions, read->tensor);
  EACH (stray, strays_of(map, read->tensor))
    add_stray(map->context, strays, substituted(map, *stray, definition->indices, expr_operands(read)));
}

static Strays strays_of_reduction(StrayFinder *finder, Expr *e) {
  Context *context = finder->context;
  Strays inside = {0}, found = {0}, strays = {0};
  add_under(finder, &inside, expr_bool(context, true), strays_in(finder, reduce_condition(e)));
  add_under(finder, &inside, reduce_condition(e), strays_in(finder, reduce_term(e)));
  EACH (stray, inside)
    stray_somewhere(finder->map, reduce_indices(e), *stray, &found);
  EACH (stray, found) {
    Expr *condition = stray_condition(context, stray);
    if (!stray->sum && e->reducer == REDUCE_SUM && e->kind == KIND_FLOAT &&
        !expr_holds(condition, OP_REDUCE)) {
      stray->sum = e;
      stray->sum_strays = condition;
    }
    add_stray(context, &strays, *stray);
  }
  return strays;
}

static Strays strays_of_scan(StrayFinder *finder, Expr *scan) {
  Context *context = finder->context;
  Strays strays = {0}, steps = strays_in(finder, scan->operands[0]);
  add_under(finder, &strays, expr_bool(context, true), strays_in(finder, scan->operands[1]));
  if (!steps.count)
    return strays;
  Expr *index = scan->operands[3], *step = expr_symbol(context, *index->symbol);
  // A test that depends on the carry reads it from the step before.
  Expr *running = add_definition(finder, new_definition(finder, scan->free, scan));
  Expr *before = one_step_earlier(context, index, scan->backward, running, scan->operands[1]);
  Expr *from[] = {index, scan->operands[2]}, *to[] = {step, expr_replace(context, before, index, step)};
  Expr *is_taken = expr_at_most(context, scan->backward ? index : step, scan->backward ? step : index);
  EACH (stray, steps) {
    Stray moved = substituted(finder->map, *stray, (Exprs){from, 2, 2}, (Exprs){to, 2, 2});
    stray_somewhere(finder->map, (Exprs){&step, 1, 1}, stray_under(finder->map, is_taken, moved), &strays);
  }
  return strays;
}

static Strays strays_of_operation(StrayFinder *finder, Expr *e) {
  Strays strays = {0};
  for (int i = 0; i < e->count; i++) {
    Strays more = strays_in(finder, e->operands[i]);
    if (more.count)
      add_under(finder, &strays, operand_guard(finder->context, e, i), more);
  }
  if (e->op == OP_READ)
    add_read(finder->map, &strays, e);
  return strays;
}

static Strays strays_in(StrayFinder *finder, Expr *e) {
  const Strays *known = table_get(&finder->known, e);
  if (known)
    return *known;
  Strays strays = e->op == OP_REDUCE ? strays_of_reduction(finder, e)
                  : e->op == OP_SCAN ? strays_of_scan(finder, e)
                                     : strays_of_operation(finder, e);
  strays = kept_short(finder->context, strays);
  *TABLE_RECORD(finder->context, &finder->known, e, Strays) = strays;
  return strays;
}

// ---- Definitions

static Strays *list_of(const StrayFinder *finder, const Definition *definition) {
  return TABLE_RECORD(finder->context, &finder->map->strays, definition->tensor, Strays);
}

static Strays strays_of_value(StrayFinder *finder, const Definition *definition) {
  finder->current = definition;
  finder->known = (Table){0};
  return strays_in(finder, definition->value);
}

// Bools for each member, over the given axes: whether a point strays by itself, where `own` says, or reads
// one that has. To find where a member reads others, each is given a stray that tests its flags.
static Definitions flags_over(StrayFinder *finder, Definitions members, Exprs own, const Exprs *axes) {
  Context *context = finder->context;
  Definitions flags = {0};
  Tensor *marker = NEW(context, Tensor);
  for (int at = 0; at < members.count; at++) {
    finder->current = members.items[at];
    PUSH(context, flags, new_definition(finder, axes[at], own.items[at]));
    Definition *added = LAST(flags);
    added->tensor->recurrent = true;
    added->step = members.items[at]->step;
    added->backward = members.items[at]->backward;
    Strays *list = list_of(finder, members.items[at]);
    *list = (Strays){0};
    PUSH(context, *list, (Stray){marker, .test = definition_read(context, added)});
  }
  for (int at = 0; at < members.count; at++) {
    Strays inherited = {0};
    EACH (other, strays_of_value(finder, members.items[at]))
      if (other->tensor == marker)
        PUSH(context, inherited, *other);
    flags.items[at]->value = expr_or(context, own.items[at], strays_condition(context, inherited));
  }
  return flags;
}

// Returns for each member where it strays: a read of a recurrence of bools, over as few axes as will do.
static Exprs passed_on(StrayFinder *finder, Definitions members, Exprs own) {
  Context *context = finder->context;
  Exprs *axes = NEW_ARRAY(context, Exprs, members.count), tests = {0};
  Definitions flags = {0};
  for (bool grows = true; grows;) {
    grows = false;
    for (int at = 0; at < members.count; at++) {
      finder->current = members.items[at];
      Exprs wider = axes_of(finder, flags.count ? flags.items[at]->value : own.items[at],
                            exprs_joined(context, axes[at], exprs_of(context, finder->current->step)));
      grows |= wider.count > axes[at].count;
      axes[at] = wider;
    }
    flags = grows ? flags_over(finder, members, own, axes) : flags;
  }
  for (int at = 0; at < members.count; at++) {
    finder->current = members.items[at];
    PUSH(context, tests, add_definition(finder, flags.items[at]));
  }
  return tests;
}

// A reader puts its subscripts into a test. A scan allows no such thing, and a sum of floats would be
// computed anew, with other bits than the condition that it stands for saw.
static bool can_be_substituted(Context *context, Expr *condition) {
  Exprs nodes = expr_nodes(context, condition);
  EACH (node, nodes)
    if ((*node)->op == OP_SCAN || is_selection(*node) ||
        ((*node)->op == OP_REDUCE && reduce_term(*node)->kind == KIND_FLOAT))
      return false;
  return nodes.count <= LARGEST_TEST;
}

// A definition has points only if all its indices have values, so its guards need not ask.
static void add_at_own_points(const StrayFinder *finder, Strays *strays, Stray stray) {
  Context *context = finder->context;
  Expr *has_points = expr_bool(context, true);
  EACH (extent, finder->current->tensor->shape)
    has_points = expr_and(context, has_points, expr_less(context, expr_integer(context, 0), *extent));
  stray.guards = exprs_minus(context, stray.guards, expr_conjuncts(context, has_points));
  if (!expr_is_false(stray_under(finder->map, has_points, stray).test))
    add_stray(context, strays, stray);
}

static Stray for_readers(StrayFinder *finder, Stray stray) {
  Expr *condition = stray_condition(finder->context, &stray);
  if (can_be_substituted(finder->context, condition))
    return stray;
  Definition *flags = new_definition(finder, axes_of(finder, condition, (Exprs){0}), condition);
  return with_test(stray, add_definition(finder, flags));
}

// The sum that a scatter stands for, with an index for each axis of its tensor.
static const Definition *as_gathered(Context *context, const Definition *scatter) {
  Exprs indices = indices_over(context, scatter->tensor->shape);
  Expr *condition = scatter->condition;
  for (int axis = 0; axis < indices.count; axis++)
    condition =
        expr_and(context, condition, expr_equal(context, scatter->targets.items[axis], indices.items[axis]));
  Reducer reducer = scatter->joining == JOIN_MAX ? REDUCE_MAX : REDUCE_SUM;
  Expr *sum = expr_reduce(context, reducer, scatter->indices, condition, scatter->value);
  return definition_create(context, scatter->tensor, indices, sum, scatter->place);
}

static Strays own_strays(StrayFinder *finder, const Definition *definition) {
  Strays own = {0};
  EACH (stray, strays_of_value(finder, definition))
    add_at_own_points(finder, &own, *stray);
  return own;
}

static void follow_definition(StrayFinder *finder, Definition *definition) {
  Context *context = finder->context;
  const Definition *gathered = definition->targets.count ? as_gathered(context, definition) : definition;
  table_set(context, &finder->map->definitions, definition->tensor, (void *)gathered);
  Strays own = own_strays(finder, gathered), strays = {0};
  PUSH(context, finder->done, definition);
  // One read may arrive on many ways, of which some say nothing new.
  while (own.count)
    EACH (stray, strays_beyond(context, take_alike(context, &own, true), (Strays){0}))
      PUSH(context, strays, for_readers(finder, *stray));
  *list_of(finder, definition) = strays;
}

// Takes from the list the strays of the same read as `like`, and returns where any of them happens.
static Expr *take_like(Context *context, Strays *strays, Stray like) {
  Strays led = {0};
  PUSH(context, led, like);
  PUSH_ALL(context, led, *strays);
  Strays alike = take_alike(context, &led, true);
  *strays = led;
  alike = (Strays){alike.items + 1, alike.count - 1, alike.count - 1};
  return strays_condition(context, strays_beyond(context, alike, (Strays){0}));
}

// All the ways of one read become one, as each would cost a recurrence more.
static void follow_recurrence(StrayFinder *finder, Definitions members) {
  Context *context = finder->context;
  Strays *own = NEW_ARRAY(context, Strays, members.count), *found = NEW_ARRAY(context, Strays, members.count);
  EACH (member, members)
    table_set(context, &finder->map->definitions, (*member)->tensor, *member);
  for (int at = 0; at < members.count; at++)
    own[at] = own_strays(finder, members.items[at]);
  PUSH_ALL(context, finder->done, members);
  for (int first = 0; first < members.count; first++)
    while (own[first].count) {
      Stray stray = own[first].items[0];
      Exprs conditions = {0};
      for (int at = 0; at < members.count; at++)
        PUSH(context, conditions, take_like(context, &own[at], stray));
      Exprs tests = passed_on(finder, members, conditions);
      for (int at = 0; at < members.count; at++)
        PUSH(context, found[at],
             (Stray){stray.tensor, stray.read, stray.axis, .test = tests.items[at], .is_dear = true});
    }
  for (int at = 0; at < members.count; at++)
    *list_of(finder, members.items[at]) = found[at];
}

static void follow_patch(StrayFinder *finder, Definition *patch) {
  Context *context = finder->context;
  PatchStrays *strays = TABLE_RECORD(context, &finder->map->patches, patch->tensor, PatchStrays);
  finder->current = patch;
  finder->known = (Table){0};
  table_set(context, &finder->map->definitions, patch->tensor, patch);
  add_under(finder, &strays->position, expr_bool(context, true), strays_in(finder, patch->condition));
  EACH (target, patch->targets)
    add_under(finder, &strays->position, patch->condition, strays_in(finder, *target));
  add_under(finder, &strays->value, patch_writes(context, patch), strays_in(finder, patch->value));
  PUSH(context, finder->done, patch);
}

StrayMap *find_strays(Context *context, Program *program) {
  StrayMap *map = NEW(context, StrayMap);
  *map = (StrayMap){context, program, .facts = program_facts(context, program)};
  find_fates(map);
  StrayFinder finder = {.map = map, .context = context};
  EACH (group, definition_groups(context, program->definitions))
    if (group->items[0]->step)
      follow_recurrence(&finder, *group);
    else if (group->items[0]->old)
      follow_patch(&finder, group->items[0]);
    else
      follow_definition(&finder, group->items[0]);
  program->definitions = finder.done;
  regroup_recurrences(context, program);
  return map;
}
