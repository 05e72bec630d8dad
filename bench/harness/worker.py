"""A process that prepares rows and later times them. A kernel that faults or hangs costs only this process."""

import functools
import gc
import json
import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import torch

import tessel
from bench.harness import latency, timing, tuners
from bench.harness.pool import COMPILING_PEER, Result
from bench.workloads import operators
from bench.workloads.case import Case, Setup, Work, as_tuple
from bench.workloads.table import ROOT, Row

Announce = Callable[[str, float], None]  # what starts now, and the most seconds that it may take


def op_for(row: Row, options: tessel.Options) -> tuple[tessel.Op | None, dict[str, str]]:
    """The row's op, scheduled for its sizes, and its settings."""
    if not row.file:
        return None, {}
    settings = dict(row.fixed)
    precision: Any = settings.pop("precision", "default")
    op = tessel.load(ROOT / "examples" / row.file)[row.op].options(**options)
    typical = row.sizes if row.tells_sizes else {}
    return op.options(typical=typical, precision=precision, deterministic=row.is_deterministic), settings


def work_for(case: Case, row: Row, options: tessel.Options) -> Work:
    def bound(name: str) -> Callable[..., Any]:
        op, settings = op_for(replace(row, op=name), options)

        def call(*inputs: Any, **keywords: Any) -> Any:
            assert op is not None
            return op(*inputs, **settings, **keywords)

        return call

    ops = [bound(name) for name in (*row.earlier_ops, row.op)]
    return functools.partial(case.run, *ops) if case.run else functools.partial(ops[-1], *case.inputs)


def check(case: Case, work: Callable[..., Any], reference: Callable[[], Any]) -> float:
    """The reference sees the inputs as the call does, and they are left as they were."""
    with _restoring(case):
        wanted = reference() if case.updated else None
        outputs = work()
        if not case.run and not case.updated:
            # An element that is never written must not pass for what an earlier run left in its memory.
            for output in as_tuple(outputs):
                output.reshape(-1).view(torch.uint8).fill_(0xFF)  # NaN, or -1
            work(out=outputs)
        pairs = zip(
            as_tuple(case.compared(outputs)), as_tuple(wanted if case.updated else reference()), strict=True
        )
        return max(case.error(got, want) for got, want in pairs)


@contextmanager
def _restoring(case: Case) -> Iterator[None]:
    copies = [tensor.clone() for tensor in case.updated]
    yield
    for tensor, copy in zip(case.updated, copies, strict=True):
        tensor.copy_(copy)


def _describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


