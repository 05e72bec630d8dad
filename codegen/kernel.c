#include "codegen/box_stores.h"
#include "codegen/candidates.h"
#include "codegen/cluster.h"
#include "codegen/deferred_store.h"
#include "codegen/entry.h"
#include "codegen/lookups.h"
#include "codegen/private_sums.h"
#include "codegen/tma.h"

#define SHARED_SPACE 3

static void generate_block(Generator *generator, Block block);

// `e` at the width of an index.
static LLVMValueRef index_value(Generator *generator, Expr *index, Expr *e) {
  return scalar_value(
      generator, scalar_resized(generator, evaluate_uniform(generator, e), needs_64_bits(generator, index)));
}

static void generate_loop(Generator *generator, const Statement *s, LLVMValueRef first, Expr *end,
                          LLVMValueRef step) {
  Expr *index = statement_bound_index(s);
  Loop loop = begin_loop(generator, first, index_value(generator, index, end));
  bind_index(generator, index, scalar_of(generator, loop.counter));
  generate_block(generator, s->body);
  const Statement *last = s->body.count ? LAST(s->body) : s;
  if (s->kind == STATEMENT_LOOP && last->kind == STATEMENT_IF && last->branch.resumption) {
    Context *context = generator->context;
    Expr *leap = expr_subtract(context, last->branch.resumption, index);
    step = index_value(generator, index, expr_binary(context, OP_MAX, leap, expr_integer(context, 1)));
  }
  end_loop(generator, loop, step);
}

// The test of a loop that skips steps by what it reads from memory, or NULL.
static const Statement *loaded_test(Generator *generator, const Statement *loop) {
  const Statement *test = loop->body.count == 1 ? loop->body.items[0] : NULL;
  return test && test->kind == STATEMENT_IF && statement_reads(generator->context, test).count &&
                 !needs_64_bits(generator, loop->loop.index)
             ? test
             : NULL;
}

// Each lane tests one step, so a warp waits for memory once in 32 steps, and spends nothing on those it
// skips.
static void generate_sieved_loop(Generator *generator, const Statement *s, const Statement *test) {
  LLVMBuilderRef builder = generator->builder;
  LLVMTypeRef word = generator->emitter->i32;
  LLVMValueRef end = index_value(generator, s->loop.index, s->loop.end), passed = NULL, offset = NULL;
  Loop batch = begin_loop(generator, index_value(generator, s->loop.index, s->loop.first), end);
  LLVMValueRef own = LLVMBuildAdd(builder, batch.counter, scalar_value(generator, generator->lane), "");
  LLVMValueRef exists = LLVMBuildICmp(builder, LLVMIntSLT, own, end, "");
  bind_index(generator, s->loop.index,
             scalar_of(generator, LLVMBuildSelect(builder, exists, own, batch.counter, "")));
  LLVMValueRef passes =
      LLVMBuildAnd(builder, exists, evaluate_uniform(generator, test->branch.condition).base, "");
  inline_ptx(generator, "vote.sync.ballot.b32 $0, $1, -1;", word, &passed, 1, false, &passes, 1, true);
  LLVMValueRef count = emit_intrinsic(generator->emitter, "llvm.ctpop.i32", word, &passed, 1);
  LLVMValueRef waiting = new_variable(generator, word, passed);
  Loop step = begin_loop(generator, word_constant(generator, 0), count);
  LLVMValueRef left = variable_value(generator, waiting);
  LLVMValueRef rest =
      LLVMBuildAnd(builder, left, LLVMBuildSub(builder, left, word_constant(generator, 1), ""), "");
  LLVMBuildStore(builder, rest, waiting);
  LLVMValueRef lowest = LLVMBuildXor(builder, left, rest, "");
  inline_ptx(generator, "bfind.u32 $0, $1;", word, &offset, 1, false, &lowest, 1, false);
  bind_index(generator, s->loop.index,
             scalar_of(generator, LLVMBuildAdd(builder, batch.counter, offset, "")));
  generate_block(generator, test->body);
  end_loop(generator, step, NULL);
  end_loop(generator, batch, word_constant(generator, WARP_SIZE));
}

