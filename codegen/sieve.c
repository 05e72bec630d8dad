// Streams terms past their row's bar (candidates.h). A term costs one comparison unless it beats the bar;
// then it joins the candidates. Those that find no room wait until the list is pruned, and are compared
// again.
#include "codegen/candidates.h"

#include <math.h>

// The terms of a row whose fates one word holds.
#define MARKED_TERMS 32

// Some of a thread's terms of one row, with a bit for each that has yet to join the candidates.
typedef struct {
  Scalar row;
  int first, count;      // among the thread's terms of that row
  LLVMValueRef *orders;  // so many
  LLVMValueRef position; // of the row's first term in this thread
  LLVMValueRef marks;    // a variable
} Batch;
typedef VECTOR(Batch) Batches;

// Equals lose to candidates of earlier steps, but not always to those of this one.
static LLVMValueRef beats(const Sieve *sieve, LLVMValueRef order, LLVMValueRef bar, bool may_tie) {
  return sieve->keys.bits.is_float
             ? LLVMBuildFCmp(sieve->builder, may_tie ? LLVMRealUGE : LLVMRealUGT, order, bar, "")
             : compare(sieve, order, may_tie ? LLVMIntSGE : LLVMIntSGT, bar);
}

static LLVMValueRef marks_of(const Sieve *sieve, const LLVMValueRef *tests, int count) {
  LLVMValueRef marks = word(sieve, 0);
  for (int k = 0; k < count; k++)
    if (LLVMIsAConstantInt(tests[k]))
      marks = LLVMBuildOr(sieve->builder, marks, word(sieve, LLVMIsNull(tests[k]) ? 0 : (int64_t)1 << k), "");
    else
      inline_ptx(sieve->generator, "@$1 or.b32 $0, $0, $2;", NULL, &marks, 1, true,
                 (LLVMValueRef[]){tests[k], word(sieve, (int64_t)1 << k)}, 2, false);
  return marks;
}

// `counts` says which terms pass the condition, or is NULL where the marks do so already.
static LLVMValueRef mark_winners(const Sieve *sieve, const Batch *batch, const LLVMValueRef *counts) {
  Generator *generator = sieve->generator;
  LLVMValueRef has_bar =
      load_shared(generator, header_address(sieve, batch->row, HAS_BAR_FIELD), generator->emitter->i32);
  LLVMValueRef is_open = compare(sieve, has_bar, LLVMIntEQ, word(sieve, 0)), tests[MARKED_TERMS];
  LLVMValueRef bar =
      load_shared(generator, header_address(sieve, batch->row, BAR_FIELD), LLVMTypeOf(batch->orders[0]));
  if (sieve->keys.bits.is_float)
    bar = choose(sieve, is_open, LLVMConstReal(LLVMTypeOf(bar), NAN), bar);
  for (int k = 0; k < batch->count; k++) {
    tests[k] = beats(sieve, batch->orders[k], bar, !counts);
    tests[k] = sieve->keys.bits.is_float ? tests[k] : LLVMBuildOr(sieve->builder, tests[k], is_open, "");
    tests[k] = counts ? numbered_binary(generator, LLVMAnd, tests[k], counts[k]) : tests[k];
  }
  return marks_of(sieve, tests, batch->count);
}

static Batches mark_terms(const Sieve *sieve) {
  Generator *generator = sieve->generator;
  const Statement *s = sieve->statement;
  Frame frame = frame_for(generator, s->layout);
  const LLVMValueRef *orders = evaluate_as(&frame, s->select.order, sieve->keys.order_type),
                     *positions = evaluate_as(&frame, s->select.position, sieve->keys.position_type),
                     *conditions = evaluate_as(&frame, s->select.condition, TYPE_BOOL);
  LLVMValueRef is_first = is_first_holder(generator, s->layout), counts[MARKED_TERMS];
  int terms = combined_ways(s, HOLDER_REGISTER);
  Batches batches = {0};
  for (int row = 0; row < frame.count / terms; row++)
    for (int first = 0; first < terms; first += MARKED_TERMS) {
      int count = (int)smaller(terms - first, MARKED_TERMS);
      Batch batch = {scalar_add(generator, first_row(sieve), scalar_constant(row)),
                     first,
                     count,
                     NEW_ARRAY(generator->context, LLVMValueRef, count),
                     positions[row_register(s, row, 0)],
                     NULL};
      for (int k = 0; k < count; k++) {
        batch.orders[k] = orders[row_register(s, row, first + k)];
        counts[k] = conditions[row_register(s, row, first + k)];
      }
      batch.marks =
          new_variable(generator, generator->emitter->i32,
                       choose(sieve, is_first, mark_winners(sieve, &batch, counts), word(sieve, 0)));
      PUSH(generator->context, batches, batch);
    }
  return batches;
}

// Registers cannot be indexed, so a tree of choices finds it.
static LLVMValueRef order_at(const Sieve *sieve, const LLVMValueRef *orders, int count, LLVMValueRef number) {
  if (count == 1)
    return orders[0];
  int half = padded_to_power(count) / 2;
  LLVMValueRef bit = numbered_binary(sieve->generator, LLVMAnd, number, word(sieve, half));
  return choose(sieve, compare(sieve, bit, LLVMIntNE, word(sieve, 0)),
                order_at(sieve, orders + half, count - half, number), order_at(sieve, orders, half, number));
}

