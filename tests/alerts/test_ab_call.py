"""`pt2bench.ab`, and what it and `bench ab` store."""

import json
import os
import py_compile
import sys
from pathlib import Path

import pytest
import torch

import pt2bench
from pt2bench.cli import ab as command
from pt2bench.cli import ci
from pt2bench.jobs import ab as job
from pt2bench.jobs import ab_record
from pt2bench.registry import load_scenario
from pt2bench.verdicts.comparison_store import read_comparisons
from repositories import FILE, PAIRED, plant, write
from support import bench_here, commit_all, git

# An answer is exact, so it needs no time for pairs.
BRIEF = {"preset": "smoke", "threads": 1, "budget": 0.01}
SECOND_VARIANT = "\nscenario.variant(step, name='other')\n"


@pytest.fixture
def here(repo, monkeypatch):
    monkeypatch.chdir(repo)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield repo
    for name in ("pt2bench_user_scenario", "shop", "shop.settings"):
        sys.modules.pop(name, None)


def edit_behind_the_bytecode(repo):
    """The file keeps its size and its second, so Python takes the old bytecode for current."""
    file = repo / "shop/settings.py"
    os.utime(file, (1000.1, 1000.1))
    cache = py_compile.compile(file, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    os.utime(cache, (1000.2, 1000.2))
    plant(repo, added=2)
    os.utime(file, (1000.3, 1000.3))


def test_the_call_compares_todays_files_and_stores_what_it_returns(here, monkeypatch):
    imported_before_the_edit = load_scenario(FILE)
    (here / FILE).write_text((here / FILE).read_text() + SECOND_VARIANT)
    commit_all(here)
    git(here, "branch", "hunter2-secret")
    monkeypatch.setenv("DEPLOY_TOKEN", "hunter2-secret")
    edit_behind_the_bytecode(here)
    import_path = list(sys.path)

    result = pt2bench.ab(here / FILE, base="hunter2-secret", variants="other", **BRIEF)

    assert (result.passed, bool(result), result.exit_status) == (False, False, 1)
    assert str(result).startswith("Regression. Of 1 row: 1 regressed.")
    answer = result.verdicts.set_index("metric").loc["answer"]
    assert (answer.variant, answer.verdict) == ("other", "regression")
    assert sys.path == import_path and load_scenario(FILE) is imported_before_the_edit

    assert read_comparisons(here / "results") == [result.comparison]
    assert bench_here("show").stdout.startswith(str(result))
    stored = json.loads(result.file.read_text())
    commit = git(here, "rev-parse", "HEAD")
    assert (stored["base"]["commit"], stored["base"]["dirty"]) == (commit, False)
    assert (stored["head"]["commit"], stored["head"]["dirty"]) == (commit, True)
    assert stored["finished"] and stored["head"]["versions"]["torch"] == torch.__version__
    for private in ("hunter2", str(here), sys.prefix):
        assert private not in result.file.read_text()
    assert git(here, "status", "--porcelain") == "M shop/settings.py"


def test_ctrl_c_keeps_the_finished_rows_and_marks_the_rest(here, monkeypatch):
    write(here, {"perf/new.py": (here / FILE).read_text() + SECOND_VARIANT})
    run_row = job.run_on_own_code

    def interrupt_the_second_row(comparison, base, head):
        if comparison.head.variant.name == "other":
            raise KeyboardInterrupt
        return run_row(comparison, base, head)

    monkeypatch.setattr(job, "run_on_own_code", interrupt_the_second_row)
    words = ("perf/new.py", "--base", "HEAD", "--budget", "0.01", "--results", "kept")
    assert "stored in kept/" in bench_here("ab", *words, *PAIRED, status=130).stderr

    (stored,) = read_comparisons(here / "kept")
    verdicts = {(one.variant, one.metric): one for one in stored.verdicts}
    assert verdicts["step", "answer"].verdict == "unchanged"
    assert "cut short" in verdicts["other", "row"].reason
    assert stored.head.dirty, "git does not hold its scenario"
    shown = bench_here("show", "--results", "kept").stdout
    assert shown.startswith("Unsettled: not every row was compared") and "did not finish" in shown


@pytest.mark.slow
def test_a_disk_that_fills_up_does_not_lose_the_verdicts(here, monkeypatch):
    def no_space(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(ab_record, "write_comparison", no_space)
    with pytest.warns(match="cannot store results in results: No space"):
        result = pt2bench.ab(FILE, base=sys.executable, summary="summary.md", **BRIEF)
    assert (result.exit_status, result.file) == (3, None)
    assert "Unsettled" in (here / "summary.md").read_text()


@pytest.mark.slow
def test_with_no_results_folder_nothing_is_left(here):
    result = pt2bench.ab(FILE, base="HEAD", results=None, **BRIEF)
    assert result.file is None and not result.comparison.head.dirty
    assert git(here, "status", "--porcelain", "--ignored") == ""


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"base": ""}, ["--base="]),
        ({"base": "no-such-ref"}, ["--base=no-such-ref"]),
        ({"threshold": 0}, ["--threshold=0"]),
        ({"threads": 1.5}, ["--threads=1.5"]),
        ({"processes": 3}, ["--processes=3"]),
        ({"variants": ["jaged"]}, ["--variant=jaged"]),
        ({"results": ".gitignore/results"}, ["--results=.gitignore/results"]),
    ],
)
def test_the_call_refuses_what_the_command_does_before_measuring(
    here, monkeypatch, keywords, words
):
    monkeypatch.setattr(command, "run_ab", lambda **_: pytest.fail("it began to measure"))
    with pytest.raises(pt2bench.InputError) as refusal:
        pt2bench.ab("gauc", **{"base": "HEAD", "preset": "smoke", **keywords})
    done = bench_here("ab", "gauc", "--base=HEAD", "--preset=smoke", *words, status=2)
    assert done.stderr.endswith(f"bench: {refusal.value}\n")
    assert git(here, "status", "--porcelain", "--ignored") == ""


