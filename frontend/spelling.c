// Spells out an op's leading axes; leading.h has an example.
#include "frontend/leading.h"

#include <string.h>

// A name in scope: an index, or a function's parameter.
typedef struct Bound {
  const char *name;   // LEADING_AXES for a bare one
  bool leads;         // it runs over the leading axes; then the next two are set
  SyntaxNodes parts;  // one subscript for each
  SyntaxNode *whole;  // its position among all their points, in row-major order
  bool *is_subscript; // of a function's parameter: set if it stands in for `...`
  bool *is_used;      // of the `...` that a function takes from its caller
  const struct Bound *outer;
} Bound;

// How a function of the op takes leading indices.
typedef struct {
  bool *leads;  // for each parameter
  bool borrows; // it uses its caller's `...` without naming it as a parameter
  int count;
} Convention;

typedef struct {
  Context *context;
  const Declaration *op;
  LeadingAxes *leading;
  int rank;
  SyntaxNodes extents; // of each axis
  Table functions;     // from a name to its Convention
  bool is_quiet;
} Speller;

static SyntaxNode *spell(Speller *speller, const Bound *scope, SyntaxNode *node);

static void refuse(Speller *speller, Place place, const char *message, const char *note) {
  if (speller->is_quiet)
    return;
  stop_if_flooded(speller->context);
  report_error(speller->context, place, "%s", message);
  report_note(speller->context, (Place){0}, "%s", note);
}

static SyntaxNode *copy_of(const Speller *speller, SyntaxNode node) {
  SyntaxNode *copy = NEW(speller->context, SyntaxNode);
  *copy = node;
  return copy;
}

static SyntaxNode *name_at(const Speller *speller, const char *name, Place place) {
  return copy_of(speller, (SyntaxNode){NODE_NAME, .place = place, .name = name});
}

static SyntaxNode *integer_at(const Speller *speller, int64_t value, Place place) {
  return copy_of(speller, (SyntaxNode){NODE_INTEGER, .place = place, .integer = value});
}

static SyntaxNode *combine(const Speller *speller, Operator operation, SyntaxNode *left, SyntaxNode *right) {
  SyntaxNode both = {NODE_BINARY, .place = left->place, .operation = operation, .left = left, .right = right};
  return copy_of(speller, (SyntaxNode){NODE_GROUP, .place = left->place, .left = copy_of(speller, both)});
}

// One name for each axis.
static SyntaxNodes names_from(const Speller *speller, const char *stem, Place place) {
  Context *context = speller->context;
  SyntaxNodes names = {0};
  for (int axis = 0; axis < speller->rank; axis++) {
    const char *numbered = format_string(context, "%s_%d", stem, axis);
    const char *name = speller->rank == 1 ? stem : leading_fresh_name(context, speller->leading, numbered);
    PUSH(context, names, name_at(speller, name, place));
  }
  return names;
}

static SyntaxNode *count_of_points(const Speller *speller, Place place) {
  SyntaxNode *product = speller->rank ? speller->extents.items[0] : integer_at(speller, 1, place);
  for (int axis = 1; axis < speller->rank; axis++)
    product = combine(speller, OPERATOR_MULTIPLY, product, speller->extents.items[axis]);
  return product;
}

static SyntaxNode *position_of(const Speller *speller, SyntaxNodes parts, Place place) {
  SyntaxNode *position = parts.count ? parts.items[0] : integer_at(speller, 0, place);
  for (int axis = 1; axis < parts.count; axis++)
    position = combine(speller, OPERATOR_ADD,
                       combine(speller, OPERATOR_MULTIPLY, position, speller->extents.items[axis]),
                       parts.items[axis]);
  return position;
}

