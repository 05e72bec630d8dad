// Reads of tensors that are defined later, as those of a recurrence may be.
//
// Such a read needs the tensor's shape and kind, which may rest on the definition that holds the read. So the
// op is lowered in trials, whose faults are not reported: each reads stand-ins like the tensors that the last
// one made. When those stay the same, it is lowered in earnest, and the tensors take their stand-ins' places.
#include "frontend/lower.h"

static bool holds_read_of(const SyntaxNode *node, const Table *names) {
  if (!node)
    return false;
  if (node->kind == NODE_READ && table_get(names, node->name))
    return true;
  EACH (item, node->items)
    if (holds_read_of(*item, names))
      return true;
  return holds_read_of(node->left, names) || holds_read_of(node->right, names);
}

bool may_read_forward(Context *context, const Declaration *op) {
  Table later = {0};
  for (int at = op->body.count - 1; at >= 0; at--) {
    const OpStatement *statement = op->body.items[at];
    if (holds_read_of(statement->function ? statement->function->value : statement->value, &later))
      return true;
    EACH (name, statement->names)
      if (parameters_find(op->inputs, name->word) < 0)
        table_add(context, &later, name->word);
  }
  return false;
}

// The statement that gives the name axes, or may: a definition with indices, or a call.
static const OpStatement *defining_statement(const Declaration *op, const char *name, Identifier *defined) {
  EACH (statement, op->body)
    EACH (candidate, (*statement)->names)
      if (candidate->word == name) {
        *defined = *candidate;
        return (*statement)->binders.count || (*statement)->value->kind == NODE_CALL ? *statement : NULL;
      }
  return NULL;
}

// At first it is a bool, which every operation accepts, unless its type is declared.
static Tensor *first_guess(OpFrame *frame, const OpStatement *statement, const SyntaxNode *read) {
  const Output *output = table_get(&frame->output_names, read->name);
  DeclaredType storage = {TYPE_BOOL, false}, written;
  if (output && output->tensor)
    return tensor_copy(frame->context, output->tensor);
  if (statement->type.word && find_type(frame, op_scope(frame), statement->type.word, &written))
    storage = written;
  Exprs shape = {0};
  while (shape.count < read->items.count)
    PUSH(frame->context, shape, unknown_extent(frame->context, read->place));
  return tensor_create(frame->context, read->name, TENSOR_INTERMEDIATE, storage.type, shape);
}

// Each lowering has symbols of its own for the sizes.
static Tensor *in_own_sizes(const OpFrame *frame, const Tensor *tensor, Exprs sizes) {
  Tensor *copy = tensor_copy(frame->context, tensor);
  copy->shape = (Exprs){0};
  EACH (extent, tensor->shape)
    PUSH(frame->context, copy->shape, expr_substitute(frame->context, *extent, sizes, frame->sizes));
  return copy;
}

static Tensor *found_by_trial(const OpFrame *frame, const char *name) {
  const OpFrame *trial = frame->last_trial;
  const NameBinding *binding = trial ? table_get(&trial->names, name) : NULL;
  // Where its definition has failed, what was known before still holds.
  EACH (stand_in, trial && !(binding && binding->tensor) ? trial->stand_ins : (NameBindings){0})
    binding = (*stand_in)->name.word == name ? *stand_in : binding;
  return binding && binding->tensor ? in_own_sizes(frame, binding->tensor, trial->sizes) : NULL;
}

const NameBinding *find_forward(OpFrame *frame, NameScope scope, const SyntaxNode *read) {
  EACH (known, frame->stand_ins)
    if ((*known)->name.word == read->name)
      return *known;
  Identifier name;
  const OpStatement *statement = scope.owner == frame->op && !table_get(&frame->names, read->name)
                                     ? defining_statement(frame->op, read->name, &name)
                                     : NULL;
  if (!statement || statement->value == read || !read->items.count)
    return NULL;
  Tensor *tensor = found_by_trial(frame, read->name);
  NameBinding *binding = NEW(frame->context, NameBinding);
  *binding = (NameBinding){name, "a tensor", BOUND_TENSOR,
                           .tensor = tensor ? tensor : first_guess(frame, statement, read)};
  binding->tensor->recurrent = true;
  binding->tensor->place = read->place;
  PUSH(frame->context, frame->stand_ins, binding);
  return binding;
}

bool is_stand_in(const OpFrame *frame, const Tensor *tensor) {
  EACH (binding, frame->stand_ins)
    if ((*binding)->tensor == tensor)
      return true;
  return false;
}

bool is_within_forward_read(const OpFrame *frame, const char *defining) {
  EACH (binding, frame->stand_ins)
    if ((*binding)->name.word == defining || !table_get(&frame->names, (*binding)->name.word))
      return true;
  return false;
}

static bool are_alike(Context *context, const Tensor *a, const Tensor *b) {
  if (type_kind(a->type) != type_kind(b->type) || a->shape.count != b->shape.count)
    return false;
  for (int axis = 0; axis < a->shape.count; axis++)
    if (a->shape.items[axis] != b->shape.items[axis] && !(is_unknown_extent(context, a->shape.items[axis]) &&
                                                          is_unknown_extent(context, b->shape.items[axis])))
      return false;
  return true;
}

