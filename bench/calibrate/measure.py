"""Times many schedules of each program on a GPU, for fit.py.

A program is any call of an op that a row of the benchmark makes, or that a Python script makes. For each,
the schedules are those that the model ranks best, and random changes to them.
"""

import argparse
import contextlib
import functools
import multiprocessing
import os
import random
import runpy
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import tessel
from bench.calibrate.mutations import mutated
from bench.calibrate.programs import MEASUREMENTS, Program, Series, append, load, program_of, released
from bench.harness import timing
from bench.harness.worker import work_for
from bench.workloads import operators
from bench.workloads.case import Setup, Work
from bench.workloads.table import Row, select

ROWS = ("scoreboard", "f16_", "train_", "novel_", "tenth_", "shared_", "even_", "ablation_wgmma")
SWEEPS = ("sweep_softmax", "sweep_layernorm", "sweep_matmul_a")
# The clock follows the power that is drawn, so the schedules of a series run in many short rounds, shuffled.
ROUNDS, ROUND_MILLISECONDS = 8, 1
# Of the best prediction. Slower schedules are never chosen, and say little about those that are.
SLOWEST = 2
HANG_SECONDS = 30

Called = tuple[tessel.Op, tuple[Any, ...], dict[str, Any]]


def calls_in(work: Work) -> list[Called]:
    """The first call of each op with each form of arguments, backward ops included."""
    calls: list[Called] = []
    run = tessel.Op._run

    def record(op: tessel.Op, call: Any, form: Any) -> Any:
        inputs = tuple(x.detach() if torch.is_tensor(x) else x for x in form[0])
        calls.append((op, inputs, {name: value for name, value in form[1].items() if name != "out"}))
        return run(op, call, form)

    with mock.patch.object(tessel.Op, "_run", record):
        work()
    return calls


@functools.cache
def champions() -> dict[str, list[str]]:
    """For each workload, the lines that were once chosen or measured fastest."""
    lines = {
        workload: [line for line in schedule.splitlines() if line.startswith("kernel ")]
        for workload, schedule in released(MEASUREMENTS).items()
    }
    for series in load(MEASUREMENTS)[1]:
        best = [series.times[0], *sorted(series.times, key=lambda pair: pair[1])[:2]]
        lines.setdefault(series.program.rpartition("-")[0], []).extend(line for line, _ in best)
    return lines


def _plan_of(schedule: str) -> list[str]:
    return [line for line in schedule.splitlines() if not line.startswith("kernel ")]


def earlier_plans(program: Program) -> Iterator[Program]:
    """The same call as it was once planned otherwise, since the model must also price the plans that lose."""
    seen = [_plan_of(program.schedule)]
    for earlier in load(MEASUREMENTS)[0].values():
        if earlier.workload == program.workload and _plan_of(earlier.schedule) not in seen:
            seen.append(_plan_of(earlier.schedule))
            with contextlib.suppress(tessel.CompileError):
                yield program.with_schedule(program.explain(earlier.schedule)["schedule"])


def completed(program: Program, line: str) -> tuple[str, float] | None:
    """The line with all that the compiler adds to it, and the program's predicted time; None if it is refused."""
    try:
        plan = program.explain(program.with_line(line))
    except tessel.CompileError:
        return None
    head = " ".join(line.split()[:2]) + " "
    whole = next((line for line in plan["schedule"].splitlines() if line.startswith(head)), None)
    return (whole, plan["predicted_us"]) if whole else None


def lines_to_try(program: Program, ranked: list[str], dice: random.Random) -> Iterator[str]:
    """Whole kernel lines: the chosen one first, then the champions, and then by turns a ranked one and two changed ones."""
    plan = program.explain(program.schedule)
    chosen = [line for line in program.schedule.splitlines() if line.startswith("kernel ")]
    others = [line for text in ranked for line in text.splitlines() if line not in program.schedule]
    kernels = {kernel["schedule"].split(maxsplit=2)[2]: kernel for kernel in plan["kernels"]}
    facts = [kernels.get(line.split(maxsplit=2)[2], plan["kernels"][0]) for line in chosen]
    yield chosen[0]
    for line in champions().get(program.workload, []):
        if tried := completed(program, line):
            yield tried[0]
    for turn in range(1000):
        number = dice.choices(range(len(chosen)), [kernel["predicted_us"] for kernel in facts])[0]
        head = f"kernel {number} "
        if turn % 3 == 0 and others:
            yield others.pop(dice.randrange(len(others)) if turn % 2 else 0)
            continue
        start = dice.choice([chosen[number], dice.choice([chosen[number], *others])])
        line = mutated(
            start if start.startswith(head) else chosen[number], facts[number]["tensor_cores"], dice
        )
        tried = completed(program, line)
        if tried and tried[1] - plan["predicted_us"] < (SLOWEST - 1) * facts[number]["predicted_us"]:
            yield tried[0]