// A position out of range puts the first part out of range.
static SyntaxNodes parts_of(const Speller *speller, SyntaxNode *position) {
  SyntaxNodes parts = {NEW_ARRAY(speller->context, SyntaxNode *, speller->rank + 1), speller->rank,
                       speller->rank};
  for (int axis = speller->rank - 1; axis > 0; axis--) {
    parts.items[axis] = combine(speller, OPERATOR_MODULO, position, speller->extents.items[axis]);
    position = combine(speller, OPERATOR_FLOOR_DIVIDE, position, speller->extents.items[axis]);
  }
  parts.items[0] = position;
  return parts;
}

static Bound *bind_plain(const Speller *speller, const Bound **scope, const char *name) {
  Bound *bound = NEW(speller->context, Bound);
  *bound = (Bound){.name = name, .outer = *scope};
  *scope = bound;
  return bound;
}

// The index of a bare `...` is `i` wherever it can be, which is how a schedule names it.
static const char *stem_of(const Speller *speller, const char *name) {
  if (strcmp(name, LEADING_AXES) != 0)
    return name;
  const char *usual = words_intern(speller->leading->words, "i");
  return table_get(&speller->leading->taken, usual)
             ? leading_fresh_name(speller->context, speller->leading, "lead")
             : usual;
}

static Bound *bind_leading(const Speller *speller, const Bound **scope, const char *name, Place place) {
  Bound *bound = bind_plain(speller, scope, name);
  bound->leads = true;
  bound->parts = names_from(speller, stem_of(speller, name), place);
  bound->whole = position_of(speller, bound->parts, place);
  return bound;
}

static const Bound *find_bound(const Bound *scope, const char *name) {
  while (scope && strcmp(scope->name, name) != 0)
    scope = scope->outer;
  if (scope && scope->is_used)
    *scope->is_used = true;
  return scope;
}

// What a name, `...` or `...name` stands for; NULL if it is none of those, or is not bound.
static const Bound *bound_by(Speller *speller, const Bound *scope, const SyntaxNode *node) {
  if (node->kind == NODE_LEADING && node->left)
    node = node_ungrouped(node->left);
  if (node->kind != NODE_LEADING)
    return node->kind == NODE_NAME ? find_bound(scope, node->name) : NULL;
  const Bound *bound = find_bound(scope, LEADING_AXES);
  if (!bound)
    refuse(speller, node->place, "'...' is not bound here",
           "like any index, it is bound on the left side, 'Y[..., j] =', or by a reduction, 'sum[...]'");
  return bound;
}

// An index that stands alone on one leading axis takes its extent from that. Parted among several, it must be
// told.
static SyntaxNode *spell_position(Speller *speller, const Bound *scope, SyntaxNode *node) {
  SyntaxNode *position = copy_of(speller, *spell(speller, scope, node));
  position->span = speller->rank > 1 ? count_of_points(speller, node->place) : NULL;
  return position;
}

// Adds the subscripts that stand for `node` on the leading axes.
static void add_parts(Speller *speller, const Bound *scope, SyntaxNode *node, SyntaxNodes *list) {
  const Bound *bound = bound_by(speller, scope, node);
  SyntaxNode *position = node->kind == NODE_LEADING ? node->left : node;
  if (bound && bound->is_subscript)
    *bound->is_subscript = true;
  bool is_index = bound && bound->leads;
  if (!is_index && !speller->rank && !speller->is_quiet)
    fail(speller->context, node->place,
         "this needs a leading axis to take a position along, but a call gives '%s' none",
         speller->op->name.word);
  SyntaxNodes parts = is_index   ? bound->parts
                      : position ? parts_of(speller, spell_position(speller, scope, position))
                                 : (SyntaxNodes){0};
  EACH (part, parts) {
    PUSH(speller->context, *list, copy_of(speller, **part));
    LAST(*list)->place = node->place;
  }
}

static void refuse_late(Speller *speller, const SyntaxNode *node) {
  refuse(speller, node->place, "'...' must come first",
         "it stands for the leading axes only; name the others");
}

