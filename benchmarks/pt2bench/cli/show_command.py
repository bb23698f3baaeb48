from collections.abc import Sequence

from pt2bench.cli.options import Parser
from pt2bench.report.formats import format_rows
from pt2bench.report.table import render_run
from pt2bench.results.store import find_run


def main(argv: Sequence[str]) -> int:
    parser = Parser("show")
    parser.add_argument("run", nargs="?", metavar="RUN", help="a folder, an id or a part of one")
    parser.add_results()
    parser.add_format()
    options = parser.parse(argv)
    run = find_run(options.results, options.run)
    print(render_run(run) if options.format == "table" else format_rows(run.rows, options.format))
    return 0
