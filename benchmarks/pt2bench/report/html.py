"""One HTML file with no scripts and no links out: a run in detail, and trends over all runs."""

import contextlib
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from pt2bench import units
from pt2bench.report import table
from pt2bench.report.advice import advice
from pt2bench.report.answer import answer
from pt2bench.report.history import describe_change
from pt2bench.report.notes import notes
from pt2bench.report.standings import plus_or_minus, times, versus
from pt2bench.report.tuning import chosen_of, code_of
from pt2bench.results.rows import Row
from pt2bench.results.store import NIGHTLY, Run
from pt2bench.verdicts.history import Series, series_of


@dataclass(frozen=True)
class LogScale:
    """From positive values to pixels."""

    least: float
    most: float
    start: float
    end: float

    @classmethod
    def over(
        cls, values: Iterable[float | None], start: float, end: float, margin: float
    ) -> "LogScale":
        known = [value for value in values if value] or [1.0]
        return cls(min(known) / margin, max(known) * margin, start, end)

    def __call__(self, value: float) -> float:
        share = math.log(value / self.least) / math.log(self.most / self.least)
        return round(self.start + (self.end - self.start) * min(max(share, 0), 1), 1)

    def ticks(self) -> list[float]:
        powers = range(math.floor(math.log10(self.least)), math.ceil(math.log10(self.most)) + 1)
        steps = (1,) if len(powers) > 4 else (1, 2, 5)
        marks = (step * 10.0**power for power in powers for step in steps)
        return [mark for mark in marks if self.least <= mark <= self.most]


def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )


def render_index(entries: Sequence[dict[str, Any]]) -> str:
    return _environment().get_template("index.html.jinja").render(entries=entries)


def render_html(shown: Run, runs: Sequence[Run]) -> str:
    environment = _environment()
    environment.filters |= {"seconds": units.human_seconds, "bytes": units.human_bytes}
    environment.filters["apply"] = lambda row, show: show(row)
    environment.filters["versus"] = _versus
    alerts = {(run.id, name) for run in runs for name in _alerted_rows(run)}
    trends = (_trend(series, alerts) for series in series_of(runs))
    return environment.get_template("report.html.jinja").render(
        run=shown,
        footer=table.render_footer(shown),
        cases=[_case(heading, rows, shown) for heading, rows in table.by_case(shown.rows).items()],
        column=table.COLUMNS,
        compiled=_compile_costs(shown.rows),
        trends=[trend for trend in trends if trend],
        run_count=len(runs),
    )


def _case(heading: str, rows: Sequence[Row], run: Run) -> dict[str, Any]:
    return {
        "heading": heading,
        "rows": rows,
        "own_columns": table.own_columns(rows),
        "notes": notes(rows),
        "answer": answer(rows, run.manifest.request),
        "advice": advice(rows),
        "code": code_of(rows),
        "timed": [row for row in rows if row.latency_s],
        "x": LogScale.over([1.0, *(row.speedup for row in rows)], 0, 220, margin=1.6),
        "most_bytes": max(row.peak_bytes or 1 for row in rows),
    }


def _versus(row: Row, other: Row) -> str:
    ratio = versus(row, other)
    return "" if row is other else f"{times(ratio.centre)} {plus_or_minus(ratio)}"


def _compile_costs(rows: Sequence[Row]) -> dict[str, Any]:
    compiled = [row for row in rows if row.graphs and row.compile_cold_s and row.latency_s]
    chosen = chosen_of(rows)
    # No compile time has no place on a log scale, so these are lines across it.
    uncompiled = [row for row in rows if chosen and row.latency_s and row not in compiled]
    return {
        "rows": compiled,
        "uncompiled": uncompiled,
        "chosen": chosen,
        "x": LogScale.over((row.compile_cold_s for row in compiled), 70, 590, margin=1.4),
        "y": LogScale.over((row.latency_s for row in compiled + uncompiled), 280, 10, margin=1.4),
    }


def _alerted_rows(run: Run) -> list[str]:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        verdicts = json.loads((run.folder / NIGHTLY).read_bytes())["verdicts"]
        regressions = (verdict for verdict in verdicts if verdict["verdict"] == "regression")
        return [f"{v['scenario']}/{v['case']}/{v['variant']}" for v in regressions]
    return []


def _trend(series: Series, alerts: set[tuple[str, str]]) -> dict[str, Any] | None:
    if len(series.rows) < 2:
        return None
    name, changes = series.rows[-1].name, series.changes()
    latencies = [row.latency_s for row in series.rows]
    if not (changes or any(latencies)):
        return None
    xs = [round(6 + 308 * at / (len(latencies) - 1), 1) for at in range(len(latencies))]
    y = LogScale.over(latencies, 66, 12, margin=1.1)
    return {
        "name": name,
        "conditions": series.conditions,
        "latest": latencies[-1],
        "line": " ".join(
            f"{x},{y(value)}" for x, value in zip(xs, latencies, strict=True) if value
        ),
        "changes": [(xs[c.index], c.worse, describe_change(vars(c))) for c in changes],
        "alerts": [
            (x, run.id) for x, run in zip(xs, series.runs, strict=True) if (run.id, name) in alerts
        ],
    }
