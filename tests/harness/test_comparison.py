"""The result of `pt2bench.compare`, from rows that are made up."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from pt2bench import InputError
from pt2bench.report.comparison import Comparison
from pt2bench.report.table import render_run
from pt2bench.results.store import Run
from support import make_manifest, make_row


def comparison_of(speeds, half=0.005, statuses=None, request=None, **reasons):
    """Make a result in which each entry has this speed, or for None, no time."""

    def interval(ratio):
        return [ratio, ratio / (1 + half), ratio * (1 + half)]

    baseline = next(iter(speeds))
    timed = {name: speed for name, speed in speeds.items() if speed}
    rows = []
    for name, speed in speeds.items():
        fields = {"baseline": baseline, "graphs": 0, "reason": reasons.get(name)}
        fields["status"] = (statuses or {}).get(name, "ok")
        fields["latency_s"] = None
        if speed:
            latency_keys = ("latency_s", "latency_low_s", "latency_high_s")
            fields |= dict(zip(latency_keys, interval(0.001 / speed), strict=True))
            others = {other: interval(speed / timed[other]) for other in timed if other != name}
            fields["extra"] = {"versus": others, "processes": 6}
        if speed and baseline in timed:
            speedup_keys = ("speedup", "speedup_low", "speedup_high")
            fields |= dict(zip(speedup_keys, interval(speed / timed[baseline]), strict=True))
        rows.append(make_row(name, **fields))
    manifest = make_manifest(request={"scenarios": ["<live>:compare"], **(request or {})})
    return Comparison(Run(Path("deleted/run-id"), manifest, rows, {"total": 1.0}))


@pytest.mark.parametrize(
    ("speeds", "half", "statuses", "fastest", "opening"),
    [
        ({"a": 1, "b": 2}, 0.01, {}, "b", "b is fastest"),
        ({"a": 1, "b": 1.01}, 0.005, {}, None, "b and a are tied"),
        ({"a": 1, "b": 1.01}, 0.1, {}, None, "The order of b and a is undecided"),
        ({"a": 1, "b": 2, "c": 2.01}, 0.005, {}, None, "c and b are tied"),
        ({"a": 1, "b": 2, "c": 3}, 0.01, {"c": "fallback"}, "b", "b is fastest"),
        ({"a": 1, "b": 2}, 0.01, {"b": "fallback"}, None, "Only a was timed"),
        ({"a": 1, "b": None}, 0.01, {"b": "wrong"}, None, "Only a was timed"),
        ({"a": None, "b": None}, 0.01, {"a": "error", "b": "error"}, None, "Nothing was timed"),
    ],
)
def test_the_fastest_agrees_with_the_sentence(speeds, half, statuses, fastest, opening):
    result = comparison_of(speeds, half, statuses)
    assert result.fastest == fastest
    assert str(result).startswith(opening)


def test_the_rows_need_no_folder():
    rows = comparison_of({"a": 1, "b": 2}).rows
    assert list(rows.variant) == ["a", "b"]
    assert list(rows.speedup) == [1, 2]


def test_advice_names_keywords_and_leaves_the_users_own_flags():
    result = comparison_of(
        {"a": 1, "b": 1.01, "c": None, "d": None},
        half=0.1,
        statuses={"c": "timeout", "d": "error"},
        c="not finished after 5 s; see --timeout",
        d="ValueError: my --budget is spent",
    )
    assert result.sentence.endswith("To settle it, pass precision=1, budget=60.")
    assert "c: timeout: not finished after 5 s; pass a larger timeout=" in str(result)
    assert "d: error: ValueError: my --budget is spent" in result.notes
    assert "bench run" not in render_run(result.run)


def test_a_fixed_count_of_processes_must_give_way_to_a_precision():
    result = comparison_of({"a": 1, "b": 1.01}, half=0.1, request={"processes": 2})
    assert "in place of processes" in result.sentence


@pytest.mark.parametrize(
    ("speed", "half", "status", "factor", "verdict"),
    [
        (2, 0.1, "ok", 1.5, None),
        (2, 0.1, "ok", 1, None),
        (1, 0.01, "ok", 0.95, None),
        (2, 0.1, "ok", 2.5, "is refuted: mine is between 1.82× and 2.20× as fast as theirs"),
        (0.5, 0.1, "ok", 1, "is refuted: mine is between 0.45× and 0.55×"),
        (1.01, 0.005, "ok", 1, "is refuted: they are tied within 2%"),
        (2, 0.1, "ok", 1.85, "is undecided: .* pass processes=36 to compare"),
        (2, 100, "ok", 1.3, "is undecided: .* pass processes=60 to compare"),
        (2, 0.1, "ok", 2.15, "is undecided: .* expect it to be refuted"),
        (2, 0.1, "ok", 1.99, "is undecided: .* too near the claim"),
        (2, 0.1, "ok", 2, "is undecided: .* too near the claim"),
        (2, 0.1, "fallback", 1.5, "cannot be judged: mine fell back to eager code .the cause"),
        (None, 0.1, "wrong", 1.5, "cannot be judged: mine gave a wrong answer .the cause"),
        (None, 0.1, "error", 1.5, "cannot be judged: mine failed .the cause"),
        (None, 0.1, "timeout", 1.5, "cannot be judged: mine ran out of time"),
        (None, 0.1, "unsupported", 1.5, "cannot be judged: mine cannot run here"),
        (None, 0.1, "checked", 1.5, "cannot be judged: mine was checked but not timed"),
    ],
)
def test_a_claim_passes_only_if_the_interval_shows_it(speed, half, status, factor, verdict):
    result = comparison_of({"theirs": 1, "mine": speed}, half, {"mine": status}, mine="the cause")
    if verdict is None:
        assert result.assert_faster("mine", than="theirs", by=factor) is None
    else:
        with pytest.raises(AssertionError, match=verdict):
            result.assert_faster("mine", than="theirs", by=factor)


def test_more_processes_are_not_advised_on_a_busy_machine():
    result = comparison_of({"theirs": 1, "mine": 2}, half=0.5)
    result.run.rows[0].extra["waited_share"] = 0.3
    with pytest.raises(AssertionError, match="Measure again on an idle one"):
        result.assert_faster("mine", than="theirs", by=1.5)


def test_beating_an_entry_that_fell_back_shows_nothing():
    result = comparison_of({"theirs": 1, "mine": 5}, statuses={"theirs": "fallback"})
    with pytest.raises(AssertionError, match="theirs fell back"):
        result.assert_faster("mine", than="theirs")


@pytest.mark.parametrize(
    ("name", "factor", "message"),
    [
        ("mien", 1, "did you mean 'mine'"),
        ("theirs", 1, "itself"),
        ("mine", 0, "above 0"),
        ("mine", float("nan"), "above 0"),
        ("mine", "2x", "above 0"),
    ],
)
def test_a_claim_that_makes_no_sense_is_refused(name, factor, message):
    with pytest.raises(InputError, match=message):
        comparison_of({"theirs": 1, "mine": 2}).assert_faster(name, than="theirs", by=factor)


def test_the_notebook_plots_each_time_to_scale_with_its_interval():
    result = comparison_of({"a": 1, "b": 4, "c": None}, half=0.12, statuses={"c": "wrong"})
    page = ElementTree.fromstring(result._repr_html_())
    assert [float(bar.get("width")) for bar in page.findall(".//{*}rect")] == [500, 125]
    whisker = page.find(".//{*}path").get("d")
    assert re.match(r"M446.4 .*H560", whisker)
    assert "no time (wrong)" in "".join(page.find(".//{*}svg").itertext())
    assert result.sentence in "".join(page.itertext())
    assert len(page.findall(".//tbody/tr")) == 3


def test_the_notebook_has_no_plot_when_nothing_was_timed():
    html = comparison_of({"a": None}, statuses={"a": "error"}, a="it broke")._repr_html_()
    assert "<svg" not in html
    assert "it broke" in html


def test_names_and_reasons_stay_text_in_the_notebook():
    name = '<i id="x">&amp;</i>'
    result = comparison_of({name: 1, "b": 2, "c": None}, statuses={"c": "error"}, c="<i>why</i>")
    page = ElementTree.fromstring(result._repr_html_())
    assert page.findall(".//{*}i") == []
    assert page.find(".//td").text == page.find(".//{*}text").text == name
