from collections.abc import Sequence
from pathlib import Path

from pt2bench.cli.options import Parser
from pt2bench.report.html import render_html
from pt2bench.results.store import find_run, read_runs, write_whole


def main(argv: Sequence[str]) -> int:
    parser = Parser("report")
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
