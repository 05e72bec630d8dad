"""What reaches an integer cast, a rounding or a comparison is computed as it is written."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")

# Each row holds its largest value, and fractions of it that lie on the steps.
TOPS = np.arange(1, 256, dtype="f4")[:, None]
X = TOPS * (np.arange(-127, 128, dtype="f4") / np.float32(127))
WHOLE = TOPS * np.arange(1, 65, dtype="f4")


@pytest.fixture
def run(fresh, device, tmp_path):
    def call(source, x, schedule=None, dtype=torch.float32, **options):
        if schedule:
            options["schedule"] = tmp_path / "schedule"
            options["schedule"].write_text(f"tessel-schedule 1\n{schedule}\n")
        return fresh(source, **options).f(torch.from_numpy(x).to(device, dtype)).cpu().numpy()

    return call


def top(x):
    return abs(x).max(1, keepdims=True)


def test_the_largest_value_scales_to_255(fresh):
    f = fresh("op f(X: f32[N]) -> (Y: u8[N]) { Y[i] = u8(X[i] / (max[j] X[j]) * 255) }").f
    assert {int(f(np.array([0, largest], "f4"))[1]) for largest in range(1, 256)} == {255}


@pytest.mark.parametrize(("name", "dtype"), [("f32", torch.float32), ("bf16", torch.bfloat16)])
@pytest.mark.parametrize(
    ("value", "reference"),
    [
        ("u8(abs(X[i,j]) / m[i] * 255)", lambda x: np.trunc(abs(x) / top(x) * 255)),
        ("i8(X[i,j] * (127 / m[i]))", lambda x: np.trunc(x * (127 / top(x)))),
        ("i8(X[i,j] * 127 / m[i])", lambda x: np.trunc(x * 127 / top(x))),
        ("i8(round(X[i,j] / (m[i] / 63.5)))", lambda x: np.round(x / (top(x) / np.float32(63.5)))),
        (
            "i8(clamp(floor(X[i,j] / m[i] * 63.5 + 0.5), -127, 127))",
            lambda x: np.floor(x / top(x) * 63.5 + 0.5),
        ),
        ("i8(ceil(X[i,j] * m[i] ** -1 * 127))", lambda x: np.ceil(x * (1 / top(x)) * 127)),
        ("i8(X[i,j] * rsqrt(m[i] * m[i]) * 127)", lambda x: np.trunc(x * (1 / np.sqrt(top(x) ** 2)) * 127)),
        ("i8(sign(X[i,j] / m[i] - 1))", lambda x: np.sign(x / top(x) - 1)),
        ("i8(X[i,j] / m[i] * 127 // 1)", lambda x: x / top(x) * 127 // 1),
        ("X[i,j] / m[i] * 127 % 1 == 0", lambda x: x / top(x) * 127 % 1 == 0),
        ("X[i,j] / m[i] >= 1", lambda x: x / top(x) >= 1),
    ],
)
def test_quantisation_by_a_rows_scale(run, name, dtype, value, reference):
    x = torch.from_numpy(X).to(dtype).float().numpy()
    source = f"op f(X: {name}[M, N]) -> (Y: i16[M, N]) {{ m[i] = max[j] abs(X[i,j]); Y[i,j] = {value} }}"
    np.testing.assert_array_equal(run(source, x, dtype=dtype), reference(x))


@pytest.mark.parametrize("schedule", ["inline scale unit", "store scale", "store unit"])
def test_through_stored_values(run, schedule):
    source = """op f(X: f32[M, N]) -> (Y: i8[M, N]) {
      scale[i]  = (max[j] abs(X[i,j])) / 127
      unit[i,j] = X[i,j] / scale[i]
      Y[i,j]    = i8(unit[i,j]) }"""
    np.testing.assert_array_equal(run(source, X, schedule), np.trunc(X / (top(X) / 127)))


@pytest.mark.parametrize("schedule", ["inline r", "store r"])
@pytest.mark.parametrize(
    ("value", "right"),
    [
        ("mean[j < 41] X[i,j]", 21 * TOPS),
        ("sum[j] X[i,j] / X[i,0]", 2080),
        ("sum[j] X[i,j] * 0 + sqrt(X[i,40] * X[i,40])", 41 * TOPS),
        ("max[j] (X[i,j] / X[i,0])", 64),
        ("(sum[j if j < 1] X[i,j]) * 0 + log2(exp2(X[i,6] / X[i,0]))", 7),
    ],
)
def test_whole_results_stay_whole(run, schedule, value, right):
    source = f"op f(X: f32[M, N]) -> (Y: f32[M, 2]) {{ r[i] = {value}; Y[i,k] = where(k == 0, floor(r[i]), ceil(r[i])) }}"
    np.testing.assert_array_equal(run(source, WHOLE, schedule), np.broadcast_to(right, (255, 2)))


def test_terms_of_a_running_sum(run):
    source = "op f(X: f32[M, N]) -> (Y: i32[M, N]) { q[i,j] = X[i,j] / X[i,0]; Y[i,j] = i32(sum[k if k <= j] q[i,k]) }"
    np.testing.assert_array_equal(run(source, WHOLE), (WHOLE / TOPS).cumsum(1))


def test_quantised_operand_of_two_products(run):
    source = """op f(X: f32[M, N]) -> (Y: f32[M, 32]) {
      q[i,j] = X[i,j] / X[i,0]
      Y[i,n] = (sum[j] floor(q[i,j]) * ((j + n) % 2)) + 1e-30 * sum[j] ceil(q[i,j]) * X[i,j] / X[i,0] * (j == n) }"""
    right = (WHOLE / TOPS) @ ((np.arange(64)[:, None] + np.arange(32)) % 2)
    np.testing.assert_array_equal(run(source, WHOLE, "inline q", typical={"M": 4096, "N": 4096}), right)


def test_quantised_operand_is_stored_as_bytes(fresh):
    f = fresh("""op f(X: bf16[M, K], W: i8[N, K]) -> (Y: bf16[M, N]) {
      s[i]   = (max[k] abs(X[i,k])) / 127
      q[i,k] = i8(round(X[i,k] / s[i]))
      Y[i,j] = s[i] * sum[k] q[i,k] * W[j,k] }""").f
    x = torch.empty(16384, 4096, dtype=torch.bfloat16, device="meta")
    assert "`q` is stored as i8" in f.explain(x, torch.empty(4096, 4096, dtype=torch.int8, device="meta"))
