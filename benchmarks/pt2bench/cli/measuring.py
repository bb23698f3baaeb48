"""`bench run`."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pt2bench.cli import options
from pt2bench.cli.parsing import parsed
from pt2bench.cli.scenario_command import ScenarioCommand
from pt2bench.jobs.run import follow_session, run_session
from pt2bench.measure.request import Request
from pt2bench.report.formats import format_rows
from pt2bench.report.table import render_footer, render_rows
from pt2bench.results.rows import Row
from pt2bench.scenario import torchrun_world_size


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"it takes I/N with I from 1 to N, not '{text}'")
    return int(match[1]), int(match[2])


@click.command(cls=ScenarioCommand, short_help="Measure scenarios, print the rows and store them.")
@options.scenarios
@options.what_to_measure
@options.precision
@options.budget("case", shown_default="22 or more")
@options.processes
@click.option("--explain", is_flag=True, help="say why each variant differs from the baseline")
@click.option("--profile", is_flag=True, hidden=True)  # The help must fit on a screen.
@click.option("--resume", is_flag=True, help="finish the latest interrupted run")
@click.option("--shard", type=_shard, metavar="I/N", help="measure every Nth case, from the Ith")
@options.results
@options.output_format
@options.verbose
def run(request: Request, resume: bool, results: Path, form: str, verbose: bool) -> int:
    """Measure scenarios, by default the core three. Print and store the rows."""
    if torchrun_world_size() and os.environ["RANK"] != "0":
        follow_session(request)
        return 0
    finished: list[Row] = []
    # With --resume, this is the earlier run's request.
    shown_request: dict[str, Any] = {}

    def show(rows: Sequence[Row], measured: Request) -> None:
        shown_request.update(measured.shown())
        finished.extend(rows)
        if form == "table":
            print(render_rows(rows, shown_request, verbose), end="\n\n", flush=True)

    resumes_any_run = resume and not _says_what_to_measure(request)
    try:
        stored = run_session(None if resumes_any_run else request, results, show, resuming=resume)
    finally:
        if finished and form != "table":
            print(format_rows(finished, form, shown_request, verbose))
    if form == "table":
        print(render_footer(stored))
    print(f"stored in {stored.folder}", file=sys.stderr)
    return 1 if any(row.is_finding for row in stored.rows) else 0


def _says_what_to_measure(request: Request) -> bool:
    if request.stored() != Request().stored():
        return True
    # Naming a default, as in `--preset quick`, counts too.
    context = click.get_current_context()
    sources = [context.get_parameter_source(name) for name in ("preset", "device")]
    return ParameterSource.COMMANDLINE in sources


def parse_run_request(words: Sequence[str]) -> Request:
    """Return what `bench run` would measure with these arguments."""
    with parsed(run, words, name="bench run") as context:
        return context.params["request"]
