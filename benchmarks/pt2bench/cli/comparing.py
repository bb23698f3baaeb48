"""The commands that compare many pairs of sides: `bisect` and `nightly`."""

import contextlib
import json
import math
import signal
from collections.abc import Sequence
from pathlib import Path

import click

from pt2bench.cli import options
from pt2bench.cli.comparing_command import ComparingCommand, write_to_each
from pt2bench.cli.scenario_command import OptionTexts
from pt2bench.environment import git
from pt2bench.errors import InputError, unknown
from pt2bench.jobs.ab import paired_plan
from pt2bench.jobs.bisect.session import INTERRUPTED, bisect_commits, bisect_interpreters
from pt2bench.jobs.nightly import BISECT_SECONDS, Confirmation, judge, measure
from pt2bench.jobs.paired_comparison import Settings
from pt2bench.measure.plan import PlannedCase
from pt2bench.measure.request import Request
from pt2bench.metrics import BUILT_IN, COLD, LATENCY
from pt2bench.processes.trees import Tree, open_tree
from pt2bench.report.night import night_markdown
from pt2bench.report.verdicts import format_finding, format_verdicts
from pt2bench.results.store import NIGHTLY_SUMMARY, write_whole
from pt2bench.verdicts.compare import ANSWER, STATUS


def _bisects_interpreters(given: OptionTexts) -> bool:
    return "--python" in given


@click.command(cls=ComparingCommand, imports_as_installed=_bisects_interpreters)
@options.scenarios
@click.option("--good", metavar="REF", help="a commit before the change")
@click.option("--bad", metavar="REF", help="a commit after it; default: HEAD")
@click.option(
    "--python",
    "interpreters",
    multiple=True,
    metavar="PYTHON",
    help="bisect these interpreters instead, the good one first; repeatable",
)
@click.option("--metric", "metrics", multiple=True, metavar="KEY", help="only this; repeatable")
@click.option(
    "--time-limit",
    type=options.number_above_zero,
    default=math.inf,
    metavar="SECONDS",
    help="time allowed for the whole search",
)
@options.what_to_measure
@options.threshold
@options.compile_time
@options.build
@options.budget_for_pairs
@options.output_format
@options.verbose
def bisect(
    request: Request,
    built: Tree | None,
    good: str | None,
    bad: str | None,
    interpreters: Sequence[str],
    metrics: Sequence[str],
    time_limit: float,
    threshold: float,
    compile_time: bool,
    build: str | None,
    budget: float,
    form: str,
    verbose: bool,
) -> int:
    """Find the first commit or interpreter that made a row worse."""
    if bool(good) == bool(interpreters) or len(interpreters) == 1:
        raise InputError("give either --good REF, or --python two or more times")
    if interpreters and bad:
        raise InputError("--bad does not apply to interpreters: the last --python is the bad one")
    if compile_time and metrics and COLD.key not in metrics:
        raise InputError(f"--compile-time does not apply unless a --metric is {COLD.key}")
    plan = paired_plan(request)
    _require_known_metrics(metrics, plan)
    pairs_compile_time = compile_time or COLD.key in metrics
    settings = Settings(budget, threshold, pairs_compile_time, explain=True)
    if good:
        found = bisect_commits(
            good=good,
            bad=bad or "HEAD",
            request=request,
            plan=plan,
            settings=settings,
            seconds=time_limit,
            metrics=metrics,
            build=build,
        )
    else:
        found = bisect_interpreters(
            names=interpreters,
            request=request,
            plan=plan,
            settings=settings,
            seconds=time_limit,
            metrics=metrics,
            build=build,
        )
    print(format_finding(vars(found), form, verbose))
    if found.reason == INTERRUPTED:
        return 128 + signal.SIGINT
    return 1 if found.reason else 0


def _require_known_metrics(keys: Sequence[str], plan: Sequence[PlannedCase]) -> None:
    metrics = list(BUILT_IN)
    for planned in plan:
        metrics += planned.scenario.metrics
    known = {STATUS, ANSWER, LATENCY.key, COLD.key}
    known.update(metric.key for metric in metrics if not metric.noisy)
    for key in keys:
        if key not in known:
            raise unknown("metric", key, known)


def _outside_a_repository(given: OptionTexts) -> bool:
    # Any other folder may hold anybody's packages.
    return git.root() is None


def _seconds_or_zero(given: str | float) -> float:
    seconds = options.number_or_nan(given)
    if not seconds >= 0:
        raise click.BadParameter(f"it takes seconds, or 0 for none, not '{given}'")
    return seconds


@click.command(cls=ComparingCommand, imports_as_installed=_outside_a_repository)
@options.scenarios
@options.what_to_measure
@options.precision
@options.processes
@options.threshold
@options.compile_time
@options.build
@options.budget_for_pairs
@click.option("--suspects-only", is_flag=True, help="pair only the rows whose stored times differ")
@click.option(
    "--baseline-python", metavar="PYTHON", help="an interpreter with the baseline's libraries"
)
@click.option(
    "--rebuild-stack", is_flag=True, help="install the baseline's libraries if they differ"
)
@click.option(
    "--bisect-budget",
    type=_seconds_or_zero,
    default=BISECT_SECONDS,
    metavar="SECONDS",
    help=f"time allowed for all bisecting, or 0 for none; default: {BISECT_SECONDS:g}",
)
@click.option("--job", metavar="NAME", help="the night's job; default: the name of --results")
@options.strict
@options.summary_files
@click.option(
    "--verdict",
    "verdict_files",
    type=Path,
    multiple=True,
    metavar="FILE",
    help="also write the verdict here, in JSON",
)
@options.results
@options.output_format
def nightly(
    request: Request,
    built: Tree | None,
    threshold: float,
    compile_time: bool,
    build: str | None,
    budget: float,
    suspects_only: bool,
    baseline_python: str | None,
    rebuild_stack: bool,
    bisect_budget: float,
    job: str | None,
    strict: bool,
    summary_files: Sequence[Path],
    verdict_files: Sequence[Path],
    results: Path,
    form: str,
) -> int:
    """Store a run, compare it with the baseline, and bisect."""
    if baseline_python and rebuild_stack:
        raise InputError("give either --baseline-python or --rebuild-stack")
    with contextlib.ExitStack() as stack:
        tree = built
        if tree is None and (git.root() is not None or build):
            tree = stack.enter_context(open_tree(build_command=build))
        confirmation = Confirmation(
            budget=budget,
            every_row=not suspects_only,
            python=baseline_python,
            rebuild_stack=rebuild_stack,
            threshold=threshold,
            compile_time=compile_time,
            bisect_seconds=bisect_budget,
            build=build,
            tree=tree,
        )
        run = measure(request, results, tree)
        night = judge(run, request, confirmation, job)
    summary = night_markdown(night.to_dict())
    verdict = json.dumps(night.to_dict(), indent=1)
    write_whole(night.run.folder / NIGHTLY_SUMMARY, summary + "\n")
    write_to_each(summary_files, summary)
    write_to_each(verdict_files, verdict)
    if form == "json":
        print(verdict)
    elif form == "csv":
        print(format_verdicts(night.verdicts, "csv"))
    else:
        print(summary)
    return int(night.exit_status(strict))