static void generate_queued_tiles(Generator *generator, const Statement *s, LLVMValueRef first) {
  LLVMValueRef phase = new_variable(generator, generator->emitter->i32, word_constant(generator, 0));
  LLVMValueRef tiles = index_value(generator, s->tiles.index, s->tiles.count);
  Loop loop = begin_loop(generator, first, tiles);
  bind_index(generator, s->tiles.index, scalar_of(generator, loop.counter));
  generate_block(generator, s->body);
  end_loop(generator, loop,
           LLVMBuildSub(generator->builder, next_from_queue(generator, phase, tiles), loop.counter, ""));
}

static void generate_tiles(Generator *generator, const Statement *s) {
  LLVMValueRef block = own_block_number(generator);
  if (kernel_has_queue(generator->kernel)) {
    generate_queued_tiles(generator, s, block);
    return;
  }
  if (generator->kernel->schedule->with.persistent) {
    generate_loop(generator, s, block, s->tiles.count, own_block_count(generator));
    return;
  }
  bind_index(generator, s->tiles.index, scalar_of(generator, block));
  generate_block(generator, s->body);
}

// A reduction has one branch for full tiles and one for partial ones. If both read the same values, LLVM
// lifts their common work above them, where a whole tile of it must stay in registers.
static void generate_on_copies(Generator *generator, const Statement *s, Exprs reads) {
  if (!reads.count) {
    generate_reduce(generator, s);
    return;
  }
  const Tile *tile = tile_read_by(reads.items[--reads.count]);
  if (!tile || !tile->layout || tile == s->target) {
    generate_on_copies(generator, s, reads);
    return;
  }
  int count = 0;
  LLVMValueRef *values = tile_values(generator, tile, &count), *copies = tile_values(generator, tile, &count);
  inline_ptx(generator, "", NULL, copies, count, true, NULL, 0, true);
  set_tile(generator, tile, copies);
  generate_on_copies(generator, s, reads);
  set_tile(generator, tile, values);
}

static void generate_if(Generator *generator, const Statement *s) {
  LLVMBasicBlockRef after = begin_if(generator, evaluate_uniform(generator, s->branch.condition).base);
  // Each branch is there to spare work, which LLVM and ptxas would otherwise do on both paths.
  effect(generator, "", NULL, 0);
  const Statement *only = s->body.count == 1 ? s->body.items[0] : NULL;
  if (only && only->kind == STATEMENT_REDUCE)
    generate_on_copies(generator, only, statement_reads(generator->context, only));
  else
    generate_block(generator, s->body);
  end_if(generator, after);
}

static void generate_barrier(Generator *generator) {
  if (generator->has_wgmma)
    effect(generator, "fence.proxy.async.shared::cta;", NULL, 0);
  barrier_among_warps(generator);
}

