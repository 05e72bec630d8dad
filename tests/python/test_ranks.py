"""Ranks against PyTorch: medians, top-p as on paper, gradients, and the ops of nn.tsl that select."""

import json

import pytest

torch = pytest.importorskip("torch")

LONG = {"B": 256, "V": 2048}


@pytest.fixture
def nn(example):
    return example("nn")


def with_ties(*shape, device, dtype=torch.float32):
    return (torch.randn(*shape, device=device) * 4).round().div(4).to(dtype)


def test_a_rank_for_each_row_is_searched_for(fresh, device):
    source = """op f<T = f32>(X: T[B, V], Rank: i32[B]) -> (Value: T[B], Id: i64[B]) {
      Value[b] = max(Rank[b])[v] X[b,v]
      Id[b] = argmax(Rank[b])[v] X[b,v]
    }"""
    x = with_ties(4, 300, device=device, dtype=torch.bfloat16)
    x[:, [7, 90, 20]] = torch.tensor([torch.nan, torch.nan, -torch.inf]).to(x)
    rank = torch.tensor([1, 150, 299, 300], device=device, dtype=torch.int32)
    value, where = fresh(source, typical=LONG).f(x, rank)
    want = x.sort(descending=True, stable=True)
    at = rank[:3, None].long()
    torch.testing.assert_close(value[:3], want.values.gather(1, at)[:, 0], rtol=0, atol=0, equal_nan=True)
    assert where.tolist() == [*want.indices.gather(1, at)[:, 0].tolist(), -1]


@pytest.mark.parametrize("reducer", ["min", "max"])
def test_the_median_of_zeros_is_not_negative(fresh, device, reducer):
    source = f"op f(X: bf16[B, V]) -> (Y: bf16[B]) {{ Y[b] = {reducer}(V // 2)[v] X[b,v] }}"
    median = fresh(source, typical=LONG).f(torch.zeros(2, 16, device=device, dtype=torch.bfloat16))
    assert median.view(torch.int16).tolist() == [0, 0]


def test_top_p_as_on_paper_with_ties_broken_by_index(fresh, device):
    source = """op f(Z: f32[B, V], p: f32) -> (Keep: bool[B, V]) {
      q[b,v] = exp(Z[b,v] - logsumexp[u] Z[b,u])
      Keep[b,v] = (sum[u if q[b,u] > q[b,v] or q[b,u] == q[b,v] and u < v] q[b,u]) < p
    }"""
    f, z = fresh(source, typical=LONG).f, with_ties(2, 500, device=device)
    ordered, order = z.double().softmax(-1).sort(descending=True, stable=True)
    for p in (0.0, 0.6, 1.5):
        want = torch.empty_like(z, dtype=torch.bool).scatter(1, order, ordered.cumsum(-1) - ordered < p)
        assert torch.equal(f(z, p), want)


def test_a_sum_over_greater_terms_is_a_sort_and_a_scan(fresh, device):
    source = """op f(X: f32[B, V], W: f32[B, V]) -> (Y: f32[B, V]) {
      Y[b,v] = sum[u if X[b,u] >= X[b,v]] W[b,u]
    }"""
    x, w = with_ties(2, 150, device=device), with_ties(2, 150, device=device)
    f = fresh(source, typical={"B": 32, "V": 2048}).f
    torch.testing.assert_close(f(x, w), ((x[:, None] >= x[..., None]) * w[:, None]).sum(-1))


@pytest.mark.parametrize("deterministic", [False, True])
def test_the_slope_goes_to_the_chosen_terms(example, device, deterministic):
    x = with_ties(3, 70, device=device).requires_grad_()
    value, where = example("nn", deterministic=deterministic).top_k(x, K=5)
    want = x.sort(descending=True, stable=True)
    assert torch.equal(value, want.values[:, :5]) and torch.equal(where, want.indices[:, :5])
    seed = torch.randn_like(value)
    assert torch.equal(*(torch.autograd.grad(y, x, seed)[0] for y in (value, want.values[:, :5])))


def test_named_distances_get_a_slope_only_where_they_are_chosen(fresh, device):
    ops = fresh("""op near(X: f32[M, D], Y: f32[N, D]) -> (Near: f32[M, 3]) {
      squared[i,j]: f32 = sum[d] (X[i,d] - Y[j,d]) ** 2
      distance[i,j] = sqrt(squared[i,j])
      Near[i,r] = min(r)[j] distance[i,j]
    }
    op slopes = grad near(X, Y) -> (Near)""")
    x, y = (torch.randn(rows, 4, device=device, requires_grad=True) for rows in (5, 20))
    seed = torch.randn(5, 3, device=device)
    want = (x[:, None] - y).norm(dim=-1).topk(3, largest=False).values
    torch.testing.assert_close(*(torch.autograd.grad(near, (x, y), seed) for near in (ops.near(x, y), want)))
    large = ops.slopes.options(typical={"M": 4096, "N": 65536, "D": 64})
    assert json.loads(large.explain(format="json"))["workspace_bytes"] < 32 << 20


