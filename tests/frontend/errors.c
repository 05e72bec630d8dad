// Each fault gets one error, at its place, with the cause and the fix.
#include "tests/frontend/rig.h"

#include <string.h>

typedef struct {
  const char *source;
  int column; // in the source's one line
  const char *cause, *fix;
} Fault;

static const char head[] =
    "op g<T = f32>(P: T[R], k: i32 = 1) -> (Q: T[R]) { Q[r] = P[r] * k }  fn half(x) = x / 2\n"
    "op f(A: f32[M, K], B: f32[N], H: bf16[M], s: f32) -> (Y: f32[M]) {\n";

static const Fault in_bodies[] = {
    {"Y[i] = A[i,k]", 12, "unknown name 'k'", "sum[k]"},
    {"Y[i] = sum[k] A[i,k] + A[i,k]", 28, "unknown name 'k'", "stops at '+'"},
    {"Y[i] = sum[k] A[i,k] * B[k]", 26, "runs over N in 'B', but over K in 'A'", "3:19: note"},
    {"Y[i] = sum[k] B[k] * A[i - 1,k] else 0", 30, "runs over K", "over N"},
    {"Y[i] = sum[r] B[i + r] else 0", 12, "'r' has no extent", "r < N"},
    {"Y[i] = sum[r] B[r] else 0", 12, "'r' has no extent", "only lone indices"},
    {"Y[i] = sum[r] B[1 * r]", 12, "'r' has no extent", "stands alone"},
    {"Y[i] = A[i]", 8, "'A' has 2 axes, but is read with 1 subscript", "defined here"},
    {"Y[i] = B", 8, "needs 1 subscript", "'B[i]'"},
    {"Y[i] = 1; g(B)", 12, "found '('", "a call names its results"},
    {"Y[i] = H(i)", 8, "not a function", "square brackets"},
    {"Y[i] = s[i]", 8, "takes no subscripts", ""},
    {"Y[i] = tahn(s)", 8, "unknown function 'tahn'", "'tanh'"},
    {"Y[i] = pow(s, 2)", 8, "unknown function 'pow'", "x ** y"},
    {"Y[i] = topk(B, 2)", 8, "unknown function 'topk'", "max(r)[v]"},
    {"Y[i] = median[k] A[i,k];", 24, "found ';'", "the reducers are"},
    {"Y[i] = median[k] (A[i,k])", 18, "found '('", "takes a rank"},
    {"Y[i] = where(True, 1, 0)", 14, "unknown name 'True'", "'true'"},
    {"Y[i] = h[i]", 8, "unknown tensor 'h'", "'H'"},
    {"Y[i] = t  t = 1", 8, "unknown name 't'", "before its use"},
    {"Y[i] = half(1, 2)", 8, "takes 1 argument, but is given 2", "defined here"},
    {"Y[i] = half(x = 1)", 13, "by position", ""},
    {"Y[i] = random(i)", 8, "takes 2 to 8 arguments, but is given 1", "random(seed, i, j)"},
    {"Y[i] = normal()", 8, "takes 2 to 8 arguments, but is given 0", "normal(seed, i, j)"},
    {"Y[i] = random(1, 2, 3, 4, 5, 6, 7, 8, i)", 8, "is given 9", "b * H + h"},
    {"Y[i] = normal(s, i)", 15, "are integers, but this is a float", "scale the result"},
    {"Y[i] = random(seed = 1, i)", 15, "by position", ""},
    {"Y[i] = randn(1, i)", 8, "unknown function 'randn'", "normal(seed, i)"},
    {"require random(1, M) < 2  Y[i] = 0", 9, "sizes and settings only", ""},
    {"Y[i] = max(s)", 8, "takes 2 arguments", "max[k]"},
    {"Y[i] = sum(1)[k] A[i,k]", 11, "'sum' takes no rank", "sum[r < K] max(r)[v]"},
    {"Y[i] = max(1, 2)[k] A[i,k]", 11, "takes one rank", "Y[r < K] = max(r)[v]"},
    {"Y[i] = argmin()[k] A[i,k]", 14, "takes one rank", "argmin(r)[v]"},
    {"Y[i] = min(K / 2)[k] A[i,k]", 12, "a rank must be an integer", "'//'"},
    {"Y[i] = max(k + 1)[k] A[i,k]", 12, "cannot use 'k', the index that is reduced", ""},
    {"Y[i] = argmax(1)[j, k] A[j,k]", 21, "takes one index", "k // N"},
    {"Y[i] = max(1)[k] A[i,k] * 2", 8, "can be read two ways", "(max(1)[k] A[i,k]) * 2"},
    {"t[r] = max(r)[k] B[k]  Y[i] = 1", 3, "'r' has no extent", "r < N"},
    {"fn r(x) = r(x)  Y[i] = r(1)", 11, "unknown function 'r'", "cannot recurse"},
    {"fn r(x) = x + y  Y[i] = 1", 15, "unknown name 'y'", ""},
    {"fn r(j) = B[j]  Y[i] = r(0.5) + r(1.5)", 13, "must be an integer", "3:24: note: in this call"},
    {"Y[i] = 1 Y[i] = 2", 10, "'Y' is defined twice", "3:1: note"},
    {"B[j] = 0 Y[i] = 1", 1, "is an input that this op does not update", ""},
    {"Y[i,j] = 1", 1, "has 1 axis, but is defined with 2 indices", ""},
    {"Y[i]: bf16 = 1", 7, "is f32, not bf16", "cast"},
    {"Y[s] = 1", 3, "cannot also be an index", ""},
    {"Y[i] = sum[k < 2, k < 2] 1", 19, "bound twice", ""},
    {"Y[i] = Y[i] + 1", 8, "'Y' depends on itself", "t - 1"},
    {"Y[i] = (Y[i - 1] else 0) + (Y[i + 1] else 0)", 29, "depends on itself", ""},
    {"a[i] = H[i] + Y[i]  Y[i] = a[i]", 15, "'a' and 'Y' depend on each other", "must be earlier"},
    {"a[i] = H[i] + (Y[i - 1] else 0)  Y[i] = a[i + 1] else 0", 41, "depend on each other", "no later"},
    {"a[i] = H[i] + (Y[i - 1] else 0)  Y[i] = sum[j] a[j]", 48, "depend on each other", ""},
    {"Y[i] = a[i - 1] else 0  a[i] = H[i]", 8, "'a' is read before it is defined", "depends on 'Y' in turn"},
    {"a[i] = b[i - 1] else 0  b[i] = a[i]  Y[i] = H[i]", 3, "'i' has no extent", "i < N"},
    {"a[i] = H[i] + (b[i - 1, 0] else 0)  b[i] = a[i]  Y[i] = b[i]", 16, "'b' has 1 axis", "defined here"},
    {"a[i] = H[i] + Y[i - 1]  Y[i] = a[i]", 15, "reaches -1", "else 0"},
    {"t = t + 1  Y[i] = t", 1, "depends on itself", ""},
    {"Y[i] = H[i - 1]", 8, "reaches -1", "else 0"},
    {"Y[i] = H[i + 1]", 8, "reaches M", "else 0"},
    {"Y[i] = H[i / 2]", 10, "must be an integer", "'//'"},
    {"t[i < M]: i32 = 0.5 * i Y[i] = t[i]", 17, "'t' is i32, but this value is a float", "i32(...)"},
    {"t: bool = 1  Y[i] = t", 11, "'t' is bool", "!= 0"},
    {"t = [1, N]  Y[i] = t[0]", 9, "a table holds constants", "formula"},
    {"t = [1, 2]  Y[i] = t[2]", 20, "out of range", ""},
    {"t = [1, 2]  Y[i] = t[i]", 22, "runs over", ""},
    {"Y[i] = bits(H[i] + 1)", 13, "has no type, so it has no bits", "'bits(f32(H[i] + 1))'"},
    {"Y[i] = from_bits(1, f32)", 18, "'1' is not a type", "the type comes first"},
    {"Y[i] = from_bits(f32, H[i])", 23, "bits are an integer", "'bits(x)'"},
    {"t: float = 1  Y[i] = t", 4, "unknown type 'float'", "'f32'"},
    {"Y[i] = sum[k if k] A[i,k]", 17, "must be a bool", "k != 0"},
    {"Y[i] = any[k] A[i,k]", 15, "must be a bool", ""},
    {"Y[i] = s ^ 2", 8, "works on integers", "'**'"},
    {"Y[i] = 2 ** 63", 8, "overflows", "2.0"},
    {"Y[i] = 9223372036854775807 + 1", 8, "overflows", ""},
    {"Y[i] = 9223372036854775808", 8, "does not fit", "float"},
    {"Y[i] = 2x", 8, "is not a number", "2 * N"},
    {"Y[i] = sum[k < i] A[i,k]", 16, "sizes and settings only", "if k < i"},
    {"Y[i] = sum[k <= i] A[i,k]", 14, "found '<='", "if k <= i"},
    {"Y[i] = argmax[j, k] A[j,k]", 18, "takes one index", ""},
    {"require s > 0  Y[i] = 1", 9, "sizes and settings only", ""},
    {"require M < 0  Y[i] = 1", 9, "'M < 0' does not hold", ""},
    {"mean[i] = 1 Y[i] = 1", 1, "'mean' is a keyword", ""},
    {"Y[i] = sum(B)", 11, "expected '['", "sum[k]"},
    {"Y[i] = 1 // the first row", 10, "does not start a comment", "'#'"},
    {"Y[i] = 1 // done", 13, "unknown name 'done'", "'#'"},
    {"Y[i] = 1 /* one */", 10, "does not start a comment", "'#'"},
    {"Y[i] = 1 / sum[k] A[i,k] * 2", 8, "two ways", "'(1 / sum[k] A[i,k]) * 2'"},
    {"Y[i] = max[k] A[i,k] * 4", 8, "two ways", "'max[k] (A[i,k] * 4)'"},
    {"Y[i] = sum[k] A[i,k] % 2", 8, "two ways", "parentheses"},
    {"Y[i] = 3 * B[i - 1] else 1 / N", 12, "after a fallback", "'(B[i - 1] else 1) / N'"},
    {"Y[i] = sum[j] B[j] == i", 8, "two ways", "'sum[j] (B[j] == i)' or '(sum[j] B[j]) == i'"},
    {"Y[i] = 2 * (1 - max[k] A[i,k] > s)", 17, "two ways", "'max[k] (A[i,k] > s)' or '(max[k] A[i,k]) > s'"},
    {"t[i] = mean[k] A[i,k] * s != 0  Y[i] = t[i]", 8, "two ways", "'mean[k] (A[i,k] * s != 0)'"},
    {"fn hit(i) = argmax[k] A[i,k] <= 2  Y[i] = hit(i)", 13, "two ways", "'(argmax[k] A[i,k]) <= 2'"},
    {"Y[i] = sum[j] sum[k] A[i,k] * B[j] >= 1", 15, "two ways", "'sum[k] (A[i,k] * B[j] >= 1)'"},
    {"Y[i] = where(sum[j] B[j] == i > 0, 1, 2)", 14, "two ways", "'sum[j] (B[j] == i)'"},
    {"Y[i] = where(0 < sum[j] B[j] == i, 1, 2)", 18, "two ways", "'(sum[j] B[j]) == i'"},
    {"Y[i] = where(any[j] (B[j] > 0) == (s > 0), 1, 2)", 14, "two ways", "'any[j] ((B[j] > 0) == (s > 0))'"},
    {"t[j < K + 2] = j  u[j < K + 1] = j  Y[i] = sum[k] t[k] * u[k] * A[i,k]", 60, "runs over K + 1",
     "'k < K'"},
    {"t[j < M + 1] = j  Y[i] = t[i]", 28, "runs over M + 1", "'i < M'"},
    {"t[j < M - 1] = j  Y[i] = t[i]", 28, "runs over", "'i < M', and say with 'else'"},
    {"Y[i] = sum[k] i32(A[i,k]) & 1", 8, "two ways",
     "'sum[k] (i32(A[i,k]) & 1)' or '(sum[k] i32(A[i,k])) & 1'"},
    {"Y[i] = sum[k < 9] k >> 1 & 3", 8, "two ways", "'(sum[k < 9] k) >> 1'"},
    {"Y[i] = sum[k if k <= i & (A[i,k] > 0)] 1", 22, "'&' binds more tightly", "'and'"},
    {"Y[i] = where((s > 0) | 0 < i < 3, 1, 2)", 14, "'|' binds more tightly", "'or'"},
    {"Y[i] = sum[j] B[B[j] > 0]", 17, "no mask", "sum[i if Keep[i]]"},
    {"Y = g(H, k = 3000000000)", 14, "'k' of 'g' is i32, which cannot hold 3000000000", ""},
    {"Y[i] = sum[k if k <= i & k < 3] A[i,k]", 22, "'&' binds more tightly", "'and'"},
    {"Y[i] += A[i,k]", 1, "'+=' is valid only in an update", "sum[k]"},
    {"Y[i] = i > 0 && i < 2", 14, "'&&'", "write 'and'"},
    {"Y[i] = i > 0 ? 1 : 2", 14, "'?'", "where("},
    {"Y[i] = 1 if i > 0 else 2", 10, "found 'if'", "where("},
    {"Y[i] = np.exp(s)", 8, "'np.exp' is not a name", "write 'exp'"},
    {"Y[i] = A[i][0]", 12, "found '['", "X[i,j]"},
    {"Y[i] = A[i,:]", 12, "found ':'", "no slices"},
    {"Y[i] = 2 \xE2\x88\x92 1", 10, "minus sign", "ASCII '-'"},
    {"Y[i] = (1 + s", 14, "')'", "3:8: note: this '(' is still open"},
    {"Y[i] = 1 +", 11, "expected an expression", ""},
    {"Y[i] = 1 + g(H)", 12, "'g' is an op", "as a statement"},
    {"Y[i] = g(H)", 3, "take no indices", "Y = g(...)"},
    {"Y, Z = g(H)", 1, "has 1 output, but this names 2", ""},
    {"Y, Z = 1", 4, "only a call of an op", ""},
    {"Y = g()", 5, "lacks the input 'P'", ""},
    {"Y = g(H, 1, 2)", 13, "only 2 inputs", "by name"},
    {"Y = g(A)", 7, "has rank 2", ""},
    {"Y = g(H[0])", 7, "whole tensor", ""},
    {"Y = g(H, P = H)", 14, "given twice", ""},
    {"Y = g(H, K = 1)", 10, "no input, setting or size named 'K'", "'k'"},
    {"Y = g(H, T = f32)", 7, "'H' is bf16, but the input 'P' of 'g' is f32", "convert it"},
    {"Y = g(H, k = s)", 14, "'k' is i32, but this value is a float", "cast"},
    {"t[i < M + 1] = 1.0  Y = g(t)", 21, "axis 0 of 'Y' is M", "M + 1"},
};

