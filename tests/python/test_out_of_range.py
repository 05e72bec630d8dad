"""A read that is out of range and has no `else` gives no plausible number, unless nothing selects it."""

import re
import subprocess
import sys

import pytest

import tessel

torch = pytest.importorskip("torch")

N, V, D, BAD = 40, 9, 16, 21
DECLARATIONS = {
    "Id": "i64[N]",
    "Other": "i32[N]",
    "Start": "i32[S + 1]",
    "Map": "i32[V]",
    "Flag": "bool[V]",
    "X": "f32[V]",
    "A": "f32[N]",
    "Table": "f32[V, D]",
    "Half": "bf16[V, D]",
    "Q": "bf16[N, D]",
    "W": "bf16[D, D]",
    "Experts": "bf16[V, D, D]",
    "Bytes": "i8[V, D]",
    "shift": "i32",
}


def data():
    torch.manual_seed(0)
    return {
        "Id": torch.randint(V, (N,)),
        "Other": (torch.arange(N) % V).int(),
        "Start": torch.tensor([0, 7, 7, 30, N], dtype=torch.int32),
        "Map": torch.randperm(V).int(),
        "Flag": torch.arange(V) % 2 == 0,
        "X": torch.randn(V),
        "A": torch.randn(N),
        "Table": torch.randn(V, D),
        "Half": torch.randn(V, D).bfloat16(),
        "Q": torch.randn(N, D).bfloat16(),
        "W": torch.randn(D, D).bfloat16(),
        "Experts": torch.randn(V, D, D).bfloat16(),
        "Bytes": torch.randint(-9, 9, (V, D), dtype=torch.int8),
        "shift": 0,
    }


def source_of(outputs, body):
    names = [name for name in DECLARATIONS if re.search(rf"\b{name}\b", body)]
    inputs = ", ".join(f"{name}: {DECLARATIONS[name]}" for name in names)
    return f"op f({inputs}) -> ({outputs}) {{ {body} }}", names


def arguments(names, device, bad=None, **others):
    values = data() | others
    if bad is not None:
        values["Id"][BAD] = bad
    return [values[name].to(device) if name != "shift" else values[name] for name in names]


def assert_spoiled(got, right, rows):
    """NaN in just these rows of the first axis, and right elsewhere."""
    got, expected = got.cpu().float(), right.float().clone()
    expected[rows] = torch.nan
    torch.testing.assert_close(got, expected, equal_nan=True, rtol=3e-2, atol=0.1)


