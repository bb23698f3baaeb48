from collections.abc import Sequence
from pathlib import Path

from pt2bench.alerts.issue import notify
from pt2bench.cli.options import Parser


def main(argv: Sequence[str]) -> int:
    parser = Parser("notify")
    parser.add_argument("verdicts", nargs="+", type=Path, metavar="VERDICT.json")
    print(notify(parser.parse(argv).verdicts))
    return 0
