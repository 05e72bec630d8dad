#include "codegen/bit_tiles.h"
#include "codegen/convert.h"
#include "codegen/detours.h"
#include "codegen/draws.h"
#include "codegen/generator.h"
#include "codegen/lookups.h"
#include "codegen/words.h"
#include "ir/expr/ops.h"
#include "ir/expr/random.h"

#include <math.h>

// See values.c for the margin.
#define LARGEST_NARROW (((int64_t)1 << 31) - ((int64_t)1 << 25))

Frame frame_for(Generator *generator, const Layout *layout) {
  return (Frame){.generator = generator, .layout = layout, .count = layout ? layout_registers(layout) : 1};
}

Scalar evaluate_uniform(Generator *generator, Expr *e) {
  Frame frame = frame_for(generator, NULL);
  return *evaluate(&frame, e);
}

static Range range_in(const Generator *generator, Expr *e) {
  return range_of(generator->context, generator->kernel->memory->facts, e);
}

bool needs_64_bits(const Generator *generator, Expr *e) {
  Range range = range_in(generator, e);
  return range.low < -LARGEST_NARROW || range.high > LARGEST_NARROW;
}

// As needs_64_bits, for a value that will have no offset and so needs no margin.
static bool exceeds_32_bits(const Generator *generator, Expr *e) {
  Range range = e->kind == KIND_INTEGER ? range_in(generator, e) : (Range){0, 0};
  return range.low < INT32_MIN || range.high > INT32_MAX;
}

LLVMTypeRef register_type(const Generator *generator, Type type) {
  const Emitter *emitter = generator->emitter;
  return type_kind(type) == KIND_FLOAT ? emitter->real
         : type == TYPE_BOOL           ? emitter->i1
         : type_is_wide(type)          ? emitter->i64
                                       : emitter->i32;
}

LLVMValueRef *tile_variables(Generator *generator, const Tile *tile, int *count) {
  *count = layout_registers(tile->layout);
  *count = tile->packed ? *count * type_bits(tile->tensor.type) / 32 : *count;
  *count = tile->holds_bits ? words_for_bits(*count) : *count;
  LLVMValueRef *variables = table_get(&generator->registers, tile);
  if (variables)
    return variables;
  variables = NEW_ARRAY(generator->context, LLVMValueRef, *count);
  for (int i = 0; i < *count; i++)
    variables[i] =
        new_variable(generator,
                     tile->packed || tile->holds_bits ? generator->emitter->i32
                                                      : register_type(generator, tile->tensor.type),
                     NULL);
  table_set(generator->context, &generator->registers, tile, (void *)variables);
  return variables;
}

LLVMValueRef *tile_values(Generator *generator, const Tile *tile, int *count) {
  LLVMValueRef *variables = tile_variables(generator, tile, count),
               *values = NEW_ARRAY(generator->context, LLVMValueRef, *count);
  for (int i = 0; i < *count; i++)
    values[i] = variable_value(generator, variables[i]);
  return values;
}

void set_tile(Generator *generator, const Tile *tile, const LLVMValueRef *values) {
  int count = 0;
  LLVMValueRef *variables = tile_variables(generator, tile, &count);
  for (int i = 0; i < count; i++)
    LLVMBuildStore(generator->builder, values[i], variables[i]);
}

Scalar holder_coordinate(Generator *generator, const Layout *layout, Holder holder, const Expr *axis) {
  Scalar sum = scalar_constant(0), number = holder == HOLDER_LANE ? generator->lane : generator->warp;
  EACH (digit, layout->digits)
    if (digit->holder == holder && digit->axis == axis)
      sum = scalar_add(
          generator, sum,
          scalar_scaled(generator, scalar_digit(generator, number, digit->step, digit->size), digit->stride));
  return sum;
}

static void evaluate_axis(Frame *frame, const Expr *axis, Scalar *results) {
  Generator *generator = frame->generator;
  const Scalar *shift = table_get(&frame->shifts, axis);
  Scalar thread = holder_coordinate(generator, frame->layout, HOLDER_LANE, axis);
  thread = scalar_add(generator, thread, holder_coordinate(generator, frame->layout, HOLDER_WARP, axis));
  thread = shift ? scalar_add(generator, thread, *shift) : thread;
  for (int r = 0; r < frame->count; r++)
    results[r] = scalar_add(generator, thread,
                            scalar_constant(layout_coordinate(frame->layout, HOLDER_REGISTER, r, axis)));
}

