// A PTX module, decoded for the interpreter: one array of instructions, each with its handler chosen and
// its operands resolved to places in a warp's register file. Constants and special registers have places
// there too, so a handler never asks what kind of operand it has. Functions cannot recurse, so their
// registers, parameters and local arrays are laid out once for the whole module.
#ifndef TESSEL_RUNTIME_SIM_PTX_H
#define TESSEL_RUNTIME_SIM_PTX_H

#include "support/diagnostic.h"
#include "support/vector.h"

enum { WARP_LANES = 32, REPORT_BYTES = 2048 };

// One bit for each lane of a warp.
typedef uint32_t Mask;
#define ALL_LANES 0xFFFFFFFFU

typedef enum {
  PTX_NONE,
  PTX_PRED,
  PTX_B8,
  PTX_B16,
  PTX_B32,
  PTX_B64,
  PTX_U8,
  PTX_U16,
  PTX_U32,
  PTX_U64,
  PTX_S8,
  PTX_S16,
  PTX_S32,
  PTX_S64,
  PTX_F64,
  PTX_F32,
  PTX_TF32,
  PTX_F16,
  PTX_BF16,
  PTX_E4M3,
  PTX_E5M2,
  PTX_F16X2,
  PTX_BF16X2,
  PTX_E4M3X2,
  PTX_E5M2X2,
  PTX_TYPE_COUNT
} PtxType;

static inline int ptx_bits(PtxType type) {
  static const uint8_t bits[PTX_TYPE_COUNT] = {0,  1,  8,  16, 32, 64, 8, 16, 32, 64, 8,  16, 32,
                                               64, 64, 32, 32, 16, 16, 8, 8,  32, 32, 16, 16};
  return bits[type];
}
static inline bool ptx_is_signed(PtxType type) {
  return type >= PTX_S8 && type <= PTX_S64;
}
static inline bool ptx_is_float(PtxType type) {
  return type >= PTX_F64;
}
static inline bool ptx_is_pair(PtxType type) {
  return type >= PTX_F16X2;
}
// The type of each half of a pair; any other type is its own element.
static inline PtxType ptx_element(PtxType type) {
  return ptx_is_pair(type) ? (PtxType)(type - PTX_F16X2 + PTX_F16) : type;
}

typedef enum { ROUND_NEAREST, ROUND_ZERO, ROUND_DOWN, ROUND_UP, ROUND_AWAY } Rounding;

typedef enum {
  SPACE_GENERIC,
  SPACE_GLOBAL,
  SPACE_CONSTANT,
  SPACE_LOCAL,
  SPACE_PARAMETER,
  SPACE_SHARED,
  SPACE_CLUSTER, // shared memory of any block in the cluster
} Space;

// The top bits of a generic address say what it points into. Allocations have none set.
#define WINDOW_MASK (UINT64_C(0xF) << 60)
#define WINDOW_SHARED (UINT64_C(1) << 60)
#define WINDOW_LOCAL (UINT64_C(2) << 60)
#define WINDOW_PARAMETER (UINT64_C(3) << 60)
#define WINDOW_DATA (UINT64_C(4) << 60)

// As on the H100, a shared address holds its block's rank, and the first kilobyte is the system's.
enum { SHARED_RANK_SHIFT = 24, SHARED_START = 1024 };

// The index of a register's first 32-bit word, which is a multiple of 32, plus flags. A 64-bit register
// takes two slots of 32 words. A predicate is a Mask in the first word of its slot.
typedef uint32_t Operand;
enum { OPERAND_WIDE = 1, OPERAND_NEGATED = 2, OPERAND_NONE = 0 }; // writes to OPERAND_NONE are dropped

typedef enum {
  FLOW_NEXT,
  FLOW_WAITING,    // its handler may make the lanes wait
  FLOW_COLLECTIVE, // the same, and it starts only when all of `members` (if none, the warp) have come
  FLOW_BRANCH,     // to `target`, after the handler if there is one
  FLOW_INDIRECT,   // to `target` + 1 + the first operand
  FLOW_EXIT,
} Flow;

enum {
  FLAG_FLUSH = 1,    // .ftz
  FLAG_SATURATE = 2, // .sat
  FLAG_FINITE = 4,   // .satfinite
  FLAG_RELU = 8,
  FLAG_NAN = 16,
  FLAG_MOVE = 32,   // only copies a register
  FLAG_MATRIX = 64, // a wgmma, which does its own checks of registers in flight
  FLAG_CALL = 128,
};

typedef struct Warp Warp;
typedef struct Instruction Instruction;
typedef void Handler(Warp *warp, const Instruction *instruction, Mask mask);

struct Instruction {
  Handler *run;
  Operand *operands; // those written come first
  Operand guard, members;
  int32_t offset, second_offset; // added to its first and second address
  int32_t target, line;
  int32_t rank; // lanes that have parted run in rising order of this, which brings them together again
  uint16_t operand_count, written_count;
  uint16_t count; // of a vector's elements, or the like
  uint8_t flow, flags, type, source_type, rounding, space;
  uint8_t operation, variant; // what these mean is up to the handler
};

typedef enum {
  CONSTANT_PLAIN,
  CONSTANT_SHARED,  // an offset into the block's shared memory
  CONSTANT_DYNAMIC, // the same, from the start of the dynamic part
  CONSTANT_THREAD,
  CONSTANT_THREADS,
  CONSTANT_BLOCK,
  CONSTANT_BLOCKS,
  CONSTANT_LANE,
  CONSTANT_WARP,
  CONSTANT_LANES_BELOW,
  CONSTANT_CLUSTER,
  CONSTANT_CLUSTERS,
  CONSTANT_RANK,
  CONSTANT_RANKS,
} ConstantKind;

typedef struct {
  Operand place;
  ConstantKind kind;
  uint64_t value;
} Constant;

typedef struct {
  uint32_t offset, bytes;
} Extent;

typedef struct PtxModule PtxModule;

typedef struct {
  PtxModule *module;
  const char *name;
  int start;
  VECTOR(Extent) parameters;
  uint32_t parameter_bytes;
  uint32_t most_threads, exact_threads, least_blocks, most_registers, cluster; // 0 if not declared
  uint32_t allowed_shared;                                                     // of the dynamic part
} PtxEntry;

struct PtxModule {
  Context *context; // owns all of it
  const char *text;
  int version; // 80 for PTX 8.0
  int target;  // 80 for sm_80
  bool target_is_exact;
  VECTOR(Instruction) code;
  VECTOR(Constant) constants;
  VECTOR(PtxEntry *) entries;
  VECTOR(uint8_t) data; // the .const and .global variables
  uint32_t register_words, local_bytes;
  uint32_t dynamic_start; // where static shared memory ends
};

// Fills a module whose context and text are set. On an error it writes `report` and unwinds.
void ptx_parse(PtxModule *module, char report[REPORT_BYTES]);
// Sets the rank of each instruction.
void ptx_rank(PtxModule *module);
// Writes `PTX line 12: add.s32 %r1, %r2, 1;`.
void ptx_quote(const PtxModule *module, int line, char *text, size_t capacity);

#endif
