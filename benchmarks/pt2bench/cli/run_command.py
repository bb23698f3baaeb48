import sys
from collections.abc import Sequence

from pt2bench.cli.options import Parser
from pt2bench.measure.session import run_session
from pt2bench.report.formats import format_rows
from pt2bench.report.table import render_footer, render_rows
from pt2bench.results.rows import Row


def main(argv: Sequence[str]) -> int:
    parser = Parser("run")
    parser.add_results()
    parser.add_format()
    request, options = parser.parse_request(argv)
    as_table = options.format == "table"
    finished: list[Row] = []

    def show(rows: Sequence[Row]) -> None:
        finished.extend(rows)
        if as_table:
            print(render_rows(rows), end="\n\n", flush=True)

    try:
        run = run_session(request, options.results, show)
    finally:
        if finished and not as_table:
            print(format_rows(finished, options.format))
    if as_table:
        print(render_footer(run))
    print(f"stored in {run.folder}", file=sys.stderr)
    return int(any(row.is_finding for row in run.rows))
