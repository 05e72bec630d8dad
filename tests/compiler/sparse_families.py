"""Programs that are written over all pairs of points, and need work that is only linear in their data.

A family is a shape of program under every reducer and several spellings of its condition, with the gradients. Integer
inputs are known by name: `Id` and `Col` hold keys below V; `Ptr`, `Lo`, `Hi` and `Len` give V ranges of N entries.
"""

import itertools
import re
from dataclasses import dataclass, replace

PARAMETERS = {
    **{"Id": "i32[N]", "Col": "i64[N]", "Ptr": "i32[V + 1]", "Lo": "i32[V]", "Hi": "i64[V]", "Len": "i32[V]"},
    **{"X": "f32[N]", "U": "f32[V]", "Rows": "f32[N, 16]", "Table": "f32[V, 16]"},
    **{"A": "bf16[N, 64]", "B": "bf16[N, 64]", "C": "bf16[N, 64]", "W": "bf16[V, 64, 64]"},
    **{"Down": "bf16[V, 16, 64]", "Up": "bf16[V, 64, 16]", "Blocks": "bf16[N, 64, 16]"},
}
# Each reducer, with a term for it and the type of its result.
REDUCERS = {
    **{name: (name, "{}", "f32") for name in ("sum", "mean", "max", "min", "logsumexp")},
    "prod": ("prod", "(1 + {} / 64)", "f32"),
    "count": ("sum", "1", "i32"),
    "second": ("max(1)", "{}", "f32"),
    **{name: (name, "{}", "i32") for name in ("argmax", "argmin")},
    **{name: (name, "({} > 0)", "bool") for name in ("any", "all")},
}
KEYS = {
    "equal": "Id[n] == v",
    "difference": "v - Col[n] == 0",
    "negated": "not Id[n] != v",
    "between": "v <= Id[n] < v + 1",
    "computed": "Id[n] // 2 + 1 == v",
    "filtered": "X[n] > -1 and Id[n] == v",
    "either": "Id[n] == v or Col[n] == v",
}
RANGES = {
    "offsets": "Ptr[v] <= n < Ptr[v + 1]",
    "negated": "not (n < Ptr[v] or Ptr[v + 1] <= n)",
    "lengths": "0 <= n - Lo[v] < Len[v]",
    "ends": "Hi[v] > n and n >= Lo[v]",
    "totals": "(Hi[v - 1] else 0) <= n < Hi[v]",
    "summed": "0 <= n - (sum[c if c < v] Len[c]) < Len[v]",
    "filtered": "Ptr[v] <= n < Ptr[v + 1] and X[n] > -1",
}
WINDOWS = {
    "plain": "i - 3 <= n <= i",
    "abs": "abs(n - i) <= 2",
    "square": "(n - i) ** 2 < 10",
    "max": "max(i - n, n - i) < 3",
    "min": "min(i - n, n + 4 - i) >= 0",
    "either": "n == i - 1 or n == i + 7",
    "quotient": "n // 4 == i // 4",
    "strided": "abs(2 * n - i) < 4",
}
PEERS = {"all": "Id[n] == Id[i]", "earlier": "n < i and Id[i] == Id[n]"}


@dataclass(frozen=True)
class Program:
    name: str
    result: str  # the type of Y
    body: str
    sizes: tuple[int, int] = (
        208,
        2080,
    )  # V and N, which grow tenfold; both lie in whole vectors, for one variant
    typical: tuple[int, int] = (10**6, 10**7)
    may_skew: bool = True  # or else a long range needs more than its share of the work
    gathers: bool = False  # so that a bad key is a read out of range, which the reference refuses
    needs_order: bool = False  # so shuffled keys cost the whole box, which `explain` must say
    is_gradient: bool = False
    flags: tuple[str, ...] = ()

    @property
    def inputs(self):
        names = [name for name in PARAMETERS if re.search(rf"\b{name}\[", self.body)]
        has = {size for name in names for size in re.findall(r"[VN]", PARAMETERS[name])}
        return names + [name for size, name in (("V", "U"), ("N", "X")) if size not in has]

    @property
    def source(self):
        parameters = ", ".join(f"{name}: {PARAMETERS[name]}" for name in self.inputs)
        name = "forward" if self.is_gradient else "f"
        text = f"op {name}({parameters}) -> (Y: {self.result}) {{\n{self.body}\n}}\n"
        floats = ", ".join(
            name for name in self.inputs if "f" in PARAMETERS[name] and f"{name}[" in self.body
        )
        return text + f"op f = grad forward({floats}) -> (Y)\n" * self.is_gradient


