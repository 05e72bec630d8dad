// Dots on each unit. Rows, columns and batch are each one number over their axes, as DotShape lists them.
#include "codegen/promote.h"

typedef struct {
  Generator *generator;
  const Statement *s;
  const Tile *operands[2];
  int bits;
  int step;                       // of the sum, for one instruction
  int batches, repeats, steps;    // of this warp
  int columns;                    // of this warp
  Scalar first[2];                // this warp's first row and column
  LLVMValueRef *sums, *fragments; // the accumulator; the rows operand if it is in registers
  int count, fragment_count;
} Dot;

static void split_number(Generator *generator, Exprs axes, Scalar number, const Tile *tile, Scalar *point) {
  int below = 1;
  EACH (axis, axes) {
    point[exprs_find(tile->axes, *axis)] = scalar_digit(generator, number, below, axis_size(*axis));
    below *= axis_size(*axis);
  }
}

// The unswizzled offset of an operand's point, whose row or column counts from this warp's first.
static Scalar operand_offset(const Dot *dot, int side, int batch, Scalar own, Scalar depth) {
  Generator *generator = dot->generator;
  const Tile *tile = dot->operands[side];
  Scalar *point = NEW_ARRAY(generator->context, Scalar, tile->axes.count);
  split_number(generator, side ? dot->s->dot.shape.columns : dot->s->dot.shape.rows,
               scalar_add(generator, dot->first[side], own), tile, point);
  split_number(generator, dot->s->dot.shape.batch, scalar_constant(batch), tile, point);
  point[exprs_find(tile->axes, dot->s->dot.depth)] = depth;
  return shared_offset(generator, tile->shared, tile->tensor.type, tile->axes, point);
}

static bool lies_crosswise(const Dot *dot, int side) {
  return dot->operands[side]->shared && dot->operands[side]->shared->runs.items[0].axis != dot->s->dot.depth;
}

static const char *operand_type(Type type) {
  return type_info(type)->dot;
}

static const char *sum_type(const Dot *dot) {
  return dot->s->dot.operands[0]->kind == KIND_FLOAT ? "f32" : "s32";
}

static LLVMTypeRef sum_register(const Dot *dot) {
  return register_type(dot->generator, dot->s->dot.operands[0]->kind == KIND_FLOAT ? TYPE_F32 : TYPE_I32);
}

static Dot tensor_dot(Generator *generator, const Statement *s) {
  int group = s->dot.shape.unit == UNIT_WGMMA ? GROUP_WARPS : 1,
      rows = axes_size(s->dot.shape.rows) / s->dot.shape.row_ways;
  Dot dot = {generator,
             s,
             {tile_read_by(s->dot.operands[0]), tile_read_by(s->dot.operands[1])},
             .batches = axes_size(s->dot.shape.batch),
             .repeats = rows / (16 * group),
             .columns = axes_size(s->dot.shape.columns) / s->dot.shape.column_ways};
  dot.bits = type_bits(dot.operands[0]->tensor.type);
  dot.step = 256 / dot.bits;
  dot.steps = axis_size(s->dot.depth) / dot.step;
  dot.first[0] =
      scalar_scaled(generator, scalar_digit(generator, generator->warp, group, s->dot.shape.row_ways), rows);
  dot.first[1] = scalar_scaled(
      generator,
      scalar_digit(generator, generator->warp, group * s->dot.shape.row_ways, s->dot.shape.column_ways),
      dot.columns);
  dot.count = layout_registers(s->layout);
  dot.sums = s->dot.accumulates && !s->dot.shape.run ? tile_values(generator, s->target, &dot.count)
                                                     : NEW_ARRAY(generator->context, LLVMValueRef, dot.count);
  if (dot.operands[0]->layout)
    dot.fragments = tile_values(generator, dot.operands[0], &dot.fragment_count);
  return dot;
}

