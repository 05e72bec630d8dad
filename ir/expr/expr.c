// The table of shared expressions, and the builders of leaves and binders.
#include "ir/expr/private.h"

#include "support/hash.h"

#include <math.h>
#include <string.h>

typedef struct {
  Expr **slots;
  size_t capacity;
  int count;
  Facts *empty_facts;
} Store;

static Store *store_of(Context *context) {
  void **slot = context_expressions(context);
  if (!*slot) {
    Store *store = NEW(context, Store);
    store->capacity = 1024;
    store->slots = NEW_ARRAY(context, Expr *, store->capacity);
    *slot = store;
  }
  return *slot;
}

Facts **empty_facts_slot(Context *context) {
  return &store_of(context)->empty_facts;
}

// The live member of the union, as a number.
static uint64_t payload(const Expr *e) {
  switch (e->op) {
  case OP_CONSTANT: return (uint64_t)e->integer;
  case OP_SYMBOL: return (uintptr_t)e->symbol;
  case OP_READ: return (uintptr_t)e->tensor;
  case OP_REDUCE: return e->reducer;
  case OP_SCAN: return e->backward;
  case OP_CAST:
  case OP_BITS:
  case OP_FROM_BITS: return e->type;
  case OP_LOOKUP: return e->table->hash;
  default: return e->is_atom;
  }
}

static bool same_node(const Expr *a, const Expr *b) {
  if (a->op != b->op || a->kind != b->kind || a->count != b->count || payload(a) != payload(b) ||
      (a->op == OP_LOOKUP && !constants_equal(a->table, b->table)))
    return false;
  for (int i = 0; i < a->count; i++) {
    if (a->operands[i] != b->operands[i])
      return false;
  }
  return true;
}

static Expr **find_slot(const Store *store, const Expr *model) {
  uint64_t hash = hash_mix(hash_mix(model->op, (uint64_t)model->kind << 8), payload(model));
  for (int i = 0; i < model->count; i++)
    hash = hash_mix(hash, (uint64_t)model->operands[i]->id);
  size_t mask = store->capacity - 1, at = hash_mix(hash, 0) & mask;
  while (store->slots[at] && !same_node(store->slots[at], model))
    at = (at + 1) & mask;
  return &store->slots[at];
}

static void grow_store(Context *context, Store *store) {
  Store old = *store;
  store->slots = NEW_ARRAY(context, Expr *, 4 * old.capacity);
  store->capacity = 4 * old.capacity;
  for (size_t i = 0; i < old.capacity; i++) {
    if (old.slots[i])
      *find_slot(store, old.slots[i]) = old.slots[i];
  }
}

static bool includes(Exprs set, Exprs part) {
  int found = 0;
  for (int i = 0; i < set.count && found < part.count; i++)
    found += set.items[i] == part.items[found];
  return found == part.count;
}

static Exprs unite(Context *context, Exprs a, Exprs b) {
  if (includes(a, b))
    return a;
  if (includes(b, a))
    return b;
  Exprs both = {.items = NEW_ARRAY(context, Expr *, a.count + b.count)};
  for (int i = 0, j = 0; i < a.count || j < b.count;) {
    bool from_a = j == b.count || (i < a.count && a.items[i]->id <= b.items[j]->id);
    Expr *next = from_a ? a.items[i++] : b.items[j++];
    if (!both.count || LAST(both) != next)
      both.items[both.count++] = next;
  }
  both.capacity = both.count;
  return both;
}

static Exprs without(Context *context, Exprs set, Exprs bound) {
  Exprs rest = {0};
  EACH (symbol, set) {
    if (exprs_find(bound, *symbol) < 0)
      PUSH(context, rest, *symbol);
  }
  rest.capacity = rest.count;
  return rest;
}

