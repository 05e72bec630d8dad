"""An operator spelled another way gives the same values, in as many kernels, on the same units."""

import json
import random

import numpy as np
import pytest

SEEDS = range(8)
NAMES = ["a", "c", "f", "g", "n", "q", "row", "col", "t", "u", "w", "x", "y", "z"]


class Spelling:
    """One seeded way to write an operator. Tensors are given by their axes, one letter to an index."""

    def __init__(self, seed, tensors, sizes):
        self.random = random.Random(seed)
        self.sizes = sizes
        self.axes = tensors
        self.names = dict(zip(sizes, self.random.sample(NAMES, len(sizes)), strict=True))
        self.orders = {}
        for name, axes in tensors.items():
            # The last axis stays, or changes places with the one before: tensor cores can read both.
            leading = self.random.sample(axes[:-1], len(axes) - 1)
            turned = len(axes) > 1 and self.random.random() < 0.2
            self.orders[name] = axes[:-2] + axes[-1] + axes[-2] if turned else "".join(leading) + axes[-1]

    def pick(self, *ways):
        return self.random.choice(ways)

    def product(self, *factors):
        factors = [factor for factor in factors if factor]
        return " * ".join(self.random.sample(factors, len(factors)))

    def at(self, name, axes=None):
        return f"{name}[{', '.join(self.names[axis] for axis in axes or self.orders[name])}]"

    def declare(self, name, kind="bf16"):
        return f"{name}: {kind}[{', '.join('Size' + axis for axis in self.orders[name])}]"

    def source(self, outputs, lines):
        inputs = ", ".join(self.declare(name) for name in self.axes if name not in outputs)
        results = ", ".join(self.declare(name, "f32") for name in outputs)
        return f"op f({inputs}) -> ({results}) {{\n  " + "\n  ".join(lines) + "\n}\n"

    def scaled_sum(self, index, *factors):
        """A sum of a product, times 1/8."""
        head = f"sum[{self.names[index]}]"
        return self.pick(
            f"{head} {self.product(*factors, '0.125')}",
            f"({head} {self.product(*factors)}) / sqrt(64)",
            f"rsqrt(64) * {head} {self.product(*factors)}",
            f"{head} {self.product(f'({factors[0]} / 8)', *factors[1:])}",
        )

    def softmax(self, score, name, axes, condition=""):
        """Returns lines, a weight, and what the sum of weights must still be divided by."""
        row, j = axes[:-1], self.names[axes[-1]] + condition
        s, m, p, total = (
            self.at(name + part, a) for part, a in zip("smpl", (axes, row, axes, row), strict=True)
        )
        lines = [f"{s} = {score}"]
        if self.random.random() < 0.3:
            return [*lines, f"{total} = logsumexp[{j}] {s}"], f"exp({s} - {total})", None
        power = self.pick(f"exp({s} - {m})", f"exp(-({m} - {s}))", f"exp2(({s} - {m}) * log2(exp(1)))")
        lines += [f"{m} = max[{j}] {s}", f"{p} = {power}", f"{total} = sum[{j}] {p}"]
        weight, divisor = self.pick(
            (f"({p} / {total})", None),
            (f"{p} * (1 / {total})", None),
            (f"exp({s} - ({m} + log({total})))", None),
            (p, total),
        )
        return lines, weight, divisor


def causal_attention(seed):
    tensors = {"Q": "bhid", "K": "bhjd", "V": "bhje", "O": "bhie"}
    way = Spelling(seed, tensors, {"b": 1, "h": 2, "i": 136, "j": 136, "d": 64, "e": 64})
    i, j = way.names["i"], way.names["j"]
    seen = way.pick(f"{j} <= {i}", f"{i} >= {j}", f"{j} < {i} + 1", f"{i} - {j} >= 0", f"not {j} > {i}")
    score = way.scaled_sum("d", way.at("Q"), way.at("K"))
    score, condition = way.pick(
        (score, f" if {seen}"),
        (f"where({seen}, {score}, -inf)", ""),
        (f"where({j} > {i}, -inf, {score})", ""),
        (f"where({seen}, 0, -inf) + {score}", ""),
    )
    lines, weight, divisor = way.softmax(score, "P", "bhij", condition)
    if condition and way.random.random() < 0.5:
        weight, condition = way.pick(f"where({seen}, {weight}, 0)", f"({seen}) * {weight}"), ""
    total = f"sum[{j}{condition}] {way.product(weight, way.at('V'))}"
    lines.append(f"{way.at('O')} = " + (f"({total}) / {divisor}" if divisor else total))

    def expected(x):
        s = np.where(np.tri(136, dtype=bool), np.einsum("bhid,bhjd->bhij", x["Q"], x["K"]) / 8, -np.inf)
        return np.exp(log_softmax(s)) @ x["V"]

    return way, lines, "Sized=64 Sizee=64", "Sizeb=4 Sizeh=16 Sizei=4096 Sizej=4096", expected


