// Groups points by their keys (groups.h), and keeps what follows in sorted order for as long as it can. So
// the activation between two layers of experts is an epilogue, and nothing is moved there and back:
//
//   H[m, f] = relu(Z[place[m], f])     is     Hs[p, f] = relu(Z[p, f]) and H[m, f] = Hs[place[m], f]
//
// where a reader in sorted order takes Hs[p, f] itself.
#include "passes/simplify/groups.h"
#include "passes/simplify/rewrites.h"

// Of gathers that lead from one formula to another.
enum { DEEPEST_GATHER = 8 };

static Expr *group_node(Context *context, Expr *e, void *editor);

static bool may_move(Editor *editor, Expr *e, const KeyGroups *groups) {
  Context *context = editor->context;
  OpenReduction whole = {REDUCE_SUM, groups->points, .term = e};
  return !have_common_index(scanned_indices(context, &whole), groups->points) &&
         !have_common_index(reduced_indices(context, expr_nodes(context, e)), groups->points);
}

// The position takes the place of the first of the points.
static Exprs sorted_indices(Context *context, const KeyGroups *groups, Exprs indices) {
  Exprs sorted = {0};
  EACH (index, indices)
    exprs_add_once(context, &sorted, CONTAINS(groups->points, *index) ? groups->position : *index);
  return sorted;
}

static bool is_one_read_by_place(Context *context, const Expr *e, const KeyGroups *groups) {
  return e->op == OP_READ && CONTAINS(expr_operands(e), place_of_point(context, groups));
}

// The current definition becomes a read of a twin that is computed in sorted order.
static void give_twin(Editor *editor, const KeyGroups *groups) {
  Context *context = editor->context;
  Definition *current = editor->current;
  Definition *twin = editor_define(editor, "sorted", sorted_indices(context, groups, current->indices),
                                   in_sorted_order(editor, groups, current->value));
  twin->tensor->declared = current->tensor->declared || current->tensor->role == TENSOR_OUTPUT;
  twin->tensor->type = current->tensor->type;
  current->value = expr_replace(context, definition_read(context, twin), groups->position,
                                place_of_point(context, groups));
}

// A result that nothing reads goes straight from sorted order to its place.
static void store_at_places(Editor *editor, const KeyGroups *groups) {
  Context *context = editor->context;
  Definition *result = editor->current;
  EACH (index, result->indices)
    PUSH(context, result->targets, in_sorted_order(editor, groups, *index));
  result->value = in_sorted_order(editor, groups, result->value);
  result->indices = sorted_indices(context, groups, result->indices);
  result->condition = expr_bool(context, true);
  result->joining = JOIN_REPLACE;
}

static bool is_copy_by_place(Editor *editor, const Definition *definition, KeyGroups *groups) {
  const Expr *value = definition->value;
  const Tensor *tensor = definition->tensor;
  bool rounds = tensor->declared || tensor->role == TENSOR_OUTPUT;
  return value->op == OP_READ && value->tensor->type == tensor->type &&
         (value->tensor->declared || !rounds) &&
         reads_by_place(editor, definition->value, definition->indices, groups) &&
         is_one_read_by_place(editor->context, value, groups);
}

static void move_definition(Editor *editor) {
  const Grouper *grouper = editor->state;
  const Definition *current = editor->current;
  const Tensor *tensor = current->tensor;
  KeyGroups groups;
  if (current->step || current->targets.count || tensor->complaint || tensor->is_steady ||
      type_is_packed(tensor->type) || !reads_by_place(editor, current->value, current->indices, &groups) ||
      !may_move(editor, current->value, &groups))
    return;
  if (CONTAINS(editor->program->parameters, tensor) && !table_get(&grouper->read, tensor))
    store_at_places(editor, &groups);
  else if (!is_copy_by_place(editor, current, &groups))
    give_twin(editor, &groups);
}

// Its other subscripts may be anything, since the twin has the same axes.
static Expr *read_twin(Editor *editor, Expr *read) {
  Context *context = editor->context;
  const Definition *definition = formula_of(&editor->definitions, read);
  KeyGroups groups;
  if (!definition || !is_copy_by_place(editor, definition, &groups))
    return read;
  Expr *direct = definition_at_read(context, definition, read);
  return reads_by_place(editor, direct, direct->free, &groups) &&
                 is_one_read_by_place(context, direct, &groups)
             ? direct
             : read;
}

// What a reduction over some of the points takes from sorted values is worked out before it leaves that
// order.
static Expr *move_term(Editor *editor, Expr *reduction) {
  Context *context = editor->context;
  Expr *term = reduce_term(reduction);
  KeyGroups groups;
  if (is_selection(reduction) || !reads_by_place(editor, term, term->free, &groups) ||
      !have_common_index(groups.points, reduce_indices(reduction)) || !may_move(editor, term, &groups) ||
      !exprs_within(reduce_indices(reduction), groups.points))
    return reduction;
  int sorted_reads = 0;
  EACH (read, nodes_of_op(context, term, OP_READ))
    sorted_reads += is_one_read_by_place(context, *read, &groups) && (*read)->free.count == term->free.count;
  if (sorted_reads < 2)
    return reduction;
  term = at_own_place(editor, &groups, "term", in_sorted_order(editor, &groups, term));
  return expr_reduce(context, reduction->reducer, reduce_indices(reduction), reduce_condition(reduction),
                     term);
}

