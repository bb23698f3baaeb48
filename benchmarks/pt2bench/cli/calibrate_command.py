import statistics
from collections.abc import Sequence
from typing import Any

from pt2bench.cli.options import Parser
from pt2bench.errors import InputError
from pt2bench.jobs.calibrate import RESAMPLED_RUNS, Tally, calibrate
from pt2bench.report.formats import format_records, markdown_table
from pt2bench.report.table import fitted, wrapped
from pt2bench.report.verdicts import ORDER
from pt2bench.units import human_figure


def main(argv: Sequence[str]) -> int:
    parser = Parser("calibrate")
    add = parser.add_argument
    add("--trials", type=int, default=10, metavar="N", help="live, of each kind; default: 10")
    add("--rows", type=int, default=50, metavar="N", help="in the run to stand for; default: 50")
    parser.add_budget()
    parser.add_format()
    options = parser.parse(argv)
    if min(options.trials, options.rows) < 1:
        raise InputError("--trials and --rows must be at least 1")
    records = [_record(tally) for tally in calibrate(options.trials, options.rows, options.budget)]
    keys = list(records[0])
    if options.format in ("json", "csv"):
        print(format_records(records, keys, options.format))
        return 0
    lines = [[human_figure(key, record[key]) for key in keys] for record in records]
    print(markdown_table(keys, lines) if options.format == "markdown" else fitted(keys, lines, 1))
    legend = (
        "The verdict columns count live trials; `other` is inconclusive or improvement. "
        f"`resampled` counts alarms in {RESAMPLED_RUNS} draws from the recorded pairs: a draw is "
        f"a whole run of {options.rows} rows at 0%, and one row otherwise."
    )
    print("\n" + wrapped(legend))
    return 0


def _record(tally: Tally) -> dict[str, Any]:
    decided = {name: tally.verdicts[name] for name in (ORDER[0], ORDER[-1])}
    return {
        "workload": tally.workload,
        "extra %": tally.slowdown,
        **decided,
        "other": tally.verdicts.total() - sum(decided.values()),
        "pairs": len(tally.ratios),
        "ratio": round(statistics.geometric_mean(tally.ratios), 3) if tally.ratios else None,
        "resampled": tally.resampled_alarms,
    }
