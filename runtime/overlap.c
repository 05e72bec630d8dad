// Two views meet if a sum of strides, each taken a bounded number of times, can reach a target. Taking the
// largest stride first leaves one or two choices for each, unless the strides are irregular.
#include "runtime/overlap.h"

#include "support/number.h"
#include "tessel/tensor.h"

#include <stdlib.h>

// In elements. Small enough that no sum below can overflow.
#define REACH_LIMIT ((int64_t)1 << 54)
#define SEARCH_LIMIT 100000

typedef struct {
  int64_t stride, most;
} Stepping;

// By falling stride, and no two strides are equal.
typedef struct {
  Stepping items[2 * TSL_MAX_RANK + 1];
  int count;
} Steppings;

bool footprint_measure(Footprint *footprint, uint64_t address) {
  int64_t below = 0, above = 0;
  bool fits = true;
  footprint->low = footprint->high = address;
  for (int axis = 0; axis < footprint->rank; axis++) {
    int64_t reach;
    if (footprint->shape[axis] == 0)
      return true;
    if (__builtin_mul_overflow(footprint->shape[axis] - 1, footprint->strides[axis], &reach) ||
        reach > REACH_LIMIT || reach < -REACH_LIMIT)
      fits = false;
    else
      *(reach < 0 ? &below : &above) += llabs(reach);
  }
  if (!fits || below + above > REACH_LIMIT)
    return false;
  footprint->low -= (uint64_t)(below * footprint->bits + 7) / 8;
  footprint->high += (uint64_t)((above + 1) * footprint->bits + 7) / 8;
  return true;
}

static void add_stepping(Steppings *steppings, int64_t stride, int64_t most) {
  int place = 0;
  while (place < steppings->count && steppings->items[place].stride > stride)
    place++;
  if (place < steppings->count && steppings->items[place].stride == stride) {
    steppings->items[place].most += most;
    return;
  }
  for (int k = steppings->count++; k > place; k--)
    steppings->items[k] = steppings->items[k - 1];
  steppings->items[place] = (Stepping){stride, most};
}

// Whether steps from `first` on can add up to `target`. `total` is the most that they can reach.
static bool can_reach(const Steppings *steppings, int first, int64_t total, int64_t target, int *budget) {
  if (first == steppings->count || target < 0 || target > total)
    return target == 0;
  Stepping step = steppings->items[first];
  int64_t rest = total - step.stride * step.most, last = smaller(step.most, target / step.stride);
  for (int64_t times = larger(0, ceil_divide(target - rest, step.stride)); times <= last; times++)
    if (--*budget < 0 || can_reach(steppings, first + 1, rest, target - times * step.stride, budget))
      return true;
  return false;
}

static bool is_reachable(const Steppings *steppings, int64_t target) {
  int64_t total = 0;
  for (int k = 0; k < steppings->count; k++)
    total += steppings->items[k].stride * steppings->items[k].most;
  int budget = SEARCH_LIMIT;
  return can_reach(steppings, 0, total, target, &budget);
}

// Adds the axes in half bytes. Returns the half bytes from `low` to the lowest element, which is 0 or 1.
static int64_t add_axes(Steppings *steppings, const Footprint *view, int64_t *span) {
  int64_t unit = view->bits / 4, below = 0;
  *span = unit - 1;
  add_stepping(steppings, 1, unit - 1);
  for (int axis = 0; axis < view->rank; axis++) {
    if (view->shape[axis] < 2 || view->strides[axis] == 0)
      continue;
    int64_t stride = llabs(view->strides[axis]) * unit, most = view->shape[axis] - 1;
    add_stepping(steppings, stride, most);
    *span += stride * most;
    below += view->strides[axis] < 0 ? stride * most : 0;
  }
  return below % 2;
}

bool footprints_overlap(const Footprint *a, const Footprint *b) {
  if (a->high <= b->low || b->high <= a->low || a->low == a->high || b->low == b->high)
    return false;
  // Walk up from the start of `a` and down from the end of `b`: they meet if the steps cover the distance.
  Steppings steppings = {.count = 0};
  int64_t span_a, span_b;
  int64_t start_a = add_axes(&steppings, a, &span_a), start_b = add_axes(&steppings, b, &span_b);
  return is_reachable(&steppings, 2 * (int64_t)(b->low - a->low) + start_b + span_b - start_a);
}

// The usual case: from the last axis to the first, each stride steps over all that lies within it.
static bool is_row_major(const Footprint *view) {
  int64_t within = 0;
  for (int axis = view->rank - 1; axis >= 0; axis--) {
    if (view->shape[axis] < 2)
      continue;
    if (view->strides[axis] <= within)
      return false;
    within += view->strides[axis] * (view->shape[axis] - 1);
  }
  return true;
}

// Whether a move that leaves earlier axes alone, goes forward on `leader` and either way on later axes can
// come back to where it started.
static bool repeats_along(const Footprint *view, int leader) {
  Steppings steppings = {.count = 0};
  int64_t target = -llabs(view->strides[leader]);
  add_stepping(&steppings, -target, view->shape[leader] - 2);
  for (int axis = leader + 1; axis < view->rank; axis++) {
    if (view->shape[axis] < 2)
      continue;
    add_stepping(&steppings, llabs(view->strides[axis]), 2 * (view->shape[axis] - 1));
    target += llabs(view->strides[axis]) * (view->shape[axis] - 1);
  }
  return is_reachable(&steppings, target);
}

bool footprint_repeats(const Footprint *footprint) {
  if (footprint->low == footprint->high || is_row_major(footprint))
    return false;
  // Last axis first, so that a zero stride is found before any search could divide by it.
  for (int axis = footprint->rank - 1; axis >= 0; axis--)
    if (footprint->shape[axis] > 1 && (footprint->strides[axis] == 0 || repeats_along(footprint, axis)))
      return true;
  return false;
}
