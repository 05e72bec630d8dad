#include "cli/pass_times.h"

#include "support/vector.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void note_pass_time(PassTimes *times, const char *pass, double seconds) {
  fprintf(stderr, "%9.3f ms  %s\n", seconds * 1e3, pass);
  PassTotal *total = times->items, *end = times->items + times->count;
  while (total < end && strncmp(total->name, pass, sizeof total->name - 1) != 0)
    total++;
  if (total == times->items + COUNT_OF(times->items))
    return;
  if (total == end) {
    snprintf(total->name, sizeof total->name, "%s", pass);
    times->count++;
  }
  total->runs++;
  total->seconds += seconds;
}

static int dearest_first(const void *a, const void *b) {
  double first = ((const PassTotal *)a)->seconds, second = ((const PassTotal *)b)->seconds;
  return (first < second) - (first > second);
}

void print_pass_totals(PassTimes *times) {
  if (!times->count)
    return;
  qsort(times->items, (size_t)times->count, sizeof(PassTotal), dearest_first);
  double seconds = 0;
  fputs("totals:\n", stderr);
  EACH (total, *times) {
    fprintf(stderr, "%9.3f ms  %s, %d run%s\n", total->seconds * 1e3, total->name, total->runs,
            total->runs == 1 ? "" : "s");
    seconds += total->seconds;
  }
  fprintf(stderr, "%9.3f ms  in all\n", seconds * 1e3);
}
