// Reads loop IR text; print.c shows the format.
#include "ir/expr/parse.h"

// A size names its tensor before that is declared.
typedef VECTOR(Token) Tokens;

static Token take_name(Parser *parser) {
  Token name = parser->token;
  parse_name(parser);
  return name;
}

static Size parse_size(Parser *parser, Tokens *tensor_names) {
  Context *context = parser->context;
  Token name = parse_new_name(parser);
  Size size = {
      .symbol = expr_symbol(
          context, (Symbol){.role = SYMBOL_SIZE, .name = name.text, .type = TYPE_I64, .place = name.place})};
  parser_expect(parser, "=");
  parser_expect(parser, "axis");
  size.axis = (int)parse_integer(parser, 0, MAX_RANK - 1);
  parser_expect(parser, "of");
  PUSH(context, *tensor_names, take_name(parser));
  size.scale = parser_accept(parser, "scale") ? parse_integer(parser, -INT64_MAX, INT64_MAX) : 1;
  size.factor = parser_accept(parser, "factor") ? parse_expr_of(parser, KIND_INTEGER) : NULL;
  size.offset =
      parser_accept(parser, "offset") ? parse_expr_of(parser, KIND_INTEGER) : expr_integer(context, 0);
  parser_declare(parser, name.text, size.symbol);
  return size;
}

static Tensor *parse_leading_axes(Parser *parser, Tensor *tensor) {
  if (parser_accept(parser, "leading"))
    tensor->leading_axes = (int)parse_integer(parser, 1, tensor->shape.count);
  return tensor;
}

static Tensor *parse_parameter(Parser *parser, TensorRole role) {
  Token name = role == TENSOR_SCALAR ? parse_new_name(parser) : take_name(parser);
  parser_expect(parser, ":");
  Type type = parse_type(parser);
  if (role != TENSOR_SCALAR)
    return parse_leading_axes(parser,
                              parser_declare_tensor(parser, name, role, type, parse_integer_list(parser)));
  Tensor *scalar = parser_declare_tensor(parser, name, role, type, (Exprs){0});
  parser_declare(parser, name.text, scalar->symbol);
  if (parser_accept(parser, "=")) {
    scalar->fallback = parse_expr(parser);
    if (scalar->fallback->op != OP_CONSTANT)
      fail(parser->context, name.place, "the default of `%s` must be a constant", name.text);
  }
  return scalar;
}

static void parse_parameters(Parser *parser, Program *program) {
  for (;;) {
    TensorRole role = parser_sees(parser, "input") ? TENSOR_INPUT : TENSOR_OUTPUT;
    if (parser_sees(parser, "scalar"))
      role = TENSOR_SCALAR;
    else if (role == TENSOR_OUTPUT && !parser_sees(parser, "output"))
      return;
    parser_take(parser);
    PUSH(parser->context, program->parameters, parse_parameter(parser, role));
  }
}

static Tensor *parse_known_tensor(Parser *parser) {
  Token name = take_name(parser);
  Tensor *tensor = parser_tensor(parser, name.text);
  if (!tensor || tensor->role == TENSOR_SCALAR)
    fail(parser->context, name.place, "there is no tensor `%s`", name.text);
  return tensor;
}

static void parse_updates(Parser *parser, Program *program) {
  for (int least = 0; parser_accept(parser, "result"); least = LAST(program->updates).position + 1) {
    int outputs = program_outputs(parser->context, program).count;
    Update update = {.position = (int)parse_integer(parser, least, outputs)};
    update.result = parse_parameter(parser, TENSOR_OUTPUT);
    parser_expect(parser, "updates");
    Place place = parser->token.place;
    Tensor *input = update.input = parse_known_tensor(parser);
    if (input->role != TENSOR_INPUT || input->is_updated || input->type != update.result->type ||
        input->shape.count != update.result->shape.count)
      fail(parser->context, place, "`%s` must be an input of the result's type and rank, updated once",
           input->name);
    input->is_updated = true;
    PUSH(parser->context, program->updates, update);
  }
}

static Program *parse_heading(Parser *parser) {
  static const char *const floats[] = {[TYPE_F64] = "f64", [TYPE_F32] = "f32"};
  static const char *const precisions[] = {"default", "exact", "tf32"};
  Program *program = NEW(parser->context, Program);
  parser_expect(parser, "program");
  program->name = parse_name(parser);
  program->float_type = (Type)parse_choice(parser, floats, COUNT_OF(floats), "`f32` or `f64`");
  program->precision =
      (Precision)parse_choice(parser, precisions, COUNT_OF(precisions), "`default`, `exact` or `tf32`");
  program->deterministic = parser_accept(parser, "deterministic");
  return program;
}

static void check_leading_axes(Context *context, const Program *program) {
  const Tensor *first = NULL;
  EACH (item, program->parameters) {
    const Tensor *tensor = *item;
    first = first || !tensor->leading_axes ? first : tensor;
    for (int axis = 0; axis < tensor->leading_axes; axis++)
      if (tensor->leading_axes != first->leading_axes ||
          tensor->shape.items[axis] != first->shape.items[axis])
        fail(context, tensor->place, "`%s` and `%s` must have the same leading axes", first->name,
             tensor->name);
  }
}

