"""The commands that work on stored runs and comparisons."""

import fnmatch
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from pt2bench.cli import options
from pt2bench.errors import InputError
from pt2bench.jobs.lookup import find_stored, latest_run
from pt2bench.jobs.notify import notify as update_issue
from pt2bench.jobs.site import build_site
from pt2bench.report.comparisons import format_comparison
from pt2bench.report.formats import format_records, format_rows
from pt2bench.report.history import KEYS, history_records, render_history
from pt2bench.report.html import render_html
from pt2bench.report.table import against, render_run
from pt2bench.report.verdicts import format_verdicts
from pt2bench.results.asv_export import export_asv
from pt2bench.results.baselines import accept_known_change
from pt2bench.results.external_series import read_series
from pt2bench.results.merge import merge_shards
from pt2bench.results.old_runs import redacted_row_names
from pt2bench.results.samples import pyperf_json, read_samples
from pt2bench.results.store import SAMPLES, Run, find_run, read_runs, write_whole
from pt2bench.verdicts.compare import compare_runs
from pt2bench.verdicts.comparison_store import StoredComparison, read_comparisons
from pt2bench.verdicts.history import series_of
from pt2bench.verdicts.outcomes import exit_status_of_stored_runs
from pt2bench.verdicts.steps import steps_and_drift

run_name = click.argument("run_name", required=False, metavar="[RUN]")
ABOUT_RUN = "RUN is a folder, an id or a part of one. The default is the latest run."
ABOUT_RUN_OR_COMPARISON = (
    "RUN is the path or the id of a run or a comparison, or a part of an id. "
    "The default is the latest."
)


@click.command(epilog=ABOUT_RUN_OR_COMPARISON)
@run_name
@click.option(
    "--against", "baseline", metavar="VARIANT", help="take speed-ups against this variant"
)
@options.results
@options.output_format
@options.verbose
def show(
    run_name: str | None, baseline: str | None, results: Path, form: str, verbose: bool
) -> int:
    """Print a stored run or comparison."""
    found = find_stored(results, run_name)
    # A program that reads rows must not get verdicts because somebody has run `bench ab` since.
    wants_rows = not run_name and (baseline or form in ("json", "csv"))
    if isinstance(found, StoredComparison) and wants_rows:
        found = _latest_run_in_place_of(found, results)
    if isinstance(found, StoredComparison):
        if baseline:
            raise InputError(f"--against applies to a run, and {found.id} is a comparison")
        print(format_comparison(found, form, verbose))
        return 0

    run = found
    if baseline:
        run.rows = against(run.rows, baseline)
    if form == "table":
        print(render_run(run, verbose))
    else:
        print(format_rows(run.rows, form, run.manifest.request, verbose))
    return 0


def _latest_run_in_place_of(comparison: StoredComparison, results: Path) -> Run | StoredComparison:
    run = latest_run(results)
    if run is None:
        return comparison
    hint = f"`bench show {comparison.id}` shows a later comparison"
    print(f"this is the latest run; {hint}", file=sys.stderr)
    return run


@click.command(epilog="The default is the shards in --results.")
@click.argument("names", nargs=-1, metavar="[RUN|DIR]...")
@options.results
def merge(names: Sequence[str], results: Path) -> int:
    """Join the runs of --shard into one."""
    runs: list[Run] = []
    for name in names or [str(results)]:
        if Path(name).is_dir():
            runs += read_runs(Path(name))
        else:
            runs.append(find_run(results, name))
    shards = [run for run in runs if run.manifest.request.get("shard")]
    print(merge_shards(shards, results, render_run).folder)
    return 0


@click.command(epilog="BASE and HEAD are each a run's folder, its id or a part of that.")
@click.argument("base_name", metavar="BASE")
@click.argument("head_name", metavar="HEAD")
@options.results
@options.output_format
@options.verbose
def compare(base_name: str, head_name: str, results: Path, form: str, verbose: bool) -> int:
    """Compare two stored runs."""
    base = find_run(results, base_name)
    head = find_run(results, head_name)
    verdicts = compare_runs(base, head)
    for change in head.manifest.changes_since(base.manifest):
        print(f"changed: {change}", file=sys.stderr)
    other_conditions = head.manifest.other_conditions(base.manifest)
    if other_conditions:
        print(other_conditions, file=sys.stderr)
    if any(verdict.suspect for verdict in verdicts):
        caution = "times from separate runs only nominate suspects; `bench ab` confirms them"
        print(caution, file=sys.stderr)
    print(format_verdicts(verdicts, form, verbose=verbose))
    return int(exit_status_of_stored_runs(verdicts))


