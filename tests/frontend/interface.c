// Entries, signatures, choices, imports and the checks that are left to the launch.
#include "tests/frontend/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char library[] =
    "import \"norms.tsl\"\n"
    "op scale<T = bf16, U = T, Power = -1>(X: T[M, 2 * N], k: f32 = 0.5) -> (Y: U[M], Total: f32) {\n"
    "  Y[i] = k * sum[j] X[i,j] ** Power  Total = sum[i] Y[i] }\n"
    "op slope = grad scale(X) -> (Y)\n"
    "export narrow = scale(T = f16, N = 8, precision = exact, M ~ [1, 4096])\n";

TEST(a_library_holds_its_exports) {
  Context *context = test_context();
  Entries exports = unit_exports(context, load_source(context, library));
  ck_assert_int_eq(exports.count, 1);
  const Entry *entry = exports.items;
  ck_assert_str_eq(entry->op, "scale");
  ck_assert_int_eq(entry->choices.count, 2);
  ck_assert_int_eq(entry->typical.items[0].values.items[1], 4096);
  const Program *program = lower_source(context, library, "narrow", "Power=2 T=f16");
  ck_assert_str_eq(program->name, "narrow");
  ck_assert_int_eq(program->precision, PRECISION_EXACT);
  ck_assert_int_eq(program->sizes.count, 1);
  ck_assert_int_eq(program->parameters.items[2]->type, TYPE_F16);
  ck_assert(expr_is_integer(program->parameters.items[0]->shape.items[1], 16));
}

TEST(a_file_without_exports_exports_its_own_ops) {
  Context *context = test_context();
  Entries exports =
      unit_exports(context, load_source(context, "import \"norms.tsl\" op g = grad softmax(X) -> (Y)"));
  ck_assert_int_eq(exports.count, 1);
  ck_assert_str_eq(exports.items[0].name, "g");
}

TEST(a_gradient_has_a_signature_before_it_is_derived) {
  Context *context = test_context();
  const Unit *unit = load_source(context, library);
  Signature signature = unit_signature(context, unit, unit_entry(context, unit, "slope"));
  Text text = {.context = context};
  EACH (setting, signature.settings)
    text_print(&text, "%s%s=%s ", setting->is_type ? "type " : "", setting->name, setting->fallback);
  EACH (parameter, signature.parameters)
    text_print(&text, "%s:%s/%d%c ", parameter->name, parameter->type, parameter->shape.count,
               "iso"[parameter->role]);
  ck_assert_str_eq(text_string(&text),
                   "type T=bf16 type U=T Power=-1 X:T/2i k:f32/0s Y:U/1i Total:f32/0i dY:U/1i dX:T/2o ");
  ck_assert_int_eq(signature.sizes.count, 2);
}

static const char *const wrong_choices[][3] = {
    {"scale", "Pwoer=2", "did you mean 'Power'?"},
    {"scale", "k=2", "'k' is an input"},
    {"scale", "T=float", "takes a type, and 'float' is none"},
    {"scale", "Power=f16", "takes a number"},
    {"scale", "N=-1", "takes an integer from 0"},
    {"scale", "N=1.5", "takes an integer from 0"},
    {"narrow", "N=4", "'narrow' fixes 'N' here, so it cannot be 4"},
    {"slope", "T=i32 U=f32", "'X' is i32, and only floats have gradients"},
    {"sacle", "", "did you mean 'scale'?"},
};

TEST_EACH(wrong_choices_are_refused, COUNT_OF(wrong_choices)) {
  expect_words(refusal_of(test_context(), library, wrong_choices[_i][0], wrong_choices[_i][1]),
               wrong_choices[_i][2]);
}

// The body, sizes at which it is fine, sizes at which it is not, and the message.
static const char *const launch_checks[][4] = {
    {"require N % 2 == 0  Y[i] = 1", "N=4 M=1", "N=3 M=1", "the requirement 'N % 2 == 0' does not hold"},
    {"Y[i] = B[2 * i]", "N=2 M=3", "N=2 M=2", "'B[2 * i]' is out of range"},
    {"Y[i] = B[M - 1 - i]", "N=0 M=0", "N=3 M=2", "is out of range"},
    {"Y[i] = sum[k] B[k] * A[i + k]", "N=2 M=0", "N=2 M=2", "'A[i + k]' is out of range"},
    {"Y[i] = sum[k < M] A[k * M]", "N=3 M=2", "N=6 M=3", "'A[k * M]' is out of range"},
    {"Y[i < M] = 1", "N=2 M=2", "N=2 M=3", "differs from axis 0 of 'Y'"},
    {"Y = add(A, B)", "N=2 M=2", "N=2 M=3", "axis 0 of 'B'"},
    {"Y = even(A)", "N=2 M=2", "N=3 M=3", "in the call of 'even'"},
};

TEST_EACH(sizes_are_checked_before_anything_runs, COUNT_OF(launch_checks)) {
  Context *context = test_context();
  const char *const *check = launch_checks[_i];
  const char *source =
      format_string(context,
                    "op add(P: f32[K], Q: f32[K]) -> (R: f32[K]) { R[k] = P[k] + Q[k] }\n"
                    "op even(P: f32[K]) -> (R: f32[K]) { require K %% 2 == 0  R[k] = P[k] }\n"
                    "op f(A: f32[N], B: f32[M]) -> (Y: f32[N]) { %s }",
                    check[0]);
  const Program *program = lower_source(context, source, "f", "");
  ck_assert_int_eq(program->requirements.count, 1);
  expect_words(program->requirements.items[0].message, check[3]);
  evaluate_run(context, prepare_run(context, program, check[1], NULL));
  ck_assert_int_eq(lower_source(context, source, "f", check[1])->requirements.count, 0);
  expect_words(refusal_of(context, source, "f", check[2]), check[3]);
}

static const char *write_file(Context *context, const char *name, const char *bytes, size_t length) {
  const char *path = format_string(context, "%s/frontend test \xC3\xA9 %s", build_folder(), name);
  FILE *file = fopen(path, "wb");
  ck_assert(file && fwrite(bytes, 1, length, file) == length && !fclose(file));
  return path;
}

static const char *refusal_of_import(Context *context, const char *name, const char *bytes, size_t length) {
  const char *path = write_file(context, name, bytes, length);
  const char *text = refusal_of(context, format_string(context, "import \"%s\"", path), NULL, "");
  ck_assert(!remove(path));
  return text;
}

TEST(a_file_that_is_imported_twice_is_read_once) {
  Context *context = test_context();
  ck_assert_int_eq(unit_sources(load_source(context, "import \"block.tsl\" import \"./norms.tsl\"")).count,
                   4);
}

TEST(a_cycle_of_imports_is_refused) {
  const char text[] = "import \"frontend test \xC3\xA9 cycle.tsl\"";
  expect_words(refusal_of_import(test_context(), "cycle.tsl", text, strlen(text)), "imports form a cycle");
}

TEST(utf16_and_binary_files_are_named) {
  expect_words(refusal_of_import(test_context(), "mark.tsl", "\xFF\xFEo\0p\0", 6), "is UTF-16");
  expect_words(refusal_of_import(test_context(), "wide.tsl", "o\0p\0", 4), "is UTF-16");
  expect_words(refusal_of_import(test_context(), "data.tsl", "\x93NUMPY\1\0", 8), "is not text");
}
