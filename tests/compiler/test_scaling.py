"""Work follows the data: ten times as much executes at most 15 times the instructions on the simulator.

Each program is compiled for large sizes, since at small ones a loop over all pairs is rightly chosen.
"""

import json
import os
import re
import zlib
from random import Random

import numpy as np
import pytest
from sparse_families import PROGRAMS, Program

GROWTH, MOST_GROWTH = 10, 15
SEED = 3
ALWAYS = (
    *(
        "edge_attention-gradient",
        "segment_centring",
        "experts_dropped",
        "block_sparse-gradient",
        "packed-causal",
    ),
    "peers-earlier-count",
    "scatter_rows-equal-second-gradient-deterministic",  # whose lanes part and meet again in each of many steps
)


def sample():
    chooser = Random(SEED)
    for family in ("scatter", "segment", "segment_rows", "owner", "window"):
        yield chooser.choice([program for program in PROGRAMS if program.name.startswith(f"{family}-")])
    yield from (program for program in PROGRAMS if program.name in ALWAYS)


def integers(random, groups, entries, kind):
    """Of even or skewed keys and ranges; those of `outside` and `falling` are bad."""

    def keys():
        if kind == "skewed":
            return random.permutation(groups)[((groups + 1) ** random.random(entries)).astype(int) - 1]
        return (
            random.integers(-2, groups + 2, entries)
            if kind == "outside"
            else random.integers(groups, size=entries)
        )

    first, second = keys(), keys()
    offsets = np.searchsorted(np.sort(first), np.arange(groups + 1))  # so a frequent key has a long range
    if kind == "outside":
        first[:2], second[:3] = (-(2**31), 2**31 - 1), (-(2**63), 2**63 - 1, 2**32)
        offsets = offsets * 5 // 4 - entries // 8
        offsets[-1] = 2**31 - 1
    if kind == "falling":
        moved = random.choice(groups + 1, groups // 20 + 2, replace=False)
        offsets[moved] = np.roll(offsets[moved], 1)
    lengths = np.diff(offsets).clip(max=2**31 - 1)
    return {"Id": first, "Col": second, "Ptr": offsets, "Lo": offsets[:-1], "Hi": offsets[1:], "Len": lengths}


def op_words(tslc, program):
    typical = tslc.each("--typical", "V={} N={}".format(*program.typical))
    return [tslc.write(program.source), "--op", "f", *typical, *program.flags]


def instructions(tslc, program, kind, sizes, *flags):
    groups, entries = sizes
    words = [
        "run",
        *op_words(tslc, program),
        "--device",
        "sim",
        *tslc.each("--size", f"V={groups} N={entries}"),
    ]
    random = np.random.default_rng(zlib.crc32(program.name.encode()))
    for name, values in integers(random, groups, entries, kind).items():
        if name in program.inputs:
            words += ["--in", f"{name}={tslc.save(name + '.npy', values)}"]
    tslc.environment |= {"TESSEL_SIM_COUNT": "1", "TESSEL_CACHE_DIR": str(tslc.folder / "cache")}
    return sum(map(int, re.findall(r"executed (\d+) instructions", tslc(*words, *flags).stderr)))


def growth(tslc, program, kind):
    large = instructions(tslc, program, kind, [GROWTH * size for size in program.sizes])
    return large / instructions(tslc, program, kind, program.sizes)


def check_values(tslc, program, kind):
    """A gather by a bad key has no reference. It gives NaN, or fails the launch if the result is of integers."""
    # For the gradient of a gather the reference visits all triples.
    sizes = (
        [min(*pair) for pair in zip(program.sizes, (24, 400), strict=True)]
        if program.gathers and program.is_gradient
        else program.sizes
    )
    if not (program.gathers and kind == "outside"):
        instructions(tslc, program, kind, sizes, "--verify")
    elif "f" in program.result:
        instructions(tslc, program, kind, sizes)


def whole_boxes(tslc, program):
    plan = json.loads(tslc("explain", *op_words(tslc, program), "--json").stdout)
    return [box for kernel in plan["kernels"] for box in kernel["whole_boxes"]]


@pytest.mark.sweep
@pytest.mark.parametrize(
    "program",
    PROGRAMS if os.environ.get("TESSEL_TEST_ALL") else list(sample()),
    ids=lambda program: program.name,
)
def test_work_follows_the_data(tslc, program):
    # A loop that only tests its tiles grows too slowly to show at these sizes, but `explain` names it.
    boxes = whole_boxes(tslc, program)
    assert all(box["unless_ordered"] for box in boxes), program.source
    for kind in "skewed", "outside", "falling":
        check_values(tslc, program, kind)
    if program.needs_order:
        assert boxes, program.source
        return
    for kind in ("even", "skewed") if program.may_skew else ("even",):
        assert growth(tslc, program, kind) <= MOST_GROWTH, program.source


@pytest.mark.parametrize("condition", ["X[n] * U[v] > 4", "(Id[n] & v) == 0"])
def test_what_does_not_is_named(tslc, condition):
    """It also shows that these sizes are large enough to tell."""
    looping = Program("looping", "f32[V]", f"Y[v] = sum[n if {condition}] X[n]")
    assert whole_boxes(tslc, looping)
    assert growth(tslc, looping, "even") > 3 * MOST_GROWTH
