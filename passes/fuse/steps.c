// Builds the nests of a loop, keeping only those of its steps in memory that something reads.
//
// As a loop of launches, a tensor whose readers look back at most n steps, from the step in hand or from the
// end, has n + 1 slots, which the steps take in turn. One kernel that carries the loop holds all such steps
// on chip. At its end it does the work of the kernels that come next and need only its last steps, and stores
// the steps that others read.
#include "passes/fuse/steps.h"

#include "passes/normal/terms.h"

// How far back the readers of a stored piece look, in steps; -1 if there is no such reader.
typedef struct {
  int in_loop, from_end;
  bool loop_needs_all, end_needs_all;
  Tensor *slots; // takes the place of its tensor in memory; NULL if all steps stay
  Tensor *held;  // likewise, for the readers in the kernel that carries the loop
  // If those need all steps: a further state, with an axis for the steps so far. It has the step in hand once
  // that is written.
  Tensor *past;
  Expr *far; // the subscript of some such read
  bool is_written;
} History;

static void note_read(Stepper *stepper, Expr *read, bool is_inside) {
  Context *context = stepper->context;
  History *history = table_get(&stepper->histories, read->tensor);
  if (!history)
    return;
  const Definition *source = &piece_read(stepper->graph, read)->definition;
  const PieceLoop *loop = stepper->loop;
  int lag = is_inside ? read_lag(context, source, read, loop_position(context, loop, loop->step))
                      : steps_from_end(context, loop, read->operands[step_axis(source)]);
  int *most = is_inside ? &history->in_loop : &history->from_end;
  *most = (int)larger(*most, lag);
  *(is_inside ? &history->loop_needs_all : &history->end_needs_all) |= lag < 0;
  if (is_inside && lag < 0 && !(history->far && expr_is_index(history->far)))
    history->far = read->operands[step_axis(source)];
}

static void study_histories(Stepper *stepper, Nests nests) {
  Context *context = stepper->context;
  stepper->histories = (Table){0};
  EACH (piece, stepper->stored)
    if (!(*piece)->is_sample)
      *TABLE_RECORD(context, &stepper->histories, (*piece)->definition.tensor, History) =
          (History){-1, -1,
                    .end_needs_all = piece_is_output(*piece) || (*piece)->definition.step->symbol->extent !=
                                                                    stepper->loop->step->symbol->extent};
  for (int at = stepper->first; at < nests.count; at++) {
    Nest reader = *nests.items[at];
    reader.writes.count -= at == stepper->first ? stepper->sequel.count : 0;
    EACH (read, exprs_with_op(context, nest_nodes(context, &reader), OP_READ))
      note_read(stepper, *read, at < stepper->end);
  }
}

static Tensor *with_slots(Context *context, const Definition *definition, int count) {
  Tensor *slots = tensor_copy(context, definition->tensor);
  slots->shape = exprs_with_item(context, slots->shape, step_axis(definition), expr_integer(context, count));
  return slots;
}

// Before the first step the slot is out of range, so that nothing unwritten is loaded.
static Expr *slot_in_turn(Context *context, Expr *count, Expr *slots) {
  Expr *slot = expr_binary(context, OP_MODULO, count, slots);
  return count->bounds.low >= 0 ? slot : expr_binary(context, OP_MIN, count, slot);
}

// The test of a fallback of 0 would keep a read from being copied as it is, and the slot's range makes it.
static Expr *without_first_test(const Stepper *stepper, Expr *e, const Expr *original) {
  Context *context = stepper->context;
  Expr *read = original->op == OP_SELECT && e->op == OP_SELECT ? original->operands[1] : NULL;
  const History *history = read && read->op == OP_READ ? table_get(&stepper->histories, read->tensor) : NULL;
  if (!history || !history->slots || e->operands[2] != expr_zero(context, e->kind))
    return e;
  Facts *facts =
      facts_with(context, stepper->graph->facts, read_in_range(context, read->tensor, read->operands));
  return proves(context, facts, original->operands[0]) ? e->operands[1] : e;
}

typedef struct {
  Rewriting walk;
  const Stepper *stepper;
  bool take_turns; // else the slots hold the last steps, the very last first
} Addressing;

static Expr *address_slot(Context *context, Expr *e, void *state) {
  const Addressing *addressing = state;
  const Stepper *stepper = addressing->stepper;
  const History *history = e->op == OP_READ ? table_get(&stepper->histories, e->tensor) : NULL;
  if (!history || !history->slots)
    return addressing->take_turns ? without_first_test(stepper, e, addressing->walk.original) : e;
  int axis = step_axis(&piece_read(stepper->graph, e)->definition);
  Expr *slot = addressing->take_turns
                   ? slot_in_turn(context, loop_position(context, stepper->loop, e->operands[axis]),
                                  history->slots->shape.items[axis])
                   : expr_integer(context, steps_from_end(context, stepper->loop, e->operands[axis]));
  return expr_read(context, history->slots, exprs_with_item(context, expr_operands(e), axis, slot).items);
}

