// Runs a program's definitions in order, each over all its points.
#include "ir/eval/node.h"
#include "ir/loop/recurrence.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

void *allocate_buffer(Evaluator *evaluator, int64_t count, size_t item_size) {
  PUSH(evaluator->context, evaluator->buffers, NULL);
  void *buffer = (uint64_t)count < SIZE_MAX / 2 / item_size ? calloc((size_t)count + 1, item_size) : NULL;
  if (!buffer)
    fail(evaluator->context, evaluator->definition ? evaluator->definition->place : (Place){0},
         "the reference evaluator has no memory for %" PRId64 " values; try smaller sizes", count);
  LAST(evaluator->buffers) = buffer;
  return buffer;
}

static void free_buffers_from(Evaluator *evaluator, int first) {
  while (evaluator->buffers.count > first)
    free(evaluator->buffers.items[--evaluator->buffers.count]);
}

static void free_buffers(void *evaluator) {
  free_buffers_from(evaluator, 0);
}

static Storage *create_storage(Evaluator *evaluator, const Tensor *tensor) {
  Storage *storage = NEW(evaluator->context, Storage);
  storage->count = 1;
  for (int axis = 0; axis < tensor->shape.count; axis++) {
    int64_t extent =
        evaluate_size(evaluator->context, evaluator->program, evaluator->sizes, tensor->shape.items[axis]);
    storage->shape[axis] = larger(extent, 0);
    if (__builtin_mul_overflow(storage->count, storage->shape[axis], &storage->count))
      storage->count = INT64_MAX;
  }
  storage->values = allocate_buffer(evaluator, storage->count, sizeof(Value));
  table_set(evaluator->context, &evaluator->storages, tensor, storage);
  return storage;
}

static void bind_symbol(Evaluator *evaluator, const Expr *symbol, Value value) {
  Node *node = NEW(evaluator->context, Node);
  *node = (Node){.op = OP_SYMBOL, .is_leaf = true, .value = value, .e = symbol};
  table_set(evaluator->context, &evaluator->symbols, symbol, node);
}

static Value load_as(const Evaluator *evaluator, Type type, const HostTensor *argument, int64_t position) {
  Value value = host_tensor_load(argument, host_tensor_offset(argument, position));
  return argument->type == type ? value : store_as(evaluator, type, type_kind(argument->type), value);
}

static void load_parameter(Evaluator *evaluator, const Tensor *parameter, const HostTensor *argument) {
  bool is_given = argument->rank >= 0 && (argument->data || !host_tensor_count(argument));
  const Expr *fallback = parameter->fallback;
  if (!is_given && !fallback)
    fail(evaluator->context, (Place){0}, "no value was given for `%s`", parameter->name);
  if (parameter->role == TENSOR_SCALAR) {
    bind_symbol(evaluator, parameter->symbol,
                is_given ? load_as(evaluator, parameter->type, argument, 0)
                         : store_as(evaluator, parameter->type, fallback->kind, constant_value(fallback)));
  } else if (parameter->role == TENSOR_INPUT) {
    Storage *storage = create_storage(evaluator, parameter);
    for (int64_t position = 0; position < storage->count; position++)
      storage->values[position] = load_as(evaluator, parameter->type, argument, position);
  }
}

// The element that the subscripts name, or NULL if they are out of range.
static Value *element_at(Evaluator *evaluator, const Storage *storage, Node *const *subscripts, int rank) {
  int64_t position = 0;
  for (int axis = 0; axis < rank; axis++) {
    int64_t subscript = evaluate_node(evaluator, subscripts[axis]).integer;
    if (subscript < 0 || subscript >= storage->shape[axis])
      return NULL;
    position = position * storage->shape[axis] + subscript;
  }
  return &storage->values[position];
}

static Node **prepare_nodes(Evaluator *evaluator, Exprs list, Exprs loops) {
  Node **nodes = NEW_ARRAY(evaluator->context, Node *, list.count);
  for (int i = 0; i < list.count; i++)
    nodes[i] = prepare_node(evaluator, list.items[i], loops);
  return nodes;
}

