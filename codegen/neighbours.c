#include "codegen/neighbours.h"

#include "codegen/atomics.h"

enum { NUMBER_MEETS = 7100 };

typedef struct {
  Generator *generator;
  const Statement *store;
  const Scalar *elements;
  Access *accesses;
  LLVMValueRef *terms;
  int lane_step; // from one term of a run to the next
} Neighbours;

typedef VECTOR(int) Registers;

static LLVMValueRef both(Generator *generator, LLVMValueRef a, LLVMValueRef b) {
  return numbered_binary(generator, LLVMAnd, a, b);
}

static LLVMValueRef but_not(Generator *generator, LLVMValueRef a, LLVMValueRef b) {
  return both(generator, a, numbered_binary(generator, LLVMXor, b, LLVMConstAllOnes(LLVMTypeOf(b))));
}

static LLVMValueRef are_equal(Generator *generator, LLVMValueRef a, LLVMValueRef b) {
  void **known = remembered(generator, NUMBER_MEETS, a, b, NULL);
  if (!*known)
    *known = LLVMBuildICmp(generator->builder, LLVMIntEQ, a, b, "");
  return *known;
}

// The finest digit of that holder along which the loaded subscripts change; or one of size 1.
static Digit digit_of_runs(Context *context, const Statement *s, const Layout *layout, Holder holder) {
  Exprs loaded = {0};
  EACH (subscript, expr_operands(s->store.destination))
    if (expr_holds(*subscript, OP_READ))
      exprs_add_all(context, &loaded, (*subscript)->free);
  Digit finest = {holder, .step = 1, .size = 1, .stride = INT32_MAX};
  EACH (digit, layout->digits)
    if (digit->holder == holder && CONTAINS(loaded, digit->axis) && digit->stride < finest.stride)
      finest = *digit;
  return finest;
}

static void join_registers(const Neighbours *all, int earlier, int later) {
  Generator *generator = all->generator;
  Scalar a = all->elements[earlier], b = all->elements[later];
  b.offset -= a.offset;
  a.offset = 0;
  LLVMValueRef meets =
      both(generator, both(generator, all->accesses[earlier].predicate, all->accesses[later].predicate),
           are_equal(generator, scalar_value(generator, a), scalar_value(generator, b)));
  LLVMValueRef joined = join_terms(generator, all->store, all->terms[earlier], all->terms[later]);
  all->terms[later] = numbered_select(generator, meets, joined, all->terms[later]);
  all->accesses[earlier].predicate = but_not(generator, all->accesses[earlier].predicate, meets);
}

static LLVMValueRef from_earlier_lane(Generator *generator, LLVMValueRef value, int distance) {
  return shuffle(generator, "up", value, word_constant(generator, distance));
}

// The lanes that go on with the run of the lane before.
static LLVMValueRef following_lanes(const Neighbours *all, int r) {
  Generator *generator = all->generator;
  LLVMValueRef counts = all->accesses[r].predicate, key = all->elements[r].base;
  LLVMValueRef active = lanes_where(generator, counts);
  LLVMValueRef equal =
      lanes_where(generator, are_equal(generator, key, from_earlier_lane(generator, key, all->lane_step)));
  return both(generator, both(generator, equal, active),
              numbered_binary(generator, LLVMShl, active, word_constant(generator, all->lane_step)));
}

// How many lanes back the run of this one starts.
static LLVMValueRef distance_to_head(const Neighbours *all, LLVMValueRef followers) {
  Generator *generator = all->generator;
  LLVMValueRef above = numbered_binary(generator, LLVMSub, word_constant(generator, WARP_SIZE - 1),
                                       scalar_value(generator, generator->lane));
  uint32_t in_step = 0;
  for (int lane = WARP_SIZE - 1; lane >= 0; lane -= all->lane_step)
    in_step |= 1U << lane;
  LLVMValueRef arguments[] = {but_not(generator, word_constant(generator, in_step),
                                      numbered_binary(generator, LLVMShl, followers, above)),
                              LLVMConstNull(generator->emitter->i1)};
  return emit_intrinsic(generator->emitter, "llvm.ctlz.i32", generator->emitter->i32, arguments, 2);
}

