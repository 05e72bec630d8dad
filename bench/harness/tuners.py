"""The peers' autotuners. Each must have the GPU to itself while it times, or the peer would choose badly."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench.harness import timing

COMPILING_THREADS = 8


def _configure_inductor() -> None:
    from torch._dynamo import config
    from torch._inductor.runtime.benchmarking import benchmarker

    config.recompile_limit = config.accumulated_recompile_limit = 1000
    measure = type(benchmarker).benchmark_gpu

    def in_turn(*arguments: Any, **keywords: Any) -> Any:
        with timing.exclusive():
            return measure(*arguments, **keywords)

    setattr(type(benchmarker), "benchmark_gpu", in_turn)  # noqa: B010


def _configure_triton() -> None:
    """Liger has hundreds of candidates, which would take minutes to compile one after another."""
    import triton
    from triton.runtime.autotuner import Autotuner

    list_candidates = Autotuner.prune_configs

    def compiled_candidates(tuner: Any, keywords: dict[str, Any]) -> Any:
        candidates = list_candidates(tuner, keywords)
        with ThreadPoolExecutor(COMPILING_THREADS) as pool, triton.AsyncCompileMode(pool, ignore_errors=True):
            for candidate in candidates:
                tuner.fn.run(*tuner.nargs.values(), **keywords | candidate.all_kwargs() | {"warmup": True})
        return candidates

    def in_turn(work: Any, quantiles: Any) -> Any:
        with timing.exclusive():
            return triton.testing.do_bench(work, warmup=2, rep=10, quantiles=quantiles)

    Autotuner.prune_configs, Autotuner.do_bench = compiled_candidates, staticmethod(in_turn)


@functools.cache
def take_turns() -> None:
    _configure_inductor()
    _configure_triton()
