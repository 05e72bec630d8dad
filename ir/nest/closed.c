// Writes a nest's key: a walk from its roots, in which each node and tensor is spelled out where it is first
// met, and is a number from then on.
#include "ir/nest/closed.h"

#include "ir/expr/lookup.h"
#include "ir/expr/ops.h"
#include "support/hash.h"

#include <stdlib.h>
#include <string.h>

// Of a node or a tensor.
typedef struct {
  int number; // from 1; 0 until it is written
  int uses;   // of a float, by other nodes of the nest
  uint64_t form;
} KeyEntry;

typedef struct {
  Context *context;
  Closed *closed;
  Table entries;
  VECTOR(const void *) subjects; // the sizes and arguments met, of which facts may speak
} Closer;

void key_add(Context *context, Closed *closed, int64_t word) {
  PUSH(context, closed->key, word);
}

void key_add_text(Context *context, Closed *closed, const char *text) {
  key_add(context, closed, text ? (int64_t)strlen(text) : -1);
  for (; text && *text; text++)
    key_add(context, closed, *text);
}

static void write_words(Closer *closer, const int64_t *words, int count) {
  for (int i = 0; i < count; i++)
    key_add(closer->context, closer->closed, words[i]);
}
#define WRITE(closer, ...) write_words(closer, (int64_t[]){__VA_ARGS__}, COUNT_OF(((int64_t[]){__VA_ARGS__})))

static KeyEntry *entry_of(Closer *closer, const void *subject) {
  KeyEntry *entry = table_get(&closer->entries, subject);
  if (!entry) {
    entry = NEW(closer->context, KeyEntry);
    table_set(closer->context, &closer->entries, subject, entry);
  }
  return entry;
}

// What tells a node from others of its op, but for its operands, its tensor and a symbol's details.
static int64_t attribute_of(const Closer *closer, const Expr *e) {
  const Typical *typical = closer->closed->setting.typical;
  switch (e->op) {
  case OP_CONSTANT: return e->integer;
  case OP_SYMBOL: {
    int size = e->symbol->role == SYMBOL_SIZE ? exprs_find(typical->symbols, e) : -1;
    return size < 0 ? e->symbol->axis : typical->values.items[size]->integer;
  }
  case OP_READ: return 0;
  case OP_REDUCE: return e->reducer;
  case OP_SCAN: return e->backward;
  case OP_CAST:
  case OP_BITS:
  case OP_FROM_BITS: return e->type;
  case OP_LOOKUP: return (int64_t)e->table->hash;
  default: return e->is_atom;
  }
}

// An integer sum or product is a chain of nodes in the order of its terms' ids. It counts as one node here.
static void add_operands(Context *context, const Expr *e, Exprs *operands) {
  bool is_chain = e->kind == KIND_INTEGER && (e->op == OP_ADD || e->op == OP_MULTIPLY) && !e->is_atom;
  for (int i = 0; i < e->count; i++) {
    Expr *operand = e->operands[i];
    if (is_chain && operand->op == e->op && !operand->is_atom)
      add_operands(context, operand, operands);
    else
      PUSH(context, *operands, operand);
  }
}

static uint64_t form_of(Closer *closer, Expr *e);

// Operands that commute go by their forms, and by their ids only where those are equal.
static Exprs ordered_operands(Closer *closer, const Expr *e) {
  if (!op_info(e->op)->commutes)
    return (Exprs){e->operands, e->count, e->count};
  Exprs operands = {0};
  add_operands(closer->context, e, &operands);
  for (int i = 1; i < operands.count; i++) {
    Expr *moved = operands.items[i];
    int at = i;
    for (; at > 0 && form_of(closer, operands.items[at - 1]) > form_of(closer, moved); at--)
      operands.items[at] = operands.items[at - 1];
    operands.items[at] = moved;
  }
  return operands;
}

