// The steps of a recurrence wait for one another, so each would also wait for its own loads. This pass takes
// a few steps in each trip of such a loop, and loads what they read a trip ahead:
//
//   assign ahead[u] = X[u]
//   loop trip {
//     assign now[u] = ahead[u];  assign ahead[u] = X[4 * (trip + 1) + u]
//     bind t = 4 * trip;      assign x = now[0];  the step
//     bind t = 4 * trip + 1;  assign x = now[1];  the step;  and so on
//   }
//   loop t over the steps that are left { assign x = X[t];  the step }
//
// A thread holds all of `u`. So where the steps lie together in memory it loads vectors, and stores them too.
// What a step has loaded is passed on to the next, if that reads it too. Loops with dots have rings for all
// this.
#include "ir/expr/ops.h"
#include "passes/machine/access.h"
#include "passes/machine/machine.h"

// For the loads of one trip, which are held twice; and the operations of a thread in one trip.
enum { MOST_REGISTERS = 32, MOST_OPERATIONS = 1024, MOST_STEPS = 32 };

// A read or a store of each step, which a trip makes for all its steps at once.
typedef struct {
  Expr *access;
  Tile *one;              // a step's share of a read
  Tile *all, *ahead;      // a trip's; and for a read, the next trip's
  const Statement *store; // or NULL
} Batch;

typedef struct {
  Context *context;
  Kernel *kernel;
  Statement *loop;
  VECTOR(Batch) loads, stores;
  Block first, passes; // what gives values to the reads that are passed on, before the loop and after a step
  int registers;       // that the loads of one step fill
  int steps;           // in a trip
  Expr *axis;          // along those; NULL for one
  Expr *trips;
} Unroller;

static int words_of(const Layout *layout, Type type) {
  return layout_registers(layout) * (type_bits(type) == 64 ? 2 : 1);
}

static Tile *tile_for_read(Unroller *unroller, const Statement *s, Expr *read) {
  Context *context = unroller->context;
  EACH (load, unroller->loads)
    if (load->access == read && layouts_agree(load->one->layout, s->layout, load->one->axes))
      return load->one;
  Exprs axes = free_axes(context, unroller->kernel, read);
  Layout *layout = layout_project(context, s->layout, axes);
  if (unroller->registers + words_of(layout, read->tensor->type) > MOST_REGISTERS)
    return NULL;
  unroller->registers += words_of(layout, read->tensor->type);
  Tile *tile = tile_create(context, unroller->kernel, "loaded", read->tensor->type, axes);
  tile->layout = layout;
  PUSH(context, unroller->loads, (Batch){read, .one = tile});
  return tile;
}

static bool can_load_ahead(const Unroller *unroller, Expr *read) {
  EACH (node, nodes_of_op(unroller->context, read, OP_READ))
    if (tile_read_by(*node) || type_is_packed((*node)->tensor->type) ||
        (*node)->tensor->role == TENSOR_OUTPUT)
      return false;
  return expr_uses(read, unroller->loop->loop.index);
}

// A read whose place a step computes may have others in its subscripts that can go ahead.
static void find_loads(Unroller *unroller, Statement *s) {
  Exprs reads = statement_reads(unroller->context, s);
  for (int at = reads.count - 1; at >= 0 && s->layout && !s->body.count; at--) {
    Expr *read = reads.items[at];
    const Tile *tile = can_load_ahead(unroller, read) && !takes_bits_of(unroller->context, s, read) &&
                               CONTAINS(statement_reads(unroller->context, s), read)
                           ? tile_for_read(unroller, s, read)
                           : NULL;
    if (tile)
      statement_replace(unroller->context, s, read, tile->read);
  }
}

static void assign(const Unroller *unroller, Block *block, Tile *tile, Expr *value) {
  block_add(unroller->context, block,
            (Statement){STATEMENT_ASSIGN, .place = unroller->loop->place, .target = tile,
                        .layout = tile->layout, .repeats = true, .assign.value = value});
}

// The load of a step that reads what this one reads in the next step, or NULL.
static const Batch *earlier_load(const Unroller *unroller, const Batch *load) {
  Context *context = unroller->context;
  Expr *index = unroller->loop->loop.index;
  Expr *next = expr_replace(context, load->access, index, expr_add(context, index, expr_integer(context, 1)));
  EACH (other, unroller->loads)
    if (other != load && other->access == next &&
        layouts_agree(other->one->layout, load->one->layout, load->one->axes))
      return other;
  return NULL;
}

// 0 for reads that go round in a circle, as X[t % 2] and X[(t + 1) % 2] do.
static int steps_passed(const Unroller *unroller, const Batch *load) {
  for (int steps = 0; steps < unroller->loads.count; steps++) {
    load = earlier_load(unroller, load);
    if (!load)
      return steps;
  }
  return 0;
}

