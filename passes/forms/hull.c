// Bounds a reduced index by the keys that its condition tests (key_tests.h). Take the gradient of attention
// on packed sequences, `dK[j] = sum[i if first[i] <= j and j <= i] ...`, where nothing ends the loop over i:
//
//   first[i]               0 0 0 3 3 5 5 5
//   least from i on        0 0 0 3 3 5 5 5    never falls, whatever the keys are
//   end[j]                 3 3 3 5 5 8 8 8    how many of those are at most j, by bisection
//
// No i from end[j] on can pass, so `i < end[j]` joins the condition. This hull is right for any keys, and
// tight where they rise. The largest key up to i likewise gives the points that surely pass. Where those are
// the whole hull, the keys need no mask.
//
// Keys that must equal the query need only lie in runs. A table by their remainders has the first and the
// last place of each.
#include "passes/forms/forms.h"
#include "passes/forms/segments.h"
#include "passes/forms/split.h"
#include "passes/normal/bisection.h"
#include "passes/normal/key_tests.h"
#include "passes/normal/owners.h"
#include "passes/normal/terms.h"

// A shorter loop is a few tiles, unless it takes a step for each value. Fewer queries take no longer than the
// tables would.
enum { SHORTEST_LOOP = 256, FEWEST_STEPS = 32, FEWEST_QUERIES = 32 };
// One block scans so many keys in the time that two more launches take.
enum { KEYS_OF_A_PART = 1 << 11, MOST_PARTS = 1024, PART_GRANULE = 64 };

// What the table of runs has for each remainder. None is negative, and 0 stands for no run.
typedef enum { LAST_END, FIRST_START_FROM_END, AFTER_LAST_START, RUN_FIELDS } RunField;

typedef struct {
  const Setting *setting;
  Context *context;
  const Nest *nest;
  const Survey *survey;
  bool is_asked, has_dots;
  bool has_loaded_queries;
  Nests of_keys, of_queries; // the second read the first
  Table tables;              // from what a table was made for to its read
  int count;                 // of tables
} Huller;

static Type type_for(const Huller *huller, Expr *value) {
  bool is_short = value->kind == KIND_INTEGER &&
                  stays_within(huller->context, huller->setting->memory->facts, value, INT32_MAX);
  return is_short ? TYPE_I32 : program_type(huller->setting->program, value->kind);
}

static Write new_table(Huller *huller, const char *word, Type type, Exprs indices, Expr *value) {
  const Write *like = huller->nest->writes.items;
  const char *name = format_string(huller->context, "%s.%s%d", like->tensor->name, word, huller->count++);
  return write_intermediate(huller->context, name, type, indices, value, like->place);
}

// Tables with the same indices share a kernel.
static Expr *add_table(Context *context, Nests *nests, Write write) {
  Nest *nest = NULL;
  EACH (other, *nests)
    if (!(*other)->writes.items[0].adds && same_exprs((*other)->writes.items[0].indices, write.indices))
      nest = *other;
  if (nest)
    PUSH(context, nest->writes, write);
  else
    PUSH(context, *nests, nest_of(context, write));
  return read_of_write(context, &write);
}

static Exprs with_last(Context *context, Exprs indices, Expr *last) {
  return exprs_joined(context, exprs_without(context, indices, last), exprs_of(context, last));
}

// A read of the least or the largest key up to the index, or from it on. The table of the second is reversed,
// so that all scans go one way.
static Expr *envelope(Huller *huller, Expr *index, Expr *key, Reducer reducer, bool is_from_end) {
  Context *context = huller->context;
  Expr *place =
      is_from_end ? expr_subtract(context, expr_plus(context, index->symbol->extent, -1), index) : index;
  Expr *term = expr_replace(context, key, index, place);
  Expr *purpose = expr_reduce(context, reducer, exprs_of(context, index), expr_bool(context, true), term);
  if (!table_get(&huller->tables, purpose)) {
    Type type = program_type(huller->setting->program, key->kind);
    Expr *carry = expr_symbol(context, (Symbol){.role = SYMBOL_CARRY, .name = "carry", .type = type});
    Expr *scan = expr_scan(context, reducer_combine(context, reducer, carry, term),
                           reducer_identity(context, reducer, key->kind), carry, index, false);
    Write write = new_table(huller, "keys", type, with_last(context, key->free, index), scan);
    table_set(context, &huller->tables, purpose, add_table(context, &huller->of_keys, write));
  }
  return expr_replace(context, table_get(&huller->tables, purpose), index, place);
}

