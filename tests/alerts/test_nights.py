"""Nights: their outcomes from stored rows, and live in a user's repository."""

import json
import shutil
import warnings

import pytest

from pt2bench.environment import rebuild
from pt2bench.jobs.nightly import Confirmation, judge
from pt2bench.measure.request import Request
from pt2bench.report.night import night_markdown
from pt2bench.results import baselines
from repositories import FILE, commit, regressions, write
from support import SMALL, bench, bench_here, commit_all, git, make_row, store_run

OTHER_CPU = {"hardware_key": "other-cpu", "threads": 4}
WRONG = {"status": "wrong", "latency_s": None, "reason": "off by 1"}
MISSING = {"status": "unsupported", "latency_s": None, "reason": "no fbgemm"}


@pytest.fixture
def night(tmp_path):
    days = iter(range(100))

    def judged(*rows, how=None, **manifest):
        run = store_run(tmp_path, rows, next(days), **manifest)
        return judge(run, Request(), Confirmation(budget=1, **how or {}))

    return judged


def accept(night, *patterns):
    baselines.accept_known_change(night.run, "known", patterns)


def test_a_failing_row_never_becomes_a_baseline_by_itself(night):
    good, bad = make_row("a"), make_row("b", **WRONG)
    assert [night(good, bad).outcome for _ in range(2)] == ["failing"] * 2
    assert night(good, bad, **OTHER_CPU).outcome == "failing"
    assert night(good, make_row("b", scenario_version=2, **WRONG)).outcome == "failing"
    assert night(good, make_row("b")).outcome == "clean"
    assert night(good, bad).outcome == "regression"


def test_an_accepted_failure_is_clean_until_it_changes_or_is_mended(night):
    good, bad = make_row("a"), make_row("b", **WRONG)
    accept(night(good, bad))
    assert night(good, bad).outcome == "clean"
    assert night(good, make_row("b", **WRONG | {"status": "error"})).outcome == "failing"
    assert night(good, make_row("b")).outcome == "clean"
    assert night(good, bad).outcome == "regression"


def test_a_declared_failure_is_no_alert(night):
    rows = make_row("a"), make_row("b", expected="wrong", **WRONG)
    assert [night(*rows).outcome for _ in range(2)] == ["baseline-set", "clean"]


def test_a_night_with_no_figure_sets_no_baseline(night):
    assert [night(make_row(**MISSING)).outcome for _ in range(2)] == ["no-figure"] * 2
    assert night(make_row()).outcome == "baseline-set"
    accept(night(make_row(**MISSING)))
    assert night(make_row(**MISSING)).outcome == "clean"


def test_a_vanished_row_alerts_until_it_is_accepted(night):
    night(make_row("a"), make_row("b"))
    first, last = night(make_row("a")), night(make_row("a"))
    assert first.outcome == last.outcome == "vanished"
    accept(last, "*/b")
    assert night(make_row("a")).outcome == "clean"


@pytest.mark.parametrize("loss", ["rows", "log"])
def test_an_emptied_baseline_alerts_until_another_is_accepted(night, loss):
    folder = night(make_row()).run.folder
    if loss == "rows":
        (folder / "rows.jsonl").write_text("")
    else:
        shutil.rmtree(folder.parent / "baselines")
    with warnings.catch_warnings(action="ignore"):
        first, last = night(make_row()), night(make_row())
    assert first.outcome == last.outcome == "baseline-lost"
    accept(last)
    assert night(make_row()).outcome == "clean"


def test_statuses_counts_and_acceptance_hold_across_hardware(night):
    night(make_row())
    assert night(make_row(peak_bytes=9000), **OTHER_CPU).outcome == "unconfirmed"
    assert night(make_row(**MISSING), **OTHER_CPU).outcome == "regression"
    last = night(make_row(recompiles=1), **OTHER_CPU)
    assert last.outcome == "regression"
    accept(last)
    assert night(make_row(recompiles=1)).outcome == "unconfirmed"
    asked = {"request": {"threads": 4}, "hardware_key": "third-cpu", "threads": 8}
    assert night(make_row(), **asked).outcome == "baseline-set"


def test_what_the_first_release_adopted_is_read_without_its_accidents(night, tmp_path):
    first = store_run(tmp_path, [make_row("a"), make_row("b", **WRONG)], day=-2)
    second = store_run(tmp_path, [make_row("a", recompiles=1)], day=-1, hardware_key="other-cpu")
    for number, run in enumerate((first, second)):
        entry = {"track": ["cpu", 2, "perf_counter", "quick"], "run": run.id, "rows": None}
        (folder := run.folder.parent / "baselines").mkdir()
        (folder / f"2025{number}.json").write_text(
            json.dumps(entry | {"reason": "the first night"})
        )
    assert night(make_row("a"), make_row("b", **WRONG)).outcome == "failing"
    assert night(make_row("a", recompiles=1), hardware_key="other-cpu").outcome == "regression"


def test_drift_adds_up_and_what_cannot_be_rebuilt_is_unconfirmed(night):
    nights = [night(make_row(latency_s=1.03**day)) for day in range(3)]
    assert [one.outcome for one in nights] == ["baseline-set", "clean", "unconfirmed"]
    assert "unconfirmed: the baseline's commit" in nights[2].verdicts[-1].reason


def exit_statuses(night):
    return [night.exit_status(strict) for strict in (False, True)]


