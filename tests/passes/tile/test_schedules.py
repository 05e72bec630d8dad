"""Ways of tiling that only large sizes would choose, pinned so that small data checks them."""

import json
import re

import numpy as np
import pytest

SCAN = "op f(X: f32[M, N], G: f32[M, N]) -> (Y: f32[M, N]) { Y[i,j] = tanh(G[i,j]) * (Y[i,j + 1] else 0) + X[i,j] }"
PLACE = "op f(X: f32[M, N]) -> (Y: i64[M]) { Y[i] = argmax[j] X[i,j] }"

# name: the example or the program, its op, sizes, and the tiles of its first kernel
CLUSTERS = {
    "row_in_registers": ("norms", "softmax", "M=3 N=8000", "grid i=1 whole j=8192 with warps=4 blocks=4"),
    "odd_row": ("norms", "layernorm", "M=2 N=2999", "grid i=1 whole j=3072 with warps=2 blocks=8"),
    "rows_to_blocks": ("norms", "softmax", "M=7 N=1000", "grid i=4 whole j=1024 with warps=4 blocks=2"),
    "pivot_in_loop": ("norms", "softmax", "M=2 N=5000", "grid i=1 loop j=2048 with warps=2 blocks=4"),
    "columns": ("norms", "column_sum", "M=300 N=40", "grid j=16 loop i=256 with warps=2 blocks=2 parts=1"),
    "one_writer": (PLACE, "f", "M=3 N=3000", "grid i=1 loop j=1024 with warps=8 blocks=4"),
    "backward_scan": (SCAN, "f", "M=2 N=2500", "grid i=1 loop j=1024 with warps=2 blocks=2"),
}
COLUMNS = "op f(X: f32[M, N]) -> (Y: f32[M, N]) { Y[i,j] = 0.5 * (Y[i - 1,j] else 0) + X[i,j] }"
ANY_TARGET = {
    "runs_down_columns": (COLUMNS, "f", "M=300 N=21", "grid j=8 loop i=128 with warps=4 vector=1 parts=1"),
}
WINDOW = """op f(X: f32[N], Start: i32[M + 1]) -> (Y: f32[M]) {
  Y[i < M] = sum[j if Start[i] <= j < Start[i + 1]] X[j] + max[k if i - 2 <= k <= i + 3] X[k]
}"""
PRODUCT = (
    "op f(A: bf16[K, L, M], B: bf16[L, N, K]) -> (Y: f32[M, N]) { Y[i,j] = sum[k,l] A[k,l,i] * B[l,j,k] }"
)
WEIGHED = """op f(Q: bf16[M, 64], K: bf16[N, 64], V: bf16[N, 64]) -> (Y: bf16[M, 64]) {
  s[i,j] = sum[d] Q[i,d] * K[j,d] / 8
  Y[i,e] = sum[j] exp(s[i,j] - logsumexp[k] s[i,k]) * V[j,e]
}"""
GROUPED = """op f(X: bf16[M, K], W: bf16[E, N, K], Start: i32[E + 1]) -> (Y: f32[M, N]) {
  Y[t,j] = sum[e < E, k if Start[e] * 9 <= t < Start[e + 1] * 9] X[t,k] * W[e,j,k]
}"""
WIDENED = "op f(X: bf16[M, K], W: i4[N, K]) -> (Y: f32[M, N]) { Y[i,j] = sum[k] X[i,k] * W[j,k] }"
RESIDUAL = """op f(X: bf16[M, K], W: bf16[N, K], A: f32[M, N], B: bf16[M, N]) -> (Y: bf16[M, N]) {
  Y[i,j] = sum[k] X[i,k] * W[j,k] + A[i,j] * B[i,j]
}"""
ANY_TARGET |= {
    "offsets": (WINDOW, "f", "M=70 N=300", "grid i=16 with offsets=1"),
    "repacked": (PRODUCT, "f", "M=70 N=33 K=21 L=50", "repack A=1 B=0"),
    "flattened": (PRODUCT, "f", "M=70 N=33 K=21 L=50", "with flatten=1"),
    "flattened_window": ("convolution", "conv2d", "N=2 H=9 W=10 C=3 K=16 R=3 S=3", "with flatten=1"),
    "repacked_and_split": (PRODUCT, "f", "M=70 N=33 K=21 L=90", "repack B=2 with split=l parts=2"),
    "parts_of_a_sum_scan": ("movement", "cumsum", "M=2 N=1000", "with parts=5"),
    "parts_of_a_backward_scan": (SCAN, "f", "M=2 N=700", "with split=j parts=7"),
    "parts_of_a_scan_in_a_sum": ("movement", "selective_scan", "B=1 L=300 D=8 S=4", "with split=t parts=3"),
    "split_of_unlike_states": ("matmul", "rmsnorm_linear", "M=5 N=150 K=300", "grid j=64 with parts=3"),
    "lazy_rescaling": (WEIGHED, "f", "M=70 N=900", "grid i=64 loop j=32 with lazy=1 parts=1 warps=4"),
    "groups_of_rows": (GROUPED, "f", "M=200 N=40 K=64 E=5", "grid t=64 j=32 loop e=1 k=32 with parts=1"),
    "widened_first": (WIDENED, "f", "M=70 N=40 K=96", "with flatten=1"),
    "loads_in_the_epilogue": (RESIDUAL, "f", "M=100 N=136 K=64", "grid i=64 j=128 with warps=4 parts=1"),
    "queue": ("matmul", "linear", "M=400 N=200 K=128", "grid i=64 j=64 with persistent=2 parts=1"),
}
WEIGHTS = """op f(X: {half}[M, K], W: {code}[N, K], Scale: {half}[N, K]) -> (Y: f32[M, N]) {{
  Y[i,j] = sum[k] X[i,k] * {half}((W[j,k] - {zero}) * Scale[j,k])
}}"""
ANY_TARGET |= {
    f"{code}_weights_in_{half}": (
        WEIGHTS.format(half=half, code=code, zero=zero),
        "f",
        "M=16 N=64 K=128",
        "grid i=16 j=64 loop k=64 with warps=4 swap=1 parts=1",
    )
    for half in ("f16", "bf16")
    for code, zero in (("u4", 8), ("i4", 0), ("u8", 128), ("i8", 0))
}
SCALED = """op f(X: {0}[M, K], A: f32[M, (K + 127) // 128], W: {1}[N, K], B: f32[(K + 127) // 128]) -> (Y: bf16[M, N]) {{
  Y[i,j] = sum[k] -(X[i,k] * A[i, k // 128]) * W[j,k] / exp(B[k // 128])
}}"""
BYTES = """op f(X: i8[M, K], A: f32[M], W: i8[N, K]) -> (Y: f32[M, N]) {
  Y[i,j] = sum[k] (X[i,k] * A[i]) * W[j,k]
}"""
OFFSET_BLOCKS = """op f(X: f32[M, K], W: f32[N, K], A: f32[M, K]) -> (Y: f32[M, N]) {
  Y[i,j] = sum[k] (X[i,k] + 1) * (W[j,k] - 2) * A[i, k // 16]
}"""
RELATIVE = """op f(Q: bf16[M, 64], K: bf16[N, 64], Bias: bf16[17]) -> (Y: f32[M]) {
  Y[i] = logsumexp[j] ((sum[d] Q[i,d] * K[j,d]) / 8 + Bias[min(max(i - j, -8), 8) + 8])
}"""
ANY_TARGET |= {
    f"block_scales_of_{x}_and_{w}": (SCALED.format(x, w), "f", "M=70 N=40 K=208", "with hoist=1")
    for x, w in (("f8e4m3", "f8e4m3"), ("i8", "i4"), ("bf16", "u4"))
}
ANY_TARGET |= {
    "block_scales_split": (
        SCALED.format("i8", "i8"),
        "f",
        "M=9 N=40 K=400",
        "with hoist=1 split=k_outer parts=3",
    ),
    "last_block_cut_short": (OFFSET_BLOCKS, "f", "M=70 N=40 K=37", "with hoist=1"),
    "bytes_widened_last": (BYTES, "f", "M=70 N=40 K=96", "with hoist=1"),
    "bias_by_distance": (RELATIVE, "f", "M=100 N=150", "grid i=64 loop j=64 with warps=4 parts=1"),
}
CHAIN = """op f(Q: T[M, 64], K: T[N, 64], V: T[64, N]) -> (Y: f32[M, 64]) {
  Y[i,e] = sum[j] T(tanh(sum[d] Q[i,d] * K[j,d])) * V[e,j]
}"""
PAIR = "with sweep=i multicast=2 parts=1"
TURNS = "with turns=1 parts=1"
CLUSTERS |= {
    "multicast_odd_tiles": ("matmul", "linear", "M=600 N=200 K=320", f"grid i=128 j=64 {PAIR} stages=3"),
    "multicast_once": ("matmul", "linear", "M=64 N=64 K=64", f"grid i=64 j=64 loop k=32 {PAIR} persistent=0"),
    "multicast_to_threads": ("matmul", "linear", "M=96 N=64 K=256", f"grid i=16 j=32 loop k=32 {PAIR}"),
    "multicast_chain": (CHAIN.replace("T", "bf16"), "f", "M=150 N=320", f"grid i=64 loop j=64 {PAIR}"),
    "chain_in_turns": (
        CHAIN.replace("T", "bf16"),
        "f",
        "M=700 N=320",
        f"grid i=128 loop j=64 {TURNS} warps=8",
    ),
    "three_in_turns": (
        CHAIN.replace("T", "bf16"),
        "f",
        "M=200 N=130",
        f"grid i=192 loop j=64 {TURNS} warps=12 overlap=0",
    ),
    "chain_of_bytes": (CHAIN.replace("T", "f8e4m3"), "f", "M=64 N=256", "grid i=64 loop j=128 with parts=1"),
}
BANDED = """op f(Q: bf16[M, 64], K: bf16[N, 64], V: bf16[N, 64], Seen: bool[N]) -> (Y: f32[M, 64]) {
  Y[i,e] = sum[j if j <= i and Seen[j // 32]] bf16(tanh(sum[d] Q[i,d] * K[j,d])) * V[j,e]
}"""
PREFETCHING = {
    "product": ("matmul", "linear", "M=300 N=100 K=200", "grid i=64 j=64 loop k=32 with warps=4 stages=3"),
    "short_loop": ("matmul", "linear", "M=64 N=64 K=40", "grid i=64 j=64 loop k=32 with warps=4 stages=4"),
    "chain": (WEIGHED, "f", "M=700 N=100", "grid i=128 loop j=32 with warps=4 stages=2 persistent=2"),
    "skipped_steps": (BANDED, "f", "M=300 N=300", "grid i=64 loop j=32 with warps=4 stages=3"),
    "one_stage": (WEIGHED, "f", "M=70 N=100", "grid i=64 loop j=32 with warps=4 stages=1"),
}