static Program *parse_interface(Parser *parser) {
  Context *context = parser->context;
  Program *program = parse_heading(parser);
  Tokens tensor_names = {0};
  while (parser_accept(parser, "size"))
    PUSH(context, program->sizes, parse_size(parser, &tensor_names));
  parse_parameters(parser, program);
  check_leading_axes(context, program);
  parse_updates(parser, program);
  for (int i = 0; i < tensor_names.count; i++) {
    Size *size = &program->sizes.items[i];
    size->tensor = parser_tensor(parser, tensor_names.items[i].text);
    if (!size->tensor || size->axis >= size->tensor->shape.count || !size->scale)
      fail(context, tensor_names.items[i].place, "no parameter `%s` has an axis %d to give this size",
           tensor_names.items[i].text, size->axis);
  }
  while (parser_sees(parser, "require")) {
    Requirement requirement = {.place = parser_take(parser).place};
    requirement.condition = parse_expr_of(parser, KIND_BOOL);
    requirement.message = parse_string(parser);
    PUSH(context, program->requirements, requirement);
  }
  return program;
}

static Exprs parse_indices(Parser *parser) {
  Exprs indices = {0};
  parser_expect(parser, "[");
  while (parser_more(parser, indices.count, "]"))
    PUSH(parser->context, indices, parse_binder(parser));
  return indices;
}

// An intermediate is declared where it is defined, with its type.
static Tensor *parse_defined_tensor(Parser *parser, Token name, Exprs shape) {
  if (parser_accept(parser, ":")) {
    bool declared = parser_accept(parser, "declared");
    Tensor *tensor = parser_declare_tensor(parser, name, TENSOR_INTERMEDIATE, parse_type(parser), shape);
    tensor->declared = declared;
    return tensor;
  }
  Tensor *output = parser_tensor(parser, name.text);
  if (!output)
    fail(parser->context, name.place, "`%s` is no output, so it needs a type", name.text);
  return output;
}

static void parse_member(Parser *parser) {
  Token name = take_name(parser);
  if (parser_accept(parser, ":")) {
    bool declared = parser_accept(parser, "declared");
    Type type = parse_type(parser);
    parser_declare_tensor(parser, name, TENSOR_INTERMEDIATE, type, parse_integer_list(parser))->declared =
        declared;
  }
  parse_defined_tensor(parser, name, (Exprs){0})->recurrent = true;
}

static void parse_left_side(Parser *parser, Definition *definition) {
  Token name = take_name(parser);
  definition->indices = parse_indices(parser);
  Exprs shape = {0};
  EACH (index, definition->indices)
    PUSH(parser->context, shape, (*index)->symbol->extent);
  definition->tensor = parse_defined_tensor(parser, name, shape);
  definition->backward = parser_sees(parser, "against");
  if (parser_accept(parser, "along") || parser_accept(parser, "against"))
    definition->step = parse_expr(parser);
}

static void parse_scatter_side(Parser *parser, Definition *definition) {
  Token name = take_name(parser);
  definition->tensor = parse_defined_tensor(parser, name, parse_integer_list(parser));
  definition->old = parser_accept(parser, "from") ? parse_known_tensor(parser) : NULL;
  parser_expect(parser, "for");
  definition->indices = parse_indices(parser);
  parser_expect(parser, "at");
  definition->targets = parse_integer_list(parser);
  if (!definition->targets.count)
    fail(parser->context, name.place, "a scatter needs at least one target");
  parser_expect(parser, "if");
  definition->condition = parse_expr_of(parser, KIND_BOOL);
  if (parser_accept(parser, "largest"))
    definition->joining = JOIN_MAX;
  else if (parser_accept(parser, "replace"))
    definition->joining = JOIN_REPLACE;
}

static Definition *parse_definition(Parser *parser) {
  int program_symbols = parser->symbols.count;
  Definition *definition = NEW(parser->context, Definition);
  definition->place = parser->token.place;
  if (parser_accept(parser, "define"))
    parse_left_side(parser, definition);
  else if (parser_accept(parser, "scatter"))
    parse_scatter_side(parser, definition);
  else
    parser_fail(parser, "`define` or `scatter`");
  parser_expect(parser, "=");
  parser->being_defined = definition->tensor;
  definition->value = parse_expr(parser);
  parser->being_defined = NULL;
  parser->symbols.count = program_symbols;
  return definition;
}

Program *program_parse(Context *context, const Source *source) {
  Parser parser = parser_start(context, source);
  parse_version(&parser, "loop", 2);
  Program *program = parse_interface(&parser);
  while (parser.token.kind != TOKEN_END)
    if (parser_accept(&parser, "member"))
      parse_member(&parser);
    else
      PUSH(context, program->definitions, parse_definition(&parser));
  Place place;
  const char *fault = program_fault(context, program, &place);
  if (fault)
    fail(context, place, "%s", fault);
  return program;
}
