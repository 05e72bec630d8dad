// Reads tile IR and machine IR, as print.c writes them.
#include "ir/tile/text.h"

#include <string.h>

enum { MAX_COUNT = 1 << 24, MAX_BLOCK_NESTING = 256 };

typedef struct {
  Parser *parser;
  Kernel *kernel;
  bool has_layouts; // on a store, which makes it machine IR
  int depth;
} Reader;

static int parse_count(Parser *parser, int least) {
  return (int)parse_integer(parser, least, MAX_COUNT);
}

static Expr *parse_axis(Parser *parser) {
  Expr *axis = parser->token.kind == TOKEN_NAME ? parser_symbol(parser, parser->token.text) : NULL;
  if (!axis || !expr_is_index(axis) || axis->symbol->extent->op != OP_CONSTANT)
    parser_fail(parser, "an axis");
  parser_take(parser);
  return axis;
}

static Exprs parse_axes(Parser *parser) {
  Exprs axes = {0};
  parser_expect(parser, "[");
  while (parser_more(parser, axes.count, "]"))
    PUSH(parser->context, axes, parse_axis(parser));
  return axes;
}

static Tile *parse_tile_name(Parser *parser) {
  Tensor *tensor = parser->token.kind == TOKEN_NAME ? parser_tensor(parser, parser->token.text) : NULL;
  if (!tensor || tensor->role != TENSOR_TILE)
    parser_fail(parser, "a tile");
  parser_take(parser);
  return (Tile *)tensor;
}

static Ring *parse_ring_number(const Reader *reader) {
  Place place = reader->parser->token.place;
  int number = parse_count(reader->parser, 0);
  EACH (ring, reader->kernel->rings) {
    if ((*ring)->number == number)
      return *ring;
  }
  fail(reader->parser->context, place, "there is no ring %d", number);
}

static Layout *parse_layout(Parser *parser) {
  static const char *const holders[] = {"register", "lane", "warp"};
  Layout *layout = NEW(parser->context, Layout);
  parser_expect(parser, "{");
  while (parser_more(parser, layout->digits.count, "}")) {
    Digit digit = {
        .holder = (Holder)parse_choice(parser, holders, COUNT_OF(holders), "`register`, `lane` or `warp`")};
    digit.step = parse_count(parser, 1);
    digit.size = parse_count(parser, 1);
    digit.axis = parse_axis(parser);
    digit.stride = parse_count(parser, 0);
    PUSH(parser->context, layout->digits, digit);
  }
  return layout;
}

static SharedLayout *parse_shared_layout(Parser *parser) {
  SharedLayout *layout = NEW(parser->context, SharedLayout);
  parser_expect(parser, "{");
  while (parser_more(parser, layout->runs.count, "}")) {
    Run run = {.axis = parse_axis(parser)};
    run.size = parse_count(parser, 1);
    PUSH(parser->context, layout->runs, run);
  }
  parser_expect(parser, "swizzle");
  layout->swizzle_bytes = (int)parse_integer(parser, 0, 128);
  layout->swizzle_shift = (int)parse_integer(parser, 0, 24);
  return layout;
}

static Expr *declare_axis(Parser *parser) {
  const char *name = parse_new_name(parser).text;
  Expr *axis = expr_index(parser->context, name, expr_integer(parser->context, parse_count(parser, 1)));
  parser_declare(parser, name, axis);
  return axis;
}

static void parse_ring(const Reader *reader) {
  Parser *parser = reader->parser;
  Ring *ring = NEW(parser->context, Ring);
  ring->number = parse_count(parser, 0);
  parser_expect(parser, "stages");
  ring->stages = parse_count(parser, 1);
  parser_expect(parser, "offset");
  ring->offset = parse_count(parser, 0);
  ring->uses_tma = parser_accept(parser, "tma");
  ring->is_multicast = ring->uses_tma && parser_accept(parser, "multicast");
  PUSH(parser->context, reader->kernel->rings, ring);
}

