// Finds the inputs that pass through the cache once. Their lines may be the first to leave it, so they push
// out neither what the kernel reads again nor what would have to be written back.
#include "passes/tile/tiler.h"

// Each half of the cache keeps its own copy of what both halves read.
#define KEPT_SHARE 0.5
// A split's parts round an extent up, which reads nothing twice.
#define MOST_READINGS 1.25

typedef struct {
  Tiler *tiler;
  Exprs repeating; // the counters around a statement that take more than one value
  Table seen;      // reads
  Table readings;  // of each tensor, how many times over it is read
  Tensors tensors;
} StreamFinder;

static double typical(const StreamFinder *finder, Expr *extent) {
  return (double)typical_value(finder->tiler->context, finder->tiler->setting->typical, extent);
}

// The points at which the kernel evaluates a read, counting only the indices that it varies along.
static double points_of(const StreamFinder *finder, const Expr *read) {
  Tiler *tiler = finder->tiler;
  double points = 1;
  EACH (index, tiler->indices->all) {
    bool is_used = false;
    EACH (symbol, read->free)
      is_used |= table_get(&tiler->kernel->origins, *symbol) == *index;
    points *= is_used ? typical(finder, (*index)->symbol->extent) : 1;
  }
  return points;
}

static void note_read(StreamFinder *finder, Expr *read) {
  Context *context = finder->tiler->context;
  if (read->tensor->role != TENSOR_INPUT || table_get(&finder->seen, read))
    return;
  table_set(context, &finder->seen, read, read);
  double *readings = table_get(&finder->readings, read->tensor);
  if (!readings) {
    readings = NEW(context, double);
    table_set(context, &finder->readings, read->tensor, readings);
    PUSH(context, finder->tensors, read->tensor);
  }
  *readings += points_of(finder, read) * type_bits(read->tensor->type) / 8 /
               (tensor_typical_bytes(finder->tiler->setting, read->tensor) + 1);
  EACH (counter, finder->repeating)
    *readings += expr_uses(read, *counter) ? 0 : MOST_READINGS;
}

static void note_counter(StreamFinder *finder, Expr *counter) {
  if (typical(finder, counter->symbol->extent) > 1)
    PUSH(finder->tiler->context, finder->repeating, counter);
}

static void note_block(StreamFinder *finder, Block block) {
  int outside = finder->repeating.count;
  EACH (statement, block) {
    const Statement *s = *statement;
    int around = finder->repeating.count;
    Exprs reads = statement_reads(finder->tiler->context, s);
    EACH (read, reads)
      note_read(finder, *read);
    if (statement_bound_index(s) && table_get(&finder->tiler->kernel->origins, statement_bound_index(s)))
      note_counter(finder, statement_bound_index(s));
    note_block(finder, s->body);
    finder->repeating.count = s->kind == STATEMENT_BIND ? finder->repeating.count : around;
  }
  finder->repeating.count = outside;
}

Tensors streamed_tensors(Tiler *tiler) {
  StreamFinder finder = {.tiler = tiler};
  Tensors streamed = {0};
  if (tiler->nest->step)
    note_counter(&finder, tiler->nest->step);
  note_block(&finder, tiler->kernel->body);
  EACH (tensor, finder.tensors)
    if (*(double *)table_get(&finder.readings, *tensor) < MOST_READINGS &&
        tensor_typical_bytes(tiler->setting, *tensor) > KEPT_SHARE * tiler->setting->target->cache_bytes)
      PUSH(tiler->context, streamed, *tensor);
  return streamed;
}
