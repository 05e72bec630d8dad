#include "codegen/generator.h"

// Leaves out the constant part of the subscript, so that registers share the rest.
static void add_axis(Frame *frame, Expr *subscript, Expr *stride, Access *accesses) {
  Generator *generator = frame->generator;
  const Scalar *subscripts = evaluate(frame, subscript);
  Scalar step = scalar_resized(generator, *evaluate(frame, stride), true);
  for (int r = 0; r < frame->count; r++) {
    Scalar base = scalar_resized(generator, subscripts[r], true);
    base.offset = 0;
    accesses[r].address = scalar_add(generator, accesses[r].address, scalar_multiply(generator, base, step));
  }
}

// One instruction that LLVM cannot take apart: it would lift each product out of the loop, into two
// registers.
static Scalar stepped(Generator *generator, Scalar address, Scalar step, int64_t count) {
  if (!step.base || step.wide || step.offset || count == 0 || count != (int32_t)count)
    return scalar_add(generator, address,
                      scalar_scaled(generator, scalar_resized(generator, step, true), count));
  LLVMValueRef operands[] = {step.base, word_constant(generator, count), address.base};
  void **known = remembered(generator, OP_ADD, operands[0], operands[1], operands[2]);
  if (!*known)
    *known = emit_assembly(generator->emitter, "mad.wide.s32 $0, $1, $2, $3;", "=l,r,n,l",
                           generator->emitter->i64, operands, 3, false);
  return (Scalar){*known, address.offset, smaller(address.multiple, step.multiple), 0, true};
}

static void add_constant_steps(Frame *frame, Expr *subscript, Expr *stride, Access *accesses) {
  Generator *generator = frame->generator;
  const Scalar *subscripts = evaluate(frame, subscript);
  for (int r = 0; r < frame->count; r++)
    accesses[r].address = stepped(generator, accesses[r].address, *evaluate(frame, stride),
                                  scalar_resized(generator, subscripts[r], true).offset);
}

// A guard joins the predicate, so that registers still share the base of their addresses.
static Expr *without_guards(Context *context, Expr *read, Expr **condition) {
  Exprs subscripts = {0};
  EACH (subscript, expr_operands(read)) {
    Expr *guard = subscript_guard(*subscript);
    if (guard)
      *condition = *condition ? expr_and(context, *condition, guard) : guard;
    PUSH(context, subscripts, unguarded_subscript(*subscript));
  }
  return expr_read(context, read->tensor, subscripts.items);
}

Access *global_accesses(Frame *frame, Expr *read, Expr *condition) {
  Generator *generator = frame->generator;
  Context *context = generator->context;
  read = without_guards(context, read, &condition);
  Memory *memory = generator->kernel->memory;
  Tensor *tensor = read->tensor;
  const Placement *placement = placement_of(memory, tensor);
  Scalar start =
      scalar_of(generator, argument_for(generator, tensor, (Argument){ARGUMENT_POINTER, .tensor = tensor}));
  start.multiple = larger(placement->alignment, type_whole_bytes(tensor->type));
  start = scalar_scaled(generator, start, type_per_byte(tensor->type));
  Expr *in_range = simplify(context, memory->facts, read_in_range(context, tensor, read->operands));
  const Scalar *predicates = evaluate(frame, condition ? expr_and(context, condition, in_range) : in_range);
  Access *accesses = NEW_ARRAY(context, Access, frame->count);
  for (int r = 0; r < frame->count; r++)
    accesses[r] = (Access){start, predicates[r].base};
  Expr *strides[MAX_RANK];
  for (int axis = 0; axis < read->count; axis++)
    strides[axis] = expr_multiply(context, placement->strides.items[axis],
                                  expr_integer(context, type_whole_bytes(tensor->type)));
  for (int varies = 0; varies < 2; varies++)
    for (int axis = 0; axis < read->count; axis++)
      if (expr_uses_any(read->operands[axis], generator->kernel->axes) == varies)
        add_axis(frame, read->operands[axis], strides[axis], accesses);
  for (int axis = 0; axis < read->count; axis++)
    add_constant_steps(frame, read->operands[axis], strides[axis], accesses);
  return accesses;
}

Scalar stage_address(Generator *generator, const Tile *tile) {
  Scalar address = scalar_add(generator, generator->shared, scalar_constant(tile->offset));
  if (!tile->ring || tile->ring->stages == 1)
    return address;
  LLVMValueRef variable = generator->rings[tile->ring->number].current;
  void **stage = remembered(generator, OP_READ, variable, NULL, NULL);
  if (!*stage)
    *stage = variable_value(generator, variable);
  return scalar_add(generator, address,
                    scalar_scaled(generator, scalar_of(generator, *stage), tile_stage_bytes(tile)));
}

