#include "ir/tile/lookups.h"
#include "ir/tile/selection.h"
#include "passes/machine/machine.h"

#define PROCESSOR_REGISTERS 65536
#define MOST_REGISTERS 248
#define MOST_WARPS 32
// The driver keeps this much of each block's shared memory.
#define RESERVED_BYTES 1024

// A copying thread that only issues TMA needs few registers; one that works out addresses needs more.
enum { ISSUING_REGISTERS = 24, CONTROL_REGISTERS = 40, ADDRESSING_REGISTERS = 72 };

int copying_warps(const Target *target, const Parameters *with) {
  return target->warp_roles && !with->prefetch ? GROUP_WARPS : 0;
}

bool warps_fit(int warps, int resident) {
  return warps <= MOST_WARPS && warps * resident <= 2 * MOST_WARPS;
}

int shared_budget(const Target *target, int resident) {
  return (int)smaller(target->block_shared_bytes, target->processor_shared_bytes / resident - RESERVED_BYTES);
}

// Registers come in eights, and warps are dealt to four schedulers that each have a quarter of them.
static int registers_at_entry(int warps, int resident) {
  int per_scheduler = (int)ceil_divide((int64_t)warps * resident, 4);
  return (int)smaller(PROCESSOR_REGISTERS / 4 / WARP_SIZE / per_scheduler / 8 * 8, MOST_REGISTERS);
}

static bool hands_over(const Target *target, int warps, int resident) {
  return target->register_handover && warps % GROUP_WARPS == 0 &&
         registers_at_entry(warps + GROUP_WARPS, resident) < MOST_REGISTERS;
}

static int after_handover(int warps, int resident, int kept) {
  int pool = registers_at_entry(warps + GROUP_WARPS, resident) * (warps + GROUP_WARPS);
  return (int)smaller((pool - kept * GROUP_WARPS) / warps / 8 * 8, MOST_REGISTERS);
}

int register_budget(const Target *target, int warps, int resident, bool has_copier) {
  if (has_copier && hands_over(target, warps, resident))
    return after_handover(warps, resident, ISSUING_REGISTERS);
  return registers_at_entry(warps + (has_copier ? GROUP_WARPS : 0), resident);
}

// ptxas fits each instruction in the registers that a thread has at entry, whatever is handed over later.
bool instruction_fits(const Target *target, int warps, int resident, const DotShape *shape, int columns) {
  enum { BESIDE_ACCUMULATOR = 32 };
  int entry = registers_at_entry(warps + (target->warp_roles ? GROUP_WARPS : 0), resident);
  return shape->unit != UNIT_WGMMA || columns / shape->column_ways / 2 + BESIDE_ACCUMULATOR <= entry;
}

int computing_registers(Context *context, const Kernel *kernel) {
  int warps = kernel->schedule->with.warps, resident = kernel->schedule->with.resident;
  int entry = registers_at_entry(warps + kernel->copy_warps, resident), kept = ISSUING_REGISTERS;
  if (!kernel->copy_warps || !hands_over(kernel->target, warps, resident))
    return entry;
  EACH (s, all_statements(context, kernel->copier)) {
    if ((*s)->kind == STATEMENT_REDUCE)
      kept = (int)larger(kept, CONTROL_REGISTERS);
    if ((*s)->kind == STATEMENT_COPY && !(*s)->copy.ring->uses_tma)
      kept = ADDRESSING_REGISTERS;
  }
  return (int)larger(after_handover(warps, resident, kept), entry);
}

static void share_registers(Context *context, Kernel *kernel) {
  int warps = kernel->schedule->with.warps, compute = computing_registers(context, kernel);
  int entry = registers_at_entry(warps + kernel->copy_warps, kernel->schedule->with.resident);
  if (compute <= entry)
    return;
  kernel->compute_registers = compute;
  kernel->copy_registers =
      (int)smaller((entry * (warps + GROUP_WARPS) - compute * warps) / GROUP_WARPS / 8 * 8, entry);
}

static int stages_of(const Tile *tile) {
  return tile->ring ? tile->ring->stages : 1;
}

// Tiles go in falling order of alignment, so no gaps arise between them.
int shared_bytes_used(const Kernel *kernel) {
  int64_t bytes = kernel->table_bytes + (kernel_has_queue(kernel) ? QUEUE_BYTES : 0);
  EACH (tile, kernel->tiles)
    if ((*tile)->shared)
      bytes += (int64_t)tile_stage_bytes(*tile) * stages_of(*tile);
  EACH (ring, kernel->rings)
    bytes += (int64_t)2 * BARRIER_BYTES * (*ring)->stages;
  return (int)smaller(bytes, INT32_MAX);
}

