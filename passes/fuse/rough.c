// What a kernel takes, by counting its bytes and operations. That needs no schedule, so the planner can ask
// it of every candidate, and keep the cost function for those that have a chance.
#include "ir/expr/ops.h"
#include "ir/expr/random.h"
#include "passes/fuse/planner.h"
#include "passes/normal/narrow.h"
#include "passes/normal/owners.h"
#include "passes/normal/terms.h"
#include "support/scratch.h"

#include <math.h>

// What even the smallest kernel adds to those before it.
static const double KERNEL_US = 2;
// The points that share a value in one tile of a contraction, and of any other reduction.
enum { DOT_TILE = 256, PLAIN_TILE = 32 };
// The operations of a multiprocessor in a cycle, and those that a quotient, a special function or a draw is
// worth.
enum { LANES = 128, FUNCTION_OPERATIONS = 8 };
// Of the peak rates of arithmetic.
static const double LIKELY_SHARE = 0.5;

// The reductions over the same indices, in one place of the nest; or else the nest's writes.
typedef struct RoughLoop RoughLoop;
struct RoughLoop {
  VECTOR(RoughLoop *) inner;
  Exprs bound;
  Table seen; // nodes and tensors
};

// Where a node is met.
typedef struct RoughScope RoughScope;
struct RoughScope {
  const RoughScope *outer;
  RoughLoop *loop;
  const Expr *product; // the term, if the reduction is a contraction
  Ownership
      range; // if its `owner` is set, that and the position have only one point in common for each position
  double points;  // at which the term is taken, with all repeats
  double repeats; // of a reduction over a range, and so of all that it holds
};

typedef struct {
  Context *scratch;
  const PieceGraph *graph;
  const Nest *nest;
  Table seen, written;
  double bytes, sure_bytes; // of each tensor once; and of those that no condition can skip
  double loop_bytes;        // of each tensor once for each loop that reads it
  double cache_bytes;       // of every load
  double macs, sure_macs;   // of each contraction once for each loop; and once at all, if it has no condition
  double tensor_macs, lane_operations;
  int contractions;
} RoughCounter;

static void count_access(RoughCounter *counter, RoughLoop *loop, Tensor *tensor, double points,
                         bool is_masked) {
  double bytes = fmin(points, typical_points(counter->graph, tensor)) * type_bits(tensor->type) / 8;
  counter->loop_bytes += table_add(counter->scratch, &loop->seen, tensor) ? bytes : 0;
  if (table_add(counter->scratch, &counter->seen, tensor)) {
    counter->bytes += bytes;
    counter->sure_bytes += is_masked ? 0 : bytes;
  }
}

static bool has_byte_origin(unsigned origins) {
  for (Type type = 0; type < TYPE_COUNT; type++)
    if (origins >> type & 1 && type_bits(type) == 8)
      return true;
  return false;
}

static void count_contraction(RoughCounter *counter, Expr *sum, double points, bool is_masked) {
  unsigned origins = narrow_origins(counter->scratch, sum);
  bool suits_tensor_cores = origins || counter->graph->program->precision == PRECISION_TF32;
  *(suits_tensor_cores ? &counter->tensor_macs : &counter->lane_operations) += points;
  counter->macs += points;
  counter->contractions++;
  if (table_add(counter->scratch, &counter->seen, sum) && !is_masked)
    counter->sure_macs += has_byte_origin(origins) ? points / 2 : points;
}

static RoughLoop *loop_over(RoughCounter *counter, RoughLoop *outer, Exprs bound) {
  EACH (inner, outer->inner)
    if (same_exprs((*inner)->bound, bound))
      return *inner;
  PUSH(counter->scratch, outer->inner, NEW(counter->scratch, RoughLoop));
  LAST(outer->inner)->bound = bound;
  return LAST(outer->inner);
}

// Ranges from data are taken to divide their positions among their owners.
static double points_in_ranges(const RoughCounter *counter, Exprs indices, const RoughScope *scope) {
  double points = count_points(counter->graph->counter, indices);
  for (; scope; scope = scope->outer)
    if (CONTAINS(indices, scope->range.owner) && CONTAINS(indices, scope->range.position)) {
      points /= fmax(count_points(counter->graph->counter, scope->range.owner->free), 1);
      // A loop farther out may have the same index, which this one hides.
      indices = exprs_minus(counter->scratch, indices, scope->range.owner->free);
    }
  return points;
}

static Ownership range_of_terms(const RoughCounter *counter, const Expr *reduction) {
  Context *context = counter->graph->context;
  Expr *condition = reduce_condition(reduction);
  Ownership range;
  bool is_loaded = expr_holds(condition, OP_READ) &&
                   read_ownership(context, expr_conjuncts(context, condition), condition->free, &range);
  return is_loaded ? range : (Ownership){0};
}

