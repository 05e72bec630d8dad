#include "ir/loop/count.h"

#include "ir/expr/ops.h"
#include "ir/expr/random.h"
#include "ir/index/algebra.h"

#include <math.h>

enum { SAMPLES = 256 };

static bool has_default(const Expr *e) {
  const Expr *fallback = e->symbol->role == SYMBOL_SCALAR ? e->symbol->tensor->fallback : NULL;
  return fallback && fallback->op == OP_CONSTANT && fallback->kind == e->kind;
}

Counter counter_create(Context *context, const Program *program, const Request *request) {
  Counter counter = {.context = context, .typical = typical_sizes(context, program, request)};
  EACH (parameter, program->parameters)
    if ((*parameter)->role == TENSOR_SCALAR && has_default((*parameter)->symbol)) {
      PUSH(context, counter.typical.symbols, (*parameter)->symbol);
      PUSH(context, counter.typical.values, (*parameter)->fallback);
    }
  return counter;
}

bool holds_data(Counter *counter, Expr *e) {
  if (e->op == OP_SYMBOL)
    return e->symbol->role != SYMBOL_INDEX && e->symbol->role != SYMBOL_SIZE && !has_default(e);
  bool *known = table_get(&counter->data, e);
  if (!known) {
    known = NEW(counter->context, bool);
    *known = e->op == OP_READ || e->op == OP_REDUCE || e->op == OP_SCAN || e->op == OP_LOOKUP || is_draw(e);
    for (int k = 0; k < e->count && !*known; k++)
      *known = holds_data(counter, e->operands[k]);
    table_set(counter->context, &counter->data, e, known);
  }
  return *known;
}

static Expr *at_typical_sizes(const Counter *counter, Expr *e) {
  return expr_substitute(counter->context, e, counter->typical.symbols, counter->typical.values);
}

int64_t count_length(Counter *counter, Expr *extent) {
  int64_t *known = table_get(&counter->extents, extent);
  if (!known) {
    known = NEW(counter->context, int64_t);
    *known = larger(typical_value(counter->context, &counter->typical, extent), 0);
    table_set(counter->context, &counter->extents, extent, known);
  }
  return *known;
}

static int64_t extent_of(Counter *counter, const Expr *index) {
  return count_length(counter, index->symbol->extent);
}

double count_points(Counter *counter, Exprs indices) {
  double points = 1;
  EACH (index, indices)
    points *= expr_is_index(*index) ? (double)extent_of(counter, *index) : 1;
  return points;
}

static bool is_inequality(const Expr *e) {
  return (e->op == OP_LESS || e->op == OP_LESS_EQUAL) && e->operands[0]->kind == KIND_INTEGER;
}

static bool is_equation(const Expr *e) {
  return e->op == OP_EQUAL && e->operands[0]->kind == KIND_INTEGER;
}

// What a comparison of integers holds to be at least 0, or 0.
static Expr *slack_of(Context *context, const Expr *comparison) {
  Expr *difference = expr_subtract(context, comparison->operands[1], comparison->operands[0]);
  return expr_add(context, difference, expr_integer(context, -(comparison->op == OP_LESS)));
}

// ---- Conditions on indices. One index, the pivot, is solved for, so that a narrow band is not missed. The
// others are sampled.

// coefficient * pivot + rest >= 0
typedef struct {
  int64_t coefficient;
  Expr *rest;
} Limit;

typedef struct {
  Counter *counter;
  Exprs indices, tests;
  VECTOR(Limit) limits;
  Expr *pivot;
  Exprs nodes;  // of the limits and the tests, operands first
  Table values; // of those at the point in hand
} Sampler;

static Value *value_of(const Sampler *sampler, const Expr *e) {
  return table_get(&sampler->values, e);
}

