"""A value that is both stored and reduced along one of its indices is read or computed once."""

import json

import pytest

PRODUCT = """op f(A: bf16[M, K], B: bf16[N, K]) -> (Y: bf16[M, N], S: f32[{}]) {{
  y[i,j] = sum[k] A[i,k] * B[j,k]
  Y[i,j] = y[i,j]
  {}
}}"""
MAP = "op f(X: bf16[M, N]) -> (Y: bf16[M, N], S: f32[{}]) {{\n  Y[i,j] = 2 * X[i,j]\n  {}\n}}"
PROGRAMS = {
    "rows_of_a_product": PRODUCT.format("M", "S[i] = sum[j] y[i,j] ** 2"),
    "columns_of_a_product": PRODUCT.format("N", "S[j] = max[i] y[i,j]"),
    "logsumexp_of_a_product": PRODUCT.format("M", "S[i] = logsumexp[j] y[i,j]"),
    "columns_of_a_map": MAP.format("N", "S[j] = mean[i] X[i,j] ** 2"),
    "all_of_a_map": MAP.format("", "S = max[i,j] abs(X[i,j])"),
}


def typical(tslc, name):
    return tslc.each("--typical", "M=8192 N=4096 K=4096" if "product" in name else "M=32768 N=4096")


def verify(tslc, name, device, sizes, *words):
    words = [*words, *tslc.each("--size", sizes + " K=72" * ("product" in name)), *typical(tslc, name)]
    report = tslc("run", tslc.write(PROGRAMS[name]), "--verify", *tslc.device(device), *words).stderr
    assert "Y matches" in report
    assert "S matches" in report


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_kernel_stores_and_reduces_and_a_small_one_merges(tslc, name):
    words = [tslc.write(PROGRAMS[name]), "--arch", "sm_90a", *typical(tslc, name)]
    plan = json.loads(tslc("explain", *words, "--json").stdout)
    assert len(plan["kernels"]) == 2
    assert not plan["kernels"][1]["tensor_cores"]
    assert plan["workspace_bytes"] < 8192 * 4096 // 2


@pytest.mark.parametrize("device", ["sim/sm_90a", "sim/sm_80", "gpu"])
@pytest.mark.parametrize("sizes", ["M=300 N=264", "M=1 N=8", "M=67 N=259", "M=0 N=8", "M=5 N=0"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_parts_follow_the_size(tslc, name, sizes, device):
    verify(tslc, name, device, sizes)


@pytest.mark.parametrize(
    "kernel", ["with parts=3", "loop i=16 with split=i parts=5", "whole i=32 with split=i"]
)
def test_a_schedule_chooses_between_a_loop_and_a_tile_to_each_part(tslc, kernel):
    schedule = tslc.write(f"tessel-schedule 1\nstore Y S\nkernel 0 {kernel}\n", "f.schedule")
    verify(tslc, "columns_of_a_map", "sim/sm_90a", "M=300 N=264", "--schedule", schedule)
    words = [tslc.write(PROGRAMS["columns_of_a_map"]), *typical(tslc, "map"), "--emit", "schedule"]
    written = tslc("compile", *words, "--schedule", schedule).stdout
    assert ("whole i=32" in written) == ("whole" in kernel)
    assert tslc("compile", *words, "--schedule", tslc.write(written, "whole.schedule")).stdout == written


def test_parts_of_a_few_rows_are_not_worth_their_states(tslc):
    words = ["--op", "layernorm_backward", "-D", "T=f32", "--arch", "sm_90a", *typical(tslc, "map")]
    plan = json.loads(tslc("explain", tslc.example("gradients"), *words, "--json").stdout)
    assert plan["workspace_bytes"] <= 32768 * 4096 * 4 // 8
