// The directives of a PTX module: its target, variables, functions and entries.
#include "runtime/driver.h"
#include "runtime/sim/formats.h"
#include "runtime/sim/parser.h"
#include "support/number.h"

#include <stdlib.h>

enum { MOST_VARIABLE_BYTES = 1 << 24, MOST_PARAMETER_BYTES = 4096 };

typedef struct {
  PtxWord word;
  PtxType type;
  uint32_t alignment, bytes;
} PtxDeclaration;

static uint32_t read_count(PtxParser *parser) {
  WrittenOperand number = ptx_number(parser);
  if (number.kind != TERM_INTEGER || number.value > MOST_VARIABLE_BYTES)
    ptx_refuse(parser, "a count is out of range");
  return (uint32_t)number.value;
}

static PtxType read_type(PtxParser *parser) {
  PtxWord word = ptx_advance(parser);
  PtxType type = word.start[0] == '.' ? ptx_type_named((PtxWord){word.start + 1, word.length - 1}) : PTX_NONE;
  if (!type)
    ptx_refuse(parser, "expected a type but found '%.*s'", word.length, word.start);
  return type;
}

static void open_scope(PtxParser *parser) {
  PUSH(parser->context, parser->outer_scopes, parser->scope);
  parser->scope = parser->outer_scopes.count - 1;
}

static void close_scope(PtxParser *parser) {
  parser->scope = parser->outer_scopes.items[parser->scope];
}

static void read_registers(PtxParser *parser) {
  int bits = ptx_bits(read_type(parser));
  do {
    PtxName *name = ptx_declare(parser, ptx_advance(parser), NAME_REGISTER);
    name->bits = bits;
    if (ptx_accept(parser, "<")) {
      name->kind = NAME_REGISTERS;
      name->extent.bytes = read_count(parser);
      name->places = NEW_ARRAY(parser->context, Operand, name->extent.bytes);
      ptx_expect(parser, ">");
    }
  } while (ptx_accept(parser, ","));
  ptx_expect(parser, ";");
}

static PtxDeclaration read_declaration(PtxParser *parser) {
  PtxDeclaration declaration = {.alignment = ptx_accept(parser, ".align") ? read_count(parser) : 0};
  declaration.type = read_type(parser);
  declaration.bytes = (uint32_t)(ptx_bits(declaration.type) + 7) / 8;
  declaration.alignment = (uint32_t)larger(declaration.alignment, declaration.bytes);
  // What a pointer parameter promises about its target is only a hint.
  while (parser->token.start[0] == '.') {
    if (word_is(ptx_advance(parser), ".align"))
      read_count(parser);
  }
  declaration.word = ptx_advance(parser);
  if (ptx_accept(parser, "[")) {
    declaration.bytes *= word_is(parser->token, "]") ? 0 : read_count(parser);
    ptx_expect(parser, "]");
  }
  return declaration;
}

static Extent place_after(PtxParser *parser, uint32_t *used, PtxDeclaration declaration) {
  Extent extent = {(uint32_t)round_up(*used, declaration.alignment), declaration.bytes};
  *used = extent.offset + extent.bytes;
  if (*used > MOST_VARIABLE_BYTES)
    ptx_refuse(parser, "the variables are too large");
  return extent;
}

static PtxName *declare_variable(PtxParser *parser, PtxWord word, Space space, Extent extent) {
  PtxName *name = ptx_declare(parser, word, NAME_VARIABLE);
  name->space = space;
  name->extent = extent;
  return name;
}

static void read_initial_values(PtxParser *parser, PtxType type, Extent extent) {
  bool is_list = ptx_accept(parser, "{");
  uint32_t size = (uint32_t)(ptx_bits(type) + 7) / 8;
  uint32_t done = 0;
  do {
    WrittenOperand number = ptx_number(parser);
    uint64_t bits = ptx_number_bits(parser, &number, type);
    if (done + size > extent.bytes)
      ptx_refuse(parser, "too many initial values");
    memcpy(parser->module->data.items + extent.offset + done, &bits, size);
    done += size;
  } while (is_list && ptx_accept(parser, ","));
  if (is_list)
    ptx_expect(parser, "}");
}

static void read_variable(PtxParser *parser, Space space) {
  PtxModule *module = parser->module;
  PtxDeclaration declaration = read_declaration(parser);
  PtxName *name = declare_variable(parser, declaration.word, space, (Extent){0});
  if (space == SPACE_LOCAL) {
    name->extent = place_after(parser, &module->local_bytes, declaration);
  } else if (space == SPACE_SHARED && declaration.bytes) {
    name->extent = place_after(parser, &module->dynamic_start, declaration);
  } else if (space == SPACE_SHARED) {
    name->dynamic = true;
    parser->dynamic_alignment = (uint32_t)larger(parser->dynamic_alignment, declaration.alignment);
  } else {
    uint32_t used = (uint32_t)module->data.count;
    name->extent = place_after(parser, &used, declaration);
    while ((uint32_t)module->data.count < used)
      PUSH(parser->context, module->data, 0);
    if (ptx_accept(parser, "="))
      read_initial_values(parser, declaration.type, name->extent);
  }
  ptx_expect(parser, ";");
}

