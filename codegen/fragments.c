// Of four neighbouring lanes, each holds one word of a fragment's row, but two elements of an accumulator's.
// For 16 bits that is the same. For 8 and 32 bits the four lanes trade bytes, two words at a time: by
// shuffles, or in a sixth of the instructions through a scratch, where the statement has one.
#include "codegen/fragments.h"

#include "codegen/convert.h"

#define QUAD 4

// For each of two shuffles and each lane of the four: the bytes of its two words that it sends, the lane that
// it hears, and the bytes of the two answers that make each new word.
typedef struct {
  int distance; // between the two words
  int sent[2][QUAD], heard[2][QUAD], kept[2][QUAD];
} Trade;

static const Trade trade_of_bytes = {1,
                                     {{0x5410, 0x7632, 0x5410, 0x7632}, {0x7632, 0x5410, 0x7632, 0x5410}},
                                     {{0, 2, 1, 3}, {1, 3, 0, 2}},
                                     {{0x5410, 0x5410, 0x1054, 0x1054}, {0x7632, 0x7632, 0x3276, 0x3276}}};

static const Trade trade_of_words = {2,
                                     {{0x3210, 0x3210, 0x7654, 0x7654}, {0x7654, 0x7654, 0x3210, 0x3210}},
                                     {{0, 2, 1, 3}, {2, 0, 3, 1}},
                                     {{0x3210, 0x7654, 0x3210, 0x7654}, {0x7654, 0x3210, 0x7654, 0x3210}}};

static LLVMValueRef for_this_lane(Generator *generator, const int table[QUAD]) {
  Scalar place = scalar_modulo(generator, generator->lane, QUAD);
  LLVMValueRef value = word_constant(generator, table[QUAD - 1]);
  for (int i = QUAD - 2; i >= 0; i--)
    value = numbered_select(
        generator, scalar_is_negative(generator, scalar_add(generator, place, scalar_constant(-i - 1))),
        word_constant(generator, table[i]), value);
  return value;
}

static LLVMValueRef pick_bytes(Generator *generator, const LLVMValueRef pair[2], const int table[QUAD]) {
  LLVMValueRef arguments[] = {pair[0], pair[1], for_this_lane(generator, table)};
  return emit_intrinsic(generator->emitter, "llvm.nvvm.prmt", generator->emitter->i32, arguments, 3);
}

static void trade_pair(Generator *generator, const Trade *trade, LLVMValueRef *words) {
  LLVMValueRef first =
      numbered_binary(generator, LLVMAnd, generator->lane.base, word_constant(generator, -QUAD));
  LLVMValueRef own[] = {words[0], words[trade->distance]}, answers[2];
  for (int i = 0; i < 2; i++)
    answers[i] =
        shuffle(generator, "idx", pick_bytes(generator, own, trade->sent[i]),
                numbered_binary(generator, LLVMOr, first, for_this_lane(generator, trade->heard[i])));
  words[0] = pick_bytes(generator, answers, trade->kept[0]);
  words[trade->distance] = pick_bytes(generator, answers, trade->kept[1]);
}

// Seen as halves, a word of all lanes is an 8 by 8 matrix whose columns are in the wrong order. Stored
// transposed they are rows, each with an address of its own.
static void trade_through_scratch(Generator *generator, const Tile *scratch, LLVMValueRef *words, int count) {
  Scalar lane = generator->lane, own = scalar_add(generator, stage_address(generator, scratch),
                                                  scalar_scaled(generator, generator->warp, TRADE_BYTES));
  Scalar row = scalar_add(generator, scalar_digit(generator, lane, 2, QUAD),
                          scalar_scaled(generator, scalar_digit(generator, lane, 1, 2), QUAD));
  row = scalar_add(generator, row, scalar_scaled(generator, scalar_digit(generator, lane, 8, 4), 8));
  LLVMValueRef to = scalar_value(generator,
                                 scalar_add(generator, own, scalar_scaled(generator, row, VECTOR_BYTES))),
               from = scalar_value(generator,
                                   scalar_add(generator, own, scalar_scaled(generator, lane, VECTOR_BYTES)));
  for (LLVMValueRef *four = words; four < words + count; four += 4) {
    effect(generator,
           "bar.warp.sync -1; stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [$0], {$1, $2, $3, $4}; "
           "bar.warp.sync -1;",
           (LLVMValueRef[]){to, four[0], four[1], four[2], four[3]}, 5);
    inline_ptx(generator, "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {$0, $1, $2, $3}, [$4];",
               generator->emitter->i32, four, 4, false, &from, 1, true);
  }
}

LLVMValueRef *pack_fragments(Generator *generator, const Statement *s, const LLVMValueRef *values) {
  Type type = s->target->tensor.type;
  int count = layout_registers(s->target->layout), bits = type_bits(type);
  LLVMValueRef *words = NEW_ARRAY(generator->context, LLVMValueRef, count);
  emit_pack(generator->emitter, type, type_kind(type), values, count, words);
  if (s->scratch) {
    trade_through_scratch(generator, s->scratch, words, count * bits / 32);
  } else if (needs_trade(s->target)) {
    const Trade *trade = bits == 8 ? &trade_of_bytes : &trade_of_words;
    for (int word = 0; word < count * bits / 32; word++)
      if (word / trade->distance % 2 == 0)
        trade_pair(generator, trade, words + word);
  }
  return words;
}
