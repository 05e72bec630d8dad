// Statements that update an input. Each makes a new version of it (ir/loop/updates.h), for which the name
// then stands.
#include "frontend/lower.h"

#include "ir/loop/updates.h"

NameBinding *find_updated(const OpFrame *frame, const char *name) {
  const Output *output = table_get(&frame->output_names, name);
  return output && output->parameter->is_updated ? table_get(&frame->names, name) : NULL;
}

static Tensor *new_version(OpFrame *frame, const NameBinding *binding, Place place) {
  const Tensor *old = binding->tensor;
  Tensor *version =
      tensor_create(frame->context, binding->name.word, TENSOR_INTERMEDIATE, old->type, old->shape);
  version->declared = old->declared;
  version->place = place;
  return version;
}

// ---- The left side

typedef struct {
  OpFrame *frame;
  SyntaxNodes binders;
} IndexSearch;

static SyntaxNode **binder_named(SyntaxNodes binders, const char *name) {
  EACH (binder, binders)
    if ((*binder)->name == name)
      return binder;
  return NULL;
}

// A tensor with axes and a function are never values, so an index may share their names.
static bool names_a_value(OpFrame *frame, const char *name) {
  const NameBinding *binding = table_get(&frame->names, name);
  if (!binding)
    return builtin_constant(frame, name);
  return binding->kind != BOUND_FUNCTION && !(binding->tensor && binding->tensor->shape.count);
}

// `inner` has the binders of the reductions around the node.
static void find_indices(IndexSearch *search, const SyntaxNode *node, SyntaxNodes inner) {
  Context *context = search->frame->context;
  if (!node)
    return;
  if (node->kind == NODE_NAME && !binder_named(inner, node->name) &&
      !binder_named(search->binders, node->name) && !names_a_value(search->frame, node->name))
    PUSH(context, search->binders, as_binder(context, node));
  find_indices(search, node->rank, inner);
  if (node->kind == NODE_REDUCE) {
    inner.capacity = inner.count;
    PUSH_ALL(context, inner, node->items);
  }
  find_indices(search, node->left, inner);
  EACH (item, node->items)
    find_indices(search, *item, inner);
  find_indices(search, node->right, inner);
}

// Returns the binders in the order in which their names first appear, and makes `element` the left side as a
// read.
static SyntaxNodes read_left_side(OpFrame *frame, const OpStatement *statement, SyntaxNode *element) {
  Context *context = frame->context;
  IndexSearch search = {.frame = frame};
  EACH (subscript, statement->subscripts) {
    SyntaxNode *stated = as_binder(context, *subscript);
    if (!stated || !stated->left) {
      find_indices(&search, *subscript, (SyntaxNodes){0});
      PUSH(context, element->items, *subscript);
      continue;
    }
    SyntaxNode **earlier = binder_named(search.binders, stated->name);
    if (earlier && !(*earlier)->left)
      *earlier = stated;
    else
      PUSH(context, search.binders, stated);
    PUSH(context, element->items, (*subscript)->left);
  }
  find_indices(&search, statement->condition, (SyntaxNodes){0});
  return search.binders;
}

static bool check_left_side(OpFrame *frame, const OpStatement *statement, const Tensor *tensor, int indices) {
  Identifier name = statement->names.items[0];
  int rank = tensor->shape.count, count = statement->subscripts.count;
  DeclaredType storage;
  if (count != rank)
    refuse_at(frame, name.place, "'%s' has %d ax%s, but is updated with %d subscript%s", name.word, rank,
              rank == 1 ? "is" : "es", count, plural_ending(count));
  else if (indices > MAX_RANK)
    refuse_at(frame, name.place, "this update has %d indices; the limit is %d", indices, MAX_RANK);
  else
    return !statement->type.word || lower_stored_type(frame, statement, tensor, &storage);
  return false;
}

// NumPy takes `X[Id] = 0` and `X[X < 0] = 0` to choose elements. As indices, they would write all or none.
static bool check_is_no_choice(OpFrame *frame, const SyntaxNode *binder, const Tensor *updated) {
  const NameBinding *binding = table_get(&frame->names, binder->name);
  const Tensor *tensor = binding ? binding->tensor : NULL;
  if (!tensor || !tensor->shape.count)
    return true;
  bool is_mask = binder->left && tensor->shape.count == 1 && CONTAINS(updated->shape, tensor->shape.items[0]);
  if (!is_mask && type_kind(tensor->type) == KIND_FLOAT)
    return true;
  refuse_value(
      frame, binder->place,
      format_string(frame->context, "'%s' is a tensor, and cannot choose what to update", binder->name),
      "read its elements, as in 'X[Id[n]] = 0' or 'X[i if X[i] < 0] = 0'; or give the index another name");
  return false;
}

