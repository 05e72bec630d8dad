// The public compile API, as a C program uses it.
#include "tessel/compiler.h"
#include "tests/harness/harness.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char operators[] =
    "op row_sums<T = f32>(X: T[M, N], scale: f32 = 2) -> (Y: T[M]) { Y[i] = scale * sum[j] X[i,j] }\n"
    "export narrow = row_sums(T = f16, N = 8, M ~ [1, 4096], precision = exact)\n";

static tsl_source *load(const char *text) {
  tsl_source *source = NULL;
  tsl_error error = {0};
  ck_assert_msg(tsl_source_load_text("test.tsl", text, strlen(text), NULL, &source, &error) == TSL_OK, "%s",
                error.message);
  return source;
}

static tsl_options *options_for(const char *op) {
  tsl_options *options = tsl_options_create();
  tsl_options_set_op(options, op);
  tsl_options_set_cache(options, false);
  return options;
}

static void assert_holds(const char *text, const char *part) {
  ck_assert_msg(strstr(text, part), "'%s' is not in '%s'", part, text);
}

TEST(entries_are_described_as_declared) {
  tsl_source *source = load(operators);
  const tsl_entry *op = tsl_source_entry(source, 0), *exported = tsl_source_entry(source, 1);
  ck_assert(!tsl_source_entry(source, 2) && !tsl_source_entry(source, -1));
  ck_assert(!op->is_export && !op->in_library && exported->is_export && exported->in_library);
  ck_assert_str_eq(exported->op, "row_sums");
  ck_assert_int_eq(exported->choice_count, 2);
  ck_assert_str_eq(op->settings[0]->fallback, "f32");
  ck_assert_int_eq(op->parameter_count, 3);
  ck_assert_str_eq(op->parameters[0]->axes[1], "N");
  ck_assert(op->parameters[0]->type_is_setting && op->parameters[1]->role == TSL_SCALAR);
  ck_assert_str_eq(tsl_source_file(source, 0), "test.tsl");
  tsl_source_free(source);
}

TEST(a_signature_outlives_its_source_and_options) {
  tsl_source *source = load(operators);
  tsl_options *options = options_for("narrow");
  tsl_module *module = NULL;
  ck_assert_int_eq(tsl_compile_signature(source, options, &module, NULL), TSL_OK);
  tsl_source_free(source);
  tsl_options_free(options);
  ck_assert_int_eq(tsl_module_size_count(module), 1);
  ck_assert_int_eq(tsl_module_parameter(module, 0)->type, TSL_F16);
  tsl_module_free(module);
}

TEST(evaluation_follows_strides_and_defaults) {
  tsl_source *source = load(operators);
  tsl_options *options = options_for("row_sums");
  float x[] = {1, 2, 3, 4, 5, 6}, y[2] = {0};
  const int64_t shape[] = {2, 3}, strides[] = {-1, 2};
  tsl_argument arguments[] = {{TSL_ARGUMENT_TENSOR, .tensor = {x + 1, TSL_F32, 2, shape, strides}},
                              {.kind = TSL_ARGUMENT_NONE},
                              {TSL_ARGUMENT_TENSOR, .tensor = {y, TSL_F32, 1, shape, NULL}}};
  ck_assert_int_eq(tsl_evaluate(source, options, arguments, 3, NULL), TSL_OK);
  ck_assert(y[0] == 24 && y[1] == 18);
  tsl_error error;
  ck_assert_int_eq(tsl_evaluate(source, options, arguments, 2, &error), TSL_ERROR_ARGUMENT);
  ck_assert_str_eq(error.message, "row_sums takes 3 arguments, not 2");
  arguments[0].tensor.type = TSL_F16;
  ck_assert_int_eq(tsl_evaluate(source, options, arguments, 3, &error), TSL_ERROR_ARGUMENT);
  ck_assert_str_eq(error.message, "X must be f32, not f16");
  tsl_options_free(options);
  tsl_source_free(source);
}

static void measure_diagnostics(void *state, const char *text) {
  *(size_t *)state = strlen(text);
}

TEST(the_handler_gets_diagnostics_that_overflow_the_error) {
  char text[2048] = "";
  for (int i = 0; i < 12; i++)
    snprintf(text + strlen(text), sizeof text - strlen(text),
             "op f%d(X: f32[N]) -> (Y: f32[N]) { Y[i] = tahn(X[i]) }\n", i);
  tsl_source *source = load(text);
  tsl_options *options = tsl_options_create();
  size_t length = 0;
  tsl_options_on_diagnostics(options, measure_diagnostics, &length, false);
  tsl_error error;
  ck_assert_int_eq(tsl_source_check(source, options, &error), TSL_ERROR_SOURCE);
  assert_holds(error.message, "test.tsl:1:42: error: ");
  ck_assert(length > sizeof error.message && strlen(error.message) > sizeof error.message / 2);
  tsl_options_free(options);
  tsl_source_free(source);
}

static void keep_diagnostics(void *state, const char *text) {
  snprintf(state, sizeof((tsl_error *)NULL)->message, "%s", text);
}

