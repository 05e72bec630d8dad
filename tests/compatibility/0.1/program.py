"""Uses the Python package."""

import json

import numpy as np

import tessel

ops = tessel.load("ops.tsl", device="sim")
x, ids = np.array([1, 2, 3, 4], np.float32), np.array([1, 0, 1, 1], np.int32)

total, bins = ops.tally(x, ids, scale=3, V=2)
assert total == 30 and bins.tolist() == [2, 8]

out = np.empty_like(x)
ops["decay"].options(precision="exact", typical={"N": 1000})(np.full_like(x, 2), X=x, out=out)
assert out.tolist() == [1, 4, 11, 26]

assert tessel.einsum("i,i->", x, x) == 30
assert tessel.compile("op f<K = 1>(X: f32[N]) -> (Y: f32) { Y = K * max[i] X[i] }")(x, K=2) == 8
assert json.loads(ops.decay.explain(x, x, format="json"))["workspace_bytes"] == 0
assert ".entry" in ops.decay.ptx(x, x)

try:
    ops.decay(x, x[:3])
except tessel.ArgumentError as error:
    print("refused", isinstance(error, tessel.Error))