// Two sums over the same points then leave sorted order as one.
static Expr *join_sums(Editor *editor, Expr *e) {
  Context *context = editor->context;
  Expr *a = e->operands[0], *b = e->operands[1];
  if (!is_reduction(a, REDUCE_SUM) || !is_reduction(b, REDUCE_SUM) ||
      !same_extents(reduce_indices(a), reduce_indices(b)) || expr_uses_any(b, reduce_indices(a)) ||
      expr_substitute(context, reduce_condition(b), reduce_indices(b), reduce_indices(a)) !=
          reduce_condition(a))
    return e;
  Expr *term = expr_binary(context, e->op, reduce_term(a),
                           expr_substitute(context, reduce_term(b), reduce_indices(b), reduce_indices(a)));
  Expr *joined = expr_reduce(context, REDUCE_SUM, reduce_indices(a), reduce_condition(a), term);
  Expr *moved = move_term(editor, joined);
  return moved == joined ? e : moved;
}

// A formula that is read only where keys point, as `H[m, Id[m], f]` is, may be computed just there. That is
// kept if it leads to a grouping.
static Expr *specialise(Editor *editor, Expr *read) {
  Context *context = editor->context;
  Grouper *grouper = editor->state;
  const Definition *definition = formula_of(&grouper->written, read);
  Exprs keys = grouper->known_keys, groups = grouper->known_groups;
  if (!definition || read->tensor->role != TENSOR_INTERMEDIATE || keys.count >= DEEPEST_GATHER ||
      2 * editor_points(editor, read->free) > editor_points(editor, definition->indices) ||
      expr_holds(definition->value, OP_SCAN) || expr_holds(definition->value, OP_RANKED))
    return read;
  if (table_get(&grouper->barren, read))
    return read;
  for (int axis = 0; axis < read->count; axis++)
    if (expr_holds(read->operands[axis], OP_READ)) {
      grouper->known_keys =
          exprs_joined(context, exprs_of(context, read->operands[axis]), grouper->known_keys);
      grouper->known_groups =
          exprs_joined(context, exprs_of(context, read->tensor->shape.items[axis]), grouper->known_groups);
    }
  Expr *result = read;
  if (grouper->known_keys.count > keys.count) {
    int uses = grouper->uses;
    Expr *value = expr_rewrite(context, definition_at_read(context, definition, read), group_node, editor);
    value = read->tensor->declared ? expr_cast(context, read->tensor->type, value)
                                   : expr_widen(context, read->kind, value);
    if (grouper->uses > uses)
      result = expr_select(
          context, simplify(context, editor->facts, read_in_range(context, read->tensor, read->operands)),
          value, expr_zero(context, read->kind));
  }
  grouper->known_keys = keys;
  grouper->known_groups = groups;
  if (result == read)
    table_add(context, &grouper->barren, read);
  return result;
}

// This too is kept only if it leads to a grouping.
static Expr *skip_zeros(Editor *editor, Expr *sum) {
  Grouper *grouper = editor->state;
  Expr *sparse = grouper->skipping < DEEPEST_GATHER ? visit_only_keys(editor, sum) : sum;
  if (sparse == sum)
    return sum;
  int uses = grouper->uses;
  grouper->skipping++;
  sparse = expr_rewrite(editor->context, sparse, group_node, editor);
  grouper->skipping--;
  return grouper->uses > uses ? sparse : sum;
}

static Expr *group_reduction(Editor *editor, Expr *reduction) {
  Expr *(*const rules[])(Editor *, Expr *) = {count_in_group, group_operands, group_terms, move_term};
  Expr *result = skip_zeros(editor, reduction);
  if (result != reduction)
    return result;
  for (int i = 0; i < COUNT_OF(rules) && result->op == OP_REDUCE; i++)
    result = rules[i](editor, result);
  return result;
}

static Expr *group_node(Context *context, Expr *e, void *editor) {
  (void)context;
  bool adds = e->kind == KIND_FLOAT && (e->op == OP_ADD || e->op == OP_SUBTRACT);
  if ((e->op != OP_READ && e->op != OP_REDUCE && !adds) || !editor_can_hoist(editor, e))
    return e;
  if (e->op != OP_READ)
    return adds ? join_sums(editor, e) : group_reduction(editor, e);
  Expr *direct = read_twin(editor, e);
  return direct != e ? direct : specialise(editor, e);
}

void group_keys(Context *context, Program *program, const Request *request) {
  Grouper grouper = {.read = definitions_reads(context, program->definitions, 0)};
  EACH (definition, program->definitions)
    *TABLE_RECORD(context, &grouper.written, (*definition)->tensor, Definition) = **definition;
  edit_definitions(context, program, request, &grouper, group_node, move_definition);
}
