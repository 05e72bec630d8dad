// Reads one instruction, and gives decoders their modifiers and operands with the widths checked.
#include "runtime/sim/parser.h"

#include <stdlib.h>

// ---- Modifiers

static void drop_modifier(PtxParser *parser, int index) {
  parser->modifier_count--;
  memmove(&parser->modifiers[index], &parser->modifiers[index + 1],
          (size_t)(parser->modifier_count - index) * sizeof(PtxWord));
}

int ptx_choose(PtxParser *parser, const char *choices) {
  for (int position = 0; *choices && parser->modifier_count; position++) {
    int length = 0;
    while (choices[length] > ' ')
      length++;
    for (int i = 0; i < parser->modifier_count; i++) {
      if (parser->modifiers[i].length == length &&
          !memcmp(parser->modifiers[i].start, choices, (size_t)length)) {
        drop_modifier(parser, i);
        return position;
      }
    }
    choices += length + (choices[length] == ' ');
  }
  return -1;
}

bool ptx_take(PtxParser *parser, const char *modifier) {
  return ptx_choose(parser, modifier) >= 0;
}

int ptx_require_one(PtxParser *parser, const char *choices) {
  int position = ptx_choose(parser, choices);
  if (position < 0)
    ptx_refuse(parser, "unknown instruction: it needs one of the modifiers '%s'", choices);
  return position;
}

void ptx_require(PtxParser *parser, const char *modifier) {
  ptx_require_one(parser, modifier);
}

PtxType ptx_take_type(PtxParser *parser) {
  for (int i = 0; i < parser->modifier_count; i++) {
    PtxType type = ptx_type_named(parser->modifiers[i]);
    if (type) {
      drop_modifier(parser, i);
      return type;
    }
  }
  ptx_refuse(parser, "unknown instruction: a type is missing");
}

Space ptx_take_space(PtxParser *parser) {
  static const Space spaces[] = {SPACE_GENERIC,   SPACE_GLOBAL,    SPACE_SHARED,   SPACE_SHARED, SPACE_LOCAL,
                                 SPACE_PARAMETER, SPACE_PARAMETER, SPACE_CONSTANT, SPACE_CLUSTER};
  Space space =
      spaces[ptx_choose(parser, "global shared shared::cta local param param::entry const shared::cluster") +
             1];
  if (space == SPACE_CLUSTER)
    ptx_need_target(parser, 90);
  return space;
}

void ptx_take_ordering(PtxParser *parser) {
  ptx_choose(parser, "weak volatile relaxed acquire release acq_rel sc");
  if (ptx_choose(parser, "cluster cta gpu sys") == 0)
    ptx_need_target(parser, 90);
}

void ptx_need_target(PtxParser *parser, int target) {
  if (parser->module->target < target)
    ptx_refuse(parser, "this needs sm_%d, but the target is sm_%d", target, parser->module->target);
}

// ---- Operands as written

static bool find_special_register(PtxParser *parser, PtxWord word, WrittenOperand *term) {
  static const struct {
    const char *name;
    ConstantKind kind;
    int value, target;
  } specials[] = {
      {"%tid.x", CONSTANT_THREAD, 0, 0},
      {"%tid.y", CONSTANT_PLAIN, 0, 0},
      {"%tid.z", CONSTANT_PLAIN, 0, 0},
      {"%ntid.x", CONSTANT_THREADS, 0, 0},
      {"%ntid.y", CONSTANT_PLAIN, 1, 0},
      {"%ntid.z", CONSTANT_PLAIN, 1, 0},
      {"%ctaid.x", CONSTANT_BLOCK, 0, 0},
      {"%ctaid.y", CONSTANT_PLAIN, 0, 0},
      {"%ctaid.z", CONSTANT_PLAIN, 0, 0},
      {"%nctaid.x", CONSTANT_BLOCKS, 0, 0},
      {"%nctaid.y", CONSTANT_PLAIN, 1, 0},
      {"%nctaid.z", CONSTANT_PLAIN, 1, 0},
      {"%laneid", CONSTANT_LANE, 0, 0},
      {"%warpid", CONSTANT_WARP, 0, 0},
      {"%lanemask_lt", CONSTANT_LANES_BELOW, 0, 0},
      {"WARP_SZ", CONSTANT_PLAIN, WARP_LANES, 0},
      {"%clusterid.x", CONSTANT_CLUSTER, 0, 90},
      {"%nclusterid.x", CONSTANT_CLUSTERS, 0, 90},
      {"%cluster_ctarank", CONSTANT_RANK, 0, 90},
      {"%cluster_nctarank", CONSTANT_RANKS, 0, 90},
      {"%cluster_ctaid.x", CONSTANT_RANK, 0, 90},
      {"%cluster_nctaid.x", CONSTANT_RANKS, 0, 90},
  };
  for (int i = 0; i < COUNT_OF(specials); i++) {
    if (word_is(word, specials[i].name)) {
      ptx_need_target(parser, specials[i].target);
      term->place = ptx_constant(parser, specials[i].kind, (uint64_t)specials[i].value, 32);
      term->bits = 32;
      return true;
    }
  }
  return false;
}