static void generate_statement(Generator *generator, const Statement *s) {
  switch (s->kind) {
  case STATEMENT_BIND:
    bind_index(generator, s->bind.index,
               scalar_of(generator, index_value(generator, s->bind.index, s->bind.value)));
    break;
  case STATEMENT_ASSIGN: generate_assign(generator, s); break;
  case STATEMENT_REDUCE: generate_reduce(generator, s); break;
  case STATEMENT_JOIN: generate_join(generator, s); break;
  case STATEMENT_SCAN: generate_scan(generator, s); break;
  case STATEMENT_SORT: generate_sort(generator, s); break;
  case STATEMENT_SIEVE: generate_sieve(generator, s); break;
  case STATEMENT_COUNTING_SORT: generate_counting_sort(generator, s); break;
  case STATEMENT_DOT: generate_dot(generator, s); break;
  case STATEMENT_STORE:
    if (s->store.deferred)
      hold_store(generator);
    else
      generate_store(generator, s);
    flush_window(generator, s);
    break;
  case STATEMENT_LOOP:
    if (loaded_test(generator, s))
      generate_sieved_loop(generator, s, loaded_test(generator, s));
    else
      generate_loop(generator, s, index_value(generator, s->loop.index, s->loop.first), s->loop.end, NULL);
    break;
  case STATEMENT_IF: generate_if(generator, s); break;
  case STATEMENT_TILES: generate_tiles(generator, s); break;
  case STATEMENT_COPY: generate_copy(generator, s); break;
  case STATEMENT_ACQUIRE: generate_acquire(generator, s); break;
  case STATEMENT_RELEASE: generate_release(generator, s); break;
  case STATEMENT_SEND: generate_send(generator); break;
  case STATEMENT_FLUSH: generate_flush(generator); break;
  case STATEMENT_WAIT: generate_wait(generator, s); break;
  case STATEMENT_PING_PONG_WAIT: ping_pong_wait(generator); break;
  case STATEMENT_PING_PONG_SIGNAL: ping_pong_signal(generator); break;
  case STATEMENT_BARRIER: generate_barrier(generator); break;
  }
}

static void generate_block(Generator *generator, Block block) {
  EACH (s, block) {
    forget_values(generator);
    generate_statement(generator, *s);
  }
  forget_values(generator);
}

static void set_registers(Generator *generator, const char *direction, int count) {
  if (count)
    effect(generator,
           format_string(generator->context, "setmaxnreg.%s.sync.aligned.u32 %d;", direction, count), NULL,
           0);
}

// TMA needs only one of the copying warps.
static int busy_copy_warps(const Kernel *kernel) {
  EACH (ring, kernel->rings)
    if (!(*ring)->uses_tma)
      return kernel->copy_warps;
  return kernel->copy_warps > 0;
}

static void generate_copier(Generator *generator) {
  const Kernel *kernel = generator->kernel;
  generator->leads = true;
  set_registers(generator, "dec", kernel->copy_registers);
  generator->warps = kernel->copy_warps;
  LLVMBasicBlockRef after = begin_if(generator, warp_is_below(generator, busy_copy_warps(kernel)));
  generator->warp.limit = busy_copy_warps(kernel);
  start_rings(generator);
  generate_block(generator, kernel->copier);
  if (busy_copy_warps(kernel) > 1 && kernel->target->async_copy)
    effect(generator, "cp.async.wait_all;", NULL, 0);
  end_if(generator, after);
}

static void generate_computer(Generator *generator, Block statements) {
  generator->leads = !generator->kernel->copy_warps;
  set_registers(generator, "inc", generator->kernel->compute_registers);
  generator->warps = generator->kernel->schedule->with.warps;
  start_rings(generator);
  prepare_deferred_store(generator, statements);
  clear_private_sums(generator, statements);
  clear_candidates(generator, statements);
  bool has_ping_pong = block_holds(generator->kernel->body, STATEMENT_PING_PONG_WAIT);
  if (has_ping_pong)
    start_ping_pong(generator);
  generate_block(generator, generator->kernel->body);
  if (has_ping_pong)
    end_ping_pong(generator);
  if (generator->deferred)
    generate_flush(generator);
  await_box_stores(generator, statements);
  flush_private_sums(generator, statements);
  // Shared memory must outlive the other blocks' arrivals at its barriers.
  if (generator->kernel->schedule->with.multicast > 1)
    effect(generator, "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;", NULL, 0);
  if (generator->blocks > 1)
    end_cluster(generator);
}

