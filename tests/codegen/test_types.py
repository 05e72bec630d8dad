"""Every code of each narrow type, and every value on which a cast could go either way."""

import numpy as np
import pytest

DEVICES = ["ref", "sim/sm_90a", "sim/sm_80", "gpu"]
# Exponent bits, fraction bits, and how many of the last codes are not finite.
FLOATS = {
    "f16": (5, 10, 1024),
    "bf16": (8, 7, 128),
    "f8e4m3": (4, 3, 1),
    "f8e5m2": (5, 2, 4),
    "f4e2m1": (2, 1, 0),
}
INTEGERS = {"i4": (-8, 7), "u4": (0, 15), "u16": (0, 2**16 - 1), "u32": (0, 2**32 - 1)}


def magnitudes(name):
    """The finite values that are not negative, by their codes."""
    if name == "f8e8m0":
        return 2.0 ** (np.arange(255) - 127)
    exponent_bits, fraction_bits, others = FLOATS[name]
    exponent, fraction = np.divmod(np.arange(2 ** (exponent_bits + fraction_bits) - others), 2**fraction_bits)
    significand = fraction / 2**fraction_bits + (exponent > 0)
    return significand * 2.0 ** (np.maximum(exponent, 1) - 2 ** (exponent_bits - 1) + 1)


def near_each_tie(name, dtype):
    values = magnitudes(name)
    points = np.concatenate([values, (values[:-1] + values[1:]) / 2]).astype(dtype)
    points = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    points = np.concatenate([points, np.array([0, 1e-45, 3.4e38, np.inf], dtype)])
    return np.concatenate([points, -points])


def nearest_codes(name, x):
    """Of a type that saturates."""
    values = magnitudes(name)
    size = np.maximum(x, 0) if name == "f8e8m0" else abs(x)
    ties = (values[:-1] + values[1:]) / 2
    below, above = np.searchsorted(ties, size, "left"), np.searchsorted(ties, size, "right")
    if name == "f8e8m0":  # the even significand is 2
        return above
    return np.where(below % 2 == 0, below, above) | np.signbit(x) << sum(FLOATS[name][:2])


@pytest.fixture(params=DEVICES)
def run(tslc, request):
    flags = tslc.device(request.param)

    def call(source, outputs, **inputs):
        words = [f"{name}={tslc.save(f'{name}.npy', array)}" for name, array in inputs.items()]
        results = [f"{name}={name}.npy" for name in outputs]
        files = [*tslc.each("--in", " ".join(words)), *tslc.each("--out", " ".join(results))]
        tslc("run", tslc.write(source), *flags, *files)
        return [tslc.load(f"{name}.npy") for name in outputs]

    return call


@pytest.mark.parametrize("real", ["f32", "f64"])
@pytest.mark.parametrize("name", ["f8e4m3", "f8e5m2", "f4e2m1", "f8e8m0"])
def test_a_cast_goes_to_the_nearest_even_value_and_saturates(run, name, real):
    x = near_each_tie(name, np.float32 if real == "f32" else np.float64)
    source = f"""op f(X: {real}[N]) -> (B: u8[N], C: f32[N], S: {name}[N]) {{
      B[i] = bits({name}(X[i]))
      C[i] = {name}(X[i])
      S[i] = X[i]
    }}"""
    codes, cast, stored = run(source, "BCS", X=x)
    np.testing.assert_array_equal(codes, nearest_codes(name, x))
    want = magnitudes(name)[nearest_codes(name, x if name == "f8e8m0" else abs(x))]
    want = want if name == "f8e8m0" else np.copysign(want, x)
    assert cast.tobytes() == stored.tobytes() == want.astype("f4").tobytes()


def test_what_a_nan_is_cast_to(run):
    source = """op f(X: f32[N]) -> (A: f32[N], B: f32[N], C: u32[N]) {
      A[i] = f4e2m1(X[i]);  B[i] = f8e8m0(X[i]);  C[i] = u32(X[i])
    }"""
    small, power, whole = run(source, "ABC", X=np.array([np.nan, -np.nan], "f4"))
    assert list(small) == [0, 0] and np.isnan(power).all() and list(whole) == [0, 0]


