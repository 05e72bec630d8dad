// Sums up the typical variant for those who explain and tune it.
#ifndef TESSEL_COMPILER_REPORT_H
#define TESSEL_COMPILER_REPORT_H

#include "compiler/variant.h"

// Fills in all of `compiled` but its build, with up to `alternatives` schedules.
void report_variant(const Setting *setting, const BuiltVariant *built, int alternatives, Compiled *compiled);

#endif
