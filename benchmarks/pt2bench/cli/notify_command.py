from collections.abc import Sequence
from pathlib import Path

from pt2bench.cli.options import Parser
from pt2bench.jobs.notify import notify


def main(argv: Sequence[str]) -> int:
    parser = Parser("notify")
    parser.add_argument("verdicts", nargs="+", type=Path, metavar="VERDICT.json")
    print(notify(parser.parse(argv).verdicts))
    return 0
