"""The commands that measure."""

import argparse
import dataclasses
import json
import os
import re
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pt2bench.cli.options import Parser
from pt2bench.errors import InputError
from pt2bench.jobs.ab import run_ab
from pt2bench.jobs.calibrate.alerts import RESAMPLED_RUNS, Tally, calibrate_alerts
from pt2bench.jobs.calibrate.intervals import calibrate_intervals
from pt2bench.jobs.nightly import Confirmation, judge
from pt2bench.jobs.run import follow_session, run_session
from pt2bench.measure.plan import Request, make_plan
from pt2bench.processes.sides import SideSpec
from pt2bench.report.formats import format_flat, format_rows
from pt2bench.report.table import render_footer, render_rows, wrapped
from pt2bench.report.verdicts import format_verdicts, night_markdown
from pt2bench.results.rows import FAILURES, Row
from pt2bench.results.store import NIGHTLY_SUMMARY, write_whole
from pt2bench.scenario import torchrun_world_size
from pt2bench.verdicts.compare import Change, any_regression


def run_command(parser: Parser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--profile", action="store_true", help="also save a Chrome trace and a TORCH_TRACE log")
    add("--resume", action="store_true", help="finish the latest interrupted run")
    add("--shard", type=_shard, metavar="I/N", help="measure the Ith of N shares of the cases")
    parser.add_results()
    parser.add_format()
    request, options = parser.parse_request(argv)
    request = dataclasses.replace(request, profile=options.profile, shard=options.shard)
    if torchrun_world_size() and os.environ["RANK"] != "0":
        follow_session(request)
        return 0
    as_table = options.format == "table"
    finished: list[Row] = []

    asked: dict[str, Any] = {}

    def show(rows: Sequence[Row], measured: Request) -> None:
        asked.update(vars(measured))  # After --resume, the earlier run's.
        finished.extend(rows)
        if as_table:
            print(render_rows(rows, asked), end="\n\n", flush=True)

    try:
        run = run_session(request, options.results, show, resuming=options.resume)
    finally:
        if finished and not as_table:
            print(format_rows(finished, options.format, asked))
    if as_table:
        print(render_footer(run))
    print(f"stored in {run.folder}", file=sys.stderr)
    return int(any(row.is_finding for row in run.rows))


def _shard(text: str) -> tuple[int, int]:
    if (found := re.fullmatch(r"(\d+)/(\d+)", text)) and 1 <= int(found[1]) <= int(found[2]):
        return int(found[1]), int(found[2])
    raise argparse.ArgumentTypeError(f"takes I/N with I from 1 to N, not '{text}'")


def ab_command(parser: Parser, argv: Sequence[str]) -> int:
    kinds = "a git ref, a folder or a Python interpreter"
    parser.add_argument("--base", required=True, metavar="SIDE", help=kinds)
    parser.add_argument("--head", metavar="SIDE", help="default: the working tree")
    parser.add_budget()
    parser.add_format()
    parser.add_results("accepted for symmetry; a live comparison stores nothing")
    request, options = parser.parse_request(argv)
    base = SideSpec.parse(options.base)
    head = SideSpec.parse(options.head) if options.head else SideSpec()
    comparison = run_ab(base, head, request, make_plan(request), options.budget)
    for side, versions in zip(("base", "head"), comparison.versions, strict=True):
        print(f"{side}: {', '.join(map(' '.join, versions.items()))}", file=sys.stderr)
    print(format_verdicts(comparison.verdicts, options.format))
    # A failure on both sides is no regression, but it is a finding, unless it was declared.
    failing = any(
        v.head in FAILURES and v.verdict == Change.INCONCLUSIVE for v in comparison.verdicts
    )
    return int(any_regression(comparison.verdicts) or failing)


def nightly_command(parser: Parser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--summary", type=Path, metavar="FILE", help="also write the Markdown summary here")
    add("--verdict", type=Path, metavar="FILE", help="also write the JSON verdict here")
    add("--confirm-all", action="store_true", help="pair every row, not only the suspects")
    add("--baseline-python", metavar="PYTHON", help="has the baseline's libraries, if they differ")
    add("--rebuild-stack", action="store_true", help="or install those with pip when needed")
    parser.add_budget()
    parser.add_results()
    parser.add_format()
    request, options = parser.parse_request(argv)
    how = Confirmation(
        options.budget, options.confirm_all, options.baseline_python, options.rebuild_stack
    )
    night = judge(run_session(request, options.results), request, how)
    summary, verdict = night_markdown(night.to_dict()), json.dumps(night.to_dict(), indent=1)
    write_whole(night.run.folder / NIGHTLY_SUMMARY, summary + "\n")
    for file, text in ((options.summary, summary), (options.verdict, verdict)):
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text + "\n")
    printed = {"json": verdict, "csv": format_verdicts(night.verdicts, "csv")}
    print(printed.get(options.format, summary))
    return int(night.outcome == "regression")


def calibrate_command(parser: Parser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--only", choices=("intervals", "alerts"), help="those of `run`, or the rule of `ab`")
    add("--trials", type=int, default=10, metavar="N", help="live, of each kind; default: 10")
    add("--rows", type=int, default=50, metavar="N", help="in the run to stand for; default: 50")
    add("--threads", type=int, metavar="N", help="for the intervals; default: the physical cores")
    parser.add_budget()
    parser.add_format()
    options = parser.parse(argv)
    if min(options.trials, options.rows, 1 if options.threads is None else options.threads) < 1:
        raise InputError("--trials, --rows and --threads must be at least 1")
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
            f"`resampled` counts alarms in {RESAMPLED_RUNS} draws from the recorded pairs: a draw "
            f"is a whole run of {options.rows} rows at 0%, and one row otherwise."
        )
        print("\n" + wrapped(legend))
    return 0


def _record(tally: Tally) -> dict[str, Any]:
    decided = {str(name): tally.verdicts[name] for name in (Change.REGRESSION, Change.UNCHANGED)}
    return {
        "workload": tally.workload,
        "extra %": tally.slowdown,
        **decided,
        "other": tally.verdicts.total() - sum(decided.values()),
        "pairs": len(tally.ratios),
        "ratio": round(statistics.geometric_mean(tally.ratios), 3) if tally.ratios else None,
        "resampled": tally.resampled_alarms,
    }
