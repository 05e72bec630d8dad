"""Regrouped arithmetic stays in range wherever the written order does."""

import pytest

torch = pytest.importorskip("torch")

TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f64": torch.float64}
# In a thread, across lanes, across warps, and across blocks.
SCHEDULES = {
    "thread": "loop t=8 with warps=1 vector=8",
    "lanes": "loop t=128 with warps=1",
    "warps": "loop t=1024 with warps=8",
    "split": "with split=t parts=5",
}
LENGTH = 1500


@pytest.fixture
def run(fresh, device, tmp_path):
    def call(source, *inputs, kernel=None, **options):
        if kernel:
            options["schedule"] = tmp_path / "schedule"
            options["schedule"].write_text(f"tessel-schedule 1\nkernel 0 {kernel}\n")
        return fresh(source, **options).f(*(x.to(device) for x in inputs)).cpu()

    return call


def factors(name):
    """Rows whose running products are in range, though the products of their parts are not."""
    widest = 990 if name == "f64" else 120
    t = torch.arange(LENGTH)
    heights = [
        torch.where(t % 2 == 0, widest, 0),  # huge and tiny in turn
        -widest + 2 * widest * t.clamp(max=200) // 200,  # a tiny start, then growth
        widest - 2 * widest * t.clamp(max=700) // 700,  # a huge start, then decay
        torch.tensor([widest, 0, -widest, 0])[t % 4],
    ]
    steps = torch.stack(heights).diff(prepend=torch.zeros(4, 1)).double()
    near_one = 1 + (t % 7 - 3) / 64
    rows = [*(steps.exp2() * torch.where(t % 5 == 0, -near_one, near_one)), t.double(), t - 3.0]
    return torch.stack(rows).to(TYPES[name])


def assert_close(got, right, name="f32"):
    tolerance = {"f32": 1e-4, "bf16": 1e-2, "f64": 1e-11}[name]
    torch.testing.assert_close(got.double(), right, rtol=tolerance, atol=0)


def recurrence(gates, terms):
    state, states = torch.zeros(len(gates), dtype=torch.float64), []
    for gate, term in zip(gates.double().T, terms.double().T, strict=True):
        state = gate * state + term
        states.append(state)
    return torch.stack(states, 1)


def test_growing_product_after_a_zero(run):
    assert not run(
        "op f(X: f32[N]) -> (Y: f32[N]) { Y[i] = prod[j if j <= i] X[j] }", torch.arange(120.0)
    ).any()


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_running_product(run, name, schedule):
    x = factors(name)
    source = f"op f(X: {name}[M, N]) -> (Y: {name}[M, N]) {{ Y[i,t] = prod[j if j <= t] X[i,j] }}"
    assert_close(run(source, x, kernel=SCHEDULES[schedule]), x.double().cumprod(1), name)


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("schedule", [*SCHEDULES.values(), "with blocks=2"])
def test_product(run, name, schedule):
    x = factors(name)
    source = f"op f(X: {name}[M, N]) -> (Y: {name}[M]) {{ Y[i] = prod[t] X[i,t] }}"
    assert_close(run(source, x, kernel=schedule), x.double().cumprod(1)[:, -1], name)


def test_product_keeps_whole_numbers_and_special_values(run):
    inf, nan = float("inf"), float("nan")
    x = torch.tensor(
        [[2, 3, -7], [1e-42, 1e30, 1e10], [inf, 1e-30, 1e-30], [inf, 0, 1], [3e38, 3e38, -2], [nan, 1, 1]]
    )
    got = run("op f(X: f32[M, N]) -> (Y: f32[M]) { Y[i] = prod[t] X[i,t] }", x)
    assert got[0] == -42
    torch.testing.assert_close(got, x.double().prod(1).float(), rtol=1e-6, atol=0, equal_nan=True)


def test_products_of_segments(run):
    x = factors("f32")[[0, 4]].flatten()
    source = """op f(X: f32[N], Start: i32[M + 1]) -> (Y: f32[M]) {
      Y[i < M] = prod[t if Start[i] <= t < Start[i + 1]] X[t] }"""
    start = torch.tensor([0, 0, LENGTH, 2 * LENGTH], dtype=torch.int32)
    right = torch.tensor([1, x[:LENGTH].double().cumprod(0)[-1], 0], dtype=torch.float64)
    assert_close(run(source, x, start, typical={"M": 100_000, "N": 10_000_000}), right)


