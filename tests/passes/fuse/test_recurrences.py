"""Recurrences give the same values in one kernel and in a loop of launches, and store only what is read."""

import json
from pathlib import Path

import pytest

FILE = Path(__file__).with_name("recurrences.tsl")

# name: sizes that are odd, and long enough for whole trips of an unrolled loop and a rest
SIZES = {
    "lstm": "L=3 B=9 D=16 I=8",
    "gru": "L=4 B=3 D=5",
    "gru_backward": "L=4 B=3 D=5",
    "rotate": "L=37 D=5",
    "biquad": "L=36 B=3",
    "leapfrog": "D=5",
    "delta": "L=5 B=2 D=6 E=3",
    "hmm": "L=5 B=2 D=6",
    "viterbi": "L=5 B=2 D=6",
    "sinkhorn": "B=2 D=5 E=3",
    "power": "B=2 D=5",
    "bisect": "B=2 D=37",
    "machine": "L=5 B=2 D=3",
    "heat": "B=2 D=11",
    "solve": "L=5 D=3",
    "beam": "L=4 B=2 D=5",
    "twice": "L=3 B=2 D=5",
    "relay": "L=3 B=2 D=5",
    "resume": "L=3 B=2 D=5 E=3",
    "advantage": "L=37 B=2",
    "invert_backward": "L=7 B=2",
    "recall": "L=11 B=3",
    "taps": "L=72 B=3",
    "checkpoints": "L=11 B=2 D=5",
}


def verify(tslc, op, sizes, *flags):
    done = tslc("run", FILE, "--op", op, "--verify", *tslc.each("--size", sizes), *flags)
    assert "matches the reference" in done.stderr


def explain(tslc, op, sizes, *flags):
    words = ["--op", op, "--arch", "sm_90a", "--json", *tslc.each("--typical", sizes), *flags]
    return json.loads(tslc("explain", FILE, *words).stdout)


def launches(plan):
    return sum(kernel["launches"] for kernel in plan["kernels"])


@pytest.mark.parametrize("device", ["sim", "gpu"])
@pytest.mark.parametrize("op", SIZES)
def test_values(tslc, op, device):
    verify(tslc, op, SIZES[op], *tslc.device(device))


@pytest.mark.parametrize(
    "op", ["lstm", "gru", "biquad", "leapfrog", "delta", "power", "relay", "checkpoints", "solve"]
)
def test_values_in_a_loop_of_launches(tslc, op):
    verify(tslc, op, SIZES[op], "--disable", "carry", *tslc.device("sim/sm_80"))


@pytest.mark.parametrize("flags", [[], ["--disable", "carry"]])
def test_no_steps_leave_the_initial_state(tslc, flags):
    verify(tslc, "gru", "L=0 B=2 D=4", "--typical", "L=9", *flags, *tslc.device("sim"))


@pytest.mark.parametrize(
    ("op", "sizes", "most_bytes"),
    [
        ("rotate", "L=4096 D=65536", 0),
        ("biquad", "L=4096 B=4096", 0),
        ("leapfrog", "D=65536", 3 * 65536 * 4),
        ("delta", "B=64 L=2048 D=128 E=128", 0),
        ("hmm", "L=1024 B=256 D=64", 256 * 64 * 4),
        ("sinkhorn", "B=1024 D=64 E=64", 0),
        ("bisect", "B=1024 D=4096", 0),
        ("invert", "B=2048 L=64", 0),
        ("resume", "B=64 L=16 D=128 E=128", 0),
    ],
)
def test_a_state_that_fits_stays_on_chip(tslc, op, sizes, most_bytes):
    plan = explain(tslc, op, sizes)
    assert launches(plan) <= (2 if most_bytes else 1)
    assert plan["workspace_bytes"] <= most_bytes
    assert "on chip" in str(plan)
    assert "stores all" not in str(plan)


