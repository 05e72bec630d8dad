// Divides a reduction or a scan among blocks (split.h), where there is too little else to keep the GPU busy.
#include "passes/forms/forms.h"
#include "passes/forms/split.h"

#include <math.h>
#include <string.h>

// A shorter loop is over before a second kernel could start.
#define SHORTEST_SPLIT 256
// A split is surveyed once, with this many parts, and the search varies their number.
#define SURVEYED_PARTS 2
#define SPLIT_MARGIN 0.04
// The parts of a scan begin at multiples of this, which keeps their vectors aligned.
#define SCAN_GRANULE 64

typedef struct {
  const Nest *nest;
  Expr *index;
} Whole;

static FormUses uses_with_parts(Context *context, FormUses uses, Expr *index, int parts) {
  uses = uses_with(context, uses, (FormUse){"split", .index = index});
  return uses_with(context, uses, (FormUse){"parts", .number = parts});
}

static void split_to_suit(const Formed *formed, const Geometry *geometry, double us, Kernels *kernels) {
  (void)us;
  const Setting *setting = geometry->setting;
  const Whole *whole = formed->state;
  const Choice *choice = geometry->choice;
  Nests nests =
      split_nest(setting->context, setting->program, whole->nest, whole->index,
                 choice->has_tile_parts ? PART_PER_TILE : geometry->parts, choice->sizes[choice->inner]);
  ENSURE(setting->context, nests.count == 2);
  kernels->nest = nests.items[0];
  kernels->after = nests_joined(setting->context, kernels->after, (Nests){&LAST(nests), 1, 1});
  kernels->uses = uses_with_parts(setting->context, kernels->uses, whole->index, geometry->parts);
}

// The parts together skip just what the whole loop does, which samples of a few of them would not show.
static void inherit_shares(Survey *partial, int inner, const Survey *whole, int axis) {
  double share = 1;
  EACH (site, whole->sites)
    EACH (range, site->ranges)
      share = site->parent == 0 && range->axis == axis ? range->share : share;
  EACH (site, partial->sites)
    EACH (range, site->ranges)
      range->share = range->axis == inner ? share : range->share;
}

static int pinned_parts(const FormRequest *request) {
  const FormPin *pin = form_pin(request->pins, "parts");
  return pin ? pinned_number(request->setting->context, pin, 1, INT32_MAX) : 0;
}

static const TilingPin *tiling_pin(const Pins *pins, const Expr *index) {
  for (int i = 0; pins && i < pins->tilings.count; i++)
    if (strcmp(pins->tilings.items[i].index, index->symbol->name) == 0)
      return &pins->tilings.items[i];
  return NULL;
}

// Parts that also write along the index compute what they write and what they reduce once, if each is one
// tile or has one loop for both. A schedule chooses the loop by naming it, or by giving a number of parts
// alone.
static void add_split(const FormRequest *request, const Formed *from, Expr *index, bool must_share,
                      FormedList *list) {
  Context *context = request->setting->context;
  Nests nests = split_nest(context, request->setting->program, from->kernels.nest, index, SURVEYED_PARTS, 1);
  FormedList made = {0};
  if (!nests.count || !add_formed(request->setting, &made, from, nests.items[0]))
    return;
  Formed formed = made.items[0];
  Choice *fixed = &formed.fixed;
  fixed->inner = axis_named(formed.survey, index->symbol->name);
  if (fixed->inner < 0)
    return;
  inherit_shares(formed.survey, fixed->inner, from->survey, axis_named(from->survey, index->symbol->name));
  fixed->part = exprs_find(formed.survey->indices->all, nests.items[0]->writes.items[0].indices.items[0]);
  fixed->parts = pinned_parts(request);
  Whole *whole = NEW(context, Whole);
  *whole = (Whole){from->kernels.nest, index};
  formed.state = whole;
  formed.realise = split_to_suit;
  formed.ranged = from->ranged;
  formed.margin += SPLIT_MARGIN;
  const TilingPin *pin = tiling_pin(request->pins, index);
  bool may_tile =
      has_axis(formed.survey->written, fixed->inner) && (pin ? pin->walk == WALK_WHOLE : !fixed->parts);
  // A loop that the writes cannot ride in is a last resort.
  if (!(may_tile && pin) && (formed.survey->shared_loops.count || !(may_tile || must_share)))
    PUSH(context, *list, formed);
  fixed->has_tile_parts = true;
  if (may_tile)
    PUSH(context, *list, formed);
}