// A read of a table of a value that lies from 0 to the extent of the index.
static Expr *tabled(Huller *huller, const Expr *index, Expr *value) {
  Context *context = huller->context;
  if (!table_get(&huller->tables, value)) {
    Write write = new_table(huller, "hull", type_for(huller, index->symbol->extent), value->free, value);
    table_set(context, &huller->tables, value, add_table(context, &huller->of_queries, write));
  }
  return table_get(&huller->tables, value);
}

// Values of the index from `first` up to `end`; either is NULL where its extent is the only limit.
typedef struct {
  Expr *first, *end;
} Points;

typedef struct {
  Points outer; // has all the points that pass the tests
  Points inner; // those that are in both pass the tests in `settled`
  Exprs settled;
  Exprs masks; // those tests again, as cheaply as they can be made
} Hull;

static void narrow(Context *context, Points *points, Expr *first, Expr *end) {
  if (first)
    points->first = points->first ? expr_binary(context, OP_MAX, points->first, first) : first;
  if (end)
    points->end = points->end ? expr_binary(context, OP_MIN, points->end, end) : end;
}

static Expr *lies_within(Huller *huller, Expr *index, Points points) {
  Context *context = huller->context;
  Expr *test = points.first ? expr_at_most(context, tabled(huller, index, points.first), index)
                            : expr_bool(context, true);
  return points.end ? expr_and(context, test, expr_less(context, index, tabled(huller, index, points.end)))
                    : test;
}

// Whether all the points of the hull pass. As an integer, since the tiler bounds those over a tile.
static Expr *is_exact(Huller *huller, Expr *index, const Hull *hull) {
  Context *context = huller->context;
  Expr *zero = expr_integer(context, 0), *first = hull->outer.first ? hull->outer.first : zero;
  Expr *end = hull->outer.end ? hull->outer.end : index->symbol->extent;
  Expr *covers = expr_and(context, expr_at_most(context, hull->inner.first ? hull->inner.first : zero, first),
                          expr_at_most(context, end, hull->inner.end ? hull->inner.end : end));
  covers = expr_or(context, covers, expr_at_most(context, end, first));
  return expr_less(context, zero, tabled(huller, index, expr_widen(context, KIND_INTEGER, covers)));
}

// To the points where `test` holds of the envelope.
static void narrow_by_search(const Huller *huller, Points *points, Expr *index, const KeyTest *key_test,
                             Expr *test, Expr *envelope) {
  Context *context = huller->context;
  bool is_upper = key_test->passing == PASSES_SMALL_KEYS;
  test = expr_replace(context, is_upper ? test : expr_not(context, test), key_test->stand_in, envelope);
  Expr *found = bisect(context, whole_bisection(context, huller->setting->memory->facts, index, test));
  narrow(context, points, is_upper ? NULL : found, is_upper ? found : NULL);
}

