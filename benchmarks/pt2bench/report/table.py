"""A run in the terminal: for each case its answer, its table of rows and its notes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pt2bench.errors import unknown
from pt2bench.measure.intervals import Interval
from pt2bench.measure.quality import percent
from pt2bench.metrics import BUILD_FIGURES, COLD, LATENCY, PEAK, WARM, Metric
from pt2bench.report.advice import advice
from pt2bench.report.answer import answer
from pt2bench.report.causes import explained_rows
from pt2bench.report.notes import notes
from pt2bench.report.standings import is_wide, plus_or_minus, spread, times, versus
from pt2bench.report.text import fitted, folded_command, printable, wrapped
from pt2bench.report.tuning import code_of
from pt2bench.results.rows import Row, Status
from pt2bench.results.store import Run
from pt2bench.units import MISSING, human_figure, human_seconds

Column = Callable[[Row], str]
"""Gives a row's cell."""
LEFT_OUT_WHEN_NARROW = ("cores", "warm")


def _interval(row: Row) -> str:
    """Return the interval of the speed-up, or without one, of the latency."""
    if row.speedup:
        if row.variant == row.baseline or not (row.speedup_low and row.speedup_high):
            return MISSING
        return spread(Interval(row.speedup, row.speedup_low, row.speedup_high))
    if not (row.latency_s and row.latency_low_s and row.latency_high_s):
        return MISSING
    latency = Interval(row.latency_s, row.latency_low_s, row.latency_high_s)
    if is_wide(latency):
        return f"{_end_of_range(latency.low)}–{_end_of_range(latency.high)}"
    return plus_or_minus(latency)


def _end_of_range(seconds: float) -> str:
    return human_seconds(seconds) if 1e-11 <= seconds < 1e5 else f"{seconds:.1g} s"


def _speedup(row: Row) -> str:
    if row.speedup is None:
        return MISSING
    if row.within_noise:
        return "~" + times(row.speedup)
    return times(row.speedup)


def _loss(row: Row) -> str:
    if "quality" not in row.extra or row.latency_s is None:
        return MISSING
    quality = row.extra["quality"]
    return f"{percent(quality['loss'])} (≤{percent(quality['loss_high']).lstrip('<')})"


def _cores(row: Row) -> str:
    cores = row.extra.get("cores_used")
    return MISSING if cores is None else f"{cores:.1f}"


def _counts(row: Row) -> str:
    if not (row.graphs or row.graph_breaks or row.status == Status.FALLBACK):
        return MISSING
    return f"{row.graphs}/{row.recompiles}/{row.graph_breaks}"


def _metric_columns(*metrics: Metric) -> dict[str, Column]:
    def column(metric: Metric) -> Column:
        return lambda row: human_figure(row.figure(metric.key), metric.unit)

    return {metric.label or metric.key: column(metric) for metric in metrics}


def own_columns(rows: Sequence[Row]) -> dict[str, Column]:
    """Return the columns that only some scenarios have."""
    metrics = list(BUILD_FIGURES)
    for row in rows:
        metrics += row.metrics
    return _metric_columns(*dict.fromkeys(metrics))


COLUMNS: dict[str, Column] = {
    "variant": lambda row: row.variant,
    "status": lambda row: row.status,
    **_metric_columns(LATENCY),
    "speedup": _speedup,
    "95%": _interval,
    "loss": _loss,
    "cores": _cores,
    **_metric_columns(COLD, WARM),
    "g/r/b": _counts,
    **_metric_columns(PEAK),
}
LEGEND = (
    "95%: the interval of the speed-up, or without one, of the latency. cores: CPU time over wall "
    "time. cold, warm: compile time with empty and filled caches. g/r/b: graphs, recompiles, "
    "graph breaks. ~: within noise of the baseline."
)


