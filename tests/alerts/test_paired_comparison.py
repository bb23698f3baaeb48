"""One row on two live sides."""

import re
from dataclasses import replace

import pytest

from pt2bench.jobs.paired_comparison import PairedComparison, Settings
from pt2bench.measure.plan import make_plan
from pt2bench.measure.references import References
from pt2bench.measure.request import Request
from pt2bench.measure.runner import Runner
from pt2bench.processes.pool import WorkerPool
from pt2bench.verdicts.replicates import FREE_PAIRS
from pt2bench.verdicts.sequential import INTERIM_TESTS
from support import PLANTED


@pytest.fixture(scope="module")
def pools():
    with WorkerPool("cpu", 1) as base, WorkerPool("cpu", 1) as head:
        yield base, head


def compare(pools, built_once=False, budget=180, **of_head):
    request = Request(
        [str(PLANTED / "unlucky.py")], preset="smoke", flags={"built_once": built_once}
    )
    (planned,) = make_plan(request)
    changed = replace(planned.named, case=replace(planned.named.case, **of_head))
    with References(pools[0]) as old, References(pools[1]) as new:
        base = Runner(planned, planned.variants[0], old)
        head = Runner(replace(planned, named=changed), planned.variants[0], new)
        found = PairedComparison(base, head, Settings(budget, threshold=0.5)).run()
    return {verdict.metric: verdict for verdict in found}


@pytest.mark.parametrize("built_once", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_unlucky_server_or_page_or_compile_raises_no_alarm(pools, built_once):
    found = compare(pools, built_once, at_first=0.005)
    assert found["status"].head == "ok" and found["recompiles"].verdict == "unchanged"
    assert found["latency_s"].verdict == "unchanged" and found["latency_s"].pairs > INTERIM_TESTS[0]


@pytest.mark.slow
def test_the_second_replicate_is_checked_too(pools):
    status = compare(pools, at_first=0.005, wrong_later=True)["status"]
    assert (status.verdict, status.head) == ("regression", "wrong")


@pytest.mark.slow
def test_replicates_that_disagree_to_the_end_are_both_quoted(pools, monkeypatch):
    monkeypatch.setattr("pt2bench.verdicts.replicates.INTERIM_TESTS", INTERIM_TESTS[:1])
    found = compare(pools, at_first=0.05)["latency_s"]
    assert (found.verdict, found.pairs) == ("inconclusive", INTERIM_TESTS[0] + FREE_PAIRS)
    first, second = map(float, re.findall(r"\d+\.\d\d", found.reason))
    assert first > found.ratio > second and "after a fresh start" in found.reason
