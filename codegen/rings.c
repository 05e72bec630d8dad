// The handover between copying and computing warps. Each stage of a ring has a barrier that completes when
// the stage is full, and one that completes when every computing warp has released it.
#include "codegen/tma.h"

enum { FULL, EMPTY };

static LLVMValueRef barrier_address(Generator *generator, const Ring *ring, int which, LLVMValueRef stage) {
  Scalar first =
      scalar_add(generator, generator->shared, scalar_constant(ring->offset + 8 * which * ring->stages));
  return scalar_value(generator,
                      scalar_add(generator, first, scalar_scaled(generator, scalar_of(generator, stage), 8)));
}

// The blocks that each stage of a ring is filled in at once.
static int receivers(const Generator *generator, const Ring *ring) {
  return ring->is_multicast ? generator->kernel->schedule->with.multicast : 1;
}

void initialise_barrier(Generator *generator, LLVMValueRef barrier, int arrivals) {
  effect(generator, format_string(generator->context, "mbarrier.init.shared.b64 [$0], %d;", arrivals),
         &barrier, 1);
}

void initialise_barriers(Generator *generator) {
  const Kernel *kernel = generator->kernel;
  EACH (ring, kernel->rings)
    for (int stage = 0; stage < (*ring)->stages; stage++)
      for (int which = FULL; which <= EMPTY; which++) {
        int arrivals = which == EMPTY      ? kernel->schedule->with.warps * receivers(generator, *ring)
                       : (*ring)->uses_tma ? 1
                                           : filling_warps(kernel) * WARP_SIZE;
        initialise_barrier(
            generator, barrier_address(generator, *ring, which, word_constant(generator, stage)), arrivals);
      }
  if (generator->emitter->sm >= 90)
    effect(generator, "fence.mbarrier_init.release.cluster;", NULL, 0);
}

static RingState *new_states(Generator *generator) {
  LLVMTypeRef word = generator->emitter->i32;
  LLVMValueRef zero = word_constant(generator, 0);
  RingState *states = NEW_ARRAY(generator->context, RingState, generator->kernel->rings.count + 1);
  for (RingState *state = states; state < states + generator->kernel->rings.count; state++) {
    LLVMValueRef *const variables[] = {&state->next, &state->phase, &state->current, &state->previous};
    for (int k = 0; k < COUNT_OF(variables); k++)
      *variables[k] = new_variable(generator, word, zero);
    state->is_held = new_variable(generator, generator->emitter->i1, LLVMConstNull(generator->emitter->i1));
  }
  return states;
}

void start_rings(Generator *generator) {
  generator->rings = new_states(generator);
  generator->fillings = generator->kernel->copy_warps ? generator->rings : new_states(generator);
}

// Makes the next stage current, and returns it and the parity of this round.
static LLVMValueRef advance(Generator *generator, const Ring *ring, LLVMValueRef *phase) {
  LLVMBuilderRef builder = generator->builder;
  const RingState *state = &generator->rings[ring->number];
  LLVMValueRef stage =
      ring->stages > 1 ? variable_value(generator, state->next) : word_constant(generator, 0);
  LLVMValueRef wraps =
      LLVMBuildICmp(builder, LLVMIntEQ, stage, word_constant(generator, ring->stages - 1), "");
  *phase = variable_value(generator, state->phase);
  LLVMBuildStore(builder, stage, state->current);
  LLVMBuildStore(builder,
                 LLVMBuildSelect(builder, wraps, word_constant(generator, 0),
                                 LLVMBuildAdd(builder, stage, word_constant(generator, 1), ""), ""),
                 state->next);
  LLVMBuildStore(
      builder, LLVMBuildXor(builder, *phase, LLVMBuildZExt(builder, wraps, generator->emitter->i32, ""), ""),
      state->phase);
  return stage;
}

// Before sm_90 a wait cannot suspend the warp, and one that spins takes issue slots from those it waits for.
void wait_for_barrier(Generator *generator, LLVMValueRef barrier, LLVMValueRef parity) {
  const char *text = generator->emitter->sm >= 90
                         ? "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [$0], $1; "
                           "@!done bra again; }"
                         : "{ .reg .pred done; again: mbarrier.test_wait.parity.shared.b64 done, [$0], $1; "
                           "@!done nanosleep.u32 32; @!done bra again; }";
  generator->emitter->ptx_version = (int)larger(generator->emitter->ptx_version, 71);
  effect(generator, text, (LLVMValueRef[]){barrier, parity}, 2);
}

void arrive_at_barrier(Generator *generator, LLVMValueRef barrier, LLVMValueRef condition) {
  effect(generator, "{ .reg .b64 state; @$1 mbarrier.arrive.shared.b64 state, [$0]; }",
         (LLVMValueRef[]){barrier, condition}, 2);
}

// ptxas knows that this is one lane. Under any other test it wraps each TMA in a loop over the active lanes.
static LLVMValueRef is_elected(Generator *generator) {
  LLVMValueRef elected = NULL;
  inline_ptx(generator, "elect.sync _|$0, -1;", generator->emitter->i1, &elected, 1, false, NULL, 0, true);
  return elected;
}

