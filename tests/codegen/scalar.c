// Scalar operations and conversions, run on the simulator and compared with the reference evaluator's.
#include "codegen/scalar.h"
#include "codegen/convert.h"
#include "ir/expr/ops.h"
#include "runtime/driver.h"
#include "tests/harness/harness.h"

#include <math.h>
#include <string.h>

enum { GROUP = 7, MOST_WORDS = 2 * GROUP }; // an odd group leaves part of its last word unused

static const double REALS[] = {
    0,
    -0.0,
    1,
    -1,
    0.5,
    -2.5,
    3.5,
    7,
    21,
    0.1,
    -0.124,
    0.126,
    1e-3,
    -1e-9,
    1.00390625,
    1.01171875,
    1.00390625000001,
    3e-6,
    0.0029,
    -3.9,
    17,
    41,
    -80,
    127.5,
    255.9,
    448,
    465,
    -60000,
    65520,
    1048577,
    -3e9,
    1e19,
    -5e27,
    3e37,
    INFINITY,
    -INFINITY,
    NAN,
};
static const int64_t INTEGERS[] = {0,  1,  -1,   2,   3,     -7,        8,         31,        32,
                                   63, 64, -129, 257, 40000, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};

// A kernel that maps a group of elements, or two, to one.
typedef struct {
  int sm;
  Type float_type, from, to;
  Op op; // OP_COUNT only converts, and OP_CAST casts to `cast`
  Type cast;
  bool is_exact;
  Op then;               // if set, is applied to the result
  const Value *constant; // if set, is the second operand
} Trial;

static Context *test_context(void) {
  static Context *context; // each test has a process of its own
  return context ? context : (context = context_create());
}

static int words_for(Type type) {
  return (GROUP * type_bits(type) + 31) / 32;
}

static Kind result_kind(Trial trial) {
  if (trial.op == OP_COUNT || trial.op == OP_CAST)
    return type_kind(trial.op == OP_CAST ? trial.cast : trial.from);
  return op_info(trial.op)->gives_bool ? KIND_BOOL : type_kind(trial.from);
}

static LLVMValueRef word_address(Emitter *emitter, int parameter, int word) {
  LLVMBuilderRef builder = emitter->builder;
  LLVMValueRef block = emit_intrinsic(emitter, "llvm.nvvm.read.ptx.sreg.ctaid.x", emitter->i32, NULL, 0);
  LLVMValueRef indices[] = {block, LLVMConstInt(emitter->i32, (unsigned)word, false)};
  LLVMValueRef base = LLVMGetParam(emitter->function, (unsigned)parameter);
  return LLVMBuildGEP2(builder, LLVMArrayType2(emitter->i32, MOST_WORDS), base, indices, 2, "");
}

static LLVMValueRef emit_trial(Emitter *emitter, Trial trial, LLVMValueRef a, LLVMValueRef b) {
  Kind kind = type_kind(trial.from);
  if (trial.constant)
    b = kind == KIND_FLOAT ? LLVMConstReal(emitter->real, trial.constant->real)
                           : LLVMConstInt(LLVMTypeOf(a), (uint64_t)trial.constant->integer, true);
  if (trial.op == OP_COUNT || trial.op == OP_CAST)
    return trial.op == OP_CAST ? emit_cast(emitter, trial.cast, kind, a) : a;
  LLVMValueRef result =
      emit_operation(emitter, trial.op, kind, (LLVMValueRef[]){a, b}, (Hints){.is_exact = trial.is_exact});
  return trial.then ? emit_operation(emitter, trial.then, kind, &result, (Hints){0}) : result;
}

static const char *trial_ptx(Trial trial, const char *name) {
  Emitter *emitter = emitter_create(test_context(), trial.sm, trial.float_type);
  LLVMTypeRef pointer = LLVMPointerTypeInContext(emitter->llvm, 1),
              parameters[] = {pointer, pointer, pointer};
  emitter->function =
      LLVMAddFunction(emitter->module, name, LLVMFunctionType(emitter->nothing, parameters, 3, false));
  LLVMSetFunctionCallConv(emitter->function, LLVMPTXKernelCallConv);
  LLVMPositionBuilderAtEnd(emitter->builder,
                           LLVMAppendBasicBlockInContext(emitter->llvm, emitter->function, ""));
  LLVMValueRef words[MOST_WORDS], values[2][GROUP];
  for (int side = 0; side < 2; side++) {
    for (int i = 0; i < words_for(trial.from); i++)
      words[i] = LLVMBuildLoad2(emitter->builder, emitter->i32, word_address(emitter, side, i), "");
    emit_unpack(emitter, trial.from, words, GROUP, values[side]);
  }
  for (int i = 0; i < GROUP; i++)
    values[0][i] = emit_trial(emitter, trial, values[0][i], values[1][i]);
  emit_pack(emitter, trial.to, result_kind(trial), values[0], GROUP, words);
  for (int i = 0; i < words_for(trial.to); i++)
    LLVMBuildStore(emitter->builder, words[i], word_address(emitter, 2, i));
  LLVMBuildRetVoid(emitter->builder);
  return emitter_ptx(emitter);
}