// Whether the brackets after a tensor's name start as they must.
static bool check_first(Speller *speller, const char *tensor, bool starts_with_ellipsis, Place place) {
  Context *context = speller->context;
  bool leads = table_get(&speller->leading->tensors, tensor) != NULL;
  if (leads && !starts_with_ellipsis)
    refuse(speller, place,
           format_string(context, "'%s' has leading axes, so its first subscript is '...'", tensor),
           format_string(context,
                         "they may be any number, so no one index runs over them: write '%s[..., j]'",
                         tensor));
  else if (!leads && starts_with_ellipsis)
    refuse(speller, place, format_string(context, "'%s' has no leading axes for '...' to run over", tensor),
           "leave out the '...', or give the tensor one as its first axis");
  return leads == starts_with_ellipsis;
}

static SyntaxNodes spell_subscripts(Speller *speller, const Bound *scope, const SyntaxNode *read) {
  SyntaxNodes items = {0};
  SyntaxNode *first = read->items.count ? read->items.items[0] : NULL;
  bool leads = first && first->kind == NODE_LEADING;
  if (first && first->kind == NODE_NAME && table_get(&speller->leading->tensors, read->name)) {
    const Bound *bound = find_bound(scope, first->name);
    leads = bound && (bound->leads || bound->is_subscript);
  }
  bool is_late = false;
  for (int i = 1; i < read->items.count; i++)
    is_late |= read->items.items[i]->kind == NODE_LEADING;
  if (!is_late && !check_first(speller, read->name, leads, read->place))
    return items;
  EACH (item, read->items) {
    if (*item == first && leads)
      add_parts(speller, scope, first, &items);
    else if ((*item)->kind == NODE_LEADING)
      refuse_late(speller, *item);
    else
      PUSH(speller->context, items, spell(speller, scope, *item));
  }
  return items;
}

static SyntaxNode *binder_of(const Speller *speller, const SyntaxNode *name, SyntaxNode *extent) {
  return copy_of(speller,
                 (SyntaxNode){NODE_BINDER, .place = name->place, .name = name->name, .left = extent});
}

// With `as_one`, a single index runs over all the points.
static void add_binders(Speller *speller, const Bound **scope, const SyntaxNode *node, bool as_one,
                        SyntaxNodes *binders) {
  if (node->left && node->left->kind != NODE_NAME)
    refuse(speller, node->place, "only the name of an index may follow '...' here", "write '...' or '...i'");
  const char *name = node->left && node->left->kind == NODE_NAME ? node->left->name : LEADING_AXES;
  Bound *bound = bind_leading(speller, scope, name, node->place);
  if (as_one) {
    bound->whole = name_at(speller, stem_of(speller, name), node->place);
    bound->parts = parts_of(speller, bound->whole);
    PUSH(speller->context, *binders, binder_of(speller, bound->whole, count_of_points(speller, node->place)));
  }
  for (int axis = 0; axis < speller->rank && !as_one; axis++)
    PUSH(speller->context, *binders,
         binder_of(speller, bound->parts.items[axis], speller->extents.items[axis]));
}

static SyntaxNodes spell_binders(Speller *speller, const Bound **scope, SyntaxNodes binders, bool as_one) {
  SyntaxNodes spelled = {0};
  EACH (binder, binders) {
    if ((*binder)->kind == NODE_LEADING && binder != binders.items)
      refuse_late(speller, *binder);
    if ((*binder)->kind == NODE_LEADING) {
      add_binders(speller, scope, *binder, as_one, &spelled);
      continue;
    }
    PUSH(speller->context, spelled, spell(speller, *scope, *binder));
    if ((*binder)->kind == NODE_BINDER)
      bind_plain(speller, scope, (*binder)->name);
  }
  return spelled;
}

// A reduction has at least one index, and one that gives a position has no more.
static bool takes_one_index(const Speller *speller, const SyntaxNode *reduction) {
  return !speller->rank || reduction->rank || reduction->reducer == REDUCE_ARGMAX ||
         reduction->reducer == REDUCE_ARGMIN;
}

