"""Points that are grouped by a loaded key, and rows that offsets divide among groups."""

import json
import re

import numpy as np
import pytest

# The rewrites choose by the typical sizes, and the simulator runs small ones.
TYPICAL = {"M": 4096, "K": 4, "E": 64, "D": 1024, "N": 512, "B": 2}
SIZES = {"M": 150, "K": 2, "E": 5, "D": 40, "N": 24, "B": 2}

ROWS = "X: bf16[M, D], W: bf16[E, N, D], Id: i32[M]"
PAIRS = "X: bf16[M, D], W: bf16[E, N, D], Id: i32[M, K]"
GATHERED = {
    "product": (ROWS, "Y: bf16[M, N]", "Y[m,n] = sum[d] X[m,d] * W[Id[m],n,d]"),
    "epilogue": (
        f"{ROWS}, Bias: bf16[E, N]",
        "Y: bf16[N, M]",
        "Y[n,m] = tanh((sum[d] W[Id[m],n,d] * X[m,d]) + Bias[Id[m],n]) + m",
    ),
    "dropped": (ROWS, "Y: f32[M, N]", "Y[m,n] = sum[d] X[m,d] * (W[Id[m],n,d] else 0)"),
    "filtered": (PAIRS, "Y: f32[M, N]", "Y[m,n] = sum[k, d if 0 <= Id[m,k] < E] X[m,d] * W[Id[m,k],n,d]"),
    "named": (ROWS, "Y: f32[M, N]", "w[m,n,d] = W[Id[m],n,d]\nY[m,n] = sum[d] X[m,d] * w[m,n,d]"),
    "one_hot": (ROWS, "Y: f32[M, N]", "Y[m,n] = sum[e, d] (Id[m] == e) * X[m,d] * W[e,n,d]"),
    "dense_then_picked": (
        PAIRS,
        "Y: bf16[M, N]",
        "h[m,e,n] = sum[d] X[m,d] * W[e,n,d]\nY[m,n] = sum[k] max(h[m,Id[m,k],n], 0)",
    ),
    "two_layers": (
        f"{PAIRS}, Down: bf16[E, D, N], Share: f32[M, K]",
        "Y: bf16[M, D]",
        "h[m,k,n]: bf16 = silu(sum[d] X[m,d] * W[Id[m,k],n,d])\n"
        "Y[m,d] = sum[k, n] Share[m,k] * h[m,k,n] * Down[Id[m,k],d,n]",
    ),
    "both_layers_kept": (
        f"{PAIRS}, Down: bf16[E, D, N]",
        "H: bf16[M, K, N], Y: bf16[M, K, D]",
        "H[m,k,n] = sum[d] X[m,d] * W[Id[m,k],n,d]\nY[m,k,d] = sum[n] H[m,k,n] * Down[Id[m,k],d,n]",
    ),
    "quantised": (
        "X: bf16[M, D], W: i8[E, N, D], Scale: bf16[E, N], Id: i32[M]",
        "Y: f32[M, N]",
        "Y[m,n] = sum[d] X[m,d] * ((W[Id[m],n,d] else 0) - 8) * (Scale[Id[m],n] else 1)",
    ),
    "dense_then_weighted": (
        f"{PAIRS}, Share: f32[M, K]",
        "Y: bf16[M, N]",
        "w[m,e < E] = sum[k] (Id[m,k] == e) * Share[m,k]\n"
        "h[m,e,n] = tanh(sum[d] X[m,d] * W[e,n,d])\nY[m,n] = sum[e] w[m,e] * h[m,e,n]",
    ),
    "integers": (
        "X: i8[M, D], W: i8[E, N, D], Id: i32[M]",
        "Y: i32[M, N]",
        "Y[m,n] = sum[d] X[m,d] * W[Id[m],n,d]",
    ),
    "masked_rows": (ROWS, "Y: f32[M, N]", "Y[m,n] = sum[d if X[m,d] > 0 and d != 3] X[m,d] * W[Id[m],n,d]"),
    "then_scattered": (
        ROWS,
        "Y: f32[E, N]",
        "Y[e,n] = sum[m, d if Id[M - 1 - m] == e] X[m,d] * W[Id[m],n,d]",
    ),
    "own_groups": (
        "X: bf16[B, M, D], W: bf16[B, E, D, N], Id: i32[B, M]",
        "Y: f32[B, M, N]",
        "Y[b,m,n] = sum[d] X[b,m,d] * W[b,Id[b,m],d,n]",
    ),
    "two_keys": (
        "X: f32[M, D], W: f32[E, B, N, D], Id: i32[M]",
        "Y: f32[M, N]",
        "Y[m,n] = sum[d] X[m,d] * W[Id[m],Id[M - 1 - m] % B,n,d]",
    ),
}
GRADIENTS = {
    "product": "X, W",
    "two_layers": "X, W, Down, Share",
    "dropped": "X, W",
    "dense_then_picked": "X, W",
    "dense_then_weighted": "X, W, Share",
}

