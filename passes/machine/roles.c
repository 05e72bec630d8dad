// Slices the kernel in two. The copying warps get the control flow and each copy from memory to shared
// memory; the computing warps get the rest, and acquire and release each copy's ring around the statements
// that read it.
#include "passes/machine/access.h"
#include "passes/machine/machine.h"

typedef struct {
  Statement *copy;
  int first, last; // the positions of its readers in the block
} Transfer;

typedef struct {
  Context *context;
  Kernel *kernel;
} Splitter;

static bool is_copy(Context *context, const Statement *s) {
  return s->kind == STATEMENT_ASSIGN && s->target->shared && plain_read(s->value) &&
         !reads_tiles(context, s->value);
}

static bool holds_copy(Context *context, Block block) {
  EACH (s, block)
    if (is_copy(context, *s) || holds_copy(context, (*s)->body))
      return true;
  return false;
}

static bool choose_method(Splitter *splitter, Statement *s) {
  Context *context = splitter->context;
  Kernel *kernel = splitter->kernel;
  Expr *read = plain_read(s->value);
  if (s->value == read && read->tensor->type == s->target->tensor.type &&
      plan_boxes(context, kernel, read, s->target->shared, s)) {
    s->layout = NULL;
    return true;
  }
  s->layout = coalesced_layout(context, axes_led_by(context, s->target->axes, inner_lane(kernel, read)),
                               GROUP_WARPS, access_vector(kernel, read));
  return false;
}

// Neighbouring dots run as one, so their operands may as well arrive as one.
static void find_readers(Context *context, Block rest, const Tile *tile, int *first, int *last) {
  *first = *last = -1;
  for (int i = 0; i < rest.count; i++)
    if (statement_touches(context, rest.items[i], tile)) {
      *first = *first < 0 ? i : *first;
      *last = i;
    }
  ENSURE(context, *first >= 0);
  while (*first > 0 && rest.items[*first]->kind == STATEMENT_DOT &&
         rest.items[*first - 1]->kind == STATEMENT_DOT)
    --*first;
  while (*last + 1 < rest.count && rest.items[*last]->kind == STATEMENT_DOT &&
         rest.items[*last + 1]->kind == STATEMENT_DOT)
    ++*last;
}

typedef VECTOR(Transfer) Transfers;

static void add_to_transfer(Splitter *splitter, Transfers *transfers, Block rest, Statement *s, int stages) {
  Context *context = splitter->context;
  Transfer wanted = {0}, *found = NULL;
  bool uses_tma = choose_method(splitter, s);
  find_readers(context, rest, s->target, &wanted.first, &wanted.last);
  EACH (transfer, *transfers)
    if (transfer->first == wanted.first && transfer->last == wanted.last &&
        transfer->copy->ring->uses_tma == uses_tma)
      found = transfer;
  if (!found) {
    Ring *ring = NEW(context, Ring);
    *ring = (Ring){.number = splitter->kernel->rings.count, .stages = stages, .uses_tma = uses_tma};
    PUSH(context, splitter->kernel->rings, ring);
    wanted.copy =
        block_add(context, &(Block){0}, (Statement){STATEMENT_COPY, .place = s->place, .ring = ring});
    PUSH(context, *transfers, wanted);
    found = &LAST(*transfers);
  }
  s->target->ring = found->copy->ring;
  PUSH(context, found->copy->body, s);
}

// Returns the computing warps' block, and appends the copying warps' to `copier`.
static Block split_block(Splitter *splitter, Block block, Block *copier) {
  Context *context = splitter->context;
  Block rest = {0}, result = {0};
  bool is_innermost = true;
  EACH (s, block) {
    is_innermost = is_innermost && !holds_copy(context, (*s)->body);
    if (!is_copy(context, *s))
      PUSH(context, rest, *s);
  }
  Transfers transfers = {0};
  int stages = is_innermost && splitter->kernel->target->pipelining
                   ? splitter->kernel->schedule->knobs[KNOB_STAGES]
                   : 1;
  EACH (s, block)
    if (is_copy(context, *s))
      add_to_transfer(splitter, &transfers, rest, *s, stages);
  for (int i = 0; i < rest.count; i++) {
    Statement *s = rest.items[i];
    EACH (transfer, transfers)
      if (transfer->first == i) {
        PUSH(context, *copier, transfer->copy);
        block_add(context, &result, (Statement){STATEMENT_ACQUIRE, .ring = transfer->copy->ring});
      }
    if (holds_copy(context, s->body)) {
      Statement *clone = block_add(context, copier, *s);
      clone->body = (Block){0};
      s->body = split_block(splitter, s->body, &clone->body);
    } else if (s->kind == STATEMENT_BIND || (s->target && s->target->steers)) {
      block_add(context, copier, *s);
    }
    PUSH(context, result, s);
    EACH (transfer, transfers)
      if (transfer->last == i)
        block_add(context, &result, (Statement){STATEMENT_RELEASE, .ring = transfer->copy->ring});
  }
  return result;
}

const char *split_roles(Context *context, Kernel *kernel) {
  Splitter splitter = {context, kernel};
  if (!kernel->target->warp_roles || !block_holds(kernel->body, STATEMENT_DOT) ||
      !holds_copy(context, kernel->body))
    return NULL;
  kernel->body = split_block(&splitter, kernel->body, &kernel->copier);
  kernel->copy_warps = GROUP_WARPS;
  return NULL;
}
