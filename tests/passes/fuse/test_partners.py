"""Points that need one another's sums are written together, so that no sum is stored or found twice."""

import json

import pytest

HEAD = """op f(X: bf16[B, C], W: bf16[G, {width}, C], Turn: f32[B, {width}], {more}) -> ({result}) {{
  k[b,g,d] = sum[c] X[b,c] * W[g,d,c]
  {left} = k[b,g,d] * Turn[b,d] + {partner} * (1 - Turn[b,d])
}}"""
PARTNERS = {
    "halves": ("2 * R", "where(d < R, -k[b,g,d + R], k[b,g,d - R])"),
    "halves by a fallback": ("2 * R", "(k[b,g,d - R] else -k[b,g,d + R])"),
    "halves by a remainder": ("2 * R", "k[b,g,(d + R) % (2 * R)]"),
    "neighbours": ("2 * R", "where(d % 2 == 0, -k[b,g,d + 1], k[b,g,d - 1])"),
    "neighbours by a flipped bit": ("2 * R", "k[b,g,d ^ 1]"),
    "the next but one": ("4 * R", "k[b,g,d ^ 2]"),
    "the first two quarters": ("4 * R", "where(d < R, -k[b,g,d + R], where(d < 2 * R, k[b,g,d - R], 0))"),
    "an axis of two": ("2", "k[b,g,1 - d] * R"),
}
TYPICAL = "B=32 C=4096 G=32 R=64"


def source(tslc, name, updates):
    width, partner = PARTNERS[name]
    more = "Unused: f32[R]" + f", Y: bf16[40, G, {width}]" * updates
    result, left = ("Y", "Y[3 * b - 1, g, d]") if updates else (f"Y: bf16[B, G, {width}]", "Y[b,g,d]")
    return tslc.write(HEAD.format(width=width, more=more, result=result, left=left, partner=partner))


def pinned(tslc, line=""):
    return ["--schedule", tslc.write(f"tessel-schedule 2\ninline k\n{line}\n", "pinned.schedule")]


def verify(tslc, program, sizes, *words):
    assert "Y matches" in tslc("run", program, "--verify", *tslc.each("--size", sizes), *words).stderr


@pytest.mark.parametrize("updates", [False, True])
@pytest.mark.parametrize("name", PARTNERS)
def test_each_sum_is_found_once_and_never_stored(tslc, name, updates):
    words = [source(tslc, name, updates), *tslc.each("--typical", TYPICAL), "--card", "h100"]
    nests = tslc("compile", *words, *pinned(tslc), "--dump-after", "fuse", "--emit", "schedule").stderr
    first = nests.split("\n}")[0]
    assert first.count("= sum[") == first.count("\n  for ") == (4 if "4" in PARTNERS[name][0] else 2)


@pytest.mark.parametrize("name", ["halves", "neighbours"])
def test_rotated_keys_go_straight_into_the_cache(tslc, name):
    words = [source(tslc, name, True), *tslc.each("--typical", TYPICAL), "--card", "h100", "--json"]
    assert len(json.loads(tslc("explain", *words).stdout)["kernels"]) == 1


@pytest.mark.parametrize("device", ["sim", "gpu"])
@pytest.mark.parametrize("name", PARTNERS)
def test_every_spelling_is_right(tslc, name, device):
    words = [*tslc.each("--typical", TYPICAL), *pinned(tslc), *tslc.device(device)]
    verify(tslc, source(tslc, name, len(name) % 2), "B=17 C=40 G=3 R=12", *words)


@pytest.mark.parametrize("device", ["sim/sm_90a", pytest.param("sim/sm_80", marks=pytest.mark.sweep), "gpu"])
@pytest.mark.parametrize("settings", ["parts=1", "parts=1 persistent=1 defer=1", "split=c parts=2"])
@pytest.mark.parametrize("name", ["halves", "neighbours"])
def test_a_tile_that_runs_past_its_part_leaves_the_next_alone(tslc, name, settings, device):
    schedule = pinned(tslc, f"kernel 0 grid b=64 g=1 d=32 loop c=64 with warps=4 {settings}")
    words = [*tslc.each("--typical", "B=4096 C=4096 G=32 R=64"), *schedule, *tslc.device(device)]
    verify(tslc, source(tslc, name, False), "B=70 C=72 G=2 R=24", *words)


def test_products_side_by_side_are_each_found_only_for_their_own_half(tslc):
    program = tslc.write(
        "op f(X: bf16[B, C], U: bf16[R, C], W: bf16[R, C]) -> (Y: bf16[B, 2 * R]) {\n"
        "  Y[b,d] = where(d < R, sum[c] X[b,c] * (U[d,c] else 0), sum[c] X[b,c] * W[d - R,c])\n}"
    )
    words = [*tslc.each("--typical", "B=4096 C=4096 R=1024"), "--dump-after", "fuse", "--emit", "schedule"]
    first = tslc("compile", program, *words).stderr.split("\n}")[0]
    assert first.count("= sum[") == first.count("\n  for ") == 2
    verify(tslc, program, "B=5 C=24 R=7")
