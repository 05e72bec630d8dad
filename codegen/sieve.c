// Streams terms past a bar. Each row has a list of candidates in shared memory, and a bar that as many of
// them reach as there are ranks. A term costs one comparison unless it beats the bar; then it joins the list.
// A full list is pruned: a search over the keys' digits raises the bar, and what falls below it is dropped.
//
// The order of a list depends on timing, but keys are distinct, so the ranks do not.
#include "codegen/keys.h"

#include <math.h>

// The terms of a row whose fates one word holds.
#define MARKED_TERMS 32

enum { COUNT_FIELD = 0, HAS_BAR_FIELD = 4, BAR_FIELD = 8 };

typedef struct {
  Generator *generator;
  LLVMBuilderRef builder;
  const Statement *statement;
  Keys keys;
  const Tile *tile;
  int capacity, rows;
  int team;      // warps that deal with one row
  Scalar member; // a thread's number among theirs
} Sieve;

static Sieve sieve_for(Generator *generator, const Statement *s) {
  int team = sieve_team(generator->kernel, s);
  return (Sieve){generator,
                 generator->builder,
                 s,
                 keys_for(generator, s),
                 s->kind == STATEMENT_SIEVE ? s->target : s->select.candidates,
                 s->select.capacity,
                 selection_rows(s),
                 team,
                 team > 1 ? thread_number(generator) : generator->lane};
}

static LLVMValueRef word(const Sieve *sieve, int64_t value) {
  return word_constant(sieve->generator, value);
}

static LLVMValueRef compare(const Sieve *sieve, LLVMValueRef a, LLVMIntPredicate relation, LLVMValueRef b) {
  return LLVMBuildICmp(sieve->builder, relation, a, b, "");
}

static LLVMValueRef choose(const Sieve *sieve, LLVMValueRef test, LLVMValueRef a, LLVMValueRef b) {
  return LLVMBuildSelect(sieve->builder, test, a, b, "");
}

static Scalar address_in(const Sieve *sieve, int64_t start, Scalar number, int64_t bytes) {
  Generator *generator = sieve->generator;
  return scalar_add(generator,
                    scalar_add(generator, stage_address(generator, sieve->tile), scalar_constant(start)),
                    scalar_scaled(generator, number, bytes));
}

static Scalar slot_address(const Sieve *sieve, Scalar row, Scalar slot) {
  Generator *generator = sieve->generator;
  return address_in(sieve, 0, scalar_add(generator, scalar_scaled(generator, row, sieve->capacity), slot),
                    sieve->keys.bytes);
}

static Scalar header_address(const Sieve *sieve, Scalar row, int field) {
  return address_in(sieve, (int64_t)sieve->rows * sieve->capacity * sieve->keys.bytes + field, row,
                    HEADER_BYTES);
}

// Takes so many slots of a row's list, and returns the first. The count may pass the capacity.
static LLVMValueRef claim_slots(const Sieve *sieve, Scalar row, LLVMValueRef count) {
  Generator *generator = sieve->generator;
  LLVMValueRef first = word(sieve, 0),
               operands[] = {scalar_value(generator, header_address(sieve, row, COUNT_FIELD)), count,
                             compare(sieve, count, LLVMIntNE, word(sieve, 0))};
  inline_ptx(generator, "@$3 atom.shared.add.u32 $0, [$1], $2;", NULL, &first, 1, true, operands, 3, true);
  return first;
}

static void meet_team(const Sieve *sieve) {
  if (sieve->team > 1)
    barrier_among_warps(sieve->generator);
  else
    barrier_among_lanes(sieve->generator);
}

// `operation` is "add" or "max". Warps use two mailboxes in turn, so that one barrier will do.
static LLVMValueRef reduce_in_team(const Sieve *sieve, const char *operation, LLVMValueRef value) {
  Generator *generator = sieve->generator;
  value = reduce_in_warp(generator, operation, value);
  if (sieve->team == 1)
    return value;
  LLVMValueRef variable = table_get(&generator->rounds, sieve->tile),
               turn = variable_value(generator, variable);
  LLVMBuildStore(sieve->builder, LLVMBuildXor(sieve->builder, turn, word(sieve, MAILBOX_BYTES), ""),
                 variable);
  Scalar mailbox = scalar_add(generator, header_address(sieve, scalar_constant(sieve->rows), 0),
                              scalar_of(generator, turn));
  store_shared(generator, scalar_add(generator, mailbox, scalar_scaled(generator, generator->warp, 4)), value,
               is_first_lane(generator));
  barrier_among_warps(generator);
  Scalar other = scalar_scaled(generator, scalar_modulo(generator, generator->lane, sieve->team), 4);
  value = load_shared(generator, scalar_add(generator, mailbox, other), generator->emitter->i32);
  LLVMValueRef is_new =
      scalar_is_negative(generator, scalar_add(generator, generator->lane, scalar_constant(-sieve->team)));
  return reduce_in_warp(generator, operation, choose(sieve, is_new, value, word(sieve, 0)));
}

