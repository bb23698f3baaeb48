"""What the rows of `bench tune` say: which plan to use, on what conditions, and its code."""

import math
from collections.abc import Iterator, Sequence

from pt2bench.measure.intervals import TIE
from pt2bench.report.standings import debugging_backend, lead_over, listed, times, versus
from pt2bench.results.rows import Row, Status
from pt2bench.units import human_bytes, human_seconds

SHORT_JOB = 1000


def are_plans(rows: Sequence[Row]) -> bool:
    return all("chosen" in row.extra and "plan_source" in row.extra for row in rows)


def chosen_of(rows: Sequence[Row]) -> Row | None:
    return next((row for row in rows if row.extra["chosen"]), None) if are_plans(rows) else None


def code_of(rows: Sequence[Row]) -> str:
    return chosen.extra["plan_source"] if (chosen := chosen_of(rows)) else ""


def verdict(rows: Sequence[Row]) -> str:
    if not (chosen := chosen_of(rows)):
        return "No plan can be chosen, because the model has no time even eagerly."
    defaults = [row for row in rows if row.variant in ("eager", "whole") and row.latency_s]
    others = [row for row in defaults if row is not chosen]
    text = "Stay eager" if chosen.variant == "eager" else f"Use {chosen.variant}"
    if steps := chosen.extra["steps"]:
        totals = [f"{human_seconds(row.extra['total_s'])} for {row.variant}" for row in others]
        text += f": with compiling, {steps:,} steps take {human_seconds(chosen.extra['total_s'])}"
        text += f", against {' and '.join(totals)}" * bool(totals)
    elif others:
        text += ": it is " + ", and ".join(_known_lead(chosen, row) for row in reversed(others))
    if backend := debugging_backend(rows):
        text += f" (with the debugging backend {backend}, which is not built for speed)"
    if chosen.extra["confirmed"]:
        processes = chosen.extra["processes"]
        basis = f"That is from {processes} fresh processes, timed after the search."
    else:
        basis = "The search was cut short, so this is the best so far and is not confirmed."
    return " ".join([f"{text}.", basis, *_what_was_not_tried(rows)])


def _known_lead(chosen: Row, other: Row) -> str:
    lead = versus(chosen, other)
    if lead.shows_order:
        return lead_over(chosen, other)
    return f"between {times(lead.low)} and {times(lead.high)} as fast as {other.variant}"


def _what_was_not_tried(rows: Sequence[Row]) -> Iterator[str]:
    further = [row for row in rows if row.variant not in ("eager", "whole")]
    unfinished = [row for row in rows if row.status == Status.TIMEOUT]
    if not any(row.latency_s for row in further):
        yield "No other plan was timed, so a better one may exist; see --budget."
    elif unfinished:
        yield f"{listed(unfinished)} did not finish in time; see --budget."


def guidance(rows: Sequence[Row]) -> list[str]:
    if not (chosen := chosen_of(rows)):
        return []
    lines = [" ".join(_by_purpose(rows, chosen))]
    if chosen.status == Status.FALLBACK:
        lines.insert(0, "Part of it runs eagerly, and was timed so; the cause is below.")
    if (most := chosen.extra["max_memory"]) is not None and _memory(chosen) > most:
        lines.insert(0, f"No plan fits in {human_bytes(most)}. This one comes nearest.")
    return [*lines, *(f"Condition: {condition}" for condition in chosen.extra["conditions"])]


def _by_purpose(rows: Sequence[Row], chosen: Row) -> Iterator[str]:
    best = {purpose: row for row in rows for purpose in row.extra.get("best_for", ())}
    short, long, frugal = best["short"], best["long"], best["memory"]
    steps = min(chosen.extra["steps"] or SHORT_JOB, SHORT_JOB)
    yield f"Best for a short job of {steps:,} steps: {short.variant}."
    saved = (short.latency_s or 0) - (long.latency_s or 0)
    dearer = (long.compile_cold_s or 0) - (short.compile_cold_s or 0)
    overtakes = saved > 0 and dearer > 0 and versus(long, short).centre > 1 + TIE
    when = f", from {math.ceil(dearer / saved):,} steps" if overtakes else ""
    yield f"For a long job: {long.variant}{when}."
    yield f"For the least memory: {frugal.variant}, with {human_bytes(_memory(frugal))}."


def _memory(row: Row) -> int:
    return (row.peak_bytes or 0) + row.extra["held_bytes"]


def worth_explaining(rows: Sequence[Row]) -> Sequence[Row]:
    """Why each loser recompiled would bury the answer."""
    chosen = chosen_of(rows)
    return [row for row in rows if row is chosen or row.variant == "whole"] if chosen else rows


def notes(rows: Sequence[Row]) -> Iterator[str]:
    if not (chosen := chosen_of(rows)):
        return
    if (confirmed := [row for row in rows if row.extra.get("confirmed")]) and any(
        row.extra.get("confirmed") is False for row in rows
    ):
        yield (
            f"Only {listed(confirmed)} had fresh samples. The rest were timed briefly, during the "
            "search, where luck can flatter a plan."
        )
    if chosen.extra["held_bytes"] > TIE * (chosen.peak_bytes or 0):
        held = human_bytes(chosen.extra["held_bytes"])
        yield f"{chosen.variant} also holds {held} more than eager between steps."
