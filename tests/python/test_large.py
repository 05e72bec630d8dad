"""Tensors of more than 2^31 elements, whose offsets overflow 32 bits. They need a GPU with 16 GB free."""

import pytest

torch = pytest.importorskip("torch")

OVER = 2**31 + 1027
SOURCE = """
op halve(X: i8[N]) -> (Y: i8[N]) { Y[i] = X[i] // 2 + i % 3 }
op turn(X: i8[M, N]) -> (Y: i8[N, M]) { Y[j,i] = X[i,j] }
op whole(X: i8[N]) -> (Total: i64, Place: i64) { Total = sum[i] X[i]; Place = argmax[i] X[i] }
op rows(X: i8[M, N]) -> (Y: i64[M]) { Y[i] = sum[j] X[i,j] }
op columns(X: i8[M, N]) -> (Y: i64[N]) { Y[j] = sum[i] X[i,j] }
op product(A: bf16[M, K], B: bf16[N, K]) -> (C: bf16[M, N]) { C[i,j] = sum[k] A[i,k] * B[j,k] }
"""


@pytest.fixture(params=[{}, {"arch": "sm_80"}], ids=["native", "sm_80"])
def ops(request, gpu, fresh):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 16e9:
        pytest.skip("the GPU has less than 16 GB free")
    return fresh(SOURCE, **request.param)


def integers(*shape, bound=100):
    return torch.randint(-bound, bound + 1, shape, dtype=torch.int8, device="cuda")


def slices(length, step):
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def test_map(ops):
    x = integers(OVER)
    y = ops.halve(x)
    for part in slices(OVER, 2**27):
        assert torch.equal(y[part], x[part] // 2 + torch.arange(part.start, part.stop, device="cuda") % 3)


def test_transpose(ops):
    x = integers(65552, 32784)
    assert torch.equal(ops.turn(x), x.T)


def test_reduction_to_one_value(ops):
    x = integers(OVER)
    x[-2] = 127
    total, place = ops.whole(x)
    assert total == sum(x[part].sum() for part in slices(OVER, 2**27))
    assert place == OVER - 2


def test_reduction_along_each_axis(ops):
    x = integers(65552, 32784)
    assert torch.equal(ops.rows(x), torch.cat([part.sum(1) for part in x.split(4096)]))
    assert torch.equal(ops.columns(x), sum(part.sum(0) for part in x.split(4096)))


# Sums of small integers are exact in f32, so the results must be equal.
@pytest.mark.parametrize(
    ("m", "n", "k"), [(524_500, 136, 4104), (46_500, 46_408, 72)], ids=["input", "output"]
)
def test_contraction(ops, m, n, k):
    a, b = integers(m, k, bound=2).bfloat16(), integers(n, k, bound=2).bfloat16()
    c = ops.product(a, b)
    for part in slices(m, 8192):
        assert torch.equal(c[part], (a[part].float() @ b.float().T).bfloat16())