TERMS = "X: f32[M], Id: i32[M]"
OF_KEY = "m if Id[m] == e"
KEYED = {
    "product": (TERMS, "Y: f32[E]", f"Y[e] = prod[{OF_KEY}] (1 + X[m] / 8)"),
    "rows": ("X: bf16[M, D], Id: i32[M]", "Y: bf16[E, D]", f"Y[e,d] = sum[{OF_KEY}] X[m,d]"),
    "argmax_of_rows": (
        "X: f32[M, D], Id: i32[M]",
        "Y: i64[E, D]",
        f"Y[e,d] = argmax[{OF_KEY}] floor(X[m,d])",
    ),
    "filtered_mean": (
        "X: f32[M, D], Id: i32[M]",
        "Y: f32[E, D]",
        f"Y[e,d] = mean[{OF_KEY} and X[m,0] > 0] X[m,d] * e",
    ),
    "largest": (TERMS, "Y: f32[E, 3]", f"Y[e,r] = max(r)[{OF_KEY}] X[m]"),
    "ranks": (TERMS, "Y: i64[E, 3]", f"Y[e,r] = argmin(r)[{OF_KEY}] floor(X[m])"),
    "pairs": (
        "X: f32[M, K, D], Id: i32[M, K]",
        "Y: f32[E]",
        "Y[e] = prod[m, k, d if Id[m,k] + 1 == e and d < 2] (1 + X[m,k,d] / 8)",
    ),
    "own_groups": (
        "X: f32[B, M], Id: i32[B, M]",
        "Y: f32[B, E]",
        "Y[b,e] = prod[m if Id[b,m] == e] (1 + X[b,m] / 8)",
    ),
    "two_keys": (
        TERMS,
        "Y: f32[E, K]",
        "Y[e,k] = prod[m if Id[m] == e and Id[M - 1 - m] == k] (1 + X[m] / 8)",
    ),
    **{
        f"count_{name}": (
            "Id: i32[M], Room: f32[E]",
            "Y: i64[M]",
            f"c[e < E, m < M] = sum[j if j {test} m] (Id[j] == e)\nY[m] = c[Id[m], m] else -1",
        )
        for name, test in {"before": "<", "so_far": "<=", "after": ">"}.items()
    },
}

OFFSETS = "X: bf16[M, D], W: bf16[E, N, D], Start: i32[E + 1]"
OWNS = "Start[e] <= m < Start[e + 1]"
RAGGED = {
    "product": (OFFSETS, "Y: bf16[M, N]", f"Y[m,n] = sum[e < E, d if {OWNS}] X[m,d] * W[e,n,d]"),
    "bias_and_activation": (
        f"{OFFSETS}, Bias: f32[E, N]",
        "Y: f32[N, M]",
        f"Y[n,m] = tanh(sum[e < E if {OWNS}] (Bias[e,n] + sum[d] X[m,d] * W[e,n,d]))",
    ),
    "largest": (OFFSETS, "Y: f32[M, N]", f"Y[m,n] = max[e < E if {OWNS}] sum[d] X[m,d] * W[e,n,d]"),
    "lengths": (
        OFFSETS,
        "Y: f32[M, N]",
        "Y[m,n] = sum[e < E, d if Start[e] <= m and m < Start[e] + Start[e + 1] // 3] X[m,d] * W[e,n,d]",
    ),
    "update": (
        f"{OFFSETS}, Y: f32[M, N]",
        "Y",
        f"Y[m,n] += sum[e < E, d if {OWNS}] X[m,d] * W[e,n,d]",
    ),
}
STARTS = {
    "uneven": [0, 3, 3, 140, 141, 150],
    "short_of_the_ends": [7, 20, 20, 20, 90, 100],
    "falling": [0, 100, 30, 130, 60, 150],
    "outside": [-(2**31), -5, 70, 400, 2**31 - 1, 10],
}


def keys(kind, shape, groups):
    random = np.random.default_rng(1)
    ids = (groups ** random.random(shape) - 1).astype(np.int32)
    if kind == "outside":
        ids.flat[::7] = np.resize([-1, groups, 2**31 - 1, -(2**31)], ids.flat[::7].shape)
    return ids


