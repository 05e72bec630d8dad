"""The benchmark's rows: those of the scoreboard, and the sweeps around them."""

import csv
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ROW_LENGTHS = (7, 16, 33, 64, 127, 256, 768, 1000, 2047, 4096, 8191, 12288, 32768, 50257, 131072, 262144)
MODELS = ("llama", "qwen2", "qwen3", "glm4", "gemma2", "vit")


@dataclass(frozen=True)
class Row:
    name: str
    workload: str  # a function of workloads.py, or a measurement of latency.py
    peer: str
    bar: float | None = None
    file: str = ""
    op: str = ""
    fixed: dict[str, str] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    recorded_us: float | None = None
    detail: str = ""  # for the workload to read
    group: str = ""  # rows of one group are summed up together


def _pairs(text: str, separator: str | None = None) -> dict[str, str]:
    return dict(item.split("=") for item in text.strip("-").split(separator))


def _sizes(text: str, separator: str | None = None) -> dict[str, int]:
    return {name: int(value) for name, value in _pairs(text, separator).items()}


def _read(path: Path) -> Iterator[dict[str, str]]:
    return csv.DictReader((line for line in path.read_text().splitlines() if line[:1] != "#"), delimiter="\t")


def scoreboard() -> list[Row]:
    return [
        Row(
            name=line["name"],
            workload=line["op"],
            peer=line["peer"],
            bar=float(line["bar"]),
            file=line["file"],
            op=line["op"],
            fixed=_pairs(line["fixed"]),
            sizes=_sizes(line["sizes"]),
            recorded_us=float(line["peer_us"]),
            group="scoreboard",
        )
        for line in _read(ROOT / "bench" / "scoreboard.tsv")
    ]


def _matmul_sweep() -> Iterator[Row]:
    """Each of the four parts has every shape once, with the layouts in turn."""
    generator = random.Random(0)
    shapes = [{name: round(2 ** generator.uniform(0, 14)) for name in "MNK"} for _ in range(100)]
    for turn, part in enumerate("abcd"):
        for i, sizes in enumerate(shapes):
            layout = ("nn", "nt", "tn", "tt")[(i + turn) % 4]
            name = f"sweep_matmul_{part}_{i:02}_{sizes['M']}x{sizes['N']}x{sizes['K']}_{layout}"
            yield Row(
                name, "matmul", "cublas", 0.7, "matmul.tsl", "matmul", {}, sizes, None, layout, "sweep_matmul"
            )


def _row_length_sweep() -> Iterator[Row]:
    for op in ("softmax", "layernorm"):
        for length in ROW_LENGTHS:
            sizes = {"M": 2**27 // length, "N": length}
            yield Row(
                f"sweep_{op}_{length}", op, "inductor", 0.9, "norms.tsl", op, {}, sizes, group=f"sweep_{op}"
            )


def _contractions(path: Path) -> Iterator[Row]:
    for i, line in enumerate(line for line in _read(path) if line["source"] == "tccg"):
        sizes = _sizes(line["sizes"], ",")
        yield Row(
            f"tccg_{i:02}", "einsum", "torch.einsum", 0.7, sizes=sizes, detail=line["einsum"], group="tccg"
        )


def _tenths(full: dict[str, Row]) -> Iterator[Row]:
    for name, shrunk in (("cumsum", "N"), ("scatter_add", "N"), ("spmv", "MNZ"), ("selective_scan", "L")):
        row = full[f"mem_{name}"]
        sizes = {
            size: math.ceil(value / 10) if size in shrunk else value for size, value in row.sizes.items()
        }
        yield replace(row, name=f"tenth_{name}", sizes=sizes, peer="", bar=None, recorded_us=None, group="")


def _training(full: dict[str, Row]) -> Iterator[Row]:
    for name, like, peer, bar in (
        ("causal", "causal_d128_4k", "cudnn", None),
        ("softcap", "variant_softcap_8k", "flex", 1.0),
        ("window", "variant_window_8k", "flex", 1.0),
        ("layernorm", "mem_layernorm", "inductor", 0.9),
        ("linear_xent", "stream_linear_xent", "inductor", 0.75),
    ):
        row = replace(full[like], name=f"train_{name}", peer=peer, bar=bar, recorded_us=None, group="")
        yield replace(row, workload="training", detail=row.op)


def _novel() -> Iterator[Row]:
    for op, peer, fixed, sizes in (
        ("latent", "inductor", "D=512 R=64", "B=64 H=16 N=4096"),
        ("rotated", "inductor", "D=64", "H=32 N=8192"),
        ("neighbourhood", "flex", "D=64", "H=16 Y=128 X=128"),
        ("chunked_linear", "inductor", "S=128 D=128 E=128", "H=64 C=64"),
        ("two_layers", "inductor", "D=128 E=128", "M=262144 F=2048"),
        ("density", "inductor", "D=64", "M=32768 N=32768"),
    ):
        yield Row(
            f"novel_{op}",
            op,
            peer,
            None,
            "streaming_more.tsl",
            op,
            _pairs(fixed),
            _sizes(sizes),
            group="novel",
        )


def _latencies() -> Iterator[Row]:
    yield Row("host_call", "host_call", "triton", detail="allocate")
    yield Row("host_call_out", "host_call", "triton", detail="out")
    yield Row("host_call_attention", "host_call", "sdpa", detail="attention")
    yield Row("first_result_attention", "first_result", "flex", detail="attention")
    yield Row("first_result_softmax", "first_result", "inductor", detail="softmax")
    for model in MODELS:
        yield Row(f"model_{model}", "model", "sdpa", detail=model)


def select(patterns: Sequence[str], einsums: Path | None) -> list[Row]:
    """A pattern is the start of a name, with shell wildcards. With none, the scoreboard."""
    rows = scoreboard()
    if not patterns:
        return rows
    full = {row.name: row for row in rows}
    rows += [
        *_novel(),
        *_tenths(full),
        *_training(full),
        *_row_length_sweep(),
        *_matmul_sweep(),
        *_latencies(),
    ]
    rows += _contractions(einsums) if einsums else ()

    def matches(row: Row, pattern: str) -> bool:
        return row.group == pattern or fnmatchcase(row.name, pattern + "*")

    for pattern in patterns:
        if not any(matches(row, pattern) for row in rows):
            hint = (
                "; the tccg rows need --einsums" if pattern.startswith("tccg") else "; --list '*' shows all"
            )
            raise ValueError(f"no row matches {pattern!r}{hint}")
    return [row for row in rows if any(matches(row, pattern) for pattern in patterns)]
