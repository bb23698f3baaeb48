import json

import pytest

from support import bench_here

HOSTILE = "<script>alert(1)</script>"


@pytest.fixture
def notify(tmp_path, issues):
    def report(*arguments, **outcomes):
        for job, outcome in outcomes.items():
            night = {"outcome": outcome, "run": HOSTILE, "baselines": [], "changed": []}
            night |= {"verdicts": [], "job": job, "stack": {"torch": "2.13.0"}}
            night |= {"hardware": "Test CPU", "hardware_key": "test-cpu"}
            (tmp_path / f"{job}.json").write_text(json.dumps(night))
        files = (tmp_path / f"{job}.json" for job in outcomes)
        return bench_here("notify", *files, *arguments).stdout.split()[0]

    return report


@pytest.mark.parametrize(
    "outcome", ["regression", "failing", "vanished", "no-figure", "baseline-lost"]
)
def test_there_is_one_issue_which_names_the_stack_and_the_hardware(notify, issues, outcome):
    assert [notify(cpu=one) for one in ("clean", outcome, outcome)] == [
        "nothing",
        "opened",
        "updated",
    ]
    (issue,) = issues()
    assert "&lt;script&gt;" in issue["body"] and "cpu: torch 2.13.0 on Test CPU" in issue["body"]
    assert [notify(cpu=one) for one in ("unconfirmed", "baseline-set")] == ["left"] * 2
    assert notify(cpu="clean") == "closed" and "Test CPU" in issues()[0]["closed"]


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


def test_a_verdict_of_the_first_release_is_read(tmp_path, issues):
    for outcome, action in (("regression", "opened"), ("clean", "closed")):
        night = {"outcome": outcome, "run": "r", "baselines": [], "changed": [], "verdicts": []}
        (tmp_path / outcome).write_text(json.dumps(night))
        assert bench_here("notify", tmp_path / outcome).stdout.startswith(action)
