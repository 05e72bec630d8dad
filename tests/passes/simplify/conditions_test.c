// The rewrites that bound loops change no value: of conditions drawn at random, and of loaded ranges and
// keys.
#include "tests/harness/harness.h"
#include "tests/passes/simplify/check.h"

enum { BATCHES = 8, PROGRAMS_OF_A_BATCH = 60 };

typedef struct {
  Context *context;
  uint64_t state;
} Drawer;

static const char *one_of(Drawer *drawer, const char *const *choices, int count) {
  drawer->state = drawer->state * 6364136223846793005U + 1442695040888963407U;
  return choices[(drawer->state >> 33) % (uint64_t)count];
}
#define ONE_OF(drawer, choices) one_of(drawer, choices, COUNT_OF(choices))

// In each form, a capital stands for a further draw: I for an integer, F for a float, C for a condition.
static const char *const integer_leaves[] = {
    "(j - i)",         "(i - j)",       "j", "k", "(k - i)", "i", "2", "(j - at[i])",
    "(2 * j - i + 1)", "(j - wide[i])", "r", "n"};
static const char *const integers[] = {"abs(I)",  "max(I, I)",      "min(I, I)", "(I // 2)", "(I // m)",
                                       "(I % n)", "(I % 3)",        "(I + I)",   "(I - I)",  "(3 * I)",
                                       "I ** 2",  "where(C, I, I)", "i64(C)",    "I"};
static const char *const float_leaves[] = {"f32(j - i)", "(j - i + 0.5)", "(j - x[i])", "(k - 1.0 * i)", "w",
                                           "1.5"};
static const char *const floats[] = {"abs(F)",   "(F / 2)", "(F / w)",   "(F * -4)",  "F ** 2",
                                     "(F + F)",  "(F - F)", "sqrt(F)",   "max(F, F)", "min(F, F)",
                                     "floor(F)", "(-F)",    "(0.5 * I)", "F"};
static const char *const condition_leaves[] = {"j <= i",     "j < 2",      "i == 1",
                                               "j == i + 1", "at[j] == i", "x[j] > 0"};
static const char *const conditions[] = {
    "I <= 2", "I < I",  "I == 1",   "I > r",     "I != I",  "0 <= I < 3",     "F < 2.25",    "F <= w",
    "F > -1", "F == 1", "(C or C)", "(C and C)", "(not C)", "where(C, C, C)", "((C) == (C))"};

static void write_form(Drawer *drawer, Text *text, const char *form, int depth) {
  for (; *form; form++) {
    const char *inner = *form == 'I'   ? depth ? ONE_OF(drawer, integers) : ONE_OF(drawer, integer_leaves)
                          : *form == 'F' ? depth ? ONE_OF(drawer, floats) : ONE_OF(drawer, float_leaves)
                          : *form == 'C' ? depth ? ONE_OF(drawer, conditions) : ONE_OF(drawer, condition_leaves)
                                         : NULL;
    if (!inner) {
      text_append(text, form, 1);
      continue;
    }
    text_print(text, "(");
    write_form(drawer, text, inner, depth - 1);
    text_print(text, ")");
  }
}

static void check_batch(Context *context, void *seed) {
  static const char *const reducers[] = {"sum", "mean", "max", "logsumexp", "prod"};
  Drawer drawer = {context, (uint64_t)(intptr_t)seed};
  for (int number = 0; number < PROGRAMS_OF_A_BATCH; number++) {
    Text condition = {.context = context};
    write_form(&drawer, &condition, "C", 2 + number % 3);
    const char *source =
        format_string(context,
                      "op f(x: f32[n], at: i32[n], wide: i64[n], y: f32[m], r: i32, w: f32) -> (Y: f32[n]) {"
                      " Y[i] = %s[j, k if %s] (x[j] + y[k]) }",
                      ONE_OF(&drawer, reducers), text_string(&condition));
    rewrite_checked(context, lower_text(context, source), "show-bounds", NULL);
  }
}

TEST_EACH(shown_bounds_let_in_the_same_points, BATCHES) {
  run_checked(check_batch, (void *)(intptr_t)(_i + 1));
}

#define OWNS "r < V if Ptr[r] <= z < Ptr[r + 1]"
static const char *const ranged[] = {
    "Y[z] = all[" OWNS "] (U[r] < X[z])",
    "Y[z] = X[z] + mean[y, r < V if Ptr[r] <= y < Ptr[r + 1]] U[r] * X[y]",
    "Y[z] = sum[y, r < V if Ptr[r] <= y < Ptr[r + 1] and r * r % 3 == z] X[y]",
    "Y[z] = mean[j, " OWNS " and Ptr[r] <= j <= z and X[j] < 1] X[j]",
    "Y[z] = logsumexp[j, " OWNS " and Ptr[r] <= j < Ptr[r + 1]] X[j]",
    "Y[z] = sum[j if any[r < V] (Ptr[r] <= z < Ptr[r + 1] and Ptr[r] <= j < Ptr[r + 1])] X[j] * (z - j)",
    "Y[z] = prod[r < V if 0 <= z - Ptr[r] < Ptr[V - r]] U[r]",
    "Y[z] = argmin[j if abs(X[j] - X[z]) <= 1] floor(X[j])",
};

static void check_ranged(Context *context, void *body) {
  const char *source = format_string(
      context, "op f(Ptr: i64[V + 1], U: f32[V], X: f32[N]) -> (Y: f32[N]) { %s }", (const char *)body);
  Program *program = lower_text(context, source);
  Request request = {.typical = (int64_t[]){100000, 10000000}};
  ck_assert_str_ne(program_text(context, rewrite_checked(context, program, NULL, &request)),
                   program_text(context, program));
}

TEST_EACH(loaded_ranges_are_searched_under_any_reducer, COUNT_OF(ranged)) {
  run_checked(check_ranged, (void *)ranged[_i]);
}