static Value evaluate_node(const Sampler *sampler, const Expr *e) {
  if (!e->count)
    return e->op == OP_CONSTANT ? constant_value(e) : *value_of(sampler, e);
  Value first = *value_of(sampler, e->operands[0]);
  switch (e->op) {
  case OP_SELECT: return *value_of(sampler, e->operands[first.integer ? 1 : 2]);
  case OP_CAST:
  case OP_BITS:
  case OP_FROM_BITS: return conversion_apply(e, first);
  case OP_TO_FLOAT: return (Value){.real = (double)first.integer};
  case OP_TO_INTEGER: return first;
  default: return op_apply(e->op, e->operands[0]->kind, first, *value_of(sampler, e->operands[e->count - 1]));
  }
}

static void evaluate_nodes(const Sampler *sampler) {
  EACH (node, sampler->nodes)
    *value_of(sampler, *node) = evaluate_node(sampler, *node);
}

// Multiples of the roots of primes fill a cube more evenly than random numbers do.
static int64_t sample_below(int64_t count, int sample, int axis) {
  static const double primes[] = {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53};
  double position = (sample + 0.5) * sqrt(primes[axis % COUNT_OF(primes)]);
  return (int64_t)((position - floor(position)) * (double)count);
}

// How many values of the pivot the limits leave at one point of the other indices; 0 if a test fails there.
static int64_t try_sample(const Sampler *sampler, int sample) {
  for (int axis = 0; axis < sampler->indices.count; axis++) {
    Expr *index = sampler->indices.items[axis];
    value_of(sampler, index)->integer = sample_below(extent_of(sampler->counter, index), sample, axis + 1);
  }
  evaluate_nodes(sampler);
  int64_t low = 0, high = extent_of(sampler->counter, sampler->pivot) - 1;
  EACH (limit, sampler->limits) {
    int64_t rest = larger(smaller(value_of(sampler, limit->rest)->integer, INT64_MAX / 2), INT64_MIN / 2);
    if (limit->coefficient > 0)
      low = larger(low, ceil_divide(-rest, limit->coefficient));
    else
      high = smaller(high, floor_divide(rest, -limit->coefficient));
  }
  if (low > high)
    return 0;
  value_of(sampler, sampler->pivot)->integer = low + sample_below(high - low + 1, sample, 0);
  if (sampler->tests.count)
    evaluate_nodes(sampler);
  EACH (test, sampler->tests)
    if (!value_of(sampler, *test)->integer)
      return 0;
  return high - low + 1;
}

static void add_conjunct(Sampler *sampler, Expr *conjunct, Table *seen) {
  Context *context = sampler->counter->context;
  if (is_inequality(conjunct) && conjunct->operands[0]->op == OP_ABS) {
    Expr *inner = conjunct->operands[0]->operands[0], *bound = conjunct->operands[1];
    Expr *negated = expr_subtract(context, expr_integer(context, 0), inner);
    add_conjunct(sampler, expr_binary(context, conjunct->op, inner, bound), seen);
    add_conjunct(sampler, expr_binary(context, conjunct->op, negated, bound), seen);
    return;
  }
  Limit limit = {0};
  bool is_linear =
      (is_inequality(conjunct) || is_equation(conjunct)) &&
      linear_in(context, slack_of(context, conjunct), sampler->pivot, &limit.coefficient, &limit.rest) &&
      limit.coefficient && limit.coefficient != INT64_MIN;
  if (!is_linear) {
    PUSH(context, sampler->tests, conjunct);
    expr_collect(context, conjunct, seen, &sampler->nodes);
    return;
  }
  PUSH(context, sampler->limits, limit);
  expr_collect(context, limit.rest, seen, &sampler->nodes);
  if (is_equation(conjunct)) {
    PUSH(context, sampler->limits,
         (Limit){-limit.coefficient, expr_subtract(context, expr_integer(context, 0), limit.rest)});
    expr_collect(context, LAST(sampler->limits).rest, seen, &sampler->nodes);
  }
}

// The longest index, but one that is not kept if there is any: its every value need not then be tried.
static Expr *choose_pivot(Counter *counter, Exprs indices, Exprs kept) {
  Expr *pivot = indices.items[0];
  EACH (index, indices) {
    int freer = (exprs_find(kept, *index) < 0) - (exprs_find(kept, pivot) < 0);
    if (freer > 0 || (!freer && extent_of(counter, *index) > extent_of(counter, pivot)))
      pivot = *index;
  }
  return pivot;
}

