"""How long a round lasts, and which variants stay in it."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pt2bench.measure.measurements import Measurements
from pt2bench.measure.steadiness import ERROR_PER_PRECISION, unsteady
from pt2bench.measure.turn_plan import TurnPlan

PRECISION = 0.02


def runners(count):
    return [mock.Mock(measurements=Measurements(1)) for _ in range(count)]


def take_round(truths, noise, rng):
    """Return each variant's turns, taken until it is steady. The first is the baseline."""
    everyone = runners(len(truths))
    turns = {runner: [] for runner in everyone}
    present = set(everyone)
    while len(present) > 1:
        drift = rng.lognormal(0, 0.2)
        for runner, truth in zip(everyone, truths, strict=True):
            if runner in present:
                turns[runner].append(truth * drift * rng.lognormal(0, noise))
        if len(turns[everyone[0]]) >= 3:
            present &= unsteady(turns, 1, everyone[0], PRECISION)
    return list(turns.values())


@pytest.mark.parametrize("noise", [0.02, 0.04])
def test_a_round_ends_near_the_error_that_it_aims_for(noise):
    rng = np.random.default_rng(0)
    errors = []
    for _ in range(150):
        first, second = TurnPlan(1, 1).step_seconds(take_round([1.05, 1], noise, rng))
        errors.append(np.log(first / second / 1.05))
    assert np.std(errors) == pytest.approx(ERROR_PER_PRECISION * PRECISION, rel=0.45)


def test_a_variant_that_is_far_from_the_rest_leaves_early():
    baseline, close, far = map(len, take_round([1, 1.05, 30], 0.05, np.random.default_rng(0)))
    assert baseline == close >= 5 * far


def test_parts_of_unlike_ratios_are_not_taken_for_noise():
    first, second = runners(2)
    turns = {first: [1, 1] * 5, second: [0.8, 1.3] * 5}
    assert not unsteady(turns, 2, first, PRECISION)
    assert unsteady(turns, 1, first, PRECISION) == {first, second}


@given(st.integers(0, 999))
def test_a_variant_that_left_early_is_not_credited_with_later_drift(seed):
    drift = np.random.default_rng(seed).lognormal(0, 0.1, 20) * np.repeat([1, 3], [4, 16])
    turns = [list(drift), list(1.1 * drift), list(5 * drift[:4])]
    first, second, early = TurnPlan(1, 1).step_seconds(turns)
    assert (second / first, early / first) == pytest.approx((1.1, 5), rel=0.01)
