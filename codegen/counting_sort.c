// A stable sort of a tile by a small order. Each warp holds consecutive terms, a register's worth at a time,
// and counts those of each bin so far; that gives a term its place among the warp's equals. A scan of all the
// counts, by bin and then by warp, gives the place where those begin.
#include "codegen/generator.h"

typedef struct {
  Generator *generator;
  const Statement *statement;
  int bins;
} Counting;

// The largest order has bin 0. The totals of the warps follow the counts.
static Scalar count_address(const Counting *counting, Scalar warp, Scalar bin) {
  Generator *generator = counting->generator;
  Scalar number = scalar_add(generator, scalar_scaled(generator, warp, counting->bins), bin);
  return scalar_add(generator, stage_address(generator, counting->statement->scratch),
                    scalar_scaled(generator, number, 4));
}

static LLVMValueRef is_below(Generator *generator, Scalar number, int bound) {
  return scalar_is_negative(generator, scalar_add(generator, number, scalar_constant(-bound)));
}

static void clear_counts(const Counting *counting) {
  Generator *generator = counting->generator;
  for (int first = 0; first < counting->bins; first += WARP_SIZE) {
    Scalar bin = scalar_add(generator, generator->lane, scalar_constant(first));
    store_shared(generator, count_address(counting, generator->warp, bin), word_constant(generator, 0),
                 is_below(generator, bin, counting->bins));
  }
  barrier_among_lanes(generator);
}

// The lanes whose bin is this lane's. A vote for each bit is faster than `match`, where most bins differ.
static LLVMValueRef equal_lanes(const Counting *counting, LLVMValueRef bin) {
  Generator *generator = counting->generator;
  LLVMValueRef lanes = word_constant(generator, -1);
  for (int bit = 1; bit < counting->bins; bit *= 2) {
    LLVMValueRef set = numbered_binary(generator, LLVMAnd, bin, word_constant(generator, bit)), same = NULL;
    LLVMValueRef is_set = LLVMBuildICmp(generator->builder, LLVMIntNE, set, word_constant(generator, 0), "");
    inline_ptx(generator, "vote.sync.ballot.b32 $0, $1, -1; @!$1 not.b32 $0, $0;", generator->emitter->i32,
               &same, 1, false, &is_set, 1, true);
    lanes = numbered_binary(generator, LLVMAnd, lanes, same);
  }
  return lanes;
}

static LLVMValueRef count_bits(Generator *generator, LLVMValueRef bits) {
  return emit_overloaded(generator->emitter, "ctpop", &bits, 1);
}

// The last lane of each bin counts for all.
static LLVMValueRef place_in_warp(const Counting *counting, LLVMValueRef bin) {
  Generator *generator = counting->generator;
  LLVMBuilderRef builder = generator->builder;
  LLVMValueRef equals = equal_lanes(counting, bin);
  LLVMValueRef later = numbered_binary(generator, LLVMShl, word_constant(generator, -2),
                                       scalar_value(generator, generator->lane));
  LLVMValueRef so_far = LLVMBuildAnd(builder, equals, LLVMBuildNot(builder, later, ""), "");
  Scalar address = count_address(counting, generator->warp, scalar_of(generator, bin));
  LLVMValueRef count = LLVMBuildAdd(builder, load_shared(generator, address, generator->emitter->i32),
                                    count_bits(generator, so_far), "");
  barrier_among_lanes(generator);
  store_shared(generator, address, count, LLVMBuildICmp(builder, LLVMIntEQ, so_far, equals, ""));
  barrier_among_lanes(generator);
  return LLVMBuildSub(builder, count, word_constant(generator, 1), "");
}

// The sum of `value` over the threads before this one.
static LLVMValueRef sum_before(const Counting *counting, LLVMValueRef value) {
  Generator *generator = counting->generator;
  LLVMBuilderRef builder = generator->builder;
  LLVMValueRef zero = word_constant(generator, 0), sum = value;
  for (int distance = 1; distance < WARP_SIZE; distance *= 2) {
    Scalar from = scalar_add(generator, generator->lane, scalar_constant(-distance));
    LLVMValueRef other = shuffle(generator, "idx", sum, scalar_value(generator, from));
    sum = LLVMBuildAdd(builder, sum,
                       numbered_select(generator, scalar_is_negative(generator, from), zero, other), "");
  }
  Scalar totals = scalar_constant(generator->warps);
  store_shared(generator, count_address(counting, totals, generator->warp), sum,
               LLVMBuildNot(builder, is_below(generator, generator->lane, WARP_SIZE - 1), ""));
  barrier_among_warps(generator);
  sum = LLVMBuildSub(builder, sum, value, "");
  for (int warp = 0; warp + 1 < generator->warps; warp++) {
    LLVMValueRef total =
        load_shared(generator, count_address(counting, totals, scalar_constant(warp)), LLVMTypeOf(sum));
    sum = LLVMBuildAdd(builder, sum,
                       numbered_select(generator, warp_is_below(generator, warp + 1), zero, total), "");
  }
  return sum;
}

