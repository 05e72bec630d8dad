#include "ir/eval/node.h"

#include "ir/expr/lookup.h"
#include "ir/expr/random.h"
#include "support/poll.h"

#include <inttypes.h>
#include <math.h>

// The most values that one reduction, or one scan, keeps.
enum { MAX_REDUCTION_MEMO = 1 << 18, MAX_SCAN_MEMO = 1 << 22 };

typedef struct {
  int64_t point; // plus 1; 0 where nothing is kept
  Value value;   // of a reduction; for a scan, how many steps are done
  double rest;
} MemoEntry;

// Direct-mapped, by the values of the node's free indices.
typedef struct Memo {
  int64_t capacity;
  MemoEntry *entries;
  Value *steps; // of a scan: one line for each entry
} Memo;

static Node *create_node(Evaluator *evaluator, Expr *e, Exprs loops) {
  Context *context = evaluator->context;
  Node *node = NEW(context, Node);
  *node = (Node){.op = e->op, .e = e, .is_leaf = e->op == OP_CONSTANT || e->op == OP_SYMBOL};
  table_set(context, &evaluator->nodes, e, node);
  if (e->op == OP_CONSTANT)
    node->value = constant_value(e);
  if (expr_is_index(e))
    node->extent = evaluate_size(context, evaluator->program, evaluator->sizes, e->symbol->extent);
  if (e->op == OP_READ) {
    node->storage = table_get(&evaluator->storages, e->tensor);
    ENSURE(context, node->storage);
  }
  Exprs inner = loops;
  inner.capacity = inner.count;
  for (int i = 2; i < e->count && (e->op == OP_REDUCE || e->op == OP_SCAN); i++)
    PUSH(context, inner, e->operands[i]);
  node->operands = NEW_ARRAY(context, Node *, e->count + e->free.count);
  node->free = node->operands + e->count;
  for (int i = 0; i < e->count; i++)
    node->operands[i] = prepare_node(evaluator, e->operands[i], inner);
  for (int i = 0; i < e->free.count; i++)
    node->free[i] = prepare_node(evaluator, e->free.items[i], loops);
  classify_node(evaluator, node);
  return node;
}

Node *prepare_node(Evaluator *evaluator, Expr *e, Exprs loops) {
  Node *node = table_get(e->op == OP_SYMBOL && !e->free.count ? &evaluator->symbols : &evaluator->nodes, e);
  bool is_shared = node != NULL;
  ENSURE(evaluator->context, node || e->op != OP_SYMBOL || e->free.count);
  if (!node)
    node = create_node(evaluator, e, loops);
  node->remembers |= is_shared || !loops.count || !expr_uses(e, LAST(loops));
  node->revisited |= is_shared || loops.count > e->free.count;
  return node;
}

void set_symbol(Evaluator *evaluator, Node *symbol, Value value) {
  symbol->value = value;
  symbol->time = ++evaluator->clock;
}

bool first_point(Evaluator *evaluator, Node *const *indices, int count) {
  bool any = true;
  for (int i = 0; i < count; i++) {
    set_symbol(evaluator, indices[i], (Value){.integer = 0});
    any &= indices[i]->extent > 0;
  }
  return any;
}

bool next_point(Evaluator *evaluator, Node *const *indices, int count) {
  context_poll(evaluator->context);
  for (int i = count; i-- > 0;) {
    Node *index = indices[i];
    index->time = ++evaluator->clock;
    if (++index->value.integer < index->extent)
      return true;
    index->value.integer = 0;
  }
  return false;
}

Value store_as(const Evaluator *evaluator, Type type, Kind kind, Value value) {
  return value_convert(evaluator->options.no_rounding && type_kind(type) == KIND_FLOAT ? TYPE_F64 : type,
                       kind, value);
}

