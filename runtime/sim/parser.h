// What the parts of the PTX reader share. scan.c cuts tokens and keeps names, parse.c reads directives, and
// decode.c reads an instruction and hands it to the decoder of its opcode, which stands beside the handlers
// that run it. A decoder takes each modifier and operand that it understands; any left over is an error.
#ifndef TESSEL_RUNTIME_SIM_PARSER_H
#define TESSEL_RUNTIME_SIM_PARSER_H

#include "runtime/sim/ptx.h"

#include <string.h>

typedef struct {
  const char *start;
  int length;
} PtxWord;

static inline bool word_is(PtxWord word, const char *text) {
  return strncmp(word.start, text, (size_t)word.length) == 0 && !text[word.length];
}

typedef enum {
  NAME_REGISTER,
  NAME_REGISTERS, // %r<8>
  NAME_VARIABLE,
  NAME_LABEL,
  NAME_FUNCTION,
  NAME_CONSTANT,
} NameKind;

typedef struct PtxName {
  struct PtxName *next; // in its bucket
  PtxWord word;
  int scope;
  NameKind kind;
  int bits;        // of a register
  Operand place;   // of a register or constant, or a function's return address; given at first use
  Operand *places; // of NAME_REGISTERS
  Space space;
  bool dynamic;
  Extent extent; // of a variable; for NAME_REGISTERS, `bytes` is their number
  int target;    // of a label or function; -1 until it is defined
  bool has_result;
  VECTOR(Extent) parameters; // of a function, its result first
} PtxName;

typedef struct {
  int instruction, scope;
  PtxWord label;
} Jump;

typedef enum { TERM_REGISTER, TERM_INTEGER, TERM_REAL, TERM_VARIABLE, TERM_SINK, TERM_LIST } TermKind;

// An operand as written. `{a, b}`, `a|b` and `[a + 4, b]` are lists.
typedef struct WrittenOperand {
  TermKind kind;
  Operand place;
  int bits;       // of a register, or of a real given in hexadecimal
  uint64_t value; // an integer, or the bits of a real
  PtxName *variable;
  int64_t offset;
  char bracket; // '{', '|' or '['
  int count;
  struct WrittenOperand *items;
} WrittenOperand;

enum { MOST_MODIFIERS = 16, MOST_OPERANDS = 160, NAME_BUCKETS = 4096 };

typedef struct {
  PtxModule *module;
  Context *context;
  char *report;
  const char *cursor;
  PtxWord token; // empty at the end
  int line;      // of the token
  int report_line;
  PtxName *buckets[NAME_BUCKETS];
  VECTOR(int) outer_scopes;
  int scope;
  VECTOR(Jump) jumps;
  PtxName *function; // NULL in an entry
  uint32_t dynamic_alignment;

  // The instruction being decoded.
  Instruction instruction;
  PtxWord modifiers[MOST_MODIFIERS];
  int modifier_count;
  WrittenOperand terms[MOST_MODIFIERS], items[MOST_OPERANDS];
  int term_count, next_term, item_count;
  Operand operands[MOST_OPERANDS];
} PtxParser;

// ---- scan.c

_Noreturn void ptx_refuse(PtxParser *parser, const char *format, ...) PRINTF_LIKE(2);
// Returns the token, and moves on.
PtxWord ptx_advance(PtxParser *parser);
bool ptx_accept(PtxParser *parser, const char *token);
void ptx_expect(PtxParser *parser, const char *token);
// Reads a number with an optional sign.
WrittenOperand ptx_number(PtxParser *parser);
// The bits of a number as a value of `type`.
uint64_t ptx_number_bits(PtxParser *parser, const WrittenOperand *number, PtxType type);
PtxType ptx_type_named(PtxWord word);
PtxName *ptx_declare(PtxParser *parser, PtxWord word, NameKind kind);
// Looks in `scope`, then in those around it. Returns NULL for none.
PtxName *ptx_find(PtxParser *parser, PtxWord word, int scope);
Operand ptx_new_register(PtxParser *parser, int bits);
Operand ptx_constant(PtxParser *parser, ConstantKind kind, uint64_t value, int bits);

// ---- decode.c

// Reads from the guard or opcode `first`, already taken, to the semicolon.
void ptx_read_instruction(PtxParser *parser, PtxWord first);
// Adds an instruction that is no line of its own. A label, if not empty, gives its target.
void ptx_emit(PtxParser *parser, Instruction instruction, PtxWord label);

