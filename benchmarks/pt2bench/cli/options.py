"""The options that several commands have. Each is defined once, so it has one meaning."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pt2bench.measure.budget import BUDGET_SECONDS
from pt2bench.report.formats import FORMATS
from pt2bench.verdicts import sequential

Decorator = Callable[[Any], Any]


def number_above_zero(given: str | float) -> float:
    number = number_or_nan(given)
    if not number > 0:
        raise click.BadParameter(f"it takes a number above 0, not '{given}'")
    return number


def number_or_nan(given: str | float) -> float:
    try:
        return float(given)
    except ValueError:
        return math.nan


def _percent_as_share(given: str) -> float:
    percent = number_above_zero(given.removesuffix("%"))
    if percent == math.inf:
        raise click.BadParameter("it takes a finite number")
    return percent / 100


def _split_jobs(context: click.Context, option: click.Parameter, given: list[str]) -> list[str]:
    return " ".join(given).replace(",", " ").split()


def _together(*decorators: Decorator) -> Decorator:
    """Return one decorator that adds all these options, in this order."""

    def add_all(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return add_all


# What to measure. `ScenarioCommand` gathers these into the command's `request`.

scenarios = click.argument("scenarios", nargs=-1, metavar="[SCENARIO|FILE.py]...")
what_to_measure = _together(
    click.option(
        "--preset", default="quick", metavar="NAME", help="smoke, quick (default) or full"
    ),
    click.option(
        "--variant", "variants", multiple=True, metavar="NAME", help="only this variant; repeatable"
    ),
    click.option(
        "--case", "cases", multiple=True, metavar="NAME", help="only this case; repeatable"
    ),
    click.option("--device", default="cpu", metavar="NAME", help="cpu (default) or cuda"),
    click.option("--threads", type=int, metavar="N", help="default: the cores, or 1 of only 2"),
    click.option("--backend", metavar="NAME", help="torch.compile's backend; default: inductor"),
    click.option("--tolerance", metavar="X", help="relative error allowed in an answer"),
    click.option(
        "--timeout", type=float, metavar="SECONDS", help="running time allowed to a worker"
    ),
)
processes = click.option(
    "--processes", type=int, metavar="N", help="a fixed number of processes for each variant"
)
precision = click.option(
    "--precision",
    type=number_above_zero,
    metavar="PERCENT",
    help="stop when close speed-ups are this exact; default: 2",
)


def budget(each: str, default: float | None = None, shown_default: str | None = None) -> Decorator:
    """Return `--budget`: the time allowed for each thing that the command compares."""
    shown = shown_default or f"{default:g}"
    return click.option(
        "--budget",
        type=number_above_zero,
        default=default,
        metavar="SECONDS",
        help=f"time allowed for each {each}; default: {shown}",
    )


# How two sides are compared.

budget_for_pairs = budget("row's pairs", default=BUDGET_SECONDS)
threshold = click.option(
    "--threshold",
    type=_percent_as_share,
    default=f"{100 * sequential.THRESHOLD:g}",
    metavar="PERCENT",
    help=f"the least slowdown that is a regression; default: {100 * sequential.THRESHOLD:g}",
)
compile_time = click.option(
    "--compile-time", is_flag=True, help="pair cold compile times too, at five times the threshold"
)
build = click.option(
    "--build", metavar="COMMAND", help="run this in a copy of each side before it is measured"
)
strict = click.option("--strict", is_flag=True, help="exit with 1 unless every row was settled")
expected_jobs = click.option(
    "--expect",
    multiple=True,
    callback=_split_jobs,
    metavar="JOB,...",
    help="the jobs that must report; one that does not is an alert",
)


# Where the result goes.

results = click.option(
    "--results",
    type=Path,
    default="results",
    metavar="DIR",
    help="the folder of stored results; default: results",
)
output_format = click.option(
    "--format",
    "form",
    type=click.Choice(FORMATS),
    default="table",
    metavar="NAME",
    help="table (default), markdown, csv or json",
)
verbose = click.option("--verbose", is_flag=True, help="print every note under a table")
# Repeatable, so that a user's own file is written beside the one that `bench ci` asks for.
summary_files = click.option(
    "--summary",
    "summary_files",
    type=Path,
    multiple=True,
    metavar="FILE",
    help="also write the result here, in Markdown",
)
