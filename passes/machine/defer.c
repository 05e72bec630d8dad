// While a tile's result is stored the tensor cores idle, and as all blocks store at once, each waits for the
// cache too. Rounded to its type, the result often fits in registers beside the next tile's sums, and one
// that is transposed lies in shared memory anyway. It can then leave a portion at a time, in the steps of
// that tile's loop.
#include "passes/machine/access.h"
#include "passes/machine/machine.h"

// Ends the first step with a dot by a SEND. False if there is none.
static bool add_send(Context *context, Block *block, bool is_in_loop) {
  EACH (s, *block) {
    if (add_send(context, &(*s)->body, is_in_loop || (*s)->kind == STATEMENT_LOOP))
      return true;
    if (is_in_loop && (*s)->kind == STATEMENT_DOT)
      return block_add(context, block, (Statement){.kind = STATEMENT_SEND});
  }
  return false;
}

typedef struct {
  Block *block;
  int position; // of the store
  int64_t bits;
} LargestStore;

// Only one store can wait, so it must stand at one place.
static void find_largest(Context *context, const Kernel *kernel, Block *block, LargestStore *largest) {
  for (int i = 0; i < block->count; i++) {
    Statement *s = block->items[i];
    find_largest(context, kernel, &s->body, largest);
    if (s->kind != STATEMENT_STORE || !s->repeats || !may_defer_store(context, s) ||
        count_places(kernel->body, s) > 1)
      continue;
    int64_t bits = (int64_t)axes_size(s->store.axes) * type_bits(s->store.destination->tensor->type);
    if (bits >= largest->bits)
      *largest = (LargestStore){block, i, bits};
  }
}

// The last result must have left before its place is written again. In shared memory, that is before the
// barrier that heads the writes. Returns -1 if they are not in this block.
static int place_to_flush(Block block, int position) {
  const StoreStatement *store = &block.items[position]->store;
  if (store->boxes)
    return position;
  while (position >= 0 && block.items[position]->target != tile_read_by(store->value))
    position--;
  while (position >= 0 && block.items[position]->kind != STATEMENT_BARRIER)
    position--;
  return position;
}

const char *defer_store(Context *context, Kernel *kernel) {
  LargestStore largest = {0};
  if (kernel->schedule->with.defer && kernel->target->overlap)
    find_largest(context, kernel, &kernel->body, &largest);
  int position = largest.block ? place_to_flush(*largest.block, largest.position) : -1;
  if (position < 0 || !add_send(context, &kernel->body, false))
    return NULL;
  largest.block->items[largest.position]->store.deferred = true;
  block_insert(context, largest.block, position, (Statement){.kind = STATEMENT_FLUSH});
  return NULL;
}