def family(name, shape, left, index, term, conditions, reducers=REDUCERS):
    for (spelling, condition), reducer in itertools.product(conditions.items(), reducers):
        word, pattern, type = REDUCERS[reducer]
        body = f"Y[{left}] = {word}[{index} if {condition}] {pattern.format(term)}"
        yield Program(f"{name}-{spelling}-{reducer}", f"{type}[{shape}]", body)


def few(conditions, count=1):
    return dict(list(conditions.items())[:count])


def reductions():
    yield from family("scatter", "V", "v", "n < N", "X[n]", KEYS)
    yield from family("scatter_rows", "V, 16", "v, d", "n < N", "Rows[n,d]", few(KEYS))
    yield from family("segment", "V", "v < V", "n < N", "X[n]", RANGES)
    yield from family("segment_rows", "V, 16", "v < V, d", "n < N", "Rows[n,d]", few(RANGES))
    yield from family("owner", "N", "n", "v < V", "U[v]", few(RANGES, 6))
    yield from family("window", "N", "i", "n < N", "X[n]", WINDOWS)
    # Only some reducers have totals. Under the others a group costs the square of its size.
    for program in family("peers", "N", "i", "n < N", "X[n]", PEERS):
        has_totals = program.name.endswith(("sum", "mean", "count", "any", "all"))
        yield replace(program, may_skew=has_totals, needs_order=program.name.endswith("second"))


def masks_as_values():
    for name, condition in ("scatter", KEYS["equal"]), ("segment", RANGES["offsets"]):
        for spelling, value in {
            "factor": f"sum[n] ({condition}) * X[n]",
            "where": f"sum[n] where({condition}, X[n], 0)",
            "where_max": f"max[n] where({condition}, X[n], -inf)",
            "bias": f"logsumexp[n] (X[n] + where({condition}, 0, -inf))",
        }.items():
            yield Program(f"{name}-{spelling}", "f32[V]", f"Y[v < V] = {value}")


def graphs():
    def gathering(name, result, body):
        return Program(name, result, body, gathers=True)

    inside = RANGES["offsets"]
    yield gathering("csr_product", "f32[V]", f"Y[v < V] = sum[n if {inside}] X[n] * U[Col[n]]")
    yield gathering("coo_product", "f32[V, 16]", "Y[v,d] = sum[n if Id[n] == v] X[n] * Table[Col[n], d]")
    yield gathering("embedding", "f32[N, 16]", "Y[n,d] = Table[Id[n], d]")
    yield gathering("bag_mean", "f32[V, 16]", f"Y[v < V, d] = mean[n if {inside}] Table[Id[n], d]")
    yield gathering("bag_max", "f32[V, 16]", f"Y[v < V, d] = max[n if {inside}] Table[Id[n], d]")
    yield gathering(
        "edge_softmax", "f32[N]", "l[v < V] = logsumexp[n if Id[n] == v] X[n]\nY[n] = exp(X[n] - l[Id[n]])"
    )
    yield Program(
        "group_centring",
        "f32[N, 16]",
        "m[v < V, d] = mean[n if Id[n] == v] Rows[n,d]\nY[n,d] = Rows[n,d] - (m[Id[n], d] else 0)",
        typical=(10**6, 10**6),
    )
    yield Program(
        "segment_centring",
        "f32[N, 16]",
        f"m[v < V, d] = mean[n if {inside}] Rows[n,d]\nY[n,d] = Rows[n,d] - (m[Id[n], d] else 0)",
        typical=(10**6, 10**6),
    )
    yield Program(
        "group_variance",
        "f32[V]",
        "m[v < V] = mean[n if Id[n] == v] X[n]\nY[v] = sum[n if Id[n] == v] (X[n] - m[v]) ** 2",
    )
    yield Program(
        "jagged_softmax",
        "f32[N]",
        f"l[v < V] = logsumexp[n if {inside}] X[n]\nY[n] = sum[v < V if {inside}] exp(X[n] - l[v])",
    )
    for name, edge in ("edge_attention", "Id[n] == v"), ("csr_attention", inside):
        yield gathering(
            name,
            "f32[V, 16]",
            f"s[v, n] = sum[d] Table[v,d] * Table[Col[n], d] / 4\nl[v < V] = logsumexp[n if {edge}] s[v,n]\n"
            f"Y[v < V, d] = sum[n if {edge}] exp(s[v,n] - l[v]) * Rows[n,d]",
        )
    yield Program(
        "counting_sort",
        "i32[N]",
        "count[v < V] = sum[n if Id[n] == v] 1\nbefore[v < V, n < N] = sum[m if m < n] (Id[m] == v)\n"
        "Y[n] = (sum[v if v < Id[n]] count[v]) + before[Id[n], n]",
        sizes=(48, 400),
        gathers=True,
    )