@pytest.mark.parametrize("name", [*FLOATS, "f8e8m0"])
def test_every_code_has_its_value_and_keeps_its_bits(run, name):
    width = 8 if name == "f8e8m0" else 1 + sum(FLOATS[name][:2])
    source = f"""op f(C: i32[N]) -> (V: f32[N], B: u16[N]) {{
      t[i]: {name} = from_bits({name}, C[i])
      V[i] = t[i]
      B[i] = bits(t[i])
    }}"""
    values, codes = run(source, "VB", C=np.arange(2**width, dtype="i4") - 2**width)
    want = magnitudes(name)
    np.testing.assert_array_equal(values[: len(want)], want)
    if name != "f8e8m0":
        np.testing.assert_array_equal(values[2 ** (width - 1) :][: len(want)], -want)
    assert np.isfinite(values).sum() == len(want) * (1 if name == "f8e8m0" else 2)
    np.testing.assert_array_equal(codes, np.arange(2**width))


@pytest.mark.parametrize(
    ("name", "dtype"), [("f16", "f2"), ("f32", "f4"), ("f64", "f8"), ("i16", "i2"), ("i32", "i4")]
)
def test_bits_go_there_and_back(run, name, dtype):
    x = np.frombuffer(np.random.default_rng(0).bytes(4096), dtype)
    source = f"""op f(X: {name}[N], B: i64[N]) -> (A: i64[N], Y: {name}[N]) {{
      fn same(x) = bits(x)
      A[i] = same(X[i])
      Y[i] = from_bits({name}, B[i])
    }}"""
    want = x.view(f"u{x.itemsize}").astype("i8")
    codes, back = run(source, "AY", X=x, B=want)
    np.testing.assert_array_equal(codes, want)
    assert back.tobytes() == x.tobytes()


def test_a_nan_keeps_its_bits_behind_a_fallback_and_a_reduction(run):
    codes = np.random.default_rng(0).integers(0xFC01, 0xFFFF, (2, 2048), "u2")
    source = """op f(X: f16[M, N], Z: f32[M, N]) -> (A: u16[M, N], B: i32[M, N]) {
      A[i,j] = bits(X[i, j - 1] else 1)
      B[i,j] = bits(X[i,j]) + i32(max[k] Z[i,k])
    }"""
    shifted, added = run(source, "AB", X=codes.view("f2"), Z=np.zeros(codes.shape, "f4"))
    np.testing.assert_array_equal(shifted, np.pad(codes[:, :-1], ((0, 0), (1, 0)), constant_values=0x3C00))
    np.testing.assert_array_equal(added, codes)


def test_bits_are_those_of_the_type_that_is_written(run):
    source = """op f(X: f16[N]) -> (A: u32[N], B: u32[N], C: u32[N]) {
      fn same(x) = bits(x)
      twice[i] = 2 * X[i]
      A[i] = same(X[i]);  B[i] = same(f32(X[i]));  C[i] = bits(twice[i])
    }"""
    assert [int(bits[0]) for bits in run(source, "ABC", X=np.ones(1, "f2"))] == [
        0x3C00,
        0x3F800000,
        0x40000000,
    ]


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_casts_saturate(run, name):
    low, high = INTEGERS[name]
    n = np.array([-(2**40), -(2**31), low - 1, low, 0, 1, high - 1, high, high + 1, 2**31, 2**40], "i8")
    source = f"""op f(I: i64[N], X: f32[N], U: {name}[N]) -> (A: {name}[N], B: {name}[N], C: i64[N], D: f32[N]) {{
      A[i] = I[i];  B[i] = {name}(X[i]);  C[i] = U[i] + 1;  D[i] = U[i]
    }}"""
    want = n.clip(low, high)
    stored, cut, added, real = run(source, "ABCD", I=n, X=n.astype("f4"), U=want)
    np.testing.assert_array_equal(stored, want)
    np.testing.assert_array_equal(cut, n.astype("f4").astype("i8").clip(low, high))
    np.testing.assert_array_equal(added, want + 1)
    np.testing.assert_array_equal(real, want.astype("f4"))
