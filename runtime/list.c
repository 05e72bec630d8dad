// Launches a list of calls together. Items that run the same variant form a wave, which goes through the
// variant's launches once: each of its kernels serves many items, by a table with a row for each.
#include "runtime/execution.h"
#include "runtime/list_overlap.h"
#include "runtime/report.h"
#include "runtime/table.h"
#include "support/number.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Waves take turns in the workspace. Items that need this much fill the GPU without the help of others.
#define WAVE_WORKSPACE ((int64_t)256 << 20)

typedef struct {
  Execution **first, **end;
} Wave;

// The rows of a launch that is being filled.
typedef struct {
  _Alignas(EncodedMap) unsigned char words[TABLE_MOST_BYTES];
  EncodedMap maps[TABLE_MOST_BYTES / sizeof(EncodedMap)];
  TableShape shape;
  int32_t rows;
  int64_t blocks;
} Rows;

typedef struct {
  Destination to;
  tsl_error *error;
  int count;
  Execution *items;
  Execution **busy; // those that have work, by variant
  int busy_count;
  uint64_t workspace;
  size_t given, needed;
  Rows *rows; // the start of the one allocation that holds all of these
} List;

static tsl_status blame_item(const List *list, const Execution *item, tsl_status status) {
  if (status == TSL_OK)
    return TSL_OK;
  char subject[32];
  (void)snprintf(subject, sizeof subject, "item %td", item - list->items);
  return attribute_failure(list->error, attribute_failure(list->error, status, subject),
                           item->module->plan.name);
}

static size_t aligned_bytes(size_t bytes) {
  return (size_t)round_up((int64_t)bytes, _Alignof(EncodedMap));
}

static tsl_status create_items(List *list, const tsl_item *items) {
  if (list->count < 0 || (list->count && !items))
    return REFUSE(list->error, TSL_ERROR_ARGUMENT, "expected a list of 0 or more items");
  size_t count = (size_t)list->count;
  size_t own = aligned_bytes(sizeof(Rows) + count * (sizeof(Execution) + sizeof(Execution *))), bytes = own;
  for (int i = 0; i < list->count; i++) {
    if (!items[i].module)
      return REFUSE(list->error, TSL_ERROR_ARGUMENT, "the module of item %d is NULL", i);
    bytes += aligned_bytes(binding_bytes(&items[i].module->plan));
  }
  list->rows = aligned_alloc(_Alignof(EncodedMap), bytes);
  if (!list->rows)
    return REFUSE(list->error, TSL_ERROR_MEMORY, "out of memory");
  list->items = (Execution *)(list->rows + 1);
  list->busy = (Execution **)(list->items + count);
  unsigned char *room = (unsigned char *)list->rows + own;
  for (int i = 0; i < list->count; i++) {
    // What a module caches is hidden from the caller, and locked.
    list->items[i] = (Execution){.module = (tsl_module *)items[i].module};
    binding_place(&list->items[i].binding, &items[i].module->plan, room, list->error);
    room += aligned_bytes(binding_bytes(&items[i].module->plan));
  }
  return TSL_OK;
}

static tsl_status bind_item(Execution *item, const tsl_item *given, bool launching) {
  TRY(bind_shapes(&item->binding, given->arguments, given->count, true));
  TRY(bind_memory(&item->binding, launching));
  return launching ? binding_check_overlap(&item->binding) : TSL_OK;
}

static tsl_status bind_items(List *list, const tsl_item *items, bool launching) {
  TRY(create_items(list, items));
  for (int i = 0; i < list->count; i++) {
    TRY(blame_item(list, &list->items[i], bind_item(&list->items[i], &items[i], launching)));
    if (binding_has_work(&list->items[i].binding))
      list->busy[list->busy_count++] = &list->items[i];
  }
  return launching ? check_items_apart(list->items, list->count, list->error) : TSL_OK;
}

// Few variants are in use, and as a rule one.
static void group_by_variant(List *list) {
  for (int next = 1; next < list->busy_count; next++) {
    for (int i = next; i < list->busy_count; i++) {
      Execution *item = list->busy[i];
      if (item->variant != list->busy[next - 1]->variant)
        continue;
      list->busy[i] = list->busy[next];
      list->busy[next++] = item;
    }
  }
}

