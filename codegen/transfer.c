// Loads, stores and asynchronous copies of a frame's elements, in the widest vectors that their addresses
// allow.
#include "codegen/convert.h"
#include "codegen/half_bytes.h"

#define MOST_ELEMENTS 32 // of one vector

LLVMValueRef cache_policy(Generator *generator, const Tensor *tensor) {
  if (!is_streamed(generator->kernel, tensor))
    return NULL;
  // One value for the whole kernel, so that loads which repeat stay equal.
  if (!generator->evict_first) {
    LLVMBasicBlockRef here = LLVMGetInsertBlock(generator->builder);
    LLVMPositionBuilderBefore(generator->builder, LLVMGetBasicBlockTerminator(generator->entry));
    inline_ptx(generator, "createpolicy.fractional.L2::evict_first.b64 $0, 1.0;", generator->emitter->i64,
               &generator->evict_first, 1, false, NULL, 0, false);
    LLVMPositionBuilderAtEnd(generator->builder, here);
  }
  return generator->evict_first;
}

static bool is_overwritten(Generator *generator, const Tensor *tensor) {
  if (tensor->is_updated)
    EACH (s, all_statements(generator->context, generator->kernel->body))
      if ((*s)->kind == STATEMENT_STORE && (*s)->store.destination->tensor == tensor)
        return true;
  return false;
}

Transfer global_transfer(Frame *frame, Expr *read, Expr *condition) {
  const Kernel *kernel = frame->generator->kernel;
  return (Transfer){global_accesses(frame, read, condition),
                    frame->count,
                    read->tensor->type,
                    .is_fresh = frame->generator->launch->starts_early &&
                                (read->tensor->role != TENSOR_INPUT || read->tensor->is_updated),
                    .is_overwritten = is_overwritten(frame->generator, read->tensor),
                    .widest = kernel->target->vectors ? widest_vector(kernel->memory, read->tensor) : 1,
                    .policy = cache_policy(frame->generator, read->tensor)};
}

// No vector reaches past the end of the tile.
Transfer shared_transfer(Frame *frame, const Expr *read) {
  return (Transfer){shared_accesses(frame, read), frame->count, read->tensor->type, .is_shared = true,
                    .widest = (int)common_divisor(tile_bytes(tile_read_by(read)), VECTOR_BYTES)};
}

// The address units of so many elements.
static int64_t units(Transfer transfer, int elements) {
  return (int64_t)elements * type_whole_bytes(transfer.type);
}

static Access vector_holding(Transfer transfer, int r, int width) {
  Access access = transfer.accesses[r];
  access.address.offset -= floor_modulo(access.address.offset, units(transfer, width));
  return access;
}

static bool same_vector(Access a, Access b) {
  return a.address.base == b.address.base && a.address.offset == b.address.offset &&
         a.predicate == b.predicate;
}

static int position_in_vector(Transfer transfer, int r, int width) {
  return (int)(floor_modulo(transfer.accesses[r].address.offset, units(transfer, width)) /
               units(transfer, 1));
}

// members[width * v + p] is the register at position p of vector v, or -1.
typedef struct {
  int width, count;
  int *members, *firsts;
} Vectors;

static Vectors group(Context *context, Transfer transfer, int width) {
  Vectors vectors = {width, 0, NEW_ARRAY(context, int, transfer.count *width),
                     NEW_ARRAY(context, int, transfer.count)};
  for (int r = 0; r < transfer.count; r++) {
    Access own = vector_holding(transfer, r, width);
    int v = vectors.count - 1;
    while (v >= 0 && !same_vector(vector_holding(transfer, vectors.firsts[v], width), own))
      v--;
    if (v < 0) {
      v = vectors.count++;
      vectors.firsts[v] = r;
      for (int p = 0; p < width; p++)
        vectors.members[width * v + p] = -1;
    }
    vectors.members[width * v + position_in_vector(transfer, r, width)] = r;
  }
  return vectors;
}

static int widest_aligned(Transfer transfer) {
  int64_t width = larger(transfer.widest * 8 / type_bits(transfer.type), 1);
  for (int r = 0; r < transfer.count; r++)
    width = smaller(width, larger(transfer.accesses[r].address.multiple / units(transfer, 1), 1));
  return (int)width;
}

static bool are_full(Vectors vectors) {
  for (int i = 0; i < vectors.count * vectors.width; i++)
    if (vectors.members[i] < 0)
      return false;
  return true;
}

static Vectors full_vectors(Context *context, Transfer transfer) {
  Vectors vectors = group(context, transfer, widest_aligned(transfer));
  while (!are_full(vectors))
    vectors = group(context, transfer, vectors.width / 2);
  return vectors;
}

// The base as an operand, and the rest as text to put after it.
static LLVMValueRef address_operand(Generator *generator, Type type, Scalar address, const char **rest) {
  if (type_is_packed(type))
    address = scalar_divide(generator, address, 2);
  if (address.offset > INT32_MAX / 2 || address.offset < INT32_MIN / 2 || !address.offset) {
    *rest = "";
    return scalar_value(generator, address);
  }
  *rest = format_string(generator->context, "+%d", (int)address.offset);
  return address.base;
}

