"""The plan of a layer is the same in a program of any length, and no worse than it is alone."""

import json
import re
from collections import Counter

import pytest

from bench.workloads import large


def plan_of(tslc, program):
    return json.loads(tslc("explain", tslc.write(program.source), *program.tslc_flags(), "--json").stdout)


def kinds_of_kernels(plan):
    return Counter(
        (re.sub(r"^kernel \d+", "", each["schedule"]), each["flops"], each["bytes"])
        for each in plan["kernels"]
    )


@pytest.mark.parametrize(
    "program",
    [
        large.chain,
        large.transformer,
        lambda length: large.chain(length).gradient(),
        pytest.param(lambda length: large.transformer(length).gradient(), marks=pytest.mark.sweep),
    ],
    ids=["chain", "transformer", "chain_gradient", "transformer_gradient"],
)
def test_each_further_layer_adds_the_same_kernels(tslc, program):
    short, longer, long = (kinds_of_kernels(plan_of(tslc, program(length))) for length in (3, 4, 12))
    layer = longer - short
    assert layer
    assert long == short + Counter({kind: 9 * count for kind, count in layer.items()})


def test_the_steps_of_a_chain_of_reductions_stay_alike(tslc):
    short, long = (kinds_of_kernels(plan_of(tslc, large.sinkhorn(steps))) for steps in (20, 44))
    assert set(long) == set(short)


@pytest.mark.sweep
@pytest.mark.parametrize("batch", [2, 64])
def test_a_network_takes_as_long_as_its_blocks(tslc, batch):
    whole = plan_of(tslc, large.resnet18(batch))
    blocks = [plan_of(tslc, block) for block in large.resnet18_blocks(batch)]
    assert whole["predicted_us"] <= 1.1 * sum(block["predicted_us"] for block in blocks)
    assert whole["flops"] <= 1.2 * whole["needed_flops"]


def test_a_factor_that_is_also_added_gets_a_rounded_copy(tslc):
    source = """op f(X: bf16[N, 64, H, H], V: bf16[64, 64], W: bf16[64, 64, 3, 3]) -> (Y: bf16[N, 64, H, H]) {
      t[n,k,y,x] = tanh(sum[c] X[n,c,y,x] * V[k,c])
      u[n,k,y < H,x < H]: bf16 = sum[c,r,s] W[k,c,r,s] * (t[n,c,y + r - 1,x + s - 1] else 0)
      Y[n,k,y,x] = u[n,k,y,x] + t[n,k,y,x]
    }"""
    words = [tslc.write(source), *tslc.each("--typical", "N=64 H=64")]
    plan = json.loads(tslc("explain", *words, "--arch", "sm_90a", "--json").stdout)
    assert any("t.narrow" in kernel["writes"] for kernel in plan["kernels"])
    sizes = tslc.each("--size", "N=1 H=5")
    assert "Y matches" in tslc("run", *words, *sizes, "--verify", *tslc.device("sim/sm_90a")).stderr


def test_huge_scores_are_not_stored_for_the_sake_of_their_statistics(tslc):
    words = [tslc.example("gradients"), "--op", "cross_entropy_backward", "--arch", "sm_90a", "--json"]
    plan = json.loads(tslc("explain", *words, *tslc.each("--typical", "M=8192 N=131072 K=2048")).stdout)
    assert plan["workspace_bytes"] < 8192 * 131072
