// What a plan queues, in which context, and what happens when the driver fails.
#include "tests/runtime/mock.h"

#include "ir/index/algebra.h"
#include "runtime/module.h"

#include <inttypes.h>
#include <stdio.h>

#define COPY "op f(X: f32[M, N]) -> (Y: f32[M, N]) { Y[i,j] = X[i,j] }"
#define COPYING(m, n) ARGUMENTS(FLOATS(X, m, n), FLOATS(Y, m, n))

enum { X = 4096, Y = 100000000, ROOM = 256000000 };

static Mock mock;
static tsl_device *hopper, *rtx;
static tsl_error error;

static Sketch start(const char *text) {
  mock_start(&mock);
  hopper = mock_device(&mock, 0);
  rtx = mock_device(&mock, 1);
  return sketch_start(text);
}

static void finish(tsl_module *module) {
  tsl_device_close(hopper);
  tsl_device_close(rtx);
  tsl_module_free(module);
  ck_assert_int_eq(mock.live_modules, 0);
  ck_assert_int_eq(mock.table.references, 1);
  ck_assert_ptr_null(mock_current());
}

// What was queued, or else the message.
static const char *run(const tsl_module *module, tsl_device *device, const tsl_argument *arguments,
                       int count) {
  mock.log[0] = '\0';
  tsl_status status =
      tsl_module_launch(module, device, arguments, count, (void *)ROOM, 1 << 20, NULL, &error);
  return status == TSL_OK ? mock.log : error.message;
}

static void pass_integer(Sketch *s, Expr *value) {
  sketch_argument(s, (Argument){.kind = ARGUMENT_INTEGER, .value = value});
}

static void pass_pointer(Sketch *s, Tensor *tensor) {
  sketch_argument(s, (Argument){.kind = ARGUMENT_POINTER, .tensor = tensor});
}

static Launch *add_simple_build(Sketch *s, const char *arch, const char *name) {
  sketch_build(s, arch);
  sketch_variant(s, NULL);
  return sketch_launch(s, name, NULL);
}

// "fast" for aligned rows; else "split" into a cleared workspace, and "merge".
static tsl_module *two_variants(Sketch *s) {
  Context *c = s->context;
  Expr *misalignment =
      expr_binary(c, OP_MODULO, sketch_symbol(s, SYMBOL_ADDRESS, 0, 0), sketch_number(s, 16));
  Expr *contiguous = expr_binary(c, OP_EQUAL, sketch_symbol(s, SYMBOL_STRIDE, 0, 1), sketch_number(s, 1));
  sketch_build(s, "sm_80");
  sketch_variant(s, expr_and(c, expr_binary(c, OP_EQUAL, misalignment, sketch_number(s, 0)), contiguous));
  sketch_launch(s, "fast", sketch_size(s, 0))->shared_bytes = 80 << 10;
  pass_integer(s, sketch_symbol(s, SYMBOL_STRIDE, 0, 0));
  sketch_variant(s, NULL);
  Tensor *first = sketch_buffer(s, sketch_size(s, 1));
  Tensor *second = sketch_buffer(s, expr_multiply(c, sketch_size(s, 0), sketch_size(s, 0)));
  Launch *split = sketch_launch(s, "split", sketch_symbol(s, SYMBOL_PROCESSORS, 0, 0));
  PUSH(c, split->zeroed, second);
  pass_pointer(s, first);
  pass_pointer(s, second);
  Launch *merge = sketch_launch(s, "merge", NULL);
  PUSH(c, merge->zeroed, s->program->parameters.items[1]);
  pass_pointer(s, s->program->parameters.items[1]);
  return sketch_finish(s);
}

TEST(guards_choose_the_variant_and_only_it_is_loaded) {
  Sketch s = start(COPY);
  tsl_module *module = two_variants(&s);
  ck_assert_str_eq(run(module, hopper, COPYING(3, 5)), "fast<<<3>>>(5)\n");
  ck_assert_str_eq(run(module, hopper, ARGUMENTS(STRIDED(X, TSL_F32, LONGS(7, 9), 1, 1), FLOATS(Y, 1, 1))),
                   "fast<<<1>>>(0)\n");
  ck_assert_int_eq(mock.loads, 1);
  ck_assert_str_eq(run(module, hopper, ARGUMENTS(FLOATS(X + 4, 3, 5), FLOATS(Y, 3, 5))),
                   "fill 256000256+9 with 0\nsplit<<<132>>>(256000000, 256000256)\n"
                   "fill 100000000+60 with 0\nmerge<<<1>>>(100000000)\n");
  ck_assert_int_eq(mock.loads, 3);
  ck_assert_int_eq(tsl_module_preload(module, rtx, &error), TSL_OK);
  ck_assert_int_eq(mock.loads, 6);
  finish(module);
}