static void prepare_handovers(Generator *generator, Block statements) {
  const Kernel *kernel = generator->kernel;
  int warps = kernel->schedule->with.warps;
  generator->warps = warps + kernel->copy_warps;
  LLVMBasicBlockRef after = begin_if(generator, is_first_holder(generator, &(Layout){0}));
  prefetch_maps(generator, all_statements(generator->context, kernel->copier));
  prefetch_maps(generator, statements);
  if (kernel_has_queue(kernel))
    initialise_queue(generator, warps + busy_copy_warps(kernel));
  initialise_barriers(generator);
  end_if(generator, after);
  effect(generator,
         kernel->schedule->with.multicast > 1
             ? "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;"
             : "bar.sync 0;",
         NULL, 0);
}

// The copying warps come last, so that the computing ones start a group of four.
static void generate_roles(Generator *generator) {
  const Kernel *kernel = generator->kernel;
  int warps = kernel->schedule->with.warps;
  Scalar warp = generator->warp;
  LLVMBasicBlockRef after =
      begin_if(generator, LLVMBuildNot(generator->builder, warp_is_below(generator, warps), ""));
  generator->warp.base = scalar_value(generator, scalar_add(generator, warp, scalar_constant(-warps)));
  generator->warp.limit = kernel->copy_warps;
  generate_copier(generator);
  LLVMBuildRetVoid(generator->builder);
  LLVMPositionBuilderAtEnd(generator->builder, after);
  forget_values(generator);
  generator->warp = warp;
  generator->warp.limit = warps;
}

static void find_thread(Generator *generator) {
  Emitter *emitter = generator->emitter;
  LLVMValueRef memory = LLVMAddGlobalInAddressSpace(emitter->module, LLVMArrayType2(emitter->i8, 0),
                                                    "shared_memory", SHARED_SPACE);
  LLVMSetAlignment(memory, 1024);
  generator->shared =
      (Scalar){.base = LLVMBuildPtrToInt(generator->builder, memory, emitter->i32, ""), .multiple = 1024};
  Scalar thread = {
      .base = special_register(generator, "tid.x"), .multiple = 1, .limit = generator->launch->threads};
  generator->lane = scalar_modulo(generator, thread, WARP_SIZE);
  generator->warp = scalar_divide(generator, thread, WARP_SIZE);
  if (generator->blocks > 1) {
    Scalar rank = {
        .base = special_register(generator, "cluster.ctarank"), .multiple = 1, .limit = generator->blocks};
    generator->warp = scalar_add(generator, generator->warp,
                                 scalar_scaled(generator, rank, generator->launch->threads / WARP_SIZE));
  }
  // The shuffle tells ptxas that a warp agrees on its number, so descriptors can stay in uniform registers.
  if (generator->has_dots && generator->warp.base)
    generator->warp.base = shuffle(generator, "idx", generator->warp.base, word_constant(generator, 0));
}

// The size of the workspace may not depend on the device, so a typical card's blocks decide.
static Expr *needs_queue(Context *context, const Kernel *kernel, Expr *tiles) {
  int64_t slots = (int64_t)kernel->target->card.processors * kernel->schedule->with.resident;
  return expr_less(context, expr_integer(context, slots), tiles);
}

static Expr *persistent_blocks(Context *context, const Kernel *kernel, Expr *tiles) {
  Expr *processors =
      expr_symbol(context, (Symbol){.role = SYMBOL_PROCESSORS, .name = "processors", .type = TYPE_I64});
  Expr *slots = expr_multiply(context, processors, expr_integer(context, kernel->schedule->with.resident));
  if (kernel_has_queue(kernel))
    return expr_select(context, needs_queue(context, kernel, tiles),
                       expr_binary(context, OP_MIN, tiles, slots), tiles);
  // As few clusters as take no more rounds: the rest would only compete for the cache and the power.
  Expr *one = expr_integer(context, 1), *cluster = expr_integer(context, kernel->schedule->with.multicast);
  Expr *steps = expr_ceil_divide(context, tiles, cluster);
  slots = expr_binary(context, OP_MAX, expr_binary(context, OP_FLOOR_DIVIDE, slots, cluster), one);
  Expr *rounds = expr_binary(context, OP_MAX, expr_ceil_divide(context, steps, slots), one);
  return expr_multiply(context, expr_ceil_divide(context, steps, rounds), cluster);
}

