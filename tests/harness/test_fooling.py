"""Whole runs of steps that try to get a wrong answer, or a false label, past the harness."""

import json
import shutil
import sys
import types

import pytest

from pt2bench.scenario import SCRATCH_VARIABLE
from pt2bench.worker.sources import imported_files
from support import PLANTED, SMALL, bench_here, by_variant, run_rows, statuses


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    return by_variant(run_rows(tmp_path_factory.mktemp("run"), PLANTED / "answers.py", status=1))


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ("gradient", "input.x.grad is off"),
        ("scribbles", "input.scratch was changed"),
        ("slots", "slots.value is off"),
        ("deque", "deque.0 is off"),
        ("set", "set.1 is 3"),
        ("dtype", "ids has dtype torch.int32"),
        ("masked", "masked is off"),
        ("small", "pair.1 is off"),
        ("slightly", "see --tolerance"),
    ],
)
def test_a_fault_in_any_part_is_wrong(answers, variant, cause):
    assert answers[variant]["status"] == "wrong" and cause in answers[variant]["reason"]


def test_right_steps_pass_and_what_was_not_compared_is_named(answers):
    for name in ("plain", "uncompiled"):
        assert answers[name]["status"] == "ok"
        assert answers[name]["extra"]["not_compared"] == ["handle (count)"]


def test_a_tolerance_that_is_asked_for_is_in_the_row(tmp_path):
    options = ("--variant", "slightly", "--tolerance", "0.01")
    (row,) = run_rows(tmp_path, PLANTED / "answers.py", *options)
    assert (row["status"], row["params"]["tolerance"]) == ("ok", 0.01)


def test_state_is_followed_past_the_second_pass_and_through_a_recompile(tmp_path):
    rows = by_variant(run_rows(tmp_path, PLANTED / "state.py", status=1))
    assert rows["wrong-on-the-third-pass"]["status"] == "wrong"
    again = rows["compiled-again-in-the-second-pass"]
    assert (again["status"], again["recompiles"]) == ("ok", 1)


def test_labels_say_what_ran(tmp_path):
    options = ("--case-threads", "9", "--case-device", "disk", "--case-timeout", "2")
    rows = by_variant(run_rows(tmp_path, PLANTED / "labels.py", *options))
    assert statuses(rows) == {"eager": "ok", "other": "ok"} and rows["eager"]["graphs"] == 0
    assert rows["eager"]["params"].items() >= {"threads": 9, "device": "disk", "timeout": 2}.items()
    manifest = json.loads(next(tmp_path.glob("*/*/manifest.json")).read_text())
    assert (manifest["threads"], manifest["device"]) == (3, "cpu")
    assert "dvice" not in bench_here("show", "--results", tmp_path).stdout


def test_a_file_edited_during_the_run_ends_it(tmp_path):
    file = shutil.copy(PLANTED / "labels.py", tmp_path)
    done = bench_here("run", file, *SMALL, "--edit", "--results", tmp_path / "runs", status=2)
    assert "labels.py" in done.stderr and "edited" in done.stderr
    assert not list(tmp_path.glob("runs/*/*/rows.jsonl"))


def test_an_import_is_noticed_though_another_module_was_dropped(tmp_path, monkeypatch):
    monkeypatch.setenv(SCRATCH_VARIABLE, str(tmp_path / "scratch"))
    monkeypatch.setitem(sys.modules, "dropped", types.ModuleType("dropped"))
    imported_files()
    monkeypatch.delitem(sys.modules, "dropped")
    monkeypatch.setitem(sys.modules, "added", types.SimpleNamespace(__file__="/mine/added.py"))
    assert "/mine/added.py" in imported_files()