static bool takes_a_position(const Speller *speller, const char *function) {
  const Declaration *declared = file_find(speller->op, function);
  return table_get(&speller->functions, function) || (declared && declared->kind == DECLARE_FUNCTION) ||
         !strcmp(function, "random") || !strcmp(function, "normal");
}

static SyntaxNodes spell_arguments(Speller *speller, const Bound *scope, const SyntaxNode *call) {
  const Convention *convention = table_get(&speller->functions, call->name);
  SyntaxNodes items = {0};
  for (int i = 0; i < call->items.count; i++) {
    SyntaxNode *item = call->items.items[i];
    if (item->kind == NODE_LEADING && !takes_a_position(speller, call->name))
      refuse(speller, item->place, format_string(speller->context, "'%s' cannot take '...'", call->name),
             "to use the position along the leading axes, name it: 'Y[...i, j] = i'");
    else if (convention && i < convention->count && convention->leads[i])
      add_parts(speller, scope, item, &items);
    else
      PUSH(speller->context, items, spell(speller, scope, item));
  }
  if (convention && convention->borrows)
    add_parts(speller, scope, copy_of(speller, (SyntaxNode){NODE_LEADING, .place = call->place}), &items);
  return items;
}

static SyntaxNode *spell_value(Speller *speller, const Bound *scope, SyntaxNode *node) {
  const Bound *bound = bound_by(speller, scope, node);
  if (bound && bound->leads)
    return copy_of(speller, (SyntaxNode){NODE_GROUP, .place = node->place, .left = bound->whole});
  if (node->kind == NODE_LEADING)
    return node->left ? spell(speller, scope, node->left) : node;
  bool is_size = !bound && speller->rank != 1 && node->name == leading_size_name(speller->op);
  if (!bound && table_get(&speller->leading->tensors, node->name))
    check_first(speller, node->name, false, node->place);
  return is_size ? count_of_points(speller, node->place) : node;
}

static SyntaxNode *spell(Speller *speller, const Bound *scope, SyntaxNode *node) {
  if (!node)
    return NULL;
  if (node->kind == NODE_NAME || node->kind == NODE_LEADING)
    return spell_value(speller, scope, node);
  SyntaxNode *copy = copy_of(speller, *node);
  copy->rank = spell(speller, scope, node->rank);
  copy->items = (SyntaxNodes){0};
  if (node->kind == NODE_READ)
    copy->items = spell_subscripts(speller, scope, node);
  else if (node->kind == NODE_CALL)
    copy->items = spell_arguments(speller, scope, node);
  else if (node->kind == NODE_REDUCE)
    copy->items = spell_binders(speller, &scope, node->items, takes_one_index(speller, node));
  else
    EACH (item, node->items)
      PUSH(speller->context, copy->items, spell(speller, scope, *item));
  copy->left = spell(speller, scope, node->left);
  copy->right = spell(speller, scope, node->right);
  return copy;
}

static void add_names(const Speller *speller, const Bound *bound, Identifiers *names) {
  EACH (part, bound->parts)
    PUSH(speller->context, *names, (Identifier){(*part)->name, (*part)->place});
}

static Declaration *spell_function_as(Speller *speller, const Declaration *function, Convention *convention) {
  Declaration *copy = NEW(speller->context, Declaration);
  *copy = *function;
  copy->names = (Identifiers){0};
  const Bound *scope = NULL;
  Bound *borrowed = bind_leading(speller, &scope, LEADING_AXES, function->name.place);
  borrowed->is_used = &convention->borrows;
  for (int i = 0; i < function->names.count; i++) {
    Identifier name = function->names.items[i];
    size_t dots = strspn(name.word, ".");
    const char *word =
        dots && name.word[dots] ? words_intern(speller->leading->words, name.word + dots) : name.word;
    convention->leads[i] |= dots > 0;
    if (convention->leads[i]) {
      add_names(speller, bind_leading(speller, &scope, word, name.place), &copy->names);
    } else {
      bind_plain(speller, &scope, word)->is_subscript = &convention->leads[i];
      PUSH(speller->context, copy->names, name);
    }
  }
  copy->value = spell(speller, scope, function->value);
  if (convention->borrows)
    add_names(speller, borrowed, &copy->names);
  return copy;
}

