"""4-bit outputs, whatever holds their two halves of a byte."""

import re

import pytest

PROGRAMS = {
    "copied": "Y[i,j] = X[i,j]",
    "transposed": "Y[i,j] = Z[j,i]",
    "multiplied": "Y[i,j] = U((sum[k] X[i,k] * Z[k,j % M]) / 4)",
    "reduced": "Y[i,j] = U(max[k] (X[i,k] - Z[j,i]))",
    "scanned": "Y[i,j] = U(max[k if k <= j] X[i,k])",
    "stored": "t[i,j]: U = U(3 * X[i,j])\n Y[i,j] = U(sum[k] t[k,j] * t[k, i % N] / 8)",
}


def source(name):
    body = PROGRAMS[name].replace("= X[i,j]", "= U(3 * X[i,j])").replace("= Z[j,i]", "= U(3 * Z[j,i])")
    return f"op f<U = f4e2m1>(X: bf16[M, N], Z: bf16[N, M]) -> (Y: U[M, N]) {{ {body} }}"


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize(
    ("device", "kind", "length", "typical"),
    [
        ("sim/sm_90a", "f4e2m1", 96, 1024),
        ("sim/sm_80", "i4", 35, 1025),
        ("sim", "u4", 35, 1024),
        ("gpu", "f4e2m1", 35, 1025),
    ],
)
def test_they_are_what_the_reference_gives(tslc, name, device, kind, length, typical):
    sizes = [*tslc.each("--size", f"M=24 N={length}"), *tslc.each("--typical", f"M=1024 N={typical}")]
    tslc("run", tslc.write(source(name)), "-D", f"U={kind}", *sizes, *tslc.device(device), "--verify")


@pytest.mark.parametrize("name", ["copied", "transposed", "multiplied"])
def test_even_rows_are_stored_in_words(tslc, name):
    sizes = tslc.each("--typical", "M=4096 N=4096")
    ptx = tslc("compile", tslc.write(source(name)), "--arch", "sm_90a", "--emit", "ptx", *sizes).stdout
    typical = "".join(kernel for kernel in ptx.split(".entry") if "_general" not in kernel.split("(")[0])
    assert set(re.findall(r"\bst\.global[\w.]*\.(\w+)", typical)) == {"b32"}
    assert ".cas." not in typical


def test_a_stray_fails_the_launch_since_there_is_no_nan_to_give(tslc):
    file = tslc.write("op f(X: f32[N], Id: i32[M]) -> (Y: f4e2m1[M]) { Y[i] = X[Id[i]] }")
    inputs = ["--in", f"Id={tslc.save('id.npy', [0, 9])}", "--size", "N=4"]
    assert "'X' is out of range" in tslc.refuse("run", file, "--device", "sim", *inputs)


def test_a_stray_is_nan_in_a_wider_output_even_through_a_cast(tslc):
    file = tslc.write("op f(X: f32[N], Id: i32[M]) -> (Y: f32[]) { Y = sum[i] f4e2m1(X[Id[i]]) }")
    inputs = ["--in", f"Id={tslc.save('id.npy', [0, 9])}", "--size", "N=4"]
    tslc("run", file, "--device", "sim", *inputs, "--out", "Y=y.npy")
    assert str(tslc.load("y.npy")) == "nan"
