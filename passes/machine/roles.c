// Slices the kernel in two. The copying warps get the control flow and each copy from memory to shared
// memory; the computing warps get the rest, and acquire and release each copy's ring around the statements
// that read it. A schedule that prefetches has no copying warps, and its copies stay beside their rings.
#include "ir/tile/cutoff.h"
#include "passes/machine/access.h"
#include "passes/machine/machine.h"

typedef struct {
  Statement *copy;
  Ring *ring;
  int first, last; // the positions of its readers in the block
} Handover;

typedef struct {
  Context *context;
  Kernel *kernel;
  Exprs own;     // the indices that differ among the blocks of a cluster
  bool diverges; // those blocks may not reach the same copies
} Splitter;

static bool is_copy(Context *context, const Statement *s) {
  return copied_read(s) && !reads_tiles(context, s->assign.value);
}

static bool holds_copy(Context *context, Block block) {
  EACH (s, block)
    if (is_copy(context, *s) || holds_copy(context, (*s)->body))
      return true;
  return false;
}

// Any tile may differ, a control tile too.
static bool is_own(const Splitter *splitter, Expr *e) {
  EACH (read, nodes_of_op(splitter->context, e, OP_READ))
    if (tile_read_by(*read))
      return true;
  return expr_uses_any(e, splitter->own);
}

// The blocks of a cluster have consecutive tile numbers, which agree once divided by their count.
static void note_ownership(Splitter *splitter, const Statement *s) {
  Context *context = splitter->context;
  if (s->kind == STATEMENT_TILES) {
    PUSH(context, splitter->own, s->tiles.index);
  } else if (s->kind == STATEMENT_BIND) {
    Expr *count = expr_integer(context, splitter->kernel->schedule->with.multicast);
    if (is_own(splitter, s->bind.value) &&
        s->bind.value != expr_binary(context, OP_FLOOR_DIVIDE, splitter->own.items[0], count))
      PUSH(context, splitter->own, s->bind.index);
  } else if (holds_copy(context, s->body)) {
    EACH (slot, statement_expressions(s))
      splitter->diverges |= is_own(splitter, **slot);
  }
}

// The rows that are cut off must lie in one box, and their map needs a further axis.
static Boxes *boxes_with_cutoff(Context *context, Kernel *kernel, const Statement *s) {
  Expr *read = plain_read(s->assign.value);
  Cutoff cutoff = cutoff_of(context, kernel, s->assign.value);
  Boxes *boxes =
      cutoff.axis && read->count < MAX_BOX_RANK ? plan_boxes(context, kernel, read, s->target->shared) : NULL;
  for (int i = 1; boxes && i < boxes->rank; i++)
    if (boxes->layout->runs.items[i].axis == cutoff.axis &&
        boxes->layout->runs.items[i].size == axis_size(cutoff.axis))
      return boxes;
  return NULL;
}

// Returns whether TMA makes the copy.
static bool choose_method(Context *context, Kernel *kernel, Statement *s) {
  Expr *read = plain_read(s->assign.value);
  if (kernel->copy_warps && read->tensor->type == s->target->tensor.type)
    s->assign.boxes = s->assign.value == read ? plan_boxes(context, kernel, read, s->target->shared)
                                              : boxes_with_cutoff(context, kernel, s);
  s->layout = s->assign.boxes
                  ? NULL
                  : coalesced_layout(context, kernel, read, s->target->axes, filling_warps(kernel));
  return s->assign.boxes;
}

// Neighbouring dots run as one, so their operands may as well arrive as one.
static Handover find_readers(Context *context, Block rest, const Tile *tile) {
  Statement **s = rest.items;
  int first = 0, last = rest.count - 1;
  while (first <= last && !statement_touches(context, s[first], tile))
    first++;
  ENSURE(context, first <= last);
  while (!statement_touches(context, s[last], tile))
    last--;
  while (first > 0 && s[first]->kind == STATEMENT_DOT && s[first - 1]->kind == STATEMENT_DOT)
    first--;
  while (last + 1 < rest.count && s[last]->kind == STATEMENT_DOT && s[last + 1]->kind == STATEMENT_DOT)
    last++;
  return (Handover){.first = first, .last = last};
}

