#include "passes/search/cache.h"

#include "ir/nest/translate.h"
#include "support/scratch.h"

typedef struct {
  Table *known;
  const Setting *setting;
  const Nest *nest;
  const double *us;
} Inquiry;

static void look_up_us(Context *scratch, void *argument) {
  Inquiry *inquiry = argument;
  Context *context = inquiry->setting->context;
  const Closed *closed = nest_close(scratch, inquiry->setting, inquiry->nest, NULL);
  void **slot = key_slot(context, inquiry->known, closed);
  if (!*slot) {
    const Closed *opened = closed_open(scratch, closed);
    double *us = NEW(context, double);
    *us = nest_us(&opened->setting, opened->nest);
    *slot = us;
  }
  inquiry->us = *slot;
}

double cached_nest_us(Table *known, const Setting *setting, const Nest *nest) {
  Inquiry inquiry = {known, setting, nest, NULL};
  with_scratch(setting->context, look_up_us, &inquiry);
  return *inquiry.us;
}
