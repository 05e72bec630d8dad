"""Checks workloads at full size against PyTorch in higher precision, and times each beside its fastest peer.

A pattern is the start of a row's name, and may have shell wildcards. With none, or with `scoreboard`, the rows of
scoreboard.tsv run. The others are sm80_, f16_, ablation_, novel_, tenth_, shared_, even_, skewed_, train_, unseen_,
m_, sort_, top_k_, quantise_ (together, `steps`), the group `sparse`, sweep_softmax, sweep_layernorm, sweep_matmul,
tccg, host_call, first_result and model_. Rows are taken in the order of their patterns.
The exit status is 1 if a row is wrong or fails; a missed bar is only reported.
"""

import argparse
import csv
import functools
import math
import multiprocessing
import os
import statistics
import sys
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from bench.harness.pool import Pool, Result
from bench.workloads.table import ROOT, Row, select

COLUMNS = {
    **{"name": "", "tessel_us": ".2f", "peer": "", "peer_us": ".2f", "ratio": ".3f"},
    **{"error": ".2g", "bar": ".2f"},
    **{"predicted_us": ".1f", "floor_us": ".1f", "compile_s": ".2f", "kernels": "", "gbytes_per_s": ".0f"},
    **{"tessel_mib": ".0f", "peer_mib": ".0f", "status": ""},
}


def _serve(flags: argparse.Namespace, connection: Connection) -> None:
    from bench.harness import worker

    worker.serve(connection, flags)


def judge(row: Row, result: Result) -> Result:
    result = {"peer": row.peer, "bar": row.bar, **result}
    if "tessel_us" in result and "peer_us" in result:
        result["ratio"] = result["peer_us"] / result["tessel_us"]
    misses = result.get("ratio", math.inf) < (row.bar or 0) or result.get("tessel_mib", 0) >= row.memory_bar
    return {"status": "below the bar" if misses else "ok", **result}


def summary(rows: list[Row], results: dict[str, Result]) -> Iterator[str]:
    right = {name: result for name, result in results.items() if result["status"] in ("ok", "below the bar")}
    for group in dict.fromkeys(row.group for row in rows if row.group):
        members = [row for row in rows if row.group == group]
        timed = [right[row.name] for row in members if "ratio" in right.get(row.name, {})]
        line = f"{group}: {len(timed)} of {len(members)} right, {sum(r['status'] == 'ok' for r in timed)} at the bar"
        if ratios := [result["ratio"] for result in timed]:
            line += f"; ratio {statistics.geometric_mean(ratios):.3f} in geometric mean, {min(ratios):.3f} at least"
        if rates := [result["gbytes_per_s"] for result in timed if "gbytes_per_s" in result]:
            line += f"; median {statistics.median(rates):.0f} GB/s"
        yield line
    for name, tenth in right.items():
        if name.startswith("tenth_") and (full := right.get(name.replace("tenth_", "mem_"))):
            yield f"{full['name']} takes {full['tessel_us'] / tenth['tessel_us']:.1f} times as long as {name}"


def parse_flags() -> tuple[argparse.Namespace, list[Row]]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN")
    add("--out", type=Path, metavar="FILE.tsv", help="where the table goes, besides standard output")
    add("--list", action="store_true", help="only name the rows")
    add("--recorded-peer", action="store_true", help="take the peer's time from the scoreboard, and say so")
    add("--no-peer", action="store_true", help="time only Tessel")
    add("--arch", choices=("sm_90a", "sm_80"), help="with sm_80, attention's peer is FlashAttention-2")
    add("--disable", action="append", default=[], metavar="NAME", help="an optimisation or a capability")
    add("--schedules", type=Path, metavar="DIR", help="also time each DIR/ROW.*.schedule")
    add("--einsums", type=Path, metavar="FILE", help="a table of contractions, for the tccg rows")
    add("--quick", action="store_true", help="one short turn each, with no rest between: as in sweeps")
    add("--seconds", type=float, default=math.inf, help="leave out the rows that do not fit in this time")
    add("--jobs", type=int, metavar="N", help="processes that compile and check at once")
    add("--timeout", type=float, default=15, metavar="SECONDS", help="after which a kernel counts as hung")
    flags = parser.parse_intermixed_args()
    if flags.schedules and not flags.schedules.is_dir():
        parser.error(f"{flags.schedules} is not a folder")
    try:
        rows = select(flags.patterns, flags.einsums)
    except (ValueError, OSError) as error:
        parser.error(str(error))
    return flags, [replace(row, peer="", recorded_us=None) for row in rows] if flags.no_peer else rows


def run(rows: list[Row], pool: Pool, flags: argparse.Namespace) -> dict[str, Result]:
    results = {}
    with open(flags.out or os.devnull, "w") as file:
        writers = [csv.writer(stream, delimiter="\t", lineterminator="\n") for stream in (file, sys.stdout)]

        def write(cells: list[str]) -> None:
            for writer in writers:
                writer.writerow(cells)
            file.flush()
            sys.stdout.flush()

        write(list(COLUMNS))
        for row, lines in pool.results(rows):
            for result in lines:
                results[result["name"]] = result = judge(row, result)
                write(
                    [
                        "-" if result.get(name) in (None, "") else format(result[name], form)
                        for name, form in COLUMNS.items()
                    ]
                )
    return results


def main() -> int:
    flags, rows = parse_flags()
    if flags.list:
        print("\n".join(row.name for row in rows))
        return 0
    sys.path.append(str(ROOT / "python"))
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = (
        "1"  # the process that workers fork from must not start CUDA
    )
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "3")
    slow = sum(row.compiles_peer and not (flags.recorded_peer and row.recorded_us) for row in rows)
    multiprocessing.set_forkserver_preload(
        ["torch", "torch.nn.attention.flex_attention", *["torch._dynamo"] * bool(slow)]
    )
    cores = len(os.sched_getaffinity(0))
    jobs = flags.jobs or min(cores * 7 // 8, slow + (len(rows) - slow + 2) // 3)
    pool = Pool(functools.partial(_serve, flags), max(jobs, 1), flags.seconds)
    try:
        results = run(rows, pool, flags)
    finally:
        pool.stop()
    for line in summary(rows, results):
        print(line, file=sys.stderr)
    return int(any(results[row.name]["status"] not in ("ok", "below the bar") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