def run(tslc, case, device, *flags, **options):
    program, op, sizes, tiles = case
    source = tslc.write(program) if " " in program else tslc.example(program)
    schedule = tslc.write(f"tessel-schedule 1\nstore Y\ncomplete\nkernel 0 {tiles}\n", "pinned.schedule")
    words = ["--op", op, "--schedule", schedule, *tslc.device(device), *tslc.each("--size", sizes)]
    return tslc("run", source, "--verify", *words, *flags, **options).stderr


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu/sm_90a"])
@pytest.mark.parametrize("name", CLUSTERS)
def test_blocks_share_a_tile(tslc, name, device):
    assert "Y matches the reference" in run(tslc, CLUSTERS[name], device)


@pytest.mark.parametrize("device", ["sim/sm_90a", "sim/sm_80", "gpu/sm_90a"])
@pytest.mark.parametrize("name", ANY_TARGET)
def test_pinned_tiles_give_the_right_values(tslc, name, device):
    assert "Y matches the reference" in run(tslc, ANY_TARGET[name], device)


@pytest.mark.parametrize("order", ["earliest", "latest"])
@pytest.mark.parametrize("device", ["sim/sm_80", "gpu/sm_80"])
@pytest.mark.parametrize("name", PREFETCHING)
def test_computing_warps_can_make_their_own_copies(tslc, monkeypatch, name, device, order):
    monkeypatch.setenv("TESSEL_SIM_ASYNC", order)
    *case, tiles = PREFETCHING[name]
    assert "Y matches the reference" in run(tslc, (*case, f"{tiles} prefetch=1 parts=1"), device)


