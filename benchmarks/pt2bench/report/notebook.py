"""A comparison in a notebook: a piece of HTML with no scripts, links or style sheet."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from pt2bench.report import table
from pt2bench.report.text import printable
from pt2bench.results.rows import Row, Status
from pt2bench.units import human_seconds

TEMPLATE = Path(__file__).with_name("notebook.html.jinja")
PLOT_WIDTH = 560
MOST_STRETCH = 1.5
"""How far past the longest bar the plot reaches for an interval's end."""
# Each has a contrast of at least 3 to 1 on both white and near-black.
COLOURS = {Status.OK: "#3b8ad9", Status.LOSSY: "#9a5fd0", Status.FALLBACK: "#c07a0c"}


@dataclass(frozen=True)
class Bar:
    """An entry's time and the ends of its interval, in pixels from zero."""

    length: float
    low: float
    high: float
    is_cut_off: bool
    colour: str


def render_notebook(sentence: str, rows: Sequence[Row], notes: Sequence[str]) -> str:
    template = jinja2.Template(
        TEMPLATE.read_text(encoding="utf-8"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    headers, lines = table.cells(rows)
    return template.render(
        sentence=sentence,
        rows=rows,
        bars=_bars(rows),
        width=PLOT_WIDTH,
        figure=_figure,
        printable=printable,
        headers=headers,
        lines=lines,
        notes=notes,
        legend=table.LEGEND,
    )


def _bars(rows: Sequence[Row]) -> dict[str, Bar]:
    """Return a bar for each entry that has a time, by name."""
    timed = [row for row in rows if row.latency_s]
    if not timed:
        return {}
    longest = max(row.latency_s or 0 for row in timed)
    furthest = max(_times(row)[2] for row in timed)
    # One very wide interval must not squeeze every bar to nothing.
    edge = min(furthest, MOST_STRETCH * longest)

    def pixels(seconds: float) -> float:
        return round(PLOT_WIDTH * min(seconds / edge, 1), 1)

    bars = {}
    for row in timed:
        centre, low, high = _times(row)
        bars[row.variant] = Bar(
            length=max(pixels(centre), 1),
            low=pixels(low),
            high=pixels(high),
            is_cut_off=high > edge,
            colour=COLOURS[row.status],
        )
    return bars


def _times(row: Row) -> tuple[float, float, float]:
    assert row.latency_s
    return row.latency_s, row.latency_low_s or row.latency_s, row.latency_high_s or row.latency_s


def _figure(row: Row) -> str:
    """Return the words that follow an entry's name in the plot."""
    if not row.latency_s:
        return f"no time ({row.status})"
    if row.status == Status.OK:
        return human_seconds(row.latency_s)
    return f"{human_seconds(row.latency_s)} ({row.status})"
