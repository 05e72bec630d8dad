#include "passes/simplify/estimates.h"

#include "ir/loop/count.h"
#include "passes/normal/domain.h"

#include <math.h>

// The whole GPU's time for one term, in picoseconds.
static const double PAIR_PS = 0.12;     // a comparison and an addition, in registers
static const double TRIAL_PS = 0.17;    // the same, with a share of the reduction's end
static const double READ_PS = 0.6;      // from the cache; twice that from memory
static const double BINNED_PS = 1.6;    // a read, and an addition in shared memory
static const double EXCHANGE_PS = 0.24; // one stage of a sorting network
static const double LISTED_PS = 4;      // two reads, and two running counts
static const double FINALIST_PS = 250;  // an atomic, and three gathers of a sector each
static const double SORTED_PS = 40;     // a sort in memory
static const double HALVING_PS = 1.6, GATHER_PS = 8;

static const double LAUNCH_US = 3;
static const double MEETING_US = 0.9,
                    SENT_US = 0.4; // of blocks that share a row; of each sum that they exchange

enum { MOST_TRIAL_BITS = 4, BIN_BITS = 11, LONG_ROW = 2048 };
enum { SHORTEST_PART = 1 << 13, LONGEST_PART = 1 << 16, ENOUGH_PARTS = 240 };
// How many floats stay in the registers of a block, of a cluster and of the whole chip, and in the cache.
enum { BLOCK_VALUES = 1 << 14, CLUSTER_VALUES = 1 << 18, CHIP_VALUES = 1 << 22, CACHED_VALUES = 1 << 23 };
// A window or a segment of which fewer fit a row counts as the whole row.
enum { FEWEST_WINDOWS = 8 };
// How many clusters fill the chip; the most ranks that a block sorts.
enum { CLUSTERS = 16, BLOCK_RANKS = 1 << 12 };

static double microseconds(double picoseconds) {
  return picoseconds * 1e-6;
}

static double terms_of(const Editor *editor, Expr *index) {
  return editor_points(editor, (Exprs){&index, 1, 1});
}

// The conjuncts that bound the index by something that moves, if they do so from both sides; else none.
static Exprs moving_bounds(Context *context, Expr *index, Expr *condition) {
  Exprs bounds = {0};
  Limits limits = {0};
  EACH (conjunct, expr_conjuncts(context, condition))
    if ((*conjunct)->free.count > 1 && limits_add(context, &limits, index, *conjunct))
      PUSH(context, bounds, *conjunct);
  return limits.lows.count && limits.highs.count ? bounds : (Exprs){0};
}

// How many terms a loop visits for one result: fewer than all, in a window or a segment. One whose
// width only the launch knows is taken for a long row.
static double visited_terms(const Editor *editor, Expr *index, Expr *condition) {
  Exprs bounds = moving_bounds(editor->context, index, condition);
  double terms = terms_of(editor, index);
  if (!bounds.count)
    return terms;
  Counter counter = counter_create(editor->context, editor->program, editor->request);
  counter.opens_masks = true;
  double share = share_passing(&counter, bounds);
  double visited = counter.met_mask ? LONG_ROW : fmax(terms * share, 1);
  return visited * FEWEST_WINDOWS <= terms ? visited : terms;
}

bool visits_few_terms(const Editor *editor, Expr *index, Expr *condition) {
  return visited_terms(editor, index, condition) < terms_of(editor, index);
}

// What a search runs over.
typedef struct {
  double rows, terms;
  double values; // that each term has: its key, and perhaps another for its weight
} SearchedTerms;

// Each round reads the terms, or they stay in registers. A cluster may then wait for its turn.
static double round_of_trials(SearchedTerms all, int bits) {
  double trials = (1 << bits) - 1, points = all.rows * all.terms, row = all.terms * all.values;
  double read_ps = all.values * (points * all.values > CACHED_VALUES ? 2 : 1) * READ_PS;
  if (row <= BLOCK_VALUES)
    return microseconds(points * trials * TRIAL_PS) + SENT_US;
  double reading = microseconds(points * fmax(trials * TRIAL_PS, read_ps)) + MEETING_US + trials * SENT_US;
  double waves = ceil(points * all.values / CHIP_VALUES);
  double holding = microseconds(fmax(all.rows, CLUSTERS) * all.terms * trials * TRIAL_PS) +
                   waves * (MEETING_US + trials * SENT_US);
  // The planner holds a row only where few trials leave it the registers.
  return row <= CLUSTER_VALUES && bits <= 2 ? holding : reading + (bits <= 2 ? LAUNCH_US : 0);
}

