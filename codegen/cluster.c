#include "codegen/cluster.h"

static int half_bytes(const Statement *s) {
  return tile_bytes(s->scratch) / 2;
}

static Scalar barrier_in(Generator *generator, const Statement *s, Scalar half) {
  Scalar first = scalar_add(generator, stage_address(generator, s->scratch),
                            scalar_constant(half_bytes(s) - BARRIER_BYTES));
  return scalar_add(generator, first, scalar_scaled(generator, half, half_bytes(s)));
}

static LLVMValueRef is_first_in_block(Generator *generator) {
  return LLVMBuildIsNull(generator->builder, special_register(generator, "tid.x"), "");
}

void start_cluster(Generator *generator, Block statements) {
  LLVMTypeRef truth = generator->emitter->i1;
  EACH (s, statements)
    if (spans_blocks(generator->kernel, *s))
      table_set(generator->context, &generator->rounds, *s,
                new_variable(generator, generator->emitter->i32, word_constant(generator, 0)));
  generator->has_met = new_variable(generator, truth, LLVMConstNull(truth));
  LLVMBasicBlockRef after = begin_if(generator, is_first_in_block(generator));
  EACH (s, statements)
    for (int half = 0; spans_blocks(generator->kernel, *s) && half <= (*s)->repeats; half++)
      initialise_barrier(generator, scalar_value(generator, barrier_in(generator, *s, scalar_constant(half))),
                         1);
  effect(generator, "fence.mbarrier_init.release.cluster;", NULL, 0);
  end_if(generator, after);
  effect(generator, "barrier.cluster.arrive.relaxed.aligned;", NULL, 0);
}

// No block may write to another before that one has set up its barriers. The first loads need not wait.
static void meet_once(Generator *generator) {
  LLVMBasicBlockRef after = begin_if(
      generator, LLVMBuildNot(generator->builder, variable_value(generator, generator->has_met), ""));
  effect(generator, "barrier.cluster.wait.aligned;", NULL, 0);
  LLVMBuildStore(generator->builder, LLVMConstAllOnes(generator->emitter->i1), generator->has_met);
  end_if(generator, after);
}

void end_cluster(Generator *generator) {
  meet_once(generator);
}

static LLVMValueRef address_in_block(Generator *generator, Scalar address, int rank) {
  LLVMValueRef own = scalar_value(generator, address), mapped = NULL;
  inline_ptx(generator, format_string(generator->context, "mapa.shared::cluster.u32 $0, $1, %d;", rank),
             generator->emitter->i32, &mapped, 1, false, &own, 1, false);
  return mapped;
}

// One lane writes for each set of those that the statement combines.
static int writers(const Generator *generator, const Statement *s) {
  return WARP_SIZE / combined_ways(s, HOLDER_LANE) * generator->warps * generator->blocks;
}

Scalar publish_in_cluster(const Exchange *exchange, Scalar slot, const LLVMValueRef *bits, int count,
                          LLVMValueRef is_writer) {
  Generator *generator = exchange->generator;
  Context *context = generator->context;
  const Statement *s = exchange->statement;
  meet_once(generator);
  LLVMValueRef variable = table_get(&generator->rounds, s);
  Scalar round = scalar_of(generator, variable_value(generator, variable)),
         half = scalar_modulo(generator, round, 2);
  Scalar barrier = barrier_in(generator, s, half);
  int width = (int)LLVMGetIntTypeWidth(LLVMTypeOf(bits[0]));
  slot = scalar_add(generator, slot, scalar_scaled(generator, half, half_bytes(s)));
  effect(generator,
         format_string(context, "@$1 mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], %d;",
                       writers(generator, s) * count * width / 8),
         (LLVMValueRef[]){scalar_value(generator, barrier), is_first_in_block(generator)}, 2);
  LLVMBasicBlockRef after = begin_if(generator, is_writer);
  for (int rank = 0; rank < generator->blocks; rank++)
    for (int i = 0; i < count; i++)
      effect(generator,
             format_string(
                 context, "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b%d [$0+%d], $1, [$2];",
                 width, i * exchange->value_bytes),
             (LLVMValueRef[]){address_in_block(generator, slot, rank), bits[i],
                              address_in_block(generator, barrier, rank)},
             3);
  end_if(generator, after);
  wait_for_barrier(generator, scalar_value(generator, barrier),
                   scalar_value(generator, scalar_digit(generator, round, 2, 2)));
  LLVMBuildStore(generator->builder,
                 scalar_value(generator, scalar_add(generator, round, scalar_constant(1))), variable);
  return slot;
}