// The value in the tensor's kind, not yet rounded.
static Expr *unrounded_value(Context *context, const Definition *definition) {
  Kind kind = type_kind(definition->tensor->type);
  Expr *value = definition->value;
  return value->kind <= kind ? expr_widen(context, kind, value)
                             : expr_cast(context, definition->tensor->type, value);
}

// Visits the points, but for the step of a recurrence, which the caller sets.
static void fill_points(Evaluator *evaluator, const Storage *storage, Node *const *indices, int count,
                        Node *const *targets, Node *condition, Node *value) {
  int rank = evaluator->definition->tensor->shape.count;
  Joining joining = evaluator->definition->joining;
  for (bool more = first_point(evaluator, indices, count); more;
       more = next_point(evaluator, indices, count)) {
    Value *element = !condition || evaluate_node(evaluator, condition).integer
                         ? element_at(evaluator, storage, targets, rank)
                         : NULL;
    if (!element)
      continue;
    Value term = evaluate_node(evaluator, value);
    if (condition && joining == JOIN_ADD)
      *element = op_apply(OP_ADD, value->e->kind, *element, term);
    else if (joining != JOIN_MAX || (uint64_t)element->integer < (uint64_t)term.integer)
      *element = term;
    if (storage->rests)
      storage->rests[element - storage->values] = value->rest;
  }
}

// Only a narrow type rounds a rest away.
static bool keeps_rests(const Evaluator *evaluator, const Definition *definition) {
  return definition->tensor->type == evaluator->program->float_type && !definition->targets.count &&
         !definition->step;
}

// A definition, ready to be evaluated.
typedef struct {
  const Definition *definition;
  Storage *storage;
  Table nodes;
  Node **indices, **targets; // the step of a recurrence is the first of the indices
  Node *condition, *value;
} Filling;

static void prepare_filling(Evaluator *evaluator, Filling *filling) {
  Context *context = evaluator->context;
  const Definition *definition = evaluator->definition = filling->definition;
  evaluator->nodes = (Table){0};
  Exprs loops = {0};
  if (definition->step)
    PUSH(context, loops, definition->step);
  EACH (index, definition->indices)
    exprs_add_once(context, &loops, *index);
  filling->indices = prepare_nodes(evaluator, loops, loops);
  for (int i = 0; i < loops.count; i++)
    filling->indices[i]->is_bound = true;
  bool scatters = definition->targets.count > 0;
  filling->targets = prepare_nodes(evaluator, scatters ? definition->targets : definition->indices, loops);
  filling->condition = scatters ? prepare_node(evaluator, definition->condition, loops) : NULL;
  filling->value = prepare_node(evaluator, unrounded_value(context, definition), loops);
  filling->nodes = evaluator->nodes;
  filling->storage->is_logarithm = filling->value->is_logarithm;
  if (!filling->value->has_rest)
    filling->storage->rests = NULL;
}

static void fill_step(Evaluator *evaluator, const Filling *filling, int64_t step) {
  if (!filling->storage->count || step >= filling->indices[0]->extent)
    return;
  evaluator->definition = filling->definition;
  evaluator->nodes = filling->nodes;
  set_symbol(evaluator, filling->indices[0], (Value){.integer = step});
  fill_points(evaluator, filling->storage, filling->indices + 1, filling->definition->indices.count - 1,
              filling->targets, NULL, filling->value);
}

static void fill_group(Evaluator *evaluator, Filling *fillings, int count) {
  const Definition *first = fillings->definition;
  int64_t steps = 0;
  for (Filling *filling = fillings; filling < fillings + count; filling++) {
    if (!filling->storage->count)
      continue;
    prepare_filling(evaluator, filling);
    if (first->step)
      steps = larger(steps, filling->indices[0]->extent);
    else
      fill_points(evaluator, filling->storage, filling->indices, first->indices.count, filling->targets,
                  filling->condition, filling->value);
  }
  for (int64_t step = 0; step < steps; step++)
    for (int at = 0; at < count; at++)
      fill_step(evaluator, &fillings[at], first->backward ? steps - 1 - step : step);
}

