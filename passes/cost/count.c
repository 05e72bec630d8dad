#include "passes/cost/count.h"

#include "ir/expr/detours.h"
#include "ir/expr/random.h"
#include "ir/tile/bundles.h"
#include "passes/cost/selection.h"
#include "passes/cost/tally.h"

#include <math.h>

#define FEW_DOTS 6
#define MANY_WAYS 16         // of warps, whose values the lanes share out to read
#define DRAWING_REGISTERS 48 // for the words of 32 random tests, and the evaluations that make them
#define CROWDED_DRAWS 1.4
#define CHECK_SLOWING 1.5 // ptxas lets no wgmma run beside another in a kernel that calls the driver

double values_held(const Layout *layout, const Expr *e) {
  double values = 1;
  EACH (digit, layout->digits)
    values *= digit->holder == HOLDER_REGISTER && expr_uses(e, digit->axis) ? digit->size : 1;
  return values;
}

void count_work(Tally *tally, Work work) {
  Features *features = tally->features;
  Region *region = tally->region;
  double instructions = work_instructions(&work);
  add_work(region->work, &work, region->runs);
  features->code += instructions;
  features->long_code += work.long_functions;
  if (region->work != &features->between)
    return;
  tally->between_total += region->runs * instructions;
  features->overlapped += tally->flights.count ? region->runs * instructions : 0;
}

static double tile_registers(const Tile *tile) {
  int bits = tile->holds_bits ? 1 : type_bits(tile->tensor.type);
  return layout_registers(tile->layout) * (tile->packed || tile->holds_bits ? bits / 32.0
                                           : bits == 64                     ? 2
                                                                            : 1);
}

static void read_tile(Tally *tally, const Tile *tile) {
  if (tile && tile->layout)
    value_read(&tally->liveness, tile, tile_registers(tile));
}

// How many lists of leading arguments a thread has.
static double states_held(const Layout *layout, const Expr *draw) {
  double states = 1;
  EACH (digit, layout->digits) {
    bool is_used = false;
    for (int i = 0; i < draw->count - 2; i++)
      is_used |= expr_uses(draw->operands[i], digit->axis);
    states *= digit->holder == HOLDER_REGISTER && is_used ? digit->size : 1;
  }
  return states;
}

// A thread absorbs the leading arguments before its loops. A later statement finds a draw's values made.
static void count_draw(Tally *tally, const Layout *layout, Expr *draw, bool is_tested) {
  if (table_get(&tally->draws, draw) == tally->region)
    return;
  table_set(tally->context, &tally->draws, draw, tally->region);
  Bundles bundles = bundles_of(tally->context, tally->kernel->memory->facts, layout, draw);
  Work each = draw_work(draw, is_tested, tally->kernel->float_type, bundles.points), work = {0};
  each.arithmetic += is_tested ? 0 : 2 * bundles.swaps;
  add_work(&work, &each, values_held(layout, draw));
  // A thread keeps one state through its loops. It works out any others anew, and they crowd its evaluations.
  int leading_evaluations = draw->count / 3;
  double states = states_held(bundles.drawn, draw);
  work.arithmetic *= states > 1 ? CROWDED_DRAWS : 1;
  work.arithmetic += (states - 1) * EVALUATION_WORK * leading_evaluations;
  double overlapped = tally->features->overlapped;
  count_work(tally, work);
  // A lone dot is over long before the draws that follow it.
  tally->features->overlapped = tally->flights.count > 1 ? tally->features->overlapped : overlapped;
  tally->features->outside.arithmetic += leading_evaluations * EVALUATION_WORK;
}

// One that data decide is taken to be for unusual data.
static bool skips_detour(Tally *tally, Expr *e) {
  return is_detour(tally->context, e) &&
         (expr_holds(e->operands[0], OP_READ) || !flow_value(&tally->flow, e->operands[0]));
}

static void count_node(Tally *tally, const Layout *layout, Expr *e) {
  if ((!e->count && e->op != OP_READ) || table_get(&tally->seen, e) == tally->visit)
    return;
  table_set(tally->context, &tally->seen, e, tally->visit);
  const Tile *tile = tile_read_by(e);
  read_tile(tally, tile);
  if (tested_draw(tally->kernel->axes, e))
    count_draw(tally, layout, tested_draw(tally->kernel->axes, e), true);
  if (tile && tile->shared)
    count_shared_access(tally, e, layout);
  for (int i = 0; i < e->count && !tile; i++)
    if (e->op == OP_READ ? !e->operands[i]->counts || e->operands[i]->op != OP_ADD
                         : i != 1 || !skips_detour(tally, e))
      count_node(tally, layout, e->operands[i]);
  if (e->op == OP_READ && !tile)
    count_load(tally, e, layout);
  if (is_draw(e))
    count_draw(tally, layout, e, false);
  if (e->op == OP_READ || is_draw(e) || !e->free.count)
    return;
  Work each = work_of(e, tally->kernel->float_type), work = {0};
  add_work(&work, &each, values_held(layout, e));
  count_work(tally, work);
}