static size_t bytes_for(int count) {
  return (size_t)ceil_divide(count, GROUP) * MOST_WORDS * 4;
}

static size_t bit_position(Type type, int i) {
  return (size_t)(i / GROUP) * MOST_WORDS * 32 + (size_t)(i % GROUP * type_bits(type));
}

static void put_bits(uint8_t *memory, Type type, int i, uint64_t bits) {
  for (size_t k = 0, at = bit_position(type, i); k < (size_t)type_bits(type); k++, at++)
    memory[at / 8] = (uint8_t)((memory[at / 8] & ~(1U << at % 8)) | (bits >> k & 1) << at % 8);
}

static Value get_element(const uint8_t *memory, Type type, int i) {
  uint64_t bits = 0;
  for (size_t k = 0, at = bit_position(type, i); k < (size_t)type_bits(type); k++, at++)
    bits |= (uint64_t)(memory[at / 8] >> at % 8 & 1) << k;
  if (type_kind(type) == KIND_FLOAT)
    return (Value){.real = float_from_bits(type, bits)};
  if (type == TYPE_BOOL || type_lowest(type) == 0)
    return (Value){.integer = type == TYPE_BOOL ? bits != 0 : (int64_t)bits};
  int spare = 64 - type_bits(type);
  return (Value){.integer = (int64_t)(bits << spare) >> spare};
}

static void require(Driver *driver, DriverResult result) {
  char text[2048] = "";
  if (result != DRIVER_SUCCESS)
    driver->describe(driver, result, text, sizeof text);
  ck_assert_msg(result == DRIVER_SUCCESS, "%s", text);
}

// Reads the first two buffers and writes the third.
static void simulate(int sm, const char *ptx, const char *name, uint8_t **buffers, int count) {
  Driver *driver = simulator_create(sm == 90 ? "sm_90a" : "sm_80");
  DeviceAddress addresses[3];
  DriverModule *module = NULL;
  KernelLaunch launch = {.blocks = (uint32_t)ceil_divide(count, GROUP), .threads = 1};
  launch.parameters = (void *[]){&addresses[0], &addresses[1], &addresses[2]};
  for (int i = 0; i < 3; i++) {
    require(driver, driver->allocate(driver, bytes_for(count), &addresses[i]));
    require(driver, driver->copy_to_device(driver, addresses[i], buffers[i], bytes_for(count)));
  }
  require(driver, driver->module_load(driver, ptx, &module));
  require(driver, driver->module_function(driver, module, name, &launch.function));
  require(driver, driver->launch(driver, &launch));
  require(driver, driver->synchronize(driver));
  require(driver, driver->copy_to_host(driver, buffers[2], addresses[2], bytes_for(count)));
  for (int i = 0; i < 3; i++)
    require(driver, driver->release(driver, addresses[i]));
  require(driver, driver->module_unload(driver, module));
  driver->destroy(driver);
}

// Every code of a type of 8 bits or fewer, and chosen values of the others.
static int sample_count(Type type) {
  if (type_bits(type) <= 8)
    return type == TYPE_BOOL ? 2 : 1 << type_bits(type);
  return type_kind(type) == KIND_FLOAT ? COUNT_OF(REALS) : COUNT_OF(INTEGERS);
}

static uint64_t sample_bits(Type type, int i) {
  if (type_bits(type) <= 8)
    return (uint64_t)i;
  return type_kind(type) == KIND_FLOAT ? float_to_bits(type, REALS[i]) : (uint64_t)INTEGERS[i];
}

