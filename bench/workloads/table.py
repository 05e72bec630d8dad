"""The benchmark's rows: those of the scoreboard, and the sweeps around them."""

import csv
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ROW_LENGTHS = (7, 16, 33, 64, 127, 256, 768, 1000, 2047, 4096, 8191, 12288, 32768, 50257, 131072, 262144)
MODELS = ("llama", "qwen2", "qwen3", "glm4", "gemma2", "vit")
ABLATIONS = ("reduction-fusion", "pipelining", "warp-roles", "mask-skipping", "overlap", "tma", "wgmma")
HALVES = (
    *("attn_d128_4k", "attn_d64_4k", "attn_d256_4k", "attn_vit_577", "causal_d128_4k", "causal_d128_1k"),
    *(
        "variant_softcap_8k",
        "variant_sinks",
        "variant_biased",
        "decode_b1_32k",
        "decode_paged",
        "grad_causal_d128_4k",
        "train_causal",
    ),
    *("gemm_w4a16_m16", "fused_rmsnorm_linear", "fused_low_rank", "fused_monarch"),
)
SELECTED_SHAPES = ((1, 2**24), (32, 131072), (65536, 128))
TOP_K_BAR = 1.5  # of the geometric mean
STEPS = ("m_", "sort_", "top_k_", "quantise_")
SCATTERS = ("scatter_sum", "scatter_max", "scatter_lse")
GROUPING = ("group-keys",)  # what to disable so that a scatter surely adds with atomics
# Shapes that the cost model was not fitted on: a row of the scoreboard, and the sizes that differ from it.
UNSEEN = (
    ("attn_d128_4k", "B=3 H=12 G=12 M=2500 N=2500"),
    ("attn_d64_4k", "B=24 H=12 G=12 M=197 N=197"),
    ("attn_d64_4k", "B=8 H=20 G=20 M=4096 N=77"),
    ("causal_d128_4k", "B=2 H=28 G=4 M=3000 N=3000"),
    ("causal_d64_4k", "B=12 H=12 G=12 M=1024 N=1024"),
    ("decode_b32_4k", "B=6 H=40 G=8 N=11000"),
    ("variant_window_8k", "B=2 H=16 G=4 N=5000"),
    ("stream_nearest", "M=50000 N=1000"),
    ("gemm_4096", "M=3000 N=5120 K=1280"),
    ("gemm_4096", "M=640 N=2560 K=10240"),
    ("gemm_4096", "M=50000 N=384 K=384"),
    ("gemm_4096", "M=48 N=11008 K=5120"),
    ("fused_swiglu", "M=1500 N=5632 K=2048"),
    ("fused_gemm_gelu", "M=12608 N=3072 K=768"),
    ("conv_3x3", "N=32 H=56 W=56 C=128 K=128"),
    ("mem_softmax_4k", "M=100000 N=600"),
    ("mem_layernorm", "M=20000 N=5120"),
    ("mem_column_sum", "M=300000 N=320"),
    ("mem_transpose", "M=6000 N=10000"),
    ("mem_cumsum", "M=700 N=90000"),
)


@dataclass(frozen=True)
class Row:
    name: str
    workload: str  # a function of operators.py, or a measurement of latency.py
    peer: str
    bar: float | None = None
    file: str = ""
    op: str = ""
    fixed: dict[str, str] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    recorded_us: float | None = None
    detail: str = ""  # for the workload to read
    group: str = ""  # rows of one group are summed up together
    arch: str | None = None
    disabled: tuple[str, ...] = ()
    is_quick: bool = False  # one of a long sweep, so timed for one short turn
    tells_sizes: bool = True  # or else the op is just called, and compiles for the sizes that it meets
    earlier_ops: tuple[str, ...] = ()  # of the same file, which the workload calls too
    is_deterministic: bool = False
    memory_bar: float = math.inf  # it must hold fewer MiB than this beyond its inputs and outputs

    @property
    def by_host_clock(self) -> bool:
        return self.workload in ("host_call", "first_result", "model")

    @property
    def compiles_peer(self) -> bool:
        return any(name in self.peer for name in ("inductor", "flex", "liger"))

    @property
    def twin(self) -> "Row | None":
        """The peer, where that is Tessel itself."""
        if self.peer == "bf16":
            return replace(self, fixed=self.fixed | {"T": "bf16"}, peer="")
        if self.peer == "atomic":
            return replace(self, is_deterministic=False, disabled=GROUPING, peer="")
        return None

    def tslc_flags(self, size_flag: str = "--typical") -> list[str]:
        flags = [str(ROOT / "examples" / self.file), "--op", self.op, "--arch", self.arch or "sm_90a"]
        flags += ["--deterministic"] * self.is_deterministic
        for name, value in self.fixed.items():
            flags += ["--precision", value] if name == "precision" else ["-D", f"{name}={value}"]
        return flags + [f"{size_flag}={name}={size}" for name, size in self.sizes.items()]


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
        yield replace(_alone(row, f"tenth_{name}"), sizes=sizes)