TYPED = "op f(X: bf16[M, K], W: bf16[N, K]) -> (Y: {0}[M, N]) {{ Y[i,j] = {0}(4 * sum[k] X[i,k] * W[j,k]) }}"
WIDE = "grid i=128 j=256 loop k=64 with warps=8 stages=4"
DEFERRING = {
    "piece_by_piece": ("matmul", "linear", "M=600 N=520 K=320", f"{WIDE} defer=1"),
    "loop_too_short": ("matmul", "linear", "M=600 N=520 K=128", f"{WIDE} defer=1"),
    "from_a_queue": (
        "matmul",
        "linear",
        "M=400 N=200 K=128",
        "grid i=64 j=64 loop k=64 with defer=1 persistent=2",
    ),
    "in_a_cluster": ("matmul", "linear", "M=600 N=520 K=320", f"{WIDE} defer=1 sweep=i multicast=2"),
    "turned": (
        "matmul",
        "linear",
        "M=400 N=264 K=256",
        "grid i=64 j=128 loop k=64 with warps=8 swap=1 defer=1",
    ),
    "after_a_chain": (WEIGHED, "f", "M=900 N=200", "grid i=64 loop j=64 with warps=4 overlap=1 defer=1"),
    "after_loads": (RESIDUAL, "f", "M=400 N=264 K=128", "grid i=64 j=128 loop k=64 with warps=4 defer=1"),
    "odd_rows": ("matmul", "linear", "M=500 N=421 K=192", "grid i=128 j=208 loop k=64 with warps=8 defer=1"),
    "odd_rows_in_turns": (
        "matmul",
        "linear",
        "M=500 N=421 K=640",
        "grid i=128 j=128 loop k=64 with warps=8 defer=1 turns=1",
    ),
    "in_turns": ("matmul", "linear", "M=600 N=520 K=320", f"{WIDE} defer=1 turns=1"),
    "three_in_turns": (
        "matmul",
        "linear",
        "M=800 N=264 K=320",
        "grid i=192 j=64 loop k=64 with warps=12 stages=2 defer=1 turns=1",
    ),
    "in_f32": (
        TYPED.format("f32"),
        "f",
        "M=400 N=264 K=128",
        "grid i=64 j=128 loop k=64 with warps=4 defer=1",
    ),
    "in_f16": (
        TYPED.format("f16"),
        "f",
        "M=400 N=264 K=128",
        "grid i=64 j=128 loop k=64 with warps=4 defer=1",
    ),
}


