"""`bench calibrate`."""

import statistics
from collections.abc import Sequence
from typing import Any

from pt2bench.cli.options import Parser
from pt2bench.errors import InputError
from pt2bench.jobs.calibrate.alerts import BUDGET_SECONDS, RESAMPLED_RUNS, Tally, calibrate_alerts
from pt2bench.jobs.calibrate.bisection import calibrate_bisection
from pt2bench.jobs.calibrate.intervals import calibrate_intervals
from pt2bench.report.formats import format_flat
from pt2bench.report.table import wrapped
from pt2bench.verdicts.compare import Change


def calibrate_command(parser: Parser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add(
        "--only",
        choices=("twins", "intervals", "alerts", "bisect"),
        help="equal code alone, all checks of the clock, the rule of `ab`, or bisection, which "
        "runs only if named",
    )
    add("--trials", type=int, default=10, metavar="N", help="live, of each kind; default: 10")
    add("--rows", type=int, default=50, metavar="N", help="in the run to stand for; default: 50")
    add("--threads", type=int, metavar="N", help="for the clock; default: one, and then all")
    parser.add_budget(BUDGET_SECONDS)
    parser.add_format()
    options = parser.parse(argv)
    if min(options.trials, options.rows, 1 if options.threads is None else options.threads) < 1:
        raise InputError("--trials, --rows and --threads must be at least 1")
    if options.only == "twins":
        found = calibrate_intervals(
            options.trials, options.budget, options.threads, only_twins=True
        )
        print(format_flat(list(map(vars, found)), options.format, text_columns=4))
        return 0 if all(check.met for check in found) else 1
    if options.only == "bisect":
        print(format_flat(calibrate_bisection(options.trials, options.budget), options.format))
        return 0
    checks, records, prose = [], [], options.format in ("table", "markdown")
    if options.only != "alerts":
        found = calibrate_intervals(options.trials, options.budget, options.threads)
        checks = list(map(vars, found))
        if prose or options.only:
            print(format_flat(checks, options.format, text_columns=4), end="\n" * (1 + prose))
    if options.only != "intervals":
        records = list(map(_record, calibrate_alerts(options.trials, options.rows, options.budget)))
        for record in [] if prose else records:  # One list of one shape, as programs expect.
            record["intervals"] = checks if record is records[0] else []
        print(format_flat(records, options.format))
    if records and prose:
        legend = (
            "The verdict columns count live trials; `other` is inconclusive or improvement. "
            "No plant is faster, so each `improvement` is a false verdict. "
            f"`resampled` counts alarms in {RESAMPLED_RUNS} draws from the recorded sittings: "
            f"a draw is a whole run of {options.rows} rows at 0%, and one row otherwise. "
            "`seconds` is the median for a row, and `most` the longest. `timely` counts the "
            f"regressions that took at most {options.budget:g} s in all."
        )
        print("\n" + wrapped(legend))
    return 0


def _record(tally: Tally) -> dict[str, Any]:
    decided = {str(name): tally.verdicts[name] for name in (Change.REGRESSION, Change.UNCHANGED)}
    return {
        "workload": tally.workload,
        "extra %": tally.slowdown,
        "threshold": tally.threshold,
        **decided,
        "other": tally.verdicts.total() - sum(decided.values()),
        "pairs": len(tally.ratios),
        "ratio": round(statistics.geometric_mean(tally.ratios), 3) if tally.ratios else None,
        "resampled": tally.resampled_alarms,
        "seconds": round(statistics.median(tally.seconds), 1),
        "most": round(max(tally.seconds), 1),
        "improvement": tally.verdicts[Change.IMPROVEMENT],
        "timely": tally.alarms_in_time,
    }
