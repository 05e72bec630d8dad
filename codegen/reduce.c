// Reductions: within a thread, then across lanes by shuffles, then across warps through shared memory.
// Every thread ends up with the same bits, since each joins the same values in the same shape.
#include "codegen/bit_tiles.h"
#include "codegen/generator.h"

// Independent chains of additions that keep a thread's pipeline full.
#define CHAINS 4
// So few terms go straight into the accumulator; more are added up first, which keeps long sums accurate.
#define FEW_TERMS 8
// From this many warps, it pays for the lanes to share out the reading of their values.
#define MANY_WAYS 16

static Reducer reducer_of(const Statement *s) {
  return s->kind == STATEMENT_JOIN ? s->join.reducer : s->reduce.reducer;
}

// Joins the values of lanes that differ only in the lowest `ways` of a digit.
static void across_lanes(Generator *generator, const Statement *s, Digit digit, int ways,
                         LLVMValueRef *values, int count) {
  for (int bit = digit.step; bit < digit.step * ways; bit *= 2)
    for (int i = 0; i < count; i++)
      values[i] = combine_values(generator, reducer_of(s), type_kind(s->target->tensor.type), values[i],
                                 shuffle(generator, "bfly", values[i], word_constant(generator, bit)));
}

// `lanes` is a digit whose lanes hold the same values.
static void across_warps(const Exchange *exchange, Digit lanes, LLVMValueRef *values, int count) {
  Generator *generator = exchange->generator;
  const Statement *s = exchange->statement;
  int readers = exchange->ways < MANY_WAYS ? 1 : lanes.size;
  while (exchange->ways % readers)
    readers /= 2;
  Scalar first = scalar_digit(generator, generator->lane, lanes.step, readers);
  for (int i = 0; i < count; i++) {
    values[i] = NULL;
    for (int way = 0; way < exchange->ways; way += readers)
      values[i] =
          combine_values(generator, reducer_of(s), type_kind(s->target->tensor.type), values[i],
                         exchanged_value(exchange, scalar_add(generator, first, scalar_constant(way)), i));
  }
  across_lanes(generator, s, lanes, readers, values, count);
}

static void across_threads(Generator *generator, const Statement *s, LLVMValueRef *values, int count) {
  LLVMValueRef is_writer = LLVMConstAllOnes(generator->emitter->i1);
  Digit widest = {.step = 1, .size = 1};
  EACH (digit, s->layout->digits) {
    if (digit->holder != HOLDER_LANE || !combines_along(s, digit->axis))
      continue;
    across_lanes(generator, s, *digit, digit->size, values, count);
    widest = digit->size > widest.size ? *digit : widest;
    Scalar position = scalar_digit(generator, generator->lane, digit->step, digit->size);
    is_writer =
        numbered_binary(generator, LLVMAnd, is_writer,
                        scalar_is_negative(generator, scalar_add(generator, position, scalar_constant(-1))));
  }
  if (!s->scratch)
    return;
  Exchange exchange = exchange_values(generator, s, values, count, is_writer);
  across_warps(&exchange, widest, values, count);
}

// What the first operand of a product or a square of floats is multiplied by; else NULL.
static Expr *second_factor(Expr *e) {
  if (e->kind != KIND_FLOAT)
    return NULL;
  if (e->op == OP_POWER && e->operands[1]->op == OP_CONSTANT && e->operands[1]->real == 2)
    return e->operands[0];
  return e->op == OP_MULTIPLY ? e->operands[1] : NULL;
}

// The test of a sum's term that is 0 unless it passes, where one value meets several tests or is looked up;
// else NULL.
static Expr *test_of_term(const Statement *s) {
  Expr *term = s->reduce.term;
  if (s->reduce.reducer != REDUCE_SUM || type_bits(s->target->tensor.type) != 32)
    return NULL;
  if (term->op == OP_TO_INTEGER)
    return term->operands[0];
  bool is_tested = term->op == OP_SELECT && is_float_constant(term->operands[2], 0);
  bool is_looked_up = is_tested && tile_read_by(term->operands[1]) &&
                      tile_read_by(term->operands[1])->read != term->operands[1];
  return is_tested && (is_looked_up || term->operands[1]->free.count < term->free.count) ? term->operands[0]
                                                                                         : NULL;
}

