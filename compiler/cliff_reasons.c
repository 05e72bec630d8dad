#include "compiler/cliff_reasons.h"

#include "compiler/explain.h"
#include "passes/normal/terms.h"

#include <math.h>

// A cause is named if it alone would make the kernel this many times slower.
#define TELLING_FACTOR 2

typedef struct {
  Context *context;
  const Evidence *evidence;
  const PlannedKernel *kernel;
  const Cliff *cliff;
  double done, needed;         // operations
  const Piece *heaviest;       // whose needed work takes longest
  const KernelReport *busiest; // the launch that does most operations
} Inquiry;

typedef struct {
  const char *words; // NULL if this is not a cause
  const Piece *piece;
} Cause;

static const PieceWork *work_of(const Inquiry *inquiry, const Piece *piece) {
  return &inquiry->evidence->needed->pieces[piece->number];
}

static double work_us(const Inquiry *inquiry, const Piece *piece) {
  return fmax(work_of(inquiry, piece)->tensor_us, work_of(inquiry, piece)->thread_us);
}

static bool is_loaded(const Inquiry *inquiry, const Piece *piece) {
  const PlannedKernel *storer = inquiry->evidence->storers[piece->number];
  return storer && storer != inquiry->kernel;
}

// Whether something that takes so long at peak rates is worth naming beside the predicted time.
static bool tells(const Inquiry *inquiry, double us) {
  return us >= inquiry->cliff->predicted_us / (2 * CLIFF_RATIO);
}

static Cause launches_each_step(const Inquiry *inquiry) {
  EACH (piece, inquiry->kernel->computed) {
    Expr *step = (*piece)->definition.step;
    if (step && inquiry->busiest->nest->carried)
      return (Cause){format_string(inquiry->context, "it takes the %.0f steps of %s one after another",
                                   count_points(inquiry->evidence->counter, (Exprs){&step, 1, 1}),
                                   step->symbol->name),
                     *piece};
    if (step && inquiry->busiest->nest->step)
      return (Cause){format_string(inquiry->context, "it takes one launch for each of the %.0f steps of %s",
                                   count_points(inquiry->evidence->counter, (Exprs){&step, 1, 1}),
                                   step->symbol->name),
                     *piece};
  }
  return (Cause){0};
}

static Cause moves_huge_value(const Inquiry *inquiry, const Piece *piece, const char *verb) {
  const Evidence *evidence = inquiry->evidence;
  if (piece_is_output(piece) || piece->keeps_few_steps || !piece_is_huge(evidence->graph, piece) ||
      !tells(inquiry, piece->bytes / evidence->target->card.memory_bytes_per_us))
    return (Cause){0};
  return (Cause){format_string(inquiry->context, "it %s all %s of %s, far more than the arguments hold", verb,
                               amount_string(inquiry->context, piece->bytes, "B"), piece_name(piece)),
                 piece};
}

static Cause stores_huge_value(const Inquiry *inquiry) {
  Cause cause = {0};
  for (int at = 0; at < inquiry->kernel->stored_count && !cause.words; at++)
    cause = moves_huge_value(inquiry, inquiry->kernel->computed.items[at], "stores");
  EACH (piece, inquiry->kernel->computed)
    EACH (read, (*piece)->reads)
      if (!cause.words && is_loaded(inquiry, *read))
        cause = moves_huge_value(inquiry, *read, "loads");
  return cause;
}

// Tensor cores' operations are counted; elsewhere the predicted time tells whether there was room for these.
static bool seems_to_do(const Inquiry *inquiry, double operations) {
  const Target *target = inquiry->evidence->target;
  if (inquiry->busiest->tensor_cores)
    return inquiry->done - inquiry->needed >= operations / TELLING_FACTOR;
  double us = operations / 2 / FLOAT_MACS / target->card.processors / target->card.cycles_per_us;
  return us <= inquiry->cliff->predicted_us * TELLING_FACTOR && us * 1e3 >= inquiry->cliff->predicted_us;
}

// The piece that has the most points left out by conditions, if the kernel seems to visit them.
static const Piece *most_diluted(const Inquiry *inquiry) {
  const Piece *found = NULL;
  double most = TELLING_FACTOR * inquiry->needed;
  EACH (piece, inquiry->kernel->computed) {
    double left_out = work_of(inquiry, *piece)->dense_operations - work_of(inquiry, *piece)->operations;
    if (left_out > most && seems_to_do(inquiry, left_out)) {
      most = left_out;
      found = *piece;
    }
  }
  return found;
}

