#include "codegen/atomics.h"

static LLVMValueRef compared(Generator *generator, LLVMIntPredicate predicate, LLVMValueRef a,
                             LLVMValueRef b) {
  return LLVMBuildICmp(generator->builder, predicate, a, b, "");
}

static LLVMValueRef both(Generator *generator, LLVMValueRef a, LLVMValueRef b) {
  return numbered_binary(generator, LLVMAnd, a, b);
}

LLVMValueRef lanes_where(Generator *generator, LLVMValueRef test) {
  LLVMValueRef lanes = NULL;
  inline_ptx(generator, "vote.sync.ballot.b32 $0, $1, -1;", generator->emitter->i32, &lanes, 1, false, &test,
             1, true);
  return lanes;
}

LLVMValueRef join_terms(Generator *generator, const Statement *s, LLVMValueRef a, LLVMValueRef b) {
  if (s->store.keeps_largest)
    return numbered_select(generator, compared(generator, LLVMIntULT, a, b), b, a);
  bool is_integer = LLVMGetTypeKind(LLVMTypeOf(a)) == LLVMIntegerTypeKind;
  return LLVMBuildBinOp(generator->builder, is_integer ? LLVMAdd : LLVMFAdd, a, b, "");
}

LLVMValueRef fetch_atomically(Generator *generator, const char *instruction, Access access,
                              const LLVMValueRef *operands, int count) {
  static const char *const lists[] = {"", ", $3", ", $3, $4"};
  LLVMValueRef all[4] = {access.predicate, scalar_value(generator, access.address)};
  LLVMValueRef result = LLVMConstNull(LLVMTypeOf(operands[0]));
  for (int i = 0; i < count; i++)
    all[2 + i] = operands[i];
  inline_ptx(generator, format_string(generator->context, "@$1 %s $0, [$2]%s;", instruction, lists[count]),
             NULL, &result, 1, true, all, 2 + count, true);
  return result;
}

// Shared memory adds only 32 bits in one step. A loop of swaps would starve where many threads meet, so the
// low half is added first, and then the high one with the carry.
static void add_by_halves(Generator *generator, Transfer to, const LLVMValueRef *terms) {
  LLVMBuilderRef builder = generator->builder;
  LLVMValueRef *highs = NEW_ARRAY(generator->context, LLVMValueRef, to.count);
  for (int r = 0; r < to.count; r++) {
    LLVMValueRef low = LLVMBuildTrunc(builder, terms[r], generator->emitter->i32, "");
    LLVMValueRef old = fetch_atomically(generator, "atom.shared.add.u32", to.accesses[r], &low, 1);
    LLVMValueRef sum =
        LLVMBuildAdd(builder, terms[r], LLVMBuildZExt(builder, old, generator->emitter->i64, ""), "");
    highs[r] = LLVMBuildTrunc(
        builder, LLVMBuildLShr(builder, sum, LLVMConstInt(generator->emitter->i64, WORD_BITS, false), ""),
        generator->emitter->i32, "");
    to.accesses[r].address.offset += WORD_BITS / 8;
  }
  to.type = TYPE_I32;
  add_elements(generator, to, highs);
}

void join_in_shared(Generator *generator, const Statement *s, Transfer to, const LLVMValueRef *terms) {
  if (s->store.keeps_largest)
    raise_elements(generator, to, terms);
  else if (to.type == TYPE_I64)
    add_by_halves(generator, to, terms);
  else
    add_elements(generator, to, terms);
}

// No term is negative. Whoever takes a sum past the limit, or finds it there, puts the limit back afterwards;
// so the last access to a sum that has overflowed does.
static void add_saturating(Generator *generator, Transfer to, const LLVMValueRef *terms) {
  LLVMValueRef *found = NEW_ARRAY(generator->context, LLVMValueRef, to.count);
  for (int r = 0; r < to.count; r++)
    found[r] = fetch_atomically(generator, "atom.global.add.u32", to.accesses[r], &terms[r], 1);
  for (int r = 0; r < to.count; r++) {
    LLVMValueRef either =
        numbered_binary(generator, LLVMOr, found[r], numbered_binary(generator, LLVMAdd, found[r], terms[r]));
    LLVMValueRef overflows = compared(generator, LLVMIntSLT, either, word_constant(generator, 0));
    Access limit = {to.accesses[r].address, both(generator, to.accesses[r].predicate, overflows)};
    fetch_atomically(generator, "atom.global.exch.b32", limit,
                     (LLVMValueRef[]){word_constant(generator, INT32_MAX)}, 1);
  }
}

void join_in_memory(Generator *generator, const Statement *s, Transfer to, const LLVMValueRef *terms) {
  if (s->store.keeps_largest)
    raise_elements(generator, to, terms);
  else if (s->store.saturates)
    add_saturating(generator, to, terms);
  else
    add_elements(generator, to, terms);
}