def test_a_live_object_is_refused_by_name():
    with pytest.raises(pt2bench.InputError, match="live Scenario 'gauc' cannot be compared"):
        pt2bench.ab(pt2bench.built_in("gauc"), base="HEAD")
    with pytest.raises(pt2bench.InputError, match=r"model= is a live Linear.*FILE\.py:FACTORY"):
        pt2bench.ab(model=torch.nn.Linear(1, 1), base="HEAD")
    with pytest.raises(pt2bench.InputError, match=r"loss= is a live function.*FILE\.py:FUNCTION"):
        pt2bench.ab(model="model.py:build", loss=lambda output, _: output.sum(), base="HEAD")
    with pytest.raises(pt2bench.InputError, match="a live dict cannot be compared"):
        pt2bench.ab({"mine": abs}, base="HEAD")


class Parsed(Exception):
    """Ends a call once its arguments are known."""


def test_keywords_reach_the_command_as_its_flags(here, monkeypatch):
    def stop(**arguments):
        raise Parsed(arguments)

    monkeypatch.setattr(command, "compare_two_sides", stop)
    (here / "main").mkdir()
    with pytest.raises(Parsed) as stopped:
        pt2bench.ab(FILE, base=Path("main"), threshold=10, strict=True, backend=["eager", "a"])
    (given,) = stopped.value.args
    assert (given["base"], given["threshold"], given["strict"]) == ("./main", 0.1, True)
    assert given["request"].flags == {"backend": "eager,a"}
    with pytest.raises(pt2bench.InputError, match="has a comma"):
        pt2bench.ab(FILE, base="HEAD", backend=["a,b"])


def test_a_results_folder_contradicts_no_store(here):
    done = bench_here("ab", "gauc", "--base=HEAD", "--results=kept", "--no-store", status=2)
    assert "either --results or --no-store" in done.stderr


def test_a_gate_stores_only_when_asked_to(here, monkeypatch):
    calls = []
    monkeypatch.setattr(ci.remote, "fork_point", lambda base: base)
    monkeypatch.setattr(ci, "call", lambda _, words, name: calls.append(words) or 0)
    bench_here("ci", "gate", "--base=main", "--measure=gauc")
    bench_here("ci", "gate", "--base=main", "--measure=gauc --results kept")
    assert ["--no-store" in words for words in calls] == [True, False]