// One instruction, where a select and an addition are two.
static LLVMValueRef add_if(Generator *generator, LLVMValueRef test, LLVMValueRef sum, LLVMValueRef term) {
  LLVMTypeRef type = LLVMTypeOf(term);
  sum = sum ? sum : LLVMConstNull(type);
  inline_ptx(generator,
             type == generator->emitter->i32 ? "@$1 add.s32 $0, $0, $2;" : "@$1 add.f32 $0, $0, $2;", type,
             &sum, 1, true, (LLVMValueRef[]){test, term}, 2, false);
  return sum;
}

// `results` holds what each chain starts from, or NULL.
static void within_thread(Generator *generator, const Statement *s, LLVMValueRef *results, int count) {
  Context *context = generator->context;
  Frame frame = frame_for(generator, s->layout);
  Type type = s->target->tensor.type;
  Expr *factor = s->reduce.reducer == REDUCE_SUM ? second_factor(s->reduce.term) : NULL;
  Expr *test = test_of_term(s), *term = factor ? s->reduce.term->operands[0] : s->reduce.term;
  if (test)
    term = term->op == OP_SELECT ? term->operands[1] : expr_integer(context, 1);
  LLVMValueRef *terms = evaluate_as(&frame, term, type);
  LLVMValueRef *tests = test ? evaluate_as(&frame, test, TYPE_BOOL) : NULL;
  LLVMValueRef *factors = factor ? evaluate_as(&frame, factor, type) : NULL;
  int chains = frame.count / count > FEW_TERMS ? (int)ceil_divide(CHAINS, count) : 1,
      *taken = NEW_ARRAY(context, int, count);
  LLVMValueRef *sums = NEW_ARRAY(context, LLVMValueRef, count * chains);
  for (int i = 0; i < count; i++)
    sums[i] = results[i];
  for (int r = 0; r < frame.count; r++) {
    int i = layout_matching_register(s->layout, r, s->target->layout);
    LLVMValueRef *sum = &sums[i + count * (taken[i]++ % chains)];
    *sum = factor ? multiply_add(generator, KIND_FLOAT, terms[r], factors[r], *sum)
           : test ? add_if(generator, tests[r], *sum, terms[r])
                  : combine_values(generator, s->reduce.reducer, type_kind(type), *sum, terms[r]);
  }
  for (int i = 0; i < count * chains; i++)
    results[i % count] = combine_values(generator, s->reduce.reducer, type_kind(type),
                                        i < count ? NULL : results[i % count], sums[i]);
}

// All the lanes of a warp hold a share of a control tile's terms, or a copy of one.
static bool reduce_in_one_step(Generator *generator, const Statement *s, LLVMValueRef *value) {
  if (!s->target->is_control || s->target->tensor.type != TYPE_I32 ||
      (s->reduce.reducer != REDUCE_MAX && s->reduce.reducer != REDUCE_MIN))
    return false;
  LLVMValueRef own = *value;
  inline_ptx(generator,
             s->reduce.reducer == REDUCE_MAX ? "redux.sync.max.s32 $0, $1, -1;"
                                             : "redux.sync.min.s32 $0, $1, -1;",
             generator->emitter->i32, value, 1, false, &own, 1, true);
  return true;
}

void generate_reduce(Generator *generator, const Statement *s) {
  int count = layout_registers(s->target->layout);
  LLVMValueRef *before = s->reduce.accumulates ? tile_values(generator, s->target, &count) : NULL;
  LLVMValueRef *results = NEW_ARRAY(generator->context, LLVMValueRef, count);
  // A maximum may take its old value in any number of times.
  bool continues = before && (s->reduce.reducer >= REDUCE_MAX ||
                              (s->reduce.deferred && layout_registers(s->layout) / count <= FEW_TERMS));
  for (int i = 0; continues && i < count; i++)
    results[i] = before[i];
  if (!reduce_bits(generator, s, results, count))
    within_thread(generator, s, results, count);
  if (!s->reduce.deferred && !reduce_in_one_step(generator, s, results))
    across_threads(generator, s, results, count);
  for (int i = 0; before && !continues && i < count; i++)
    results[i] = combine_values(generator, s->reduce.reducer, type_kind(s->target->tensor.type), before[i],
                                results[i]);
  set_tile(generator, s->target, results);
}

void generate_join(Generator *generator, const Statement *s) {
  int count = 0;
  LLVMValueRef *values = tile_values(generator, s->target, &count);
  across_threads(generator, s, values, count);
  set_tile(generator, s->target, values);
}