@pytest.mark.parametrize("order", ["earliest", pytest.param("latest", marks=pytest.mark.sweep)])
@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu/sm_90a"])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.sweep) if "turns" in name else name for name in DEFERRING]
)
def test_a_result_can_leave_during_the_next_tile(tslc, monkeypatch, name, device, order):
    monkeypatch.setenv("TESSEL_SIM_ASYNC", order)
    *case, tiles = DEFERRING[name]
    tiles += " parts=1" + ("" if "persistent" in tiles else " persistent=1")
    report = run(tslc, (*case, tiles), device, "--dump-after", "defer")
    assert "Y matches the reference" in report
    assert " send\n" in report


RIDING = """op f(Q: bf16[M, 64], K: bf16[N, 64], V: bf16[N, 64]) -> (S: bf16[M, N], Y: bf16[M, 64]) {
  s[i,j] = sum[d] Q[i,d] * K[j,d]
  S[i,j] = s[i,j]
  Y[i,e] = Q[i,e] + sum[j] bf16(tanh(s[i,j] / 8)) * V[j,e]
}"""


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu/sm_90a"])
@pytest.mark.parametrize(("overlap", "deferred"), [(0, "S"), (1, "Y")])
def test_a_store_in_a_rotated_loop_is_not_deferred(tslc, overlap, deferred, device):
    tiles = f"grid i=64 loop j=128 with warps=4 stages=2 parts=1 persistent=1 defer=1 overlap={overlap}"
    schedule = tslc.write(f"tessel-schedule 1\nstore S Y\ncomplete\nkernel 0 {tiles}\n", "pinned.schedule")
    words = ["--schedule", schedule, *tslc.device(device), *tslc.each("--size", "M=900 N=392")]
    report = tslc("run", tslc.write(RIDING), "--verify", *words, "--dump-after", "defer").stderr
    assert "S matches the reference" in report
    assert "Y matches the reference" in report
    assert re.findall(r"destination\((\w+)\[.* deferred ", report) == [deferred]