class Worker:
    def __init__(self, flags: Namespace, announce: Announce) -> None:
        self.flags, self.announce = flags, announce
        self.prepared: dict[str, list[tuple[Result, tessel.Options]]] = {}

    def _candidates(self, row: Row) -> list[tuple[Result, tessel.Options]]:
        options: tessel.Options = {"disable": [*self.flags.disable, *row.disabled], "cache": False}
        if arch := row.arch or self.flags.arch:
            options["arch"] = arch
        files = sorted(self.flags.schedules.glob(f"{row.name}.*.schedule")) if self.flags.schedules else []
        candidates: list[tuple[Result, tessel.Options]] = [({"name": row.name}, options)]
        for file in files:
            candidates.append(({"name": file.stem}, options | {"schedule": file}))
        return candidates

    def _case(self, row: Row) -> tuple[Setup, Case]:
        setup = Setup(row, "cuda", row.arch or self.flags.arch)
        with timing.shared():
            case = operators.make(setup, row.workload)
            if twin := row.twin:
                work = work_for(self._case(twin)[1], twin, {"disable": twin.disabled, "cache": False})
                case.peer, case.peer_less = lambda: work, None
            return setup, case

    def _peers(self, setup: Setup, case: Case) -> dict[str, list[Work]]:
        """Each one's work, and any whose time is taken off that."""
        row = setup.row
        if not row.peer or not case.peer or (self.flags.recorded_peer and row.recorded_us):
            return {}
        self.announce(COMPILING_PEER, 300)
        if row.compiles_peer:
            tuners.take_turns()
        peers = {}
        for name, maker in case.peer.items() if isinstance(case.peer, dict) else [("", case.peer)]:
            try:
                works = [make() for make in (maker, case.peer_less) if make]
                for work in works:
                    work()
                peers[name or setup.peer] = works
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # `measure` tries again, and Tessel's own time is worth having anyway
                print(f"{row.name}: the peer {name or row.peer} failed: {_describe(error)}", file=sys.stderr)
        torch.cuda.synchronize()
        return peers

    def _try_candidate(self, row: Row, case: Case, options: tessel.Options, reference: Work) -> Result:
        self.announce("compiling", 60)
        op, settings = op_for(row, options)
        result: Result = {}
        work, start = work_for(case, row, options), time.perf_counter()
        if op and not case.run:
            op.prepare(*case.inputs, **settings)
            result["compile_s"] = time.perf_counter() - start
            plan = json.loads(op.explain(*case.inputs, format="json", **settings))
            result |= {
                "predicted_us": plan["predicted_us"],
                "floor_us": plan["floor_us"],
                "kernels": len(plan["kernels"]),
            }
        with timing.shared():
            self.announce("running", 60 if case.run else self.flags.timeout)
            with _restoring(case):
                work()
            torch.cuda.synchronize()
            self.announce("checking", 60)
            result["error"] = check(case, work, reference)
        if not result["error"] <= case.tolerance:
            result["status"] = f"wrong: the error may be {case.tolerance:g}"
        return result

    def prepare(self, row: Row) -> None:
        """Compiles and checks, while other workers do the same."""
        if row.by_host_clock:
            if row.workload != "first_result":  # which must find nothing warm
                self.announce("warming up", 120)
                with timing.shared():
                    getattr(latency, row.workload)(row)
            return
        self.announce("making data", 60)
        setup, case = self._case(row)
        reference, candidates = functools.cache(case.reference), self._candidates(row)
        for result, options in candidates:
            try:
                result |= self._try_candidate(row, case, options, reference)
            except tessel.Error as error:
                torch.cuda.synchronize()  # raises if the context is lost
                result["status"] = _describe(error)
        reference.cache_clear()
        torch.cuda.empty_cache()  # compiling the peer takes long, and others need the memory
        if any("error" in result for result, _ in candidates):
            self._peers(setup, case)
        self.prepared[row.name] = candidates

    def measure(self, row: Row) -> list[Result]:
        """Needs the GPU to itself."""
        if row.by_host_clock:
            self.announce("measuring", 300)
            with timing.exclusive():
                return [{"name": row.name, "peer": row.peer, **getattr(latency, row.workload)(row)}]
        if row.name not in self.prepared:
            self.prepare(row)
        runnable = [(result, options) for result, options in self.prepared[row.name] if "error" in result]
        if runnable:
            self._time(row, runnable)
        return [result for result, _ in self.prepared[row.name]]

    def _time(self, row: Row, candidates: list[tuple[Result, tessel.Options]]) -> None:
        self.announce("making data", 60)
        setup, case = self._case(row)
        peers = self._peers(setup, case)
        works = [work_for(case, row, options) for _, options in candidates]
        with timing.exclusive():
            self._fill_in(
                row, case, peers, list(zip((result for result, _ in candidates), works, strict=True))
            )

    def _fill_in(
        self, row: Row, case: Case, peers: dict[str, list[Work]], timed: list[tuple[Result, Work]]
    ) -> None:
        works = [work for _, work in timed]
        self.announce("timing", self.flags.timeout + 2 * len(works))
        is_quick = self.flags.quick or row.is_quick
        rounds = 2 if (peers and not is_quick) or len(works) > 1 else 1
        theirs = [work for parts in peers.values() for work in parts]
        waiting = [work for name, parts in peers.items() if name.endswith("~") for work in parts]
        times = timing.turn_about([*works, *theirs], rounds, is_quick, waiting)
        shared: Result = {}
        if peers:
            found = peer_times({name: len(parts) for name, parts in peers.items()}, times[len(works) :])
            if len(found) > 1:
                print(f"{row.name}:", *(f"{name}={us:.1f}" for name, us in found.items()), file=sys.stderr)
            peer, microseconds = next(iter(found.items()))
            shared = {
                "peer": peer,
                "peer_us": microseconds,
                "peer_mib": timing.extra_mebibytes(peers[peer][0]),
            }
        elif row.recorded_us:
            shared = {"peer": f"{row.peer} (recorded)", "peer_us": row.recorded_us}
        for (result, work), microseconds in zip(timed, times, strict=False):
            result |= {"tessel_us": microseconds, "tessel_mib": timing.extra_mebibytes(work), **shared}
            if not case.updated:  # or most of an argument may be untouched
                result["gbytes_per_s"] = (
                    sum(x.nbytes for x in as_tuple([case.inputs, work()])) / microseconds / 1e3
                )


def peer_times(counts: dict[str, int], times: list[float]) -> dict[str, float]:
    """The fastest first. Each peer has so many of the times in turn: its own, and those to take off it."""
    rest = iter(times)
    found = {name: next(rest) - sum(next(rest) for _ in range(count - 1)) for name, count in counts.items()}
    return dict(sorted(found.items(), key=lambda item: item[1]))


def serve(connection: Connection, flags: Namespace) -> None:
    """Answers ("prepare" or "measure", row) with any number of announcements, and then "done" or "failed"."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    worker = Worker(flags, lambda stage, seconds: connection.send(("stage", (stage, seconds))))
    while True:
        try:
            step, row = connection.recv()
        except EOFError:
            return
        try:
            answer = ("done", getattr(worker, step)(row))
        except torch.OutOfMemoryError as error:
            # Others hold memory only while they prepare, so `measure` will try again.
            answer = ("done", None) if step == "prepare" else ("failed", _describe(error))
        except Exception as error:
            answer = ("failed", _describe(error))
        if answer[0] == "done":
            gc.collect(1)
            torch.cuda.empty_cache()
        connection.send(answer)
