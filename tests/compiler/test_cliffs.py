"""The floor counts what a program needs, explain names cliffs, and compiling warns of the costly ones."""

import html
import json

import pytest

SOURCE = """op experts(X: bf16[M, K], W: bf16[20000, K, K], Id: i32[M]) -> (Y: bf16[M, K]) {
  Y[m,n] = sum[k] X[m,k] * W[Id[m],n,k]
}
op steps(X: f32[T, N], W: f32[N, N]) -> (H: f32[T, N]) {
  H[t,i] = tanh(X[t,i] + sum[k] W[i,k] * (H[t - 1,k] else 0))
}
op outer(Q: bf16[64, T, 128], K: bf16[64, T, 128], V: bf16[64, T, 128], A: f32[64, T]) -> (O: bf16[64, T, 128]) {
  S[b < 64, t < T, i < 128, j < 128] = A[b,t] * (S[b,t - 1,i,j] else 0) + K[b,t,i] * V[b,t,j]
  O[b,t,j] = sum[i] Q[b,t,i] * S[b,t,i,j]
}
op largest(Id: i32[N], X: f32[N]) -> (Y: f32[V]) {
  Y[v] = max[n if Id[n] == v * v] X[n]
}
op upsample(X: bf16[32, 64, 64, 128], F: bf16[4, 4, 128, 128]) -> (Y: bf16[32, 130, 130, 128]) {
  Y[n,y,x,k] = sum[i, j, r, s, c if 2 * i + r == y and 2 * j + s == x] X[n,i,j,c] * F[r,s,k,c]
}
op stack(X: bf16[M, 64], A: bf16[64, 64], B: bf16[16, 64, 64]) -> (Y: bf16[M, 64]) {
  h[m,n] = relu(sum[k] X[m,k] * A[n,k])
  Y[m,n] = sum[r, k] (h[m + r,k] else 0) * B[r,n,k]
}
op masked(X: bf16[N, 512], Y: bf16[N, 512], Len: i32[N]) -> (Z: f32[N]) {
  Z[i] = max[j if j < Len[i]] sum[k] X[i,k] * Y[j,k]
}
"""
N, D = 4096, 64
PRODUCT = 2 * N * N * D


def explain(tslc, source, *flags):
    return json.loads(tslc("explain", tslc.write(source), "--arch", "sm_90a", "--json", *flags).stdout)


def cliffs(plan):
    return [kernel["cliff"] for kernel in plan["kernels"] if kernel["cliff"]]


def floor_of(tslc, body, *flags, inputs="", type="bf16"):
    source = f"op f(A: {type}[{N}, {D}], B: {type}[{N}, {D}]{inputs}) -> (Y: f32[{N}]) {{\n{body}\n}}"
    plan = explain(tslc, source, *flags)
    assert plan["floor_us"] <= plan["predicted_us"]
    return plan


SCORES = "s[i,j] = sum[d] A[i,d] * B[j,d]\n"


