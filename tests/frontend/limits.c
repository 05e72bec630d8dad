// The stated limits are refused with their names, and below them cost is near linear.
#include "tests/frontend/rig.h"

// The head, then `step` for each number from 1 to `count`, in which @ is that number and $ the one before,
// then `middle`, then `close` as often.
typedef struct {
  const char *head, *step;
  int count;
  const char *middle, *close, *tail, *refusal;
} Repeated;

static void write_numbered(Text *text, const char *pattern, int number) {
  for (; *pattern; pattern++) {
    if (*pattern == '@' || *pattern == '$')
      text_print(text, "%d", number - (*pattern == '$'));
    else
      text_append(text, pattern, 1);
  }
}

static const char *spell_out(Context *context, const Repeated *repeated, int count) {
  Text text = {.context = context};
  text_print(&text, "%s", repeated->head);
  for (int i = 1; i <= count; i++)
    write_numbered(&text, repeated->step, i);
  write_numbered(&text, repeated->middle, count);
  for (int i = 0; i < count; i++)
    write_numbered(&text, repeated->close, i);
  text_print(&text, "%s", repeated->tail);
  return text_string(&text);
}

#define OPEN "op f(X: f32[N]) -> (Y: f32[N]) { "
#define CALL_LAST OPEN "Y[i] = f@(X[i]) }"

static const Repeated beyond[] = {
    {"", "# a comment of 32 bytes in all.\n", (SOURCE_LIMIT >> 5) + 1, "", "", "", "larger than 4 MiB"},
    {OPEN "Y[i] = ", "(", 257, "1", ")", "}", "nested more than 256"},
    {OPEN "Y[i] = ", "-", 100000, "1", "", "}", "more than 2048 operations deep"},
    {OPEN "Y[i] = ", "X[i] + ", 100000, "1", "", "}", "more than 2048 operations deep"},
    {OPEN "Y[i] = ", "sum[k@ < 2] ", 300, "1", "", "}", "nested more than 256"},
    {OPEN "t[", "k@ < 2, ", 17, "] = 1  Y[i] = 1", "", "}", "rank 16"},
    {"op f(X: f32[", "N, ", 17, "]) -> (Y: f32) { Y = 1", "", "}", "rank 16"},
    {"fn f(", "x@, ", 1025, ") = 1", "", "", "more than 1024 parameters"},
    {"fn f0(x) = x\n", "fn f@(x) = f$(x)\n", 300, CALL_LAST, "", "", "nested more than 256"},
    {"fn f0(x) = sin(x)\n", "fn f@(x) = f$(f$(x))\n", 60, CALL_LAST, "", "", "operations deep"},
    {"fn f0(x) = x\n", "fn f@(x) = f$(sin(x)) + f$(cos(x))\n", 60, CALL_LAST, "", "", "expands to more than"},
    {"op f0(X: f32[N]) -> (Y: f32[N]) { Y[i] = X[i] }\n",
     "op f@(X: f32[N]) -> (Y: f32[N]) { t = f$(X)  Y = f$(t) }\n", 60, "", "", "", "expands to more than"},
    {OPEN, "a@ = b@\n", 1000, "Y[i] = 1", "", "}", "too many errors"},
};

TEST_EACH(what_is_beyond_a_limit_is_refused, COUNT_OF(beyond)) {
  Context *context = test_context();
  expect_words(refusal_of(context, spell_out(context, &beyond[_i], beyond[_i].count), NULL, ""),
               beyond[_i].refusal);
  ck_assert_uint_lt(context_bytes(context), (size_t)1 << 30);
}

#define GRADIENT "} op g = grad f(X) -> (Y)"

static const Repeated within[] = {
    {OPEN "fn f0(j) = Y[j - 1] else X[j]\n", "fn f@(j) = where(j % (@ + 1) == 0, f$(j), 2 * f$(j))\n", 200,
     "Y[i] = f@(i)", "", GRADIENT, NULL},
    {OPEN "t0[i] = X[i]\n", "t@[i] = t$[i] + sin(t$[i + 1] else 0) * max[j] t$[j]\n", 1000, "Y[i] = t@[i]",
     "", GRADIENT, NULL},
    {"op h(X: f32[N]) -> (Y: f32[N]) { Y[i] = X[i] / sum[j] X[j] }" OPEN "t0 = h(X)\n", "t@ = h(t$)\n", 1000,
     "Y = h(t@)", "", GRADIENT, NULL},
    {OPEN "Y[i] = ", "X[i] * @.5 + ", 1000, "1", "", GRADIENT, NULL},
    {"fn f0(x) = x\n", "fn f@(x) = f$(x) * sin(f$(x))\n", 200, CALL_LAST, "", " op g = grad f(X) -> (Y)",
     NULL},
    {OPEN "fn f0(j) = X[j]\n", "fn f@(j) = where(f$(j) > 1, f$(j), -f$(j))\n", 200, "Y[i] = f@(i)", "",
     GRADIENT, NULL},
};

// Memory stands in for time: the arena frees nothing, so it counts nearly every step.
TEST_EACH(cost_is_near_linear, COUNT_OF(within)) {
  size_t bytes[2];
  for (int large = 0; large < 2; large++) {
    Context *context = test_context();
    lower_source(context, spell_out(context, &within[_i], within[_i].count / (large ? 1 : 10)), "g", "");
    bytes[large] = context_bytes(context);
  }
  ck_assert_uint_le(bytes[1], 15 * bytes[0]);
}