typedef VECTOR(Handover) Handovers;

static void add_to_transfer(Splitter *splitter, Handovers *transfers, Block rest, Statement *s, int stages) {
  Context *context = splitter->context;
  Handover wanted = find_readers(context, rest, s->target), *found = NULL;
  bool uses_tma = choose_method(context, splitter->kernel, s);
  bool is_multicast =
      uses_tma && splitter->kernel->schedule->with.multicast > 1 && !is_own(splitter, s->assign.value);
  EACH (transfer, *transfers)
    if (transfer->first == wanted.first && transfer->last == wanted.last &&
        transfer->ring->uses_tma == uses_tma && transfer->ring->is_multicast == is_multicast)
      found = transfer;
  if (!found) {
    Ring *ring = wanted.ring = NEW(context, Ring);
    *ring = (Ring){.number = splitter->kernel->rings.count,
                   .stages = stages,
                   .uses_tma = uses_tma,
                   .is_multicast = is_multicast};
    PUSH(context, splitter->kernel->rings, ring);
    wanted.copy =
        block_add(context, &(Block){0}, (Statement){STATEMENT_COPY, .place = s->place, .copy.ring = ring});
    PUSH(context, *transfers, wanted);
    found = &LAST(*transfers);
  }
  s->target->ring = found->ring;
  PUSH(context, found->copy->body, s);
}

// Returns the computing warps' block, and appends the copying warps' to `copier`.
static Block split_block(Splitter *splitter, Block block, Block *copier) {
  Context *context = splitter->context;
  Block rest = {0}, result = {0}, *filler = splitter->kernel->copy_warps ? copier : &result;
  bool is_innermost = true;
  EACH (s, block) {
    note_ownership(splitter, *s);
    is_innermost = is_innermost && !holds_copy(context, (*s)->body);
    if (!is_copy(context, *s))
      PUSH(context, rest, *s);
  }
  Handovers transfers = {0};
  int stages =
      is_innermost && splitter->kernel->target->pipelining ? splitter->kernel->schedule->with.stages : 1;
  EACH (s, block)
    if (is_copy(context, *s))
      add_to_transfer(splitter, &transfers, rest, *s, stages);
  for (int i = 0; i < rest.count; i++) {
    Statement *s = rest.items[i];
    EACH (transfer, transfers)
      if (transfer->first == i) {
        PUSH(context, *filler, transfer->copy);
        block_add(context, &result, (Statement){STATEMENT_ACQUIRE, .acquire.ring = transfer->ring});
      }
    if (holds_copy(context, s->body)) {
      Statement *clone = block_add(context, copier, *s);
      clone->body = (Block){0};
      s->body = split_block(splitter, s->body, &clone->body);
    } else if (s->kind == STATEMENT_BIND || (s->target && s->target->is_control)) {
      block_add(context, copier, *s);
    }
    PUSH(context, result, s);
    EACH (transfer, transfers)
      if (transfer->last == i)
        block_add(context, &result, (Statement){STATEMENT_RELEASE, .release.ring = transfer->ring});
  }
  return result;
}

static const char *multicast_misfit(const Splitter *splitter) {
  const Kernel *kernel = splitter->kernel;
  if (!kernel->target->clusters || !kernel->schedule->sweep || kernel_has_queue(kernel))
    return "a multicast needs clusters and a sweep, and cannot follow a queue";
  if (splitter->diverges)
    return "a multicast needs neighbouring tiles to run the same steps";
  EACH (ring, kernel->rings)
    if ((*ring)->is_multicast)
      return NULL;
  return "neighbouring tiles share no copy that TMA could multicast";
}

const char *split_roles(Context *context, Kernel *kernel) {
  Splitter splitter = {.context = context, .kernel = kernel};
  if (kernel->target->warp_roles && block_holds(kernel->body, STATEMENT_DOT) &&
      holds_copy(context, kernel->body)) {
    kernel->copy_warps = copying_warps(kernel->target, &kernel->schedule->with);
    kernel->body = split_block(&splitter, kernel->body, kernel->copy_warps ? &kernel->copier : &(Block){0});
  }
  return kernel->schedule->with.multicast > 1 ? multicast_misfit(&splitter) : NULL;
}
