#include "codegen/words.h"

#include "codegen/convert.h"

enum { NUMBER_HIGH_PRODUCT = 5000, NUMBER_SIGNED_HIGH_PRODUCT, NUMBER_UNSIGNED = 6000 };

static Range range_in(const Frame *frame, Expr *e) {
  return range_of(frame->generator->context, frame->generator->kernel->memory->facts, e);
}

static bool is_signed_word(const Frame *frame, Expr *e) {
  Range range = e->kind == KIND_INTEGER ? range_in(frame, e) : (Range){0, 0};
  return range.low >= INT32_MIN && range.high <= INT32_MAX;
}

static bool is_unsigned_word(const Frame *frame, Expr *e) {
  Range range = e->kind == KIND_INTEGER ? range_in(frame, e) : (Range){-1, -1};
  return range.low >= 0 && range.high <= UINT32_MAX;
}

static bool operands_are(bool (*test)(const Frame *, Expr *), const Frame *frame, const Expr *e) {
  for (int i = 0; i < e->count; i++)
    if (!test(frame, e->operands[i]))
      return false;
  return true;
}

// k, if `e` is the constant 2^k; else -1.
static int exponent_of(const Expr *e) {
  bool is_power = e->op == OP_CONSTANT && e->integer > 0 && !(e->integer & (e->integer - 1));
  return is_power ? __builtin_ctzll((uint64_t)e->integer) : -1;
}

// Single instructions

LLVMValueRef high_product(Generator *generator, bool is_signed, LLVMValueRef a, LLVMValueRef b) {
  if (!is_signed && LLVMIsAConstantInt(a) && LLVMIsAConstantInt(b))
    return word_constant(generator,
                         (int64_t)(LLVMConstIntGetZExtValue(a) * LLVMConstIntGetZExtValue(b) >> 32));
  void **known =
      remembered(generator, is_signed ? NUMBER_SIGNED_HIGH_PRODUCT : NUMBER_HIGH_PRODUCT, a, b, NULL);
  if (!*known)
    *known = emit_intrinsic(generator->emitter, is_signed ? "llvm.nvvm.mulhi.i" : "llvm.nvvm.mulhi.ui",
                            generator->emitter->i32, (LLVMValueRef[]){a, b}, 2);
  return *known;
}

static LLVMValueRef unsigned_operation(Generator *generator, Op op, LLVMValueRef a, LLVMValueRef b) {
  void **known = remembered(generator, NUMBER_UNSIGNED + op, a, b, NULL);
  if (!*known)
    *known = emit_unsigned_operation(generator->emitter, op, a, b);
  return *known;
}

// Low words

// Narrow scalars that may wrap. Only their lowest `bits` bits need be right.
typedef struct {
  int bits;
  Scalar *words;
} LowWords;

static const Scalar *low_words(Frame *frame, Expr *e, int bits);

// One node's work, for the first `count` registers.
typedef struct {
  Frame *frame;
  Expr *e;
  int bits, count;
  Scalar *results;
} Job;

static LLVMValueRef *word_values(const Job *job, Expr *e, int bits) {
  Generator *generator = job->frame->generator;
  const Scalar *words = low_words(job->frame, e, bits);
  LLVMValueRef *values = NEW_ARRAY(generator->context, LLVMValueRef, job->count);
  for (int r = 0; r < job->count; r++)
    values[r] = scalar_value(generator, words[r]);
  return values;
}

static bool low_arithmetic(const Job *job) {
  const Scalar *a = low_words(job->frame, job->e->operands[0], job->bits),
               *b = low_words(job->frame, job->e->operands[1], job->bits);
  for (int r = 0; r < job->count; r++)
    job->results[r] =
        (job->e->op == OP_ADD ? scalar_add : scalar_multiply)(job->frame->generator, a[r], b[r]);
  return true;
}

// The operation of signed words, where its low bits need only so many of each operand's.
static bool low_operation(const Job *job, int first_bits, int second_bits) {
  Generator *generator = job->frame->generator;
  const Expr *e = job->e;
  LLVMValueRef *a = word_values(job, e->operands[0], first_bits),
               *b = e->count > 1 ? word_values(job, e->operands[1], second_bits) : a;
  for (int r = 0; r < job->count; r++)
    job->results[r] =
        scalar_of(generator, numbered_operation(generator, e->op, KIND_INTEGER, (LLVMValueRef[]){a[r], b[r]},
                                                e->count, (Hints){0}));
  return true;
}