// See "Matrix Descriptor Format" in the PTX ISA. Each field counts 16 bytes.
static LLVMValueRef descriptor(const Dot *dot, int side, int batch, int row, int step) {
  Generator *generator = dot->generator;
  const Tile *tile = dot->operands[side];
  uint64_t width = (uint64_t)tile->shared->swizzle_bytes, mode = width == 128 ? 1 : width == 64 ? 2 : 3;
  uint64_t leading = lies_crosswise(dot, side) ? width * (uint64_t)axis_size(dot->s->dot.depth) : 16;
  Scalar address = scalar_add(
      generator, stage_address(generator, tile),
      operand_offset(dot, side, batch, scalar_constant(row), scalar_constant((int64_t)step * dot->step)));
  LLVMValueRef start = numbered_binary(generator, LLVMAnd, address.base, word_constant(generator, 0x3FFFF));
  start = numbered_binary(generator, LLVMLShr, start, word_constant(generator, 4));
  start = numbered_binary(generator, LLVMAdd, start,
                          word_constant(generator, (int64_t)(leading / 16 << 16) + address.offset / 16));
  LLVMValueRef high = LLVMConstInt(generator->emitter->i64, mode << 62 | (8 * width / 16) << 32, false);
  return numbered_binary(generator, LLVMOr,
                         LLVMBuildZExt(generator->builder, start, generator->emitter->i64, ""), high);
}

// The wgmmas that are committed together: some steps of the sum, for some of the accumulator's registers.
typedef struct {
  int first_step, end_step;
  int first, count; // registers
  bool accumulates; // in its first step
} CommitGroup;

// Into the accumulator's registers from `first` on.
static void issue_wgmma(const Dot *dot, int first, int columns, int step, bool keeps) {
  Generator *generator = dot->generator;
  int count = columns / 2, block = first / (dot->columns / 2), used = dot->fragments ? 4 : 1;
  int batch = block / dot->repeats, repeat = block % dot->repeats;
  LLVMValueRef operands[6];
  for (int i = 0; i < used; i++)
    operands[i] = dot->fragments ? dot->fragments[4 * (block * dot->steps + step) + i]
                                 : descriptor(dot, 0, batch, 64 * repeat, step);
  operands[used] = descriptor(dot, 1, batch, 2 * first % dot->columns, step);
  operands[used + 1] = LLVMConstInt(generator->emitter->i1, keeps, false);
  Text text = {.context = generator->context};
  text_print(&text, "wgmma.mma_async.sync.aligned.m64n%dk%d.%s.%s.%s %s, ", columns, dot->step, sum_type(dot),
             operand_type(dot->operands[0]->tensor.type), operand_type(dot->operands[1]->tensor.type),
             operand_list(generator, 0, count));
  if (dot->fragments)
    text_print(&text, "%s", operand_list(generator, count, 4));
  else
    text_print(&text, "$%d", count);
  text_print(&text, ", $%d, $%d%s", count + used, count + used + 1,
             dot->s->dot.operands[0]->kind == KIND_FLOAT ? ", 1, 1" : "");
  for (int side = dot->fragments != NULL; side < 2 && dot->bits == 16; side++)
    text_print(&text, ", %d", lies_crosswise(dot, side));
  text_print(&text, ";");
  if (dot->bits == 8 && dot->s->dot.operands[0]->kind != KIND_FLOAT &&
      dot->operands[0]->tensor.type != dot->operands[1]->tensor.type)
    generator->emitter->ptx_version = (int)larger(generator->emitter->ptx_version, 84);
  inline_ptx(generator, text_string(&text), sum_register(dot), dot->sums + first, count, keeps, operands,
             used + 2, true);
}

// Registers pass through the fence, so that LLVM cannot move their writes past it.
static void issue_group(const Dot *dot, CommitGroup group) {
  Generator *generator = dot->generator;
  int columns = (int)common_divisor(dot->columns, 2 * group.count);
  inline_ptx(generator, "wgmma.fence.sync.aligned;", NULL, dot->sums + group.first,
             group.accumulates ? group.count : 0, true, NULL, 0, true);
  for (int step = group.first_step; step < group.end_step; step++)
    for (int first = group.first; first < group.first + group.count; first += columns / 2)
      issue_wgmma(dot, first, columns, step, group.accumulates || step > group.first_step);
  effect(generator, "wgmma.commit_group.sync.aligned;", NULL, 0);
}