static Cause visits_zeros(const Inquiry *inquiry) {
  const Piece *piece = most_diluted(inquiry);
  if (!piece)
    return (Cause){0};
  const PieceWork *work = work_of(inquiry, piece);
  const char *verb = work->tensor_us > 0 ? "multiplies zeros" : "tests points that are left out";
  if (work->operations * 1e9 < work->dense_operations)
    return (Cause){
        format_string(inquiry->context, "it %s: next to none of %s's points count", verb, piece_name(piece)),
        piece};
  return (Cause){format_string(inquiry->context, "it %s: only 1 in %.0f of %s's points counts", verb,
                               work->dense_operations / work->operations, piece_name(piece)),
                 piece};
}

// Only what is computed inside a reduction, or in several kernels, can be computed again.
static const Piece *most_repeatable(const Inquiry *inquiry) {
  const Piece *found = NULL;
  Table inside = {0};
  EACH (piece, inquiry->kernel->computed) {
    bool is_inside = table_get(&inside, *piece),
         is_shared = inquiry->evidence->computers[(*piece)->number] > 1;
    EACH (read, (*piece)->reads)
      if (is_inside || (*piece)->reduces)
        table_set(inquiry->context, &inside, *read, *read);
    if ((is_inside || is_shared) && (*piece)->reduces &&
        (!found || work_of(inquiry, *piece)->operations > work_of(inquiry, found)->operations))
      found = *piece;
  }
  return found && work_of(inquiry, found)->operations >= inquiry->needed / 16 ? found : NULL;
}

// Whether whole tiles of points that conditions leave out could make up most of the further work.
static bool has_partial_tiles(const Inquiry *inquiry) {
  double left_out = 0;
  EACH (piece, inquiry->kernel->computed)
    left_out += work_of(inquiry, *piece)->dense_operations - work_of(inquiry, *piece)->operations;
  return left_out * TELLING_FACTOR >= inquiry->done - inquiry->needed;
}

static Cause does_more_work(const Inquiry *inquiry) {
  Context *context = inquiry->context;
  if (inquiry->needed == 0 || inquiry->done <= TELLING_FACTOR * inquiry->needed || most_diluted(inquiry))
    return (Cause){0};
  bool is_masked = has_partial_tiles(inquiry);
  const Piece *piece = is_masked ? NULL : most_repeatable(inquiry);
  if (piece) {
    double times = 1 + (inquiry->done - inquiry->needed) / work_of(inquiry, piece)->operations;
    return (Cause){
        format_string(context, "it computes %s again, about %.0f times in all", piece_name(piece), times),
        piece};
  }
  if (!inquiry->busiest->tensor_cores)
    return (Cause){0};
  return (Cause){format_string(context, "it multiplies zeros: %s only 1 in %.0f of its tiles' points",
                               is_masked ? "its conditions let in" : "short axes fill",
                               inquiry->done / inquiry->needed),
                 inquiry->heaviest};
}

static Cause lacks_tensor_cores(const Inquiry *inquiry) {
  const Piece *found = NULL, *recurrence = NULL;
  double tensor_us = 0, thread_us = 0;
  EACH (piece, inquiry->kernel->computed) {
    const PieceWork *work = work_of(inquiry, *piece);
    tensor_us += work->tensor_us;
    thread_us += work->thread_us;
    if (work->tensor_us > (found ? work_of(inquiry, found)->tensor_us : 0))
      found = *piece;
    if (work->tensor_us > 0 && ((*piece)->definition.step || (*piece)->definition.value->op == OP_SCAN))
      recurrence = *piece;
    EACH (read, (*piece)->reads)
      recurrence = work->tensor_us > 0 && (*read)->definition.step ? *read : recurrence;
  }
  double without_us = tensor_us * inquiry->evidence->target->card.tensor_macs / FLOAT_MACS;
  if (!found || inquiry->busiest->tensor_cores || without_us < fmax(thread_us, inquiry->cliff->floor_us))
    return (Cause){0};
  const char *why = inquiry->busiest->why_no_tensor_cores;
  if (recurrence)
    why = "the recurrence is taken step by step, not in chunks";
  else if (!why)
    why = work_of(inquiry, found)->gathers ? "a factor is gathered for each row, so no two rows share it"
                                           : "its factors and conditions do not fall into two sides";
  return (Cause){format_string(inquiry->context, "it uses no tensor cores: %s", why),
                 recurrence ? recurrence : found};
}

static Cause copies_first(const Inquiry *inquiry) {
  const KernelReport *longest = inquiry->kernel->longest;
  if (longest == inquiry->busiest || longest->operations > 0)
    return (Cause){0};
  return (Cause){.words = format_string(inquiry->context, "it spends %.0f%% of its time on the copy %s",
                                        100 * longest->predicted_us / inquiry->cliff->predicted_us,
                                        longest->nest->writes.items[0].tensor->name)};
}

