"""Assembles the kernels of each benchmark row with `ptxas -v`, which needs no GPU.

A row fails if it does not compile or assemble. Spills and serialised wgmma cost speed but are not
wrong, so they fail only under --strict.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))
from bench.workloads.table import Row, select

HARMLESS_SPILL_BYTES = 64


@dataclass
class Verdict:
    text: str
    is_broken: bool = False
    is_slow: bool = False


def run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, check=True)


def assemble(tslc: str, flags: list[str]) -> str:
    """Returns ptxas's report on the kernels that a typical launch runs."""
    plan = json.loads(run(tslc, "explain", *flags, "--json").stdout)
    entries = ",".join(kernel["name"] for kernel in plan["kernels"])
    with tempfile.TemporaryDirectory() as folder:
        ptx = f"{folder}/kernels.ptx"
        run(tslc, "compile", *flags, "--emit", "ptx", "-o", ptx)
        return run("ptxas", "-v", "-arch=sm_90a", "--entry", entries, ptx, "-o", f"{ptx}.cubin").stderr


def judge(tslc: str, row: Row) -> Verdict:
    try:
        report = assemble(tslc, row.tslc_flags())
    except subprocess.CalledProcessError as error:
        return Verdict(f"FAILED: {error.stderr.strip()}", is_broken=True)
    registers = "+".join(re.findall(r"Used (\d+) registers", report))
    spilled = max(map(int, re.findall(r"(\d+) bytes spill stores", report)), default=0)
    remarks = []
    if spilled > HARMLESS_SPILL_BYTES:
        remarks.append(f"spills {spilled} bytes")
    if re.search(r"serialized|'setmaxnreg' ignored", report):
        remarks.append("wgmma is serialised or setmaxnreg ignored")
    return Verdict("; ".join([f"{registers} registers", *remarks]), is_slow=bool(remarks))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tslc")
    parser.add_argument("prefixes", nargs="*", help="of the rows to check; by default the scoreboard")
    parser.add_argument("--strict", action="store_true")
    options = parser.parse_intermixed_args()
    if not shutil.which("ptxas"):
        print("skipped: ptxas is not installed")
        return 0
    rows = select(options.prefixes, None)
    failures = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for row, verdict in zip(rows, pool.map(lambda row: judge(options.tslc, row), rows), strict=True):
            print(f"{row.name:28} {verdict.text}", flush=True)
            failures += verdict.is_broken or (options.strict and verdict.is_slow)
    print(f"{len(rows) - failures} passed, {failures} failed")
    return 1 if failures or not rows else 0


if __name__ == "__main__":
    sys.exit(main())