static Wave wave_from(const List *list, Execution **first) {
  Wave wave = {first, first};
  for (size_t bytes = 0;
       wave.end < list->busy + list->busy_count && (*wave.end)->variant == (*first)->variant; wave.end++) {
    bytes += (*wave.end)->needed;
    if (wave.end > first && bytes > WAVE_WORKSPACE)
      break;
  }
  return wave;
}

// The items' copies of one buffer lie together, so that one fill clears them all. Returns the bytes in all.
static size_t place_buffers(Wave wave, uint64_t workspace) {
  uint64_t end = 0;
  const Execution *first = *wave.first;
  for (int32_t k = 0; k < first->variant->buffers.count; k++) {
    for (Execution **item = wave.first; item < wave.end; item++) {
      Footprint *buffer = &(*item)->binding.footprints[first->module->plan.parameters.count + k];
      uint64_t bytes = (uint64_t)round_up((int64_t)(buffer->high - buffer->low), TSL_WORKSPACE_ALIGNMENT);
      buffer->low = workspace + end;
      buffer->high = buffer->low + bytes;
      end += bytes;
    }
  }
  return end;
}

static tsl_status lay_out_waves(List *list) {
  for (int i = 0; i < list->busy_count; i++) {
    Execution *item = list->busy[i];
    if (i && item->module == list->busy[i - 1]->module)
      item->residence = list->busy[i - 1]->residence;
    else
      TRY(blame_item(list, item, execution_settle(item, &list->to)));
    TRY(blame_item(list, item, execution_lay_out(item)));
  }
  group_by_variant(list);
  for (Wave wave = {.end = list->busy}; wave.end < list->busy + list->busy_count;) {
    wave = wave_from(list, wave.end);
    list->needed = (size_t)larger((int64_t)list->needed, (int64_t)place_buffers(wave, list->workspace));
  }
  return TSL_OK;
}

static tsl_status send_rows(List *list, const Execution *item, const PlanLaunch *launch) {
  Rows *rows = list->rows;
  if (!rows->rows)
    return TSL_OK;
  uint32_t blocks = (uint32_t)rows->blocks;
  for (int32_t row = rows->rows; row <= rows->shape.rows; row++)
    memcpy(rows->words + row * sizeof blocks, &blocks, sizeof blocks);
  rows->rows = 0;
  rows->blocks = 0;
  return execution_queue(item, &list->to, launch, blocks, (void *[]){rows->words, rows->maps});
}

static void add_row(Rows *rows, const PlanLaunch *launch, void *const *parameters, int64_t blocks) {
  uint32_t start = (uint32_t)rows->blocks;
  memcpy(rows->words + rows->rows * sizeof start, &start, sizeof start);
  unsigned char *word = rows->words + table_row_offset(rows->shape, rows->rows);
  EncodedMap *map = rows->maps + (ptrdiff_t)rows->rows * rows->shape.maps;
  for (int32_t k = 0; k < launch->arguments.count; k++) {
    if (launch->arguments.items[k].passing == PASS_MAP) {
      *map++ = *(const EncodedMap *)parameters[k];
    } else {
      memcpy(word, parameters[k], sizeof(uint64_t));
      word += sizeof(uint64_t);
    }
  }
  rows->rows++;
  rows->blocks += blocks;
}

// An item whose module was not compiled for lists is launched by itself.
static tsl_status queue_item(List *list, Execution *item, const PlanLaunch *launch, int64_t step) {
  CodeEvaluator *evaluator = &item->binding.evaluator;
  evaluator->values[SLOT_STEP] = step;
  if (step > 0)
    evaluator_run(evaluator, launch->first, launch->end);
  int64_t blocks = evaluator->values[launch->blocks];
  if (blocks <= 0)
    return TSL_OK;
  TRY(execution_gather(item, list->to.scope.driver, launch));
  if (!launch->table.rows)
    return execution_queue(item, &list->to, launch, blocks, item->binding.parameters);
  if (list->rows->rows == launch->table.rows || list->rows->blocks + blocks > INT32_MAX)
    TRY(send_rows(list, item, launch));
  add_row(list->rows, launch, item->binding.parameters, blocks);
  return TSL_OK;
}

static tsl_status queue_step(List *list, Wave wave, const PlanLaunch *launch, int64_t step) {
  list->rows->shape = launch->table;
  list->rows->rows = 0;
  list->rows->blocks = 0;
  for (Execution **item = wave.first; item < wave.end; item++)
    if (step < (*item)->binding.evaluator.values[launch->steps])
      TRY(queue_item(list, *item, launch, step));
  return send_rows(list, *wave.first, launch);
}

