"""The arrays that hold 4-bit types, powers of two and unsigned integers."""

import numpy as np
import pytest

import tessel

torch = pytest.importorskip("torch")

ROUND = "op f<U = f4e2m1>(X: f32[M, N]) -> (Q: U[M, N]) { Q[i,j] = U(X[i,j]) }"
VALUES = [[0, 0.5, 1, 1.5, 2], [3, 4, 6, -0.5, -6]]
BYTES = [[0x10, 0x32, 0x04], [0x65, 0x97, 0x0F]]


@pytest.mark.parametrize("where", ["ref", None])
def test_numpy_gets_bytes_and_the_spare_half_is_left_alone(fresh, where):
    f, x = fresh(ROUND, **({"device": where} if where else {})).f, np.array(VALUES, "f4")
    np.testing.assert_array_equal(f(x), np.array(BYTES, "u1"), strict=True)
    wide = np.full((2, 5), 0xAA, "u1")
    f(x, out=wide[:, 1:4], U="f4e2m1")
    assert wide.tolist() == [[0xAA, 0x10, 0x32, 0xA4, 0xAA], [0xAA, 0x65, 0x97, 0xAF, 0xAA]]


@pytest.mark.parametrize("length", [4, 5])
def test_torch_gets_its_own_type_and_gives_it_back(fresh, device, length):
    ops = fresh(ROUND + "op g<U = u8>(Q: U[M, N], Like: f32[N]) -> (Y: f32[M, N]) { Y[i,j] = Q[i,j] }")
    x = torch.tensor(VALUES, device=device)[:, :length]
    for _ in range(2):  # the second call takes the short way
        q = ops.f(x)
        assert q.dtype == torch.float4_e2m1fn_x2
        assert q.view(torch.uint8).tolist() == [row[: (length + 1) // 2] for row in BYTES]
        assert torch.equal(ops.g(q, x[0]), x)
    assert ops.f(x.to("meta")).shape == q.shape
    assert ops.f(x, U="i4").dtype == torch.uint8


def test_codes_carry_no_gradient_but_their_values_do(fresh, device):
    source = "op f(X: f32[N]) -> (Q: f4e2m1[N], S: f8e8m0[N], Y: f32[N]) { Q[i] = X[i]  S[i] = X[i]  Y[i] = 2 * Q[i] }"
    x = torch.ones(4, device=device, requires_grad=True)
    q, s, y = fresh(source).f(x)
    assert not q.requires_grad and not s.requires_grad
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [2] * 4


def test_a_packed_tensor_is_updated_in_place(fresh, device):
    f = fresh("op f(C: u4[P], X: u8[N]) -> (C) { C[3 * n] = X[n] }").f
    codes = torch.full((4,), 0xAA, dtype=torch.uint8, device=device)
    f(codes, torch.tensor([1, 2, 99], dtype=torch.uint8, device=device))
    assert codes.tolist() == [0xA1, 0x2A, 0xAA, 0xAF]


def test_an_array_that_speaks_only_dlpack(fresh):
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    f = fresh("op f<T = u8, U = u8>(A: T[N], B: U[N]) -> (Y: f32[N]) { Y[i] = A[i] * B[i] }").f
    a = torch.tensor([0x21], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    b, y = torch.tensor([128, 130], dtype=torch.uint8).view(torch.float8_e8m0fnu), torch.zeros(2)
    f(Foreign(a), Foreign(b), out=Foreign(y))
    assert y.tolist() == [1, 8]


def test_powers_of_two_round_as_in_pytorch(fresh, device):
    x = torch.tensor([0.7, 0.75, 1, 1.5, 2.9, 3, 1e30, 0])
    y = fresh("op f(X: f32[N]) -> (Y: f8e8m0[N]) { Y[i] = X[i] }").f(x.to(device))
    assert y.dtype == torch.float8_e8m0fnu
    assert torch.equal(y.view(torch.uint8).cpu(), x.to(y.dtype).view(torch.uint8))


def test_unsigned_integers(fresh, device):
    f = fresh("op f(X: u32[N], n: u32) -> (Y: u16[N]) { Y[i] = (X[i] + n) >> 17 }").f
    x = np.array([2**32 - 1, 0], "u4")
    np.testing.assert_array_equal(f(x, 2**32 - 1), np.array([65535, 32767], "u2"), strict=True)
    assert f(torch.from_numpy(x).to(device), 0).dtype == torch.uint16
    with pytest.raises(tessel.ArgumentError, match="u32"):
        f(x, -1)


@pytest.mark.parametrize("types", [("u2", "i1"), ("u2", "i2"), ("u4", "i4"), ("u4", "u1"), ("u2", "i4")])
def test_einsum_promotes_as_numpy_does(types):
    assert tessel.einsum("i,i->", *(np.ones(2, name) for name in types)).dtype == np.result_type(*types)