// As a step does to what its trip will store (machine/unroll.c). The test is settled for each register.
static bool sets_one_point(const Statement *s) {
  const Expr *value = s->kind == STATEMENT_ASSIGN && s->repeats ? s->assign.value : NULL;
  return value && value->op == OP_SELECT && value->operands[2] == s->target->read &&
         value->operands[0]->op == OP_EQUAL && value->operands[0]->free.count == 1 &&
         !expr_uses_any(value->operands[1], value->operands[0]->free);
}

// Of a store's destination, only the subscripts are evaluated.
static void count_expressions(Tally *tally, const Statement *s) {
  static const Layout uniform = {0};
  const Layout *layout = s->layout ? s->layout : &uniform;
  Slots slots = statement_expressions(s);
  tally->visit = NEW(tally->context, char);
  for (int i = 0; i < slots.count; i++) {
    Expr *e = *slots.items[i];
    if (s->kind == STATEMENT_STORE && slots.items[i] == &s->store.destination)
      for (int axis = 0; axis < e->count; axis++)
        count_node(tally, layout, e->operands[axis]);
    else if (sets_one_point(s))
      for (int side = 1; side < e->count; side++)
        count_node(tally, layout, e->operands[side]);
    else if (s->kind != STATEMENT_DOT || (e != s->dot.operands[0] && e != s->dot.operands[1]))
      count_node(tally, layout, e);
  }
  // The terms of a window are added up as they are made.
  double values = s->kind == STATEMENT_DOT ? 0 : layout_registers(layout);
  for (int i = 0; s->kind == STATEMENT_REDUCE && i < tally->kernel->windowed.count; i++)
    if (combines_along(s, tally->kernel->windowed.items[i]))
      values /= layout_ways(layout, HOLDER_REGISTER, tally->kernel->windowed.items[i]);
  tally->features->working_values = fmax(tally->features->working_values, values);
}

static void meet(Tally *tally, bool spans_cluster) {
  await_loads(tally);
  *(spans_cluster ? &tally->features->cluster_barriers : &tally->features->barriers) += tally->region->runs;
}

// Threads combine their values by shuffles, and warps through shared memory. Returns whether any do.
static bool count_exchange(Tally *tally, const Statement *s) {
  double ways[HOLDER_COUNT] = {1, 1, 1}, results = 1;
  EACH (digit, s->layout->digits) {
    bool is_along = combines_along(s, digit->axis);
    ways[digit->holder] *= is_along ? digit->size : 1;
    if (digit->holder == HOLDER_REGISTER && (!is_along || (s->kind == STATEMENT_SCAN && digit->stride > 1)))
      results *= digit->size;
  }
  double steps = log2(ways[HOLDER_LANE]), warps = ways[HOLDER_WARP], reads = warps > 1 ? warps + 1 : 0;
  if (warps >= MANY_WAYS && s->kind != STATEMENT_SCAN) {
    reads = 1 + ceil(warps / ways[HOLDER_LANE]);
    steps += log2(fmin(warps, ways[HOLDER_LANE]));
  }
  results *= (s->kind == STATEMENT_SCAN && s->scan.factor ? 3 : 1) *
             (type_bits(s->target->tensor.type) == 64 ? 2 : 1);
  count_work(tally, (Work){.shuffles = results * steps,
                           .shared_accesses = results * reads,
                           .arithmetic = results * reads,
                           .wavefronts = results * (steps + reads)});
  if (warps > 1)
    meet(tally, spans_blocks(tally->kernel, s));
  else if (s->target->is_control)
    await_loads(tally);
  return steps > 0 || warps > 1;
}

// Returns the registers that it takes beside its operands and its sums.
static double count_dot_statement(Tally *tally, const Statement *s) {
  const DotStatement *dot = &s->dot;
  const Tile *rows = tile_read_by(dot->operands[0]), *columns = tile_read_by(dot->operands[1]);
  DotWork work = {.size = {axes_size(dot->shape.rows), axes_size(dot->shape.columns), axis_size(dot->depth),
                           type_bits(rows->tensor.type), .is_integer = dot->operands[0]->kind != KIND_FLOAT},
                  .shape = &dot->shape,
                  .batch = axes_size(dot->shape.batch),
                  .sum_type = s->target->tensor.type,
                  .holds_rows = rows->packed,
                  .is_computed = !rows->ring || !columns->ring};
  work.is_awaited = work.is_computed || !dot->accumulates;
  read_tile(tally, rows);
  if (is_wgmma(s))
    PUSH(tally->context, tally->flights, (Statement *)s);
  return count_dot(tally->kernel->target, work, tally->region->runs, tally->features);
}

