"""The sentence that opens a case: who won and by how much, a tie, or what would settle it."""

import math
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pt2bench.cases import CASE_PREFIX, SHARED_WITH_FIELDS
from pt2bench.measure.intervals import TIE, Interval
from pt2bench.results.rows import Row, Status
from pt2bench.units import three_digits

DEBUGGING_BACKENDS = ("eager", "aot_eager", "aot_ts", "pre_dispatch_eager", "non_leaf_compile")
WITHIN = f"within {TIE:.0%}"
# An interval this narrow either leaves out 1 or is a tie.
SETTLING_PRECISION = TIE / 2
RUN_OPTIONS = (*SHARED_WITH_FIELDS, "preset", "variant", "case", "processes", "format", "results")
LEAST_BUDGET, MOST_BUDGET = 60, 1800


@dataclass(frozen=True)
class Answer:
    sentence: str
    command: Sequence[str] = ()
    """The words of a command that would settle an undecided race."""


@dataclass(frozen=True)
class Standings:
    """The rows that are `ok`, around the quickest. A fallback's time is not its label's."""

    best: Row
    tied: list[Row]
    undecided: list[Row]
    beaten: list[Row]

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "Standings | None":
        sound = [row for row in rows if row.status == Status.OK and row.latency_s]
        if not sound:
            return None
        best, *others = sorted(sound, key=lambda row: row.latency_s or 0)
        found = cls(best, [], [], [])
        for row in others:
            lead = versus(best, row)
            behind = found.beaten if lead.shows_order else found.undecided
            (found.tied if lead.is_tie else behind).append(row)
        return found


def versus(row: Row, other: Row) -> Interval:
    """How many times as fast `row` is. Older runs have paired intervals only with the baseline."""
    stored = row.extra.get("versus")
    if isinstance(stored, dict) and other.variant in stored:
        return Interval(*stored[other.variant])
    if row is other:
        return Interval(1, 1, 1)
    (centre, low, high), (base, base_low, base_high) = map(_speed, (row, other))
    return Interval(centre / base, low / base_high, high / base_low)


def _speed(row: Row) -> tuple[float, float, float]:
    if row.speedup and row.speedup_low and row.speedup_high:
        return row.speedup, row.speedup_low, row.speedup_high
    assert row.latency_s
    return 1 / row.latency_s, 1 / (row.latency_high_s or 1e9), 1 / (row.latency_low_s or 1e-12)


def answer(rows: Sequence[Row], request: Mapping[str, Any]) -> Answer:
    standings = Standings.of(rows)
    if standings is None or not (standings.tied or standings.undecided or standings.beaten):
        return Answer(_no_race(rows))
    best, command = standings.best, []
    if standings.undecided:
        rival = min(standings.undecided, key=lambda row: versus(best, row).low)
        lead, rivals = versus(best, rival), [best, *standings.undecided, *standings.tied]
        sentence = (
            f"The race between {listed(rivals)} is undecided: {best.variant} is between "
            f"{times(lead.low)} and {times(lead.high)} as fast as {rival.variant}"
        )
        command = _settling_command(rivals, lead, request)
    elif standings.tied:
        sentence = f"{listed([best, *standings.tied])} are tied {WITHIN}"
        if standings.beaten:
            sentence += f", and {best.variant} is {_lead_over(best, standings.beaten[0])}"
    else:
        sentence = f"{best.variant} is fastest: it is {_lead_over(best, standings.beaten[0])}"
    named = None if standings.undecided else next(iter(standings.beaten), None)
    for row in standings.beaten:
        if row.variant == best.baseline and row is not named:
            sentence += f"{', and' if named else '; it is'} {_lead_over(best, row)}"
    if backend := debugging_backend(rows):
        sentence += f" (with the debugging backend {backend}, which is not built for speed)"
    return Answer(sentence + ".", command)


def _no_race(rows: Sequence[Row]) -> str:
    timed = [row for row in rows if row.latency_s]
    if sound := [row for row in timed if row.status == Status.OK]:
        return f"Only {sound[0].variant} was timed as labelled, so there is no race to call."
    if timed:
        return "Every timed variant fell back to eager code, so there is no race to call."
    return "Nothing was timed, so there is no race to call."


def _lead_over(best: Row, other: Row) -> str:
    lead = versus(best, other)
    return f"{times(lead.centre)} ({plus_or_minus(lead)}) as fast as {other.variant}"


def debugging_backend(rows: Sequence[Row]) -> str | None:
    backend = str(rows[0].params.get("backend"))
    return (
        backend if backend.startswith(DEBUGGING_BACKENDS) and any(r.graphs for r in rows) else None
    )


def listed(rows: Sequence[Row]) -> str:
    *first, last = (row.variant for row in rows)
    return f"{', '.join(first)} and {last}" if first else last


def times(ratio: float) -> str:
    return f"{three_digits(ratio)}×"


def plus_or_minus(interval: Interval) -> str:
    percent = 100 * interval.half_width
    return f"±{percent:.{int(percent < 9.95)}f}%" if percent < 999 else ">999%"


def _settling_command(
    rivals: Sequence[Row], lead: Interval, request: Mapping[str, Any]
) -> list[str]:
    first = rivals[0]
    sources = request.get("scenarios") or [first.scenario]
    words = ["bench", "run", *([first.scenario] if first.scenario in sources else sources)]
    usual = {"preset": "quick", "device": "cpu", "threads": None, "timeout": None}
    options = {key: request[key] for key in usual if request.get(key, usual[key]) != usual[key]}
    for name, value in request.get("flags", {}).items():
        if name in first.params:
            options[CASE_PREFIX * (name in RUN_OPTIONS) + name] = (
                ",".join(map(str, value)) if isinstance(value, list) else value
            )
    seconds = first.extra.get("race_s", 0) * (lead.half_width / SETTLING_PRECISION) ** 2
    budget = min(max(60 * math.ceil(1.5 * seconds / 60), LEAST_BUDGET), MOST_BUDGET)
    for name, value in (("precision", f"{100 * SETTLING_PRECISION:g}"), ("budget", budget)):
        options[f"race_{name}" if name in first.params else name] = value
    variants = dict.fromkeys([first.baseline or first.variant, *(row.variant for row in rivals)])
    pairs = [*options.items(), ("case", first.case), *(("variant", name) for name in variants)]
    return [*map(shlex.quote, words), *(_option(name, str(value)) for name, value in pairs)]


def _option(name: str, value: str) -> str:
    return f"--{name.replace('_', '-')}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"