@pytest.mark.parametrize("name", ["f32", "f64"])
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("step", ["- 1", "+ 1"])
def test_recurrence_with_growing_gates(run, name, schedule, step):
    gates = factors(name)
    terms = torch.zeros_like(gates)
    terms[:4, 0] = gates[:4, 0]
    terms[4, -3] = terms[5, [0, -3]] = 1  # the state is 0 until then, or from the gate that is 0
    source = f"""op f(A: {name}[M, N], X: {name}[M, N]) -> (H: {name}[M, N]) {{
      H[i,t] = A[i,t] * (H[i,t {step}] else 0) + X[i,t] }}"""
    turned = (lambda x: x) if step == "- 1" else (lambda x: x.flip(1))
    got = run(source, turned(gates), turned(terms), kernel=SCHEDULES[schedule])
    assert_close(turned(got), recurrence(gates, terms), name)


def test_split_sum_beside_a_split_recurrence(run):
    gates, terms = factors("f32")[4:], torch.zeros(2, LENGTH)
    terms[:, -3] = 1
    source = """op f(A: f32[M, N], X: f32[M, N]) -> (Y: f32[M, N]) {
      h[i,t] = A[i,t] * (h[i,t - 1] else 0) + X[i,t]
      Y[i,t] = h[i,t] + sum[j if j <= t] A[i,j] }"""
    got = run(source, gates, terms, kernel=SCHEDULES["split"])
    assert_close(got, recurrence(gates, terms) + gates.double().cumsum(1))


@pytest.mark.parametrize(
    ("body", "reference"),
    [
        ("h[i,t] = A[i,t] * (h[i,t - 1] else 0) + X[i,t]; Y[i,t] = h[i,t]", recurrence),
        ("Y[i,t] = X[i,t] * prod[j if j <= t] A[i,j]", lambda a, x: x * a.cumprod(1)),
        ("Y[i,t] = X[i,t] * prod[j] A[i,j]", lambda a, x: x * a.cumprod(1)[:, -1:]),
    ],
)
def test_gradients_under_growing_factors(fresh, device, body, reference):
    f = fresh(f"op f(A: f32[M, N], X: f32[M, N]) -> (Y: f32[M, N]) {{ {body} }}").f
    t = torch.arange(300)
    a = torch.stack([torch.where(t % 2 == 0, 2.0**30, 2.0**-30), torch.where(t < 4, 0, 8.0)])
    x, seed = torch.ones(2, 300), torch.ones(2, 300)
    x[1], seed[1, 8:] = 0, 0
    ours = [value.to(device).requires_grad_() for value in (a.clone(), x.clone())]
    wide = [value.double().requires_grad_() for value in (a, x)]
    got = torch.autograd.grad(f(*ours), ours, seed.to(device))
    for mine, right in zip(got, torch.autograd.grad(reference(*wide), wide, seed.double()), strict=True):
        assert_close(mine.cpu(), right)


@pytest.mark.parametrize(
    ("value", "reference"),
    [
        ("X[i,j] / S[i]", lambda x, s: x / s),
        ("X[i,j] / max[k] X[i,k]", lambda x, s: x / x.amax(1, True)),
        ("X[i,j] / X[i,N - 1 - j]", lambda x, s: x / x.flip(1)),
        ("X[i,j] / S[i] * 255", lambda x, s: x / s * 255),
        ("X[i,j] / S[i] / 1e-20", lambda x, s: x / s / 1e-20),
        (
            "sum[k if k == j or k == 0] X[i,k] / S[i]",
            lambda x, s: (x + x[:, :1] * (torch.arange(64) > 0)) / s,
        ),
        (
            "sum[k if k <= j] (k == 0) * X[i,k] / (S[i] * (j >= 0))",
            lambda x, s: (x[:, :1] / s).expand(-1, 64),
        ),
    ],
)
def test_tiny_and_huge_divisors(run, value, reference):
    scale = torch.tensor([1e-40, 3e-39, 2e-38, 1, 1e38, 3e38])
    x = scale[:, None] * torch.linspace(0.05, 0.9, 64)
    got = run(f"op f(X: f32[M, N], S: f32[M]) -> (Y: f32[M, N]) {{ Y[i,j] = {value} }}", x, scale)
    assert_close(got, reference(x.double(), scale.double()[:, None]))


@pytest.mark.parametrize(
    "value", ["X[i,j] * S[i] * S[i]", "S[i] * (S[i] * X[i,j])", "X[i,j] / (1 / S[i]) * S[i]"]
)
def test_small_factors_are_not_joined_out_of_range(run, value):
    scale = torch.tensor([1e25, 1e-25])
    x = torch.tensor([[1e-30], [1e30]]) * torch.arange(64.0)
    got = run(f"op f(X: f32[M, N], S: f32[M]) -> (Y: f32[M, N]) {{ Y[i,j] = {value} }}", x, scale)
    assert_close(got, x.double() * scale.double()[:, None] ** 2)