bool ptx_take(PtxParser *parser, const char *modifier);
void ptx_require(PtxParser *parser, const char *modifier);
// Takes one of the modifiers in `choices`, which are parted by spaces. Returns its position, or -1.
int ptx_choose(PtxParser *parser, const char *choices);
int ptx_require_one(PtxParser *parser, const char *choices);
// Takes the first type that is left.
PtxType ptx_take_type(PtxParser *parser);
Space ptx_take_space(PtxParser *parser);
// Takes memory orders and scopes, which change nothing in a machine that does one thing at a time.
void ptx_take_ordering(PtxParser *parser);
void ptx_need_target(PtxParser *parser, int target);

// NULL after the last operand.
const WrittenOperand *ptx_peek(PtxParser *parser);
const WrittenOperand *ptx_next(PtxParser *parser);
int64_t ptx_next_integer(PtxParser *parser);
// A list in the given brackets.
const WrittenOperand *ptx_next_list(PtxParser *parser, char bracket);
// These add to the instruction's operands. With `loose`, a register may be wider than the type.
void ptx_add(PtxParser *parser, Operand operand);
void ptx_add_read(PtxParser *parser, const WrittenOperand *term, PtxType type, bool loose);
// Adds the base of `[base + offset, ...]`, and returns the offset.
int32_t ptx_add_address(PtxParser *parser, const WrittenOperand *list);
// The same for the next operand, or each register of it if it is a vector of `count`.
void ptx_writes(PtxParser *parser, PtxType type);
void ptx_reads(PtxParser *parser, PtxType type);
void ptx_writes_vector(PtxParser *parser, PtxType type, int count, bool loose);
void ptx_reads_vector(PtxParser *parser, PtxType type, int count, bool loose);
// `d` or `d|p`: always adds two operands.
void ptx_writes_with_predicate(PtxParser *parser, PtxType type);
int32_t ptx_reads_address(PtxParser *parser);

// ---- The decoders

typedef enum {
  MATH_ADD,
  MATH_SUB,
  MATH_MUL,
  MATH_MAD,
  MATH_DIV,
  MATH_MIN,
  MATH_MAX,
  MATH_ABS,
  MATH_NEG,
  // Integers only.
  MATH_REM,
  MATH_AND,
  MATH_OR,
  MATH_XOR,
  MATH_NOT,
  MATH_SHL,
  MATH_SHR,
  MATH_POPC,
  MATH_CLZ,
  MATH_BREV,
  MATH_BFIND,
  MATH_BFE,
  MATH_BFI,
  MATH_PRMT,
  MATH_LOP3,
  MATH_SHF,
  MATH_SZEXT,
  MATH_BMSK,
  MATH_DP4A,
  // Floats only.
  MATH_FMA,
  MATH_COPYSIGN,
  MATH_RCP,
  MATH_SQRT,
  MATH_RSQRT,
  MATH_EX2,
  MATH_LG2,
  MATH_SIN,
  MATH_COS,
  MATH_TANH,
} Math;

// The instruction's `operation` comes set from the table of opcodes.
typedef void Decoder(PtxParser *parser);
Decoder decode_integer, decode_floating, decode_convert;
Decoder decode_move, decode_select, decode_compare, decode_test, decode_address_cast, decode_map_address;
Decoder decode_load, decode_store, decode_atomic, decode_prefetch, decode_cache_policy;
Decoder decode_shuffle, decode_vote, decode_redux, decode_elect, decode_active_mask;
Decoder decode_barrier, decode_fence, decode_register_limit, decode_grid_dependency, decode_sleep,
    decode_trap;
Decoder decode_mbarrier, decode_copy, decode_copy_arrive, decode_bulk_copy, decode_matrix_move, decode_mma,
    decode_wgmma;
// Calls: copies `count` bytes of local memory from `second_offset` to `offset`; saves `offset` in a register.
Handler run_pass_parameter, run_link;
Handler run_nothing;
// Gives a body to the driver's function behind `assert`.
void define_assertion(PtxParser *parser, PtxName *function);
// Takes the types of a matrix product: its own, the left factor as `source_type`, the right as `variant`.
void decode_factor_types(PtxParser *parser);
// Reads the number of groups that a wait leaves in flight.
void decode_group_count(PtxParser *parser);

#endif
