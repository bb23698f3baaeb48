from collections.abc import Sequence

from pt2bench.cli.options import Parser
from pt2bench.results.baselines import accept_known_change
from pt2bench.results.store import find_run


def main(argv: Sequence[str]) -> int:
    parser = Parser("accept")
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
