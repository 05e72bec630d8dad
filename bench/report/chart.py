"""Draws a table that run.py wrote: each row's speed over its peer's, with its bar."""

import argparse
import csv
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

COLOURS = {"ok": "#2a7f62", "below the bar": "#d08c2e"}


def draw(lines: list[dict[str, str]]) -> Figure:
    figure = Figure(figsize=(9, 1.2 + 0.2 * len(lines)), layout="constrained")
    axes = figure.subplots()
    for place, line in enumerate(lines):
        if line["status"] not in COLOURS or line["ratio"] == "-":
            axes.text(1.02, place, line["status"].partition(":")[0], va="center", fontsize=7, color="#b03030")
            continue
        ratio = float(line["ratio"])
        axes.barh(place, ratio - 1, left=1, color=COLOURS[line["status"]])
        axes.annotate(
            f"{ratio:.2f}",
            (1, place),
            (4, 0),
            ("axes fraction", "data"),
            "offset points",
            va="center",
            fontsize=7,
        )
        if line["bar"] != "-":
            axes.plot([float(line["bar"])] * 2, [place - 0.4, place + 0.4], color="black", linewidth=1)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    ticks = [tick for tick in (0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 4, 8, 16) if low <= tick <= high]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(range(len(lines)), [f"{line['name']} / {line['peer']}" for line in lines], fontsize=7)
    axes.set_ylim(len(lines) - 0.4, -0.6)
    axes.set_xlabel("peer's time over Tessel's (the black mark is the row's bar)")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="an .svg or .png file")
    flags = parser.parse_args()
    with flags.table.open() as file:
        draw(list(csv.DictReader(file, delimiter="\t"))).savefig(flags.out, dpi=150)


if __name__ == "__main__":
    main()
