"""Tests run on the GPU where there is one, and else on the simulator."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import tessel

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TESSEL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def same_data_on_every_run():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture
def example():
    return lambda name, **options: tessel.load(ROOT / "examples" / f"{name}.tsl", **options)


@pytest.fixture
def fresh(request):
    """Compiles a source as no other test has, so that its ops start with no modules."""
    return lambda source, **options: tessel.compile(f"# {request.node.nodeid}\n{source}", **options)


@pytest.fixture
def python():
    def run(*words, **environment):
        done = subprocess.run(
            [sys.executable, *map(str, words)],
            cwd=ROOT,
            env={**os.environ, **environment},
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def device():
    return "cuda" if pytest.importorskip("torch").cuda.is_available() else "cpu"


@pytest.fixture
def gpu(device):
    if device != "cuda":
        pytest.skip("there is no GPU")


@pytest.fixture
def import_from(monkeypatch):
    def load(folder, module):
        monkeypatch.syspath_prepend(ROOT / folder)
        return __import__(module)

    return load
