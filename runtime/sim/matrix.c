// The arithmetic of the tensor cores, mma.sync, and ldmatrix and stmatrix.
#include "runtime/sim/matrix.h"

#include "runtime/sim/formats.h"
#include "runtime/sim/parser.h"
#include "support/number.h"

#define WIDEN(type, expression)                                                                              \
  for (int start = 0; start < count; start += 8) {                                                           \
    type in[8];                                                                                              \
    memcpy(in, bytes + start * sizeof(type), sizeof in);                                                     \
    for (int i = 0; i < 8; i++)                                                                              \
      values[start + i] = (expression);                                                                      \
  }

VECTORISED void matrix_widen(PtxType type, const uint8_t *bytes, int count, float *values) {
  switch (type) {
  case PTX_BF16: WIDEN(uint16_t, float_of_bf16(in[i])) break;
  case PTX_F16: WIDEN(uint16_t, float_of_f16(in[i])) break;
  case PTX_TF32: WIDEN(uint32_t, float_of_bits(in[i] & ~0x1FFFU)) break;
  case PTX_S8: WIDEN(int8_t, (float)in[i]) break;
  case PTX_U8: WIDEN(uint8_t, (float)in[i]) break;
  default: WIDEN(uint8_t, (float)format_decode(type, in[i])) break;
  }
}

// A register holds an 8-row matrix of 16 bytes to a row, in the order of its lanes.
static const uint8_t *register_bytes(const Warp *warp, Operand operand) {
  return (const uint8_t *)lanes_of(warp, operand);
}

void matrix_left_from_registers(const Warp *warp, const Operand *registers, int count, PtxType type,
                                float left[WARP_ROWS][DEPTH_BYTES]) {
  int per_row = 8 * CHUNK_BYTES / ptx_bits(type);
  for (int i = 0; i < count; i++) {
    float values[8 * CHUNK_BYTES];
    matrix_widen(type, register_bytes(warp, registers[i]), 8 * per_row, values);
    for (int row = 0; row < 8; row++) {
      for (int k = 0; k < per_row; k += 4)
        memcpy(&left[i % 2 * 8 + row][i / 2 * per_row + k], &values[row * per_row + k], 4 * sizeof(float));
    }
  }
}

typedef float Row __attribute__((vector_size(TILE_COLUMNS * sizeof(float))));

VECTORISED void matrix_multiply(float left[WARP_ROWS][DEPTH_BYTES], const float *right, int pitch, int depth,
                                ProductTile *product) {
  for (int first = 0; first < WARP_ROWS; first += 8) {
    Row sums[8] = {0};
    for (int k = 0; k < depth; k++) {
      Row row;
      memcpy(&row, right + (ptrdiff_t)k * pitch, sizeof row);
#pragma GCC unroll 8
      for (int i = 0; i < 8; i++)
        sums[i] += left[first + i][k] * row;
    }
#pragma GCC unroll 8
    for (int i = 0; i < 8; i++)
      memcpy(product->values + (ptrdiff_t)(first + i) * TILE_COLUMNS, &sums[i], sizeof(Row));
  }
}

static void accumulate_halves(Warp *warp, const ProductTile *product, const Operand *to,
                              const Operand *from) {
  for (int half = 0; half < 2; half++) {
    ALL (lane) {
      uint32_t old = from ? lanes_of(warp, from[half])->u32[lane] : 0;
      uint64_t pair = 0;
      for (int i = 0; i < 2; i++) {
        double sum =
            (double)float_of_f16(old >> 16 * i) + product->values[2 * (half * WARP_LANES + lane) + i];
        pair |= format_encode(PTX_F16, sum, ROUND_NEAREST, false) << 16 * i;
      }
      lanes_of(warp, to[half])->u32[lane] = (uint32_t)pair;
    }
  }
}