TEST(the_handler_hears_of_a_costly_cliff_in_a_compilation_that_succeeds) {
  tsl_source *source = load("op f(X: f32[T, 8], W: f32[8, 8]) -> (H: f32[T, 8]) {\n"
                            "  H[t,i] = tanh(X[t,i] + sum[k] W[i,k] * (H[t - 1,k] else 0))\n}");
  tsl_options *options = options_for("f");
  tsl_options_add_typical(options, "T", 1000000);
  tsl_error heard = {0};
  tsl_options_on_diagnostics(options, keep_diagnostics, heard.message, false);
  tsl_module *module = NULL;
  ck_assert_int_eq(tsl_compile(source, options, &module, NULL), TSL_OK);
  assert_holds(heard.message, "test.tsl:2:3: warning: in f, ");
  tsl_module_free(module);
  tsl_options_free(options);
  tsl_source_free(source);
}

static void assert_refused(tsl_options *options, const char *message) {
  tsl_source *source = load(operators);
  tsl_module *module = NULL;
  tsl_error error;
  ck_assert_int_ne(tsl_compile(source, options, &module, &error), TSL_OK);
  ck_assert_ptr_null(module);
  assert_holds(error.message, message);
  tsl_source_free(source);
  tsl_options_free(options);
}

TEST(bad_options_are_named) {
  tsl_options *options = options_for("row_sums");
  tsl_options_add_arch(options, "sm_52");
  assert_refused(options, "no arch named 'sm_52'; choose sm_90a or sm_80");
  tsl_options_disable(options = options_for("row_sums"), "warp-drive");
  assert_refused(options, "named 'warp-drive'");
  tsl_options_add_typical(options = options_for("row_sums"), "M", -1);
  assert_refused(options, "the typical value of M must be from 0");
  tsl_options_set_layout(options = options_for("row_sums"), "X", (tsl_layout){2, 16});
  assert_refused(options, "X has rank 2, so its inner axis cannot be 2");
  tsl_options_set_layout(options = options_for("row_sums"), "X", (tsl_layout){0, 3});
  assert_refused(options, "the alignment of X must be");
  tsl_options_set_layout(options = options_for("row_sums"), "scale", (tsl_layout){0, 4});
  assert_refused(options, "no tensor named scale");
  tsl_options_set_precision(options = options_for("narrow"), "tf32");
  assert_refused(options, "narrow fixes its precision as exact");
}

TEST(missing_handles_and_files_are_errors) {
  tsl_source *source = NULL;
  tsl_module *module = NULL;
  ck_assert_int_eq(tsl_compile(NULL, NULL, &module, NULL), TSL_ERROR_ARGUMENT);
  ck_assert_int_eq(tsl_source_load_file(NULL, NULL, &source, NULL), TSL_ERROR_ARGUMENT);
  ck_assert_int_eq(tsl_source_load_file("absent.tsl", NULL, &source, NULL), TSL_ERROR_FILE);
  ck_assert(!source && !module);
}

static const struct {
  uintptr_t address;
  int64_t shape[2], strides[2];
  tsl_layout layout;
} layouts[] = {
    {256, {5, 64}, {64, 1}, {1, 16}}, {256, {5, 6}, {6, 1}, {1, 4}},   {258, {5, 64}, {64, 1}, {1, 2}},
    {256, {8, 3}, {1, 8}, {0, 16}},   {256, {1, 7}, {7, 1}, {1, 16}},  {256, {8, 1}, {1, 1}, {0, 16}},
    {256, {4, 4}, {16, 4}, {-1, 8}},  {256, {4, 8}, {-8, 1}, {1, 16}}, {256, {4, 3}, {0, 1}, {1, 16}},
};

TEST_EACH(layouts_are_read_from_strides, sizeof layouts / sizeof layouts[0]) {
  tsl_layout layout = tsl_tensor_layout(
      &(tsl_tensor){(void *)layouts[_i].address, TSL_BF16, 2, layouts[_i].shape, layouts[_i].strides});
  ck_assert_int_eq(layout.inner_axis, layouts[_i].layout.inner_axis);
  ck_assert_int_eq(layout.alignment, layouts[_i].layout.alignment);
}

typedef struct {
  const tsl_source *source;
  const tsl_options *options;
  tsl_module *module;
  pthread_t thread;
} Job;

static void *compile_job(void *argument) {
  Job *job = argument;
  tsl_compile(job->source, job->options, &job->module, NULL);
  return NULL;
}