// A hash that no name and no id enters. It only orders operands: a collision can make equal nests look
// different, but never the reverse.
static uint64_t form_of(Closer *closer, Expr *e) {
  KeyEntry *entry = entry_of(closer, e);
  if (entry->form)
    return entry->form;
  uint64_t form = hash_mix(hash_mix(e->op + 1, (uint64_t)attribute_of(closer, e)), (uint64_t)entry->uses);
  if (e->op == OP_SYMBOL)
    form =
        hash_mix(hash_mix(form, e->symbol->role), e->symbol->extent ? form_of(closer, e->symbol->extent) : 0);
  // Those of a write are numbered before any of its operands are ordered.
  if (expr_is_index(e))
    form = hash_mix(form, (uint64_t)entry->number);
  if (e->op == OP_READ)
    form = hash_mix(hash_mix(form, e->tensor->role), e->tensor->type);
  Exprs operands = ordered_operands(closer, e);
  EACH (operand, operands)
    form = hash_mix(form, form_of(closer, *operand));
  entry->form = form | 1;
  return entry->form;
}

static void write_node(Closer *closer, Expr *e);

static void write_nodes(Closer *closer, Exprs nodes) {
  WRITE(closer, nodes.count);
  EACH (node, nodes)
    write_node(closer, *node);
}

// Writes -1 for NULL, the number of what is known, or else 0; and then returns an entry for the caller to
// number.
static KeyEntry *write_reference(Closer *closer, const void *subject) {
  KeyEntry *entry = subject ? entry_of(closer, subject) : NULL;
  WRITE(closer, entry ? entry->number : -1);
  return entry && !entry->number ? entry : NULL;
}

static void write_tensor(Closer *closer, Tensor *tensor) {
  KeyEntry *entry = write_reference(closer, tensor);
  if (!entry)
    return;
  PUSH(closer->context, closer->closed->tensors, tensor);
  entry->number = closer->closed->tensors.count;
  WRITE(closer, tensor->role, tensor->type, tensor->declared, tensor->recurrent, tensor->is_held,
        tensor->origins, tensor->steep_axes, tensor->is_steady, tensor->is_moderate, tensor->is_safeguard,
        tensor->is_usual, tensor->is_updated);
  key_add_text(closer->context, closer->closed, tensor->complaint);
  write_nodes(closer, tensor->shape);
  write_node(closer, tensor->symbol);
  write_node(closer, tensor->fallback);
  if (tensor->role == TENSOR_INTERMEDIATE)
    return;
  PUSH(closer->context, closer->subjects, tensor);
  if (tensor->role == TENSOR_SCALAR)
    return;
  const Placement *placement = placement_of(closer->closed->setting.memory, tensor);
  WRITE(closer, placement->inner_axis, placement->alignment);
  write_nodes(closer, placement->strides);
}

static void write_node(Closer *closer, Expr *e) {
  KeyEntry *entry = write_reference(closer, e);
  if (!entry)
    return;
  PUSH(closer->context, closer->closed->nodes, e);
  entry->number = closer->closed->nodes.count;
  WRITE(closer, e->op, e->kind, attribute_of(closer, e));
  if (e->op == OP_READ)
    write_tensor(closer, e->tensor);
  for (int i = 0; e->op == OP_LOOKUP && i < e->table->count; i++)
    WRITE(closer, e->table->type, e->table->count, e->table->entries[i].integer);
  if (e->op != OP_SYMBOL) {
    write_nodes(closer, ordered_operands(closer, e));
    return;
  }
  WRITE(closer, e->symbol->role, e->symbol->type);
  write_node(closer, e->symbol->extent);
  write_tensor(closer, e->symbol->tensor);
  if (e->symbol->role == SYMBOL_SIZE)
    PUSH(closer->context, closer->subjects, e);
}

