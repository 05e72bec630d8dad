"""Fits the rates of the cost model to the measurements, and writes them into target/. It needs no GPU.

Each measured schedule is compiled again for its features. The fit then asks, in this order, that the model
prefer nothing to a released schedule that measured slower, that it prefer the fastest schedule of each series,
that it get their ratios right, and that it get their times right.
"""

import argparse
import csv
import ctypes
import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.sparse import csr_matrix

import tessel
from bench.calibrate.programs import MEASUREMENTS, Program, load, released
from bench.workloads.table import ROOT, select

Array = NDArray[np.float64]
ARCH = "sm_90a"
PRIORS = Path(__file__).with_name("priors.tsv")
RATES = ROOT / "target" / "hopper_rates.c"
DERIVED = re.compile(r" (stages|persistent|overlap|turns|lazy|defer|prefetch)=\d+")
# Errors beyond this share count in proportion, and not by their squares.
ROBUST_SCALE = 0.04
TIME_WEIGHT, RATIO_WEIGHT, CHOICE_WEIGHT, RELEASE_WEIGHT, PRIOR_WEIGHT = 0.7, 2.0, 2.5, 2.0, 0.4
POLISHING_STEPS = (0.7, 0.3, 0.1, 0.03) * 4  # in the logarithm of a rate
# The model is taken to hesitate between schedules whose prices differ by this share.
HESITATION = 0.01
# Of the times in one series, and in two, which heat the card differently.
NOISE, DRIFT = 0.01, 0.15
# Of a row of the scoreboard. The other workloads are many more, and most are sweeps of one op.
SCOREBOARD_WEIGHT = 2

Kernels = tuple[tuple[int, tuple[float, ...]], ...]  # the launches and the features of each


@dataclass
class Samples:
    """One for each timed schedule. Those of a series are consecutive."""

    features: dict[str, Array]  # of each distinct kernel, by its card
    launches: Any  # of each distinct kernel by each sample, as a sparse matrix
    measured: Array
    choosable: NDArray[np.bool_]  # what the search derives by rule is as the rules have it
    released: NDArray[np.bool_]
    series: NDArray[np.int64]
    workloads: list[str]  # of each series
    cards: list[str]  # likewise


def kernels_of(program: Program, schedule: str) -> Kernels:
    """Empty if the compiler refuses the schedule."""
    try:
        kernels = program.explain(schedule)["kernels"]
    except tessel.CompileError:
        return ()
    return tuple((kernel["launches"], tuple(kernel["features"].values())) for kernel in kernels)


def compiled(
    program: Program, times: list[list[Any]], release: str | None
) -> list[tuple[Kernels, float, bool, bool]]:
    """The kernels and the time of each schedule that still compiles, and whether it is choosable and released."""
    of_release = release and kernels_of(program, release)
    return [
        (
            kernels,
            us,
            kernels == kernels_of(program, program.with_line(DERIVED.sub("", line))),
            kernels == of_release,
        )
        for line, us in times
        if (kernels := kernels_of(program, program.with_line(line)))
    ]


def gather(folder: Path) -> Samples:
    (programs, all_series), releases = load(folder), released(folder)
    usable = [(programs[each.program], each.times) for each in all_series]
    usable = [(program, times) for program, times in usable if program.request["arch"] == ARCH]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = list(
            pool.map(lambda each: compiled(each[0], each[1], releases.get(each[0].workload)), usable)
        )
    owners = [program for (program, _), rows in zip(usable, found, strict=True) if rows]
    cards = [program.request["card"] for program in owners]
    series, kernels, measured, choosable, is_released = zip(
        *((number, *row) for number, rows in enumerate(filter(None, found)) for row in rows), strict=True
    )
    print(
        f"{len(series)} of {sum(len(times) for _, times in usable)} measured schedules compile",
        file=sys.stderr,
    )
    uses = [
        (count, at, (cards[series[at]], features))
        for at, each in enumerate(kernels)
        for count, features in each
    ]
    columns = {key: column for column, key in enumerate(sorted({key for _, _, key in uses}))}
    counts, rows, keys = zip(*uses, strict=True)
    return Samples(
        {card: np.array([row for on, row in columns if on == card], float) for card in sorted(set(cards))},
        csr_matrix((counts, (rows, [columns[key] for key in keys]))),
        np.array(measured),
        np.array(choosable),
        np.array(is_released),
        np.array(series),
        [program.workload for program in owners],
        cards,
    )


def setbacks(samples: Samples) -> tuple[NDArray[np.int64], Array]:
    """For each sample, a released one of its workload and card, and how much slower than that it surely is."""
    calls = np.unique(list(zip(samples.workloads, samples.cards, strict=True)), axis=0, return_inverse=True)[
        1
    ]
    call, series = calls.ravel()[samples.series], samples.series
    rivals, losses = np.arange(len(series)), np.zeros(len(series))
    for number in np.unique(series):
        own = series == number
        beside = np.flatnonzero(own & samples.released)
        others = beside if len(beside) else np.flatnonzero((call == call[own][0]) & samples.released)
        if len(others):
            rivals[own] = others[0]
            losses[own] = np.log(samples.measured[own] / np.median(samples.measured[others]))
            losses[own] -= NOISE if len(beside) else DRIFT
    return rivals, np.clip(losses, 0, DRIFT) * samples.choosable


