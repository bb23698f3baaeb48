import getpass
import json
import os
import signal
import socket
import subprocess
from unittest import mock

import pytest

import pt2bench
from pt2bench.processes.handles import Failure
from pt2bench.processes.pool import WorkerPool
from pt2bench.protocol import MeasureBandwidth
from pt2bench.results.store import RunWriter
from support import (
    BENCH,
    PLANTED,
    SMALL,
    bench,
    bench_here,
    by_variant,
    marked_processes,
    run_rows,
    wait_for,
)

FAULTS = PLANTED / "faults.py"


def test_each_fault_costs_one_row_and_leaves_nothing(tmp_path):
    mark = {"MARK": str(tmp_path)}
    rows = by_variant(run_rows(tmp_path, FAULTS, "--timeout", "5", env=mark, status=1))
    expected = {
        "fine": ("ok", ""),
        "segfaults": ("error", "SIGSEGV"),
        "hangs": ("timeout", "5 s"),
        "is-killed": ("error", "memory"),
        "allocates-too-much": ("error", "MemoryError"),
        "exits": ("error", "status 3"),
        "raises": ("error", "ValueError: no good in faults.py"),
        "cannot-run": ("unsupported", "quantum"),
    }
    for name, (status, cause) in expected.items():
        assert rows[name]["status"] == status and cause in (rows[name]["reason"] or ""), rows[name]
    assert not marked_processes(str(tmp_path))
    stored = "".join(file.read_text() for file in tmp_path.glob("*/*/*"))
    for private in (str(PLANTED), f'"{getpass.getuser()}"', f'"{socket.gethostname()}"', '"/'):
        assert private not in stored


def test_a_declared_failure_does_not_fail_the_run(tmp_path):
    (row,) = run_rows(tmp_path, FAULTS, "--variant", "raises")
    assert row["status"] == row["expected"] == "error"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_keeps_its_rows_and_resumes(tmp_path, number):
    gate, results, scratch = tmp_path / "gate", tmp_path / "results", tmp_path / "scratch"
    scratch.mkdir()
    options = [
        "run",
        FAULTS,
        *SMALL,
        "--variant",
        "fine",
        "--number",
        "1,2,3",
        "--results",
        results,
    ]
    environment = {"MARK": str(tmp_path), "HANG_AND_TOUCH": str(gate), "TMPDIR": str(scratch)}
    run = subprocess.Popen(
        [*BENCH, *options],
        env=os.environ | environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(gate.exists)
    run.send_signal(number)
    assert run.wait() in (130, -signal.SIGKILL)
    wait_for(lambda: not marked_processes(str(tmp_path)), seconds=20)
    assert not list(scratch.glob("pt2bench-*"))
    before = pt2bench.load_results(results)
    assert list(before["case"]) == ["number=1"] and not before["finished"].any()

    (rows_file,) = results.glob("*/*/rows.jsonl")
    assert len(json.loads(rows_file.with_name("samples.json").read_text())["benchmarks"]) == 1
    rows_file.write_text(rows_file.read_text() + '{"scenario": "fau')
    bench(*options, "--resume")
    after = pt2bench.load_results(results)
    assert list(after["case"]) == ["number=1", "number=2", "number=3"] and after["finished"].all()
    assert after["latency_s"][0] == before["latency_s"][0] and after["run"].nunique() == 1
    assert len(json.loads(rows_file.with_name("samples.json").read_text())["benchmarks"]) == 3


def test_a_bare_resume_remembers_the_data_and_survives_cut_samples(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    data, results = tmp_path / "scored.csv", tmp_path / "results"
    data.write_text("user,label,score\na,1,0.9\na,0,0.1\n")
    options = ("--data", data, "--variant", "jagged", "--weighting", "equal,positives")
    with mock.patch.object(RunWriter, "flush", side_effect=KeyboardInterrupt):
        bench_here("run", "gauc", *SMALL, *options, "--results", results, status=130)
    (samples,) = results.glob("*/*/samples.json")  # Stored with the rows, and not after them.
    samples.write_text(cut := samples.read_text()[:50])
    assert "samples.json is damaged" in bench_here("run", "--resume", "--results", results).stderr
    after = pt2bench.load_results(results)
    assert list(after["status"]) == ["ok", "ok"] and after["finished"].all()
    assert samples.with_name("samples.json.damaged").read_text() == cut


def test_a_failed_bandwidth_probe_loses_no_row(tmp_path):
    ask = WorkerPool.ask

    def failing(pool, request):
        if isinstance(request, MeasureBandwidth):
            raise Failure("error", "out of memory")
        return ask(pool, request)

    with mock.patch.object(WorkerPool, "ask", failing), pytest.warns(match="out of memory"):
        options = {"preset": "smoke", "processes": 2, "threads": 1, "variants": ["torch"]}
        frame = pt2bench.run("jagged-layout", step="forward", results=tmp_path, **options)
    assert list(frame["status"]) == ["ok"] and frame["extra"][0]["bytes_per_s"] > 0


@pytest.mark.slow
def test_shards_share_a_folder_and_merge_into_one_run(tmp_path):
    options = ["run", FAULTS, *SMALL, "--variant", "fine", "--variant", "raises"]
    options += ["--number", "1,2,3", "--results", tmp_path]
    runs = [subprocess.Popen([*BENCH, *options, "--shard", f"{i}/2"]) for i in (1, 2)]
    assert [run.wait() for run in runs] == [0, 0]
    shards = pt2bench.load_results(tmp_path)
    assert sorted(shards.groupby("run").size()) == [2, 4]
    assert (
        "shards 1 to 2" in bench("merge", shards["run"][0], "--results", tmp_path, status=2).stderr
    )
    bench("merge", "--results", tmp_path)
    merged = pt2bench.load_results(tmp_path)
    assert len(merged) == 6 and merged["run"].nunique() == 1
    assert len(json.loads(bench("show", "--results", tmp_path, "--format", "json").stdout)) == 6


@pytest.mark.slow
def test_missing_tools_make_only_their_rows_unsupported(tmp_path):
    for package, failure in (
        ("fbgemm_gpu", "raise OSError('undefined symbol')"),
        ("triton", "raise ImportError"),
    ):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text(failure)
    environment = {"PYTHONPATH": str(tmp_path), "CXX": "no-such-compiler"}
    rows = by_variant(run_rows(tmp_path / "results", "jagged-embedding", env=environment))
    assert rows.pop("aten")["status"] == "ok"
    fixes = {"fbgemm": "fbgemm-gpu", "triton": "triton==", "compiled": "g++", "native": "g++"}
    for name, row in rows.items():
        assert row["status"] == "unsupported" and fixes[name] in row["reason"], row
    assert "pip install --no-deps 'torchrec==" in bench("doctor", env=environment).stdout


def test_a_missing_gpu_is_unsupported(tmp_path):
    options = ("--device", "cuda", "--variant", "fine")
    (row,) = run_rows(tmp_path, FAULTS, *options, env={"CUDA_VISIBLE_DEVICES": ""})
    assert row["status"] == "unsupported" and "--device cpu" in row["reason"]