SCALED_SCORES = """op f(Q: bf16[M, 64], K: bf16[N, 64], V: bf16[N, 64], scale: f32) -> (Y: f32[M, 64], L: f32[M]) {
  s[i,j] = (sum[d] Q[i,d] * K[j,d]) * scale
  L[i] = logsumexp[j if j <= i] s[i,j]
  p[i,j] = exp(s[i,j] - max[k if k <= i] s[i,k])
  Y[i,e] = (sum[j if j <= i] bf16(p[i,j]) * V[j,e]) / sum[j if j <= i] p[i,j]
}"""


@pytest.mark.parametrize("device", ["sim/sm_90a", "sim/sm_80", "gpu/sm_90a"])
@pytest.mark.parametrize("scale", ["0.2", "-0.2", "0", "1e-42", "1e-30", "3e20", "-3e20"])
def test_a_scale_of_any_sign_and_size_leaves_the_maximum(tslc, scale, device):
    words = [tslc.write(SCALED_SCORES), *tslc.each("--typical", "M=8192 N=8192")]
    assert "unscaled" in tslc("compile", *words, "--emit", "tile").stdout
    words += ["--in", f"scale={scale}", *tslc.each("--size", "M=150 N=270"), *tslc.device(device)]
    report = tslc("run", *words, "--verify").stderr
    assert "Y matches" in report
    assert "L matches" in report


def test_a_compared_sum_is_not_evaluated_beside_its_own_maximum(tslc):
    source = tslc.write("""op f(X: f32[M, N]) -> (Y: f32[M], Z: bool[M]) {
      t[i] = sum[j] X[i,j]
      Y[i] = t[i]
      Z[i] = t[i] == max[k] t[k]
    }""")
    pins = tslc.write("tessel-schedule 1\nstore t Z\n", "pins")
    assert (
        "a kernel of its own" in tslc("compile", source, "--schedule", pins, "-o", "f.tslm", status=1).stderr
    )


def test_what_lies_between_the_values_of_a_pinned_kernel_is_computed_there(tslc):
    source = tslc.write("""op f(X: f32[M, N]) -> (T: f32[M], Z: f32[M]) {
      T[i] = sum[j] X[i,j]
      s[i] = sum[j] abs(X[i,j] - T[i])
      Z[i] = s[i] + 1
    }""")
    pins = tslc.write("tessel-schedule 1\nstore T Z\n", "pins")
    assert (
        "2\nstore T Z\ncomplete\n" in tslc("compile", source, "--schedule", pins, "--emit", "schedule").stdout
    )


def test_a_written_schedule_names_each_index_once(tslc):
    source = tslc.write("""op f(X: f32[M, 256], Start: i32[256]) -> (Y: f32[256]) {
      t[i] = sum[j if j <= i] X[i,j]
      Y[j] = sum[i if Start[j] <= i < Start[j] + 21] t[i]
    }""")
    pins = tslc.write("tessel-schedule 1\nstore Y\ncomplete\nkernel 0 with offsets=1 parts=1\n", "pins")
    written = tslc("compile", source, "--schedule", pins, "--emit", "schedule").stdout
    again = tslc("compile", source, "--schedule", tslc.write(written, "whole"), "--emit", "schedule").stdout
    assert again == written


def test_a_target_without_clusters_refuses_them(tslc):
    assert "cannot be scheduled" in run(tslc, CLUSTERS["row_in_registers"], "sim/sm_80", status=1)


@pytest.mark.parametrize(
    ("tiles", "complaint"),
    [
        ("repack C=0", "reads no tensor 'C'"),
        ("repack A=3", "'A' has 3 axes"),
        ("repack A=0 A=1", "repacked already"),
        ("repack A=0 with flatten=1", "to be flattened"),
        ("with multicast=2 persistent=2", "cannot be scheduled"),
    ],
)
def test_a_wrong_pin_is_refused(tslc, tiles, complaint):
    assert complaint in run(tslc, (PRODUCT, "f", "M=70 N=33 K=21 L=50", tiles), "sim/sm_90a", status=1)