@pytest.mark.parametrize(
    ("op", "sizes", "state_bytes"),
    [("delta", "B=64 L=2048 D=128 E=128", 64 * 128 * 128 * 4), ("heat", "B=4 D=1000000", 4 * 1000000 * 4)],
)
def test_a_loop_of_launches_keeps_two_states(tslc, op, sizes, state_bytes):
    assert explain(tslc, op, sizes, "--disable", "carry")["workspace_bytes"] < 2.1 * state_bytes


def test_only_every_few_steps_are_stored_if_only_those_are_read(tslc):
    state_bytes = 256 * 64 * 4
    assert explain(tslc, "checkpoints", "B=256 L=1024 D=64")["workspace_bytes"] < 400 * state_bytes


def test_a_filter_along_rows_loads_each_element_once_and_in_vectors(tslc):
    features = explain(tslc, "biquad", "B=4096 L=4096")["kernels"][0]["features"]
    assert features["global_accesses_outside"] < 4096 * 0.6


def test_names_for_parts_of_a_linear_step_leave_it_a_scan(tslc):
    words = ["--op", "advantage", "--emit", "schedule", "--typical", "B=1", "--typical", "L=4000000"]
    assert "split=t" in tslc("compile", FILE, *words).stdout


@pytest.mark.parametrize(
    ("reads", "is_tested"),
    [("g[0] * g[1] * g[2]", False), ("g[0] * g[2]", True), ("g[0] * g[2] * (g[3] else 1)", True)],
)
def test_a_gradient_tests_no_reach_where_slices_cover_an_axis(tslc, reads, is_tested):
    source = f"op f(X: f32[3]) -> (Y: f32) {{\n g[q] = log(X[q])\n Y = {reads}\n}}\nop b = grad f(X) -> (Y)"
    text = tslc("compile", tslc.write(source), "--op", "b", "--emit", "tsl").stdout
    assert (" or " in text) == is_tested


def test_a_large_lstm_takes_one_launch_for_each_step_and_copies_its_state_by_tma(tslc):
    step = explain(tslc, "lstm", "L=128 B=64 D=512 I=512")["kernels"][-1]
    assert step["launches"] == 128
    assert step["features"]["wgmma_cycles"] + step["features"]["mma_cycles"] > 0
    assert step["features"]["copied_vectors"] == step["features"]["loose_waits"] // 128 == 0


@pytest.mark.parametrize(
    ("op", "flags"), [("gru", []), ("delta", []), ("sinkhorn", []), ("gru", ["--disable", "carry"])]
)
def test_a_schedule_replays(tslc, op, flags):
    words = [FILE, "--op", op, "--arch", "sm_90a", "--emit", "schedule", "--typical", "D=64"]
    schedule = tslc("compile", *words, *flags).stdout
    assert ("\nloop " if flags else "\ncarry ") in schedule
    assert tslc("compile", *words, "--schedule", tslc.write(schedule, "s")).stdout == schedule


@pytest.mark.parametrize(
    ("op", "line", "message"),
    [
        ("lstm", "loop x", "`x` cannot be computed in the loop of a recurrence"),
        ("lstm", "carry c x", "nor by its kernel at the end"),
        ("lstm", "store x c", "not in the loop of one recurrence"),
        ("lstm", "inline c", "must be stored"),
    ],
)
def test_a_schedule_that_cannot_be_is_refused(tslc, op, line, message):
    schedule = tslc.write(f"tessel-schedule 2\n{line}\n", "s")
    assert message in tslc.refuse("explain", FILE, "--op", op, "--schedule", schedule)


@pytest.mark.parametrize("op", ["machine", "gru_backward", "solve_backward", "twice"])
def test_text_reads_back(tslc, op):
    text = tslc("compile", FILE, "--op", op, "--emit", "loop").stdout
    assert "\nmember " in text
    assert tslc("opt", tslc.write(text, "op.tir"), "--pass", "require-divisors").stdout == text
    source = tslc("compile", FILE, "--op", op, "--emit", "tsl").stdout
    assert tslc("compile", tslc.write(source), "--emit", "loop").stdout.count(" along ") == text.count(
        " along "
    )
