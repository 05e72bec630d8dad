#include "codegen/candidates.h"

Sieve sieve_for(Generator *generator, const Statement *s) {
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

static Scalar address_in(const Sieve *sieve, int64_t start, Scalar number, int64_t bytes) {
  Generator *generator = sieve->generator;
  return scalar_add(generator,
                    scalar_add(generator, stage_address(generator, sieve->tile), scalar_constant(start)),
                    scalar_scaled(generator, number, bytes));
}

Scalar slot_address(const Sieve *sieve, Scalar row, Scalar slot) {
  Generator *generator = sieve->generator;
  return address_in(sieve, 0, scalar_add(generator, scalar_scaled(generator, row, sieve->capacity), slot),
                    sieve->keys.bytes);
}

Scalar header_address(const Sieve *sieve, Scalar row, int field) {
  return address_in(sieve, (int64_t)sieve->rows * sieve->capacity * sieve->keys.bytes + field, row,
                    HEADER_BYTES);
}

LLVMValueRef claim_slots(const Sieve *sieve, Scalar row, LLVMValueRef count) {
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

LLVMValueRef reduce_in_team(const Sieve *sieve, const char *operation, LLVMValueRef value) {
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

LLVMValueRef ranks_wanted(const Sieve *sieve) {
  Generator *generator = sieve->generator;
  return scalar_value(
      generator,
      scalar_resized(generator, evaluate_uniform(generator, sieve->statement->select.wanted), false));
}

void prune(const Sieve *sieve, Scalar row, LLVMValueRef count, LLVMValueRef most) {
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

Scalar first_row(const Sieve *sieve) {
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
