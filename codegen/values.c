#include "codegen/generator.h"
#include "support/hash.h"

// A 32-bit value's range stays this far from the limits, so its base cannot wrap while its offset is smaller.
#define LARGEST_NARROW_OFFSET ((int64_t)1 << 24)
#define ANY_MULTIPLE ((int64_t)1 << 30)

enum {
  NUMBER_BINARY = 1000,
  NUMBER_OPERATION = 2000,
  NUMBER_EXACT = 2500,
  NUMBER_SELECT = 3000,
  NUMBER_RESIZE,
  NUMBER_FUNNEL,
  NUMBER_LESS
};

struct Numbered {
  int generation;
  int64_t operation;
  const void *a, *b, *c;
  void *value;
};

void forget_values(Generator *generator) {
  generator->numbering.generation++;
  generator->numbering.count = 0;
}

static struct Numbered *find_slot(const Numbering *numbering, const struct Numbered *key) {
  uint64_t hash = (uint64_t)key->operation;
  const void *const parts[] = {key->a, key->b, key->c};
  for (int i = 0; i < COUNT_OF(parts); i++)
    hash = hash_mix(hash, (uintptr_t)parts[i]);
  for (uint64_t at = hash >> 20;; at++) {
    struct Numbered *slot = &numbering->entries[at & (uint64_t)(numbering->capacity - 1)];
    if (slot->generation != numbering->generation ||
        (slot->operation == key->operation && slot->a == key->a && slot->b == key->b && slot->c == key->c))
      return slot;
  }
}

static void grow(Context *context, Numbering *numbering) {
  Numbering old = *numbering;
  numbering->capacity = old.capacity ? 4 * old.capacity : 4096;
  numbering->entries = NEW_ARRAY(context, struct Numbered, numbering->capacity);
  for (int i = 0; i < old.capacity; i++)
    if (old.entries[i].generation == old.generation)
      *find_slot(numbering, &old.entries[i]) = old.entries[i];
}

void **remembered(Generator *generator, int64_t operation, const void *a, const void *b, const void *c) {
  Numbering *numbering = &generator->numbering;
  if (2 * numbering->count >= numbering->capacity)
    grow(generator->context, numbering);
  struct Numbered key = {numbering->generation, operation, a, b, c, NULL}, *slot = find_slot(numbering, &key);
  if (slot->generation != numbering->generation) {
    *slot = key;
    numbering->count++;
  }
  return &slot->value;
}

LLVMValueRef word_constant(const Generator *generator, int64_t value) {
  return LLVMConstInt(generator->emitter->i32, (uint64_t)value & UINT32_MAX, false);
}

static LLVMValueRef constant_like(const Generator *generator, Scalar like, int64_t value) {
  return like.wide ? LLVMConstInt(generator->emitter->i64, (uint64_t)value, true)
                   : word_constant(generator, value);
}

LLVMValueRef numbered_binary(Generator *generator, LLVMOpcode opcode, LLVMValueRef a, LLVMValueRef b) {
  if (opcode == LLVMAnd && LLVMTypeOf(a) == generator->emitter->i1 &&
      (LLVMIsAConstantInt(a) || LLVMIsAConstantInt(b)))
    return LLVMIsAConstantInt(a) ? (LLVMIsNull(a) ? a : b) : (LLVMIsNull(b) ? b : a);
  void **known = remembered(generator, NUMBER_BINARY + opcode, a, b, NULL);
  if (!*known)
    *known = LLVMBuildBinOp(generator->builder, opcode, a, b, "");
  return *known;
}

LLVMValueRef numbered_select(Generator *generator, LLVMValueRef condition, LLVMValueRef a, LLVMValueRef b) {
  if (LLVMIsAConstantInt(condition))
    return LLVMIsNull(condition) ? b : a;
  void **known = remembered(generator, NUMBER_SELECT, condition, a, b);
  if (!*known)
    *known = LLVMBuildSelect(generator->builder, condition, a, b, "");
  return *known;
}

LLVMValueRef numbered_funnel(Generator *generator, LLVMValueRef high, LLVMValueRef low, LLVMValueRef count) {
  void **known = remembered(generator, NUMBER_FUNNEL, high, low, count);
  if (!*known)
    *known = emit_intrinsic(generator->emitter, "llvm.fshl.i32", generator->emitter->i32,
                            (LLVMValueRef[]){high, low, count}, 3);
  return *known;
}