// Only a whole subscript states an extent, so in `X[start + t if t < 4]` the condition has to give it.
static void offer_bounds(OpFrame *frame, Indices indices, Expr *condition) {
  Context *context = frame->context;
  EACH (test, expr_conjuncts(context, condition))
    EACH (index, indices) {
      int64_t slope = 0;
      Expr *last = NULL;
      if (bounds_index(context, *test, (*index)->symbol, &slope, &last) && slope == -1 && last->counts &&
          !last->free.count)
        offer_extent(frame, *index, as_extent(frame, expr_add(context, last, expr_integer(context, 1))),
                     "the condition");
    }
}

static Expr *guard_read_at_target(Context *context, Expr *e, void *element) {
  const Expr *written = element;
  if (e->op != OP_READ)
    return e;
  Expr *is_inside = expr_bool(context, true);
  for (int axis = 0; axis < written->count; axis++)
    if (!expr_is_index(written->operands[axis]) && CONTAINS(expr_operands(e), written->operands[axis]))
      is_inside = expr_and(context, is_inside,
                           inside_axis(context, written->operands[axis], written->tensor->shape.items[axis]));
  return expr_select(context, is_inside, e, expr_zero(context, e->kind));
}

// A point outside the tensor is skipped whatever its condition says, so that may read at its position:
// `X[Slot[n] if New[n] > X[Slot[n]]]` allows padding.
static Expr *sparing_padding(Context *context, Expr *condition, Expr *element) {
  return expr_rewrite(context, condition, guard_read_at_target, element);
}

// ---- Statements

// The reads that every point makes. The value is read only where a point writes, which data may decide.
static void require_patch_in_range(OpFrame *frame, const Definition *patch) {
  Context *context = frame->context;
  Expr *always = patch->condition;
  if (expr_is_true(always)) {
    EACH (target, patch->targets)
      require_reads_in_range(frame, &(Definition){.indices = patch->indices, *target, .place = patch->place});
    always = patch->value;
    EACH (test, expr_conjuncts(context, patch_writes(context, patch)))
      if (!expr_holds(*test, OP_READ) && !proves(context, frame->facts, *test))
        return;
  }
  require_reads_in_range(frame, &(Definition){.indices = patch->indices, always, .place = patch->place});
}

// Bools add up to true if any is.
static void add_patch(OpFrame *frame, Definition patch) {
  Context *context = frame->context;
  Program *program = frame->program;
  require_patch_in_range(frame, &patch);
  if (patch.joining == JOIN_ADD && patch.value->kind == KIND_BOOL) {
    patch.condition = expr_and(context, patch_writes(context, &patch), patch.value);
    patch.value = expr_bool(context, true);
    patch.joining = JOIN_REPLACE;
  }
  *add_definition(frame, patch.tensor, patch.indices, patch.value, patch.place) = patch;
  // A condition stays apart from the value until its strays are seen to, which fail the launch. But a tensor
  // of rank 0 has no targets to make a patch of.
  if (!patch.targets.count ||
      (expr_is_true(patch.condition) && spanning_indices(context, &patch).count == patch.targets.count))
    expand_patch(context, program, program->definitions.count - 1, false);
}

