"""A huge intermediate is stored a chunk at a time, by a loop of launches."""

import json

import pytest

LOGITS = 'import "streaming.tsl"  op f = grad linear_cross_entropy(X, W) -> (Loss)'
SCAN = 'import "movement.tsl"  op f = grad selective_scan(X, Step, A, In, Out) -> (Y)'
EXTREMES = """op f(X: f32[M, K], W: f32[N, K]) -> (Top: f32[M], Any: bool[M], Count: i64, Column: f32[N]) {
  z[i,v] = sum[k] X[i,k] * W[v,k] - 9
  Top[i] = max[v] z[i,v]
  Any[i] = any[v if v > i] (z[i,v] > -8)
  Count = sum[i, v] (z[i,v] < -9)
  Column[v] = sum[i] z[i,v] / (sum[u] W[u,0] ** 2)
}"""
ROWS = """op f(X: f32[M, K], W: f32[N, K]) -> (Y: f32[M, K]) {
  z[i,v] = sum[k] X[i,k] * W[v,k]
  l[i] = logsumexp[v] z[i,v]
  Y[i,k] = sum[v] exp(z[i,v] - l[i]) * W[v,k]
}"""
SOLVE = """op f(L: f32[N, N], B: f32[N]) -> (X: f32[N]) {
  X[i] = B[i] - sum[j if j < i] L[i,j] * X[j] / N
}"""
STORE_LOGITS = "store dz\nstore dX\nstore dW\n"
STORE_EXTREMES = "store z\nstore Top\nstore Any\nstore Count\nstore Column\n"
STORE_ROWS = "store z\nstore l\nstore Y\n"

# name: the program, its flags, and the plan
CASES = {
    "logits_by_word": (LOGITS, "M=70 N=300 K=72", STORE_LOGITS + "chunk dz v 128"),
    "logits_by_row": (LOGITS, "M=70 N=40 K=24", STORE_LOGITS + "chunk dz i 16"),
    "one_chunk": (LOGITS, "M=9 N=20 K=8", STORE_LOGITS + "chunk dz v 4096"),
    "scan_by_channel": (SCAN, "B=2 L=9 D=10 S=4", "store h\nstore dh\nchunk h d 4"),
    "scan_by_batch": (SCAN, "B=3 L=9 D=5 S=4", "store h\nstore dh\nchunk h b 1"),
    "other_reducers": (EXTREMES, "M=5 N=23 K=3", STORE_EXTREMES + "chunk z v 5"),
    "no_chunks": (EXTREMES, "M=5 N=0 K=3", STORE_EXTREMES + "chunk z v 5"),
    "kernel_between": (ROWS, "M=23 N=7 K=3", STORE_ROWS + "chunk z i 6"),
    "split_in_recurrence": (SOLVE, "N=40", "store X\nkernel 0 with split=j parts=3"),
    "split_in_loop": (ROWS, "M=5 N=700 K=3", STORE_ROWS + "chunk z i 2\nkernel 2 with split=v parts=3"),
}


def run(tslc, program, sizes, plan, device="sim", **options):
    schedule = tslc.write(f"tessel-schedule 1\n{plan}\ncomplete\n", "plan.schedule")
    words = ["--op", "f", "-I", tslc.root / "examples", "--schedule", schedule, *tslc.device(device)]
    return tslc("run", tslc.write(program), "--verify", *words, *tslc.each("--size", sizes), **options).stderr


@pytest.mark.parametrize("device", ["sim", "gpu"])
@pytest.mark.parametrize("name", CASES)
def test_chunks_keep_the_values(tslc, name, device):
    assert "matches the reference" in run(tslc, *CASES[name], device)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("chunk z v 4", "`z` has no index `v` along which its kernels can loop"),
        ("chunk z q 4", "`z` has no index `q`"),
        ("chunk Y i 4", "`Y` cannot be cut into chunks"),
        ("chunk z i 0", "the length of a chunk must be from 1"),
    ],
)
def test_chunks_that_cannot_be_are_refused(tslc, line, message):
    assert message in run(tslc, ROWS, "M=5 N=7 K=3", STORE_ROWS + line, status=1)


@pytest.mark.parametrize("rows", [8192, 131072])
def test_a_gradient_never_holds_all_logits(tslc, rows):
    words = [tslc.write(LOGITS), "--op", "f", "-I", tslc.root / "examples", "--arch", "sm_90a"]
    words += tslc.each("--typical", f"M={rows} N=128256 K=2048")
    plan = json.loads(tslc("explain", *words, "--json").stdout)
    assert plan["workspace_bytes"] < rows * 128256 * 2 / 4
    schedule = tslc("compile", *words, "--emit", "schedule").stdout
    assert (
        tslc("compile", *words, "--emit", "schedule", "--schedule", tslc.write(schedule, "s")).stdout
        == schedule
    )