LLVMValueRef numbered_operation(Generator *generator, Op op, Kind kind, LLVMValueRef *operands, int count,
                                Hints hints) {
  void **known = remembered(generator, (hints.is_exact ? NUMBER_EXACT : NUMBER_OPERATION) + op, operands[0],
                            count > 1 ? operands[1] : NULL, NULL);
  if (!*known)
    *known = emit_operation(generator->emitter, op, kind, operands, hints);
  return *known;
}

LLVMValueRef numbered_float(Generator *generator, Op op, LLVMValueRef a, LLVMValueRef b) {
  return numbered_operation(generator, op, KIND_FLOAT, (LLVMValueRef[]){a, b}, b ? 2 : 1, (Hints){0});
}

Scalar scalar_constant(int64_t value) {
  return (Scalar){
      .offset = value, .multiple = ANY_MULTIPLE, .limit = 1, .wide = value < INT32_MIN || value > INT32_MAX};
}

Scalar scalar_of(const Generator *generator, LLVMValueRef value) {
  bool wide = LLVMTypeOf(value) == generator->emitter->i64;
  if (!LLVMIsAConstantInt(value) || LLVMTypeOf(value) == generator->emitter->i1)
    return (Scalar){.base = value, .multiple = 1, .wide = wide};
  Scalar constant = scalar_constant(LLVMConstIntGetSExtValue(value));
  constant.wide = wide;
  return constant;
}

LLVMValueRef scalar_value(Generator *generator, Scalar a) {
  if (!a.base)
    return constant_like(generator, a, a.offset);
  return a.offset ? numbered_binary(generator, LLVMAdd, a.base, constant_like(generator, a, a.offset))
                  : a.base;
}

static int64_t power_of_two_in(int64_t value) {
  uint64_t low = (uint64_t)value & (0 - (uint64_t)value);
  return low == 0 || low > (uint64_t)ANY_MULTIPLE ? ANY_MULTIPLE : (int64_t)low;
}

// The same value with all of its offset in the base.
static Scalar gathered(Generator *generator, Scalar a) {
  if (!a.base)
    return a;
  return (Scalar){scalar_value(generator, a), 0, smaller(a.multiple, power_of_two_in(a.offset)),
                  a.offset ? 0 : a.limit, a.wide};
}

Scalar scalar_resized(Generator *generator, Scalar a, bool wide) {
  if (a.wide == wide)
    return a;
  if (wide && (a.offset > LARGEST_NARROW_OFFSET || a.offset < -LARGEST_NARROW_OFFSET))
    a = gathered(generator, a);
  if (a.base) {
    void **known = remembered(generator, NUMBER_RESIZE, a.base, NULL, NULL);
    if (!*known)
      *known = LLVMBuildIntCast2(generator->builder, a.base,
                                 wide ? generator->emitter->i64 : generator->emitter->i32, true, "");
    a.base = *known;
  }
  a.wide = wide;
  a.offset = wide ? a.offset : (int32_t)(uint32_t)a.offset;
  return a;
}

static int64_t wrapped(Scalar like, uint64_t value) {
  return like.wide ? (int64_t)value : (int32_t)(uint32_t)value;
}

Scalar scalar_add(Generator *generator, Scalar a, Scalar b) {
  a = scalar_resized(generator, a, a.wide || b.wide);
  b = scalar_resized(generator, b, a.wide);
  LLVMValueRef base = a.base && b.base ? numbered_binary(generator, LLVMAdd, a.base, b.base)
                      : a.base         ? a.base
                                       : b.base;
  int64_t limit = a.limit && b.limit && a.limit + b.limit < ANY_MULTIPLE ? a.limit + b.limit - 1 : 0;
  return (Scalar){base, wrapped(a, (uint64_t)a.offset + (uint64_t)b.offset), smaller(a.multiple, b.multiple),
                  limit, a.wide};
}

