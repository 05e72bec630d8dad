"""Factors and shifts that leave a sum take no value out of range that the written order keeps in it."""

import numpy as np
import pytest

import tessel

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

# X holds numbers near 1e25, or else near 1e-25, and s is the reciprocal of that.
SCALED = {
    "norm": "m[i] = max[j] abs(X[i,j])  Y[i] = sqrt(sum[j] (X[i,j] / m[i]) ** 2)",
    "mean": "m[i] = max[j] abs(X[i,j])  u[i,j] = X[i,j] / m[i]  Y[i] = mean[j] u[i,j] * u[i,j]",
    "both_sides": "Y[i] = sum[j] (X[i,j] * s) * (X[0,j] * s)",
    "one_side": "Y[i] = s * sum[j] X[i,j] * s * X[0,j]",
    "in_turn": "Y[i] = sum[j] X[i,j] * s * s / s",
    "masked": "m[i] = max[j] X[i,j]  Y[i] = sum[j] where(j != i, X[i,j] / m[i], 0) * X[i,j] / m[i]",
    "product": "z[i,k] = sum[j] X[i,j] * s * X[k,j]  Y[i] = s * max[k] z[i,k]",
}


@pytest.mark.parametrize("size", [1e25, 1e-25])
@pytest.mark.parametrize("name", SCALED)
def test_a_scale_keeps_its_products_in_range(name, size, device):
    source = f"op f(X: f32[M, N], s: f32) -> (Y: f32[M]) {{ {SCALED[name]} }}"
    x = torch.linspace(1, 2, 120).view(3, 40) * size
    right = tessel.compile(source, device="ref").f(x, 1 / size)
    np.testing.assert_allclose(tessel.compile(source).f(x.to(device), 1 / size).cpu(), right, rtol=1e-5)


@pytest.mark.parametrize("late", ["B[j]", "B[i]"])
def test_what_is_added_after_a_shift_is_not_lost_in_it(late, device):
    source = f"""op f(X: f32[N, N], B: f32[N]) -> (Y: f32[N]) {{
      m[i] = max[j] X[i,j]
      Y[i] = sum[j] exp(X[i,j] - m[i] + {late}) }}"""
    b = torch.linspace(-1, 1, 8)
    got = tessel.compile(source).f(torch.full((8, 8), -1e9, device=device), b.to(device))
    np.testing.assert_allclose(
        got.cpu(), b.exp().sum().expand(8) if late == "B[j]" else 8 * b.exp(), rtol=1e-5
    )


def test_a_cast_keeps_the_binades_that_a_shift_bought(device):
    f = tessel.compile("""op f(X: f32[M, N], V: f8e4m3[E, N]) -> (Y: f32[M, E]) {
      m[i]   = max[j] X[i,j]
      Y[i,e] = sum[j] f8e4m3(exp2(X[i,j] - m[i] + 8)) * V[e,j] }""").f
    x, v = torch.full((16, 64), -14.0), torch.ones(16, 64)
    x[:, 0] = v[:, 0] = 0
    assert f(x.to(device), v.to(device, torch.float8_e4m3fn)).unique().tolist() == [63 / 64]
