import shlex

import pytest

from pt2bench.cli.measuring import parse_run_request
from pt2bench.errors import shortened
from pt2bench.measure.plan import make_plan
from pt2bench.report.advice import advice
from pt2bench.report.answer import answer
from pt2bench.report.notes import notes
from pt2bench.report.table import against, render_rows
from pt2bench.report.verdicts import format_verdicts
from pt2bench.verdicts.compare import Verdict
from support import ROOT, bench_here, make_row, store_run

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
        ({"eager": 1, "a": 1.2, "b": 1.21}, 0.05, "The order of b and a is undecided"),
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
    asked = parse_run_request(words[2:])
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
    lines = notes([first, make_row("b", recompile_reasons=sizes(0, 5))]).all()
    assert [line.partition(" at m.py")[0] for line in lines] == [
        "a, b: recompiled 4 times, first",
        "a: recompiled",
    ]


def test_text_is_cut_between_words():
    assert shortened("self.layers[0]  is\nnot-this-one at all", 22) == "self.layers[0] is …"
    assert shortened("unbreakable", 5) == "unbreakable"


def test_a_peer_on_fewer_cores_is_named():
    def lines(**cores):
        rows = [make_row(name, extra={"cores_used": used}) for name, used in cores.items()]
        return notes(rows).all()

    assert lines(peer=1.0, ours=1.9)[0].startswith("peer used fewer cores than ours")
    assert lines(sleeps=0.1, ours=1.0) == lines(peer=1.8, ours=1.9) == []


def test_any_variant_can_be_the_baseline_afterwards():
    rows = against(rows_at({"eager": 1, "a": 2, "b": 3}), "a")
    assert [row.speedup for row in rows] == [0.5, 1, 1.5]
    assert rows[2].speedup_high == pytest.approx(1.5 * 1.005)
    old = ROOT / "tests/fixtures/schema-1"
    assert "0.20×" in bench_here("show", old, "--against", "native").stdout
    assert "did you mean 'aten'" in bench_here("show", old, "--against", "atn", status=2).stderr


def lines_of_notes(text):
    return [line for line in text.splitlines() if line.startswith("  ")]


def row_with_many_notes():
    breaks = [f"m.py:{line} (f): {'a long cause ' * 20}" for line in range(8)]
    extra = {"payback_steps": 70, "not_compared": ["handle"]}
    return make_row("whole", break_reasons=breaks, extra=extra)


def test_five_lines_of_notes_follow_a_table_and_verbose_gives_the_rest(tmp_path):
    store_run(tmp_path, [row_with_many_notes()])
    brief = lines_of_notes(bench_here("show", "--results", tmp_path).stdout)
    assert len(brief) == 4  # Only a part of the next note would fit.
    assert brief[0] == "  whole: not compared: handle"
    assert brief[-1] == "  --verbose shows 8 more note(s)."

    markdown = bench_here("show", "--results", tmp_path, "--format", "markdown").stdout
    assert "m.py:7" not in markdown
    for form in ("table", "markdown"):
        whole = bench_here("show", "--results", tmp_path, "--format", form, "--verbose").stdout
        assert whole.count("broke at") == 8
        assert "--verbose" not in whole


def test_why_a_row_has_no_figure_is_never_left_out():
    reasons = [f"{'because ' * 15}of fault {number}" for number in range(6)]
    failed = [
        make_row(f"v{number}", status="error", reason=reason, latency_s=None)
        for number, reason in enumerate(reasons)
    ]
    text = " ".join(render_rows([row_with_many_notes(), *failed], {}).split())
    assert all(reason in text for reason in reasons)
    assert "broke at" not in text


def test_a_comparison_keeps_the_reasons_for_regressions_and_uncompared_rows():
    verdicts = [
        Verdict("s", "c", f"v{n}", "latency_s", "inconclusive", ratio=1.1, reason=f"doubt {n}")
        for n in range(9)
    ]
    verdicts.append(Verdict("s", "c", "lost", "row", "inconclusive", reason="vanished"))
    verdicts.append(Verdict("s", "c", "bad", "graphs", "regression", ratio=2, reason="it broke"))
    brief = lines_of_notes(format_verdicts(verdicts, "table"))
    assert len(brief) == 5
    assert brief[:2] == ["  s/c/bad graphs: it broke", "  s/c/lost row: vanished"]
    assert len(lines_of_notes(format_verdicts(verdicts, "table", verbose=True))) == 11


@pytest.mark.parametrize(
    ("half", "interval"), [(0.49, "±49%"), (1, "2.50–10.0×"), (1e9, "5e-09–5e+09×")]
)
def test_an_interval_over_fifty_percent_is_a_range(half, interval):
    text = render_rows(rows_at({"eager": 1, "a": 5}, half), {})
    (line,) = [line for line in text.splitlines() if line.startswith("a  ")]
    assert interval in line
    assert ("±" in text) == (half < 0.5)


def test_a_wide_interval_of_a_latency_or_of_two_sides_is_a_range_too():
    row = make_row(latency_s=0.01, latency_low_s=0.005, latency_high_s=0.02)
    assert "5.00 ms–20.0 ms" in render_rows([row], {})
    wide = Verdict(
        "s", "c", "v", "latency_s", "inconclusive", ratio=1.2, ratio_low=0.6, ratio_high=2.4
    )
    assert "0.60–2.40" in format_verdicts([wide], "table")


def test_the_settling_command_tells_a_field_from_an_option():
    rows = rows_at({"eager": 1, "a": 1.01}, 0.05, params={"precision": "bf16"})
    command = answer(rows, {"flags": {"precision": "bf16"}}).command
    assert {"--case-precision bf16", "--precision 1"} <= set(command)