// X[t - 1] is the X[t] of the step before. Values that have gone furthest move first.
static void pass_loads_on(Unroller *unroller) {
  Context *context = unroller->context;
  VECTOR(Batch) kept = {0};
  for (int steps = unroller->loads.count - 1; steps > 0; steps--)
    EACH (load, unroller->loads) {
      if (steps_passed(unroller, load) != steps)
        continue;
      assign(unroller, &unroller->first, load->one,
             expr_replace(context, load->access, unroller->loop->loop.index, expr_integer(context, 0)));
      assign(unroller, &unroller->passes, load->one, earlier_load(unroller, load)->one->read);
      unroller->registers -= words_of(load->one->layout, load->one->tensor.type);
    }
  EACH (load, unroller->loads)
    if (!steps_passed(unroller, load))
      PUSH(context, kept, *load);
  unroller->loads.count = 0;
  PUSH_ALL(context, unroller->loads, kept);
}

// Roughly. The assembler works out subscripts once for a trip.
static int operations_for(Expr *node) {
  enum { OF_A_DRAW = 32, OF_A_FUNCTION = 4 };
  if (node->op == OP_RANDOM || node->op == OP_NORMAL)
    return OF_A_DRAW;
  if (tile_read_by(node) || !expr_holds(node, OP_READ))
    return 0;
  return op_info(node->op)->is_approximated ? OF_A_FUNCTION : 1;
}

static int operations_in(Context *context, Block block) {
  int operations = 0;
  EACH (s, all_statements(context, block)) {
    if ((*s)->body.count || (*s)->kind == STATEMENT_SORT)
      return MOST_OPERATIONS;
    EACH (slot, statement_expressions(*s))
      EACH (node, expr_nodes(context, **slot))
        operations += operations_for(*node) * ((*s)->layout ? layout_registers((*s)->layout) : 1);
  }
  return operations;
}

int most_steps_in_a_trip(double registers) {
  int steps = 1;
  while (steps < MOST_STEPS && 2 * steps * registers <= MOST_REGISTERS)
    steps *= 2;
  return steps;
}

static int steps_in_a_trip(const Unroller *unroller) {
  int operations = operations_in(unroller->context, unroller->loop->body),
      steps = most_steps_in_a_trip(unroller->registers);
  while (steps > 1 && (steps * operations > MOST_OPERATIONS || steps > unroller->loop->loop.end->bounds.high))
    steps /= 2;
  return steps;
}

static Tile *tile_for_trip(const Unroller *unroller, const char *name, Type type, Exprs axes,
                           const Layout *one) {
  Context *context = unroller->context;
  Layout *layout = NEW(context, Layout);
  if (unroller->axis) {
    axes = exprs_joined(context, axes, exprs_of(context, unroller->axis));
    PUSH(context, layout->digits, (Digit){HOLDER_REGISTER, 1, unroller->steps, unroller->axis, 1});
  }
  EACH (digit, one->digits) {
    PUSH(context, layout->digits, *digit);
    LAST(layout->digits).step *= digit->holder == HOLDER_REGISTER ? unroller->steps : 1;
  }
  Tile *tile = tile_create(context, unroller->kernel, name, type, axes);
  tile->layout = layout;
  return tile;
}

// `e` for all the steps of a trip.
static Expr *in_trip(const Unroller *unroller, Expr *e, Expr *trip) {
  Context *context = unroller->context;
  Expr *first = expr_multiply(context, trip, expr_integer(context, unroller->steps));
  return expr_replace(context, e, unroller->loop->loop.index,
                      unroller->axis ? expr_add(context, first, unroller->axis) : first);
}

static void find_stores(Unroller *unroller) {
  Context *context = unroller->context;
  EACH (statement, unroller->axis ? unroller->loop->body : (Block){0}) {
    const Statement *s = *statement;
    if (s->kind != STATEMENT_STORE || s->store.adds || s->store.destination->tensor->complaint ||
        type_is_packed(s->store.destination->tensor->type) || reads_tiles(context, s->store.destination) ||
        reads_tiles(context, s->store.condition) ||
        contiguous_axis(unroller->kernel, in_trip(unroller, s->store.destination,
                                                  unroller->loop->loop.index)) != unroller->axis)
      continue;
    Tile *all = tile_for_trip(unroller, "stored", s->store.destination->tensor->type,
                              statement_axes(context, unroller->kernel, s), s->layout);
    PUSH(context, unroller->stores, (Batch){s->store.destination, .all = all, .store = s});
  }
}

static void load_trip(const Unroller *unroller, Block *block, Expr *number) {
  Context *context = unroller->context;
  const char *name = format_string(context, "%s_ahead", unroller->loop->loop.index->symbol->name);
  Expr *trip = expr_index(context, name, unroller->trips);
  block_add(context, block, (Statement){STATEMENT_BIND, .bind = {trip, number}});
  EACH (load, unroller->loads)
    assign(unroller, block, load->ahead, in_trip(unroller, load->access, trip));
}

