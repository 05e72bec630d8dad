// Between the schedules that users write and read, and the choices that the search works on.
#ifndef TESSEL_PASSES_SEARCH_PINS_H
#define TESSEL_PASSES_SEARCH_PINS_H

#include "passes/forms/forms.h"

// What the forms and the pins settle: sizes that are not 0, with their walks, and the parameters that are not
// open. `pins` may be NULL. Fails where a pin names what the nest lacks, or asks for what it cannot do.
Choice pinned_choice(const Setting *setting, const Formed *formed, const Pins *pins);
// Whether the pins' tilings could apply to this form of the nest.
bool pins_suit(const Survey *survey, const Pins *pins);

typedef enum { WISH_NONE, WISH_AGAINST, WISH_FOR } Wish;
Wish pinned_wish(Context *context, const Pins *pins, const Form *form);
// Fails for a setting that is no parameter, and that no form knows.
void check_form_pins(Context *context, const Pins *pins);

// For a nest whose indices have the same names as the geometry's.
Schedule schedule_of(const Geometry *geometry, const Nest *nest);

#endif
