// What an op's declaration says before anything is chosen: its settings, parameters and sizes.
#include "frontend/leading.h"

int parameters_find(Parameters parameters, const char *name) {
  for (int i = 0; i < parameters.count; i++) {
    if (parameters.items[i].name.word == name)
      return i;
  }
  return -1;
}

// Among the first `count`; returns -1 if absent.
static int find_setting(const Declaration *op, int count, const char *name) {
  while (--count >= 0 && op->settings.items[count].name.word != name)
    continue;
  return count;
}

bool setting_is_type(const Declaration *op, int position) {
  for (;;) {
    const SyntaxNode *value = op->settings.items[position].value;
    if (value->kind != NODE_NAME)
      return false;
    position = find_setting(op, position, value->name);
    if (position < 0)
      return type_named(value->name) != TYPE_COUNT;
  }
}

typedef struct {
  Context *context;
  Table taken, defined_in_body;
  Identifiers sizes;
  bool uses_body;
} SizeSearch;

static void mark(Context *context, Table *table, const char *name) {
  table_set(context, table, name, table);
}

static void find_sizes(SizeSearch *search, const SyntaxNode *node) {
  if (!node)
    return;
  bool is_named = node->kind == NODE_NAME || node->kind == NODE_CALL;
  if (is_named && !table_get(&search->taken, node->name) && table_get(&search->defined_in_body, node->name)) {
    search->uses_body = true;
  } else if (node->kind == NODE_NAME && !table_get(&search->taken, node->name)) {
    mark(search->context, &search->taken, node->name);
    PUSH(search->context, search->sizes, (Identifier){node->name, node->place});
  }
  find_sizes(search, node->left);
  find_sizes(search, node->right);
  EACH (item, node->items)
    find_sizes(search, *item);
}

static void mark_body_names(SizeSearch *search, const Declaration *op) {
  EACH (item, op->body) {
    const OpStatement *statement = *item;
    if (statement->function)
      mark(search->context, &search->defined_in_body, statement->function->name.word);
    else if (statement->names.count == 1 && !statement->binders.count)
      mark(search->context, &search->defined_in_body, statement->names.items[0].word);
  }
}

Identifiers op_sizes(Context *context, const Declaration *op, Table *uses_body) {
  while (op->kind == DECLARE_GRADIENT)
    op = op->base_op;
  SizeSearch search = {.context = context};
  EACH (setting, op->settings)
    mark(context, &search.taken, setting->name.word);
  EACH (input, op->inputs)
    mark(context, &search.taken, input->name.word);
  EACH (input, op->inputs)
    EACH (axis, input->shape)
      find_sizes(&search, *axis);
  mark_body_names(&search, op);
  EACH (output, op->outputs) {
    search.uses_body = false;
    EACH (axis, output->shape)
      find_sizes(&search, *axis);
    if (uses_body && search.uses_body)
      mark(context, uses_body, output->name.word);
  }
  return search.sizes;
}

const char *updated_name(Context *context, Words *words, const Declaration *op, const char *input) {
  Identifiers sizes = op_sizes(context, op, NULL);
  for (const char *name = format_string(context, "%s_new", input);;
       name = format_string(context, "%s_", name)) {
    const char *word = words_intern(words, name);
    bool is_taken = parameters_find(op->inputs, word) >= 0 || parameters_find(op->outputs, word) >= 0 ||
                    find_setting(op, op->settings.count, word) >= 0;
    EACH (size, sizes)
      is_taken |= size->word == word;
    if (!is_taken)
      return word;
  }
}

// A gradient is that of the op which returns changed copies, so it takes the old values and the new apart.
static OpParameter as_gradient_input(Context *context, Words *words, const Declaration *op,
                                     OpParameter output) {
  if (output.is_updated)
    output.name.word = updated_name(context, words, op, output.name.word);
  output.is_updated = false;
  output.is_tensor = true;
  return output;
}

static void refuse_gradient_name(Context *context, const Declaration *gradient, Identifier name,
                                 Parameters among, const char *role) {
  Names names = {0};
  EACH (parameter, among)
    PUSH(context, names, parameter->name.word);
  report_error(context, name.place, "'%s' is not an %s of '%s'", name.word, role, gradient->base.word);
  if (names.count)
    report_note(context, (Place){0}, "choose from %s", words_list(context, names.items, names.count, "and"));
}