ONE, LATER, ALL, NONE = [BAD], slice(BAD, None), slice(None), []
SEGMENT = "z if Start[i] <= z < Start[i + 1]"
# The outputs, the body, and the rows that rest on Id[BAD].
FLOATS = {
    "gather": ("Y: f32[N, D]", "Y[n,d] = Table[Id[n], d]", ONE),
    "nested": ("Y: f32[N]", "Y[n] = X[Map[Id[n]]]", ONE),
    "integer": ("Y: f32[N]", "Y[n] = Map[Id[n]] * A[n]", ONE),
    "bool": ("Y: f32[N]", "Y[n] = where(Flag[Id[n]], A[n], 0)", ONE),
    "compared": ("Y: f32[N]", "Y[n] = where(X[Id[n]] > 0, 1.0, 2.0)", ONE),
    "cast": ("Y: f32[N]", "Y[n] = i32(X[Id[n]]) + 0.5", ONE),
    "argmax": ("Y: f32[N]", "Y[n] = 0.5 * (argmax[d] Table[Id[n], d])", ONE),
    "power": ("Y: f32[D]", "Y[d] = sum[n] Table[Id[n], d] ** (0 * A[n])", ALL),
    "intermediate": ("Y: f32[N]", "t[v] = sum[d] Table[v,d]  Y[n] = t[Id[n]]", ONE),
    "not_linear": ("Y: f32[N]", "Y[n] = X[where(Id[n] < 0, Id[n], Id[n] * Id[n] // 8)]", ONE),
    "product": ("Y: f32[N, D]", "x[n,d] = Half[Id[n], d]  Y[n,e] = sum[d] x[n,d] * W[e,d]", ONE),
    "weights": ("Y: f32[N, D]", "Y[n,e] = sum[d] Q[n,d] * Experts[Id[n], e, d]", ONE),
    "summed_rows": ("Y: f32[D, D]", "Y[d,e] = sum[n] Q[n,d] * Half[Id[n], e]", ALL),
    "segments": ("Y: f32[S]", f"Y[i < S] = sum[{SEGMENT}] A[z] * X[Id[z]]", [2]),
    "segment_count": ("Y: f32[S]", f"Y[i < S] = sum[{SEGMENT} and X[Id[z]] > 0] A[z]", [2]),
    "segment_attention": (
        "Y: f32[S, D]",
        f"""s[i < S, z] = sum[d] Q[i,d] * Half[Id[z], d] / 4  l[i < S] = logsumexp[{SEGMENT}] s[i,z]
        Y[i < S, d] = sum[{SEGMENT}] exp(s[i,z] - l[i]) * Half[Id[z], d]""",
        [2],
    ),
    "causal_values": (
        "Y: f32[N, D]",
        "Y[i,d] = sum[j if j <= i] exp(A[i] * A[j] / 9) * Half[Id[j], d]",
        LATER,
    ),
    "many_ways": (
        "Y: f32[N]",
        "Y[n] = " + " + ".join(f"where(A[n] > -{k + 9}, X[Id[n]], {k})" for k in range(70)),
        ONE,
    ),
    "layers": (
        "Y: f32[N]",
        "t[i < N] = sum[j if j <= i] Flag[Id[j]]  u[i < N] = max[j if j <= i] t[j]  Y[i] = mean[j if j <= i] u[j]",
        LATER,
    ),
    "prefix": ("Y: f32[N]", "Y[i] = sum[j if j <= i] X[Id[j]]", LATER),
    "scatter": ("Y: f32[V, D]", "Y[v,d] = sum[n if Other[n] == v] Table[Id[n], d]", [BAD % V]),
    "scatter_of_integers": ("Y: f32[V]", "Y[v] = sum[n if Other[n] == v] Map[Id[n]]", [BAD % V]),
    "scatter_by_a_gather": ("Y: f32[V]", "Y[v] = sum[n if Map[Id[n]] == v] A[n]", ALL),
    "recurrence": ("Y: f32[N]", "Y[t] = 0.5 * (Y[t - 1] else 0) + X[Id[t]]", LATER),
    "backward_recurrence": ("Y: f32[N]", "Y[t] = (Y[t + 1] else 0) / 2 + Flag[Id[t]]", slice(BAD + 1)),
    "chase": ("Y: f32[N]", "p[t] = Map[Id[t]] + (p[t - 1] else 0)  Y[t] = p[t]", LATER),
    "network": (
        "Y: f32[N, D]",
        "Y[t,e] = tanh(sum[d] W[e,d] * Half[Id[t], d] / 8 + sum[d < D] W[e,d] * (Y[t - 1,d] else 0) / 16)",
        LATER,
    ),
    "under_where": ("Y: f32[N]", f"Y[n] = where(n != {BAD}, X[Id[n]], 1)", NONE),
    "under_and": ("Y: f32[N]", "Y[n] = 0 <= Id[n] < V and n != 21 and Flag[Id[n]]", NONE),
    "under_or": ("Y: f32[N]", f"Y[n] = n == {BAD} or Flag[Id[n]]", NONE),
    "under_else": ("Y: f32[N]", "Y[n] = A[n] else X[Id[n]]", NONE),
    "under_a_condition": ("Y: f32[D]", f"Y[d] = sum[n if n != {BAD}] Table[Id[n], d]", NONE),
    "point_not_selected": ("Y: f32[N]", f"t[n] = Map[Id[n]]  Y[n] = where(n == {BAD}, 0, t[n])", NONE),
    "row_not_selected": (
        "Y: f32[N, D]",
        f"""x[j,e] = sum[d] Half[Id[j], d] * W[e,d] / 8
        Y[i,e] = sum[j if j <= i % {BAD}] exp(A[i] * A[j] / 9) * x[j,e]""",
        NONE,
    ),
    "steps_not_selected": ("Y: f32[N]", f"h[t] = (h[t - 1] else 0) + Map[Id[t]]  Y[t] = h[t % {BAD}]", NONE),
    "scatter_drops": ("Y: f32[V]", f"Y[v] = sum[n if Id[n] == v] A[n] * (n != {BAD}) + X[v]", NONE),
}


