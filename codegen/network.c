// Sorts keys by a bitonic network: in registers, then across lanes by shuffles, then across warps through
// shared memory. Key number e is register e % count of the thread whose bits spell e / count.
//
// A round merges sorted runs in pairs. Its first stage compares each key with its mirror image in the other
// run, and the later ones with the key half as far away as before; the larger always goes to the lower
// number. Once a run holds all the ranks that are wanted, the losing half of a mirror stage is dropped.
#include "codegen/candidates.h"

static int thread_mask(const Network *network, int key_bits) {
  int mask = 0;
  for (int bit = 0; bit < network->bits.count; bit++)
    mask |= key_bits / network->count >> bit & 1 ? network->bits.items[bit] : 0;
  return mask;
}

static LLVMValueRef thread_has(const Network *network, int mask) {
  Generator *generator = network->keys->generator;
  LLVMValueRef bits = numbered_binary(generator, LLVMAnd, scalar_value(generator, network->thread),
                                      word_constant(generator, mask));
  return LLVMBuildICmp(generator->builder, LLVMIntNE, bits, word_constant(generator, 0), "");
}

static Scalar slot_of(const Network *network, LLVMValueRef thread, int number) {
  Generator *generator = network->keys->generator;
  Scalar slot = scalar_add(generator, scalar_of(generator, thread),
                           scalar_constant((int64_t)number * network->threads));
  return scalar_add(generator, network->scratch, scalar_scaled(generator, slot, network->keys->bytes));
}

// What the thread that differs in `mask` holds. Registers with a bit of `dropped` take no part.
static LLVMValueRef *partners_keys(const Network *network, const LLVMValueRef *held, int mask, int dropped) {
  const Keys *keys = network->keys;
  Generator *generator = keys->generator;
  LLVMValueRef *theirs = NEW_ARRAY(generator->context, LLVMValueRef, network->count);
  if (mask < WARP_SIZE) {
    for (int r = 0; r < network->count; r++)
      theirs[r] = r & dropped ? NULL : shuffled_key(keys, held[r], mask);
    return theirs;
  }
  LLVMValueRef own = scalar_value(generator, network->thread);
  LLVMValueRef other = numbered_binary(generator, LLVMXor, own, word_constant(generator, mask));
  barrier_among_warps(generator);
  for (int r = 0; r < network->count; r++)
    if (!(r & dropped))
      store_key(keys, slot_of(network, own, r), held[r], NULL);
  barrier_among_warps(generator);
  for (int r = 0; r < network->count; r++)
    theirs[r] = r & dropped ? NULL : load_key(keys, slot_of(network, other, r), NULL);
  return theirs;
}

// Compares each key with the one whose number differs in `flipped`. `top` is the highest of those bits.
static void compare_stage(const Network *network, LLVMValueRef *held, int top, int flipped, int dropped) {
  const Keys *keys = network->keys;
  LLVMBuilderRef builder = keys->generator->builder;
  int registers = flipped % network->count;
  if (top < network->count) {
    for (int r = 0; r < network->count; r++) {
      if (r & (top | dropped))
        continue;
      LLVMValueRef a = held[r], b = held[r ^ registers], swaps = key_exceeds(keys, b, a);
      held[r] = LLVMBuildSelect(builder, swaps, b, a, "");
      held[r ^ registers] = LLVMBuildSelect(builder, swaps, a, b, "");
    }
    return;
  }
  const LLVMValueRef *theirs = partners_keys(network, held, thread_mask(network, flipped), dropped);
  LLVMValueRef keeps_smaller = thread_has(network, thread_mask(network, top));
  for (int r = 0; r < network->count; r++) {
    if (r & dropped)
      continue;
    LLVMValueRef other = theirs[r ^ registers];
    LLVMValueRef takes = LLVMBuildXor(builder, key_exceeds(keys, other, held[r]), keeps_smaller, "");
    held[r] = LLVMBuildSelect(builder, takes, other, held[r], "");
  }
}

void sort_keys(const Network *network, LLVMValueRef *held, int ranks) {
  int kept = padded_to_power(ranks), dropped = 0;
  for (int run = 1; run < network->count << network->bits.count; run *= 2) {
    int length = (int)smaller(run, kept);
    compare_stage(network, held, run, run | (length - 1), dropped);
    dropped |= run >= kept ? run : 0;
    for (int distance = length / 2; distance > 0; distance /= 2)
      compare_stage(network, held, distance, distance, dropped);
  }
}

static Scalar first_rank(const Network *network) {
  Generator *generator = network->keys->generator;
  Scalar rank = scalar_constant(0);
  for (int bit = 0; bit < network->bits.count; bit++)
    rank = scalar_add(generator, rank,
                      scalar_scaled(generator,
                                    scalar_digit(generator, network->thread, network->bits.items[bit], 2),
                                    (int64_t)network->count << bit));
  return rank;
}

static Transfer transfer_of_ranks(const Network *network, const Statement *s, const Tile *tile,
                                  const Scalar *row, LLVMValueRef is_writer, int count) {
  Generator *generator = network->keys->generator;
  Expr *axis = rank_axis(s);
  Access *accesses = NEW_ARRAY(generator->context, Access, count);
  Scalar *point = NEW_ARRAY(generator->context, Scalar, tile->axes.count + 1);
  for (int r = 0; r < count; r++) {
    Scalar rank = scalar_add(generator, first_rank(network), scalar_constant(r));
    for (int k = 0; k < tile->axes.count; k++)
      point[k] = tile->axes.items[k] == axis ? rank : row[exprs_find(s->select.axes, tile->axes.items[k])];
    Scalar offset = swizzled(generator, tile->shared, tile->tensor.type,
                             shared_offset(generator, tile->shared, tile->tensor.type, tile->axes, point));
    LLVMValueRef is_wanted =
        scalar_is_negative(generator, scalar_add(generator, rank, scalar_constant(-count_ranks(s))));
    accesses[r] = (Access){scalar_add(generator, stage_address(generator, tile), offset),
                           numbered_binary(generator, LLVMAnd, is_writer, is_wanted)};
  }
  return (Transfer){accesses, count, tile->tensor.type, .is_shared = true, .widest = VECTOR_BYTES};
}