static double sampled_share(Counter *counter, Exprs conjuncts, Exprs indices, Exprs kept) {
  Context *context = counter->context;
  Sampler sampler = {counter, indices, .pivot = choose_pivot(counter, indices, kept)};
  Table seen = {0};
  EACH (index, indices)
    expr_collect(context, *index, &seen, &sampler.nodes);
  EACH (conjunct, conjuncts)
    add_conjunct(&sampler, *conjunct, &seen);
  EACH (node, sampler.nodes)
    table_set(context, &sampler.values, *node, NEW(context, Value));
  double total = 0, hits = 0;
  for (int sample = 0; sample < SAMPLES; sample++) {
    int64_t left = try_sample(&sampler, sample);
    total += (double)left;
    hits += left > 0;
  }
  if (hits == 0) // a point may well have been missed
    return 1 / fmax(count_points(counter, indices), 1);
  // A few hits may be luck, so one standard deviation is taken off.
  double share = (hits - sqrt(hits * (1 - hits / SAMPLES))) / SAMPLES;
  bool is_kept = exprs_find(kept, sampler.pivot) >= 0;
  return is_kept ? share * total / hits / (double)extent_of(counter, sampler.pivot) : share;
}

static void add_indices(Context *context, Exprs *indices, const Expr *e) {
  EACH (index, e->free)
    exprs_add_once(context, indices, *index);
}

// Conjuncts with no index in common are independent, and are sampled apart.
static double share_of_indices(Counter *counter, Exprs conjuncts, Exprs kept) {
  Context *context = counter->context;
  double share = 1;
  while (conjuncts.count && share > 0) {
    Exprs linked = {0}, indices = {0};
    for (int at = 0; at < conjuncts.count; at++) {
      Expr *conjunct = conjuncts.items[at];
      if (linked.count && !expr_uses_any(conjunct, indices))
        continue;
      PUSH(context, linked, conjunct);
      add_indices(context, &indices, conjunct);
      conjuncts = exprs_without(context, conjuncts, conjunct);
      at = -1;
    }
    share *= indices.count ? sampled_share(counter, linked, indices, kept) : !expr_is_false(linked.items[0]);
  }
  return share;
}

// ---- Conditions on data.

// One read in an inequality, as Ptr[r] is in `Ptr[r] <= z`.
typedef struct {
  Expr *conjunct, *read;
  Expr *index; // the one that it bounds, or NULL
  bool is_upper;
} End;
typedef VECTOR(End) Ends;

static Ends list_ends(Counter *counter, Exprs conjuncts) {
  Context *context = counter->context;
  Ends ends = {0};
  EACH (conjunct, conjuncts) {
    Linear slack =
        is_inequality(*conjunct) ? linear_form(context, slack_of(context, *conjunct)) : (Linear){0};
    Expr *index = NULL;
    EACH (term, slack.terms)
      index = term->atom->free.count && !holds_data(counter, term->atom) ? term->atom->free.items[0] : index;
    EACH (term, slack.terms)
      if (term->atom->op == OP_READ)
        PUSH(context, ends, (End){*conjunct, term->atom, index, term->coefficient > 0});
  }
  return ends;
}

// Whether a subscript is held in range from both sides, or an index between two entries of a table.
static bool has_other_end(Ends ends, const End *end) {
  bool is_opposed = false, has_other_read = false;
  EACH (other, ends) {
    if (!other->index != !end->index)
      continue;
    is_opposed |= other->is_upper != end->is_upper &&
                  (end->index ? other->read->tensor == end->read->tensor : other->read == end->read);
    has_other_read |= other->read != end->read;
  }
  return is_opposed && (has_other_read || !end->index);
}

// The side that is no data in `Id[n] == v`, or NULL.
static Expr *group_of(Counter *counter, const Expr *comparison) {
  for (int side = 0; side < 2 && (comparison->op == OP_EQUAL || comparison->op == OP_NOT_EQUAL); side++)
    if (comparison->operands[side]->free.count && !holds_data(counter, comparison->operands[side]))
      return comparison->operands[side];
  return NULL;
}

