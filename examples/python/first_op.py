"""A new fused operator, called on NumPy arrays. PyTorch, CuPy and JAX arrays work the same way."""

import numpy as np

import tessel

ops = tessel.compile("""
op density<T = f32>(X: T[M, D], Y: T[N, D], width: f32 = 1) -> (P: T[M]) {
  P[i] = mean[j] exp(-(sum[d] (X[i,d] - Y[j,d]) ** 2) / width)
}""")
x, y = np.random.default_rng(0).standard_normal((2, 40, 3), dtype=np.float32)
p = ops.density(x, y, width=2.0)

np.testing.assert_allclose(p, np.exp(-((x[:, None] - y) ** 2).sum(-1) / 2).mean(1), rtol=1e-4)
print(p[:4])
