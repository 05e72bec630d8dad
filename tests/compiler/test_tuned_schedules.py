"""A complete schedule of format 1 keeps its kernels, although its op is rewritten otherwise today."""

import pytest

OPS = """
op largest(Id: i32[N], X: f32[N]) -> (Y: f32[V]) { Y[v] = max[n if Id[n] == v] X[n] }
op count(Id: i32[N]) -> (Y: i32[V]) { Y[v] = sum[n if Id[n] == v] 1 }
op rows(Id: i32[N], X: bf16[N, 2048]) -> (Y: bf16[V, 2048]) { Y[v,d] = sum[n if Id[n] == v] X[n,d] }
op owner(Ptr: i32[V + 1], X: f32[V]) -> (Y: f32[N]) { Y[n] = sum[v < V if Ptr[v] <= n < Ptr[v + 1]] X[v] }
"""
SCHEDULES = {
    "largest": ("store Y", "kernel 0 grid v=128 loop n=512 with warps=4 parts=1"),
    "count": ("store Y.scatter1\nstore Y", "kernel 0 grid n=256 with warps=8 parts=1"),
    "rows": ("store Y.scatter1\nstore Y", "kernel 0 grid n=8 d=64 with warps=4 parts=1"),
    "owner": ("store Y", "kernel 0 grid n=2048 loop v=1 with warps=8 parts=1"),
}


@pytest.mark.parametrize("op", SCHEDULES)
def test_it_still_fits(tslc, op):
    plan, kernel = SCHEDULES[op]
    schedule = tslc.write(f"tessel-schedule 1\n{plan}\ncomplete\n{kernel}\n", "op.schedule")
    words = [tslc.write(OPS), "--op", op, *tslc.each("--typical", "N=20000 V=50000"), "--emit", "schedule"]
    chosen = tslc("compile", *words, "-o", "-", "--schedule", schedule).stdout
    assert f"tessel-schedule 1\n{plan}\ncomplete\n{kernel.partition(' with')[0]} " in chosen
    assert chosen != tslc("compile", *words, "-o", "-").stdout