def test_tiny_angles_keep_their_precision(run):
    x = torch.logspace(-30, 0, 61)
    assert_close(run("op f(X: f32[N]) -> (Y: f32[N]) { Y[i] = sin(X[i]) / X[i] }", x), x.double().sin() / x)


def test_lanes_agree_on_a_sum_of_different_nans(run):
    x = torch.tensor([0x7FC00000, -0x400000, 0x7FC55555], dtype=torch.int32).view(torch.float32).repeat(8, 85)
    source = """op f(X: f32[M, 255]) -> (Y: f32) {
      h[i,t] = X[i,t] * (h[i,t - 1] else 1) + 1
      Y = logsumexp[i] (sum[t] h[i,t]) }"""
    assert run(source, x, typical={"M": 128}).isnan()


@pytest.mark.parametrize("centre", [0, 1])
@pytest.mark.parametrize(
    ("factor", "sign"),
    [
        ("X[i,t] - l[i] - V[i,t]", 1),
        ("V[i,t] - (X[i,t] - l[i])", -1),
        ("X[i,t] - l[i] + V[i,t] - 2 * V[i,t]", 1),
    ],
)
def test_small_term_after_a_difference_of_large_ones(run, centre, factor, sign):
    generator = torch.Generator().manual_seed(0)
    x, v = torch.randn(2, 4, 700, generator=generator)
    x[0] *= 1e8
    x[1] = 1e9
    source = f"""op f(X: f32[M, N], V: f32[M, N]) -> (Y: f32[M]) {{
      l[i] = logsumexp[t] X[i,t]
      Y[i] = sum[t] exp(X[i,t] - l[i]) * ({factor}) }}"""
    logarithms = x.double().log_softmax(1)
    got = run(source, x, v, kernel=f"loop t=128 with centre={centre}")
    assert_close(got, sign * (logarithms.exp() * (logarithms - v)).sum(1))


@pytest.mark.parametrize("rows", [1, 15])
def test_split_softmax_of_huge_scores(run, rows):
    generator = torch.Generator().manual_seed(0)
    q, k = torch.randn(rows, 48, generator=generator) * 1e6, torch.randn(300, 48, generator=generator)
    source = """op f(Q: f32[M, D], K: f32[N, D]) -> (Y: f32[M, N]) {
      s[i,t] = sum[d] Q[i,d] * K[t,d]
      e[i,t] = exp(s[i,t] - max[t] s[i,t])
      Y[i,t] = e[i,t] / sum[t] e[i,t] }"""
    got = run(source, q, k, kernel="with split=t parts=3\ninline s e")
    assert_close(got, (q.double() @ k.double().T).softmax(1))


@pytest.mark.parametrize(("reducer", "running"), [("prod", torch.cumprod), ("sum", torch.cumsum)])
def test_huge_scores_of_a_scan_meet_their_own_maximum(run, reducer, running):
    """One kernel finds the maxima and another the weights, and their scans round differently."""
    gain, x, v = torch.rand(9, 2, 16) * 1e9, torch.rand(2, 16, 9) + 1, torch.randn(2, 16, 9)
    source = f"""op f(G: f32[9, B, T], X: f32[B, T, 9], V: f32[B, T, 9]) -> (Y: f32[B, T, T]) {{
      s[b,t,i] = G[i,b,t] * {reducer}[u if u <= t] X[b,u,i]
      Y[b,t,e] = sum[i] exp(s[b,t,i] - logsumexp[i] s[b,t,i]) * V[b,e,i] }}"""
    scores = gain.permute(1, 2, 0) * running(x.double(), 1)
    assert_close(run(source, gain, x, v, typical={"B": 64, "T": 1000}), scores.softmax(2) @ v.double().mT)


@pytest.mark.parametrize("kernel", ["loop t=64 with centre=1", "loop t=64 with split=t parts=7 centre=1"])
@pytest.mark.parametrize(
    ("centre", "power", "middle", "spread"),
    [("mean", 2, 2.0**70, 2.0**56), ("mean", 4, 2.0**36, 2.0**22), ("max", 2, -(2.0**127), 0.0)],
)
def test_moments_of_values_whose_own_powers_overflow(run, centre, power, middle, spread, kernel):
    x = middle + spread * torch.tensor([3.0, -1, -1, -1]).repeat(3, 64)
    source = f"""op f(X: f32[M, N]) -> (Y: f32[M]) {{
      Y[i] = mean[t] (X[i,t] - {centre}[t] X[i,t]) ** {power} }}"""
    assert_close(run(source, x, kernel=kernel), ((x.double() - middle) ** power).mean(1))
