"""Calling ops, with NumPy alone."""

import json
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tessel

SCALE = """
op scale<T = f32, U = T, Shift = 0>(X: T[M, N], factor: f32 = 2) -> (Y: U[M, N], Total: f32[M]) {
  Y[i,j] = factor * X[i,j] + Shift
  Total[i] = sum[j] X[i,j]
}"""
X = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.fixture(params=[None, "ref"])
def scale(request):
    return tessel.compile(SCALE, device=request.param).scale


def test_scalars_settings_and_inputs_are_keywords(scale):
    np.testing.assert_array_equal(scale(X)[0], 2 * X)
    np.testing.assert_array_equal(scale(X, 3)[0], 3 * X)
    y, total = scale(factor=np.float32(0.5), X=X, Shift=-1.5)
    np.testing.assert_array_equal(y, X / 2 - 1.5)
    np.testing.assert_array_equal(total, X.sum(1))


def test_types_come_from_the_arguments_or_by_name(scale):
    assert scale(X.astype(np.float16))[0].dtype == np.float16
    assert scale(X, U=np.float16)[0].dtype == np.float16
    assert scale(X, U="f64")[0].dtype == np.float64


@pytest.mark.parametrize(
    "view", [X.T, X[::-1, ::2], X[1:, 1:], np.broadcast_to(X[0], (3, 6)), X[:0], X.astype(">f4")]
)
def test_any_strides(scale, view):
    np.testing.assert_array_equal(scale(view)[0], 2 * view)


def test_out_is_written_in_place_and_nothing_else_is(scale):
    room = np.full((4, 12), -1, np.float16)
    out = room[:, ::2]
    y, total = scale(X, out=(out, None))
    assert y is out
    np.testing.assert_array_equal(out, 2 * X)
    np.testing.assert_array_equal(room[:, 1::2], -1)
    np.testing.assert_array_equal(total, X.sum(1))


@pytest.mark.parametrize(
    ("inputs", "keywords", "message"),
    [
        ((), {}, "needs a value for X"),
        ((X, 1, 2), {}, "takes 2 inputs, but got 3"),
        ((X,), {"X": X}, "got X twice"),
        ((X,), {"shift": 1}, "nothing named shift; it takes X, factor, T, U, Shift"),
        (([1.0],), {}, "X must be an array or a tensor, not list"),
        ((X, X), {}, "factor is passed by value"),
        ((X.astype(np.complex64),), {}, "X: Tessel has no type for complex64"),
        ((X[0],), {}, "X"),
        ((X,), {"T": "f16"}, "f16"),
        ((X,), {"Shift": [1]}, "Shift must be a number"),
        ((X,), {"out": np.empty_like(X)}, "needs 2 in `out`, not 1"),
        ((X,), {"out": (np.empty((4, 5), np.float32), None)}, "Y"),
        ((X,), {"out": (np.broadcast_to(X, X.shape), None)}, "must be writeable"),
        ((X,), {"out": (X, None)}, "overlap"),
    ],
)
def test_wrong_calls_are_refused_by_name(scale, inputs, keywords, message):
    with pytest.raises(tessel.ArgumentError, match=message):
        scale(*inputs, **keywords)
    np.testing.assert_array_equal(X.ravel(), np.arange(24))


def test_a_compile_error_carries_the_diagnostic():
    with pytest.raises(tessel.CompileError, match=r"(?s)<source>:2:12: error: .*Y\[i\] = X\[k\].*\^"):
        tessel.compile("op f(X: f32[N]) -> (Y: f32[N]) {\n  Y[i] = X[k]\n}")


def test_unknown_ops_and_options_are_named(example):
    with pytest.raises(AttributeError, match="no op is named sofmax; there is softmax"):
        example("norms").sofmax(X)
    with pytest.raises(tessel.ArgumentError, match="no option is named precison"):
        example("norms", precison="exact")
    with pytest.raises(FileNotFoundError):
        example("absent")