// Registers get their places at first use, so those used together lie together.
static WrittenOperand register_term(PtxParser *parser, Operand *place, int bits) {
  if (!*place)
    *place = ptx_new_register(parser, bits);
  return (WrittenOperand){.kind = TERM_REGISTER, .place = *place, .bits = bits};
}

static WrittenOperand named_term(PtxParser *parser, PtxWord word) {
  PtxWord stem = word;
  while (stem.length && stem.start[stem.length - 1] >= '0' && stem.start[stem.length - 1] <= '9')
    stem.length--;
  PtxName *name = ptx_find(parser, word, parser->scope);
  PtxName *family = stem.length < word.length ? ptx_find(parser, stem, parser->scope) : NULL;
  if (family && family->kind == NAME_REGISTERS && (!name || name->scope < family->scope)) {
    unsigned long index = strtoul(stem.start + stem.length, NULL, 10);
    if (index < family->extent.bytes)
      return register_term(parser, &family->places[index], family->bits);
  }
  if (name && name->kind == NAME_REGISTER)
    return register_term(parser, &name->place, name->bits);
  if (name && name->kind == NAME_VARIABLE)
    return (WrittenOperand){.kind = TERM_VARIABLE, .variable = name};
  WrittenOperand term = {.kind = TERM_REGISTER};
  if (!find_special_register(parser, word, &term))
    ptx_refuse(parser, "unknown operand '%.*s'", word.length, word.start);
  return term;
}

static WrittenOperand read_plain_term(PtxParser *parser) {
  char first = parser->token.start[0];
  if (first == '-' || (first >= '0' && first <= '9'))
    return ptx_number(parser);
  if (ptx_accept(parser, "_"))
    return (WrittenOperand){.kind = TERM_SINK};
  bool negated = ptx_accept(parser, "!");
  WrittenOperand term = named_term(parser, ptx_advance(parser));
  term.place |= negated ? OPERAND_NEGATED : 0;
  if (ptx_accept(parser, "+") || word_is(parser->token, "-"))
    term.offset = (int64_t)ptx_number(parser).value;
  return term;
}

static void add_item(PtxParser *parser, WrittenOperand *list, WrittenOperand item) {
  if (parser->item_count == MOST_OPERANDS - MOST_MODIFIERS)
    ptx_refuse(parser, "too many operands");
  parser->items[parser->item_count++] = item;
  list->count++;
}

// The coordinates in `[map, {x, y}]` join the outer list.
static void read_items(PtxParser *parser, WrittenOperand *list, const char *closing) {
  do {
    if (list->bracket == '[' && closing[0] == ']' && ptx_accept(parser, "{"))
      read_items(parser, list, "}");
    else
      add_item(parser, list, read_plain_term(parser));
  } while (ptx_accept(parser, ","));
  ptx_expect(parser, closing);
}

