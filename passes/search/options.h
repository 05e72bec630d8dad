// What the parts of the scheduler share: the forms of a nest, and the best options found for them so far.
#ifndef TESSEL_PASSES_SEARCH_OPTIONS_H
#define TESSEL_PASSES_SEARCH_OPTIONS_H

#include "passes/forms/balance.h"
#include "passes/search/pins.h"
#include "passes/search/scheduler.h"

typedef struct {
  const Setting *setting;
  const Pins *pins;
  int count;
  Options options;
} Scheduler;

// One of the equivalent nests that are weighed.
typedef struct {
  const Nest *nest;
  Survey *survey;
  int centre, offsets, flatten, hoist; // the knobs that give it
  // Takes the place of `nest` unless that is split; it does the same work in the typical case.
  Balanced balanced;
  Repacks repacks;
  Nests before;
  double other_us; // of the kernels that it needs beside its own
} Form;

// -1 if it is left free.
int pinned_knob(const Scheduler *scheduler, Knob knob);
bool is_split_pinned(const Scheduler *scheduler);
// What the pins and the form settle.
Choice fixed_choice(const Scheduler *scheduler, const Form *form);

// The time that a new option must beat to be listed.
double time_to_beat(const Scheduler *scheduler);
// Lists those that are among the best. `split` is the index that is divided among blocks, or NULL.
void add_options(Scheduler *scheduler, const Form *form, Candidates candidates, Expr *split, bool merges);
// The axis of segments that the candidate's dots run along, or -1.
int dotted_segments(const Survey *survey, const Candidate *candidate);
// The way of balancing that suits the candidate, or NULL if it is not open or not worth its launches.
const Balancing *balancing_for(const Scheduler *scheduler, const Form *form, const Candidate *candidate);
// Whether its dots take tiles that may lie in two stretches, and so can skip none.
bool straddles_stretches(const Form *form, const Candidate *candidate);
// For a schedule that was found for another nest, whose indices have the same names.
void adopt_indices(const Setting *setting, Schedule *schedule, const Nest *nest);
// What a kernel that only serves another adds to its time. Their launches overlap.
double helper_us(const Setting *setting, const Nest *nest);

// Adds the options that divide a loop of the form among blocks. `unsplit` are the best that do not.
void weigh_splits(Scheduler *scheduler, const Form *form, Candidates unsplit);

#endif
