#include "passes/cost/selection.h"

#include "passes/cost/work.h"

#include <math.h>

// Comparisons, choices and operations on bits run at half the rate of arithmetic on floats, and `arithmetic`
// is fitted to kernels whose instructions often fuse.
#define LOGIC 2.5
#define KEY_INSTRUCTIONS 7 // to make one, or to take one apart
#define HALVINGS 9         // of the keys' range, until a bar is found
#define KEYS_OF_A_LANE 4

static double words_of(const SelectionSize *size) {
  return (size->bits.order + size->bits.position) / 32.0;
}

// Adds so many runs of one network, as codegen/network.c makes it.
static void add_network(SelectionWork *total, const SelectionSize *size, const double *ways, double runs) {
  double held = padded_to_power((int)ways[HOLDER_REGISTER]), live = held, words = words_of(size);
  double kept = padded_to_power((int)size->ranks), logic = 2 * KEY_INSTRUCTIONS * held, moved[2] = {0, 0};
  double stages[2] = {0, 0}; // that cross lanes, and warps
  for (double run = 1; run < held * ways[HOLDER_LANE] * ways[HOLDER_WARP]; run *= 2) {
    for (double distance = run; distance >= 1; distance = fmin(distance, kept) / 2) {
      bool crosses_warps = distance >= held * ways[HOLDER_LANE];
      logic += live * words * (distance < held ? 1.5 : 2);
      stages[crosses_warps] += distance >= held;
      moved[crosses_warps] += distance >= held ? live : 0;
    }
    live /= run >= kept && run < held ? 2 : 1;
  }
  Work work = {.arithmetic = LOGIC * logic,
               .shuffles = moved[0] * words,
               .shared_accesses = 2 * moved[1] + held,
               .wavefronts = (moved[0] + 2 * moved[1] + 2 * held) * words};
  add_work(&total->work, &work, runs);
  total->exchange_waits += runs * (stages[0] + 3 * stages[1]);
  total->code += logic + moved[0] * words + 2 * moved[1];
  total->registers = fmax(total->registers, 1.5 * held * words);
}

SelectionWork sorting_work(const SelectionSize *size) {
  SelectionWork total = {0};
  add_network(&total, size, size->ways, size->own_rows);
  total.code *= size->own_rows;
  return total;
}

static void add_prunings(SelectionWork *total, const SelectionSize *size, double runs) {
  double each = ceil(size->capacity / size->team / WARP_SIZE), words = words_of(size);
  double reductions = HALVINGS + 3, meetings = size->team > 1 ? reductions + 2 : 0;
  Work work = {.arithmetic = LOGIC * (reductions * (each * (words + 1) + 6 * words) + 8 * each + 40),
               .shuffles = reductions + meetings,
               .shared_accesses = 2 * each + 2 * meetings,
               .wavefronts = 4 * each * words + 2 * meetings + fmin(size->ranks / size->team, WARP_SIZE)};
  add_work(&total->work, &work, runs);
  total->exchange_waits += runs * (2 * reductions + 3 * meetings + 4);
  total->code += 150 + 25 * each;
  total->registers = fmax(total->registers, (each + 4) * words);
}

// The most terms that any lane of a warp appends in one step, where a lane expects so many.
static double longest_append(double expected, double terms) {
  return fmin(fmin(WARP_SIZE * expected, 0.7 + expected + 2 * sqrt(expected)), terms);
}

// After n terms the bar lets in about ranks / n of the next, and it stays until the list is full.
static double add_appends(SelectionWork *total, const SelectionSize *size) {
  double terms = size->ways[HOLDER_REGISTER],
         step = terms * size->ways[HOLDER_LANE] * size->ways[HOLDER_WARP];
  double kept = 1.15 * size->ranks + 1, length = step * size->steps, rounds = 0, prunings = 0;
  for (double seen = 0, share = 1, room = size->capacity; seen < length; room = size->capacity - kept) {
    double taken = fmin(room / share, length - seen);
    rounds += fmax(taken / step, 1) * longest_append(share * terms, terms);
    seen += taken;
    share = fmin(kept / seen, 1);
    prunings += seen < length;
  }
  double logic = fmin(terms, 32) + 2 * KEY_INSTRUCTIONS + 12;
  add_work(&total->work, &(Work){.arithmetic = LOGIC * logic, .shared_accesses = 1, .wavefronts = 3},
           rounds * size->own_rows);
  total->exchange_waits += 2 * rounds * size->own_rows;
  total->code += size->own_rows * ceil(terms / 32) * logic;
  return prunings;
}

SelectionWork sieving_work(const SelectionSize *size) {
  SelectionWork total = {0};
  double prunings = add_appends(&total, size), rows = size->team > 1 ? size->rows : size->rows / size->warps;
  double values = size->ways[HOLDER_REGISTER] * size->own_rows, passes = size->steps + prunings * sqrt(rows);
  Work pass = {.arithmetic = LOGIC * (2 * values + 12 * size->own_rows),
               .shared_accesses = 3 * size->own_rows,
               .shuffles = 1,
               .wavefronts = 3 * size->own_rows};
  add_work(&total.work, &pass, passes);
  total.exchange_waits += passes * (size->team > 1 ? 6 : 3);
  total.code += 4 * values;
  double length = fmax(padded_to_power((int)size->ranks), WARP_SIZE);
  double threads = fmin(fmax(length / KEYS_OF_A_LANE, WARP_SIZE), size->team * WARP_SIZE);
  add_prunings(&total, size, rows * prunings);
  total.registers += values;
  add_prunings(&total, size, length < size->capacity ? rows : 0);
  add_network(&total, size, (double[]){length / threads, WARP_SIZE, threads / WARP_SIZE}, rows);
  return total;
}

SelectionWork counting_work(double terms, double warps, double bins) {
  enum { BANK_CONFLICTS = 3, ACCESSES = 5 };
  double logic = 2 * log2(bins) + 4, counts = ceil(bins / WARP_SIZE / warps) * warps;
  return (SelectionWork){.work = {.arithmetic = LOGIC * (terms * logic + 3 * counts + 2 * warps),
                                  .shared_accesses = ACCESSES * terms + 3 * counts + warps,
                                  .wavefronts = BANK_CONFLICTS * ACCESSES * terms + 3 * counts + warps},
                         .exchange_waits = 2 * terms + 12,
                         .code = terms * (logic + ACCESSES),
                         .registers = 2 * terms};
}

void add_selection_work(const SelectionWork *selection, double runs, Features *features) {
  add_work(&features->outside, &selection->work, runs);
  features->exchange_waits += runs * selection->exchange_waits;
  features->code += selection->code;
}