static LLVMValueRef position_at(const Sieve *sieve, const Batch *batch, LLVMValueRef number) {
  Generator *generator = sieve->generator;
  const Statement *s = sieve->statement;
  Scalar term = {number, batch->first, 1, MARKED_TERMS, false},
         position = scalar_of(generator, batch->position);
  int below = 1;
  EACH (digit, s->layout->digits)
    if (digit->holder == HOLDER_REGISTER && digit->axis == s->select.along) {
      position = scalar_add(
          generator, position,
          scalar_scaled(generator, scalar_digit(generator, term, below, digit->size), digit->stride));
      below *= digit->size;
    }
  return scalar_value(generator, position);
}

// Moves marked terms to the list while it has room.
static void append(const Sieve *sieve, const Batch *batch, LLVMValueRef first_slot) {
  Generator *generator = sieve->generator;
  LLVMBuilderRef builder = sieve->builder;
  LLVMValueRef next = new_variable(generator, generator->emitter->i32, first_slot), number = NULL;
  Loop loop = begin_while(generator);
  LLVMValueRef marks = variable_value(generator, batch->marks), slot = variable_value(generator, next);
  loop_while(generator, &loop,
             LLVMBuildAnd(builder, compare(sieve, marks, LLVMIntNE, word(sieve, 0)),
                          compare(sieve, slot, LLVMIntULT, word(sieve, sieve->capacity)), ""));
  inline_ptx(generator, "bfind.u32 $0, $1;", generator->emitter->i32, &number, 1, false, &marks, 1, false);
  LLVMValueRef key = make_key(&sieve->keys, order_at(sieve, batch->orders, batch->count, number),
                              position_at(sieve, batch, number));
  store_key(&sieve->keys, slot_address(sieve, batch->row, scalar_of(generator, slot)), key, NULL);
  LLVMBuildStore(builder, LLVMBuildXor(builder, marks, LLVMBuildShl(builder, word(sieve, 1), number, ""), ""),
                 batch->marks);
  LLVMBuildStore(builder, LLVMBuildAdd(builder, slot, word(sieve, 1), ""), next);
  end_while(generator, loop);
}

// All claims go first, so that they are waited for once.
static void append_all(const Sieve *sieve, Batches batches) {
  Generator *generator = sieve->generator;
  LLVMValueRef *slots = NEW_ARRAY(generator->context, LLVMValueRef, batches.count);
  for (int k = 0; k < batches.count; k++) {
    LLVMValueRef marks = variable_value(generator, batches.items[k].marks);
    slots[k] =
        claim_slots(sieve, batches.items[k].row, emit_overloaded(generator->emitter, "ctpop", &marks, 1));
  }
  for (int k = 0; k < batches.count; k++)
    append(sieve, &batches.items[k], slots[k]);
}

// One more than the last of the team's rows below `end` that still has marked terms; or 0.
static LLVMValueRef last_full_row(const Sieve *sieve, Batches batches, LLVMValueRef end) {
  Generator *generator = sieve->generator;
  LLVMValueRef last = word(sieve, 0);
  EACH (batch, batches) {
    LLVMValueRef row = scalar_value(generator, batch->row);
    LLVMValueRef waits = LLVMBuildAnd(
        sieve->builder, compare(sieve, variable_value(generator, batch->marks), LLVMIntNE, word(sieve, 0)),
        compare(sieve, row, LLVMIntULT, end), "");
    last = choose(sieve, waits, LLVMBuildAdd(sieve->builder, row, word(sieve, 1), ""), last);
  }
  return reduce_in_team(sieve, "max", last);
}

// A little slack ends the search for a bar sooner.
static void prune_full_rows(const Sieve *sieve, Batches batches, LLVMValueRef last) {
  Generator *generator = sieve->generator;
  LLVMBuilderRef builder = sieve->builder;
  LLVMValueRef next = new_variable(generator, generator->emitter->i32, last);
  if (sieve->team == 1)
    barrier_among_lanes(generator);
  Loop loop = begin_while(generator);
  last = variable_value(generator, next);
  loop_while(generator, &loop, compare(sieve, last, LLVMIntNE, word(sieve, 0)));
  LLVMValueRef row = LLVMBuildSub(builder, last, word(sieve, 1), ""), wanted = ranks_wanted(sieve);
  LLVMValueRef slack =
      LLVMBuildAdd(builder, LLVMBuildLShr(builder, wanted, word(sieve, 2), ""), word(sieve, 2), "");
  prune(sieve, scalar_of(generator, row), word(sieve, sieve->capacity),
        LLVMBuildAdd(builder, wanted, slack, ""));
  LLVMBuildStore(builder, last_full_row(sieve, batches, row), next);
  end_while(generator, loop);
}

void generate_sieve(Generator *generator, const Statement *s) {
  Sieve sieve = sieve_for(generator, s);
  Batches batches = mark_terms(&sieve);
  Loop loop = begin_while(generator);
  append_all(&sieve, batches);
  LLVMValueRef last = last_full_row(&sieve, batches, word(&sieve, sieve.rows));
  loop_while(generator, &loop, compare(&sieve, last, LLVMIntNE, word(&sieve, 0)));
  prune_full_rows(&sieve, batches, last);
  EACH (batch, batches)
    LLVMBuildStore(sieve.builder,
                   LLVMBuildAnd(sieve.builder, variable_value(generator, batch->marks),
                                mark_winners(&sieve, batch, NULL), ""),
                   batch->marks);
  end_while(generator, loop);
}