static bool is_in_registers(const Expr *read) {
  return tile_read_by(read) && !tile_read_by(read)->shared;
}

static Transfer transfer_for(Frame *frame, Expr *read) {
  return tile_read_by(read) ? shared_transfer(frame, read) : global_transfer(frame, read, NULL);
}

// float(a narrow integer from memory + a constant), which needs no conversion instruction.
static bool evaluate_loaded_float(Frame *frame, Expr *e, Scalar *results) {
  enum { LARGEST_ADDEND = 1 << 16 };
  Generator *generator = frame->generator;
  Linear form = linear_form(generator->context, e->operands[0]);
  Expr *read = form.terms.count == 1 && form.terms.items[0].coefficient == 1 ? form.terms.items[0].atom : e;
  if (read->op != OP_READ || read->kind != KIND_INTEGER || type_bits(read->tensor->type) > 16 ||
      is_in_registers(read) || generator->kernel->float_type != TYPE_F32 || form.constant > LARGEST_ADDEND ||
      form.constant < -LARGEST_ADDEND)
    return false;
  Transfer transfer = transfer_for(frame, read);
  transfer.gives_floats = true;
  transfer.addend = (int)form.constant;
  load_elements(generator, transfer, results);
  return true;
}

// where(in range, read, nan). A select after the load would hold its predicate, of which a thread has few,
// until the data came.
static bool evaluate_checked_read(Frame *frame, Expr *e, Scalar *results) {
  Context *context = frame->generator->context;
  Expr *read = e->operands[1];
  const Expr *otherwise = e->operands[2];
  if (read->op != OP_READ || read->kind != KIND_FLOAT || tile_read_by(read) || otherwise->op != OP_CONSTANT ||
      !isnan(otherwise->real))
    return false;
  Expr *in_range = read_in_range(context, read->tensor, read->operands);
  Exprs tests = expr_conjuncts(context, simplify(context, frame->generator->kernel->memory->facts, in_range)),
        conjuncts = expr_conjuncts(context, e->operands[0]);
  EACH (test, tests)
    if (exprs_find(conjuncts, *test) < 0)
      return false;
  Transfer transfer = global_transfer(frame, read, e->operands[0]);
  transfer.fills_with_nan = true;
  load_elements(frame->generator, transfer, results);
  return true;
}

// What the constant subscripts of a read add to the number of a register.
static int register_offset(const Tile *tile, const Expr *read) {
  int offset = 0;
  EACH (digit, tile->layout->digits) {
    const Expr *subscript = read->operands[exprs_find(tile->axes, digit->axis)];
    if (subscript->op == OP_CONSTANT)
      offset += (int)subscript->integer / digit->stride % digit->size * digit->step;
  }
  return offset;
}

static void evaluate_read(Frame *frame, Expr *read, Scalar *results) {
  Generator *generator = frame->generator;
  const Tile *tile = tile_read_by(read);
  if (!is_in_registers(read)) {
    load_elements(generator, transfer_for(frame, read), results);
    return;
  }
  int count = 0;
  LLVMValueRef *values = tile_values(generator, tile, &count);
  ENSURE(generator->context, !tile->packed);
  if (tile->holds_bits)
    values = unpack_bits(generator, values, layout_registers(tile->layout));
  values += read == tile->read ? 0 : register_offset(tile, read);
  for (int r = 0; r < frame->count; r++)
    results[r] = scalar_of(
        generator, values[frame->layout ? layout_matching_register(frame->layout, r, tile->layout) : 0]);
}

bool is_for_host(const Generator *generator, const Expr *e) {
  if (e->kind == KIND_FLOAT || e->op == OP_READ || e->op == OP_CAST || e->op == OP_LOOKUP ||
      e->free.count > 1 || (e->free.count && e->free.items[0] != generator->kernel->step) ||
      (e->op == OP_SYMBOL && e->symbol->role == SYMBOL_SCALAR))
    return false;
  for (int i = 0; i < e->count; i++)
    if (!is_for_host(generator, e->operands[i]))
      return false;
  return true;
}

static Scalar host_value(Generator *generator, Expr *e) {
  Scalar value = scalar_of(generator, argument_for(generator, e, (Argument){ARGUMENT_INTEGER, .value = e}));
  int64_t multiple = known_multiple(generator->context, generator->kernel->memory->facts, e);
  value.multiple = multiple & -multiple;
  return scalar_resized(generator, value, exceeds_32_bits(generator, e));
}