static WrittenOperand read_term(PtxParser *parser) {
  WrittenOperand list = {
      .kind = TERM_LIST, .bracket = parser->token.start[0], .items = parser->items + parser->item_count};
  if (list.bracket == '{' || list.bracket == '[') {
    ptx_advance(parser);
    read_items(parser, &list, list.bracket == '{' ? "}" : "]");
    return list;
  }
  WrittenOperand term = read_plain_term(parser);
  if (!ptx_accept(parser, "|"))
    return term;
  list.bracket = '|';
  add_item(parser, &list, term);
  add_item(parser, &list, read_plain_term(parser));
  return list;
}

// ---- Operands for the handler

const WrittenOperand *ptx_peek(PtxParser *parser) {
  return parser->next_term < parser->term_count ? &parser->terms[parser->next_term] : NULL;
}

const WrittenOperand *ptx_next(PtxParser *parser) {
  if (!ptx_peek(parser))
    ptx_refuse(parser, "too few operands");
  return &parser->terms[parser->next_term++];
}

int64_t ptx_next_integer(PtxParser *parser) {
  const WrittenOperand *term = ptx_next(parser);
  if (term->kind != TERM_INTEGER)
    ptx_refuse(parser, "operand %d must be an integer constant", parser->next_term);
  return (int64_t)term->value;
}

const WrittenOperand *ptx_next_list(PtxParser *parser, char bracket) {
  const WrittenOperand *term = ptx_next(parser);
  if (term->kind != TERM_LIST || term->bracket != bracket)
    ptx_refuse(parser, "operand %d must start with '%c'", parser->next_term, bracket);
  return term;
}

void ptx_add(PtxParser *parser, Operand operand) {
  parser->operands[parser->instruction.operand_count++] = operand;
}

static Operand register_operand(PtxParser *parser, const WrittenOperand *term, PtxType type, bool loose) {
  if (term->kind != TERM_REGISTER || term->offset)
    ptx_refuse(parser, "operand %d must be a register", parser->next_term);
  if (loose ? term->bits < ptx_bits(type) : term->bits != ptx_bits(type))
    ptx_refuse(parser, "operand %d has %d bits where %d are needed", parser->next_term, term->bits,
               ptx_bits(type));
  return term->place;
}

static Operand variable_address(PtxParser *parser, const PtxName *variable, int64_t offset, int bits) {
  uint64_t address = variable->extent.offset + (uint64_t)offset;
  switch (variable->space) {
  case SPACE_SHARED:
    return ptx_constant(parser, variable->dynamic ? CONSTANT_DYNAMIC : CONSTANT_SHARED, address, bits);
  case SPACE_LOCAL: return ptx_constant(parser, CONSTANT_PLAIN, WINDOW_LOCAL + address, bits);
  case SPACE_PARAMETER: return ptx_constant(parser, CONSTANT_PLAIN, WINDOW_PARAMETER + address, bits);
  default: return ptx_constant(parser, CONSTANT_PLAIN, WINDOW_DATA + address, bits);
  }
}

static void ptx_add_written(PtxParser *parser, const WrittenOperand *term, PtxType type, bool loose) {
  ptx_add(parser, term->kind == TERM_SINK ? OPERAND_NONE : register_operand(parser, term, type, loose));
  parser->instruction.written_count++;
}

void ptx_add_read(PtxParser *parser, const WrittenOperand *term, PtxType type, bool loose) {
  if (term->kind == TERM_INTEGER || term->kind == TERM_REAL)
    ptx_add(parser,
            ptx_constant(parser, CONSTANT_PLAIN, ptx_number_bits(parser, term, type), ptx_bits(type)));
  else if (term->kind == TERM_VARIABLE)
    ptx_add(parser, variable_address(parser, term->variable, term->offset, ptx_bits(type)));
  else
    ptx_add(parser, register_operand(parser, term, type, loose));
}

int32_t ptx_add_address(PtxParser *parser, const WrittenOperand *list) {
  WrittenOperand base = list->items[0];
  int64_t offset = base.offset;
  if (offset != (int32_t)offset)
    ptx_refuse(parser, "an address offset does not fit in 32 bits");
  base.offset = 0;
  ptx_add_read(parser, &base, base.kind == TERM_REGISTER && base.bits == 32 ? PTX_B32 : PTX_B64, false);
  return (int32_t)offset;
}

