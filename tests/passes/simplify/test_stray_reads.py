"""Reads out of range in loop IR and in built libraries. tests/python/test_out_of_range.py has those of TSL."""

import numpy as np
import pytest

HEAD = """tessel loop 1
program f f32 default
size V = axis 0 of X
size N = axis 0 of Id
input X: f32[V]
input Id: i32[N]
output Y: f32[N]
"""
NAN = np.nan


@pytest.mark.parametrize("device", ["sim/sm_90a", "sim/sm_80", "gpu"])
@pytest.mark.parametrize(
    ("definitions", "expected"),
    [
        ("define Y[n < N] = X[Id[n]]", [2, 1, NAN, 4]),
        ("define Y[n < N] = scan(carry: f32 = 0.0, n, carry + X[Id[n]])", [2, 3, NAN, NAN]),
        ("define Y[n < N] = backward_scan(carry: f32 = 0.0, n, carry + X[Id[n]])", [NAN, NAN, NAN, 4]),
        (
            "define p[n < N]: i64 = scan(carry: i64 = 0, n, Id[carry] + 1)\ndefine Y[n < N] = float(p[n])",
            [2, 4, NAN, NAN],
        ),
        ("scatter Y[N] for [n < N] at [n // 2] if true = X[Id[n]]", [3, NAN, 0, 0]),
    ],
)
def test_loop_ir(tslc, device, definitions, expected):
    tslc.save("x.npy", np.array([1, 2, 4], "f4"))
    tslc.save("id.npy", np.array([1, 0, 3, 2], "i4"))
    flags = [*tslc.device(device), "--in", "X=x.npy", "--in", "Id=id.npy", "--out", "Y=y.npy"]
    tslc("run", tslc.write(HEAD + definitions + "\n", "f.tir"), *flags)
    np.testing.assert_array_equal(tslc.load("y.npy"), expected)


@pytest.mark.parametrize("device", ["sim/sm_90a", "sim/sm_80", "gpu"])
def test_a_run_with_an_integer_result_fails_and_writes_nothing(tslc, device):
    tslc.save("id.npy", np.array([1, 0, 4, 2], "i4"))
    source = tslc.write("op f(Id: i32[N]) -> (Y: i32[N]) { Y[n] = Id[Id[n]] }")
    done = tslc("run", source, *tslc.device(device), "--in", "Id=id.npy", "--out", "Y=y.npy", status=1)
    assert "a read of 'Id' is out of range" in done.stdout + done.stderr
    assert "y.npy" not in tslc.files()


def test_the_test_cannot_be_switched_off(tslc):
    source = tslc.write("op f(X: f32[N]) -> (Y: f32[N]) { Y[n] = X[n] }")
    assert "expose-strays" in tslc.refuse("explain", source, "--disable", "expose-strays", status=2)


def test_a_built_library(shop):
    shop.build(
        """op look(X: f32[V], Id: i32[N]) -> (Y: f32[N]) { Y[n] = X[Id[n]] }
        op follow(Id: i32[N]) -> (Y: i32[N]) { Y[n] = Id[Id[n]] }
        op stretch(X: f32[V]) -> (Y: f32[N]) { Y[n] = X[n // 2] }""",
        "ops",
    )
    program = """#include "ops.h"
    #include "gpu.h"
    #include <math.h>
    int main(void) {
      static const float values[] = {7};
      static const int32_t ids[] = {0, 3, 0};
      static const int64_t one[] = {1}, three[] = {3};
      tsl_stream stream = gpu_start();
      tsl_error error;
      tsl_tensor x = {gpu_copy_of(values, sizeof values), TSL_F32, 1, one, NULL};
      tsl_tensor id = {gpu_copy_of(ids, sizeof ids), TSL_I32, 1, three, NULL};
      tsl_tensor y = {gpu_allocate(sizeof ids), TSL_F32, 1, three, NULL};
      if (ops_look(&x, &id, &y, NULL, 0, stream, &error) != TSL_OK)
        return 1;
      gpu_wait(stream);
      float *result = host_copy_of(y.data, sizeof ids);
      printf("%g %d %g\\n", result[0], isnan(result[1]) != 0, result[2]);
      free(result);
      puts(ops_stretch(&x, &y, NULL, 0, stream, &error) == TSL_OK ? "done" : error.message);
      y.type = TSL_I32;
      puts(ops_follow(&id, &y, NULL, 0, stream, &error) == TSL_OK ? "done" : "failed");
      ops_unload();
    }
    """
    shop.tslc.write(program, "main.c")
    shop.compile("main.c", "ops.c")
    looked, stretched, followed = shop.simulate().splitlines()
    assert looked == "7 1 7"
    assert "a read of 'X' is out of range" in stretched
    assert followed == "failed"
