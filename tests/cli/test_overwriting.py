"""No command destroys what it was not asked to replace."""

import json
import os
import struct
import subprocess

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

TWO = 'import "negate.tsl"\nop f(X: f32[N]) -> (A: f32[N], B: f32[N]) { A[i] = X[i]; B[i] = negate(X[i]) }'


@pytest.fixture
def run(tslc):
    tslc.write("fn negate(x) = -x", "negate.tsl")
    tslc.write("tessel-schedule 1\n", "pins")
    return ["run", tslc.write(TWO), "--device", "ref", "--in", "X=" + tslc.save("x.npy", np.ones(3, "f4"))]


def contents(tslc):
    return {path.name: path.read_bytes() for path in tslc.folder.iterdir() if path.is_file()}


def tensors(path):
    return {name: values.tolist() for name, values in load_file(path).items()}


def test_a_checkpoint_keeps_its_other_tensors_and_metadata(tslc, run):
    path = tslc.folder / "m.safetensors"
    old = {
        "w": np.ones(2),
        "odd": np.arange(3, dtype="u1"),
        "wide": np.array([1 + 2j], "c8"),
        "none": np.ones((0, 2)),
    }
    save_file(old, path, {"format": "pt", "by": 'é/"'})
    path.chmod(0o640)
    tslc(*run, "--out", "B=m.safetensors:w", "--out", "A=m.safetensors")
    assert tensors(path) == {"w": [-1] * 3, "A": [1] * 3, "odd": [0, 1, 2], "wide": [1 + 2j], "none": []}
    assert safe_open(path, "np").metadata() == {"format": "pt", "by": 'é/"'}
    assert path.stat().st_mode & 0o777 == 0o640
    data = path.read_bytes()
    header = json.loads(data[8 : 8 + struct.unpack("<Q", data[:8])[0]])
    assert header["wide"]["data_offsets"][0] % 8 == header["A"]["data_offsets"][0] % 4 == 0


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"notes" + data])
def test_a_damaged_checkpoint_is_left_alone(tslc, run, damage):
    path = tslc.folder / "m.safetensors"
    save_file({"w": np.ones(2)}, path)
    path.write_bytes(damage(path.read_bytes()))
    before = contents(tslc)
    assert "m.safetensors" in tslc.refuse(*run, "--out", "A=m.safetensors")
    assert contents(tslc) == before


def test_commands_that_add_to_one_checkpoint_take_turns(tslc, run):
    save_file({"large": np.ones(1 << 20)}, tslc.folder / "m.safetensors")
    commands = [[tslc.program, *run, "--out", f"A=m.safetensors:a{k}"] for k in range(6)]
    children = [subprocess.Popen(words, cwd=tslc.folder, env=tslc.environment) for words in commands]
    assert [child.wait() for child in children] == [0] * 6
    assert len(load_file(tslc.folder / "m.safetensors")) == 7


@pytest.fixture(params=["spelling", "folder link", "symbolic link", "hard link"])
def alias(tslc, request):
    """Gives a file another path. Only a hard link needs it to exist."""

    def make(name):
        other = "alias" + os.path.splitext(name)[1]
        if request.param == "folder link":
            (tslc.folder / "here").symlink_to(".")
        elif request.param == "symbolic link":
            (tslc.folder / other).symlink_to(name)
        elif request.param == "hard link":
            (tslc.folder / name).touch()
            (tslc.folder / other).hardlink_to(tslc.folder / name)
        return {"spelling": f"./{name}", "folder link": f"here/{name}"}.get(request.param, other)

    return make


def test_one_checkpoint_under_two_paths_gets_both_outputs(tslc, run, alias):
    other = alias("o.safetensors")
    tslc(*run, "--out", "A=o.safetensors", "--out", f"B={other}")
    assert (
        tensors(tslc.folder / "o.safetensors")
        == tensors(tslc.folder / other)
        == {"A": [1] * 3, "B": [-1] * 3}
    )


def test_one_npy_file_under_two_paths_is_refused(tslc, run, alias):
    assert "twice" in tslc.refuse(*run, "--out", "A=o.npy", "--out", f"B={alias('o.npy')}", status=2)


TUNE = "tune op.tsl --device sim --in X=x.npy --candidates 1"


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ("compile op.tsl -o {}", "op.tsl"),
        ("compile op.tsl --emit tsl -o {}", "negate.tsl"),
        ("explain op.tsl --schedule pins -o {}", "pins"),
        ("opt op.tsl -o {}", "op.tsl"),
        ("run op.tsl --device ref --size N=2 --schedule pins --out A={}", "pins"),
        (TUNE + " -o {}", "x.npy"),
        (TUNE + " --log {}", "negate.tsl"),
        (TUNE + " -o best --log {}", "best"),
        ("build op.tsl --name ops -o . --depfile {}", "op.tsl"),
        ("build op.tsl --name ops -o . --depfile {}", "ops.c"),
    ],
)
def test_nothing_that_a_command_reads_or_writes_is_written_over(tslc, run, alias, command, victim):
    words, before = command.format(alias(victim)).split(), contents(tslc)
    assert "would destroy" in tslc.refuse(*words, status=2)
    assert contents(tslc) == before


def test_build_replaces_only_its_own_c_files(tslc, run):
    words = ["build", "op.tsl", "--name", "ops", "-o", "."]
    tslc(*words)
    tslc(*words)
    tslc.write("int main(void) {}", "ops.c")
    before = contents(tslc)
    assert "ops.c was not written by `tslc build`" in tslc.refuse(*words)
    assert contents(tslc) == before


def test_a_link_to_a_new_file_stays_a_link(tslc, run):
    (tslc.folder / "link.npy").symlink_to("new.npy")
    tslc(*run, "--out", "B=link.npy")
    assert (tslc.folder / "link.npy").is_symlink()
    assert tslc.load("new.npy").tolist() == [-1] * 3


def test_a_protected_file_is_not_replaced(tslc, run):
    (tslc.folder / "x.npy").chmod(0o444)
    before = contents(tslc)
    assert "cannot write x.npy: Permission denied" in tslc.refuse(*run, "--out", "B=x.npy")
    assert contents(tslc) == before


def test_standard_output_by_name_is_added_to(tslc, run):
    with open(tslc.folder / tslc.write("earlier\n", "log"), "a") as log:
        subprocess.run(
            [tslc.program, "explain", "op.tsl", "-o", "/dev/stdout"], cwd=tslc.folder, stdout=log, check=True
        )
    assert (tslc.folder / "log").read_text() == "earlier\n" + tslc("explain", "op.tsl").stdout


@pytest.mark.parametrize("path", ["z.npz", "z.npz:X", "z.csv", "z.pt", "z.PT:layer.w", "z.gguf:w"])
def test_other_formats_are_named(tslc, run, path):
    name = tslc.write("1,2,3", path.partition(":")[0])
    before = contents(tslc)
    assert f"does not write {name[1:]} files" in tslc.refuse(*run, "--out", f"A={path}")
    assert f"does not read {name[1:]} files" in tslc.refuse(*run[:-1], f"X={path}")
    assert contents(tslc) == before


def test_names_that_would_mislead_are_refused(tslc, run):
    save_file({"w": np.ones(2)}, tslc.folder / "m.safetensors")
    (tslc.folder / "link.npy").symlink_to("m.safetensors")
    assert "holds one array" in tslc.refuse(*run, "--out", "A=y.npy:A")
    assert "needs a tensor's name" in tslc.refuse(*run, "--out", "A=m.safetensors:__metadata__")
    assert "which a .npy file would replace" in tslc.refuse(*run, "--out", "A=link.npy")
