import json
import random
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pt2bench.environment.git import line_between
from pt2bench.errors import InputError
from pt2bench.jobs.bisect.search import Reading, Search
from repositories import FILE, PAIRED, commit, write
from support import bench, bench_here, commit_all, git


class Planted:
    def __init__(self, culprit, broken=(), lies=0.0, seed=0):
        self.culprit, self.broken, self.lies = culprit, broken, lies
        self.rng, self.reads = random.Random(seed), 0

    def read(self, index, care):
        self.reads += 1
        lie = self.rng.random() < self.lies / 10**care
        if index in self.broken:
            return Reading.SKIPPED
        return Reading.BAD if (index >= self.culprit) != lie else Reading.GOOD

    def confirm(self, before, index):
        return before < self.culprit <= index


@given(st.integers(1, 64), st.sets(st.integers(1, 63), max_size=20))
def test_the_search_leaves_only_the_culprit_and_the_broken_commits_beside_it(culprit, broken):
    search, prober = Search(65), Planted(culprit, broken)
    assert search.run(prober)
    good, bad = search.bounds
    assert good < culprit <= bad and set(range(good + 1, bad)) <= broken
    assert broken or prober.reads == 6


def test_a_wrong_reading_is_taken_back_and_never_blames_another_commit():
    found = 0
    for seed in range(300):
        search = Search(65)
        if search.run(Planted(culprit := seed % 64 + 1, lies=0.1, seed=seed)):
            assert search.bounds == (culprit - 1, culprit)
            found += 1
    assert found >= 290


def test_the_line_follows_the_branch_that_holds_the_good_commit(repo, monkeypatch):
    monkeypatch.chdir(repo)
    git(repo, "switch", "--quiet", "--create", "side")
    side = [commit(repo, added=2), commit(repo, added=3)]
    git(repo, "switch", "--quiet", "main")
    main = commit(repo)
    git(repo, "merge", "--quiet", "--no-ff", "--no-edit", "side")
    merge = git(repo, "rev-parse", "HEAD")
    assert line_between(side[0], "HEAD") == [*side, merge]
    assert line_between(f"{main}^", "HEAD")[1:] == [main, merge]
    for ends, cause in [(("HEAD", main), "not an ancestor"), (("nope", main), "not a git ref")]:
        with pytest.raises(InputError, match=cause):
            line_between(*ends)
    assert "either --good" in bench_here("bisect", "gauc", status=2).stderr


def bisect(repo, *arguments, status=0):
    done = bench("bisect", FILE, *PAIRED, "--format", "json", *arguments, cwd=repo, status=status)
    return json.loads(done.stdout)


def test_a_slowdown_is_found_past_a_commit_that_cannot_run(repo):
    good = git(repo, "rev-parse", "HEAD")
    commit(repo)
    broken = commit(repo, seconds="oops")
    before = commit(repo)
    culprit = commit(repo, seconds=0.01)
    (repo / "notes.txt").write_text("mine")
    found = bisect(repo, "--good", good)
    assert (found["commit"], found["range"]["good"]) == (culprit, before)
    assert "oops" in found["skipped"][broken] and found["verdicts"][0]["pairs"] >= 4
    assert git(repo, "status", "--porcelain") == "?? notes.txt"
    (slower,) = found["verdicts"]
    named = sum(cause["seconds"] for cause in slower["causes"])
    assert named + slower["unexplained"] == pytest.approx(slower["base"] * (slower["ratio"] - 1))


@pytest.mark.slow
def test_broken_commits_before_the_change_leave_a_range(repo):
    good, broken, bad = commit(repo), commit(repo, seconds="oops"), commit(repo, added=2)
    found = bisect(repo, "--good", good, "--bad", bad, status=1)
    assert found["commit"] is None and found["range"]["candidates"] == [broken, bad]
    unchanged = bisect(repo, "--good", f"{good}^", "--bad", good, status=1)
    assert unchanged["commit"] is None and "not shown to be worse" in unchanged["reason"]


@pytest.mark.slow
def test_the_commit_inside_a_merge_is_named(repo):
    good = commit(repo, dynamic=True)
    git(repo, "switch", "--quiet", "--create", "side")
    culprit = commit(repo, dynamic=False)
    commit_all(repo)
    git(repo, "switch", "--quiet", "main")
    git(repo, "merge", "--quiet", "--no-ff", "--no-edit", "side")
    assert bisect(repo, "--good", good, "--metric", "recompiles")["commit"] == culprit


@pytest.mark.slow
def test_interpreters_are_bisected_in_their_order(repo, tmp_path):
    commit(repo, added="int(__import__('os').environ.get('BUILD', 1))")
    pythons = [tmp_path / f"python{number}" for number in range(4)]
    for python, build in zip(pythons, (1, 1, 2, 2), strict=True):
        python.write_text(f'#!/bin/sh\nBUILD={build} exec "{sys.executable}" "$@"\n')
        python.chmod(0o755)
    found = bisect(repo, *(f"--python={python}" for python in pythons))
    assert (found["commit"], found["python"]) == (None, str(pythons[2]))


@pytest.mark.slow
def test_each_candidate_is_built_and_one_that_does_not_build_is_skipped(repo):
    settings = (repo / "shop/settings.py").read_text()
    git(repo, "rm", "--quiet", "--cached", "shop/settings.py")
    write(repo, {".gitignore": "settings.py\n", "shop/__init__.py": ""})
    line = []
    for added, build in [(1, "cp"), (1, "false"), (1, "cp"), (2, "cp")]:
        write(repo, {"settings.in": f"{settings}ADDED = {added}\n"})
        write(repo, {"build.sh": f"{build} settings.in shop/settings.py"})
        commit_all(repo)
        line.append(git(repo, "rev-parse", "HEAD"))
    found = bisect(repo, "--good", line[0], "--build", "sh build.sh", "--budget", "0.01")
    assert found["commit"] == line[3] and "--build command" in found["skipped"][line[1]]