VECTORISED void matrix_accumulate(Warp *warp, const Instruction *instruction, const ProductTile *product,
                                  const Operand *to, const Operand *from) {
  static const Lanes zeros;
  if (instruction->type == PTX_F16) {
    accumulate_halves(warp, product, to, from);
    return;
  }
  Lanes sums[4];
  for (int i = 0; i < 4; i += 2) {
    const float *terms = product->values + (ptrdiff_t)i * WARP_LANES;
    const Lanes *even = from ? lanes_of(warp, from[i]) : &zeros;
    const Lanes *odd = from ? lanes_of(warp, from[i + 1]) : &zeros;
    if (instruction->type == PTX_F32) {
      ALL (lane) {
        sums[i].f32[lane] = even->f32[lane] + terms[2 * (ptrdiff_t)lane];
        sums[i + 1].f32[lane] = odd->f32[lane] + terms[2 * (ptrdiff_t)lane + 1];
      }
      continue;
    }
    for (int j = 0; j < 2 * WARP_LANES; j++) {
      int64_t sum = (j % 2 ? odd : even)->s32[j / 2] + (int64_t)terms[j];
      sum = instruction->flags & FLAG_FINITE ? larger(INT32_MIN, smaller(sum, INT32_MAX)) : sum;
      sums[i + j % 2].u32[j / 2] = (uint32_t)sum;
    }
  }
  for (int i = 0; i < 4; i++)
    write_lanes_32(warp, to[i], &sums[i], ALL_LANES);
}

static void check_all_lanes(Warp *warp, Mask mask) {
  if (mask != ALL_LANES)
    machine_fault(warp, LANE_ANY, NULL, "all 32 lanes must run this, but only lanes 0x%x do", mask);
}

// ---- mma.sync. `count` is the number of registers of the right factor, and `variant` its type.

static void run_mma(Warp *warp, const Instruction *instruction, Mask mask) {
  check_all_lanes(warp, mask);
  const Operand *left_registers = instruction->operands + instruction->written_count;
  const Operand *right_registers = left_registers + 2 * (ptrdiff_t)instruction->count;
  int per_register = 8 * CHUNK_BYTES / ptx_bits(instruction->source_type);
  float left[WARP_ROWS][DEPTH_BYTES];
  float right[DEPTH_BYTES][TILE_COLUMNS];
  matrix_left_from_registers(warp, left_registers, 2 * instruction->count, instruction->source_type, left);
  for (int i = 0; i < instruction->count; i++) {
    float values[8 * CHUNK_BYTES];
    matrix_widen(instruction->variant, register_bytes(warp, right_registers[i]), 8 * per_register, values);
    for (int k = 0; k < per_register; k++) {
#pragma GCC unroll 8
      for (int column = 0; column < TILE_COLUMNS; column++)
        right[i * per_register + k][column] = values[column * per_register + k];
    }
  }
  ProductTile product;
  matrix_multiply(left, right[0], TILE_COLUMNS, instruction->count * per_register, &product);
  matrix_accumulate(warp, instruction, &product, instruction->operands, right_registers + instruction->count);
}

void decode_factor_types(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  PtxType sum = instruction->type = ptx_take_type(parser);
  PtxType left = instruction->source_type = ptx_take_type(parser);
  PtxType right = instruction->variant = ptx_take_type(parser);
  bool are_integers = (left == PTX_S8 || left == PTX_U8) && (right == PTX_S8 || right == PTX_U8);
  bool are_small = (left == PTX_E4M3 || left == PTX_E5M2) && (right == PTX_E4M3 || right == PTX_E5M2);
  bool are_wider = left == right && (left == PTX_F16 || left == PTX_BF16 || left == PTX_TF32);
  bool suits = sum == PTX_F32 ? are_small || are_wider : sum == PTX_S32 && are_integers;
  if (!suits && !(sum == PTX_F16 && (are_small || (are_wider && left == PTX_F16))))
    ptx_refuse(parser, "unknown instruction: the types do not suit it");
  if (are_small)
    ptx_need_target(parser, 89);
  if (are_integers && ptx_take(parser, "satfinite"))
    instruction->flags |= FLAG_FINITE;
}

