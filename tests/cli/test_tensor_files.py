"""Tensors in and out, against files that NumPy and safetensors write and read."""

import resource

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

VALUES = np.arange(6).reshape(2, 3)


def copier(tslc, kind="f32", axes="M, N", result=None):
    indices = ", ".join("ijk"[: len(axes.split(","))]) if axes else ""
    at = f"[{indices}]" if axes else ""
    source = tslc.write(f"op f(X: {kind}[{axes}]) -> (Y: {result or kind}[{axes}]) {{ Y{at} = X{at} }}")
    return ["run", source, "--device", "ref"]


def copy(tslc, array, **signature):
    tslc(*copier(tslc, **signature), "--in", "X=" + tslc.save("x.npy", array), "--out", "Y=y.npy")
    return tslc.load("y.npy")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("stored", ["<f4", ">f4", "<f2", ">f8", "<i8", ">i2", "i1", "u1", ">u4", "<u8"])
def test_any_element_and_order(tslc, stored, order):
    result = copy(tslc, np.array(VALUES, stored, order=order))
    assert result.dtype == np.float32
    assert np.array_equal(result, VALUES)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_npy_versions(tslc, version):
    with open(tslc.folder / "größe 1.npy", "wb") as file:
        np.lib.format.write_array(file, VALUES, version=(version, 0))
    tslc(*copier(tslc), "--in", "X=größe 1.npy", "--out", "Y=é y.npy")
    assert np.array_equal(tslc.load("é y.npy"), VALUES)


def test_rank_0_and_empty(tslc):
    scalar = copy(tslc, np.float64(2.5), axes="")
    assert (scalar.shape, scalar) == ((), 2.5)
    assert copy(tslc, np.zeros((0, 3))).shape == (0, 3)


@pytest.mark.parametrize(
    ("kind", "saved", "want"),
    [("bf16", "f4", [1, -3.140625]), ("f8e4m3", "f4", [1, -3.25]), ("f16", "f2", [1.0009765625, -3.140625])],
)
def test_narrow_floats_are_rounded(tslc, kind, saved, want):
    result = copy(tslc, np.array([1.001, -np.pi]), kind=kind, axes="N")
    assert (result.dtype, result.tolist()) == (np.dtype(saved), want)


@pytest.mark.parametrize("order", "CF")
def test_half_bytes_with_rows_of_odd_length(tslc, order):
    values = np.array([[-8, 7, -1], [0, 3, -5]], "i1", order=order)
    assert np.array_equal(copy(tslc, values, kind="i4", result="i8"), values)


def test_whole_64_bit_integers(tslc):
    values = np.array([2**63 - 1, -(2**63), 2**53 + 1])
    assert np.array_equal(copy(tslc, values, kind="i64", axes="N"), values)


@pytest.mark.parametrize(
    ("kind", "value", "shown"),
    [
        ("i32", 2**31, "2147483648"),
        ("u8", -1, "-1"),
        ("i64", np.uint64(2**63), "9223372036854775808"),
        ("i32", 0.5, "0.5"),
        ("i32", np.nan, "nan"),
        ("bool", 2, "2"),
        ("f32", 2**24 + 1, "16777217"),
        ("f64", 2**53 + 1, "9007199254740993"),
        ("f16", 1e6, "1000000"),
        ("f8e4m3", -1e3, "-1000"),
        ("f8e4m3", np.inf, "inf"),
        ("f8e5m2", 1e5, "100000"),
    ],
)
def test_no_value_is_lost_silently(tslc, kind, value, shown):
    tslc.save("x.npy", np.array([0, value], np.asarray(value).dtype))
    said = tslc.refuse(*copier(tslc, kind, "N"), "--in", "X=x.npy")
    assert f"X is {kind}, which cannot hold {shown}, the value at [1] in x.npy" in said


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is not a .npy file"),
        (lambda data: b"PK" + data, "zip archive"),
        (lambda data: data[:40], "cut short in its header"),
        (lambda data: data[:-1], "needs 48 bytes of data, but it has 47"),
        (lambda data: data + b"\0", "too long"),
        (lambda data: data[:6] + b"\4" + data[7:], "version 4"),
        (lambda data: data.replace(b"<i8", b"<c8"), "type '<c8'"),
        (lambda data: data.replace(b"(2, 3)", b"(2,-3)"), "expected an extent"),
        (lambda data: data.replace(b"(2, 3)", b"(6,  )"), "X has rank 2, as [M, N], but x.npy has rank 1"),
        (lambda data: data.replace(b"), }" + b" " * 17, b"0" * 17 + b"), }"), "which no tensor can have"),
    ],
)
def test_bad_npy(tslc, damage, message):
    path = tslc.folder / tslc.save("x.npy", VALUES)
    path.write_bytes(damage(path.read_bytes()))
    assert message in tslc.refuse(*copier(tslc), "--in", "X=x.npy", "--out", "Y=y.npy")
    assert tslc.files() == ["op.tsl", "x.npy"]