static void expect_fault(Context *context, const char *source, int line, const Fault *fault) {
  const char *text = refusal_of(context, source, NULL, "");
  expect_words(text, format_string(context, "test.tsl:%d:%d: error: ", line, fault->column));
  expect_words(text, fault->cause);
  expect_words(text, fault->fix);
  ck_assert_msg(error_count(context) == 1, "more than one error:\n%s", text);
}

TEST_EACH(a_fault_in_a_body_gets_one_error, COUNT_OF(in_bodies)) {
  Context *context = test_context();
  expect_fault(context, format_string(context, "%s%s\n}\n", head, in_bodies[_i].source), 3, &in_bodies[_i]);
}

// Each is near one of the faults above, but can mean only one thing.
static const char *const with_one_reading[] = {
    "Y[i] = where(sum[j] B[j] > 0, 1, 2)",
    "Y[i] = where(0 < sum[j] B[j] <= 5, 1, 2)",
    "Y[i] = where((sum[j] B[j] > 0) & (max[j] B[j] < 9), 1, 2)",
    "Y[i] = sum[j if sum[k] A[i,k] > B[j]] 1",
    "Y[i] = not max[j] B[j] > i",
    "t[i] = sum[k] A[i,k] > 0  Y[i] = where(t[i], 1, 2)",
    "t[i]: bool = sum[k] A[i,k] > 0  Y[i] = t[i]",
    "fn full(i) = min[k] A[i,k] > 0  Y[i] = where(full(i), 1, 2)",
    "Y[i] = i < sum[j] B[j]",
    "Y[i] = where(any[j] (B[j] > 0) & (s > 0), 1, 2)",
    "Y[i] = where(i & 1 == 0, 1, 2)",
    "Y[i] = B[H[i] > 0] + sum[j] B[i64(B[j] > 0)]",
};

