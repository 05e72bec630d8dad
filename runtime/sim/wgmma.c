// wgmma. The four warps of a group meet at each one, and the last to come computes it for all. The result is
// there at once; the checker sees to it that nothing relies on that.
#include "runtime/sim/matrix.h"
#include "runtime/sim/parser.h"

#include <stdlib.h>

// Bits of the instruction's `operation`. Its `count` is the number of columns.
enum { LEFT_IN_REGISTERS = 1, LEFT_TRANSPOSED = 2, RIGHT_TRANSPOSED = 4, NEGATED = 8 };

typedef struct {
  uint32_t start, leading, stride, swizzle_bytes;
  bool transposed;
} Descriptor;

static uint64_t uniform_value(Warp *warp, Warp *group, Operand operand) {
  uint64_t value = read_lane(group, operand, 0);
  for (int i = 0; i < GROUP_WARPS; i++) {
    uint64_t difference = 0;
    ALL (lane)
      difference |= read_lane(&group[i], operand, (unsigned)lane) ^ value;
    if (difference)
      machine_fault(warp, LANE_ANY, NULL, "the threads of a warpgroup give a wgmma different operands");
  }
  return value;
}

static Descriptor read_descriptor(Warp *warp, Warp *group, Operand operand, bool transposed) {
  static const uint32_t swizzles[] = {0, 128, 64, 32};
  uint64_t bits = uniform_value(warp, group, operand);
  if (bits >> 49 & 7)
    machine_fault(warp, LANE_ANY, NULL, "the simulator does not know matrix descriptors with a base offset");
  return (Descriptor){(uint32_t)(bits & 0x3FFF) << 4, (uint32_t)(bits >> 16 & 0x3FFF) << 4,
                      (uint32_t)(bits >> 32 & 0x3FFF) << 4, swizzles[bits >> 62], transposed};
}

// A factor is made of 16-byte chunks. `line` counts along the axis that is not contiguous, and `chunk` along
// the one that is: the summed axis, unless the factor is transposed.
static uint32_t chunk_offset(const Descriptor *descriptor, uint32_t line, uint32_t chunk) {
  uint32_t swizzle = descriptor->swizzle_bytes;
  uint32_t offset = descriptor->start + line % 8 * (swizzle ? swizzle : CHUNK_BYTES);
  uint32_t byte = chunk * CHUNK_BYTES;
  if (!swizzle && descriptor->transposed)
    offset += line / 8 * descriptor->leading + chunk * descriptor->stride;
  else if (!swizzle)
    offset += line / 8 * descriptor->stride + chunk * descriptor->leading;
  else
    offset += line / 8 * descriptor->stride + (byte & (swizzle - 1)) +
              (byte >> __builtin_ctz(swizzle)) * descriptor->leading;
  return swizzle_offset(offset, swizzle);
}

static void read_line(SharedAccess *access, const Descriptor *descriptor, uint32_t line, uint32_t first_chunk,
                      uint32_t chunk_count, uint8_t *bytes) {
  Warp *warp = access->warp;
  for (uint32_t i = 0; i < chunk_count; i++) {
    uint32_t offset = chunk_offset(descriptor, line, first_chunk + i);
    if (offset < SHARED_START || offset + CHUNK_BYTES > warp->cluster->shared_end)
      machine_shared(warp, LANE_ANY, SPACE_SHARED, offset, CHUNK_BYTES);
    if (warp->cluster->options.checks)
      race_read(access, warp->block, offset, CHUNK_BYTES);
    memcpy(bytes + (size_t)i * CHUNK_BYTES, warp->block->shared + offset, CHUNK_BYTES);
  }
}

// Reads `count` rows of the left factor or columns of the right, from `first` on. Element k of number i goes
// to `values[i * across + k * along]`.
static void read_factor(SharedAccess *access, const Descriptor *descriptor, PtxType type, int first,
                        int count, float *values, int across, int along) {
  int depth = 8 * DEPTH_BYTES / ptx_bits(type);
  int lines = descriptor->transposed ? depth : count;
  int length = descriptor->transposed ? count : depth;
  int line_step = descriptor->transposed ? along : across;
  int element_step = descriptor->transposed ? across : along;
  for (int line = 0; line < lines; line++) {
    uint8_t bytes[MOST_COLUMNS * sizeof(uint16_t)];
    float widened[MOST_COLUMNS];
    float *to = values + (ptrdiff_t)line * line_step;
    if (descriptor->transposed)
      read_line(access, descriptor, (uint32_t)line, (uint32_t)first / 8, (uint32_t)count / 8, bytes);
    else
      read_line(access, descriptor, (uint32_t)(first + line), 0, DEPTH_BYTES / CHUNK_BYTES, bytes);
    matrix_widen(type, bytes, length, element_step == 1 ? to : widened);
    for (int i = 0; element_step != 1 && i < length; i++)
      to[(ptrdiff_t)i * element_step] = widened[i];
  }
}

