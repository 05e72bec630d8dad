"""Builds libraries with tslc, compiles them, and runs C programs against them on the simulated driver."""

import re
import shutil

import pytest

SCALE = "op scale<T = f32>(X: T[N], by: f32 = 2) -> (Y: T[N]) { Y[i] = X[i] * by }\n"

PROLOGUE = """
#include "gpu.h"
#include <pthread.h>
static const float values[] = {1, 2, 3};
static const int64_t shape[] = {3};
static tsl_tensor x, y;
static tsl_stream stream;
static tsl_error error;
static inline void start(void) {
  stream = gpu_start();
  x = (tsl_tensor){gpu_copy_of(values, sizeof values), TSL_F32, 1, shape, NULL};
  y = (tsl_tensor){gpu_allocate(sizeof values), TSL_F32, 1, shape, NULL};
}
static inline void show(tsl_status status) {
  if (status != TSL_OK) {
    printf("%d %s\\n", status, error.message);
    return;
  }
  gpu_wait(stream);
  float *result = host_copy_of(y.data, sizeof values);
  printf("%g %g %g\\n", result[0], result[1], result[2]);
  free(result);
}
"""


def write_program(shop, headers, body, *inputs):
    includes = "".join(f'#include "{header}.h"\n' for header in headers)
    shop.tslc.write(includes + PROLOGUE + body + "\n", "main.c")
    shop.compile("main.c", *(inputs or [f"{header}.c" for header in headers]))


CALL_SCALE = "int main(void) { start(); show(ops_scale(&x, 2, &y, NULL, 0, stream, &error)); }"


def test_two_libraries_share_a_program(shop):
    shop.build(SCALE, "one")
    shop.build("op scale(X: f32[N], n: i32) -> (Y: f32[N]) { Y[i] = X[i] + n }", "two")
    body = """int main(void) {
      start();
      show(one_scale(&x, 10, &y, NULL, 0, stream, &error));
      show(two_scale(&x, -1, &y, NULL, 0, stream, &error));
      show(one_scale(&x, 1, &x, NULL, 0, stream, &error));
      one_unload();
      show(one_preload(&error));
      show(one_scale(&x, 2, &y, NULL, 0, stream, NULL));
      one_unload();
      two_unload();
    }"""
    write_program(shop, ["one", "two"], body)
    assert shop.simulate().splitlines() == [
        "10 20 30",
        "0 1 2",
        "1 scale: the output Y overlaps X; give it memory of its own",
        "0 1 2",
        "2 4 6",
    ]


def test_an_updated_input_is_passed_once(shop):
    shop.build("op step(X: f32[N], Y: f32[N]) -> (Y) { Y[i + 1] += X[i] }", "ops")
    body = """int main(void) {
      start();
      y.data = gpu_copy_of(values, sizeof values);
      show(ops_step(&x, &y, NULL, 0, stream, &error));
      show(ops_step(&y, &y, NULL, 0, stream, &error));
      show(ops_step(&x, &y, NULL, 0, stream, &error));
      ops_unload();
    }"""
    write_program(shop, ["ops"], body)
    first, refused, second = shop.simulate().splitlines()
    assert (first, second) == ("1 3 5", "1 4 7") and "updated input Y overlaps X" in refused


def test_a_thread_with_no_context_may_call(shop):
    shop.build(SCALE, "ops")
    body = """static tsl_status status;
    static void *call(void *on) {
      void *context;
      status = ops_scale(&x, on ? 2 : 3, &y, NULL, 0, on, &error);
      CUDA(cuCtxGetCurrent, (void **), &context);
      return context;
    }
    int main(void) {
      start();
      for (int k = 0; k < 2; k++) {
        pthread_t thread;
        void *left_current;
        if (pthread_create(&thread, NULL, call, k ? NULL : stream) || pthread_join(thread, &left_current) || left_current)
          return 1;
        show(status);
      }
    }"""
    write_program(shop, ["ops"], body)
    assert shop.simulate() == "2 4 6\n3 6 9\n"


def test_shapes_need_no_driver_and_a_launch_says_it_has_none(shop):
    if shop.tslc("run", shop.tslc.write(SCALE), "--size", "N=0").stderr.find("no GPU") < 0:
        pytest.skip("there is a GPU")
    shop.build(SCALE, "ops")
    body = """int main(void) {
      tsl_shape result;
      x = (tsl_tensor){(void *)256, TSL_F32, 1, shape, NULL};
      y = (tsl_tensor){(void *)512, TSL_F32, 1, shape, NULL};
      if (ops_scale_shapes(&x, &result, NULL) != TSL_OK || result.rank != 1 || result.extents[0] != 3)
        return 1;
      show(ops_scale(&x, 2, &y, NULL, 0, NULL, &error));
    }"""
    write_program(shop, ["ops"], body)
    assert shop.run("./program").startswith("4 scale: no NVIDIA driver was found")


