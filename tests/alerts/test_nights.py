"""Live comparisons in a temporary git repository."""

import json
import shutil
import sys

import pytest

from pt2bench.environment import rebuild
from pt2bench.jobs.nightly import Confirmation, judge
from pt2bench.measure.plan import Request
from pt2bench.results import baselines
from support import SMALL, bench, bench_here, commit_all, git, make_row, store_run

SCENARIO = """
import time
from dataclasses import dataclass
from pt2bench import Scenario
import settings

@dataclass(frozen=True)
class Case:
    backend: str = "eager"

scenario = Scenario("mine", Case)

@scenario.batches
def batches(case):
    import torch
    return [torch.ones(3), torch.ones(4)]

@scenario.baseline
def step(case):
    import torch
    compiled = torch.compile(lambda x: x + 1, backend="eager", dynamic=settings.DYNAMIC)
    return lambda x: time.sleep(settings.SECONDS) or compiled(x)
"""


def plant(repo, seconds=0.01, dynamic=True):
    # Python's bytecode cache would miss an edit of equal size in the same second.
    shutil.rmtree(repo / "__pycache__", ignore_errors=True)
    (repo / "settings.py").write_text(f"SECONDS = {seconds}\nDYNAMIC = {dynamic}\n")


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    repo = tmp_path / "repo"
    repo.mkdir()
    git(repo, "init", "--quiet")
    (repo / "mine.py").write_text(SCENARIO)
    (repo / ".gitignore").write_text("__pycache__\n")
    plant(repo)
    commit_all(repo)
    return repo


def regressions(verdicts):
    return {v["metric"]: v for v in verdicts if v["verdict"] == "regression"}


def test_a_run_of_nights(repo, tmp_path, monkeypatch):
    monkeypatch.chdir(repo)

    def night(status=0):
        commit_all(repo)
        options = ("--verdict", tmp_path / "verdict.json", "--budget", "60")
        summary = bench_here("nightly", repo / "mine.py", *SMALL, *options, status=status).stdout
        return summary, json.loads((tmp_path / "verdict.json").read_text())

    assert "set the baseline" in night()[0]
    assert not regressions(night()[1]["verdicts"])

    plant(repo, dynamic=False)
    summary, verdict = night(status=1)
    assert "recompiles" in regressions(verdict["verdicts"]) and "size mismatch" in summary

    plant(repo, seconds=0.02)
    ((metric, found),) = regressions(night(status=1)[1]["verdicts"]).items()
    assert metric == "latency_s" and found["pairs"] >= 4 and "confirmed" in found["reason"]

    bench("accept", "--reason", "a better model", cwd=repo)
    assert not regressions(night()[1]["verdicts"])
    bench("report", cwd=repo)
    assert (repo / "report.html").read_text().count("<title>Alert in") == 2


def test_ab_measures_each_sides_own_code_and_leaves_the_tree_alone(repo):
    plant(repo, seconds=0.005)
    before = git(repo, "status", "--porcelain")
    done = bench("ab", "mine.py", "--base", "HEAD", *SMALL, "--format", "json", cwd=repo)
    latency = next(v for v in json.loads(done.stdout) if v["metric"] == "latency_s")
    assert latency["verdict"] == "improvement" and latency["ratio"] < 0.8
    assert git(repo, "status", "--porcelain") == before == "M settings.py"


@pytest.mark.slow
def test_a_folder_against_an_interpreter_until_the_budget_ends(repo, tmp_path):
    plant(shutil.copytree(repo, tmp_path / "other"), dynamic=False)
    sides = ("--base", sys.executable, "--head", tmp_path / "other", "--budget", "0.01")
    done = bench("ab", "mine.py", *sides, *SMALL, "--format", "json", cwd=repo, status=1)
    verdicts = {v["metric"]: v["verdict"] for v in json.loads(done.stdout)}
    assert (verdicts["recompiles"], verdicts["latency_s"]) == ("regression", "inconclusive")


def test_code_that_leaks_in_from_the_working_tree_is_refused(repo):
    (repo / "lib").mkdir()
    git(repo, "mv", "settings.py", "lib")
    commit_all(repo)
    editable = {"PYTHONPATH": str(repo / "lib")}
    done = bench("ab", "mine.py", "--base", "HEAD", *SMALL, cwd=repo, env=editable, status=2)
    assert "'settings' was imported from the working tree" in done.stderr


def judged(results, day, *rows, **manifest):
    return judge(store_run(results, rows, day, **manifest), Request(), Confirmation(budget=1))


def test_drift_adds_up_and_what_cannot_be_rebuilt_is_unconfirmed(tmp_path):
    nights = [judged(tmp_path, day, make_row(latency_s=1.03**day)) for day in range(3)]
    assert [night.outcome for night in nights] == ["baseline-set", "clean", "unconfirmed"]
    assert "unconfirmed: the baseline's commit" in nights[2].verdicts[-1].reason


def test_new_rows_are_watched_and_rows_are_accepted_one_by_one(tmp_path):
    judged(tmp_path, 0, make_row("a"))
    judged(tmp_path, 1, make_row("a"), make_row("b"))
    worse = [make_row(name, recompiles=1) for name in "ab"]
    baselines.accept_known_change(judged(tmp_path, 2, *worse).run, "known", ["*/a"])
    verdicts = judged(tmp_path, 3, *worse).verdicts
    assert [v.variant for v in verdicts if v.verdict == "regression"] == ["b"]
    assert judged(tmp_path, 4, *worse, threads=64).outcome == "baseline-set"


def test_a_rebuilt_stack_installs_torchrec_last_and_alone():
    versions = {"torch": "2.14.1", "fbgemm": "1.9.0", "torchrec": "1.9.2"}
    first, second = rebuild.install_commands(versions, "cpu")
    assert {"torch==2.14.1", "fbgemm-gpu-cpu==1.9.0"} <= set(first)
    assert second == ["--no-deps", "torchrec==1.9.2"]
