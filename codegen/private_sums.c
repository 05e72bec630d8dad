#include "codegen/private_sums.h"

#include "codegen/atomics.h"
#include "codegen/neighbours.h"

#define GOLDEN_RATIO 0x9E3779B1 // times 2^32, less its whole part
enum { NUMBER_CLAIM = 7000 };

static int count_copies(const Statement *s) {
  int copies = 1;
  while (!s->store.has_tags &&
         2 * copies <=
             smaller(tile_bytes(s->scratch) / s->store.private_sums / private_sum_bytes(s), WARP_SIZE))
    copies *= 2;
  return copies;
}

static LLVMTypeRef llvm_type(const Emitter *emitter, Type type) {
  return type == TYPE_F32   ? emitter->f32
         : type == TYPE_F64 ? emitter->f64
         : type == TYPE_I64 ? emitter->i64
                            : emitter->i32;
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
  Expr *elements = expr_integer(context, 1),
       *count = expr_integer(context, s->store.has_tags ? INT32_MAX : s->store.private_sums);
  for (int axis = s->store.fixed_subscripts; axis < s->store.destination->count; axis++)
    elements = expr_multiply(context, elements, s->store.destination->tensor->shape.items[axis]);
  return proves(context, generator->kernel->memory->facts,
                expr_binary(context, OP_LESS_EQUAL, elements, count))
             ? expr_bool(context, true)
             : expr_less(context, element_number(context, s), count);
}

// ---- Tags

static bool scatters_rows(const Statement *s) {
  const Expr *destination = s->store.destination;
  return !expr_holds(destination->operands[destination->count - 1], OP_READ);
}

// The elements of a vector share a tag, so that those which miss still go to memory together.
static int elements_per_tag(const Statement *s) {
  return scatters_rows(s) ? VECTOR_BYTES / 4 : 1;
}

static Scalar tag_address(Generator *generator, const Statement *s, Scalar slot) {
  Scalar address =
      scalar_add(generator, stage_address(generator, s->scratch), scalar_scaled(generator, slot, TAG_BYTES));
  address.offset += (int64_t)s->store.private_sums * private_sum_bytes(s);
  return address;
}

// Neighbours keep to neighbouring slots, and so are flushed together. Multiples of a power of two spread out.
static Scalar slot_for(Generator *generator, const Statement *s, LLVMValueRef group) {
  int slots = s->store.private_sums / elements_per_tag(s);
  LLVMValueRef high =
      numbered_binary(generator, LLVMLShr, group, word_constant(generator, __builtin_ctz((unsigned)slots)));
  LLVMValueRef mixed = numbered_binary(generator, LLVMMul, high, word_constant(generator, GOLDEN_RATIO));
  mixed = numbered_binary(generator, LLVMLShr, mixed, word_constant(generator, WORD_BITS / 2));
  mixed = numbered_binary(generator, LLVMXor, group, mixed);
  return (Scalar){numbered_binary(generator, LLVMAnd, mixed, word_constant(generator, slots - 1)),
                  .multiple = 1, .limit = slots};
}

// Turns an element's number into that of its sum, and returns whether it has one. A free tag is 0.
static LLVMValueRef claim_sum(Generator *generator, const Statement *s, Scalar *element, LLVMValueRef wants) {
  Scalar number = scalar_resized(generator, *element, false);
  LLVMValueRef group = scalar_value(generator, scalar_divide(generator, number, elements_per_tag(s)));
  Scalar slot = slot_for(generator, s, group);
  *element = scalar_add(generator, scalar_scaled(generator, slot, elements_per_tag(s)),
                        scalar_modulo(generator, number, elements_per_tag(s)));
  LLVMValueRef tags[] = {word_constant(generator, 0),
                         numbered_binary(generator, LLVMAdd, group, word_constant(generator, 1))};
  LLVMValueRef known = *remembered(generator, NUMBER_CLAIM, s, group, wants);
  if (known)
    return known;
  LLVMValueRef found = fetch_atomically(generator, "atom.shared.cas.b32",
                                        (Access){tag_address(generator, s, slot), wants}, tags, 2);
  LLVMValueRef is_own =
      numbered_binary(generator, LLVMOr, LLVMBuildICmp(generator->builder, LLVMIntEQ, found, tags[0], ""),
                      LLVMBuildICmp(generator->builder, LLVMIntEQ, found, tags[1], ""));
  is_own = numbered_binary(generator, LLVMAnd, wants, is_own);
  *remembered(generator, NUMBER_CLAIM, s, group, wants) = is_own;
  return is_own;
}

