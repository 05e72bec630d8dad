#include "passes/launch/graph.h"

// A value's stay in memory, from the launch that fills or first writes it to the last that uses it. A value
// that overwrites another in place prolongs that one's stay.
typedef struct {
  Tensors values;
  int first, last;
  Expr *bytes;
  int64_t typical_bytes;
  bool is_filled;
} Lifetime;
typedef VECTOR(Lifetime *) Lifetimes;

typedef struct {
  Context *context;
  Memory *memory;
  const Typical *typical;
  Table of_value;
  Lifetimes all; // the largest first
} LifetimeWalk;

static void note_use(LifetimeWalk *walk, Tensor *tensor, int first, int last, bool fills) {
  Context *context = walk->context;
  if (tensor->role != TENSOR_INTERMEDIATE || tensor->complaint || tensor->is_held)
    return;
  Lifetime *life = TABLE_RECORD(context, &walk->of_value, tensor, Lifetime);
  if (!life->bytes) {
    *life = (Lifetime){.first = first, .bytes = intermediate_bytes(walk->memory, tensor)};
    life->typical_bytes = typical_value(context, walk->typical, life->bytes);
    PUSH(context, life->values, tensor);
    int at = walk->all.count;
    while (at > 0 && walk->all.items[at - 1]->typical_bytes < life->typical_bytes)
      at--;
    INSERT(context, walk->all, at, life);
  }
  life->last = last;
  life->is_filled |= fills;
}

// A loop's fills are made once and its launches take turns, so all that it uses lives through all of it.
static void note_uses(LifetimeWalk *walk, LaunchGraph graph) {
  for (int at = 0, first = 0, last = -1; at < graph.count; at++) {
    const Launch *launch = graph.items[at].launch;
    if (at > last)
      for (first = last = at;
           launch->step && last + 1 < graph.count && graph.items[last + 1].launch->step == launch->step;)
        last++;
    EACH (tensor, launch->zeroed)
      note_use(walk, *tensor, first, last, true);
    EACH (access, nest_accesses(walk->context, graph.items[at].nest))
      note_use(walk, (*access)->tensor, first, last, false);
  }
}

// Only where every other read of the old value comes before the launch, and nothing writes the new one
// sooner.
static void overwrite_in_place(LifetimeWalk *walk, const LaunchNode *node, int at) {
  Tensor *result = node->nest->writes.items[0].tensor;
  Lifetime *life = table_get(&walk->of_value, result);
  EACH (tensor, node->overwritable) {
    Lifetime *host = table_get(&walk->of_value, *tensor);
    if (host->last != at || life->first != at || life->is_filled)
      continue;
    PUSH(walk->context, host->values, result);
    host->last = life->last;
    life->values.count = 0;
    table_set(walk->context, &walk->of_value, result, host);
    return;
  }
}

// A fill clears a whole buffer, so a value that is filled must be the largest there at all sizes.
static bool may_share(const LifetimeWalk *walk, const Lifetime *a, const Lifetime *b) {
  Context *context = walk->context;
  if (a->first <= b->last && b->first <= a->last)
    return false;
  if (a->bytes == b->bytes || (!a->is_filled && !b->is_filled))
    return true;
  return !b->is_filled && proves(context, walk->memory->facts, expr_at_most(context, b->bytes, a->bytes));
}

// The first whose tenants all make way for `life`, or NULL; but one of the same size if there is one, since
// that stays a close fit at other sizes too.
static Lifetimes *free_buffer(const LifetimeWalk *walk, Lifetimes *buffers, int count, const Lifetime *life) {
  Lifetimes *found = NULL;
  for (Lifetimes *buffer = buffers; buffer < buffers + count; buffer++) {
    bool is_alike = buffer->items[0]->bytes == life->bytes, is_free = is_alike || !found;
    for (int i = buffer->count - 1; i >= 0 && is_free; i--)
      is_free = may_share(walk, buffer->items[i], life);
    if (is_free && is_alike)
      return buffer;
    found = is_free ? buffer : found;
  }
  return found;
}

static Buffer buffer_for(Context *context, Lifetimes tenants) {
  Buffer buffer = {.bytes = tenants.items[0]->bytes};
  Table sizes = {0};
  EACH (life, tenants) {
    if (table_add(context, &sizes, (*life)->bytes))
      buffer.bytes = expr_binary(context, OP_MAX, buffer.bytes, (*life)->bytes);
    PUSH_ALL(context, buffer.tenants, (*life)->values);
  }
  return buffer;
}

// Largest first, so that no buffer has to grow at the typical sizes.
void assign_buffers(Memory *memory, const Typical *typical, LaunchGraph graph, bool reuses,
                    Variant *variant) {
  Context *context = memory->context;
  LifetimeWalk walk = {context, memory, .typical = typical};
  note_uses(&walk, graph);
  for (int at = 0; at < graph.count && reuses; at++)
    overwrite_in_place(&walk, &graph.items[at], at);
  Lifetimes *buffers = NEW_ARRAY(context, Lifetimes, walk.all.count);
  int count = 0;
  EACH (life, walk.all) {
    if (!(*life)->values.count)
      continue;
    Lifetimes *buffer = reuses ? free_buffer(&walk, buffers, count, *life) : NULL;
    buffer = buffer ? buffer : &buffers[count++];
    PUSH(context, *buffer, *life);
  }
  for (int i = 0; i < count; i++)
    PUSH(context, variant->workspace, buffer_for(context, buffers[i]));
}
