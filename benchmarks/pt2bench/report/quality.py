"""Sentences on lossy rows: what they lose, and what they gain."""

from collections.abc import Iterator, Sequence

from pt2bench.measure.quality import percent
from pt2bench.report.standings import lead_over, times, versus
from pt2bench.results.rows import Row, Status


def _loss(row: Row) -> str:
    quality = row.extra["quality"]
    interval = f"{percent(quality['loss_low'])} to {percent(quality['loss_high'])}"
    return f"{percent(quality['loss'])} ({interval}) by {quality['measure']}"


def what_is_lost(chosen: Row) -> str:
    examples = chosen.extra["quality"]["examples"]
    return f"It loses {_loss(chosen)}, on {examples:,} examples that the search never saw."


def lossy_rows(rows: Sequence[Row]) -> Iterator[str]:
    """Yield a sentence for each, because they take no part in the order of the others."""
    baselines = [row for row in rows if row.variant == row.baseline and row.latency_s]
    for row in rows:
        if row.status != Status.LOSSY:
            continue
        text = f"{row.variant} loses {_loss(row)} on {row.extra['quality']['examples']:,} examples"
        if baselines:
            text += f", and is {lead_over(row, baselines[0])}"
        yield text + "."


def what_might_be_gained(rows: Sequence[Row], chosen: Row) -> Iterator[str]:
    """Yield one sentence for a search that chose a plan with the same answer."""
    if chosen.status == Status.LOSSY or not chosen.extra.get("may_lower_precision"):
        return
    if not chosen.params.get("quality"):
        instructions = chosen.extra["instructions"]
        having = f"This CPU has {', '.join(instructions)} for them. " if instructions else ""
        yield (
            "With --quality and --max-loss, int8 and bfloat16 are tried too, which often double "
            f"the speed of a large model. {having}".strip()
        )
        return
    lossy = [row for row in rows if row.status == Status.LOSSY]
    if not lossy:
        yield "No plan of a lower precision was timed."
        return
    faster = [row for row in lossy if versus(row, chosen).centre > 1]
    if not faster:
        yield "No plan of a lower precision was faster."
        return
    best = min(faster, key=lambda row: row.extra["quality"]["loss"])
    gain = f"{best.variant} is about {times(versus(best, chosen).centre)} as fast as this"
    if chosen.params["max_loss"] is None:
        yield f"--max-loss might gain more: {gain}, and loses {_loss(best)}."
    else:
        yield f"No lossy plan was chosen. {gain}, but {best.reason or 'that was not borne out'}."