def test_so_do_scores_that_are_read_at_computed_rows(fresh, device):
    ops = fresh("""op best(X: f32[2 * M, D], Y: f32[N, D]) -> (Best: f32[M, 3]) {
      score[i,j] = sum[d] X[i,d] * Y[j,d]
      Best[i,r] = max(r)[j] score[2 * i + 1, j]
    }
    op slopes = grad best(X, Y) -> (Best)""")
    x, y = (torch.randn(rows, 4, device=device, requires_grad=True) for rows in (6, 20))
    seed, want = torch.randn(3, 3, device=device), (x[1::2] @ y.T).topk(3).values
    torch.testing.assert_close(*(torch.autograd.grad(best, (x, y), seed) for best in (ops.best(x, y), want)))
    large = ops.slopes.options(typical={"M": 4096, "N": 65536, "D": 64})
    assert json.loads(large.explain(format="json"))["workspace_bytes"] < 32 << 20


@pytest.mark.parametrize("renormalise", [True, False])
def test_routing(nn, device, renormalise):
    logits = torch.randn(9, 16, device=device, requires_grad=True)
    weight, expert = nn.route(logits, K=3, Renormalise=renormalise)
    top = logits.topk(3)
    want = top.values.softmax(-1) if renormalise else logits.softmax(-1).gather(1, top.indices)
    assert torch.equal(expert, top.indices.int())
    torch.testing.assert_close(weight, want)
    seed = torch.randn_like(want)
    torch.testing.assert_close(*(torch.autograd.grad(y, logits, seed)[0] for y in (weight, want)))


def test_nearest_neighbours(nn, device):
    base = torch.randn(200, 32, device=device).bfloat16()
    distance, where = nn.nearest(base[:6], base, K=4)
    want = ((base[:6, None].float() - base.float()) ** 2).sum(-1).topk(4, largest=False)
    assert torch.equal(where, want.indices.int())
    torch.testing.assert_close(distance, want.values)


def test_a_read_at_a_rank_past_the_terms_is_nan(fresh, device):
    f = fresh("op f(X: f32[N], W: f32[N]) -> (Y: f32[4]) { Y[r] = W[argmin(r)[i] X[i]] }").f
    x = torch.tensor([3.0, 1, 4], device=device)
    assert f(x, 10 * x).nan_to_num(-1).tolist() == [10, 30, 40, -1]


def test_a_stray_term_spoils_every_rank(fresh, device):
    f = fresh("op f(X: f32[N], Id: i32[B, V]) -> (Y: f32[B, 2]) { Y[b,r] = max(r)[v] X[Id[b,v]] }").f
    y = f(torch.arange(5.0, device=device), torch.tensor([[0, 4, 2], [3, 5, 1]], device=device).int())
    assert y[0].tolist() == [4, 2] and y[1].isnan().all()


def filtered(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    if top_k:
        logits = logits.masked_fill(logits < logits.topk(top_k).values[-1], -torch.inf)
    q = (logits / temperature).softmax(-1)
    above = ((q > q[:, None]) * q).sum(-1)
    q = q * (above < top_p) * (q >= min_p * q.max())
    return q / q.sum()


def test_the_sampler_draws_from_what_its_filters_leave(example, device):
    sample, rows = example("nn", typical={"V": 16}).sample, 1000
    logits = torch.tensor([1, -9, 2.5, 0.5, 2, 1, -torch.inf, 0, 1.5], device=device)
    batch, seed = logits.expand(rows, -1).contiguous(), torch.tensor(7, device=device)
    for options in ({}, {"top_k": 4, "temperature": 2.0}, {"top_p": 0.7}, {"min_p": 0.2, "top_k": 8}):
        want = filtered(logits, **options)
        share = sample(batch, seed, **options).bincount(minlength=len(logits)) / rows
        assert ((share - want).abs() <= 4 * (want / rows).sqrt()).all(), options
    for options in ({"temperature": 0.0}, {"top_p": 0.0}, {"top_k": 1}):
        assert sample(batch, seed, **options).unique().tolist() == [2]


def test_the_sampler_draws_alike_by_every_method(example, device):
    logits, seed = with_ties(3, 200, device=device, dtype=torch.bfloat16), torch.tensor(3, device=device)
    options = {"temperature": 0.8, "top_k": 60, "top_p": 0.8}
    long, short = (example("nn", typical=sizes).sample for sizes in (LONG, {"V": 16}))
    assert torch.equal(long(logits, seed, **options), short(logits, seed, **options))


def test_a_programs_own_op_hides_that_of_nn(fresh, device):
    source = 'import "nn.tsl"\nop top_k(X: f32[N]) -> (Y: f32[N]) { Y[i] = -X[i] }\nexport f = top_k()'
    assert fresh(source).f(torch.ones(2, device=device)).tolist() == [-1, -1]
