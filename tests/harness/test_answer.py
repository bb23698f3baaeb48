import shlex

import pytest

from pt2bench.cli.options import Parser
from pt2bench.errors import shortened
from pt2bench.measure.plan import make_plan
from pt2bench.report.advice import advice
from pt2bench.report.answer import answer
from pt2bench.report.notes import notes
from pt2bench.report.table import against, render_rows
from support import ROOT, bench_here, make_row

MODEL = {"model": "m.py:f", "backend": "inductor"}


def rows_at(speedups, half=0.005, statuses=None, params=MODEL, **fields):
    def interval(ratio):
        return [ratio, ratio / (1 + half), ratio * (1 + half)]

    rows = []
    for cold, (name, speedup) in enumerate(speedups.items()):
        versus = {other: interval(speedup / s) for other, s in speedups.items() if other != name}
        own = dict(zip(("speedup", "speedup_low", "speedup_high"), interval(speedup), strict=True))
        own |= {"extra": {"versus": versus, "payback_steps": 70}, "compile_cold_s": cold}
        own |= {"scenario": "compile-granularity", "params": params, "baseline": "eager"}
        own |= {"status": (statuses or {}).get(name, "ok"), "graphs": int(name != "eager")}
        rows.append(make_row(name, latency_s=1 / speedup, **own | fields))
    return rows


@pytest.mark.parametrize(
    ("speedups", "half", "opening"),
    [
        (
            {"eager": 1, "a": 1.2, "b": 1.5},
            0.01,
            "b is fastest: it is 1.25× (±1.0%) as fast as a, and 1.50×",
        ),
        ({"eager": 1, "a": 1.2, "b": 1.21}, 0.005, "b and a are tied within 2%, and b is 1.21×"),
        ({"eager": 1, "a": 1.2, "b": 1.21}, 0.05, "The race between b and a is undecided"),
        ({"eager": 1}, 0.01, "Only eager was timed"),
    ],
)
def test_the_answer_comes_before_the_rows(speedups, half, opening):
    rows = rows_at(speedups, half)
    assert render_rows(rows, {}).splitlines()[1].startswith(opening)
    assert bool(answer(rows, {}).command) == ("undecided" in opening)


def test_a_fallback_cannot_win():
    rows = rows_at({"eager": 1, "a": 1.2, "b": 3}, statuses={"b": "fallback"})
    assert answer(rows, {}).sentence.startswith("a is fastest")


def test_the_settling_command_can_be_pasted():
    names = {"case": "llama mode=train seq_lens=8:16", "params": {"seq_lens": [8, 16]}}
    rows = rows_at({"eager": 1, "per-linear": 0.5, "per-block": 1.2, "whole": 1.21}, 0.05, **names)
    request = {"flags": {"seq_lens": "8:16", "dim": "4"}, "threads": 1}
    text = render_rows(rows, request)
    words = shlex.split(text[text.index("bench run") : text.index("\nvariant")].replace("\\\n", ""))
    asked, _ = Parser("run").parse_request(words[2:])
    (planned,) = make_plan(asked)
    assert (planned.named.name, planned.budget.precision, asked.threads) == (names["case"], 0.01, 1)
    assert [variant.name for variant in planned.variants] == ["eager", "per-block", "whole"]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (rows_at({"eager": 1, "per-block": 1.5, "whole": 1.51}), "Advice: use per-block"),
        (rows_at({"eager": 1, "per-block": 1.2, "whole": 1.5}), "Advice: use whole"),
        (rows_at({"eager": 1, "per-block": 0.9, "whole": 1.005}), "Advice: stay eager"),
        (
            rows_at({"eager": 1, "whole": 1.53}, half=0.6),
            "No advice yet: whole may still be faster",
        ),
        (rows_at({"eager": 1, "per-linear": 0.8}), "No advice yet: per-linear gained nothing"),
        (rows_at({"eager": 1, "whole": 0.9}, statuses={"whole": "fallback"}), "No advice: no gran"),
        (
            rows_at({"eager": 1, "per-block": 0.9, "whole": 1.4}, statuses={"whole": "fallback"}),
            "No advice yet: whole gained",
        ),
        (
            rows_at({"eager": 1, "whole": 0.5}, params=MODEL | {"backend": "aot_eager"}),
            "No advice: aot_eager is for debugging",
        ),
    ],
)
def test_eager_is_advised_only_on_evidence(rows, expected):
    assert advice(rows).startswith(expected)


def test_only_compile_granularity_gets_advice():
    assert advice(rows_at({"eager": 1, "whole": 2}, scenario="mine")) is None


def test_each_cause_of_recompiles_is_shown_once():
    def sizes(index, *actual):
        return [
            f"m.py:{n} (f): tensor 'x' size mismatch at index {index}. actual {n}" for n in actual
        ]

    first = make_row("a", recompile_reasons=sizes(0, 5, 6, 70) + sizes(1, 9))
    lines = notes([first, make_row("b", recompile_reasons=sizes(0, 5))])
    assert [line.partition(" at m.py")[0] for line in lines] == [
        "a, b: recompiled 4 times, first",
        "a: recompiled",
    ]


def test_text_is_cut_between_words():
    assert shortened("self.layers[0]  is\nnot-this-one at all", 22) == "self.layers[0] is …"
    assert shortened("unbreakable", 5) == "unbreakable"


def test_a_peer_on_fewer_cores_is_named():
    def lines(**cores):
        return notes([make_row(name, extra={"cores_used": used}) for name, used in cores.items()])

    assert lines(peer=1.0, ours=1.9)[0].startswith("peer used fewer cores than ours")
    assert lines(sleeps=0.1, ours=1.0) == lines(peer=1.8, ours=1.9) == []


def test_any_variant_can_be_the_baseline_afterwards():
    rows = against(rows_at({"eager": 1, "a": 2, "b": 3}), "a")
    assert [row.speedup for row in rows] == [0.5, 1, 1.5]
    assert rows[2].speedup_high == pytest.approx(1.5 * 1.005)
    old = ROOT / "tests/fixtures/schema-1"
    assert "0.20×" in bench_here("show", old, "--against", "native").stdout
    assert "did you mean 'aten'" in bench_here("show", old, "--against", "atn", status=2).stderr
