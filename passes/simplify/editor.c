#include "passes/simplify/editor.h"

#include "ir/loop/recurrence.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// A mask is looked for only this far into a term, and into the definitions that it reads.
enum { MAX_MASK_DEPTH = 8 };

static void absorb_copy(Editor *editor, int first_added) {
  Definition *current = editor->current, *last = editor->done.count > first_added ? LAST(editor->done) : NULL;
  if (!last || table_get(&editor->shared, last->tensor) || current->step || current->targets.count ||
      !same_exprs(last->tensor->shape, current->tensor->shape))
    return;
  Table read = definitions_reads(editor->context, editor->done, first_added);
  if (current->value != expr_read(editor->context, last->tensor, current->indices.items) ||
      table_get(&read, last->tensor))
    return;
  // A scatter adds in its tensor's own type, so it can take the place only of one that loses nothing, or that
  // atomics can saturate.
  bool saturates = !editor->request->has_format_1_plan && current->tensor->type == TYPE_I32 &&
                   current->tensor->role == TENSOR_OUTPUT && last->value->kind == KIND_INTEGER &&
                   last->value->bounds.low >= 0 && last->joining == JOIN_ADD;
  if (last->targets.count && last->tensor->type != current->tensor->type && !saturates)
    return;
  last->tensor = current->tensor;
  *current = *last;
  editor->done.count--;
}

// The number that ends a name such as `Y.sum3`; else 0.
static int64_t suffix_of(const char *name) {
  const char *word = strrchr(name, '.');
  return word ? smaller(strtoll(word + strcspn(word, "0123456789"), NULL, 10), INT64_MAX / 2) : 0;
}

// New names are numbered from above this, which keeps them unique.
static int64_t highest_suffix(const Program *program) {
  int64_t highest = 0;
  EACH (definition, program->definitions)
    highest = larger(highest, suffix_of((*definition)->tensor->name));
  EACH (parameter, program->parameters)
    highest = larger(highest, suffix_of((*parameter)->name));
  return highest;
}

static void edit_current(Editor *editor, ExprMap *rewrite) {
  Context *context = editor->context;
  Definition *current = editor->current;
  current->value = expr_rewrite(context, current->value, rewrite, editor);
  if (!current->targets.count)
    return;
  current->condition = expr_rewrite(context, current->condition, rewrite, editor);
  Exprs targets = {0};
  EACH (target, current->targets)
    PUSH(context, targets, expr_rewrite(context, *target, rewrite, editor));
  current->targets = targets;
}

void edit_program(Context *context, Program *program, const Request *request, void *state, ExprMap *rewrite) {
  edit_definitions(context, program, request, state, rewrite, NULL);
}

void edit_definitions(Context *context, Program *program, const Request *request, void *state,
                      ExprMap *rewrite, void (*finish)(Editor *editor)) {
  Editor editor = {context,
                   program,
                   typical_sizes(context, program, request),
                   program_facts(context, program),
                   state,
                   .last_suffix = highest_suffix(program),
                   .request = request ? request : NEW(context, Request)};
  EACH (group, definition_groups(context, program->definitions)) {
    editor.members = editor.stepped = (Definitions){0};
    editor.shared_steps = (Table){0};
    if (group->items[0]->step)
      PUSH_ALL(context, editor.members, *group);
    EACH (definition, *group) {
      int first_added = editor.done.count;
      editor.current = *definition;
      edit_current(&editor, rewrite);
      if (finish)
        finish(&editor);
      absorb_copy(&editor, first_added);
      table_set(context, &editor.definitions, editor.current->tensor, editor.current);
      PUSH(context, editor.stepped, editor.current);
    }
    PUSH_ALL(context, editor.done, editor.stepped);
  }
  program->definitions = editor.done;
  regroup_recurrences(context, program);
}

bool editor_can_hoist(const Editor *editor, Expr *e) {
  return !expr_uses_carry(e) && e->free.count < MAX_RANK &&
         !reads_members(editor->context, e, editor->members);
}

bool editor_can_share(const Editor *editor, Expr *e) {
  EACH (read, editor->members.count ? nodes_of_op(editor->context, e, OP_READ) : (Exprs){0}) {
    int member = member_read(editor->members, *read);
    if (member >= 0 &&
        read_lag(editor->context, editor->members.items[member], *read, editor->current->step) < 0)
      return false;
  }
  return !expr_uses_carry(e) && e->free.count < MAX_RANK - 1;
}