TEST_EACH(what_has_one_reading_stands, COUNT_OF(with_one_reading)) {
  Context *context = test_context();
  ck_assert(lower_source(context, format_string(context, "%s%s\n}\n", head, with_one_reading[_i]), "f", ""));
}

#define ONE "op f(X: f32[N], I: i32[N]) -> (Y: f32) { Y = 1 } "

static const Fault in_files[] = {
    {"op f(X: f32[N]) -> (Y: f32[N]) { y[i] = X[i] }", 21, "'Y' is never defined", "is 'y' meant"},
    {"op f(X: f32[N]) -> (X: f32[N]) { }", 21, "'X' is defined twice", ""},
    {"op f(X: f32[M, N]) -> (X) { }", 24, "never updated", "'X[i,j] = "},
    {"op f(X: f32[..., N]) -> (X) { }", 26, "never updated", "'X[..., i] = "},
    {"op f(X: T[N]) -> (Y: f32) { Y = X[0] }", 9, "unknown type 'T'", "<T = bf16>"},
    {"op f(X: f32[N / 2]) -> (Y: f32) { Y = 1 }", 13, "must be an integer", "'//'"},
    {"op f(X: f32[n], n: i32) -> (Y: f32) { Y = 1 }", 13, "is an input, and cannot be a size", ""},
    {"op f(X: f32[-1]) -> (Y: f32) { Y = 1 }", 13, "is negative", ""},
    {"op f(X: f32[N] = 1) -> (Y: f32) { Y = 1 }", 18, "cannot have a default", ""},
    {"op f(k: i8 = 300) -> (Y: f32) { Y = k }", 14, "does not fit in i8", ""},
    {"op f<T>(X: T[N]) -> (Y: f32) { Y = 1 }", 7, "expected '='", "<T = bf16>"},
    {"op f<S = huge>() -> (Y: f32) { Y = S }", 10, "unknown name 'huge'", ""},
    {"op f(X: f32[N]) { Y = 1 }", 17, "expected '->'", "lists its outputs"},
    {"op f() -> () { }", 4, "has no output", ""},
    {"op f() -> (Y: f32) { Y = 1", 27, "the end of the file", "'}'"},
    {"Y[i] = 1", 2, "expected '='", "inside an op"},
    {"x = 1", 5, "expected '['", "inside an op"},
    {"T = [[1], [2]]", 6, "expected an expression", "a table has rank 1"},
    {"T = []", 5, "1 to 65536 entries, not 0", ""},
    {"T: i8 = [1, 0.5]", 13, "'T' is i8, but this value is a float", "cast"},
    {"T: word = [1]", 4, "unknown type 'word'", ""},
    {"T = [1]  export e = T()", 21, "is a table, not an op", ""},
    {"T = [1]  fn f(x) = T(x)", 20, "'T' is not a function", "square brackets"},
    {"T = [1]  fn f(x) = T", 20, "needs 1 subscript", ""},
    {"Code = [1]  fn f(x) = Cod[x]", 23, "unknown tensor 'Cod'", "'Code'"},
    {"fn h(x, x) = x", 9, "two parameters", ""},
    {"fn h(x) = X[x]", 11, "unknown tensor 'X'", ""},
    {"import norms", 8, "a quoted path", "norms.tsl"},
    {"import \"nowhere.tsl\"", 8, "cannot find", "-I"},
    {"import \"norms.tsl\" fn softmax(x) = x", 23, "defined twice", "norms.tsl:"},
    {"op f(S: f8e8m0[]) -> (Y: f32) { Y = S }  op g = grad f(S) -> (Y)", 56, "has no sign", ""},
    {ONE "op g = grad f(I) -> (Y)", 64, "only floats have gradients", ""},
    {ONE "op g = grad f(Z) -> (Y)", 64, "not an input of 'f'", "'X' and 'I'"},
    {ONE "op g = grad f(X, X) -> (Y)", 67, "that name is taken", ""},
    {ONE "op g = grad h(X) -> (Y)", 62, "unknown op 'h'", ""},
    {ONE "export e = f(M = 1)", 63, "no setting or size named 'M'", "'N'"},
    {ONE "export e = f(M ~ 1)", 63, "not a size", "'N'"},
    {ONE "export e = f(precision = high)", 75, "unknown precision", "'tf32'"},
};