static bool touches_slots(const Stepper *stepper, const Nest *nest) {
  EACH (access, nest_accesses(stepper->context, nest)) {
    const History *history = table_get(&stepper->histories, (*access)->tensor);
    if (history && history->slots)
      return true;
  }
  return false;
}

static Nest *in_slots(const Stepper *stepper, Nest *nest, bool take_turns) {
  Context *context = stepper->context;
  if (!touches_slots(stepper, nest))
    return nest;
  Addressing addressing = {{address_slot, .state = &addressing}, stepper, take_turns};
  Nest *result = nest_map(context, nest, expr_rewrite_with, &addressing.walk);
  result->is_unlisted = nest->is_unlisted;
  EACH (write, result->writes) {
    Expr *target = read_of_write(context, write);
    addressing.walk.original = target;
    target = address_slot(context, target, &addressing);
    write->tensor = target->tensor;
    write->subscripts = expr_operands(target);
  }
  return result;
}

Nests launched_nests(Stepper *stepper, Nests nests) {
  Nests result = {0};
  study_histories(stepper, nests);
  EACH (piece, stepper->stored) {
    History *history = table_get(&stepper->histories, (*piece)->definition.tensor);
    if (history && !history->loop_needs_all && !history->end_needs_all)
      history->slots = with_slots(stepper->context, &(*piece)->definition,
                                  1 + (int)larger(larger(history->in_loop, history->from_end), 0));
  }
  EACH (nest, nests)
    PUSH(stepper->context, result, in_slots(stepper, *nest, true));
  return result;
}

// ---- One kernel

static Exprs held_subscripts(Context *context, const Stepper *stepper, Expr *access) {
  int axis = step_axis(&piece_read(stepper->graph, access)->definition);
  Exprs subscripts = exprs_of(context, loop_position(context, stepper->loop, access->operands[axis]));
  for (int k = 0; k < access->count; k++)
    if (k != axis)
      PUSH(context, subscripts, access->operands[k]);
  return subscripts;
}

static Expr *read_held(Context *context, Expr *e, void *state) {
  const Stepper *stepper = state;
  const History *history = e->op == OP_READ ? table_get(&stepper->histories, e->tensor) : NULL;
  return history ? expr_read(context, history->held, held_subscripts(context, stepper, e).items) : e;
}

static Expr *read_past(const Stepper *stepper, const History *history, Exprs subscripts, int lag) {
  Context *context = stepper->context;
  Expr *step = expr_subtract(context, stepper->loop->step, expr_integer(context, lag));
  return expr_read(context, history->past, exprs_joined(context, exprs_of(context, step), subscripts).items);
}

static Expr *read_in_step(Context *context, Expr *e, void *state) {
  const Stepper *stepper = state;
  const History *history = e->op == OP_READ ? table_get(&stepper->histories, e->tensor) : NULL;
  Expr *now = loop_position(context, stepper->loop, stepper->loop->step);
  if (history && read_lag(context, &piece_read(stepper->graph, e)->definition, e, now) < 0)
    return read_past(stepper, history, expr_operands(e), !history->is_written);
  return read_held(context, e, state);
}

// Puts the step in hand among those so far. Its axis has the index of a reader's sum, where it can.
static Write write_of_past(const Stepper *stepper, Exprs taken, const Write *write, Expr *held) {
  Context *context = stepper->context;
  const History *history = table_get(&stepper->histories, write->tensor);
  int axis = step_axis(&piece_read(stepper->graph, read_of_write(context, write))->definition);
  Expr *step = stepper->loop->step, *index = history->far, *extent = write->tensor->shape.items[axis];
  if (!expr_is_index(index) || index->symbol->extent != extent || CONTAINS(write->indices, index)) {
    const char *name = format_string(context, "%s_past", step->symbol->name);
    index = expr_index(context, unused_name(context, taken, name), extent);
  }
  Exprs point = exprs_with_item(context, write->subscripts, axis, index),
        indices = exprs_joined(context, exprs_of(context, step), point);
  Expr *value = expr_select(context, expr_equal(context, index, write->subscripts.items[axis]), held,
                            read_past(stepper, history, point, 1));
  return (Write){history->past, indices, indices, write->condition, value, .place = write->place};
}

