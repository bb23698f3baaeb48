"""The sentence that opens a case: who won and by how much, a tie, or what would settle it."""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pt2bench.cases import flag_in_run
from pt2bench.measure.intervals import TIE, Interval
from pt2bench.registry import LIVE
from pt2bench.report import quality, tuning
from pt2bench.report.keywords import settling_advice
from pt2bench.report.standings import (
    Standings,
    backend_caution,
    lead_over,
    listed,
    range_over,
    versus,
)
from pt2bench.results.rows import Row, Status

# An interval this narrow either leaves out 1 or is a tie.
SETTLING_PRECISION = TIE / 2
LEAST_BUDGET = 60
MOST_BUDGET = 1800
DEFAULT_OPTIONS = {"preset": "quick", "device": "cpu", "threads": None, "timeout": None}


@dataclass(frozen=True)
class Answer:
    sentence: str
    command: Sequence[str] = ()
    """The words of a command that would settle an undecided comparison."""


def answer(rows: Sequence[Row], request: Mapping[str, Any]) -> Answer:
    if tuning.are_plans(rows):
        return Answer(tuning.verdict(rows))
    standings = Standings.of(rows)
    if standings is None or not (standings.tied or standings.undecided or standings.beaten):
        return Answer(" ".join([_nothing_to_compare(rows), *quality.lossy_rows(rows)]))
    best = standings.best
    command: Sequence[str] = ()
    if standings.undecided:
        close = [best, *standings.undecided, *standings.tied]
        rival = min(standings.undecided, key=lambda row: versus(best, row).low)
        sentence = f"The order of {listed(close)} is undecided: "
        sentence += f"{best.variant} is {range_over(best, rival)}"
        for row in standings.beaten:
            if row.variant == best.baseline:
                sentence += f"; it is {lead_over(best, row)}"
        command = _settling_command(close, versus(best, rival), request)
    else:
        sentence = _decided(standings)
    sentence += backend_caution(rows) + "."
    sentences = [sentence, *quality.lossy_rows(rows), *_cautions(rows)]
    if any(LIVE in word for word in command):  # No command can reach a caller's objects.
        sentences.append(settling_advice(command, request))
        command = ()
    return Answer(" ".join(sentences), command)


def _decided(standings: Standings) -> str:
    """Return the winner or the tie, with its lead over the next row and over the baseline."""
    best = standings.best
    if standings.tied:
        sentence = f"{listed([best, *standings.tied])} are tied within {TIE:.0%}"
        if standings.beaten:
            sentence += f", and {best.variant} is {lead_over(best, standings.beaten[0])}"
    else:
        sentence = f"{best.variant} is fastest: it is {lead_over(best, standings.beaten[0])}"
    for row in standings.beaten[1:]:
        if row.variant == best.baseline:
            sentence += f", and {lead_over(best, row)}"
    return sentence


def _cautions(rows: Sequence[Row]) -> list[str]:
    """Return what a reader of the first sentence alone must know. The notes give the details."""
    found = []
    if any(row.extra.get("waited_share", 0) > TIE for row in rows):
        found.append("The machine was busy.")
    split = [row for row in rows if "groups" in row.extra]
    if split:
        found.append(f"The processes of {listed(split)} ran at two distinct speeds.")
    return found


def _nothing_to_compare(rows: Sequence[Row]) -> str:
    timed = [row for row in rows if row.latency_s]
    sound = [row for row in timed if row.status == Status.OK]
    if any(row.status == Status.LOSSY for row in timed):
        return "No other variant that gives the same answer was timed."
    if sound:
        return f"Only {sound[0].variant} was timed as labelled, so there is nothing to compare."
    if timed:
        return "Every timed variant fell back to eager code, so there is nothing to compare."
    return "Nothing was timed, so there is nothing to compare."


def _settling_command(
    close: Sequence[Row], lead: Interval, request: Mapping[str, Any]
) -> list[str]:
    """Return a `bench run` that measures only the `close` rows, finely enough to order them."""
    first = close[0]
    sources = request.get("scenarios") or [first.scenario]
    if first.scenario in sources:
        sources = [first.scenario]
    words = ["bench", "run", *map(shlex.quote, sources)]
    for name, default in DEFAULT_OPTIONS.items():
        if request.get(name, default) != default:
            words.append(_option(f"--{name}", request[name]))
    for name, value in request.get("flags", {}).items():
        if name in first.params:
            words.append(_option(flag_in_run(name), value))
    words.append(_option("--precision", f"{100 * SETTLING_PRECISION:g}"))
    words.append(_option("--budget", _settling_budget(first, lead)))
    words.append(_option("--case", first.case))
    variants = [first.baseline or first.variant, *(row.variant for row in close)]
    words += [_option("--variant", name) for name in dict.fromkeys(variants)]
    return words


def _settling_budget(row: Row, lead: Interval) -> int:
    # An interval narrows with the square root of the time.
    seconds = row.extra.get("race_s", 0) * (lead.half_width / SETTLING_PRECISION) ** 2
    minutes_with_margin = math.ceil(1.5 * seconds / 60)
    return min(max(60 * minutes_with_margin, LEAST_BUDGET), MOST_BUDGET)


def _option(flag: str, value: object) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    separator = "=" if text.startswith("-") else " "
    return flag + separator + shlex.quote(text)