static __attribute__((noinline)) _Noreturn void report_out_of_range(Evaluator *evaluator, Node *node) {
  Context *context = evaluator->context;
  const Expr *read = node->e;
  Text subscripts = {.context = context}, shape = {.context = context}, point = {.context = context};
  for (int axis = 0; axis < read->count; axis++) {
    text_print(&subscripts, "%s%" PRId64, axis ? ", " : "",
               evaluate_node(evaluator, node->operands[axis]).integer);
    text_print(&shape, "%s%" PRId64, axis ? ", " : "", node->storage->shape[axis]);
  }
  for (int i = 0; i < read->free.count; i++) {
    if (expr_is_index(read->free.items[i]))
      text_print(&point, "%s %s = %" PRId64, point.length ? "," : ", at", read->free.items[i]->symbol->name,
                 node->free[i]->value.integer);
  }
  report_error(context, read->place.source ? read->place : evaluator->definition->place,
               "%s[%s] is out of range of the shape [%s]%s", read->tensor->name, text_string(&subscripts),
               text_string(&shape), text_string(&point));
  report_note(context, (Place){0}, "to give such a read a value, follow it with `else`, as in `else 0`");
  stop(context);
}

static Value read_element(Evaluator *evaluator, Node *node) {
  const Storage *storage = node->storage;
  uint64_t position = 0;
  bool inside = true;
  for (int axis = 0, rank = node->e->count; axis < rank; axis++) {
    uint64_t subscript = (uint64_t)evaluate_node(evaluator, node->operands[axis]).integer;
    inside &= subscript < (uint64_t)storage->shape[axis];
    position = position * (uint64_t)storage->shape[axis] + subscript;
  }
  if (storage->rests)
    node->rest = inside ? storage->rests[position] : 0;
  if (inside)
    return storage->values[position];
  if (!evaluator->options.zero_out_of_range)
    report_out_of_range(evaluator, node);
  return (Value){.integer = 0};
}

// What a reduction has seen so far.
typedef struct {
  Value total;   // or the best term
  double scaled; // of a logsumexp: the sum of exp(term - total)
  double lost;   // of floats: what rounding has taken from the total
  int64_t count, position;
} RunningTotal;

static bool beats(Reducer reducer, Kind kind, Value term, Value best) {
  bool is_max = reducer == REDUCE_ARGMAX;
  if (kind != KIND_FLOAT)
    return is_max ? term.integer > best.integer : term.integer < best.integer;
  return !isnan(best.real) && (isnan(term.real) || (is_max ? term.real > best.real : term.real < best.real));
}

static void add_exponential(RunningTotal *tally, double term, double rest) {
  double top = tally->total.real;
  if (!tally->count || term > top || (term == top && rest > tally->lost) || isnan(term)) {
    tally->scaled =
        (tally->count && isfinite(top) ? tally->scaled * exp(top - term + (tally->lost - rest)) : 0) + 1;
    tally->lost = rest;
    tally->total.real = tally->count && isnan(top) ? top : term;
  } else if (isfinite(top)) {
    tally->scaled += exp(term - top + (rest - tally->lost));
  }
}

// Plain additions of many like terms all round one way, by more than a kernel in f64 may be wrong.
static void add_compensated(RunningTotal *tally, double term) {
  double before = tally->total.real, sum = before + term;
  if (isfinite(sum))
    tally->lost += fabs(before) >= fabs(term) ? before - sum + term : term - sum + before;
  tally->total.real = sum;
}

static Op joining_op(Reducer reducer) {
  switch (reducer) {
  case REDUCE_PRODUCT: return OP_MULTIPLY;
  case REDUCE_WRAPPED_PRODUCT: return OP_WRAPPED_MULTIPLY;
  case REDUCE_MAX:
  case REDUCE_ANY: return OP_MAX;
  case REDUCE_MIN:
  case REDUCE_ALL: return OP_MIN;
  default: return OP_ADD;
  }
}

