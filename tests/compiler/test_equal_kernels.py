"""Equal kernels are scheduled and compiled once, and distinct ones on any number of threads."""

import json
import os
import re
import subprocess

import pytest

HOPPER = ["--arch", "sm_90a"]
LAYER = """import "nn.tsl"
op layer(X: bf16[M,H*D], G1: bf16[H*D], Wq: bf16[H,D,H*D], Wk: bf16[H,D,H*D], Wv: bf16[H,D,H*D],
         Wo: bf16[H*D,H,D], G2: bf16[H*D], Wg: bf16[F,H*D], Wu: bf16[F,H*D], Wd: bf16[H*D,F]) -> (Y: bf16[M,H*D]) {
  n = rmsnorm(X, G1)
  q[h,i,d]: bf16 = sum[c] n[i,c] * Wq[h,d,c]
  k[h,i,d]: bf16 = sum[c] n[i,c] * Wk[h,d,c]
  v[h,i,d]: bf16 = sum[c] n[i,c] * Wv[h,d,c]
  s[h,i,j] = sum[d] q[h,i,d] * k[h,j,d] * rsqrt(D)
  l[h,i] = logsumexp[j if j <= i] s[h,i,j]
  o[h,i,d]: bf16 = sum[j if j <= i] exp(s[h,i,j] - l[h,i]) * v[h,j,d]
  x[i,c]: bf16 = X[i,c] + sum[h,d] o[h,i,d] * Wo[c,h,d]
  n2 = rmsnorm(x, G2)
  u = swiglu(n2, Wg, Wu)
  Y = linear_residual(u, Wd, x)
}
"""
WEIGHTS = {"G1": "H*D", "Wq": "H,D,H*D", "Wk": "H,D,H*D", "Wv": "H,D,H*D", "Wo": "H*D,H,D", "G2": "H*D"}
WEIGHTS |= {"Wg": "F,H*D", "Wu": "F,H*D", "Wd": "H*D,F"}


def sums(count: int) -> tuple[str, str]:
    """Equal sums with other names, which are long enough to be split, and a schedule that keeps them apart."""
    inputs = ", ".join(f"A{n}: f32[M, N]" for n in range(count))
    outputs = ", ".join(f"X{n}: f32[M]" for n in range(count))
    body = "".join(f"X{n}[i{n}] = sum[k{n}] A{n}[i{n},k{n}]\n" for n in range(count))
    stores = "".join(f"store X{n}\n" for n in range(count))
    return f"op f({inputs}) -> ({outputs}) {{\n{body}}}", f"tessel-schedule 1\n{stores}complete\n"


def chain(length: int) -> str:
    weights = ", ".join(f"W{k}: bf16[C,C]" for k in range(length))
    steps = "".join(
        f"h{k + 1}[m,j]{': bf16' * (k + 1 < length)} = max(sum[k] h{k}[m,k] * W{k}[j,k], 0)\n"
        for k in range(length)
    )
    return f"op f(h0: bf16[M,C], {weights}) -> (h{length}: bf16[M,C]) {{\n{steps}}}"


def transformer(tslc, layers: int) -> list[str]:
    weights = ", ".join(
        f"{name}_{k}: bf16[{shape}]" for k in range(layers) for name, shape in WEIGHTS.items()
    )
    calls = "".join(
        f"x{k + 1} = layer(x{k}, {', '.join(f'{w}_{k}' for w in WEIGHTS)})\n" for k in range(layers)
    )
    text = f"{LAYER}op model(x0: bf16[M,H*D], {weights}) -> (x{layers}: bf16[M,H*D]) {{\n{calls}}}"
    sizes = [*tslc.each("-D", "H=32 D=128 F=11008"), "--typical", "M=4096"]
    return [
        tslc.write(text, f"layers{layers}.tsl"),
        "--op",
        "model",
        "-I",
        str(tslc.root / "examples"),
        *sizes,
        *HOPPER,
    ]


