import subprocess
import sys

import pytest

import pt2bench
from pt2bench.environment.devices import Device
from support import (
    PLANTED,
    bench_here,
    by_variant,
    run_rows,
    shared_workers,
    statuses,
)

ROUNDS = PLANTED / "rounds.py"


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    log = tmp_path_factory.mktemp("log")
    rows = run_rows(log / "results", ROUNDS, "--log", log, "--processes", "4", status=1)
    return by_variant(rows), log


def test_later_rounds_are_built_anew_on_the_warm_ones_compiled_code(four):
    rows, log = four
    pids, parents = zip(*map(str.split, (log / "compiled").read_text().splitlines()), strict=True)
    assert len(set(pids)) == 4 and parents[2:] == (pids[1], pids[1])
    row = rows["compiled"]
    assert (row["status"], row["graphs"], row["recompiles"]) == ("ok", 1, 0)
    assert (row["extra"]["processes"], row["extra"]["stopped_on"]) == (4, "processes")


@pytest.mark.parametrize("name", ["compiled-with-state-in-its-module", "compiled-anew-each-time"])
def test_a_step_that_cannot_be_built_twice_gets_fresh_processes(four, name):
    row = four[0][name]
    assert (row["status"], row["recompiles"], row["extra"]["processes"]) == ("ok", 0, 4)


def test_every_generation_is_checked_and_watched(four):
    rows, _ = four
    assert rows["wrong-in-the-third"]["status"] == rows["wrong-in-the-fourth"]["status"] == "wrong"
    assert rows["compiled-only-when-cold"]["status"] == "fallback"


def test_forks_of_a_built_step_are_checked_and_need_none_of_its_threads(tmp_path):
    options = ("--log", tmp_path, "--processes", "4", "--timeout", "60")
    rows = by_variant(run_rows(tmp_path / "results", PLANTED / "built.py", *options, status=1))
    builds = {name: len((tmp_path / name).read_text()) for name in ("idle", "busy", "late")}
    assert builds == {"idle": 2, "busy": 4, "late": 4}
    assert statuses(rows) == {
        "plain": "ok",
        "with-an-idle-thread": "ok",
        "on-a-thread": "ok",
        "wrong-in-the-last-fork": "wrong",
        "with-state": "ok",
        "compiled-in-its-second-pass": "ok",
        "with-state-and-wrong-in-the-last-fork": "wrong",
    }


def test_a_step_that_would_not_fit_twice_is_built_in_each_round(tmp_path, monkeypatch):
    monkeypatch.setattr(Device, "free_bytes", lambda device: 1 << 20)
    options = ("--log", tmp_path, "--processes", "3", "--variant", "with-an-idle-thread")
    (row,) = run_rows(tmp_path / "results", PLANTED / "built.py", *options)
    assert row["status"] == "ok" and (tmp_path / "idle").read_text() == "..."


def test_any_two_variants_have_an_interval(four):
    rows = {name: row for name, row in four[0].items() if row["latency_s"]}
    for name, row in rows.items():
        assert row["extra"]["versus"].keys() == rows.keys() - {name}
        for other, (ratio, low, high) in row["extra"]["versus"].items():
            assert low <= ratio <= high
            assert ratio == pytest.approx(rows[other]["latency_s"] / row["latency_s"])
    assert rows["erratic"]["extra"]["cores_used"] < 0.5


def test_a_row_says_whether_its_precision_or_its_budget_stopped_it(tmp_path):
    def run(variant, **effort):
        options = {"results": tmp_path, "threads": 1, "log": str(tmp_path), **effort}
        with shared_workers():
            return pt2bench.run(ROUNDS, variants=["plain", variant], **options)["extra"][1]

    short = run("erratic", budget=0.01)
    assert (short["stopped_on"], short["processes"]) == ("budget", 3)
    assert "stopped on the budget" in bench_here("show", "--results", tmp_path).stdout
    enough = run("compiled", precision=90, budget=200)
    assert enough["stopped_on"] == "precision" and enough["processes"] >= 4


def test_the_next_peer_stands_in_for_an_unsupported_baseline(tmp_path):
    variants = ("--variant", "plain", "--variant", "compiled", "--variant", "erratic")
    rows = by_variant(run_rows(tmp_path, ROUNDS, "--log", tmp_path, "--absent", *variants))
    assert rows["plain"]["status"] == "unsupported" and rows["compiled"]["speedup"] == 1
    assert rows["erratic"]["baseline"] == "compiled" and rows["erratic"]["speedup"]
    assert "compiled stands in" in bench_here("show", "--results", tmp_path).stdout


def test_a_cases_own_precision_and_budget_are_set_with_the_case_prefix(tmp_path):
    file = tmp_path / "own.py"
    file.write_text(
        ROUNDS.read_text().replace('log: str = ""', 'precision: str = ""\n    budget: int = 0')
    )
    options = ("--variant", "plain", "--case-precision", "bf16", "--case-budget", "7")
    (row,) = run_rows(tmp_path / "results", file, *options)
    with shared_workers():
        frame = pt2bench.run(
            file,
            variants="plain",
            case_precision="bf16",
            case_budget=7,
            results=tmp_path,
            threads=1,
        )
    assert row["params"] == frame["params"][0] and row["params"]["precision"] == "bf16"


def test_forks_of_one_process_put_their_memory_in_different_places():
    code = """
import ctypes, os
from pt2bench.environment.layout import run_in_a_new_layout
malloc = ctypes.CDLL(None).malloc
for run in [lambda work: work()] * 8 + [run_in_a_new_layout] * 8:
    if not os.fork():
        run(lambda: print(malloc(16384) % 4096, flush=True))
        os._exit(0)
    os.wait()
"""
    places = subprocess.check_output([sys.executable, "-c", code]).split()
    assert len(set(places[:8])) == 1 and len(set(places[8:])) > 3