void lower_update(OpFrame *frame, const OpStatement *statement, NameBinding *binding) {
  Context *context = frame->context;
  Identifier name = statement->names.items[0];
  int failures = frame->lowering->failures;
  find_output(frame, name.word)->is_defined = true;
  if (statement->value->kind == NODE_LIST) {
    refuse_value(frame, statement->value->place, "a table is no update",
                 "name the table, and read it: 't = [1, 2]', then 'X[i] = t[i]'");
    return;
  }
  SyntaxNode element = {.kind = NODE_READ, .name = name.word, .place = name.place};
  SyntaxNodes binders = read_left_side(frame, statement, &element);
  if (!binding->tensor || !check_left_side(frame, statement, binding->tensor, binders.count))
    return;
  EACH (binder, binders)
    if (!check_is_no_choice(frame, *binder, binding->tensor))
      return;
  NameScope scope = op_scope(frame);
  Indices indices = open_indices(frame, &scope, binders);
  Expr *parts[] = {lower_read(frame, scope, &element).expr, expr_bool(context, true), NULL};
  if (statement->condition)
    parts[1] = lower_condition(frame, scope, statement->condition).expr;
  parts[2] = lower_expression(frame, scope, statement->value).expr;
  if (parts[1])
    offer_bounds(frame, indices, parts[1]);
  if (!close_indices(frame, indices, failures) || frame->lowering->failures > failures)
    return;
  Exprs symbols = settle_indices(context, indices, parts, COUNT_OF(parts));
  Expr *value = convert_for_store(frame, parts[2], binding->tensor->type, name.word, statement->value->place);
  if (!value)
    return;
  Tensor *version = new_version(frame, binding, name.place);
  add_patch(frame,
            (Definition){version, symbols, value,
                         .targets = exprs_joined(context, expr_operands(parts[0]), (Exprs){0}),
                         .condition = sparing_padding(context, parts[1], parts[0]), .old = binding->tensor,
                         .joining = statement->adds ? JOIN_ADD : JOIN_REPLACE, .place = name.place});
  binding->tensor = version;
}

bool check_is_definition(OpFrame *frame, const OpStatement *statement) {
  Context *context = frame->context;
  Identifier name = statement->names.items[0];
  const NameBinding *input = table_get(&frame->names, name.word);
  if (statement->only_binds)
    return true;
  if (input && input->tensor && input->tensor->role == TENSOR_INPUT)
    return check_unused(frame, name);
  const SyntaxNode *odd = statement->condition;
  for (int k = statement->subscripts.count - 1; k >= 0; k--)
    odd = as_binder(context, statement->subscripts.items[k]) ? odd : statement->subscripts.items[k];
  if (statement->adds)
    refuse_value(
        frame, name.place,
        format_string(context, "'+=' is valid only in an update, and '%s' is no updated input", name.word),
        "to add up terms, write a sum: 'Y[i] = sum[k] A[i,k]'");
  else if (odd == statement->condition)
    refuse_value(frame, odd->place, "only an update has a condition on its left side",
                 "a definition gives every element a value; choose it with 'where(condition, a, b)'");
  else
    refuse_value(frame, odd->place, "the left side of a definition lists indices, as in 'Y[i, k < N]'",
                 "only an update has other subscripts; a scatter is 'Y[v] = sum[n if Id[n] == v] X[n]'");
  return false;
}

// ---- Calls and results

void update_from(OpFrame *frame, NameBinding *binding, Tensor *source, bool is_version, Place place) {
  Context *context = frame->context;
  const Tensor *old = binding->tensor;
  find_output(frame, binding->name.word)->is_defined = true;
  if (!old || !source || source == old)
    return;
  if (is_version && source->type == old->type && source->declared == old->declared) {
    binding->tensor = source;
    return;
  }
  for (int axis = 0; axis < old->shape.count; axis++)
    require_equal(frame, source->shape.items[axis], old->shape.items[axis], place,
                  format_string(context, "axis %d of '%s' is %s, but that of this result is %s", axis,
                                binding->name.word, expr_string(context, old->shape.items[axis]),
                                expr_string(context, source->shape.items[axis])));
  Tensor *version = new_version(frame, binding, place);
  if (define_copy(frame, version, source, place))
    binding->tensor = version;
}

void finish_update(OpFrame *frame, Output *output) {
  Identifier name = output->parameter->name;
  Tensor *input = output->tensor, *last = find_updated(frame, name.word)->tensor;
  if (!output->is_defined && refuse_at(frame, name.place, "the output '%s' is never updated", name.word))
    report_note(frame->context, (Place){0}, "update it in the body: '%s = ...'",
                example_element(frame, name.word, input ? input->shape.count : 0));
  if (!input || last == input) {
    failed_value(frame);
    return;
  }
  last->role = TENSOR_OUTPUT;
  last->name = updated_name(frame->context, frame->lowering->unit->words, frame->op, name.word);
  PUSH(frame->context, frame->program->parameters, last);
  PUSH(frame->context, frame->program->updates, (Update){input, last, (int)(output - frame->outputs.items)});
}

void take_updates_once(Program *program) {
  EACH (update, program->updates) {
    int kept = 0;
    EACH (parameter, program->parameters)
      if (*parameter != update->result)
        program->parameters.items[kept++] = *parameter;
    program->parameters.count = kept;
    update->input->is_updated = true;
  }
}
