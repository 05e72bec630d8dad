#include "support/context_private.h"

#include <setjmp.h>
#include <stdalign.h>
#include <stdlib.h>

enum { BLOCK_BYTES = 256 << 10 };

typedef struct Block {
  struct Block *next;
  alignas(max_align_t) char bytes[];
} Block;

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
  for (Block *block = context->blocks, *next; block; block = next) {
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

static char *add_block(Context *context, size_t bytes) {
  Block *block = calloc(1, sizeof(Block) + bytes);
  if (!block)
    context_unwind(context, OUTCOME_OUT_OF_MEMORY);
  block->next = context->blocks;
  context->blocks = block;
  context->total_bytes += bytes;
  return block->bytes;
}

void *allocate(Context *context, size_t bytes) {
  if (bytes > SIZE_MAX / 4)
    context_unwind(context, OUTCOME_OUT_OF_MEMORY);
  const size_t unit = alignof(max_align_t);
  bytes = bytes ? (bytes + unit - 1) / unit * unit : unit;
  if (bytes > BLOCK_BYTES / 4)
    return add_block(context, bytes);
  if (bytes > context->unused_bytes) {
    context->unused = add_block(context, BLOCK_BYTES);
    context->unused_bytes = BLOCK_BYTES;
  }
  char *memory = context->unused;
  context->unused += bytes;
  context->unused_bytes -= bytes;
  return memory;
}

size_t context_bytes(const Context *context) {
  return context->total_bytes;
}

void context_on_destroy(Context *context, void (*release)(void *), void *resource) {
  Cleanup *cleanup = NEW(context, Cleanup);
  *cleanup = (Cleanup){context->cleanups, release, resource};
  context->cleanups = cleanup;
}

void **context_expressions(Context *context) {
  return &context->expressions;
}