TEST(a_guard_holds_exactly_where_it_says) {
  Sketch s = start(COPY);
  Context *c = s.context;
  Expr *m = sketch_size(&s, 0), *n = sketch_size(&s, 1), *zero = sketch_number(&s, 0);
  Expr *conditions[] = {expr_less(c, sketch_number(&s, 4), m),
                        expr_binary(c, OP_LESS_EQUAL, m, sketch_number(&s, 24)),
                        expr_binary(c, OP_EQUAL, expr_binary(c, OP_MODULO, m, sketch_number(&s, 4)), zero),
                        expr_binary(c, OP_EQUAL, expr_binary(c, OP_MODULO, n, sketch_number(&s, 3)), zero),
                        expr_less(c, n, sketch_number(&s, 18)),
                        expr_binary(c, OP_NOT_EQUAL, m, n)};
  Expr *guard = expr_bool(c, true);
  for (int k = 0; k < COUNT_OF(conditions); k++)
    guard = expr_and(c, guard, conditions[k]);
  add_simple_build(&s, "sm_80", "yes");
  LAST(LAST(s.builds)->variants)->guard = expr_conjuncts(s.context, guard);
  sketch_variant(&s, NULL);
  sketch_launch(&s, "no", NULL);
  tsl_module *module = sketch_finish(&s);
  for (int i = 1; i < 30; i++)
    for (int j = 1; j < 20; j++)
      ck_assert_int_eq(run(module, hopper, COPYING(i, j))[0] == 'y',
                       i > 4 && i <= 24 && i % 4 == 0 && j % 3 == 0 && j < 18 && i != j);
  finish(module);
}

TEST(the_workspace_is_that_of_the_variant_that_runs) {
  Sketch s = start(COPY);
  tsl_module *module = two_variants(&s);
  const tsl_argument odd[] = {FLOATS(X + 4, 3, 5), FLOATS(Y, 3, 5)};
  size_t bytes;
  ck_assert_int_eq(
      tsl_module_workspace_size(module, hopper, ARGUMENTS(FLOATS(0, 3, 5), ABSENT), &bytes, &error), TSL_OK);
  ck_assert_uint_eq(bytes, 0);
  ck_assert_int_eq(tsl_module_workspace_size(module, hopper, odd, 2, &bytes, &error), TSL_OK);
  ck_assert_uint_eq(bytes, 265);
  ck_assert_int_eq(tsl_module_launch(module, hopper, odd, 2, (void *)ROOM, 264, NULL, &error),
                   TSL_ERROR_WORKSPACE);
  ck_assert_str_eq(error.message, "f: the workspace has 264 bytes, but these arguments need 265");
  ck_assert_int_eq(tsl_module_launch(module, hopper, odd, 2, NULL, 265, NULL, &error), TSL_ERROR_WORKSPACE);
  ck_assert_int_eq(tsl_module_launch(module, hopper, odd, 2, (void *)(ROOM + 16), 265, NULL, &error),
                   TSL_ERROR_WORKSPACE);
  ck_assert_int_eq(tsl_module_launch(module, hopper, odd, 2, (void *)X, 265, NULL, &error),
                   TSL_ERROR_ARGUMENT);
  ck_assert_str_eq(error.message, "f: the workspace overlaps X");
  const int64_t huge = (int64_t)1 << 32;
  ck_assert_str_eq(
      run(module, hopper, ARGUMENTS(STRIDED(X + 4, TSL_F32, LONGS(0, 0), huge, 1), FLOATS(Y, huge, 1))),
      "f: these sizes need a workspace larger than any memory");
  ck_assert(mock.launches == 0 && mock.loads == 0);
  ck_assert_int_eq(tsl_module_launch(module, hopper, odd, 2, (void *)ROOM, 265, (tsl_stream)&mock, &error),
                   TSL_OK);
  ck_assert_ptr_eq(mock.stream, &mock);
  finish(module);
}

TEST(empty_outputs_touch_no_driver) {
  Sketch s = start(COPY);
  tsl_module *module = two_variants(&s);
  mock.calls = 0;
  ck_assert_str_eq(run(module, hopper, ARGUMENTS(FLOATS(0, 3, 0), FLOATS(0, 3, 0))), "");
  ck_assert_int_eq(mock.calls, 0);
  finish(module);
}

