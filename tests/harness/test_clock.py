"""Equal turns for equal code, a busy machine, and processes of two speeds."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pt2bench.measure import turns
from pt2bench.measure.budget import PRESETS
from pt2bench.measure.groups import groups
from pt2bench.measure.measurements import Measurements
from pt2bench.measure.rounds import Rounds
from pt2bench.measure.runner import Runner
from pt2bench.measure.turn_plan import TurnPlan, shared_speeds
from pt2bench.measure.turns import Turn
from pt2bench.protocol import TakeTurn, TurnTaken
from pt2bench.verdicts.compare import Change
from pt2bench.verdicts.sequential import Decision, outlasts_waiting
from pt2bench.worker.waiting import Waiting
from support import PLANTED, add_round, bench_here, by_variant, run_rows

SPEEDS = PLANTED / "speeds.py"
step_times = st.floats(-7, 1).map(lambda power: 10**power)


@given(step_times, st.floats(1, 1.4), st.lists(step_times, max_size=3), st.integers(1, 40))
def test_equal_variants_get_equal_turns_at_any_speed(seconds, noise, others, batches):
    speeds = shared_speeds([seconds, seconds * noise, *others])
    plan = TurnPlan.fitting(batches, speeds)
    for number in range(plan.parts):
        assert plan.turn(number, speeds[0]) == plan.turn(number, speeds[1])


@pytest.mark.parametrize("seconds", [2e-6, 50e-6, 1e-3])
def test_a_turn_lasts_five_milliseconds_however_quick_the_step(seconds):
    steps = TurnPlan.fitting(1, [seconds, seconds]).turn(0, seconds).steps
    assert steps * seconds == pytest.approx(0.005, rel=0.01)


def test_only_quick_steps_are_warmed_up():
    speeds = shared_speeds([0.024, 0.026, 0.3])
    plan = TurnPlan.fitting(2, speeds)
    assert [plan.turn(0, speed).warm_up_steps for speed in speeds] == [1, 1, 0]


@pytest.fixture
def scripted(monkeypatch):
    """Real workers, whose clocks read what the test says."""

    def script(reading):
        requests, call = [], Runner._call

        def scripted_call(runner, request):
            reply = call(runner, request)
            if not isinstance(request, TakeTurn):
                return reply
            requests.append(request)
            read = reading(runner.variant.name, len(requests))
            return TurnTaken(read["seconds"], read["waited"])

        monkeypatch.setattr(Runner, "_call", scripted_call)
        return requests

    return script


def test_a_cold_first_pass_does_not_shorten_one_twins_turns(tmp_path, scripted):
    def reading(name, number):
        return {"seconds": 60e-6 if number == 1 else 4e-6, "waited": 0}

    requests = scripted(reading)
    run_rows(tmp_path, SPEEDS)
    assert {size.steps for size in requests[4:]} == {1250}


def test_a_turn_that_waited_is_taken_again_and_the_table_says_so(tmp_path, scripted):
    def reading(name, number):
        busy = name == "other" and number % 3 > 0
        return {"seconds": 9e-3 if busy else 1e-3, "waited": 0.9 if busy else 0}

    scripted(reading)
    other = by_variant(run_rows(tmp_path, SPEEDS))["other"]
    assert other["latency_s"] == pytest.approx(1e-3)
    assert other["extra"]["retaken_turns"] > 0 and "waited_share" not in other["extra"]
    assert "were taken again" in bench_here("show", "--results", tmp_path).stdout


def test_a_machine_that_stays_busy_gives_no_confident_figure(tmp_path, scripted):
    readings = {"one": {"seconds": 10e-3, "waited": 0}, "other": {"seconds": 6e-3, "waited": 0.85}}
    scripted(lambda name, number: readings[name])
    other = by_variant(run_rows(tmp_path, SPEEDS))["other"]
    assert other["speedup_high"] > 10 and other["latency_low_s"] < 1e-3
    assert "The machine was busy" in bench_here("show", "--results", tmp_path).stdout


@pytest.mark.parametrize(
    ("verdict", "ratio", "stretches", "stands"),
    [
        ("unchanged", 1.0, (1.02, 1), True),
        ("unchanged", 1.0, (3, 3), False),
        ("regression", 1.5, (1, 2), False),
        ("regression", 4, (2, 2), True),
        ("improvement", 0.7, (2, 1), False),
        ("improvement", 0.7, (1, 2), True),
    ],
)
def test_ab_gives_no_verdict_that_waiting_could_overturn(verdict, ratio, stretches, stands):
    assert outlasts_waiting(Decision(Change(verdict), ratio), *stretches, 0.05) == stands


@pytest.mark.parametrize(("bias", "status"), [(1, 0), (1.2, 1)])
def test_the_controls_fail_if_the_clock_favours_a_twin(scripted, monkeypatch, bias, status):
    monkeypatch.setattr("pt2bench.jobs.calibrate.intervals.SCALES", {1e-3: "tiny"})
    monkeypatch.setitem(PRESETS, "quick", replace(PRESETS["smoke"], processes=None))
    scripted(lambda name, number: {"seconds": 1e-3 * (bias if name == "twin" else 1), "waited": 0})
    options = ("--only", "twins", "--trials", "1", "--threads", "1", "--format", "json")
    in_run, in_ab = json.loads(bench_here("calibrate", *options, status=status).stdout)
    assert in_run["met"] == (bias == 1) and in_ab["reading"] == "1 unchanged"


def test_numpy_gets_no_more_threads_than_torch(tmp_path):
    (file := tmp_path / "blas.py").write_text(
        SPEEDS.read_text()
        + "\n\n@scenario.variant\ndef with_numpy(case):\n"
        + "    import threadpoolctl\n"
        + "    assert {pool['num_threads'] for pool in threadpoolctl.threadpool_info()} == {1}\n"
        + "    return one(case)\n"
    )
    (row,) = run_rows(tmp_path / "results", file, "--variant", "with-numpy")
    assert row["status"] == "ok"


def test_retaking_ends_and_keeps_the_calmest_turn():
    offered = iter([Turn(5, 0.8), Turn(3, 0.6), Turn(2, 0.5), Turn(4, 0.7), Turn(9, 0.9)])
    assert turns.calm_turn(offered.__next__) == (Turn(2, 0.5), 4)


@pytest.mark.skipif(not os.access("/proc/self/schedstat", os.R_OK), reason="needs schedstat")
def test_waiting_behind_another_program_is_seen_and_sleeping_is_not():
    allowed, threads = os.sched_getaffinity(0), torch.get_num_threads()
    torch.set_num_threads(1)
    waiting = Waiting()
    time.sleep(0.3)
    asleep = waiting.share()
    os.sched_setaffinity(0, {min(allowed)})
    rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        waiting, until = Waiting(), time.thread_time() + 0.3
        while time.thread_time() < until:
            pass
        assert asleep < 0.2 < waiting.share()
    finally:
        rival.kill()
        rival.wait()
        os.sched_setaffinity(0, allowed)
        torch.set_num_threads(threads)


def ratio_and_latencies(first, second):
    runners = [mock.Mock(measurements=Measurements(1)) for _ in range(2)]
    rounds = Rounds()
    for times in zip(first, second, strict=True):
        add_round(rounds, dict(zip(runners, times, strict=True)))
    return rounds.ratio(*runners, tail=0.01), list(rounds.latencies(runners).values())


@given(st.integers(0, 999), st.integers(2, 20), st.integers(2, 20))
def test_two_groups_are_not_averaged(seed, quick, slow):
    rng = np.random.default_rng(seed)
    eager = rng.permutation([230] * quick + [950] * slow) * rng.lognormal(0, 0.02, quick + slow)
    compiled = 170 * rng.lognormal(0, 0.02, quick + slow)
    assert sorted(map(len, groups(eager.tolist()))) == sorted([quick, slow])
    (centre, low, high), (first, second) = ratio_and_latencies(eager.tolist(), compiled.tolist())
    assert low < 1.45 and high > 5.2 and not 1.5 < centre < 5
    assert first / second == pytest.approx(centre)


def test_a_state_that_slows_both_twins_leaves_them_tied():
    noise = np.random.default_rng(0).lognormal(0, 0.003, (2, 8))
    one, other = (noise * [1, 4, 4, 1, 1, 4, 1, 4]).tolist()
    ratio, latencies = ratio_and_latencies(one, other)
    assert ratio.is_tie and latencies == pytest.approx([1, 1], rel=0.01)


@pytest.mark.parametrize("count", [4, 6, 12, 40])
def test_ordinary_noise_is_seldom_split(count):
    runs = np.random.default_rng(0).lognormal(0, 0.06, (500, count)).tolist()
    assert sum(len(groups(run)) > 1 for run in runs) <= 2


def test_a_run_names_its_groups(tmp_path):
    options = ("--log", tmp_path / "log", "--processes", "6")
    row = by_variant(run_rows(tmp_path / "results", SPEEDS, *options))["of-two-minds"]
    assert [group["processes"] for group in row["extra"]["groups"]] == [4, 2]
    assert row["latency_high_s"] > 0.04
    assert "fall into two groups" in bench_here("show", "--results", tmp_path / "results").stdout
