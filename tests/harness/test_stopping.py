"""The estimator and the stopping rule, on drawn times whose truth is known."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from pt2bench.measure import stopping
from pt2bench.measure.intervals import Interval, levels
from pt2bench.measure.plan import Request
from pt2bench.measure.slices import Slicing
from pt2bench.measure.stopping import Stake
from pt2bench.scenarios import gauc

RUNS, MOST = 4000, 120
LOOKS = np.arange(2, MOST + 1)


def intervals_at_stopping(ratio, spread, stake):
    logs = np.random.default_rng(0).normal(np.log(ratio), spread, (RUNS, MOST))
    means = logs.cumsum(1)[:, 1:] / LOOKS
    variances = ((logs**2).cumsum(1)[:, 1:] - LOOKS * means**2) / (LOOKS - 1)
    halves = scipy.stats.t.isf(stopping.TAIL_WITH_LOOKS, LOOKS - 1) * np.sqrt(variances / LOOKS)
    for run in np.exp(np.stack([means, means - halves, means + halves], -1)).tolist():
        for count, look in enumerate(map(Interval._make, run), 2):
            if stopping.is_known(look, count, 0.02, stake):
                break
        yield look


@pytest.mark.parametrize("spread", [0.01, 0.03, 0.06])
@pytest.mark.parametrize("ratio", [1, 1.005, 1.02, 1.05, 1.3, 2])
def test_intervals_hold_the_truth_95_times_in_100_despite_the_looks(ratio, spread):
    found = intervals_at_stopping(ratio, spread, Stake.SPEEDUP | Stake.LEAD)
    covered = sum(low <= ratio <= high for _, low, high in found)
    assert scipy.stats.binomtest(covered, RUNS, 0.95, "less").pvalue > 0.01


def test_a_close_race_ends_decided_and_precise():
    for ratio in intervals_at_stopping(1.015, 0.02, Stake.SPEEDUP | Stake.LEAD):
        assert ratio.half_width <= 0.02 and (ratio.is_tie or ratio.shows_order)


def test_time_goes_where_the_order_is_in_doubt():
    noise = np.random.default_rng(0).lognormal(0, 0.04, (3, 8))
    times = (noise * [[50], [1], [1.05]]).tolist()
    assert [doubt.pair for doubt in stopping.doubts(times, [True] * 3, 0, 0.02)] == [(1, 2)]


def test_an_arm_that_stopped_early_is_not_charged_for_later_drift():
    slow, quick = levels([[2, 2], [1, 1, 4, 4]])
    assert slow / quick == pytest.approx(2)


@given(st.integers(0, 999), st.integers(2, 5))
def test_drift_and_a_spike_cancel_but_a_slow_batch_counts(seed, arms):
    rng = np.random.default_rng(seed)
    costs = rng.uniform(1, 9, (arms, 3))
    slices = np.tile(costs, 7) * rng.lognormal(0, 0.3, 21)
    slices[rng.integers(arms), rng.integers(21)] *= 20
    found = Slicing(batches=3, parts=3).step_seconds(slices.tolist())
    # Drift weighs the parts a little differently, and nothing else is left of it.
    weights = np.linalg.lstsq(costs, found, rcond=None)[0]
    assert costs @ weights == pytest.approx(found, rel=0.02)
    steady = Slicing(3, 3).step_seconds(np.tile(costs, 7).tolist())
    assert steady == pytest.approx(costs.mean(1))


@given(st.integers(1, 300), st.lists(st.floats(1e-6, 1), min_size=1, max_size=4))
def test_the_slices_of_a_pass_visit_every_batch_equally(batches, speeds):
    slicing = Slicing.fitting(batches, speeds)
    for speed in speeds:
        visits = np.zeros(batches)
        for size in (slicing.slice(number, speed) for number in range(slicing.parts)):
            np.add.at(visits, (size["first"] + np.arange(size["steps"])) % batches, 1)
        assert visits.min() == visits.max() > 0


def test_a_costly_case_gets_a_longer_budget_unless_one_was_given():
    usual, given = (Request(budget=budget).effort(gauc.scenario) for budget in (None, 5))
    assert usual.paced(3) == usual
    assert (usual.paced(90).budget, given.paced(90).budget) == (3 * usual.budget, 5)
