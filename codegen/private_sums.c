#include "codegen/private_sums.h"

static int count_copies(const Statement *s) {
  int copies = 1;
  while (2 * copies <=
         smaller(tile_bytes(s->scratch) / s->store.private_sums / private_sum_bytes(s), WARP_SIZE))
    copies *= 2;
  return copies;
}

static Type sum_type(const Statement *s) {
  return s->store.has_short_sums ? TYPE_I32 : s->store.destination->tensor->type;
}

static LLVMTypeRef llvm_type(const Emitter *emitter, Type type) {
  return type == TYPE_F32   ? emitter->f32
         : type == TYPE_F64 ? emitter->f64
         : type == TYPE_I32 ? emitter->i32
                            : emitter->i64;
}

static Scalar sum_address(Generator *generator, const Statement *s, Scalar element, Scalar copy) {
  Scalar first = scalar_scaled(generator, scalar_resized(generator, element, false), count_copies(s));
  Scalar number = scalar_add(generator, first, scalar_modulo(generator, copy, count_copies(s)));
  return scalar_add(generator, stage_address(generator, s->scratch),
                    scalar_scaled(generator, number, private_sum_bytes(s)));
}

// The threads of the block take the numbers below `count` round robin.
static Loop begin_shared_work(Generator *generator, int count) {
  forget_values(generator);
  return begin_loop(generator, scalar_value(generator, thread_number(generator)),
                    word_constant(generator, count));
}

static void end_shared_work(Generator *generator, Loop loop) {
  end_loop(generator, loop, word_constant(generator, (int64_t)generator->warps * WARP_SIZE));
}

static void clear_sums(Generator *generator, const Statement *s) {
  Loop loop = begin_shared_work(generator, tile_bytes(s->scratch) / 4);
  Scalar offset = scalar_scaled(generator, scalar_of(generator, loop.counter), 4);
  store_shared(generator, scalar_add(generator, stage_address(generator, s->scratch), offset),
               word_constant(generator, 0), NULL);
  end_shared_work(generator, loop);
  barrier_among_warps(generator);
}

void clear_private_sums(Generator *generator, Block statements) {
  EACH (s, statements)
    if (has_private_sums(*s))
      clear_sums(generator, *s);
}

static Expr *element_number(Context *context, const Statement *s) {
  const Expr *read = s->store.destination;
  Expr *number = expr_integer(context, 0);
  for (int axis = s->store.fixed_subscripts; axis < read->count; axis++)
    number = expr_add(context, expr_multiply(context, number, read->tensor->shape.items[axis]),
                      read->operands[axis]);
  return number;
}

static Expr *read_of_element(Context *context, const Statement *s, Expr *number) {
  const Expr *read = s->store.destination;
  Expr *subscripts[MAX_RANK];
  for (int axis = read->count - 1; axis >= 0; axis--) {
    Expr *extent = expr_binary(context, OP_MAX, read->tensor->shape.items[axis], expr_integer(context, 1));
    subscripts[axis] = axis < s->store.fixed_subscripts   ? read->operands[axis]
                       : axis > s->store.fixed_subscripts ? expr_binary(context, OP_MODULO, number, extent)
                                                          : number;
    number = expr_binary(context, OP_FLOOR_DIVIDE, number, extent);
  }
  return expr_read(context, read->tensor, subscripts);
}

static Expr *is_private(const Generator *generator, const Statement *s) {
  Context *context = generator->context;
  Expr *elements = expr_integer(context, 1), *count = expr_integer(context, s->store.private_sums);
  for (int axis = s->store.fixed_subscripts; axis < s->store.destination->count; axis++)
    elements = expr_multiply(context, elements, s->store.destination->tensor->shape.items[axis]);
  return proves(context, generator->kernel->memory->facts,
                expr_binary(context, OP_LESS_EQUAL, elements, count))
             ? expr_bool(context, true)
             : expr_less(context, element_number(context, s), count);
}

