"""Hands rows to worker processes: many prepare at once, and then one at a time measures.

An autotuned peer compiles for far longer than anything else, and times its kernels under `timing.exclusive`.
So measuring does not wait for it: its worker's rows are put off until it is done. Its compiler shares the
processors, though, so a row that goes by the host's clock waits until all workers are idle.
"""

import itertools
import multiprocessing
import time
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from bench.workloads.table import Row

Result = dict[str, Any]  # a line of the output, by column
Serve = Callable[[Connection], None]  # a worker's main function
COMPILING_PEER = "compiling the peer"
OUT_OF_TIME = "not run: the time was up"


class Process:
    """A worker, which is replaced after any failure, since a fault leaves its CUDA context useless."""

    def __init__(self, serve: Serve) -> None:
        self.serve = serve
        self.process: BaseProcess | None = None
        self.stage, self.deadline = "", 0.0
        self.row: Row | None = None

    def send(self, step: str, row: Row) -> None:
        if self.process is None:
            context = multiprocessing.get_context("forkserver")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(target=self.serve, args=(theirs,))
            self.process.start()
            theirs.close()
        self.connection.send((step, row))
        self.row, self.stage, self.deadline = row, "starting", time.monotonic() + 120

    def poll(self) -> tuple[str, Any] | None:
        """The answer, once there is one: ("done", results) or ("failed", why)."""
        kind, content = "stage", None
        try:
            while kind == "stage" and self.connection.poll():
                kind, content = self.connection.recv()
                if kind == "stage":
                    self.stage, self.deadline = content[0], time.monotonic() + content[1]
        except (EOFError, ConnectionError):
            kind, content = "failed", "the process died"
        if kind == "stage" and time.monotonic() > self.deadline:
            kind, content = "failed", "it took too long"
        if kind == "stage":
            return None
        self.row = None
        if kind == "failed":
            self.stop()
            return kind, f"failed while {self.stage}: {content}"
        return kind, content

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None


class Pool:
    def __init__(self, serve: Serve, jobs: int, seconds: float) -> None:
        self.processes = [Process(serve) for _ in range(jobs)]
        self.end = time.monotonic() + seconds
        self.owners: dict[str, Process | str] = {}  # who prepares each row, or why nobody will measure it

    def stop(self) -> None:
        for process in self.processes:
            process.stop()

    def _collect(self, seconds: float) -> None:
        wait([process.connection for process in self.processes if process.row], timeout=seconds)
        for process in self.processes:
            if (row := process.row) and (answer := process.poll()) and answer[0] == "failed":
                self.owners[row.name] = answer[1]

    def _prepare(self, rows: list[Row]) -> None:
        """Returns once only peers are left to compile. The slowest rows start first."""
        self.owners |= {row.name: OUT_OF_TIME for row in rows}
        waiting = deque(sorted(rows, key=lambda row: ("autotuned" not in row.peer, not row.compiles_peer)))
        while True:
            if time.monotonic() > self.end:
                waiting.clear()
            for process in self.processes:
                if waiting and not process.row:
                    self.owners[waiting[0].name] = process
                    process.send("prepare", waiting.popleft())
            if not waiting and all(not p.row or p.stage == COMPILING_PEER for p in self.processes):
                return
            self._collect(0.5)

    def _first_ready(self, rows: list[Row]) -> Row | None:
        self._collect(0)
        for row in rows:
            owner = self.owners[row.name]
            if isinstance(owner, str) or time.monotonic() > self.end:
                return row
            if not any(process.row for process in (self.processes if row.by_host_clock else [owner])):
                return row
        return None

    def _measure(self, row: Row) -> list[Result]:
        owner = OUT_OF_TIME if time.monotonic() > self.end else self.owners[row.name]
        if isinstance(owner, str):
            return [{"name": row.name, "status": owner}]
        owner.send("measure", row)
        while not (answer := owner.poll()):
            wait([owner.connection], timeout=0.5)
        return list(answer[1]) if answer[0] == "done" else [{"name": row.name, "status": answer[1]}]

    def _measure_ready(self, pending: list[Row]) -> Iterator[tuple[Row, list[Result]]]:
        while row := self._first_ready(pending):
            pending.remove(row)
            yield row, self._measure(row)

    def results(self, rows: list[Row]) -> Iterator[tuple[Row, list[Result]]]:
        """Rows that come before a sweep are measured before it is prepared, so a short run still has them."""
        pending: list[Row] = []
        for _, group in itertools.groupby(rows, key=lambda row: row.is_quick):
            batch = list(group)
            self._prepare(batch)
            pending += batch
            yield from self._measure_ready(pending)
        while pending:
            self._collect(0.5)
            yield from self._measure_ready(pending)
