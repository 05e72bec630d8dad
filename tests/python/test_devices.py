"""Where a call runs: on which device, in which context, and never on the simulator by accident."""

import functools

import numpy as np
import pytest

import tessel
from tessel._native import LIBRARY_PATH

DRIVER = LIBRARY_PATH.parent / "tests" / "library" / "driver"
ADD = "op f(A: f32[N], B: f32[N]) -> (C: f32[N]) { C[i] = A[i] + B[i] }"
OPENING = f"""
import ctypes, os, numpy as np, tessel
f, x = tessel.compile({ADD!r}), np.ones(3, "f4")
def attempt(call=lambda: f(x, x)):
    try:
        print(call().tolist(), flush=True)
    except tessel.DeviceError as error:
        print(error, flush=True)
"""


@pytest.fixture
def mocked(python):
    """Runs a script with the stand-in for the driver, and returns what it prints."""
    if not (DRIVER / "libcuda.so.1").exists():
        pytest.skip("the stand-in for the driver is not built")
    return lambda script, **settings: python(
        "-c", OPENING + script, LD_LIBRARY_PATH=str(DRIVER), TESSEL_DEVICE="", **settings
    )


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"TEST_CUDA_INIT": "100"}, "[2.0, 2.0, 2.0]"),  # no GPU, so the simulator
        ({"TEST_CUDA_INIT": "34"}, "[2.0, 2.0, 2.0]"),
        ({"TEST_CUDA_INIT": "803"}, "cannot start the NVIDIA driver"),
        ({"TEST_CUDA_RETAIN": "2"}, "cannot open the GPU"),
        ({"TEST_CUDA_RETAIN": "46"}, "TESSEL_DEVICE=sim"),
    ],
)
def test_a_gpu_that_cannot_be_opened_is_reported(mocked, settings, said):
    assert mocked("attempt(); attempt()", **settings).count(said) == 2


@pytest.mark.parametrize("parent", ["f(x, x)", "ctypes.CDLL('libcuda.so.1').cuInit(0)"])
def test_a_forked_child_is_told_why_it_has_no_gpu(mocked, parent):
    script = f"{parent}\nif not os.fork():\n    attempt()\n    os._exit(0)\nos.wait()\nattempt()"
    said = mocked(script)
    assert "a forked process cannot use CUDA" in said
    assert said.endswith("[2.0, 2.0, 2.0]\n")


def test_a_call_is_scheduled_for_the_card_that_runs_it(mocked):
    script = """
import json
for options in ({}, {"arch": "sm_90a"}, {"card": "h100"}):
    print(json.loads(f.f.options(**options).explain(x, x, format="json"))["card"])"""
    assert mocked(script, TEST_CUDA_NAME="NVIDIA H200").split() == ["h200", "h200", "h100"]


def test_a_driver_too_old_for_a_kernel_names_the_version_needed(mocked):
    script = """
g = tessel.compile("op g(A: i8[M, K], B: u8[N, K]) -> (C: i32[M, N]) { C[i,j] = sum[k] A[i,k] * B[j,k] }",
                   typical={"M": 4096, "N": 4096, "K": 4096})
attempt()
attempt(lambda: g(np.ones((64, 128), "i1"), np.ones((64, 128), "u1")))"""
    said = mocked(script, TEST_CUDA_PTX="80")
    assert said.startswith("[2.0, 2.0, 2.0]")
    assert "driver is too old: this kernel is PTX 8.4, which needs version 550 (CUDA 12.4)" in said


def test_a_launch_uses_the_current_context_if_that_is_on_its_gpu(mocked):
    script = """
cuda = ctypes.CDLL("libcuda.so.1")
cuda.test_cuda_context.restype = cuda.test_cuda_last_context.restype = ctypes.c_void_p
names = {cuda.test_cuda_context(k): name for k, name in enumerate(["primary", "green", "elsewhere"])}
for context in [None, *names, None]:
    cuda.cuCtxSetCurrent(ctypes.c_void_p(context))
    assert f(x, x).tolist() == [2, 2, 2]
    current = ctypes.c_void_p()
    cuda.cuCtxGetCurrent(ctypes.byref(current))
    assert current.value == context
    print(names[cuda.test_cuda_last_context()])"""
    assert mocked(script).split() == ["primary", "primary", "green", "primary", "primary"]


