"""The terminal table: at most 100 columns, a block for each case, then a few plain lines."""

import functools
import textwrap
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from tabulate import tabulate

from pt2bench.metrics import BUILD_FIGURES, COLD, LATENCY, PEAK, WARM, Metric
from pt2bench.report.findings import findings
from pt2bench.results.rows import Row
from pt2bench.results.store import Run
from pt2bench.units import MISSING, human_figure, three_digits

WIDTH = 100
KeyT = TypeVar("KeyT", bound=Hashable)


def _interval(row: Row) -> str:
    if row.latency_s is None or row.latency_low_s is None or row.latency_high_s is None:
        return MISSING
    spread = max(row.latency_high_s - row.latency_s, row.latency_s - row.latency_low_s)
    percent = 100 * spread / row.latency_s
    return f"±{percent:.0f}%" if percent < 999 else ">999%"


def _speedup(row: Row) -> str:
    if row.speedup is None:
        return MISSING
    return f"{'~' * row.within_noise}{three_digits(row.speedup)}×"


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
        ("95%", _interval),
        ("speedup", _speedup),
        _column(COLD),
        _column(WARM),
        ("g/r/b", _counts),
        _column(PEAK),
    ]
)
LEGEND = (
    "cold, warm: compile time with empty and filled caches. g/r/b: graphs, recompiles, graph "
    "breaks. ~: within noise of the baseline."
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


def cells(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    """Headers and lines, without the columns that are empty throughout."""
    columns = [*COLUMNS.items(), *own_columns(rows).items()]
    shown = [(label, show) for label, show in columns if any(show(r) != MISSING for r in rows)]
    return [label for label, _ in shown], [[show(row) for _, show in shown] for row in rows]


def render_rows(rows: Iterable[Row]) -> str:
    blocks = []
    for heading, group in by_case(rows).items():
        notes = [wrapped(line, indent="  ") for line in findings(group)]
        blocks.append("\n".join([wrapped(heading), fitted(*cells(group), text_columns=2), *notes]))
    return "\n\n".join(blocks)


def fitted(headers: Sequence[str], lines: Sequence[Sequence[str]], text_columns: int) -> str:
    """A table within `WIDTH`, made so by folding its widest text column."""
    align = ["left"] * text_columns + ["right"] * (len(headers) - text_columns)
    lines = [[printable(cell) for cell in line] for line in lines]
    draw = functools.partial(
        tabulate, lines, [*map(printable, headers)], disable_numparse=True, colalign=align
    )
    widths = [max(len(line[column]) for line in lines) or 1 for column in range(text_columns)]
    table = draw()
    while max(map(len, table.splitlines())) > WIDTH and max(widths) > 8:
        widths[widths.index(max(widths))] -= 1
        table = draw(maxcolwidths=widths)
    return table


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
    return f"{render_rows(run.rows)}\n\n{render_footer(run)}"
