"""What is loaded keeps its meaning, and what describes a call describes that call."""

import copy
import json
import pickle
import shutil

import numpy as np
import pytest

import tessel

MAIN = (
    'import "sub/act.tsl"\nimport "base.tsl"\nop f<T = f32>(X: T[N]) -> (Y: T[N]) { Y[i] = g(X[i]) + h(0) }'
)
X = np.arange(4, dtype=np.float32)


@pytest.fixture
def project(tmp_path):
    """Its main file reaches base.tsl by two spellings."""
    (tmp_path / "project" / "sub").mkdir(parents=True)
    files = {
        "m.tsl": MAIN,
        "base.tsl": "fn h(x) = 2 * x",
        "sub/act.tsl": 'import "../base.tsl"\nfn g(x) = h(x) * x',
    }
    for name, text in files.items():
        (tmp_path / "project" / name).write_text(text)
    return tmp_path / "project"


@pytest.mark.parametrize("change", ["edit", "remove"])
def test_imports_that_change_on_disk(project, change, monkeypatch):
    monkeypatch.chdir(project)
    loaded = [tessel.load("m.tsl").f, tessel.compile(MAIN).f]
    monkeypatch.chdir(project.parent)
    if change == "edit":
        (project / "base.tsl").write_text("fn h(x) = 30 * x")
        assert tessel.load(project / "m.tsl")(X).tolist() == [0, 30, 120, 270]
    else:
        shutil.rmtree(project)
    for f in loaded:
        for same in (f, copy.deepcopy(f), pickle.loads(pickle.dumps(f)), f.options(device="ref")):
            assert same(X).tolist() == same(X.astype("f8")).tolist() == [0, 2, 8, 18]


def test_gradients_and_custom_ops_keep_the_imports(project, device):
    torch = pytest.importorskip("torch")
    old = tessel.load(project / "m.tsl").f
    (project / "base.tsl").write_text("fn h(x) = 30 * x")
    for op, factor in ((old, 2), (tessel.load(project / "m.tsl").f, 30)):
        x = torch.arange(4.0, device=device, requires_grad=True)
        op.custom_op()(x).sum().backward()
        assert torch.equal(x.grad, 2 * factor * x)


def test_a_pickle_needs_none_of_the_files(project, python, tmp_path):
    (tmp_path / "ops").write_bytes(pickle.dumps(tessel.load(project / "m.tsl")))
    shutil.rmtree(project)
    script = "import pickle, sys, numpy; print(pickle.load(open(sys.argv[1], 'rb')).f(numpy.arange(3.0)))"
    assert python("-c", script, tmp_path / "ops") == "[0. 2. 8.]\n"


def test_a_gradient_keeps_the_precision_of_its_export():
    from tessel._gradients import gradient_of

    ops = tessel.compile('import "nn.tsl"\nexport exact = linear(precision = exact)')
    for op, on_tensor_cores in ((ops.exact, False), (ops.linear.options(precision="tf32"), True)):
        gradient, settings = gradient_of(op, (("T", "f32"),), (0,), (0,))
        assert gradient._request.precision == ("tf32" if on_tensor_cores else "exact")
        kernels = json.loads(gradient.explain(format="json", **settings))["kernels"]
        assert any(kernel["tensor_cores"] for kernel in kernels) == on_tensor_cores


SUMS = "op f(X: f32[M, N]) -> (Y: f32[M]) { Y[i] = sum[j] X[i,j] }"


def test_explain_ptx_and_schedules_describe_this_call(fresh):
    f = fresh(SUMS).f
    for rows in (300, 600, 2400, 300):
        x = np.ones((rows, 8), "f4")
        assert f(x).tolist() == [8] * rows
        plan = json.loads(f.explain(x, format="json"))
        assert (plan["typical"]["M"], plan["bytes"]) == (rows, 36 * rows)
        assert f".entry {plan['kernels'][0]['name']}(" in f.ptx(x)
        assert f.schedules(x, count=1) == [plan["schedule"]]
    assert f.compilations == 3


def test_explain_describes_the_nearest_typical_size(fresh):
    f = fresh(SUMS, typical={"M": [1, 4096], "N": 8}).f
    described = [json.loads(f.explain(np.ones((rows, 8), "f4"), format="json")) for rows in (80, 100)]
    assert [plan["typical"]["M"] for plan in described] == [1, 4096]


def test_prepare_leaves_nothing_to_compile_later(fresh):
    f = fresh(SUMS).f
    for rows in (300, 400, 2400):
        f.prepare(np.ones((rows, 8), "f4"))
    assert f.compilations == 2


@pytest.mark.parametrize(
    ("start", "end"), [(b"", b"\r"), (b"", b"\r\n"), (b"\xef\xbb\xbf", b"\n"), (b"# gr\xf6\xdfe\n", b"\n")]
)
def test_schedules_as_editors_save_them(example, tmp_path, start, end):
    softmax, x = example("norms").softmax, np.ones((4, 600), "f4")
    wanted = softmax.schedules(x, count=2)[1]
    (tmp_path / "s").write_bytes(start + wanted.encode().replace(b"\n", end))
    assert softmax.options(schedule=tmp_path / "s").schedules(x, count=1) == [wanted]
    (tmp_path / "s").write_text(wanted, "utf-16")
    with pytest.raises(tessel.CompileError, match="UTF-16"):
        softmax.options(schedule=tmp_path / "s")
