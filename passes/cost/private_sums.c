// Which private sums a scatter's blocks keep (codegen/private_sums.h), and what those leave room for.
#include "passes/cost/geometry.h"
#include "passes/machine/machine.h"

#include <math.h>

#define MOST_PRIVATE 32768
// With so many sums, a place that fails to claim one is unlikely to get more than 1 in so many of the terms.
#define TAGGED_SUMS 4096
#define WIDEST_TAGGED_ROW 16
// To keep the memory busy, a block with such sums needs so many warps, and each thread so many terms.
// One that takes a single tile needs twice the warps, or it would join too few.
#define TAGGED_WARPS 8
#define TERMS_IN_FLIGHT 4
// Fewer terms that may meet cannot take long even if they do.
#define MANY_RIVALS (1 << 17)

// Integers of a few bits are taken to have short sums.
static double private_sum_size(const Survey *survey) {
  const Write *write = &LAST(survey->nest->writes);
  bool is_short = !write->keeps_largest && type_kind(write->tensor->type) != KIND_FLOAT &&
                  write->value->bounds.magnitude < 0x1p60;
  return is_short ? 4 : type_bits(write->tensor->type) / 8.0;
}

static double scatter_elements(const Survey *survey) {
  return fmax(survey->scatter->tensor_bytes * 8 / type_bits(survey->scatter->tensor->type), 1);
}

static bool fits_privately(const Setting *setting, const Survey *survey, double elements) {
  return elements <= MOST_PRIVATE && elements * private_sum_size(survey) <= private_room(setting->target, 1);
}

int small_scatter_elements(const Setting *setting, const Survey *survey) {
  if (!survey->scatter)
    return 0;
  return fits_privately(setting, survey, scatter_elements(survey)) ? (int)scatter_elements(survey)
         : fits_privately(setting, survey, survey->scatter_window) ? (int)survey->scatter_window
                                                                   : 0;
}

bool sums_up_windows(const Geometry *geometry) {
  const Survey *survey = geometry->survey;
  return geometry->with.private_sums && survey->scatter && survey->scatter_rows &&
         geometry->with.private_sums < scatter_elements(survey) && !geometry->with.persistent;
}

bool tags_private_sums(const Geometry *geometry) {
  const Parameters *with = &geometry->with;
  return with->private_sums && geometry->survey->scatter &&
         (with->persistent || !geometry->survey->scatter_rows) &&
         with->private_sums < scatter_elements(geometry->survey);
}

// How many terms may meet at one element, and how many sets of such terms there are.
static double count_rivals(const Survey *survey, double *sets) {
  double rivals = *sets = 1;
  EACH_AXIS (axis, survey->scatter->axes)
    *(has_axis(survey->scatter->gathered & ~survey->scatter_rows, (int)axis) ? &rivals : sets) *=
        survey->extents[axis];
  return rivals;
}

static bool may_tag_sums(const Geometry *geometry) {
  const Setting *setting = geometry->setting;
  ParameterSet open = geometry->choice->open;
  return geometry->survey->scatter && scatter_elements(geometry->survey) > TAGGED_SUMS &&
         !geometry->with.private_sums && has_parameter(open, PARAMETER_PRIVATE) &&
         has_parameter(open, PARAMETER_PERSISTENT) && setting->target->private_sums &&
         setting->target->persistence && setting->memory->assumes_layout && !geometry->dotted &&
         !geometry->is_uneven;
}

bool guard_against_hot_places(Geometry *geometry) {
  Parameters *with = &geometry->with;
  double sets = 1;
  geometry->risks_hot_places = false;
  if (!may_tag_sums(geometry) || count_rivals(geometry->survey, &sets) < MANY_RIVALS ||
      sets > WIDEST_TAGGED_ROW)
    return false;
  double terms = tile_points(geometry, geometry->survey->scatter->axes);
  bool is_for_a_tile =
      sets == 1 && !geometry->survey->scatter_rows && !geometry->survey->scatter->tensor->is_safeguard;
  geometry->risks_hot_places = with->blocks > 1 || with->warps < (is_for_a_tile ? 2 : 1) * TAGGED_WARPS ||
                               terms < TERMS_IN_FLIGHT * with->warps * WARP_SIZE;
  if (geometry->risks_hot_places)
    return false;
  with->private_sums = is_for_a_tile ? (int)fmin(terms, TAGGED_SUMS) : TAGGED_SUMS;
  with->persistent = is_for_a_tile ? PERSISTENT_NOT : PERSISTENT_ROUND_ROBIN;
  return is_for_a_tile;
}

int resident_beside_private_sums(const Geometry *geometry) {
  double bytes = geometry->with.private_sums *
                 (private_sum_size(geometry->survey) + tags_private_sums(geometry) * TAG_BYTES);
  int resident = (int)larger(PRIVATE_WARPS / geometry->with.warps, 1);
  while (resident > 1 && bytes > private_room(geometry->setting->target, resident))
    resident--;
  return resident;
}