static void parse_tile(const Reader *reader) {
  Parser *parser = reader->parser;
  Token name = parser->token;
  if (parser_tensor(parser, parse_name(parser)))
    fail(parser->context, name.place, "`%s` is declared twice", name.text);
  parser_expect(parser, ":");
  Type type = parse_type(parser);
  Tile *tile = tile_create(parser->context, reader->kernel, name.text, type, parse_axes(parser));
  tile->tensor.name = name.text;
  PUSH(parser->context, parser->tensors, &tile->tensor);
  while (parser_on_line(parser)) {
    if (parser_accept(parser, "control"))
      tile->is_control = true;
    else if (parser_accept(parser, "packed"))
      tile->packed = true;
    else if (parser_accept(parser, "bits"))
      tile->holds_bits = true;
    else if (parser_accept(parser, "layout"))
      tile->layout = parse_layout(parser);
    else if (parser_accept(parser, "shared"))
      tile->shared = parse_shared_layout(parser);
    else if (parser_accept(parser, "offset"))
      tile->offset = parse_count(parser, 0);
    else if (parser_accept(parser, "ring"))
      tile->ring = parse_ring_number(reader);
    else
      parser_fail(parser, "a field of a tile");
  }
}

static bool parse_declaration(const Reader *reader) {
  Parser *parser = reader->parser;
  Kernel *kernel = reader->kernel;
  if (parser_accept(parser, "axis")) {
    PUSH(parser->context, kernel->axes, declare_axis(parser));
    if (parser_accept(parser, "windowed"))
      PUSH(parser->context, kernel->windowed, LAST(kernel->axes));
  } else if (parser_accept(parser, "scratch_axis")) {
    declare_axis(parser);
  } else if (parser_accept(parser, "shared_bytes")) {
    kernel->shared_bytes = parse_count(parser, 0);
  } else if (parser_accept(parser, "ring")) {
    parse_ring(reader);
  } else if (parser_accept(parser, "tile")) {
    parse_tile(reader);
  } else {
    return false;
  }
  return true;
}

static Expr *parse_operand(Parser *parser) {
  parser_expect(parser, "(");
  Expr *e = parse_expr(parser);
  parser_expect(parser, ")");
  return e;
}

// Copying warps, and a step peeled from a loop, bind the same index again.
static Expr *parse_bound_index(Parser *parser) {
  Token name = parser->token;
  parse_name(parser);
  parser_expect(parser, "below");
  parser_expect(parser, "(");
  Expr *extent = parse_expr_of(parser, KIND_INTEGER);
  parser_expect(parser, ")");
  return parser_index(parser, name, extent);
}

static Reducer parse_reducer(Parser *parser) {
  static const char *const reducers[] = {"sum", "prod", "wrapped_prod", "max", "min"};
  return (Reducer)parse_choice(parser, reducers, COUNT_OF(reducers),
                               "`sum`, `prod`, `wrapped_prod`, `max` or `min`");
}

static void parse_unit(Parser *parser, DotShape *shape) {
  static const char *const units[] = {"fma", "mma", "wgmma"};
  shape->unit = (DotUnit)parse_choice(parser, units, COUNT_OF(units), "`fma`, `mma` or `wgmma`");
  shape->row_ways = parse_count(parser, 1);
  shape->column_ways = parse_count(parser, 0);
}

static Boxes *parse_boxes(Parser *parser) {
  Boxes *boxes = NEW(parser->context, Boxes);
  boxes->rank = (int)parse_integer(parser, 0, MAX_BOX_RANK);
  boxes->layout = parse_shared_layout(parser);
  return boxes;
}

static void parse_field(const Reader *reader, Statement *s) {
  Parser *parser = reader->parser;
  const StatementField *field = statement_fields(s->kind);
  while (field->word && !parser_accept(parser, field->word))
    field++;
  if (!field->word)
    parser_fail(parser,
                format_string(parser->context, "a field of this %s statement", statement_word(s->kind)));
  void *at = (char *)s + field->offset;
  switch (field->kind) {
  case FIELD_FLAG: *(bool *)at = true; break;
  case FIELD_COUNT: *(int *)at = parse_count(parser, 0); break;
  case FIELD_EXPR: *(Expr **)at = parse_operand(parser); break;
  case FIELD_INDEX: *(Expr **)at = parse_bound_index(parser); break;
  case FIELD_AXIS: *(Expr **)at = parse_axis(parser); break;
  case FIELD_AXES: *(Exprs *)at = parse_axes(parser); break;
  case FIELD_REDUCER: *(Reducer *)at = parse_reducer(parser); break;
  case FIELD_UNIT: parse_unit(parser, at); break;
  case FIELD_TILE: *(Tile **)at = parse_tile_name(parser); break;
  case FIELD_TILES: PUSH(parser->context, *(Tiles *)at, parse_tile_name(parser)); break;
  case FIELD_RING: *(Ring **)at = parse_ring_number(reader); break;
  case FIELD_BOXES: *(Boxes **)at = parse_boxes(parser); break;
  case FIELD_LAYOUT: *(Layout **)at = parse_layout(parser); break;
  }
}