def source(tslc, program, gradient=None):
    inputs, outputs, body = program
    backward = f"\nop g = grad f({gradient}) -> (Y)" if gradient else ""
    return [
        tslc.write(f"op f({inputs}) -> ({outputs}) {{\n{body}\n}}{backward}"),
        "--op",
        "fg"[bool(gradient)],
    ]


def each_used(tslc, flag, sizes, program):
    text = program[0] + program[1]
    used = [f"{name}={value}" for name, value in sizes.items() if re.search(rf"[\[ ]{name}\b(?!:)", text)]
    return tslc.each(flag, " ".join(used))


def verify(tslc, program, words, data, sizes=SIZES):
    """Returns the plan."""
    name, array = data
    known = ["--in", f"{name}={tslc.save('data.npy', array)}"]
    tslc("run", *words, *known, *each_used(tslc, "--size", sizes, program), "--verify", "--device", "sim")
    return json.loads(tslc("explain", *words, "--json").stdout)


def ids_for(program, kind, sizes=SIZES):
    axes = re.search(r"Id: i32\[(.*?)\]", program[0]).group(1).split(", ")
    return "Id", keys(kind, [sizes[axis] for axis in axes], sizes["E"])


def is_ragged(plan):
    return any("ragged=1" in kernel["schedule"] for kernel in plan["kernels"])


def sweep_beyond(names, *kept):
    return [pytest.param(name, marks=() if name in kept else pytest.mark.sweep) for name in names]


@pytest.mark.parametrize("name", sweep_beyond(GATHERED, "dense_then_weighted"))
def test_gathered_operands_are_grouped(tslc, name):
    program = GATHERED[name]
    words = [*source(tslc, program), *each_used(tslc, "--typical", TYPICAL, program)]
    takes_strays = name in ("dropped", "filtered", "one_hot", "quantised", "dense_then_weighted")
    assert is_ragged(verify(tslc, program, words, ids_for(program, "outside" if takes_strays else "inside")))


@pytest.mark.parametrize("name", sweep_beyond(GRADIENTS, "product"))
def test_both_gradients_use_tensor_cores_and_one_grouping(tslc, name):
    program = GATHERED[name]
    words = [*source(tslc, program, GRADIENTS[name]), *each_used(tslc, "--typical", TYPICAL, program)]
    plan = verify(tslc, program, words, ids_for(program, "inside"))
    assert plan["predicted_us"] < 8 * plan["floor_us"] + 100
    assert sum(".start" in " ".join(map(str, kernel["writes"])) for kernel in plan["kernels"]) == 1


@pytest.mark.parametrize(
    ("name", "groups"),
    [
        *(
            pytest.param(name, 512, marks=() if name == "count_after" else pytest.mark.sweep)
            for name in KEYED
        ),
        *(pytest.param(name, 50000, marks=pytest.mark.sweep) for name in ("own_groups", "count_after")),
    ],
)
def test_reductions_by_key_become_segments(tslc, name, groups):
    program, sizes = KEYED[name], SIZES | {"M": 700, "E": 9}
    typical = TYPICAL | {"M": 65536, "E": groups}
    words = [*source(tslc, program), *each_used(tslc, "--typical", typical, program), "--deterministic"]
    plan = verify(tslc, program, words, ids_for(program, "outside", sizes), sizes)
    assert ".earlier" in str(plan) or ".points" in str(plan)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("reducer", "order"), [("sum", "and j <= m"), ("logsumexp", "and j > m and X[j] < 1"), ("max", "")]
)
def test_terms_with_the_same_key_take_totals(tslc, reducer, order):
    program, sizes = (
        (TERMS, "Y: f32[M]", f"Y[m] = {reducer}[j if Id[j] == Id[m] {order}] X[j]"),
        {"M": 2500, "E": 4},
    )
    plan = verify(
        tslc,
        program,
        [*source(tslc, program), "--typical", "M=100000"],
        ids_for(program, "outside", sizes),
        sizes,
    )
    assert plan["predicted_us"] < 300


@pytest.mark.sweep
@pytest.mark.parametrize(
    "order", ["(a < m or a == m and b < k)", "a * K + b <= m * K + k", "(k < b or b == k and a > m)"]
)
def test_counts_over_pairs_are_sorted(tslc, order):
    program = ("Id: i32[M, K]", "Y: i32[M, K]", f"Y[m,k] = sum[a, b if Id[a,b] == Id[m,k] and {order}] 1")
    words = [*source(tslc, program), "--typical", "M=50000", "--typical", "K=4"]
    assert verify(tslc, program, words, ids_for(program, "outside"))["predicted_us"] < 300