TEST(threads_share_handles_and_get_the_same_bytes) {
  tsl_source *source = load(operators);
  tsl_options *options = options_for("narrow");
  enum { THREADS = 3 };
  Job jobs[THREADS];
  for (int i = 0; i < THREADS; i++) {
    jobs[i] = (Job){.source = source, .options = options};
    ck_assert_int_eq(pthread_create(&jobs[i].thread, NULL, compile_job, &jobs[i]), 0);
  }
  for (int i = 0; i < THREADS; i++) {
    pthread_join(jobs[i].thread, NULL);
    ck_assert_ptr_nonnull(jobs[i].module);
    size_t size, first_size;
    const void *bytes = tsl_module_bytes(jobs[i].module, &size),
               *first = tsl_module_bytes(jobs[0].module, &first_size);
    ck_assert(size == first_size && !memcmp(bytes, first, size));
  }
  for (int i = 0; i < THREADS; i++)
    tsl_module_free(jobs[i].module);
  tsl_options_free(options);
  tsl_source_free(source);
}

static void *check_long_sum(void *status) {
  static char text[40000];
  int length = sprintf(text, "op f(X: f32[N]) -> (Y: f32[N]) { Y[i] = 0");
  for (int k = 0; k < 2000; k++)
    length += sprintf(text + length, " + X[i] * %d", k);
  sprintf(text + length, " }");
  tsl_source *source = load(text);
  *(tsl_status *)status = tsl_source_check(source, NULL, NULL);
  tsl_source_free(source);
  return NULL;
}

TEST(a_small_stack_is_enough) {
  pthread_attr_t attributes;
  pthread_t thread;
  tsl_status status = TSL_ERROR_INTERNAL;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 128 << 10);
  ck_assert_int_eq(pthread_create(&thread, &attributes, check_long_sum, &status), 0);
  pthread_join(thread, NULL);
  pthread_attr_destroy(&attributes);
  ck_assert_int_eq(status, TSL_OK);
}

typedef struct {
  tsl_options *options;
  pthread_t caller;
  bool left_caller;
} Interrupter;

static void interrupt_after_pass(void *state, const char *pass, double seconds, const char *ir) {
  (void)pass, (void)seconds, (void)ir;
  Interrupter *interrupter = state;
  interrupter->left_caller |= !pthread_equal(pthread_self(), interrupter->caller);
  tsl_options_interrupt(interrupter->options);
}

TEST(a_handler_on_the_callers_thread_can_interrupt) {
  tsl_source *source = load(operators);
  Interrupter interrupter = {options_for("narrow"), pthread_self(), false};
  tsl_options_on_pass(interrupter.options, interrupt_after_pass, &interrupter, false);
  tsl_module *module = NULL;
  tsl_error error;
  ck_assert_int_eq(tsl_compile(source, interrupter.options, &module, &error), TSL_ERROR_INTERRUPTED);
  ck_assert_str_eq(error.message, "interrupted");
  ck_assert(!module && !interrupter.left_caller);
  tsl_options_free(interrupter.options);
  tsl_source_free(source);
}

TEST(a_settled_import_needs_no_file) {
  static const char text[] = "import \"absent.tsl\"\nop f(X: f32[N], W: f32[N]) -> (Y: f32[N]) {\n"
                             "unused[i] = W[i]; Y[i] = g(X[i]) }",
                    imported[] = "fn g(x) = 2 * x";
  tsl_options *options = options_for("f");
  tsl_options_add_import(options, &(tsl_import){"m.tsl", "absent.tsl", "g.tsl", imported, strlen(imported)});
  tsl_source *source = NULL;
  ck_assert_int_eq(tsl_source_load_text("m.tsl", text, strlen(text), options, &source, NULL), TSL_OK);
  tsl_options_free(options);
  ck_assert_str_eq(tsl_source_import(source, 0)->text, imported);
  ck_assert_ptr_null(tsl_source_import(source, 1));
  bool is_read[3];
  ck_assert_int_eq(tsl_find_inputs_read(source, NULL, is_read, 3, NULL), TSL_OK);
  ck_assert(is_read[0] && !is_read[1] && !is_read[2]);
  tsl_source_free(source);
}

TEST(saving_a_module_keeps_links_and_permissions) {
  char folder[] = "/tmp/tessel-test-XXXXXX", file[64], link[64];
  ck_assert_ptr_nonnull(mkdtemp(folder));
  sprintf(file, "%s/file", folder);
  sprintf(link, "%s/link", folder);
  ck_assert_int_eq(symlink("file", link), 0);
  tsl_source *source = load(operators);
  tsl_options *options = options_for("narrow");
  tsl_module *module = NULL;
  ck_assert_int_eq(tsl_compile_signature(source, options, &module, NULL), TSL_OK);
  ck_assert_int_eq(tsl_module_save_file(module, link, NULL), TSL_OK);
  ck_assert_int_eq(chmod(file, 0640), 0);
  ck_assert_int_eq(tsl_module_save_file(module, link, NULL), TSL_OK);
  struct stat status;
  ck_assert(!stat(link, &status) && (status.st_mode & 0777) == 0640);
  ck_assert_int_eq(chmod(file, 0440), 0);
  ck_assert_int_eq(tsl_module_save_file(module, link, NULL), TSL_ERROR_FILE);
  ck_assert(!unlink(file) && !unlink(link) && !rmdir(folder));
  tsl_module_free(module);
  tsl_options_free(options);
  tsl_source_free(source);
}