@pytest.mark.parametrize("case", FLOATS)
def test_what_rests_on_it_is_nan(device, case):
    outputs, body, rows = FLOATS[case]
    source, names = source_of(outputs, body)
    f = tessel.compile(source).f
    right = f.options(device="ref")(*arguments(names, "cpu"))
    assert_spoiled(f(*arguments(names, device)), right, NONE)
    for bad in (V, -1, 2**32 + 1):
        assert_spoiled(f(*arguments(names, device, bad)), right, rows)


@pytest.mark.parametrize("case", ["gather", "weights", "segment_attention", "causal_values"])
def test_on_the_older_target(case):
    outputs, body, rows = FLOATS[case]
    source, names = source_of(outputs, body)
    f = tessel.compile(source, device="sim", arch="sm_80").f
    assert_spoiled(f(*arguments(names, "cpu", V)), f(*arguments(names, "cpu")), rows)


def test_label_past_the_vocabulary(device):
    logits = torch.randn(4, 5, device=device, requires_grad=True)
    labels = torch.tensor([5, 255, 4, -100], dtype=torch.int32, device=device)
    loss = tessel.compile('import "nn.tsl"').cross_entropy(logits, labels)
    assert loss.isnan().tolist() == [True, True, False, False]
    loss.sum().backward()
    assert logits.grad[:2].isnan().all()
    torch.testing.assert_close(
        logits.grad[2], (logits[2].softmax(0) - torch.eye(5, device=device)[4]).detach()
    )
    assert not logits.grad[3].any()


def test_an_output_that_others_read(device):
    source, names = source_of(
        "L: f32[N], Y: f32[N, D]",
        "L[n] = logsumexp[d] Table[Id[n], d]  Y[n,d] = where(n < 9, exp(Table[Id[n], d] - L[n]), A[n])",
    )
    f = tessel.compile(source).f
    got, right = f(*arguments(names, device, V)), f.options(device="ref")(*arguments(names, "cpu"))
    assert_spoiled(got[0], right[0], ONE)
    assert_spoiled(got[1], right[1], NONE)


@pytest.mark.parametrize("options", [{"S": 16}, {}])
def test_pages_past_a_sequence_may_be_anything(example, device, options):
    q, (k, v) = torch.randn(3, 8, 64).bfloat16(), torch.randn(2, 6, 16, 2, 64).bfloat16()
    table, lengths = torch.tensor([[3, 1, 0], [2, 4, 0], [5, 0, 0]]).int(), torch.tensor([32, 17, 0]).int()
    paged = example("attention_variants", typical={"S": 16} if not options else {}).paged
    right = paged.options(device="ref")(q, k, v, table, lengths)
    table[:, 2] = table[2] = -1
    assert_spoiled(paged(*(x.to(device) for x in (q, k, v, table, lengths)), **options), right, NONE)
    table[1, 1] = 6
    assert_spoiled(paged(*(x.to(device) for x in (q, k, v, table, lengths)), **options), right, [1])


