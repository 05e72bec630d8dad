"""nn.tsl is importable from anywhere, and means what NumPy says."""

import math

import numpy as np
import pytest

erf = np.vectorize(math.erf)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def rms(x, gain):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain


def attention(q, k, v, mask):
    k, v = k.repeat(2, 1), v.repeat(2, 1)
    return softmax(np.where(mask, q @ k.swapaxes(2, 3) / 2, -np.inf)) @ v


def rotary(x, cos, sin):
    a, b = np.split(x, 2, -1)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)


def conv2d(x, weights):
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 3), (1, 2))
    return np.einsum("byxcrs,frsc->byxf", windows, weights)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(x, w, u, input_bias, state_bias, h, c):
    for step in x:
        i, f, g, o = np.split(step @ w.T + input_bias + h @ u.T + state_bias, 4, -1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
    return c


def gru(x, w, u, input_bias, state_bias, h):
    for step in x:
        (xr, xz, xn), (hr, hz, hn) = (
            np.split(step @ w.T + input_bias, 3, -1),
            np.split(h @ u.T + state_bias, 3, -1),
        )
        z = sigmoid(xz + hz)
        h = (1 - z) * np.tanh(xn + sigmoid(xr + hr) * hn) + z * h
    return h


def cell(gates):
    rows = 3 * gates
    return {
        "X": (4, 2, 5),
        "W": (rows, 5),
        "U": (rows, 3),
        "InputBias": (rows,),
        "StateBias": (rows,),
        "H0": (2, 3),
    }


def paged_append(_keys, values, _k, v, _table, _start):
    values = values.copy()
    values[2, 1], values[0], values[1, 1] = v[0, 0], v[0, 1:], v[1, 0]
    return values


PRODUCT = {"X": (3, 4), "W": (5, 4)}
HEADS = {"Q": (1, 4, 3, 4), "K": (1, 2, 5, 4), "V": (1, 2, 5, 4)}
LABELS = np.array([1, -100, 0], np.int32)

CASES = {
    "linear": (PRODUCT, "Y", lambda x, w: x @ w.T),
    "linear_bias": ({**PRODUCT, "Bias": (5,)}, "Y", lambda x, w, b: x @ w.T + b),
    "linear_gelu": (
        {**PRODUCT, "Bias": (5,)},
        "Y",
        lambda x, w, b: (x @ w.T + b) * (1 + erf((x @ w.T + b) / 2**0.5)) / 2,
    ),
    "linear_residual": ({**PRODUCT, "Skip": (3, 5)}, "Y", lambda x, w, s: x @ w.T + s),
    "batch_matmul": ({"X": (2, 3, 4), "W": (2, 4, 5)}, "Y", np.matmul),
    "swiglu": (
        {"X": (3, 4), "Gate": (5, 4), "Up": (5, 4)},
        "Y",
        lambda x, g, u: x @ g.T / (1 + np.exp(-x @ g.T)) * (x @ u.T),
    ),
    "embedding": (
        {"Id": np.array([2, 0], np.int32), "Table": (3, 4)},
        "Y",
        lambda i, table: table[i],
    ),
    "softmax": ({"X": (3, 4)}, "Y", softmax),
    "log_softmax": ({"X": (3, 4)}, "Y", lambda x: np.log(softmax(x))),
    "cross_entropy": (
        {"Logits": (3, 4), "Label": LABELS},
        "Loss",
        lambda x, _: -np.log([softmax(x)[0, 1], 1, softmax(x)[2, 0]]),
    ),
    "layernorm": (
        {"X": (3, 4), "Gain": (4,), "Bias": (4,)},
        "Y",
        lambda x, g, b: (x - x.mean(1)[:, None]) / np.sqrt(x.var(1) + 1e-5)[:, None] * g + b,
    ),
    "rmsnorm": ({"X": (3, 4), "Gain": (4,)}, "Y", rms),
    "add_rmsnorm": (
        {"X": (3, 4), "Skip": (3, 4), "Gain": (4,)},
        "Y",
        lambda x, s, g: rms(x + s, g),
    ),
    "rotary": ({"X": (1, 2, 3, 8), "Cos": (3, 4), "Sin": (3, 4)}, "Y", rotary),
    "full_attention": (HEADS, "O", lambda *qkv: attention(*qkv, True)),
    "causal_attention": (
        HEADS,
        "O",
        lambda *qkv: attention(*qkv, np.tri(3, 5, 2, bool)),
    ),
    "paged_append": (
        {
            "Keys": (4, 2, 2, 3),
            "Values": (4, 2, 2, 3),
            "K": (2, 3, 2, 3),
            "V": (2, 3, 2, 3),
            "Table": np.array([[2, 0], [1, -1]], np.int32),
            "Start": np.array([1, 1], np.int32),
        },
        "Values",
        paged_append,
    ),
    "lstm": ({**cell(4), "C0": (2, 3)}, "LastC", lstm),
    "gru": (cell(3), "LastH", gru),
    "conv2d": ({"X": (1, 4, 5, 2), "Filter": (3, 2, 3, 2)}, "Y", conv2d),
}


@pytest.mark.parametrize("op", CASES)
def test_matches_numpy(tslc, op):
    shapes, output, expected = CASES[op]
    random = np.random.default_rng(0)
    inputs = {
        name: random.standard_normal(shape, np.float32) if isinstance(shape, tuple) else shape
        for name, shape in shapes.items()
    }
    flags = [
        word
        for name, array in inputs.items()
        for word in ("--in", f"{name}={tslc.save(f'{name}.npy', array)}")
    ]
    source = tslc.write(f'import "nn.tsl"\nexport f = {op}(T = f32)')
    tslc("run", source, "--device", "ref", *flags, "--out", f"{output}=result.npy")
    np.testing.assert_allclose(tslc.load("result.npy"), expected(*inputs.values()), rtol=1e-5, atol=1e-5)
