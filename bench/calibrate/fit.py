"""Fits the rates of the cost model to the measurements, and writes them into target/. It needs no GPU.

Each measured schedule is compiled again for its features. The fit then asks, in this order, that the model
prefer the fastest schedule of each series, that it get their ratios right, and that it get their times right.
"""

import argparse
import csv
import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.sparse import csr_matrix

import tessel
from bench.calibrate.programs import MEASUREMENTS, Program, Series, load
from bench.workloads.table import ROOT, select

Array = NDArray[np.float64]
ARCH = "sm_90a"
PRIORS = Path(__file__).with_name("priors.tsv")
RATES = ROOT / "target" / "hopper_rates.c"
# Errors beyond this share count in proportion, and not by their squares.
ROBUST_SCALE = 0.04
TIME_WEIGHT, RATIO_WEIGHT, CHOICE_WEIGHT, PRIOR_WEIGHT = 0.7, 2.0, 2.5, 0.05
# The model is taken to hesitate between schedules whose prices differ by this share.
HESITATION = 0.01
# Of a row of the scoreboard. The other workloads are many more, and most are sweeps of one op.
SCOREBOARD_WEIGHT = 2


@dataclass
class Samples:
    """One for each timed schedule. Those of a series are consecutive."""

    features: dict[str, Array]  # of each distinct kernel, by its card
    launches: Any  # of each distinct kernel by each sample, as a sparse matrix
    measured: Array
    series: NDArray[np.int64]
    names: list[str]  # of the series
    cards: list[str]  # likewise
    lines: list[str]


def explained(program: Program, line: str) -> list[dict[str, Any]] | None:
    try:
        kernels: list[dict[str, Any]] = program.explain(program.with_line(line))["kernels"]
    except tessel.CompileError:
        return None
    return kernels


def gather(programs: dict[str, Program], all_series: list[Series]) -> Samples:
    """Leaves out the schedules that the compiler now refuses."""
    usable = [each for each in all_series if programs[each.program].request["arch"] == ARCH]
    cards = [programs[each.program].request["card"] for each in usable]
    jobs = [(n, line, us) for n, each in enumerate(usable) for line, us in each.times]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        plans = pool.map(lambda job: explained(programs[usable[job[0]].program], job[1]), jobs)
        distinct: dict[tuple[str, tuple[float, ...]], int] = {}
        kept: list[tuple[int, str, float]] = []
        entries = []
        for job, kernels in zip(jobs, plans, strict=True):
            for kernel in kernels or ():
                key = cards[job[0]], tuple(kernel["features"].values())
                column = distinct.setdefault(key, len(distinct))
                entries.append((kernel["launches"], len(kept), column))
            kept += [job] if kernels else []
    print(f"{len(kept)} of {len(jobs)} measured schedules compile", file=sys.stderr)
    counts, rows, columns = zip(*entries, strict=True)
    numbers, series = np.unique([job[0] for job in kept], return_inverse=True)
    return Samples(
        {card: np.array([row for on, row in distinct if on == card], float) for card in sorted(set(cards))},
        csr_matrix((counts, (rows, columns)))[:, np.argsort([card for card, _ in distinct], kind="stable")],
        np.array([job[2] for job in kept]),
        series,
        [usable[number].program for number in numbers],
        [cards[number] for number in numbers],
        [job[1] for job in kept],
    )


