"""nn.tsl's quantisers, against the OCP Microscaling specification and NVIDIA's description of NVFP4."""

import json

import numpy as np
import pytest

FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])
E4M3 = np.array([(code % 8 / 8 + (code > 7)) * 2.0 ** (max(code // 8, 1) - 7) for code in range(127)])
DEVICES = ["ref", "sim/sm_90a", "sim/sm_80", "gpu"]


def nearest(values, x):
    """Ties go to the even code, and what is too large saturates."""
    ties = (values[:-1] + values[1:]) / 2
    below, above = np.searchsorted(ties, abs(x), "left"), np.searchsorted(ties, abs(x), "right")
    return np.copysign(values[np.where(below % 2, above, below)], x).astype("f4")


def sample(block, spread):
    """Values of few bits, so that many lie on ties. Each block has a size of its own, and one is all 0."""
    random = np.random.default_rng(0)
    x = random.integers(-32, 33, (2, 3, 40, block)) * 2.0 ** random.integers(-spread, spread, (2, 3, 40, 1))
    x[0, 0, 0] = 0
    return x.astype("f4")


def run(tslc, device, op, outputs, **inputs):
    files = [f"{name}={tslc.save(f'{name}.npy', array)}" for name, array in inputs.items()]
    words = [*tslc.each("--in", " ".join(files)), *(f"--out={name}={name}.npy" for name in outputs.split())]
    tslc("run", tslc.example("nn"), "--op", op, "-D", "T=f32", *tslc.device(device), *words)
    return [tslc.load(f"{name}.npy") for name in outputs.split()]


@pytest.mark.parametrize("device", DEVICES)
def test_mxfp4(tslc, device):
    x = sample(32, 120)
    x[0, 0, 1], x[0, 0, 2, 0], x[1, 2, 38, 3], x[1, 2, 39, 5] = 2.0**-128, 3e38, np.inf, np.nan
    top = abs(x).max(-1, keepdims=True).astype("f8")
    with np.errstate(all="ignore"):
        scale = np.where(np.isfinite(top), 2 ** np.maximum(np.floor(np.log2(top)) - 2, -127), np.nan)
    codes, scales = run(tslc, device, "quantise_mxfp4", "Q Scale", X=x.reshape(2, 3, -1))
    np.testing.assert_array_equal(scales, scale[..., 0])
    (back,) = run(tslc, device, "dequantise_mxfp4", "X", Q=codes, Scale=scales)
    np.testing.assert_array_equal(back.reshape(x.shape), nearest(FP4, x / scale) * scale)


@pytest.mark.parametrize("device", DEVICES)
def test_nvfp4(tslc, device):
    x = sample(16, 12)
    (unit,) = run(tslc, device, "nvfp4_unit", "Unit", X=x)
    np.testing.assert_allclose(unit, abs(x).max() / 2688, 1e-6)
    unit = unit / np.float32(3)  # so that some blocks saturate
    scale = nearest(E4M3, abs(x).max(-1, keepdims=True) / (6 * unit))
    want = nearest(FP4, x * np.divide(1, scale * unit, np.zeros_like(scale), where=scale > 0))
    codes, scales = run(tslc, device, "quantise_nvfp4", "Q Scale", X=x.reshape(2, 3, -1), Unit=unit)
    np.testing.assert_array_equal(scales, scale[..., 0])
    np.testing.assert_array_equal(codes.reshape(x.shape), want)
    (back,) = run(tslc, device, "dequantise_nvfp4", "X", Q=codes, Scale=scales, Unit=unit)
    np.testing.assert_allclose(back.reshape(x.shape), want * scale * unit, 1e-6)


@pytest.mark.parametrize("op", ["quantise_mxfp4", "quantise_nvfp4"])
def test_one_kernel_does_it(tslc, op):
    flags = ["--op", op, "--arch", "sm_90a", "--json", *tslc.each("--typical", "...=8192 C=256")]
    plan = json.loads(tslc("explain", tslc.example("nn"), *flags).stdout)
    assert len(plan["kernels"]) == 1 and not plan["workspace_bytes"]