static void add_scratch(Context *context, Kernel *kernel, Statement *s) {
  bool is_scan = s->kind == STATEMENT_SCAN;
  if (!s->scratch && is_selecting(s) && selection_scratch_bytes(kernel, s))
    s->scratch = scratch_create(context, kernel, selection_scratch_bytes(kernel, s), 0);
  if (s->scratch || !combines_threads(s) || combined_ways(s, HOLDER_WARP) == 1)
    return;
  // A scan's term, and its factor in two parts.
  int parts = !is_scan ? 1 : s->scan.factor ? 3 : s->scan.reducer == REDUCE_PRODUCT ? 2 : 1;
  int values = tile_warps(kernel->schedule) * parts;
  EACH (digit, s->layout->digits) {
    bool is_along = combines_along(s, digit->axis);
    bool is_outer_run = is_scan && digit->holder == HOLDER_REGISTER && digit->stride > 1;
    values *= digit->holder != HOLDER_WARP && (!is_along || is_outer_run) ? digit->size : 1;
  }
  int bytes = values * (type_bits(s->target->tensor.type) == 64 ? 8 : 4);
  // Blocks exchange through two halves alternately, each with a barrier.
  if (spans_blocks(kernel, s))
    bytes = 2 * ((int)round_up(bytes, BARRIER_BYTES) + BARRIER_BYTES);
  s->scratch = scratch_create(context, kernel, bytes, 0);
}

static void add_trading_scratch(Context *context, Kernel *kernel, Statement *s, int budget) {
  int bytes = TRADE_BYTES * kernel->schedule->with.warps;
  if (s->kind == STATEMENT_ASSIGN && !s->scratch && kernel->target->matrix_stores && needs_trade(s->target) &&
      type_bits(s->target->tensor.type) == 8 && shared_bytes_used(kernel) + bytes <= budget)
    s->scratch = scratch_create(context, kernel, bytes, 0);
}

// A ring outside the innermost loop lets the next tile's first copy start early, if there is room for it.
static void deepen_outer_rings(Kernel *kernel, int budget) {
  if (!kernel->target->pipelining || !kernel->copy_warps || !kernel->schedule->with.persistent)
    return;
  EACH (ring, kernel->rings)
    if ((*ring)->stages == 1 && kernel->schedule->with.stages > 1) {
      (*ring)->stages = 2;
      (*ring)->stages -= shared_bytes_used(kernel) > budget;
    }
}

static void place_shared(Kernel *kernel) {
  int offset = 0;
  for (int alignment = 1024; alignment > 0; alignment /= 2)
    EACH (tile, kernel->tiles)
      if ((*tile)->shared && tile_alignment(*tile) == alignment) {
        (*tile)->offset = offset;
        offset += tile_stage_bytes(*tile) * stages_of(*tile);
      }
  EACH (ring, kernel->rings) {
    (*ring)->offset = offset;
    offset += 2 * BARRIER_BYTES * (*ring)->stages;
  }
  kernel->shared_bytes = offset + kernel->table_bytes + (kernel_has_queue(kernel) ? QUEUE_BYTES : 0);
}

// The blocks of a cluster exchange the results of reductions and scans, and nothing else.
static const char *cluster_misfit(const Kernel *kernel) {
  if (!kernel->target->clusters)
    return "the target has no clusters";
  if (kernel->schedule->with.persistent || block_holds(kernel->body, STATEMENT_DOT))
    return "blocks cannot share a tile if they are persistent or have dots";
  EACH (tile, kernel->tiles)
    if ((*tile)->shared)
      return "blocks cannot share a tile that passes through shared memory";
  return NULL;
}

const char *allocate_resources(Context *context, Kernel *kernel) {
  const Parameters *with = &kernel->schedule->with;
  int budget = shared_budget(kernel->target, with->resident);
  if (!warps_fit(with->warps + kernel->copy_warps, with->resident))
    return "there are more warps than a multiprocessor holds";
  if (with->blocks > 1 && cluster_misfit(kernel))
    return cluster_misfit(kernel);
  // Text does not keep it.
  kernel->table_bytes = shared_table_bytes(context, kernel_lookups(context, kernel), kernel->float_type);
  Block statements = all_statements(context, kernel->body);
  EACH (s, statements) {
    if ((*s)->kind == STATEMENT_DOT &&
        !instruction_fits(kernel->target, with->warps, with->resident, &(*s)->dot.shape,
                          axes_size((*s)->dot.shape.columns)))
      return "a dot's accumulator needs more registers than so many warps can have";
    add_scratch(context, kernel, *s);
  }
  if (shared_bytes_used(kernel) > budget)
    return format_string(context, "it needs %d bytes of shared memory, and %d are to be had",
                         shared_bytes_used(kernel), budget);
  EACH (s, statements)
    add_trading_scratch(context, kernel, *s, budget);
  deepen_outer_rings(kernel, budget);
  place_shared(kernel);
  share_registers(context, kernel);
  return NULL;
}
