"""What the rows of `bench tune` say: which plan to use, on what conditions, and its code."""

import math
from collections.abc import Iterator, Sequence

from pt2bench.measure.intervals import TIE
from pt2bench.models.calls import describe_ranges
from pt2bench.report import quality
from pt2bench.report.standings import backend_caution, lead_over, listed, range_over, versus
from pt2bench.results.rows import Row, Status
from pt2bench.units import human_bytes, human_seconds

SHORT_JOB = 1000
QUICK_START_SECONDS = 3
DEFAULT_PLANS = ("eager", "whole")


def are_plans(rows: Sequence[Row]) -> bool:
    return all("chosen" in row.extra and "plan_source" in row.extra for row in rows)


def chosen_of(rows: Sequence[Row]) -> Row | None:
    """Return the chosen plan's row, if these are plans and one was chosen."""
    if not are_plans(rows):
        return None
    return next((row for row in rows if row.extra["chosen"]), None)


def code_of(rows: Sequence[Row]) -> str:
    """Return the chosen plan's code, or an empty string."""
    chosen = chosen_of(rows)
    return "" if chosen is None else chosen.extra["plan_source"]


def verdict(rows: Sequence[Row]) -> str:
    chosen = chosen_of(rows)
    if chosen is None:
        return "No plan can be chosen, because the model has no time even eagerly."
    defaults = [row for row in rows if row.variant in DEFAULT_PLANS and row.latency_s]
    others = [row for row in defaults if row is not chosen]
    text = "Stay eager" if chosen.variant == "eager" else f"Use {chosen.variant}"
    steps = chosen.extra["steps"]
    if steps:
        text += f": with compiling, {steps:,} steps take {human_seconds(chosen.extra['total_s'])}"
        totals = [f"{human_seconds(row.extra['total_s'])} for {row.variant}" for row in others]
        if totals:
            text += f", against {' and '.join(totals)}"
    elif others:
        text += ": it is " + ", and ".join(_known_lead(chosen, row) for row in reversed(others))
    text += backend_caution(rows) + "."
    if chosen.extra["confirmed"]:
        processes = chosen.extra["processes"]
        basis = f"That is from {processes} fresh processes, timed after the search."
    else:
        basis = "The search was cut short, so this is the best so far and is not confirmed."
    if chosen.status == Status.LOSSY:
        basis += " " + quality.what_is_lost(chosen)
    return " ".join([text, basis, *_what_was_not_tried(rows)])


def _known_lead(chosen: Row, other: Row) -> str:
    if versus(chosen, other).shows_order:
        return lead_over(chosen, other)
    return range_over(chosen, other)


def _what_was_not_tried(rows: Sequence[Row]) -> Iterator[str]:
    further = [row for row in rows if row.variant not in DEFAULT_PLANS]
    unfinished = [row for row in rows if row.status == Status.TIMEOUT]
    has_plain = any(row.variant == "whole" for row in rows)
    if not has_plain and any(row.latency_s for row in further):
        yield "Plain compile was not tried."
    if not any(row.latency_s for row in further):
        yield "No other plan was timed, so a better one may exist; see --budget."
    elif unfinished:
        yield f"{listed(unfinished)} did not finish in time; see --budget."


def guidance(rows: Sequence[Row]) -> list[str]:
    """Return sentences on the chosen plan's limits, and on the best plan for other purposes."""
    chosen = chosen_of(rows)
    if chosen is None:
        return []
    sentences = []
    max_memory = chosen.extra["max_memory"]
    if max_memory is not None and _memory(chosen) > max_memory:
        sentences.append(f"No plan fits in {human_bytes(max_memory)}. This one comes nearest.")
    if chosen.status == Status.FALLBACK:
        sentences.append("Part of it runs eagerly, and was timed so; the notes give the cause.")
    sentences += quality.what_might_be_gained(rows, chosen)
    sentences += _for_serving(rows, chosen)
    sentences += _by_purpose(rows, chosen)
    sentences += [f"Condition: {condition}" for condition in chosen.extra["conditions"]]
    return sentences


