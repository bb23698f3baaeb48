"""The Action's own shell steps, against a local remote and a stand-in for `gh`."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from pt2bench.environment import remote
from pt2bench.environment.checkout import fetch_submodule_history
from pt2bench.errors import InputError
from repositories import FILE, PAIRED, add_submodule, commit, new_repository, write
from support import ROOT, commit_all, git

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
    inputs |= {"python": sys.executable, "measure": " ".join([FILE, *PAIRED]), **given}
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
        accept="it's worth $(it)", measure=f"{FILE} {' '.join(PAIRED)} --bisect-budget 0"
    ) == [0, 0]
    assert night(site=str(tmp_path / "site")) == [0, 0] and "closed" in issues()[0]
    assert "nightly/report.html" in (tmp_path / "site/index.html").read_text()
    assert night(measure="missing.py") == [2, 0] and "did not report" in issues()[1]["body"]


@pytest.mark.slow
def test_an_unsettled_gate_fails_even_if_it_is_not_strict(repo, checkout, tmp_path, capfd):
    commit(repo)
    inputs = {"strict": "false", "base": "main", "build": f"echo >> {tmp_path}/builds"}
    measure = " ".join([FILE, *PAIRED, "--budget=0.01"])
    statuses, summary = run_action(checkout("main"), measure=measure, **inputs)
    assert statuses == [3] and "Unsettled" in summary
    assert "::error::Unsettled" in capfd.readouterr().out
    assert (tmp_path / "builds").read_text() == "\n\n"


def test_a_shallow_submodule_gets_the_commit_that_the_base_needs(repo, tmp_path):
    library = new_repository(tmp_path / "library", {"a.py": ""})
    earlier = git(library, "rev-parse", "HEAD")
    commit_all(library)
    add_submodule(repo, library.as_uri(), "vendor")
    shallow = ("--recurse-submodules", "--shallow-submodules", repo, "clone")
    git(tmp_path, "-c", "protocol.file.allow=always", "clone", "--quiet", *shallow)
    assert earlier not in git(tmp_path / "clone/vendor", "rev-list", "--all")
    fetch_submodule_history(tmp_path / "clone")
    assert earlier in git(tmp_path / "clone/vendor", "rev-list", "--all")


def install(folder, torch, mode="gate"):
    """Run the Action's installer where there is only that torch, and a pip that prints."""
    write(folder, {"pip.py": "import sys; print('pip', *sys.argv[1:])"})
    if torch:
        write(folder, {"torch.py": f"__version__ = {torch!r}"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    (step,) = (one for one in ACTION["runs"]["steps"] if "action_install" in one.get("run", ""))
    environment = {"PYTHON": str(folder / "env/bin/python"), "PYTHONPATH": str(folder)}
    environment |= {"MODE": mode, "GITHUB_ACTION_PATH": str(ROOT)}
    words = ["bash", "-e", "-c", step["run"]]
    return subprocess.run(words, env=os.environ | environment, capture_output=True, text=True)


def test_a_torch_that_is_too_old_is_refused_and_not_upgraded(tmp_path):
    done = install(tmp_path, "2.9.1+cpu")
    assert done.returncode == 2 and "has torch 2.9.1+cpu" in done.stdout
    assert "pip install" not in done.stdout


@pytest.mark.parametrize(
    ("torch", "mode", "asks_for_torch"),
    [("2.11.0a0+git1", "gate", False), ("2.9.1", "publish", False), (None, "gate", True)],
)
def test_pip_is_never_asked_for_a_torch_that_is_there(tmp_path, torch, mode, asks_for_torch):
    done = install(tmp_path, torch, mode)
    libraries, own = done.stdout.splitlines()
    assert "msgspec" in libraries and ("torch" in libraries) == asks_for_torch
    assert own.endswith(f"--no-deps {ROOT}")


def test_no_expression_stands_in_a_shell_command():
    files = list((ROOT / ".github/workflows").glob("*.yml"))
    jobs = [job for file in files for job in yaml.safe_load(file.read_text())["jobs"].values()]
    steps = [step for job in (*jobs, ACTION["runs"]) for step in job["steps"]]
    commands = [step["run"] for step in steps if "run" in step]
    assert commands and not any("${{" in command for command in commands)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_workflows_pass_actionlint():
    assert subprocess.run(["actionlint"], cwd=ROOT).returncode == 0