// The first round finds which parameters stand in for `...`.
static Declaration *spell_function(Speller *speller, const Declaration *function) {
  Convention *convention = NEW(speller->context, Convention);
  convention->count = function->names.count;
  convention->leads = NEW_ARRAY(speller->context, bool, convention->count + 1);
  speller->is_quiet = true;
  spell_function_as(speller, function, convention);
  speller->is_quiet = false;
  Declaration *spelled = spell_function_as(speller, function, convention);
  table_set(speller->context, &speller->functions, function->name.word, convention);
  return spelled;
}

// An op takes whole tensors by their names.
static SyntaxNode *spell_op_call(Speller *speller, const SyntaxNode *call) {
  SyntaxNode *copy = copy_of(speller, *call);
  copy->items = (SyntaxNodes){0};
  EACH (item, call->items) {
    const SyntaxNode *value = node_ungrouped((*item)->kind == NODE_ARGUMENT ? (*item)->left : *item);
    bool is_whole = value->kind == NODE_NAME && table_get(&speller->leading->tensors, value->name);
    PUSH(speller->context, copy->items, is_whole ? *item : spell(speller, NULL, *item));
  }
  return copy;
}

static bool calls_an_op(const Speller *speller, const OpStatement *statement) {
  const SyntaxNode *value = statement->value;
  if (statement->kind != STATEMENT_DEFINE || statement->subscripts.count || value->kind != NODE_CALL)
    return false;
  const Declaration *callee = file_find(speller->op, value->name);
  return callee && declares_op(callee) && !table_get(&speller->functions, value->name);
}

// Whether `...name` on the left side of an update binds an index that runs over all the leading axes. Any
// other is a position.
static bool runs_over_all(const Speller *speller, const OpStatement *update, const SyntaxNode *name) {
  if (name->kind != NODE_NAME || table_get(&speller->leading->values, name->name))
    return false;
  EACH (subscript, update->subscripts) {
    const SyntaxNode *binder = as_binder(speller->context, *subscript);
    if (binder && binder->kind == NODE_BINDER && binder->name == name->name)
      return false;
  }
  return true;
}

// The first `...` or such a `...name` that no reduction holds; or NULL.
static const SyntaxNode *find_open_ellipsis(const Speller *speller, const OpStatement *update,
                                            const SyntaxNode *node) {
  if (!node || (node->kind == NODE_REDUCE && node->items.items[0]->kind == NODE_LEADING))
    return NULL;
  if (node->kind == NODE_LEADING && (!node->left || runs_over_all(speller, update, node->left)))
    return node;
  const SyntaxNode *found = find_open_ellipsis(speller, update, node->left);
  EACH (item, node->items)
    found = found ? found : find_open_ellipsis(speller, update, *item);
  return found ? found : find_open_ellipsis(speller, update, node->right);
}

// Like any index of an update, `...` is bound by standing somewhere on its left side.
static void spell_update(Speller *speller, OpStatement *update) {
  Identifier name = update->names.items[0];
  SyntaxNode left = {NODE_READ, .place = name.place, .name = name.word, .right = update->condition,
                     .items = update->subscripts};
  const SyntaxNode *ellipsis = find_open_ellipsis(speller, update, &left);
  const Bound *scope = NULL;
  if (ellipsis)
    bind_leading(speller, &scope, ellipsis->left ? ellipsis->left->name : LEADING_AXES, ellipsis->place);
  update->subscripts = spell_subscripts(speller, scope, &left);
  update->condition = spell(speller, scope, update->condition);
  update->value = spell(speller, scope, update->value);
}

