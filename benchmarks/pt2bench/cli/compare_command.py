import sys
from collections.abc import Sequence

from pt2bench.cli.options import Parser
from pt2bench.report.verdicts import format_verdicts
from pt2bench.results.store import find_run
from pt2bench.verdicts import compare


def main(argv: Sequence[str]) -> int:
    parser = Parser("compare")
    for side in ("base", "head"):
        parser.add_argument(side, metavar=side.upper(), help="a run's folder, id or a part of it")
    parser.add_results()
    parser.add_format()
    options = parser.parse(argv)
    base, head = (find_run(options.results, name) for name in (options.base, options.head))
    verdicts = compare.compare_runs(base, head)
    notes = [f"changed: {change}" for change in compare.what_changed(base.manifest, head.manifest)]
    notes += filter(None, [compare.different_conditions(base.manifest, head.manifest)])
    notes += [f"run {run.id} did not finish" for run in (base, head) if run.wall_s is None]
    if any(verdict.suspect for verdict in verdicts):
        notes.append("times from separate runs only nominate suspects; `bench ab` confirms them")
    for note in notes:
        print(note, file=sys.stderr)
    print(format_verdicts(verdicts, options.format))
    return int(compare.any_regression(verdicts))
