"""Which card a program is scheduled for, and what that changes."""

import json

import pytest

COPY = "op f(X: f32[N]) -> (Y: f32[N]) { Y[i] = X[i] }"
ELEMENTS = 2**26


def explained(tslc, *flags):
    return json.loads(tslc("explain", tslc.write(COPY), f"--typical=N={ELEMENTS}", "--json", *flags).stdout)


def lend(tslc, shop, name):
    tslc.environment |= {"LD_LIBRARY_PATH": str(shop.driver), "TEST_CUDA_NAME": name}


@pytest.mark.parametrize(
    ("card", "arch", "terabytes"),
    [("h100", "sm_90a", 3.35), ("h200", "sm_90a", 4.8), ("a100", "sm_80", 2.04)],
)
def test_a_card_gives_its_arch_and_its_floor(tslc, card, arch, terabytes):
    plan = explained(tslc, "--card", card)
    assert (plan["card"], plan["arch"]) == (card, arch)
    assert plan["floor_us"] == pytest.approx(8 * ELEMENTS / terabytes / 1e6, rel=0.01)
    assert plan["floor_us"] < plan["predicted_us"] < 1.5 * plan["floor_us"]


def test_a_card_counts_only_for_its_own_arch(tslc):
    assert explained(tslc, "--card", "h200", "--arch", "sm_80")["card"] == "a100"


def test_an_unknown_card_is_refused(tslc):
    said = tslc.refuse("explain", tslc.write(COPY), "--card", "h300", status=2)
    assert "--card takes h100, h200 or a100, not 'h300'" in said


@pytest.mark.parametrize(
    ("name", "card"),
    [("NVIDIA H200", "h200"), ("NVIDIA H100 80GB HBM3", "h100"), ("NVIDIA H20", "h100"), ("H2000", "h100")],
)
def test_the_default_is_the_card_at_hand(tslc, shop, name, card):
    lend(tslc, shop, name)
    assert explained(tslc)["card"] == card


def test_a_named_arch_compiles_alike_on_every_machine(tslc, shop):
    lend(tslc, shop, "NVIDIA H200")
    assert explained(tslc, "--arch", "sm_90a")["card"] == "h100"
