"""One row on two live sides."""

import re
from dataclasses import replace

import pytest

from pt2bench.jobs.duel import Duel, Terms
from pt2bench.measure.held_arm import arm_for
from pt2bench.measure.plan import Request, make_plan
from pt2bench.measure.references import References
from pt2bench.processes.pool import WorkerPool
from pt2bench.verdicts.sequential import LOOKS
from pt2bench.verdicts.sittings import FREE_PAIRS
from support import PLANTED


@pytest.fixture(scope="module")
def pools():
    with WorkerPool("cpu", 1) as base, WorkerPool("cpu", 1) as head:
        yield base, head


def duel(pools, held=False, budget=180, **of_head):
    request = Request([str(PLANTED / "unlucky.py")], preset="smoke", flags={"held": held})
    (planned,) = make_plan(request)
    changed = replace(planned.named, case=replace(planned.named.case, **of_head))
    with References(pools[0]) as old, References(pools[1]) as new:
        base = arm_for(planned, planned.variants[0], old)
        head = arm_for(replace(planned, named=changed), planned.variants[0], new)
        found = Duel(base, head, Terms(budget, threshold=0.5)).run()
    return {verdict.metric: verdict for verdict in found}


@pytest.mark.parametrize("held", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_unlucky_server_or_page_or_compile_raises_no_alarm(pools, held):
    found = duel(pools, held, at_first=0.005)
    assert found["status"].head == "ok" and found["recompiles"].verdict == "unchanged"
    assert found["latency_s"].verdict == "unchanged" and found["latency_s"].pairs > LOOKS[0]


@pytest.mark.slow
def test_the_second_sitting_is_checked_too(pools):
    status = duel(pools, at_first=0.005, wrong_later=True)["status"]
    assert (status.verdict, status.head) == ("regression", "wrong")


@pytest.mark.slow
def test_sittings_that_disagree_to_the_end_are_both_quoted(pools, monkeypatch):
    monkeypatch.setattr("pt2bench.verdicts.sittings.LOOKS", LOOKS[:1])
    found = duel(pools, at_first=0.05)["latency_s"]
    assert (found.verdict, found.pairs) == ("inconclusive", LOOKS[0] + FREE_PAIRS)
    first, second = map(float, re.findall(r"\d+\.\d\d", found.reason))
    assert first > found.ratio > second and "after a fresh start" in found.reason


def test_sides_that_time_a_device_in_different_ways_give_no_ratio(pools, monkeypatch):
    newest = pools[1].wire_version
    monkeypatch.setitem(pools[0].facts, "wire", newest - 1)
    assert duel(pools, budget=0)["latency_s"].ratio
    monkeypatch.setattr(type(pools[0].device), "timer_since_wire", newest)
    found = duel(pools, budget=0)["latency_s"]
    assert (found.verdict, found.ratio) == ("inconclusive", None) and "another way" in found.reason
