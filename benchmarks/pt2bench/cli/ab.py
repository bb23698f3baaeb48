"""`bench ab`. `pt2bench.ab` parses its arguments with this command, and shares its work."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from pt2bench.cli import options
from pt2bench.cli.comparing_command import ComparingCommand, write_to_each
from pt2bench.cli.scenario_command import OptionTexts
from pt2bench.errors import InputError
from pt2bench.jobs.ab import paired_plan, run_ab
from pt2bench.jobs.ab_record import Record
from pt2bench.jobs.paired_comparison import Settings
from pt2bench.measure.request import Request
from pt2bench.processes.sides import SideSpec
from pt2bench.processes.trees import Tree
from pt2bench.report.ab_result import AbResult
from pt2bench.report.comparisons import libraries_of
from pt2bench.report.verdicts import format_verdicts
from pt2bench.verdicts.comparison_store import StoredSettings


def _side(name: str | None) -> SideSpec:
    return SideSpec.parse(name) if name else SideSpec()


def _both_sides_are_the_working_tree(given: OptionTexts) -> bool:
    # An unset variable in a script must not set the code against itself.
    if given.get("--base") == "":
        raise InputError("--base is empty")
    sides = [_side(str(given.get(flag, ""))) for flag in ("--base", "--head")]
    return all(side.is_working_tree for side in sides)


@click.command(cls=ComparingCommand, imports_as_installed=_both_sides_are_the_working_tree)
@options.scenarios
@click.option("--base", required=True, metavar="SIDE", help="a git ref, a folder or an interpreter")
@click.option("--head", metavar="SIDE", help="default: the working tree")
@options.what_to_measure
@options.threshold
@options.compile_time
@options.build
@options.budget_for_pairs
@options.strict
@options.summary_files
@options.results
@click.option("--no-store", is_flag=True, help="do not store the comparison")
@options.output_format
@options.verbose
def ab(summary_files: Sequence[Path], **arguments: Any) -> int:
    """Compare two git refs, folders or interpreters, live."""
    result = compare_two_sides(**arguments)
    print(result)
    write_summary(result, summary_files)
    return result.exit_status


def compare_two_sides(
    request: Request,
    built: Tree | None,
    base: str,
    head: str | None,
    threshold: float,
    compile_time: bool,
    build: str | None,
    budget: float,
    strict: bool,
    results: Path,
    no_store: bool,
    form: str,
    verbose: bool,
) -> AbResult:
    """Measure and store, given the command's parsed arguments."""
    results_source = click.get_current_context().get_parameter_source("results")
    if no_store and results_source is ParameterSource.COMMANDLINE:
        raise InputError("give either --results or --no-store")
    plan = paired_plan(request)
    stored_settings = StoredSettings(
        threshold=threshold, budget=budget, compile_time=compile_time, build=build, strict=strict
    )
    record = Record(base, head or None, request, stored_settings, None if no_store else results)

    named_sides = [_side(base), _side(head)]
    same_files = all(side.is_working_tree for side in named_sides)
    sides = []
    for side in named_sides:
        tree = built if side == SideSpec() else None
        sides.append(replace(side, tree=tree, build=build, only_the_stack_differs=same_files))
    try:
        run_ab(
            base=sides[0],
            head=sides[1],
            request=request,
            plan=plan,
            settings=Settings(budget, threshold, compile_time, explain=True),
            list_rows=not same_files,
            on_progress=record.update,
        )
    finally:
        if record.file:
            print(f"stored in {record.file}", file=sys.stderr)

    comparison = record.comparison
    print(f"base: {libraries_of(comparison.base)}", file=sys.stderr)
    print(f"head: {libraries_of(comparison.head)}", file=sys.stderr)
    text = format_verdicts(comparison.verdicts, form, verbose=verbose)
    return AbResult(comparison, text, record.file)


def write_summary(result: AbResult, files: Sequence[Path]) -> None:
    markdown = format_verdicts(result.comparison.verdicts, "markdown", verbose=True)
    write_to_each(files, f"## pt2bench\n\n{markdown}")
