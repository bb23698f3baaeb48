"""The result of `pt2bench.compare`, from rows that are made up."""

from pathlib import Path

import pytest

from pt2bench.report.comparison import Comparison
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
            fields["extra"] = {"versus": others}
        if speed and baseline in timed:
            speedup_keys = ("speedup", "speedup_low", "speedup_high")
            fields |= dict(zip(speedup_keys, interval(speed / timed[baseline]), strict=True))
        rows.append(make_row(name, **fields))
    manifest = make_manifest(request=request or {})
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
    assert "bench run" not in str(result)


def test_a_fixed_count_of_processes_must_give_way_to_a_precision():
    result = comparison_of({"a": 1, "b": 1.01}, half=0.1, request={"processes": 2})
    assert "in place of processes" in result.sentence
