"""Constant tables, and the codes of quantised weights on their way to the tensor cores."""

import json
import re

import numpy as np
import pytest

DEVICES = ["ref", "sim/sm_90a", "sim/sm_80", "gpu"]
random = np.random.default_rng(0)
CODES = f"Code = {np.linspace(-1, 1, 16).round(3).tolist()}"


def entries(kind, count):
    if kind == "float":
        return random.standard_normal(count).astype("f4").astype("f8")
    return random.integers(-(2**40), 2**40, count) if kind == "long" else random.integers(-100, 100, count)


def typical_ptx(tslc, file, *flags):
    ptx = tslc("compile", file, "--arch", "sm_90a", "--emit", "ptx", *flags).stdout
    return next(kernel for kernel in ptx.split(".entry")[1:] if "_general" not in kernel.split("(")[0])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kind", "count"), [("float", 5), ("long", 32), ("byte", 33), ("float", 4096), ("long", 5000)]
)
def test_loaded_codes_find_their_entries(tslc, device, kind, count):
    table, codes = entries(kind, count), random.integers(-3, count + 3, 3000).astype("i4")
    tslc.write(f"Table = {table.tolist()}", "table.tsl")
    source = f"""import "table.tsl"
    op f(Id: i32[N]) -> (Y: {"f32" if kind == "float" else "i64"}[N]) {{ Y[i] = Table[Id[i]] else Table[i % {count}] }}"""
    files = ["--in", f"Id={tslc.save('id.npy', codes)}", "--out", "Y=y.npy"]
    tslc("run", tslc.write(source), *tslc.device(device), "--typical", "N=50000000", *files)
    inside = (codes >= 0) & (codes < count)
    np.testing.assert_array_equal(tslc.load("y.npy"), table[np.where(inside, codes, np.arange(3000) % count)])


@pytest.mark.parametrize(
    ("count", "instruction"), [(16, "shfl.sync.idx"), (256, "ld.shared"), (4096, "ld.shared")]
)
def test_entries_come_from_the_chip(tslc, count, instruction):
    source = f"op f(Id: u16[N]) -> (Y: f32[N]) {{ t = {entries('float', count).tolist()}  Y[i] = t[Id[i] % {count}] }}"
    ptx = typical_ptx(tslc, tslc.write(source), "--typical", "N=50000000")
    assert ptx.count(instruction) >= 4 and len(re.findall(r"ld\.global\S*\.nc\S*(?<!v[24])\.b32", ptx)) <= 1
    assert "selp" not in ptx


PROGRAMS = {
    "extent": "w = [1, 2, 1]  Y[i] = sum[r] w[r] * (X[i + r - 1] else 0)",
    "declared": "t: bf16 = [0.1, pi, -1 / 3, Half]  Y[i] = t[Id[i] % 4] * X[i] + bits(t[1])",
    "derived": "t = [1, 4, 9]  root[k] = sqrt(t[k])  Y[i] = root[Id[i] % 3]",
    "subscript": "order = [2, 0, 1]  Y[i] = X[i - i % 3 + order[i % 3]] else 0",
    "range": "ends = [0, 3, 4, 20]  Y[i] = sum[j if ends[i % 3] <= j < ends[i % 3 + 1]] X[j]",
    "size": "t = [5, 7, 11]  Y[i] = sum[j if j < t[N % 3]] X[j]",
    "bools": "odd = [false, true]  Y[i] = where(odd[Id[i] % 2], X[i], 0)",
    "passed": "Y = pick(Code, Id)",
    "function": "Y[i] = decoded(Id[i]) + max[k] Code[k]",
    "hidden": "Code = [1, 2]  Y[i] = Code[Id[i] % 2] + decoded(Id[i])",
    "recurrence": "next = [1, 2, 0]  s[t < N] = next[((s[t - 1] else 0) + Id[t]) % 3]  Y[i] = s[i]",
    "nested": "order = [2, 0, 1]  Y[i] = Code[order[Id[i] % 3]]",
}


def program(name):
    return f"""{CODES}
    fn decoded(n) = Code[n % 16]
    op pick(T: f32[V], Id: u8[N]) -> (Y: f32[N]) {{ Y[i] = T[Id[i] % V] }}
    op f<Half = 0.5>(X: f32[N], Id: u8[N]) -> (Y: f32[N]) {{ {PROGRAMS[name]} }}
    op g = grad f(X) -> (Y)"""


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_table_is_read_like_any_tensor(tslc, name):
    tslc("run", tslc.write(program(name)), "--op", "f", "--size", "N=70", "--device", "sim", "--verify")