void write_ranks(const Network *network, const Statement *s, const LLVMValueRef *held, const Scalar *row,
                 LLVMValueRef is_writer) {
  const Keys *keys = network->keys;
  Generator *generator = keys->generator;
  int count = (int)smaller(network->count, count_ranks(s));
  LLVMValueRef *values = NEW_ARRAY(generator->context, LLVMValueRef, count);
  for (int r = 0; r < count; r++)
    values[r] = key_order(keys, held[r]);
  store_elements(generator, transfer_of_ranks(network, s, s->target, row, is_writer, count),
                 type_kind(keys->order_type), values);
  for (int r = 0; r < count; r++)
    values[r] = key_position(keys, held[r]);
  store_elements(generator, transfer_of_ranks(network, s, s->second_target, row, is_writer, count),
                 KIND_INTEGER, values);
}

int row_register(const Statement *s, int row, int term) {
  int number = 0;
  EACH (digit, s->layout->digits) {
    int *left = digit->axis == s->select.along ? &term : &row;
    if (digit->holder == HOLDER_REGISTER) {
      number += *left % digit->size * digit->step;
      *left /= digit->size;
    }
  }
  return number;
}

// Keys hold their positions, so it does not matter which of a row's terms a thread starts with.
static Network network_of_tile(const Keys *keys, const Statement *s) {
  Generator *generator = keys->generator;
  Network network = {keys, padded_to_power(combined_ways(s, HOLDER_REGISTER)),
                     .thread = thread_number(generator), .threads = generator->warps * WARP_SIZE,
                     .scratch = s->scratch ? stage_address(generator, s->scratch) : scalar_constant(0)};
  for (Holder holder = HOLDER_LANE; holder <= HOLDER_WARP; holder++)
    EACH (digit, s->layout->digits)
      for (int bit = 1; digit->holder == holder && digit->axis == s->select.along && bit < digit->size;
           bit *= 2)
        PUSH(generator->context, network.bits, digit->step * bit * (holder == HOLDER_WARP ? WARP_SIZE : 1));
  return network;
}

// The ranks lie innermost in the targets.
static void leave_ranks_empty(const Keys *keys, const Statement *s, int first) {
  Generator *generator = keys->generator;
  int count = axes_size(s->target->axes);
  Loop loop = begin_loop(generator, scalar_value(generator, thread_number(generator)),
                         word_constant(generator, count));
  Scalar number = {loop.counter, 0, 1, count, false}, rank = scalar_modulo(generator, number, count_ranks(s));
  LLVMValueRef is_beyond = LLVMBuildICmp(generator->builder, LLVMIntSGE, scalar_value(generator, rank),
                                         word_constant(generator, first), "");
  const Tile *tiles[] = {s->target, s->second_target};
  LLVMValueRef values[] = {key_order(keys, no_key(keys)), key_position(keys, no_key(keys))};
  for (int k = 0; k < COUNT_OF(tiles); k++)
    store_shared(generator,
                 scalar_add(generator, stage_address(generator, tiles[k]),
                            scalar_scaled(generator, number, type_bits(tiles[k]->tensor.type) / 8)),
                 values[k], is_beyond);
  end_loop(generator, loop, word_constant(generator, (int64_t)generator->warps * WARP_SIZE));
}

static void sort_tile(Generator *generator, const Statement *s) {
  Context *context = generator->context;
  Keys keys = keys_for(generator, s);
  Network network = network_of_tile(&keys, s);
  Frame frame = frame_for(generator, s->layout);
  const LLVMValueRef *orders = evaluate_as(&frame, s->select.order, keys.order_type),
                     *positions = evaluate_as(&frame, s->select.position, keys.position_type),
                     *counts = evaluate_as(&frame, s->select.condition, TYPE_BOOL);
  int terms = combined_ways(s, HOLDER_REGISTER);
  LLVMValueRef *held = NEW_ARRAY(context, LLVMValueRef, network.count);
  Scalar *point = NEW_ARRAY(context, Scalar, s->select.axes.count + 1);
  for (int row = 0; row < frame.count / terms; row++) {
    for (int term = 0; term < network.count; term++) {
      int r = row_register(s, row, term);
      held[term] = term < terms ? numbered_select(generator, counts[r],
                                                  make_key(&keys, orders[r], positions[r]), no_key(&keys))
                                : no_key(&keys);
    }
    sort_keys(&network, held, count_ranks(s));
    for (int k = 0; k < s->select.axes.count; k++)
      point[k] = evaluate(&frame, s->select.axes.items[k])[row_register(s, row, 0)];
    write_ranks(&network, s, held, point, is_first_holder(generator, s->layout));
  }
  if (network.count << network.bits.count < count_ranks(s))
    leave_ranks_empty(&keys, s, network.count << network.bits.count);
}

void generate_sort(Generator *generator, const Statement *s) {
  if (s->select.candidates)
    sort_candidates(generator, s);
  else
    sort_tile(generator, s);
}