TEST_EACH(a_fault_in_a_declaration_gets_one_error, COUNT_OF(in_files)) {
  expect_fault(test_context(), in_files[_i].source, 1, &in_files[_i]);
}

TEST(a_size_that_nothing_gives_must_be_fixed) {
  Context *context = test_context();
  const char *source = "op f(X: f32[N // 2]) -> (Y: f32) { Y = N }";
  lower_source(context, source, "f", "N=5");
  expect_words(refusal_of(context, source, "f", ""), "nothing gives the size 'N' its value");
}

TEST(one_run_reports_each_syntax_error) {
  Context *context = test_context();
  const char *text = refusal_of(context,
                                "op f(X: f32[N] -> (Y: f32) { fn a(x) = x  Y = 1 }\n"
                                "op g() -> (Y: f32) {\n"
                                "  a = (1 + \n"
                                "     * 2)\n"
                                "  b[i] = X[i\n"
                                "  Y = 1\n"
                                "op h() -> (Y: f32) { Y = 1 1 }\n",
                                NULL, "");
  static const char *const places[] = {"1:16: error", "4:6: error", "6:3: error", "7:1: error",
                                       "7:28: error"};
  for (int i = 0; i < COUNT_OF(places); i++)
    expect_words(text, places[i]);
  ck_assert_int_eq(error_count(context), COUNT_OF(places));
}

TEST(one_run_reports_each_fault_but_not_what_follows_from_it) {
  Context *context = test_context();
  refusal_of(context,
             "op f(X: f32[N]) -> (Y: f32[N]) { a[i] = X[j]  b[i] = a[i] + 1  Y[i] = b[i] + X[i, 0] }\n"
             "op g(X: f32[N]) -> (Y: f32[N]) { t = f(X)  Y[i] = t[i] + nothing }\n",
             NULL, "");
  ck_assert_int_eq(error_count(context), 3);
}
