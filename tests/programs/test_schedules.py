"""Ways of tiling that only large sizes would choose, pinned so that small data checks them."""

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
    "later_steps": (SCAN, "f", "M=2 N=2500", "grid i=1 loop j=512 with warps=2 stages=3 parts=1"),
    "later_tiles": ("norms", "layernorm", "M=300 N=99", "grid i=1 whole j=128 with warps=1 stages=2"),
}


def run(tslc, case, device, **options):
    program, op, sizes, tiles = case
    source = tslc.write(program) if " " in program else tslc.example(program)
    schedule = tslc.write(f"tessel-schedule 1\nstore Y\ncomplete\nkernel 0 {tiles}\n", "pinned.schedule")
    words = ["--op", op, "--schedule", schedule, *tslc.device(device), *tslc.each("--size", sizes)]
    return tslc("run", source, "--verify", *words, **options).stderr


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu/sm_90a"])
@pytest.mark.parametrize("name", CLUSTERS)
def test_blocks_share_a_tile(tslc, name, device):
    assert "Y matches the reference" in run(tslc, CLUSTERS[name], device)


@pytest.mark.parametrize("device", ["sim/sm_90a", "sim/sm_80", "gpu/sm_90a"])
@pytest.mark.parametrize("name", ANY_TARGET)
def test_pinned_tiles_give_the_right_values(tslc, name, device):
    assert "Y matches the reference" in run(tslc, ANY_TARGET[name], device)


def test_a_target_without_clusters_refuses_them(tslc):
    assert "cannot be scheduled" in run(tslc, CLUSTERS["row_in_registers"], "sim/sm_80", status=1)