static LLVMValueRef scan_runs(const Neighbours *all, LLVMValueRef term, LLVMValueRef to_head) {
  Generator *generator = all->generator;
  for (int distance = all->lane_step; distance < WARP_SIZE; distance *= 2) {
    LLVMValueRef joined =
        join_terms(generator, all->store, from_earlier_lane(generator, term, distance), term);
    LLVMValueRef is_within =
        LLVMBuildICmp(generator->builder, LLVMIntUGE, to_head, word_constant(generator, distance), "");
    term = numbered_select(generator, is_within, joined, term);
  }
  return term;
}

// For registers that differ only by constant offsets. A warp in which no two neighbours meet pays only for
// finding that out.
static void join_lanes(const Neighbours *all, Registers vector) {
  Generator *generator = all->generator;
  LLVMBuilderRef builder = generator->builder;
  LLVMValueRef followers = following_lanes(all, vector.items[0]);
  LLVMValueRef followed =
      numbered_binary(generator, LLVMLShr, followers, word_constant(generator, all->lane_step));
  followed = numbered_binary(generator, LLVMLShr, followed, scalar_value(generator, generator->lane));
  LLVMValueRef is_last = but_not(generator, all->accesses[vector.items[0]].predicate,
                                 LLVMBuildTrunc(builder, followed, generator->emitter->i1, ""));
  LLVMValueRef *variables = NEW_ARRAY(generator->context, LLVMValueRef, vector.count);
  for (int i = 0; i < vector.count; i++)
    variables[i] =
        new_variable(generator, LLVMTypeOf(all->terms[vector.items[i]]), all->terms[vector.items[i]]);
  LLVMBasicBlockRef after = begin_if(generator, LLVMBuildIsNotNull(builder, followers, ""));
  LLVMValueRef to_head = distance_to_head(all, followers);
  for (int i = 0; i < vector.count; i++)
    LLVMBuildStore(builder, scan_runs(all, all->terms[vector.items[i]], to_head), variables[i]);
  end_if(generator, after);
  for (int i = 0; i < vector.count; i++) {
    all->terms[vector.items[i]] = variable_value(generator, variables[i]);
    all->accesses[vector.items[i]].predicate = is_last;
  }
}

// Takes those that share the base and the predicate of the first out of `left`.
static Registers take_vector(const Neighbours *all, Registers *left) {
  Context *context = all->generator->context;
  Registers vector = {0}, others = {0};
  int first = left->items[0];
  EACH (r, *left) {
    if (all->elements[*r].base == all->elements[first].base &&
        all->accesses[*r].predicate == all->accesses[first].predicate)
      PUSH(context, vector, *r);
    else
      PUSH(context, others, *r);
  }
  *left = others;
  return vector;
}

void join_neighbours(Frame *frame, const Statement *s, const Scalar *elements, Access *accesses,
                     LLVMValueRef *terms) {
  Context *context = frame->generator->context;
  Digit own = digit_of_runs(context, s, frame->layout, HOLDER_REGISTER),
        lanes = digit_of_runs(context, s, frame->layout, HOLDER_LANE);
  Neighbours all = {frame->generator, s, elements, accesses, terms, lanes.step};
  int run = own.stride == 1 ? own.size : 1;
  Registers ends = {0};
  for (int r = 0; r < frame->count; r++) {
    if (r / own.step % run)
      join_registers(&all, r - own.step, r);
    if (r / own.step % run == run - 1 && elements[r].base)
      PUSH(context, ends, r);
  }
  while (lanes.size > 1 && ends.count)
    join_lanes(&all, take_vector(&all, &ends));
}