static bool of_unsigned_words(const Job *job, Op op, Expr *first, int first_bits, Expr *second) {
  Generator *generator = job->frame->generator;
  LLVMValueRef *a = word_values(job, first, first_bits), *b = word_values(job, second, WORD_BITS);
  for (int r = 0; r < job->count; r++)
    job->results[r] = scalar_of(generator, unsigned_operation(generator, op, a[r], b[r]));
  return true;
}

// What a mask clears is not demanded of the other side.
static bool low_masked(const Job *job) {
  for (int side = 0; side < 2; side++) {
    Range range = range_in(job->frame, job->e->operands[side]);
    int width = range.low < 0 ? 64 : 64 - __builtin_clzll((uint64_t)range.high | 1);
    if (width < job->bits)
      return side ? low_operation(job, width, job->bits) : low_operation(job, job->bits, width);
  }
  return low_operation(job, job->bits, job->bits);
}

static bool low_select(const Job *job) {
  Generator *generator = job->frame->generator;
  const Scalar *conditions = evaluate(job->frame, job->e->operands[0]);
  LLVMValueRef *a = word_values(job, job->e->operands[1], job->bits),
               *b = word_values(job, job->e->operands[2], job->bits);
  for (int r = 0; r < job->count; r++)
    job->results[r] = scalar_of(generator, numbered_select(generator, conditions[r].base, a[r], b[r]));
  return true;
}

// The product of two words, shifted right by 1 to 63.
static bool low_of_shifted_product(const Job *job, Expr *product, int shift) {
  Generator *generator = job->frame->generator;
  if (product->op != OP_MULTIPLY)
    return false;
  bool is_signed = !operands_are(is_unsigned_word, job->frame, product);
  if (is_signed && !operands_are(is_signed_word, job->frame, product))
    return false;
  LLVMValueRef *a = word_values(job, product->operands[0], WORD_BITS),
               *b = word_values(job, product->operands[1], WORD_BITS);
  LLVMValueRef *lows = shift < WORD_BITS ? word_values(job, product, WORD_BITS) : NULL;
  for (int r = 0; r < job->count; r++) {
    LLVMValueRef high = high_product(generator, is_signed, a[r], b[r]);
    job->results[r] = scalar_of(
        generator,
        lows ? numbered_funnel(generator, high, lows[r], word_constant(generator, WORD_BITS - shift))
             : numbered_binary(generator, LLVMAShr, high, word_constant(generator, shift - WORD_BITS)));
  }
  return true;
}

static bool low_shifted_right(const Job *job, Expr *count) {
  Expr *operand = job->e->operands[0];
  int64_t shift = count->op == OP_CONSTANT && count->integer > 0 && count->integer < 64 ? count->integer : 0;
  if (!is_signed_word(job->frame, count) && !is_unsigned_word(job->frame, count))
    return false;
  if (shift && shift + job->bits <= WORD_BITS)
    return of_unsigned_words(job, OP_SHIFT_RIGHT, operand, (int)shift + job->bits, count);
  if (is_unsigned_word(job->frame, operand))
    return of_unsigned_words(job, OP_SHIFT_RIGHT, operand, WORD_BITS, count);
  return shift && low_of_shifted_product(job, operand, (int)shift);
}

static bool low_remainder(const Job *job, int exponent) {
  enum { LARGEST_KEPT_APART = 30 };
  Generator *generator = job->frame->generator;
  const Scalar *words = low_words(job->frame, job->e->operands[0], (int)smaller(job->bits, exponent));
  for (int r = 0; r < job->count; r++)
    job->results[r] =
        exponent >= WORD_BITS ? words[r]
        : exponent <= LARGEST_KEPT_APART
            ? scalar_modulo(generator, words[r], (int64_t)1 << exponent)
            : scalar_of(generator, numbered_binary(generator, LLVMAnd, scalar_value(generator, words[r]),
                                                   word_constant(generator, INT32_MAX)));
  return true;
}

