"""The commands of docs/research.md, run as they stand, show what the page says they do."""

import re
import subprocess

import numpy as np


def run_section(tslc, title):
    page = (tslc.root / "docs" / "research.md").read_text()
    script = re.search(rf"^## {title}.*?```sh\n(.*?)```", page, re.MULTILINE | re.DOTALL)[1]
    (tslc.folder / "build").symlink_to(tslc.program.parent)
    (tslc.folder / "examples").symlink_to(tslc.root / "examples")
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tslc.folder, env=tslc.environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def predictions(output):
    return {
        name: float(time)
        for name, time in re.findall(r"^(.*?) +predicted +([\d.]+) us", output, re.MULTILINE)
    }


def test_ablation(tslc):
    times = predictions(run_section(tslc, "Experiment 1"))
    assert len(times) == 6
    for name in ("reduction-fusion", "mask-skipping", "wgmma"):
        assert times[name] > times["everything on"], name


def test_schedule_sweep(tslc):
    output = run_section(tslc, "Experiment 2")
    times = predictions(output)
    assert times["128 x 256, 4 stages:"] < times["128 x  64, 2 stages:"]
    assert re.search(r"128 x 256, 8 stages:.*error: .*shared memory", output)


def test_own_pass(tslc):
    before, after = re.findall(r"^define .*", run_section(tslc, "Experiment 3"), re.MULTILINE)
    assert "sigmoid" not in before
    assert "sigmoid" in after
    for name in ("before", "after"):
        tslc("run", f"{name}.tir", "--device", "ref", "--size", "N=1000", "--out", f"Y={name}.npy")
    assert np.array_equal(tslc.load("before.npy"), tslc.load("after.npy"))


def test_own_form(tslc):
    output = run_section(tslc, "Experiment 4")
    times = predictions(output)
    assert times["own_form explain"] < times["tslc explain"] / 2
    assert times["own_form explain --schedule plain.schedule"] == times["tslc explain"]
    assert " expand=1" in output
    assert "D matches the reference" in output
    row = re.search(r"^FORM.*", (tslc.root / "docs" / "research.md").read_text(), re.MULTILINE)[0]
    assert row in (tslc.root / "CMakeLists.txt").read_text()


def test_opt_runs_one_pass(tslc):
    assert "scan(" in run_section(tslc, "Passes")
    op = [tslc.example("movement"), "--op", "cumsum"]
    assert tslc("opt", *op).stdout == tslc("compile", *op, "--emit", "loop").stdout
    assert tslc("opt", *op, "--pass", "tile").stdout == tslc("compile", *op, "--emit", "tile").stdout
    assert "must be named last" in tslc.refuse("opt", *op, "--pass", "tile", "--pass", "drop-dead")
