#include "passes/cost/work.h"

#include "ir/expr/lookup.h"
#include "ir/expr/ops.h"
#include "ir/expr/random.h"
#include "passes/cost/price.h"
#include "target/target.h"

#include <math.h>

static Work float_work(const Expr *e) {
  switch (e->op) {
  case OP_AS_WRITTEN: return (Work){.arithmetic = op_info(e->operands[0]->op)->is_approximated ? 8 : 0.5};
  // These mostly join the instruction that reads them.
  case OP_MULTIPLY:
  case OP_NEGATE:
  case OP_ABS: return (Work){.arithmetic = 0.5};
  case OP_DIVIDE:
  case OP_EXP_BELOW:
  case OP_EXP:
  case OP_EXP2:
  case OP_LOG:
  case OP_LOG2:
  case OP_SQRT:
  case OP_RSQRT: return (Work){.arithmetic = 1, .specials = 1};
  case OP_TANH:
  case OP_SIGMOID: return (Work){.arithmetic = 3, .specials = 1};
  case OP_POWER:
    return e->operands[1]->op == OP_CONSTANT ? (Work){.arithmetic = 1} : (Work){.long_functions = 2};
  case OP_SIN:
  case OP_COS:
  case OP_TAN:
  case OP_ATAN2:
  case OP_ERF:
  case OP_EXPM1:
  case OP_LOG1P: return (Work){.long_functions = 1, .specials = 1};
  case OP_CAST:
  case OP_TO_FLOAT: return (Work){.conversions = 0.5};
  default: return (Work){.arithmetic = 1};
  }
}

// Sums and multiples of indices fold into addresses and constants.
static Work integer_work(const Expr *e) {
  const Expr *last = e->operands[e->count - 1];
  bool divides = (e->op == OP_FLOOR_DIVIDE || e->op == OP_MODULO) &&
                 !(last->op == OP_CONSTANT && !(last->integer & (last->integer - 1)));
  if (e->op == OP_BITS)
    return (Work){.arithmetic = type_bits(e->type) < 32};
  if (e->kind == KIND_BOOL)
    return (Work){.arithmetic = e->op == OP_AND || e->op == OP_NOT ? 0.25 : 1};
  if (e->counts)
    return (Work){.arithmetic = divides ? 4 : e->op == OP_ADD || e->op == OP_MULTIPLY ? 0 : 0.25};
  double operations = divides ? 8 : e->op == OP_MULTIPLY ? 2 : 1;
  bool is_wide = e->bounds.low < INT32_MIN || e->bounds.high > (e->bounds.low < 0 ? INT32_MAX : UINT32_MAX);
  return is_wide ? (Work){.wide_arithmetic = operations} : (Work){.arithmetic = operations / 2};
}

// An evaluation is 14 wide products and as many exclusive ors, of which a few are shared. All run at half the
// rate of floats. A `random` takes two, unless it is only tested. A pair of normals takes a logarithm, a
// root, a sine and a cosine.
Work draw_work(const Expr *draw, bool is_tested, Type float_type, double points) {
  Work work = {.arithmetic = (draw->op == OP_RANDOM && !is_tested ? 2 : 1) * EVALUATION_WORK / points + 3};
  double pairs = draw->op == OP_NORMAL ? fmin(2 / points, 1) : 0;
  if (float_type == TYPE_F64) {
    work.long_functions = 8 * pairs;
  } else {
    work.arithmetic += 14 * pairs;
    work.specials = 4 * pairs;
  }
  return work;
}

static Work lookup_work(const Expr *lookup, Type float_type) {
  enum { RANDOM_CONFLICTS = 3 }; // among 32 lanes and as many banks
  if (lookup->operands[0]->counts)
    return (Work){.arithmetic = 1, .global_accesses = 1, .wavefronts = 1};
  if (lookup->table->count <= WARP_SIZE)
    return (Work){.shuffles = type_bits(float_type) / 32.0};
  return (Work){.arithmetic = 1, .shared_accesses = 1, .wavefronts = RANDOM_CONFLICTS};
}

Work work_of(const Expr *e, Type float_type) {
  if (is_draw(e))
    return draw_work(e, true, float_type, bundle_size(e));
  if (e->op == OP_LOOKUP)
    return lookup_work(e, float_type);
  if (e->kind != KIND_FLOAT)
    return integer_work(e);
  Work work = float_work(e);
  if (float_type != TYPE_F64)
    return work;
  return (Work){.wide_arithmetic = work.arithmetic + work.conversions + 30 * work.specials,
                .long_functions = 2 * work.long_functions};
}

void add_work(Work *sum, const Work *more, double times) {
#define ADD(name) sum->name += times * more->name;
  WORK_FEATURES(ADD)
#undef ADD
}

double work_instructions(const Work *work) {
  return work->arithmetic + work->wide_arithmetic + work->specials + work->conversions + work->roundings +
         work->global_accesses + work->shared_accesses + work->shuffles;
}

// Where operands are computed, promoting is more elementwise work. In a stream of dots it only keeps a group
// of warps from its next dot.
static double count_promotions(DotWork dot, double runs, Features *features) {
  int rows = dot.size.rows * dot.batch;
  double share = (double)rows * dot.size.columns / (features->warps * WARP_SIZE);
  double promotions = runs * ceil((double)dot.size.depth / dot.shape->run),
         sums = promotions * share * (dot.size.is_integer ? 3 : 1);
  if (dot.is_computed || dot.shape->unit != UNIT_WGMMA) {
    features->between.arithmetic += sums;
  } else {
    features->promotions += promotions;
    features->promoted_sums += sums;
  }
  return share / dot_slices(dot.shape, rows, dot.size.columns, dot.sum_type);
}

double count_dot(const Target *target, DotWork dot, double runs, Features *features) {
  DotSize size = dot.size;
  double macs = runs * size.rows * size.columns * size.depth * dot.batch, bytes = size.bits / 8.0;
  double rows = (double)size.rows / dot.shape->row_ways,
         columns = (double)size.columns / dot.shape->column_ways;
  features->dots += runs;
  features->awaited_dots += dot.is_awaited ? runs : fmin(runs, 1);
  if (dot.shape->unit == UNIT_FMA) {
    double cycles = macs / (dot.sum_type == TYPE_F32 ? SCHEDULERS * WARP_SIZE : target->card.double_macs),
           reads = 4 / rows + 8 / columns;
    cycles *= features->warps / (dot.shape->row_ways * dot.shape->column_ways);
    features->fma_cycles += cycles;
    *(bytes < 4 ? &features->fma_conversions : &features->fma_reads) += cycles * reads;
    features->operand_cycles += macs / WARP_SIZE * reads * bytes / 8;
    return (rows / 4 + columns / 8) * bytes;
  }
  double cycles = macs * bytes / (2 * target->card.tensor_macs), registers = 0;
  if (dot.shape->unit == UNIT_WGMMA) {
    features->wgmma_cycles += cycles;
    features->column_cycles += cycles / columns;
    rows = WGMMA_ROWS;
  } else {
    features->mma_cycles += cycles;
    registers = rows / 4;
  }
  features->operand_cycles +=
      macs * ((dot.holds_rows ? 0 : 1 / columns) + 1 / rows) * bytes / SHARED_BYTES_PER_CYCLE;
  return registers + (dot.shape->run ? count_promotions(dot, runs, features) : 0);
}