Definition *editor_define(Editor *editor, const char *word, Exprs indices, Expr *value) {
  Context *context = editor->context;
  const char *name =
      format_string(context, "%s.%s%" PRId64, editor->current->tensor->name, word, ++editor->last_suffix);
  Definition *definition =
      define_intermediate(context, editor->program, name, indices, value, editor->current->place);
  PUSH(context, editor->done, definition);
  table_set(context, &editor->definitions, definition->tensor, definition);
  return definition;
}

Expr *editor_hoist(Editor *editor, const char *word, Expr *value) {
  Exprs axes = expr_free_in_order(editor->context, value, editor->current->indices);
  return definition_read(editor->context, editor_define(editor, word, axes, value));
}

// Moves the definition that was just added into the recurrence, before its current member.
static void make_member(Editor *editor) {
  Definition *member = editor->done.items[--editor->done.count];
  member->tensor->recurrent = true;
  member->step = editor->current->step;
  member->backward = editor->current->backward;
  PUSH(editor->context, editor->members, member);
  PUSH(editor->context, editor->stepped, member);
}

Expr *editor_share(Editor *editor, const char *word, Expr *value) {
  return editor_share_over(editor, word, editor->current->indices, value);
}

Expr *editor_share_over(Editor *editor, const char *word, Exprs indices, Expr *value) {
  Context *context = editor->context;
  if (!value->count)
    return value;
  bool recurs = reads_members(context, value, editor->members);
  Table *shared = recurs ? &editor->shared_steps : &editor->shared;
  Exprs axes = expr_free_in_order(context, value, indices);
  Expr *key = canonical_key(context, &editor->pool, axes, value);
  Tensor *tensor = table_get(shared, key);
  if (!tensor) {
    tensor = editor_define(editor, word, axes, value)->tensor;
    table_set(context, shared, key, tensor);
    table_add(context, shared, tensor);
    if (recurs)
      make_member(editor);
  }
  return expr_read(context, tensor, axes.items);
}

Expr *count_before(Editor *editor, Expr *index, Expr *condition) {
  Context *context = editor->context;
  Expr *earlier = expr_symbol(context, *index->symbol);
  return editor_share(editor, "before",
                      expr_reduce(context, REDUCE_SUM, exprs_of(context, earlier),
                                  expr_less(context, earlier, index),
                                  expr_replace(context, condition, index, earlier)));
}

const Definition *editor_formula(const Editor *editor, const Expr *e) {
  const Definition *definition = formula_of(&editor->definitions, e);
  for (int axis = 0; definition && axis < e->count; axis++)
    if (!expr_is_index(e->operands[axis]) ||
        e->operands[axis]->symbol->extent != e->tensor->shape.items[axis])
      return NULL;
  return definition;
}

double editor_points(const Editor *editor, Exprs indices) {
  return typical_product(editor->context, &editor->typical, index_extents(editor->context, indices));
}

// Strips `where(c, x, identity)`, in either order.
static Expr *strip_selects(Context *context, Expr *term, const Expr *identity, Exprs *conjuncts) {
  while (term->op == OP_SELECT && (term->operands[1] == identity || term->operands[2] == identity)) {
    int live = term->operands[2] == identity ? 1 : 2;
    exprs_add_all(context, conjuncts, expr_conjuncts(context, operand_guard(context, term, live)));
    term = term->operands[live];
  }
  return term;
}

// What a read stands for, if its definition is shallow; else NULL.
static Expr *shallow_value(const Editor *editor, const Expr *read) {
  const Definition *definition = editor_formula(editor, read);
  if (!definition || definition->value->depth > MAX_MASK_DEPTH)
    return NULL;
  Expr *value = definition_at_read(editor->context, definition, read);
  bool is_rounded =
      read->tensor->declared || read->tensor->role == TENSOR_OUTPUT || value->kind != read->kind;
  return is_rounded ? expr_cast(editor->context, read->tensor->type, value) : value;
}

// Strips what makes a term of a sum 0.
static Expr *strip_zeros(const Editor *editor, Expr *term, Exprs *conjuncts, int depth) {
  Context *context = editor->context;
  term = strip_selects(context, term, expr_zero(context, term->kind), conjuncts);
  if (depth == MAX_MASK_DEPTH)
    return term;
  if (term->kind == KIND_BOOL) {
    Expr *value = shallow_value(editor, term);
    exprs_add_all(context, conjuncts, expr_conjuncts(context, value ? value : term));
    return expr_bool(context, true);
  }
  if (term->op == OP_READ) {
    int known = conjuncts->count;
    Expr *value = shallow_value(editor, term);
    value = value ? strip_zeros(editor, value, conjuncts, depth + 1) : NULL;
    return conjuncts->count > known ? value : term;
  }
  Op op = term->op;
  if (op != OP_MULTIPLY && op != OP_DIVIDE && op != OP_NEGATE && op != OP_CAST && op != OP_TO_FLOAT &&
      op != OP_TO_INTEGER)
    return term;
  Expr *operands[] = {strip_zeros(editor, term->operands[0], conjuncts, depth + 1),
                      term->operands[term->count - 1]};
  if (op == OP_MULTIPLY)
    operands[1] = strip_zeros(editor, operands[1], conjuncts, depth + 1);
  return expr_rebuild(context, term, operands);
}