static void add_step(const Unroller *unroller, Block *block, Expr *trip, int step) {
  Context *context = unroller->context;
  Expr *number = expr_integer(context, step), *index = unroller->loop->loop.index;
  Expr *first = expr_multiply(context, trip, expr_integer(context, unroller->steps));
  block_add(context, block, (Statement){STATEMENT_BIND, .bind = {index, expr_add(context, first, number)}});
  EACH (load, unroller->loads)
    assign(unroller, block, load->one,
           unroller->axis ? expr_replace(context, load->all->read, unroller->axis, number) : load->all->read);
  EACH (s, unroller->loop->body) {
    const Batch *batch = NULL;
    EACH (store, unroller->stores)
      batch = store->store == *s ? store : batch;
    if (!batch)
      PUSH(context, *block, *s);
    else
      assign(unroller, block, batch->all,
             step ? expr_select(context, expr_equal(context, unroller->axis, number),
                                expr_cast(context, batch->all->tensor.type, (*s)->store.value),
                                batch->all->read)
                  : (*s)->store.value);
  }
  PUSH_ALL(context, *block, unroller->passes);
}

static void store_trip(const Unroller *unroller, Block *block, Expr *trip) {
  EACH (batch, unroller->stores) {
    Statement store = *batch->store;
    store.layout = batch->all->layout;
    store.store.axes = batch->all->axes;
    store.store.value = batch->all->read;
    store.store.destination = in_trip(unroller, batch->access, trip);
    store.store.condition = in_trip(unroller, store.store.condition, trip);
    block_add(unroller->context, block, store);
  }
}

static Statement whole_trips(Unroller *unroller) {
  Context *context = unroller->context;
  Expr *zero = expr_integer(context, 0), *one = expr_integer(context, 1);
  const char *name = format_string(context, "%s_trip", unroller->loop->loop.index->symbol->name);
  Expr *trip = expr_index(context, name, unroller->trips),
       *last = expr_subtract(context, unroller->trips, one);
  Statement guard = {STATEMENT_IF, .branch.condition = expr_less(context, zero, unroller->trips)};
  Statement loop = {STATEMENT_LOOP, .place = unroller->loop->place,
                    .loop = {trip, zero, .end = unroller->trips}};
  EACH (load, unroller->loads) {
    load->all = tile_for_trip(unroller, "now", load->one->tensor.type, load->one->axes, load->one->layout);
    load->ahead =
        tile_for_trip(unroller, "ahead", load->one->tensor.type, load->one->axes, load->one->layout);
    assign(unroller, &loop.body, load->all, load->ahead->read);
  }
  load_trip(unroller, &guard.body, zero);
  load_trip(unroller, &loop.body, expr_binary(context, OP_MIN, expr_add(context, trip, one), last));
  for (int step = 0; step < unroller->steps; step++)
    add_step(unroller, &loop.body, trip, step);
  store_trip(unroller, &loop.body, trip);
  block_add(context, &guard.body, loop);
  return guard;
}

static void unroll(Unroller *unroller, Block *result) {
  Context *context = unroller->context;
  Statement *loop = unroller->loop;
  pass_loads_on(unroller);
  PUSH_ALL(context, *result, unroller->first);
  unroller->steps = steps_in_a_trip(unroller);
  Expr *steps = expr_integer(context, unroller->steps);
  unroller->trips = expr_binary(context, OP_FLOOR_DIVIDE, loop->loop.end, steps);
  if (unroller->steps > 1) {
    unroller->axis =
        expr_index(context, format_string(context, "%s_step", loop->loop.index->symbol->name), steps);
    PUSH(context, unroller->kernel->axes, unroller->axis);
  }
  find_stores(unroller);
  block_add(context, result, whole_trips(unroller));
  Statement rest = {
      STATEMENT_LOOP, .place = loop->place,
      .loop = {loop->loop.index, expr_multiply(context, unroller->trips, steps), .end = loop->loop.end}};
  EACH (load, unroller->loads)
    assign(unroller, &rest.body, load->one, load->access);
  PUSH_ALL(context, rest.body, loop->body);
  PUSH_ALL(context, rest.body, unroller->passes);
  if (rest.loop.first != rest.loop.end)
    block_add(context, result, rest);
}

static Block unroll_in(Context *context, Kernel *kernel, Block block) {
  Block result = {0};
  EACH (s, block) {
    Unroller unroller = {context, kernel, .loop = *s};
    bool is_serial = (*s)->kind == STATEMENT_LOOP && (*s)->loop.is_serial && is_zero((*s)->loop.first);
    EACH (inner, is_serial ? (*s)->body : (Block){0})
      find_loads(&unroller, *inner);
    if (unroller.loads.count) {
      unroll(&unroller, &result);
    } else {
      (*s)->body = unroll_in(context, kernel, (*s)->body);
      PUSH(context, result, *s);
    }
  }
  return result;
}

const char *unroll_steps(Context *context, Kernel *kernel) {
  if (kernel->target->pipelining && kernel->memory->assumes_layout &&
      !block_holds(kernel->body, STATEMENT_DOT))
    kernel->body = unroll_in(context, kernel, kernel->body);
  return NULL;
}