static Scalar scalar_argument(Generator *generator, const Expr *e) {
  Emitter *emitter = generator->emitter;
  LLVMValueRef bits = argument_for(generator, e, (Argument){ARGUMENT_SCALAR, .tensor = e->symbol->tensor});
  if (e->kind == KIND_FLOAT)
    return scalar_of(generator, LLVMBuildFPCast(generator->builder,
                                                LLVMBuildBitCast(generator->builder, bits, emitter->f64, ""),
                                                emitter->real, ""));
  return scalar_of(generator, LLVMBuildIntCast2(generator->builder, bits,
                                                register_type(generator, e->symbol->type), true, ""));
}

static Scalar evaluate_leaf(Generator *generator, Expr *e) {
  if (e->op == OP_CONSTANT && e->kind == KIND_INTEGER)
    return scalar_constant(e->integer);
  if (e->op == OP_CONSTANT)
    return scalar_of(generator, e->kind == KIND_FLOAT
                                    ? LLVMConstReal(generator->emitter->real, e->real)
                                    : LLVMConstInt(generator->emitter->i1, e->integer != 0, false));
  if (e->symbol->role == SYMBOL_SCALAR)
    return scalar_argument(generator, e);
  const Scalar *bound = table_get(&generator->bindings, e);
  ENSURE(generator->context, bound);
  return *bound;
}

static void add_term(Frame *frame, int count, Term term, Scalar *results) {
  Generator *generator = frame->generator;
  const Scalar *values = evaluate(frame, term.atom);
  for (int r = 0; r < count; r++)
    results[r] = scalar_add(
        generator, results[r],
        scalar_scaled(generator, scalar_resized(generator, values[r], results[r].wide), term.coefficient));
}

// What is the same for the whole tile is added first, and so only once.
static void evaluate_sum(Frame *frame, int count, Expr *e, Scalar *results) {
  Generator *generator = frame->generator;
  Linear form = linear_form(generator->context, e), host = {0};
  for (int r = 0; r < count; r++)
    results[r] = scalar_resized(generator, scalar_constant(form.constant), needs_64_bits(generator, e));
  EACH (term, form.terms)
    if (is_for_host(generator, term->atom))
      PUSH(generator->context, host.terms, *term);
  if (host.terms.count)
    add_term(frame, count, (Term){1, linear_expr(generator->context, host)}, results);
  for (int varies = 0; varies < 2; varies++)
    EACH (term, form.terms)
      if (!is_for_host(generator, term->atom) && expr_uses_any(term->atom, generator->kernel->axes) == varies)
        add_term(frame, count, *term, results);
}

// n / d = (2n * (ceil(2^63 / d))) >> 64 for n and d below 2^31, and the host knows the multiplier.
static Scalar divide_by_host_value(Generator *generator, Scalar n, Expr *divisor) {
  Context *context = generator->context;
  Emitter *emitter = generator->emitter;
  Expr *most = expr_binary(context, OP_FLOOR_DIVIDE, expr_integer(context, INT64_MAX), divisor);
  LLVMValueRef multiplier = argument_for(generator, most, (Argument){ARGUMENT_INTEGER, .value = most});
  LLVMValueRef doubled =
      numbered_binary(generator, LLVMShl, scalar_value(generator, scalar_resized(generator, n, false)),
                      word_constant(generator, 1));
  void **known = remembered(generator, OP_FLOOR_DIVIDE, doubled, multiplier, NULL);
  if (!*known) {
    LLVMBuilderRef builder = generator->builder;
    LLVMValueRef shift = LLVMConstInt(emitter->i64, 32, false),
                 wide = LLVMBuildZExt(builder, doubled, emitter->i64, "");
    multiplier = LLVMBuildAdd(builder, multiplier, LLVMConstInt(emitter->i64, 1, false), "");
    LLVMValueRef low = LLVMBuildMul(
        builder, wide, LLVMBuildAnd(builder, multiplier, LLVMConstInt(emitter->i64, UINT32_MAX, false), ""),
        "");
    LLVMValueRef high = LLVMBuildMul(builder, wide, LLVMBuildLShr(builder, multiplier, shift, ""), "");
    LLVMValueRef sum = LLVMBuildAdd(builder, high, LLVMBuildLShr(builder, low, shift, ""), "");
    *known = LLVMBuildTrunc(builder, LLVMBuildLShr(builder, sum, shift, ""), emitter->i32, "");
  }
  return scalar_of(generator, *known);
}

