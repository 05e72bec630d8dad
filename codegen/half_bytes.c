// A thread that holds both halves of a byte stores the byte, unless a row or a condition ends between them. A
// lone half is swapped into the aligned word around it, since nothing narrower is atomic.
#include "codegen/half_bytes.h"

#include "codegen/convert.h"

// `bits` replace those of `mask`; both start at the element's address.
static void swap_in(Generator *generator, Access access, LLVMValueRef mask, LLVMValueRef bits) {
  LLVMValueRef operands[] = {scalar_value(generator, access.address), mask, bits, access.predicate};
  effect(generator,
         "{ .reg .pred again; .reg .b64 at; .reg .b32 shift, own, bits, old, new, seen; "
         "@!$3 bra SWAPPED; "
         "cvt.u32.u64 shift, $0; and.b32 shift, shift, 7; shl.b32 shift, shift, 2; "
         "shl.b32 own, $1, shift; shl.b32 bits, $2, shift; shr.u64 at, $0, 3; shl.b64 at, at, 2; "
         "mov.b32 old, 0; "
         "SWAP: lop3.b32 new, own, bits, old, 0xCA; atom.relaxed.gpu.global.cas.b32 seen, [at], old, new; "
         "setp.ne.b32 again, seen, old; mov.b32 old, seen; @again bra SWAP; SWAPPED: }",
         operands, 4);
}

// The register that is known to hold the other half of this one's byte, or -1.
static int partner_of(Transfer transfer, int r) {
  Scalar own = transfer.accesses[r].address;
  for (int other = 0; own.multiple > 1 && other < transfer.count; other++) {
    Scalar address = transfer.accesses[other].address;
    if (address.base == own.base && address.offset == (own.offset ^ 1))
      return other;
  }
  return -1;
}

static void store_pair(Generator *generator, Access low, LLVMValueRef has_high, LLVMValueRef byte) {
  LLVMValueRef both = numbered_binary(generator, LLVMAnd, low.predicate, has_high);
  effect(generator, "@$2 st.global.u8 [$0], $1;",
         (LLVMValueRef[]){scalar_value(generator, scalar_divide(generator, low.address, 2)), byte, both}, 3);
  if (low.predicate == has_high)
    return;
  LLVMValueRef mask =
      numbered_select(generator, has_high, word_constant(generator, 0xF0), word_constant(generator, 0xF));
  swap_in(generator, (Access){low.address, numbered_binary(generator, LLVMXor, low.predicate, has_high)},
          mask, byte);
}

void store_half_bytes(Generator *generator, Transfer transfer, Kind kind, const LLVMValueRef *values) {
  ENSURE(generator->context, !transfer.is_shared);
  for (int r = 0; r < transfer.count; r++) {
    Access access = transfer.accesses[r];
    int partner = partner_of(transfer, r);
    // Of several registers with one address, only the first is paired.
    bool is_high = access.address.offset & 1;
    if (partner >= 0 && partner_of(transfer, partner) != r)
      partner = -1;
    if (partner >= 0 && is_high)
      continue;
    LLVMValueRef pair[] = {values[r], values[partner < 0 ? r : partner]}, bits = NULL;
    emit_pack(generator->emitter, transfer.type, kind, pair, partner < 0 ? 1 : 2, &bits);
    if (partner < 0)
      swap_in(generator, access, word_constant(generator, 0xF), bits);
    else
      store_pair(generator, access, transfer.accesses[partner].predicate, bits);
  }
}