static SearchPlan plan_histograms(SearchedTerms all, int bits) {
  double points = all.rows * all.terms;
  int part_terms = SHORTEST_PART;
  while (part_terms < LONGEST_PART && points >= 2.0 * part_terms * ENOUGH_PARTS)
    part_terms *= 2;
  double bins = all.rows * ceil(all.terms / part_terms) * (1 << BIN_BITS);
  double round = microseconds(points * BINNED_PS + bins * GATHER_PS) + 3 * LAUNCH_US;
  return (SearchPlan){true, BIN_BITS, part_terms, true, true, (double)ceil_divide(bits, BIN_BITS) * round};
}

SearchPlan plan_search(const Editor *editor, const DigitSearch *search) {
  Context *context = editor->context;
  Exprs indices = {0};
  Expr *parts[] = {search->key, search->weight, search->condition, search->test};
  for (int i = 0; i < COUNT_OF(parts); i++)
    exprs_add_all(context, &indices, parts[i]->free);
  SearchedTerms all = {
      editor_points(editor,
                    exprs_without(context, exprs_without(context, indices, search->sum), search->index)),
      terms_of(editor, search->index),
      1 + (!weighs_by_key(context, search) && expr_uses(search->weight, search->index))};
  int all_bits = key_bits(editor, search->key);
  // A step of a recurrence can hold neither a scatter and a scan, nor a kernel that runs apart.
  bool recurs = editor->current->step;
  SearchPlan best = plan_histograms(all, all_bits);
  if (recurs || search->weight->kind == KIND_FLOAT)
    best.us = INFINITY;
  // Histograms cover whole rows, but trials only what the condition's bounds let in.
  all.terms = visited_terms(editor, search->index, search->condition);
  // With few long rows, a cluster for each would leave most of the GPU idle.
  SearchPlan trials = {.reads_again = all.terms * all.values > BLOCK_VALUES && !recurs,
                       .are_apart = all.rows < CLUSTERS && all.terms > CLUSTER_VALUES && !recurs};
  for (trials.bits = 1; trials.bits <= MOST_TRIAL_BITS; trials.bits++) {
    trials.us = (double)ceil_divide(all_bits, trials.bits) * round_of_trials(all, trials.bits);
    best = trials.us < best.us ? trials : best;
  }
  return best;
}

static double time_in_memory(double points) {
  return microseconds(points * SORTED_PS) + 16 * LAUNCH_US;
}

double selection_time(const Editor *editor, Exprs rows, Expr *index, Expr *condition, double ranks) {
  double terms = terms_of(editor, index), count = editor_points(editor, rows);
  double points = count * visited_terms(editor, index, condition);
  double stages = log2(fmax(fmin(ranks, terms), 2));
  if (fmin(ranks, terms) > BLOCK_RANKS)
    return time_in_memory(count * terms);
  return microseconds(points * (2 * READ_PS + EXCHANGE_PS * stages * (stages + 1) / 2)) + LAUNCH_US;
}

// A block that can hold the ranks sieves the row itself.
double finalists_time(const Editor *editor, Exprs rows, const DigitSearch *search, double ranks) {
  double count = editor_points(editor, rows), points = count * terms_of(editor, search->index);
  if (ranks <= BLOCK_RANKS)
    return INFINITY;
  return plan_search(editor, search).us + microseconds(points * LISTED_PS + count * ranks * FINALIST_PS) +
         16 * LAUNCH_US + time_in_memory(2 * count * ranks);
}

double sorted_time(const Editor *editor, Exprs rows, Expr *index, double queries, double gathers) {
  double terms = terms_of(editor, index);
  return selection_time(editor, rows, index, expr_bool(editor->context, true), terms) +
         microseconds(queries * log2(terms) * HALVING_PS + gathers * GATHER_PS) + 5 * LAUNCH_US;
}

// Rows of unknown length may be far longer than is typical, so few rows are no reason to take the square of
// it.
double time_as_written(const Editor *editor, const Expr *reduction, Exprs movers) {
  const double risk_us = 100;
  double terms = editor_points(editor, reduce_indices(reduction)), queries = editor_points(editor, movers);
  bool may_grow = false;
  EACH (index, reduce_indices(reduction))
    may_grow |= (*index)->symbol->extent->op != OP_CONSTANT && fmin(terms, queries) >= LONG_ROW;
  return microseconds(editor_points(editor, reduction->free) * terms * PAIR_PS) + (may_grow ? risk_us : 0);
}
