#include "ir/tile/selection.h"

// More room for candidates means fewer prunings, but is not worth more shared memory than this.
#define AMPLE_BYTES 65536
#define SLOTS_OF_A_THREAD 4

int key_bytes(KeyBits bits) {
  return bits.order + bits.position > 64 ? 16 : 8;
}

int padded_to_power(int count) {
  int power = 1;
  while (power < count)
    power *= 2;
  return power;
}

int sieve_capacity(int ranks, int rows, int warps, KeyBits bits) {
  int64_t least = round_up(larger(padded_to_power(ranks), 3 * ranks / 2 + 8), WARP_SIZE);
  int64_t wanted =
      larger(4 * (int64_t)padded_to_power(ranks), rows < warps ? SLOTS_OF_A_THREAD * WARP_SIZE * warps : 0);
  return (int)larger(least, smaller(wanted, AMPLE_BYTES / rows / key_bytes(bits)) / WARP_SIZE * WARP_SIZE);
}

int sieve_bytes(int capacity, int rows, KeyBits bits) {
  return (int)smaller(rows * ((int64_t)capacity * key_bytes(bits) + HEADER_BYTES) +
                          (int64_t)2 * MAILBOX_BYTES,
                      INT32_MAX / 2);
}

int sieve_team(const Kernel *kernel, const Statement *s) {
  int warps = kernel->schedule->with.warps, apart = 1;
  EACH (digit, s->layout->digits)
    apart *= digit->holder == HOLDER_WARP && digit->axis != s->select.along ? digit->size : 1;
  return apart == warps ? 1 : warps;
}

int selection_rows(const Statement *s) {
  return axes_size(s->select.axes) / (s->select.along ? axis_size(s->select.along) : 1);
}

Expr *rank_axis(const Statement *s) {
  EACH (axis, s->target->axes)
    if (!CONTAINS(s->select.axes, *axis))
      return *axis;
  return NULL;
}

int count_ranks(const Statement *s) {
  return rank_axis(s) ? axis_size(rank_axis(s)) : 1;
}

static int network_keys(const Statement *s) {
  return layout_registers(s->layout) / combined_ways(s, HOLDER_REGISTER) *
         padded_to_power(combined_ways(s, HOLDER_REGISTER));
}

int counting_bytes(int terms, int bits, int warps) {
  return terms * bits / 8 + 4 * (MOST_BINS + WARP_SIZE) * warps;
}

int selection_scratch_bytes(const Kernel *kernel, const Statement *s) {
  int warps = kernel->schedule->with.warps;
  if (s->kind == STATEMENT_COUNTING_SORT)
    return 4 * warps * (s->counting_sort.bins + 1);
  if (s->kind != STATEMENT_SORT || s->select.candidates || combined_ways(s, HOLDER_WARP) == 1)
    return 0;
  return padded_to_power(combined_ways(s, HOLDER_REGISTER)) * warps * WARP_SIZE * key_bytes(s->select.bits);
}

static bool is_power_of_two(int number) {
  return padded_to_power(number) == number;
}

static const char *sort_misfit(const Statement *s) {
  EACH (digit, s->layout->digits)
    if (digit->holder != HOLDER_REGISTER && digit->axis == s->select.along &&
        !(is_power_of_two(digit->step) && is_power_of_two(digit->size)))
      return "the threads that sort a row must be a power of two";
  return network_keys(s) > MOST_SORTED * 4 || combined_ways(s, HOLDER_REGISTER) > MOST_SORTED
             ? "a thread would sort too many terms"
             : NULL;
}

const char *selection_misfit(const Kernel *kernel, const Statement *s) {
  if (s->kind == STATEMENT_COUNTING_SORT)
    return NULL;
  if (s->kind == STATEMENT_SORT && !s->select.candidates)
    return sort_misfit(s);
  int team = sieve_team(kernel, s);
  if (!is_power_of_two(team))
    return "the warps that share a row's candidates must be a power of two";
  return s->select.capacity > 2 * MOST_SORTED * WARP_SIZE * team ? "a thread would hold too many candidates"
                                                                 : NULL;
}