static Value expected_value(Trial trial, Value a, Value b) {
  Kind kind = type_kind(trial.from);
  Value value = a;
  if (trial.op != OP_COUNT && trial.op != OP_CAST) {
    value = op_apply(trial.op, kind, a, trial.constant ? *trial.constant : b);
    if (trial.then)
      value = op_apply(trial.then, kind, value_convert(trial.float_type, kind, value), b);
  } else if (kind != KIND_FLOAT && type_kind(trial.op == OP_CAST ? trial.cast : trial.to) == KIND_FLOAT) {
    value = value_convert(trial.float_type, kind, a);
    kind = KIND_FLOAT;
  }
  if (trial.op == OP_CAST)
    value = value_convert(trial.cast, kind, value);
  return value_convert(trial.to, trial.op == OP_COUNT ? kind : result_kind(trial), value);
}

static bool agrees(Trial trial, Value got, Value wanted, Value a) {
  if (type_kind(trial.to) != KIND_FLOAT)
    return got.integer == wanted.integer;
  if (!isfinite(wanted.real))
    return isnan(wanted.real) ? isnan(got.real) : got.real == wanted.real;
  if (trial.op == OP_COUNT || trial.op == OP_CAST || trial.then)
    return got.real == wanted.real;
  if (trial.is_exact && trial.op != OP_POWER)
    return fabs(got.real - wanted.real) <= fmax(fabs(wanted.real) * 0x1p-21, 0x1p-126);
  bool is_single = trial.float_type == TYPE_F32;
  bool near_a_zero = (trial.op == OP_SIN && fabs(a.real) > 1) || trial.op == OP_COS ||
                     (trial.op == OP_LOG && fabs(a.real - 1) < 0.1);
  double floor = !is_single ? 1e-300 : near_a_zero ? 1e-6 : 0x1p-126;
  return fabs(got.real - wanted.real) <= fmax(fabs(wanted.real) * (is_single ? 1e-5 : 1e-14), floor);
}

// Whether the operands are ones that the caller of the operation may give.
static bool fits(Trial trial, Value a, Value b) {
  if (trial.op == OP_EXPONENT)
    return isnormal(a.real);
  if (trial.op == OP_SCALE)
    return b.real == trunc(b.real);
  if (trial.op == OP_WRAPPED_MULTIPLY)
    return !isnormal(a.real * b.real) || fmax(fabs(a.real), fabs(b.real)) < 0x1p60;
  if (trial.from != TYPE_I32 || trial.op == OP_COUNT || trial.op == OP_CAST)
    return true;
  int64_t result = op_apply(trial.op, KIND_INTEGER, a, trial.constant ? *trial.constant : b).integer;
  return result >= INT32_MIN && result <= INT32_MAX;
}

static void run_trial(Trial trial) {
  bool is_binary = trial.op != OP_COUNT && op_info(trial.op)->arity == 2 && !trial.constant;
  int samples = sample_count(trial.from), count = is_binary ? samples * samples : samples;
  uint8_t *buffers[3];
  for (int i = 0; i < 3; i++)
    buffers[i] = memset(allocate(test_context(), bytes_for(count)), 0xff, bytes_for(count));
  for (int i = 0; i < count; i++) {
    put_bits(buffers[0], trial.from, i, sample_bits(trial.from, i % samples));
    put_bits(buffers[1], trial.from, i, sample_bits(trial.from, i / samples));
  }
  simulate(trial.sm, trial_ptx(trial, "trial"), "trial", buffers, count);
  for (int i = 0; i < count; i++) {
    Value a = get_element(buffers[0], trial.from, i), b = get_element(buffers[1], trial.from, i);
    Value got = get_element(buffers[2], trial.to, i), wanted = expected_value(trial, a, b);
    if (fits(trial, a, b) && !agrees(trial, got, wanted, a))
      ck_abort_msg("%s from %s to %s in %s on sm_%d, of samples %d and %d: got %.17g (%ld), not %.17g (%ld)",
                   trial.op == OP_COUNT ? "conversion" : op_name(trial.op), type_name(trial.from),
                   type_name(trial.to), type_name(trial.float_type), trial.sm, i % samples, i / samples,
                   got.real, got.integer, wanted.real, wanted.integer);
  }
  for (int bit = GROUP * type_bits(trial.to); bit < 32 * words_for(trial.to); bit++)
    ck_assert_int_eq(buffers[2][bit / 8] >> bit % 8 & 1, 0);
}

