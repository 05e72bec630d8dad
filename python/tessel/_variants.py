"""Decides when a call is worth a compilation.

A module is right for any call that agrees with the sizes that it fixes, but it is only fast near the sizes
and layouts that it was scheduled for. So a call gets a new module

- when none is right for it;
- when the nearest is far, for the first few modules, or if this very call has been seen before;
- when the nearest is neither far nor near, and has now served many such calls.

Modules may add in different orders. So where results must repeat, the call alone decides: see `settle`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from ._native import library
from ._threads import Lock

EAGER_COMPILATIONS = 4
NEAR, FAR = 3, 16  # as ratios of sizes
PATIENCE = 256  # calls
SMALL_SIZE = 256
# An innermost size that takes a few round values is a head size or the like: each is worth fixing.
ROUND_SIZE, FEW_VALUES = 8, 3
FULL_ALIGNMENT = 16
SHORT_SUM = 1 << 15  # no more terms than one block takes
LIST_REACH = 4  # how much larger an item may be than the one that its module was scheduled for

Layouts = tuple[tuple[int, int], ...]  # the inner axis and the alignment of each tensor
Ranges = dict[str, tuple[int, int]]  # the least and the greatest value of each size


@dataclass(frozen=True)
class Variant:
    sizes: dict[str, int]
    fixed: frozenset[str]
    layouts: Layouts
    module: int
    ranges: Ranges | None = None  # the sizes that it serves, if they are settled

    def admits(self, sizes: dict[str, int]) -> bool:
        return all(sizes[name] == self.sizes[name] for name in self.fixed)

    def reach(self, name: str) -> tuple[int, int]:
        """The least and the greatest value of a size for which no other module is wanted."""
        typical = self.sizes[name]
        if self.ranges is not None:
            return self.ranges[name]
        return (
            (typical, typical) if name in self.fixed else (math.ceil(typical / NEAR), max(typical, 1) * NEAR)
        )

    def distance(self, sizes: dict[str, int], layouts: Layouts) -> float:
        ratios = (max(sizes[name], 1) / max(typical, 1) for name, typical in self.sizes.items())
        distance = max((max(ratio, 1 / ratio) for ratio in ratios), default=1.0)
        return distance if all(map(_suits, self.layouts, layouts)) else distance * 2 * FAR


def _suits(planned: tuple[int, int], given: tuple[int, int]) -> bool:
    return planned == given or (planned[0] == given[0] and planned[1] < given[1] < FULL_ALIGNMENT)


def settle(
    sizes: dict[str, int], innermost_sizes: Collection[str]
) -> tuple[dict[str, int], frozenset[str], Ranges]:
    """The sizes to schedule for, those to fix, and the calls that come to the same, whatever came before."""
    typical, fixed, ranges = {}, set(), {}
    for name, value in sizes.items():
        may_be_fixed = value <= (SMALL_SIZE if name in innermost_sizes else ROUND_SIZE)
        if may_be_fixed and value > 0 and (value < ROUND_SIZE or value % ROUND_SIZE == 0):
            fixed.add(name)
        typical[name] = value if name in fixed else 1 << max(value - 1, 0).bit_length()
        ranges[name] = (value, value) if may_be_fixed else (typical[name] // 2 + 1, typical[name])
    return typical, frozenset(fixed), ranges


class Variants:
    """The modules of one op with one choice of settings, for one target."""

    def __init__(
        self,
        innermost_sizes: Collection[str],
        build: Callable[[dict[str, int], frozenset[str], Layouts], int],
    ) -> None:
        self.variants: list[Variant] = []
        self._innermost_sizes, self._build = innermost_sizes, build
        self._values: defaultdict[str, set[int]] = defaultdict(set)
        self._poorly_served: list[tuple[dict[str, int], Layouts]] = []
        self._lock = Lock()

    def choose(self, sizes: dict[str, int], layouts: Layouts, within: float = math.inf) -> Variant:
        """A module that is farther than `within` is never chosen."""
        with self._lock:
            for name, value in sizes.items():
                if len(self._values[name]) <= FEW_VALUES:
                    self._values[name].add(value)
            usable = [variant for variant in reversed(self.variants) if variant.admits(sizes)]
            best = min(usable, key=lambda variant: variant.distance(sizes, layouts), default=None)
            distance = best.distance(sizes, layouts) if best else math.inf
            if best and distance <= within and not self._deserves_better(distance, (sizes, layouts)):
                return best
            fixed = frozenset(name for name, value in sizes.items() if self._should_fix(name, value))
            self.variants.append(Variant(sizes, fixed, layouts, self._build(sizes, fixed, layouts)))
            self._poorly_served.clear()
            return self.variants[-1]

    def _deserves_better(self, distance: float, call: tuple[dict[str, int], Layouts]) -> bool:
        if distance <= NEAR:
            return False
        if distance > FAR and (len(self.variants) < EAGER_COMPILATIONS or call in self._poorly_served):
            return True
        self._poorly_served.append(call)
        return len(self._poorly_served) > PATIENCE

    def _should_fix(self, name: str, value: int) -> bool:
        values = self._values[name]
        is_round = name in self._innermost_sizes and all(seen % ROUND_SIZE == 0 for seen in values)
        return 0 < value <= SMALL_SIZE and len(values) <= (FEW_VALUES if is_round else 1)


def settle_for_lists(sizes: dict[str, int]) -> tuple[dict[str, int], Ranges]:
    """As `settle`, but more coarsely, since each module that a list needs adds to its launches."""
    typical = {name: FAR for name in sizes}
    for name, value in sizes.items():
        while typical[name] < value:
            typical[name] *= FAR
    return typical, {name: (0 if most == FAR else most // FAR + 1, most) for name, most in typical.items()}


class ListVariants:
    """The modules for lists of one op, with one choice of settings and layouts.

    An item that is smaller than what its module was scheduled for may waste some of its tiles, but it takes no
    longer than the larger one. So a module serves all such, and a whole list seldom needs a second. But one with a
    workspace may share a sum among hundreds of blocks however short it is, so it leaves far smaller items to another.
    """

    def __init__(self) -> None:
        self._variants: list[Variant] = []
        self._lock = Lock()

    def choose(
        self,
        sizes: dict[str, int],
        layouts: Layouts,
        shared: Iterable[str],
        build: Callable[[frozenset[str]], int],
    ) -> Variant:
        """`shared` are the sizes that are worth fixing, while they have had few values."""
        with self._lock:
            for variant in reversed(self._variants):
                if all(
                    variant.reach(name)[0] <= value <= variant.reach(name)[1] for name, value in sizes.items()
                ):
                    return variant
            fixed = frozenset(shared if len(self._variants) < FEW_VALUES else ())
            ranges = {
                name: (value, value) if name in fixed else (0, LIST_REACH * max(value, 1))
                for name, value in sizes.items()
            }
            module, longest = build(fixed), max(sizes, key=sizes.__getitem__, default=None)
            if longest and sizes[longest] > SHORT_SUM and library.tsl_module_uses_workspace(module):
                ranges[longest] = (sizes[longest] // FAR, ranges[longest][1])
            self._variants.append(Variant(sizes, fixed, layouts, module, ranges))
            return self._variants[-1]
