"""Rewrites the figures in README.md and docs/performance.md, and the chart, from the files that all.sh wrote.

In those pages, what stands between `<!-- figures: NAME -->` and `<!-- end -->` is this script's.
"""

import argparse
import csv
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean, median

from bench.workloads.table import ROOT, STEPS, TOP_K_BAR, scoreboard, select

Line = dict[str, str]
PAGES = ("README.md", "docs/performance.md")
HEADLINES = {
    "attn_d128_4k": "attention, head size 128, 4,096 tokens",
    "causal_d128_4k": "the same, causal",
    "variant_softcap_8k": "causal attention with a soft cap",
    "stream_attention_kl": "KL divergence of two attention maps",
    "gemm_8192": "matrix product, 8,192 a side",
    "mem_softmax_4k": "softmax, rows of 4,096",
}
SWEEPS = ("sweep_matmul", "tccg", "sweep_softmax", "sweep_layernorm")
COPY_GBYTES_PER_S = 4100  # of PyTorch's copy on an H200, the card of the results
NOT_MEASURED = "Not measured."


def is_timed(line: Line) -> bool:
    return line["status"] in ("ok", "below the bar")


def quotient(line: Line, above: str, below: str) -> float:
    return float(line[above]) / float(line[below])


def markdown(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    body = [f"| {' | '.join(cells)} |" for cells in rows]
    return "\n".join([f"| {' | '.join(heads)} |", "|---" * len(heads) + "|", *body]) if body else NOT_MEASURED


def rounded(text: str) -> str:
    return text if text == "-" else f"{float(text):,.{int(float(text) < 100)}f}"


def comparison(line: Line) -> list[str]:
    """The cells from the name to the bar."""
    if not is_timed(line):
        return [line["name"], line["status"].partition(":")[0], line["peer"], "-", "-", line["bar"]]
    ratio = "-" if line["ratio"] == "-" else f"{float(line['ratio']):.2f}"
    bar = line["bar"] + " **missed**" * (line["status"] == "below the bar")
    return [line["name"], rounded(line["tessel_us"]), line["peer"], rounded(line["peer_us"]), ratio, bar]


def share_of_floor(line: Line) -> str:
    return (
        f"{quotient(line, 'floor_us', 'tessel_us'):.0%}"
        if is_timed(line) and line["floor_us"] != "-"
        else "-"
    )


class Figures:
    """Each public method without parameters gives the text of the region of its name."""

    HEADS = ("row", "Tessel, µs", "peer", "peer, µs", "ratio", "bar")

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rows = self._read("rows.tsv")
        self.by_name = {line["name"]: line for line in self.rows}
        self.sparse_rows = [
            self.by_name[row.name] for row in select(["sparse"], None) if row.name in self.by_name
        ]
        self.board = [self.by_name[row.name] for row in scoreboard() if row.name in self.by_name]

    def _read(self, name: str) -> list[Line]:
        path = self.folder / name
        return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t")) if path.exists() else []

    def _starting(self, *prefixes: str) -> list[Line]:
        return [
            line for line in self.rows if line["name"].startswith(prefixes) and line not in self.sparse_rows
        ]

    def machine(self) -> str:
        path = self.folder / "machine.txt"
        return (
            f"Measured on one {'; '.join(path.read_text().splitlines())}." if path.exists() else NOT_MEASURED
        )

    def summary(self) -> str:
        ratios = [float(line["ratio"]) for line in self.board if is_timed(line) and line["ratio"] != "-"]
        if not ratios:
            return NOT_MEASURED
        at_bar = sum(line["status"] == "ok" for line in self.board)
        return (
            f"Of the scoreboard's {len(self.board)} workloads, {len(ratios)} ran and were right. They run at "
            f"{geometric_mean(ratios):.2f} times the speed of their fastest peers in geometric mean, from "
            f"{min(ratios):.2f} to {max(ratios):.2f}, and {at_bar} reach their bars."
        )

    def headlines(self) -> str:
        lines = [(words, self.by_name[name]) for name, words in HEADLINES.items() if name in self.by_name]
        return markdown(
            ("bf16", "Tessel, µs", "fastest peer", "peer, µs", "ratio"),
            ([words, *comparison(line)[1:5]] for words, line in lines),
        )

    def chart(self) -> str:
        return "![Each workload's speed over its peer's]({docs}scoreboard.svg)" if self.board else ""

    def scoreboard(self) -> str:
        cells = ([*comparison(line), share_of_floor(line)] for line in self.board)
        return markdown((*self.HEADS, "share of the floor"), cells)

    def beyond(self) -> str:
        lines = self._starting("sm80_", "novel_", "train_", "shared_", "even_", "skewed_")
        cells = ([*comparison(line), line["tessel_mib"], line["peer_mib"]] for line in lines)
        return markdown((*self.HEADS, "Tessel, MiB", "peer, MiB"), cells)

    def steps(self) -> str:
        lines = [line for start in STEPS for line in self._starting(start)]
        cells = (
            [*comparison(line), line["gbytes_per_s"], line["tessel_mib"], line["peer_mib"]] for line in lines
        )
        table = markdown((*self.HEADS, "GB/s", "Tessel, MiB", "peer, MiB"), cells)
        tried = self._starting("top_k_")
        ratios = [float(line["ratio"]) for line in tried if is_timed(line) and line["ratio"] != "-"]
        if not ratios:
            return table
        return (
            f"{table}\n\nOf the {len(tried)} `top_k_` rows, {len(ratios)} ran and were right. Their ratio is "
            f"{geometric_mean(ratios):.2f} in geometric mean, where the bar is {TOP_K_BAR}, and {min(ratios):.2f} at least."
        )

    def sparse(self) -> str:
        cells = ([*comparison(line), line["tessel_mib"], line["peer_mib"]] for line in self.sparse_rows)
        return markdown((*self.HEADS, "Tessel, MiB", "peer, MiB"), cells)

    def halves(self) -> str:
        return markdown(self.HEADS, map(comparison, self._starting("f16_")))

    def _sweep(self, name: str) -> list[str]:
        tried = [line for line in self._starting(name) if not line["status"].startswith("not run")]
        timed = [line for line in tried if is_timed(line) and line["ratio"] != "-"]
        if not timed:
            return [name, f"0 of {len(tried)}", "-", "-", "-", "-"]
        worst = min(timed, key=lambda line: float(line["ratio"]))
        rate = median(float(line["gbytes_per_s"]) for line in timed) / COPY_GBYTES_PER_S
        return [
            name,
            f"{len(timed)} of {len(tried)}",
            f"{geometric_mean(float(line['ratio']) for line in timed):.2f}",
            f"{float(worst['ratio']):.2f} ({worst['name'].removeprefix(name + '_')})",
            f"{sum(line['status'] != 'ok' for line in timed)} under {worst['bar']}",
            f"{rate:.0%}" if name.endswith(("softmax", "layernorm")) else "-",
        ]

    def sweeps(self) -> str:
        heads = ("sweep", "right", "geometric mean", "least ratio", "misses", "median share of the copy rate")
        return markdown(heads, (self._sweep(name) for name in SWEEPS if self._starting(name)))

    def _relative(self, pairs: Iterable[tuple[str, Line, Line | None]]) -> Iterable[list[str]]:
        for name, line, base in pairs:
            if base and is_timed(line) and is_timed(base):
                times = float(line["tessel_us"]) / float(base["tessel_us"])
                yield [name, rounded(line["tessel_us"]), rounded(base["tessel_us"]), f"{times:.2f}"]

    def growth(self) -> str:
        pairs = ((line["name"], line, self.by_name.get(f"tenth_{line['name'][4:]}")) for line in self.board)
        return markdown(("row", "full size, µs", "a tenth, µs", "times as long"), self._relative(pairs))

    def ablation(self) -> str:
        base = self.by_name.get("ablation_nothing")
        lines = (line for line in self._starting("ablation_") if line is not base)
        pairs = ((f"`{line['name'].removeprefix('ablation_')}`", line, base) for line in lines)
        return markdown(("switched off", "µs", "with it, µs", "times as long"), self._relative(pairs))

    def python(self) -> str:
        lines = self._starting("host_call", "first_result", "model_")
        return markdown(self.HEADS[:5], (comparison(line)[:5] for line in lines))

    def library(self) -> str:
        heads = ("call", "µs", "over a bare launch, µs", "first call, ms")
        return markdown(heads, (list(line.values()) for line in self._read("host_cost.tsv")))

    def _by_set(self, lines: list[Line], cells: Callable[[list[Line]], list[str]]) -> Iterable[list[str]]:
        on_board = {row.name for row in scoreboard()}
        for title, members in (
            ("scoreboard", [line for line in lines if line["name"] in on_board]),
            ("unseen shapes", [line for line in lines if re.fullmatch(r"unseen_\w+", line["name"])]),
        ):
            if members:
                yield [title, str(len(members)), *cells(members)]

    def prediction(self) -> str:
        def cells(lines: list[Line]) -> list[str]:
            errors = [abs(quotient(line, "predicted_us", "tessel_us") - 1) for line in lines]
            return [f"{median(errors):.0%}", f"{max(errors):.0%}"]

        timed = [line for line in self.rows if is_timed(line) and line["predicted_us"] != "-"]
        return markdown(("rows", "measured", "median error", "worst error"), self._by_set(timed, cells))

    def tuning(self) -> str:
        def cells(lines: list[Line]) -> list[str]:
            shares = {line["name"]: quotient(line, "tuned_us", "untuned_us") for line in lines}
            worst = min(shares, key=shares.__getitem__)
            tried = f"{median(int(line['timed']) for line in lines):.0f}"
            return [tried, f"{geometric_mean(shares.values()):.1%}", f"{shares[worst]:.0%} ({worst})"]

        heads = (
            "rows",
            "measured",
            "schedules timed, median",
            "untuned speed over tuned, geometric mean",
            "least",
        )
        tuned = [line for line in self._read("tuning.tsv") if line["tuned_us"] != "-"]
        return markdown(heads, self._by_set(tuned, cells))

    def compiling(self) -> str:
        lines = self._read("compile_cost.tsv")

        def cells(title: str, column: str, form: str) -> list[str]:
            worst = max(lines, key=lambda line: float(line[column]))
            middle = median(float(line[column]) for line in lines)
            return [title, format(middle, form), f"{float(worst[column]):{form}} ({worst['name']})"]

        rows = [cells("seconds", "seconds", ".2f"), cells("memory, MiB", "mebibytes", ".0f")] if lines else []
        return markdown(("", "median row", "worst row"), rows)

    def large(self) -> str:
        heads = ("program", "seconds", "memory, MiB", "launches", "workspace, MiB", "predicted µs")
        return markdown(heads, (list(line.values()) for line in self._read("compile_large.tsv")))


def rewritten(page: str, text: str, figures: Figures) -> str:
    def region(match: re.Match[str]) -> str:
        body = getattr(figures, match[1])().replace("{docs}", "" if page.startswith("docs/") else "docs/")
        return f"<!-- figures: {match[1]} -->\n{body}\n<!-- end -->"

    return re.sub(r"<!-- figures: (\w+) -->.*?<!-- end -->", region, text, flags=re.DOTALL)


def merge(path: Path, newer: Path) -> None:
    """Puts the rows of one table in place of those of their names in another, or at its end."""
    lines = [line for table in (path, newer) for line in table.read_text().splitlines(keepends=True)]
    path.write_text("".join({line.split("\t")[0]: line for line in lines}.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=ROOT / "bench" / "results")
    parser.add_argument("--merge", type=Path, metavar="FILE.tsv", help="first take these rows into rows.tsv")
    flags = parser.parse_args()
    if flags.merge:
        merge(flags.folder / "rows.tsv", flags.merge)
    figures = Figures(flags.folder)
    for page in PAGES:
        (ROOT / page).write_text(rewritten(page, (ROOT / page).read_text(), figures))
    if figures.board:
        from bench.report import chart

        chart.draw(figures.board).savefig(ROOT / "docs" / "scoreboard.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