void ptx_writes(PtxParser *parser, PtxType type) {
  ptx_add_written(parser, ptx_next(parser), type, false);
}

void ptx_reads(PtxParser *parser, PtxType type) {
  ptx_add_read(parser, ptx_next(parser), type, false);
}

static const WrittenOperand *next_vector(PtxParser *parser, int count) {
  const WrittenOperand *term = ptx_next(parser);
  bool is_list = term->kind == TERM_LIST && term->bracket == '{';
  if ((is_list ? term->count : 1) != count)
    ptx_refuse(parser, "operand %d must have %d elements", parser->next_term, count);
  return is_list ? term->items : term;
}

void ptx_writes_vector(PtxParser *parser, PtxType type, int count, bool loose) {
  const WrittenOperand *items = next_vector(parser, count);
  for (int i = 0; i < count; i++)
    ptx_add_written(parser, &items[i], type, loose);
}

void ptx_reads_vector(PtxParser *parser, PtxType type, int count, bool loose) {
  const WrittenOperand *items = next_vector(parser, count);
  for (int i = 0; i < count; i++)
    ptx_add_read(parser, &items[i], type, loose);
}

void ptx_writes_with_predicate(PtxParser *parser, PtxType type) {
  const WrittenOperand *term = ptx_next(parser);
  const WrittenOperand sink = {.kind = TERM_SINK};
  bool both = term->kind == TERM_LIST && term->bracket == '|';
  ptx_add_written(parser, both ? &term->items[0] : term, type, false);
  ptx_add_written(parser, both ? &term->items[1] : &sink, PTX_PRED, false);
}

int32_t ptx_reads_address(PtxParser *parser) {
  const WrittenOperand *list = ptx_next_list(parser, '[');
  if (list->count != 1)
    ptx_refuse(parser, "operand %d must be one address", parser->next_term);
  return ptx_add_address(parser, list);
}

// ---- Control flow

void ptx_emit(PtxParser *parser, Instruction instruction, PtxWord label) {
  instruction.line = parser->report_line;
  instruction.operands = memcpy(NEW_ARRAY(parser->context, Operand, instruction.operand_count),
                                parser->operands, instruction.operand_count * sizeof(Operand));
  if (label.length)
    PUSH(parser->context, parser->jumps, (Jump){parser->module->code.count, parser->scope, label});
  PUSH(parser->context, parser->module->code, instruction);
}

static void emit_parameter_copy(PtxParser *parser, Extent to, Extent from) {
  if (to.bytes != from.bytes || to.bytes > UINT16_MAX)
    ptx_refuse(parser, "an argument's size does not match the function");
  Instruction copy = {.run = run_pass_parameter, .guard = parser->instruction.guard};
  copy.offset = (int32_t)to.offset;
  copy.second_offset = (int32_t)from.offset;
  copy.count = (uint16_t)to.bytes;
  ptx_emit(parser, copy, (PtxWord){0});
}

static Extent read_argument(PtxParser *parser) {
  WrittenOperand term = read_plain_term(parser);
  if (term.kind != TERM_VARIABLE || term.variable->space != SPACE_LOCAL)
    ptx_refuse(parser, "the arguments of a call must be .param variables");
  return term.variable->extent;
}

static void read_call(PtxParser *parser) {
  Extent result = {0};
  if (ptx_accept(parser, "(")) {
    result = read_argument(parser);
    ptx_expect(parser, ")");
    ptx_expect(parser, ",");
  }
  PtxWord word = ptx_advance(parser);
  PtxName *function = ptx_find(parser, word, 0);
  if (!function || function->kind != NAME_FUNCTION || function == parser->function)
    ptx_refuse(parser, "'%.*s' is unknown, or calls itself", word.length, word.start);
  if (ptx_accept(parser, ",")) {
    ptx_expect(parser, "(");
    for (int i = function->has_result; i < function->parameters.count; i++) {
      emit_parameter_copy(parser, function->parameters.items[i], read_argument(parser));
      ptx_accept(parser, ",");
    }
    ptx_expect(parser, ")");
  }
  ptx_add(parser, function->place);
  parser->instruction.run = run_link;
  parser->instruction.flow = FLOW_BRANCH;
  parser->instruction.flags = FLAG_CALL;
  parser->instruction.offset = parser->module->code.count + 1;
  ptx_emit(parser, parser->instruction, word);
  if (result.bytes && function->has_result)
    emit_parameter_copy(parser, result, function->parameters.items[0]);
}