static bool is_update(const Speller *speller, const OpStatement *statement) {
  int input =
      statement->names.count == 1 ? parameters_find(speller->op->inputs, statement->names.items[0].word) : -1;
  return input >= 0 && speller->op->inputs.items[input].is_updated;
}

static OpStatement *spell_statement(Speller *speller, const OpStatement *statement) {
  OpStatement *copy = NEW(speller->context, OpStatement);
  *copy = *statement;
  if (statement->function) {
    copy->function = spell_function(speller, statement->function);
    return copy;
  }
  if (calls_an_op(speller, statement)) {
    copy->value = spell_op_call(speller, statement->value);
    return copy;
  }
  if (is_update(speller, statement)) {
    spell_update(speller, copy);
    return copy;
  }
  const Bound *scope = NULL;
  int errors = error_count(speller->context);
  if (!statement->only_binds)
    return copy;
  copy->binders = spell_binders(speller, &scope, statement->binders, false);
  bool leads = statement->binders.count && statement->binders.items[0]->kind == NODE_LEADING;
  if (statement->names.count == 1 && error_count(speller->context) == errors)
    check_first(speller, statement->names.items[0].word, leads, statement->names.items[0].place);
  if (error_count(speller->context) == errors)
    copy->value = spell(speller, scope, statement->value);
  return copy;
}

static Parameters spell_parameters(Speller *speller, Parameters parameters) {
  Parameters spelled = {0};
  EACH (parameter, parameters) {
    OpParameter copy = *parameter;
    copy.leads = parameter_leads(parameter);
    copy.shape = (SyntaxNodes){0};
    for (int axis = 0; axis < speller->rank && copy.leads; axis++)
      PUSH(speller->context, copy.shape, speller->extents.items[axis]);
    for (int axis = copy.leads; axis < parameter->shape.count; axis++) {
      if (parameter->shape.items[axis]->kind == NODE_LEADING)
        refuse_late(speller, parameter->shape.items[axis]);
      else
        PUSH(speller->context, copy.shape, spell(speller, NULL, parameter->shape.items[axis]));
    }
    PUSH(speller->context, spelled, copy);
  }
  return spelled;
}

// Their size is then no axis, but may still be fixed by name. So it becomes a setting, of -1 unless it is.
static Assignments spell_settings(const Speller *speller, Assignments settings) {
  const SyntaxNode *size = speller->leading->size;
  bool needs_one = speller->rank != 1 && size->kind == NODE_NAME;
  Assignments spelled = {0};
  EACH (setting, settings) {
    needs_one = needs_one && setting->name.word != size->name;
    PUSH(speller->context, spelled, *setting);
  }
  if (needs_one)
    PUSH(speller->context, spelled,
         (Assignment){.name = {size->name, size->place}, .value = integer_at(speller, -1, size->place)});
  return spelled;
}

const Declaration *spell_out(Context *context, const Declaration *op, int rank) {
  LeadingAxes *leading = leading_of(op);
  if (!leading || (op->leading && leading->spelled[rank]))
    return leading ? leading->spelled[rank] : op;
  Speller speller = {.context = context, .op = op, .leading = leading, .rank = rank};
  if (rank == 1)
    PUSH(context, speller.extents, leading->size);
  else
    speller.extents =
        names_from(&speller, leading_size_name(op) ? leading->size->name : "Leading", leading->size->place);
  Declaration *copy = NEW(context, Declaration);
  *copy = *op;
  copy->leading_rank = rank;
  copy->leading_points = count_of_points(&speller, leading->size->place);
  copy->settings = spell_settings(&speller, op->settings);
  copy->inputs = spell_parameters(&speller, op->inputs);
  copy->outputs = spell_parameters(&speller, op->outputs);
  copy->body = (OpStatements){0};
  EACH (statement, op->body)
    PUSH(context, copy->body, spell_statement(&speller, *statement));
  if (op->kind == DECLARE_GRADIENT)
    copy->base_op = spell_out(context, op->base_op, rank);
  else
    leading->spelled[rank] = copy;
  return copy;
}