def test_safetensors(tslc):
    save_file({"layer.0:w": VALUES, "B": np.ones(3, "f2")}, tslc.folder / "m.safetensors", {"by": "test"})
    source = tslc.write(
        "op f(A: f32[M, N], B: f16[N]) -> (Big: bool[N], Y: f64[M, N])"
        "{ Y[i,j] = A[i,j] + B[j]  Big[j] = A[1,j] > 3 }"
    )
    inputs = tslc.each("--in", "A=m.safetensors:layer.0:w B=m.safetensors")
    tslc(
        "run",
        source,
        "--device",
        "ref",
        *inputs,
        *tslc.each("--out", "Big=o.safetensors Y=o.safetensors:sum"),
    )
    results = load_file(tslc.folder / "o.safetensors")
    assert results["Big"].tolist() == [False, True, True]
    assert np.array_equal(results["sum"], VALUES + 1)


def test_safetensors_keep_narrow_types(tslc):
    words = copier(tslc, "bf16")
    tslc(*words, "--in", "X=" + tslc.save("x.npy", VALUES), "--out", "Y=y.safetensors")
    assert b'"BF16"' in (tslc.folder / "y.safetensors").read_bytes()
    tslc(*words, "--in", "X=y.safetensors:Y", "--out", "Y=y.npy")
    assert np.array_equal(tslc.load("y.npy"), VALUES)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:5], "is not a safetensors file"),
        (lambda data: data[:-1], "lies past the end of the file"),
        (lambda data: data.replace(b"{", b"[", 1), "damaged safetensors header"),
        (lambda data: data.replace(b'"X"', b'"W"'), "it has W; write m.safetensors:NAME"),
        (lambda data: data.replace(b"I64", b"C64"), "type C64"),
        (lambda data: data.replace(b"[2,3]", b"[2,4]"), "needs 64 bytes of data, but it has 48"),
    ],
)
def test_bad_safetensors(tslc, damage, message):
    path = tslc.folder / "m.safetensors"
    save_file({"X": VALUES}, path)
    path.write_bytes(damage(path.read_bytes()))
    assert message in tslc.refuse(*copier(tslc), "--in", "X=m.safetensors")


def test_a_failed_write_leaves_every_old_file(tslc):
    source = tslc.write("op f(X: f32[N]) -> (S: f32, Y: f32[N]) { S = sum[i] X[i]  Y[i] = X[i] }")
    tslc.write("old", "s.npy")
    words = ["run", source, "--device", "ref", "--size", "N=9000", "--out", "S=s.npy", "--out", "Y=y.npy"]
    said = tslc.refuse(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)))
    assert "cannot write y.npy" in said
    assert tslc.files() == ["op.tsl", "s.npy"]
    assert (tslc.folder / "s.npy").read_text() == "old"


