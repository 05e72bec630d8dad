"""`...` in shapes, subscripts, reductions, functions, calls and gradients, through tslc."""

import numpy as np
import pytest

SOURCE = """
import "nn.tsl"
fn odd(n) = n % 2
op rows(X: f32[..., N], W: f32[...]) -> (Y: f32[..., N], Column: f32[N], All: f32, Best: i64[N]) {
  fn own(j) = X[..., j] * W[...]
  fn passed(row, j) = X[row, j]
  fn named(..., j) = own(j) + passed(..., j)
  top[...]   = max[j] named(..., j)
  Y[..., j]  = top[...] + (X[..., j - 1] else 0) - (mean[...] X[..., j]) + odd(...)
  Column[j]  = sum[... if W[...] > 0] X[..., j]
  All        = sum[..., j] X[..., j] * W[...]
  Best[j]    = argmax[...] X[..., j]
}
op heads(X: f32[..., H, D], Gain: f32[D], Table: f32[A, B, D]) -> (Y: f32[..., H, D]) {
  x = rmsnorm(X, Gain)
  table = softmax(Table)
  gain = softmax(Gain)
  Y[..., h, d] = x[..., h, d] * gain[d] + sum[a, b] table[a, b, d]
}
op scaled(X: f32[...M, N], Gain: f32[N]) -> (Y: f32[..., N]) {
  Y[...i, j] = X[...i, j] * Gain[j] * (i + 1) / M
}
op scaled_backward = grad scaled(X, Gain) -> (Y)
op heads_backward = grad heads(X, Gain) -> (Y)
"""
# Column-major arrays cannot have their leading axes walked as one.
LEADING = [((), "C"), ((5,), "C"), ((2, 3), "C"), ((2, 3), "F"), ((2, 1, 3, 2), "F")]


def draw(*shape, order="C"):
    return np.asarray(np.random.default_rng(len(shape)).standard_normal(shape), np.float32, order=order)


def run(tslc, source, op, inputs, outputs, *flags, device="sim"):
    words = [
        word
        for name, array in inputs.items()
        for word in ("--in", f"{name}={tslc.save(f'{name}.npy', array)}")
    ]
    words += tslc.each("--out", " ".join(f"{name}={name}.npy" for name in outputs))
    tslc("run", source, "--op", op, *tslc.device(device), *words, *flags)
    return [tslc.load(f"{name}.npy") for name in outputs]


def assert_close(got, wanted):
    for one, other in zip(got, wanted, strict=True):
        assert one.shape == np.shape(other)
        np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def rows(x, w):
    flat, weights = x.reshape(-1, x.shape[-1]), w.reshape(-1, 1)
    y = (flat * weights + flat).max(1, keepdims=True) + np.pad(flat, ((0, 0), (1, 0)))[:, :-1] - flat.mean(0)
    y += np.arange(len(flat))[:, None] % 2
    return y.reshape(x.shape), (flat * (weights > 0)).sum(0), (flat * weights).sum(), flat.argmax(0)


@pytest.mark.parametrize(
    ("leading", "order", "device"),
    [*((*each, "ref") for each in LEADING), ((2, 3), "C", "sim"), ((2, 3), "F", "sim")],
)
def test_subscripts_reductions_and_functions(tslc, leading, order, device):
    inputs = {"X": draw(*leading, 4, order=order), "W": draw(*leading, order=order)}
    got = run(tslc, tslc.write(SOURCE), "rows", inputs, ["Y", "Column", "All", "Best"], device=device)
    assert_close(got, rows(*inputs.values()))


@pytest.mark.parametrize(("leading", "order"), LEADING)
def test_a_callee_takes_any_leading_axes(tslc, leading, order):
    x, gain, table = draw(*leading, 3, 4, order=order), draw(4), draw(2, 5, 4)
    got = run(tslc, tslc.write(SOURCE), "heads", {"X": x, "Gain": gain, "Table": table}, ["Y"], device="ref")
    normal = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain
    assert_close(got, [normal * softmax(gain) + softmax(table).sum((0, 1))])