// These name labels and functions, which may come later, so they do not go through terms.
static bool read_control(PtxParser *parser, PtxWord opcode) {
  Instruction *instruction = &parser->instruction;
  PtxWord label = {0};
  if (word_is(opcode, "call")) {
    read_call(parser);
    return true;
  }
  if (word_is(opcode, "bra")) {
    instruction->flow = FLOW_BRANCH;
    label = ptx_advance(parser);
  } else if (word_is(opcode, "brx") && ptx_take(parser, "idx")) {
    WrittenOperand index = read_plain_term(parser);
    ptx_add_read(parser, &index, PTX_U32, false);
    ptx_expect(parser, ",");
    instruction->flow = FLOW_INDIRECT;
    label = ptx_advance(parser);
  } else if (word_is(opcode, "ret") && parser->function) {
    ptx_add(parser, parser->function->place);
    instruction->flow = FLOW_INDIRECT;
    instruction->target = -1;
  } else if (word_is(opcode, "ret") || word_is(opcode, "exit")) {
    instruction->flow = FLOW_EXIT;
  } else {
    return false;
  }
  ptx_emit(parser, *instruction, label);
  return true;
}

// ---- Opcodes

static void decode_arithmetic(PtxParser *parser) {
  bool is_float =
      parser->modifier_count && ptx_is_float(ptx_type_named(parser->modifiers[parser->modifier_count - 1]));
  (is_float ? decode_floating : decode_integer)(parser);
}

static const struct {
  const char *name;
  Decoder *decode;
  int operation;
} opcodes[] = {
    {"add", decode_arithmetic, MATH_ADD},
    {"mov", decode_move, 0},
    {"mul", decode_arithmetic, MATH_MUL},
    {"fma", decode_floating, MATH_FMA},
    {"ld", decode_load, 0},
    {"st", decode_store, 0},
    {"setp", decode_compare, 0},
    {"selp", decode_select, 0},
    {"cvt", decode_convert, 0},
    {"sub", decode_arithmetic, MATH_SUB},
    {"mad", decode_arithmetic, MATH_MAD},
    {"div", decode_arithmetic, MATH_DIV},
    {"min", decode_arithmetic, MATH_MIN},
    {"max", decode_arithmetic, MATH_MAX},
    {"abs", decode_arithmetic, MATH_ABS},
    {"neg", decode_arithmetic, MATH_NEG},
    {"rem", decode_integer, MATH_REM},
    {"and", decode_integer, MATH_AND},
    {"or", decode_integer, MATH_OR},
    {"xor", decode_integer, MATH_XOR},
    {"not", decode_integer, MATH_NOT},
    {"shl", decode_integer, MATH_SHL},
    {"shr", decode_integer, MATH_SHR},
    {"popc", decode_integer, MATH_POPC},
    {"clz", decode_integer, MATH_CLZ},
    {"brev", decode_integer, MATH_BREV},
    {"bfind", decode_integer, MATH_BFIND},
    {"bfe", decode_integer, MATH_BFE},
    {"bfi", decode_integer, MATH_BFI},
    {"prmt", decode_integer, MATH_PRMT},
    {"lop3", decode_integer, MATH_LOP3},
    {"shf", decode_integer, MATH_SHF},
    {"szext", decode_integer, MATH_SZEXT},
    {"bmsk", decode_integer, MATH_BMSK},
    {"dp4a", decode_integer, MATH_DP4A},
    {"copysign", decode_floating, MATH_COPYSIGN},
    {"rcp", decode_floating, MATH_RCP},
    {"sqrt", decode_floating, MATH_SQRT},
    {"rsqrt", decode_floating, MATH_RSQRT},
    {"ex2", decode_floating, MATH_EX2},
    {"lg2", decode_floating, MATH_LG2},
    {"sin", decode_floating, MATH_SIN},
    {"cos", decode_floating, MATH_COS},
    {"tanh", decode_floating, MATH_TANH},
    {"testp", decode_test, 0},
    {"cvta", decode_address_cast, 0},
    {"mapa", decode_map_address, 0},
    {"ldu", decode_load, 0},
    {"atom", decode_atomic, true},
    {"red", decode_atomic, false},
    {"prefetch", decode_prefetch, 0},
    {"createpolicy", decode_cache_policy, 0},
    {"shfl", decode_shuffle, 0},
    {"vote", decode_vote, 0},
    {"redux", decode_redux, 0},
    {"elect", decode_elect, 0},
    {"activemask", decode_active_mask, 0},
    {"bar", decode_barrier, 0},
    {"barrier", decode_barrier, 0},
    {"fence", decode_fence, 0},
    {"membar", decode_fence, 0},
    {"setmaxnreg", decode_register_limit, 0},
    {"griddepcontrol", decode_grid_dependency, 0},
    {"nanosleep", decode_sleep, 0},
    {"trap", decode_trap, 0},
    {"mbarrier", decode_mbarrier, 0},
    {"cp", decode_copy, 0},
    {"ldmatrix", decode_matrix_move, false},
    {"stmatrix", decode_matrix_move, true},
    {"mma", decode_mma, 0},
    {"wgmma", decode_wgmma, 0},
};