def test_an_output_may_replace_its_input_through_a_link(tslc):
    (tslc.folder / "link.npy").symlink_to(tslc.save("x.npy", VALUES))
    tslc(*copier(tslc), "--in", "X=x.npy", "--out", "Y=link.npy")
    assert (tslc.folder / "link.npy").is_symlink()
    assert tslc.load("x.npy").dtype == np.float32


def test_sizes_come_from_whichever_inputs_are_given(tslc):
    source = tslc.write(
        "op f(A: f32[N, M], Start: i32[2 * N + 1]) -> (Y: f32[N, K]) { Y[i,k] = Start[2*i] + sum[j] A[i,j] }"
    )
    words = ["run", source, "--device", "ref", "--in", "Start=" + tslc.save("s.npy", np.arange(7))]
    said = tslc(*words, "--size", "M=0", "--typical", "K=2", "--out", "Y=y.npy").stderr
    assert said == "tslc: no --in gives A, so it is random\n"
    assert tslc.load("y.npy").tolist() == [[0, 0], [2, 2], [4, 4]]
    assert "--size makes N 4, but it is already 3" in tslc.refuse(*words, "--size", "N=4")


def test_random_inputs_follow_the_seed(tslc):
    def draw(seed):
        tslc(*copier(tslc), "--size", "M=300", "--size", "N=400", "--seed", seed, "--out", "Y=y.npy")
        return tslc.load("y.npy")

    first = draw(1)
    assert np.array_equal(first, draw(1))
    assert not np.array_equal(first, draw(2))
    assert abs(first.mean()) < 0.02
    assert abs(first.std() - 1) < 0.02


@pytest.mark.parametrize(("length", "stored"), [(4, "F4"), (3, "F8_E4M3")])
def test_four_bit_floats_are_packed_where_rows_end_on_bytes(tslc, length, stored):
    x = np.array([[0.5, -6, 1.5, 0], [4, 1, -1, 3]], "f4")[:, :length]
    source = tslc.write("op f<T = f32>(X: T[M, N]) -> (Y: f4e2m1[M, N]) { Y[i,j] = X[i,j] }")
    tslc("run", source, "--device", "ref", "--in", f"X={tslc.save('x.npy', x)}", "--out", "Y=y.safetensors")
    assert f'"{stored}"'.encode() in (tslc.folder / "y.safetensors").read_bytes()
    assert length == 3 or (tslc.folder / "y.safetensors").read_bytes()[-4:] == b"\xf1\x03\x26\x5a"
    tslc("run", source, "--device", "ref", "-D", "T=f4e2m1", "--in", "X=y.safetensors:Y", "--out", "Y=y.npy")
    np.testing.assert_array_equal(tslc.load("y.npy"), x, strict=True)


@pytest.mark.parametrize(
    ("name", "value"), [("f4e2m1", 8), ("f4e2m1", np.nan), ("f8e8m0", -1), ("u16", 65536)]
)
def test_a_value_that_the_type_lacks_is_refused(tslc, name, value):
    source = tslc.write(f"op f(X: {name}[N]) -> (Y: f32[N]) {{ Y[i] = X[i] }}")
    file = tslc.save("x.npy", np.array([value], "f4"))
    assert "cannot hold" in tslc.refuse("run", source, "--device", "ref", "--in", f"X={file}")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_an_updated_input_in_fortran_order_keeps_its_elements_in_place(tslc, dtype):
    x = np.asfortranarray(np.arange(24, dtype=dtype).reshape(2, 3, 4))
    source = tslc.write("op f(X: f32[..., N]) -> (X) { X[..., 1] = -1 }")
    run = ["run", source, "--device", "sim", "--in", f"X={tslc.save('x.npy', x)}"]
    assert "= 0 -1 2 3 4 -1 6 7 ..." in tslc(*run).stdout
    tslc(*run, "--out", "X=x.npy")
    x[..., 1] = -1
    np.testing.assert_array_equal(tslc.load("x.npy"), x)