static Tensor *defined_for(const OpFrame *frame, const NameBinding *stand_in) {
  const NameBinding *binding = table_get(&frame->names, stand_in->name.word);
  return binding ? binding->tensor : NULL;
}

bool stand_ins_have_settled(const OpFrame *frame) {
  EACH (stand_in, frame->stand_ins) {
    const Tensor *defined = defined_for(frame, *stand_in);
    if (defined && !are_alike(frame->context, defined, (*stand_in)->tensor))
      return false;
  }
  return true;
}

static Expr *read_defined(Context *context, Expr *e, void *state) {
  Tensor *tensor = e->op == OP_READ ? table_get(state, e->tensor) : NULL;
  if (!tensor)
    return e;
  Expr *read = expr_read(context, tensor, e->operands);
  read->place = e->place;
  return read;
}

static void refuse_forward_read(OpFrame *frame, const NameBinding *stand_in, Place place, const char *note) {
  const char *name = stand_in->name.word;
  if (refuse_at(frame, place, "'%s' is read before it is defined", name))
    report_note(frame->context, stand_in->name.place, "'%s' is defined here; %s", name, note);
}

typedef struct {
  const NameBinding *stand_in;
  const Tensor *reader;
  Place place;
} ForwardRead;
typedef VECTOR(ForwardRead) ForwardReads;

static ForwardReads list_forward_reads(const OpFrame *frame) {
  ForwardReads reads = {0};
  EACH (definition, frame->program->definitions)
    EACH (node, definition_nodes(frame->context, *definition))
      EACH (stand_in, frame->stand_ins)
        if ((*node)->op == OP_READ && (*node)->tensor == (*stand_in)->tensor)
          PUSH(frame->context, reads, (ForwardRead){*stand_in, (*definition)->tensor, (*node)->place});
  return reads;
}

// A called op has rounded its own tensors for all that it defines after them, and so goes on doing.
static void keep_rounding(Context *context, Definition *definition) {
  Tensor *tensor = definition->tensor;
  if (!tensor->recurrent && tensor->declared)
    definition->value = expr_cast(context, tensor->type, definition->value);
  tensor->recurrent = true;
}

// Returns false if failed.
static bool replace_stand_ins(OpFrame *frame) {
  Context *context = frame->context;
  Table defined = {0};
  EACH (stand_in, frame->stand_ins) {
    Tensor *tensor = defined_for(frame, *stand_in);
    if (!tensor || !are_alike(context, tensor, (*stand_in)->tensor)) {
      refuse_forward_read(frame, *stand_in, (*stand_in)->tensor->place,
                          "its shape rests on that read, so state its extents");
      return false;
    }
    table_set(context, &defined, (*stand_in)->tensor, tensor);
  }
  Rewriting rewriting = {read_defined, .state = &defined};
  EACH (item, frame->program->definitions) {
    Definition *definition = *item;
    definition->value = expr_rewrite_with(context, definition->value, &rewriting);
    if (definition->condition)
      definition->condition = expr_rewrite_with(context, definition->condition, &rewriting);
    EACH (target, definition->targets)
      *target = expr_rewrite_with(context, *target, &rewriting);
  }
  return true;
}

// Returns false if failed.
static bool check_cycles(OpFrame *frame, ForwardReads reads, DefinitionGroups groups) {
  int failures = frame->lowering->failures;
  Table group_of = {0};
  EACH (group, groups)
    EACH (member, *group)
      table_set(frame->context, &group_of, (*member)->tensor, group);
  EACH (read, reads)
    if (table_get(&group_of, read->reader) != table_get(&group_of, defined_for(frame, read->stand_in)))
      refuse_forward_read(frame, read->stand_in, read->place,
                          format_string(frame->context,
                                        "a name must be defined before its use, unless it depends on '%s' in "
                                        "turn, as in a recurrence",
                                        read->reader->name));
  return frame->lowering->failures == failures;
}

void resolve_forward_reads(OpFrame *frame) {
  Context *context = frame->context;
  ForwardReads reads = list_forward_reads(frame);
  if (!replace_stand_ins(frame))
    return;
  DefinitionGroups groups = find_cycles(context, frame->program->definitions);
  if (!check_cycles(frame, reads, groups))
    return;
  frame->program->definitions = (Definitions){0};
  EACH (group, groups) {
    bool recurs = is_cycle(context, *group), has_order = true;
    EACH (member, *group)
      if (recurs && ((*member)->old || find_updated(frame, (*member)->tensor->name))) {
        refuse_value(frame, (*member)->place, "an update cannot be part of a recurrence",
                     "it happens once; update the input with the recurrence's last step, after it");
        return;
      }
    EACH (member, *group) {
      has_order &= (*member)->step != NULL;
      if (recurs)
        keep_rounding(context, *member);
      (*member)->tensor->recurrent = recurs;
      PUSH(context, frame->program->definitions, *member);
    }
    if (recurs && !has_order)
      order_recurrence(frame, *group);
  }
}