static bool evaluate_quick_division(Frame *frame, int count, Expr *e, Scalar *results) {
  Generator *generator = frame->generator;
  Expr *divisor = e->operands[1];
  bool is_shift = divisor->op == OP_CONSTANT && divisor->integer > 0 && divisor->integer < LARGEST_NARROW &&
                  (divisor->integer & (divisor->integer - 1)) == 0;
  if (!is_shift && (divisor->op == OP_CONSTANT || !is_for_host(generator, divisor) ||
                    exceeds_32_bits(generator, divisor) || exceeds_32_bits(generator, e->operands[0]) ||
                    range_in(generator, divisor).low < 0 || range_in(generator, e->operands[0]).low < 0))
    return false;
  const Scalar *values = evaluate(frame, e->operands[0]);
  for (int r = 0; r < count; r++) {
    if (is_shift) {
      results[r] =
          (e->op == OP_MODULO ? scalar_modulo : scalar_divide)(generator, values[r], divisor->integer);
      continue;
    }
    results[r] = divide_by_host_value(generator, values[r], divisor);
    if (e->op == OP_FLOOR_DIVIDE)
      continue;
    Scalar d = *evaluate(frame, divisor);
    Scalar rest = scalar_add(generator, scalar_resized(generator, values[r], false),
                             scalar_scaled(generator, scalar_multiply(generator, results[r], d), -1));
    LLVMValueRef is_zero = range_in(generator, divisor).low > 0
                               ? LLVMConstNull(generator->emitter->i1)
                               : scalar_is_negative(generator, scalar_add(generator, d, scalar_constant(-1)));
    results[r] = scalar_of(generator, numbered_select(generator, is_zero, word_constant(generator, 0),
                                                      scalar_value(generator, rest)));
  }
  return true;
}

// Whether it is neither made of indices and sizes, nor keeps a constant apart.
static bool is_plain_data(const Expr *e) {
  return !e->counts && e->op != OP_ADD && e->op != OP_MULTIPLY && e->op != OP_MIN && e->op != OP_MAX;
}

// As the sign of a difference, which keeps constants apart from what threads compute.
static bool evaluate_order(Frame *frame, int count, Expr *e, Scalar *results) {
  Generator *generator = frame->generator;
  Context *context = generator->context;
  for (int i = 0; i < 2; i++)
    if (range_in(generator, e->operands[i]).low < INT64_MIN / 4 ||
        range_in(generator, e->operands[i]).high > INT64_MAX / 4)
      return false;
  Expr *difference = expr_subtract(context, e->operands[0], e->operands[1]);
  // A loaded word may have any value, so a difference with it would need twice the width.
  if (needs_64_bits(generator, difference) && !exceeds_32_bits(generator, e->operands[0]) &&
      !exceeds_32_bits(generator, e->operands[1]) &&
      (is_plain_data(e->operands[0]) || is_plain_data(e->operands[1])))
    return false;
  const Scalar *values =
      evaluate(frame, expr_subtract(context, difference, expr_integer(context, e->op == OP_LESS_EQUAL)));
  for (int r = 0; r < count; r++)
    results[r] = scalar_of(generator, scalar_is_negative(generator, values[r]));
  return true;
}

static bool evaluate_integer(Frame *frame, int count, Expr *e, Scalar *results) {
  Generator *generator = frame->generator;
  if (e->op == OP_TO_FLOAT)
    return evaluate_loaded_float(frame, e, results) || evaluate_select_by_bits(frame, e, results);
  if (e->op == OP_FLOOR_DIVIDE || e->op == OP_MODULO)
    return evaluate_quick_division(frame, count, e, results);
  if (e->op == OP_LESS || e->op == OP_LESS_EQUAL)
    return evaluate_order(frame, count, e, results);
  if (e->op != OP_ADD && e->op != OP_MULTIPLY)
    return false;
  if (e->op == OP_ADD || e->operands[0]->op == OP_CONSTANT || e->operands[1]->op == OP_CONSTANT) {
    evaluate_sum(frame, count, e, results);
    return true;
  }
  bool wide = needs_64_bits(generator, e);
  const Scalar *a = evaluate(frame, e->operands[0]), *b = evaluate(frame, e->operands[1]);
  for (int r = 0; r < count; r++)
    results[r] = scalar_multiply(generator, scalar_resized(generator, a[r], wide),
                                 scalar_resized(generator, b[r], wide));
  return true;
}