def by_case(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Return the rows under their cases' headings."""
    cases: dict[str, list[Row]] = {}
    for row in rows:
        cases.setdefault(f"{row.scenario}: {row.case}", []).append(row)
    for case in cases.values():
        # Untimed rows finish first, but read best last.
        case.sort(key=lambda row: row.variant if row.latency_s is None else "")
    return cases


def cells(rows: Sequence[Row], narrow: bool = False) -> tuple[list[str], list[list[str]]]:
    """Return a table's headers and lines, without the columns that are empty throughout."""
    headers = []
    lines: list[list[str]] = [[] for _ in rows]
    for label, column in [*COLUMNS.items(), *own_columns(rows).items()]:
        if narrow and label in LEFT_OUT_WHEN_NARROW:
            continue
        texts = [column(row) for row in rows]
        if all(text == MISSING for text in texts):
            continue
        headers.append(label)
        for line, text in zip(lines, texts, strict=True):
            line.append(text)
    return headers, lines


def against(rows: Sequence[Row], variant: str) -> list[Row]:
    """Return the rows with their speed-ups taken against `variant`, in each case that timed it."""
    timed = [row for row in rows if row.latency_s]
    bases = {(row.scenario, row.case): row for row in timed if row.variant == variant}
    if not bases:
        raise unknown("timed variant", variant, (row.variant for row in timed))
    rebased = []
    for row in rows:
        base = bases.get((row.scenario, row.case))
        if base is not None and row.latency_s:
            rebased.append(_with_baseline(row, base))
        else:
            rebased.append(row)
    return rebased


def _with_baseline(row: Row, base: Row) -> Row:
    speedup = versus(row, base)
    extra = dict(row.extra)
    extra.pop("baseline_stands_in_for", None)
    return replace(
        row,
        baseline=base.variant,
        speedup=speedup.centre,
        speedup_low=speedup.low,
        speedup_high=speedup.high,
        extra=extra,
    )


def render_rows(
    rows: Iterable[Row], request: Mapping[str, Any], verbose: bool = False, with_code: bool = True
) -> str:
    blocks = [
        _render_case(heading, case, request, verbose, with_code)
        for heading, case in by_case(rows).items()
    ]
    return "\n\n".join(blocks)


def _render_case(
    heading: str, rows: Sequence[Row], request: Mapping[str, Any], verbose: bool, with_code: bool
) -> str:
    lines = [wrapped(heading)]
    found = answer(rows, request)
    if found.command:
        lines.append(wrapped(f"{found.sentence} To settle it:"))
        lines.append(folded_command(found.command))
    else:
        lines.append(wrapped(found.sentence))
    advised = advice(rows)
    if advised:
        lines.append(wrapped(advised))
    code = code_of(rows)
    # Plans have long names, which need the room.
    headers, table_lines = cells(rows, narrow=bool(code))
    lines.append(fitted(headers, table_lines, text_columns=2))
    lines += notes(rows).for_terminal(verbose)
    for explained in explained_rows(rows):
        lines += ["", *explained.for_terminal(verbose)]
    if code and with_code:
        lines.append("")
        lines += [printable(line) for line in code.splitlines()]
    return "\n".join(lines)


def render_footer(run: Run) -> str:
    manifest = run.manifest
    versions = ", ".join(f"{name} {version}" for name, version in manifest.versions.items())
    hardware = manifest.hardware.get("gpu") or manifest.hardware.get("cpu")
    lines = [LEGEND, f"Run {run.id}: {hardware}, {manifest.threads} thread(s); {versions}."]
    if run.wall_s:
        parts = [
            f"{name} {seconds:.0f} s" for name, seconds in run.wall_s.items() if name != "total"
        ]
        lines.append(f"Took {run.wall_s['total']:.0f} s: {', '.join(parts)}.")
    else:
        lines.append("This run did not finish; these are the rows that did.")
    return "\n".join(wrapped(line) for line in lines)


def render_run(run: Run, verbose: bool = False, with_code: bool = True) -> str:
    rows = render_rows(run.rows, run.manifest.request, verbose, with_code)
    return f"{rows}\n\n{render_footer(run)}"