// The element whose sum has this number. A free sum is 0, and so goes nowhere.
static Scalar tagged_element(Generator *generator, const Statement *s, Scalar number) {
  Scalar address = tag_address(generator, s, scalar_divide(generator, number, elements_per_tag(s)));
  Scalar group =
      scalar_add(generator, scalar_of(generator, load_shared(generator, address, generator->emitter->i32)),
                 scalar_constant(-1));
  return scalar_add(generator, scalar_scaled(generator, group, elements_per_tag(s)),
                    scalar_modulo(generator, number, elements_per_tag(s)));
}

// ---- Adding and flushing

// Only integers differ between memory and their private sums. Those of a store that saturates are not
// negative.
static LLVMValueRef converted(Generator *generator, LLVMValueRef value, Type type, bool saturates) {
  Emitter *emitter = generator->emitter;
  if (type_kind(type) == KIND_FLOAT)
    return value;
  if (saturates && LLVMTypeOf(value) == emitter->i64)
    value = emit_overloaded(emitter, "umin",
                            (LLVMValueRef[]){value, LLVMConstInt(emitter->i64, INT32_MAX, false)}, 2);
  return LLVMBuildIntCast2(generator->builder, value, llvm_type(emitter, type), true, "");
}

// With a copy for each lane, or for counts, which the hardware joins, lanes that meet cost no more.
static bool joins_neighbours(const Statement *s) {
  return s->store.has_tags || (count_copies(s) < WARP_SIZE && !expr_is_integer(s->store.value, 1));
}

void add_privately(Frame *frame, const Statement *s, Transfer to, const LLVMValueRef *values) {
  Generator *generator = frame->generator;
  Context *context = generator->context;
  Expr *test = is_private(generator, s);
  const Scalar *elements = evaluate(frame, element_number(context, s)), *stays = evaluate(frame, test);
  LLVMValueRef never = LLVMConstNull(generator->emitter->i1),
               *terms = NEW_ARRAY(context, LLVMValueRef, to.count);
  Transfer own = {NEW_ARRAY(context, Access, to.count), to.count, private_sum_type(s), .is_shared = true,
                  .widest = private_sum_bytes(s)};
  for (int r = 0; r < to.count; r++)
    terms[r] = converted(generator, values[r], own.type, false);
  if (joins_neighbours(s))
    join_neighbours(frame, s, elements, to.accesses, terms);
  for (int r = 0; r < to.count; r++) {
    Scalar number = elements[r];
    LLVMValueRef counts = to.accesses[r].predicate,
                 is_own = numbered_select(generator, counts, stays[r].base, never);
    if (s->store.has_tags)
      is_own = claim_sum(generator, s, &number, is_own);
    own.accesses[r] = (Access){sum_address(generator, s, number, generator->lane), is_own};
    to.accesses[r].predicate = numbered_binary(generator, LLVMXor, counts, is_own);
  }
  if (s->store.has_tags || !expr_is_true(test)) {
    LLVMValueRef *others = NEW_ARRAY(context, LLVMValueRef, to.count);
    for (int r = 0; r < to.count; r++)
      others[r] = converted(generator, terms[r], to.type, s->store.saturates);
    join_in_memory(generator, s, to, others);
  }
  join_in_shared(generator, s, own, terms);
}

// Each thread starts at another copy, and so in another bank.
static LLVMValueRef total_of_copies(Generator *generator, const Statement *s, Scalar element) {
  LLVMTypeRef type = llvm_type(generator->emitter, private_sum_type(s));
  LLVMValueRef total = NULL;
  for (int k = 0; k < count_copies(s); k++) {
    Scalar copy = scalar_add(generator, generator->lane, scalar_constant(k));
    LLVMValueRef sum = load_shared(generator, sum_address(generator, s, element, copy), type);
    total = k ? join_terms(generator, s, total, sum) : sum;
  }
  return converted(generator, total, s->store.destination->tensor->type, s->store.saturates);
}

static void flush_element(Generator *generator, const Statement *s, Scalar sum) {
  Context *context = generator->context;
  Expr *number = expr_index(context, "element",
                            expr_integer(context, s->store.has_tags ? INT32_MAX : s->store.private_sums));
  bind_index(generator, number, s->store.has_tags ? tagged_element(generator, s, sum) : sum);
  Frame frame = frame_for(generator, NULL);
  Transfer to = global_transfer(&frame, read_of_element(context, s, number), NULL);
  LLVMValueRef total = total_of_copies(generator, s, sum), zero = LLVMConstNull(LLVMTypeOf(total));
  LLVMValueRef counts = type_kind(to.type) == KIND_FLOAT
                            ? LLVMBuildFCmp(generator->builder, LLVMRealUNE, total, zero, "")
                            : LLVMBuildICmp(generator->builder, LLVMIntNE, total, zero, "");
  to.accesses[0].predicate = numbered_binary(generator, LLVMAnd, to.accesses[0].predicate, counts);
  join_in_memory(generator, s, to, &total);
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
