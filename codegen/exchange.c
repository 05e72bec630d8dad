#include "codegen/cluster.h"

#include <string.h>

LLVMValueRef combine_values(Generator *generator, Reducer reducer, Kind kind, LLVMValueRef a,
                            LLVMValueRef b) {
  static const Op operations[] = {[REDUCE_SUM] = OP_ADD,
                                  [REDUCE_PRODUCT] = OP_MULTIPLY,
                                  [REDUCE_WRAPPED_PRODUCT] = OP_WRAPPED_MULTIPLY,
                                  [REDUCE_MAX] = OP_MAX,
                                  [REDUCE_MIN] = OP_MIN};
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
                                word_constant(generator, strcmp(mode, "up") == 0 ? 0 : WARP_SIZE - 1)};
    bits = emit_intrinsic(emitter, format_string(generator->context, "llvm.nvvm.shfl.sync.%s.i32", mode),
                          emitter->i32, arguments, 4);
  }
  return LLVMBuildTruncOrBitCast(builder, bits, LLVMTypeOf(value), "");
}

LLVMValueRef reduce_in_warp(Generator *generator, const char *operation, LLVMValueRef value) {
  LLVMValueRef result = NULL;
  inline_ptx(generator, format_string(generator->context, "redux.sync.%s.u32 $0, $1, -1;", operation),
             generator->emitter->i32, &result, 1, false, &value, 1, true);
  return result;
}

static void publish_in_block(const Exchange *exchange, Scalar slot, const LLVMValueRef *bits, int count,
                             LLVMValueRef is_writer) {
  Generator *generator = exchange->generator;
  if (exchange->statement->repeats)
    barrier_among_warps(generator);
  for (int i = 0; i < count; i++)
    effect(generator,
           format_string(generator->context, "@$2 st.shared.b%d [$0+%d], $1;",
                         is_double_word(generator->emitter, exchange->type) ? 64 : 32,
                         i * exchange->value_bytes),
           (LLVMValueRef[]){scalar_value(generator, slot), bits[i], is_writer}, 3);
  barrier_among_warps(generator);
}

// The scratch holds, for each value and each warp, one slot for each lane that holds points of its own.
Exchange exchange_values(Generator *generator, const Statement *s, const LLVMValueRef *values, int count,
                         LLVMValueRef is_writer) {
  Exchange exchange = {generator, s, 1, .type = LLVMTypeOf(values[0])};
  Scalar slot = stage_address(generator, s->scratch), along = scalar_constant(0);
  exchange.warp_bytes = is_double_word(generator->emitter, exchange.type) ? 8 : 4;
  EACH (digit, s->layout->digits) {
    if (digit->holder == HOLDER_LANE && !combines_along(s, digit->axis)) {
      slot = scalar_add(generator, slot,
                        scalar_scaled(generator,
                                      scalar_digit(generator, generator->lane, digit->step, digit->size),
                                      exchange.warp_bytes));
      exchange.warp_bytes *= digit->size;
    } else if (digit->holder == HOLDER_WARP && combines_along(s, digit->axis)) {
      along = scalar_add(generator, along,
                         scalar_scaled(generator,
                                       scalar_digit(generator, generator->warp, digit->step, digit->size),
                                       digit->step));
      exchange.ways *= digit->size;
    }
  }
  exchange.value_bytes = exchange.warp_bytes * generator->warps * generator->blocks;
  slot = scalar_add(generator, slot, scalar_scaled(generator, generator->warp, exchange.warp_bytes));
  LLVMValueRef *bits = NEW_ARRAY(generator->context, LLVMValueRef, count);
  for (int i = 0; i < count; i++)
    bits[i] = to_bits(generator, values[i]);
  if (spans_blocks(generator->kernel, s))
    slot = publish_in_cluster(&exchange, slot, bits, count, is_writer);
  else
    publish_in_block(&exchange, slot, bits, count, is_writer);
  exchange.first = scalar_add(generator, slot, scalar_scaled(generator, along, -exchange.warp_bytes));
  return exchange;
}

LLVMValueRef exchanged_value(const Exchange *exchange, Scalar way, int number) {
  Generator *generator = exchange->generator;
  Scalar slot = exchange->first;
  int below = 1;
  EACH (digit, exchange->statement->layout->digits)
    if (digit->holder == HOLDER_WARP && combines_along(exchange->statement, digit->axis)) {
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
