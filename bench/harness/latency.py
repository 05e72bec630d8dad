"""Measurements by the host's clock: a warm call, the first result, and whole models."""

import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

import tessel
from bench.workloads.table import ROOT, Row

_BURST = 200  # calls; few enough that the driver's queue never fills


def _seconds(works: list[Callable[[], Any]], calls: int, rounds: int, waits: bool) -> list[float]:
    samples: list[list[float]] = [[] for _ in works]
    for _ in range(rounds + 1):
        for work, times in zip(works, samples, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                work()
            if waits:
                torch.cuda.synchronize()
            times.append((time.perf_counter() - start) / calls)
    return [statistics.median(times[1:]) for times in samples]


def _columns(seconds: list[float]) -> dict[str, float]:
    return {"tessel_us": seconds[0] * 1e6, "peer_us": seconds[1] * 1e6}


def host_call(row: Row) -> dict[str, float]:
    """What a warm call costs the host."""
    works: list[Callable[[], Any]]
    if row.detail == "attention":
        q, k, v = torch.randn(3, 1, 8, 256, 128, device="cuda", dtype=torch.bfloat16)
        causal = tessel.load(ROOT / "examples" / "attention.tsl").causal
        sdpa = torch.nn.functional.scaled_dot_product_attention
        works = [lambda: causal(q, k, v), lambda: sdpa(q, k, v, is_causal=True)]
    else:
        from bench.harness.triton_add import launch

        add = tessel.compile("op add(A: f32[N], B: f32[N]) -> (C: f32[N]) { C[i] = A[i] + B[i] }").add
        a, b, c = torch.randn(3, 4096, device="cuda")
        works = [lambda: add(a, b), lambda: launch(a, b, torch.empty_like(a))]
        if row.detail == "out":
            works = [lambda: add(a, b, out=c), lambda: launch(a, b, c)]
    return _columns(_seconds(works, _BURST, 15, waits=False))


_FIRST_RESULT = """
import time, torch, tessel
from torch.nn.attention.flex_attention import flex_attention
x = torch.randn(4, 16, 4096, 128, device="cuda", dtype=torch.bfloat16)
torch.cuda.synchronize()
start = time.perf_counter()
{}
torch.cuda.synchronize()
print(time.perf_counter() - start)
"""
_FIRST_CALLS = {
    "attention": (
        "tessel.load('examples/attention.tsl').attention(x, x, x)",
        "torch.compile(flex_attention)(x, x, x)",
    ),
    "softmax": (
        "tessel.load('examples/norms.tsl').softmax(x.view(-1, 4096))",
        "torch.compile(lambda x: x.softmax(-1))(x.view(-1, 4096))",
    ),
}


def _cold_seconds(call: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        caches = ("TESSEL_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
        environment = {**os.environ, **dict.fromkeys(caches, folder), "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-c", _FIRST_RESULT.format(call)]
        return float(subprocess.check_output(command, cwd=ROOT, env=environment).split()[-1])


def first_result(row: Row) -> dict[str, float]:
    """From source to the first result, in a new process with every cache cold."""
    with ThreadPoolExecutor() as pool:
        return _columns(list(pool.map(_cold_seconds, _FIRST_CALLS[row.detail])))


def model(row: Row) -> dict[str, float]:
    """A forward pass of a few layers of a transformers model, with each attention in turn."""
    sys.path.append(str(ROOT / "examples" / "python"))
    example = importlib.import_module("hugging_face")
    network, inputs = example.build(row.detail, "cuda", full_width=True)

    def forward(attention: str) -> Any:
        network.set_attn_implementation(attention)
        return lambda: network(**inputs).logits

    with torch.no_grad():
        turns = [
            _seconds([forward(name)], 2, 3, waits=True)[0] for name in ("tessel", "sdpa", "sdpa", "tessel")
        ]
    return _columns([(turns[0] + turns[3]) / 2, (turns[1] + turns[2]) / 2])