static void count_node(RoughCounter *counter, Expr *e, const RoughScope *scope, bool is_masked) {
  while (scope->outer && !expr_uses_any(e, scope->loop->bound))
    scope = scope->outer;
  double own = points_in_ranges(counter, e->free, scope);
  // What varies only along a contraction's depth serves both sides of a tile.
  double sharing = scope->product ? DOT_TILE : PLAIN_TILE;
  sharing *= scope->product && exprs_within(e->free, scope->loop->bound) ? DOT_TILE : 1;
  double points = fmax(own * fmax(scope->repeats, 1), scope->points / sharing);
  // The parts of a split kernel reduce a value as they write it.
  if (!e->count || !table_add(counter->scratch, &scope->loop->seen, e) ||
      (points == own && table_get(&counter->written, e)))
    return;
  RoughScope inner = {.outer = scope};
  if (e->op == OP_READ) {
    count_access(counter, scope->loop, e->tensor, own, is_masked);
    for (int k = 0; k < e->count && scope->product; k++) // neighbours share an element of X[k // 128]
      if (e->operands[k]->op == OP_FLOOR_DIVIDE && expr_uses_any(e->operands[k], scope->loop->bound) &&
          e->operands[k]->operands[1]->op == OP_CONSTANT)
        points /= fmax((double)e->operands[k]->operands[1]->integer, 1);
    counter->cache_bytes += points * type_bits(e->tensor->type) / 8;
  } else if (e->op == OP_REDUCE) {
    inner.loop = loop_over(counter, scope->loop, reduce_indices(e));
    inner.product = has_crossing_factors(counter->graph->context, e) ? reduce_term(e) : NULL;
    // An index that only the condition uses is taken to let each term in once.
    Exprs walked = exprs_common(counter->scratch, reduce_indices(e), reduce_term(e)->free);
    walked = walked.count ? walked : reduce_indices(e);
    inner.range = range_of_terms(counter, e);
    Exprs all = exprs_joined(counter->scratch, e->free, walked);
    inner.points = points / fmax(own, 1) * points_in_ranges(counter, all, &inner);
    inner.repeats = inner.range.owner ? points / fmax(own, 1) : 1;
    if (is_selection(e)) // one pass finds all the ranks
      inner.points /= fmax(count_points(counter->graph->counter, selection_rank(e)->free), 1);
    is_masked |= !expr_is_true(reduce_condition(e));
    if (inner.product)
      count_contraction(counter, e, inner.points, is_masked);
  } else if (is_draw(e)) {
    counter->lane_operations += FUNCTION_OPERATIONS * points;
  } else if (e->op != OP_RANKED && !e->counts &&
             !(scope->product && e->free.count == scope->product->free.count)) {
    counter->lane_operations += op_info(e->op)->is_approximated ? FUNCTION_OPERATIONS * points : points;
  }
  for (int k = 0; k < e->count; k++)
    count_node(counter, e->operands[k], inner.loop ? &inner : scope, is_masked || (e->op == OP_SELECT && k));
}

static void count_nest(Context *scratch, void *argument) {
  RoughCounter *counter = argument;
  RoughScope top = {.loop = NEW(scratch, RoughLoop)};
  counter->scratch = scratch;
  EACH (write, counter->nest->writes) {
    bool is_masked = !expr_is_true(write->condition);
    double points =
        write->tensor->is_updated ? count_points(counter->graph->counter, write->indices) : INFINITY;
    count_access(counter, top.loop, write->tensor, points, is_masked || write->tensor->complaint);
    count_node(counter, write->value, &top, is_masked);
    table_set(scratch, &counter->written, write->value, write);
  }
}

Rough rough_times(const PieceGraph *graph, const Target *target, const Nest *nest) {
  RoughCounter counter = {.graph = graph, .nest = nest};
  with_scratch(graph->context, count_nest, &counter);
  double cycles = target->card.processors * target->card.cycles_per_us,
         memory = target->card.memory_bytes_per_us;
  double busy = counter.tensor_macs / target->card.tensor_macs + counter.lane_operations / LANES;
  double loads =
      counter.loop_bytes / memory + counter.cache_bytes / target->card.cache_bytes_per_cycle / cycles;
  // What fits the cache may never reach memory.
  double uncached = fmax(counter.sure_bytes - target->card.cache_bytes, counter.sure_bytes / 4);
  return (Rough){
      .least = KERNEL_US + fmax(uncached / memory, counter.sure_macs / target->card.tensor_macs / cycles),
      .likely = loads + busy / cycles / LIKELY_SHARE,
      .memory = counter.bytes / memory,
      .dots = counter.macs / target->card.tensor_macs / cycles,
      .launches =
          nest->step
              ? KERNEL_US * fmax(count_points(graph->counter, exprs_of(graph->context, nest->step)) - 1, 0)
              : 0,
      .contractions = counter.contractions};
}