def test_rows_beyond_the_edge_do_not_stretch_loaded_bounds(tslc):
    schedule = tslc.write("tessel-schedule 1\nkernel 0 grid i=16 with offsets=0\n", "pinned.schedule")
    words = ["--op", "spmv", "--schedule", schedule, "--emit", "tile"]
    bounds = [
        line
        for line in tslc("compile", tslc.example("movement"), *words).stdout.splitlines()
        if "reduce least" in line
    ]
    assert bounds
    assert all("< M" in line for line in bounds)


def plan_of(tslc, program, typical):
    words = ["--arch", "sm_90a", "--json", *tslc.each("--typical", typical)]
    return json.loads(tslc("explain", tslc.write(program), *words).stdout)


@pytest.mark.parametrize(
    ("program", "instruction"),
    [
        (SCALED.format("f8e4m3", "f8e4m3"), ".e4m3.e4m3"),
        (SCALED.format("i8", "i8"), ".s8.s8"),
        (BYTES, ".s8.s8"),
    ],
)
def test_scaled_bytes_reach_the_tensor_cores_as_bytes(tslc, program, instruction):
    words = ["--arch", "sm_90a", "--emit", "ptx", *tslc.each("--typical", "M=4096 N=4096 K=4096")]
    assert instruction in tslc("compile", tslc.write(program), *words).stdout


@pytest.mark.sweep
def test_a_long_sum_of_widened_bytes_does_not_wrap(tslc):
    least = tslc.save("least.npy", np.full((1, 140_000), -128, np.int8))
    words = ["--in", f"X={least}", "--in", f"W={least}", "--in", f"A={tslc.save('one.npy', np.ones(1))}"]
    words += [*tslc.each("--typical", "M=4096 N=4096 K=4096"), *tslc.device("sim/sm_90a")]
    tslc("run", tslc.write(BYTES), *words, "--out", "Y=y.npy")
    assert tslc.load("y.npy")[0, 0] == pytest.approx(140_000 * 128**2, rel=1e-5)


def test_a_statistic_of_each_block_shares_the_kernel_of_its_elements(tslc):
    program = """op f(X: bf16[M, 32 * C]) -> (Y: bf16[M, 32 * C], Top: f32[M, C]) {
      Top[i,c] = max[k < 32] abs(X[i, 32 * c + k])
      Y[i,k] = X[i,k] / Top[i, k // 32]
    }"""
    assert len(plan_of(tslc, program, "M=16384 C=200")["kernels"]) == 1
    words = [*tslc.each("--size", "M=5 C=7"), *tslc.each("--typical", "M=16384 C=200")]
    report = tslc("run", tslc.write(program), "--verify", *tslc.device("sim/sm_90a"), *words).stderr
    assert "Y matches" in report
    assert "Top matches" in report


def test_blocks_whose_loops_may_differ_share_no_copies(tslc):
    program = """op f(X: f64[K, N], W: f64[M, K]) -> (Y: f64[N, M]) {
      Y[j,i] = sum[k if (i + k) % 2 == 0] X[k,j] * W[i,k]
    }"""
    case = (program, "f", "M=33 N=4 K=136", f"grid i=8 j=8 loop k=32 {PAIR} warps=2 swap=1")
    assert "the same steps" in run(tslc, case, "sim/sm_90a", status=1)


def test_a_condition_on_neither_factor_keeps_the_tensor_cores(tslc):
    plan = plan_of(tslc, GROUPED, "M=16384 N=2048 K=2048 E=16")
    (product,) = (kernel for kernel in plan["kernels"] if "Y" in kernel["writes"])
    assert product["tensor_cores"]
    assert " e=1 " in product["schedule"]


