"""A stored comparison is shown by `show`, `report` and `site`, and is never taken for a run."""

import json
import re
from pathlib import Path

import pytest

import pt2bench
from support import ROOT, bench_here, make_row, store_run

(SAMPLE,) = (ROOT / "tests/fixtures/comparison-1").glob("*.ab.json")
ID = SAMPLE.name.removesuffix(".ab.json")
HEADLINE = "Regression. Of 3 rows: 1 regressed, 1 improved, 1 unchanged."
DAY_BEFORE, DAY_AFTER = 361, 363


@pytest.fixture
def file(tmp_path, monkeypatch):
    """The sample, in the default results folder."""
    monkeypatch.chdir(tmp_path)
    copy = tmp_path / "results/comparisons" / SAMPLE.name
    copy.parent.mkdir(parents=True)
    copy.write_bytes(SAMPLE.read_bytes())
    return copy


def report(*arguments):
    output = bench_here("report", *arguments).stdout.strip()
    return Path(output).read_text()


def test_show_gives_the_verdicts_and_what_was_compared(file):
    shown = bench_here("show").stdout
    assert shown.startswith(HEADLINE) and "1.28 ±0.01" in shown
    assert "Base: commit b0abeb32 (main)" in shown
    assert "Head: the working tree (b0abeb32 with edits)" in shown
    verdicts = json.loads(bench_here("show", "--format", "json").stdout)
    no_causes = {"causes": [], "unexplained": None, "explain_error": None}
    assert verdicts == [no_causes | one for one in json.loads(SAMPLE.read_text())["verdicts"]]
    assert "is a comparison" in bench_here("show", ID, "--against", "loop", status=2).stderr


def test_show_gives_the_latest_but_a_program_still_gets_rows(file):
    earlier = store_run("results", [make_row()], day=DAY_BEFORE)
    assert bench_here("show").stdout.startswith(HEADLINE)
    for_a_program = bench_here("show", "--format", "json")
    assert json.loads(for_a_program.stdout)[0]["variant"] == "eager" and ID in for_a_program.stderr
    assert earlier.id in bench_here("show", "--against", "eager").stdout

    later = store_run("results", [make_row()], day=DAY_AFTER)
    assert later.id in bench_here("show").stdout
    for name in (ID, ID[-6:], file, file.parent):
        assert bench_here("show", name).stdout.startswith(HEADLINE)
    assert "3 runs or comparisons" in bench_here("show", "2026", status=2).stderr


def test_a_report_of_comparisons_alone_leads_with_the_answer_and_draws_each_ratio(file):
    page = report()
    assert page.index(HEADLINE) < page.index("<table") and "Trends" not in page
    marks = {}
    for line in page.split("<tr>"):
        found = re.match(r"<td>distances/default/(\w+)<td>latency_s", line)
        if found:
            one = re.search(r'class="one" x1="([\d.]+)"', line)[1]
            low, high = re.search(r'y2="9" x1="([\d.]+)" x2="([\d.]+)"', line).groups()
            centre = re.search(r'cx="([\d.]+)"', line)[1]
            assert float(low) < float(centre) < float(high)
            marks[found[1]] = float(centre) - float(one)
    assert marks["matmul"] < -10 < marks["loop"] < 10 < marks["cdist"]


def test_a_report_leads_with_the_latest_or_the_named_one_and_has_both(file):
    run = store_run("results", [make_row()], day=DAY_BEFORE)
    page = report()
    assert page.index(HEADLINE) < page.index("demo")
    page = report(run.id)
    assert page.index("demo") < page.index(HEADLINE)
    assert HEADLINE in report(SAMPLE, "--results", "nowhere")


def test_users_text_stays_text_and_a_ratio_of_zero_is_shown(file):
    stored = json.loads(file.read_text())
    markup = "<script>alert(1)</script>"
    stored["base"]["name"] = stored["settings"]["build"] = stored["id"] = markup
    stored["verdicts"][0] |= {"verdict": "improvement", "ratio": 0, "base": markup}
    stored["verdicts"][0] |= dict.fromkeys(("case", "variant", "metric", "reason"), markup)
    file.write_text(json.dumps(stored))
    bench_here("site")
    site = file.parents[2] / "site"
    pages = [report(), (site / "index.html").read_text(), (site / "comparisons.html").read_text()]
    for page in pages:
        assert "<script" not in page and "&lt;script&gt;" in page
    assert "0.00×" in pages[0]
    assert "<script" not in bench_here("show", "--format", "markdown").stdout


def test_the_site_links_to_each_comparison(file):
    other = json.loads(file.read_text()) | {"id": "earlier", "created": "2026-01-01T00:00:00+00:00"}
    file.with_name("earlier.ab.json").write_text(json.dumps(other))
    bench_here("site")
    site = file.parents[2] / "site"
    anchors = re.findall(r'href="./comparisons.html#(.*?)"', (site / "index.html").read_text())
    assert anchors == [ID, "earlier"]
    assert re.findall(r' id="(.*?)"', (site / "comparisons.html").read_text()) == anchors


def test_it_is_never_taken_for_a_run(file):
    assert pt2bench.load_results().empty
    for words in (["history"], ["export"], ["merge"], ["compare", ID, ID]):
        assert bench_here(*words, status=2).stderr.startswith("bench: no ")
    assert "no readable run" in bench_here("accept", "--reason", "why", status=2).stderr
    store_run("results", [make_row()])
    assert list(pt2bench.load_results().scenario) == ["demo"]
    assert "distances" not in bench_here("history").stdout


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"schema_version": 1', '"schema_version": 2', "has schema version 2"),
        ('"verdicts": [', '"verdicts": ', "is damaged"),
        ('"regression"', '"worse"', "is damaged"),
        ('"threshold": 0.05', '"threshold": -1', "is damaged"),
        ('"ratio": null', '"ratio": NaN', "is damaged"),
        ('"created": "2026', '"created": "once', "is damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_named(file, old, new, words):
    file.write_text(file.read_text().replace(old, new))
    complaint = f"{SAMPLE.name} {words}"
    for arguments in (["show"], ["show", ID], ["report"]):
        assert complaint in bench_here(*arguments, status=2).stderr
    store_run("results", [make_row()])
    assert complaint in bench_here("report").stderr
