"""What the tests of tslc share. $TSLC names the program; by default it is build/tslc."""

import functools
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[1]
TSLC = Path(os.environ.get("TSLC", ROOT / "build" / "tslc")).resolve()
STRICT = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wshadow"]
LIBRARIES = ["-ldl", "-lpthread", "-lm"]


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: part of an exhaustive sweep, left out under sanitizers")


class Tslc:
    """Runs tslc in a scratch folder, with the examples importable."""

    program = TSLC
    root = ROOT

    def __init__(self, folder):
        self.folder = folder
        # A sanitizer's finding must not pass for the status of a refusal.
        self.environment = {
            **os.environ,
            "TESSEL_CACHE_DIR": "",
            "ASAN_OPTIONS": "exitcode=99",
            "UBSAN_OPTIONS": "exitcode=99",
        }

    def __call__(self, *words, status=0, **options):
        done = subprocess.run(
            [TSLC, *map(str, words)],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
            **options,
        )
        assert done.returncode == status, done.stderr
        return done

    def refuse(self, *words, status=1, **options):
        """Returns the message."""
        return self(*words, status=status, **options).stderr

    def write(self, text, name="op.tsl"):
        (self.folder / name).write_bytes(text.encode())
        return name

    def save(self, name, array):
        np.save(self.folder / name, array)
        return name

    def load(self, name):
        return np.load(self.folder / name)

    def files(self):
        return sorted(path.name for path in self.folder.iterdir())

    @staticmethod
    def example(name):
        return ROOT / "examples" / f"{name}.tsl"

    @staticmethod
    def each(flag, items):
        """("-D", "A=1 B=2") gives -D A=1 -D B=2."""
        return [word for item in items.split() for word in (flag, item)]

    def device(self, name):
        """The flags for "ref", "sim", "gpu", or one with an arch: "sim/sm_80". Skips if there is no GPU."""
        device, _, arch = name.partition("/")
        if device == "gpu" and (reason := why_no_gpu()):
            pytest.skip(reason)
        if device == "gpu" and arch == "sm_90a" and gpu_arch() != arch:
            pytest.skip("the GPU is not a Hopper")
        return ["--device", device, *(["--arch", arch] if arch else [])]


@functools.cache
def why_no_gpu():
    words = ["run", Tslc.example("movement"), "--op", "transpose", "--size", "M=0", "--size", "N=0"]
    done = subprocess.run([TSLC, *words, "--no-cache"], capture_output=True, text=True, check=False)
    return "there is no GPU" if "no GPU was found" in done.stderr else None


@functools.cache
def gpu_arch():
    words = ["explain", Tslc.example("movement"), "--op", "transpose"]
    return subprocess.check_output([TSLC, *words], text=True).split()[2].rstrip(",")


@pytest.fixture
def tslc(tmp_path):
    return Tslc(tmp_path)


class Workshop:
    """Compiles and runs C in tslc's scratch folder."""

    def __init__(self, tslc):
        self.tslc = tslc
        self.driver = tslc.program.parent / "tests" / "library" / "driver"
        self.examples = tslc.root / "examples" / "library"
        tslc.environment["CC"] = str(self.driver / "cc")

    def run(self, *words, **environment):
        done = subprocess.run(
            list(map(str, words)),
            cwd=self.tslc.folder,
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def build(self, text, name, *flags):
        arch = [] if "--arch" in flags else ["--arch", "sm_90a"]
        self.tslc("build", self.tslc.write(text), "--name", name, "-o", ".", *arch, *flags)

    def compile(self, *inputs):
        self.run(
            self.driver / "cc",
            *STRICT,
            "-I.",
            "-I",
            self.examples,
            *inputs,
            "-o",
            "program",
            *LIBRARIES,
        )

    def simulate(self, *words, arch="sm_90a"):
        return self.run("./program", *words, LD_LIBRARY_PATH=f"{self.driver}:.", TEST_CUDA_ARCH=arch)

    def read(self, name):
        return (self.tslc.folder / name).read_bytes()


@pytest.fixture
def shop(tslc):
    return Workshop(tslc)