def _alone(row: Row, name: str, group: str = "") -> Row:
    """The same work under another name, with no peer."""
    return replace(row, name=name, peer="", bar=None, recorded_us=None, group=group)


def _older_target(full: dict[str, Row]) -> Iterator[Row]:
    for name in ("attn_d128_4k", "causal_d128_4k"):
        yield replace(_alone(full[name], f"sm80_{name}"), peer="flash2", bar=0.9, arch="sm_80")


def _ablations(full: dict[str, Row]) -> Iterator[Row]:
    yield _alone(full["causal_d128_4k"], "ablation_nothing")
    for name in ABLATIONS:
        yield replace(_alone(full["causal_d128_4k"], f"ablation_{name}"), disabled=(name,))


def _unseen(full: dict[str, Row]) -> Iterator[Row]:
    for i, (name, sizes) in enumerate(UNSEEN):
        row = _alone(full[name], f"unseen_{i:02}_{full[name].op}")
        yield replace(row, sizes=row.sizes | _sizes(sizes), is_quick=True)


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


def _halves(rows: list[Row]) -> Iterator[Row]:
    """Each in f16, beside Tessel's own kernels for bf16."""
    for row in rows:
        if row.name in HALVES:
            bar = 0.97 if row.file != "matmul.tsl" else None
            yield replace(
                _alone(row, f"f16_{row.name}"), fixed=row.fixed | {"T": "f16"}, peer="bf16", bar=bar
            )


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


def _reductions() -> Iterator[Row]:
    for op, sizes in (
        ("margins", "M=32768 N=4096"),
        ("masked_with_sums", "M=32768 N=4096"),
        ("linear_with_squares", "M=8192 N=4096 K=4096"),
        ("best_matches", "M=32768 N=32768 K=128"),
    ):
        yield Row(f"shared_{op}", op, "inductor", None, "reductions.tsl", op, {}, _sizes(sizes))
    yield Row(
        "even_histogram",
        "histogram",
        "histc",
        None,
        "reductions.tsl",
        "histogram",
        {"V": "256"},
        {"N": 2**27},
    )
    for op, fixed, sizes in (
        ("segment_logsumexp", {}, "M=2097152 Z=67108864"),
        ("graph_attention", {"D": "128"}, "M=131072 Z=4194304"),
    ):
        for lengths in ("even", "skewed"):
            yield Row(
                f"{lengths}_{op}",
                op,
                "inductor",
                None,
                "reductions.tsl",
                op,
                fixed,
                _sizes(sizes),
                detail=lengths,
            )


def _called(name: str, workload: str, peer: str, bar: float, ops: str, sizes: str, fixed: str = "") -> Row:
    """A row whose ops are just called. `ops` is their file and their names; `workload` may end in a detail."""
    (file, *earlier, op), (workload, _, detail) = ops.split(), workload.partition(" ")
    row = Row(name, workload, peer, bar, f"{file}.tsl", op, _pairs(fixed), _sizes(sizes), detail=detail)
    return replace(row, earlier_ops=tuple(earlier), tells_sizes=False)


def _steps() -> Iterator[Row]:
    row = _called
    llama = "C=4096 H=32 G=8 D=128 F=14336 N=4096 S=16"
    for batch, bar in ((1, 1.3), (32, 1.1)):
        yield row(
            f"m_llama_decode_b{batch}",
            "llama_decode",
            "inductor",
            bar,
            "decoding llama_layer",
            f"B={batch} {llama}",
        )
    yield row("m_kv_append", "kv_append", "index_copy_", 1, "decoding append", "P=131072 N=32 G=8 D=128")
    yield row("m_adamw", "adamw", "fused_adamw", 1, "nn adamw", "C=1024 L=4")
    yield row("m_sample_top_k", "top_k", "topk", 3, "selection top_k", "B=32 N=128256", "K=50")
    yield row("m_sample_top_p_min_p", "nucleus", "inductor", 3, "selection nucleus", "B=32 V=128256")
    nearest = row(
        "m_knn_top_k",
        "best_products",
        "mm_topk",
        4,
        "selection best_products",
        "M=1024 N=131072 D=128",
        "K=10",
    )
    yield replace(nearest, memory_bar=32)
    yield row(
        "m_dropout_attention_train",
        "dropout_attention_train",
        "cudnn",
        0.95,
        "nn dropout_attention",
        "B=8 H=12 N=1024 D=64",
    )
    yield row("m_lstm", "lstm", "cudnn", 1.2, "recurrences lstm", "L=128 B=64 D=512 I=512", "T=f16")
    for rows, length in SELECTED_SHAPES:
        shape, sizes = f"{rows}x{length}", f"B={rows} N={length}"
        yield row(f"sort_{shape}", "sort", "sort", 1, "selection sort", sizes)
        for k in (k for k in (1, 8, 64, 2048) if k <= length):
            yield row(f"top_k_{k}_of_{shape}", "top_k", "topk", 0.9, "selection top_k", sizes, f"K={k}")
    for op, blocks in (("quantise_mxfp4", 224), ("quantise_nvfp4", 448)):
        yield row(op, op, "inductor", 1, f"nn {op}", f"M=16384 C={blocks}")


