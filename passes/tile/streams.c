// Finds the inputs that pass through the cache once. Their lines may be the first to leave it, so they push
// out neither what the kernel reads again nor what would have to be written back.
#include "passes/normal/owners.h"
#include "passes/tile/tiler.h"

// Each half of the cache keeps its own copy of what both halves read.
#define KEPT_SHARE 0.5
// A split's parts round an extent up, which reads nothing twice.
#define MOST_READINGS 1.25

// The points at which the kernel evaluates a read, counting only the indices that it varies along.
static double points_of(Tiler *tiler, const Expr *read) {
  double points = 1;
  EACH (index, tiler->indices->all) {
    bool is_used = false;
    EACH (symbol, read->free)
      is_used |= table_get(&tiler->kernel->origins, *symbol) == *index;
    points *= is_used ? (double)typical_length(tiler->setting, *index) : 1;
  }
  return points;
}

// How many times over the block reads the tensor. `counters` number the tiles and the launches around it.
static double readings(Tiler *tiler, const Tensor *tensor, Block block, Exprs counters, Table *seen) {
  double count = 0, bytes = tensor_typical_bytes(tiler->setting, tensor);
  EACH (s, block) {
    if ((*s)->kind == STATEMENT_LOOP && holds_exceptional_end(tiler->context, (*s)->loop.end))
      continue;
    EACH (read, statement_reads(tiler->context, *s)) {
      if ((*read)->tensor != tensor || !table_add(tiler->context, seen, *read))
        continue;
      count += points_of(tiler, *read) * type_bits(tensor->type) / 8 / (bytes + 1);
      EACH (counter, counters)
        count +=
            typical_length(tiler->setting, *counter) > 1 && !expr_uses(*read, *counter) ? MOST_READINGS : 0;
    }
    Exprs inside = counters;
    Expr *index = statement_bound_index(*s);
    if (index && table_get(&tiler->kernel->origins, index))
      PUSH(tiler->context, inside, index);
    count += readings(tiler, tensor, (*s)->body, inside, seen);
    counters = (*s)->kind == STATEMENT_BIND ? inside : counters;
  }
  return count;
}

Tensors streamed_tensors(Tiler *tiler) {
  Tensors streamed = {0};
  Table tried = {0};
  Exprs launches = tiler->nest->step ? exprs_of(tiler->context, tiler->nest->step) : (Exprs){0};
  EACH (s, all_statements(tiler->context, tiler->kernel->body))
    EACH (read, statement_reads(tiler->context, *s)) {
      Tensor *tensor = (*read)->tensor;
      if (tensor->role == TENSOR_INPUT && table_add(tiler->context, &tried, tensor) &&
          tensor_typical_bytes(tiler->setting, tensor) >
              KEPT_SHARE * tiler->setting->target->card.cache_bytes &&
          readings(tiler, tensor, tiler->kernel->body, launches, &(Table){0}) < MOST_READINGS)
        PUSH(tiler->context, streamed, tensor);
    }
  return streamed;
}
