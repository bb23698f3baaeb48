"""How to compile a user's model, said only as far as the rows show it."""

from collections.abc import Sequence

from pt2bench.measure.intervals import TIE
from pt2bench.report import tuning
from pt2bench.report.standings import Standings, debugging_backend, listed, times, versus
from pt2bench.results.rows import Row, Status


def advice(rows: Sequence[Row]) -> str | None:
    """Return the advice for a case, if it is of a user's model."""
    if tuning.are_plans(rows):
        return " ".join(tuning.guidance(rows))
    if rows[0].scenario != "compile-granularity" or not rows[0].params.get("model"):
        return None
    if rows[0].params.get("candidate"):  # The question is then the candidate, not where to compile.
        return None
    backend = debugging_backend(rows)
    if backend:
        return f"No advice: {backend} is for debugging. Measure again without --backend."
    eager = next((row for row in rows if row.variant == "eager" and row.latency_s), None)
    others = [row for row in rows if row is not eager and row.status != Status.LOSSY]
    if eager is None or not others:
        return "No advice: that takes both eager and a compiled variant."
    compiled = [row for row in others if row.status == Status.OK and row.graphs]
    if not compiled:
        return "No advice: no granularity was compiled as labelled; the notes give the causes."

    faster = [row for row in compiled if versus(row, eager).low > 1]
    standings = Standings.of(row for row in faster if not versus(row, eager).is_tie)
    if standings is not None:
        return _use(standings, eager)

    timed = [row for row in others if row.latency_s]
    may_gain = [row for row in timed if versus(row, eager).high > 1 + TIE]
    gained = [row for row in may_gain if versus(row, eager).low > 1]
    if gained:
        return f"No advice yet: {listed(gained)} gained, but ran partly uncompiled; see the notes."
    if may_gain:
        return f"No advice yet: {listed(may_gain)} may still be faster; measure for longer."
    if "whole" not in {row.variant for row in compiled}:
        return f"No advice yet: {listed(compiled)} gained nothing, but whole was not timed as such."
    return f"Advice: stay eager. None of {listed(compiled)} is more than {TIE:.0%} faster."


def _use(standings: Standings, eager: Row) -> str:
    """Advise the cheapest to compile of the granularities that may be the fastest."""
    close = [standings.best, *standings.tied, *standings.undecided]
    row = min(close, key=lambda row: row.compile_cold_s or 0)
    speedup = times(versus(row, eager).centre)
    text = f"Advice: use {row.variant}, which is {speedup} as fast as eager"
    if len(close) > 1:
        text += f" and the cheapest of {listed(close)} to compile"
    text += "."
    steps = row.extra.get("payback_steps")
    if isinstance(steps, int):
        text += f" It pays for its compile time after {steps:,} steps."
    if row.recompiles:
        text += " If its recompiles come from changing shapes, try --dynamic true."
    if row.graph_breaks:
        text += " Removing the breaks that the notes list would give it larger graphs."
    return text