static const char *width_suffix(int bytes) {
  return bytes == 16 ? "v4.b32" : bytes == 8 ? "v2.b32" : bytes == 4 ? "b32" : bytes == 2 ? "u16" : "u8";
}

static bool is_always(LLVMValueRef predicate) {
  return LLVMIsAConstantInt(predicate) && !LLVMIsNull(predicate);
}

static const char *word_operands(Generator *generator, int first, int count) {
  return count > 1 ? operand_list(generator, first, count) : format_string(generator->context, "$%d", first);
}

// A load from memory is pure unless the kernel stores to that tensor too; so LLVM merges those that repeat.
static void load_vector(Generator *generator, Transfer transfer, Access access, int width,
                        LLVMValueRef *values) {
  int bytes = (int)ceil_divide((int64_t)width * type_bits(transfer.type), 8), count = (bytes + 3) / 4;
  const char *rest = NULL;
  LLVMValueRef words[4], operands[3] = {address_operand(generator, transfer.type, access.address, &rest)};
  int used = 1;
  Text text = {.context = generator->context};
  for (int i = 0; i < count && !is_always(access.predicate); i++)
    text_print(&text, "mov.b32 $%d, %d; ", i, transfer.fills_with_nan ? -1 : 0);
  if (!is_always(access.predicate)) {
    text_print(&text, "@$%d ", count + used);
    operands[used++] = access.predicate;
  }
  // ptxas may move a read-only load above the wait for the launch before.
  const char *space = transfer.is_shared                             ? "shared"
                      : transfer.is_fresh || transfer.is_overwritten ? "global"
                                                                     : "global.nc";
  text_print(&text, "ld.%s%s.%s %s, [$%d%s]", space, transfer.policy ? ".L2::cache_hint" : "",
             width_suffix(bytes), word_operands(generator, 0, count), count, rest);
  if (transfer.policy) {
    text_print(&text, ", $%d", count + used);
    operands[used++] = transfer.policy;
  }
  text_print(&text, ";");
  inline_ptx(generator, text_string(&text), generator->emitter->i32, words, count, false, operands, used,
             transfer.is_shared || transfer.is_overwritten);
  if (type_is_packed(transfer.type) && width == 1) {
    Scalar shift = scalar_scaled(
        generator, scalar_resized(generator, scalar_modulo(generator, access.address, 2), false), 4);
    words[0] = numbered_binary(generator, LLVMLShr, words[0], scalar_value(generator, shift));
  }
  if (transfer.gives_floats)
    emit_unpack_as_floats(generator->emitter, transfer.type, words, width, transfer.addend, values);
  else
    emit_unpack(generator->emitter, transfer.type, words, width, values);
}

void load_elements(Generator *generator, Transfer transfer, Scalar *results) {
  Context *context = generator->context;
  Vectors vectors = group(context, transfer, widest_aligned(transfer));
  while (vectors.width > 1 && group(context, transfer, vectors.width / 2).count == vectors.count)
    vectors = group(context, transfer, vectors.width / 2);
  LLVMValueRef *values = NEW_ARRAY(context, LLVMValueRef, vectors.count * vectors.width);
  for (int v = 0; v < vectors.count; v++)
    load_vector(generator, transfer, vector_holding(transfer, vectors.firsts[v], vectors.width),
                vectors.width, values + (ptrdiff_t)v * vectors.width);
  for (int r = 0; r < transfer.count; r++) {
    Access own = vector_holding(transfer, r, vectors.width);
    int v = 0;
    while (!same_vector(vector_holding(transfer, vectors.firsts[v], vectors.width), own))
      v++;
    results[r] =
        scalar_of(generator, values[v * vectors.width + position_in_vector(transfer, r, vectors.width)]);
  }
}

// `operands` has room for two more after its `count` values.
static void write_vector(Generator *generator, Transfer transfer, Access access, const char *instruction,
                         LLVMValueRef *operands, int count) {
  const char *rest = NULL;
  operands[count] = address_operand(generator, transfer.type, access.address, &rest);
  operands[count + 1] = access.predicate;
  const char *guard =
      is_always(access.predicate) ? "" : format_string(generator->context, "@$%d ", count + 1);
  effect(generator,
         format_string(generator->context, "%s%s [$%d%s], %s;", guard, instruction, count, rest,
                       word_operands(generator, 0, count)),
         operands, count + 2 - is_always(access.predicate));
}

// Lone 16-bit floats are rounded in pairs all the same: ptxas serialises a wgmma whose results are not.
static LLVMValueRef rounded_with_neighbour(Generator *generator, Type type, Vectors lone, int v,
                                           const LLVMValueRef *values) {
  LLVMValueRef pair[] = {values[lone.members[v & ~1]], values[lone.members[v | 1]]}, word = NULL;
  emit_pack(generator->emitter, type, KIND_FLOAT, pair, 2, &word);
  return v % 2 ? numbered_binary(generator, LLVMLShr, word, word_constant(generator, 16)) : word;
}