@pytest.mark.parametrize(
    ("reader", "share"),
    [
        ("Y[i] = max[j] s[i,j]", 1),
        ("Y[i] = max[j if j <= i] s[i,j]", 1 / 2),
        ("Y[i] = max[j if j <= i and j < i + 1] where(i >= j, s[i,j], -inf)", 1 / 2),
        ("Y[i] = max[j if j // 64 <= i // 64] s[i,j]", 1 / 2),
        ("Y[i] = max[j if abs(i - j) < 8] s[i,j]", 15 / N),
        ("Y[i] = max[j if 0 <= i - j < width] s[i,j]", 32 / N),
        ("Y[i] = max[j if (i + j) % 4 == 0] s[i,j]", 1 / 4),
        ("Y[i] = sum[j] f32(j <= i) * tanh(s[i,j])", 1 / 2),
        (f"near[i < {N}, j < {N}] = j <= i\nY[i] = sum[j] exp(s[i,j] + where(near[i,j], 0.0, -inf))", 1 / 2),
        ("Y[i] = max[j if Id[j] == i] s[i,j]", 1 / N),
        (f"Y[i < {N}] = max[j if Ptr[i] <= j < Ptr[i + 1]] s[i,j]", 1 / N),
        ("Y[i] = max[j if j < Id[i]] s[i,j]", 0),
        ("Y[i] = max[j if s[i,j] < 1] s[i,j]", 1),
        ("Y[i] = s[i,i]", 1 / N),
        (f"Y[i] = max[j < {N // 4}] (s[i,j] * s[i,j + {N // 2}])", 1 / 2),
        (f"Y[i] = max[j < {N // 2}] (s[i,2 * j] * s[i,2 * j + 1])", 1),
        ("Y[i] = sum[j] where(s[i,j] > 0, s[i,j], 0.0)", 1),
    ],
)
def test_only_the_points_that_reach_an_output_are_work(tslc, reader, share):
    inputs = f", Id: i32[{N}], Ptr: i32[{N + 1}], width: i32 = 32"
    plan = floor_of(tslc, SCORES + reader, inputs=inputs)
    assert 0.85 * share * PRODUCT <= plan["needed_flops"] <= 1.05 * share * PRODUCT


def test_the_floor_does_not_depend_on_the_plan(tslc):
    body = SCORES + "Y[i] = logsumexp[j if j <= i] s[i,j]"
    switches = ([], ["fusion"], ["wgmma", "mma"], ["mask-skipping"], ["reduction-fusion"])
    plans = [floor_of(tslc, body, *(f"--disable={name}" for name in names)) for names in switches]
    assert len({plan["predicted_us"] for plan in plans}) > 1
    assert len({plan["floor_us"] for plan in plans}) == 1


def test_contractions_count_at_the_peak_for_their_types(tslc):
    def floor_us(type, *flags):
        source = (
            f"op f(A: {type}[N, N], B: {type}[N, N]) -> (Y: f32[N, N]) {{ Y[i,j] = sum[k] A[i,k] * B[j,k] }}"
        )
        return explain(tslc, source, "--typical", "N=8192", *flags)["floor_us"]

    half = floor_us("bf16")
    assert floor_us("f8e4m3") == floor_us("i8") == pytest.approx(half / 2, rel=1e-4)
    assert floor_us("f32", "--precision", "tf32") == pytest.approx(2 * half, rel=1e-4)
    assert floor_us("f64") > floor_us("f32") > 8 * half


@pytest.mark.parametrize(
    ("value", "elements"),
    [
        ("X[i] + X[i + 1]", 1000),
        ("X[2 * i] + X[2 * i + 1]", 2000),
        ("X[i // 10]", 100),
        ("sum[r < 3] X[2 * i + r]", 2001),
        ("sum[j if j <= i] X[j] * f32(i - j)", 1000),
        ("X[Id[i]]", 2000),
    ],
)
def test_only_the_elements_that_are_read_are_bytes(tslc, value, elements):
    plan = explain(tslc, f"op f(X: f32[20000], Id: i32[1000]) -> (Y: f32[1000]) {{ Y[i < 1000] = {value} }}")
    assert 0.6 * elements <= plan["needed_bytes"] / 4 - 1000 <= elements


def test_a_stored_part_beside_a_copied_output_has_its_floor(tslc):
    source = """op f(X: f32[M,K], W: f32[N,K]) -> (P: f32[M,N], Y: f32[M]) {
      p[i,j] = sum[k] X[i,k] * W[j,k]
      P[i,j] = p[i,j]
      Y[i] = sum[j] exp(sum[k] X[i,k] * W[j,k]) + max[j] p[i,j]
    }"""
    schedule = tslc.write("tessel-schedule 1\nstore Y.2\n", "pinned")
    plan = json.loads(tslc("explain", tslc.write(source), "--schedule", schedule, "--json").stdout)
    assert "Y.2" in plan["schedule"]
    # The product is written twice, and needed once.
    assert sum(kernel["features"]["dots"] > 0 for kernel in plan["kernels"]) == 1
    assert 0 < plan["floor_us"] < plan["predicted_us"]


