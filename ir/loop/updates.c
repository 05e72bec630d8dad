#include "ir/loop/updates.h"

#include "ir/index/algebra.h"

// ---- Tenants

static int position_of(const Program *program, const Tensor *tensor) {
  int at = program->definitions.count - 1;
  while (at >= 0 && program->definitions.items[at]->tensor != tensor)
    at--;
  return at;
}

static bool may_move_in(const Table *tenants, const Tensor *version, const Tensor *memory) {
  return version->role == TENSOR_INTERMEDIATE && version->type == memory->type && !version->recurrent &&
         !table_get(tenants, version);
}

// The last version, and those that it is patched from as far as they may lie in the input; the latest first.
static Tensors trace_back(Context *context, const Program *program, const Table *tenants, Update update) {
  Tensors chain = {0};
  PUSH(context, chain, update.result);
  for (;;) {
    Tensor *old = program->definitions.items[position_of(program, LAST(chain))]->old;
    if (!old || !may_move_in(tenants, old, update.input))
      return chain;
    PUSH(context, chain, old);
  }
}

static void settle_in(Context *context, const Program *program, Table *tenants, Update update) {
  Tensors chain = trace_back(context, program, tenants, update);
  int first = position_of(program, LAST(chain));
  Tensor *latest = update.input;
  for (int at = 0; at < first && program->definitions.items[first]->old != update.input; at++) {
    const Definition *patch = program->definitions.items[at];
    if (patch->old != latest || !may_move_in(tenants, patch->tensor, update.input))
      continue;
    *TABLE_RECORD(context, tenants, patch->tensor, Tenancy) = (Tenancy){update.input, latest};
    latest = patch->tensor;
  }
  while (chain.count) {
    *TABLE_RECORD(context, tenants, LAST(chain), Tenancy) = (Tenancy){update.input, latest};
    latest = chain.items[--chain.count];
  }
}

Table find_tenants(Context *context, const Program *program) {
  Table tenants = {0};
  EACH (update, program->updates)
    settle_in(context, program, &tenants, *update);
  return tenants;
}

// ---- Patches

Exprs spanning_indices(Context *context, const Definition *patch) {
  Exprs spanning = {0};
  for (int axis = 0; axis < patch->targets.count; axis++) {
    Expr *target = patch->targets.items[axis];
    if (expr_is_index(target) && exprs_find(patch->targets, target) == axis &&
        target->symbol->extent == patch->tensor->shape.items[axis])
      PUSH(context, spanning, target);
  }
  return spanning;
}

Expr *patch_writes(Context *context, const Definition *patch) {
  return expr_and(context, patch->condition, read_in_range(context, patch->tensor, patch->targets.items));
}

Expr *point_count(Context *context, Exprs indices) {
  Expr *count = expr_integer(context, 1);
  EACH (index, indices)
    count = expr_multiply(context, count, (*index)->symbol->extent);
  return count;
}

Expr *point_number(Context *context, Exprs indices) {
  Expr *number = expr_integer(context, 0);
  EACH (index, indices)
    number = expr_add(context, expr_multiply(context, number, (*index)->symbol->extent), *index);
  return number;
}

// The converse. The first index is out of range unless the number is that of a point.
static Exprs point_at(Context *context, Exprs indices, Expr *number) {
  Exprs point = {0};
  for (int k = indices.count - 1; k > 0; k--) {
    Expr *extent = indices.items[k]->symbol->extent;
    INSERT(context, point, 0, expr_binary(context, OP_MODULO, number, extent));
    number = expr_binary(context, OP_FLOOR_DIVIDE, number, extent);
  }
  INSERT(context, point, 0, number);
  return point;
}

Expr *insert_definition(Context *context, Program *program, int *position, const char *stem, const char *word,
                        Exprs indices, Expr *value) {
  Place place = program->definitions.items[*position]->place;
  Definition *definition = define_intermediate(
      context, program, unused_tensor_name(context, program, stem, word), indices, value, place);
  INSERT(context, program->definitions, *position, definition);
  ++*position;
  return definition_read(context, definition);
}

// A patch on its way to being an ordinary definition.
typedef struct {
  Context *context;
  Program *program;
  int position;
  const Definition *patch;
  Exprs axes;   // an index for each axis of the tensor
  Exprs others; // the patch's indices that are none of those
  Expr *meets;  // whether a point of the patch writes the element at `axes`
} Expansion;

static Expr *named(Expansion *expansion, const char *word, Exprs order, Expr *value) {
  Context *context = expansion->context;
  return insert_definition(context, expansion->program, &expansion->position, expansion->patch->tensor->name,
                           word, exprs_common(context, order, value->free), value);
}

