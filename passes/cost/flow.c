#include "passes/cost/flow.h"

#include "ir/expr/lookup.h"
#include "ir/expr/ops.h"
#include "passes/normal/owners.h"

#include <math.h>
#include <string.h>

#define SAMPLES 8
// An expression is walked as a tree, which may be far larger than its nodes are many.
#define MOST_STEPS 2000
// Neighbouring elements of data are taken to lie so far apart.
#define SCATTER 257
// How many steps of a loop over windows need their masks.
#define EDGE_STEPS 2.5

typedef struct {
  double reached, ran;
} Count;

void flow_set(Flow *flow, Expr *symbol, int64_t value) {
  TABLE_RECORD(flow->context, &flow->values, symbol, Value)->integer = value;
}

static Value evaluate(Flow *flow, Expr *e);

static bool is_sorted(const Flow *flow, const Expr *read) {
  const Tile *tile = tile_read_by(read);
  if (tile && tile->shared)
    EACH (s, all_statements(flow->context, flow->kernel->body))
      if ((*s)->kind == STATEMENT_COUNTING_SORT && ((*s)->target == tile || (*s)->second_target == tile))
        return true;
  return false;
}

// What is read for each segment is taken to be its start.
static int64_t spacing_of(const Flow *flow, const Expr *read) {
  const Survey *survey = flow->geometry->survey;
  EACH (symbol, read->free)
    if (survey_axis(flow, *symbol) < 0 || !has_axis(survey->ragged, survey_axis(flow, *symbol)))
      return SCATTER;
  return survey->ragged ? (int64_t)fmin(ceil(survey->segment_length), SCATTER) : SCATTER;
}

static Value data_value(Flow *flow, Expr *e) {
  Value value = {0};
  for (int i = 0; i < e->count && e->op == OP_READ && e->kind == KIND_INTEGER && !is_sorted(flow, e); i++)
    value.integer += spacing_of(flow, e) *
                     (evaluate(flow, unguarded_subscript(e->operands[i])).integer % (SCATTER * SCATTER));
  value.integer += e->kind == KIND_BOOL;
  flow->saw_data = true;
  return value;
}

// A scalar with no default is taken to be positive, as scales are.
static Value symbol_value(Flow *flow, Expr *e) {
  const Value *known = table_get(&flow->values, e);
  flow->saw_data |= table_get(&flow->from_data, e) != NULL;
  if (known || e->symbol->role != SYMBOL_SCALAR)
    return known ? *known : (Value){0};
  if (e->symbol->tensor->fallback)
    return constant_value(expr_widen(flow->context, e->kind, e->symbol->tensor->fallback));
  return e->kind == KIND_FLOAT ? (Value){.real = 1} : data_value(flow, e);
}

static Value evaluate(Flow *flow, Expr *e) {
  if (e->op == OP_CONSTANT)
    return constant_value(e);
  if (e->op == OP_SYMBOL)
    return symbol_value(flow, e);
  if (flow->steps_left-- <= 0)
    return data_value(flow, expr_zero(flow->context, e->kind));
  if (e->op == OP_SELECT)
    return evaluate(flow, e->operands[evaluate(flow, e->operands[0]).integer ? 1 : 2]);
  if (e->op == OP_LOOKUP)
    return constants_at(e->table, evaluate(flow, e->operands[0]).integer);
  if (is_conversion(e))
    return conversion_apply(e, evaluate(flow, e->operands[0]));
  if (!op_info(e->op)->arity)
    return data_value(flow, e);
  Value first = evaluate(flow, e->operands[0]);
  return op_apply(e->op, e->operands[0]->kind, first, e->count > 1 ? evaluate(flow, e->operands[1]) : first);
}

int64_t flow_value(Flow *flow, Expr *e) {
  flow->steps_left = MOST_STEPS;
  return evaluate(flow, e).integer;
}

// By name, since a split nest is made anew for each number of parts.
int survey_axis(const Flow *flow, const Expr *symbol) {
  const Expr *index = table_get(&flow->kernel->origins, symbol);
  return index ? axis_named(flow->geometry->survey, index->symbol->name) : -1;
}

static void record(Flow *flow, const Statement *s, double weight, double runs) {
  Count *count = TABLE_RECORD(flow->context, &flow->counts, s, Count);
  count->reached += weight;
  count->ran += weight * runs;
}

double body_runs(const Flow *flow, const Statement *s) {
  const Count *count = table_get(&flow->counts, s);
  return count && count->reached > 0 ? count->ran / count->reached : 0;
}

static bool steers_by(Block block, const Expr *index) {
  EACH (s, block) {
    Slots slots = statement_expressions(*s);
    for (int i = 0; i < slots.count && ((*s)->body.count || (*s)->kind == STATEMENT_BIND); i++)
      if (expr_uses(*slots.items[i], index))
        return true;
    if (steers_by((*s)->body, index))
      return true;
  }
  return false;
}

// `busy` is the share of the innermost loop's steps that a test of data is expected to let in.
static void run_block(Flow *flow, Block block, double weight, double busy);

static bool runs_over_windows(const Survey *survey, int axis) {
  EACH (site, survey->sites)
    EACH (range, site->ranges)
      if (range->axis == axis && range->is_window)
        return true;
  return false;
}