// Splitting a scan reads its data twice, so it can pay only while most of the GPU is idle.
static void add_split_scan(const FormRequest *request, const Formed *from, Expr *index, FormedList *list) {
  const Setting *setting = request->setting;
  int parts = pinned_parts(request), processors = setting->target->card.processors;
  double most = from->survey->extents[axis_named(from->survey, index->symbol->name)] / SCAN_GRANULE;
  if (parts < 2 && request->tiles > processors)
    return;
  parts = parts > 1 ? parts : (int)fmax(fmin(8 * processors / fmax(request->tiles, 1), most), 2);
  Nests nests =
      split_nest(setting->context, setting->program, from->kernels.nest, index, parts, SCAN_GRANULE);
  Formed *formed = nests.count ? add_formed(setting, list, from, nests.items[--nests.count]) : NULL;
  if (!formed)
    return;
  formed->kernels.before = nests_joined(setting->context, from->kernels.before, nests);
  formed->kernels.uses = uses_with_parts(setting->context, from->kernels.uses, index, parts);
}

static AxisSet outer_loops(const Survey *survey) {
  AxisSet loops = 0;
  EACH (site, survey->sites)
    loops |= site->parent == 0 ? site->binds : 0;
  return loops;
}

// The longest loop that lies in no other, if the blocks without a split leave the GPU short of work.
static Expr *index_to_split(const FormRequest *request, const Survey *survey) {
  const Target *target = request->setting->target;
  const FormPin *pin = form_pin(request->pins, "split");
  if (pin)
    return survey->indices->all.items[pinned_axis(request->setting->context, survey, pin->value, pin->place)];
  if (!request->is_asked && (request->tiles > (survey->uneven >= 0 ? 2 : 16) * target->card.processors ||
                             request->us < 1.5 * target->card.rates->launch_us))
    return NULL;
  int longest = -1;
  EACH_AXIS (axis, survey->scanned | outer_loops(survey))
    longest = longest < 0 || survey->extents[axis] > survey->extents[longest] ? (int)axis : longest;
  if (longest < 0)
    return NULL;
  double points = survey->extents[longest];
  EACH (site, survey->sites)
    EACH_AXIS (axis, has_axis(site->binds, longest) ? site->binds & ~axis_bit(longest) : 0)
      points *= survey->extents[axis];
  return request->is_asked || points >= SHORTEST_SPLIT ? survey->indices->all.items[longest] : NULL;
}

void split_form(const FormRequest *request, const Formed *from, FormedList *list) {
  const Survey *survey = from->survey;
  if (!request->is_asked && !request->setting->target->splitting)
    return;
  Expr *index = index_to_split(request, survey);
  if (index && exprs_find(survey->indices->scanned, index) >= 0)
    add_split_scan(request, from, index, list);
  else if (index)
    add_split(request, from, index, false, list);
  // An index that one write lists and another reduces cannot go to the grid unless it is split. So its split
  // may pay however many blocks there are.
  bool may_cross = !request->is_asked && from->kernels.nest->writes.count > 1;
  EACH_AXIS (axis, may_cross ? outer_loops(survey) & survey->written & ~survey->scanned : 0)
    if (survey->indices->all.items[axis] != index && survey->extents[axis] >= SHORTEST_SPLIT)
      add_split(request, from, survey->indices->all.items[axis], true, list);
}
