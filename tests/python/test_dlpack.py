"""Arrays of other libraries."""

import numpy as np
import pytest

import tessel

X = np.arange(6000, dtype=np.float32).reshape(1000, 6) % 17


class Foreign:
    """An array of which nothing is known but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_any_array_that_speaks_dlpack(example):
    out = np.empty(3, np.float32)
    example("norms").column_sum(Foreign(X[:, ::-2]), out=Foreign(out))
    np.testing.assert_array_equal(out, X[:, ::-2].sum(0))
    with pytest.raises(tessel.ArgumentError, match="cannot make arrays of the kind Foreign; pass `out=`"):
        example("norms").column_sum(Foreign(X))


def test_cupy(example):
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    with cupy.cuda.Stream(non_blocking=True):
        total = example("norms").column_sum(cupy.asarray(X)[:, 1:] * 2)
        assert isinstance(total, cupy.ndarray)
        np.testing.assert_array_equal(total.get(), 2 * X[:, 1:].sum(0))


def test_jax(example, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax", reason="JAX is not installed")
    transpose, x = example("movement").transpose, jax.numpy.asarray(X, jax.numpy.bfloat16)
    first, second = transpose(x), transpose(x * 2)
    assert isinstance(first, jax.Array)
    assert first.dtype == x.dtype
    np.testing.assert_array_equal(np.asarray(first + second, np.float32), 3 * X.T)
    with pytest.raises(tessel.ArgumentError, match="JAX tracer"):
        jax.jit(lambda x: transpose(x))(x)
    with pytest.raises(tessel.ArgumentError, match="immutable"):
        transpose(x, out=first)


class Legacy(Foreign):
    """It knows only DLPack before version 1."""

    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream=None: array.__dlpack__()


def test_read_only_arrays_are_inputs_but_not_outputs(example):
    column_sum, frozen, out = example("norms").column_sum, X.copy(), np.zeros(6, np.float32)
    frozen.flags.writeable = False
    column_sum(Foreign(frozen), out=Legacy(out))
    np.testing.assert_array_equal(out, X.sum(0))
    with pytest.raises(tessel.ArgumentError, match="read-only"):
        column_sum(Foreign(X), out=Foreign(frozen[0]))
    np.testing.assert_array_equal(frozen, X)


def test_reversed_cupy_views(example):
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    out = cupy.empty((6, 1000), "f4")
    example("movement").transpose(cupy.asarray(X)[::-1, ::-1], out=out[::-1])
    np.testing.assert_array_equal(out.get(), X[::-1].T)
