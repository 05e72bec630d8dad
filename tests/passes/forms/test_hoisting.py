"""Block scales leave a sum that has a condition, and the scales of blocks that it leaves out stay unread."""

import json

import numpy as np
import pytest

SOURCE = """op f(X: {0}[M, K], W: {0}[N, K], S: f32[N, (K + 127) // 128], n: i32) -> (Y: f32[M, N]) {{
  Y[i,j] = sum[k if {1}] X[i,k] * (W[j,k] * S[j, k // 128])
}}"""


def words_for(tslc, type, condition):
    schedule = tslc.write("tessel-schedule 1\nstore Y\ncomplete\nkernel 0 with hoist=1\n", "pinned.schedule")
    return [tslc.write(SOURCE.format(type, condition)), "--schedule", schedule, "--arch", "sm_90a"]


def test_a_length_leaves_the_bytes_to_the_tensor_cores(tslc):
    words = [*words_for(tslc, "f8e4m3", "k < n"), *tslc.each("--typical", "M=4096 N=4096 K=4096")]
    (kernel,) = json.loads(tslc("explain", *words, "--json").stdout)["kernels"]
    assert "hoist=1" in kernel["schedule"]
    assert ".f32.e4m3.e4m3" in tslc("compile", *words, "--emit", "ptx").stdout


@pytest.mark.parametrize(
    ("condition", "lets_in", "is_hoisted"),
    [
        ("k < n", lambda k, n: k < n, True),
        ("2 * k <= n and n > 0", lambda k, n: (2 * k <= n) & (n > 0), True),
        ("k >= n", lambda k, n: k >= n, False),
        ("n <= k < 140", lambda k, n: (n <= k) & (k < 140), False),
    ],
)
@pytest.mark.parametrize("n", [0, 128, 150, 1000])
def test_blocks_that_are_left_out_may_have_any_scale(tslc, condition, lets_in, is_hoisted, n):
    generator = np.random.default_rng(0)
    x, w = (generator.integers(-8, 8, (rows, 400), dtype=np.int8) for rows in (70, 40))
    k = np.arange(400)
    k = k[lets_in(k, n)]
    scales = np.full((40, 4), np.nan, np.float32)
    scales[:, np.unique(k // 128)] = 2.0 ** np.unique(k // 128)
    words = words_for(tslc, "i8", condition)
    assert ("hoist=1" in tslc("compile", *words, "--emit", "schedule").stdout) == is_hoisted
    for name, array in {"X": x, "W": w, "S": scales}.items():
        words += ["--in", f"{name}={tslc.save(f'{name}.npy', array)}"]
    tslc("run", *words, "--in", f"n={n}", "--device", "sim", "--out", "Y=Y.npy")
    assert np.array_equal(tslc.load("Y.npy"), x[:, k] @ (w[:, k] * scales[:, k // 128]).T)