@pytest.mark.parametrize("form", [None, "tsl", "loop"])
def test_a_gradient_and_its_texts_keep_the_leading_axes(tslc, form):
    source = tslc.write(SOURCE)
    if form:
        tslc("compile", source, "--op", "scaled_backward", "--emit", form, "-o", "again.txt")
    x, gain, seed = draw(2, 3, 4, order="C" if form == "loop" else "F"), draw(4), draw(2, 3, 4) + 1
    inputs = {"X": x, "Gain": gain, "Y": x, "dY": seed}
    got = run(tslc, "again.txt" if form else source, "scaled_backward", inputs, ["dX", "dGain"])
    slope = seed * np.arange(1, 7).reshape(2, 3, 1) / 6
    assert_close(got, [slope * gain, (slope * x).sum((0, 1))])


@pytest.mark.parametrize("op", ["rows", "heads", "heads_backward"])
def test_emitted_source_is_the_same_op(tslc, op):
    tslc("compile", tslc.write(SOURCE), "--op", op, "--emit", "tsl", "-o", "again.tsl")
    sizes = tslc.each("--size", "...=2,3 " + ("N=4" if op == "rows" else "H=2 D=4 A=1 B=2"))
    first, second = (
        tslc("run", name, "--op", op, "--device", "ref", *sizes).stdout for name in ("op.tsl", "again.tsl")
    )
    assert "[2, 3, " in first
    assert first == second


def test_flags_and_exports_name_their_size(tslc):
    source = tslc.write(SOURCE + "export few = rows(... ~ 77, N = 8)")
    assert "77" in tslc("explain", source, "--op", "few").stdout
    assert "55" in tslc("explain", source, "--op", "rows", "--typical", "...=55").stdout
    words = ["run", source, "--device", "ref", "--size", "N=4", "--op"]
    assert "Y: f32[2, 3, 4]" in tslc(*words, "rows", "-D", "...=2,3").stdout
    assert "Y: f32[2, 0, 4]" in tslc(*words, "rows", "--size", "...=2,0").stdout
    assert "Y: f32[4]" in tslc(*words, "rows").stdout
    assert "Y: f32[6, 4]" in tslc(*words, "scaled", "--size", "M=6").stdout
    for order in "CF":
        given = ["--in", f"X={tslc.save('x.npy', draw(2, 3, 4, order=order))}"]
        assert "Y: f32[2, 3, 4]" in tslc(*words, "scaled", "-D", "M=6", *given).stdout
        assert "points" in tslc.refuse(*words, "scaled", "-D", "M=5", *given)


