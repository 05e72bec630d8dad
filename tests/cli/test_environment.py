"""Text files as people save them, and GPUs that cannot be used."""

import pytest

SCALE = "op f(X: f32[N], s: f32 = 2) -> (Y: f32[N]) { Y[i] = s * X[i] }"
SAVINGS = [("", "\r"), ("", "\r\n"), ("\ufeff", "\n"), ("\ufeff# mine\r", "\r")]


@pytest.mark.parametrize(("start", "end"), SAVINGS)
def test_schedules_with_any_line_ends(tslc, start, end):
    words = ["compile", tslc.write(SCALE), "--emit", "schedule", "--schedule"]
    text = "tessel-schedule 1 # the format\n# pinned\nkernel 0 grid i=96 with warps=3\n"
    clean = tslc(*words, tslc.write(text, "clean")).stdout
    assert "warps=3" in clean != tslc(*words[:-1]).stdout
    assert tslc(*words, tslc.write(start + text.replace("\n", end), "saved")).stdout == clean


@pytest.mark.parametrize("level", ["loop", "tile", "machine"])
@pytest.mark.parametrize(("start", "end"), SAVINGS)
def test_ir_with_any_line_ends(tslc, level, start, end):
    text = tslc("compile", tslc.write(SCALE), "--emit", level).stdout
    assert (
        tslc("opt", tslc.write(start + text.replace("\n", end), "saved.ir")).stdout
        == tslc("opt", tslc.write(text, "clean.ir")).stdout
    )


def test_a_schedule_in_utf_16_is_named(tslc):
    (tslc.folder / "s").write_text("tessel-schedule 1\n", "utf-16")
    assert "UTF-16" in tslc.refuse("explain", tslc.write(SCALE), "--schedule", "s")


@pytest.mark.parametrize("value", ["1e39", "1e999"])
def test_a_scalar_too_large_for_its_type(tslc, value):
    words = ["run", tslc.write(SCALE), "--device", "ref", "--size", "N=1", "--in"]
    assert f"cannot be '{value}'" in tslc.refuse(*words, f"s={value}")
    assert "inf" in tslc(*words, "s=inf").stdout


@pytest.mark.parametrize(
    ("variable", "result", "said"),
    [
        ("INIT", 2, "start the NVIDIA driver"),
        ("INIT", 803, "start the NVIDIA driver"),
        ("RETAIN", 2, "open the GPU"),
    ],
)
def test_a_gpu_that_cannot_be_opened_is_reported(tslc, shop, variable, result, said):
    tslc.environment |= {"LD_LIBRARY_PATH": str(shop.driver), f"TEST_CUDA_{variable}": str(result)}
    words = ["run", tslc.write(SCALE), "--size", "N=2"]
    assert f"error: cannot {said}" in tslc.refuse(*words)
    assert "Y: f32[2]" in tslc(*words, "--device", "sim").stdout
    assert f"as the GPU cannot be used: cannot {said}" in tslc("explain", "op.tsl").stderr
    assert tslc("explain", "op.tsl", "--arch", "sm_80").stderr == ""


def test_a_driver_without_a_gpu_means_the_simulator(tslc, shop):
    tslc.environment |= {"LD_LIBRARY_PATH": str(shop.driver), "TEST_CUDA_INIT": "100"}
    assert "no GPU was found" in tslc("run", tslc.write(SCALE), "--size", "N=2").stderr
    assert tslc("explain", "op.tsl").stderr == ""


def test_a_driver_that_is_too_old_is_named(tslc, shop):
    shop.run(
        "cc", "-shared", tslc.write("int cuInit(unsigned flags) { return 0; }", "old.c"), "-o", "libcuda.so.1"
    )
    tslc.environment["LD_LIBRARY_PATH"] = str(tslc.folder)
    assert "the NVIDIA driver is too old" in tslc.refuse("run", tslc.write(SCALE), "--size", "N=2")