// The parameters of a call are private to a thread, so they live in local memory.
static bool accept_variable(PtxParser *parser) {
  static const struct {
    const char *directive;
    Space space;
  } spaces[] = {{".shared", SPACE_SHARED},
                {".local", SPACE_LOCAL},
                {".param", SPACE_LOCAL},
                {".const", SPACE_CONSTANT},
                {".global", SPACE_GLOBAL}};
  for (int i = 0; i < COUNT_OF(spaces); i++) {
    if (ptx_accept(parser, spaces[i].directive)) {
      read_variable(parser, spaces[i].space);
      return true;
    }
  }
  return false;
}

static bool accept_remark(PtxParser *parser) {
  if (!word_is(parser->token, ".pragma") && !word_is(parser->token, ".loc") &&
      !word_is(parser->token, ".file"))
    return false;
  bool to_semicolon = word_is(parser->token, ".pragma");
  for (int line = parser->line; parser->token.length && parser->line == line;) {
    if (word_is(ptx_advance(parser), ";") && to_semicolon)
      break;
  }
  return true;
}

// The table of an indexed branch becomes a run of plain branches, with one in front to jump over them.
static void read_branch_targets(PtxParser *parser) {
  int first = parser->module->code.count;
  ptx_emit(parser, (Instruction){.flow = FLOW_BRANCH}, (PtxWord){0});
  do {
    ptx_emit(parser, (Instruction){.flow = FLOW_BRANCH}, ptx_advance(parser));
  } while (ptx_accept(parser, ","));
  parser->module->code.items[first].target = parser->module->code.count;
  ptx_expect(parser, ";");
}

static void read_statement(PtxParser *parser) {
  if (parser->token.start[0] != '.') {
    PtxWord first = ptx_advance(parser);
    if (ptx_accept(parser, ":"))
      ptx_declare(parser, first, NAME_LABEL)->target = parser->module->code.count;
    else
      ptx_read_instruction(parser, first);
  } else if (ptx_accept(parser, ".reg")) {
    read_registers(parser);
  } else if (ptx_accept(parser, ".branchtargets")) {
    read_branch_targets(parser);
  } else if (!accept_variable(parser) && !accept_remark(parser)) {
    ptx_refuse(parser, "unknown directive '%.*s'", parser->token.length, parser->token.start);
  }
}

static void read_body(PtxParser *parser) {
  int outside = parser->scope;
  ptx_expect(parser, "{");
  open_scope(parser);
  while (parser->scope != outside) {
    parser->report_line = parser->line;
    if (!parser->token.length)
      ptx_refuse(parser, "the text ends inside a function");
    if (ptx_accept(parser, "{"))
      open_scope(parser);
    else if (ptx_accept(parser, "}"))
      close_scope(parser);
    else if (!ptx_accept(parser, ";"))
      read_statement(parser);
  }
  ptx_emit(parser, (Instruction){.flow = FLOW_EXIT}, (PtxWord){0});
}

typedef VECTOR(PtxDeclaration) Declarations;

static void read_parameters(PtxParser *parser, Declarations *declarations) {
  if (!ptx_accept(parser, "(") || ptx_accept(parser, ")"))
    return;
  do {
    ptx_expect(parser, ".param");
    PUSH(parser->context, *declarations, read_declaration(parser));
  } while (ptx_accept(parser, ","));
  ptx_expect(parser, ")");
}

// The first mention of a function, be it a prototype, places its parameters.
static void read_function(PtxParser *parser) {
  Declarations declarations = {0};
  read_parameters(parser, &declarations);
  bool has_result = declarations.count > 0;
  PtxWord word = ptx_advance(parser);
  read_parameters(parser, &declarations);
  ptx_accept(parser, ".noreturn");
  PtxName *function = ptx_find(parser, word, 0);
  if (!function) {
    function = ptx_declare(parser, word, NAME_FUNCTION);
    function->has_result = has_result;
    function->place = ptx_new_register(parser, 32);
    EACH (declaration, declarations)
      PUSH(parser->context, function->parameters,
           place_after(parser, &parser->module->local_bytes, *declaration));
  }
  if (function->kind != NAME_FUNCTION || function->parameters.count != declarations.count)
    ptx_refuse(parser, "'%.*s' does not match its earlier declaration", word.length, word.start);
  if (ptx_accept(parser, ";")) {
    if (word_is(word, "__assertfail"))
      define_assertion(parser, function);
    return;
  }
  open_scope(parser);
  for (int i = 0; i < declarations.count; i++)
    declare_variable(parser, declarations.items[i].word, SPACE_LOCAL, function->parameters.items[i]);
  function->target = parser->module->code.count;
  parser->function = function;
  read_body(parser);
  close_scope(parser);
}