static Exprs free_symbols(Context *context, Expr *e) {
  Exprs symbols = {0};
  if (e->op == OP_SYMBOL && (e->symbol->role == SYMBOL_INDEX || e->symbol->role == SYMBOL_CARRY)) {
    PUSH(context, symbols, e);
    symbols.capacity = symbols.count;
  }
  for (int i = 0; i < e->count; i++)
    symbols = unite(context, symbols, e->operands[i]->free);
  return e->op == OP_REDUCE || e->op == OP_SCAN ? without(context, symbols, expr_bound(e)) : symbols;
}

static int depth_of(Context *context, const Expr *model) {
  int depth = 0;
  Place place = {0};
  for (int i = 0; i < model->count; i++) {
    depth = (int)larger(depth, model->operands[i]->depth);
    place = place.source ? place : model->operands[i]->place;
  }
  if (depth >= MAX_EXPR_DEPTH) {
    report_error(context, place, "this expression is more than %d operations deep", MAX_EXPR_DEPTH);
    report_note(context, (Place){0}, "split it into several definitions");
    stop(context);
  }
  return depth + 1;
}

Expr *intern(Context *context, const Expr *model) {
  Store *store = store_of(context);
  Expr **slot = find_slot(store, model);
  if (*slot)
    return *slot;
  Expr *e = allocate(context, sizeof(Expr) + (size_t)model->count * sizeof(Expr *));
  *e = *model;
  e->operands = (Expr **)(e + 1);
  e->ops = (OpSet){0};
  e->ops.words[e->op / 64] = (uint64_t)1 << e->op % 64;
  for (int i = 0; i < model->count; i++) {
    e->operands[i] = model->operands[i];
    for (int word = 0; word < COUNT_OF(e->ops.words); word++)
      e->ops.words[word] |= e->operands[i]->ops.words[word];
  }
  e->depth = depth_of(context, e);
  e->free = free_symbols(context, e);
  if (e->kind != KIND_FLOAT) {
    e->bounds = derive_bounds(context, NULL, e);
    e->counts = derive_counts(e);
  }
  e->id = ++store->count;
  *slot = e;
  if (2 * (size_t)store->count > store->capacity)
    grow_store(context, store);
  return e;
}

static Expr binary_model(Op op, Kind kind, Expr **operands) {
  if (op_info(op)->commutes && operands[0]->id > operands[1]->id) {
    Expr *first = operands[1];
    operands[1] = operands[0];
    operands[0] = first;
  }
  return (Expr){.op = op, .kind = kind, .count = 2, .operands = operands};
}

Expr *intern_binary(Context *context, Op op, Kind kind, Expr *a, Expr *b) {
  Expr *operands[] = {a, b};
  Expr model = binary_model(op, kind, operands);
  return intern(context, &model);
}

Expr *find_binary(Context *context, Op op, Kind kind, Expr *a, Expr *b) {
  Expr *operands[] = {a, b};
  Expr model = binary_model(op, kind, operands);
  return *find_slot(store_of(context), &model);
}

Expr *expr_constant(Context *context, Kind kind, Value value) {
  if (kind == KIND_FLOAT && isnan(value.real))
    value.real = NAN; // one node for all of them
  return intern(context, &(Expr){.op = OP_CONSTANT, .kind = kind, .integer = value.integer});
}

Value constant_value(const Expr *constant) {
  return (Value){.integer = constant->integer};
}

Expr *expr_integer(Context *context, int64_t value) {
  return expr_constant(context, KIND_INTEGER, (Value){.integer = value});
}

Expr *expr_float(Context *context, double value) {
  return expr_constant(context, KIND_FLOAT, (Value){.real = value});
}

Expr *expr_bool(Context *context, bool value) {
  return expr_constant(context, KIND_BOOL, (Value){.integer = value});
}

Expr *expr_zero(Context *context, Kind kind) {
  return expr_constant(context, kind, (Value){.integer = 0});
}

