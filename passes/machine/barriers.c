#include "passes/machine/machine.h"

// A ring has barriers of its own, and so has a sieve.
static bool writes_shared(const Statement *s) {
  return s->target && s->target->shared && !s->target->ring && s->kind != STATEMENT_SIEVE;
}

// A run of writes gets one barrier after it, and where it repeats, one before it for the last round's
// readers.
static Block place_in_block(Context *context, const Kernel *kernel, Block block, bool repeats) {
  Block result = {0};
  Tiles fresh = {0};
  EACH (statement, block) {
    Statement *s = *statement;
    bool loops =
        s->kind == STATEMENT_LOOP || (s->kind == STATEMENT_TILES && kernel->schedule->with.persistent);
    s->body = place_in_block(context, kernel, s->body, repeats || loops);
    bool ends_run = false;
    EACH (tile, fresh)
      ends_run = ends_run || !writes_shared(s) || statement_touches(context, s, *tile);
    if (ends_run || (!fresh.count && writes_shared(s) && repeats))
      block_add(context, &result, (Statement){.kind = STATEMENT_BARRIER});
    fresh.count = ends_run ? 0 : fresh.count;
    if (writes_shared(s))
      PUSH(context, fresh, s->target);
    if (s->second_target)
      PUSH(context, fresh, s->second_target);
    s->repeats = repeats;
    PUSH(context, result, s);
  }
  return result;
}

const char *place_barriers(Context *context, Kernel *kernel) {
  kernel->body = place_in_block(context, kernel, kernel->body, false);
  return NULL;
}
