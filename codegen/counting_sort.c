// A stable sort of a tile by a small order. Each warp holds consecutive terms, a register's worth at a time,
// and counts those of each bin so far; that gives a term its place among the warp's equals. A scan of all the
// counts, by bin and then by warp, gives the place where those begin.
#include "codegen/generator.h"

// A term's bin waits above its place, in one register.
#define PLACE_BITS 16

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
    // LLVM would shift each bit down first, where the assembler can test them all at once.
    LLVMValueRef operands[] = {bin, word_constant(generator, bit)}, set = NULL, same = NULL;
    inline_ptx(generator, "and.b32 $0, $1, $2;", generator->emitter->i32, &set, 1, false, operands, 2, false);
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
  Scalar warp = scalar_modulo(generator, generator->lane, generator->warps);
  LLVMValueRef total = load_shared(generator, count_address(counting, totals, warp), LLVMTypeOf(sum));
  LLVMValueRef is_earlier = LLVMBuildICmp(builder, LLVMIntSLT, scalar_value(generator, generator->lane),
                                          scalar_value(generator, generator->warp), "");
  LLVMValueRef earlier =
      reduce_in_warp(generator, "add", numbered_select(generator, is_earlier, total, zero));
  return LLVMBuildAdd(builder, earlier, LLVMBuildSub(builder, sum, value, ""), "");
}

// Goes through the counts of a thread's bins, and returns `start` plus their sum. With `writes`, each count
// gives way to the sum before it.
static LLVMValueRef walk_counts(const Counting *counting, LLVMValueRef start, bool writes) {
  Generator *generator = counting->generator;
  int each = (int)ceil_divide(counting->bins, (int64_t)generator->warps * WARP_SIZE);
  LLVMValueRef variable = new_variable(generator, LLVMTypeOf(start), start), sum = start;
  Scalar first = scalar_scaled(generator, thread_number(generator), each);
  LLVMBasicBlockRef after = begin_if(generator, is_below(generator, first, counting->bins));
  for (int k = 0; k < each * generator->warps; k++) {
    Scalar address = count_address(counting, scalar_constant(k % generator->warps),
                                   scalar_add(generator, first, scalar_constant(k / generator->warps)));
    LLVMValueRef count = load_shared(generator, address, generator->emitter->i32);
    if (writes)
      store_shared(generator, address, sum, NULL);
    sum = LLVMBuildAdd(generator->builder, sum, count, "");
  }
  LLVMBuildStore(generator->builder, sum, variable);
  end_if(generator, after);
  return variable_value(generator, variable);
}

// Leaves, in place of each count, the place where those terms begin. Reading the counts twice spares
// registers.
static void scan_counts(const Counting *counting) {
  Generator *generator = counting->generator;
  barrier_among_warps(generator);
  walk_counts(counting, sum_before(counting, walk_counts(counting, word_constant(generator, 0), false)),
              true);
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
  LLVMBuilderRef builder = generator->builder;
  const CountingSortStatement *sort = &s->counting_sort;
  Counting counting = {generator, s, sort->bins};
  Frame frame = frame_for(generator, s->layout);
  const LLVMValueRef *orders = evaluate_as(&frame, sort->order, TYPE_I32),
                     *firsts = evaluate_as(&frame, sort->results[0], s->target->tensor.type);
  LLVMValueRef *places = NEW_ARRAY(context, LLVMValueRef, frame.count),
               last = word_constant(generator, sort->bins - 1);
  LLVMValueRef shift = word_constant(generator, PLACE_BITS),
               mask = word_constant(generator, (1 << PLACE_BITS) - 1);
  clear_counts(&counting);
  for (int r = 0; r < frame.count; r++) {
    LLVMValueRef bin = LLVMBuildAnd(builder, LLVMBuildNot(builder, orders[r], ""), last, "");
    LLVMValueRef halves[] = {place_in_warp(&counting, bin), bin};
    inline_ptx(generator, "prmt.b32 $0, $1, $2, 0x5410;", generator->emitter->i32, &places[r], 1, false,
               halves, 2, true);
  }
  // These loads are waited for beside the scan, and take no registers before it.
  const LLVMValueRef *seconds =
      s->second_target ? evaluate_as(&frame, sort->results[1], s->second_target->tensor.type) : NULL;
  scan_counts(&counting);
  for (int r = 0; r < frame.count; r++) {
    Scalar bin = scalar_of(generator, LLVMBuildLShr(builder, places[r], shift, ""));
    LLVMValueRef start =
        load_shared(generator, count_address(&counting, generator->warp, bin), generator->emitter->i32);
    places[r] = LLVMBuildAdd(builder, LLVMBuildAnd(builder, places[r], mask, ""), start, "");
  }
  deliver(generator, s->target, firsts, places, frame.count);
  if (seconds)
    deliver(generator, s->second_target, seconds, places, frame.count);
}