// Whether a point can pass for some query. Those that cannot, such as padding, may have any key.
static Expr *can_pass(Context *context, Exprs conjuncts, KeyTests tests, const KeyTest *test) {
  Expr *can = test->key->kind == KIND_FLOAT ? expr_not(context, expr_unary(context, OP_IS_NAN, test->key))
                                            : expr_bool(context, true);
  EACH (conjunct, conjuncts)
    if (exprs_within((*conjunct)->free, test->key->free) && !expr_holds(*conjunct, OP_REDUCE) &&
        !expr_holds(*conjunct, OP_SCAN))
      can = expr_and(context, can, *conjunct);
  EACH (other, tests) {
    bool is_other_end = test->query && other->query == test->query && other->passing == !test->passing &&
                        expr_is_false(expr_or(context, test->is_wild, other->is_wild)) &&
                        test->may_pass == test->passes && exprs_within(other->key->free, test->key->free);
    if (!is_other_end)
      continue;
    const KeyTest *begin = test->passing == PASSES_SMALL_KEYS ? test : other,
                  *end = begin == test ? other : test;
    Op op = begin->may_pass->op == OP_LESS || end->may_pass->op == OP_LESS ? OP_LESS : OP_LESS_EQUAL;
    can = expr_and(context, can, expr_binary(context, op, begin->key, end->key));
  }
  return can;
}

// A mask holds the keys of a whole step in registers, so each should be one word, and a plain read.
static Expr *with_tabled_key(Huller *huller, Expr *index, const KeyTest *test) {
  Context *context = huller->context;
  if (test->key->kind != KIND_INTEGER || type_for(huller, test->query) != TYPE_I32 ||
      (test->key->op == OP_READ && type_bits(test->key->tensor->type) <= 32 &&
       !expr_holds(LAST(expr_operands(test->key)), OP_READ)))
    return test->conjunct;
  Expr *word = expr_cast(context, TYPE_I32, test->key);
  if (!table_get(&huller->tables, word))
    table_set(context, &huller->tables, word,
              add_table(context, &huller->of_keys,
                        new_table(huller, "keys", TYPE_I32, with_last(context, word->free, index), word)));
  return expr_replace(context, test->passes, test->stand_in, table_get(&huller->tables, word));
}

static void heed_inequality(Huller *huller, Hull *hull, Expr *index, const KeyTest *test, Expr *can_pass) {
  Context *context = huller->context;
  bool is_upper = test->passing == PASSES_SMALL_KEYS;
  Reducer best = is_upper ? REDUCE_MIN : REDUCE_MAX, worst = is_upper ? REDUCE_MAX : REDUCE_MIN;
  Expr *never = reducer_identity(context, best, test->key->kind),
       *always = reducer_identity(context, worst, test->key->kind);
  Expr *hopeful =
      expr_select(context, test->is_wild, always, expr_select(context, can_pass, test->key, never));
  narrow_by_search(huller, &hull->outer, index, test, test->may_pass,
                   envelope(huller, index, hopeful, best, is_upper));
  if (!huller->has_dots || !test->passes || !expr_is_false(test->is_wild))
    return;
  narrow_by_search(huller, &hull->inner, index, test, test->passes,
                   envelope(huller, index, test->key, worst, !is_upper));
  PUSH(context, hull->settled, test->conjunct);
  PUSH(context, hull->masks, with_tabled_key(huller, index, test));
}

static Expr *differs_at(Context *context, Expr *key, Expr *index, int step) {
  Expr *neighbour = expr_plus(context, index, step);
  return expr_not(context, expr_and(context, inside_axis(context, neighbour, index->symbol->extent),
                                    expr_equal(context, expr_replace(context, key, index, neighbour), key)));
}

// An odd number of them, so that keys which differ by a power of two stay apart.
static Expr *count_remainders(Context *context, const Expr *index) {
  return expr_plus(context, expr_add(context, index->symbol->extent, index->symbol->extent), 1);
}

