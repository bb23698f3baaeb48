"""Rows that only one side has, and what each kind of row does to the exit status."""

import json

import pytest

from pt2bench.jobs.ab import paired_plan
from pt2bench.jobs.coverage import coverage_of
from pt2bench.measure.request import Request
from pt2bench.processes.sides import SideSpec, open_side
from pt2bench.report.verdicts import headline
from pt2bench.verdicts.compare import compare_rows, live_verdicts
from pt2bench.verdicts.outcomes import by_row, exit_status
from repositories import PAIRED, new_repository, write
from support import bench, bench_here, git, make_row

SCENARIO = """
from dataclasses import dataclass
from pt2bench import Scenario

@dataclass(frozen=True)
class Case:
    n: int = 0
    k: int = 0

cases = [Case(n) for n in {sizes}]
scenario = Scenario("s", Case, version={version}, presets=dict(quick=cases))
scenario.batches(lambda case: [1.0])
scenario.baseline(lambda case: abs, name="a")
for name in {variants!r}:
    scenario.variant(lambda case: abs, name=name, only_if=lambda case: case.n >= {least})
"""


def source(sizes=(1, 2), version=1, variants="b", least=0):
    return {"s.py": SCENARIO.format(sizes=sizes, version=version, variants=variants, least=least)}


@pytest.fixture
def left_out(tmp_path, monkeypatch):
    monkeypatch.chdir(new_repository(tmp_path / "repo", source()))

    def of(head, **asked):
        write(tmp_path / "repo", head)
        request = Request(["s.py"], **asked)
        spec = SideSpec(commit=git(".", "rev-parse", "HEAD"))
        with open_side(spec, "cpu", 1) as old, open_side(SideSpec(), "cpu", 1) as new:
            coverage = coverage_of(paired_plan(request)[0], request, old, new)
        return coverage.rows_left_out(request)

    return of


@pytest.mark.parametrize(
    ("head", "asked", "gone"),
    [
        ({"sizes": [1]}, {}, ["s/n=2/a", "s/n=2/b"]),
        ({"variants": "c"}, {}, ["s/n=1/b", "s/n=2/b"]),
        ({"least": 2}, {"flags": {"k": "5"}}, ["s/n=1 k=5/b"]),
        ({"sizes": [1]}, {"variants": ["a"]}, ["s/n=2/a"]),
        ({"sizes": [1]}, {"cases": ["n=1"]}, []),
    ],
)
def test_a_row_that_the_head_removed_is_reported_if_it_was_asked_for(left_out, head, asked, gone):
    assert by_row(left_out(source(**head), **asked)) == dict.fromkeys(gone, "not compared")


def test_a_raised_version_may_remove_rows(left_out):
    assert statuses(left_out(source(sizes=[1], version=2))) == [0, 1]


def statuses(verdicts):
    return [exit_status(verdicts, strict) for strict in (False, True)]


@pytest.mark.parametrize(
    ("base", "head", "expected"),
    [
        ({"compile_cold_s": 1}, {"compile_cold_s": 2}, [0, 0]),
        ({}, {"recompiles": 1}, [1, 1]),
        ({}, {"scenario_version": 2, "status": "wrong"}, [1, 1]),
        ({}, {"scenario_version": 2}, [0, 1]),
        (None, {}, [0, 1]),
        ({}, {"scenario_version": 2, "status": "unsupported"}, [3, 1]),
        ({"scenario_version": 2}, {}, [3, 1]),
        ({}, {"latency_s": 1}, [3, 1]),
        ({}, None, [3, 1]),
        ({"status": "unsupported"}, {}, [3, 1]),
    ],
)
def test_the_exit_status_without_and_with_strict(base, head, expected):
    rows = ([] if one is None else [make_row(**one)] for one in (base, head))
    assert statuses(compare_rows(*rows, None)) == expected


@pytest.mark.parametrize(
    ("base", "outcome"),
    [
        ("wrong", "improved"),
        ("fallback", "improved"),
        ("error", "not compared"),
        ("timeout", "not compared"),
        ("unsupported", "not compared"),
    ],
)
def test_only_a_base_that_gave_an_answer_can_be_improved_on(base, outcome):
    verdicts = live_verdicts(make_row(status=base, reason="the cause", graphs=2), make_row())
    assert list(by_row(verdicts).values()) == [outcome] and "the cause" in verdicts[0].reason
    assert any(one.verdict == "improvement" for one in verdicts) == (outcome == "improved")


def test_declared_failures_alone_compare_nothing():
    row = make_row(status="error", expected="error")
    verdicts = live_verdicts(row, row)
    assert statuses(verdicts) == [3, 1] and "nothing was compared" in headline(verdicts)
    assert statuses(verdicts + live_verdicts(make_row("b"), make_row("b"))) == [0, 0]


def test_a_renamed_variant_is_one_new_row_and_one_that_vanished(tmp_path):
    repo = new_repository(tmp_path / "repo", source(sizes=[1]))
    write(repo, source(sizes=[1], variants="c"))
    asked = ("s.py", *PAIRED, "--base", "HEAD", "--budget", "0.01", "--format", "json")
    verdicts = json.loads(bench("ab", *asked, cwd=repo, status=3).stdout)
    rows = {v["variant"]: (v["reason"], v["new"]) for v in verdicts if v["metric"] == "row"}
    assert rows == {"b": ("vanished: not in head", False), "c": ("new", True)}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ab gauc --base HEAD --processes 3", "unknown flag '--processes'"),
        ("ab gauc --base=", "--base is empty"),
        ("bisect gauc --good HEAD --processes 3", "unknown flag '--processes'"),
        ("bisect gauc --good HEAD --results r", "unknown flag '--results'"),
        ("bisect gauc --python a --python b --bad HEAD", "--bad does not apply"),
        ("bisect gauc --good HEAD --metric graphs --compile-time", "--compile-time does not"),
        ("nightly gauc --baseline-python p --rebuild-stack", "either --baseline-python"),
        ("nightly gauc --bisect-budget=-1", "takes seconds"),
        ("ci gate --accept why", "--accept applies to measure"),
        ("ci measure --measure=--results=r", "leave --results out"),
    ],
)
def test_a_flag_that_cannot_act_is_refused(repo, monkeypatch, words, message):
    monkeypatch.chdir(repo)
    assert message in bench_here(*words.split(), status=2).stderr
