"""bench and tune. On the simulator the times mean nothing, but all else is as on a GPU."""

import json
import os
import signal
import subprocess

import pytest


@pytest.fixture
def op(tslc):
    return [tslc.example("matmul"), "--op", "matmul", *tslc.each("--size", "M=128 N=128 K=256")]


def read_log(tslc):
    return [json.loads(line) for line in (tslc.folder / "log").read_text().splitlines()]


@pytest.mark.parametrize("device", ["sim", "gpu"])
def test_bench(tslc, op, device):
    result = json.loads(tslc("bench", *op, *tslc.device(device), "--json").stdout)
    assert result["flops"] == pytest.approx(2 * 128 * 128 * 256, rel=0.05)
    assert result["least_us"] <= result["median_us"]
    assert "predicted" in tslc("bench", *op, *tslc.device(device)).stdout


@pytest.mark.parametrize("command", ["bench", "tune"])
def test_timing_never_falls_back_on_the_simulator(tslc, op, command):
    tslc.environment["CUDA_VISIBLE_DEVICES"] = ""
    said = tslc.refuse(command, *op)
    assert said.count("tslc: error: ") == 1
    assert "driver" in said or "GPU" in said


@pytest.mark.parametrize("device", ["sim", "gpu"])
def test_the_winner_is_a_schedule_that_runs(tslc, op, device):
    flags = tslc.device(device)
    tslc("tune", *op, *flags, "--candidates", "3", "--budget", "300", "--log", "log", "-o", "best")
    log = read_log(tslc)
    assert [(entry["rank"], entry["fault"]) for entry in log] == [(1, None), (2, None), (3, None)]
    assert (tslc.folder / "best").read_text() == min(log, key=lambda entry: entry["measured_us"])["schedule"]
    assert "matches the reference" in tslc("run", *op, *flags, "--schedule", "best", "--verify").stderr


def test_a_budget_too_small_writes_no_schedule(tslc, op):
    assert "raise --budget" in tslc.refuse("tune", *op, "--device", "sim", "--budget", "1e-9", "-o", "best")
    assert tslc.files() == []


def disturb_tuner(tslc, op, candidates, disturb):
    """Calls `disturb(tuner)` once the first candidate is timed, and returns the log."""
    words = ["tune", *op, "--device", "sim", "--candidates", candidates, "--budget", "300"]
    words += ["--log", "log", "-o", "best"]
    with subprocess.Popen(
        [tslc.program, *words], cwd=tslc.folder, env=tslc.environment, stderr=subprocess.PIPE, text=True
    ) as tuner:
        assert "measured" in tuner.stderr.readline()
        disturb(tuner)
        rest = tuner.stderr.read()
        assert tuner.wait() == 0, rest
    assert (tslc.folder / "best").read_text().startswith("tessel-schedule 2")
    return read_log(tslc)


def child_of(process):
    (child,) = subprocess.check_output(["pgrep", "-P", str(process.pid)], text=True).split()
    return int(child)


def test_ctrl_c_keeps_the_best_so_far(tslc, op):
    assert len(disturb_tuner(tslc, op, "64", lambda tuner: tuner.send_signal(signal.SIGINT))) < 64


def test_the_tuner_outlives_a_crash(tslc, op):
    log = disturb_tuner(tslc, op, "6", lambda tuner: os.kill(child_of(tuner), signal.SIGKILL))
    assert len(log) == 6
    assert sum(entry["fault"] is not None for entry in log) <= 1
