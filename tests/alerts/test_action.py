"""The Action's own shell steps, against a local remote and a stand-in for `gh`."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from pt2bench.environment import remote
from pt2bench.errors import InputError
from repositories import FILE, commit
from support import ROOT, SMALL, git

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


@pytest.fixture
def checkout(repo, tmp_path):
    """As in CI: a single commit, and no branch."""

    def fresh(ref):
        shutil.rmtree(folder := tmp_path / "checkout", ignore_errors=True)
        git(tmp_path, "init", "--quiet", folder)
        git(folder, "remote", "add", "origin", repo.as_uri())
        git(folder, "fetch", "--quiet", "--depth=1", "origin", ref)
        git(folder, "checkout", "--quiet", "--detach", "FETCH_HEAD")
        return folder

    return fresh


def run_action(folder, environment=(), **given):
    """Gives the exit statuses of the steps that call `bench ci`, and the step summary."""
    shutil.rmtree(temporary := folder.with_name("temporary"), ignore_errors=True)
    temporary.mkdir()
    (summary := temporary / "summary").touch()
    inputs = {name: one.get("default", "") for name, one in ACTION["inputs"].items()}
    inputs |= {"python": sys.executable, "measure": " ".join([FILE, *SMALL]), **given}
    gate = inputs["mode"] == "gate"
    shared = {
        "RUNNER_TEMP": str(temporary),
        "GITHUB_STEP_SUMMARY": str(summary),
        **dict(environment),
    }
    steps = [step for step in ACTION["runs"]["steps"] if "pt2bench ci" in step.get("run", "")]
    statuses = []
    for step in steps[: 1 if gate else 2]:
        own = {
            key: inputs[re.search(r"inputs\.(\w+)", text)[1]] for key, text in step["env"].items()
        }
        own |= {"STEP": "gate" if gate else "measure"}
        done = subprocess.run(
            ["bash", "-e", "-c", step["run"]], cwd=folder, env=os.environ | shared | own
        )
        statuses.append(done.returncode)
    return statuses, summary.read_text()


def test_a_pull_request_from_a_fork_is_gated_against_where_it_left(repo, checkout):
    git(repo, "switch", "--quiet", "--detach")
    git(repo, "update-ref", "refs/pull/1/head", commit(repo, added=2))
    git(repo, "switch", "--quiet", "main")
    commit(repo, added=2, seconds=0.0001)
    statuses, summary = run_action(checkout("refs/pull/1/head"), {"GITHUB_BASE_REF": "main"})
    assert statuses == [1] and "Regression. Of 1 row: 1 regressed." in summary
    assert "the answer changed" in summary and re.search(r"latency\\_s +\| unchanged", summary)


def test_jobs_add_to_the_branch_without_losing_each_others_files(
    repo, checkout, tmp_path, monkeypatch
):
    monkeypatch.chdir(checkout("main"))
    for job in ("cpu", "newest"):
        (tmp_path / job / job).mkdir(parents=True)
        (tmp_path / job / job / "rows.jsonl").write_text(job)
        remote.push_results(tmp_path / job)
    remote.copy_results(tmp_path / "all")
    assert sorted(file.read_text() for file in tmp_path.glob("all/*/*")) == ["cpu", "newest"]
    assert git(".", "status", "--porcelain") == ""
    git(".", "remote", "set-url", "origin", str(tmp_path / "gone"))
    with pytest.raises(InputError, match="ls-remote"):
        remote.copy_results(tmp_path / "none")


@pytest.mark.slow
def test_nights_open_an_issue_that_names_the_commit_and_close_it(repo, checkout, issues, tmp_path):
    def night(**inputs):
        return run_action(checkout("main"), mode="nightly", **inputs)[0]

    assert night() == [0, 0] and not issues()
    commit(repo)
    culprit = commit(repo, seconds=0.01)
    commit(repo, seconds=0.01)
    assert night() == [1, 0] and f"{culprit} is the first bad commit" in issues()[0]["body"]
    assert night(
        accept="it's worth $(it)", measure=f"{FILE} {' '.join(SMALL)} --bisect-budget 0"
    ) == [0, 0]
    assert night(site=str(tmp_path / "site")) == [0, 0] and "closed" in issues()[0]
    assert "nightly/report.html" in (tmp_path / "site/index.html").read_text()
    assert night(measure="missing.py") == [2, 0] and "did not report" in issues()[1]["body"]


def test_no_expression_stands_in_a_shell_command():
    files = list((ROOT / ".github/workflows").glob("*.yml"))
    jobs = [job for file in files for job in yaml.safe_load(file.read_text())["jobs"].values()]
    steps = [step for job in (*jobs, ACTION["runs"]) for step in job["steps"]]
    commands = [step["run"] for step in steps if "run" in step]
    assert commands and not any("${{" in command for command in commands)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_workflows_pass_actionlint():
    assert subprocess.run(["actionlint"], cwd=ROOT).returncode == 0