def captured(work: Work, pool: Any) -> torch.cuda.CUDAGraph:
    """Graphs that share a pool share their outputs and workspace."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        graph.capture_begin(pool)
        work()
        graph.capture_end()
    return graph


def times_of(works: list[Work]) -> list[float]:
    """The lower quartile of each, since other processes start kernels meanwhile, and can only slow these."""
    pool = torch.cuda.graph_pool_handle()
    graphs = [captured(work, pool) for work in works]
    flush = torch.empty(timing.FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")
    samples: list[list[float]] = [[] for _ in graphs]
    with timing.exclusive():
        signal.alarm(HANG_SECONDS)
        periods = [timing.replay(graph.replay, flush, 1)[0] + 0.1 for graph in graphs]
        for _ in range(ROUNDS if max(periods) < 3 else ROUNDS // 2):
            for i in random.sample(range(len(graphs)), len(graphs)):
                samples[i] += timing.replay(
                    graphs[i].replay, flush, max(int(ROUND_MILLISECONDS / periods[i]), 1)
                )
        signal.alarm(0)
    return [round(sorted(times)[len(times) // 4] * 1e3, 2) for times in samples]


def measure(
    program: Program, called: Called, ranked: list[str], count: int, flags: argparse.Namespace
) -> None:
    op, inputs, keywords = called
    works: dict[str, Work] = {}
    deadline = time.monotonic() + flags.patience
    with tempfile.TemporaryDirectory() as folder:
        for line in lines_to_try(program, ranked, random.Random(f"{flags.seed}{program.workload}")):
            if line not in works:
                path = Path(folder, f"{len(works)}.schedule")
                path.write_text(program.with_line(line))
                pinned = op.options(schedule=path, cache=False)
                pinned.prepare(*inputs, **keywords)
                works[line] = functools.partial(pinned, *inputs, **keywords)
                works[line]()  # with no lock, since the driver takes long to assemble it
            if len(works) >= count or time.monotonic() > deadline:
                break
    series = Series(
        program.name, [list(pair) for pair in zip(works, times_of(list(works.values())), strict=True)]
    )
    with timing.exclusive():
        append(flags.out, program, series)
    print(program.name, len(works), series.times[0][1], min(us for _, us in series.times), flush=True)


def measure_call(name: str, called: Called, count: int, flags: argparse.Namespace) -> None:
    op, inputs, keywords = called
    program = program_of(name, op, inputs, keywords)
    if "card" not in program.request:
        raise LookupError("target/card.c does not describe this card")
    measure(program, called, op.schedules(*inputs, count=count, **keywords), count, flags)
    for earlier in earlier_plans(program):
        measure(earlier, called, [], max(count // 3, 2), flags)


def row_work(row: Row) -> Work:
    with timing.shared():
        case = operators.make(Setup(row, "cuda", row.arch), row.workload)
    return work_for(case, row, {"disable": row.disabled, "cache": False})


def script_work(path: Path) -> Work:
    return functools.partial(runpy.run_path, str(path), run_name="__main__")


def serve(jobs: list[tuple[str, Callable[[], Work], int]], taken: Any, flags: argparse.Namespace) -> None:
    """Ends at the first fault, which may have cost it its CUDA context."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    while True:
        with taken.get_lock():
            number, taken.value = taken.value, taken.value + 1
        if number >= len(jobs):
            return
        name, make, count = jobs[number]
        try:
            calls = calls_in(make())
            for called in calls:
                measure_call(name, called, max(count // len(calls), 4), flags)
        except Exception:
            sys.exit(f"{name}: {traceback.format_exc(limit=-2)}")
        torch.cuda.empty_cache()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=[*ROWS, *SWEEPS], help="rows, as for the benchmark")
    parser.add_argument("--scripts", nargs="+", type=Path, default=[], metavar="FILE")
    parser.add_argument("--out", type=Path, default=MEASUREMENTS, help="the folder to add to")
    parser.add_argument("--count", type=int, default=24, help="schedules for each row; a third for a sweep's")
    parser.add_argument("--patience", type=float, default=25, help="the most seconds to spend on a program")
    parser.add_argument("--seconds", type=float, default=500, help="in all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-j", type=int, default=os.cpu_count(), help="processes that compile")
    flags = parser.parse_args()
    flags.out.mkdir(parents=True, exist_ok=True)
    jobs: list[tuple[str, Callable[[], Work], int]] = [
        *((path.stem, functools.partial(script_work, path), flags.count) for path in flags.scripts),
        *(
            (row.name, functools.partial(row_work, row), flags.count // 3 if row.is_quick else flags.count)
            for row in select(flags.patterns, None)
        ),
    ]
    context, end = multiprocessing.get_context("fork"), time.monotonic() + flags.seconds
    taken = context.Value("i", 0)
    workers: list[Any] = []
    while time.monotonic() < end and (workers or taken.value < len(jobs)):
        workers = [worker for worker in workers if worker.is_alive()]
        while len(workers) < flags.j and taken.value < len(jobs):
            workers.append(context.Process(target=serve, args=(jobs, taken, flags), daemon=True))
            workers[-1].start()
        time.sleep(0.2)


if __name__ == "__main__":
    main()