def _experts() -> Iterator[Row]:
    row, layer = _called, "E=128 K=8 D=2048 N=768"
    yield row(
        "m_moe_route_permute", "route_permute", "inductor", 3, "experts route permute", "M=8192 E=128 K=8"
    )
    yield row("m_moe_layer", "routed_layer", "inductor", 1.2, "experts route gathered", f"M=256 {layer}")
    yield row("s_experts", "joined", "liger", 1.4, "experts joined", f"M=2048 {layer}")
    yield row("s_experts_train", "joined train", "liger", 1, "experts joined", f"M=2048 {layer}")
    for name, workload, sizes in (
        ("gemm", "grouped", "M=32768 N=1536"),
        ("train", "grouped train", "M=16384 N=768"),
    ):
        yield row(
            f"m_moe_grouped_{name}", workload, "grouped_mm", 1.05, "experts grouped", f"{sizes} E=128 K=2048"
        )


def _sparse(full: dict[str, Row]) -> Iterator[Row]:
    row, words, entries = _called, "V=50257 D=2048 N=16384", "V=1000000 N=10000000"
    yield row(
        "m_varlen_train", "packed_train", "flex", 1.4, "attention_variants packed", "N=16384 H=16 D=128"
    )
    yield row("m_embedding_train", "embedding_train", "inductor", 1, "movement embedding", words)
    for op in (*SCATTERS, "edge_softmax", "spmv", "spmv_backward", "segment_sum", "segment_sum_backward"):
        workload = "square_spmv" if op == "spmv" else op
        sizes = entries.split()[::-1] if op in SCATTERS else [entries]  # only their output has V
        for data in ("even", "skewed"):
            yield row(f"{op}_{data}", f"{workload} {data}", "inductor", 1, f"sparse {op}", *sizes)
    for op in ("integral_image", "box_abs"):
        yield row(op, op, "inductor", 1, f"sparse {op}", "H=2048 W=2048")
    yield replace(_alone(full["mem_spmv"], "skewed_spmv"), workload="skewed_spmv", peer="cusparse", bar=1)
    for name, workload, op, *sizes in (
        ("scatter_even", "scatter_sum even", "sparse scatter_sum", *entries.split()[::-1]),
        ("scatter_skewed", "scatter_sum skewed", "sparse scatter_sum", *entries.split()[::-1]),
        ("embedding", "embedding_backward", "gradients embedding_backward", words),
    ):
        yield replace(
            row(f"deterministic_{name}", workload, "atomic", 0.5, op, *sizes), is_deterministic=True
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
    """A pattern is the start of a name, with shell wildcards. With none, the scoreboard.

    The rows come in the order of their patterns.
    """
    rows = scoreboard()
    if not patterns:
        return rows
    full = {row.name: row for row in rows}
    rows += [
        *_older_target(full),
        *_ablations(full),
        *_unseen(full),
        *_novel(),
        *_reductions(),
        *_tenths(full),
        *_training(full),
        *(replace(row, group=next(filter(row.name.startswith, STEPS))) for row in _steps()),
        *(replace(row, group="sparse") for row in (*_experts(), *_sparse(full))),
        *_latencies(),
    ]
    rows += [*_halves(rows)]
    sweeps = [*_row_length_sweep(), *_matmul_sweep(), *(_contractions(einsums) if einsums else ())]
    rows += [replace(row, is_quick=True) for row in sweeps]

    def matches(row: Row, pattern: str) -> bool:
        return row.group in (STEPS if pattern == "steps" else [pattern]) or fnmatchcase(
            row.name, pattern + "*"
        )

    for pattern in patterns:
        if not any(matches(row, pattern) for row in rows):
            hint = (
                "; the tccg rows need --einsums" if pattern.startswith("tccg") else "; --list '*' shows all"
            )
            raise ValueError(f"no row matches {pattern!r}{hint}")
    return list({row.name: row for pattern in patterns for row in rows if matches(row, pattern)}.values())
