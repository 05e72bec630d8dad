"""The measurements, and the programs that they were taken on, in a form that compiles again with no GPU.

A folder of measurements holds `programs.jsonl`, with each program as loop IR, and `times.jsonl`. There a
schedule is given by how it differs from the one that its program was first seen with.
"""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tessel._native import library
from tessel._options import Request
from tessel._source import Source

MEASUREMENTS = Path(__file__).resolve().parent / "measurements"


@dataclass
class Program:
    name: str
    text: str
    typical: list[list[Any]]  # pairs of a name and a value, as are the layouts
    layouts: list[list[Any]]
    arch: str
    disabled: list[str]
    schedule: str

    @cached_property
    def _source(self) -> Source:
        return Source(self.text.encode(), f"{self.name}.tir", ())

    def explain(self, schedule: str | None) -> dict[str, Any]:
        request = Request(
            typical=tuple((name, value) for name, value in self.typical),
            layouts=tuple((name, (axis, alignment)) for name, (axis, alignment) in self.layouts),
            arch=self.arch,
            disable=tuple(self.disabled),
            schedule=(f"{self.name}.schedule", schedule) if schedule else None,
        )
        plan: dict[str, Any] = json.loads(self._source.describe(library.tsl_explain, request, "json"))
        return plan

    def with_line(self, line: str) -> str:
        """Its schedule, with this line in place of that of the same kernel."""
        head = " ".join(line.split()[:2]) + " "
        return "".join(f"{line if old.startswith(head) else old}\n" for old in self.schedule.splitlines())

    def record(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))


@dataclass
class Series:
    """Schedules of one program that were timed side by side."""

    program: str
    times: list[list[Any]]  # pairs of a kernel's line and the microseconds of the whole program

    def record(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))


def program_of(name: str, op: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Program:
    request = op._request_for(inputs, keywords)
    text, schedule = (op._source.describe(library.tsl_emit, request, form) for form in ("loop", "schedule"))
    typical, layouts = ([list(pair) for pair in pairs] for pairs in (request.typical, request.layouts))
    return Program(name, text, typical, layouts, request.arch, list(request.disable), schedule)


def _records(path: Path) -> Iterator[dict[str, Any]]:
    return (json.loads(line) for line in (path.read_text() if path.exists() else "").splitlines())


def load(folder: Path) -> tuple[dict[str, Program], list[Series]]:
    programs = [Program(**record) for record in _records(folder / "programs.jsonl")]
    series = [Series(**record) for record in _records(folder / "times.jsonl")]
    return {program.name: program for program in programs}, series