static uint32_t read_product(PtxParser *parser) {
  uint32_t product = read_count(parser);
  while (ptx_accept(parser, ","))
    product *= read_count(parser);
  return product;
}

static void read_entry_attributes(PtxParser *parser, PtxEntry *entry) {
  while (parser->token.start[0] == '.') {
    parser->report_line = parser->line;
    if (ptx_accept(parser, ".maxntid")) {
      entry->most_threads = read_product(parser);
    } else if (ptx_accept(parser, ".reqntid")) {
      entry->exact_threads = read_product(parser);
    } else if (ptx_accept(parser, ".minnctapersm")) {
      entry->least_blocks = read_count(parser);
    } else if (ptx_accept(parser, ".maxnreg")) {
      entry->most_registers = read_count(parser);
    } else if (ptx_accept(parser, ".reqnctapercluster")) {
      ptx_need_target(parser, 90);
      entry->cluster = read_product(parser);
    } else if (!ptx_accept(parser, ".explicitcluster") && !accept_remark(parser)) {
      ptx_refuse(parser, "unknown directive '%.*s'", parser->token.length, parser->token.start);
    }
  }
}

static void read_entry(PtxParser *parser) {
  PtxWord word = ptx_advance(parser);
  PtxEntry *entry = NEW(parser->context, PtxEntry);
  entry->module = parser->module;
  entry->name = memcpy(allocate(parser->context, (size_t)word.length + 1), word.start, (size_t)word.length);
  entry->start = parser->module->code.count;
  entry->allowed_shared = DEFAULT_SHARED_BYTES;
  Declarations declarations = {0};
  read_parameters(parser, &declarations);
  open_scope(parser);
  EACH (declaration, declarations) {
    PUSH(parser->context, entry->parameters, place_after(parser, &entry->parameter_bytes, *declaration));
    declare_variable(parser, declaration->word, SPACE_PARAMETER, LAST(entry->parameters));
  }
  // PTX 8.1 raised the limit.
  uint32_t limit = parser->module->version > 80 ? 32764 : MOST_PARAMETER_BYTES;
  if (entry->parameter_bytes > limit)
    ptx_refuse(parser, "the parameters take %u bytes, and the limit is %u", entry->parameter_bytes, limit);
  read_entry_attributes(parser, entry);
  parser->function = NULL;
  read_body(parser);
  close_scope(parser);
  PUSH(parser->context, parser->module->entries, entry);
}

static void read_header(PtxParser *parser) {
  PtxModule *module = parser->module;
  parser->report_line = parser->line;
  ptx_expect(parser, ".version");
  WrittenOperand version = ptx_number(parser);
  module->version = (int)fmin(fmax(double_of_bits(version.value) * 10 + 0.5, 0), 1000);
  parser->report_line = parser->line;
  ptx_expect(parser, ".target");
  PtxWord target = ptx_advance(parser);
  if (!word_is(target, "sm_80") && !word_is(target, "sm_90") && !word_is(target, "sm_90a"))
    ptx_refuse(parser, "the simulator does not know the target '%.*s'", target.length, target.start);
  module->target = word_is(target, "sm_80") ? 80 : 90;
  module->target_is_exact = word_is(target, "sm_90a");
  ptx_expect(parser, ".address_size");
  ptx_expect(parser, "64");
}

static void resolve_jumps(PtxParser *parser) {
  EACH (jump, parser->jumps) {
    Instruction *instruction = &parser->module->code.items[jump->instruction];
    PtxName *name = ptx_find(parser, jump->label, jump->scope);
    parser->report_line = instruction->line;
    if (!name || name->target < 0)
      ptx_refuse(parser, "'%.*s' is not defined", jump->label.length, jump->label.start);
    instruction->target = name->target;
  }
}

void ptx_parse(PtxModule *module, char report[REPORT_BYTES]) {
  PtxParser *parser = NEW(module->context, PtxParser);
  parser->module = module;
  parser->context = module->context;
  parser->report = report;
  parser->cursor = module->text;
  parser->line = 1;
  parser->scope = -1;
  parser->dynamic_alignment = 16;
  module->dynamic_start = SHARED_START;
  ptx_new_register(parser, 64); // OPERAND_NONE
  open_scope(parser);
  ptx_advance(parser);
  read_header(parser);
  while (parser->token.length) {
    parser->report_line = parser->line;
    if (ptx_accept(parser, ".entry"))
      read_entry(parser);
    else if (ptx_accept(parser, ".func"))
      read_function(parser);
    else if (!ptx_accept(parser, ".visible") && !ptx_accept(parser, ".extern") &&
             !ptx_accept(parser, ".weak") && !accept_variable(parser) && !accept_remark(parser))
      ptx_refuse(parser, "unknown directive '%.*s'", parser->token.length, parser->token.start);
  }
  resolve_jumps(parser);
  module->dynamic_start = (uint32_t)round_up(module->dynamic_start, parser->dynamic_alignment);
  ptx_rank(module);
}