static void add_term(RunningTotal *tally, const Node *reduction, Value term) {
  Reducer reducer = reduction->e->reducer;
  Kind kind = reduction->operands[0]->e->kind;
  if ((reducer == REDUCE_SUM || reducer == REDUCE_MEAN) && kind == KIND_FLOAT) {
    add_compensated(tally, term.real);
  } else if (reducer == REDUCE_LOGSUMEXP) {
    add_exponential(tally, term.real, reduction->operands[0]->rest);
  } else if (reducer != REDUCE_ARGMAX && reducer != REDUCE_ARGMIN) {
    double rest = reduction->operands[0]->rest;
    if (reduction->has_rest)
      tally->lost =
          tally->count ? rest_of_extreme(joining_op(reducer), tally->total.real, tally->lost, term.real, rest)
                       : rest;
    tally->total = tally->count ? op_apply(joining_op(reducer), kind, tally->total, term) : term;
  } else if (!tally->count || beats(reducer, kind, term, tally->total)) {
    tally->total = term;
    tally->position = reduction->operands[2]->value.integer;
  }
  tally->count++;
}

static Value finish_tally(Context *context, const RunningTotal *tally, Node *node) {
  const Expr *reduction = node->e;
  node->rest = node->has_rest ? tally->lost : 0;
  if (!tally->count)
    return constant_value(reducer_identity(context, reduction->reducer, reduction->kind));
  switch (reduction->reducer) {
  case REDUCE_MEAN: return (Value){.real = (tally->total.real + tally->lost) / (double)tally->count};
  case REDUCE_SUM:
    return reduction->kind == KIND_FLOAT ? (Value){.real = tally->total.real + tally->lost} : tally->total;
  case REDUCE_LOGSUMEXP:
    return (Value){.real = add_with_rest(tally->total.real, tally->lost + log(tally->scaled), &node->rest)};
  case REDUCE_ARGMAX:
  case REDUCE_ARGMIN: return (Value){.integer = tally->position};
  default: return tally->total;
  }
}

// Binds the operands from `first` on, and then gives them back the values they had further out, if any.
static Value with_bindings(Evaluator *evaluator, Node *node, int first, Value (*work)(Evaluator *, Node *)) {
  if (first == node->e->count)
    return work(evaluator, node);
  Node *symbol = node->operands[first];
  Value outer = symbol->value;
  bool was_bound = symbol->is_bound;
  symbol->is_bound = true;
  Value result = with_bindings(evaluator, node, first + 1, work);
  symbol->is_bound = was_bound;
  if (was_bound)
    set_symbol(evaluator, symbol, outer);
  return result;
}

static Value run_reduction(Evaluator *evaluator, Node *node) {
  Node **indices = node->operands + 2;
  int count = node->e->count - 2;
  RunningTotal tally = {0};
  for (bool more = first_point(evaluator, indices, count); more;
       more = next_point(evaluator, indices, count)) {
    if (evaluate_node(evaluator, node->operands[1]).integer)
      add_term(&tally, node, evaluate_node(evaluator, node->operands[0]));
  }
  return finish_tally(evaluator->context, &tally, node);
}

// Numbers the points of the node's free indices but `skipped`. Returns false if they cannot be.
static bool locate(const Node *node, const Node *skipped, int64_t *point, int64_t *points) {
  *point = 0;
  *points = 1;
  for (int i = 0; i < node->e->free.count; i++) {
    const Node *symbol = node->free[i];
    if (symbol == skipped)
      continue;
    if (!expr_is_index(symbol->e) || __builtin_mul_overflow(*points, symbol->extent, points))
      return false;
    *point = *point * symbol->extent + symbol->value.integer;
  }
  return true;
}

static Memo *memo_of(Evaluator *evaluator, Node *node, int64_t capacity, int64_t steps) {
  if (!node->memo) {
    node->memo = NEW(evaluator->context, Memo);
    node->memo->capacity = capacity;
    node->memo->entries = allocate_buffer(evaluator, capacity, sizeof(MemoEntry));
    node->memo->steps = allocate_buffer(evaluator, capacity * steps, sizeof(Value));
  }
  return node->memo;
}

static __attribute__((noinline)) Value reduce(Evaluator *evaluator, Node *node) {
  int64_t point, points;
  if (!node->revisited || !locate(node, NULL, &point, &points))
    return with_bindings(evaluator, node, 2, run_reduction);
  Memo *memo = memo_of(evaluator, node, smaller(points, MAX_REDUCTION_MEMO), 0);
  MemoEntry *entry = &memo->entries[point % memo->capacity];
  if (entry->point != point + 1) {
    Value value = with_bindings(evaluator, node, 2, run_reduction);
    *entry = (MemoEntry){point + 1, value, node->rest};
  }
  node->rest = entry->rest;
  return entry->value;
}