Expr *expr_symbol(Context *context, Symbol symbol) {
  if (symbol.role != SYMBOL_SCALAR && symbol.role != SYMBOL_CARRY && type_kind(symbol.type) != KIND_INTEGER)
    symbol.type = TYPE_I64;
  if (symbol.role == SYMBOL_INDEX)
    ENSURE(context, symbol.extent && symbol.extent->kind == KIND_INTEGER);
  Symbol *copy = NEW(context, Symbol);
  *copy = symbol;
  Expr *e = intern(context, &(Expr){.op = OP_SYMBOL, .kind = type_kind(symbol.type), .symbol = copy});
  e->place = symbol.place;
  return e;
}

Expr *expr_index(Context *context, const char *name, Expr *extent) {
  return expr_symbol(context,
                     (Symbol){.role = SYMBOL_INDEX, .name = name, .type = TYPE_I64, .extent = extent});
}

Expr *expr_read(Context *context, Tensor *tensor, Expr *const *subscripts) {
  if (tensor->role == TENSOR_SCALAR && tensor->symbol)
    return tensor->symbol;
  int rank = tensor->shape.count;
  Expr *few[MAX_RANK];
  Expr **operands = rank <= MAX_RANK ? few : NEW_ARRAY(context, Expr *, rank);
  for (int axis = 0; axis < rank; axis++)
    operands[axis] = expr_widen(context, KIND_INTEGER, subscripts[axis]);
  Kind kind = type_kind(tensor->type);
  return intern(context,
                &(Expr){.op = OP_READ, .kind = kind, .count = rank, .operands = operands, .tensor = tensor});
}

Expr *reducer_identity(Context *context, Reducer reducer, Kind kind) {
  switch (reducer) {
  case REDUCE_SUM: return expr_zero(context, kind);
  case REDUCE_PRODUCT:
  case REDUCE_WRAPPED_PRODUCT: return expr_widen(context, kind, expr_bool(context, true));
  case REDUCE_MEAN: return expr_float(context, NAN);
  case REDUCE_LOGSUMEXP: return expr_float(context, -INFINITY);
  case REDUCE_ARGMAX:
  case REDUCE_ARGMIN: return expr_integer(context, -1);
  case REDUCE_ANY:
  case REDUCE_ALL: return expr_bool(context, reducer == REDUCE_ALL);
  default: break;
  }
  bool is_max = reducer != REDUCE_MIN;
  if (kind == KIND_FLOAT)
    return expr_float(context, is_max ? -INFINITY : INFINITY);
  return kind == KIND_BOOL ? expr_bool(context, !is_max)
                           : expr_integer(context, is_max ? INT64_MIN : INT64_MAX);
}

Expr *reducer_combine(Context *context, Reducer reducer, Expr *a, Expr *b) {
  bool bools = a->kind == KIND_BOOL && b->kind == KIND_BOOL;
  switch (reducer) {
  case REDUCE_SUM: return expr_add(context, a, b);
  case REDUCE_PRODUCT: return expr_multiply(context, a, b);
  case REDUCE_WRAPPED_PRODUCT: return expr_binary(context, OP_WRAPPED_MULTIPLY, a, b);
  case REDUCE_MAX: return expr_binary(context, bools ? OP_OR : OP_MAX, a, b);
  case REDUCE_MIN: return expr_binary(context, bools ? OP_AND : OP_MIN, a, b);
  case REDUCE_ANY: return expr_binary(context, OP_OR, a, b);
  case REDUCE_ALL: return expr_and(context, a, b);
  default: bug(context, "two values of %s cannot be joined by one operation", reducer_name(reducer));
  }
}

static Kind term_kind(Reducer reducer, Kind given) {
  switch (reducer) {
  case REDUCE_MAX:
  case REDUCE_MIN: return given;
  case REDUCE_WRAPPED_PRODUCT:
  case REDUCE_MEAN:
  case REDUCE_LOGSUMEXP: return KIND_FLOAT;
  case REDUCE_ANY:
  case REDUCE_ALL: return KIND_BOOL;
  default: return given == KIND_BOOL ? KIND_INTEGER : given;
  }
}