// Every block expects the bytes of a multicast, but only one asks for them.
static void copy_by_tma(Generator *generator, const Statement *s, LLVMValueRef full) {
  int bytes = 0;
  EACH (copy, s->body)
    bytes += tile_bytes((*copy)->target);
  LLVMBasicBlockRef done = begin_if(generator, is_elected(generator));
  effect(generator,
         format_string(generator->context, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], %d;", bytes),
         &full, 1);
  int blocks = receivers(generator, s->copy.ring);
  LLVMBasicBlockRef after = NULL;
  if (blocks > 1) {
    LLVMValueRef stage = variable_value(generator, generator->rings[s->copy.ring->number].current);
    LLVMValueRef sender = numbered_binary(generator, LLVMURem, stage, word_constant(generator, blocks));
    after = begin_if(generator, LLVMBuildICmp(generator->builder, LLVMIntEQ, sender,
                                              special_register(generator, "cluster.ctarank"), ""));
  }
  EACH (copy, s->body)
    load_boxes(generator, *copy, full, blocks);
  if (after)
    end_if(generator, after);
  end_if(generator, done);
}

static void copy_by_threads(Generator *generator, const Statement *s, LLVMValueRef full) {
  EACH (copy, s->body)
    fill_shared(generator, *copy);
  if (generator->kernel->target->async_copy)
    effect(generator, "cp.async.mbarrier.arrive.shared.b64 [$0];", &full, 1);
  arrive_at_barrier(generator, full, LLVMConstAllOnes(generator->emitter->i1));
}

void generate_copy(Generator *generator, const Statement *s) {
  RingState *reading = generator->rings;
  generator->rings = generator->fillings;
  LLVMValueRef phase = NULL, stage = advance(generator, s->copy.ring, &phase);
  LLVMBasicBlockRef after = s->copy.ring->uses_tma && generator->warp.limit > 1
                                ? begin_if(generator, warp_is_below(generator, 1))
                                : NULL;
  wait_for_barrier(generator, barrier_address(generator, s->copy.ring, EMPTY, stage),
                   LLVMBuildXor(generator->builder, phase, word_constant(generator, 1), ""));
  (s->copy.ring->uses_tma ? copy_by_tma : copy_by_threads)(
      generator, s, barrier_address(generator, s->copy.ring, FULL, stage));
  if (after)
    end_if(generator, after);
  generator->rings = reading;
}

// By wgmma, or else by the threads' own loads.
static bool is_read_by(Generator *generator, const Ring *ring, bool wgmma) {
  Block statements = all_statements(generator->context, generator->kernel->body);
  EACH (s, statements) {
    Exprs reads = is_wgmma(*s) == wgmma ? statement_reads(generator->context, *s) : (Exprs){0};
    EACH (read, reads)
      if (tile_read_by(*read) && tile_read_by(*read)->ring == ring)
        return true;
  }
  return false;
}

void generate_acquire(Generator *generator, const Statement *s) {
  LLVMValueRef phase = NULL, stage = advance(generator, s->acquire.ring, &phase);
  wait_for_barrier(generator, barrier_address(generator, s->acquire.ring, FULL, stage), phase);
  if (!s->acquire.ring->uses_tma && is_read_by(generator, s->acquire.ring, true))
    effect(generator, "fence.proxy.async.shared::cta;", NULL, 0);
}

// Each of the first lanes tells one block.
static void arrive_in_cluster(Generator *generator, LLVMValueRef barrier, LLVMValueRef condition) {
  effect(generator,
         "{ .reg .b32 remote; @$2 mapa.shared::cluster.u32 remote, $0, $1; "
         "@$2 mbarrier.arrive.shared::cluster.b64 _, [remote]; }",
         (LLVMValueRef[]){barrier, scalar_value(generator, generator->lane), condition}, 3);
}

void generate_release(Generator *generator, const Statement *s) {
  const RingState *state = &generator->rings[s->release.ring->number];
  LLVMValueRef stage = variable_value(generator, s->release.is_late ? state->previous : state->current),
               arrives = scalar_is_negative(
                   generator, scalar_add(generator, generator->lane,
                                         scalar_constant(-receivers(generator, s->release.ring))));
  if (s->release.is_late) {
    arrives = LLVMBuildAnd(generator->builder, arrives, variable_value(generator, state->is_held), "");
    LLVMBuildStore(generator->builder, variable_value(generator, state->current), state->previous);
    LLVMBuildStore(generator->builder, LLVMConstInt(generator->emitter->i1, s->release.holds_current, false),
                   state->is_held);
  }
  // A thread's loads can still be queued when its arrival is seen, and TMA would overtake them.
  if (s->release.ring->uses_tma && is_read_by(generator, s->release.ring, false))
    effect(generator, "fence.proxy.async.shared::cta;", NULL, 0);
  effect(generator, "bar.warp.sync -1;", NULL, 0);
  (s->release.ring->is_multicast ? arrive_in_cluster : arrive_at_barrier)(
      generator, barrier_address(generator, s->release.ring, EMPTY, stage), arrives);
}