def test_the_launch_picks_an_arch_or_says_that_none_fits(shop):
    shop.build(SCALE, "ops", "--arch", "sm_90a", "--arch", "sm_80")
    write_program(shop, ["ops"], CALL_SCALE)
    assert shop.simulate(arch="sm_90a") == shop.simulate(arch="sm_80") == "2 4 6\n"
    assert b".version 7." in shop.read("ops.c")
    shop.build(SCALE, "ops", "--arch", "sm_90a")
    write_program(shop, ["ops"], CALL_SCALE)
    assert "(compute capability 8.0): it was built for sm_90a;" in shop.simulate(arch="sm_80")


@pytest.mark.parametrize(("flag", "file"), [("--shared", "libops.so"), ("--static", "libops.a")])
def test_binaries_export_only_their_functions(shop, flag, file):
    shop.build(SCALE, "ops", flag)
    symbols = shop.run("nm", "--extern-only", "--defined-only", "--format=just-symbols", file).split()
    assert {name for name in symbols if not name.startswith("_") and not name.endswith(":")} == {
        "ops_scale",
        "ops_scale_shapes",
        "ops_scale_workspace",
        "ops_preload",
        "ops_unload",
    }
    write_program(shop, ["ops"], CALL_SCALE, file)
    assert shop.simulate() == "2 4 6\n"


def test_awkward_names_and_text_still_compile(shop):
    text = """
    op create(int: f32[N], class: f32[N], NULL: f32[N], _Bool: f32[N], stream: f32, error: bool, errno: i8,
              workspace_bytes: f32[N], tsl_error: f32[N], I: f32[N], Y_shape: f32[N]) -> (Y: f32[N], size_t: f32[N]) {
      require N > 0 # */ "é" ??/ \\
              and N != 5
      Y[i] = int[i] + class[i]
      size_t[i] = NULL[i]
    }
    op create_shapes(X: f32[N]) -> (Y: f32[N]) { Y[i] = X[i] + 1 }
    op preload() -> (Y: f32[N]) { Y[i] = i }
    """
    shop.build(text, "module")
    body = """#include <complex.h>
    int main(void) {
      start();
      show(module_create_shapes(&x, &y, NULL, 0, stream, &error));
      show(module_preload(&y, NULL, 0, stream, &error));
      show(module_preload_(&error));
      show(module_create(&x, &x, &x, &x, 0, true, 200, &x, &x, &x, &x, &y, &y, NULL, 0, stream, &error));
    }"""
    write_program(shop, ["module"], body)
    assert shop.simulate() == "2 3 4\n0 1 2\n0 1 2\n1 create: errno is 200, which its type i8 cannot hold\n"
    shop.tslc.write('#include <complex.h>\n#include <cerrno>\n#include "module.h"\n', "user.cpp")
    shop.run(
        "c++",
        "-std=c++11",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-pedantic",
        "-fsyntax-only",
        "user.cpp",
    )


def test_the_header_documents_each_function(shop):
    text = "op pool<T = f32>(X: T[B, N], eps: f32 = 1e-5) -> (Y: T[B, N // 2]) {\n"
    text += "  require N % 2 == 0\n  Y[b,i] = X[b, 2 * i] + eps }\nexport half = pool(T = f16, N ~ [8, 4096])"
    shop.build(text, "ops")
    header = shop.read("ops.h").decode()
    for part in [
        "X    f16[B, N]",
        "eps  f32, usually 1e-05",
        "Y    f16[B, N // 2]",
        "N % 2 == 0",
        "N = 8",
        "N = 4096",
    ]:
        assert part in header
    assert "ops_pool" not in header


def test_the_same_input_gives_the_same_bytes(tslc):
    elsewhere = tslc.folder / "a b"
    elsewhere.mkdir()
    (elsewhere / "other.tsl").write_text(SCALE)
    tslc("build", tslc.write(SCALE), "--name", "ops", "-o", "first")
    tslc.environment["TESSEL_CACHE_DIR"] = str(tslc.folder / "cache")
    for folder in ["cold/new", "warm"]:
        tslc("build", elsewhere / "other.tsl", "--name", "ops", "-o", folder)
        for name in ["ops.h", "ops.c"]:
            assert (tslc.folder / folder / name).read_bytes() == (tslc.folder / "first" / name).read_bytes()