Scalar scalar_scaled(Generator *generator, Scalar a, int64_t factor) {
  if (factor == 1)
    return a;
  Scalar result = scalar_constant(wrapped(a, (uint64_t)a.offset * (uint64_t)factor));
  result.wide = a.wide;
  if (!a.base || factor == 0)
    return result;
  result.base = numbered_binary(generator, LLVMMul, a.base, constant_like(generator, a, factor));
  result.multiple = smaller(a.multiple * power_of_two_in(factor), ANY_MULTIPLE);
  result.limit = a.limit && factor > 0 && factor < ANY_MULTIPLE / a.limit ? (a.limit - 1) * factor + 1 : 0;
  return result;
}

Scalar scalar_multiply(Generator *generator, Scalar a, Scalar b) {
  a = gathered(generator, scalar_resized(generator, a, a.wide || b.wide));
  b = gathered(generator, scalar_resized(generator, b, a.wide));
  if (!a.base || !b.base)
    return a.base ? scalar_scaled(generator, a, b.offset) : scalar_scaled(generator, b, a.offset);
  return (Scalar){numbered_binary(generator, LLVMMul, a.base, b.base), 0,
                  smaller(a.multiple * b.multiple, ANY_MULTIPLE), 0, a.wide};
}

// The base plus the part of `rest` that could carry into a multiple of the divisor. The part that cannot
// stays a constant, so that all registers of a vector share one quotient.
static LLVMValueRef carrying_part(Generator *generator, Scalar a, int64_t divisor, int64_t *rest) {
  int64_t kept = *rest % smaller(a.multiple, power_of_two_in(divisor));
  a.offset = *rest - kept;
  *rest = kept;
  return scalar_value(generator, a);
}

Scalar scalar_divide(Generator *generator, Scalar a, int64_t divisor) {
  int64_t rest = floor_modulo(a.offset, divisor);
  Scalar result = scalar_constant(floor_divide(a.offset, divisor));
  result.wide = a.wide;
  if (divisor == 1 || (a.limit && a.limit + rest <= divisor))
    return divisor == 1 ? a : result;
  result.limit = a.limit ? (a.limit - 1 + rest) / divisor + 1 : 0;
  result.multiple = a.multiple % divisor == 0 ? a.multiple / divisor : 1;
  LLVMValueRef value = carrying_part(generator, a, divisor, &rest);
  result.base = (divisor & (divisor - 1)) == 0
                    ? numbered_binary(generator, LLVMAShr, value,
                                      constant_like(generator, a, __builtin_ctzll((uint64_t)divisor)))
                    : numbered_binary(generator, LLVMUDiv, value, constant_like(generator, a, divisor));
  return result;
}

Scalar scalar_modulo(Generator *generator, Scalar a, int64_t divisor) {
  int64_t rest = floor_modulo(a.offset, divisor);
  if (a.multiple % divisor == 0)
    return scalar_resized(generator, scalar_constant(rest), a.wide || rest > INT32_MAX);
  if (a.limit && a.limit + rest <= divisor) {
    a.offset = rest;
    return a;
  }
  LLVMValueRef value = carrying_part(generator, a, divisor, &rest);
  int64_t multiple = smaller(a.multiple, power_of_two_in(divisor));
  value = (divisor & (divisor - 1)) == 0
              ? numbered_binary(generator, LLVMAnd, value, constant_like(generator, a, divisor - 1))
              : numbered_binary(generator, LLVMURem, value, constant_like(generator, a, divisor));
  return (Scalar){value, rest, multiple, divisor < ANY_MULTIPLE ? divisor - multiple + 1 : 0, a.wide};
}

LLVMValueRef scalar_is_negative(Generator *generator, Scalar a) {
  if (a.limit && (a.offset >= 0 || a.offset + a.limit <= 0))
    return LLVMConstInt(generator->emitter->i1, a.offset < 0, false);
  if (a.offset > LARGEST_NARROW_OFFSET || a.offset < -LARGEST_NARROW_OFFSET)
    a = gathered(generator, a);
  LLVMValueRef bound = constant_like(generator, a, floor_modulo(a.offset, a.multiple) - a.offset);
  void **known = remembered(generator, NUMBER_LESS, a.base, bound, NULL);
  if (!*known)
    *known = LLVMBuildICmp(generator->builder, LLVMIntSLT, a.base, bound, "");
  return *known;
}

Scalar scalar_digit(Generator *generator, Scalar number, int step, int size) {
  return scalar_modulo(generator, scalar_divide(generator, number, step), size);
}
