// Which nests have one key, and what an opened or translated nest looks like.
#include "frontend/frontend.h"
#include "ir/nest/translate.h"
#include "tests/ir/fixture.h"

#include <string.h>

#define SIGNATURE                                                                                            \
  "op f(A: f32[M, K], B: f32[N, K], C: f32[M, K], D: f32[N, K], H: f16[M, K], E: f32[P, Q], F: f32[N, Q], "  \
  "G: f16[P, Q], s: f32 = 2, t: f32 = 2, u: f32 = 3) -> "
#define PRODUCT "(X: f32[M, N], Y: f32[M, N]) { X[i,j] = max(s * sum[k] A[i,k] * B[j,k], 0)\n"
#define OTHER_SIZES "(X: f32[M, N], Y: f32[P, N]) { X[i,j] = sum[k] A[i,k] * B[j,k]\n"

typedef struct {
  const char *text; // of an op with two definitions
  bool are_equal;
  int64_t typical_p; // 0 for that of the other sizes
  int strided;       // a parameter whose first axis is the inner one; 0 for none
} Pair;

static const Pair pairs[] = {
    {PRODUCT "Y[r,c] = max(t * sum[e] C[r,e] * D[c,e], 0) }", .are_equal = true},
    // The second's operands are created in the other order.
    {PRODUCT "Y[r,c] = max(0, (sum[e] D[c,e] * C[r,e]) * t) }", .are_equal = true},
    {"(X: f32[M, N], Y: f32[M, N]) { X[i,j] = sum[k < K] (A[i + k, k] else 0) * B[j,k]\n"
     "Y[i,j] = sum[k < K] D[j,k] * (C[k + i, k] else 0) }",
     .are_equal = true},
    {OTHER_SIZES "Y[i,j] = sum[k] E[i,k] * F[j,k] }", .are_equal = true},
    {OTHER_SIZES "Y[i,j] = sum[k] E[i,k] * F[j,k] }", .typical_p = 128},
    {OTHER_SIZES "require P % 3 == 0\nY[i,j] = sum[k] E[i,k] * F[j,k] }", .are_equal = false},
    {PRODUCT "Y[r,c] = max(t * sum[e] C[r,e] * D[c,e], 0) }", .strided = 2},
    {PRODUCT "Y[r,c] = max(u * sum[e] C[r,e] * D[c,e], 0) }", .are_equal = false},
    {PRODUCT "Y[r,c] = max(t * sum[e] C[r,e] * D[c,e], 1) }", .are_equal = false},
    {PRODUCT "Y[r,c] = max(t * max[e] (C[r,e] * D[c,e]), 0) }", .are_equal = false},
    {PRODUCT "Y[r,c] = max(t * sum[e] H[r,e] * D[c,e], 0) }", .are_equal = false},
    {"(X: f32[M, K], Y: f32[M, K]) { X[i,k] = A[i,k] * C[i,k]\nY[i,k] = A[i,k] * A[i,k] }",
     .are_equal = false},
    {"(X: f32[M, K], Y: f32[M, K]) { X[i,k] = A[i,k] * C[i,k] + A[i,k]\nY[i,k] = A[i,k] * C[i,k] + C[i,k] }",
     .are_equal = true},
};

static Setting setting_for(Context *context, const Pair *pair) {
  const char *text = format_string(context, SIGNATURE "%s", pair->text);
  Unit *unit = unit_load_text(context, "pair.tsl", text, strlen(text), (LoadOptions){0});
  Program *program = unit_lower(context, unit, unit_entry(context, unit, NULL), (FixedSettings){0});
  int64_t *sizes = NEW_ARRAY(context, int64_t, program->sizes.count);
  for (int i = 0; i < program->sizes.count; i++)
    sizes[i] =
        pair->typical_p && !strcmp(program->sizes.items[i].symbol->symbol->name, "P") ? pair->typical_p : 192;
  LayoutHint *layouts = NEW_ARRAY(context, LayoutHint, program->parameters.count);
  for (int i = 0; i < program->parameters.count; i++)
    layouts[i] = (LayoutHint){pair->strided && i == pair->strided ? 0 : 1, 16};
  Request request = {.typical = sizes, .layouts = layouts};
  Typical *typical = NEW(context, Typical);
  *typical = typical_sizes(context, program, &request);
  return (Setting){.context = context,
                   .program = program,
                   .typical = typical,
                   .memory = memory_create(context, program, &request, typical, true)};
}

static const Closed *close_definition(const Setting *setting, int number) {
  Context *context = setting->context;
  const Definition *definition = setting->program->definitions.items[number];
  Nest *nest = NEW(context, Nest);
  PUSH(context, nest->writes,
       (Write){definition->tensor, definition->indices, definition->indices, expr_bool(context, true),
               .value = definition->value});
  return nest_close(context, setting, nest, NULL);
}

static bool have_one_key(Context *context, const Closed *a, const Closed *b) {
  Table table = {0};
  void **slot = key_slot(context, &table, a);
  return key_slot(context, &table, b) == slot;
}

static void compare_keys(Context *context, void *argument) {
  const Pair *pair = argument;
  Setting setting = setting_for(context, pair);
  ck_assert_int_eq(have_one_key(context, close_definition(&setting, 0), close_definition(&setting, 1)),
                   pair->are_equal);
}

TEST_EACH(a_key_ignores_names_and_nothing_else, COUNT_OF(pairs)) {
  succeeds(compare_keys, &pairs[_i]);
}

static void open_and_translate(Context *context, void *argument) {
  Setting setting = setting_for(context, argument);
  const Closed *first = close_definition(&setting, 0), *second = close_definition(&setting, 1);
  Context *own = context_create();
  const Closed *opened = closed_open(own, first);
  ck_assert(have_one_key(context, first, nest_close(own, &opened->setting, opened->nest, NULL)));
  ck_assert_int_eq(opened->setting.program->parameters.count, 4);

  const Write *write = opened->nest->writes.items;
  Expr *part = expr_index(own, "k_part", write->indices.items[0]->symbol->extent);
  Tensor *states = tensor_create(own, "X.part0", TENSOR_INTERMEDIATE, TYPE_F32, write->tensor->shape);
  Expr *read = expr_read(own, states, (Expr *[]){part, write->indices.items[1]});
  Translation translation = translation_between(opened, second);
  Expr *image = translate_expr(&translation, read), *value = translate_expr(&translation, write->value);
  context_destroy(own);
  ck_assert_str_eq(expr_string(context, image), "Y.part0[e_part, c]");
  ck_assert_ptr_eq(value, second->nest->writes.items[0].value);
}

TEST(what_is_found_for_one_nest_takes_the_names_of_another) {
  succeeds(open_and_translate, &pairs[1]);
}