Scalar shared_offset(Generator *generator, const SharedLayout *layout, Type type, Exprs axes,
                     const Scalar *point) {
  Scalar offset = scalar_constant(0);
  int64_t stride = type_whole_bytes(type);
  EACH (run, layout->runs) {
    int below = 1;
    for (const Run *inner = layout->runs.items; inner < run; inner++)
      below *= inner->axis == run->axis ? inner->size : 1;
    Scalar digit = scalar_digit(generator, point[exprs_find(axes, run->axis)], below, run->size);
    offset = scalar_add(generator, offset, scalar_scaled(generator, digit, stride));
    stride *= run->size;
  }
  return offset;
}

// The part of the constant that is within a chunk, or a multiple of the pattern's period, stays a constant.
Scalar swizzled(Generator *generator, const SharedLayout *layout, Type type, Scalar offset) {
  if (!layout->swizzle_bytes)
    return offset;
  int extra = type_per_byte(type) - 1, chunks = layout->swizzle_bytes / VECTOR_BYTES;
  int64_t multiple = smaller(offset.multiple, VECTOR_BYTES << extra),
          period = (int64_t)chunks << (layout->swizzle_shift + extra);
  int64_t kept = offset.offset - floor_modulo(offset.offset, period) + floor_modulo(offset.offset, multiple);
  offset.offset -= kept;
  LLVMValueRef plain = scalar_value(generator, offset);
  LLVMValueRef row =
      numbered_binary(generator, LLVMLShr, plain, word_constant(generator, layout->swizzle_shift - 4));
  LLVMValueRef flip = numbered_binary(generator, LLVMAnd, row,
                                      word_constant(generator, (int64_t)(chunks - 1) << (4 + extra)));
  Scalar result = scalar_of(generator, numbered_binary(generator, LLVMXor, plain, flip));
  result.multiple = result.base ? multiple : result.multiple;
  return scalar_add(generator, result, scalar_constant(kept));
}

// A looked up coordinate lies within its axis, but its base alone need not, and digits are found from that.
static Scalar coordinate_along(Generator *generator, Scalar subscript, const Expr *axis) {
  Scalar coordinate = scalar_resized(generator, subscript, false);
  bool is_power = (axis_size(axis) & (axis_size(axis) - 1)) == 0;
  return is_power ? coordinate : scalar_of(generator, scalar_value(generator, coordinate));
}

// Whether the subscript, as it is, counts the elements before the one that is read. Registers then share the
// base of their addresses, wherever that lies.
static bool is_plain_lookup(Generator *generator, const Expr *read) {
  const Tile *tile = tile_read_by(read);
  return tile->shared->runs.count == 1 && !tile->shared->swizzle_bytes && read->count == 1 &&
         read != tile->read &&
         proves(generator->context, generator->kernel->memory->facts,
                inside_axis(generator->context, read->operands[0], tile->axes.items[0]->symbol->extent));
}

Access *shared_accesses(Frame *frame, const Expr *read) {
  Generator *generator = frame->generator;
  const Tile *tile = tile_read_by(read);
  Type type = tile->tensor.type;
  Access *accesses = NEW_ARRAY(generator->context, Access, frame->count);
  Scalar *point = NEW_ARRAY(generator->context, Scalar, tile->axes.count + 1);
  Scalar start = scalar_scaled(generator, stage_address(generator, tile), type_per_byte(type));
  bool is_plain = is_plain_lookup(generator, read);
  for (int r = 0; r < frame->count; r++) {
    for (int i = 0; i < tile->axes.count; i++) {
      point[i] = evaluate(frame, read->operands[i])[r];
      if (!expr_is_index(read->operands[i]) || !CONTAINS(generator->kernel->axes, read->operands[i]))
        point[i] = coordinate_along(generator, point[i], tile->axes.items[i]);
    }
    Scalar offset = is_plain ? scalar_scaled(generator, point[0], type_whole_bytes(type))
                             : swizzled(generator, tile->shared, type,
                                        shared_offset(generator, tile->shared, type, tile->axes, point));
    accesses[r] = (Access){scalar_add(generator, start, offset), LLVMConstAllOnes(generator->emitter->i1)};
  }
  return accesses;
}

LLVMValueRef is_first_holder(Generator *generator, const Layout *layout) {
  LLVMValueRef is_first = LLVMConstAllOnes(generator->emitter->i1);
  for (Holder holder = HOLDER_LANE; holder <= HOLDER_WARP; holder++) {
    Scalar number = holder == HOLDER_LANE ? generator->lane : generator->warp, copy = number;
    int ways = 1;
    EACH (digit, layout->digits)
      if (digit->holder == holder) {
        ways *= digit->size;
        copy = scalar_add(generator, copy,
                          scalar_scaled(generator, scalar_digit(generator, number, digit->step, digit->size),
                                        -digit->step));
      }
    if (ways < (holder == HOLDER_LANE ? WARP_SIZE : generator->warps * generator->blocks))
      is_first =
          numbered_binary(generator, LLVMAnd, is_first,
                          scalar_is_negative(generator, scalar_add(generator, copy, scalar_constant(-1))));
  }
  return is_first;
}
