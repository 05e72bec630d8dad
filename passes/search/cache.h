// Searches once for each distinct kernel (ir/nest/closed.h), and never in the setting's own context.
#ifndef TESSEL_PASSES_SEARCH_CACHE_H
#define TESSEL_PASSES_SEARCH_CACHE_H

#include "passes/search/search.h"

// As nest_us. `known` starts empty, and serves one target.
double cached_nest_us(Table *known, const Setting *setting, const Nest *nest);
// As search_nest for each nest and its pins, on all threads.
Solutions **search_nests(const Setting *setting, Nests nests, const Pins *const *pins, int count);

#endif
