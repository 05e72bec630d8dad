// A context owns all memory of one compilation, and carries its diagnostics.
// Nothing is freed piece by piece. A failure unwinds to the nearest context_try; it must never cross LLVM.
#ifndef TESSEL_SUPPORT_CONTEXT_H
#define TESSEL_SUPPORT_CONTEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct Context Context;

typedef enum { OUTCOME_OK, OUTCOME_USER_ERROR, OUTCOME_OUT_OF_MEMORY, OUTCOME_BUG } Outcome;

// Returns NULL when out of memory.
Context *context_create(void);
void context_destroy(Context *context);

// Runs `work`, and returns how it ended. Calls may nest.
Outcome context_try(Context *context, void (*work)(Context *, void *), void *argument);

// Zeroed memory that lives as long as the context.
void *allocate(Context *context, size_t bytes);
#define NEW(context, type) ((type *)allocate(context, sizeof(type)))
#define NEW_ARRAY(context, type, count) ((type *)allocate(context, sizeof(type) * (size_t)(count)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// How much memory the arena holds.
size_t context_bytes(const Context *context);

// Calls `release(resource)` when the context is destroyed: for what the arena does not own.
void context_on_destroy(Context *context, void (*release)(void *), void *resource);

// A slot for the IR's table of shared expressions, which support/ knows nothing about.
void **context_expressions(Context *context);

#endif