// Only the ends of runs are scattered, since all else would queue at the same few places.
static Tensor *table_of_runs(Huller *huller, Expr *index, Expr *key) {
  Context *context = huller->context;
  if (table_get(&huller->tables, key))
    return table_get(&huller->tables, key);
  Exprs rows = exprs_without(context, key->free, index);
  Expr *field =
      expr_index(context, unused_name(context, key->free, "field"), expr_integer(context, RUN_FIELDS));
  Expr *remainder = expr_index(context, "remainder", count_remainders(context, index));
  Expr *value =
      expr_select(context, expr_equal(context, field, expr_integer(context, FIRST_START_FROM_END)),
                  expr_subtract(context, index->symbol->extent, index), expr_plus(context, index, 1));
  Write write = new_table(huller, "runs", TYPE_I64,
                          with_last(context, with_last(context, rows, field), remainder), value);
  write.subscripts = exprs_replace(context, write.indices, remainder,
                                   expr_binary(context, OP_MODULO, key, remainder->symbol->extent));
  write.indices = exprs_replace(context, write.indices, remainder, index);
  write.condition = expr_select(context, expr_equal(context, field, expr_integer(context, LAST_END)),
                                differs_at(context, key, index, 1), differs_at(context, key, index, -1));
  write.adds = write.keeps_largest = true;
  PUSH(context, huller->of_keys, nest_of(context, write));
  table_set(context, &huller->tables, key, write.tensor);
  return write.tensor;
}

static void heed_equality(Huller *huller, Hull *hull, Expr *index, const KeyTest *test) {
  Context *context = huller->context;
  Tensor *runs = table_of_runs(huller, index, test->key);
  Expr *fields[RUN_FIELDS];
  for (int field = 0; field < RUN_FIELDS; field++) {
    Exprs subscripts = exprs_without(context, test->key->free, index);
    PUSH(context, subscripts, expr_integer(context, field));
    PUSH(context, subscripts, expr_binary(context, OP_MODULO, test->query, count_remainders(context, index)));
    fields[field] = expr_read(context, runs, subscripts.items);
  }
  Expr *first = expr_subtract(context, index->symbol->extent, fields[FIRST_START_FROM_END]);
  Expr *is_one_run =
      expr_and(context, expr_equal(context, fields[AFTER_LAST_START], expr_plus(context, first, 1)),
               expr_equal(context, expr_replace(context, test->key, index, first), test->query));
  narrow(context, &hull->outer, first, fields[LAST_END]);
  if (!huller->has_dots)
    return;
  narrow(context, &hull->inner, NULL,
         expr_select(context, is_one_run, fields[LAST_END], expr_integer(context, 0)));
  PUSH(context, hull->settled, test->conjunct);
  PUSH(context, hull->masks, test->conjunct);
}

// An equality with an index for its query is a scatter's, and its keys are in no order.
static bool suits_a_hull(const Huller *huller, const KeyTest *test) {
  double queries = typical_product(huller->context, huller->setting->typical,
                                   index_extents(huller->context, test->movers));
  return (huller->is_asked || queries >= FEWEST_QUERIES) &&
         (test->passing != PASSES_EQUAL_KEYS || expr_holds(test->query, OP_READ));
}

// A loop with one end at best halves, which is worth a search only for dots. Floats that are compared so are
// scores rather than places.
static bool hull_pays(const Huller *huller, Expr *reduction, Expr *index, KeyTests tests) {
  Context *context = huller->context;
  Exprs conjuncts = expr_conjuncts(context, reduce_condition(reduction));
  Ownership ownership;
  if (!tests.count || exceptional_index(context, reduction))
    return false;
  if (huller->is_asked)
    return true;
  bool is_owner = read_ownership(context, conjuncts, exprs_of(context, index), &ownership);
  bool is_stepwise = is_owner && reduce_indices(reduction).count > 1 &&
                     typical_length(huller->setting, ownership.position) >= SHORTEST_LOOP;
  if (typical_length(huller->setting, index) < (is_stepwise ? FEWEST_STEPS : SHORTEST_LOOP) ||
      (is_owner && !has_axis(huller->survey->queries, exprs_find(huller->survey->indices->all, index)) &&
       owns_rows_of_a_product(context, huller->setting->typical, NULL, &ownership, reduction)))
    return false;
  return give_two_ends(context, tests, reduce_condition(reduction), index) ||
         (huller->has_dots && tests.items[0].key->kind == KIND_INTEGER);
}

