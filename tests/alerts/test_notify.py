import json

import pytest

from pt2bench.causes import Cause
from pt2bench.jobs.notify import TITLE
from pt2bench.verdicts.compare import Verdict
from support import bench_here

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture
def notify(tmp_path, issues):
    def report(*arguments, verdicts=(), **outcomes):
        for job, outcome in outcomes.items():
            night = {"outcome": outcome, "run": HOSTILE, "baselines": [], "changed": []}
            night |= {"verdicts": verdicts, "job": job, "stack": {"torch": "2.13.0"}}
            night |= {"hardware": "Test CPU", "hardware_key": "test-cpu"}
            (tmp_path / f"{job}.json").write_text(json.dumps(night))
        files = (tmp_path / f"{job}.json" for job in outcomes)
        return bench_here("notify", *files, *arguments).stdout.split()[0]

    return report


@pytest.mark.parametrize(
    "outcome", ["regression", "failing", "vanished", "no-figure", "baseline-lost", "unconfirmed"]
)
def test_there_is_one_issue_which_names_the_stack_and_the_hardware(notify, issues, outcome):
    assert [notify(cpu=one) for one in ("clean", outcome, outcome)] == [
        "nothing",
        "opened",
        "updated",
    ]
    (issue,) = issues()
    assert "&lt;script&gt;" in issue["body"] and "cpu: torch 2.13.0 on Test CPU" in issue["body"]
    assert "comments" not in issue
    assert [notify(cpu=one) for one in ("redefined", "baseline-set")] == ["left"] * 2
    assert notify(cpu="clean") == "closed" and "Test CPU" in issues()[0]["closed"]


def test_the_issue_shows_the_three_largest_causes(notify, issues):
    empty = dict.fromkeys(Cause.__annotations__)
    causes = [empty | {"line": f"model.py:{ms}", "seconds": ms / 1000} for ms in (4, 3, 2, 1)]
    row = ("mine", "default", "step", "latency_s", "regression")
    slower = Verdict(*row, ratio=2.0, unit="seconds", causes=causes, unexplained=0.0)
    notify(cpu="regression", verdicts=[vars(slower)])
    (issue,) = issues()
    assert [f"model.py:{ms}" in issue["body"] for ms in (4, 3, 2, 1)] == [True, True, True, False]


def test_the_issue_waits_for_the_job_that_opened_it(notify):
    assert notify(cpu="clean", newest="regression") == "opened"
    assert notify(cpu="clean") == "left"
    assert notify(cpu="failing") == "updated"
    assert notify(cpu="clean") == notify(newest="clean") == "left"
    assert notify(cpu="clean", newest="clean") == "closed"


def test_an_expected_job_that_is_silent_is_an_alert(notify, issues):
    assert notify("absent.json", "--expect", "cpu,newest", cpu="clean") == "opened"
    assert "newest did not report" in issues()[0]["body"]
    assert notify("--expect", "cpu newest") == "updated"
    assert notify("--expect", "cpu", cpu="clean") == "closed"


def slower(variant, ratio):
    interval = {"ratio_low": 0.98 * ratio, "ratio_high": 1.02 * ratio, "pairs": 8}
    return vars(Verdict("s", "c", variant, "latency_s", "regression", ratio, **interval))


def test_each_new_regression_gets_one_comment(notify, issues):
    def told(*verdicts):
        before = len(issues()[0].get("comments", ()))
        notify(cpu="regression", verdicts=verdicts)
        return "".join(issues()[0].get("comments", ())[before:])

    notify(cpu="regression", verdicts=[slower("a", 1.5)])
    assert told(slower("a", 1.53)) == ""
    second = told(slower("a", 1.5), slower("b", 2))
    assert "s/c/b" in second and "s/c/a" not in second
    assert told(slower("a", 1.5), slower("b", 2)) == ""
    assert "3.00×" in told(slower("a", 3), slower("b", 2))

    unsettled = slower("b", 2) | {"verdict": "inconclusive", "reason": "unconfirmed: the budget"}
    assert told(slower("a", 3), unsettled) == told(slower("a", 3), slower("b", 2)) == ""
    assert told(slower("a", 3)) == ""
    assert "s/c/b" in told(slower("a", 3), slower("b", 2))


def test_a_regression_that_returns_while_another_job_holds_the_issue_is_told(notify, issues):
    notify(cpu="regression", newest="regression", verdicts=[slower("a", 2)])
    assert notify(cpu="clean") == "left"
    notify(cpu="regression", verdicts=[slower("a", 2)])
    (comment,) = issues()[0]["comments"]
    assert "cpu: s/c/a" in comment and "newest" not in comment


@pytest.mark.parametrize(
    ("issue", "action"),
    [
        ({"body": "<!-- pt2bench waits for: cpu -->\n\nof an earlier release"}, "updated"),
        ({"body": "## pt2bench nightly, run r\n\nof the first release"}, "updated"),
        ({"body": "written by hand"}, "opened"),
        ({"body": "<!-- pt2bench waits for: cpu -->", "author": "a visitor"}, "opened"),
    ],
)
def test_only_its_own_issue_is_adopted(notify, issues, tmp_path, issue, action):
    issue = {"number": 1, "title": TITLE, **issue}
    (tmp_path / "gh.json").write_text(json.dumps([issue]))
    assert notify(cpu="regression", verdicts=[slower("a", 2)]) == action
    assert notify(cpu="clean") == "closed"
    assert (issues()[0] == issue) == (action == "opened")


def test_a_verdict_of_the_first_release_is_read(tmp_path, issues):
    for outcome, action in (("regression", "opened"), ("clean", "closed")):
        night = {"outcome": outcome, "run": "r", "baselines": [], "changed": [], "verdicts": []}
        (tmp_path / outcome).write_text(json.dumps(night))
        assert bench_here("notify", tmp_path / outcome).stdout.startswith(action)
