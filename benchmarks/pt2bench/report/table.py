"""The terminal table: at most 100 columns, and for each case its answer, rows and notes."""

import functools
import textwrap
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tabulate import tabulate

from pt2bench.errors import unknown
from pt2bench.measure.intervals import Interval
from pt2bench.metrics import BUILD_FIGURES, COLD, LATENCY, PEAK, WARM, Metric
from pt2bench.report.advice import advice
from pt2bench.report.answer import answer
from pt2bench.report.notes import notes
from pt2bench.report.standings import plus_or_minus, times, versus
from pt2bench.report.tuning import code_of
from pt2bench.results.rows import Row
from pt2bench.results.store import Run
from pt2bench.units import MISSING, human_figure

WIDTH = 100
MAKE_ROOM_FOR_NAMES = ("cores", "warm")
KeyT = TypeVar("KeyT", bound=Hashable)


def _interval(row: Row) -> str:
    """Of the speed-up; without one, of the latency."""
    own = (row.speedup, row.speedup_low, row.speedup_high)
    figures = own if row.speedup else (row.latency_s, row.latency_low_s, row.latency_high_s)
    if not all(figures) or (row.speedup and row.variant == row.baseline):
        return MISSING
    return plus_or_minus(Interval(*filter(None, figures)))


def _speedup(row: Row) -> str:
    return MISSING if row.speedup is None else "~" * row.within_noise + times(row.speedup)


def _cores(row: Row) -> str:
    return MISSING if (cores := row.extra.get("cores_used")) is None else f"{cores:.1f}"


def _counts(row: Row) -> str:
    if not (row.graphs or row.graph_breaks or row.status == "fallback"):
        return MISSING
    return f"{row.graphs}/{row.recompiles}/{row.graph_breaks}"


def _column(metric: Metric) -> tuple[str, Callable[[Row], str]]:
    return metric.label or metric.key, lambda row: human_figure(row.figure(metric.key), metric.unit)


def own_columns(rows: Sequence[Row]) -> dict[str, Callable[[Row], str]]:
    """Those that only some scenarios have."""
    declared = dict.fromkeys(metric for row in rows for metric in row.metrics)
    return dict(map(_column, [*BUILD_FIGURES, *declared]))


COLUMNS: dict[str, Callable[[Row], str]] = dict(
    [
        ("variant", lambda row: row.variant),
        ("status", lambda row: row.status),
        _column(LATENCY),
        ("speedup", _speedup),
        ("95%", _interval),
        ("cores", _cores),
        _column(COLD),
        _column(WARM),
        ("g/r/b", _counts),
        _column(PEAK),
    ]
)
LEGEND = (
    "95%: the interval of the speed-up, or without one, of the latency. cores: CPU time over wall "
    "time. cold, warm: compile time with empty and filled caches. g/r/b: graphs, recompiles, "
    "graph breaks. ~: within noise of the baseline."
)


def grouped(rows: Iterable[Row], key: Callable[[Row], KeyT]) -> dict[KeyT, list[Row]]:
    groups: dict[KeyT, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def by_case(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Rows under their headings. Untimed rows finish first, but read best last."""
    groups = grouped(rows, lambda row: f"{row.scenario}: {row.case}")
    for group in groups.values():
        group.sort(key=lambda row: row.variant if row.latency_s is None else "")
    return groups


def cells(rows: Sequence[Row], narrow: bool = False) -> tuple[list[str], list[list[str]]]:
    """Headers and lines, without the columns that are empty throughout."""
    columns = [*COLUMNS.items(), *own_columns(rows).items()]
    columns = [column for column in columns if not (narrow and column[0] in MAKE_ROOM_FOR_NAMES)]
    shown = [(label, show) for label, show in columns if any(show(r) != MISSING for r in rows)]
    return [label for label, _ in shown], [[show(row) for _, show in shown] for row in rows]


def against(rows: Sequence[Row], variant: str) -> list[Row]:
    """The rows with their speed-ups taken against `variant`, in each case that timed it."""
    bases = {(r.scenario, r.case): r for r in rows if r.variant == variant and r.latency_s}
    if not bases:
        raise unknown("timed variant", variant, (row.variant for row in rows if row.latency_s))

    def rebased(row: Row) -> Row:
        if not (row.latency_s and (base := bases.get((row.scenario, row.case)))):
            return row
        centre, low, high = versus(row, base)
        extra = {key: v for key, v in row.extra.items() if key != "baseline_stands_in_for"}
        row = replace(row, baseline=variant, extra=extra)
        return replace(row, speedup=centre, speedup_low=low, speedup_high=high)

    return list(map(rebased, rows))


def render_rows(rows: Iterable[Row], request: Mapping[str, Any]) -> str:
    blocks = []
    for heading, group in by_case(rows).items():
        found = answer(group, request)
        lines = [wrapped(heading), wrapped(found.sentence + " To settle it:" * bool(found.command))]
        lines += filter(None, [_folded(found.command), wrapped(advice(group) or "")])
        lines += [
            fitted(*cells(group, narrow=bool(code_of(group))), text_columns=2),
            *(wrapped(n, "  ") for n in notes(group)),
        ]
        blocks.append("\n".join(lines))
        if code := code_of(group):
            blocks.append("\n".join(map(printable, code.splitlines())))
    return "\n\n".join(blocks)


def _folded(command: Sequence[str]) -> str:
    """Between its words only, so that it can still be pasted."""
    lines: list[str] = []
    for word in map(printable, command):
        if lines and len(lines[-1]) + len(word) < WIDTH - 3:
            lines[-1] += " " + word
        else:
            lines.append("    " + word)
    return " \\\n".join(lines)


def fitted(headers: Sequence[str], lines: Sequence[Sequence[str]], text_columns: int) -> str:
    """A table within `WIDTH`, made so by folding its widest text column."""
    align = ["left"] * text_columns + ["right"] * (len(headers) - text_columns)
    lines = [[printable(cell) for cell in line] for line in lines]
    # As a line, because tabulate would widen each column beyond its header.
    lines.insert(0, [*map(printable, headers)])
    draw = functools.partial(
        tabulate, lines, tablefmt="simple", disable_numparse=True, colalign=align
    )
    widths = [max(len(line[column]) for line in lines) or 1 for column in range(text_columns)]
    table = draw()
    while len(table.partition("\n")[0]) > WIDTH and max(widths) > 8:
        widths[widths.index(max(widths))] -= 1
        table = draw(maxcolwidths=widths)
    rule, header, *body, _ = table.splitlines()
    return "\n".join([header, rule, *body])


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(
        printable(text),
        WIDTH,
        initial_indent=indent,
        subsequent_indent=indent * 2,
        break_on_hyphens=False,
    )


def render_footer(run: Run) -> str:
    manifest = run.manifest
    versions = ", ".join(f"{name} {version}" for name, version in manifest.versions.items())
    hardware = manifest.hardware.get("gpu") or manifest.hardware.get("cpu")
    lines = [LEGEND, f"Run {run.id}: {hardware}, {manifest.threads} thread(s); {versions}."]
    if run.wall_s:
        parts = ", ".join(f"{name} {s:.0f} s" for name, s in run.wall_s.items() if name != "total")
        lines.append(f"Took {run.wall_s['total']:.0f} s: {parts}.")
    else:
        lines.append("This run did not finish; these are the rows that did.")
    return "\n".join(map(wrapped, lines))


def render_run(run: Run) -> str:
    return f"{render_rows(run.rows, run.manifest.request)}\n\n{render_footer(run)}"
