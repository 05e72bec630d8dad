// Finds the inputs that pass through the cache once. Their lines may be the first to leave it, so they push
// out neither what the kernel reads again nor what would have to be written back.
#include "passes/tile/tiler.h"

// Each half of the cache keeps its own copy of what both halves read.
#define KEPT_SHARE 0.5
// A split's parts round an extent up, which reads nothing twice.
#define MOST_READINGS 1.25

typedef struct {
  Tiler *tiler;
  Table seen;     // reads
  Table readings; // of each tensor, how many times over it is read
  Tensors tensors;
} StreamFinder;

// The points at which the kernel evaluates a read, counting only the indices that it varies along.
static double points_of(const StreamFinder *finder, const Expr *read) {
  Tiler *tiler = finder->tiler;
  double points = 1;
  EACH (index, tiler->indices->all) {
    bool is_used = false;
    EACH (symbol, read->free)
      is_used |= table_get(&tiler->kernel->origins, *symbol) == *index;
    points *= is_used ? (double)typical_length(tiler->setting, *index) : 1;
  }
  return points;
}

static void note_read(StreamFinder *finder, Expr *read, Exprs counters) {
  const Setting *setting = finder->tiler->setting;
  if (read->tensor->role != TENSOR_INPUT || !table_add(setting->context, &finder->seen, read))
    return;
  if (!table_get(&finder->readings, read->tensor))
    PUSH(setting->context, finder->tensors, read->tensor);
  double *readings = TABLE_RECORD(setting->context, &finder->readings, read->tensor, double);
  *readings += points_of(finder, read) * type_bits(read->tensor->type) / 8 /
               (tensor_typical_bytes(setting, read->tensor) + 1);
  EACH (counter, counters)
    *readings += typical_length(setting, *counter) > 1 && !expr_uses(read, *counter) ? MOST_READINGS : 0;
}

// `counters` number the tiles and the launches around the block.
static void note_block(StreamFinder *finder, Block block, Exprs counters) {
  Tiler *tiler = finder->tiler;
  EACH (s, block) {
    Exprs reads = statement_reads(tiler->context, *s), inside = counters;
    EACH (read, reads)
      note_read(finder, *read, counters);
    Expr *index = statement_bound_index(*s);
    if (index && table_get(&tiler->kernel->origins, index))
      PUSH(tiler->context, inside, index);
    note_block(finder, (*s)->body, inside);
    counters = (*s)->kind == STATEMENT_BIND ? inside : counters;
  }
}

Tensors streamed_tensors(Tiler *tiler) {
  StreamFinder finder = {.tiler = tiler};
  Tensors streamed = {0};
  Expr *step = tiler->nest->step;
  note_block(&finder, tiler->kernel->body, step ? (Exprs){&step, 1, 1} : (Exprs){0});
  EACH (tensor, finder.tensors)
    if (*(double *)table_get(&finder.readings, *tensor) < MOST_READINGS &&
        tensor_typical_bytes(tiler->setting, *tensor) > KEPT_SHARE * tiler->setting->target->cache_bytes)
      PUSH(tiler->context, streamed, *tensor);
  return streamed;
}
