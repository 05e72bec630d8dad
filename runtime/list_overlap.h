// The items of a list run side by side, so none may write what another uses.
#ifndef TESSEL_RUNTIME_LIST_OVERLAP_H
#define TESSEL_RUNTIME_LIST_OVERLAP_H

#include "runtime/execution.h"

// The items must have their memory bound.
tsl_status check_items_apart(const Execution *items, int count, tsl_error *error);

#endif
