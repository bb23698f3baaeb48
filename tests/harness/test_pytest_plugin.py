"""The pytest plugin, in sessions of its own. They load it by name, installed or not."""

import json
import os
from pathlib import Path

import pytest

from pt2bench.results.samples import read_samples
from pt2bench.results.store import SAMPLES, read_runs
from support import ROOT, bench_here

PLUGIN = ("-p", "pytest_pt2bench")
XDIST = ("-p", "xdist.plugin", "-n", "2")

# It stands in for the measuring, and imports no torch. Each entry is its speed or its status.
MADE_UP_COMPARE = """
from pathlib import Path

import pt2bench
from pt2bench.report.comparison import Comparison
from pt2bench.results.manifest import Manifest
from pt2bench.results.rows import Row
from pt2bench.results.store import RunWriter


def made_up(entries, name, results, threads=1):
    rows = []
    for entry, speed in entries.items():
        if isinstance(speed, str):
            fields = {"status": speed, "reason": "the cause"}
        else:
            times = {"latency_s": 1, "latency_low_s": 0.99, "latency_high_s": 1.01}
            fields = {"status": "ok"} | {key: time / speed for key, time in times.items()}
        rows.append(Row("compare", name, {}, entry, **fields).redacted())
    writer = RunWriter(Path(results), render=str)
    writer.begin(Manifest(
        created="2026-01-01T00:00:00+00:00", versions={}, hardware={"cpu": "test"},
        hardware_key="test", device="cpu", threads=threads, timer="clock", preset="quick",
    ))
    writer.append(rows, {row.name: [[row.latency_s]] for row in rows if row.latency_s})
    return Comparison(writer.finish({"total": 1.0}))


pt2bench.compare = made_up
"""