def test_a_size_of_outputs_alone_is_named_or_read_from_out(example):
    scatter, ids = example("movement").scatter_add, np.array([2, 0, 2, 1])
    expected = np.stack([X[1], X[3], X[0] + X[2]])
    np.testing.assert_array_equal(scatter(X, ids, V=3), expected)
    np.testing.assert_array_equal(scatter(X, ids, out=np.empty((3, 6), np.float32)), expected)
    with pytest.raises(tessel.ArgumentError, match="pass `V=` or `out=`"):
        scatter(X, ids)


def test_sizes_are_solved_from_linear_axes():
    ops = tessel.compile("op f(X: f32[2 * D + 1]) -> (Y: f32[D]) { Y[d] = X[2 * d + 1] }")
    for length in (5, 9, 11):
        np.testing.assert_array_equal(ops(X.ravel()[:length]), X.ravel()[1:length:2])


def test_four_bit_inputs_travel_in_bytes():
    ops = tessel.compile("op f(W: i4[M, N]) -> (Y: i32[M, N]) { Y[i,j] = W[i,j] }")
    np.testing.assert_array_equal(
        ops(np.array([[0x21, 0xF8], [0, 7]], np.uint8)), [[1, 2, -8, -1], [0, 0, 7, 0]]
    )


def test_exports_and_imports(tmp_path):
    (tmp_path / "scale.tsl").write_text(SCALE)
    ops = tessel.compile('import "scale.tsl"\nexport lifted = scale(Shift = 10, N = 6)', include=tmp_path)
    assert list(ops) == ["scale", "lifted"]
    np.testing.assert_array_equal(ops["lifted"](X)[0], 2 * X + 10)


def test_ops_survive_pickling(scale):
    assert pickle.loads(pickle.dumps(scale)) is scale


def test_the_first_ranked_schedule_is_the_one_in_use_and_the_others_run(example, tmp_path):
    softmax = example("norms").softmax
    schedules = softmax.schedules(X, count=3)
    assert len(set(schedules)) == 3
    assert schedules[0] == json.loads(softmax.explain(X, format="json"))["schedule"]
    (tmp_path / "last.schedule").write_text(schedules[-1])
    np.testing.assert_allclose(softmax.options(schedule=tmp_path / "last.schedule")(X), softmax(X), rtol=1e-5)


def test_explain_and_ptx(example):
    softmax = example("norms").softmax
    entry = json.loads(softmax.explain(X, format="json"))["kernels"][0]["name"]
    assert f".entry {entry}" in softmax.ptx(X)
    assert ".target sm_80" in softmax.options(arch="sm_80").ptx(T="f16", N=128)
    assert "softmax" in softmax.explain()


def test_growing_sizes_compile_at_most_four_times(fresh):
    op = fresh("op total(X: f32[N, D]) -> (Y: f32[D]) { Y[d] = sum[n] X[n,d] }").total
    for length in range(1, 201):
        np.testing.assert_array_equal(op(np.ones((length, 8), np.float32)), np.full(8, length))
    assert op.compilations <= 4


def test_threads_share_one_compilation(fresh):
    op = fresh(SCALE).scale
    with ThreadPoolExecutor(4) as pool:
        for factor, (y, _) in enumerate(pool.map(lambda factor: op(X, factor), range(8))):
            np.testing.assert_array_equal(y, factor * X)
    assert op.compilations == 1


def test_python_runs_while_another_thread_compiles(example):
    causal = example("attention", cache=False).causal
    thread, turns = threading.Thread(target=causal.ptx, kwargs={"D": 128, "E": 128}), 0
    thread.start()
    while thread.is_alive():
        time.sleep(0.0002)
        turns += 1
    assert turns > 10