Expr *expr_reduce(Context *context, Reducer reducer, Exprs indices, Expr *condition, Expr *term) {
  bool gives_position = reducer == REDUCE_ARGMAX || reducer == REDUCE_ARGMIN;
  ENSURE(context, condition->kind == KIND_BOOL);
  ENSURE(context, !gives_position || indices.count == 1);
  ENSURE(context,
         reducer == REDUCE_RANKED ? term->op == OP_RANKED && indices.count == 1 : term->op != OP_RANKED);
  term = expr_widen(context, term_kind(reducer, term->kind), term);
  Kind kind = gives_position ? KIND_INTEGER : term->kind;
  if (reducer == REDUCE_RANKED && expr_is_false(condition))
    return reducer_identity(context, reducer, kind);
  if (!indices.count || expr_is_false(condition))
    return expr_select(context, condition, gives_position ? indices.items[0] : term,
                       reducer_identity(context, reducer, kind));
  Expr *few[MAX_RANK + 2];
  Expr **operands = indices.count <= MAX_RANK ? few : NEW_ARRAY(context, Expr *, indices.count + 2);
  operands[0] = term;
  operands[1] = condition;
  for (int i = 0; i < indices.count; i++) {
    ENSURE(context, expr_is_index(indices.items[i]) && exprs_find(indices, indices.items[i]) == i);
    operands[i + 2] = indices.items[i];
  }
  return intern(context, &(Expr){.op = OP_REDUCE,
                                 .kind = kind,
                                 .count = indices.count + 2,
                                 .operands = operands,
                                 .reducer = reducer});
}

Expr *expr_ranked(Context *context, Expr *result, Expr *order, Expr *rank) {
  Expr *operands[] = {expr_widen(context, term_kind(REDUCE_RANKED, result->kind), result),
                      expr_widen(context, term_kind(REDUCE_RANKED, order->kind), order),
                      expr_widen(context, KIND_INTEGER, rank)};
  return intern(context,
                &(Expr){.op = OP_RANKED, .kind = operands[0]->kind, .count = 3, .operands = operands});
}

Expr *expr_selection(Context *context, Expr *index, Expr *condition, Expr *result, Expr *order, Expr *rank) {
  ENSURE(context, !expr_uses(rank, index));
  return expr_reduce(context, REDUCE_RANKED, (Exprs){&index, 1, 1}, condition,
                     expr_ranked(context, result, order, rank));
}

Expr *expr_scan(Context *context, Expr *step, Expr *initial, Expr *carry, Expr *index, bool backward) {
  ENSURE(context, carry->op == OP_SYMBOL && carry->symbol->role == SYMBOL_CARRY);
  ENSURE(context, expr_is_index(index));
  ENSURE(context, !expr_uses(initial, carry) && !expr_uses(initial, index));
  Expr *operands[] = {expr_widen(context, carry->kind, step), expr_widen(context, carry->kind, initial),
                      carry, index};
  if (!expr_uses(step, carry))
    return operands[0];
  return intern(
      context,
      &(Expr){.op = OP_SCAN, .kind = carry->kind, .count = 4, .operands = operands, .backward = backward});
}

Expr *expr_exp_below(Context *context, Expr *x, Expr *top, double scale) {
  ENSURE(context, scale > 0);
  Expr *operands[] = {expr_widen(context, KIND_FLOAT, x), expr_widen(context, KIND_FLOAT, top),
                      expr_float(context, scale)};
  if (operands[0]->op == OP_CONSTANT && operands[1]->op == OP_CONSTANT)
    return expr_float(context, exp_below(operands[0]->real, operands[1]->real, scale));
  return intern(context, &(Expr){.op = OP_EXP_BELOW, .kind = KIND_FLOAT, .count = 3, .operands = operands});
}