static SelectionSize selection_size(const Tally *tally, const Statement *s) {
  const Setting *setting = tally->flow.geometry->setting;
  double terms = combined_ways(s, HOLDER_REGISTER);
  return (SelectionSize){s->select.bits,
                         {terms, combined_ways(s, HOLDER_LANE), combined_ways(s, HOLDER_WARP)},
                         selection_rows(s),
                         layout_registers(s->layout) / terms,
                         tally->kernel->schedule->with.warps,
                         sieve_team(tally->kernel, s),
                         (double)larger(typical_value(tally->context, setting->typical, s->select.wanted), 1),
                         s->select.capacity,
                         .steps = 1};
}

// A sieve's work follows from all its steps together, so its sort counts it. Returns the registers that it
// takes.
static double count_selection(Tally *tally, const Statement *s) {
  double runs = tally->region->runs;
  SelectionWork found = {0};
  if (s->kind == STATEMENT_COUNTING_SORT) {
    found = counting_work(layout_registers(s->layout), tally->kernel->schedule->with.warps,
                          s->counting_sort.bins);
  } else if (s->kind == STATEMENT_SORT && !s->select.candidates) {
    SelectionSize size = selection_size(tally, s);
    found = sorting_work(&size);
  } else {
    const Tile *candidates = s->kind == STATEMENT_SIEVE ? s->target : s->select.candidates;
    double *steps = TABLE_RECORD(tally->context, &tally->seen, candidates, double);
    SelectionSize size = selection_size(tally, s);
    size.steps = runs > 0 ? *steps / runs : 0;
    found = sieving_work(&size);
    *steps += s->kind == STATEMENT_SIEVE ? runs : 0;
  }
  await_loads(tally);
  if (s->kind != STATEMENT_SIEVE)
    add_selection_work(&found, runs, tally->features);
  return found.registers;
}

// The rows of a dot stay in their registers until it is complete.
static void count_wait(Tally *tally, const Statement *s) {
  Block *flights = &tally->flights;
  for (; flights->count > s->wait.in_flight; flights->items++, flights->count--, flights->capacity--)
    read_tile(tally, tile_read_by(flights->items[0]->dot.operands[0]));
}

static void count_assignment(Tally *tally, const Statement *s) {
  const Tile *target = s->target;
  double values = layout_registers(s->layout);
  if (target->shared)
    count_shared_access(tally, target->read, s->layout);
  else if (target->packed)
    count_work(tally,
               (Work){.roundings = values / 2,
                      .shuffles = needs_trade(target) ? values * type_bits(target->tensor.type) / 32 : 0});
}

// Whoever fills a ring does so once for each time that it is acquired.
static void count_fill(Tally *tally, const Ring *ring) {
  const Kernel *kernel = tally->kernel;
  double *fills = TABLE_RECORD(tally->context, &tally->seen, ring, double);
  *fills += tally->region->runs;
  if (*fills > tally->features->steps) {
    tally->features->steps = *fills;
    tally->features->stages = ring->stages;
  }
  EACH (copy, all_statements(tally->context, kernel->copy_warps ? kernel->copier : kernel->body))
    if ((*copy)->kind == STATEMENT_COPY && (*copy)->copy.ring == ring) {
      EACH (s, (*copy)->body)
        count_copy(tally, *s);
      break;
    }
  count_work(tally, (Work){.branches = 0.5});
}

static void count_block(Tally *tally, Block block, double runs, Work *work);

// Of a loop that is all one test: the share of its steps that pass.
static double body_share(const Tally *tally, const Statement *loop) {
  return loop->body.count == 1 && loop->body.items[0]->kind == STATEMENT_IF
             ? body_runs(&tally->flow, loop->body.items[0])
             : 1;
}

static void count_control(Tally *tally, const Statement *s) {
  double runs = body_runs(&tally->flow, s);
  bool is_loop = s->kind == STATEMENT_LOOP;
  // No dot runs while a loop waits to learn its bounds.
  if (is_loop && tally->region->work == &tally->features->between) {
    tally->features->cache_waits += tally->region->runs * tally->region->waits[0];
    tally->region->waits[0] = 0;
  }
  count_work(tally, (Work){.branches = is_loop ? runs * body_share(tally, s) : 0.25});
  statement_ended(&tally->liveness, 0);
  int start = tally->liveness.registers.count;
  count_block(tally, s->body, tally->region->runs * runs,
              block_holds(s->body, STATEMENT_DOT) ? &tally->features->between : tally->region->work);
  if (is_loop)
    loop_ended(&tally->liveness, start);
}

static bool reads_own_target(const Statement *s) {
  return s->kind == STATEMENT_JOIN || (s->kind == STATEMENT_REDUCE && s->reduce.accumulates) ||
         (s->kind == STATEMENT_DOT && s->dot.accumulates);
}