static void wait_for_groups(Generator *generator, int left) {
  effect(generator, format_string(generator->context, "wgmma.wait_group.sync.aligned %d;", left), NULL, 0);
}

// Call after the wait. The registers pass through a statement with effects, so that no use moves before it.
static void land(Generator *generator, const PartialSums *sums) {
  inline_ptx(generator, "", NULL, sums->values, sums->count, true, NULL, 0, true);
  promote(generator, sums);
}

// Each slice of each run is awaited and promoted here, but for the last, which is left to the dot's wait.
static void issue_in_runs(const Dot *dot) {
  Generator *generator = dot->generator;
  const Statement *s = dot->s;
  PartialSums *sums = NEW(generator->context, PartialSums);
  *sums = partial_sums_of(generator, s);
  sums->count /= dot_slices(&s->dot.shape, axes_size(s->dot.shape.rows) * dot->batches,
                            axes_size(s->dot.shape.columns), s->target->tensor.type);
  for (int step = 0, run = s->dot.shape.run / dot->step; step < dot->steps; step += run)
    for (int first = 0; first < dot->count; first += sums->count) {
      if (step || first) {
        wait_for_groups(generator, 0);
        land(generator, sums);
      }
      issue_group(dot, (CommitGroup){step, (int)smaller(step + run, dot->steps), first, sums->count, false});
      sums->values = dot->sums + first;
      sums->first = first;
      sums->accumulates = s->dot.accumulates || step > 0;
      sums->decays = step ? NULL : sums->decays;
    }
  table_set(generator->context, &generator->partial_sums, s->target, sums);
}

// Whether this group of warps holds rows that are used; NULL if all do, or if it cannot be spared.
static LLVMValueRef holds_used_rows(const Dot *dot) {
  Generator *generator = dot->generator;
  const DotStatement *s = &dot->s->dot;
  if (!s->used_rows || !s->accumulates || dot->fragments || s->shape.rows.count != 1 ||
      s->shape.row_ways == 1)
    return NULL;
  Scalar own = holder_coordinate(generator, dot->s->target->layout, HOLDER_WARP, s->shape.rows.items[0]);
  Scalar first = scalar_scaled(generator, scalar_divide(generator, own, 64), 64);
  Scalar used = scalar_resized(generator, evaluate_uniform(generator, s->used_rows), false);
  return scalar_is_negative(generator, scalar_add(generator, first, scalar_scaled(generator, used, -1)));
}

static void generate_wgmma(const Dot *dot) {
  Generator *generator = dot->generator;
  if (dot->fragments)
    inline_ptx(generator, "", NULL, dot->fragments, dot->fragment_count, true, NULL, 0, true);
  if (dot->s->dot.shape.run) {
    issue_in_runs(dot);
    return;
  }
  LLVMValueRef is_needed = holds_used_rows(dot);
  LLVMBasicBlockRef after = is_needed ? begin_if(generator, is_needed) : NULL;
  issue_group(dot, (CommitGroup){0, dot->steps, 0, dot->count, dot->s->dot.accumulates});
  set_tile(generator, dot->s->target, dot->sums);
  if (after)
    end_if(generator, after);
}

void generate_wait(Generator *generator, const Statement *s) {
  wait_for_groups(generator, s->wait.in_flight);
  EACH (tile, s->wait.completed) {
    PartialSums whole = {.target = *tile}, *partial = table_get(&generator->partial_sums, *tile);
    if (!partial)
      whole.values = tile_values(generator, *tile, &whole.count);
    land(generator, partial ? partial : &whole);
    table_set(generator->context, &generator->partial_sums, *tile, NULL);
  }
}

