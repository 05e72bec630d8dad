"""The measurements, and the programs that they were taken on, in a form that compiles again with no GPU.

A folder of measurements holds `programs.jsonl`, `sources.jsonl` with their TSL, and `times.jsonl`. There a
schedule is given by the one line in which it differs from that of its program. `released.jsonl` has the
schedules that the last release chose for the scoreboard.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tessel._native import library
from tessel._options import Request
from tessel._source import Source

MEASUREMENTS = Path(__file__).resolve().parent / "measurements"
SOURCE_NAME = "measured.tsl"
SETTLED = ("op", "defines", "typical", "layouts", "precision", "deterministic", "arch", "card", "disable")


@dataclass
class Text:
    """A source, which many programs may share."""

    digest: str
    text: str
    imports: list[list[str]]  # the importer, name, file and text of each

    @cached_property
    def source(self) -> Source:
        imports: Any = tuple(tuple(word.encode() for word in each) for each in self.imports)
        return Source(self.text.encode(), SOURCE_NAME, (), imports)


@dataclass
class Program:
    name: str
    digest: str  # of its text
    request: dict[str, Any]  # the fields of a Request that the call settled
    schedule: str

    @property
    def workload(self) -> str:
        return self.name.rpartition("-")[0]

    def with_schedule(self, schedule: str) -> "Program":
        """Under a name that tells it from the other programs of its workload."""
        digest = hashlib.sha256(repr((self.digest, self.request, schedule)).encode()).hexdigest()
        return replace(self, name=f"{self.workload}-{digest[:6]}", schedule=schedule)

    def explain(self, schedule: str) -> dict[str, Any]:
        request = Request(**_frozen(self.request), schedule=(f"{self.name}.schedule", schedule))
        plan: dict[str, Any] = json.loads(
            TEXTS[self.digest].source.describe(library.tsl_explain, request, "json")
        )
        return plan

    def with_line(self, line: str) -> str:
        """Its schedule, with this line in place of that of the same kernel."""
        head = " ".join(line.split()[:2]) + " "
        return "".join(f"{line if old.startswith(head) else old}\n" for old in self.schedule.splitlines())


@dataclass
class Series:
    """Schedules of one program that were timed side by side."""

    program: str
    times: list[list[Any]]  # pairs of a kernel's line and the microseconds of the whole program


TEXTS: dict[str, Text] = {}


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _frozen(item) for name, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value


def _text_of(source: Source) -> Text:
    """With no trace of where the files lay."""

    def local(path: bytes) -> str:
        return SOURCE_NAME if path.decode() == source.path else Path(path.decode()).name

    imports = [
        [local(by), name.decode(), local(path), text.decode()] for by, name, path, text in source.imports
    ]
    return Text(source.digest[:12], source.text.decode(), imports)


def program_of(name: str, op: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Program:
    request, text = op._request_for(inputs, keywords), _text_of(op._source)
    TEXTS.setdefault(text.digest, text)
    fields = {field: getattr(request, field) for field in SETTLED if getattr(request, field)}
    schedule = op._source.describe(library.tsl_emit, request, "schedule")
    return Program(f"{name}-", text.digest, fields, "").with_schedule(schedule)


def append(folder: Path, program: Program, series: Series) -> None:
    """Only one process may do so at a time."""
    is_new = all(record["digest"] != program.digest for record in _records(folder / "sources.jsonl"))
    records: dict[str, Any] = {"programs": program, "times": series}
    for name, record in (records | ({"sources": TEXTS[program.digest]} if is_new else {})).items():
        with (folder / f"{name}.jsonl").open("a") as file:
            print(json.dumps(asdict(record), separators=(",", ":")), file=file)


def _records(path: Path) -> Iterator[dict[str, Any]]:
    return (json.loads(line) for line in (path.read_text() if path.exists() else "").splitlines())


def load(folder: Path) -> tuple[dict[str, Program], list[Series]]:
    TEXTS.update((record["digest"], Text(**record)) for record in _records(folder / "sources.jsonl"))
    programs = [Program(**record) for record in _records(folder / "programs.jsonl")]
    series = [Series(**record) for record in _records(folder / "times.jsonl")]
    return {program.name: program for program in programs}, series


def released(folder: Path) -> dict[str, str]:
    """For each workload, its schedule."""
    return {record["workload"]: record["schedule"] for record in _records(folder / "released.jsonl")}