void add_privately(Frame *frame, const Statement *s, Transfer to, const LLVMValueRef *values) {
  Generator *generator = frame->generator;
  Context *context = generator->context;
  Expr *test = is_private(generator, s);
  const Scalar *elements = evaluate(frame, element_number(context, s)), *stays = evaluate(frame, test);
  LLVMValueRef never = LLVMConstNull(generator->emitter->i1),
               *terms = NEW_ARRAY(context, LLVMValueRef, to.count);
  Transfer own = {NEW_ARRAY(context, Access, to.count), to.count, sum_type(s), .is_shared = true,
                  .widest = private_sum_bytes(s)};
  for (int r = 0; r < to.count; r++) {
    LLVMValueRef counts = to.accesses[r].predicate;
    own.accesses[r] = (Access){sum_address(generator, s, elements[r], generator->lane),
                               numbered_select(generator, counts, stays[r].base, never)};
    to.accesses[r].predicate = numbered_binary(generator, LLVMXor, counts, own.accesses[r].predicate);
    terms[r] = s->store.has_short_sums
                   ? LLVMBuildTrunc(generator->builder, values[r], generator->emitter->i32, "")
                   : values[r];
  }
  add_elements(generator, own, terms);
  if (!expr_is_true(test))
    add_elements(generator, to, values);
}

// Each thread starts at another copy, and so in another bank.
static LLVMValueRef total_of_copies(Generator *generator, const Statement *s, Scalar element) {
  LLVMTypeRef type = llvm_type(generator->emitter, sum_type(s));
  LLVMValueRef total = LLVMConstNull(type);
  for (int k = 0; k < count_copies(s); k++) {
    Scalar copy = scalar_add(generator, generator->lane, scalar_constant(k));
    LLVMValueRef sum = load_shared(generator, sum_address(generator, s, element, copy), type);
    total = LLVMBuildBinOp(generator->builder, type_kind(sum_type(s)) == KIND_FLOAT ? LLVMFAdd : LLVMAdd,
                           total, sum, "");
  }
  return s->store.has_short_sums ? LLVMBuildSExt(generator->builder, total, generator->emitter->i64, "")
                                 : total;
}

static void flush_element(Generator *generator, const Statement *s, Scalar element) {
  Context *context = generator->context;
  Expr *number = expr_index(context, "element", expr_integer(context, s->store.private_sums));
  bind_index(generator, number, element);
  Frame frame = frame_for(generator, NULL);
  Transfer to = global_transfer(&frame, read_of_element(context, s, number), NULL);
  LLVMValueRef total = total_of_copies(generator, s, element), zero = LLVMConstNull(LLVMTypeOf(total));
  LLVMValueRef counts = type_kind(to.type) == KIND_FLOAT
                            ? LLVMBuildFCmp(generator->builder, LLVMRealUNE, total, zero, "")
                            : LLVMBuildICmp(generator->builder, LLVMIntNE, total, zero, "");
  to.accesses[0].predicate = numbered_binary(generator, LLVMAnd, to.accesses[0].predicate, counts);
  add_elements(generator, to, &total);
}

static void flush_sums(Generator *generator, const Statement *s) {
  barrier_among_warps(generator);
  Loop loop = begin_shared_work(generator, s->store.private_sums);
  flush_element(generator, s, scalar_of(generator, loop.counter));
  end_shared_work(generator, loop);
}

void flush_window(Generator *generator, const Statement *s) {
  if (!has_private_sums(s) || !s->store.fixed_subscripts)
    return;
  flush_sums(generator, s);
  if (!s->repeats)
    return;
  barrier_among_warps(generator);
  clear_sums(generator, s);
}

void flush_private_sums(Generator *generator, Block statements) {
  EACH (s, statements)
    if (has_private_sums(*s) && !(*s)->store.fixed_subscripts)
      flush_sums(generator, *s);
}
