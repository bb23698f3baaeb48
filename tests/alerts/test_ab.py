"""`bench ab` in a user's repository."""

import json
import shutil
import sys

import pytest
import torch

from pt2bench.jobs.paired_comparison import Settings
from pt2bench.report.verdicts import format_verdicts
from pt2bench.verdicts.compare import Verdict, compare_rows
from pt2bench.worker.across_sides import changed_answer
from repositories import FILE, PAIRED, commit, plant, regressions, write
from support import ROOT, bench, commit_all, git, make_row, record


def ab(repo, *arguments, **options):
    done = bench("ab", FILE, *PAIRED, "--format", "json", *arguments, cwd=repo, **options)
    return {verdict["metric"]: verdict for verdict in json.loads(done.stdout)}


def test_each_side_runs_its_own_package_and_a_changed_answer_fails(repo):
    git(repo, "branch", "gauc")
    plant(repo, seconds=0.002, added=2)
    found = ab(repo, "--base", "gauc", status=1)
    assert found["latency_s"]["verdict"] == "improvement" and found["latency_s"]["ratio"] < 0.8
    assert list(regressions(found.values())) == ["answer"]
    assert "got 3, expected 2" in found["answer"]["reason"]
    assert git(repo, "status", "--porcelain") == "M shop/settings.py"


def test_rounding_is_no_change_of_answer_but_shape_value_and_state_are(tmp_path):
    batches, calls = [torch.arange(1.0, 5), torch.ones(2)], []
    learn_rounding = record(tmp_path / "base-rank0", lambda: lambda x: x / 3 * 7, batches)

    def with_state(x):
        calls.append(x)
        return x / 3 * 7 + (len(calls) > 2)

    steps = {
        "reordered": (lambda x: x * 7 / 3, None),
        "scaled": (lambda x: x / 3 * 7.01, "is off by"),
        "cut": (lambda x: x[1:] / 3 * 7, "has shape"),
        "stateful": (with_state, "on a later pass"),
    }
    for name, (step, words) in steps.items():
        record(tmp_path / f"{name}-rank0", lambda step=step: step, batches)
        change = changed_answer(tmp_path / "base", tmp_path / name, None, learn_rounding)
        assert words in change if words else change is None


def test_the_verdict_leads_and_counts_rows():
    head = [make_row("a", recompiles=1, graphs=2), make_row("b")]
    verdicts = compare_rows([make_row("a"), make_row("b")], head, None)
    for form in ("table", "markdown"):
        first = format_verdicts(verdicts, form).splitlines()[0]
        assert first == "Regression. Of 2 rows: 1 regressed, 1 unchanged."
    assert Settings(threshold=0.02).threshold_for("compile_cold_s") == pytest.approx(0.1)
    doubt = Verdict("s", "c", "v", "latency_s", "inconclusive", pairs=5)
    assert "not every row was settled" in format_verdicts([doubt], "table")


@pytest.mark.slow
def test_a_raised_version_and_a_removed_variant_pass_only_a_lenient_gate(repo):
    source = (repo / FILE).read_text()
    (repo / FILE).write_text(source + "\nscenario.variant(step, name='other')\n")
    commit_all(repo)
    (repo / FILE).write_text(source)
    plant(repo, version=2)
    assert ab(repo, "--base", "HEAD")["row"]["reason"] == "vanished: not in head"
    table = bench("ab", FILE, *PAIRED, "--base", "HEAD", "--strict", cwd=repo, status=1).stdout
    assert "2 new or redefined" in table and "version 1 → 2" in table


@pytest.mark.slow
def test_compile_time_is_paired_on_request(repo):
    backend = "backend=lambda graph, _: time.sleep(settings.ADDED - 1) or graph"
    source = (repo / FILE).read_text().replace('backend="eager"', backend)
    (repo / FILE).write_text(source.replace("x + settings.ADDED", "x + 1"))
    commit(repo, dynamic=True)
    plant(repo, dynamic=True, added=2)
    found = ab(repo, "--base", "HEAD", "--compile-time", status=1)
    assert list(regressions(found.values())) == ["compile_cold_s"]
    assert found["compile_cold_s"]["pairs"] >= 4


@pytest.mark.slow
def test_a_folder_against_an_interpreter_until_the_budget_ends(repo, tmp_path):
    plant(repo, dynamic=True)
    plant(shutil.copytree(repo, tmp_path / "other"), dynamic=False)
    sides = ("--base", sys.executable, "--head", tmp_path / "other", "--budget", "0.01")
    found = ab(repo, *sides, status=1)
    assert found["recompiles"]["verdict"] == "regression"
    assert "budget ended" in found["latency_s"]["reason"]


def test_a_fresh_clone_is_refused_without_its_build_and_measured_with_it(repo):
    (repo / "python").mkdir()
    git(repo, "mv", "shop", "python")
    git(repo, "mv", "python/shop/settings.py", "settings.in")
    write(repo, {".gitignore": "settings.py\n", "python/shop/__init__.py": ""})
    commit_all(repo)
    write(repo, {"settings.in": (repo / "settings.in").read_text() + "ADDED = 2\n"})
    build = "cp settings.in python/shop/settings.py"
    options = ("--budget", "0.01", "--build", build, "--no-store")
    found = ab(repo, "--base", "HEAD", *options, status=1)
    assert "got 3, expected 2" in found["answer"]["reason"]
    assert git(repo, "status", "--porcelain", "--ignored") == "M settings.in"

    shutil.copy(repo / "settings.in", repo / "python/shop/settings.py")
    done = bench("ab", FILE, *PAIRED, "--base", "HEAD", cwd=repo, status=2)
    assert "lacks python/shop/settings.py" in done.stderr and "--build" in done.stderr


@pytest.mark.slow
def test_the_first_release_can_be_the_base():
    if not git(ROOT, "rev-list", "--ignore-missing", "-1", "31014d7"):
        pytest.skip("needs the repository's history")
    asked = ("jagged-layout", "--variant", "torch", "--base", "31014d7", "--budget", "0.01")
    done = bench("ab", *asked, *PAIRED, "--no-store", "--format", "json", cwd=ROOT, status=3)
    assert {v["metric"]: v["verdict"] for v in json.loads(done.stdout)}["answer"] == "unchanged"