def _for_serving(rows: Sequence[Row], chosen: Row) -> Iterator[str]:
    served = chosen.extra.get("served")
    if served:
        ranges = describe_ranges(served["ranges"])
        yield f"It serves {ranges}, and passed at {served['shapes_checked']} shapes, the ends too."
        if served["ran_eagerly"]:
            yield f"At {served['ran_eagerly']} of them it runs eagerly, so as not to compile."
    if "start_unknown" in chosen.extra:
        yield f"Its start-up time is unknown: {chosen.extra['start_unknown']}."
    if "start_s" in chosen.extra:
        seconds = human_seconds(chosen.extra["start_s"])
        model_seconds = human_seconds(chosen.extra["model_s"])
        text = f"In a new process it first answers {seconds} after the model is built"
        text += f", which takes {model_seconds}"
        yield text + ("; that is with filled compile caches." if chosen.graphs else ".")
    for row in rows:
        if "start" in row.extra.get("best_for", ()):
            text = f"Best for a quick start: {row.variant}"
            if row is not chosen:
                text += f", in {human_seconds(row.extra['start_s'])}; see --quick-start"
            yield text + "."


def _by_purpose(rows: Sequence[Row], chosen: Row) -> Iterator[str]:
    best = {}
    for row in rows:
        for purpose in row.extra.get("best_for", ()):
            best[purpose] = row
    short = best["short"]
    steps = min(chosen.extra["steps"] or SHORT_JOB, SHORT_JOB)
    yield f"Best for a short job of {steps:,} steps: {short.variant}."

    long = best["long"]
    saved_each_step = (short.latency_s or 0) - (long.latency_s or 0)
    extra_compile = (long.compile_cold_s or 0) - (short.compile_cold_s or 0)
    if saved_each_step > 0 and extra_compile > 0 and versus(long, short).centre > 1 + TIE:
        break_even = math.ceil(extra_compile / saved_each_step)
        yield f"For a long job: {long.variant}, from {break_even:,} steps."
    else:
        yield f"For a long job: {long.variant}."

    smallest = best["memory"]
    size = human_bytes(_memory(smallest))
    yield f"For the least memory that could be counted: {smallest.variant}, with {size}."


def _memory(row: Row) -> int:
    return (row.peak_bytes or 0) + (row.extra["held_bytes"] or 0)


def worth_explaining(rows: Sequence[Row]) -> Sequence[Row]:
    """Return the rows whose recompiles and breaks get notes. Every plan's would bury the answer."""
    chosen = chosen_of(rows)
    if chosen is None:
        return rows
    return [row for row in rows if row is chosen or row.variant == "whole"]


def notes(rows: Sequence[Row]) -> Iterator[str]:
    chosen = chosen_of(rows)
    if chosen is None:
        return
    confirmed = [row for row in rows if row.extra.get("confirmed")]
    unconfirmed = [row for row in rows if row.extra.get("confirmed") is False]
    if confirmed and unconfirmed:
        yield (
            f"Only {listed(confirmed)} had fresh samples. The rest were timed briefly, during the "
            "search, where luck can flatter a plan."
        )
    timed_inputs = chosen.params.get("timed_inputs")
    if timed_inputs and timed_inputs < chosen.extra["all_inputs"]:
        all_inputs = chosen.extra["all_inputs"]
        yield f"{timed_inputs} of the {all_inputs} inputs were timed; see --timed-inputs."
    for name, reason in chosen.extra.get("not_tried", {}).items():
        yield f"{name} was not tried: {reason}"
    if (chosen.extra["held_bytes"] or 0) > TIE * (chosen.peak_bytes or 0):
        held = human_bytes(chosen.extra["held_bytes"])
        yield f"{chosen.variant} also holds {held} more than eager between steps."