static Tensor *held_tensor(const Stepper *stepper, const Definition *definition, const char *word,
                           Exprs axes) {
  Context *context = stepper->context;
  Tensor *held = tensor_copy(context, definition->tensor);
  held->name = format_string(context, "%s.%s", held->name, word);
  held->role = TENSOR_INTERMEDIATE;
  held->is_held = true;
  held->steep_axes = held->steep_axes ? ~0U : 0;
  held->shape = index_extents(context, axes);
  INSERT(context, held->shape, 0, stepper->loop->step->symbol->extent);
  return held;
}

// The writes that take the last steps of a piece to their slots, after the loop.
static void store_last_steps(const Stepper *stepper, const Write *write, Nest *nest) {
  Context *context = stepper->context;
  const History *history = table_get(&stepper->histories, write->tensor);
  Expr *target = read_of_write(context, write), *step = stepper->loop->step;
  int axis = step_axis(&piece_read(stepper->graph, target)->definition);
  for (int slot = 0; slot <= history->from_end; slot++) {
    Write last = *write;
    last.tensor = history->slots;
    last.indices = exprs_without(context, write->indices, step);
    last.subscripts = exprs_with_item(context, write->subscripts, axis, expr_integer(context, slot));
    last.value = expr_replace(context, read_held(context, target, (void *)stepper), step,
                              expr_subtract(context, step->symbol->extent, expr_integer(context, slot + 1)));
    PUSH(context, nest->writes, last);
  }
}

// `steps` has a write for each stored piece, to its own tensor.
static Nest *holding_nest(Stepper *stepper, const Nest *steps) {
  Context *context = stepper->context;
  Nest *nest = NEW(context, Nest);
  nest->carried = stepper->loop->step;
  EACH (write, steps->writes) {
    History *history = table_get(&stepper->histories, write->tensor);
    ExprMap *rewrite = CONTAINS(write->indices, nest->carried) ? read_in_step : read_held;
    Write stored = nest_rewrite(context, nest_of(context, *write), rewrite, stepper)->writes.items[0],
          held = stored;
    if (history) {
      stored.value = read_held(context, read_of_write(context, write), stepper);
      held.tensor = history->held;
      held.subscripts = expr_operands(stored.value);
      PUSH(context, nest->writes, held);
      history->is_written = true;
    }
    if (history && history->past) {
      Exprs taken = exprs_joined(context, nest_indices(context, steps), nest_indices(context, nest));
      Write past = write_of_past(stepper, taken, write, stored.value);
      PUSH(context, nest->writes, past);
    }
    if (!history || history->end_needs_all)
      PUSH(context, nest->writes, stored);
  }
  EACH (write, steps->writes) {
    const History *history = table_get(&stepper->histories, write->tensor);
    if (history && history->slots)
      store_last_steps(stepper, write, nest);
  }
  return nest;
}

static Nests with_loop_as(const Stepper *stepper, Nests nests, Nest *nest) {
  Nests result = {0};
  for (int at = 0; at < nests.count; at++)
    if (at <= stepper->first || at >= stepper->end)
      PUSH(stepper->context, result, at == stepper->first ? nest : nests.items[at]);
  return result;
}

Pieces all_stored(const Stepper *stepper) {
  Pieces pieces = {0};
  PUSH_ALL(stepper->context, pieces, stepper->stored);
  PUSH_ALL(stepper->context, pieces, stepper->sequel);
  return pieces;
}

Nests carried_nests(Planner *planner, Stepper stepper, Nests nests) {
  Context *context = stepper.context;
  Fused *fused = assemble_loop(stepper.graph, stepper.loop, all_stored(&stepper));
  if (!fused->nest)
    return (Nests){0};
  nests = with_loop_as(&stepper, nests, fused_nest(planner, fused));
  stepper.end = stepper.first + 1;
  study_histories(&stepper, nests);
  EACH (piece, stepper.stored) {
    History *history = table_get(&stepper.histories, (*piece)->definition.tensor);
    const Definition *definition = &(*piece)->definition;
    if (!history)
      continue;
    if (history->loop_needs_all && definition->indices.count == MAX_RANK)
      return (Nests){0};
    history->held = held_tensor(&stepper, definition, "held",
                                exprs_without(context, definition->indices, definition->step));
    if (history->loop_needs_all)
      history->past = held_tensor(&stepper, definition, "past", definition->indices);
    if (!history->end_needs_all && history->from_end >= 0)
      history->slots = with_slots(context, definition, history->from_end + 1);
  }
  nests.items[stepper.first] = holding_nest(&stepper, nests.items[stepper.first]);
  for (int at = stepper.end; at < nests.count; at++)
    nests.items[at] = in_slots(&stepper, nests.items[at], false);
  return nests;
}
