// Searches once for each distinct kernel (ir/nest/closed.h), and never in the setting's own context.
#include "passes/search/search.h"

#include "ir/nest/distinct.h"
#include "support/scratch.h"

typedef struct {
  Table *known;
  const Setting *setting;
  const Nest *nest;
  double (*find)(const Setting *setting, const Nest *nest);
  double *us;
} CostQuery;

static void look_up_us(Context *scratch, void *argument) {
  CostQuery *query = argument;
  const Closed *closed = nest_close(scratch, query->setting, query->nest, NULL);
  void **slot = key_slot(query->setting->context, query->known, closed);
  if (!(query->us = *slot)) {
    const Closed *opened = closed_open(scratch, closed);
    *slot = query->us = NEW(query->setting->context, double);
    *query->us = query->find(&opened->setting, opened->nest);
  }
}

double cached_us(Table *known, const Setting *setting, const Nest *nest,
                 double (*find)(const Setting *, const Nest *)) {
  CostQuery query = {known, setting, nest, find, NULL};
  with_scratch(setting->context, look_up_us, &query);
  return *query.us;
}

typedef struct {
  const Setting *setting;
  Nests nests;
  const Pins *const *pins;
  int count;
} SearchBatch;

static Closed *close_listed(Context *scratch, int position, const void *state) {
  const SearchBatch *batch = state;
  Closed *closed = nest_close(scratch, batch->setting, batch->nests.items[position], NULL);
  // Pins go by names, and leave little to search for, so each pinned nest is one of a kind.
  key_add(scratch, closed, batch->pins[position] ? position : -1);
  return closed;
}

static void *search_opened(const Closed *opened, int position, const void *state) {
  const SearchBatch *batch = state;
  Solutions *solutions = NEW(opened->setting.context, Solutions);
  *solutions = search_nest(&opened->setting, opened->nest, batch->pins[position], batch->count);
  return solutions;
}

// Every pointer in a Solution must be translated here: what it points at is about to be freed.
static void *translate_solutions(Translation *translation, const void *found, const void *earlier) {
  (void)earlier;
  const Solutions *solutions = found;
  Solutions *images = NEW(translation->context, Solutions);
  images->misfit = translate_text(translation, solutions->misfit);
  EACH (solution, solutions->best) {
    Solution image = *solution;
    image.kernels = (__typeof__(image.kernels)){0};
    EACH (kernel, solution->kernels) {
      Scheduled scheduled = *kernel;
      scheduled.nest = translate_nest(translation, kernel->nest);
      scheduled.schedule = translate_schedule(translation, &kernel->schedule);
      scheduled.estimate.limit = translate_text(translation, kernel->estimate.limit);
      PUSH(translation->context, image.kernels, scheduled);
    }
    image.guard = translate_expr(translation, solution->guard);
    PUSH(translation->context, images->best, image);
  }
  return images;
}

Solutions **search_nests(const Setting *setting, Nests nests, const Pins *const *pins, int count) {
  SearchBatch batch = {setting, nests, pins, count};
  return (Solutions **)find_once_for_each(setting->context, nests.count,
                                          (Finder){close_listed, search_opened, translate_solutions, &batch});
}