@click.command(epilog="A PATTERN matches any part of scenario/case/variant.")
@click.argument("patterns", nargs=-1, metavar="[PATTERN]...")
@click.option(
    "--series", "series_file", type=Path, metavar="FILE", help="read a CSV or pyperf file instead"
)
@options.results
@options.output_format
@options.verbose
def history(
    patterns: Sequence[str], series_file: Path | None, results: Path, form: str, verbose: bool
) -> int:
    """Show each row across runs, with its change points."""
    if series_file:
        print(_change_points_in_file(series_file, form))
        return 0
    globs = [f"*{pattern}*" for pattern in patterns or [""]]
    matching = []
    for series in series_of(read_runs(results)):
        if any(fnmatch.fnmatch(series.rows[0].name, glob) for glob in globs):
            matching.append(series)
    if not matching:
        raise InputError(f"no stored row in {results} matches {' or '.join(globs)}")
    records = history_records(matching)
    if form in ("json", "csv"):
        print(format_records(records, KEYS, form))
    else:
        print(render_history(records, markdown=form == "markdown", verbose=verbose))
    return 0


def _change_points_in_file(file: Path, form: str) -> str:
    steps = []
    for name, values in read_series(file).items():
        for step in steps_and_drift(values):
            steps.append({"series": name, **vars(step)})
    if form in ("json", "csv"):
        return format_records(steps, ("series", "index", "before", "after", "kind", "until"), form)
    templates = {
        "step": "{series}: {before:g} → {after:g} at index {index}",
        "drift": "{series}: drift {before:g} → {after:g} from index {index} to {until}",
    }
    lines = [templates[step["kind"]].format(**step) for step in steps]
    return "\n".join(lines) or "No change point."


@click.command(epilog=f"{ABOUT_RUN_OR_COMPARISON} It is the one that leads the page.")
@run_name
@click.option(
    "-o", "--output", type=Path, default="report.html", metavar="FILE", help="default: report.html"
)
@options.results
def report(run_name: str | None, output: Path, results: Path) -> int:
    """Write one HTML file that works offline."""
    shown = find_stored(results, run_name)
    # One that is named by its path needs no results folder.
    runs = read_runs(results) if results.is_dir() else []
    page = render_html(shown, runs, read_comparisons(results))
    output.parent.mkdir(parents=True, exist_ok=True)
    write_whole(output, page)
    print(output)
    return 0


@click.command(epilog=f"{ABOUT_RUN} With neither option, every run goes to .asv/history.")
@run_name
@click.option("--asv", type=Path, metavar="DIR", help="write every run here, as asv's history")
@click.option("--pyperf", type=Path, metavar="FILE", help="write RUN's raw samples here")
@options.results
def export(run_name: str | None, asv: Path | None, pyperf: Path | None, results: Path) -> int:
    """Export stored runs for asv, or one run's samples for pyperf."""
    run = find_run(results, run_name)
    if pyperf:
        _export_samples(run, pyperf)
    if asv or not pyperf:
        folder = asv or Path(".asv/history")
        export_asv(read_runs(results), folder)
        print(f"asv publish --config {folder / 'asv.conf.json'}")
    return 0


def _export_samples(run: Run, output: Path) -> None:
    samples = read_samples(run.folder / SAMPLES)
    if not samples:
        raise InputError(f"run {run.id} has no timed rows")
    if run.manifest.sources is None:
        names = redacted_row_names(list(samples))
        samples = dict(zip(names, samples.values(), strict=True))
    file = output / SAMPLES if output.is_dir() else output
    file.write_text(pyperf_json(samples, run.manifest))
    print(file)


@click.command(epilog="Each folder in --results gets its own pages: asv's history and the report.")
@click.option("-o", "--output", type=Path, default="site", metavar="DIR", help="default: site")
@options.results
def site(output: Path, results: Path) -> int:
    """Build a static site of stored runs and comparisons."""
    print(build_site(results, output))
    return 0


@click.command(epilog=ABOUT_RUN)
@run_name
@click.option("--reason", required=True, help="why; it is stored with the baseline")
@click.option(
    "--row",
    "patterns",
    multiple=True,
    metavar="PATTERN",
    help="only the rows whose scenario/case/variant match; repeatable",
)
@options.results
def accept(run_name: str | None, reason: str, patterns: Sequence[str], results: Path) -> int:
    """Make a run the nightly baseline, with a reason."""
    run = find_run(results, run_name)
    count = accept_known_change(run, reason, list(patterns))
    print(f"Run {run.id} is now the baseline for {count} row(s).")
    return 0


@click.command()
@click.argument("verdicts", nargs=-1, type=Path, metavar="[VERDICT.json]...")
@options.expected_jobs
def notify(verdicts: Sequence[Path], expect: Sequence[str]) -> int:
    """Open, update or close a GitHub issue from nightly verdicts."""
    print(update_issue(list(verdicts), expect))
    return 0
