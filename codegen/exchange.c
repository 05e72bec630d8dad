#include "codegen/generator.h"

LLVMValueRef combine_values(Generator *generator, Reducer reducer, Kind kind, LLVMValueRef a,
                            LLVMValueRef b) {
  static const Op operations[] = {
      [REDUCE_SUM] = OP_ADD, [REDUCE_PRODUCT] = OP_MULTIPLY, [REDUCE_MAX] = OP_MAX, [REDUCE_MIN] = OP_MIN};
  if (!a || !b)
    return a ? a : b;
  return numbered_operation(generator, operations[reducer], kind, (LLVMValueRef[]){a, b}, 2, (Hints){0});
}

LLVMValueRef multiply_add(Generator *generator, Kind kind, LLVMValueRef a, LLVMValueRef b, LLVMValueRef c) {
  if (!c || kind != KIND_FLOAT)
    return combine_values(generator, REDUCE_SUM, kind, combine_values(generator, REDUCE_PRODUCT, kind, a, b),
                          c);
  void **known = remembered(generator, OP_MULTIPLY, a, b, c);
  if (!*known)
    *known = emit_fma(generator->emitter, a, b, c);
  return *known;
}

static bool is_double_word(const Emitter *emitter, LLVMTypeRef type) {
  return type == emitter->i64 || type == emitter->f64;
}

static LLVMValueRef to_bits(Generator *generator, LLVMValueRef value) {
  const Emitter *emitter = generator->emitter;
  return LLVMBuildZExtOrBitCast(generator->builder, value,
                                is_double_word(emitter, LLVMTypeOf(value)) ? emitter->i64 : emitter->i32, "");
}

LLVMValueRef shuffle(Generator *generator, const char *mode, LLVMValueRef value, LLVMValueRef lane) {
  Emitter *emitter = generator->emitter;
  LLVMBuilderRef builder = generator->builder;
  LLVMValueRef bits = to_bits(generator, value);
  if (LLVMTypeOf(bits) == emitter->i64) {
    LLVMValueRef half = LLVMConstInt(emitter->i64, 32, false);
    LLVMValueRef low = shuffle(generator, mode, LLVMBuildTrunc(builder, bits, emitter->i32, ""), lane);
    LLVMValueRef high =
        shuffle(generator, mode,
                LLVMBuildTrunc(builder, LLVMBuildLShr(builder, bits, half, ""), emitter->i32, ""), lane);
    high = LLVMBuildShl(builder, LLVMBuildZExt(builder, high, emitter->i64, ""), half, "");
    bits = LLVMBuildOr(builder, LLVMBuildZExt(builder, low, emitter->i64, ""), high, "");
  } else {
    LLVMValueRef arguments[] = {word_constant(generator, -1), bits, lane,
                                word_constant(generator, WARP_SIZE - 1)};
    bits = emit_intrinsic(emitter, format_string(generator->context, "llvm.nvvm.shfl.sync.%s.i32", mode),
                          emitter->i32, arguments, 4);
  }
  return LLVMBuildTruncOrBitCast(builder, bits, LLVMTypeOf(value), "");
}

void await_cluster(Generator *generator) {
  effect(generator, "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;", NULL, 0);
}

static void meet(Generator *generator, bool spans_blocks) {
  if (spans_blocks)
    effect(generator, "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;", NULL, 0);
  else
    barrier_among_warps(generator);
}

static LLVMValueRef address_in_block(Generator *generator, LLVMValueRef address, int rank) {
  LLVMValueRef mapped = NULL;
  inline_ptx(generator, format_string(generator->context, "mapa.shared::cluster.u32 $0, $1, %d;", rank),
             generator->emitter->i32, &mapped, 1, false, &address, 1, false);
  return mapped;
}

static void publish(const Exchange *exchange, LLVMValueRef slot, bool is_remote, const LLVMValueRef *values,
                    int count, LLVMValueRef is_writer) {
  Generator *generator = exchange->generator;
  for (int i = 0; i < count; i++)
    effect(generator,
           format_string(generator->context, "@$2 st.shared%s.b%d [$0+%d], $1;", is_remote ? "::cluster" : "",
                         is_double_word(generator->emitter, exchange->type) ? 64 : 32,
                         i * exchange->value_bytes),
           (LLVMValueRef[]){slot, to_bits(generator, values[i]), is_writer}, 3);
}

// The scratch holds, for each value and each warp, one slot for each lane that holds points of its own. Each
// block of a cluster gets a copy, so that none reads the memory of one that may have ended.
Exchange exchange_values(Generator *generator, const Statement *s, Exprs axes, const LLVMValueRef *values,
                         int count, LLVMValueRef is_writer) {
  Exchange exchange = {generator, s, axes, 1, .type = LLVMTypeOf(values[0])};
  bool spans_blocks = false;
  Scalar slot = stage_address(generator, s->scratch), along = scalar_constant(0);
  exchange.warp_bytes = is_double_word(generator->emitter, exchange.type) ? 8 : 4;
  EACH (digit, s->layout->digits) {
    bool is_along = exprs_find(axes, digit->axis) >= 0;
    if (digit->holder == HOLDER_LANE && !is_along) {
      slot = scalar_add(generator, slot,
                        scalar_scaled(generator,
                                      scalar_digit(generator, generator->lane, digit->step, digit->size),
                                      exchange.warp_bytes));
      exchange.warp_bytes *= digit->size;
    } else if (digit->holder == HOLDER_WARP && is_along) {
      along = scalar_add(generator, along,
                         scalar_scaled(generator,
                                       scalar_digit(generator, generator->warp, digit->step, digit->size),
                                       digit->step));
      exchange.ways *= digit->size;
      spans_blocks =
          spans_blocks || (generator->blocks > 1 && generator->warps % (digit->step * digit->size));
    }
  }
  exchange.value_bytes = exchange.warp_bytes * generator->warps * generator->blocks;
  slot = scalar_add(generator, slot, scalar_scaled(generator, generator->warp, exchange.warp_bytes));
  exchange.first = scalar_add(generator, slot, scalar_scaled(generator, along, -exchange.warp_bytes));
  if (s->repeats)
    meet(generator, spans_blocks);
  LLVMValueRef address = scalar_value(generator, slot);
  for (int rank = 0; rank < (spans_blocks ? generator->blocks : 1); rank++)
    publish(&exchange, spans_blocks ? address_in_block(generator, address, rank) : address, spans_blocks,
            values, count, is_writer);
  meet(generator, spans_blocks);
  return exchange;
}

LLVMValueRef exchanged_value(const Exchange *exchange, Scalar way, int number) {
  Generator *generator = exchange->generator;
  Scalar slot = exchange->first;
  int below = 1;
  EACH (digit, exchange->statement->layout->digits)
    if (digit->holder == HOLDER_WARP && exprs_find(exchange->axes, digit->axis) >= 0) {
      Scalar warps = scalar_scaled(generator, scalar_digit(generator, way, below, digit->size), digit->step);
      slot = scalar_add(generator, slot, scalar_scaled(generator, warps, exchange->warp_bytes));
      below *= digit->size;
    }
  bool is_double = is_double_word(generator->emitter, exchange->type);
  LLVMValueRef bits = NULL, address = slot.base;
  inline_ptx(generator,
             format_string(generator->context, "ld.shared.b%d $0, [$1+%d];", is_double ? 64 : 32,
                           (int)slot.offset + number * exchange->value_bytes),
             is_double ? generator->emitter->i64 : generator->emitter->i32, &bits, 1, false, &address, 1,
             true);
  return LLVMBuildTruncOrBitCast(generator->builder, bits, exchange->type, "");
}