TEST(too_many_blocks_queue_nothing) {
  Sketch s = start(COPY);
  add_simple_build(&s, "sm_80", "first");
  sketch_launch(&s, "second", sketch_size(&s, 0));
  tsl_module *module = sketch_finish(&s);
  const int64_t most = INT32_MAX, far = (int64_t)1 << 40;
  ck_assert_str_eq(
      run(module, hopper, ARGUMENTS(FLOATS(X, most + 1, 1), FLOATS(far, most + 1, 1))),
      "f: these sizes need 2147483648 blocks of the kernel second, but a launch can have at most 2147483647");
  ck_assert_int_eq(mock.launches, 0);
  ck_assert_str_eq(run(module, hopper, ARGUMENTS(FLOATS(X, most, 1), FLOATS(far, most, 1))),
                   "first<<<1>>>()\nsecond<<<2147483647>>>()\n");
  finish(module);
}

TEST(launches_with_one_step_take_turns_and_skip_empty_grids) {
  Sketch s = start(COPY);
  Expr *step = expr_index(s.context, "t", sketch_size(&s, 0)),
       *offset = expr_multiply(s.context, step, sketch_size(&s, 1));
  Launch *launch = add_simple_build(&s, "sm_80", "a");
  launch->step = launch->blocks = step;
  pass_integer(&s, offset);
  sketch_launch(&s, "b", NULL)->step = step;
  pass_integer(&s, offset);
  Expr *another = expr_index(s.context, "u", sketch_size(&s, 0));
  sketch_launch(&s, "c", NULL)->step = another;
  pass_integer(&s, another);
  tsl_module *module = sketch_finish(&s);
  ck_assert_str_eq(run(module, hopper, COPYING(3, 10)),
                   "b<<<1>>>(0)\na<<<1>>>(10)\nb<<<1>>>(10)\na<<<2>>>(20)\nb<<<1>>>(20)\n"
                   "c<<<1>>>(0)\nc<<<1>>>(1)\nc<<<1>>>(2)\n");
  finish(module);
}

TEST(scalars_arrive_rounded_to_their_type) {
  Sketch s = start("op f(a: bf16 = 1.001, n: i32 = -5) -> (Y: f32[1]) { Y[i] = a * n }");
  add_simple_build(&s, "sm_80", "k");
  for (int k = 0; k < 2; k++)
    sketch_argument(&s, (Argument){.kind = ARGUMENT_SCALAR, .tensor = s.program->parameters.items[k]});
  tsl_module *module = sketch_finish(&s);
  const tsl_argument near_one = {TSL_ARGUMENT_REAL, .real = 0.9999},
                     seven = {TSL_ARGUMENT_INTEGER, .integer = 7};
  ck_assert_str_eq(run(module, hopper, ARGUMENTS(ABSENT, ABSENT, FLOATS(Y, 1))),
                   "k<<<1>>>(4607182418800017408, -5)\n");
  ck_assert_str_eq(run(module, hopper, ARGUMENTS(near_one, seven, FLOATS(Y, 1))),
                   "k<<<1>>>(4607182418800017408, 7)\n");
  finish(module);
}

TEST(dense_rows_of_half_bytes_start_on_a_byte) {
  Sketch s = start("op f(X: i4[M, N]) -> (Y: f32[M, N]) { Y[i,j] = X[i,j] }");
  add_simple_build(&s, "sm_80", "k");
  pass_integer(&s, sketch_symbol(&s, SYMBOL_STRIDE, 0, 0));
  tsl_module *module = sketch_finish(&s);
  ck_assert_str_eq(run(module, hopper, ARGUMENTS(STRIDED(X + 1, TSL_I4, NULL, 2, 5), FLOATS(Y, 2, 5))),
                   "k<<<1>>>(6)\n");
  finish(module);
}

static tsl_module *copy_by_maps(void) {
  Sketch s = start(COPY);
  add_simple_build(&s, "sm_90a", "k");
  TensorMap map = {.rank = 2,
                   .extents = {sketch_size(&s, 1), sketch_size(&s, 0)},
                   .box = {32, 64},
                   .element_bytes = 4,
                   .swizzle_bytes = 128};
  map.strides[1] = expr_multiply(s.context, sketch_symbol(&s, SYMBOL_STRIDE, 0, 0), sketch_number(&s, 4));
  for (int k = 1; k >= 0; k--)
    sketch_argument(
        &s, (Argument){.kind = ARGUMENT_TENSOR_MAP, .tensor = s.program->parameters.items[k], .map = &map});
  return sketch_finish(&s);
}

