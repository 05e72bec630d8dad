// A standby kernel (nest.h) has work only for unusual data, and then only in some of its tiles. Its features
// are those of a kernel that is busy everywhere, so this adds what they miss.
#ifndef TESSEL_PASSES_COST_STANDBY_H
#define TESSEL_PASSES_COST_STANDBY_H

#include "passes/cost/geometry.h"

// What a launch adds if each of its tiles only loads a word, and finds that it has nothing to do.
double idle_us(const Target *target, double tiles, int warps);
// What to weigh beside its price, `us`, in choosing its tiles. It is negative where few can be busy.
double standby_risk_us(const Geometry *geometry, double us);

#endif
