// The cost model's formula for fit.py, which calls it with rates of its own.
#include "passes/cost/price.h"

typedef struct {
  const char *arch, *card;
  Target target;
} Lookup;

static void look_up(Context *context, void *argument) {
  Lookup *lookup = argument;
  lookup->target = target_named(context, lookup->arch, lookup->card, NULL, 0);
}

// Gives what each kernel adds to those before it, and returns what the first launch takes beyond that; a
// negative number if there is no such target.
double tsl_price_kernels(const char *arch, const char *card, const Rates *rates, const Features *features,
                         int count, double *us) {
  Lookup lookup = {.arch = arch, .card = card};
  Context *context = context_create();
  bool is_known = context && context_try(context, look_up, &lookup) == OUTCOME_OK;
  context_destroy(context);
  if (!is_known)
    return -1;
  lookup.target.card.rates = rates;
  double overlap = overlapped_launch_us(&lookup.target);
  // A kernel that idles on standby has no features, and adds only its launch.
  for (int i = 0; i < count; i++)
    us[i] = features[i].tiles > 0 ? price_of(&lookup.target, &features[i]).us - overlap
                                  : rates->overlapped_launch_us;
  return overlap;
}
