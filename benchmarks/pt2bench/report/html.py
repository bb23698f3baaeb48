"""One HTML file with no scripts and no links out: a run in detail, trends, and comparisons."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from pt2bench import units
from pt2bench.report import table
from pt2bench.report.advice import advice
from pt2bench.report.answer import answer
from pt2bench.report.causes import explained_rows
from pt2bench.report.comparison_page import comparison_view
from pt2bench.report.history import describe_change
from pt2bench.report.icicle import icicle_of
from pt2bench.report.log_scale import LogScale
from pt2bench.report.notes import notes
from pt2bench.report.standings import spread, times, versus
from pt2bench.report.tuning import chosen_of, code_of
from pt2bench.results.rows import Row, Status
from pt2bench.results.store import NIGHTLY, Run
from pt2bench.verdicts.comparison_store import StoredComparison
from pt2bench.verdicts.history import Series, series_of


def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )


def render_index(entries: Sequence[dict[str, Any]], comparisons: Sequence[StoredComparison]) -> str:
    views = [comparison_view(comparison) for comparison in reversed(comparisons)]
    template = _environment().get_template("index.html.jinja")
    return template.render(entries=entries, comparisons=views)


def render_html(
    shown: Run | StoredComparison,
    runs: Sequence[Run],
    comparisons: Sequence[StoredComparison] = (),
) -> str:
    """Return a page that leads with `shown`. The latest of the other kind is in detail too.

    `runs` and `comparisons` are all that are stored, oldest first.
    """
    latest_first = list(reversed(comparisons))
    if isinstance(shown, Run):
        run: Run | None = shown
    else:
        run = runs[-1] if runs else None
        latest_first = [shown, *(other for other in latest_first if other != shown)]
    environment = _environment()
    environment.filters |= {"seconds": units.human_seconds, "bytes": units.human_bytes}
    environment.filters["figure"] = units.human_figure
    environment.filters["apply"] = lambda row, show: show(row)
    environment.filters["versus"] = _versus
    environment.filters["icicle"] = icicle_of
    return environment.get_template("report.html.jinja").render(
        id=shown.id,
        comparison_leads=isinstance(shown, StoredComparison),
        comparisons=[comparison_view(comparison) for comparison in latest_first],
        run=run,
        **(_run_view(run, runs) if run else {}),
    )


def _run_view(shown: Run, runs: Sequence[Run]) -> dict[str, Any]:
    alerts = {run.id: _alerted_rows(run) for run in runs}
    trends = [_trend(series, alerts) for series in series_of(runs)]
    by_case = table.by_case(shown.rows)
    return {
        "footer": table.render_footer(shown),
        "cases": [_case(heading, rows, shown) for heading, rows in by_case.items()],
        "column": table.COLUMNS,
        "compiled": _compile_costs(shown.rows),
        "trends": [trend for trend in trends if trend],
        "run_count": len(runs),
    }


def _case(heading: str, rows: Sequence[Row], run: Run) -> dict[str, Any]:
    return {
        "heading": heading,
        "rows": rows,
        "own_columns": table.own_columns(rows),
        "notes": notes(rows).all(),
        "explained": explained_rows(rows),
        "answer": answer(rows, run.manifest.request),
        "advice": advice(rows),
        "code": code_of(rows),
        "timed": [row for row in rows if row.latency_s],
        "x": LogScale.over([1.0, *(row.speedup for row in rows)], start=0, end=220, margin=1.6),
        "quality": _speed_against_quality(rows),
        "most_bytes": max(row.peak_bytes or 1 for row in rows),
    }


def _speed_against_quality(rows: Sequence[Row]) -> dict[str, Any] | None:
    lossy = [row for row in rows if row.status == Status.LOSSY and row.speedup]
    if not lossy:
        return None
    exact = [row for row in rows if row.status == Status.OK and row.speedup]
    first = lossy[0].extra["quality"]
    losses = [first["max_loss"]]
    for row in lossy:
        losses += [row.extra["quality"]["loss"], row.extra["quality"]["loss_high"]]
    x = LogScale.over(losses, start=70, end=590, margin=2)
    return {
        "rows": lossy,
        "best_exact": max(exact, key=lambda row: row.speedup or 0, default=None),
        "chosen": chosen_of(rows),
        "measure": first["measure"],
        "max_loss": first["max_loss"],
        "x": x,
        # A loss of zero has no place on a log scale, so it stands at the left edge.
        "at": lambda loss: x(max(loss, x.least)),
        "y": LogScale.over([row.speedup for row in lossy + exact], start=280, end=10, margin=1.2),
    }


def _versus(row: Row, other: Row) -> str:
    if row is other:
        return ""
    ratio = versus(row, other)
    return f"{times(ratio.centre)} ({spread(ratio)})"


def _compile_costs(rows: Sequence[Row]) -> dict[str, Any]:
    compiled = [row for row in rows if row.compile_cold_s and row.latency_s]
    chosen = chosen_of(rows)
    # A compile time of zero has no place on a log scale, so these plans are lines across it.
    uncompiled = []
    if chosen is not None:
        uncompiled = [row for row in rows if row.latency_s and row not in compiled]
    compile_times = [row.compile_cold_s for row in compiled]
    step_times = [row.latency_s for row in compiled + uncompiled]
    return {
        "rows": compiled,
        "uncompiled": uncompiled,
        "chosen": chosen,
        "x": LogScale.over(compile_times, start=70, end=590, margin=1.4),
        "y": LogScale.over(step_times, start=280, end=10, margin=1.4),
    }


def _alerted_rows(run: Run) -> set[str]:
    """Return the names of the rows that regressed in a night."""
    try:
        verdicts = json.loads((run.folder / NIGHTLY).read_bytes())["verdicts"]
        return {
            f"{verdict['scenario']}/{verdict['case']}/{verdict['variant']}"
            for verdict in verdicts
            if verdict["verdict"] == "regression"
        }
    except (OSError, ValueError, KeyError, TypeError):
        return set()  # It was not a night, or its verdict is unreadable. It gets no marks.


def _trend(series: Series, alerts: Mapping[str, set[str]]) -> dict[str, Any] | None:
    """Return what the template needs to draw a series, unless there is nothing to draw."""
    if len(series.rows) < 2:
        return None
    name = series.rows[-1].name
    changes = series.changes()
    latencies = [row.latency_s for row in series.rows]
    if not (changes or any(latencies)):
        return None
    xs = [round(6 + 308 * at / (len(latencies) - 1), 1) for at in range(len(latencies))]
    y = LogScale.over(latencies, start=66, end=12, margin=1.1)
    points = []
    alert_marks = []
    for x, latency, run in zip(xs, latencies, series.runs, strict=True):
        if latency:
            points.append(f"{x},{y(latency)}")
        if name in alerts[run.id]:
            alert_marks.append((x, run.id))
    change_marks = [
        (xs[change.index], change.worse, describe_change(vars(change))) for change in changes
    ]
    return {
        "name": name,
        "conditions": series.conditions,
        "latest": latencies[-1],
        "line": " ".join(points),
        "changes": change_marks,
        "alerts": alert_marks,
    }
