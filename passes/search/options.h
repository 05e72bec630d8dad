// Prices the choices for one nest in some forms, and keeps the best of all forms.
#ifndef TESSEL_PASSES_SEARCH_OPTIONS_H
#define TESSEL_PASSES_SEARCH_OPTIONS_H

#include "passes/search/climb.h"
#include "passes/search/search.h"

// How hard to search.
typedef struct {
  int starts;         // to climb from, with dots and without
  int shortlist;      // schedules to lower that fit, beyond the first of each composition of forms
  int landmarks;      // likewise, of those where climbs began and ended
  double contentment; // but no more, once a price is within so many times its bound
  int refinements;    // schedules to lower near the best
  int further;        // and where the bound has misled
} Diligence;

typedef struct {
  Climber *climber;
  Choice choice;
  Kernels kernels;
  Scheduled main;
  double weight;            // microseconds of all its kernels, with what it risks and must gain
  double bound_us, risk_us; // of its main kernel; the first includes a risk too
  bool is_refined;
} Option;

// A composition of forms, which has had one climb so far.
typedef struct {
  Climber *climber;
  const Option *best; // or NULL
} Lead;

typedef struct {
  const Setting *setting;
  const Pins *pins;
  Diligence diligence;
  int count;
  VECTOR(Option *) best; // the lightest first
  VECTOR(Option *) all;
  VECTOR(Lead) leads; // the most promising first
  const char *misfit;
  Table helpers, distinct_helpers; // what a kernel that serves a form adds: by its nest, and by its key
} Options;

// Either may be NULL.
const Option *lighter(const Option *a, const Option *b);
// Takes a first look. Returns an option, listed or not; NULL if none fits, or the bound shows that none would
// be listed.
const Option *weigh_formed(Options *options, const Formed *formed);
// Searches on in the compositions that promise most, and then climbs on from the best options.
void refine_options(Options *options);

// search.c
// What a kernel that only serves another adds to its time.
double helper_us(const Setting *setting, const Nest *nest);

#endif