// The first `count` candidates of a row, so many to each thread of the team; no key beyond them.
static LLVMValueRef *load_candidates(const Sieve *sieve, Scalar row, LLVMValueRef count, Scalar member,
                                     int threads, int each) {
  Generator *generator = sieve->generator;
  LLVMValueRef *held = NEW_ARRAY(generator->context, LLVMValueRef, each);
  for (int k = 0; k < each; k++) {
    Scalar slot = scalar_add(generator, member, scalar_constant((int64_t)k * threads));
    held[k] = load_key(&sieve->keys, slot_address(sieve, row, slot),
                       compare(sieve, scalar_value(generator, slot), LLVMIntSLT, count));
  }
  return held;
}

static LLVMValueRef count_candidates(const Sieve *sieve, Scalar row) {
  Generator *generator = sieve->generator;
  LLVMValueRef claimed =
      load_shared(generator, header_address(sieve, row, COUNT_FIELD), generator->emitter->i32);
  return emit_overloaded(generator->emitter, "umin", (LLVMValueRef[]){claimed, word(sieve, sieve->capacity)},
                         2);
}

typedef struct {
  const LLVMValueRef *keys;
  int count;
} Held;

static LLVMValueRef reaches(const Sieve *sieve, LLVMValueRef key, LLVMValueRef bar) {
  return compare(sieve, key, LLVMIntUGE, bar);
}

static LLVMValueRef count_reaching(const Sieve *sieve, Held held, LLVMValueRef bar) {
  LLVMValueRef count = word(sieve, 0);
  for (int k = 0; k < held.count; k++)
    count = LLVMBuildAdd(
        sieve->builder, count,
        LLVMBuildZExt(sieve->builder, reaches(sieve, held.keys[k], bar), LLVMTypeOf(count), ""), "");
  return count;
}

// A key that none of the team's exceeds, or with `is_low`, one that none is below, judged by their top words.
static LLVMValueRef key_bound(const Sieve *sieve, Held held, bool is_low) {
  LLVMBuilderRef builder = sieve->builder;
  const Keys *keys = &sieve->keys;
  int below = keys->bits.order + keys->bits.position - 32;
  LLVMValueRef most = word(sieve, 0);
  for (int k = 0; k < held.count; k++) {
    LLVMValueRef top = key_word(keys, held.keys[k], below / 32);
    if (is_low)
      top = choose(sieve, key_exceeds(keys, held.keys[k], no_key(keys)), LLVMBuildNot(builder, top, ""),
                   word(sieve, 0));
    most = emit_overloaded(sieve->generator->emitter, "umax", (LLVMValueRef[]){most, top}, 2);
  }
  LLVMValueRef inverse = LLVMBuildNot(builder, reduce_in_team(sieve, "max", most), "");
  inverse = LLVMBuildShl(builder, LLVMBuildZExt(builder, inverse, keys->type, ""),
                         LLVMConstInt(keys->type, (uint64_t)below, false), "");
  // No bar is 0, which the empty slots would reach.
  return is_low ? LLVMBuildOr(builder, inverse, LLVMConstInt(keys->type, 2, false), "")
                : LLVMBuildNot(builder, inverse, "");
}

