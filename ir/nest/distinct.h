// Finds something once for each distinct kernel of a list, on all threads, and brings it back for each.
#ifndef TESSEL_IR_NEST_DISTINCT_H
#define TESSEL_IR_NEST_DISTINCT_H

#include "ir/nest/translate.h"

typedef struct {
  Closed *(*close)(Context *scratch, int position, const void *state);
  // Works on a copy of the first nest that has some key, in a context that is freed afterwards. `position` is
  // that nest's in the list. It runs beside other calls, so it may only read `state`.
  void *(*find)(const Closed *opened, int position, const void *state);
  // `earlier` is NULL, or the image of `found` for an earlier nest in the same context, whose bulk it may
  // share.
  void *(*translate)(Translation *translation, const void *found, const void *earlier);
  const void *state;
} Finder;

// One result for each of `count` nests, which all lie in `context`. What `find` assumes joins the guard of
// each nest's own Memory.
void **find_once_for_each(Context *context, int count, Finder finder);

#endif