static void count_uses(Closer *closer, const Nest *nest) {
  Exprs nodes = nest_nodes(closer->context, nest);
  EACH (node, nodes)
    for (int i = 0; i < (*node)->count; i++)
      if ((*node)->operands[i]->kind == KIND_FLOAT)
        entry_of(closer, (*node)->operands[i])->uses++;
}

static void write_nest(Closer *closer, const Nest *nest) {
  WRITE(closer, nest->writes.count, nest->is_unlisted, nest->is_standby, nest->is_busy, nest->has_gaps,
        nest->stages_terms);
  write_node(closer, nest->step);
  write_node(closer, nest->carried);
  EACH (write, nest->writes) {
    WRITE(closer, write->adds, write->keeps_largest, write->is_once);
    write_nodes(closer, write->indices);
    write_tensor(closer, write->tensor);
    write_nodes(closer, write->subscripts);
    write_node(closer, write->condition);
    write_node(closer, write->value);
  }
}

// Its forms have done their work on the nest.
static void write_schedule(Closer *closer, const Schedule *schedule) {
  WRITE(closer, schedule->tilings.count);
  EACH (tiling, schedule->tilings) {
    write_node(closer, tiling->index);
    WRITE(closer, tiling->size, tiling->walk);
  }
  write_node(closer, schedule->sweep);
  for (Parameter parameter = 0; parameter < PARAMETER_COUNT; parameter++)
    WRITE(closer, parameter_value(&schedule->with, parameter));
}

static int compare_positions(const void *a, const void *b) {
  return *(const int *)a - *(const int *)b;
}

// A truth may bring in further sizes, and so further truths.
static void write_truths(Closer *closer) {
  Memory *memory = closer->closed->setting.memory;
  Exprs truths = facts_assumed(memory->facts);
  Positions all = {0};
  for (int i = 0; i < closer->subjects.count; i++) {
    Positions positions = memory_truths_about(memory, closer->subjects.items[i]);
    WRITE(closer, positions.count);
    EACH (position, positions) {
      write_node(closer, truths.items[*position]);
      PUSH(closer->context, all, *position);
    }
  }
  if (all.count)
    qsort(all.items, (size_t)all.count, sizeof(int), compare_positions);
  EACH (position, all)
    if (position == all.items || position[-1] != *position)
      PUSH(closer->context, closer->closed->truths, truths.items[*position]);
}

Closed *nest_close(Context *context, const Setting *setting, const Nest *nest, const Schedule *schedule) {
  Closer closer = {context, .closed = NEW(context, Closed)};
  *closer.closed = (Closed){*setting, nest, .schedule = schedule};
  const Program *program = setting->program;
  WRITE(&closer, program->float_type, program->precision, program->deterministic, setting->may_bound,
        setting->memory->assumes_layout, schedule != NULL);
  count_uses(&closer, nest);
  write_nest(&closer, nest);
  if (schedule)
    write_schedule(&closer, schedule);
  write_truths(&closer);
  return closer.closed;
}

typedef struct KeySlot {
  struct KeySlot *next; // with the same hash
  void *value;
  int count;
  int64_t key[];
} KeySlot;

void **key_slot(Context *context, Table *table, const Closed *closed) {
  uint64_t hash = 0;
  EACH (word, closed->key)
    hash = hash_mix(hash, (uint64_t)*word);
  const void *bucket = (const void *)(uintptr_t)(hash | 1); // NOLINT(performance-no-int-to-ptr)
  size_t bytes = sizeof(int64_t) * (size_t)closed->key.count;
  KeySlot *first = table_get(table, bucket);
  for (KeySlot *slot = first; slot; slot = slot->next)
    if (slot->count == closed->key.count && memcmp(slot->key, closed->key.items, bytes) == 0)
      return &slot->value;
  KeySlot *slot = allocate(context, sizeof(KeySlot) + bytes);
  slot->next = first;
  slot->count = closed->key.count;
  memcpy(slot->key, closed->key.items, bytes);
  table_set(context, table, bucket, slot);
  return &slot->value;
}
