"""The manual and the editor grammar agree with the compiler."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MANUAL = (ROOT / "docs/language.md").read_text()
GRAMMAR = json.loads((ROOT / "editors/vscode/syntaxes/tsl.tmLanguage.json").read_text())
BUILTINS = re.findall(r'\{"(\w+)", \d, KIND_', (ROOT / "frontend/builtin.c").read_text())


def scope_at_start(text):
    return next((rule.get("name") for rule in GRAMMAR["patterns"] if re.match(rule["match"], text)), None)


@pytest.mark.parametrize(
    "source", re.findall(r"```tsl\n(.*?)```", MANUAL, re.S), ids=lambda text: text.split("(")[0][-20:]
)
def test_the_manuals_programs_check(tslc, source):
    (tslc.folder / "manual.tsl").write_text(source)
    assert tslc("check", "manual.tsl", "-I", ROOT / "examples").stderr == ""


def test_every_builtin_is_documented_and_highlighted():
    assert "gelu_tanh" in BUILTINS
    for name in BUILTINS:
        assert re.search(rf"[` ]{name}[`( ]", MANUAL), name
        assert scope_at_start(f"{name}(x)") == "support.function.builtin.tsl", name


def test_every_keyword_is_highlighted():
    keywords = re.findall(r'^"([a-z]+)" ', (ROOT / "frontend/scanner.l").read_text(), re.M)
    assert "logsumexp" in keywords
    for word in keywords:
        assert scope_at_start(f"{word}[").startswith(("keyword", "constant")), word
        assert scope_at_start(f"{word}_1[") is None, word


def test_a_rank_is_told_from_the_arguments_of_a_function():
    assert scope_at_start("min((V - 1) // 2)[v] X[v]") == "keyword.other.reducer.tsl"
    assert scope_at_start("min(f(x), X[v])") == "support.function.builtin.tsl"