static Cause has_few_blocks(const Inquiry *inquiry) {
  int64_t blocks = inquiry->kernel->longest->blocks;
  int processors = inquiry->evidence->target->card.processors;
  if (blocks * TELLING_FACTOR > processors)
    return (Cause){0};
  return (Cause){format_string(inquiry->context, "it has too few blocks: %d for %d multiprocessors",
                               (int)blocks, processors),
                 NULL};
}

// In bytes, up to a vector's: of the runs in which a read can be loaded.
static int widest_load(const Inquiry *inquiry, Expr *read) {
  const Evidence *evidence = inquiry->evidence;
  const Tensors *parameters = &evidence->graph->program->parameters;
  LayoutHint layout = {read->count - 1, VECTOR_BYTES};
  for (int at = 0; evidence->request->layouts && at < parameters->count; at++)
    layout = parameters->items[at] == read->tensor ? evidence->request->layouts[at] : layout;
  int bits = type_bits(read->tensor->type);
  if (layout.inner_axis < 0 || expr_holds(read->operands[layout.inner_axis], OP_READ))
    return bits / 8;
  if (evidence->request->layouts || read->count == 1 || read->tensor->role == TENSOR_INTERMEDIATE)
    return layout.alignment;
  int64_t row = typical_value(inquiry->context, &evidence->counter->typical, LAST(read->tensor->shape));
  return (int)common_divisor(row * bits / 8, VECTOR_BYTES);
}

static Cause loads_single_elements(const Inquiry *inquiry) {
  EACH (piece, inquiry->kernel->computed)
    EACH (reading, work_of(inquiry, *piece)->readings) {
      Expr *read = reading->read;
      const Piece *source = piece_read(inquiry->evidence->graph, read);
      double loads = count_points(inquiry->evidence->counter, read->free);
      // A single element costs as much as a whole vector.
      if ((!source || is_loaded(inquiry, source)) && read->count &&
          tells(inquiry, loads * VECTOR_BYTES / inquiry->evidence->target->card.memory_bytes_per_us) &&
          widest_load(inquiry, read) * 8 <= type_bits(read->tensor->type))
        return (Cause){format_string(inquiry->context, "it loads single elements of %s, %s",
                                     read->tensor->name,
                                     nodes_of_op(inquiry->context, read, OP_READ).count > 1
                                         ? "which are gathered"
                                         : "whose rows are not aligned runs"),
                       *piece};
    }
  return (Cause){0};
}

// The first that is found gives the line.
static Cause (*const causes[])(const Inquiry *) = {launches_each_step, stores_huge_value,    visits_zeros,
                                                   does_more_work,     lacks_tensor_cores,   copies_first,
                                                   has_few_blocks,     loads_single_elements};

Place piece_place(const Piece *piece) {
  return piece->is_named || !piece->definition.tensor->place.source ? piece->definition.place
                                                                    : piece->definition.tensor->place;
}

void explain_cliff(const Evidence *evidence, const PlannedKernel *kernel, Cliff *cliff) {
  Context *context = evidence->counter->context;
  Inquiry inquiry = {
      context, evidence, kernel, cliff, .heaviest = kernel->computed.items[0], .busiest = kernel->longest};
  EACH (launch, kernel->launches) {
    inquiry.done += (*launch)->operations;
    inquiry.busiest = (*launch)->operations > inquiry.busiest->operations ? *launch : inquiry.busiest;
  }
  EACH (piece, kernel->computed) {
    inquiry.needed += work_of(&inquiry, *piece)->operations / evidence->computers[(*piece)->number];
    if (work_us(&inquiry, *piece) > work_us(&inquiry, inquiry.heaviest))
      inquiry.heaviest = *piece;
  }
  Text reason = {.context = context};
  const Piece *blamed = NULL;
  for (int at = 0; at < COUNT_OF(causes) && !cliff->rests_on_data; at++) {
    Cause cause = causes[at](&inquiry);
    if (cause.words)
      text_print(&reason, "%s%s", reason.length ? "; " : "", cause.words);
    blamed = blamed ? blamed : cause.piece;
  }
  if (cliff->rests_on_data)
    text_print(&reason,
               "its work depends on a mask that only the launch knows, which may let in next to nothing");
  else if (!reason.length)
    text_print(&reason, "it is limited by %s", kernel->longest->limit);
  cliff->reason = text_string(&reason);
  cliff->place = piece_place(blamed ? blamed : inquiry.heaviest);
  EACH (piece, kernel->computed)
    cliff->place = cliff->place.source ? cliff->place : piece_place(*piece);
}