TEST(tensor_maps_follow_the_arguments) {
  tsl_module *module = copy_by_maps();
  ck_assert_str_eq(run(module, hopper, ARGUMENTS(STRIDED(X, TSL_F32, LONGS(12, 1), 3, 5), FLOATS(Y, 3, 5))),
                   "k<<<1>>>(map 100000000, map 4096)\n");
  ck_assert(mock.map.rank == 2 && mock.map.element_bytes == 4 && mock.map.swizzle_bytes == 128);
  ck_assert(mock.map.extents[0] == 5 && mock.map.extents[1] == 3 && mock.map.strides[1] == 48 &&
            mock.map.box[1] == 64);
  finish(module);
}

TEST(a_tensor_map_is_encoded_again_only_when_it_changes) {
  tsl_module *module = copy_by_maps();
  for (int repeat = 0; repeat < 2; repeat++)
    ck_assert_str_eq(run(module, hopper, ARGUMENTS(FLOATS(X, 3, 8), FLOATS(Y, 3, 8))),
                     "k<<<1>>>(map 100000000, map 4096)\n");
  ck_assert_int_eq(mock.encodings, 2);
  run(module, hopper, ARGUMENTS(FLOATS(X, 4, 8), FLOATS(Y, 4, 8)));
  ck_assert(mock.encodings == 4 && mock.map.extents[1] == 4);
  run(module, hopper, ARGUMENTS(STRIDED(X, TSL_F32, LONGS(12, 1), 4, 8), FLOATS(Y, 4, 8)));
  ck_assert(mock.encodings == 6 && mock.map.strides[1] == 48);
  // More tensors than there is room to remember.
  for (int64_t address = X; address < X + 200 * 256; address += 256) {
    char launch[64];
    snprintf(launch, sizeof launch, "k<<<1>>>(map 100000000, map %" PRId64 ")\n", address);
    ck_assert_str_eq(run(module, hopper, ARGUMENTS(FLOATS(address, 3, 8), FLOATS(Y, 3, 8))), launch);
  }
  finish(module);
}

TEST(each_device_gets_its_best_arch_and_the_nearest_schedule) {
  Sketch s = start(COPY);
  add_simple_build(&s, "sm_80", "ampere");
  add_simple_build(&s, "sm_90a", "few");
  LAST(s.builds)->typical[0] = 1;
  add_simple_build(&s, "sm_90a", "many");
  LAST(s.builds)->typical[0] = 4096;
  tsl_module *module = sketch_finish(&s);
  ck_assert_str_eq(run(module, hopper, COPYING(1, 8)), "few<<<1>>>()\n");
  ck_assert_str_eq(run(module, hopper, COPYING(16, 8)), "few<<<1>>>()\n");
  ck_assert_str_eq(run(module, hopper, COPYING(200, 8)), "many<<<1>>>()\n");
  ck_assert_str_eq(run(module, rtx, COPYING(200, 8)), "ampere<<<1>>>()\n");
  finish(module);
}

TEST(a_device_that_nothing_fits_is_told_why) {
  Sketch s = start(COPY);
  add_simple_build(&s, "sm_90a", "k");
  add_simple_build(&s, "sm_80", "k")->shared_bytes = 160 << 10;
  tsl_module *module = sketch_finish(&s);
  ck_assert_str_eq(
      run(module, rtx, COPYING(1, 1)),
      "f: none of its code runs on the RTX (compute capability 8.6): it was built for sm_90a and sm_80 "
      "(with 163840 bytes of shared memory, where this GPU has 101376); add an --arch for this GPU when "
      "compiling");
  ck_assert_int_eq(error.status, TSL_ERROR_UNSUPPORTED);
  finish(module);
}

TEST(a_variant_with_too_much_shared_memory_is_passed_over) {
  Sketch s = start(COPY);
  add_simple_build(&s, "sm_80", "large")->shared_bytes = 160 << 10;
  sketch_variant(&s, NULL);
  sketch_launch(&s, "small", NULL);
  tsl_module *module = sketch_finish(&s);
  ck_assert_str_eq(run(module, hopper, COPYING(1, 1)), "large<<<1>>>()\n");
  ck_assert_str_eq(run(module, rtx, COPYING(1, 1)), "small<<<1>>>()\n");
  finish(module);
}