// A bar that at least `wanted` and at most `most` of the `count` candidates reach, by halving the keys'
// range.
static LLVMValueRef find_bar(const Sieve *sieve, Held held, LLVMValueRef count, LLVMValueRef wanted,
                             LLVMValueRef most) {
  Generator *generator = sieve->generator;
  LLVMBuilderRef builder = sieve->builder;
  LLVMValueRef one = LLVMConstInt(sieve->keys.type, 1, false);
  LLVMValueRef low = new_variable(generator, sieve->keys.type, key_bound(sieve, held, true)),
               high = new_variable(generator, sieve->keys.type, key_bound(sieve, held, false)),
               left = new_variable(generator, LLVMTypeOf(count), count);
  Loop loop = begin_while(generator);
  loop_while(generator, &loop, compare(sieve, variable_value(generator, left), LLVMIntUGT, most));
  LLVMValueRef from = variable_value(generator, low), to = variable_value(generator, high);
  LLVMValueRef middle =
      key_minus(&sieve->keys, to, LLVMBuildLShr(builder, key_minus(&sieve->keys, to, from), one, ""));
  LLVMValueRef found = reduce_in_team(sieve, "add", count_reaching(sieve, held, middle));
  LLVMValueRef is_enough = compare(sieve, found, LLVMIntUGE, wanted);
  LLVMBuildStore(builder, choose(sieve, is_enough, middle, from), low);
  LLVMBuildStore(builder, choose(sieve, is_enough, to, key_minus(&sieve->keys, middle, one)), high);
  LLVMBuildStore(builder, choose(sieve, is_enough, found, variable_value(generator, left)), left);
  end_while(generator, loop);
  return variable_value(generator, low);
}

static LLVMValueRef is_leader(const Sieve *sieve) {
  return scalar_is_negative(sieve->generator,
                            scalar_add(sieve->generator, sieve->member, scalar_constant(-1)));
}

static LLVMValueRef ranks_wanted(const Sieve *sieve) {
  Generator *generator = sieve->generator;
  return scalar_value(
      generator,
      scalar_resized(generator, evaluate_uniform(generator, sieve->statement->select.wanted), false));
}

// Leaves at most `most` of a row's `count` candidates, which must be more.
static void prune(const Sieve *sieve, Scalar row, LLVMValueRef count, LLVMValueRef most) {
  Generator *generator = sieve->generator;
  int threads = sieve->team * WARP_SIZE, each = (int)ceil_divide(sieve->capacity, threads);
  Held held = {load_candidates(sieve, row, count, sieve->member, threads, each), each};
  LLVMValueRef bar = find_bar(sieve, held, count, ranks_wanted(sieve), most);
  if (sieve->team == 1)
    barrier_among_lanes(generator);
  // The lowest bit of a key is a sign, which a bar must not seem to have.
  LLVMValueRef plain =
      LLVMBuildAnd(sieve->builder, bar, LLVMConstInt(sieve->keys.type, (uint64_t)-2, true), "");
  store_shared(generator, header_address(sieve, row, COUNT_FIELD), word(sieve, 0), is_leader(sieve));
  store_shared(generator, header_address(sieve, row, HAS_BAR_FIELD), word(sieve, 1), is_leader(sieve));
  store_shared(generator, header_address(sieve, row, BAR_FIELD), key_order(&sieve->keys, plain),
               is_leader(sieve));
  meet_team(sieve);
  LLVMValueRef slot = claim_slots(sieve, row, count_reaching(sieve, held, bar));
  for (int k = 0; k < each; k++) {
    LLVMValueRef stays = reaches(sieve, held.keys[k], bar);
    store_key(&sieve->keys, slot_address(sieve, row, scalar_of(generator, slot)), held.keys[k], stays);
    slot = LLVMBuildAdd(sieve->builder, slot, LLVMBuildZExt(sieve->builder, stays, LLVMTypeOf(slot), ""), "");
  }
  meet_team(sieve);
}

// Rows are numbered by the digits of the registers, then of the lanes, then of the warps. This gives the
// number of the row in a thread's first register.
static Scalar first_row(const Sieve *sieve) {
  Generator *generator = sieve->generator;
  const Statement *s = sieve->statement;
  Scalar row = scalar_constant(0);
  int below = layout_registers(s->layout) / combined_ways(s, HOLDER_REGISTER);
  for (Holder holder = HOLDER_LANE; holder <= HOLDER_WARP; holder++)
    EACH (digit, s->layout->digits)
      if (digit->holder == holder && digit->axis != s->select.along) {
        Scalar number = holder == HOLDER_LANE ? generator->lane : generator->warp;
        row = scalar_add(
            generator, row,
            scalar_scaled(generator, scalar_digit(generator, number, digit->step, digit->size), below));
        below *= digit->size;
      }
  return row;
}