// Into how many parts a conjunct divides the points; 0 for a mask. Two ends of one index divide them once.
static double count_parts(Counter *counter, Expr *conjunct, Ends ends, Exprs *divided) {
  Expr *group = group_of(counter, conjunct->op == OP_NOT ? conjunct->operands[0] : conjunct);
  if (group)
    return conjunct->op == OP_EQUAL ? fmax(count_points(counter, group->free), 1) : 1;
  EACH (end, ends) {
    if (end->conjunct != conjunct || !has_other_end(ends, end))
      continue;
    if (!end->index || exprs_find(*divided, end->index) >= 0)
      return 1;
    PUSH(counter->context, *divided, end->index);
    return fmax(count_points(counter, end->read->free), 1);
  }
  return 0;
}

static double share_of_data(Counter *counter, Exprs conjuncts, Exprs kept) {
  Ends ends = list_ends(counter, conjuncts);
  Exprs divided = {0}, others = {0};
  double share = 1;
  EACH (conjunct, conjuncts) {
    double parts = count_parts(counter, *conjunct, ends, &divided);
    counter->met_mask |= parts == 0;
    share *= parts > 0 ? 1 / parts : counter->opens_masks;
    if (parts > 1)
      add_indices(counter->context, &others, *conjunct);
  }
  EACH (index, kept)
    others = exprs_without(counter->context, others, *index);
  return fmin(share * count_points(counter, others), 1);
}

double share_reached(Counter *counter, Exprs conjuncts, Exprs kept) {
  Exprs on_data = {0}, on_indices = {0};
  // A random test costs as much as what it leaves out, and skips no tile.
  EACH (conjunct, conjuncts)
    if (holds_data(counter, *conjunct) && !is_random_test(*conjunct))
      PUSH(counter->context, on_data, *conjunct);
    else if (!is_random_test(*conjunct))
      PUSH(counter->context, on_indices, at_typical_sizes(counter, *conjunct));
  return share_of_data(counter, on_data, kept) * share_of_indices(counter, on_indices, kept);
}

double share_passing(Counter *counter, Exprs conjuncts) {
  Exprs indices = {0};
  EACH (conjunct, conjuncts)
    add_indices(counter->context, &indices, *conjunct);
  return share_reached(counter, conjuncts, indices);
}

// ---- Footprints.

#define FAR_END ((int64_t)1 << 60)

static int64_t bounded(double value) {
  return (int64_t)fmax(fmin(value, (double)FAR_END), (double)-FAR_END);
}

static SubscriptSpread clipped(SubscriptSpread coverage, int64_t low, int64_t high) {
  double inside = (double)smaller(coverage.high, high) - (double)larger(coverage.low, low) + 1;
  coverage.count *= fmax(inside, 0) / (double)(coverage.high - coverage.low + 1);
  return coverage;
}

static SubscriptSpread coverage_of(Counter *counter, Expr *e);

// From the shortest step to the longest, each term lays copies of the values so far, which may overlap.
static SubscriptSpread coverage_of_sum(Counter *counter, Linear sum) {
  SubscriptSpread coverage = {1, bounded((double)sum.constant), bounded((double)sum.constant), 0};
  for (; sum.terms.count; sum.terms.count--) {
    Term *term = sum.terms.items;
    EACH (other, sum.terms)
      term = fabs((double)other->coefficient) < fabs((double)term->coefficient) ? other : term;
    SubscriptSpread part = coverage_of(counter, term->atom);
    double step = (double)term->coefficient, ends[] = {step * (double)part.low, step * (double)part.high};
    coverage.count +=
        fmax(part.count - 1, 0) * fmin(fabs(step) / (double)larger(coverage.stride, 1), coverage.count);
    coverage.low = bounded((double)coverage.low + fmin(ends[0], ends[1]));
    coverage.high = bounded((double)coverage.high + fmax(ends[0], ends[1]));
    coverage.stride = common_divisor(coverage.stride, term->coefficient);
    *term = LAST(sum.terms);
  }
  return coverage;
}

