// Assignments to tiles, and stores to memory.
#include "codegen/atomics.h"
#include "codegen/box_stores.h"
#include "codegen/check.h"
#include "codegen/draws.h"
#include "codegen/fragments.h"
#include "codegen/pairs.h"
#include "codegen/private_sums.h"

// Threads that are short of registers take this many vectors at a time.
#define PORTION_VECTORS 8

static void only_first_holders(Generator *generator, const Layout *layout, Transfer transfer) {
  LLVMValueRef is_first = is_first_holder(generator, layout);
  for (int r = 0; r < transfer.count; r++)
    transfer.accesses[r].predicate =
        numbered_binary(generator, LLVMAnd, transfer.accesses[r].predicate, is_first);
}

// The conditions under which a plain read is not replaced by zero.
static Expr *read_condition(Context *context, Expr *value) {
  Expr *condition = expr_bool(context, true);
  for (; value->op != OP_READ; value = value->operands[value->op == OP_SELECT])
    if (value->op == OP_SELECT)
      condition = expr_and(context, condition, value->operands[0]);
  return condition;
}

static void fill_portion(Frame *frame, const Statement *s) {
  Generator *generator = frame->generator;
  Type type = s->target->tensor.type;
  Expr *read = plain_read(s->assign.value);
  Transfer to = shared_transfer(frame, s->target->read);
  only_first_holders(generator, s->layout, to);
  if (s->target->ring && generator->kernel->target->async_copy && read->tensor->type == type &&
      copy_asynchronously(
          generator, global_transfer(frame, read, read_condition(generator->context, s->assign.value)), to))
    return;
  store_elements(generator, to, type_kind(type), evaluate_as(frame, s->assign.value, type));
}

// Keeps the low register digits, up to `registers`, in `portion`; the others go to `rest`, to be looped over.
// Low is by step: a dot's layout lists its register digits in another order.
static int cut_into_portions(Context *context, const Layout *layout, int registers, Layout *portion,
                             Layout *rest) {
  int portions = 1;
  EACH (digit, layout->digits) {
    int kept = digit->holder != HOLDER_REGISTER
                   ? digit->size
                   : (int)smaller(digit->size, larger(registers / digit->step, 1));
    while (digit->size % kept)
      kept--;
    if (kept > 1)
      PUSH(context, portion->digits, (Digit){digit->holder, digit->step, kept, digit->axis, digit->stride});
    if (kept < digit->size)
      PUSH(context, rest->digits,
           (Digit){HOLDER_REGISTER, portions, digit->size / kept, digit->axis, digit->stride * kept});
    portions *= digit->size / kept;
  }
  return portions;
}

static void shift_axes(Frame *frame, const Layout *rest, Scalar number) {
  Generator *generator = frame->generator;
  EACH (digit, rest->digits) {
    Scalar *shift = NEW(generator->context, Scalar), *earlier = table_get(&frame->shifts, digit->axis);
    *shift =
        scalar_scaled(generator, scalar_digit(generator, number, digit->step, digit->size), digit->stride);
    *shift = earlier ? scalar_add(generator, *earlier, *shift) : *shift;
    table_set(generator->context, &frame->shifts, digit->axis, shift);
  }
}

typedef struct {
  Layout portion, rest;
  int count;
} Portions;

static Portions *portions_of(Context *context, const Layout *layout) {
  Portions *portions = NEW(context, Portions);
  const Digit *first = layout->digits.items;
  int vector = first && first->holder == HOLDER_REGISTER && first->stride == 1 ? first->size : 1;
  portions->count = cut_into_portions(context, layout, (int)larger(PORTION_VECTORS * vector, 16),
                                      &portions->portion, &portions->rest);
  return portions;
}

static Frame frame_of_portion(Generator *generator, const Portions *portions, LLVMValueRef number) {
  Frame frame = frame_for(generator, &portions->portion);
  shift_axes(&frame, &portions->rest, (Scalar){.base = number, .multiple = 1, .limit = portions->count});
  return frame;
}

// Runs `work` on a frame for each portion of the statement's layout, in a loop if it is long and `is_cut`.
static void in_portions(Generator *generator, const Statement *s, bool is_cut,
                        void (*work)(Frame *, const Statement *)) {
  const Portions *portions = portions_of(generator->context, s->layout);
  Frame frame = frame_for(generator, s->layout);
  if (!is_cut || portions->count == 1) {
    work(&frame, s);
    return;
  }
  Loop loop = begin_loop(generator, word_constant(generator, 0), word_constant(generator, portions->count));
  frame = frame_of_portion(generator, portions, loop.counter);
  work(&frame, s);
  end_loop(generator, loop, NULL);
}

void fill_shared(Generator *generator, const Statement *s) {
  in_portions(generator, s, s->target->ring, fill_portion);
}

