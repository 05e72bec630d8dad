// Reads what print_setting.c writes.
#include "ir/tile/text.h"

static void parse_target(Parser *parser, Kernel *kernel) {
  Context *context = parser->context;
  Request request = {0};
  parser_expect(parser, "target");
  for (int i = 0; target_name(i) && !request.arch; i++)
    request.arch = parser_accept(parser, target_name(i)) ? target_name(i) : NULL;
  if (!request.arch)
    parser_fail(parser, "a target");
  while (parser_accept(parser, "without")) {
    Place place = parser->token.place;
    PUSH(context, request.disabled, parse_string(parser));
    Request only = {.disabled = {&LAST(request.disabled), 1, 1}};
    int known = 0;
    while (capability_name(known) && !request_disables(&only, capability_name(known)))
      known++;
    if (!capability_name(known))
      fail(context, place, "there is no capability \"%s\"", LAST(request.disabled));
  }
  Target *target = NEW(context, Target);
  *target = target_for(context, &request);
  kernel->target = target;
}

// A parameter that is left out has its lowest value.
static void parse_parameters(Parser *parser, Kernel *kernel) {
  const char *names[PARAMETER_COUNT];
  Schedule *schedule = NEW(parser->context, Schedule);
  schedule->with = lowest_parameters();
  for (Parameter parameter = 0; parameter < PARAMETER_COUNT; parameter++)
    names[parameter] = parameter_info(parameter)->name;
  parser_expect(parser, "knobs");
  while (parser_on_line(parser)) {
    Parameter parameter = (Parameter)parse_choice(parser, names, PARAMETER_COUNT, "a parameter");
    const ParameterInfo *info = parameter_info(parameter);
    parser_expect(parser, "=");
    set_parameter(&schedule->with, parameter, (int)parse_integer(parser, info->low, info->high));
  }
  kernel->schedule = schedule;
}

static void parse_symbol(Parser *parser, Symbol symbol) {
  Token name = parse_new_name(parser);
  symbol.name = name.text;
  symbol.type = TYPE_I64;
  parser_declare(parser, name.text, expr_symbol(parser->context, symbol));
}

static void parse_symbols(Parser *parser) {
  for (bool more = parser_accept(parser, "sizes"); more; more = parser_accept(parser, ","))
    parse_symbol(parser, (Symbol){.role = SYMBOL_SIZE});
  for (;;) {
    if (parser_accept(parser, "processors")) {
      parse_symbol(parser, (Symbol){.role = SYMBOL_PROCESSORS});
    } else if (parser_accept(parser, "scalar")) {
      const char *name = parse_new_name(parser).text;
      parser_expect(parser, ":");
      parser_declare(
          parser, name,
          tensor_create(parser->context, name, TENSOR_SCALAR, parse_type(parser), (Exprs){0})->symbol);
    } else {
      return;
    }
  }
}

static Placement *parse_placement(Parser *parser, Tensor *tensor) {
  int rank = tensor->shape.count;
  while (!parser_accept(parser, "strides")) {
    if (parser_accept(parser, "address"))
      parse_symbol(parser, (Symbol){.role = SYMBOL_ADDRESS, .tensor = tensor});
    else if (parser_accept(parser, "stride"))
      parse_symbol(
          parser,
          (Symbol){.role = SYMBOL_STRIDE, .tensor = tensor, .axis = (int)parse_integer(parser, 0, rank - 1)});
    else
      parser_fail(parser, "`address`, `stride` or `strides`");
  }
  Placement *placement = NEW(parser->context, Placement);
  placement->strides = parse_integer_list(parser);
  if (placement->strides.count != rank)
    fail(parser->context, tensor->place, "`%s` needs one stride for each axis", tensor->name);
  parser_expect(parser, "inner");
  placement->inner_axis = (int)parse_integer(parser, -1, rank - 1);
  parser_expect(parser, "alignment");
  placement->alignment = (int)parse_integer(parser, 0, VECTOR_BYTES);
  return placement;
}

static void parse_tensor(Parser *parser, Kernel *kernel, TensorRole role) {
  Token name = parser->token;
  parse_name(parser);
  parser_expect(parser, ":");
  Type type = parse_type(parser);
  Tensor *tensor = parser_declare_tensor(parser, name, role, type, parse_integer_list(parser));
  tensor->declared |= parser_accept(parser, "declared");
  tensor->is_updated = parser_accept(parser, "updated");
  tensor->recurrent = parser_accept(parser, "recurrent");
  if (parser_accept(parser, "streamed"))
    PUSH(parser->context, kernel->streamed, tensor);
  if (role != TENSOR_INTERMEDIATE)
    table_set(parser->context, &kernel->memory->placements, tensor, parse_placement(parser, tensor));
}

static void parse_memory(Parser *parser, Kernel *kernel) {
  static const char *const roles[] = {
      [TENSOR_INPUT] = "input", [TENSOR_OUTPUT] = "output", [TENSOR_INTERMEDIATE] = "intermediate"};
  Context *context = parser->context;
  Memory *memory = kernel->memory = NEW(context, Memory);
  *memory = (Memory){.context = context, .facts = facts_create(context, NULL)};
  while (!parser_accept(parser, "assume"))
    parse_tensor(parser, kernel,
                 (TensorRole)parse_choice(parser, roles, COUNT_OF(roles), "a tensor or `assume`"));
  memory->assumes_layout = parser_accept(parser, "layout");
  parser_expect(parser, "[");
  for (int i = 0; parser_more(parser, i, "]"); i++) {
    Expr *fact = parse_expr_of(parser, KIND_BOOL);
    facts_assume(context, memory->facts, fact);
    PUSH(context, memory->guard, fact);
  }
}

void parse_kernel_setting(Parser *parser, Kernel *kernel) {
  static const char *const floats[] = {[TYPE_F64] = "f64", [TYPE_F32] = "f32"};
  if (parser_accept(parser, "after"))
    kernel->last_pass = parse_string(parser);
  parse_target(parser, kernel);
  parser_expect(parser, "floats");
  kernel->float_type = (Type)parse_choice(parser, floats, COUNT_OF(floats), "`f32` or `f64`");
  kernel->coarse = parser_accept(parser, "coarse");
  parse_parameters(parser, kernel);
  parse_symbols(parser);
  parse_memory(parser, kernel);
  if (parser_accept(parser, "step"))
    kernel->step = parse_binder(parser);
}