def test_a_kernel_is_found_where_the_model_overlooks_shared_memory(tslc):
    source = tslc.write("""op f(X: bf16[M, M, K], W: bf16[U, K], Pick: i32[U], A: bf16[4], B: bf16[4, U])
        -> (Y: bf16[M, M, 4]) {
      t[i,j,u] = sum[k] X[i,j,k] * W[u,k] * 0.125
      Y[i,j,v] = sum[u] (t[i,j,Pick[u]] + A[v]) * B[v,u] * 0.125
    }""")
    sizes = [*tslc.each("--size", "M=9 K=20 U=30"), *tslc.each("--typical", "M=512 K=512 U=512")]
    assert "Y matches" in tslc("run", source, "--verify", *tslc.device("sim/sm_90a"), *sizes).stderr


@pytest.mark.parametrize("columns", [48, 80, 112])
def test_a_scan_of_a_product_is_stored_whole_in_the_layout_of_the_dot(tslc, columns):
    program = """op f(X: f16[M, N], W: f16[K, M]) -> (T: f32[N, K], Y: f32[N, K]) {
      T[j,k] = sum[i] tanh(X[i,j]) * W[k,i]
      Y[j,k] = sum[n if n <= j] T[n,k]
    }"""
    schedule = (
        f"tessel-schedule 1\nstore T Y\ncomplete\nkernel 0 grid k={columns} loop j=64 i=16 with warps=4\n"
    )
    words = ["--schedule", tslc.write(schedule, "f.schedule"), *tslc.each("--size", "M=20 N=70 K=120")]
    report = tslc("run", tslc.write(program), "--verify", *tslc.device("sim/sm_80"), *words).stderr
    assert "Y matches" in report


@pytest.mark.parametrize("disabled", ["clusters", "stmatrix"])
def test_lanes_trade_bytes_with_or_without_matrix_stores(tslc, disabled):
    report = run(
        tslc, CLUSTERS["chain_of_bytes"], "sim/sm_90a", "--disable", disabled, "--dump-after", "generate"
    )
    assert "Y matches the reference" in report
    assert ("stmatrix" in report) == (disabled != "stmatrix")


def streamed(tslc, op, typical, tiles=None):
    words = [tslc.example("matmul"), "--op", op, "--arch", "sm_90a", *tslc.each("--typical", typical)]
    if tiles:
        words += ["--schedule", tslc.write(f"tessel-schedule 1\nkernel 0 {tiles}\n", "pinned.schedule")]
    tiles, ptx = (tslc("compile", *words, "--emit", level).stdout for level in ("tile", "ptx"))
    return re.findall(r"input (\w+): .* streamed", tiles), re.findall(r"([\w.:]+)\.L2::cache_hint", ptx)


def test_only_large_tensors_that_are_read_once_leave_the_cache_first(tslc):
    tensors, instructions = streamed(tslc, "linear", "M=16 N=14336 K=4096")
    assert tensors == ["W"]
    assert instructions
    assert streamed(tslc, "linear", "M=16 N=1024 K=4096") == ([], [])
    assert streamed(tslc, "linear", "M=600 N=14336 K=1024") == ([], [])


def test_cp_async_takes_no_cache_hint_which_ptxas_would_miscompile(tslc):
    tiles = "grid i=16 j=32 loop k=256 repack X=1 with warps=4 parts=1 evict=1"
    assert streamed(tslc, "linear", "M=10 N=11957 K=2426", tiles) == (["W"], [])


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu/sm_90a"])
@pytest.mark.parametrize("threads", ["i=2 with warps=1 vector=16", "i=8 with warps=4 vector=4"])
def test_moments_keep_their_shares_beside_a_reduction_that_is_laid_out_otherwise(tslc, threads, device):
    program = tslc.write("""op f(X: f32[N], Q: f32[M, 3]) -> (Y: f32[M]) {
      x[i,z] = X[z] * sum[e] Q[i,e]
      m[i] = mean[z if z <= 400 * i + 600] x[i,z]
      Y[i] = mean[z if z <= 400 * i + 600] (x[i,z] - m[i]) ** 2
    }""")
    kernel = f"kernel 0 loop z=256 whole e=3 grid {threads} centre=1 parts=1"
    pins = tslc.write(f"tessel-schedule 1\nstore Y\ncomplete\n{kernel}\n", "pins")
    words = ["--schedule", pins, *tslc.each("--size", "M=8 N=3000"), *tslc.device(device)]
    assert "Y matches the reference" in tslc("run", program, "--verify", *words).stderr