static LLVMBasicBlockRef unless_all_are_one(Generator *generator, const Tile *factor) {
  int count = 0;
  LLVMValueRef *factors = tile_values(generator, factor, &count);
  LLVMValueRef differs = LLVMConstNull(generator->emitter->i1), any = NULL;
  for (int i = 0; i < count; i++)
    differs = numbered_binary(generator, LLVMOr, differs,
                              LLVMBuildFCmp(generator->builder, LLVMRealUNE, factors[i],
                                            LLVMConstReal(generator->emitter->real, 1), ""));
  inline_ptx(generator, "vote.sync.any.pred $0, $1, -1;", generator->emitter->i1, &any, 1, false, &differs, 1,
             true);
  LLVMBasicBlockRef after = begin_if(generator, any);
  effect(generator, "", NULL, 0);
  return after;
}

static LLVMValueRef *assigned_values(Generator *generator, const Statement *s) {
  Frame frame = frame_for(generator, s->layout);
  Type type = s->target->tensor.type;
  if (s->target->holds_bits)
    return evaluate_bits(&frame, s->assign.value);
  if (!s->target->packed)
    return evaluate_as(&frame, s->assign.value, type);
  LLVMValueRef *words = evaluate_in_pairs(&frame, s->assign.value, type);
  return words ? words : pack_fragments(generator, s, evaluate_as(&frame, s->assign.value, type));
}

void generate_assign(Generator *generator, const Statement *s) {
  if (s->target->shared) {
    fill_shared(generator, s);
    return;
  }
  LLVMBasicBlockRef after = s->assign.is_lazy ? unless_all_are_one(generator, rescaling_factor(s)) : NULL;
  set_tile(generator, s->target, assigned_values(generator, s));
  if (after)
    end_if(generator, after);
}

static void store_portion(Frame *frame, const Statement *s) {
  Generator *generator = frame->generator;
  Type type = s->store.destination->tensor->type;
  bool is_rounded = s->store.value->op == OP_CAST && s->store.value->type == type &&
                    s->store.value->operands[0]->kind == KIND_FLOAT && type_kind(type) == KIND_FLOAT;
  LLVMValueRef *values =
      evaluate_as(frame, is_rounded && !s->store.adds ? s->store.value->operands[0] : s->store.value, type);
  for (int r = 0; s->store.adds && type == TYPE_U32 && r < frame->count; r++)
    values[r] = LLVMBuildTruncOrBitCast(generator->builder, values[r], generator->emitter->i32, "");
  Transfer to = global_transfer(frame, s->store.destination, s->store.condition);
  only_first_holders(generator, s->layout, to);
  if (has_private_sums(s))
    add_privately(frame, s, to, values);
  else if (s->store.adds)
    join_in_memory(generator, s, to, values);
  else
    store_elements(generator, to, type_kind(type), values);
}

// A condition on other data than the targets may let in next to nothing. Then a warp need not even load
// those.
static void scatter_portion(Frame *frame, const Statement *s) {
  Generator *generator = frame->generator;
  Context *context = generator->context;
  Exprs targets = nodes_of_op(context, s->store.destination, OP_READ);
  if (!exprs_minus(context, nodes_of_op(context, s->store.condition, OP_READ), targets).count) {
    store_portion(frame, s);
    return;
  }
  const Scalar *passes = evaluate(frame, s->store.condition);
  LLVMValueRef any = passes[0].base;
  for (int r = 1; r < frame->count; r++)
    any = numbered_binary(generator, LLVMOr, any, passes[r].base);
  LLVMBasicBlockRef after =
      begin_if(generator, LLVMBuildIsNotNull(generator->builder, lanes_where(generator, any), ""));
  store_portion(frame, s);
  end_if(generator, after);
}

int count_store_portions(Context *context, const Statement *s) {
  return portions_of(context, s->layout)->count;
}

void store_one_portion(Generator *generator, const Statement *s, LLVMValueRef number) {
  Frame frame = frame_of_portion(generator, portions_of(generator->context, s->layout), number);
  store_portion(&frame, s);
}

// Beside a dot's accumulators there is no room for the addresses of a whole tile.
// Each element of such a store has an address of its own, and all would be made before the first is stored.
static bool scatters_sorted_terms(const Generator *generator, const Statement *s) {
  EACH (read, statement_reads(generator->context, s))
    if (tile_read_by(*read) && !tile_read_by(*read)->shared)
      return false;
  return block_holds(generator->kernel->body, STATEMENT_COUNTING_SORT);
}

void generate_store(Generator *generator, const Statement *s) {
  const Tile *source = tile_read_by(s->store.value);
  if (s->store.destination->tensor->complaint)
    generate_check(generator, s);
  else if (s->store.boxes)
    store_boxes(generator, s);
  else if (has_private_sums(s))
    in_portions(generator, s, false, scatter_portion);
  else
    in_portions(generator, s,
                scatters_sorted_terms(generator, s) ||
                    (generator->has_dots && source && source->shared &&
                     !reads_tiles(generator->context, s->store.destination) &&
                     !reads_tiles(generator->context, s->store.condition)),
                store_portion);
}