class Model:
    def __init__(self, build: Path, samples: Samples) -> None:
        self.samples = samples
        self._price = ctypes.CDLL(str(build / "libprices.so")).tsl_price_kernels
        array = np.ctypeslib.ndpointer(np.float64, flags="C")
        self._price.argtypes = (ctypes.c_char_p, ctypes.c_char_p, array, array, ctypes.c_int, array)
        self._price.restype = ctypes.c_double
        self._starts = np.flatnonzero(np.diff(samples.series, prepend=-1))
        self._handicap = np.where(samples.choosable, 1, 1e3)
        self._slowness = self._excess(samples.measured)
        self._losses = self._excess(samples.measured * self._handicap)
        self._rivals, self._setbacks = setbacks(samples)

    def _sums(self, values: Array) -> Array:
        return np.add.reduceat(values, self._starts)

    def _excess(self, times: Array) -> Array:
        """The logarithm of each time over the least in its series."""
        return np.log(times / np.minimum.reduceat(times, self._starts)[self.samples.series])

    def predicted(self, rates: Array) -> Array:
        times = {card: np.empty(len(features)) for card, features in self.samples.features.items()}
        for card, us in times.items():
            first = self._price(ARCH.encode(), card.encode(), rates, self.samples.features[card], len(us), us)
        return np.asarray(first + self.samples.launches @ np.concatenate(list(times.values())))

    def regrets(self, predicted: Array, hesitation: float) -> Array:
        """For each series, how much slower than its fastest choosable schedule the model's choice is."""
        odds = np.exp(-self._excess(predicted * self._handicap) / hesitation)
        return self._sums(odds * self._losses) / self._sums(odds)

    def residuals(self, rates: Array, counted: Array) -> Array:
        """`counted` weighs each series. Slow schedules count less, unless the model likes them."""
        predicted, series = self.predicted(rates), self.samples.series
        errors = np.log(predicted / self.samples.measured)
        weights = np.exp(-3 * np.minimum(self._slowness, self._excess(predicted))) + 0.05
        totals = self._sums(weights)
        means = self._sums(weights * errors) / totals
        ratios = np.sqrt(weights / totals[series]) * (errors - means[series]) * counted[series]
        choices = self.regrets(predicted, HESITATION) * counted
        # The search may miss the model's favourite, so each rival counts, wherever it ranks.
        leads = np.logaddexp(np.log(predicted[self._rivals] / predicted) / HESITATION, 0)
        steps_back = np.sqrt(self._sums((self._setbacks * leads) ** 2)) * counted
        return np.concatenate(
            [
                TIME_WEIGHT * means * counted,
                RATIO_WEIGHT * ratios,
                CHOICE_WEIGHT * choices,
                RELEASE_WEIGHT * steps_back,
            ]
        )

    def summary(self, rates: Array, chosen: NDArray[np.bool_]) -> str:
        predicted = self.predicted(rates)
        errors = np.abs(predicted / self.samples.measured - 1)[chosen[self.samples.series]]
        regrets = np.expm1(self.regrets(predicted, 1e-6)[chosen])
        return (
            f"{len(regrets)} series, {len(errors)} schedules: error {np.median(errors):.1%} at the median and "
            f"{np.percentile(errors, 90):.1%} at the 90th percentile; the choice loses {regrets.mean():.1%}"
        )


def read_priors() -> tuple[list[str], Array]:
    """The names, in the order of target/rates.h, and for each its guess and its limits."""
    rows = list(csv.reader((line for line in PRIORS.read_text().splitlines()[2:]), delimiter="\t"))
    return [row[0] for row in rows], np.array([row[1:] for row in rows], dtype=np.float64).T


def polished(loss: Callable[[Array], float], logs: Array, least: Array, most: Array) -> Array:
    """Steps along one rate at a time, since choices and counts of blocks flip where slopes show nothing."""
    best = loss(logs)
    for step in POLISHING_STEPS:
        for direction in np.eye(len(logs)):
            for sign in (1, -1):
                while (tried := loss(moved := np.clip(logs + sign * step * direction, least, most))) < best:
                    logs, best = moved, tried
    return logs


def fit(model: Model, counted: Array, rounds: int) -> Array:
    guess, least, most = np.log(read_priors()[1])

    def residuals(logs: Array) -> Array:
        return np.concatenate([model.residuals(np.exp(logs), counted), PRIOR_WEIGHT * (logs - guess)])

    def slopes(logs: Array) -> Array:
        """Over steps that are wide enough to feel a count of resident blocks change."""
        steps = 0.03 * np.eye(len(logs))
        return np.stack([residuals(logs + step) - residuals(logs - step) for step in steps], axis=1) / 0.06

    def loss(logs: Array) -> float:
        return float(np.hypot(residuals(logs), ROBUST_SCALE).sum())

    found = least_squares(
        residuals, guess, slopes, (least, most), loss="soft_l1", f_scale=ROBUST_SCALE, max_nfev=rounds
    )
    return np.array([float(f"{rate:.3g}") for rate in np.exp(polished(loss, found.x, least, most))])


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
    model = Model(flags.build, gather(flags.measurements))
    workloads = model.samples.workloads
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