def test_a_second_process_finds_the_module_on_disk(python, tmp_path):
    def entries():
        python("examples/python/first_op.py", TESSEL_CACHE_DIR=str(tmp_path))
        return {path: path.stat().st_ino for path in tmp_path.glob("*.tslcache")}

    first = entries()
    assert len(first) == 1
    assert entries() == first


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bij,bjk->bik", [(2, 3, 4), (2, 4, 5)]),
        ("ba , ac", [(3, 4), (4, 5)]),
        ("aB", [(3, 4)]),
        ("ii", [(4, 4)]),
        ("ii->i", [(4, 4)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...j->...", [(2, 3, 4, 5)]),
        ("ij,ij->j", [(1, 4), (3, 4)]),
        (",i", [(), (3,)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum_agrees_with_numpy(subscripts, shapes):
    arrays = [np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32) for shape in shapes]
    np.testing.assert_array_equal(
        tessel.einsum(subscripts, *arrays), np.einsum(subscripts, *arrays), strict=True
    )


def test_einsum_takes_lists_of_axes_mixed_types_and_out():
    np.testing.assert_array_equal(
        tessel.einsum(X, [0, ...], X.astype(np.int8), [0, 1], [1, ...]), X.T @ X, strict=True
    )
    out = np.empty(4, np.float64)
    assert tessel.einsum("ij->i", X, out=out) is out
    np.testing.assert_array_equal(out, X.sum(1))


@pytest.mark.parametrize(
    ("subscripts", "message"),
    [
        ("ij,jk", "names 2 operands, but 1"),
        ("i", "operand 0 has 2 axes"),
        ("i1", "neither a letter"),
        ("ij->ii", "must appear once"),
        ("ij->k", "must appear once"),
        ("ii", "N_i"),
    ],
)
def test_einsum_refuses(subscripts, message):
    with pytest.raises(tessel.ArgumentError, match=message):
        tessel.einsum(subscripts, X)


@pytest.mark.parametrize(
    ("subscripts", "kept", "shapes"),
    [("...ik,...j->ij", "...ik,...j->...ij", [(2, 3, 4, 5), (3, 6)]), ("...j->j", "...j->...j", [(2, 3, 4)])],
)
def test_einsum_sums_an_ellipsis_that_the_output_lacks(subscripts, kept, shapes):
    arrays = [np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32) for shape in shapes]
    np.testing.assert_array_equal(tessel.einsum(subscripts, *arrays), np.einsum(kept, *arrays).sum((0, 1)))


@pytest.mark.parametrize(
    "dtype", ["i4", "u4", "<i8", "f4", "f8", "d", "int64", float, int, np.dtype("i8"), np.int32]
)
def test_einsum_reads_types_as_numpy_does(dtype):
    x = np.full(10, 100, np.int16)
    np.testing.assert_array_equal(
        tessel.einsum("i,i->", x, x, dtype=dtype), np.array(100_000, dtype), strict=True
    )


@pytest.mark.parametrize(("dtype", "said"), [("i8", "int64"), ("u8", "uint64"), ("f16", "float128")])
def test_einsum_refuses_a_type_code_that_could_mislead(dtype, said):
    with pytest.raises(tessel.ArgumentError, match=said):
        tessel.einsum("i->", np.ones(3, np.int16), dtype=dtype)


def test_a_setting_takes_tsls_names_and_full_ones(scale):
    assert [scale(X, U=name)[0].dtype for name in ("f16", "float16", "float64")] == ["f2", "f2", "f8"]
    with pytest.raises(tessel.CompileError, match="f8"):
        scale(X, U="f8")


def test_a_mask_is_not_ignored(scale):
    np.testing.assert_array_equal(scale(np.ma.array(X))[0], 2 * X)
    with pytest.raises(tessel.ArgumentError, match="X: Tessel would ignore its mask"):
        scale(np.ma.masked_less(X, 3))


def test_what_is_written_between_the_elements_of_out_meanwhile_stays(monkeypatch):
    room, launch = np.zeros((4, 12), np.float32), tessel._devices.Device.launch_and_wait

    def launch_beside_another_writer(*arguments):
        launch(*arguments)
        room[:, 6:] = 7

    monkeypatch.setattr(tessel._devices.Device, "launch_and_wait", launch_beside_another_writer)
    tessel.compile(SCALE)(X, out=(room[::-1, :6], None))
    np.testing.assert_array_equal(room, np.hstack([2 * X[::-1], np.full((4, 6), 7)]))
