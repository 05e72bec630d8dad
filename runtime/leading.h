// Leading axes at a launch. A module has a fixed number of axes for `...`, usually one, and a call may have
// any number. Neighbours whose strides allow it in every tensor are walked as one: dense tensors [2, 3, N]
// and [2, 3] run as [6, N] and [6].
#ifndef TESSEL_RUNTIME_LEADING_H
#define TESSEL_RUNTIME_LEADING_H

#include "runtime/plan.h"

typedef struct {
  int first;            // the first tensor given that has them; -1 if there is none
  int rank;             // how many the call has
  const int64_t *shape; // their extents
  uint32_t breaks;      // a bit for each that cannot be walked as one with those before it
  int breaker;          // a tensor whose strides cause a break
} CallAxes;

// Checks that the tensors agree. Those not given do not count. Without `reads_strides`, all are taken as
// dense.
tsl_status call_axes_find(CallAxes *axes, const PlanParameter *parameters, const tsl_argument *arguments,
                          int count, bool reads_strides, tsl_error *error);
// The fewest axes as which they can be walked.
int call_axes_fewest(const CallAxes *axes);
// Refuses a call that needs more than `walked` axes.
tsl_status call_axes_check(const CallAxes *axes, const PlanParameter *parameters, int walked,
                           tsl_error *error);
// Writes `walked` extents, which must be enough. If `given` strides are not NULL, it writes strides too.
void call_axes_join(const CallAxes *axes, int walked, const int64_t *given, int64_t *extents,
                    int64_t *strides);
// The tensor with the parameter's rank. `shape` and `strides` are room for that many values.
tsl_tensor call_axes_fold(const CallAxes *axes, const tsl_parameter *parameter, tsl_tensor tensor,
                          int64_t *shape, int64_t *strides);

#endif
