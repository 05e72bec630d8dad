// Rewrites of a whole program, before fusion. Each needs a valid program, changes it in place, and leaves a
// valid one with the same outputs, up to the freedoms that the language gives. A rewrite may evaluate a read
// where its guard did not, so afterwards a read that is out of range counts as 0.
#ifndef TESSEL_PASSES_SIMPLIFY_REWRITES_H
#define TESSEL_PASSES_SIMPLIFY_REWRITES_H

#include "ir/loop/request.h"

typedef struct {
  const char *name;
  void (*run)(Context *context, Program *program, const Request *request);
  const char *reason; // for its place in the order
} ProgramPass;

// In the order to run them. A name may come more than once.
extern const ProgramPass program_passes[];
extern const int program_pass_count;

// Adds to each `require a % b == 0` that b is 0 only if a is, as the index algebra takes it to say.
void require_divisors(Context *context, Program *program, const Request *request);

// Drops the definitions that no output needs, and those of tensors that have become inputs.
void drop_dead_definitions(Context *context, Program *program, const Request *request);

// Turn the reads of constant tables into lookups: those that are provably in range, or all.
void inline_safe_tables(Context *context, Program *program, const Request *request);
void inline_tables(Context *context, Program *program, const Request *request);

// Makes a read that is out of range show, as a NaN in what depends on it or as a launch that fails. This
// alone changes what the outputs are, and only where the reference evaluator would report such a read.
void expose_strays(Context *context, Program *program, const Request *request);

// Afterwards the only patches (ir/loop/updates.h) are in place, and each is right in any order of its points.
void resolve_patches(Context *context, Program *program, const Request *request);

// Afterwards the definitions could run in their order with every update in place: what is read after an
// update has replaced it is copied before.
void keep_old_values(Context *context, Program *program, const Request *request);

// Where the number of terms greater than each term is tested for equality, selects the terms that have it.
void select_counted_ranks(Context *context, Program *program, const Request *request);

// Writes as one equality the masks, bins and alternatives by which a loaded key chooses each term's result.
void expose_keys(Context *context, Program *program, const Request *request);

// Rewrites the conditions of reductions to show the bounds that they imply, and parts those with
// disjunctions.
void show_bounds(Context *context, Program *program, const Request *request);

// Where a sum of weights over the terms greater than a query is only compared with a bound, compares the
// query with a threshold instead, if a search for that is faster at the typical sizes.
void search_thresholds(Context *context, Program *program, const Request *request);

// Turns a reduction over the terms that compare so or so with a query into one over a prefix or a segment of
// the sorted terms, if that is faster at the typical sizes.
void sort_comparisons(Context *context, Program *program, const Request *request);

// Leaves only selections whose rank is an index that they use for nothing else, and whose result is their
// order or their index. Those among the same terms get the same number of ranks.
void settle_ranks(Context *context, Program *program, const Request *request);

// Solves equalities in the conditions of reductions for indices that those bind, so that fewer points are
// visited. It leaves those that do better as scatters.
void solve_equalities(Context *context, Program *program, const Request *request);
// Likewise for a selection within a group, such as `max(r)[v if v // 32 == g]`.
void solve_selections(Context *context, Program *program, const Request *request);

// Sorts points by a loaded key (groups.h), where that gives gathered operands to the tensor cores, or beats
// the atomics of a scatter, or counts within groups.
void group_keys(Context *context, Program *program, const Request *request);

// Solves equalities for indices outside their reductions, which makes scatters (scatters.h).
void make_scatters(Context *context, Program *program, const Request *request);

// Turns a reduction over the loaded ranges that hold a position into a search for the one that does.
void invert_ranges(Context *context, Program *program, const Request *request);

// Takes the terms of a reduction in the order of a loaded key that its condition keeps within two ends, if
// that is faster at the typical sizes.
void sort_by_keys(Context *context, Program *program, const Request *request);

// Lets windows with one loaded end share the totals of blocks of their terms, where there is one for about
// every term.
void total_long_windows(Context *context, Program *program, const Request *request);

// Turns a reduction over a prefix or suffix that moves, of terms that do not, into definitions whose whole
// value is a scan.
void scan_prefixes(Context *context, Program *program, const Request *request);

// Turns a recurrence that reads only its own last step into a scan. The step takes the form a * carry + b
// where it is linear, unless a condition discards the carry, which a factor of 0 would not do to a NaN.
void scan_recurrences(Context *context, Program *program, const Request *request);

// Defines an intermediate that is only read as `s[Id[n], n]` at those points alone.
void narrow_to_diagonals(Context *context, Program *program, const Request *request);

// Regroups sums of products, also across definitions that are read once, where that saves work at the typical
// sizes. The inner sums become definitions.
void order_contractions(Context *context, Program *program, const Request *request);

#endif