def test_an_unsettled_night_has_its_own_status_and_a_redefined_row_passes(night):
    assert exit_statuses(night(make_row())) == [0, 0]
    assert exit_statuses(night(make_row(latency_s=0.067))) == [3, 1]
    assert exit_statuses(night(make_row(), make_row("new"))) == [0, 0]
    raised = night(make_row(scenario_version=2), make_row("new"))
    assert raised.outcome == "redefined" and exit_statuses(raised) == [0, 1]


def test_a_first_night_with_edits_sets_no_baseline(night):
    for first in (night(make_row(), dirty=True), night(make_row(), dirty=True)):
        assert exit_statuses(first) == [3, 1] and "Commit the file" in night_markdown(
            first.to_dict()
        )
    assert [night(make_row()).outcome for _ in range(2)] == ["baseline-set", "clean"]


def test_nights_on_a_stored_baseline_with_edits_are_unsettled_until_one_is_accepted(
    night, tmp_path
):
    edited = store_run(tmp_path, [make_row()], day=-1, dirty=True)
    baselines.accept(edited, baselines.FIRST_NIGHT, [make_row().name], automatic=True)
    assert night(make_row(recompiles=1)).outcome == "regression"
    last = night(make_row())
    assert last.outcome == "unconfirmed" and "bench accept" in last.doubt
    accept(last)
    assert night(make_row()).outcome == "clean"


def test_a_row_that_could_not_be_paired_is_unsettled(night):
    checked = make_row("checked", status="checked", latency_s=None)
    night(checked, make_row())
    unpaired = night(checked, make_row(), how={"every_row": True})
    doubts = {(v.variant, v.metric) for v in unpaired.verdicts if v.verdict == "inconclusive"}
    assert doubts == {("checked", "answer"), ("eager", "latency_s")}


def test_the_threshold_and_compile_time_choose_the_suspects(night):
    night(make_row(compile_cold_s=1))
    slower = make_row(latency_s=0.0103, compile_cold_s=2)
    assert night(slower).outcome == "clean"
    assert night(slower, how={"threshold": 0.02}).outcome == "unconfirmed"
    assert night(slower, how={"compile_time": True}).outcome == "unconfirmed"


def test_new_rows_are_watched_and_rows_are_accepted_one_by_one(night):
    night(make_row("a"))
    night(make_row("a"), make_row("b"))
    worse = [make_row(name, recompiles=1) for name in "ab"]
    accept(night(*worse), "*/a")
    assert [v.variant for v in night(*worse).verdicts if v.verdict == "regression"] == ["b"]
    assert night(*worse, threads=64).outcome == "baseline-set"


def test_a_case_that_does_not_fit_is_skipped_with_its_reason(tmp_path):
    asked = ("jagged-embedding", "--rows", "10000000000000", "--variant", "aten", *SMALL)
    summary = bench_here("nightly", *asked, "--results", tmp_path, status=1).stdout
    assert "No row gave a figure" in summary and "skipped: it needs about" in summary


def test_a_rebuilt_stack_installs_torchrec_last_and_alone():
    versions = {"torch": "2.14.1", "fbgemm": "1.9.0", "torchrec": "1.9.2"}
    first, second = rebuild.install_commands(versions, "cpu")
    assert {"torch==2.14.1", "fbgemm-gpu-cpu==1.9.0"} <= set(first)
    assert second == ["--no-deps", "torchrec==1.9.2"]


@pytest.mark.slow
def test_a_run_of_nights(repo):
    def live(status=0):
        asked = (FILE, *SMALL, "--budget", "60", "--format", "json")
        return json.loads(bench("nightly", *asked, cwd=repo, status=status).stdout)

    commit(repo, dynamic=True)
    assert live()["outcome"] == "baseline-set"
    (latency,) = (v for v in live()["verdicts"] if v["metric"] == "latency_s")
    assert (latency["verdict"], latency["reason"]) == ("unchanged", None) and latency["pairs"] >= 4

    culprit = commit(repo, dynamic=False)
    commit(repo, dynamic=False)
    verdict = live(status=1)
    assert "size mismatch" in regressions(verdict["verdicts"])["recompiles"]["reason"]
    assert [found["commit"] for found in verdict["culprits"]] == [culprit]

    bench("accept", "--reason", "a better model", cwd=repo)
    commit(repo, dynamic=False, seconds=0.01)
    ((metric, found),) = regressions(live(status=1)["verdicts"]).items()
    assert metric == "latency_s" and "confirmed" in found["reason"]
    assert found["causes"][0]["line"].startswith("scenario.py:")
    bench("report", cwd=repo)
    assert (repo / "report.html").read_text().count("<title>Alert in") == 2


@pytest.mark.slow
def test_a_night_builds_what_it_stores_and_what_it_pairs(repo):
    def live(status):
        build = ("--build", "cp settings.in shop/settings.py", "--bisect-budget", "0")
        asked = (FILE, *SMALL, *build, "--budget", "0.01", "--format", "json")
        return json.loads(bench("nightly", *asked, cwd=repo, status=status).stdout)

    git(repo, "mv", "shop/settings.py", "settings.in")
    write(repo, {".gitignore": "settings.py\nresults\n"})
    commit_all(repo)
    write(repo, {"shop/__init__.py": ""})
    assert "untracked file" in live(status=3)["doubt"]
    commit_all(repo)
    assert live(status=0)["outcome"] == "baseline-set"
    write(repo, {"settings.in": (repo / "settings.in").read_text() + "ADDED = 2\n"})
    commit_all(repo)
    assert list(regressions(live(status=1)["verdicts"])) == ["answer"]
    assert not (repo / "shop/settings.py").exists()