// Adds what must hold for a bool to have that value.
static void add_causes(Context *context, Expr *e, bool value, Exprs *conjuncts, int depth) {
  if (depth < MAX_MASK_DEPTH && e->op == OP_NOT) {
    add_causes(context, e->operands[0], !value, conjuncts, depth + 1);
  } else if (depth < MAX_MASK_DEPTH && e->op == (value ? OP_AND : OP_OR)) {
    EACH (operand, expr_operands(e))
      add_causes(context, *operand, value, conjuncts, depth + 1);
  } else {
    exprs_add_all(context, conjuncts, expr_conjuncts(context, value ? e : expr_not(context, e)));
  }
}

// Only a true term matters to `any`, and only a false one to `all`.
static Expr *strip_test(const Editor *editor, Expr *term, bool decisive, Exprs *conjuncts) {
  term = strip_selects(editor->context, term, expr_bool(editor->context, !decisive), conjuncts);
  Expr *value = shallow_value(editor, term);
  add_causes(editor->context, value ? value : term, decisive, conjuncts, 0);
  return expr_bool(editor->context, decisive);
}

OpenReduction open_reduction(const Editor *editor, const Expr *reduction) {
  Context *context = editor->context;
  Reducer reducer = reduction->reducer;
  OpenReduction open = {reducer, reduce_indices(reduction),
                        expr_conjuncts(context, reduce_condition(reduction)), reduce_term(reduction)};
  if (reducer == REDUCE_SUM)
    open.term = strip_zeros(editor, open.term, &open.conjuncts, 0);
  else if (is_quantifier(reducer))
    open.term = strip_test(editor, open.term, reducer == REDUCE_ANY, &open.conjuncts);
  else if (reducer != REDUCE_RANKED && reducer != REDUCE_MEAN && reducer != REDUCE_ARGMAX &&
           reducer != REDUCE_ARGMIN)
    open.term = strip_selects(context, open.term, reducer_identity(context, reducer, reduction->kind),
                              &open.conjuncts);
  return open;
}

Expr *close_reduction(Context *context, const OpenReduction *open) {
  return expr_reduce(context, open->reducer, open->indices, expr_conjunction(context, open->conjuncts),
                     open->term);
}

bool gives_position(Reducer reducer) {
  return reducer == REDUCE_ARGMAX || reducer == REDUCE_ARGMIN;
}

bool is_quantifier(Reducer reducer) {
  return reducer == REDUCE_ANY || reducer == REDUCE_ALL;
}

Expr *quantify_count(Context *context, Reducer quantifier, Expr *count) {
  Expr *is_any = expr_less(context, expr_integer(context, 0), count);
  return quantifier == REDUCE_ANY ? is_any : expr_not(context, is_any);
}

Exprs scanned_indices(Context *context, const OpenReduction *open) {
  Exprs indices = {0};
  EACH (scan, nodes_of_op(context, close_reduction(context, open), OP_SCAN))
    PUSH(context, indices, (*scan)->operands[3]);
  EACH (term, nodes_of_op(context, close_reduction(context, open), OP_RANKED))
    PUSH(context, indices, (*term)->operands[2]);
  return indices;
}

bool is_moderate(const Expr *integer) {
  return integer->bounds.magnitude < 0x1p60;
}

Expr *new_carry(Context *context, const Program *program, Kind kind) {
  return expr_symbol(context,
                     (Symbol){.role = SYMBOL_CARRY, .name = "carry", .type = program_type(program, kind)});
}

Expr *one_step_earlier(Context *context, Expr *index, bool backward, Expr *running, Expr *initial) {
  Expr *earlier = expr_add(context, index, expr_integer(context, backward ? 1 : -1));
  return expr_select(context, inside_axis(context, earlier, index->symbol->extent),
                     expr_replace(context, running, index, earlier), initial);
}

void require_once(Context *context, Program *program, Requirement requirement) {
  EACH (other, program->requirements)
    if (other->condition == requirement.condition)
      return;
  if (!expr_is_true(requirement.condition))
    PUSH(context, program->requirements, requirement);
}