def test_machine_code_is_embedded_and_falls_back_to_ptx(shop):
    if not (shutil.which("ptxas") or shutil.which("/usr/local/cuda/bin/ptxas")):
        pytest.skip("there is no ptxas")
    shop.build(SCALE, "ops", "--cubin")
    first = shop.read("ops.c")
    shop.build(SCALE, "ops", "--cubin")
    assert b"\\177ELF" in first.replace(b'"\n  "', b"")
    assert shop.read("ops.c") == first
    write_program(shop, ["ops"], CALL_SCALE)
    assert shop.simulate() == "2 4 6\n"


def test_defines_reach_the_exports_that_have_them(shop):
    text = SCALE + "op fill() -> (Y: f32[M]) { Y[i] = 1 }"
    shop.build(text, "ops", "-D", "T=f16", "-D", "M=7", "--typical", "N=99")
    assert all(part in shop.read("ops.h") for part in [b"f16[N]", b"f32[7]", b"N = 99"])


def test_the_rule_lists_imports(tslc):
    tslc.write("fn twice(x) = 2 * x", "a b.tsl")
    source = tslc.write('import "a b.tsl"\nop f(X: f32[N]) -> (Y: f32[N]) { Y[i] = twice(X[i]) }')
    tslc("build", source, "--name", "ops", "-o", "out", "--depfile", "ops.d")
    assert (tslc.folder / "ops.d").read_text() == "out/ops.c: \\\n  op.tsl \\\n  a\\ b.tsl\n"


@pytest.mark.parametrize(
    ("text", "flags", "environment", "status", "message"),
    [
        (SCALE, [], {}, 2, "needs --name"),
        (SCALE, ["--name", "my-ops"], {}, 1, "'my-ops' cannot name a library"),
        (SCALE, ["--name", "pthread"], {}, 1, "pthread_scale would take a name that C"),
        (
            SCALE.replace("scale", "t"),
            ["--name", "size"],
            {},
            1,
            "size_t would take a name that C",
        ),
        (
            SCALE,
            ["--name", "ops", "op.tsl"],
            {},
            1,
            "both op.tsl and op.tsl export 'scale'",
        ),
        (SCALE, ["--name", "ops", "--op", "x"], {}, 1, "an op or export named 'x'"),
        (SCALE, ["--name", "ops", "-D", "Q=1"], {}, 1, "-D Q=1 has no effect"),
        ("fn f(x) = x", ["--name", "ops"], {}, 1, "nothing to build"),
        (
            SCALE + "op bad(X: f32[N]) -> (Y: f32[N]) { Y[i] = Z[i] }",
            ["--name", "ops"],
            {},
            1,
            "op.tsl:2:",
        ),
        (SCALE, ["--name", "ops", "--shared"], {"CC": "false"}, 1, "false failed"),
        (
            SCALE,
            ["--name", "ops", "--cubin"],
            {"TESSEL_PTXAS": "./absent"},
            1,
            "cannot run ./absent",
        ),
    ],
)
def test_a_failed_build_writes_nothing(tslc, text, flags, environment, status, message):
    tslc.environment.update(environment)
    assert message in tslc.refuse("build", tslc.write(text), "-o", ".", *flags, status=status)
    assert tslc.files() == ["op.tsl"]


@pytest.mark.sweep
@pytest.mark.parametrize("device", ["sim/sm_90a", "sim/sm_80", "gpu"])
@pytest.mark.parametrize(
    ("program", "library", "checks"),
    [("attention", "llm", 3), ("transformer", "block", 1)],
)
def test_the_examples_are_right(shop, device, program, library, checks):
    arch = shop.tslc.device(device)[2:]
    shop.tslc("build", shop.examples / f"{library}.tsl", "--name", library, "-o", ".", *arch)
    # The oldest driver that Tessel supports reads PTX 8.0.
    assert max(re.findall(rb"\.version (\d\.\d)", shop.read(f"{library}.c"))) <= b"8.0"
    shop.compile("-O2", shop.examples / f"{program}.c", f"{library}.c")
    output = shop.simulate(arch=arch[1]) if arch else shop.run("./program")
    assert output.count(": right\n") == checks
