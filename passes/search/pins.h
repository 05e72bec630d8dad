// Between the schedules that users write and read, and the choices that the search works on.
#ifndef TESSEL_PASSES_SEARCH_PINS_H
#define TESSEL_PASSES_SEARCH_PINS_H

#include "passes/search/climb.h"

// -1 if the nest has no such index.
int axis_named(const Survey *survey, const char *name);
// These three fail where a pin names what the nest lacks, or asks for what it cannot do.
int pinned_axis(Context *context, const Survey *survey, const char *name, Place place);
Choice pinned_choice(const Setting *setting, const Survey *survey, const Pins *pins);
Repacks pinned_repacks(Context *context, const Survey *survey, const Pins *pins);
// Whether the pins' tilings could apply to this form of the nest.
bool pins_suit(const Survey *survey, const Pins *pins);

Schedule schedule_of(Context *context, const Survey *survey, const Candidate *candidate);

#endif