static bool low_division(const Job *job) {
  Expr *e = job->e;
  int exponent = exponent_of(e->operands[1]);
  if (exponent >= 0 && e->op == OP_MODULO)
    return low_remainder(job, exponent);
  if (exponent >= 0)
    return low_shifted_right(job, expr_integer(job->frame->generator->context, exponent));
  if (operands_are(is_unsigned_word, job->frame, e))
    return of_unsigned_words(job, e->op, e->operands[0], WORD_BITS, e->operands[1]);
  return operands_are(is_signed_word, job->frame, e) && low_operation(job, WORD_BITS, WORD_BITS);
}

static bool low_cast(const Job *job) {
  Generator *generator = job->frame->generator;
  Expr *operand = job->e->operands[0];
  if (job->e->type != TYPE_I64 && is_unsigned_word(job->frame, operand))
    return of_unsigned_words(job, OP_MIN, operand, WORD_BITS,
                             expr_integer(generator->context, type_highest(job->e->type)));
  if (job->e->type != TYPE_U32 || (operand->kind == KIND_FLOAT ? generator->kernel->float_type != TYPE_F32
                                                               : !is_signed_word(job->frame, operand)))
    return false;
  const Scalar *values = evaluate(job->frame, operand);
  for (int r = 0; r < job->count; r++) {
    LLVMValueRef value = operand->kind == KIND_FLOAT
                             ? values[r].base
                             : scalar_value(generator, scalar_resized(generator, values[r], false));
    job->results[r] = scalar_of(generator, unsigned_operation(generator, OP_CAST, value, NULL));
  }
  return true;
}

// False where the low bits need all 64 of some operand.
static bool work_in_words(const Job *job) {
  Frame *frame = job->frame;
  Expr *e = job->e;
  switch (e->op) {
  case OP_ADD:
  case OP_MULTIPLY: return low_arithmetic(job);
  case OP_BIT_AND: return low_masked(job);
  case OP_BIT_OR:
  case OP_BIT_XOR:
  case OP_BIT_NOT: return low_operation(job, job->bits, job->bits);
  case OP_SELECT: return low_select(job);
  case OP_SHIFT_LEFT:
    return (is_signed_word(frame, e->operands[1]) || is_unsigned_word(frame, e->operands[1])) &&
           low_operation(job, job->bits, WORD_BITS);
  case OP_SHIFT_RIGHT: return low_shifted_right(job, e->operands[1]);
  case OP_FLOOR_DIVIDE:
  case OP_MODULO: return low_division(job);
  case OP_MAX:
  case OP_MIN:
    return operands_are(is_unsigned_word, frame, e) &&
           of_unsigned_words(job, e->op, e->operands[0], WORD_BITS, e->operands[1]);
  case OP_ABS: return operands_are(is_signed_word, frame, e) && low_operation(job, WORD_BITS, WORD_BITS);
  case OP_CAST: return low_cast(job);
  default: return false;
  }
}

// Whether plain evaluation would take 64 bits for this node.
static bool meets_wide_values(const Frame *frame, Expr *e) {
  return e->count && e->op != OP_READ &&
         (!is_signed_word(frame, e) || !operands_are(is_signed_word, frame, e));
}

static const Scalar *low_words(Frame *frame, Expr *e, int bits) {
  Generator *generator = frame->generator;
  const LowWords *known = table_get(&frame->low_words, e);
  if (known && known->bits >= bits)
    return known->words;
  Job job = {frame, e, bits, expr_uses_any(e, generator->kernel->axes) ? frame->count : 1,
             NEW_ARRAY(generator->context, Scalar, frame->count)};
  bool is_arithmetic = !e->counts && (e->op == OP_ADD || e->op == OP_MULTIPLY);
  if (is_for_host(generator, e) || !(is_arithmetic || meets_wide_values(frame, e)) || !work_in_words(&job)) {
    const Scalar *values = evaluate(frame, e);
    for (int r = 0; r < job.count; r++)
      job.results[r] = scalar_resized(generator, values[r], false);
    bits = WORD_BITS;
  }
  for (int r = job.count; r < frame->count; r++)
    job.results[r] = job.results[0];
  *TABLE_RECORD(generator->context, &frame->low_words, e, LowWords) = (LowWords){bits, job.results};
  return job.results;
}

