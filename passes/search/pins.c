#include "passes/search/pins.h"

#include "passes/forms/repack.h"

#include <string.h>

int axis_named(const Survey *survey, const char *name) {
  for (int axis = 0; axis < survey->count; axis++)
    if (strcmp(survey->indices->all.items[axis]->symbol->name, name) == 0)
      return axis;
  return -1;
}

int pinned_axis(Context *context, const Survey *survey, const char *name, Place place) {
  int axis = axis_named(survey, name);
  if (axis >= 0)
    return axis;
  Text names = {.context = context};
  EACH (index, survey->indices->all)
    text_print(&names, "%s%s", names.length ? ", " : "", (*index)->symbol->name);
  fail(context, place, "this kernel has no index '%s'; it has %s", name,
       names.length ? text_string(&names) : "none");
}

static void pin_tiling(const Setting *setting, const Survey *survey, const TilingPin *pin, const char *split,
                       Choice *choice) {
  int axis = pinned_axis(setting->context, survey, pin->index, pin->place);
  if (pin->walk == WALK_GRID && has_axis(survey->inside, axis))
    fail(setting->context, pin->place,
         "'%s' cannot go to the grid: it is scanned, or not every output has it", pin->index);
  // A split index that is held whole has as many parts as its tiles need.
  bool is_split = split && strcmp(split, pin->index) == 0;
  if (pin->walk == WALK_WHOLE && !is_split && pin->size < survey->extents[axis] && survey->is_constant[axis])
    fail(setting->context, pin->place, "a tile of %d cannot hold '%s', whose extent is %.0f", pin->size,
         pin->index, survey->extents[axis]);
  choice->sizes[axis] = pin->size;
  choice->inside |= pin->walk == WALK_GRID ? 0 : axis_bit(axis) & survey->written;
  choice->looped |= pin->walk == WALK_WHOLE ? 0 : axis_bit(axis);
}

Choice pinned_choice(const Setting *setting, const Survey *survey, const Pins *pins) {
  Choice choice = open_choice();
  if (!pins)
    return choice;
  memcpy(choice.knobs, pins->knobs, sizeof choice.knobs);
  EACH (pin, pins->tilings)
    pin_tiling(setting, survey, pin, pins->split, &choice);
  choice.sweep = pins->sweep ? pinned_axis(setting->context, survey, pins->sweep, pins->place) : -1;
  if (choice.sweep >= 0 && !has_axis(survey->written & ~survey->inside & ~choice.inside, choice.sweep))
    fail(setting->context, pins->place, "the sweep '%s' must be an index of the grid", pins->sweep);
  return choice;
}

bool pins_suit(const Survey *survey, const Pins *pins) {
  EACH (pin, pins->tilings) {
    int axis = axis_named(survey, pin->index);
    if (axis < 0 || (pin->walk == WALK_GRID && has_axis(survey->inside, axis)))
      return false;
  }
  return true;
}

Repacks pinned_repacks(Context *context, const Survey *survey, const Pins *pins) {
  Repacks repacks = {0};
  EACH (pin, pins->repacks) {
    Tensor *tensor = repackable_tensor(survey, pin->tensor);
    if (!tensor)
      fail(context, pin->place, "this kernel reads no tensor '%s' that can be repacked", pin->tensor);
    if (pin->axis >= tensor->shape.count)
      fail(context, pin->place, "'%s' has %d axes, which count from 0", pin->tensor, tensor->shape.count);
    EACH (earlier, repacks)
      if (earlier->tensor == tensor)
        fail(context, pin->place, "'%s' is repacked already", pin->tensor);
    PUSH(context, repacks, (Repack){tensor, pin->axis});
  }
  return repacks;
}

Schedule schedule_of(Context *context, const Survey *survey, const Candidate *candidate) {
  const Choice *choice = &candidate->choice;
  Schedule schedule = {0};
  memcpy(schedule.knobs, choice->knobs, sizeof schedule.knobs);
  for (int axis = survey->count - 1; axis >= 0; axis--) {
    bool is_grid = has_axis(survey->written & ~survey->inside & ~choice->inside, axis);
    Walk walk = has_axis(candidate->estimate.whole, axis) ? WALK_WHOLE : is_grid ? WALK_GRID : WALK_LOOP;
    PUSH(context, schedule.tilings, (Tiling){survey->indices->all.items[axis], choice->sizes[axis], walk});
    schedule.sweep =
        axis == choice->sweep && walk == WALK_GRID ? LAST(schedule.tilings).index : schedule.sweep;
  }
  return schedule;
}