@pytest.mark.sweep
def test_more_groups_than_the_sort_expects(tslc):
    program, sizes = KEYED["product"], {"M": 40, "E": 70000}
    words = [*source(tslc, program), "--typical", "M=65536", "--typical", "E=2000"]
    verify(tslc, program, words, ("Id", np.resize(np.array([69999, 4463, 0], np.int32), 40)), sizes)


def test_only_the_rows_with_stray_keys_are_nan(tslc):
    program = ("X: f32[M, D], W: f32[E, N, D], Id: i32[M]", "Y: f32[M, N]", GATHERED["product"][2])
    ids, random = keys("outside", SIZES["M"], SIZES["E"]), np.random.default_rng(2)
    x, w = (
        random.integers(-3, 4, [SIZES[axis] for axis in axes]).astype(np.float32) for axes in ("MD", "END")
    )
    data = [
        word
        for name, array in {"X": x, "W": w, "Id": ids}.items()
        for word in ("--in", f"{name}={tslc.save(name + '.npy', array)}")
    ]
    tslc(
        "run",
        *source(tslc, program),
        *each_used(tslc, "--typical", TYPICAL, program),
        *data,
        "--device",
        "sim",
        "--out",
        "Y=y.npy",
    )
    is_stray = (ids < 0) | (ids >= len(w))
    wanted = np.einsum("md,mnd->mn", x, w[np.where(is_stray, 0, ids)])
    np.testing.assert_array_equal(tslc.load("y.npy"), np.where(is_stray[:, None], np.nan, wanted))


@pytest.mark.sweep
@pytest.mark.parametrize("empty", ["M", "D"])
def test_nothing_to_group(tslc, empty):
    program, sizes = GATHERED["two_layers"], SIZES | {empty: 0}
    words = [*source(tslc, program), *each_used(tslc, "--typical", TYPICAL, program)]
    verify(tslc, program, words, ("Id", np.zeros((sizes["M"], sizes["K"]), np.int32)), sizes)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "starts", "arch"),
    [
        *(("product", starts, "sm_90a") for starts in STARTS),
        *((name, "falling", "sm_90a") for name in list(RAGGED)[1:]),
        ("product", "outside", "sm_80"),
    ],
)
def test_ragged_tiles(tslc, name, starts, arch):
    program = RAGGED[name]
    words = [*source(tslc, program), *each_used(tslc, "--typical", TYPICAL, program), "--arch", arch]
    assert is_ragged(verify(tslc, program, words, ("Start", np.array(STARTS[starts], np.int32))))


def test_a_neighbours_nan_stays_in_its_group(tslc):
    program = RAGGED["product"]
    weights = np.ones([SIZES[axis] for axis in "END"], np.float32)
    weights[3] = np.nan
    program = (program[0].replace("bf16", "f32"), *program[1:])
    words = [*source(tslc, program), *each_used(tslc, "--typical", TYPICAL, program), "--precision", "tf32"]
    start = np.array(STARTS["uneven"], np.int32)
    data = ["--in", f"W={tslc.save('w.npy', weights)}", "--in", f"Start={tslc.save('s.npy', start)}"]
    tslc("run", *words, *data, "--size", "M=150", "--device", "sim", "--out", "Y=y.safetensors", "--verify")


@pytest.mark.sweep
def test_a_ragged_schedule_replays(tslc):
    program = RAGGED["product"]
    words = [
        *source(tslc, program),
        *each_used(tslc, "--typical", TYPICAL, program),
        "--emit",
        "schedule",
        "-o",
        "-",
    ]
    chosen = tslc("compile", *words).stdout
    assert "ragged=1" in chosen
    assert tslc("compile", *words, "--schedule", tslc.write(chosen, "s.schedule")).stdout == chosen


@pytest.mark.sweep
def test_a_grouped_layer_is_not_repeated_for_the_next(tslc):
    program = (
        f"{OFFSETS}, Bias: f32[E, N], Down: bf16[E, D, N]",
        "Y: bf16[M, D]",
        f"h[m,n]: bf16 = tanh(sum[e < E if {OWNS}] (Bias[e,n] + sum[d] X[m,d] * W[e,n,d]))\n"
        f"Y[m,d] = sum[e < E, n if {OWNS}] h[m,n] * Down[e,d,n]",
    )
    typical = {"M": 16384, "E": 32, "D": 2048, "N": 2048}
    words = [*source(tslc, program), *each_used(tslc, "--typical", typical, program)]
    plan = json.loads(tslc("explain", *words, "--json").stdout)
    assert plan["predicted_us"] < 3 * plan["floor_us"]
