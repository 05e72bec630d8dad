"""A costly cliff is a Python warning."""

import warnings

import numpy as np
import pytest

import tessel

SOURCE = """op f(X: f32[T, N], W: f32[N, N]) -> (G: f32[T, N], H: f32[T, N]) {
  G[t,i] = tanh(X[t,i] + sum[k] W[i,k] * (G[t - 1,k] else 0))
  H[t,i] = tanh(G[t,i] + sum[k] W[k,i] * (H[t - 1,k] else 0))
}"""
X, W = np.zeros((2, 8), np.float32), np.zeros((8, 8), np.float32)


def test_each_line_warns_once_and_blames_the_caller(fresh):
    op = fresh(SOURCE, device="sim", typical={"T": 100000, "N": 2048}).f
    with pytest.warns(tessel.PerformanceWarning, match="one launch for each") as caught:
        op(X, W)
        op(X, W)
    assert [str(each.message).split(":")[1] for each in caught] == ["3", "4"]
    assert {each.filename for each in caught} == {__file__}


def test_a_filter_may_make_it_an_error_or_silence_it(fresh):
    op = fresh(SOURCE, device="sim", typical={"T": 100000, "N": 2048}).f
    with warnings.catch_warnings():
        warnings.simplefilter("error", tessel.PerformanceWarning)
        with pytest.raises(tessel.PerformanceWarning):
            op(X, W)
        warnings.simplefilter("ignore", tessel.PerformanceWarning)
        assert not op(X, W)[1].any()