def test_cupys_arrays_are_read_with_their_own_strides_and_context(mocked):
    script = """
import sys, types
cuda, device = ctypes.CDLL("libcuda.so.1"), tessel._devices.gpu(0)
cuda.test_cuda_context.restype = cuda.test_cuda_last_context.restype = ctypes.c_void_p
memory = tessel._native.create(tessel._native.library.tsl_device_allocate, device.handle, 24)
values = np.arange(6, dtype="f4")
tessel._native.library.tsl_device_write(device.handle, memory, values.ctypes.data, 24, None)
S = types.SimpleNamespace
class Array(S):
    shape, dtype, itemsize, device = (3,), np.dtype("f4"), 4, S(id=0)
sys.modules["cupy"] = S(ndarray=Array, cuda=S(runtime=S(getDevice=lambda: 0), get_current_stream=lambda: S(ptr=0)))
backwards = Array(data=S(ptr=memory + 8), strides=(-4,))
cuda.cuCtxSetCurrent(ctypes.c_void_p(cuda.test_cuda_context(1)))
f(backwards, backwards, out=Array(data=S(ptr=memory + 12), strides=(4,)))
tessel._native.library.tsl_device_read(device.handle, values.ctypes.data, memory, 24, None)
print(values, cuda.test_cuda_last_context() == cuda.test_cuda_context(1))"""
    assert mocked(script) == "[0. 1. 2. 4. 2. 0.] True\n"


@functools.cache
def green_context():
    """It is never destroyed, since PyTorch's allocator remembers its streams."""
    return pytest.importorskip("torch.cuda.green_contexts").GreenContext.create(16, 0)


@pytest.fixture
def green(gpu):
    import torch

    torch.zeros(1, device="cuda")
    yield green_context()
    torch.cuda.synchronize()


@pytest.mark.parametrize("entry", ["context", "stream"])
def test_work_in_a_green_context_stays_in_order(green, fresh, entry):
    import torch

    f, x, seen = fresh(ADD).f, torch.zeros(4096, device="cuda"), []
    torch.cuda.synchronize()
    if entry == "context":
        green.set_context()
    try:
        with torch.cuda.stream(green.Stream() if entry == "stream" else None):
            for step in (1, 2, 3):  # the general path, and then the warm one
                torch.cuda._sleep(200_000_000)
                x.fill_(step)
                seen.append(f(x, x).unique().tolist())
    finally:
        if entry == "context":
            green.pop_context()
    assert seen == [[2], [4], [6]]
    assert f(x, x).unique().tolist() == [6]


def test_a_product_runs_on_the_few_processors_of_a_green_context(green, example):
    import torch

    a, b = torch.randn(2, 2048, 2048, device="cuda", dtype=torch.bfloat16)
    green.set_context()
    try:
        product = example("matmul").matmul(a, b).cpu()
    finally:
        green.pop_context()
    torch.testing.assert_close(product.float(), (a.float() @ b.float()).cpu(), atol=0.05, rtol=0.01)


def test_cupy_keeps_its_green_context(green):
    cupy, driver = pytest.importorskip("cupy"), pytest.importorskip("cuda.bindings.driver")
    x = cupy.ones(8, "f4")
    green.set_context()
    before = int(driver.cuCtxGetCurrent()[1])
    total = tessel.compile(ADD)(x, x)
    after = int(driver.cuCtxGetCurrent()[1])
    assert after == before
    driver.cuCtxSynchronize()
    green.pop_context()  # first, since CuPy's own copy to the host sets the device
    np.testing.assert_array_equal(total.get(), 2)


@pytest.mark.parametrize("way", ["eager", "training", "custom op", "compiled"])
def test_tensors_on_two_devices_are_refused(device, way):
    import torch

    op, here = tessel.compile(ADD).f, torch.ones(3, device=device, requires_grad=way == "training")
    torch.compiler.reset()
    f = {
        "custom op": op.custom_op(),
        "compiled": torch.compile(lambda a, b: op(a, b), backend="aot_eager"),
    }.get(way, op)
    assert f(here, here).tolist() == [2, 2, 2]
    for other in {"meta", "cpu"} - {device}:
        there = torch.ones(3, device=other)
        for pair in ((here, there), (there, here)):
            with pytest.raises((tessel.ArgumentError, RuntimeError), match="must be on one device"):
                f(*pair)


@pytest.mark.parametrize("compiled", [False, True])
def test_an_output_on_another_device_is_refused(device, compiled):
    import torch

    op = tessel.compile(ADD).f

    def f(a, out):
        return op(a, a, out=out)

    for other in {"meta", "cpu"} - {device}:
        for first, second in ((device, other), (other, device)):
            torch.compiler.reset()
            with pytest.raises((tessel.ArgumentError, RuntimeError), match="must be on one device"):
                (torch.compile(f, backend="aot_eager") if compiled else f)(
                    torch.ones(3, device=first), torch.ones(3, device=second)
                )


def test_meta_tensors_may_stand_in_where_nothing_runs(device, fresh):
    import torch

    f, x = fresh(ADD).f, torch.ones(3, device=device)
    f.prepare(x, x.to("meta"))
    assert f(x, x).tolist() == [2, 2, 2]
    assert f.compilations == 1