class Model:
    def __init__(self, build: Path, samples: Samples) -> None:
        self.samples = samples
        self._price = ctypes.CDLL(str(build / "libprices.so")).tsl_price_kernels
        array = np.ctypeslib.ndpointer(np.float64, flags="C")
        self._price.argtypes = (ctypes.c_char_p, ctypes.c_char_p, array, array, ctypes.c_int, array)
        self._price.restype = ctypes.c_double
        self._starts = np.flatnonzero(np.diff(samples.series, prepend=-1))
        self.slowness = np.log(samples.measured / self._least(samples.measured))

    def _least(self, values: Array) -> Array:
        return np.minimum.reduceat(values, self._starts)[self.samples.series]

    def _sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self._starts)

    def predicted(self, rates: Array) -> Array:
        times = {card: np.empty(len(features)) for card, features in self.samples.features.items()}
        for card, us in times.items():
            first = self._price(ARCH.encode(), card.encode(), rates, self.samples.features[card], len(us), us)
        return np.asarray(first + self.samples.launches @ np.concatenate(list(times.values())))

    def regrets(self, predicted: Array, hesitation: float) -> Array:
        """For each series, how much slower than its fastest the model's choice is."""
        odds = np.exp(-np.log(predicted / self._least(predicted)) / hesitation)
        return self._sums(odds * self.slowness) / self._sums(odds)

    def residuals(self, rates: Array, counted: Array) -> Array:
        """`counted` weighs each series. Slow schedules count less, unless the model likes them."""
        predicted, series = self.predicted(rates), self.samples.series
        errors = np.log(predicted / self.samples.measured)
        weights = np.exp(-3 * np.minimum(self.slowness, np.log(predicted / self._least(predicted)))) + 0.05
        totals = self._sums(weights)
        means = self._sums(weights * errors) / totals
        ratios = np.sqrt(weights / totals[series]) * (errors - means[series]) * counted[series]
        choices = self.regrets(predicted, HESITATION) * counted
        return np.concatenate([TIME_WEIGHT * means * counted, RATIO_WEIGHT * ratios, CHOICE_WEIGHT * choices])

    def summary(self, rates: Array, chosen: NDArray[np.bool_]) -> str:
        predicted = self.predicted(rates)
        errors = np.abs(predicted / self.samples.measured - 1)[chosen[self.samples.series]]
        regrets = np.expm1(self.regrets(predicted, 1e-6)[chosen])
        return (
            f"{chosen.sum()} series, {len(errors)} schedules: error {np.median(errors):.1%} at the median and "
            f"{np.percentile(errors, 90):.1%} at the 90th percentile; the choice loses {regrets.mean():.1%}"
        )


def read_priors() -> tuple[list[str], Array]:
    """The names, in the order of target/rates.h, and for each its guess and its limits."""
    rows = list(csv.reader((line for line in PRIORS.read_text().splitlines()[2:]), delimiter="\t"))
    return [row[0] for row in rows], np.array([row[1:] for row in rows], dtype=np.float64).T


def fit(model: Model, counted: Array, rounds: int) -> Array:
    guess, least, most = np.log(read_priors()[1])

    def residuals(logs: Array) -> Array:
        return np.concatenate([model.residuals(np.exp(logs), counted), PRIOR_WEIGHT * (logs - guess)])

    def slopes(logs: Array) -> Array:
        """Over steps that are wide enough to feel a count of resident blocks change."""
        steps = 0.03 * np.eye(len(logs))
        return np.stack([residuals(logs + step) - residuals(logs - step) for step in steps], axis=1) / 0.06

    found = least_squares(
        residuals, guess, slopes, (least, most), loss="soft_l1", f_scale=ROBUST_SCALE, max_nfev=rounds
    )
    return np.array([float(f"{rate:.3g}") for rate in np.exp(found.x)])


def write_rates(rates: Array) -> None:
    lines = [f"    .{name} = {rate:g},\n" for name, rate in zip(read_priors()[0], rates, strict=True)]
    head = RATES.read_text().partition("{\n")[0]
    RATES.write_text(f"{head}{{\n{''.join(lines)}}};\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--measurements", type=Path, default=MEASUREMENTS, metavar="FOLDER")
    parser.add_argument("--build", type=Path, default=ROOT / "build", metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=30, help="of the optimiser")
    parser.add_argument("--hold-out", action="store_true", help="fit on three in four, and write nothing")
    flags = parser.parse_args()
    model = Model(flags.build, gather(*load(flags.measurements)))
    workloads = [name.rpartition("-")[0] for name in model.samples.names]
    held = set(sorted(set(workloads))[::4]) if flags.hold_out else set()
    is_held = np.array([workload in held for workload in workloads])
    weights = np.where(np.isin(workloads, [row.name for row in select([], None)]), SCOREBOARD_WEIGHT, 1)
    rates = fit(model, weights * ~is_held, flags.rounds)
    for card in model.samples.features:
        is_on = np.array(model.samples.cards) == card
        print(f"{card}, fitted:", model.summary(rates, is_on & ~is_held))
        if flags.hold_out:
            print(f"{card}, held out:", model.summary(rates, is_on & is_held))
    if not flags.hold_out:
        write_rates(rates)


if __name__ == "__main__":
    main()
