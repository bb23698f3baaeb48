import json
from unittest import mock

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from pt2bench.measure.intervals import estimate
from pt2bench.processes.pool import WorkerPool
from pt2bench.verdicts import replicates, sequential
from pt2bench.verdicts.steps import change_points, steps_and_drift
from support import bench, bench_here


@given(st.lists(st.floats(0.5, 2), min_size=3, max_size=20, unique=True))
def test_the_interval_is_students(values):
    theirs = scipy.stats.ttest_1samp(np.log(values), 0).confidence_interval()
    assert estimate(values)[1:] == pytest.approx(np.exp(theirs))


def test_intervals_cover_the_truth_95_times_in_100():
    draws = np.random.default_rng(0).lognormal(0, 0.1, (2000, 3))
    covered = sum(low <= 1 <= high for _, low, high in map(estimate, draws))
    assert 1870 <= covered <= 1930


def verdicts(ratio, spread, count, rows, threshold=0.05, pairs=64):
    draws = ratio * np.random.default_rng(1).lognormal(0, spread, (count, 2 * pairs))
    halves = (np.split(ratios, 2) for ratios in draws)
    return [replicates.replay(*both, pairs, rows, threshold).decide().verdict for both in halves]


def test_early_stopping_keeps_false_alarms_rare_even_in_wild_noise():
    assert verdicts(1.0, 0.3, 1000, rows=1).count("regression") <= 10


def test_real_changes_are_found_and_quiet_rows_end_unchanged():
    assert verdicts(1.1, 0.04, 200, rows=50).count("regression") >= 190
    assert set(verdicts(0.8, 0.04, 50, rows=50)) == {"improvement"}
    assert set(verdicts(1.0, 0.02, 50, rows=50)) == {"unchanged"}


def test_seven_percent_is_caught_by_default_and_three_at_a_threshold_of_two():
    assert verdicts(1.07, 0.03, 200, rows=50).count("regression") >= 190
    assert verdicts(1.03, 0.03, 200, rows=50, threshold=0.02).count("regression") >= 160
    assert "regression" not in verdicts(1.0, 0.03, 500, rows=50, threshold=0.02)


def test_more_rows_demand_more_evidence_and_three_pairs_are_never_enough():
    ratios = [1.09, 1.11, 1.10, 1.10]
    assert sequential.decide(ratios, rows=1).verdict == "regression"
    assert sequential.decide(ratios, rows=500).verdict == "inconclusive"
    assert sequential.decide([2.0] * 3, rows=1).verdict == "inconclusive"


@given(st.integers(0, 999), st.integers(8, 50))
def test_a_step_is_found_and_a_blip_is_not(seed, at):
    values = np.random.default_rng(seed).lognormal(0, 0.01, 60)
    values[3] *= 2
    assert change_points(list(values)) == []
    values[at:] *= 1.2
    assert [step.index for step in change_points(list(values))] == [at]


@given(st.integers(0, 999), st.sampled_from([1, 2, 3, 8]), st.sampled_from([1, 3, 40, 300]))
def test_eight_steps_of_four_percent_are_drift(seed, runs_a_step, quiet):
    levels = np.r_[np.zeros(quiet), np.repeat(np.arange(1, 9), runs_a_step), np.full(quiet // 8, 8)]
    values = 1.04**levels * np.random.default_rng(seed).lognormal(0, 0.005, len(levels))
    (drift,) = (step for step in steps_and_drift(list(values)) if step.kind == "drift")
    assert 1.2 < drift.after / drift.before < 1.45
    assert abs(drift.index - quiet) <= runs_a_step + 5  # Half of the widest window.


@given(st.integers(0, 999), st.sampled_from([0.005, 0.03, 0.1]), st.integers(20, 300))
def test_noise_and_a_single_step_are_not_drift(seed, spread, count):
    values = np.random.default_rng(seed).lognormal(0, spread, count)
    assert all(step.kind == "step" for step in steps_and_drift(list(values)))
    values[count // 2 :] *= 1.5
    assert all(step.kind == "step" for step in steps_and_drift(list(values)))


def test_real_histories(public_data):
    for file, expected in (("otava_tigerbeetle.csv", [15, 71]), ("pyperf_telco.json", [])):
        done = bench("history", "--series", public_data / file, "--format", "json")
        assert [step["index"] for step in json.loads(done.stdout)] == expected


@pytest.mark.slow
def test_calibration_counts_its_trials(monkeypatch):
    monkeypatch.setattr("pt2bench.jobs.calibrate.intervals.LOOP_SECONDS", 0.02)
    monkeypatch.setattr("pt2bench.jobs.calibrate.alerts.usable_cpus", lambda: 1)  # No neighbour.
    options = "--trials 1 --rows 2 --budget 0.1 --threads 1 --format json"
    with mock.patch.object(WorkerPool, "renew") as renew:
        done = bench_here("calibrate", *options.split())
    assert renew.called
    *timed, recompile = json.loads(done.stdout)
    checks = [check["check"] for check in timed[0]["intervals"]]
    at_each_scale = ["twins in run", "twins in ab", "against a plain loop"]
    assert checks == [*at_each_scale * 4, "twins in run", "planted 5%", "planted 5%"]
    assert [row["extra %"] for row in timed] == [0, 7, 3] * 2
    assert all(row["regression"] + row["unchanged"] + row["other"] == 1 for row in timed)
    assert all(row["improvement"] == row["timely"] == 0 for row in timed)  # In a tenth of a second.
    assert all(row["pairs"] >= 1 for row in timed) and recompile["regression"] == 1
