import json
import shutil
from unittest import mock

import pytest

import pt2bench
from pt2bench.jobs.sources import Sources
from pt2bench.measure.request import Request
from pt2bench.processes.replies import merge
from pt2bench.protocol import Done, Failed, Response
from pt2bench.results.store import RunWriter, find_run
from pt2bench.worker.sources import digest_of
from support import ROOT, SMALL, bench_here, commit_all, git, make_row, store_run

SCENARIO = """
import importlib
from dataclasses import dataclass

from pt2bench import Scenario


@dataclass(frozen=True)
class Case:
    part: str = ""
    url: str = ""


scenario = Scenario("parts", Case)


@scenario.batches
def batches(case):
    yield importlib.import_module(f"data_of_{case.part}").BATCH


@scenario.baseline
def plain(case):
    assert "*" not in case.url
    return lambda x: x + 1


@scenario.variant(expect="error")
def fails(case):
    importlib.import_module("only_in_a_failure")
    raise OSError(f"cannot fetch {case.url} into /home/ann")
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def sources_of(named, *imported):
    sources = Sources(Request([str(file) for file in named]))
    sources.add({str(file): digest_of(file) for file in imported})
    return sources


def users_own(digests):
    return {name: digest for name, digest in digests.items() if not name.startswith("pt2bench")}


def test_a_redacted_run_resumes_but_only_on_the_code_that_it_ran(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    modules = {"data_of_a.py": "BATCH = 1.0", "data_of_b.py": "BATCH = 2.0"}
    write(tmp_path, modules | {"parts.py": SCENARIO, "only_in_a_failure.py": ""})
    password = "hunter" + "2x9"
    flags = ("--part", "a,b", "--url", f"https://ann:{password}" + "@example.org/x")
    with mock.patch.object(RunWriter, "flush", side_effect=KeyboardInterrupt):
        first = bench_here("run", tmp_path / "parts.py", *SMALL, *flags, status=130)

    for name in ("parts.py", "data_of_a.py", "only_in_a_failure.py"):
        text = (tmp_path / name).read_text()
        (tmp_path / name).write_text(text + "\nEDITED = True\n")
        assert f"project:{name} has changed" in bench_here("run", "--resume", status=2).stderr
        (tmp_path / name).write_text(text)
    assert "these options" in bench_here("run", "--resume", "--preset", "quick", status=2).stderr
    assert (tmp_path / "cache/pt2bench/unfinished").stat().st_mode & 0o077 == 0
    with mock.patch.dict("os.environ", XDG_CACHE_HOME=str(tmp_path / "another")):
        assert "repeat its options" in bench_here("run", "--resume", status=2).stderr

    second = bench_here("run", "--resume")
    run = find_run(tmp_path / "results", None)
    assert sorted(row.status for row in run.rows) == ["error", "error", "ok", "ok"]
    assert len(users_own(run.manifest.sources)) == 4
    stored = "".join(file.read_text() for file in run.folder.iterdir())
    assert "cannot fetch https://***@example.org/x" in stored and str(tmp_path) not in stored
    for text in (stored, first.stdout, first.stderr, second.stdout, second.stderr):
        assert password not in text and "/ann" not in text
    assert not list(tmp_path.glob("cache/pt2bench/unfinished/*"))


@pytest.mark.parametrize("in_git", [False, True])
def test_names_are_the_same_in_every_checkout(tmp_path, monkeypatch, in_git):
    files = ["one/s.py", "one/sub/util.py", "two/s.py", "lib/pkg/__init__.py", "lib/pkg/util.py"]
    files += ["x/util.py", "y/util.py"]
    write(tmp_path / "first", {name: f"# {name}" for name in files})
    if in_git:
        git(tmp_path / "first/one", "init", "--quiet")
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    found = []
    for root, here in ((tmp_path / "first", tmp_path), (tmp_path / "second", "/")):
        monkeypatch.chdir(here)
        named = [root / "one/s.py", root / "two/s.py"]
        found.append(sources_of(named, *(root / name for name in files)).digests)
    assert found[0] == found[1] and "pt2bench_kernels:native/gauc.cpp" in found[0]
    assert users_own(found[0]).keys() == {
        "project:s.py",
        "project:sub/util.py",
        "project2:s.py",
        "imported:pkg/__init__.py",
        "imported:pkg/util.py",
        "imported:util.py",
        "imported2:util.py",
    }


def test_a_namesake_in_the_same_repository_is_another_version(tmp_path):
    files = {"v1/s.py": "", "v2/s.py": "", "v1/part.py": "A = 1", "v2/part.py": "A = 2"}
    write(tmp_path, files | {"pkg/shared.py": ""})
    git(tmp_path, "init", "--quiet")
    imported = (tmp_path / "v1/part.py", tmp_path / "pkg/shared.py")
    earlier = sources_of([tmp_path / "v1/s.py"], *imported)
    assert "repository:pkg/shared.py" in earlier.digests
    changes = sources_of([tmp_path / "v2/s.py"]).carry_over(earlier.digests, earlier.files)
    assert changes == ["project:part.py has changed"]


def test_a_library_that_is_gone_or_swapped_ends_a_resumed_run(tmp_path):
    write(tmp_path, {"old/lib_of_mine.py": "A = 1", "new/lib_of_mine.py": "A = 2"})
    earlier = sources_of([], tmp_path / "old/lib_of_mine.py")
    name = "imported:lib_of_mine.py"
    assert sources_of([]).carry_over(earlier.digests, {}) == [f"{name} cannot be found"]
    resumed, other = sources_of([]), tmp_path / "new/lib_of_mine.py"
    assert resumed.carry_over(earlier.digests, earlier.files) == []
    with pytest.raises(pt2bench.InputError, match=f"{name} was edited or replaced"):
        resumed.add({str(other): digest_of(other)})


def test_every_ranks_sources_count():
    for reply in (Done(), Failed("wrong", "off")):
        responses = {0: Response(Done(), {"a.py": 1}), 1: Response(reply, {"b.py": 2})}
        assert merge(responses).sources == {"a.py": 1, "b.py": 2}


@pytest.mark.parametrize(
    ("named", "imported", "untracked"),
    [
        ("s.py", "pkg/__init__.py", False),
        ("s.py", "pkg/_version.py", False),
        ("s.py", "built.so", False),
        ("s.py", "../outside.py", False),
        ("s.py", "pkg/new.py", True),
        ("s.py", "ignored.py", True),
        ("new.py", "s.py", True),
        ("ignored.py", "s.py", True),
        ("../outside.py", "s.py", False),
    ],
)
def test_only_untracked_code_that_ran_counts(tmp_path, monkeypatch, named, imported, untracked):
    repo = tmp_path / "repo"
    write(repo, {"s.py": "", "pkg/__init__.py": "", ".gitignore": "_version.py\n*.so\nignored.py"})
    git(repo, "init", "--quiet")
    commit_all(repo)
    later = ["new.py", "pkg/new.py", "pkg/_version.py", "built.so", "ignored.py", "../outside.py"]
    write(repo, dict.fromkeys([*later, "results/rows.jsonl"], ""))
    monkeypatch.chdir(repo)
    assert sources_of([repo / named], repo / imported).any_untracked() == untracked


def test_a_run_of_an_untracked_file_is_dirty_until_it_is_committed(tmp_path, monkeypatch):
    git(tmp_path, "init", "--quiet")
    write(tmp_path, {"parts.py": SCENARIO})
    commit_all(tmp_path)
    write(tmp_path, {"data_of_a.py": "BATCH = 1.0"})
    monkeypatch.chdir(tmp_path)

    def is_dirty():
        bench_here("run", tmp_path / "parts.py", *SMALL, "--part", "a", "--variant", "plain")
        return find_run(tmp_path / "results", None).manifest.dirty

    assert is_dirty()
    git(tmp_path, "add", "data_of_a.py")
    git(tmp_path, "commit", "--quiet", "-m", "add")
    assert not is_dirty()


def store_shards(results, *manifests):
    for number, fields in enumerate(manifests, 1):
        request = {"shard": [number, len(manifests)]}
        store_run(results, [make_row(case=str(number))], number, request=request, **fields)


def test_shards_that_imported_different_files_merge(tmp_path):
    first, second = {"project:s.py": "1", "project:a.py": "2"}, {"project:s.py": "1", "b": "3"}
    store_shards(tmp_path, {"sources": first}, {"sources": second, "dirty": True})
    bench_here("merge", "--results", tmp_path)
    merged = find_run(tmp_path, None)
    assert merged.manifest.sources == first | second
    assert merged.manifest.dirty and len(merged.rows) == 2


@pytest.mark.parametrize(
    ("last", "message"),
    [({"project:a.py": "3"}, "different versions of project:a.py"), (None, "earlier pt2bench")],
)
def test_shards_of_other_or_unknown_code_do_not_merge(tmp_path, last, message):
    store_shards(tmp_path, {"sources": {}}, {"sources": {"project:a.py": "2"}}, {"sources": last})
    assert message in bench_here("merge", "--results", tmp_path, status=2).stderr
    assert len(list(tmp_path.glob("*/*"))) == 3


def test_a_run_without_sources_is_kept_and_not_resumed(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/schema-1", tmp_path / "cpu" / "run")
    (folder / "finished.json").unlink()
    refusal = bench_here("run", "--resume", "--results", tmp_path, status=2).stderr
    assert "did not record which code ran" in refusal
    assert len(json.loads(bench_here("show", folder, "--format", "json").stdout)) == 3