@pytest.fixture
def session(pytester, monkeypatch):
    """Return a function that runs pytest in a new process, with this plugin and no other."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "benchmarks"), prepend=os.pathsep)
    return lambda *arguments: pytester.runpytest_subprocess(*arguments, *PLUGIN, timeout=300)


def stored_cases(results):
    return [list(dict.fromkeys(row.case for row in run.rows)) for run in read_runs(Path(results))]


def test_real_comparisons_are_judged_and_stored_for_the_other_commands(pytester, session):
    pytester.makepyfile(
        test_real="""
        import torch

        OPTIONS = {"inputs": [(torch.randn(64),)], "processes": 2, "threads": 1}

        def doubled(x):
            assert x.dim() == 1
            return x + x

        def test_right(compare):
            result = compare({"sum": doubled, "product": lambda x: x * 2}, **OPTIONS)
            assert list(result.rows.status) == ["ok", "ok"]

        def test_wrong(compare):
            compare({"sum": doubled, "triple": lambda x: x * 3}, **OPTIONS)
        """
    )
    done = session("--pt2bench-results", "kept")
    done.assert_outcomes(passed=1, failed=1)
    done.stdout.fnmatch_lines(["E*triple gave a wrong answer*", "*= pt2bench =*", "Stored in *"])

    results = pytester.path / "kept"
    assert stored_cases(results) == [["test_real.py::test_right", "test_real.py::test_wrong"]]
    assert "test_real.py::test_right" in bench_here("show", "--results", results).stdout
    assert "test_real.py::test_right" in bench_here("history", "--results", results).stdout
    bench_here("report", "--results", results)
    assert "test_real.py::test_right" in (pytester.path / "report.html").read_text()


def test_each_call_is_a_case_of_its_own(pytester, session):
    pytester.makeconftest(MADE_UP_COMPARE)
    same = "def test_same(compare): compare({'a': 1, 'b': 2})"
    pytester.makepyfile(
        test_one=same,
        test_two=same,
        test_more="""
        import pytest

        def test_calls(compare):
            for name in (None, "wide", None):
                compare({"a": 1}, name=name)
            with pytest.raises(ValueError, match="its own name"):
                compare({"a": 1}, name="wide")

        @pytest.mark.parametrize("file", ["/x/y/data", "/x/z/data"])
        def test_file(compare, file):
            compare({"a": 1})

        def test_threads(compare):
            compare({"a": 1}, threads=4)

        def test_elsewhere(compare):
            compare({"a": 1}, results="elsewhere")
        """,
    )
    session("--pt2bench-results", "kept").assert_outcomes(passed=7)
    main, other_threads = sorted(stored_cases("kept"), key=len, reverse=True)
    assert main == [
        "test_more.py::test_calls",
        "test_more.py::test_calls #2",
        "test_more.py::test_calls wide",
        "test_more.py::test_file[data]",
        "test_more.py::test_file[data] (2)",
        "test_one.py::test_same",
        "test_two.py::test_same",
    ]
    assert other_threads == ["test_more.py::test_threads"]
    assert stored_cases("elsewhere") == [["test_more.py::test_elsewhere"]]
    for run in read_runs(Path("kept")):
        assert set(read_samples(run.folder / SAMPLES)) == {row.name for row in run.rows}


def test_a_failed_entry_fails_a_test_that_asserts_nothing(pytester, session):
    pytester.makeconftest(MADE_UP_COMPARE)
    pytester.makepyfile(
        """
        import pytest

        @pytest.mark.parametrize("status", ["wrong", "error", "timeout", "unsupported"])
        def test_silent(compare, status):
            compare({"a": 1, "b": status})

        def test_excused(compare):
            compare({"a": 1, "b": "wrong"}, may_fail=["b"])

        def test_another_is_excused(compare):
            compare({"a": 1, "b": "wrong", "c": 2}, may_fail="c")

        def test_claim(compare):
            compare({"a": 1, "b": 2}).assert_faster("b", than="a", by=3)
        """
    )
    done = session("-v")
    done.assert_outcomes(passed=2, failed=5)
    done.stdout.fnmatch_lines(["*unsupported* PASSED*", "*test_excused PASSED*", "E*is refuted*"])
    done.stdout.fnmatch_lines(["*= pt2bench =*", "*::test_claim", "  b is fastest*"])
    done.stdout.fnmatch_lines(["*= pt2bench =*", "  b cannot run here (the cause)"])
    assert list(pytester.path.rglob("rows.jsonl")) == []


def test_under_xdist_a_comparison_runs_alone_and_is_kept(pytester, session):
    pytester.makeconftest(MADE_UP_COMPARE)
    pytester.makepyfile(
        """
        import json, os, time
        import pytest

        def stay(kind):
            began = time.monotonic()
            time.sleep(0.1)
            with open("spans", "a") as spans:
                print(json.dumps([kind, os.getpid(), began, time.monotonic()]), file=spans)

        @pytest.mark.parametrize("number", range(3))
        def test_compares(compare, number):
            compare({"a": 1, "b": 2})
            stay("compares")

        @pytest.mark.parametrize("number", range(12))
        def test_other(number):
            stay("other")

        def test_too_late(request):
            request.getfixturevalue("compare")
        """
    )
    done = session(*XDIST, "--pt2bench-results", "kept")
    done.assert_outcomes(passed=15, failed=1)
    done.stdout.fnmatch_lines(["*workers would disturb*", "*= pt2bench =*", "*ran alone*"])
    assert done.stdout.str().count("b is fastest") == 3
    assert [len(cases) for cases in stored_cases("kept")] == [3]

    spans = [json.loads(line) for line in Path("spans").read_text().splitlines()]
    assert len({process for _, process, _, _ in spans}) == 2
    for kind, _, began, ended in spans:
        at_the_same_time = [span for span in spans if span[2] < ended and span[3] > began]
        assert kind == "other" or len(at_the_same_time) == 1


def test_a_session_that_does_not_use_it_imports_and_prints_nothing(pytester, session):
    pytester.makeconftest(
        """
        import sys
        import pytest

        @pytest.fixture
        def compare():
            return "my own"

        def pytest_unconfigure():
            print("loaded:", sorted({"pt2bench", "torch", "numpy", "pandas"} & set(sys.modules)))
        """
    )
    pytester.makepyfile("def test_own(compare): assert compare == 'my own'")
    done = session("-q")
    done.assert_outcomes(passed=1)
    assert done.outlines[2:] == ["loaded: []"]


def test_the_fixture_of_a_plugin_that_was_loaded_earlier_wins(pytester, session):
    pytester.makepyfile(
        earlier="import pytest\n@pytest.fixture\ndef compare(): return 'theirs'",
        test_it="def test_it(compare): assert compare == 'theirs'",
    )
    session("-p", "earlier").assert_outcomes(passed=1)


def test_a_folder_that_cannot_be_written_fails_the_session(pytester, session):
    pytester.makeconftest(MADE_UP_COMPARE)
    pytester.makepyfile(
        """
        from pathlib import Path

        def test_it(compare):
            compare({"a": 1})
            Path("kept").rmdir()
            Path("kept").touch()
        """
    )
    at_the_end = session("--pt2bench-results", "kept")
    at_the_end.stdout.fnmatch_lines(["ERROR: cannot store results in *kept*", "*1 passed*"])
    assert at_the_end.ret == pytest.ExitCode.USAGE_ERROR

    at_the_start = session("--pt2bench-results", "kept")
    at_the_start.stderr.fnmatch_lines(["ERROR: cannot store results in *kept*"])
    assert "passed" not in at_the_start.stdout.str()
