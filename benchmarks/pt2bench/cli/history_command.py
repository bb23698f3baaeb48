import fnmatch
from collections.abc import Sequence
from pathlib import Path

from pt2bench.cli.options import Parser
from pt2bench.errors import InputError
from pt2bench.report.formats import format_records
from pt2bench.report.history import KEYS, history_records, render_history
from pt2bench.results.outside import read_series
from pt2bench.results.store import read_runs
from pt2bench.verdicts.history import change_points, series_of


def main(argv: Sequence[str]) -> int:
    parser = Parser("history")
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
        for step in change_points(values)
    ]
    if form in ("json", "csv"):
        return format_records(steps, ("series", "index", "before", "after"), form)
    lines = ["{series}: {before:g} → {after:g} at index {index}".format(**step) for step in steps]
    return "\n".join(lines) or "No change point."