def test_ranges_from_offsets_are_tested_at_their_ends(device):
    source, names = source_of(
        "Y: f32[S]", "Y[i < S] = sum[k < N if k < Start[i + 1] - Start[i]] A[Start[i] + k]"
    )
    f = tessel.compile(source).f
    right = f.options(device="ref")(*arguments(names, "cpu"))
    for starts, rows in [([0, 7, 7, 30, N + 1], [3]), ([-1, 7, 7, 30, N], [0])]:
        assert_spoiled(f(*arguments(names, device, Start=torch.tensor(starts).int())), right, rows)
    assert not f(*arguments(names, device, Start=torch.full((5,), -7).int())).any()


def test_shift_by_a_scalar(device):
    source, names = source_of("Y: f32[N]", "Y[n] = A[n + shift]")
    got = tessel.compile(source).f(*arguments(names, device, shift=3))
    assert_spoiled(got, data()["A"].roll(-3), slice(N - 3, None))


@pytest.mark.parametrize(
    ("body", "most"),
    [
        ("Y[n] = A[n] + X[n // 4]", 4 * V),
        ("Y[n] = where(n > 2, X[n - 3], A[n])", V + 3),
        ("Y[n] = sum[j < N if j < n] A[n] * X[j]", V + 1),
        ("t[n < N] = X[n // 2]  Y[n] = A[n] + t[n // 2]", 4 * V),
    ],
)
def test_sizes_alone_fail_the_call(device, body, most):
    source, names = source_of("Y: f32[N]", body)
    f = tessel.compile(source).f
    assert f(*arguments(names, device, A=torch.ones(most))).isfinite().all()
    with pytest.raises(tessel.ArgumentError, match="a read of 'X' is out of range"):
        f(*arguments(names, device, A=torch.ones(most + 1)))


# The outputs, the body, and the tensor that is named.
INTEGERS = {
    "gather": ("Y: i32[N]", "Y[n] = Map[Id[n]]", "Map"),
    "bools": ("Y: bool[N]", "Y[n] = Flag[Id[n]]", "Flag"),
    "compared": ("Y: bool[N, D]", "Y[n,d] = Table[Id[n], d] > 0", "Table"),
    "cast": ("Y: i8[N]", "Y[n] = i8(X[Id[n]])", "X"),
    "argmax": ("Y: i64", "Y = argmax[n] X[Id[n]]", "X"),
    "second_of_two": ("Y: i32[N]", "Y[n] = Map[Other[n]] + Flag[Id[n]]", "Flag"),
    "scatter": ("Y: i32[V]", "Y[v] = sum[n if Map[Id[n]] == v] 1", "Map"),
    "product": ("Y: i32[N, V]", "Y[n,v] = sum[d] Bytes[Id[n], d] * Bytes[v,d]", "Bytes"),
    "recurrence": ("Y: i64[N]", "Y[t] = Map[Id[t] - ((Y[t - 1] else 0) < 0)]", "Map"),
}


@pytest.mark.parametrize("case", INTEGERS)
def test_integers_fail_the_launch(device, case):
    outputs, body, name = INTEGERS[case]
    source, names = source_of(outputs, body)
    f = tessel.compile(source).f
    assert torch.equal(f(*arguments(names, device)).cpu(), f.options(device="ref")(*arguments(names, "cpu")))
    for bad in (V, -1):
        with pytest.raises(tessel.DeviceError, match=f"a read of '{name}' is out of range"):
            f.options(device="sim")(*arguments(names, "cpu", bad))


@pytest.mark.parametrize(
    ("outputs", "body"),
    [
        ("Y: i32[N]", f"t[n] = Map[Id[n]]  Y[n] = where(n == {BAD}, 0, t[n])"),
        ("Y: i32[N]", "Y[n] = Map[Id[n]] else 7"),
        ("Y: i32[N]", "Y[n] = where(Id[n] < V, Map[Id[n]], 0)"),
        ("Y: i64", f"Y = sum[n if n < {BAD}] Map[Id[n]]"),
        ("Y: i32[N]", "Y[n] = Map[Id[n] % V] + Map[clamp(Id[n], 0, V - 1)] + Map[argmax[v] (X[v] * A[n])]"),
    ],
)
def test_integers_that_do_not_rest_on_it(device, outputs, body):
    source, names = source_of(outputs, body)
    got = tessel.compile(source).f(*arguments(names, device, V))
    assert got.shape == (() if outputs == "Y: i64" else (N,))
    assert int(got.min()) >= 0