static void round_storage(Evaluator *evaluator, const Definition *definition, Storage *storage) {
  const Tensor *tensor = definition->tensor;
  // What has the type already is only moved, so an infinity in a type that saturates stays.
  bool only_moves = !definition->targets.count || definition->joining == JOIN_REPLACE;
  if ((!tensor->declared && tensor->role == TENSOR_INTERMEDIATE) ||
      (only_moves && type_info(tensor->type)->saturates && float_type_of(definition->value) == tensor->type))
    return;
  const Storage *old = definition->old ? table_get(&evaluator->storages, definition->old) : NULL;
  for (int64_t position = 0; position < storage->count; position++) {
    Value exact = storage->values[position], *value = &storage->values[position];
    if (old && position < old->count && old->values[position].integer == exact.integer)
      continue;
    *value = store_as(evaluator, tensor->type, type_kind(tensor->type), exact);
    if (storage->rests)
      storage->rests[position] += rest_of_rounding(exact.real, value->real);
  }
}

// One definition, or the members of a recurrence.
static void run_group(Evaluator *evaluator, Definitions group) {
  Filling *fillings = NEW_ARRAY(evaluator->context, Filling, group.count);
  for (int at = 0; at < group.count; at++) {
    evaluator->definition = fillings[at].definition = group.items[at];
    fillings[at].storage = create_storage(evaluator, group.items[at]->tensor);
  }
  int lasting_buffers = evaluator->buffers.count;
  Storage *first = fillings->storage;
  if (keeps_rests(evaluator, group.items[0]))
    first->rests = allocate_buffer(evaluator, first->count, sizeof(double));
  const Storage *old = group.items[0]->old ? table_get(&evaluator->storages, group.items[0]->old) : NULL;
  if (old)
    memcpy(first->values, old->values, (size_t)smaller(old->count, first->count) * sizeof(Value));
  fill_group(evaluator, fillings, group.count);
  free_buffers_from(evaluator, first->rests ? lasting_buffers + 1 : lasting_buffers);
  for (int at = 0; at < group.count; at++)
    round_storage(evaluator, group.items[at], fillings[at].storage);
}

static void write_output(const Evaluator *evaluator, const Tensor *output, const HostTensor *argument) {
  const Storage *storage = table_get(&evaluator->storages, output);
  ENSURE(evaluator->context, storage);
  for (int64_t position = 0; position < storage->count; position++)
    host_tensor_store(argument, host_tensor_offset(argument, position), type_kind(output->type),
                      storage->values[position]);
}

// What has not changed keeps its bits, even those of a NaN.
static void write_update(const Evaluator *evaluator, Update update, const HostTensor *argument) {
  const Storage *before = table_get(&evaluator->storages, update.input),
                *after = table_get(&evaluator->storages, update.result);
  for (int64_t position = 0; position < smaller(before->count, after->count); position++)
    if (after->values[position].integer != before->values[position].integer)
      host_tensor_store(argument, host_tensor_offset(argument, position), type_kind(update.result->type),
                        after->values[position]);
}

void evaluate_program(Context *context, const Program *program, const HostTensor *arguments,
                      EvalOptions options) {
  Evaluator *evaluator = NEW(context, Evaluator);
  *evaluator = (Evaluator){.context = context, .program = program, .options = options, .clock = 1};
  context_on_destroy(context, free_buffers, evaluator);
  evaluator->sizes = NEW_ARRAY(context, int64_t, program->sizes.count);
  for (int i = 0; i < program->sizes.count; i++)
    evaluator->sizes[i] = -1;
  solve_sizes(context, program, arguments, evaluator->sizes);
  for (int i = 0; i < program->sizes.count; i++)
    bind_symbol(evaluator, program->sizes.items[i].symbol, (Value){.integer = evaluator->sizes[i]});
  for (int i = 0; i < program->parameters.count; i++)
    load_parameter(evaluator, program->parameters.items[i], &arguments[i]);
  EACH (group, definition_groups(context, program->definitions))
    run_group(evaluator, *group);
  for (int i = 0; i < program->parameters.count; i++) {
    if (program->parameters.items[i]->role == TENSOR_OUTPUT)
      write_output(evaluator, program->parameters.items[i], &arguments[i]);
    EACH (update, program->updates)
      if (update->input == program->parameters.items[i])
        write_update(evaluator, *update, &arguments[i]);
  }
  free_buffers(evaluator);
}
