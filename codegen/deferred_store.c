#include "codegen/deferred_store.h"

#include "codegen/box_stores.h"
#include "codegen/convert.h"

#define PART_WORDS 32

// An index that says where the tile goes, and has moved on by the time that it leaves.
typedef struct {
  Expr *index;
  LLVMValueRef variable;
  Scalar *other; // the binding that is not in force
} Address;

struct DeferredStore {
  const Statement *statement;
  int portions;
  LLVMValueRef sent; // the variable that counts them
  VECTOR(Address) addresses;
  VECTOR(LLVMValueRef) words; // variables
};

static void note_addresses(Generator *generator, DeferredStore *deferred) {
  const Kernel *kernel = generator->kernel;
  Exprs indices = {0};
  const Expr *const roots[] = {deferred->statement->store.destination, deferred->statement->store.condition};
  for (int i = 0; i < COUNT_OF(roots); i++)
    EACH (index, roots[i]->free)
      if (exprs_find(kernel->axes, *index) < 0 && *index != kernel->step)
        exprs_add_once(generator->context, &indices, *index);
  EACH (index, indices) {
    LLVMTypeRef type = needs_64_bits(generator, *index) ? generator->emitter->i64 : generator->emitter->i32;
    PUSH(generator->context, deferred->addresses,
         (Address){*index, new_variable(generator, type, NULL), NULL});
  }
}

void prepare_deferred_store(Generator *generator, Block statements) {
  Context *context = generator->context;
  const Statement *found = NULL;
  EACH (s, statements)
    found = (*s)->kind == STATEMENT_STORE && (*s)->store.deferred ? *s : found;
  if (!found)
    return;
  DeferredStore *deferred = generator->deferred = NEW(context, DeferredStore);
  deferred->statement = found;
  deferred->portions = (found->store.boxes ? count_box_portions : count_store_portions)(context, found);
  deferred->sent =
      new_variable(generator, generator->emitter->i32, word_constant(generator, deferred->portions));
  note_addresses(generator, deferred);
  int bits = found->store.boxes
                 ? layout_registers(found->layout) * type_bits(found->store.destination->tensor->type)
                 : 0;
  while (32 * deferred->words.count < bits)
    PUSH(context, deferred->words, new_variable(generator, generator->emitter->i32, NULL));
}

static bool reads_memory(Context *context, Expr *value) {
  Exprs reads = statement_reads(context, &(Statement){STATEMENT_ASSIGN, .assign.value = value});
  EACH (read, reads)
    if (!tile_read_by(*read))
      return true;
  return false;
}

// A value that reads memory is worked out anew for each part, so that only one part's loads are in flight
// beside the sums. The other parts' copies die.
static void hold_values(Generator *generator, const DeferredStore *deferred) {
  const Statement *s = deferred->statement;
  Type type = s->store.destination->tensor->type;
  int count = deferred->words.count,
      part = reads_memory(generator->context, s->store.value) ? PART_WORDS : count;
  LLVMValueRef *words = NEW_ARRAY(generator->context, LLVMValueRef, count);
  for (int i = 0; i < count; i++) {
    if (i % part == 0) {
      forget_values(generator);
      effect(generator, "bar.warp.sync -1;", NULL, 0);
      Frame frame = frame_for(generator, s->layout);
      emit_pack(generator->emitter, type, type_kind(type), evaluate_as(&frame, s->store.value, type),
                frame.count, words);
    }
    LLVMBuildStore(generator->builder, words[i], deferred->words.items[i]);
  }
}

void hold_store(Generator *generator) {
  const DeferredStore *deferred = generator->deferred;
  if (deferred->words.count)
    hold_values(generator, deferred);
  EACH (address, deferred->addresses)
    LLVMBuildStore(generator->builder, scalar_value(generator, evaluate_uniform(generator, address->index)),
                   address->variable);
  LLVMBuildStore(generator->builder, word_constant(generator, 0), deferred->sent);
}

static LLVMValueRef *held_values(Generator *generator, const DeferredStore *deferred) {
  int count = layout_registers(deferred->statement->layout);
  LLVMValueRef *words = NEW_ARRAY(generator->context, LLVMValueRef, deferred->words.count),
               *values = NEW_ARRAY(generator->context, LLVMValueRef, count);
  for (int i = 0; i < deferred->words.count; i++)
    words[i] = variable_value(generator, deferred->words.items[i]);
  // Else LLVM would unpack them all before the loop, into twice the registers.
  inline_ptx(generator, "", NULL, words, deferred->words.count, true, NULL, 0, true);
  emit_unpack(generator->emitter, deferred->statement->store.destination->tensor->type, words, count, values);
  return values;
}

static void exchange_bindings(Generator *generator, DeferredStore *deferred) {
  EACH (address, deferred->addresses) {
    Scalar *current = table_get(&generator->bindings, address->index);
    table_set(generator->context, &generator->bindings, address->index, address->other);
    address->other = current;
  }
}

// Registers cannot be chosen by a number, so each portion of them has its own code.
static void send_from_registers(Generator *generator, const DeferredStore *deferred, LLVMValueRef number) {
  for (int portion = 0; portion < deferred->portions; portion++) {
    LLVMBasicBlockRef after = begin_if(generator, LLVMBuildICmp(generator->builder, LLVMIntEQ, number,
                                                                word_constant(generator, portion), ""));
    store_box_portion(generator, deferred->statement, portion, held_values(generator, deferred));
    end_if(generator, after);
  }
}

static void send_portion(Generator *generator, LLVMValueRef number) {
  DeferredStore *deferred = generator->deferred;
  EACH (address, deferred->addresses) {
    address->other = NEW(generator->context, Scalar);
    *address->other = scalar_of(generator, variable_value(generator, address->variable));
  }
  exchange_bindings(generator, deferred);
  if (deferred->statement->store.boxes)
    send_from_registers(generator, deferred, number);
  else
    store_one_portion(generator, deferred->statement, number);
  exchange_bindings(generator, deferred);
  LLVMBuildStore(generator->builder,
                 LLVMBuildAdd(generator->builder, number, word_constant(generator, 1), ""), deferred->sent);
}

void generate_send(Generator *generator) {
  LLVMValueRef sent = variable_value(generator, generator->deferred->sent);
  LLVMBasicBlockRef after =
      begin_if(generator, LLVMBuildICmp(generator->builder, LLVMIntSLT, sent,
                                        word_constant(generator, generator->deferred->portions), ""));
  send_portion(generator, sent);
  end_if(generator, after);
}

void generate_flush(Generator *generator) {
  Loop loop = begin_loop(generator, variable_value(generator, generator->deferred->sent),
                         word_constant(generator, generator->deferred->portions));
  send_portion(generator, loop.counter);
  end_loop(generator, loop, NULL);
}
