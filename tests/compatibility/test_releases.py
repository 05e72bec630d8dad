"""Each folder here holds what a release wrote and what its users wrote. None of it may ever be changed."""

import json
import shutil
import sys
from pathlib import Path

import pytest

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/ops.tsl"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name, autouse=True)
def release(request, tslc):
    shutil.copytree(request.param, tslc.folder, dirs_exist_ok=True)


def test_the_c_program_runs_the_stored_modules(shop):
    build = shop.tslc.program.parent
    shop.compile(
        "program.c", "-I", shop.tslc.root / "include", f"-L{build}", f"-Wl,-rpath,{build}", "-ltessel"
    )
    assert shop.run("./program").splitlines() == ["product C 24", "tally Total 20", "tally Bins 8"] * 2


def test_the_client_calls_a_library_that_is_built_now(shop):
    shop.tslc("build", "ops.tsl", "--name", "pinned", "-o", ".", "--arch", "sm_80")
    shop.compile("client.c", "pinned.c", "-I", shop.tslc.root)
    assert shop.simulate() == "rank 0: 30; rank 1: 2 8\nstatus 1\n"


def test_the_commands_take_the_stored_schedules_and_ir(shop):
    for script in ("commands.sh", "settings.sh"):
        shop.run("sh", script, TSLC=str(shop.tslc.program), TESSEL_CACHE_DIR="")
    explanation = json.loads(shop.read("explanation.json"))
    assert {"format", "op", "arch", "workspace_bytes", "floor_us", "predicted_us"} <= explanation.keys()
    assert {"name", "tensor_cores", "schedule", "blocks", "threads"} <= explanation["kernels"][0].keys()


@pytest.mark.sweep
def test_the_python_program(shop):
    package = {"PYTHONPATH": str(shop.tslc.root / "python"), "TESSEL_CACHE_DIR": ""}
    assert shop.run(sys.executable, "program.py", **package) == "refused True\n"