@pytest.mark.parametrize("other", [(3, 2), (6,), (1, 2, 3)])
def test_leading_shapes_must_agree_and_not_just_their_products(tslc, other):
    inputs = tslc.each("--in", f"X={tslc.save('x.npy', draw(2, 3, 4))} W={tslc.save('w.npy', draw(*other))}")
    message = tslc.refuse("run", tslc.write(SOURCE), "--op", "rows", "--device", "ref", *inputs)
    assert f"the leading axes of W are {list(other)}, but must be those of X, [2, 3]" in message


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("Y[..., j] = X[j, ...]", "'...' must come first"),
        ("Y[j, ...] = X[..., j]", "'...' must come first"),
        ("Y[i, j] = X[i, j]", "'Y' has leading axes, so its first subscript is '...'"),
        ("Y[..., j] = sum[i] X[i, j]", "'X' has leading axes"),
        ("Y[..., j] = X[..., j] * G[..., j]", "'G' has no leading axes"),
        ("t[j] = X[..., j]  Y[..., j] = t[j]", "'...' is not bound here"),
        ("fn f(j) = X[..., j]  t[j] = f(j)  Y[..., j] = t[j]", "'...' is not bound here"),
        ("Y[..., j] = X[... + 1, j]", "'...' stands alone"),
        ("Y[..., j] = X[..., j] + ...", "'...' stands alone"),
        ("Y[..., j] = sqrt(...)", "'sqrt' cannot take '...'"),
        ("Y[..., j] = X[..., j, j]", "is read with"),
        ("Y = plain(X)", "'X' has leading axes, but the 'A' of 'plain' has no '...'"),
        ("Y = wide(X, X)", "'X' has too few axes"),
        ("t = both(X, G)  Y[..., j] = 0", "differ in the leading axes"),
    ],
)
def test_misuse_is_refused(tslc, body, message):
    source = f"""
op plain(A: f32[M, N]) -> (B: f32[M, N]) {{ B[i,j] = A[i,j] }}
op wide(A: f32[..., M, N], C: f32[..., N]) -> (B: f32[..., N]) {{ B[..., j] = sum[m] A[..., m, j] }}
op both(A: f32[..., N], C: f32[..., N]) -> (B: f32[..., N]) {{ B[..., j] = A[..., j] + C[..., j] }}
op f(X: f32[..., N], G: f32[N]) -> (Y: f32[..., N]) {{ {body} }}"""
    assert message in tslc.refuse("check", tslc.write(source))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("op f(X: f32[N]) -> (Y: f32) { Y = sum[...] X[...] }", "no parameter of 'f' has any"),
        ("op f(X: f32[..., N], Z: f32[N, ...]) -> (Y: f32) { Y = 0 }", "'...' must come first"),
        ("op f(X: f32[...A], Z: f32[...B]) -> (Y: f32) { Y = 0 }", "they have one size"),
        ("fn f(x) = sum[...] x", "a function outside an op has no leading axes"),
    ],
)
def test_declarations_are_checked(tslc, source, message):
    assert message in tslc.refuse("check", tslc.write(source))


def test_the_kernel_is_that_of_the_flat_op(tslc):
    flat = "op f(X: bf16[M, K], W: bf16[N, K]) -> (Y: bf16[M, N]) { Y[i,j] = sum[k] X[i,k] * W[j,k] }"
    led = flat.replace("[M", "[...M").replace("[i,", "[...,")
    first, second = (tslc("compile", tslc.write(text), "--emit", "machine").stdout for text in (flat, led))
    assert first == second


PROGRAM = r"""
#include "led.h"
#include "gpu.h"
#include <stdio.h>
int main(void) {
  int64_t shape[] = {2, 3, 4}, swapped[] = {4, 8, 1};
  float values[24];
  for (int i = 0; i < 24; i++)
    values[i] = (float)i;
  gpu_start();
  tsl_tensor x = {gpu_copy_of(values, sizeof values), TSL_F32, 3, shape, NULL};
  tsl_tensor y = {gpu_allocate(6 * sizeof(float)), TSL_F32, 2, shape, NULL};
  tsl_shape found;
  tsl_error error;
  if (led_total_shapes(&x, &found, &error) || led_total(&x, &y, NULL, 0, NULL, &error))
    return puts(error.message);
  float *sums = host_copy_of(y.data, 6 * sizeof(float));
  printf("%d %d %g\n", found.rank, (int)found.extents[1], sums[5]);
  free(sums);
  x.strides = swapped;
  return led_total(&x, &y, NULL, 0, NULL, &error) != TSL_ERROR_ARGUMENT || puts(error.message) < 0;
}
"""


def test_a_library_serves_the_ranks_that_it_can_walk(shop):
    shop.build("op total(X: f32[..., N]) -> (Y: f32[...]) { Y[...] = sum[j] X[..., j] }", "led", "-D", "N=4")
    assert b"f32[..., 4]" in shop.read("led.h")
    shop.compile(shop.tslc.write(PROGRAM, "main.c"), "led.c")
    assert shop.simulate().splitlines() == [
        "2 3 86",
        "total: the leading axes of X, [2, 3], have strides that cannot be walked as one axis; "
        "pass a contiguous copy, or compile with --leading-axes 2",
    ]
