#include "compiler/cliffs.h"

#include "compiler/whole_boxes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// No kernel, however little it does, is quicker from its launch to its end.
#define LEAST_KERNEL_US 3.0
// The cache is at most this many times as fast as memory.
#define CACHE_SPEEDUP 3

typedef struct {
  Context *context;
  const Compiled *compiled;
  const Target *target;
  const PieceGraph *graph;
  Pieces by_name;
  PlannedKernel **storers; // for each piece, or NULL
  int *computers;          // for each piece, how many kernels compute it
  VECTOR(PlannedKernel *) planned;
} Assessor;

static int compare_names(const void *a, const void *b) {
  return strcmp(piece_name(*(Piece *const *)a), piece_name(*(Piece *const *)b));
}

static int compare_with_name(const void *name, const void *piece) {
  return strcmp(name, piece_name(*(Piece *const *)piece));
}

static Piece *piece_named(const Assessor *assessor, const char *name) {
  Piece **found = bsearch(name, (const void *)assessor->by_name.items, (size_t)assessor->by_name.count,
                          sizeof(Piece *), compare_with_name);
  return found ? *found : NULL;
}

// A kernel computes what it stores, and all that those read but no kernel stores.
static void list_computed(Assessor *assessor, PlannedKernel *kernel) {
  Table seen = {0};
  for (int at = 0; at < kernel->computed.count; at++) {
    Piece *piece = kernel->computed.items[at];
    assessor->computers[piece->number]++;
    EACH (read, piece->reads)
      if (!assessor->storers[(*read)->number] && !table_get(&seen, *read)) {
        table_set(assessor->context, &seen, *read, *read);
        PUSH(assessor->context, kernel->computed, *read);
      }
  }
}

static void list_planned_kernels(Assessor *assessor) {
  Context *context = assessor->context;
  EACH (stored, assessor->compiled->fusion.stored) {
    PlannedKernel *kernel = NEW(context, PlannedKernel);
    EACH (piece, *stored)
      assessor->storers[(*piece)->number] = kernel;
    PUSH_ALL(context, kernel->computed, *stored);
    kernel->stored_count = stored->count;
    PUSH(context, assessor->planned, kernel);
  }
  EACH (kernel, assessor->planned)
    list_computed(assessor, *kernel);
}

// An update is written under its input's name. Returns the last of that input's tenants that is not yet
// taken.
static const Piece *take_tenant(const Assessor *assessor, const Tensor *input, Table *taken) {
  for (int at = assessor->graph->pieces.count - 1; at >= 0; at--) {
    const Piece *piece = assessor->graph->pieces.items[at];
    if (piece->memory && strcmp(piece->memory->name, input->name) == 0 && !table_get(taken, piece)) {
      table_add(assessor->context, taken, piece);
      return piece;
    }
  }
  return NULL;
}

// A launch that stores no piece, such as a part of a split or a repacking, serves the next one that does.
static void assign_launches(const Assessor *assessor) {
  PlannedKernel *kernel = assessor->planned.count ? LAST(assessor->planned) : NULL;
  Table taken = {0};
  for (int at = assessor->compiled->kernels.count - 1; at >= 0 && kernel; at--) {
    const KernelReport *report = &assessor->compiled->kernels.items[at];
    EACH (write, report->nest->writes) {
      const Piece *piece = write->tensor->is_updated ? take_tenant(assessor, write->tensor, &taken)
                                                     : piece_named(assessor, write->tensor->name);
      kernel = piece && assessor->storers[piece->number] ? assessor->storers[piece->number] : kernel;
    }
    PUSH(assessor->context, kernel->launches, report);
    kernel->predicted_us += report->predicted_us;
    if (!kernel->longest || report->predicted_us > kernel->longest->predicted_us)
      kernel->longest = report;
  }
}

// A better plan would hold a recurrence's states, or a value far larger than the arguments, on the chip.
static bool needs_memory(const Assessor *assessor, const Piece *piece) {
  return !piece_is_huge(assessor->graph, piece) && !piece->definition.step;
}

// Values that pass between kernels may stay in the cache.
static double memory_us(const Assessor *assessor, const PlannedKernel *kernel, Pieces pieces,
                        const NeededWork *needed) {
  double argument_bytes = 0, passed_bytes = 0;
  Table largest = {0};
  for (int at = 0; at < pieces.count; at++) {
    const Piece *piece = pieces.items[at];
    if (piece->memory && at < kernel->stored_count)
      argument_bytes += needed->pieces[piece->number].updated_bytes;
    else if (piece->definition.tensor->role == TENSOR_OUTPUT && at < kernel->stored_count)
      argument_bytes += piece->bytes;
    else if (at < kernel->stored_count && !piece_is_output(piece) && needs_memory(assessor, piece))
      passed_bytes += piece->bytes;
    EACH (reading, needed->pieces[piece->number].readings) {
      const Piece *source = table_get(&assessor->graph->by_tensor, reading->read->tensor);
      const PlannedKernel *storer = source ? assessor->storers[source->number] : NULL;
      const Reading *before = table_get(&largest, reading->read->tensor);
      if ((source && (!storer || storer == kernel || !needs_memory(assessor, source))) ||
          (before && before->bytes >= reading->bytes))
        continue;
      *(source ? &passed_bytes : &argument_bytes) += reading->bytes - (before ? before->bytes : 0);
      table_set(assessor->context, &largest, reading->read->tensor, reading);
    }
  }
  double cached_bytes = fmin(passed_bytes, assessor->target->card.cache_bytes);
  return (argument_bytes + passed_bytes - cached_bytes + cached_bytes / CACHE_SPEEDUP) /
         assessor->target->card.memory_bytes_per_us;
}

