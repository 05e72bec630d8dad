"""The tutorial and the README, run as they stand, and the links between the pages."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def run_tutorial(tslc, number):
    """Saves every file of the tutorial, and runs the commands of one section."""
    page = (ROOT / "docs" / "tutorial.md").read_text()
    for name, text in re.findall(r"ave this as `(.*?)`.*?```\w+\n(.*?)```", page, re.DOTALL):
        tslc.write(text, name)
    for name, target in {"build": tslc.program.parent, "examples": "examples", "python": "python"}.items():
        (tslc.folder / name).symlink_to(ROOT / target)
    section = re.search(rf"^## {number}\..*?^## ", page, re.MULTILINE | re.DOTALL)[0]
    script = "".join(re.findall(r"```sh\n(.*?)```", section, re.DOTALL))
    environment = {**tslc.environment, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tslc.folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("number", [1, 2])
def test_the_tutorials_ops_are_right_and_one_kernel_on_tensor_cores(tslc, number):
    output = run_tutorial(tslc, number)
    assert re.search("1 kernel, (no|256 B of) workspace", output)  # a queue needs its counter
    assert re.search("tensor cores +yes", output)


@pytest.mark.sweep
def test_the_tutorials_c_program(tslc):
    assert run_tutorial(tslc, 3) == "a weighted mean of ones is 1.00\n"


@pytest.mark.sweep
def test_the_tutorials_pytorch_program(tslc):
    pytest.importorskip("torch", reason="PyTorch is not installed")
    assert run_tutorial(tslc, 4) == "the values and the gradient agree\n"


def test_the_readmes_attention_is_right_and_one_kernel(tslc):
    name = tslc.write(re.search(r"```\n(op .*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1])
    flags = [name, "-D", "D=64", *tslc.each("--typical", "B=4 H=16 N=4096")]
    (kernel,) = json.loads(tslc("explain", *flags, "--json").stdout)["kernels"]
    assert kernel["tensor_cores"]
    tslc("run", *flags, *tslc.each("--size", "B=1 H=1 N=150"), "--verify")


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