static bool is_exact_product(const Expr *e) {
  int exponent = 0;
  for (int i = 0; i < 2; i++)
    if (e->operands[i]->op == OP_CONSTANT && fabs(frexp(e->operands[i]->real, &exponent)) == 0.5)
      return true;
  return false;
}

// LLVM would flip the sign of a loaded word with an instruction of its own; ptxas folds a negation into its
// reader.
static LLVMValueRef negated_float(Generator *generator, LLVMValueRef x) {
  if (!LLVMIsABitCastInst(x) || LLVMTypeOf(x) != generator->emitter->f32)
    return numbered_float(generator, OP_NEGATE, x, NULL);
  void **known = remembered(generator, OP_NEGATE, x, NULL, NULL);
  if (!*known)
    *known =
        emit_assembly(generator->emitter, "neg.f32 $0, $1;", "=f,f", generator->emitter->f32, &x, 1, false);
  return *known;
}

// A difference is not fused, since x - x must be 0 even where one x was rounded on its way through a maximum.
static bool evaluate_fused(Frame *frame, int count, Expr *e, Scalar *results) {
  Generator *generator = frame->generator;
  int side = e->operands[1]->op == OP_MULTIPLY;
  Expr *product = e->operands[side], *addend = e->operands[1 - side];
  if (product->op != OP_MULTIPLY ||
      (e->op == OP_SUBTRACT && addend->op != OP_CONSTANT && !is_exact_product(product)))
    return false;
  const Scalar *a = evaluate(frame, product->operands[0]), *b = evaluate(frame, product->operands[1]),
               *c = evaluate(frame, addend);
  for (int r = 0; r < count; r++) {
    LLVMValueRef parts[] = {a[r].base, b[r].base, c[r].base}, *negated = &parts[side ? 0 : 2];
    if (e->op == OP_SUBTRACT)
      *negated = negated_float(generator, *negated);
    results[r] = scalar_of(generator, multiply_add(generator, KIND_FLOAT, parts[0], parts[1], parts[2]));
  }
  return true;
}

static LLVMValueRef apply(Generator *generator, Expr *e, LLVMValueRef *operands, Hints hints) {
  if (e->op == OP_SELECT)
    return numbered_select(generator, operands[0], operands[1], operands[2]);
  if (e->op == OP_AND)
    return numbered_binary(generator, LLVMAnd, operands[0], operands[1]);
  if (!is_conversion(e))
    return numbered_operation(generator, e->op, e->operands[0]->kind, operands, e->count, hints);
  void **known = remembered(generator, OP_CAST, operands[0], e, NULL);
  if (!*known)
    *known = e->op == OP_CAST
                 ? emit_cast(generator->emitter, e->type, e->operands[0]->kind, operands[0])
                 : (e->op == OP_BITS ? emit_bits : emit_from_bits)(generator->emitter, e->type, operands[0]);
  return *known;
}

static bool is_moderate(const Expr *e) {
  return e->op == OP_TO_FLOAT || (e->op == OP_READ && e->tensor->is_moderate);
}

static void evaluate_operation(Frame *frame, int count, Expr *e, bool is_exact, Scalar *results) {
  Generator *generator = frame->generator;
  const Scalar *operands[3];
  bool wide = !is_conversion(e) && exceeds_32_bits(generator, e);
  // A random test ends in a branch, above which the assembler would move no load.
  for (int i = 1; e->count > 1 && holds_draw(e->operands[0]) && i < e->count; i++)
    evaluate(frame, e->operands[i]);
  for (int i = 0; i < e->count; i++) {
    operands[i] = evaluate(frame, e->operands[i]);
    wide = wide || exceeds_32_bits(generator, e->operands[i]);
  }
  Hints hints = {.is_exact = is_exact, .coarse = generator->kernel->coarse};
  hints.divides_by_power = e->op == OP_DIVIDE && !type_has_zero(float_type_of(e->operands[1]));
  hints.moderate_divisor = e->op == OP_DIVIDE && is_moderate(e->operands[1]);
  if (e->kind == KIND_INTEGER && (e->op == OP_FLOOR_DIVIDE || e->op == OP_MODULO))
    hints.non_negative =
        range_in(generator, e->operands[0]).low >= 0 && range_in(generator, e->operands[1]).low > 0;
  int64_t multiple =
      e->kind == KIND_INTEGER ? known_multiple(generator->context, generator->kernel->memory->facts, e) : 1;
  for (int r = 0; r < count; r++) {
    LLVMValueRef values[3] = {0};
    for (int i = 0; i < e->count; i++)
      values[i] = e->operands[i]->kind == KIND_INTEGER
                      ? scalar_value(generator, scalar_resized(generator, operands[i][r], wide))
                      : operands[i][r].base;
    results[r] = scalar_of(generator, apply(generator, e, values, hints));
    results[r].multiple = results[r].base ? multiple & -multiple : results[r].multiple;
  }
}