static Expr *with_terms_added(Expansion *expansion, Expr *old, bool spares_zeros) {
  Context *context = expansion->context;
  Expr *total =
      expr_reduce(context, REDUCE_SUM, expansion->others, expansion->meets, expansion->patch->value);
  total = named(expansion, "added", expansion->axes, total);
  Expr *sum = expr_add(context, old, total);
  return spares_zeros
             ? expr_select(context, expr_equal(context, total, expr_zero(context, total->kind)), old, sum)
             : sum;
}

// The values have a tensor of their own, so that they are computed for each point and not for each element.
static Expr *with_last_values(Expansion *expansion, Expr *old) {
  Context *context = expansion->context;
  const Definition *patch = expansion->patch;
  Expr *last = expr_reduce(context, REDUCE_MAX, expansion->others, expansion->meets,
                           point_number(context, expansion->others));
  last = named(expansion, "last", expansion->axes, last);
  Expr *is_written = expr_at_most(context, expr_integer(context, 0), last), *value = patch->value;
  if (!expr_uses_any(value, expansion->others))
    return expr_select(context, is_written, value, old);
  value = expr_select(context, patch_writes(context, patch), value, expr_zero(context, value->kind));
  value = named(expansion, "value", patch->indices, value);
  Exprs point = point_at(context, expansion->others, last);
  if (value->kind != KIND_FLOAT) {
    value = expr_substitute(context, value, expansion->others, point);
    is_written = expr_and(context, is_written, read_in_range(context, value->tensor, value->operands));
    return expr_select(context, is_written, value, old);
  }
  // A sum of one term. Its equations give the point for an element, and in a gradient the element for a
  // point.
  Expr *is_last = expansion->meets;
  for (int k = 0; k < point.count; k++)
    is_last = expr_and(context, is_last, expr_equal(context, expansion->others.items[k], point.items[k]));
  value = expr_reduce(context, REDUCE_SUM, expansion->others, is_last, value);
  return expr_select(context, is_written, value, old);
}

int expand_patch(Context *context, Program *program, int position, bool spares_zeros) {
  Definition *patch = program->definitions.items[position];
  Exprs spanning = spanning_indices(context, patch);
  Expansion expansion = {context,
                         program,
                         position,
                         patch,
                         indices_over(context, patch->tensor->shape),
                         exprs_minus(context, patch->indices, spanning),
                         patch->condition};
  for (int axis = 0; axis < patch->targets.count; axis++) {
    Expr *target = patch->targets.items[axis], **index = &expansion.axes.items[axis];
    if (CONTAINS(spanning, target) && exprs_find(patch->targets, target) == axis)
      *index = target;
    else
      expansion.meets = expr_and(context, expansion.meets, expr_equal(context, target, *index));
  }
  bool adds = patch->joining == JOIN_ADD;
  Expr *old = expr_read(context, patch->old, expansion.axes.items), *value = NULL;
  if (!expansion.others.count)
    value = expr_select(context, expansion.meets, adds ? expr_add(context, old, patch->value) : patch->value,
                        old);
  else
    value = adds ? with_terms_added(&expansion, old, spares_zeros) : with_last_values(&expansion, old);
  *patch = (Definition){patch->tensor, expansion.axes, value, .place = patch->place};
  return expansion.position;
}

void expand_copies(Context *context, Program *program) {
  Table tenants = find_tenants(context, program);
  for (int at = 0; at < program->definitions.count; at++) {
    const Definition *definition = program->definitions.items[at];
    const Tenancy *tenancy = table_get(&tenants, definition->tensor);
    if (definition->old && (!tenancy || tenancy->replaced != definition->old))
      at = expand_patch(context, program, at, false);
  }
}

// ---- Old values

static Expr *copy_before(Context *context, Program *program, int *position, Tensor *version) {
  Exprs indices = indices_over(context, version->shape);
  Expr *read = insert_definition(context, program, position, version->name, "old", indices,
                                 expr_read(context, version, indices.items));
  read->tensor->type = version->type;
  read->tensor->declared = true;
  return read;
}

void copy_replaced_versions(Context *context, Program *program) {
  Table tenants = find_tenants(context, program);
  for (int at = 0; at < program->definitions.count; at++) {
    const Tenancy *tenancy = table_get(&tenants, program->definitions.items[at]->tensor);
    Table later = tenancy ? definitions_reads(context, program->definitions, at + 1) : (Table){0};
    if (!tenancy || !table_get(&later, tenancy->replaced))
      continue;
    Table renamed = {0};
    table_set(context, &renamed, tenancy->replaced,
              copy_before(context, program, &at, tenancy->replaced)->tensor);
    Rewriting renaming = {read_renamed, .state = &renamed};
    for (int reader = at + 1; reader < program->definitions.count; reader++)
      definition_rewrite(context, program->definitions.items[reader], &renaming);
  }
}