@pytest.mark.parametrize("name", ["extent", "declared", "subscript"])
@pytest.mark.parametrize(("form", "ending"), [("tsl", "tsl"), ("loop", "tir")])
def test_a_gradient_is_printed_with_its_tables(tslc, name, form, ending):
    printed = tslc("compile", tslc.write(program(name)), "--op", "g", "--emit", form).stdout
    run = ["--size", "N=70", "--out", "dX=x.npy"]
    tslc("run", "op.tsl", "--op", "g", "--device", "ref", *run)
    want = tslc.load("x.npy")
    tslc("run", tslc.write(printed, f"printed.{ending}"), "--device", "sim", *run)
    np.testing.assert_allclose(tslc.load("x.npy"), want, 1e-5, 1e-6)


@pytest.mark.parametrize("hoist", [0, 1])
def test_codes_and_scales_wait_in_shared_memory_as_they_are(tslc, hoist):
    schedule = tslc.write(f"tessel-schedule 1\nkernel 0 with hoist={hoist} swap=1\n", "schedule")
    flags = ["--op", "linear_mxfp4", "--arch", "sm_90a", "--schedule", schedule]
    flags += tslc.each("--typical", "...=16 N=14336 C=128")
    machine = tslc("compile", tslc.example("nn"), *flags, "--emit", "machine").stdout.split("tessel kernel")[
        1
    ]
    assert re.search(r"tile \w+: f4e2m1\[.*shared .* swizzle 128", machine)
    assert not re.search(r"tile \w+: f8e8m0\[k,", machine)
    tslc(
        "run",
        tslc.example("nn"),
        *flags,
        *tslc.each("--size", "...=9 N=70 C=32"),
        "--device",
        "sim",
        "--verify",
    )


def test_a_table_may_be_an_output(tslc):
    tslc(
        "run", tslc.write("op f() -> (Y: i8[3]) { Y = [1, -2, 300] }"), "--device", "sim", "--out", "Y=y.npy"
    )
    assert tslc.load("y.npy").tolist() == [1, -2, 127]


def test_a_stray_read_of_a_table_shows(tslc):
    flags = ["--device", "sim", "--in", f"Id={tslc.save('id.npy', [1, 3])}"]
    source = "op f<T = f32>(Id: i32[N]) -> (Y: T[N]) { t = [4, 5, 6]  Y[i] = t[Id[i]] }"
    tslc("run", tslc.write(source), *flags, "--out", "Y=y.npy")
    np.testing.assert_array_equal(tslc.load("y.npy"), [5, np.nan])
    assert "'t' is out of range" in tslc.refuse("run", "op.tsl", "-D", "T=i32", *flags)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
@pytest.mark.parametrize(
    ("kind", "weights", "scales", "weight"),
    [
        ("bf16", "f4e2m1", "f8e8m0", "W[j,k] * S[j, k // 32]"),
        ("f16", "f4e2m1", "f8e8m0", "W[j,k] * S[j, k // 32]"),
        ("f16", "f4e2m1", "f8e4m3", "W[j,k] * S[j, k // 32]"),
        ("bf16", "i8", "f8e8m0", "W[j,k] * S[j, k // 32]"),
        ("bf16", "u4", "f32", "bf16(Code[W[j,k]] * S[j, k // 32])"),
        ("bf16", "u4", "bf16", "Code[W[j,k]] * S[j, k // 32]"),
    ],
)
def test_decoded_weights_reach_the_tensor_cores(tslc, arch, kind, weights, scales, weight):
    file = tslc.write(f"""{CODES}
    op f(X: {kind}[M, 32 * C], W: {weights}[N, 32 * C], S: {scales}[N, C]) -> (Y: {kind}[M, N]) {{
      Y[i,j] = sum[k] X[i,k] * ({weight})
    }}""")
    flags = ["--arch", arch, *tslc.each("--typical", "M=16 N=14336 C=128")]
    kernels = json.loads(tslc("explain", file, "--json", *flags).stdout)["kernels"]
    assert kernels[0]["tensor_cores"] and "W" in kernels[0]["reads"]
    tslc("run", file, *flags, *tslc.each("--size", "M=9 N=70 C=16"), "--device", "sim", "--verify")