// Each warp reads all of the right factor, so only what all four know counts.
static const Clock *common_clock(Warp *group) {
  Cluster *cluster = group->cluster;
  Clock *common = memcpy(cluster->scratch_clock, group->clock, (size_t)cluster->agent_count * sizeof(Clock));
  for (int i = 1; i < GROUP_WARPS; i++) {
    for (int agent = 0; agent < cluster->agent_count; agent++) {
      Clock other = group[i].clock[agent];
      common[agent].over = other.over < common[agent].over ? other.over : common[agent].over;
      common[agent].fenced = other.fenced < common[agent].fenced ? other.fenced : common[agent].fenced;
    }
  }
  return common;
}

static InFlight *in_flight(const Warp *warp, Operand operand) {
  return &warp->in_flight[operand / WARP_LANES];
}

static _Noreturn void report_in_flight(Warp *warp, const InFlight *use) {
  machine_fault(warp, LANE_ANY, &warp->cluster->module->code.items[use->instruction],
                use->only_read ? "a register is overwritten before the wait for the wgmma that reads it"
                               : "a wgmma's result is used before its wait");
}

// A plain move is no use: ptxas gives both registers one place.
void wgmma_check_registers(Warp *warp, const Instruction *instruction) {
  if ((instruction->flags & FLAG_MATRIX) || !warp->cluster->options.checks)
    return;
  if (instruction->flags & FLAG_MOVE) {
    *in_flight(warp, instruction->operands[0]) = *in_flight(warp, instruction->operands[1]);
    return;
  }
  for (int i = instruction->operand_count - 1; i >= 0; i--) {
    InFlight *use = in_flight(warp, instruction->operands[i]);
    if (use->operation <= warp->wgmmas_over)
      continue;
    if (use->only_read == (i < instruction->written_count))
      report_in_flight(warp, use);
    if (i < instruction->written_count)
      use->operation = 0;
  }
}

static void claim_registers(Warp *warp, const Instruction *instruction) {
  int count = instruction->written_count + (instruction->operation & LEFT_IN_REGISTERS ? 4 : 0);
  for (int i = count - 1; i >= 0; i--) {
    InFlight *use = in_flight(warp, instruction->operands[i]);
    bool only_read = i >= instruction->written_count;
    if (only_read && !use->only_read && use->operation > warp->wgmmas_over && warp->cluster->options.checks)
      report_in_flight(warp, use);
    *use = (InFlight){warp->wgmmas.started, (int32_t)(instruction - warp->cluster->module->code.items),
                      only_read};
  }
}

static void multiply_rows(Warp *warp, const Instruction *instruction, const Descriptor *left_descriptor,
                          const float *right, bool accumulates) {
  const Operand *operands = instruction->operands;
  int depth = 8 * DEPTH_BYTES / ptx_bits(instruction->source_type);
  float left[WARP_ROWS][DEPTH_BYTES];
  if (instruction->operation & LEFT_IN_REGISTERS) {
    matrix_left_from_registers(warp, operands + instruction->written_count, 4, instruction->source_type,
                               left);
  } else {
    SharedAccess access = race_access_by(warp, instruction, warp->wgmmas.agent, warp->wgmmas.started);
    read_factor(&access, left_descriptor, instruction->source_type, warp->number % GROUP_WARPS * WARP_ROWS,
                WARP_ROWS, left[0], DEPTH_BYTES, 1);
  }
  for (int i = 0; (instruction->operation & NEGATED) && i < WARP_ROWS * depth; i++)
    left[i / depth][i % depth] *= -1;
  int per_tile = instruction->type == PTX_F16 ? 2 : 4;
  for (int column = 0; column < instruction->count; column += TILE_COLUMNS, operands += per_tile) {
    if (instruction->type == PTX_F32 && depth == DEPTH_BYTES) {
      matrix_accumulate_short(warp, instruction, left, right + column, instruction->count, operands,
                              accumulates);
      continue;
    }
    ProductTile product;
    matrix_multiply(left, right + column, instruction->count, depth, &product);
    matrix_accumulate(warp, instruction, &product, operands, accumulates ? operands : NULL);
  }
}

static void multiply(Warp *warp, Warp *group, const Instruction *instruction) {
  const Operand *last = instruction->operands + instruction->operand_count - 1;
  Mask accumulates = read_predicate(group, *last);
  for (int i = 0; i < GROUP_WARPS; i++) {
    if (read_predicate(&group[i], *last) != (accumulates ? ALL_LANES : 0))
      machine_fault(warp, LANE_ANY, NULL, "the threads of a warpgroup give a wgmma different operands");
    group[i].wgmmas.started++;
    claim_registers(&group[i], instruction);
  }
  Descriptor left = {0};
  if (!(instruction->operation & LEFT_IN_REGISTERS))
    left = read_descriptor(warp, group, last[-2], instruction->operation & LEFT_TRANSPOSED);
  Descriptor right = read_descriptor(warp, group, last[-1], instruction->operation & RIGHT_TRANSPOSED);
  float values[DEPTH_BYTES * MOST_COLUMNS];
  SharedAccess access = race_access_by(warp, instruction, warp->wgmmas.agent, warp->wgmmas.started);
  access.clock = common_clock(group);
  read_factor(&access, &right, instruction->variant, 0, instruction->count, values, 1, instruction->count);
  for (int i = 0; i < GROUP_WARPS; i++)
    multiply_rows(&group[i], instruction, &left, values, accumulates);
}