def products():
    def product(name, body, result="bf16[N, 64]", **settings):
        return Program(name, result, body, (4, 300), (4096, 2**20), **settings)

    yield product("experts", "Y[n,j] = sum[k] A[n,k] * W[Id[n],j,k]", gathers=True)
    yield product("experts_dropped", "Y[n,j] = sum[k] A[n,k] * (W[Id[n],j,k] else 0)")
    yield product("experts_one_hot", "Y[n,j] = sum[v, k if Id[n] == v] A[n,k] * W[v,k,j]")
    yield product("expert_moments", "Y[v,j,k] = sum[n if Id[n] == v] A[n,j] * B[n,k]", "f32[V, 64, 64]")
    yield product(
        "adapters",
        "h[n,r] = sum[k] A[n,k] * Down[Id[n],r,k]\nY[n,j] = sum[r] h[n,r] * Up[Id[n],j,r]",
        gathers=True,
    )
    blocks = f"Y[v < V, i, j] = sum[n, k if {RANGES['offsets']}] Blocks[n,i,k] * Down[Id[n],k,j]"
    yield Program("block_sparse", "bf16[V, 64, 64]", blocks, (4, 12), (4096, 2**16), gathers=True)
    for spelling, inside in few(RANGES, 6).items():
        yield product(f"grouped-{spelling}", f"Y[n,j] = sum[v < V, k if {inside}] A[n,k] * W[v,j,k]")
    first, end = "first[i < N] = max[v if Ptr[v] <= i] Ptr[v]", "end[i < N] = min[v if Ptr[v] > i] Ptr[v]"
    for spelling, (lines, seen) in {
        "causal": (first, "first[i] <= j <= i"),
        "both_ways": (f"{first}\n{end}", "first[i] <= j < end[i]"),
        "numbered": ("of[i < N] = sum[v < V] (Ptr[v + 1] <= i)", "of[i] == of[j] and j <= i"),
        "indexed": ("of[i < N] = sum[v < V if Ptr[v] <= i < Ptr[v + 1]] v", "(Ptr[of[i]] else 0) <= j <= i"),
    }.items():
        body = (
            f"{lines}\ns[i,j] = sum[d] A[i,d] * B[j,d] / 8\nl[i] = logsumexp[j if {seen}] s[i,j]\n"
            f"Y[i,d] = sum[j if {seen}] exp(s[i,j] - l[i]) * C[j,d]"
        )
        yield replace(product(f"packed-{spelling}", body, may_skew=False), sizes=(6, 200))


def with_gradients(programs):
    for program in programs:
        yield program
        if "f" in program.result:
            yield replace(program, name=f"{program.name}-gradient", is_gradient=True)


def with_options(programs):
    """Every few programs come again without atomics, and for the older target."""
    for number, program in enumerate(programs):
        yield program
        if number % 7 == 0:
            yield replace(program, name=f"{program.name}-deterministic", flags=("--deterministic",))
        if number % 11 == 0:
            yield replace(program, name=f"{program.name}-sm_80", flags=("--arch", "sm_80"))


PROGRAMS = list(with_options(with_gradients([*reductions(), *masks_as_values(), *graphs(), *products()])))