def test_lanes_past_the_end_of_a_tile_are_not_tested(device):
    source, names = source_of("Y: i32[N]", "Y[n] = Map[Id[n] - 1]")
    values = data()
    got = tessel.compile(source).f(*arguments(names, device, Id=values["Id"] + 1))
    assert torch.equal(got.cpu(), values["Map"][values["Id"]])


@pytest.mark.usefixtures("gpu")
@pytest.mark.parametrize("wait", ["torch.cuda.synchronize()", "y.cpu()"])
def test_the_next_wait_fails_on_a_gpu(wait):
    script = f"""import torch, tessel
f = tessel.compile("op f(Map: i32[V], Id: i64[N]) -> (Y: i32[N]) {{ Y[n] = Map[Id[n]] }}")
y = f(torch.ones(3, dtype=torch.int32, device="cuda"), torch.tensor([0, 3], device="cuda"))
{wait}
print("no error")"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode
    assert "no error" not in done.stdout
    assert "a read of 'Map' is out of range" in done.stdout + done.stderr


# The outputs, the body, and the input whose gradient must show it.
GRADIENTS = {
    "gather": (*FLOATS["gather"][:2], "Table"),
    "nested": (*FLOATS["nested"][:2], "X"),
    "bool": (*FLOATS["bool"][:2], "A"),
    "intermediate": (*FLOATS["intermediate"][:2], "Table"),
    "product": (*FLOATS["product"][:2], "Half"),
    "segments": (*FLOATS["segments"][:2], "X"),
    "scatter": (*FLOATS["scatter"][:2], "Table"),
    "recurrence": (*FLOATS["recurrence"][:2], "X"),
    "diagonal": ("Y: f32[N]", "t[v,u] = X[v] * X[u]  Y[n] = t[Id[n], Id[n]]", "X"),
    "kinked": ("Y: f32[N]", "Y[n] = relu(-abs(X[Id[n]]) + A[n] * (n != 21))", "X"),
    "window": ("Y: f32[N]", "Y[n] = sum[r < 2] X[Id[n] // 2 * 2 - Id[n] // 8 + r] * A[n]", "X"),
}


def gradient_of(outputs, body, name, device, bad=None):
    source, names = source_of(outputs, body)
    inputs = arguments(names, device, bad)
    wanted = inputs[names.index(name)].requires_grad_()
    tessel.compile(source).f(*inputs).sum().backward()
    return wanted.grad


@pytest.mark.parametrize("case", GRADIENTS)
def test_a_gradient_drops_no_term_in_silence(device, case):
    assert gradient_of(*GRADIENTS[case], device).isfinite().all()
    for bad in (V + 3, -2):
        assert gradient_of(*GRADIENTS[case], device, bad).isnan().any()


@pytest.mark.parametrize(
    ("outputs", "body", "name"),
    [
        (*FLOATS["under_where"][:2], "X"),
        (*FLOATS["under_a_condition"][:2], "Table"),
        ("Y: f32[N]", "t[n] = A[n] * Map[Id[n]]  Y[n] = t[Other[n]]", "A"),
        ("Y: f32[N]", "t[n] = sum[d] Table[Id[n], d] * X[Id[n]]  Y[n] = t[Other[n]]", "X"),
    ],
)
def test_a_gradient_ignores_what_is_not_selected(device, outputs, body, name):
    right = gradient_of(outputs, body, name, device)
    torch.testing.assert_close(gradient_of(outputs, body, name, device, V), right)
