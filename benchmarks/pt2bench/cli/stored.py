"""The commands that work on stored runs."""

import fnmatch
import sys
from collections.abc import Sequence
from pathlib import Path

from pt2bench.cli.options import Parser
from pt2bench.errors import InputError
from pt2bench.jobs.notify import notify
from pt2bench.jobs.site import build_site
from pt2bench.report.formats import format_records, format_rows
from pt2bench.report.history import KEYS, history_records, render_history
from pt2bench.report.html import render_html
from pt2bench.report.table import against, render_run
from pt2bench.report.verdicts import format_verdicts
from pt2bench.results.asv_export import export_asv
from pt2bench.results.baselines import accept_known_change
from pt2bench.results.earlier import redacted_row_names
from pt2bench.results.merge import merge_shards
from pt2bench.results.outside import read_series
from pt2bench.results.samples import pyperf_json, read_samples
from pt2bench.results.store import SAMPLES, Run, find_run, read_runs, write_whole
from pt2bench.verdicts.compare import compare_runs
from pt2bench.verdicts.history import series_of
from pt2bench.verdicts.outcomes import exit_status_of_stored_runs
from pt2bench.verdicts.steps import steps_and_drift


def show_command(parser: Parser, argv: Sequence[str]) -> int:
    parser.add_argument("run", nargs="?", metavar="RUN", help="a folder, an id or a part of one")
    parser.add_argument("--against", metavar="VARIANT", help="take speed-ups against this one")
    parser.add_results()
    parser.add_format()
    options = parser.parse(argv)
    run = find_run(options.results, options.run)
    if options.against:
        run.rows = against(run.rows, options.against)
    if options.format == "table":
        print(render_run(run))
    else:
        print(format_rows(run.rows, options.format, run.manifest.request))
    return 0


def merge_command(parser: Parser, argv: Sequence[str]) -> int:
    parser.add_argument("shards", nargs="*", metavar="RUN|DIR", help="default: those in --results")
    parser.add_results()
    options = parser.parse(argv)
    runs = [
        run
        for name in options.shards or [str(options.results)]
        for run in (
            read_runs(Path(name)) if Path(name).is_dir() else [find_run(options.results, name)]
        )
    ]
    shards = [run for run in runs if run.manifest.request.get("shard")]
    print(merge_shards(shards, options.results, render_run).folder)
    return 0


def compare_command(parser: Parser, argv: Sequence[str]) -> int:
    for side in ("base", "head"):
        parser.add_argument(side, metavar=side.upper(), help="a run's folder, id or a part of it")
    parser.add_results()
    parser.add_format()
    options = parser.parse(argv)
    base, head = (find_run(options.results, name) for name in (options.base, options.head))
    verdicts = compare_runs(base, head)
    notes = [f"changed: {change}" for change in head.manifest.changes_since(base.manifest)]
    notes += filter(None, [head.manifest.other_conditions(base.manifest)])
    if any(verdict.suspect for verdict in verdicts):
        notes.append("times from separate runs only nominate suspects; `bench ab` confirms them")
    for note in notes:
        print(note, file=sys.stderr)
    print(format_verdicts(verdicts, options.format))
    return int(exit_status_of_stored_runs(verdicts))


def history_command(parser: Parser, argv: Sequence[str]) -> int:
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="of scenario/case/variant")
    parser.add_argument("--series", type=Path, metavar="FILE", help="a CSV or pyperf file instead")
    parser.add_results()
    parser.add_format()
    options = parser.parse(argv)
    if options.series:
        print(_outside(options.series, options.format))
        return 0
    patterns = [f"*{pattern}*" for pattern in options.patterns or [""]]
    series = [
        one
        for one in series_of(read_runs(options.results))
        if any(fnmatch.fnmatch(one.rows[0].name, pattern) for pattern in patterns)
    ]
    if not series:
        raise InputError(f"no stored row in {options.results} matches {' or '.join(patterns)}")
    records = history_records(series)
    if options.format in ("json", "csv"):
        print(format_records(records, KEYS, options.format))
    else:
        print(render_history(records, markdown=options.format == "markdown"))
    return 0


def _outside(file: Path, form: str) -> str:
    steps = [
        {"series": name, **vars(step)}
        for name, values in read_series(file).items()
        for step in steps_and_drift(values)
    ]
    if form in ("json", "csv"):
        return format_records(steps, ("series", "index", "before", "after", "kind", "until"), form)
    shapes = {
        "step": "{series}: {before:g} → {after:g} at index {index}",
        "drift": "{series}: drift {before:g} → {after:g} from index {index} to {until}",
    }
    lines = [shapes[step["kind"]].format(**step) for step in steps]
    return "\n".join(lines) or "No change point."


def report_command(parser: Parser, argv: Sequence[str]) -> int:
    parser.add_argument(
        "run", nargs="?", metavar="RUN", help="to show in detail; default: the latest"
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("report.html"), metavar="FILE")
    parser.add_results()
    options = parser.parse(argv)
    page = render_html(find_run(options.results, options.run), read_runs(options.results))
    options.output.parent.mkdir(parents=True, exist_ok=True)
    write_whole(options.output, page)
    print(options.output)
    return 0


def export_command(parser: Parser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("run", nargs="?", metavar="RUN", help="for --pyperf; default: the latest")
    add("--asv", type=Path, metavar="DIR", help="every run; the default, into .asv/history")
    add("--pyperf", type=Path, metavar="FILE", help="one run's raw samples")
    parser.add_results()
    options = parser.parse(argv)
    run = find_run(options.results, options.run)
    if options.pyperf:
        _export_samples(run, options.pyperf)
    if options.asv or not options.pyperf:
        folder = options.asv or Path(".asv/history")
        export_asv(read_runs(options.results), folder)
        print(f"asv publish --config {folder / 'asv.conf.json'}")
    return 0


def _export_samples(run: Run, output: Path) -> None:
    samples = read_samples(run.folder / SAMPLES)
    if not samples:
        raise InputError(f"run {run.id} has no timed rows")
    if run.manifest.sources is None:
        samples = dict(zip(redacted_row_names(list(samples)), samples.values(), strict=True))
    file = output / SAMPLES if output.is_dir() else output
    file.write_text(pyperf_json(samples, run.manifest))
    print(file)


def site_command(parser: Parser, argv: Sequence[str]) -> int:
    parser.add_argument("-o", "--output", type=Path, default=Path("site"), metavar="DIR")
    parser.add_results("each folder in it gets its own pages; default: results")
    options = parser.parse(argv)
    print(build_site(options.results, options.output))
    return 0


def accept_command(parser: Parser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("run", nargs="?", metavar="RUN", help="default: the latest")
    add("--reason", required=True, help="stored with the baseline")
    add("--row", action="append", default=[], metavar="PATTERN", help="of scenario/case/variant")
    parser.add_results()
    options = parser.parse(argv)
    run = find_run(options.results, options.run)
    count = accept_known_change(run, options.reason, options.row)
    print(f"Run {run.id} is now the baseline for {count} row(s).")
    return 0


def notify_command(parser: Parser, argv: Sequence[str]) -> int:
    parser.add_argument("verdicts", nargs="*", type=Path, metavar="VERDICT.json")
    parser.add_expected_jobs()
    options = parser.parse(argv)
    print(notify(options.verdicts, options.expect))
    return 0
