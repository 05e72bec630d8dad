"""Measures what compiling each row costs, from source to a module with every variant. It needs no GPU.

The time is the processor's, of the quicker of two runs, so that other work on the machine counts little.
"""

import argparse
import os
import sys
import tempfile

from bench.workloads.table import ROOT, Row, select

RUNS = 2


def cost_of(tslc: str, row: Row, module: str) -> tuple[float, float]:
    """Seconds, and the most mebibytes resident."""
    command = [tslc, "compile", *row.tslc_flags(), "--no-cache", "-o", module]
    _, status, usage = os.wait4(os.posix_spawn(tslc, command, os.environ), 0)
    if status:
        sys.exit(f"{row.name} did not compile")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="as for run.py")
    parser.add_argument("--tslc", default=os.environ.get("TSLC", str(ROOT / "build" / "tslc")))
    flags = parser.parse_args()
    print("name\tseconds\tmebibytes")
    with tempfile.TemporaryDirectory() as folder:
        for row in select(flags.patterns, None):
            seconds, mebibytes = min(cost_of(flags.tslc, row, f"{folder}/op.tslm") for _ in range(RUNS))
            print(f"{row.name}\t{seconds:.3f}\t{mebibytes:.0f}", flush=True)


if __name__ == "__main__":
    main()