def test_a_tiny_kernel_is_no_cliff(tslc):
    plan = explain(tslc, "op f(X: f32[8]) -> (Y: f32[8]) { Y[i] = 2 * X[i] }")
    assert not cliffs(plan)


@pytest.mark.parametrize(
    ("op", "sizes", "line", "words"),
    [
        ("experts", "M=8000000 K=512", 2, "uses no tensor cores: a factor is gathered"),
        ("steps", "T=1000 N=1024", 5, "one launch for each of the 1000 steps of t"),
        ("steps", "T=10000 N=8", 5, "takes the 10000 steps of t one after another"),
        ("outer", "T=4096", 8, "uses no tensor cores: the recurrence is taken step by step"),
        ("largest", "N=100000 V=5000", 12, "only 1 in 5000 of Y's points counts"),
        ("upsample", "", 15, "multiplies zeros"),
        ("masked", "N=16384", 22, "depends on a mask"),
    ],
)
def test_a_cliff_has_its_line_and_its_reason_in_every_format(tslc, op, sizes, line, words):
    flags = ["--op", op, *tslc.each("--typical", sizes)]
    [cliff] = cliffs(explain(tslc, SOURCE, *flags))
    assert (cliff["file"], cliff["line"]) == ("op.tsl", line)
    assert words in cliff["reason"]
    for form in ([], ["--html"]):
        text = tslc("explain", "op.tsl", "--arch", "sm_90a", *flags, *form).stdout
        assert any(f"op.tsl:{line}: " in each and words in each for each in text.splitlines())


def test_a_plan_that_stores_a_huge_value_is_a_cliff(tslc):
    schedule = tslc.write("tessel-schedule 1\nstore s\n", "plan")
    plan = floor_of(
        tslc, SCORES.replace("s[i,j]", "s[i,j]: f64") + "Y[i] = max[j] s[i,j]", "--schedule", schedule
    )
    assert "stores all 134 MB of s" in cliffs(plan)[0]["reason"]


def test_a_plan_that_computes_a_value_again_is_a_cliff(tslc):
    schedule = tslc.write("tessel-schedule 1\ninline h h.1\ncomplete\n", "plan")
    source = SOURCE.replace("X: bf16[M, 64], A: bf16[64, 64]", "X: bf16[M, 2048], A: bf16[64, 2048]")
    [cliff] = cliffs(explain(tslc, source, "--op", "stack", "--typical", "M=65536", "--schedule", schedule))
    assert cliff["line"] == 18
    assert "computes h.1 again" in cliff["reason"]


def whole_boxes(tslc, body, *flags):
    inputs = "A: bf16[N, 64], X: f32[N], Id: i32[N], Ptr: i32[N + 1], Seed: i64[]" + ", Keep: bool[N, N]" * (
        "Keep" in body
    )
    plan = explain(tslc, f"op f({inputs}) -> (Y: f32[N]) {{\n{body}\n}}", *flags)
    return [box for kernel in plan["kernels"] for box in kernel["whole_boxes"]]