static Tensor *queue_counter(Context *context, const Kernel *kernel, Expr *is_needed) {
  Tensor *counter = NEW(context, Tensor);
  *counter = (Tensor){.name = format_string(context, "%s.queue", kernel->name),
                      .role = TENSOR_INTERMEDIATE,
                      .type = TYPE_I32,
                      .declared = true};
  PUSH(context, counter->shape,
       expr_select(context, is_needed, expr_integer(context, 1), expr_integer(context, 0)));
  return counter;
}

Launch *describe_launch(Context *context, const Kernel *kernel) {
  const Parameters *with = &kernel->schedule->with;
  const TilesStatement *tiles = &kernel->body.items[0]->tiles;
  Expr *blocks = with->persistent ? persistent_blocks(context, kernel, tiles->count) : tiles->count;
  Tensor *queue = kernel_has_queue(kernel)
                      ? queue_counter(context, kernel, needs_queue(context, kernel, tiles->count))
                      : NULL;
  blocks = expr_multiply(context, blocks, expr_integer(context, with->blocks));
  // More tiles than the kernel can number are refused by the runtime, as more blocks than a grid holds.
  blocks = expr_select(context, expr_less(context, tiles->index->symbol->extent, tiles->count),
                       expr_integer(context, INT64_MAX), blocks);
  Launch *launch = NEW(context, Launch);
  *launch = (Launch){.name = kernel->name,
                     .threads = (with->warps + kernel->copy_warps) * WARP_SIZE,
                     .shared_bytes = kernel->shared_bytes,
                     .cluster = cluster_blocks(kernel->schedule),
                     .blocks = blocks,
                     .queue = queue,
                     .step = kernel->step};
  return launch;
}

Emitter *generate_kernel(Context *context, const Kernel *kernel, Launch *launch) {
  Emitter *emitter = emitter_create(context, kernel->target->sm, kernel->float_type);
  // The variant that assumes nothing seldom runs, and its many addresses take LLVM longest.
  emitter->is_hurried = !kernel->memory->assumes_layout;
  Generator generator = {.context = context,
                         .emitter = emitter,
                         .builder = emitter->builder,
                         .kernel = kernel,
                         .launch = launch,
                         .blocks = kernel->schedule->with.blocks};
  Block statements = all_statements(context, kernel->body);
  EACH (s, statements) {
    generator.has_dots = generator.has_dots || (*s)->kind == STATEMENT_DOT;
    generator.has_wgmma = generator.has_wgmma || (*s)->kind == STATEMENT_WAIT;
  }
  emitter->function =
      LLVMAddFunction(emitter->module, "", LLVMFunctionType(emitter->nothing, NULL, 0, false));
  generator.entry = LLVMAppendBasicBlockInContext(emitter->llvm, emitter->function, "");
  LLVMBasicBlockRef start = LLVMAppendBasicBlockInContext(emitter->llvm, emitter->function, "");
  LLVMPositionBuilderAtEnd(emitter->builder, generator.entry);
  LLVMBuildBr(emitter->builder, start);
  LLVMPositionBuilderAtEnd(emitter->builder, start);
  forget_values(&generator);
  find_thread(&generator);
  prepare_tables(&generator);
  if (generator.blocks > 1)
    start_cluster(&generator, statements);
  if (kernel->rings.count || kernel_has_queue(kernel))
    prepare_handovers(&generator, statements);
  if (launch->starts_early)
    effect(&generator, "griddepcontrol.wait;", NULL, 0);
  if (launch->invites_next)
    effect(&generator, "griddepcontrol.launch_dependents;", NULL, 0);
  if (kernel->copy_warps)
    generate_roles(&generator);
  generate_computer(&generator, statements);
  LLVMBuildRetVoid(emitter->builder);
  declare_entry(&generator);
  return emitter;
}
