// Sorts points, stably, by a key that the data give. With the keys 2, 0, 2, 7, 0 and three groups:
//
//   order   1 4 0 2 3     the point at each position; one whose key is out of range comes last
//   place   2 0 3 4 1     the position of each point
//   start   0 2 2 4 5     the first position of each group
//
// Work on a group is then work on a range. All that uses the same key shares one grouping.
#ifndef TESSEL_PASSES_SIMPLIFY_GROUPS_H
#define TESSEL_PASSES_SIMPLIFY_GROUPS_H

#include "passes/simplify/editor.h"

typedef struct {
  Expr *value;
  Exprs points; // the indices that are sorted, the last fastest
  Exprs batch;  // its other indices; each of their points has groups of its own
  Expr *groups; // how many there are
} GroupKey;

typedef struct Sorting Sorting;
typedef struct {
  const Sorting *sorting;
  Exprs points, batch; // in place of those of the key
  Expr *position;      // a new index over the sorted points
} KeyGroups;

// The state of an editor that groups.
typedef struct {
  Table sortings;                 // by their canonical keys, and by the tensors of their places
  int uses;                       // of any of them
  int skipping;                   // how many sums around the one in hand have been cut down to their keys
  Table read;                     // the tensors that the program reads
  Table written;                  // its definitions as they were, by their tensors
  Table barren;                   // gathers from formulas that lead to no grouping
  Exprs known_keys, known_groups; // the subscripts of the gathers in hand, and the extents of their axes
} Grouper;

// Those of a key, in the order in which its reads list them.
Exprs indices_of_key(Context *context, Expr *key);
// One key for several, each below its count: their digits, the last fastest. It is negative if any is out of
// range.
Expr *joined_key(Context *context, Exprs keys, Exprs counts, Expr **groups);
// What the keys are in that group.
Exprs keys_of_group(Context *context, Expr *group, Exprs counts);

// The rough microseconds (estimates.h) of making it; 0 if it has been made.
double grouping_time(Editor *editor, GroupKey key);
KeyGroups group_by(Editor *editor, GroupKey key);

// That the position lies in that group.
Expr *lies_in_group(Context *context, const KeyGroups *groups, Expr *group);
// The position of the point; how many before it have its key; how many have, in all.
Expr *place_of_point(Context *context, const KeyGroups *groups);
Expr *rank_in_group(Context *context, const KeyGroups *groups);
Expr *size_of_group(Context *context, const KeyGroups *groups, Expr *group);
// `e` for the point at each position.
Expr *in_sorted_order(Editor *editor, const KeyGroups *groups, Expr *e);
// The same, as a value that could be stored.
Expr *sorted_operand(Editor *editor, const KeyGroups *groups, Expr *e);
// The converse, for a value that is stored.
Expr *at_own_place(Editor *editor, const KeyGroups *groups, const char *word, Expr *sorted);

// Whether `e` takes something from a sorted order, at the places of points whose indices are all among
// `indices`. If so, gives that grouping.
bool reads_by_place(Editor *editor, Expr *e, Exprs indices, KeyGroups *groups);

// sparse_factors.c
// A sum with a factor that is zero but at a few keys, over just those; or the sum itself.
Expr *visit_only_keys(Editor *editor, Expr *sum);
// gathered.c
// A sum whose key picks an operand, as a contraction for each group; or the sum itself if that gains nothing.
Expr *group_operands(Editor *editor, Expr *sum);
// keyed.c
// A reduction under a condition such as `Id[n] == v`, over the range of each group; or the reduction itself.
Expr *group_terms(Editor *editor, Expr *reduction);
// A count of the earlier or later points with the same key, from the places; or the reduction itself.
Expr *count_in_group(Editor *editor, Expr *reduction);

#endif