static Expr *with_hull(Huller *huller, Expr *reduction, Expr *index) {
  Context *context = huller->context;
  KeyTests tests = {0};
  EACH (test, key_tests_of(context, domain_of(reduction), index))
    if (suits_a_hull(huller, test))
      PUSH(context, tests, *test);
  if (!hull_pays(huller, reduction, index, tests))
    return reduction;
  Exprs conjuncts = expr_conjuncts(context, reduce_condition(reduction));
  Hull hull = {0};
  EACH (test, tests)
    EACH (read, nodes_of_op(context, test->conjunct, OP_READ))
      huller->has_loaded_queries |= expr_uses_any(*read, test->movers);
  EACH (test, tests)
    if (test->passing == PASSES_EQUAL_KEYS)
      heed_equality(huller, &hull, index, test);
    else
      heed_inequality(huller, &hull, index, test, can_pass(context, conjuncts, tests, test));
  Expr *condition = expr_and(context, lies_within(huller, index, hull.outer),
                             expr_without_conjuncts(context, reduce_condition(reduction), hull.settled));
  Expr *is_settled = hull.masks.count ? expr_or(context, is_exact(huller, index, &hull),
                                                expr_conjunction(context, hull.masks))
                                      : expr_bool(context, true);
  return expr_reduce(context, reduction->reducer, reduce_indices(reduction),
                     expr_and(context, condition, is_settled), reduce_term(reduction));
}

static Expr *bound_node(Context *context, Expr *e, void *huller) {
  (void)context;
  EACH (index, e->op == OP_REDUCE ? reduce_indices(e) : (Exprs){0})
    e = with_hull(huller, e, *index);
  return e;
}

// A helper gets no forms of its own, so a long scan is split here.
static Nests in_parts(const Huller *huller, Nest *nest) {
  const Write *write = nest->writes.items;
  Expr *index = LAST(write->indices);
  int64_t parts = write->adds ? 1 : typical_length(huller->setting, index) / KEYS_OF_A_PART;
  Nests nests = parts > 2 ? split_nest(huller->context, huller->setting->program, nest, index,
                                       (int)smaller(2 * parts, MOST_PARTS), PART_GRANULE)
                          : (Nests){0};
  if (!nests.count)
    PUSH(huller->context, nests, nest);
  return nests;
}

// Loaded queries may come in any order. The hulls of a tile's points then span all the keys together, so each
// must walk its own.
static void walk_apart(const FormRequest *request, Formed *formed) {
  FormedList apart = {0};
  offsets_form(request, formed, &apart);
  if (!apart.count)
    return;
  *formed = apart.items[0];
  formed->kernels.uses =
      uses_with(request->setting->context, formed->kernels.uses, (FormUse){"offsets", .number = 1});
}

void hull_form(const FormRequest *request, const Formed *from, FormedList *list) {
  const Setting *setting = request->setting;
  Context *context = setting->context;
  Huller huller = {setting, context, from->kernels.nest, from->survey, .is_asked = request->is_asked};
  if (setting->is_helper || !setting->target->mask_skipping || huller.nest->step || from->survey->group_tiles)
    return;
  EACH (item, from->survey->items)
    huller.has_dots |= item->contraction != NULL;
  Nest *bounded = nest_rewrite(context, huller.nest, bound_node, &huller);
  Formed *formed = huller.count ? add_formed(setting, list, from, bounded) : NULL;
  if (!formed)
    return;
  Kernels *kernels = &formed->kernels;
  EACH (nest, huller.of_keys)
    kernels->before = nests_joined(context, kernels->before, in_parts(&huller, *nest));
  kernels->before = nests_joined(context, kernels->before, huller.of_queries);
  kernels->uses = uses_with(context, kernels->uses, (FormUse){"hull", .number = 1});
  if (huller.has_loaded_queries && !huller.has_dots)
    walk_apart(request, formed);
}
