"""When a call is given a module of its own."""

import pytest

from tessel._variants import PATIENCE, Variants, settle

ALIGNED = ((1, 16),)


def variants(*innermost):
    return Variants(innermost, lambda sizes, fixed, layouts: 0)


@pytest.mark.parametrize("innermost", ["D", "N"])
@pytest.mark.parametrize(
    ("first", "step"), [(1, 1), (8, 8), (16, 16), (100, 1), (5, 37), (1, 500), (4096, 1)]
)
def test_two_hundred_growing_calls_compile_at_most_four_times(innermost, first, step):
    family = variants(innermost)
    for length in range(first, first + 200 * step, step):
        alignment = min(2 * length & -2 * length, 16) if innermost == "N" else 16
        sizes = {"M": length, "N": length, "D": 64}
        assert family.choose(sizes, ((1, alignment),)).admits(sizes)
    assert len(family.variants) <= 4


def test_small_sizes_are_fixed_until_they_change():
    family = variants("D")
    assert family.choose({"B": 2, "N": 1000, "D": 64}, ALIGNED).fixed == {"B", "D"}
    assert family.choose({"B": 3, "N": 1000, "D": 64}, ALIGNED).fixed == {"D"}
    assert family.choose({"B": 3, "N": 1000, "D": 128}, ALIGNED).fixed == {"D"}
    assert family.choose({"B": 4, "N": 1200, "D": 64}, ALIGNED) is family.variants[1]


def test_a_distant_call_that_returns_gets_its_own_module():
    family = variants()
    for power in range(4):
        family.choose({"N": 1000 * 20**power}, ALIGNED)
    assert family.choose({"N": 1}, ALIGNED).sizes == {"N": 1000}
    assert family.choose({"N": 1}, ALIGNED).sizes == {"N": 1}


def test_a_moderately_distant_call_gets_one_in_the_end():
    family = variants()
    family.choose({"N": 1000}, ALIGNED)
    served = [family.choose({"N": 8000}, ALIGNED).sizes["N"] for _ in range(PATIENCE + 2)]
    assert served == [1000] * PATIENCE + [8000] * 2


@pytest.mark.parametrize("innermost", [(), ("N",)])
def test_all_sizes_in_a_settled_range_come_to_one_module(innermost):
    modules = [settle({"N": size}, innermost)[:2] for size in range(1025)]
    for size, module in enumerate(modules):
        low, high = settle({"N": size}, innermost)[2]["N"]
        assert low <= size <= high
        assert modules[low] == modules[high] == module
        assert not module[1] or module[0] == {"N": size}