static tsl_status clear_memory(List *list, Wave wave, int32_t memory) {
  DeviceAddress low = 0, high = 0;
  for (Execution **item = wave.first; item < wave.end; item++) {
    const Footprint *view = &(*item)->binding.footprints[memory];
    if (view->low != high) {
      TRY(destination_clear(&list->to, low, high, list->error));
      low = view->low;
    }
    high = view->high;
  }
  return destination_clear(&list->to, low, high, list->error);
}

// Each launch has its fills once, even if there are no steps.
static tsl_status queue_wave_loop(List *list, Wave wave, const PlanLaunch *first, const PlanLaunch *end) {
  int64_t steps = 1;
  for (Execution **item = wave.first; item < wave.end; item++)
    steps = larger(steps, (*item)->binding.evaluator.values[first->steps]);
  for (int64_t step = 0; step < steps; step++) {
    for (const PlanLaunch *launch = first; launch < end; launch++) {
      for (int32_t k = 0; k < launch->zeroed.count && step == 0; k++)
        TRY(clear_memory(list, wave, launch->zeroed.items[k]));
      TRY(queue_step(list, wave, launch, step));
    }
  }
  return TSL_OK;
}

static tsl_status queue_wave(List *list, Wave wave) {
  const PlanVariant *variant = (*wave.first)->variant;
  const PlanLaunch *first = variant->launches.items;
  for (; first < variant->launches.items + variant->launches.count; first = loop_end(variant, first))
    TRY(queue_wave_loop(list, wave, first, loop_end(variant, first)));
  return TSL_OK;
}

static tsl_status check_shared_workspace(const List *list, Execution item) {
  item.workspace = list->workspace;
  item.given = list->given;
  item.needed = list->needed;
  return execution_check_workspace(&item);
}

static tsl_status queue_waves(List *list) {
  TRY(lay_out_waves(list));
  for (int i = 0; i < list->busy_count; i++) {
    if (list->needed)
      TRY(blame_item(list, list->busy[i], check_shared_workspace(list, *list->busy[i])));
    TRY(blame_item(list, list->busy[i], execution_prepare(list->busy[i])));
  }
  for (Wave wave = {.end = list->busy}; wave.end < list->busy + list->busy_count;) {
    wave = wave_from(list, wave.end);
    TRY(blame_item(list, *wave.first, queue_wave(list, wave)));
  }
  return TSL_OK;
}

static tsl_status work_in_context(List *list, tsl_status (*work)(List *)) {
  if (!list->busy_count)
    return TSL_OK;
  TRY(destination_enter(&list->to, list->busy[0]));
  return scope_leave(&list->to.scope, work(list), list->error);
}

tsl_status tsl_list_launch(const tsl_item *items, int count, tsl_device *device, void *workspace,
                           size_t workspace_bytes, tsl_stream stream, tsl_error *error) {
  List list = {.to = {.device = device, .stream = stream},
               .error = error,
               .count = count,
               .workspace = (uintptr_t)workspace,
               .given = workspace_bytes};
  tsl_status status = bind_items(&list, items, true);
  if (status == TSL_OK)
    status = work_in_context(&list, queue_waves);
  free(list.rows);
  return status;
}

tsl_status tsl_list_check(const tsl_item *items, int count, tsl_error *error) {
  List list = {.error = error, .count = count};
  tsl_status status = bind_items(&list, items, true);
  free(list.rows);
  return status;
}

static bool may_need_workspace(const List *list) {
  for (int i = 0; i < list->busy_count; i++)
    if (list->busy[i]->module->plan.buffers)
      return true;
  return false;
}

tsl_status tsl_list_workspace_size(const tsl_item *items, int count, tsl_device *device, size_t *bytes,
                                   tsl_error *error) {
  if (!bytes)
    return REFUSE(error, TSL_ERROR_ARGUMENT, "the place for the size is NULL");
  List list = {.to = {.device = device}, .error = error, .count = count};
  tsl_status status = bind_items(&list, items, false);
  if (status == TSL_OK && may_need_workspace(&list))
    status = work_in_context(&list, lay_out_waves);
  *bytes = list.needed;
  free(list.rows);
  return status;
}
