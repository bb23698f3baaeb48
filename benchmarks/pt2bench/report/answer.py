"""The sentence that opens a case: who won and by how much, a tie, or what would settle it."""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pt2bench.cases import CASE_PREFIX, SHARED_WITH_FIELDS
from pt2bench.measure.intervals import TIE, Interval
from pt2bench.report import tuning
from pt2bench.report.standings import Standings, debugging_backend, lead_over, listed, times, versus
from pt2bench.results.rows import Row, Status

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


def answer(rows: Sequence[Row], request: Mapping[str, Any]) -> Answer:
    if tuning.are_plans(rows):
        return Answer(tuning.verdict(rows))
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
            sentence += f", and {best.variant} is {lead_over(best, standings.beaten[0])}"
    else:
        sentence = f"{best.variant} is fastest: it is {lead_over(best, standings.beaten[0])}"
    named = None if standings.undecided else next(iter(standings.beaten), None)
    for row in standings.beaten:
        if row.variant == best.baseline and row is not named:
            sentence += f"{', and' if named else '; it is'} {lead_over(best, row)}"
    if backend := debugging_backend(rows):
        sentence += f" (with the debugging backend {backend}, which is not built for speed)"
    return Answer(" ".join([sentence + ".", *_cautions(rows)]), command)


def _cautions(rows: Sequence[Row]) -> list[str]:
    """Return what a reader of the first sentence alone must know. The notes give the details."""
    found = []
    if any(row.extra.get("waited_share", 0) > TIE for row in rows):
        found.append("The machine was busy.")
    split = [row for row in rows if "groups" in row.extra]
    if split:
        found.append(f"The processes of {listed(split)} ran at two distinct speeds.")
    return found


def _no_race(rows: Sequence[Row]) -> str:
    timed = [row for row in rows if row.latency_s]
    if sound := [row for row in timed if row.status == Status.OK]:
        return f"Only {sound[0].variant} was timed as labelled, so there is no race to call."
    if timed:
        return "Every timed variant fell back to eager code, so there is no race to call."
    return "Nothing was timed, so there is no race to call."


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
