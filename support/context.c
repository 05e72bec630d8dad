#include "support/context_private.h"
#include "support/poll.h"

#include <setjmp.h>
#include <stdalign.h>
#include <stdlib.h>

enum { BLOCK_BYTES = 256 << 10, STEPS_BETWEEN_POLLS = 1024 };

// AddressSanitizer sees only whole blocks, unless it is told which bytes of them are in use.
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define IS_SANITIZED
#endif
#endif
#if defined(IS_SANITIZED) || defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
enum { GAP_BYTES = 16 };
#define FORBID(memory, bytes) __asan_poison_memory_region(memory, bytes)
#else
enum { GAP_BYTES = 0 };
#define FORBID(memory, bytes) ((void)(memory), (void)(bytes))
#endif

typedef struct ArenaBlock {
  struct ArenaBlock *next;
  alignas(max_align_t) char bytes[];
} ArenaBlock;

typedef struct Handler {
  struct Handler *outer;
  jmp_buf target;
  volatile Outcome outcome;
} Handler;

typedef struct Cleanup {
  struct Cleanup *next;
  void (*release)(void *);
  void *resource;
} Cleanup;

Context *context_create(void) {
  return calloc(1, sizeof(Context));
}

void context_destroy(Context *context) {
  if (!context)
    return;
  for (Cleanup *cleanup = context->cleanups; cleanup; cleanup = cleanup->next) {
    cleanup->release(cleanup->resource);
  }
  for (ArenaBlock *block = context->blocks, *next; block; block = next) {
    next = block->next;
    free(block);
  }
  free(context);
}

Outcome context_try(Context *context, void (*work)(Context *, void *), void *argument) {
  Handler handler = {.outer = context->handler, .outcome = OUTCOME_OK};
  context->handler = &handler;
  if (!setjmp(handler.target))
    work(context, argument);
  context->handler = handler.outer;
  return handler.outcome;
}

void context_unwind(Context *context, Outcome outcome) {
  // Every entry point of the library sets a handler, so only a broken caller has none.
  if (!context->handler)
    __builtin_trap();
  context->handler->outcome = outcome;
  longjmp(context->handler->target, 1);
}

void context_take_memory(Context *context, Context *other) {
  ArenaBlock **end = &other->blocks;
  while (*end)
    end = &(*end)->next;
  *end = context->blocks;
  context->blocks = other->blocks;
  context->total_bytes += other->total_bytes;
  other->blocks = NULL;
  other->unused_bytes = other->total_bytes = 0;
}

static char *add_block(Context *context, size_t bytes) {
  ArenaBlock *block = calloc(1, sizeof(ArenaBlock) + bytes);
  if (!block)
    context_unwind(context, OUTCOME_OUT_OF_MEMORY);
  block->next = context->blocks;
  context->blocks = block;
  context->total_bytes += bytes;
  return block->bytes;
}

static char *take_room(Context *context, size_t bytes) {
  if (bytes > BLOCK_BYTES / 4)
    return add_block(context, bytes);
  if (bytes > context->unused_bytes) {
    // Most scratch contexts stay small, and clearing a whole block would be much of their cost.
    size_t room = context->total_bytes < BLOCK_BYTES ? BLOCK_BYTES / 4 : BLOCK_BYTES;
    context->unused = add_block(context, room);
    context->unused_bytes = room;
  }
  char *memory = context->unused;
  context->unused += bytes;
  context->unused_bytes -= bytes;
  return memory;
}

void context_watch(Context *context, bool (*should_stop)(void *state), void *state) {
  context->should_stop = should_stop;
  context->watcher = state;
}

void context_poll(Context *context) {
  if (++context->steps % STEPS_BETWEEN_POLLS == 0 && context->should_stop &&
      context->should_stop(context->watcher))
    context_unwind(context, OUTCOME_OUT_OF_MEMORY);
}

void *allocate(Context *context, size_t bytes) {
  context_poll(context);
  if (bytes > SIZE_MAX / 4)
    context_unwind(context, OUTCOME_OUT_OF_MEMORY);
  const size_t unit = alignof(max_align_t);
  size_t room = (bytes ? (bytes + unit - 1) / unit * unit : unit) + GAP_BYTES;
  char *memory = take_room(context, room);
  FORBID(memory + bytes, room - bytes);
  return memory;
}

size_t context_bytes(const Context *context) {
  return context->total_bytes;
}

void context_on_destroy(Context *context, void (*release)(void *), void *resource) {
  // Not by `allocate`, where an interruption would leave the resource with no owner.
  Cleanup *cleanup = (Cleanup *)take_room(context, 2 * sizeof(max_align_t));
  _Static_assert(sizeof *cleanup <= 2 * sizeof(max_align_t), "the room must hold it, and keep the alignment");
  *cleanup = (Cleanup){context->cleanups, release, resource};
  context->cleanups = cleanup;
}

void **context_expressions(Context *context) {
  return &context->expressions;
}