def explain(tslc, *words):
    return json.loads(tslc("explain", *words, "--json").stdout)


def entries(tslc, *words) -> list[str]:
    return re.findall(r"\.entry (\w+)", tslc("compile", *words, "--emit", "ptx").stdout)


def test_a_chain_has_six_kernels_and_two_buffers(tslc):
    words = [tslc.write(chain(100)), *tslc.each("--typical", "M=4096 C=1024"), *HOPPER]
    assert len(entries(tslc, *words)) <= 6
    report = explain(tslc, *words)
    assert len(report["kernels"]) == 100
    assert report["workspace_bytes"] == 2 * 4096 * 1024 * 2


def test_equal_layers_share_kernels_and_workspace(tslc):
    one, many = (explain(tslc, *transformer(tslc, layers)) for layers in (1, 32))
    assert many["workspace_bytes"] <= 2 * one["workspace_bytes"]
    assert len({kernel["name"] for kernel in many["kernels"]}) <= 2 * len(one["kernels"])


@pytest.mark.sweep  # a sanitizer's own memory would count
def test_equal_layers_compile_in_a_gibibyte(tslc):
    command = [tslc.program, "compile", *transformer(tslc, 32), "-o", "model.tslm"]
    with subprocess.Popen(command, cwd=tslc.folder, env=tslc.environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    assert usage.ru_maxrss < 1 << 20


def test_the_output_is_the_same_on_any_number_of_threads(tslc):
    outputs = set()
    for threads in ("1", "2", "7", "none"):
        tslc.environment["TESSEL_THREADS"] = threads
        dump = tslc("compile", *transformer(tslc, 2), "--dump-after", "all", "-o", "model.tslm").stderr
        outputs.add(((tslc.folder / "model.tslm").read_bytes(), dump))
    assert len(outputs) == 1


def test_the_first_error_is_the_same_on_any_number_of_threads(tslc):
    source, apart = sums(2)
    schedule = tslc.write(apart + "kernel 0 grid first=4\nkernel 1 grid second=4\n", "bad.schedule")
    for threads in ("1", "4"):
        tslc.environment["TESSEL_THREADS"] = threads
        message = tslc.refuse("compile", tslc.write(source), *HOPPER, "--schedule", schedule, "--emit", "ptx")
        assert "bad.schedule:5:" in message
        assert "no index 'first'" in message
        assert "second" not in message


def test_each_launch_of_a_shared_kernel_keeps_its_own_names(tslc):
    source, stores = sums(5)
    words = [tslc.write(source), *tslc.each("--typical", "M=2 N=4000000"), "--arch", "sm_80"]
    apart = ["--schedule", tslc.write(stores, "apart.schedule")]
    kernels = explain(tslc, *words, *apart)["kernels"]
    assert [kernel["name"] for kernel in kernels[2:4]] * 4 == [kernel["name"] for kernel in kernels[2:]]
    schedule = tslc("compile", *words, *apart, "--emit", "schedule").stdout
    first, second, *_ = (line for line in schedule.splitlines() if line.startswith("kernel"))
    assert "split=k0" in first
    assert "split=k1" in second
    whole = ["--schedule", tslc.write(schedule, "whole.schedule")]
    assert tslc("compile", *words, *whole, "--emit", "schedule").stdout == schedule
    assert entries(tslc, *words, *whole) == entries(tslc, *words, *apart)
    sizes = tslc.each("--size", "M=3 N=5000")
    assert (
        "matches the reference" in tslc("run", *words, *apart, *sizes, "--device", "sim", "--verify").stderr
    )


def test_each_launch_of_a_short_op_has_an_entry_of_its_own(tslc):
    source, stores = sums(2)
    words = [tslc.write(source), *tslc.each("--typical", "M=2 N=4000000"), "--arch", "sm_80"]
    kernels = explain(tslc, *words, "--schedule", tslc.write(stores, "apart.schedule"))["kernels"]
    assert len({kernel["name"] for kernel in kernels}) == len(kernels) == 4
