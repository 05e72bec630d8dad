"""Runs `tslc tune` on rows of the benchmark, one after another, and prints what it gained on each.

Patterns are those of run.py. Floats are tslc's own random ones. Integers and bools are the benchmark's, since
they decide how much work there is.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from bench.workloads import operators
from bench.workloads.case import Setup
from bench.workloads.table import ROOT, Row, select

TSLC = os.environ.get("TSLC", str(ROOT / "build" / "tslc"))
COLUMNS = ("name", "timed", "rejected", "untuned_us", "tuned_us", "winner")


def steering_inputs(row: Row, folder: Path) -> list[str]:
    """Flags that give tslc the row's subscripts and masks."""
    command = [TSLC, "compile", *row.tslc_flags(), "--emit", "loop"]
    declared = re.findall(r"^ *input (\w+): (\w+)", subprocess.check_output(command, text=True), re.MULTILINE)
    names = {name for name, kind in declared if kind in ("i64", "i32", "bool")}
    if not names:
        return []
    flags = []
    inputs = operators.make(Setup(row, "cuda", None), row.workload).inputs
    for (name, _), tensor in zip(declared, inputs, strict=True):
        if name in names:
            np.save(folder / f"{name}.npy", tensor.cpu().numpy())
            flags += ["--in", f"{name}={folder / name}.npy"]
    torch.cuda.synchronize()
    return flags


def tune(row: Row, budget: float, folder: Path) -> list[object]:
    log = folder / f"{row.name}.jsonl"
    command = [
        TSLC,
        "tune",
        *row.tslc_flags("--size"),
        *steering_inputs(row, folder),
        "--budget",
        str(budget),
    ]
    ended = subprocess.run(
        [*command, "--log", str(log), "-o", str(folder / "best")], capture_output=True, text=True
    )
    tried = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    timed = [line for line in tried if not line["fault"]]
    if ended.returncode or not timed or timed[0]["rank"] != 1:
        print(f"{row.name}: {ended.stderr}", file=sys.stderr)
        return [row.name, len(timed), len(tried) - len(timed), "-", "-", "-"]
    best = min(timed, key=lambda line: line["measured_us"])
    times = (f"{line['measured_us']:.2f}" for line in (timed[0], best))
    return [row.name, len(timed), len(tried) - len(timed), *times, best["rank"]]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("patterns", nargs="*", metavar="PATTERN")
    parser.add_argument("--budget", type=float, default=5, metavar="SECONDS", help="for each row")
    parser.add_argument("--logs", type=Path, metavar="DIR", help="keeps the tuner's log of each row")
    flags = parser.parse_args()
    try:
        rows = select(flags.patterns, None)
    except ValueError as error:
        parser.error(str(error))
    print(*COLUMNS, sep="\t")
    with tempfile.TemporaryDirectory() as scratch:
        folder = flags.logs or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for row in rows:
            print(*tune(row, flags.budget, folder), sep="\t", flush=True)


if __name__ == "__main__":
    main()