// Those whose values are needed by what the kernel stores. Others may be there only for unusual data.
static Pieces needed_pieces(const Assessor *assessor, const PlannedKernel *kernel, const NeededWork *needed) {
  Pieces pieces = {kernel->computed.items, kernel->stored_count, kernel->stored_count};
  Table seen = {0};
  for (int at = 0; at < pieces.count; at++)
    EACH (reading, needed->pieces[pieces.items[at]->number].readings) {
      Piece *read = piece_read(assessor->graph, reading->read);
      if (read && !assessor->storers[read->number] && !table_get(&seen, read)) {
        table_set(assessor->context, &seen, read, read);
        PUSH(assessor->context, pieces, read);
      }
    }
  return pieces;
}

// One for each planned kernel. Those that need the same piece share its work.
static double *kernel_floors_us(const Assessor *assessor, const NeededWork *needed) {
  int count = assessor->planned.count,
      *sharers = NEW_ARRAY(assessor->context, int, assessor->graph->pieces.count + 1);
  Pieces *pieces = NEW_ARRAY(assessor->context, Pieces, count + 1);
  for (int at = 0; at < count; at++) {
    pieces[at] = needed_pieces(assessor, assessor->planned.items[at], needed);
    EACH (piece, pieces[at])
      sharers[(*piece)->number]++;
  }
  double *floors = NEW_ARRAY(assessor->context, double, count + 1);
  for (int at = 0; at < count; at++) {
    const PlannedKernel *kernel = assessor->planned.items[at];
    double tensor_us = 0, thread_us = 0;
    EACH (piece, pieces[at]) {
      tensor_us += needed->pieces[(*piece)->number].tensor_us / sharers[(*piece)->number];
      thread_us += needed->pieces[(*piece)->number].thread_us / sharers[(*piece)->number];
    }
    floors[at] = fmax(fmax(tensor_us, thread_us), fmax(memory_us(assessor, kernel, pieces[at], needed),
                                                       LEAST_KERNEL_US * kernel->launches.count));
  }
  return floors;
}

static Floors floor_of_op(const Assessor *assessor, const NeededWork *needed) {
  Floors floors = {.bytes = needed->argument_bytes};
  double tensor_us = 0, thread_us = 0;
  for (const PieceWork *work = needed->pieces; work < needed->pieces + assessor->graph->pieces.count;
       work++) {
    floors.operations += work->operations;
    tensor_us += work->tensor_us;
    thread_us += work->thread_us;
  }
  floors.floor_us =
      fmax(fmax(tensor_us, thread_us), floors.bytes / assessor->target->card.memory_bytes_per_us);
  floors.kernels = NEW_ARRAY(assessor->context, KernelFloor, assessor->compiled->kernels.count + 1);
  return floors;
}

// `open_us` is its floor if masks let in everything.
static void judge_kernel(const Assessor *assessor, const Evidence *evidence, const PlannedKernel *kernel,
                         double floor_us, double open_us, KernelFloor *floors) {
  const KernelReport *first = assessor->compiled->kernels.items;
  EACH (launch, kernel->launches)
    floors[*launch - first].floor_us = floor_us * (*launch)->predicted_us / kernel->predicted_us;
  if (kernel->predicted_us <= CLIFF_RATIO * floor_us)
    return;
  Cliff *cliff = &floors[kernel->longest - first].cliff;
  *cliff = (Cliff){.predicted_us = kernel->predicted_us, .floor_us = floor_us};
  cliff->rests_on_data = kernel->predicted_us <= CLIFF_RATIO * open_us;
  explain_cliff(evidence, kernel, cliff);
}

Floors find_floors(Context *context, const Request *request, const Compiled *compiled) {
  const Program *program = compiled->build->rewritten;
  Target target = target_for(context, request);
  const PieceGraph *graph = compiled->fusion.graph;
  Assessor assessor = {context,
                       compiled,
                       &target,
                       graph,
                       .storers = NEW_ARRAY(context, PlannedKernel *, graph->pieces.count + 1),
                       .computers = NEW_ARRAY(context, int, graph->pieces.count + 1)};
  EACH (piece, graph->pieces)
    PUSH(context, assessor.by_name, *piece);
  qsort((void *)assessor.by_name.items, (size_t)assessor.by_name.count, sizeof(Piece *), compare_names);
  list_planned_kernels(&assessor);
  assign_launches(&assessor);

  Counter counter = counter_create(context, program, request);
  NeededWork closed = count_needed_work(&counter, graph, &target);
  counter.opens_masks = true;
  NeededWork open = counter.met_mask ? count_needed_work(&counter, graph, &target) : closed;
  Floors floors = floor_of_op(&assessor, &closed);
  Evidence evidence = {&counter, request, &target, graph, &open, assessor.storers, assessor.computers};
  const double *closed_us = kernel_floors_us(&assessor, &closed),
               *open_us = kernel_floors_us(&assessor, &open);
  BoxFinder finder = box_finder_create(&counter, graph);
  for (int at = 0; at < assessor.planned.count; at++) {
    const PlannedKernel *kernel = assessor.planned.items[at];
    if (kernel->predicted_us <= 0)
      continue;
    judge_kernel(&assessor, &evidence, kernel, closed_us[at], open_us[at], floors.kernels);
    floors.kernels[kernel->longest - compiled->kernels.items].whole_boxes = find_whole_boxes(&finder, kernel);
  }
  return floors;
}
