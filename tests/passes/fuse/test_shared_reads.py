"""A value that is stored and reduced, or reduced along different indices, is read or computed once."""

import json
import re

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


@pytest.mark.parametrize("device", ["sim/sm_90a", pytest.param("sim/sm_80", marks=pytest.mark.sweep), "gpu"])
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


def test_a_tile_to_each_part_of_a_fixed_extent_can_be_written_down(tslc):
    schedule = tslc.write("tessel-schedule 1\nstore Y S\nkernel 0 whole i=32 with split=i\n", "f.schedule")
    words = ["-D", "M=300", "--size", "N=264", "--schedule", schedule, *tslc.device("sim/sm_90a")]
    assert "S matches" in tslc("run", tslc.write(PROGRAMS["columns_of_a_map"]), "--verify", *words).stderr


def test_a_backward_pass_reads_its_inputs_once_and_keeps_few_states(tslc):
    words = ["--op", "layernorm_backward", "-D", "T=f32", "--arch", "sm_90a", *typical(tslc, "map")]
    plan = json.loads(tslc("explain", tslc.example("gradients"), *words, "--json").stdout)
    assert len(plan["kernels"]) == 2
    assert plan["workspace_bytes"] <= 32768 * 4096 * 4 // 8


CROSSING = {
    "sums": ("X: bf16[M, N]", "R[i] = sum[j] X[i,j]\nC[j] = sum[i] X[i,j]"),
    "both_products": (
        "X: f32[M, N], P: f32[N], Q: f32[M]",
        "R[i] = sum[j] X[i,j] * P[j]\nC[j] = sum[i] X[i,j] * Q[i]",
    ),
    "one_from_the_other": ("X: f32[M, N]", "R[i] = max[j] X[i,j]\nC[j] = logsumexp[i] (X[i,j] - R[i])"),
    "finished": ("X: f32[M, N]", "R[i] = sqrt(mean[j] X[i,j] ** 2)\nC[j] = sqrt(mean[i] X[i,j] ** 2)"),
    "batched": ("X: f32[3, M, N]", "R[i] = sum[b,j] X[b,i,j]\nC[j] = sum[b,i] X[b,i,j]"),
    "masked": ("X: f32[M, N]", "R[i] = sum[j if j <= i] X[i,j]\nC[j] = max[i if X[i,0] > 0] X[i,j]"),
    "of_a_product": (
        "X: bf16[M, 64], W: bf16[N, 64]",
        "s[i,j] = sum[k] X[i,k] * W[j,k]\nR[i] = max[j] s[i,j]\nC[j] = max[i] s[i,j]",
    ),
}


def crossing(tslc, name, square=False):
    source = "op f({}) -> (R: f32[M], C: f32[N]) {{\n{}\n}}".format(*CROSSING[name])
    return tslc.write(source.replace("N", "M") if square else source)


def kernels_that_read_x(tslc, program, sizes):
    text = tslc("explain", program, "--arch", "sm_90a", *tslc.each("--typical", sizes)).stdout
    return len(re.findall(r"^  reads .*\bX\b", text, re.MULTILINE))


@pytest.mark.parametrize("name", ["sums", "both_products", "one_from_the_other", "finished", "of_a_product"])
def test_rows_and_columns_are_reduced_from_one_read(tslc, name):
    assert kernels_that_read_x(tslc, crossing(tslc, name), "M=32768 N=4096") == 1
    assert kernels_that_read_x(tslc, crossing(tslc, name, square=True), "M=16384") == 1


@pytest.mark.parametrize("sizes", ["M=2000000 N=64", "M=64 N=2000000", "M=2048 N=131072", "M=32768 N=32768"])
def test_one_read_serves_any_aspect_ratio(tslc, sizes):
    assert kernels_that_read_x(tslc, crossing(tslc, "sums"), sizes) == 1


def test_a_shared_loop_loads_each_element_once(tslc):
    schedule = "tessel-schedule 1\nstore R C\nkernel 0 loop i=1 whole j=1024 with warps=4 vector=8 parts=64\n"
    words = ["--arch", "sm_90a", "--schedule", tslc.write(schedule, "f.schedule"), "--emit", "ptx"]
    ptx = tslc("compile", crossing(tslc, "sums"), *words, *tslc.each("--typical", "M=32768 N=1024")).stdout
    assert ptx.split(".entry")[1].count("ld.global") == 1


@pytest.mark.parametrize("device", ["sim/sm_90a", "sim/sm_80", "gpu"])
@pytest.mark.parametrize(
    "kernel",
    [
        "",
        "kernel 0 with parts=1",
        "kernel 0 loop i=16 j=64 with parts=1",
        "kernel 0 loop i=16 whole j=512 with split=i parts=3",
        "kernel 0 whole i=32 loop j=64 with split=i",
    ],
)
@pytest.mark.parametrize("name", CROSSING)
def test_crossing_reductions_are_right_under_any_schedule(tslc, name, kernel, device):
    schedule = tslc.write(f"tessel-schedule 1\nstore R C\n{kernel}\n", "f.schedule")
    words = [
        *tslc.each("--size", "M=67 N=264"),
        *tslc.each("--typical", "M=32768 N=512"),
        *tslc.device(device),
    ]
    report = tslc("run", crossing(tslc, name), "--verify", "--schedule", schedule, *words).stderr
    assert "R matches" in report
    assert "C matches" in report


@pytest.mark.parametrize("size", [0, 1, 136])
@pytest.mark.parametrize("name", CROSSING)
def test_the_rows_of_a_square_are_not_taken_for_its_columns(tslc, name, size):
    words = ["--size", f"M={size}", "--typical", "M=8192", *tslc.device("sim/sm_90a")]
    report = tslc("run", crossing(tslc, name, square=True), "--verify", *words).stderr
    assert "R matches" in report
    assert "C matches" in report


def test_products_that_cross_still_store_what_they_share(tslc):
    words = ["--op", "cross_entropy_backward", "--arch", "sm_90a", "--emit", "schedule"]
    words += tslc.each("--typical", "M=8192 N=128256 K=2048")
    schedule = tslc("compile", tslc.example("gradients"), *words).stdout
    assert "\nstore dX\n" in schedule
    assert "\nchunk dz " in schedule