TEST(machine_code_is_used_only_where_it_runs) {
  Sketch s = start(COPY);
  add_simple_build(&s, "sm_80", "k");
  tsl_module *module = sketch_finish(&s);
  _Alignas(FORMAT_ALIGNMENT) static const char cubin[] = "\177ELF";
  module->plan.kernels.items[0].cubin = (Blob){cubin, 4};
  ck_assert_str_eq(run(module, hopper, COPYING(1, 1)), "k<<<1>>>()\n");
  ck_assert_int_eq(mock.cubin_loads, 0);
  ck_assert_str_eq(run(module, rtx, COPYING(1, 1)), "k<<<1>>>()\n");
  ck_assert_int_eq(mock.cubin_loads, 1);
  mock.contexts[1].id = 3;
  mock.refuses_cubins = true;
  ck_assert_str_eq(run(module, rtx, COPYING(1, 1)), "k<<<1>>>()\n");
  ck_assert(mock.cubin_loads == 1 && mock.loads == 3);
  finish(module);
}

TEST(no_device_means_the_current_context) {
  Sketch s = start(COPY);
  add_simple_build(&s, "sm_80", "k")->blocks = sketch_symbol(&s, SYMBOL_PROCESSORS, 0, 0);
  tsl_module *module = sketch_finish(&s);
  module->cuda = driver_retain(&mock.table);
  ck_assert_str_eq(run(module, NULL, COPYING(1, 1)), "f: this thread has no current CUDA context");
  mock.table.context_push(&mock.table, &mock.contexts[1]);
  ck_assert_str_eq(run(module, NULL, COPYING(1, 1)), "k<<<82>>>()\n");
  ck_assert_str_eq(run(module, hopper, COPYING(1, 1)), "k<<<132>>>()\n");
  ck_assert_ptr_eq(mock_current(), &mock.contexts[1]);
  // After a device reset the handle is the same, but the kernels are gone.
  mock.contexts[1].id = 3;
  ck_assert_str_eq(run(module, NULL, COPYING(1, 1)), "k<<<82>>>()\n");
  ck_assert_int_eq(mock.loads, 3);
  mock.table.context_pop(&mock.table);
  finish(module);
}

TEST(any_driver_call_may_fail_and_the_next_launch_recovers) {
  const tsl_argument odd[] = {FLOATS(X + 4, 3, 5), FLOATS(Y, 3, 5)};
  int failures = 0;
  for (bool failed = true; failed; failures += failed) {
    Sketch s = start(COPY);
    tsl_module *module = two_variants(&s);
    mock.failing_call = mock.calls + failures + 1;
    const char *outcome = run(module, hopper, odd, 2);
    failed = mock.calls >= mock.failing_call;
    ck_assert_msg(failed == (strstr(outcome, "mock failure 719") != NULL), "%s", outcome);
    ck_assert(!failed || error.status == TSL_ERROR_DRIVER);
    mock.failing_call = 0;
    ck_assert_ptr_nonnull(strstr(run(module, hopper, odd, 2), "merge<<<1>>>"));
    finish(module);
  }
  ck_assert_int_ge(failures, 12);
}

enum { THREADS = 8, ROUNDS = 500 };

static void *launch_many(void *module) {
  int failures = 0;
  for (int k = 0; k < ROUNDS; k++)
    failures += tsl_module_launch(module, k % 2 ? hopper : rtx, COPYING(3, 5), NULL, 0, NULL, NULL) != TSL_OK;
  return failures || mock_current() ? module : NULL;
}

TEST(threads_share_a_module_and_load_it_once_for_each_context) {
  Sketch s = start(COPY);
  tsl_module *module = two_variants(&s);
  pthread_t threads[THREADS];
  for (int k = 0; k < THREADS; k++)
    ck_assert_int_eq(pthread_create(&threads[k], NULL, launch_many, module), 0);
  for (int k = 0; k < THREADS; k++) {
    void *failed;
    pthread_join(threads[k], &failed);
    ck_assert_ptr_null(failed);
  }
  ck_assert_int_eq(mock.launches, THREADS * ROUNDS);
  ck_assert_int_eq(mock.loads, 2);
  finish(module);
}

TEST(a_signature_cannot_launch) {
  Sketch s = start(COPY);
  tsl_module *module = sketch_finish(&s);
  ck_assert_str_eq(run(module, hopper, COPYING(1, 1)), "f: the module holds only a signature, and no code");
  finish(module);
}