void decode_mma(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  static const char *const required[] = {"sync", "aligned", "row", "col"};
  for (int i = 0; i < COUNT_OF(required); i++)
    ptx_require(parser, required[i]);
  int depth = 4 << ptx_require_one(parser, "m16n8k4 m16n8k8 m16n8k16 m16n8k32");
  decode_factor_types(parser);
  int bytes = depth * ptx_bits(instruction->source_type) / 8;
  if (ptx_take_type(parser) != instruction->type || (bytes != CHUNK_BYTES && bytes != DEPTH_BYTES))
    ptx_refuse(parser, "unknown instruction: the shape and types do not suit each other");
  int sums = instruction->type == PTX_F16 ? 2 : 4;
  instruction->count = (uint16_t)(bytes / CHUNK_BYTES);
  ptx_writes_vector(parser, PTX_B32, sums, false);
  ptx_reads_vector(parser, PTX_B32, 2 * instruction->count, false);
  ptx_reads_vector(parser, PTX_B32, instruction->count, false);
  ptx_reads_vector(parser, PTX_B32, sums, false);
  instruction->flow = FLOW_COLLECTIVE;
  instruction->run = run_mma;
}

// ---- ldmatrix and stmatrix. Lane 8m + r gives the address of row r of matrix m.

static void transpose(uint16_t matrix[8][8]) {
  for (int row = 1; row < 8; row++) {
    for (int column = 0; column < row; column++) {
      uint16_t held = matrix[row][column];
      matrix[row][column] = matrix[column][row];
      matrix[column][row] = held;
    }
  }
}

static void move_rows(SharedAccess *access, const uint64_t *addresses, unsigned first_lane,
                      uint16_t matrix[8][8]) {
  Warp *warp = access->warp;
  bool stores = access->instruction->operation;
  for (unsigned row = 0; row < 8; row++) {
    unsigned lane = first_lane + row;
    machine_check_alignment(warp, lane, addresses[lane], CHUNK_BYTES);
    ResolvedAddress location =
        machine_shared(warp, lane, access->instruction->space, addresses[lane], CHUNK_BYTES);
    if (stores)
      memcpy(location.bytes, matrix[row], CHUNK_BYTES);
    else
      memcpy(matrix[row], location.bytes, CHUNK_BYTES);
    if (warp->cluster->options.checks && stores)
      race_write(access, location.block, location.offset, CHUNK_BYTES, location.bytes);
    else if (warp->cluster->options.checks)
      race_read(access, location.block, location.offset, CHUNK_BYTES);
  }
}

static void run_matrix_move(Warp *warp, const Instruction *instruction, Mask mask) {
  check_all_lanes(warp, mask);
  bool stores = instruction->operation;
  uint64_t addresses[WARP_LANES];
  machine_addresses(warp, instruction->operands[instruction->written_count], instruction->offset, addresses);
  SharedAccess access = race_access(warp, instruction);
  for (unsigned i = 0; i < instruction->count; i++) {
    uint16_t matrix[8][8];
    Lanes *held = lanes_of(warp, instruction->operands[stores + i]);
    if (stores)
      memcpy(matrix, held, sizeof matrix);
    else
      move_rows(&access, addresses, 8 * i, matrix);
    if (instruction->variant)
      transpose(matrix);
    if (stores)
      move_rows(&access, addresses, 8 * i, matrix);
    else
      memcpy(held, matrix, sizeof matrix);
  }
}

void decode_matrix_move(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  static const char *const required[] = {"sync", "aligned", "m8n8", "b16"};
  for (int i = 0; i < COUNT_OF(required); i++)
    ptx_require(parser, required[i]);
  instruction->count = (uint16_t)(1 << ptx_require_one(parser, "x1 x2 x4"));
  instruction->variant = ptx_take(parser, "trans");
  instruction->space = ptx_take(parser, "shared shared::cta") ? SPACE_SHARED : SPACE_GENERIC;
  if (instruction->operation) {
    ptx_need_target(parser, 90);
    instruction->offset = ptx_reads_address(parser);
    ptx_reads_vector(parser, PTX_B32, instruction->count, false);
  } else {
    ptx_writes_vector(parser, PTX_B32, instruction->count, false);
    instruction->offset = ptx_reads_address(parser);
  }
  instruction->flow = FLOW_COLLECTIVE;
  instruction->run = run_matrix_move;
}
