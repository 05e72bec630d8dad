#include "passes/search/pins.h"

#include <string.h>

static void pin_tiling(const Setting *setting, const Survey *survey, const TilingPin *pin, Choice *choice) {
  int axis = pinned_axis(setting->context, survey, pin->index, pin->place);
  if (pin->walk == WALK_GRID && has_axis(survey->inside, axis))
    fail(setting->context, pin->place,
         "'%s' cannot go to the grid: it is scanned, or not every output has it", pin->index);
  // A split index that is held whole has as many parts as its tiles need.
  if (pin->walk == WALK_WHOLE && axis != choice->inner && pin->size < survey->extents[axis] &&
      survey->is_constant[axis])
    fail(setting->context, pin->place, "a tile of %d cannot hold '%s', whose extent is %.0f", pin->size,
         pin->index, survey->extents[axis]);
  choice->sizes[axis] = pin->size;
  choice->inside |= pin->walk == WALK_GRID ? 0 : axis_bit(axis) & survey->written;
  choice->looped |= pin->walk == WALK_WHOLE ? 0 : axis_bit(axis);
}

Choice pinned_choice(const Setting *setting, const Formed *formed, const Pins *pins) {
  const Survey *survey = formed->survey;
  Choice choice = formed->fixed;
  choice.open = pins ? ~pins->given : ~0U;
  if (!pins)
    return choice;
  choice.with = pins->with;
  EACH (pin, pins->tilings)
    pin_tiling(setting, survey, pin, &choice);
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

Wish pinned_wish(Context *context, const Pins *pins, const Form *form) {
  const FormPin *numbered = form->declined.name ? form_pin(pins, form->declined.name) : NULL;
  bool is_named = form->most != 1 && form_pin(pins, form->name);
  if (numbered && pinned_number(context, numbered, form->declined.number, form->most) > form->declined.number)
    return WISH_FOR;
  if (is_named)
    return WISH_FOR;
  return numbered || (pins && form->policy == FORM_IF_ASKED) ? WISH_AGAINST : WISH_NONE;
}

void check_form_pins(Context *context, const Pins *pins) {
  Text names = {.context = context};
  for (Parameter parameter = 0; parameter < PARAMETER_COUNT; parameter++)
    text_print(&names, ", %s", parameter_info(parameter)->name);
  EACH (pin, pins->forms) {
    bool is_known = pin->tensor;
    Text all = {.context = context};
    for (const Form *form = forms; form < forms + form_count; form++) {
      if (!form->declined.name)
        continue;
      is_known |= !strcmp(pin->name, form->name) || !strcmp(pin->name, form->declined.name);
      text_print(&all, form->most == 1 ? ", %s" : ", %s, %s", form->name, form->declined.name);
    }
    if (!is_known)
      fail(context, pin->place, "a kernel has no setting '%s'; it has sweep%s%s", pin->name,
           text_string(&names), text_string(&all));
  }
}

static Expr *namesake(Exprs indices, Expr *index) {
  EACH (other, indices)
    if (strcmp((*other)->symbol->name, index->symbol->name) == 0)
      return *other;
  return index;
}

Schedule schedule_of(const Geometry *geometry, const Nest *nest) {
  Context *context = geometry->setting->context;
  const Survey *survey = geometry->survey;
  Exprs indices = nest == survey->nest ? (Exprs){0} : nest_indices(context, nest);
  Schedule schedule = {.with = geometry->with};
  for (int axis = survey->count - 1; axis >= 0; axis--) {
    Walk walk = has_axis(geometry->whole, axis)  ? WALK_WHOLE
                : has_axis(geometry->grid, axis) ? WALK_GRID
                                                 : WALK_LOOP;
    Expr *index = namesake(indices, survey->indices->all.items[axis]);
    PUSH(context, schedule.tilings, (Tiling){index, geometry->choice->sizes[axis], walk});
    schedule.sweep = axis == geometry->sweep && walk == WALK_GRID ? index : schedule.sweep;
  }
  return schedule;
}