static Block parse_block(Reader *reader);

static Statement parse_statement(Reader *reader) {
  static const char *const words[] = {
#define X(constant, word) word,
      STATEMENT_KINDS(X)
#undef X
  };
  Parser *parser = reader->parser;
  Statement s;
  memset(&s, 0, sizeof s); // an initialiser need clear only one member of a union
  s.place = parser->token.place;
  s.kind = (StatementKind)parse_choice(parser, words, COUNT_OF(words), "a statement");
  if (s.kind >= STATEMENT_ASSIGN && s.kind <= STATEMENT_DOT)
    s.target = parse_tile_name(parser);
  while (parser_on_line(parser) && !parser_sees(parser, "}"))
    if (parser_sees(parser, "{"))
      s.body = parse_block(reader);
    else
      parse_field(reader, &s);
  if (!statement_has_operands(&s))
    fail(parser->context, s.place, "this %s statement lacks an operand", statement_word(s.kind));
  reader->has_layouts |= s.kind == STATEMENT_STORE && (s.layout || s.store.boxes);
  return s;
}

static Block parse_block(Reader *reader) {
  Parser *parser = reader->parser;
  if (++reader->depth > MAX_BLOCK_NESTING)
    fail(parser->context, parser->token.place, "blocks may nest at most %d deep", MAX_BLOCK_NESTING);
  Block block = {0};
  parser_expect(parser, "{");
  while (!parser_accept(parser, "}"))
    block_add(parser->context, &block, parse_statement(reader));
  reader->depth--;
  return block;
}

static void parse_code(Reader *reader) {
  Parser *parser = reader->parser;
  Kernel *kernel = reader->kernel;
  if (parser_accept(parser, "copier")) {
    parser_expect(parser, "warps");
    kernel->copy_warps = parse_count(parser, 1);
    parser_expect(parser, "registers");
    kernel->copy_registers = parse_count(parser, 0);
    kernel->copier = parse_block(reader);
  }
  Place place = parser->token.place;
  parser_expect(parser, "body");
  parser_expect(parser, "registers");
  kernel->compute_registers = parse_count(parser, 0);
  kernel->body = parse_block(reader);
  if (kernel->body.count != 1 || kernel->body.items[0]->kind != STATEMENT_TILES)
    fail(parser->context, place, "a kernel's body is one `tiles` statement");
}

static Kernel *parse_kernel(Parser *parser) {
  Reader reader = {.parser = parser, .kernel = NEW(parser->context, Kernel)};
  parser->symbols.count = parser->tensors.count = 0;
  Place place = parser->token.place;
  if (parse_version(parser, "kernel", KERNEL_TEXT_VERSION) < KERNEL_TEXT_VERSION)
    fail(parser->context, place,
         "this kernel IR is from an earlier Tessel; write it again from its source or its loop IR");
  parser_expect(parser, "kernel");
  reader.kernel->name = parse_name(parser);
  parser_expect(parser, "{");
  parse_kernel_setting(parser, reader.kernel);
  while (parse_declaration(&reader))
    continue;
  parse_code(&reader);
  parser_expect(parser, "}");
  verify_parsed_ir(parser->context, reader.kernel, reader.has_layouts);
  return reader.kernel;
}

Kernels kernels_parse(Context *context, const Source *source) {
  Parser parser = parser_start(context, source);
  Kernels kernels = {0};
  do
    PUSH(context, kernels, parse_kernel(&parser));
  while (parser.token.kind != TOKEN_END);
  return kernels;
}

bool is_kernel_text(Context *context, const Source *source) {
  Parser parser = parser_start(context, source);
  return parser_accept(&parser, "tessel") && parser_sees(&parser, "kernel");
}