// Its coordinates along the statement's axes.
static Scalar *row_point(const Sieve *sieve, Scalar row) {
  Generator *generator = sieve->generator;
  const Statement *s = sieve->statement;
  Scalar *point = NEW_ARRAY(generator->context, Scalar, s->select.axes.count + 1);
  for (int k = 0; k < s->select.axes.count; k++)
    point[k] = scalar_constant(0);
  int below = 1;
  row.limit = row.base ? sieve->rows : row.limit;
  for (Holder holder = HOLDER_REGISTER; holder <= HOLDER_WARP; holder++)
    EACH (digit, s->layout->digits)
      if (digit->holder == holder && digit->axis != s->select.along) {
        Scalar *coordinate = &point[exprs_find(s->select.axes, digit->axis)];
        *coordinate = scalar_add(
            generator, *coordinate,
            scalar_scaled(generator, scalar_digit(generator, row, below, digit->size), digit->stride));
        below *= digit->size;
      }
  return point;
}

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

static void clear_header(const Sieve *sieve, Scalar row, LLVMValueRef predicate) {
  for (int field = 0; field < HEADER_BYTES; field += 4)
    store_shared(sieve->generator, header_address(sieve, row, field), word(sieve, 0), predicate);
}

void clear_candidates(Generator *generator, Block statements) {
  EACH (s, statements) {
    if ((*s)->kind != STATEMENT_SORT || !(*s)->select.candidates)
      continue;
    forget_values(generator);
    Sieve sieve = sieve_for(generator, *s);
    table_set(generator->context, &generator->rounds, sieve.tile,
              new_variable(generator, generator->emitter->i32, word(&sieve, 0)));
    Loop loop =
        begin_loop(generator, scalar_value(generator, thread_number(generator)), word(&sieve, sieve.rows));
    clear_header(&sieve, scalar_of(generator, loop.counter), NULL);
    end_loop(generator, loop, word(&sieve, (int64_t)generator->warps * WARP_SIZE));
    barrier_among_warps(generator);
  }
}

// A warp sorts up to so many keys for each lane alone, which needs no barrier. Spare warps do as the first
// do.
static Network network_of_row(const Sieve *sieve, Scalar row, int length) {
  enum { KEYS_OF_A_LANE = 4 };
  Generator *generator = sieve->generator;
  int threads = (int)smaller(larger(length / KEYS_OF_A_LANE, WARP_SIZE), (int64_t)sieve->team * WARP_SIZE);
  Network network = {&sieve->keys, length / threads,
                     .thread = scalar_modulo(generator, sieve->member, threads), .threads = threads,
                     .scratch = slot_address(sieve, row, scalar_constant(0))};
  for (int bit = 1; bit < threads; bit *= 2)
    PUSH(generator->context, network.bits, bit);
  return network;
}

// Leaves the row's list empty, for the next tile.
static void sort_row(const Sieve *sieve, Scalar row) {
  Generator *generator = sieve->generator;
  const Statement *s = sieve->statement;
  int ranks = count_ranks(s), length = (int)larger(padded_to_power(ranks), WARP_SIZE);
  if (length < sieve->capacity) {
    LLVMValueRef count = count_candidates(sieve, row);
    LLVMBasicBlockRef after = begin_if(generator, compare(sieve, count, LLVMIntUGT, word(sieve, length)));
    prune(sieve, row, count, word(sieve, length));
    end_if(generator, after);
  }
  Network network = network_of_row(sieve, row, length);
  LLVMValueRef *held = load_candidates(sieve, row, count_candidates(sieve, row), network.thread,
                                       network.threads, network.count);
  meet_team(sieve);
  clear_header(sieve, row, is_leader(sieve));
  sort_keys(&network, held, ranks);
  write_ranks(
      &network, s, held, row_point(sieve, row),
      scalar_is_negative(generator, scalar_add(generator, sieve->member, scalar_constant(-network.threads))));
}

void sort_candidates(Generator *generator, const Statement *s) {
  Sieve sieve = sieve_for(generator, s);
  int rows = sieve.team > 1 ? sieve.rows : sieve.rows / generator->warps;
  // Such a warp's first lane holds the first of its rows.
  LLVMValueRef first =
      sieve.team > 1 ? word(&sieve, 0)
                     : shuffle(generator, "idx", scalar_value(generator, first_row(&sieve)), word(&sieve, 0));
  meet_team(&sieve);
  Loop loop = begin_loop(generator, first, LLVMBuildAdd(sieve.builder, first, word(&sieve, rows), ""));
  sort_row(&sieve, scalar_of(generator, loop.counter));
  end_loop(generator, loop, NULL);
}
