import json

import pytest

from pt2bench.verdicts.compare import compare_rows
from support import bench, bench_here, make_row, store_run


def changes(base, head):
    verdicts = compare_rows([make_row(**base)], [make_row(**head)], None)
    return {v.metric: v.verdict for v in verdicts if v.verdict != "unchanged"}


@pytest.mark.parametrize(
    ("metric", "better", "worse"),
    [
        ("status", {}, {"status": "fallback"}),
        ("status", {}, {"status": "unsupported"}),
        ("status", {}, {"status": "wrong", "graphs": 0}),
        ("graphs", {}, {"graphs": 2}),
        ("recompiles", {}, {"recompiles": 1}),
        ("graph_breaks", {}, {"graph_breaks": 1}),
        ("peak_bytes", {}, {"peak_bytes": 1025}),
        ("registers", {"extra": {"registers": 40}}, {"extra": {"registers": 41}}),
        ("spill_bytes", {"extra": {"spill_bytes": 0}}, {"extra": {"spill_bytes": 8}}),
        ("load_bytes", {"extra": {"load_bytes": 16}}, {"extra": {"load_bytes": 8}}),
        ("not_pipelined", {"extra": {"not_pipelined": []}}, {"extra": {"not_pipelined": ["a"]}}),
    ],
)
def test_exact_figures_in_both_directions(metric, better, worse):
    assert changes(better, worse) == {metric: "regression"}
    assert changes(worse, better) == {metric: "improvement"}


def test_what_is_not_a_regression():
    assert changes({}, {"peak_bytes": 1020}) == {}
    assert changes({}, {"latency_s": 1.0}) == {"latency_s": "inconclusive"}
    assert changes({}, {"scenario_version": 2, "recompiles": 5}) == {"row": "inconclusive"}
    assert changes({}, {"params": {"n": 2}, "recompiles": 5}) == {"row": "inconclusive"}
    assert changes({}, {"params": {"n": 1, "added": 0}}) == {}


def test_swapping_which_module_is_left_out_is_a_regression():
    before, after = ({"extra": {"not_pipelined": [name]}} for name in "ab")
    assert changes(before, after) == {"not_pipelined": "regression"}


def test_a_faster_night_does_not_hide_a_suspect():
    verdicts = compare_rows([make_row(speedup=2.0)], [make_row(speedup=1.7)], None)
    assert [verdict.metric for verdict in verdicts if verdict.suspect] == ["latency_s"]


def test_the_command_shows_reasons_vanished_rows_and_conditions(tmp_path):
    base = store_run(tmp_path, [make_row(), make_row("gone")])
    reason = "model.py:7: size mismatch"
    worse = make_row(recompiles=1, recompile_reasons=[reason], latency_s=5.0)
    head = store_run(tmp_path, [worse], day=1, threads=8)
    table = bench("compare", base.id, head.id, "--results", tmp_path, status=1).stdout
    assert reason in table and "vanished" in table and "threads 2 → 8" in table
    assert max(map(len, table.splitlines())) <= 100
    done = bench("compare", base.folder, head.folder, "--format", "json", status=1)
    latency = next(row for row in json.loads(done.stdout) if row["metric"] == "latency_s")
    assert (latency["ratio"], latency["verdict"], latency["suspect"]) == (
        None,
        "inconclusive",
        False,
    )


DECLARED = {"status": "wrong", "expected": "wrong", "latency_s": None}


@pytest.mark.parametrize(
    ("base", "head", "status"),
    [
        ([make_row()], [make_row()], 0),
        ([make_row()], [make_row(), make_row("added")], 0),
        ([make_row()], [make_row(), make_row("added", **DECLARED)], 0),
        ([make_row()], [make_row("other")], 3),
        ([make_row()], [make_row(params={"n": 2})], 3),
        ([make_row()], [make_row(scenario_version=2)], 3),
        ([make_row()], [make_row(latency_s=1.0)], 3),
        ([make_row(**DECLARED)], [make_row(**DECLARED)], 3),
        ([make_row(status="unsupported")], [make_row(status="unsupported")], 3),
        ([make_row()], [make_row(), make_row("added", status="wrong")], 1),
        (
            [make_row(), make_row("b", status="wrong")],
            [make_row(), make_row("b", status="wrong")],
            1,
        ),
    ],
)
def test_the_exit_status_is_0_only_if_the_runs_were_compared(tmp_path, base, head, status):
    runs = store_run(tmp_path, base), store_run(tmp_path, head, day=1)
    done = bench_here("compare", *(run.folder for run in runs), status=status)
    assert done.stdout.startswith("Failing") == (status == 1)


def test_a_run_that_did_not_finish_leaves_the_comparison_unsettled(tmp_path):
    base = store_run(tmp_path, [make_row()])
    head = store_run(tmp_path, [make_row(), make_row("second")], day=1)
    (base.folder / "finished.json").unlink()
    assert "did not finish" in bench_here("compare", base.folder, head.folder, status=3).stdout