// Whole values

static LLVMValueRef widened(Generator *generator, LLVMValueRef word) {
  return unsigned_operation(generator, OP_TO_INTEGER, word, NULL);
}

LLVMValueRef *evaluate_as_unsigned(Frame *frame, Expr *e) {
  LLVMValueRef *values = word_values(&(Job){frame, .count = frame->count}, e, WORD_BITS);
  for (int r = 0; r < frame->count; r++)
    values[r] = widened(frame->generator, values[r]);
  return values;
}

// A sum keeps its constant apart, for the addresses that it may join; so its readers ask for its low word.
static bool evaluate_word(const Job *job) {
  Generator *generator = job->frame->generator;
  Expr *e = job->e;
  bool is_signed = is_signed_word(job->frame, e);
  if (e->op == OP_ADD || e->op == OP_MULTIPLY || (!is_signed && !is_unsigned_word(job->frame, e)) ||
      (e->counts && is_signed) || !work_in_words(job))
    return false;
  int64_t multiple = known_multiple(generator->context, generator->kernel->memory->facts, e);
  for (int r = 0; r < job->count; r++) {
    if (e->op == OP_MODULO && job->results[r].limit && job->results[r].base &&
        exponent_of(e->operands[1]) < WORD_BITS)
      continue; // it has not wrapped, and keeps its constant apart
    LLVMValueRef word = scalar_value(generator, job->results[r]);
    job->results[r] = scalar_of(generator, is_signed ? word : widened(generator, word));
    job->results[r].multiple = job->results[r].base ? multiple & -multiple : job->results[r].multiple;
  }
  return true;
}

// The one quotient of two signed words that is none is 2^31, which wraps to -2^31.
static bool evaluate_signed_quotient(const Job *job) {
  Generator *generator = job->frame->generator;
  low_operation(job, WORD_BITS, WORD_BITS);
  const Scalar *divisors = evaluate(job->frame, job->e->operands[1]);
  for (int r = 0; r < job->count; r++) {
    Scalar quotient = job->results[r];
    LLVMValueRef word = scalar_value(generator, quotient),
                 divisor = scalar_value(generator, scalar_resized(generator, divisors[r], false));
    LLVMValueRef has_wrapped =
        numbered_binary(generator, LLVMAnd,
                        unsigned_operation(generator, OP_EQUAL, word, word_constant(generator, INT32_MIN)),
                        unsigned_operation(generator, OP_EQUAL, divisor, word_constant(generator, -1)));
    job->results[r] = scalar_of(
        generator, numbered_select(generator, has_wrapped, widened(generator, word),
                                   scalar_value(generator, scalar_resized(generator, quotient, true))));
  }
  return true;
}

static bool evaluate_from_bits(const Job *job) {
  Generator *generator = job->frame->generator;
  LLVMValueRef *words = word_values(job, job->e->operands[0], type_bits(job->e->type));
  for (int r = 0; r < job->count; r++) {
    void **known = remembered(generator, OP_CAST, words[r], job->e, NULL);
    if (!*known)
      *known = emit_from_bits(generator->emitter, job->e->type, words[r]);
    job->results[r] = scalar_of(generator, *known);
  }
  return true;
}

bool evaluate_in_words(Frame *frame, int count, Expr *e, Scalar *results) {
  Job job = {frame, e, WORD_BITS, count, results};
  if (!meets_wide_values(frame, e))
    return false;
  if (e->op == OP_FLOOR_DIVIDE && operands_are(is_signed_word, frame, e))
    return evaluate_signed_quotient(&job);
  if (e->kind == KIND_INTEGER)
    return evaluate_word(&job);
  if (e->op == OP_FROM_BITS)
    return type_bits(e->type) <= WORD_BITS && evaluate_from_bits(&job);
  bool is_plain =
      e->op == OP_TO_FLOAT || (e->kind == KIND_BOOL && !(e->operands[0]->counts && e->operands[1]->counts));
  return is_plain && operands_are(is_unsigned_word, frame, e) &&
         of_unsigned_words(&job, e->op, e->operands[0], WORD_BITS, e->operands[e->count - 1]);
}
