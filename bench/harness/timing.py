"""Times work on the GPU: the median of CUDA-graph replays, with L2 flushed before each."""

import fcntl
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import IO

import torch

from bench.workloads.case import Work

FLUSH_BYTES = 256 << 20
REST_SECONDS = 0.1  # so that each turn starts with the card below its power limit
WARM_MILLISECONDS, TIMED_MILLISECONDS = 8, 30

_modes = [fcntl.LOCK_UN]


@cache
def _lock() -> IO[str]:
    return open(Path(tempfile.gettempdir()) / "tessel-bench.lock", "a")


@contextmanager
def _holding(mode: int) -> Iterator[None]:
    """It may nest, since what an autotuner times can tune a kernel of its own when it is first called."""
    _modes.append(fcntl.LOCK_EX if _modes[-1] == fcntl.LOCK_EX else mode)
    fcntl.flock(_lock(), _modes[-1])
    try:
        yield
    finally:
        _modes.pop()
        fcntl.flock(_lock(), _modes[-1])


def exclusive() -> AbstractContextManager[None]:
    """For timing, a peer's autotuner included: keeps every other worker off the GPU."""
    return _holding(fcntl.LOCK_EX)


@contextmanager
def shared() -> Iterator[None]:
    """For other work on the GPU, which would upset another worker's times."""
    with _holding(fcntl.LOCK_SH):
        yield
        torch.cuda.synchronize()


def capture(work: Work) -> torch.cuda.CUDAGraph:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        work()
    return graph


def replay(work: Work, flush: torch.Tensor, count: int) -> list[float]:
    pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(count)]
    for start, end in pairs:
        flush.zero_()
        start.record()
        work()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in pairs]


def turn_about(
    works: Sequence[Work], rounds: int, is_quick: bool, waiting: Sequence[Work] = ()
) -> list[float]:
    """Microseconds for each. Every other round goes backwards, so that a drift favours none.

    Those that are `waiting` read values back, which no graph can hold. They are called as they are.
    """
    with exclusive():
        return _take_turns(
            [work if work in waiting else capture(work).replay for work in works], rounds, is_quick
        )


def _take_turns(graphs: list[Work], rounds: int, is_quick: bool) -> list[float]:
    flush = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device="cuda")
    periods = [min(replay(graph, flush, 2)) + 0.1 for graph in graphs]  # a flush takes about 0.1 ms
    samples: list[list[float]] = [[] for _ in graphs]
    share = 0.5 if is_quick else 1
    for turn in range(rounds):
        for i in range(len(graphs))[:: -1 if turn % 2 else 1]:
            time.sleep(0 if is_quick else REST_SECONDS)
            warm = int(share * WARM_MILLISECONDS / periods[i])
            count = max(int(share * TIMED_MILLISECONDS / periods[i]), 1 if periods[i] > 50 else 3)
            samples[i] += replay(graphs[i], flush, warm + count)[warm:]
    return [statistics.median(times) * 1e3 for times in samples]


def extra_mebibytes(work: Work) -> float:
    """The most memory that `work` holds beyond its inputs and outputs."""
    torch.cuda.reset_peak_memory_stats()
    outputs = work()
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del outputs
    return extra / 2**20
