"""Short live runs of `ab`, `bisect` and `nightly` in a user's repository."""

import json
import shutil
import sys

from repositories import FILE, PAIRED, commit, plant, regressions, write
from support import SMALL, bench, commit_all, git


def json_from(repo, command, *arguments, status):
    done = bench(command, FILE, "--format", "json", *arguments, cwd=repo, status=status)
    return json.loads(done.stdout)


def test_a_folder_as_the_head_is_held_to_the_given_threshold(repo, tmp_path):
    plant(shutil.copytree(repo, tmp_path / "slower"), seconds=0.01)
    options = ("--base", sys.executable, "--head", tmp_path / "slower", "--threshold", "300%")
    verdicts = json_from(repo, "ab", *PAIRED, *options, "--strict", status=0)
    (latency,) = (verdict for verdict in verdicts if verdict["metric"] == "latency_s")
    assert latency["verdict"] == "unchanged"
    assert latency["ratio"] > 1.05


def test_bisect_names_the_interpreter_that_changes_the_answer(repo, tmp_path):
    commit(repo, added="int(__import__('os').environ.get('ADDED', 1))")
    newer = tmp_path / "newer-python"
    newer.write_text(f'#!/bin/sh\nADDED=2 exec "{sys.executable}" "$@"\n')
    newer.chmod(0o755)
    pythons = ("--python", sys.executable, "--python", newer)
    found = json_from(repo, "bisect", *PAIRED, *pythons, "--metric", "answer", status=0)
    assert found["python"] == str(newer)
    assert list(regressions(found["verdicts"])) == ["answer"]


def test_a_night_builds_both_sides_and_finds_a_changed_answer(repo):
    git(repo, "mv", "shop/settings.py", "settings.in")
    write(repo, {".gitignore": "settings.py\nresults\n", "shop/__init__.py": ""})
    commit_all(repo)
    # An answer is exact, so it needs no time for pairs.
    options = [*SMALL, "--budget", "0.01", "--bisect-budget", "0"]
    options += ["--build", "cp settings.in shop/settings.py"]
    assert json_from(repo, "nightly", *options, status=0)["outcome"] == "baseline-set"

    write(repo, {"settings.in": (repo / "settings.in").read_text() + "ADDED = 2\n"})
    commit_all(repo)
    night = json_from(repo, "nightly", *options, status=1)
    assert list(regressions(night["verdicts"])) == ["answer"]
    assert not (repo / "shop/settings.py").exists()