TEST_EACH(each_operation_follows_the_reference, OP_IS_INF - OP_ADD + 1) {
  static const Type TYPES[] = {TYPE_F32, TYPE_F64, TYPE_I32, TYPE_I64, TYPE_BOOL};
  Op op = (Op)(OP_ADD + _i);
  for (int i = 0; i < COUNT_OF(TYPES); i++) {
    Type type = TYPES[i], to = op_info(op)->gives_bool ? TYPE_BOOL : type;
    if (type_kind(type) >= op_info(op)->least && type_kind(type) <= op_info(op)->most)
      run_trial((Trial){90, type == TYPE_F64 ? TYPE_F64 : TYPE_F32, type, to, .op = op});
  }
  if (op_info(op)->is_approximated)
    run_trial((Trial){90, TYPE_F32, TYPE_F32, TYPE_F32, op, .is_exact = true});
}

TEST(constant_operands_take_short_cuts_to_the_same_values) {
  static const Value DIVISORS[] = {{1}, {8}, {7}, {-3}, {0}};
  for (int i = 0; i < 2 * COUNT_OF(DIVISORS); i++) {
    Type type = i % 2 ? TYPE_I32 : TYPE_I64;
    run_trial((Trial){90, TYPE_F32, type, type, OP_FLOOR_DIVIDE, .constant = &DIVISORS[i / 2]});
    run_trial((Trial){90, TYPE_F32, type, type, OP_MODULO, .constant = &DIVISORS[i / 2]});
  }
  static const Value OPERANDS[] = {{.real = 0}, {.real = 1}, {.real = 2}, {.real = 7}, {.real = -3}};
  for (int i = 0; i < COUNT_OF(OPERANDS); i++) {
    run_trial((Trial){90, TYPE_F32, TYPE_F32, TYPE_F32, OP_POWER, .constant = &OPERANDS[i]});
    run_trial((Trial){90, TYPE_F32, TYPE_F32, TYPE_F32, OP_DIVIDE, .constant = &OPERANDS[i]});
  }
}

TEST(whole_quotients_survive_rounding) {
  static const Value DIVISOR = {.real = 41}; // 41 times its reciprocal is just under 1
  run_trial((Trial){90, TYPE_F32, TYPE_F32, TYPE_F32, OP_DIVIDE, .is_exact = true, .then = OP_FLOOR});
  run_trial((Trial){90, TYPE_F32, TYPE_F32, TYPE_F32, OP_DIVIDE, .is_exact = true, .then = OP_FLOOR,
                    .constant = &DIVISOR});
}

TEST_EACH(each_type_loads_stores_and_casts_exactly, TYPE_COUNT) {
  Type type = (Type)_i;
  for (int variant = 0; variant < 4; variant++) {
    int sm = variant % 2 ? 80 : 90;
    Type real = variant / 2 || type == TYPE_F64 ? TYPE_F64 : TYPE_F32;
    Type wide = type_kind(type) == KIND_FLOAT ? real : TYPE_I64;
    run_trial((Trial){sm, real, type, wide, .op = OP_COUNT});
    run_trial((Trial){sm, real, real, type, .op = OP_COUNT});
    run_trial((Trial){sm, real, TYPE_I64, type, .op = OP_COUNT});
    run_trial((Trial){sm, real, TYPE_BOOL, type, .op = OP_COUNT});
    run_trial((Trial){sm, real, real, wide, OP_CAST, .cast = type});
  }
}

TEST(joined_modules_keep_their_own_tables) {
  Trial trial = {90, TYPE_F64, TYPE_F64, TYPE_F64, .op = OP_EXP2}, other = trial;
  other.op = OP_LOG;
  const char *modules[] = {trial_ptx(other, "first"), trial_ptx(trial, "second"), trial_ptx(other, "third")};
  const char *joined = join_ptx(test_context(), modules, COUNT_OF(modules));
  ck_assert_ptr_null(strstr(strstr(joined, ".version") + 1, ".version"));
  uint8_t buffers[3][MOST_WORDS * 4] = {0};
  put_bits(buffers[0], TYPE_F64, 0, float_to_bits(TYPE_F64, 8));
  simulate(90, joined, "third", (uint8_t *[]){buffers[0], buffers[1], buffers[2]}, 1);
  ck_assert_double_eq_tol(get_element(buffers[2], TYPE_F64, 0).real, log(8), 1e-15);
}

TEST(nothing_is_contracted) {
  const char *ptx = trial_ptx((Trial){80, TYPE_F32, TYPE_F32, TYPE_F32, .op = OP_MULTIPLY}, "trial");
  ck_assert_ptr_nonnull(strstr(ptx, "mul.rn.f32"));
  ck_assert_ptr_nonnull(strstr(ptx, ".version 7.0"));
}
