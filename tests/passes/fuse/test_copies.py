"""No kernel only copies an intermediate to an output."""

import json

import pytest

PRODUCT = "y[i,j]{} = sum[k] X[i,k] * W[k,j]\n P[i,j] = y[i,j]\n"
AGAIN = "Z[i,j] = sum[k] y[i,k] * W[j,k]"
MATRICES = "op f(X: bf16[N, N], W: bf16[N, N]) -> (P: {}[N, N], Z: bf16[N, N]) {{\n{}\n}}"
# Each with what the kernel that writes P writes.
PROGRAMS = {
    "scatter": (
        "op f(X: f32[N], Id: i32[N]) -> (P: f32[N]) {\n"
        "y[v < N] = sum[n if Id[n] == v] X[n]\n z[v] = y[v]\n P[v] = z[v] }",
        ["P"],
    ),
    "recurrence": (
        "op f(X: f32[N, N]) -> (P: f32[N, N], Z: f32[N]) {\n"
        "y[t,d] = tanh(X[t,d] + (y[t - 1, N - 1 - d] else 1))\n P[t,d] = y[t,d]\n Z[d] = sum[t] y[t,d] }",
        ["P"],
    ),
    "read_later": (MATRICES.format("bf16", PRODUCT.format(": bf16") + AGAIN), ["P"]),
    "read_later_by_both_names": (
        MATRICES.format("bf16", PRODUCT.format(": bf16") + AGAIN + " + P[j,i]"),
        ["P"],
    ),
    "copied_twice": (MATRICES.format("bf16", PRODUCT.format(": bf16") + "Z[i,j] = y[i,j]"), ["P", "Z"]),
    "converted": (MATRICES.format("f32", PRODUCT.format(": bf16") + AGAIN), ["y", "P"]),
}


def plan_of(tslc, name, *words):
    return json.loads(
        tslc("explain", tslc.write(PROGRAMS[name][0]), "--arch", "sm_90a", "--json", *words).stdout
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_kernel_that_computes_a_value_writes_its_copy(tslc, name):
    (kernel,) = (kernel for kernel in plan_of(tslc, name)["kernels"] if "P" in kernel["writes"])
    assert "X" in kernel["reads"]
    assert kernel["writes"] == PROGRAMS[name][1]


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_copy_is_right(tslc, name, device):
    words = [tslc.write(PROGRAMS[name][0]), "--size", "N=24", "--typical", "N=4096", "--verify"]
    assert "P matches" in tslc("run", *words, *tslc.device(device)).stderr


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_schedule_replays(tslc, name):
    plan = plan_of(tslc, name)
    assert (
        plan_of(tslc, name, "--schedule", tslc.write(plan["schedule"], "op.schedule"))["kernels"]
        == plan["kernels"]
    )


@pytest.mark.parametrize("lines", ["store y", "store y\nstore P\ncomplete"])
def test_a_schedule_may_keep_the_two_apart(tslc, lines):
    schedule = tslc.write(f"tessel-schedule 1\n{lines}\n", "op.schedule")
    assert [kernel["writes"] for kernel in plan_of(tslc, "scatter", "--schedule", schedule)["kernels"]] == [
        ["y"],
        ["P"],
    ]