// Takes only the steps up to the one asked for, since later ones need not be valid.
static Value run_scan(Evaluator *evaluator, Node *node) {
  Node *carry = node->operands[2], *index = node->operands[3];
  int64_t line, lines, last = index->extent - 1;
  bool keeps = locate(node, index, &line, &lines);
  Memo *memo = memo_of(evaluator, node, keeps ? smaller(lines, larger(MAX_SCAN_MEMO / index->extent, 1)) : 1,
                       index->extent);
  int64_t slot = keeps ? line % memo->capacity : 0;
  MemoEntry *entry = &memo->entries[slot];
  Value *values = memo->steps + slot * index->extent;
  if (!keeps || entry->point != line + 1)
    *entry = (MemoEntry){.point = line + 1};
  int64_t wanted = node->e->backward ? last - index->value.integer : index->value.integer;
  for (int64_t step = entry->value.integer; step <= wanted; step = ++entry->value.integer) {
    set_symbol(evaluator, carry, step ? values[step - 1] : evaluate_node(evaluator, node->operands[1]));
    set_symbol(evaluator, index, (Value){.integer = node->e->backward ? last - step : step});
    values[step] = evaluate_node(evaluator, node->operands[0]);
  }
  return values[wanted];
}

static __attribute__((noinline)) Value draw(Evaluator *evaluator, Node *node) {
  int64_t arguments[MOST_DRAW_ARGUMENTS] = {0};
  for (int i = 0; i < node->e->count; i++)
    arguments[i] = evaluate_node(evaluator, node->operands[i]).integer;
  return (Value){.real = draw_value(node->e, arguments)};
}

static Value apply(Evaluator *evaluator, Node *node) {
  Node **operands = node->operands;
  if (node->op == OP_READ)
    return read_element(evaluator, node);
  if (is_selection(node->e))
    return with_bindings(evaluator, node, 2, run_selection);
  if (node->op == OP_REDUCE)
    return reduce(evaluator, node);
  if (node->op == OP_SCAN)
    return with_bindings(evaluator, node, 2, run_scan);
  if (is_draw(node->e))
    return draw(evaluator, node);
  Kind kind = operands[0]->e->kind;
  Value a = evaluate_node(evaluator, operands[0]);
  switch (node->op) {
  case OP_SELECT: return evaluate_node(evaluator, operands[a.integer ? 1 : 2]);
  case OP_AND: return a.integer ? evaluate_node(evaluator, operands[1]) : a;
  case OP_OR: return a.integer ? a : evaluate_node(evaluator, operands[1]);
  case OP_CAST: return store_as(evaluator, node->e->type, kind, a);
  case OP_BITS:
  case OP_FROM_BITS: return conversion_apply(node->e, a);
  case OP_LOOKUP: return constants_at(node->e->table, a.integer);
  case OP_EXP_BELOW:
    return (Value){
        .real = exp_below(a.real, evaluate_node(evaluator, operands[1]).real, operands[2]->value.real)};
  default: break;
  }
  Value b = node->e->count == 2 ? evaluate_node(evaluator, operands[1]) : a;
  if (node->op == OP_MULTIPLY && kind == KIND_FLOAT) // the most common by far
    return (Value){.real = a.real * b.real};
  if (node->may_meet_itself && !node->has_rest)
    return (Value){.real = exponent_difference(evaluator, a.real, b.real)};
  return op_apply(node->op, kind, a, b);
}

static bool is_current(const Node *node) {
  for (int i = node->e->free.count; i-- > 0;) {
    if (node->free[i]->time > node->time)
      return false;
  }
  return node->time != 0;
}

Value compute_node(Evaluator *evaluator, Node *node) {
  if (!node->remembers || !is_current(node)) {
    node->value = apply(evaluator, node);
    if (node->has_rest && node->op != OP_READ && node->op != OP_REDUCE)
      node->value.real = settle_rest(node, node->value.real);
    node->time = evaluator->clock;
  }
  return node->value;
}