void store_elements(Generator *generator, Transfer transfer, Kind kind, const LLVMValueRef *values) {
  Vectors vectors = full_vectors(generator->context, transfer);
  int bytes = vectors.width * type_bits(transfer.type) / 8;
  if (!bytes) {
    store_half_bytes(generator, transfer, kind, values);
    return;
  }
  const char *instruction = format_string(generator->context, "st.%s.%s",
                                          transfer.is_shared ? "shared" : "global", width_suffix(bytes));
  for (int v = 0; v < vectors.count; v++) {
    LLVMValueRef elements[MOST_ELEMENTS], words[6];
    for (int p = 0; p < vectors.width; p++)
      elements[p] = values[vectors.members[v * vectors.width + p]];
    if (bytes == 2 && vectors.width == 1 && kind == KIND_FLOAT && type_kind(transfer.type) == KIND_FLOAT &&
        (v | 1) < vectors.count)
      words[0] = rounded_with_neighbour(generator, transfer.type, vectors, v, values);
    else
      emit_pack(generator->emitter, transfer.type, kind, elements, vectors.width, words);
    write_vector(generator, transfer, vector_holding(transfer, vectors.firsts[v], vectors.width), instruction,
                 words, (bytes + 3) / 4);
  }
}

// Registers with one address each add their own value, so only full vectors of distinct registers are merged.
void add_elements(Generator *generator, Transfer transfer, const LLVMValueRef *values) {
  static const char *const types[TYPE_COUNT] = {
      [TYPE_F32] = "f32", [TYPE_F64] = "f64", [TYPE_I32] = "u32", [TYPE_I64] = "u64"};
  Vectors vectors = full_vectors(generator->context, transfer);
  bool merges = transfer.type == TYPE_F32 && generator->emitter->sm >= 90 && vectors.width > 1 &&
                vectors.width * vectors.count == transfer.count;
  int width = merges ? vectors.width : 1;
  const char *instruction =
      merges ? format_string(generator->context, "red.global.add.v%d.f32", width)
             : format_string(generator->context, "red.%s.add.%s", transfer.is_shared ? "shared" : "global",
                             types[transfer.type]);
  if (merges)
    generator->emitter->ptx_version = (int)larger(generator->emitter->ptx_version, 81);
  for (int v = 0; v < transfer.count / width; v++) {
    LLVMValueRef operands[6];
    for (int p = 0; p < width; p++)
      operands[p] = values[merges ? vectors.members[v * width + p] : v];
    write_vector(generator, transfer, vector_holding(transfer, merges ? vectors.firsts[v] : v, width),
                 instruction, operands, width);
  }
}

void raise_elements(Generator *generator, Transfer transfer, const LLVMValueRef *values) {
  const char *instruction = format_string(generator->context, "red.%s.max.u%d",
                                          transfer.is_shared ? "shared" : "global", type_bits(transfer.type));
  for (int r = 0; r < transfer.count; r++)
    write_vector(generator, transfer, transfer.accesses[r], instruction, (LLVMValueRef[3]){values[r]}, 1);
}

static bool vectors_match(Transfer from, Transfer to, Vectors vectors) {
  for (int i = 0; i < vectors.count * vectors.width; i++) {
    int r = vectors.members[i], first = vectors.firsts[i / vectors.width];
    if (position_in_vector(from, r, vectors.width) != position_in_vector(to, r, vectors.width) ||
        !same_vector(vector_holding(from, r, vectors.width), vector_holding(from, first, vectors.width)))
      return false;
  }
  return true;
}

// With no cache policy: ptxas 13 turns a cp.async that has one into an illegal instruction.
bool copy_asynchronously(Generator *generator, Transfer from, Transfer to) {
  to.widest = (int)smaller(to.widest, larger(widest_aligned(from) * type_bits(from.type) / 8, 1));
  Vectors vectors = full_vectors(generator->context, to);
  int bytes = vectors.width * type_bits(to.type) / 8;
  if (bytes < 4 || !vectors_match(from, to, vectors))
    return false;
  for (int v = 0; v < vectors.count; v++) {
    Access source = vector_holding(from, vectors.firsts[v], vectors.width),
           target = vector_holding(to, vectors.firsts[v], vectors.width);
    const char *rests[2];
    LLVMValueRef operands[] = {address_operand(generator, to.type, target.address, &rests[0]),
                               address_operand(generator, from.type, source.address, &rests[1]),
                               numbered_select(generator, source.predicate, word_constant(generator, bytes),
                                               word_constant(generator, 0)),
                               target.predicate};
    effect(generator,
           format_string(generator->context, "%scp.async.%s.shared.global [$0%s], [$1%s], %d, $2;",
                         is_always(target.predicate) ? "" : "@$3 ", bytes == VECTOR_BYTES ? "cg" : "ca",
                         rests[0], rests[1], bytes),
           operands, 4 - is_always(target.predicate));
  }
  return true;
}
