"""`bench tune`."""

import signal
import sys
from pathlib import Path

import click

from pt2bench.cli import options
from pt2bench.cli.scenario_command import ScenarioCommand
from pt2bench.jobs.tune.goal import Goal
from pt2bench.jobs.tune.session import tune_session
from pt2bench.jobs.tune.surveying import SCENARIO
from pt2bench.measure.request import Request
from pt2bench.models.plan_file import files_of
from pt2bench.report import tuning
from pt2bench.report.formats import format_rows
from pt2bench.report.table import render_run
from pt2bench.report.text import wrapped


@click.command(cls=ScenarioCommand, scenario=SCENARIO, own_arguments=["budget"])
@click.option("--steps", type=int, metavar="N", help="judge by compile time plus N steps")
@click.option(
    "--max-memory", metavar="SIZE", help="a step's limit beyond the weights, as in 512MiB"
)
@click.option("--batch-range", metavar="LEAST:MOST", help="the batch sizes that a plan must serve")
@click.option("--length-range", metavar="LEAST:MOST", help="the lengths that a plan must serve")
@click.option(
    "--quick-start", is_flag=True, help="choose a plan that compiles nothing as it starts"
)
@click.option("--emit", type=Path, metavar="FILE.py", help="write the chosen plan here")
@options.what_to_measure
@options.precision
@options.budget("case, of which tune has one", shown_default="300 in quick")
@options.processes
@options.results
@options.output_format
@options.verbose
def tune(
    request: Request,
    steps: int | None,
    max_memory: str | None,
    batch_range: str | None,
    length_range: str | None,
    quick_start: bool,
    emit: Path | None,
    budget: float | None,
    results: Path,
    form: str,
    verbose: bool,
) -> int:
    """Find the best way to compile or export a model, and give the code."""
    goal = Goal.of(
        request.preset, budget, steps, max_memory, batch_range, length_range, quick_start
    )
    tuned = tune_session(request, goal, results, emit)
    run = tuned.run
    if form == "table":
        print(render_run(run, verbose, with_code=emit is None))
    else:
        print(format_rows(run.rows, form, run.manifest.request, verbose))
    if form in ("json", "csv"):
        print(wrapped(tuning.verdict(run.rows)), tuned.source or "", sep="\n\n", file=sys.stderr)
    print(f"stored in {run.folder}", file=sys.stderr)
    if emit and tuned.source:
        print(f"the plan is in {emit}", file=sys.stderr)
        if "_Exported" in tuned.source:
            print(f"keep the folder {files_of(emit)} beside it", file=sys.stderr)
    if tuned.interrupted:
        return 128 + signal.SIGINT
    return 0 if tuned.meets_the_goal else 1