// Loads `count` 8 by 8 matrices. For rows they come as (low rows, high rows) of each half of the step; for
// columns as the two halves of each 8 columns.
static void load_matrices(const Dot *dot, int side, int batch, int first, int step, int count,
                          LLVMValueRef *words) {
  Generator *generator = dot->generator;
  const Tile *tile = dot->operands[side];
  Scalar line = scalar_digit(generator, generator->lane, 1, 8);
  Scalar own =
      scalar_scaled(generator, scalar_digit(generator, generator->lane, side ? 16 : 8, count / 2), 8);
  Scalar depth =
      scalar_scaled(generator, scalar_digit(generator, generator->lane, side ? 8 : 16, 2), dot->step / 2);
  Scalar *along = lies_crosswise(dot, side) ? &depth : &own;
  *along = scalar_add(generator, *along, line);
  Scalar offset = operand_offset(dot, side, batch, scalar_add(generator, own, scalar_constant(first)),
                                 scalar_add(generator, depth, scalar_constant((int64_t)step * dot->step)));
  Scalar address = scalar_add(generator, stage_address(generator, tile),
                              swizzled(generator, tile->shared, tile->tensor.type, offset));
  inline_ptx(generator,
             format_string(generator->context, "ldmatrix.sync.aligned.m8n8.x%d%s.shared.b16 %s, [$%d+%d];",
                           count, lies_crosswise(dot, side) ? ".trans" : "",
                           operand_list(generator, 0, count), count, (int)address.offset),
             generator->emitter->i32, words, count, false, &address.base, 1, true);
}

static void issue_mma(const Dot *dot, const LLVMValueRef *rows, const LLVMValueRef *columns,
                      LLVMValueRef *sums) {
  Generator *generator = dot->generator;
  LLVMTypeRef type = sum_register(dot);
  LLVMValueRef operands[10] = {rows[0], rows[1], rows[2], rows[3], columns[0], columns[1]};
  for (int i = 0; i < 4; i++)
    operands[6 + i] = sums[i] ? sums[i] : LLVMConstNull(type);
  inline_ptx(generator,
             format_string(generator->context,
                           "mma.sync.aligned.m16n8k%d.row.col.%s.%s.%s.%s {$0, $1, $2, $3}, {$4, $5, $6, "
                           "$7}, {$8, $9}, {$10, $11, $12, $13};",
                           dot->step, sum_type(dot), operand_type(dot->operands[0]->tensor.type),
                           operand_type(dot->operands[1]->tensor.type), sum_type(dot)),
             type, sums, 4, false, operands, 10, true);
}

static void mma_step(const Dot *dot, int batch, int step) {
  LLVMValueRef *rows = NEW_ARRAY(dot->generator->context, LLVMValueRef, 4 * dot->repeats), columns[4];
  for (int repeat = 0; repeat < dot->repeats; repeat++) {
    for (int i = 0; dot->fragments && i < 4; i++)
      rows[4 * repeat + i] = dot->fragments[4 * ((batch * dot->repeats + repeat) * dot->steps + step) + i];
    if (!dot->fragments)
      load_matrices(dot, 0, batch, 16 * repeat, step, 4, rows + (ptrdiff_t)4 * repeat);
  }
  int together = dot->columns % 16 ? 1 : 2;
  for (int eight = 0; eight < dot->columns / 8; eight++) {
    if (eight % together == 0)
      load_matrices(dot, 1, batch, 8 * eight, step, 2 * together, columns);
    for (int repeat = 0; repeat < dot->repeats; repeat++)
      issue_mma(dot, rows + (ptrdiff_t)4 * repeat, columns + (ptrdiff_t)2 * (eight % together),
                dot->sums + (ptrdiff_t)(batch * dot->repeats + repeat) * dot->columns / 2 +
                    (ptrdiff_t)4 * eight);
  }
}

