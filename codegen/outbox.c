#include "codegen/outbox.h"

#include "codegen/box_stores.h"
#include "codegen/convert.h"

#define PART_WORDS 32

// An index that says where the tile goes, and has moved on by the time that it leaves.
typedef struct {
  Expr *index;
  LLVMValueRef variable;
  Scalar *other; // the binding that is not in force
} Address;

struct Outbox {
  const Statement *store;
  int pieces;
  LLVMValueRef sent; // the variable that counts them
  VECTOR(Address) addresses;
  VECTOR(LLVMValueRef) words; // variables
};

static void note_addresses(Generator *generator, Outbox *outbox) {
  const Kernel *kernel = generator->kernel;
  Exprs indices = {0};
  const Expr *const roots[] = {outbox->store->other, outbox->store->condition};
  for (int i = 0; i < COUNT_OF(roots); i++)
    EACH (index, roots[i]->free)
      if (exprs_find(kernel->lanes, *index) < 0 && *index != kernel->step)
        exprs_add_once(generator->context, &indices, *index);
  EACH (index, indices) {
    LLVMTypeRef type = needs_64_bits(generator, *index) ? generator->emitter->i64 : generator->emitter->i32;
    PUSH(generator->context, outbox->addresses, (Address){*index, new_variable(generator, type, NULL), NULL});
  }
}

void open_outbox(Generator *generator, Block statements) {
  Context *context = generator->context;
  const Statement *store = NULL;
  EACH (s, statements)
    store = (*s)->kind == STATEMENT_STORE && (*s)->deferred ? *s : store;
  if (!store)
    return;
  Outbox *outbox = generator->outbox = NEW(context, Outbox);
  outbox->store = store;
  outbox->pieces = (store->boxes ? count_box_pieces : count_store_pieces)(context, store);
  outbox->sent = new_variable(generator, generator->emitter->i32, word_constant(generator, outbox->pieces));
  note_addresses(generator, outbox);
  int bits = store->boxes ? layout_registers(store->layout) * type_bits(store->other->tensor->type) : 0;
  while (32 * outbox->words.count < bits)
    PUSH(context, outbox->words, new_variable(generator, generator->emitter->i32, NULL));
}

static bool reads_memory(Context *context, Expr *value) {
  Exprs reads = statement_reads(context, &(Statement){.value = value});
  EACH (read, reads)
    if (!tile_read_by(*read))
      return true;
  return false;
}

// A value that reads memory is worked out anew for each part, so that only one part's loads are in flight
// beside the sums. The other parts' copies die.
static void hold_values(Generator *generator, const Outbox *outbox) {
  const Statement *s = outbox->store;
  Type type = s->other->tensor->type;
  int count = outbox->words.count, part = reads_memory(generator->context, s->value) ? PART_WORDS : count;
  LLVMValueRef *words = NEW_ARRAY(generator->context, LLVMValueRef, count);
  for (int i = 0; i < count; i++) {
    if (i % part == 0) {
      forget_values(generator);
      effect(generator, "bar.warp.sync -1;", NULL, 0);
      Frame frame = frame_for(generator, s->layout);
      emit_pack(generator->emitter, type, type_kind(type), evaluate_as(&frame, s->value, type), frame.count,
                words);
    }
    LLVMBuildStore(generator->builder, words[i], outbox->words.items[i]);
  }
}

void hold_store(Generator *generator) {
  const Outbox *outbox = generator->outbox;
  if (outbox->words.count)
    hold_values(generator, outbox);
  EACH (address, outbox->addresses)
    LLVMBuildStore(generator->builder, scalar_value(generator, evaluate_uniform(generator, address->index)),
                   address->variable);
  LLVMBuildStore(generator->builder, word_constant(generator, 0), outbox->sent);
}

static LLVMValueRef *held_values(Generator *generator, const Outbox *outbox) {
  int count = layout_registers(outbox->store->layout);
  LLVMValueRef *words = NEW_ARRAY(generator->context, LLVMValueRef, outbox->words.count),
               *values = NEW_ARRAY(generator->context, LLVMValueRef, count);
  for (int i = 0; i < outbox->words.count; i++)
    words[i] = variable_value(generator, outbox->words.items[i]);
  // Else LLVM would unpack them all before the loop, into twice the registers.
  inline_ptx(generator, "", NULL, words, outbox->words.count, true, NULL, 0, true);
  emit_unpack(generator->emitter, outbox->store->other->tensor->type, words, count, values);
  return values;
}

static void exchange_bindings(Generator *generator, Outbox *outbox) {
  EACH (address, outbox->addresses) {
    Scalar *current = table_get(&generator->bindings, address->index);
    table_set(generator->context, &generator->bindings, address->index, address->other);
    address->other = current;
  }
}

// Registers cannot be chosen by a number, so each piece of them has its own code.
static void send_from_registers(Generator *generator, const Outbox *outbox, LLVMValueRef number) {
  for (int piece = 0; piece < outbox->pieces; piece++) {
    LLVMBasicBlockRef after = begin_if(
        generator, LLVMBuildICmp(generator->builder, LLVMIntEQ, number, word_constant(generator, piece), ""));
    store_box_piece(generator, outbox->store, piece, held_values(generator, outbox));
    end_if(generator, after);
  }
}

static void send_piece(Generator *generator, LLVMValueRef number) {
  Outbox *outbox = generator->outbox;
  EACH (address, outbox->addresses) {
    address->other = NEW(generator->context, Scalar);
    *address->other = scalar_of(generator, variable_value(generator, address->variable));
  }
  exchange_bindings(generator, outbox);
  if (outbox->store->boxes)
    send_from_registers(generator, outbox, number);
  else
    store_one_piece(generator, outbox->store, number);
  exchange_bindings(generator, outbox);
  LLVMBuildStore(generator->builder,
                 LLVMBuildAdd(generator->builder, number, word_constant(generator, 1), ""), outbox->sent);
}

void generate_send(Generator *generator) {
  LLVMValueRef sent = variable_value(generator, generator->outbox->sent);
  LLVMBasicBlockRef after =
      begin_if(generator, LLVMBuildICmp(generator->builder, LLVMIntSLT, sent,
                                        word_constant(generator, generator->outbox->pieces), ""));
  send_piece(generator, sent);
  end_if(generator, after);
}

void generate_flush(Generator *generator) {
  Loop loop = begin_loop(generator, variable_value(generator, generator->outbox->sent),
                         word_constant(generator, generator->outbox->pieces));
  send_piece(generator, loop.counter);
  end_loop(generator, loop, NULL);
}
