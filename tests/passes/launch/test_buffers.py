"""Values take turns in the buffers of the workspace, and find there whatever the last one left."""

import json

import pytest

# Each stage reads its neighbours, so none can overwrite the one before it.
STAGES = """op f(X: f32[N]) -> (Y: f32[N]) {
  a[i] = X[i] + (X[i + 1] else 0)
  b[i] = a[i] + (a[i + 1] else 1)
  c[i] = b[i] + (b[i + 1] else 2)
  d[i] = c[i] + (c[i + 1] else 3)
  Y[i] = d[i] + (d[i + 1] else 4)
}"""
# Which of the two that share a buffer is larger depends on the sizes.
UNLIKE = """op f(X: f32[M], W: f32[N]) -> (Y: f32) {
  a[i] = X[i] * X[i]
  s = sum[i] a[i]
  b[j] = W[j] * s
  Y = max[j] b[j]
}"""
# The second scatter's buffer is full of NaN and of the first's sums.
SCATTERS = """op f(X: f32[N], Id: i32[N]) -> (Y: f32[N]) {
  bad[i] = log(-1 - abs(X[i]))
  clean[i] = where(isnan(bad[i] + (bad[i + 1] else 0)), X[i], 0)
  a[v < N] = sum[i if Id[i] == v] clean[i]
  b[v] = a[v] + (a[v + 1] else 0)
  c[v < N] = sum[i if Id[i] == v] b[i]
  Y[v] = exp(-abs(c[v]))
}"""
# Its later steps are loaded before they are written, and `early` is read at every step.
LOOP = """op f(L: f32[N, N], B: f32[N]) -> (Y: f32[N]) {
  bad[i] = log(-1 - abs(B[i]))
  early[i] = where(isnan(bad[i] + (bad[i + 1] else 0)), B[i], 0)
  x[i < N] = early[i] - sum[j if j < i] L[i,j] * x[j] / N
  Y[i] = x[i] + (x[i + 1] else 0)
}"""
RESIDUAL = """op f(X: f16[M, N], W: f16[N, N], V: f16[N, N]) -> (Y: f32[M]) {{
  a[i,j]: f16 = X[i,j] * X[i,j]
  b[i, j < N]: f16 = {}
  Y[i] = sum[j] b[i,j] {}
}}"""
DEVICES = ["sim/sm_90a", "sim/sm_80", "gpu"]


def flags(tslc, program, stored):
    plan = "".join(f"store {name}\n" for name in stored.split())
    return [
        tslc.write(program),
        "--schedule",
        tslc.write(f"tessel-schedule 1\n{plan}complete\n", "plan.schedule"),
    ]


def workspace(tslc, words, typical, arch="sm_90a"):
    report = tslc("explain", *words, *tslc.each("--typical", typical), "--arch", arch, "--json").stdout
    return json.loads(report)["workspace_bytes"]


def verify(tslc, words, typical, sizes, device):
    words = [*words, *tslc.each("--typical", typical), *tslc.each("--size", sizes), *tslc.device(device)]
    assert "matches the reference" in tslc("run", *words, "--verify").stderr


@pytest.mark.parametrize("device", DEVICES)
def test_values_take_turns(tslc, device):
    words = flags(tslc, STAGES, "a b c d Y")
    assert workspace(tslc, words, "N=1024") == 2 * 4096
    assert workspace(tslc, [*words, "--disable", "buffer-reuse"], "N=1024") == 4 * 4096
    verify(tslc, words, "N=1024", "N=5003", device)


@pytest.mark.parametrize("sizes", ["M=2000 N=3", "M=3 N=9000", "M=0 N=70"])
def test_a_buffer_holds_its_largest_value_at_any_sizes(tslc, sizes):
    words = flags(tslc, UNLIKE, "a s b Y")
    assert workspace(tslc, words, "M=1024 N=512") == 4096 + 256
    verify(tslc, words, "M=1024 N=512", sizes, "sim")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("program", "stored"), [(SCATTERS, "bad a b c Y"), (LOOP, "bad early x Y")])
def test_a_fill_clears_what_the_last_value_left(tslc, program, stored, device):
    words = flags(tslc, program, stored)
    assert workspace(tslc, words, "N=64") == 2 * 256
    verify(tslc, words, "N=64", "N=37", device)


def test_a_small_fill_does_not_clear_a_large_buffer(tslc):
    program = """op f(X: f32[N], Id: i32[N]) -> (Y: f32[8]) {
      a[i] = X[i] * X[i]
      b[i] = a[i] + (a[i + 1] else 0)
      c[v < 8] = sum[i if Id[i] == v] b[i]
      Y[v] = exp(-c[v])
    }"""
    assert workspace(tslc, flags(tslc, program, "a b c Y"), "N=1048576") == 2 * (4 << 20) + 256


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu"])
@pytest.mark.parametrize(
    ("value", "later", "buffers"),
    [
        ("tanh(a[i,j])", "", 1),
        ("a[i,j] + sum[k] X[i,k] * W[j,k]", "", 1),
        ("tanh(a[i,j])", "* a[i,j]", 2),
        ("a[i,j] + a[i, N - 1 - j]", "", 2),
        ("a[i, N - 1 - j] + 1", "", 2),
        ("a[i,j] + sum[k] a[i,k] * W[j,k]", "", 2),
        ("a[i,j] / max[k] (a[i,k] + 1)", "", 2),
    ],
)
def test_only_an_elementwise_last_read_is_overwritten(tslc, value, later, buffers, device):
    words = flags(tslc, RESIDUAL.format(value, later), "a b Y")
    assert workspace(tslc, words, "M=4096 N=256") == buffers * 4096 * 256 * 2
    verify(tslc, words, "M=4096 N=256", "M=150 N=136", device)


def test_a_kernel_that_loads_by_the_read_only_path_overwrites_nothing(tslc):
    words = flags(tslc, RESIDUAL.format("tanh(a[i,j])", ""), "a b Y")
    assert workspace(tslc, words, "M=4096 N=256", "sm_80") == 2 * 4096 * 256 * 2
