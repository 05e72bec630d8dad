// Sorts what is written by its address, so that each tensor is compared only with those near it.
#include "runtime/list_overlap.h"

#include "runtime/report.h"

#include <stdlib.h>

typedef struct {
  uint64_t low;
  uint64_t reach; // the highest end of this and all before it
  int item, parameter;
} Written;

typedef struct {
  const Execution *items;
  Written *written;
  size_t count;
  tsl_error *error;
} Survey;

static int by_address(const void *a, const void *b) {
  uint64_t first = ((const Written *)a)->low, second = ((const Written *)b)->low;
  return (first > second) - (first < second);
}

static const Footprint *footprint_of(const Survey *survey, const Written *written) {
  return &survey->items[written->item].binding.footprints[written->parameter];
}

static const tsl_parameter *facts_of(const Survey *survey, int item, int parameter) {
  return &survey->items[item].module->plan.parameters.items[parameter].facts;
}

static void list_written(Survey *survey, int item_count) {
  for (int item = 0; item < item_count; item++) {
    const Binding *binding = &survey->items[item].binding;
    for (int k = 0; k < binding->plan->parameters.count; k++)
      if (is_written(&binding->plan->parameters.items[k]) &&
          binding->footprints[k].low != binding->footprints[k].high)
        survey->written[survey->count++] = (Written){binding->footprints[k].low, 0, item, k};
  }
  qsort(survey->written, survey->count, sizeof(Written), by_address);
  uint64_t reach = 0;
  for (Written *written = survey->written; written < survey->written + survey->count; written++) {
    uint64_t high = footprint_of(survey, written)->high;
    written->reach = reach = high > reach ? high : reach;
  }
}

static size_t count_starting_below(const Survey *survey, uint64_t address) {
  size_t low = 0, high = survey->count;
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (survey->written[middle].low < address)
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

static tsl_status check_against_written(const Survey *survey, int item, int parameter) {
  const Footprint *view = &survey->items[item].binding.footprints[parameter];
  if (view->low == view->high)
    return TSL_OK;
  for (size_t i = count_starting_below(survey, view->high); i > 0 && survey->written[i - 1].reach > view->low;
       i--) {
    const Written *written = &survey->written[i - 1];
    if (written->item != item && footprints_overlap(view, footprint_of(survey, written)))
      return REFUSE(survey->error, TSL_ERROR_ARGUMENT,
                    "%s: item %d writes its %s, which overlaps the %s of item %d; give it memory of its own",
                    survey->items[item].module->plan.name, written->item,
                    facts_of(survey, written->item, written->parameter)->name,
                    facts_of(survey, item, parameter)->name, item);
  }
  return TSL_OK;
}

tsl_status check_items_apart(const Execution *items, int count, tsl_error *error) {
  size_t most = 1;
  for (int item = 0; item < count; item++)
    most += (size_t)items[item].module->plan.parameters.count;
  Survey survey = {items, malloc(most * sizeof(Written)), 0, error};
  if (!survey.written)
    return REFUSE(error, TSL_ERROR_MEMORY, "out of memory");
  list_written(&survey, count);
  tsl_status status = TSL_OK;
  for (int item = 0; item < count; item++)
    for (int k = 0; k < items[item].module->plan.parameters.count && status == TSL_OK; k++)
      status = check_against_written(&survey, item, k);
  free(survey.written);
  return status;
}