// The forms that take fewer instructions than their operations would. False for any other.
static bool evaluate_float(Frame *frame, int count, Expr *e, Scalar *results) {
  switch (e->op) {
  case OP_ADD:
  case OP_SUBTRACT:
    return evaluate_sum_by_bits(frame, e, results) || evaluate_fused(frame, count, e, results);
  case OP_SELECT:
    return evaluate_checked_read(frame, e, results) || evaluate_select_by_bits(frame, e, results);
  default: return evaluate_exp_below(frame, e, results);
  }
}

static bool evaluate_shortly(Frame *frame, int count, Expr *e, Scalar *results) {
  if (evaluate_draw(frame, e, results) || evaluate_detour(frame, count, e, results) ||
      evaluate_in_words(frame, count, e, results))
    return true;
  return (e->operands[0]->kind == KIND_INTEGER ? evaluate_integer : evaluate_float)(frame, count, e, results);
}

static void evaluate_anew(Frame *frame, int count, Expr *e, Scalar *results) {
  Generator *generator = frame->generator;
  // A sum keeps its constant here, where it can become part of an address.
  bool has_constant =
      e->op == OP_ADD && e->kind == KIND_INTEGER && linear_form(generator->context, e).constant != 0;
  if (e->kind == KIND_INTEGER && e->op != OP_CONSTANT && !has_constant && is_for_host(generator, e))
    results[0] = host_value(generator, e);
  else if (exprs_find(generator->kernel->axes, e) >= 0)
    evaluate_axis(frame, e, results);
  else if (e->op == OP_CONSTANT || e->op == OP_SYMBOL)
    results[0] = evaluate_leaf(generator, e);
  else if (e->op == OP_READ)
    evaluate_read(frame, e, results);
  else if (e->op == OP_LOOKUP)
    evaluate_lookup(frame, count, e, results);
  else if (e->op == OP_AS_WRITTEN && op_info(e->operands[0]->op)->is_approximated)
    evaluate_operation(frame, count, e->operands[0], true, results);
  else if (!evaluate_shortly(frame, count, e, results))
    evaluate_operation(frame, count, e, false, results);
}

Scalar *evaluate(Frame *frame, Expr *e) {
  Generator *generator = frame->generator;
  Scalar *results = NULL;
  for (const Frame *holder = frame; holder && !results; holder = holder->outer)
    results = table_get(&holder->values, e);
  if (results)
    return results;
  results = NEW_ARRAY(generator->context, Scalar, frame->count);
  int count = expr_uses_any(e, generator->kernel->axes) ? frame->count : 1;
  evaluate_anew(frame, count, e, results);
  for (int r = count; r < frame->count; r++)
    results[r] = results[0];
  table_set(generator->context, &frame->values, e, results);
  return results;
}

LLVMValueRef *evaluate_as(Frame *frame, Expr *e, Type type) {
  Generator *generator = frame->generator;
  Context *context = generator->context;
  if (e->kind < type_kind(type))
    e = expr_widen(context, type_kind(type), e);
  else if (e->kind != type_kind(type))
    e = expr_cast(context, type, e);
  if (type == TYPE_U32 && range_in(generator, e).low >= 0 && range_in(generator, e).high <= UINT32_MAX)
    return evaluate_as_unsigned(frame, e);
  if (e->kind == KIND_INTEGER && !type_is_wide(type) && exceeds_32_bits(generator, e))
    e = expr_cast(context, TYPE_I32, e);
  const Scalar *scalars = evaluate(frame, e);
  LLVMValueRef *values = NEW_ARRAY(context, LLVMValueRef, frame->count);
  for (int r = 0; r < frame->count; r++)
    values[r] = e->kind == KIND_INTEGER
                    ? scalar_value(generator, scalar_resized(generator, scalars[r], type_is_wide(type)))
                    : scalars[r].base;
  return values;
}