static void read_operation(PtxParser *parser, PtxWord opcode) {
  int found = 0;
  while (found < COUNT_OF(opcodes) &&
         (opcodes[found].name[0] != opcode.start[0] || !word_is(opcode, opcodes[found].name)))
    found++;
  if (found == COUNT_OF(opcodes))
    ptx_refuse(parser, "unknown instruction '%.*s'", opcode.length, opcode.start);
  for (bool more = !word_is(parser->token, ";"); more; more = ptx_accept(parser, ",")) {
    if (parser->term_count == COUNT_OF(parser->terms))
      ptx_refuse(parser, "too many operands");
    parser->terms[parser->term_count++] = read_term(parser);
  }
  parser->instruction.operation = (uint8_t)opcodes[found].operation;
  opcodes[found].decode(parser);
  if (!parser->modifier_count && ptx_peek(parser))
    ptx_refuse(parser, "too many operands");
  ptx_emit(parser, parser->instruction, (PtxWord){0});
}

// Returns the opcode, and keeps what follows its dots.
static PtxWord split_modifiers(PtxParser *parser, PtxWord word) {
  const char *end = word.start + word.length;
  for (const char *start = word.start; start <= end;) {
    const char *dot = memchr(start, '.', (size_t)(end - start));
    if (parser->modifier_count == MOST_MODIFIERS)
      ptx_refuse(parser, "too many modifiers");
    dot = dot ? dot : end;
    parser->modifiers[parser->modifier_count++] = (PtxWord){start, (int)(dot - start)};
    start = dot + 1;
  }
  PtxWord opcode = parser->modifiers[0];
  drop_modifier(parser, 0);
  return opcode;
}

void ptx_read_instruction(PtxParser *parser, PtxWord first) {
  parser->instruction = (Instruction){0};
  parser->modifier_count = parser->term_count = parser->next_term = parser->item_count = 0;
  if (word_is(first, "@")) {
    WrittenOperand guard = read_plain_term(parser);
    parser->instruction.guard = register_operand(parser, &guard, PTX_PRED, false);
    first = ptx_advance(parser);
  }
  PtxWord opcode = split_modifiers(parser, first);
  if (read_control(parser, opcode))
    ptx_take(parser, "uni");
  else
    read_operation(parser, opcode);
  if (parser->modifier_count)
    ptx_refuse(parser, "unknown instruction: '%.*s' with the modifier '.%.*s'", opcode.length, opcode.start,
               parser->modifiers[0].length, parser->modifiers[0].start);
  ptx_expect(parser, ";");
}