// A flat walk over staged terms has no axis in the survey. Its steps share out the terms of a tile's
// segments.
static double expected_steps(Flow *flow, const Statement *loop) {
  const Survey *survey = flow->geometry->survey;
  int axis = survey_axis(flow, loop->loop.index);
  if (axis >= 0)
    return busy_steps(flow->geometry, axis);
  if (!survey->ragged || !loop->body.count || LAST(loop->body)->kind != STATEMENT_IF ||
      !LAST(loop->body)->branch.resumption)
    return 1;
  return fmax((double)flow_value(flow, loop->loop.index->symbol->extent) /
                  trips_along(flow->geometry, survey->ragged),
              1);
}

// Masks cut a loop at its ends, so one step stands for all those in the middle.
static void run_loop(Flow *flow, const Statement *s, double weight, double busy) {
  flow->saw_data = false;
  double first = (double)flow_value(flow, s->loop.first),
         trips = fmax((double)flow_value(flow, s->loop.end) - first, 0);
  double expected = holds_exceptional_end(flow->context, s->loop.end) ? 0 : expected_steps(flow, s);
  if (flow->saw_data) {
    trips = expected - (expr_is_integer(s->loop.first, 1) && expected >= 1);
    first = 0;
  }
  // A test of the loop around it leaves it empty for the steps that are not busy.
  if (flow->saw_data && expr_holds(s->loop.end, OP_SELECT)) {
    record(flow, s, weight * (1 - busy), 0);
    weight *= busy;
  }
  record(flow, s, weight, trips);
  double outer_edges = flow->edges;
  if (runs_over_windows(flow->geometry->survey, survey_axis(flow, s->loop.index)))
    flow->edges = fmin(EDGE_STEPS / fmax(trips, 1), 1);
  bool varies = trips > 1 && steers_by(s->body, s->loop.index);
  double ends = varies ? fmin(floor(trips), 3) : 0,
         steps[] = {floor((trips - 1) / 2), 0, trips - 1, trips - 2};
  for (int i = 0; i <= ends; i++) {
    flow_set(flow, s->loop.index, (int64_t)(first + steps[i]));
    run_block(flow, s->body, weight * (i ? 1 : trips - ends), fmin(expected / fmax(trips, 1), 1));
  }
  flow->edges = outer_edges;
}

static bool only_assigns(Block block) {
  EACH (s, block)
    if ((*s)->kind == STATEMENT_IF ? !only_assigns((*s)->body) : (*s)->kind != STATEMENT_ASSIGN)
      return false;
  return true;
}

// A test of data around tiles alone chooses between a full and a masked way to do the same.
static void run_test(Flow *flow, const Statement *s, double weight, double busy) {
  flow->saw_data = false;
  double share = flow_value(flow, s->branch.condition) != 0;
  if (flow->saw_data && flow->edges > 0 && only_assigns(s->body))
    share = flow->edges;
  else if (flow->saw_data)
    share = s->body.count == 1 && s->body.items[0]->kind == STATEMENT_ASSIGN ? 0.5 : busy;
  record(flow, s, weight, share);
  run_block(flow, s->body, weight * share, 1);
}

static void run_binding(Flow *flow, const Statement *s) {
  flow->saw_data = false;
  flow_set(flow, s->bind.index, flow_value(flow, s->bind.value));
  if (flow->saw_data)
    table_add(flow->context, &flow->from_data, s->bind.index);
}

static void run_block(Flow *flow, Block block, double weight, double busy) {
  for (int i = 0; i < block.count && weight > 0; i++) {
    const Statement *s = block.items[i];
    if (s->kind == STATEMENT_BIND && !table_get(&flow->counts, s))
      run_binding(flow, s);
    else if (s->kind == STATEMENT_LOOP)
      run_loop(flow, s, weight, busy);
    else if (s->kind == STATEMENT_IF)
      run_test(flow, s, weight, busy);
  }
}

// Spreads the samples evenly along each axis of the grid, in another order for each.
static void choose_tile(Flow *flow, Block tile, int sample, int samples) {
  while (tile.count && (LAST(tile)->kind != STATEMENT_BIND || survey_axis(flow, LAST(tile)->bind.index) < 0))
    tile.count--;
  EACH (s, tile) {
    if ((*s)->kind != STATEMENT_BIND)
      continue;
    int axis = survey_axis(flow, (*s)->bind.index);
    double fraction = (sample * (2 * axis + 3) % samples + 0.5) / samples;
    flow_set(flow, (*s)->bind.index, axis < 0 ? 0 : (int64_t)(fraction * flow->geometry->trips[axis] - 1e-6));
    record(flow, *s, 1, 1);
  }
}

Flow flow_of(Context *context, const Geometry *geometry, const Kernel *kernel) {
  const Typical *typical = geometry->setting->typical;
  Flow flow = {.context = context, .geometry = geometry, .kernel = kernel};
  for (int i = 0; i < typical->symbols.count; i++)
    flow_set(&flow, typical->symbols.items[i], typical->values.items[i]->integer);
  if (kernel->step)
    flow_set(&flow, kernel->step, flow_value(&flow, kernel->step->symbol->extent) / 2);
  int samples = 1;
  EACH (site, geometry->survey->sites)
    samples = site->ranges.count || site->tested ? SAMPLES : samples;
  Block tile = kernel->body.items[0]->body;
  for (int sample = 0; sample < samples; sample++) {
    choose_tile(&flow, tile, sample, samples);
    run_block(&flow, tile, 1, 1);
  }
  return flow;
}