static void count_statement(Tally *tally, const Statement *s) {
  double own_registers = 0;
  if (s->kind == STATEMENT_COPY || s->kind == STATEMENT_BIND)
    return;
  double runs = tally->region->runs;
  if (s->kind == STATEMENT_ASSIGN && s->assign.is_lazy)
    tally->region->runs *= STEPS_TO_SETTLE / (runs + STEPS_TO_SETTLE);
  // A test that is all of a loop is made for 32 steps at once.
  if (s->kind != STATEMENT_IF || tally->region->statements > 1)
    count_expressions(tally, s);
  tally->region->runs = runs;
  switch (s->kind) {
  case STATEMENT_ASSIGN:
    count_assignment(tally, s);
    own_registers = s->target->holds_bits ? DRAWING_REGISTERS : 0;
    break;
  case STATEMENT_REDUCE:
    count_work(tally, (Work){.arithmetic = layout_registers(s->layout) *
                                           (s->reduce.term->op == OP_MULTIPLY ? 0.5 : 1)});
    break;
  case STATEMENT_SCAN:
    count_work(tally, (Work){.arithmetic = layout_registers(s->layout) *
                                           (layout_ways(s->layout, HOLDER_LANE, s->scan.axis) == 1 ? 1
                                            : s->scan.factor                                       ? 4
                                                                                                   : 2)});
    read_tile(tally, s->scan.carry);
    break;
  case STATEMENT_SORT:
  case STATEMENT_SIEVE:
  case STATEMENT_COUNTING_SORT: own_registers = count_selection(tally, s); break;
  case STATEMENT_DOT: own_registers = count_dot_statement(tally, s); break;
  case STATEMENT_STORE: count_store(tally, s); break;
  case STATEMENT_LOOP:
  case STATEMENT_IF: count_control(tally, s); break;
  case STATEMENT_ACQUIRE: count_fill(tally, s->acquire.ring); break;
  case STATEMENT_WAIT: count_wait(tally, s); break;
  case STATEMENT_BARRIER: meet(tally, false); break;
  case STATEMENT_PING_PONG_WAIT: tally->features->ping_pong = 1; break;
  case STATEMENT_SEND: tally->features->deferred = 1; break;
  default: break;
  }
  bool exchanges = combines_threads(s) && count_exchange(tally, s);
  if (reads_own_target(s))
    read_tile(tally, s->target);
  if (s->target && s->target->layout)
    value_written(&tally->liveness, s->target, tile_registers(s->target));
  // The assembler interleaves other statements, so that a value may be read as soon as it is made. Between
  // a few dots and the next few, it keeps to their order.
  bool is_ordered = tally->region->work == &tally->features->between && tally->features->dots > 0 &&
                    tally->features->dots < FEW_DOTS * runs;
  if (exchanges || is_ordered || is_selecting(s) || s->kind == STATEMENT_DOT || s->kind == STATEMENT_WAIT)
    statement_ended(&tally->liveness, own_registers);
}

static void count_block(Tally *tally, Block block, double runs, Work *work) {
  Region region = {.outer = tally->region, .runs = runs, .work = work, .statements = block.count};
  tally->region = &region;
  EACH (s, block)
    count_statement(tally, *s);
  await_loads(tally);
  tally->region = region.outer;
}

static void count_resources(Context *context, const Kernel *kernel, Features *features) {
  const Parameters *with = &kernel->schedule->with;
  features->shared_bytes = shared_bytes_used(kernel);
  bool is_fixed = features->dots > 0 || with->persistent ||
                  (with->resident > 1 && block_holds(kernel->body, STATEMENT_COUNTING_SORT));
  features->resident = is_fixed ? with->resident : 0;
  features->register_limit = computing_registers(context, kernel);
  EACH (ring, kernel->rings) {
    features->lone_stages = fmax(features->lone_stages, (*ring)->stages == 1 && with->persistent);
    features->multicast = fmax(features->multicast, (*ring)->is_multicast);
  }
  EACH (s, all_statements(context, kernel->body))
    if ((*s)->kind == STATEMENT_STORE && (*s)->store.destination->tensor->complaint)
      features->wgmma_cycles *= CHECK_SLOWING;
}

void count_features(Context *context, const Geometry *geometry, const Kernel *kernel, Features *features) {
  Tally tally = {.context = context,
                 .kernel = kernel,
                 .features = features,
                 .flow = flow_of(context, geometry, kernel),
                 .liveness = {.context = context}};
  count_block(&tally, kernel->body.items[0]->body, 1, &features->outside);
  features->live_registers = most_live(&tally.liveness);
  features->overlapped /= fmax(tally.between_total, 1);
  count_resources(context, kernel, features);
}