def gated_linear(seed):
    way = Spelling(seed, {"X": "ik", "G": "jk", "U": "jk", "O": "ij"}, {"i": 72, "j": 136, "k": 80})
    gate, up = way.at("Gate", way.pick("ij", "ji")), way.scaled_sum("k", way.at("X"), way.at("U"))
    lines = [f"{gate} = {way.scaled_sum('k', way.at('X'), way.at('G'))}"]
    active = way.pick(f"silu({gate})", f"{gate} * sigmoid({gate})", f"({gate} / (1 + exp(-{gate})))")
    inside = f"sum[{way.names['k']}] {way.product(active, way.at('X'), way.at('U'), '0.125')}"
    lines.append(f"{way.at('O')} = {way.pick(way.product(active, f'({up})'), inside)}")

    def expected(x):
        gate = x["X"] @ x["G"].T / 8
        return gate / (1 + np.exp(-gate)) * (x["X"] @ x["U"].T / 8)

    return way, lines, "", "Sizei=4096 Sizej=8192 Sizek=4096", expected


def divergence(seed):
    tensors = {"Q": "hid", "K": "hjd", "R": "hid", "L": "hjd", "O": "hi"}
    way = Spelling(seed, tensors, {"h": 2, "i": 72, "j": 136, "d": 64})
    lines, j = [], way.names["j"]
    for name, query, key in ("AQK", "BRL"):
        s, m = way.at(name + "s", "hij"), way.at(name + "m", "hi")
        lines += [f"{s} = {way.scaled_sum('d', way.at(query), way.at(key))}", f"{m} = max[{j}] {s}"]
        total = f"sum[{j}] exp({s} - {m})"
        value = way.pick(
            f"{s} - logsumexp[{j}] {s}", f"{s} - {m} - log({total})", f"log(exp({s} - {m}) / {total})"
        )
        lines.append(f"{way.at(name, 'hij')} = {value}")
    a, b = way.at("A", "hij"), way.at("B", "hij")
    total = way.pick(
        f"sum[{j}] {way.product(f'exp({a})', f'({a} - {b})')}",
        f"-sum[{j}] {way.product(f'exp({a})', f'({b} - {a})')}",
        f"sum[{j}] exp({a}) * {a} - sum[{j}] exp({a}) * {b}",
    )
    lines.append(f"{way.at('O')} = {total}")

    def expected(x):
        a, b = (log_softmax(np.einsum("hid,hjd->hij", x[q], x[k]) / 8) for q, k in ("QK", "RL"))
        return (np.exp(a) * (a - b)).sum(-1)

    return way, lines, "Sized=64", "Sizeh=16 Sizei=8192 Sizej=8192", expected


def log_softmax(s):
    s = s - s.max(-1, keepdims=True)
    return s - np.log(np.exp(s).sum(-1, keepdims=True))


OPERATORS = [causal_attention, gated_linear, divergence]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("operator", OPERATORS)
def test_one_kernel_with_one_loop_on_tensor_cores(tslc, operator, seed):
    way, lines, fixed, typical, _ = operator(seed)
    source = way.source(["O"], lines)
    words = ["explain", tslc.write(source), "--arch", "sm_90a", *tslc.each("-D", fixed)]
    words += tslc.each("--typical", typical)
    # The planner stays free. Whether the loop is then shared among blocks is a matter of rates.
    words += ["--schedule", tslc.write("tessel-schedule 1\nkernel 0 with parts=1\n", "unsplit.schedule")]
    plan = json.loads(tslc(*words, "--json").stdout)
    assert [bool(kernel["tensor_cores"]) for kernel in plan["kernels"]] == [True], source
    assert plan["workspace_bytes"] <= 256, source  # at most the counter of a queue
    text = tslc(*words).stdout
    assert "one loop over" in text, source
    assert "another loop over" not in text, source


@pytest.mark.parametrize("device", ["sim/sm_90a", "gpu"])
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("operator", OPERATORS)
def test_the_same_values(tslc, operator, seed, device):
    way, lines, fixed, typical, expected = operator(seed)
    source = way.source(["O"], lines)
    words = ["run", tslc.write(source), *tslc.device(device), *tslc.each("-D", fixed)]
    words += [*tslc.each("--typical", typical), "--out", "O=O.npy"]
    generator, inputs = np.random.default_rng(0), {}
    for name, axes in way.axes.items():
        if name != "O":
            # Sixteenths, which bf16 holds exactly.
            inputs[name] = generator.integers(-24, 25, [way.sizes[axis] for axis in axes]) / 16
            turned = np.einsum(f"{axes}->{way.orders[name]}", inputs[name]).astype("f4", order="C")
            words += ["--in", f"{name}={tslc.save(name + '.npy', turned)}"]
    tslc(*words)
    got, want = np.einsum(f"{way.orders['O']}->{way.axes['O']}", tslc.load("O.npy")), expected(inputs)
    assert np.linalg.norm(got - want) < 1e-2 * np.linalg.norm(want), source
