// What a list of calls queues.
#include "tests/runtime/mock.h"

#include "ir/index/algebra.h"

#define COPY "op f(X: f32[N]) -> (Y: f32[N]) { Y[i] = X[i] }"
#define ITEM(place, n)                                                                                       \
  { module, ARGUMENTS(FLOATS(X, n), FLOATS(Y + (place), n)) }
#define RUN(...)                                                                                             \
  run((const tsl_item[]){__VA_ARGS__}, sizeof((const tsl_item[]){__VA_ARGS__}) / sizeof(tsl_item))

enum { X = 4096, Y = 100000, ROOM = 256000000 };

static Mock mock;
static tsl_error error;
static size_t workspace_bytes;

// What was queued, or else the message.
static const char *run(const tsl_item *items, int count) {
  mock.log[0] = '\0';
  tsl_device *device = mock_device(&mock, 0);
  tsl_status status = tsl_list_workspace_size(items, count, device, &workspace_bytes, &error);
  if (status == TSL_OK)
    status = tsl_list_launch(items, count, device, (void *)ROOM, workspace_bytes, NULL, &error);
  tsl_device_close(device);
  ck_assert(status == TSL_OK || !mock.log[0]);
  return status == TSL_OK ? mock.log : error.message;
}

static Argument integer(Expr *value) {
  return (Argument){.kind = ARGUMENT_INTEGER, .value = value};
}

// "small" below 10 points; else "split" into a cleared buffer of `scale` bytes a point, and "merge".
static tsl_module *two_variants(int64_t scale) {
  mock_start(&mock);
  Sketch s = sketch_start(COPY);
  Expr *n = sketch_size(&s, 0);
  sketch_build(&s, "sm_80");
  sketch_variant(&s, expr_less(s.context, n, sketch_number(&s, 10)));
  sketch_launch(&s, "small", n);
  sketch_table(&s, integer(n));
  sketch_variant(&s, NULL);
  Tensor *buffer = sketch_buffer(&s, expr_multiply(s.context, n, sketch_number(&s, scale)));
  Launch *split = sketch_launch(&s, "split", n);
  PUSH(s.context, split->zeroed, buffer);
  sketch_table(&s, (Argument){.kind = ARGUMENT_POINTER, .tensor = buffer});
  sketch_launch(&s, "merge", NULL);
  sketch_table(&s, integer(n));
  return sketch_finish(&s);
}

TEST(items_of_one_variant_share_launches_and_fills) {
  tsl_module *module = two_variants(4);
  ck_assert_str_eq(
      RUN(ITEM(0, 3), ITEM(1000, 100), ITEM(2000, 0), ITEM(3000, 4), ITEM(4000, 20), ITEM(5000, 5)),
      "small<<<7>>>(3 from 0, 4 from 3)\nsmall<<<5>>>(5 from 0)\nfill 256000000+768 with 0\n"
      "split<<<120>>>(256000000 from 0, 256000256 from 20)\nmerge<<<2>>>(20 from 0, 100 from 1)\n");
  ck_assert_int_eq(workspace_bytes, 768);
  tsl_module_free(module);
}

TEST(large_items_take_turns_in_the_workspace) {
  tsl_module *module = two_variants(16 << 20);
  ck_assert_str_eq(
      RUN(ITEM(0, 10), ITEM(1000, 11)),
      "fill 256000000+167772160 with 0\nsplit<<<10>>>(256000000 from 0)\nmerge<<<1>>>(10 from 0)\n"
      "fill 256000000+184549376 with 0\nsplit<<<11>>>(256000000 from 0)\nmerge<<<1>>>(11 from 0)\n");
  ck_assert_int_eq(workspace_bytes, 11 * (16 << 20));
  tsl_module_free(module);
}

TEST(each_item_takes_its_own_count_of_steps) {
  mock_start(&mock);
  Sketch s = sketch_start(COPY);
  Expr *step = expr_index(s.context, "t", sketch_size(&s, 0));
  sketch_build(&s, "sm_80");
  sketch_variant(&s, NULL);
  sketch_launch(&s, "a", NULL)->step = step;
  sketch_table(&s, integer(expr_add(s.context, step, sketch_size(&s, 0))));
  tsl_module *module = sketch_finish(&s);
  ck_assert_str_eq(RUN(ITEM(0, 3), ITEM(1000, 2)),
                   "a<<<2>>>(3 from 0, 2 from 1)\na<<<2>>>(4 from 0, 3 from 1)\na<<<1>>>(5 from 0)\n");
  tsl_module_free(module);
}

TEST(one_bad_item_stops_the_whole_list) {
  tsl_module *module = two_variants(4);
  ck_assert_str_eq(RUN(ITEM(0, 3), {module, ARGUMENTS(FLOATS(X, 3), FLOATS(Y + 1000, 4))}),
                   "f: item 1: axis 0 of Y has size 4, but must be N = 3 (from axis 0 of X)");
  ck_assert_str_eq(RUN(ITEM(0, 100), ITEM(1000, 3), ITEM(396, 3)),
                   "f: item 2 writes its Y, which overlaps the Y of item 0; give it memory of its own");
  ck_assert_str_eq(run(NULL, 0), "");
  ck_assert_int_eq(
      tsl_module_launch(module, NULL, ARGUMENTS(FLOATS(X, 3), FLOATS(Y, 3)), NULL, 0, NULL, &error),
      TSL_ERROR_ARGUMENT);
  tsl_module_free(module);
}

TEST(a_module_for_single_calls_is_launched_for_each_item) {
  mock_start(&mock);
  tsl_module *module = plain_module(COPY);
  ck_assert_str_eq(RUN(ITEM(0, 3), ITEM(1000, 4)), "k<<<1>>>()\nk<<<1>>>()\n");
  tsl_module_free(module);
}
