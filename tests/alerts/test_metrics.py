"""A user's own metric goes wherever a built-in one does."""

import json

import pytest

from pt2bench import Metric, Scenario
from pt2bench.models.sparse_shape import SparseShape
from pt2bench.verdicts.compare import compare_rows
from support import bench_here, make_row, run_rows

SCENARIO = """
from dataclasses import dataclass
from pt2bench import Metric, Observed, Scenario

@dataclass(frozen=True)
class Case:
    pass

HITS = Metric("hit_rate", worse="lower", slack=0.05, label="hits <b>")
scenario = Scenario("cache", Case, metrics=[HITS])
scenario.batches(lambda case: [1.0])

@scenario.baseline
def lookup(case):
    return Observed(lambda x: x, figures=lambda answer: {"hit_rate": %s})
"""


def test_it_is_shown_compared_tracked_and_exported(tmp_path):
    results, file = tmp_path / "results", tmp_path / "cache.py"
    for rate in (0.9, 0.8):
        file.write_text(SCENARIO % rate)
        run_rows(results, file)
    base, head = sorted(results.glob("*/*"), key=lambda run: (run / "rows.jsonl").stat().st_mtime)
    assert "hits <b>" in bench_here("show", head).stdout
    verdicts = json.loads(bench_here("compare", base, head, "--format", "json", status=1).stdout)
    assert [v["metric"] for v in verdicts if v["verdict"] == "regression"] == ["hit_rate"]
    assert "hit_rate 0.9 → 0.8" in bench_here("history", "--results", results).stdout
    bench_here("export", "--results", results, "--asv", tmp_path / "asv")
    assert "cache.track_hit_rate" in (tmp_path / "asv/results/benchmarks.json").read_text()
    bench_here("report", "--results", results, "--output", tmp_path / "page")
    assert "hits &lt;b&gt;" in (tmp_path / "page").read_text()


@pytest.mark.parametrize(
    ("options", "after", "verdict"),
    [
        ({}, -9.0, "regression"),
        ({"worse": "lower"}, -9.0, "improvement"),
        ({"slack": 0.2}, -9.0, "unchanged"),
        ({"noisy": True}, -9.0, "inconclusive"),
    ],
)
def test_direction_slack_and_noise(options, after, verdict):
    rows = [make_row(metrics=[Metric("m", **options)], extra={"m": v}) for v in (-10.0, after)]
    assert {v.metric: v.verdict for v in compare_rows(rows[:1], rows[1:], None)}["m"] == verdict


def test_a_bad_declaration_is_refused():
    with pytest.raises(ValueError, match="'higher' or 'lower'"):
        Metric("m", worse="more")
    with pytest.raises(ValueError, match="already a metric 'recompiles'"):
        Scenario("s", SparseShape, metrics=[Metric("recompiles")])
