"""The estimator and the stopping rule, on drawn times whose truth is known."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from pt2bench.measure.budget import Budget
from pt2bench.measure.measurements import Measurements
from pt2bench.measure.request import Request
from pt2bench.measure.rounds import Rounds
from pt2bench.measure.turn_plan import TurnPlan
from pt2bench.measure.until_known import UntilKnown
from pt2bench.scenarios import gauc
from support import add_round

RUNS = 250


@dataclass(eq=False)
class Drawn:
    """Stands for a runner whose true time is known. Each of its rounds takes one second."""

    variant: SimpleNamespace
    planned: SimpleNamespace
    truth: float
    measurements: Measurements = field(default_factory=lambda: Measurements(1))
    has_time = True
    cold_seconds = rough_step_seconds = 0


def drawn(*truths, most_rounds=40):
    variants = [SimpleNamespace(name=str(number)) for number in range(len(truths))]
    planned = SimpleNamespace(
        budget=Budget(timeout=1, seconds=most_rounds, share_for_minor_ratios=1),
        scenario=SimpleNamespace(baseline_and_peers=lambda: variants),
    )
    return [Drawn(one, planned, truth) for one, truth in zip(variants, truths, strict=True)]


def measure(runners, rng, spread):
    """Give the real criterion its rounds. `spread` is that of a ratio of two times."""
    criterion, rounds = UntilKnown(runners), Rounds()
    while criterion.unfinished(rounds):
        drift = rng.lognormal(0, 0.1)
        times = {
            one: one.truth * drift * rng.lognormal(0, spread / 2**0.5)
            for one in criterion.unfinished(rounds)
        }
        add_round(rounds, times)
    return criterion, rounds


def interval_at_stopping(ratio, rng, spread, **options):
    baseline, other = runners = drawn(ratio, 1, **options)
    criterion, rounds = measure(runners, rng, spread)
    return rounds.ratio(baseline, other, criterion.tail(rounds, *runners))


@pytest.mark.parametrize(
    ("spread", "most_rounds"), [(0.01, 40), (0.03, 40), (0.06, 40), (0.02, 6), (0.03, 10)]
)
def test_intervals_hold_the_truth_95_times_in_100_despite_the_interim_tests(spread, most_rounds):
    rng, covered = np.random.default_rng(0), []
    for ratio in (1, 1.02, 1.05, 1.3):
        found = [
            interval_at_stopping(ratio, rng, spread, most_rounds=most_rounds) for _ in range(RUNS)
        ]
        covered.append(sum(one.low <= ratio <= one.high for one in found))
    assert scipy.stats.binomtest(min(covered), RUNS, 0.95, "less").pvalue > 0.01
    assert sum(covered) >= 0.95 * RUNS * len(covered)


def test_a_close_pair_ends_decided_and_precise():
    rng = np.random.default_rng(0)
    for _ in range(50):
        ratio = interval_at_stopping(1.015, rng, 0.02, most_rounds=120)
        assert ratio.half_width <= 0.02 and (ratio.is_tie or ratio.shows_order)


def test_equal_code_seldom_wins():
    rng = np.random.default_rng(0)
    ratios = [interval_at_stopping(1, rng, spread=0.012) for _ in range(1000)]
    assert sum(ratio.shows_order and not ratio.is_tie for ratio in ratios) <= 4


def test_time_goes_where_the_order_is_in_doubt():
    runners = drawn(50, 1, 1.05)
    _, rounds = measure(runners, np.random.default_rng(0), spread=0.05)
    far, *close = (len(rounds.times(one)) for one in runners)
    assert min(close) >= 3 * far


def test_the_budget_ends_a_pair_that_stays_in_doubt():
    runners = drawn(1, 1.01, most_rounds=10)
    criterion, rounds = measure(runners, np.random.default_rng(0), spread=0.2)
    assert len(rounds) == 12 and criterion.stopped_on(runners[0], rounds) == "budget"


def test_a_slow_step_gets_six_rounds_unless_its_budget_was_given():
    for is_given, expected in ((False, 6), (True, 3)):
        runners = drawn(1, 1.01)
        runners[0].planned.budget = Budget(timeout=1, seconds=1, seconds_are_given=is_given)
        assert len(measure(runners, np.random.default_rng(0), spread=0.2)[1]) == expected


def test_a_variant_that_stopped_early_is_not_charged_for_later_drift():
    (slow, quick), rounds = drawn(2, 1), Rounds()
    for times in ({slow: 2, quick: 1}, {slow: 2, quick: 1}, {quick: 4}, {quick: 4}):
        add_round(rounds, times)
    latencies = rounds.latencies([slow, quick])
    assert latencies[slow] / latencies[quick] == pytest.approx(2)


@given(st.integers(0, 999), st.integers(2, 5))
def test_drift_and_a_spike_cancel_but_a_slow_batch_counts(seed, variants):
    rng = np.random.default_rng(seed)
    costs = rng.uniform(1, 9, (variants, 3))
    turns = np.tile(costs, 7) * rng.lognormal(0, 0.3, 21)
    turns[rng.integers(variants), rng.integers(21)] *= 20
    found = TurnPlan(batches=3, parts=3).step_seconds(turns.tolist())
    # Drift weighs the parts a little differently, and nothing else is left of it.
    weights = np.linalg.lstsq(costs, found, rcond=None)[0]
    assert costs @ weights == pytest.approx(found, rel=0.02)
    steady = TurnPlan(3, 3).step_seconds(np.tile(costs, 7).tolist())
    assert steady == pytest.approx(costs.mean(1))


@given(st.integers(1, 300), st.lists(st.floats(1e-6, 1), min_size=1, max_size=4))
def test_the_turns_of_a_pass_visit_every_batch_equally(batches, speeds):
    plan = TurnPlan.fitting(batches, speeds)
    for speed in speeds:
        visits = np.zeros(batches)
        for size in (plan.turn(number, speed) for number in range(plan.parts)):
            np.add.at(visits, (size.first_batch + np.arange(size.steps)) % batches, 1)
        assert visits.min() == visits.max() > 0


def test_a_costly_case_gets_a_longer_budget_unless_one_was_given():
    usual, given = (Request(budget=budget).budget_for(gauc.scenario) for budget in (None, 5))
    assert usual.paced(3, step_seconds=0.1) == usual
    assert usual.paced(3, step_seconds=1).seconds == 4 * usual.seconds
    assert (usual.paced(90).seconds, given.paced(90).seconds) == (3 * usual.seconds, 5)