static void run_multiply(Warp *warp, const Instruction *instruction, Mask mask) {
  int first = warp->number - warp->number % GROUP_WARPS;
  Warp *group = &warp->block->warps[first];
  if (mask != ALL_LANES || first + GROUP_WARPS > warp->cluster->warps_per_block)
    machine_fault(warp, LANE_ANY, NULL, "a wgmma needs all 128 threads of a warpgroup");
  if (!warp->wgmma_fenced && warp->cluster->options.checks)
    machine_fault(warp, LANE_ANY, NULL, "no wgmma.fence comes before this wgmma");
  warp->cluster->progress += !warp->arrived;
  warp->arrived = true;
  bool all_came = true;
  for (int i = 0; i < GROUP_WARPS; i++)
    all_came &= group[i].arrived && !group[i].released && group[i].current == instruction;
  if (all_came) {
    multiply(warp, group, instruction);
    for (int i = 0; i < GROUP_WARPS; i++)
      group[i].released = true;
  }
  if (warp->released)
    warp->arrived = warp->released = false;
  else
    warp->pause = WARP_RETRIES;
}

static void run_fence(Warp *warp, const Instruction *instruction, Mask mask) {
  (void)instruction;
  machine_check_whole_warp(warp, mask);
  warp->wgmma_fenced = true;
}

static void run_commit(Warp *warp, const Instruction *instruction, Mask mask) {
  (void)instruction;
  machine_check_whole_warp(warp, mask);
  queue_commit(&warp->wgmmas, 1);
}

static void run_wait(Warp *warp, const Instruction *instruction, Mask mask) {
  machine_check_whole_warp(warp, mask);
  uint32_t over = queue_wait(warp, &warp->wgmmas, 1, instruction->count);
  warp->wgmmas_over = over > warp->wgmmas_over ? over : warp->wgmmas_over;
}

// Takes `m64nNkK`, the only modifier left by now.
static void take_shape(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  long columns = 0;
  long depth = 0;
  if (parser->modifier_count == 1 && strncmp(parser->modifiers[0].start, "m64n", 4) == 0) {
    char *end = NULL;
    columns = strtol(parser->modifiers[0].start + 4, &end, 10);
    depth = *end == 'k' ? strtol(end + 1, NULL, 10) : 0;
    parser->modifier_count = 0;
  }
  int step = instruction->type == PTX_S32 && columns > 32 ? 16 : 8;
  if (columns < 8 || columns > MOST_COLUMNS || columns % step ||
      depth != 8 * DEPTH_BYTES / ptx_bits(instruction->source_type))
    ptx_refuse(parser, "unknown instruction: wgmma has no such shape for these types");
  instruction->count = (uint16_t)columns;
}

static bool next_choice(PtxParser *parser, int64_t off, int64_t on) {
  int64_t value = ptx_next_integer(parser);
  if (value != off && value != on)
    ptx_refuse(parser, "operand %d must be %d or %d", parser->next_term, (int)off, (int)on);
  return value == on;
}

static void decode_multiply(PtxParser *parser) {
  Instruction *instruction = &parser->instruction;
  decode_factor_types(parser);
  take_shape(parser);
  ptx_writes_vector(parser, PTX_B32, instruction->count / (instruction->type == PTX_F16 ? 4 : 2), false);
  bool in_registers = ptx_peek(parser) && ptx_peek(parser)->kind == TERM_LIST;
  instruction->operation = in_registers ? LEFT_IN_REGISTERS : 0;
  ptx_reads_vector(parser, in_registers ? PTX_B32 : PTX_B64, in_registers ? 4 : 1, false);
  ptx_reads(parser, PTX_B64);
  ptx_reads(parser, PTX_PRED);
  for (int i = 0; i < 2 && instruction->type != PTX_S32; i++)
    instruction->operation ^= next_choice(parser, 1, -1) ? NEGATED : 0;
  if (ptx_bits(instruction->source_type) == 16) {
    instruction->operation |= !in_registers && next_choice(parser, 0, 1) ? LEFT_TRANSPOSED : 0;
    instruction->operation |= next_choice(parser, 0, 1) ? RIGHT_TRANSPOSED : 0;
  }
  instruction->flags |= FLAG_MATRIX;
}

void decode_wgmma(PtxParser *parser) {
  static Handler *const handlers[] = {run_multiply, run_fence, run_commit, run_wait};
  if (!parser->module->target_is_exact)
    ptx_refuse(parser, "this needs sm_90a, but the target is sm_%d", parser->module->target);
  Handler *run = handlers[ptx_require_one(parser, "mma_async fence commit_group wait_group")];
  ptx_require(parser, "sync");
  ptx_require(parser, "aligned");
  if (run == run_multiply)
    decode_multiply(parser);
  if (run == run_wait)
    decode_group_count(parser);
  parser->instruction.flow = FLOW_COLLECTIVE;
  parser->instruction.run = run;
}
