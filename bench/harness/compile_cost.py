"""Measures what compiling each row costs, from source to a module with every variant. It needs no GPU.

The time is the processor's, of the quicker of two runs, so that other work on the machine counts little.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench.workloads import large
from bench.workloads.table import ROOT, select

RUNS = 2


def cost_of_run(command: list[str]) -> tuple[float, float]:
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    if status:
        sys.exit(f"this failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def cost_of(tslc: str, flags: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and the most mebibytes resident."""
    command = [tslc, "compile", *flags, "--no-cache", "-o", str(folder / "op.tslm")]
    return min(cost_of_run(command) for _ in range(RUNS))


def measure_rows(tslc: str, patterns: Sequence[str], folder: Path) -> None:
    print("name\tseconds\tmebibytes")
    for row in select(patterns, None):
        seconds, mebibytes = cost_of(tslc, row.tslc_flags(), folder)
        print(f"{row.name}\t{seconds:.3f}\t{mebibytes:.0f}", flush=True)


def figures_of(tslc: str, program: large.Program, folder: Path) -> tuple[float, ...]:
    path = folder / "large.tsl"
    path.write_text(program.source)
    flags = [str(path), *program.tslc_flags()]
    plan = json.loads(subprocess.check_output([tslc, "explain", *flags, "--json", "--no-cache"]))
    return (
        *cost_of(tslc, flags, folder),
        len(plan["kernels"]),
        plan["workspace_bytes"] / 2**20,
        plan["predicted_us"],
    )


def measure_large(tslc: str, patterns: Sequence[str], folder: Path) -> None:
    rows = {name: row for name, row in large.rows().items() if name.startswith(tuple(patterns) or "")}
    if not rows:
        sys.exit(f"no large program matches; there are {', '.join(large.rows())}")
    print("name\tseconds\tmebibytes\tlaunches\tworkspace_mebibytes\tpredicted_us")
    for name, programs in rows.items():
        seconds, mebibytes, launches, workspace, us = zip(
            *(figures_of(tslc, each, folder) for each in programs), strict=True
        )
        cells = f"{max(mebibytes):.0f}\t{sum(launches)}\t{max(workspace):.0f}\t{sum(us):.0f}"
        print(f"{name}\t{sum(seconds):.2f}\t{cells}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="as for run.py")
    parser.add_argument("--large", action="store_true", help="measure the programs of workloads/large.py")
    parser.add_argument("--tslc", default=os.environ.get("TSLC", str(ROOT / "build" / "tslc")))
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        (measure_large if flags.large else measure_rows)(flags.tslc, flags.patterns, Path(folder))


if __name__ == "__main__":
    main()
