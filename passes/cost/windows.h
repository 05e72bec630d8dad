// How long a range is expected to be, if data give an end of it. Segments divide their index among them. The
// windows of attention do not: neighbouring rows share most of theirs.
#ifndef TESSEL_PASSES_COST_WINDOWS_H
#define TESSEL_PASSES_COST_WINDOWS_H

#include "ir/nest/setting.h"
#include "passes/normal/fold.h"

// The share of a window's extent, given the share that the ends which are not loaded leave.
double window_share(double extent, double share);
// Whether ranges of the index are taken to be windows. Both ends are loaded, and are as bounds_index gives
// them.
bool are_windows(const Setting *setting, const Fold *fold, Expr *index, Expr *minus_first, Expr *last);

#endif
