// Weighs what one very long segment would cost, and balances a nest against that (balance.h). No model can
// tell whether data will be skewed, and a long segment costs far more than looking for one.
#include "passes/cost/price.h"
#include "passes/forms/balance.h"
#include "passes/forms/forms.h"

#include <math.h>

// The share of all work that the longest segment is feared to hold, and the most times as long that this is
// taken to make a kernel.
#define SKEW (1.0 / 8)
#define MOST_SLOWING 2.0
// A tile steps on until the longest of its ranges ends, and the model knows only their mean. So it is a risk
// to have more than one segment in a tile, and each adds to it.
#define RAGGED_SLOWING 0.15
#define SLOWING_BY_SEGMENT 0.003
// Dots need two more launches to be balanced, and a briefer kernel would lose too much to those.
#define LEAST_SEARCHES_APART 10

typedef struct {
  Balanced balanced;
  bool is_asked;
} Skew;

// The axis of segments that dots run along, or -1.
static int dotted_segments(const Geometry *geometry) {
  EACH (site, geometry->survey->sites)
    EACH (range, site->ranges)
      if (range->is_loaded && has_axis(geometry->dotted, range->axis))
        return range->axis;
  return -1;
}

// The way that suits the tiles, or NULL if it is not open or not worth its launches.
static const Balancing *balancing_for(const Skew *skew, const Geometry *geometry, double us) {
  if (dotted_segments(geometry) < 0)
    return skew->balanced.within.nest ? &skew->balanced.within : NULL;
  bool is_worth = skew->is_asked || us >= LEAST_SEARCHES_APART * SEARCH_US;
  return is_worth && skew->balanced.apart.nest ? &skew->balanced.apart : NULL;
}

// Whether its dots take tiles that may lie in two stretches, and so can skip none.
static bool straddles(const Balancing *balancing, const Geometry *geometry) {
  int axis = dotted_segments(geometry);
  return axis >= 0 && balancing->granule % geometry->choice->sizes[axis] != 0;
}

// Only the parts of a split share a long segment. Tiles with dots hold so many segments that they are split
// only where each block has as much to do.
static double risk_unbalanced_us(const Formed *formed, const Geometry *geometry, double us) {
  (void)formed;
  double processors = geometry->setting->target->processors;
  bool is_shared = dotted_segments(geometry) >= 0 || geometry->parts >= processors;
  return is_shared ? 0 : us * fmin(SKEW * processors / geometry->parts, MOST_SLOWING);
}

static double risk_balanced_us(const Formed *formed, const Geometry *geometry, double us) {
  const Balancing *balancing = balancing_for(formed->state, geometry, us);
  double segments = tile_points(geometry, geometry->survey->ragged),
         risk = segments > 1 ? us * (RAGGED_SLOWING + SLOWING_BY_SEGMENT * segments) : 0;
  return balancing && straddles(balancing, geometry) ? us * MOST_SLOWING : geometry->dotted ? 0 : risk;
}

static void balance_to_suit(const Formed *formed, const Geometry *geometry, double us, Kernels *kernels) {
  Context *context = geometry->setting->context;
  const Balancing *balancing = balancing_for(formed->state, geometry, us);
  if (!balancing || straddles(balancing, geometry))
    return;
  Nest *totals = balancing->totals, *owners = balancing->owners;
  kernels->usual = kernels->nest;
  kernels->nest = balancing->nest;
  kernels->before = nests_joined(context, kernels->before, (Nests){&totals, 1, 1});
  kernels->after = nests_joined(context, kernels->after, (Nests){&owners, owners != NULL, 1});
  kernels->uses = uses_with(context, kernels->uses, (FormUse){"balance", .number = 1});
}

FormedList balance_form(const FormRequest *request, const Formed *from) {
  const Setting *setting = request->setting;
  bool is_split = from->fixed.part >= 0, by_offsets = form_use(from->kernels.uses, "offsets"),
       has_dots = false;
  FormedList list = {0};
  if (!(by_offsets || has_sliding_range(from->survey)) || !setting->target->splitting ||
      !setting->memory->assumes_layout || form_use(from->kernels.uses, "split"))
    return list;
  EACH (item, from->survey->items)
    has_dots |= item->contraction != NULL;
  Skew *skew = NEW(setting->context, Skew);
  *skew =
      (Skew){balance_nest(setting, from->ranged, by_offsets, request->is_asked, has_dots), request->is_asked};
  if (!skew->balanced.within.nest && !skew->balanced.rereads)
    return list;
  Formed formed = *from;
  formed.risk_us = risk_unbalanced_us;
  if (!is_split && !skew->balanced.rereads) {
    formed.risk_us = risk_balanced_us;
    formed.realise = balance_to_suit;
    formed.state = skew;
  }
  PUSH(setting->context, list, formed);
  return list;
}