// Adds to `list` a parameter dX like each X that is named.
static void add_slopes(Context *context, Words *words, Declaration *gradient, Parameters *list) {
  bool of_outputs = list == &gradient->inputs;
  Identifiers names = of_outputs ? gradient->results : gradient->names;
  Parameters among = of_outputs ? gradient->base_op->outputs : gradient->base_op->inputs;
  if (!names.count)
    report_error(context, gradient->name.place, "a gradient names at least one %s of '%s'",
                 of_outputs ? "output" : "input", gradient->base.word);
  EACH (name, names) {
    stop_if_flooded(context);
    int position = parameters_find(among, name->word);
    if (position < 0) {
      refuse_gradient_name(context, gradient, *name, among, of_outputs ? "output" : "input");
      continue;
    }
    OpParameter slope = among.items[position];
    if (of_outputs)
      slope = as_gradient_input(context, words, gradient->base_op, slope);
    slope.name =
        (Identifier){words_intern(words, format_string(context, "d%s", slope.name.word)), name->place};
    slope.is_updated = false;
    slope.is_tensor = true;
    slope.fallback = NULL;
    if (parameters_find(gradient->inputs, slope.name.word) >= 0 ||
        parameters_find(gradient->outputs, slope.name.word) >= 0)
      report_error(context, name->place, "the gradient of '%s' is named '%s', but that name is taken",
                   name->word, slope.name.word);
    PUSH(context, *list, slope);
  }
}

void gradient_declare(Context *context, Words *words, Declaration *gradient) {
  if (!file_resolve_base(context, gradient))
    return;
  gradient->settings = gradient->base_op->settings;
  EACH (input, gradient->base_op->inputs) {
    PUSH(context, gradient->inputs, *input);
    LAST(gradient->inputs).is_updated = false;
  }
  EACH (output, gradient->base_op->outputs)
    PUSH(context, gradient->inputs, as_gradient_input(context, words, gradient->base_op, *output));
  add_slopes(context, words, gradient, &gradient->inputs);
  add_slopes(context, words, gradient, &gradient->outputs);
  if (gradient->inputs.count > PARAMETER_LIMIT)
    fail(context, gradient->name.place, "this gradient has more than %d inputs", PARAMETER_LIMIT);
}

static SignatureParameter describe(Context *context, const Declaration *op, const OpParameter *parameter,
                                   TensorRole role) {
  SignatureParameter described = {
      .name = parameter->name.word,
      .role = role,
      .leads = parameter_leads(parameter),
      .is_updated = parameter->is_updated,
      .result = role == TENSOR_OUTPUT || parameter->is_updated
                    ? parameters_find(op->outputs, parameter->name.word)
                    : -1,
      .type = parameter->type.word,
      .type_is_setting = find_setting(op, op->settings.count, parameter->type.word) >= 0,
      .fallback = parameter->fallback ? place_text(context, parameter->fallback->place) : NULL};
  EACH (axis, parameter->shape)
    PUSH(context, described.shape, place_text(context, (*axis)->place));
  return described;
}

Signature unit_signature(Context *context, const Unit *unit, const Entry *entry) {
  const Declaration *op = entry_op(unit, entry);
  Signature signature = {.leading_size = leading_size_name(op)};
  for (int i = 0; i < op->settings.count; i++) {
    const Assignment *setting = &op->settings.items[i];
    PUSH(context, signature.settings,
         (SignatureSetting){setting->name.word, setting_is_type(op, i),
                            place_text(context, setting->value->place)});
  }
  EACH (input, op->inputs)
    PUSH(context, signature.parameters,
         describe(context, op, input, input->is_tensor ? TENSOR_INPUT : TENSOR_SCALAR));
  EACH (output, op->outputs)
    if (!output->is_updated)
      PUSH(context, signature.parameters, describe(context, op, output, TENSOR_OUTPUT));
  Identifiers sizes = op_sizes(context, op, NULL);
  EACH (size, sizes)
    PUSH(context, signature.sizes, size->word);
  return signature;
}