// Each thread takes the counts of some consecutive bins, and leaves the places where they begin.
static void scan_counts(const Counting *counting) {
  Generator *generator = counting->generator;
  int each = (int)ceil_divide(counting->bins, (int64_t)generator->warps * WARP_SIZE),
      count = each * generator->warps;
  Access *counters = NEW_ARRAY(generator->context, Access, count);
  LLVMValueRef *before = NEW_ARRAY(generator->context, LLVMValueRef, count),
               sum = word_constant(generator, 0);
  barrier_among_warps(generator);
  for (int k = 0; k < count; k++) {
    Scalar bin = scalar_add(generator, scalar_scaled(generator, thread_number(generator), each),
                            scalar_constant(k / generator->warps));
    counters[k] = (Access){count_address(counting, scalar_constant(k % generator->warps),
                                         scalar_modulo(generator, bin, counting->bins)),
                           is_below(generator, bin, counting->bins)};
    before[k] = sum;
    LLVMValueRef found = load_shared(generator, counters[k].address, generator->emitter->i32);
    sum = LLVMBuildAdd(generator->builder, sum,
                       numbered_select(generator, counters[k].predicate, found, word_constant(generator, 0)),
                       "");
  }
  LLVMValueRef start = sum_before(counting, sum);
  for (int k = 0; k < count; k++)
    store_shared(generator, counters[k].address, LLVMBuildAdd(generator->builder, start, before[k], ""),
                 counters[k].predicate);
  barrier_among_warps(generator);
}

static void deliver(Generator *generator, const Tile *tile, const LLVMValueRef *values,
                    const LLVMValueRef *places, int count) {
  int bytes = type_bits(tile->tensor.type) / 8;
  for (int r = 0; r < count; r++)
    store_shared(generator,
                 scalar_add(generator, stage_address(generator, tile),
                            scalar_scaled(generator, scalar_of(generator, places[r]), bytes)),
                 bytes == 4 && tile->read->kind == KIND_INTEGER
                     ? LLVMBuildTrunc(generator->builder, values[r], generator->emitter->i32, "")
                     : values[r],
                 NULL);
}

void generate_counting_sort(Generator *generator, const Statement *s) {
  Context *context = generator->context;
  const CountingSortStatement *sort = &s->counting_sort;
  Counting counting = {generator, s, sort->bins};
  Frame frame = frame_for(generator, s->layout);
  const LLVMValueRef *orders = evaluate_as(&frame, sort->order, TYPE_I32),
                     *firsts = evaluate_as(&frame, sort->results[0], s->target->tensor.type);
  LLVMValueRef *bins = NEW_ARRAY(context, LLVMValueRef, frame.count),
               *places = NEW_ARRAY(context, LLVMValueRef, frame.count);
  LLVMValueRef last = word_constant(generator, sort->bins - 1);
  clear_counts(&counting);
  for (int r = 0; r < frame.count; r++) {
    bins[r] = numbered_binary(generator, LLVMAnd, LLVMBuildNot(generator->builder, orders[r], ""), last);
    places[r] = place_in_warp(&counting, bins[r]);
  }
  // These loads are waited for beside the scan, and take no registers before it.
  const LLVMValueRef *seconds =
      s->second_target ? evaluate_as(&frame, sort->results[1], s->second_target->tensor.type) : NULL;
  scan_counts(&counting);
  for (int r = 0; r < frame.count; r++) {
    Scalar start = count_address(&counting, generator->warp, scalar_of(generator, bins[r]));
    places[r] = LLVMBuildAdd(generator->builder, places[r],
                             load_shared(generator, start, generator->emitter->i32), "");
  }
  deliver(generator, s->target, firsts, places, frame.count);
  if (seconds)
    deliver(generator, s->second_target, seconds, places, frame.count);
}