static SubscriptSpread coverage_beside_constant(SubscriptSpread coverage, Op op, int64_t constant) {
  if (op == OP_FLOOR_DIVIDE)
    return (SubscriptSpread){ceil(coverage.count / (double)constant), floor_divide(coverage.low, constant),
                             floor_divide(coverage.high, constant), 1};
  if (op == OP_MODULO) {
    int64_t residues = constant / common_divisor(coverage.stride, constant);
    return (SubscriptSpread){fmin(coverage.count, (double)residues), 0, constant - 1, 1};
  }
  if (op == OP_MAX)
    return (SubscriptSpread){fmax(clipped(coverage, constant, FAR_END).count, 1),
                             larger(coverage.low, constant), larger(coverage.high, constant), 1};
  return (SubscriptSpread){fmax(clipped(coverage, -FAR_END, constant).count, 1),
                           smaller(coverage.low, constant), smaller(coverage.high, constant), 1};
}

// Of an integer made of indices. Forms that it does not know count as one value, anywhere.
static SubscriptSpread coverage_of(Counter *counter, Expr *e) {
  enum { DEEPEST = 16 }; // operands may be shared, so a deeper walk could take very long
  if (expr_is_index(e))
    return (SubscriptSpread){(double)extent_of(counter, e), 0, larger(extent_of(counter, e) - 1, 0), 1};
  Linear sum = linear_form(counter->context, e);
  if (sum.terms.count != 1 || sum.terms.items[0].atom != e)
    return coverage_of_sum(counter, sum);
  bool divides = e->op == OP_FLOOR_DIVIDE || e->op == OP_MODULO, clamps = e->op == OP_MAX || e->op == OP_MIN;
  for (int side = divides; side < 2 && (divides || clamps) && e->depth <= DEEPEST; side++) {
    const Expr *constant = e->operands[side];
    if (constant->op == OP_CONSTANT && (clamps || constant->integer > 0))
      return coverage_beside_constant(coverage_of(counter, e->operands[1 - side]), e->op,
                                      bounded((double)constant->integer));
  }
  return (SubscriptSpread){1, -FAR_END, FAR_END, 1};
}

static SubscriptSpread coverage_of_subscript(Counter *counter, Expr *subscript, int64_t length) {
  if (holds_data(counter, subscript))
    return (SubscriptSpread){
        -(double)length * expm1(-count_points(counter, subscript->free) / (double)length), 0, length - 1, 1};
  SubscriptSpread coverage = coverage_of(counter, subscript->op == OP_SYMBOL && subscript->free.count
                                                      ? subscript
                                                      : at_typical_sizes(counter, subscript));
  coverage.count = fmin(fmax(clipped(coverage, 0, length - 1).count, 1), (double)length);
  return coverage;
}

ReadElements footprint_of(Counter *counter, Expr *read, Exprs conjuncts) {
  Context *context = counter->context;
  ReadElements footprint = {.rank = read->count,
                            .axes = NEW_ARRAY(context, SubscriptSpread, read->count + 1)};
  double elements = 1, reached = 1;
  for (int axis = 0; axis < read->count; axis++) {
    int64_t length = larger(count_length(counter, read->tensor->shape.items[axis]), 1);
    footprint.axes[axis] = coverage_of_subscript(counter, read->operands[axis], length);
    reached *= footprint.axes[axis].count;
    elements *= (double)length;
  }
  // The coverages have left out what is out of range already.
  Exprs in_range = conjuncts.count
                       ? expr_conjuncts(context, read_in_range(context, read->tensor, read->operands))
                       : conjuncts;
  EACH (test, in_range)
    conjuncts = exprs_without(context, conjuncts, *test);
  footprint.share = fmin(reached, count_points(counter, read->free)) / elements *
                    share_reached(counter, conjuncts, read->free);
  return footprint;
}

bool footprints_are_apart(ReadElements a, ReadElements b) {
  for (int axis = 0; axis < a.rank; axis++) {
    SubscriptSpread first = a.axes[axis], second = b.axes[axis];
    int64_t stride = common_divisor(first.stride, second.stride);
    if (first.high < second.low || second.high < first.low || (stride && (first.low - second.low) % stride))
      return true;
  }
  return false;
}