// Adds `run` steps of the sum, from `first`, which each thread reads as one vector where they lie together.
static void multiply_run(Generator *generator, const Statement *s, Scalar first, int run,
                         LLVMValueRef *sums) {
  Context *context = generator->context;
  Type type = s->target->tensor.type;
  Layout *shares[2];
  LLVMValueRef *values[2];
  for (int side = 0; side < 2; side++) {
    Expr *operand = s->dot.operands[side];
    shares[side] = layout_project(context, s->layout, tile_read_by(operand)->axes);
    Layout *layout = layout_project(context, s->layout, tile_read_by(operand)->axes);
    PUSH(context, layout->digits, (Digit){HOLDER_REGISTER, layout_registers(layout), run, s->dot.depth, 1});
    Frame frame = frame_for(generator, layout);
    table_set(context, &frame.shifts, s->dot.depth, &first);
    values[side] = evaluate_as(&frame, operand, type);
  }
  for (int k = 0; k < run; k++)
    for (int r = 0; r < layout_registers(s->layout); r++)
      sums[r] = multiply_add(
          generator, type_kind(type),
          values[0][k * layout_registers(shares[0]) + layout_matching_register(s->layout, r, shares[0])],
          values[1][k * layout_registers(shares[1]) + layout_matching_register(s->layout, r, shares[1])],
          sums[r]);
}

static void generate_fma(Generator *generator, const Statement *s) {
  enum { MOST_UNROLLED = 1024 };
  int depth = axis_size(s->dot.depth), count = layout_registers(s->layout),
      run = (int)smaller(depth & -depth, 4), unrolled = run;
  while (depth % (2 * unrolled) == 0 &&
         2 * unrolled * count <=
             (generator->kernel->memory->assumes_layout ? MOST_UNROLLED : MOST_UNROLLED / 8))
    unrolled *= 2;
  LLVMValueRef *sums = NEW_ARRAY(generator->context, LLVMValueRef, count);
  for (int r = 0; r < count; r++)
    sums[r] = LLVMConstNull(register_type(generator, s->target->tensor.type));
  if (!s->dot.accumulates)
    set_tile(generator, s->target, sums);
  Loop loop = begin_loop(generator, word_constant(generator, 0), word_constant(generator, depth / unrolled));
  Scalar first = scalar_scaled(
      generator, (Scalar){.base = loop.counter, .multiple = 1, .limit = depth / unrolled}, unrolled);
  sums = tile_values(generator, s->target, &count);
  for (int k = 0; k < unrolled; k += run)
    multiply_run(generator, s, scalar_add(generator, first, scalar_constant(k)), run, sums);
  set_tile(generator, s->target, sums);
  end_loop(generator, loop, NULL);
}

static void generate_mma(const Dot *dot) {
  for (int batch = 0; batch < dot->batches; batch++)
    for (int step = 0; step < dot->steps; step++)
      mma_step(dot, batch, step);
  PartialSums sums = partial_sums_of(dot->generator, dot->s);
  sums.values = dot->sums;
  sums.accumulates = dot->s->dot.accumulates && dot->s->dot.shape.run;
  promote(dot->generator, &sums);
}

static void generate_promoted_fma(Generator *generator, const Statement *s) {
  Statement alone = *s;
  alone.dot.accumulates = false;
  PartialSums sums = partial_sums_of(generator, s);
  LLVMValueRef *totals = tile_values(generator, s->target, &sums.count);
  generate_fma(generator, &alone);
  sums.values = tile_values(generator, s->target, &sums.count);
  set_tile(generator, s->target, totals);
  promote(generator, &sums);
}

void generate_dot(Generator *generator, const Statement *s) {
  if (s->dot.shape.unit == UNIT_FMA) {
    (s->dot.shape.run ? generate_promoted_fma : generate_fma)(generator, s);
    return;
  }
  Dot dot = tensor_dot(generator, s);
  (s->dot.shape.unit == UNIT_WGMMA ? generate_wgmma : generate_mma)(&dot);
}
