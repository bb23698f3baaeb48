"""`bench calibrate`."""

import statistics
from typing import Any

import click

from pt2bench.cli import options
from pt2bench.errors import InputError
from pt2bench.jobs.calibrate.alerts import BUDGET_SECONDS, RESAMPLED_RUNS, Tally, calibrate_alerts
from pt2bench.jobs.calibrate.bisection import calibrate_bisection
from pt2bench.jobs.calibrate.intervals import calibrate_intervals
from pt2bench.report.formats import format_flat
from pt2bench.report.text import wrapped
from pt2bench.verdicts.compare import Change


@click.command()
@click.option(
    "--only",
    type=click.Choice(["twins", "intervals", "alerts", "bisect"]),
    metavar="PART",
    help="twins (equal code alone), intervals (all checks of the clock), alerts (the rule of "
    "`ab`) or bisect, which runs only if named",
)
@click.option("--trials", default=10, metavar="N", help="live trials of each kind; default: 10")
@click.option("--rows", default=50, metavar="N", help="rows in the simulated run; default: 50")
@click.option("--threads", type=int, metavar="N", help="default: one, and then all")
@options.budget("row's pairs", default=BUDGET_SECONDS)
@options.output_format
def calibrate(
    only: str | None, trials: int, rows: int, threads: int | None, budget: float, form: str
) -> int:
    """Test intervals, alerts and bisection on this machine."""
    if trials < 1 or rows < 1 or (threads is not None and threads < 1):
        raise InputError("--trials, --rows and --threads must be at least 1")
    if only == "twins":
        twins = calibrate_intervals(trials, budget, threads, only_twins=True)
        print(format_flat([vars(check) for check in twins], form, text_columns=4))
        return 0 if all(check.met for check in twins) else 1
    if only == "bisect":
        print(format_flat(calibrate_bisection(trials, budget), form))
        return 0

    for_people = form in ("table", "markdown")
    checks = []
    if only != "alerts":
        checks = [vars(check) for check in calibrate_intervals(trials, budget, threads)]
        if for_people or only == "intervals":
            print(format_flat(checks, form, text_columns=4))
    if only == "intervals":
        return 0

    records = [_record(tally) for tally in calibrate_alerts(trials, rows, budget)]
    if for_people:
        if checks:
            print()
        print(format_flat(records, form))
        print("\n" + wrapped(_legend(rows, budget)))
    else:
        # Programs expect one list of one shape, so the first record carries the checks.
        for record in records:
            record["intervals"] = []
        records[0]["intervals"] = checks
        print(format_flat(records, form))
    return 0


def _legend(rows: int, budget: float) -> str:
    return (
        "The verdict columns count live trials; `other` is inconclusive or improvement. "
        "No planted change is faster, so each `improvement` is a false verdict. "
        f"`resampled` counts alarms in {RESAMPLED_RUNS} draws from the recorded replicates: "
        f"a draw is a whole run of {rows} rows at 0%, and one row otherwise. "
        "`seconds` is the median for a row, and `most` the longest. `timely` counts the "
        f"regressions that took at most {budget:g} s in all."
    )


def _record(tally: Tally) -> dict[str, Any]:
    regressions = tally.verdicts[Change.REGRESSION]
    unchanged = tally.verdicts[Change.UNCHANGED]
    return {
        "workload": tally.workload,
        "extra %": tally.slowdown,
        "threshold": tally.threshold,
        "regression": regressions,
        "unchanged": unchanged,
        "other": tally.verdicts.total() - regressions - unchanged,
        "pairs": len(tally.ratios),
        "ratio": round(statistics.geometric_mean(tally.ratios), 3) if tally.ratios else None,
        "resampled": tally.resampled_alarms,
        "seconds": round(statistics.median(tally.seconds), 1),
        "most": round(max(tally.seconds), 1),
        "improvement": tally.verdicts[Change.IMPROVEMENT],
        "timely": tally.alarms_in_time,
    }