@pytest.mark.parametrize("size", [100, 100000])
@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        ("Y[i] = sum[j if X[i] * X[j] > 1] X[j]", 2, "1.0 < X["),
        ("Y[i] = max[j if j <= i and (Id[i] & Id[j]) == 0] X[j]", 2, "Id[j]"),
        ("Y[i] = max[j if i * j % 17 == 1] X[j]", 2, "% 17"),
        ("near[i,j] = Id[i] * Id[j] < 4\nY[i] = sum[j] near[i,j] * X[j]", 3, "< 4"),
        ("near[i,j]: bool = Id[i] * Id[j] < 4\nY[i] = max[j if near[i,j]] X[j]", 3, "< 4"),
        (SCORES.replace("B", "A") + "Y[i] = max[j if s[i,j] > 9] X[j]", 3, "s[i, j]"),
    ],
)
def test_a_condition_that_bounds_no_loop_is_named_in_every_format(tslc, size, body, line, words):
    [box] = whole_boxes(tslc, body, f"--typical=N={size}")
    assert (box["file"], box["line"], box["points"]) == ("op.tsl", line, size**2)
    assert words in box["condition"]
    assert not box["unless_ordered"]
    for form in ([], ["--html"]):
        text = html.unescape(
            tslc("explain", "op.tsl", "--arch", "sm_90a", f"--typical=N={size}", *form).stdout
        )
        assert f"op.tsl:{line}: `{box['condition']}` bounds no loop, so it costs the whole box: " in text


def test_a_loop_that_only_ordered_keys_bound_is_named_so(tslc):
    body = "Y[i] = sum[j if Id[j] == Id[i]] tanh(sum[d] A[i,d] * A[j,d])"
    [box] = whole_boxes(tslc, body, "--typical=N=1000000")
    assert box["unless_ordered"]
    text = tslc("explain", "op.tsl", "--arch", "sm_90a", "--typical=N=1000000").stdout
    assert (
        f"needs order   op.tsl:2: `{box['condition']}` bounds its loop only where the keys are in order"
        in text
    )


@pytest.mark.parametrize(
    "condition",
    [
        "j <= i",
        "j != i",
        "j < Id[i]",
        "X[j] > 0",
        "Keep[i,j]",
        "Keep[i // 64, j // 64]",
        "random(Seed, i, j) < 0.1",
        "i - 9 < j <= i and X[i] * X[j] > 1",
        "(j < 4 or abs(j - i) < 9) and X[i] * X[j] > 1",
        "Ptr[j + 0] <= i < Ptr[j + 1]",
        "Ptr[i] <= j < Ptr[i + 1] and X[i] * X[j] > 1",
    ],
)
def test_a_loop_that_is_bounded_or_no_larger_than_its_data_is_not_named(tslc, condition):
    assert not whole_boxes(tslc, f"Y[i < N] = sum[j if {condition}] tanh(X[j] - X[i])", "--typical=N=20000")


def warnings_of(tslc, source, *flags):
    done = tslc("compile", tslc.write(source), "--arch", "sm_90a", "-o", "op.tslm", *flags)
    return [line for line in done.stderr.splitlines() if " warning: " in line]


def test_only_costly_and_certain_cliffs_warn(tslc):
    assert not warnings_of(tslc, SOURCE, "--op", "steps", "--typical", "T=100", "-D", "N=2048")
    assert not warnings_of(tslc, SOURCE, "--op", "masked", "--typical", "N=262144")
    [warning] = warnings_of(tslc, SOURCE, "--op", "steps", "--typical", "T=100,100000,200000", "-D", "N=2048")
    assert warning.startswith("op.tsl:5:3: warning: in steps, ")
    assert "at T=100000: " in warning


def test_a_warning_says_which_sizes_were_guessed(tslc):
    [warning] = warnings_of(tslc, SOURCE, "--op", "largest", "--typical", "N=1000000000")
    assert "at N=1000000000, with the guessed sizes V=4096: " in warning


def test_a_module_from_the_cache_warns_at_the_line_where_the_code_is_now(tslc):
    tslc.environment["TESSEL_CACHE_DIR"] = str(tslc.folder / "cache")
    flags = ["--op", "steps", "--typical", "T=100000"]
    [first] = warnings_of(tslc, SOURCE, *flags)
    [entry] = (tslc.folder / "cache").iterdir()
    written = entry.stat().st_ino
    assert warnings_of(tslc, "# moved\n\n" + SOURCE, *flags) == [first.replace("op.tsl:5:", "op.tsl:7:")]
    assert [each.stat().st_ino for each in (tslc.folder / "cache").iterdir()] == [written]