def test_a_kernel_does_without_dots_where_none_fits(tslc):
    program = tslc.write("""op f(Q: f32[M, 3], V: f32[N, 3], End: i32[M]) -> (Y: f32[M, 3]) {
      Y[i,d] = min[z if z < End[i]] ((0.2 * sum[e] V[z,e] * Q[i,e]) * V[z,d] * Q[i,d])
    }""")
    ends = tslc.save("ends.npy", np.arange(1, 504, 13, dtype=np.int32))
    words = ["--in", f"End={ends}", "--size", "N=504", *tslc.each("--typical", "M=4096 N=1048576")]
    report = tslc("run", program, "--verify", *words, *tslc.device("sim/sm_80")).stderr
    assert "Y matches the reference" in report


def test_a_kernel_does_without_clusters_where_none_fits(tslc):
    program = tslc.write("""op f(X: f32[M, N, K, U], W: f32[V, U, M], S: f32[V, U], Z: f32[V, M, U, K])
        -> (Y: f32[V, M, N, U]) {
      t[i,j,k,v] = sum[u] X[i,j,k,u] ** 2 * W[v,u,i] * rsqrt(U + 1) * S[v, u // 32]
      signed[v, k, i, j < N] = t[i,j,k,v] * sign(S[v, -j] else 0)
      Y[v,i,j,u] = sum[k] signed[v, k, min(k, M - 1), j] * Z[v,i,u,k] * rsqrt(K + 1)
    }
    op g = grad f(S, Z) -> (Y)""")
    sizes = tslc.each("--size", "M=2 N=3 K=2 U=5 V=2") + tslc.each("--typical", "M=128 N=4096 K=128 U=1 V=16")
    report = tslc("run", program, "--op", "g", "--verify", *sizes, *tslc.device("sim/sm_90a")).stderr
    assert report.count("matches the reference") == 2


@pytest.mark.sweep
def test_every_kernel_still_fits_once_compared_values_are_stored(tslc):
    program = tslc.write("""op f(S: bf16[M, M], a: f32[], V: bf16[M, K], G: f32[M, K], A: bf16[M, M], B: bf16[M, W], Column: i32[K],
         Group: i32[W], Row: i64[K]) -> (H: bf16[K, M]) {
      fn seen(i, j) = j <= i or j < 3
      p[i,j] = exp(S[i,j] * a - max[j if seen(i, j)] (S[i,j] * a))
      o[i, k < K] = (sum[j if seen(i, j)] p[i,j] * (V[j - M // 2, k] else 1))
        / (1e-9 + sum[j if seen(i, j)] p[i,j])
      t[k, j < M] = sum[i if i != k] o[i,k] * G[i,k] * (A[i - 5, j] else 1) * rsqrt(M + 1)
      u[k, w < W] = sum[j] (t[k ^ 1, j] else 1) * B[j, Column[k]] * rsqrt(M + 1)
      x[k,j] = max(logsumexp[w if Group[w] == j] where(not isnan(B[j,w]), u[Row[k], w], t[k,j]), -3)
      H[k,j] = x[k,j] + 0.9 * sigmoid(t[k,j]) * (H[k - 1, j] else 1)
    }
    op g = grad f(S, a, V, G, A, B) -> (H)""")
    sizes = tslc.each("--typical", "M=4 K=100 W=24")
    ptx = tslc("compile", program, "--op", "g", "--arch", "sm_90a", *sizes, "--emit", "ptx").stdout
    assert "_unbounded" in ptx
    assert "_general" in ptx


def test_blocks_that_share_copies_order_their_arrivals_before_they_end(tslc):
    pinned = tslc.write("tessel-schedule 1\nkernel 0 with multicast=2\n", "pinned.schedule")
    flags = ["--op", "linear", "--arch", "sm_90a", "--schedule", pinned, "--emit", "ptx"]
    ptx = tslc("compile", tslc.example("matmul"), *flags).stdout
    assert re.findall(r"barrier\.cluster\.arrive\S*", ptx) == ["barrier.cluster.arrive.aligned;"] * 2
