import csv
import io
import json
from dataclasses import replace

from pt2bench.causes import Cause
from pt2bench.report.html import render_html
from pt2bench.report.verdicts import format_verdicts
from pt2bench.verdicts.compare import Change, Verdict
from pt2bench.verdicts.comparison_store import read_comparisons
from repositories import new_repository, regressions
from support import PLANTED, ROOT, bench, bench_here, by_variant, run_rows

SOURCE = (PLANTED / "explained.py").read_text()
# The few rounds of the smoke preset can name nothing on a busy machine.
ENOUGH_ROUNDS = ("--preset", "quick", "--threads", "1")


def line_of(comment, source=SOURCE):
    number = source[: source.index(f"# the {comment}")].count("\n") + 1
    return f"explained.py:{number}"


def test_run_explains_each_variant_against_the_baseline(tmp_path):
    rows = by_variant(run_rows(tmp_path, PLANTED / "explained.py", "--explain", *ENOUGH_ROUNDS))
    assert "causes" not in rows["clean"]["extra"]
    wanted = {"operator": "explained::dawdle", "python": None, "backward": "SlowBackwardBackward"}
    for variant, operator in wanted.items():
        extra = rows[variant]["extra"]
        first = extra["causes"][0]
        assert extra["causes_against"] == "clean"
        assert (first["module"], first["line"]) == ("blocks.*.norm", line_of(variant))
        assert first["operator"] == operator and first["seconds_low"] > 0
    shown = " ".join(bench_here("show", "--results", tmp_path).stdout.split())
    assert f"explained::dawdle, new, in blocks.*.norm (Norm), {line_of('operator')}" in shown


def test_ab_names_the_causes_of_time_and_of_memory_unasked(tmp_path):
    repo = new_repository(tmp_path / "repo", {"explained.py": SOURCE})
    edited = "# Every line moves.\n" + SOURCE.replace('== "python"', "is None").replace(
        '== "memory"', "is None"
    )
    (repo / "explained.py").write_text(edited)
    summary = tmp_path / "summary.md"
    options = ("--variant", "clean", "--format", "json", "--summary", summary, *ENOUGH_ROUNDS)
    done = bench("ab", "--base", "main", "explained.py", *options, cwd=repo, status=1)
    found = regressions(json.loads(done.stdout))
    assert found["latency_s"]["causes"][0]["line"] == line_of("python", edited)
    of_memory = found["peak_bytes"]["causes"][0]
    assert (of_memory["line"], of_memory["bytes"]) == (line_of("memory", edited), 4 << 20)
    assert line_of("python", edited) in summary.read_text()
    (stored,) = read_comparisons(repo / "results")
    assert line_of("python", edited) in render_html(stored, [], [stored])


def verdict_with(*modules):
    empty = dict.fromkeys(Cause.__annotations__)
    figures = {"other_lines": 0, "seconds": 0.001, "seconds_low": 0.0009, "seconds_high": 0.0011}
    causes = [empty | figures | {"module": module} for module in modules]
    row = ("mine", "default", "step", "latency_s", Change.REGRESSION)
    return Verdict(*row, ratio=2.0, unit="seconds", causes=causes, unexplained=0.0005)


def test_the_top_three_are_shown_and_the_rest_still_adds_up():
    text = format_verdicts([verdict_with("a", "b", "c", "d", "e")], "table")
    assert [" ".join(line.split()) for line in text.splitlines()[-6:]] == [
        "mine/default/step is 2.00× slower. Of the 5.50 ms more:",
        "1.00 ms (±10%) Python, in a",
        "1.00 ms (±10%) Python, in b",
        "1.00 ms (±10%) Python, in c",
        "2.00 ms 2 smaller",
        "500 µs unexplained",
    ]


def test_a_failure_to_explain_is_said():
    verdict = replace(verdict_with(), unexplained=None, explain_error="it ran on a GPU")
    assert "it ran on a GPU" in format_verdicts([verdict], "markdown")


def test_a_modules_name_stays_text():
    name = '"><script>alert(1)</script> @all'
    verdict = verdict_with(name)
    (stored,) = read_comparisons(ROOT / "tests/fixtures/comparison-1")
    stored = replace(stored, verdicts=[verdict])
    page = render_html(stored, [], [stored])
    assert "<script>" not in page and "&lt;script&gt;" in page
    markdown = format_verdicts([verdict], "markdown")
    assert "<script>" not in markdown and "@all" not in markdown
    (record,) = csv.DictReader(io.StringIO(format_verdicts([verdict], "csv")))
    assert json.loads(record["causes"])[0]["module"] == name
