"""A change of time stands only if it shows again after a fresh start."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pt2bench.verdicts.replicates import FREE_PAIRS, replay
from pt2bench.verdicts.sequential import INTERIM_TESTS


def pairs(rng, ratio, spread=0.025):
    return (ratio * rng.lognormal(0, spread) for _ in itertools.count())


def verdicts(first, second, count=300):
    rng = np.random.default_rng(0)
    return [
        replay(pairs(rng, first), pairs(rng, second), 64, 50, 0.05).decide().verdict
        for _ in range(count)
    ]


@pytest.mark.parametrize("bias", [1.09, 1.3, 1 / 1.09])
def test_a_bias_that_lasts_for_either_replicate_is_no_change(bias):
    for found in (verdicts(bias, 1), verdicts(1, bias)):
        assert found.count("regression") + found.count("improvement") <= 1
        assert found.count("unchanged") >= 290


def test_a_change_stands_if_both_show_it_but_not_if_they_are_opposed():
    assert verdicts(1.09, 1.06).count("regression") >= 285
    assert set(verdicts(0.8, 0.9)) == {"improvement"}
    assert set(verdicts(1.5, 0.8, count=30)) <= {"inconclusive", "unchanged"}


def measured(ratios, budget, threshold=0.05):
    return replay(ratios, ratios, budget, rows=1, threshold=threshold)


def test_an_unchanged_row_pays_for_no_second_replicate():
    found = measured(itertools.cycle([1.01, 0.99]), budget=64)
    assert (len(found.first), found.second) == (4, None)


def test_a_change_that_shows_as_the_budget_ends_still_gets_its_second_replicate():
    found = measured(itertools.cycle([1.29, 1.31]), budget=5, threshold=0.25)
    assert found.second and found.decide().verdict == "regression"
    found = measured(itertools.cycle([1.29, 1.31]), budget=3)
    assert (len(found.first), found.second) == (3, None)


@given(st.integers(0, 999), st.floats(0.9, 1.1), st.floats(0.001, 0.3), st.integers(1, 400))
def test_every_comparison_ends_and_no_change_rests_on_one_replicate(seed, ratio, spread, budget):
    found = measured(pairs(np.random.default_rng(seed), ratio, spread), budget)
    assert len(found.ratios) <= min(budget, INTERIM_TESTS[-1]) + FREE_PAIRS
    assert found.second or found.decide().verdict in ("unchanged", "inconclusive")
