"""The commands that set two sides against each other, live."""

import argparse
import json
import math
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from pt2bench.cli.options import Parser, above_zero
from pt2bench.errors import InputError, unknown
from pt2bench.jobs.ab import paired_plan, run_ab
from pt2bench.jobs.bisect.session import INTERRUPTED, bisect_commits, bisect_interpreters
from pt2bench.jobs.duel import Terms
from pt2bench.jobs.nightly import BISECT_SECONDS, Confirmation, judge
from pt2bench.jobs.run import run_session
from pt2bench.metrics import BUILT_IN, COLD, LATENCY
from pt2bench.processes.sides import SideSpec
from pt2bench.report.night import night_markdown
from pt2bench.report.verdicts import format_finding, format_verdicts
from pt2bench.results.store import NIGHTLY_SUMMARY, write_whole
from pt2bench.verdicts import outcomes, sequential
from pt2bench.verdicts.compare import ANSWER, STATUS
from pt2bench.verdicts.night import ALERTS, Outcome

STORES_NOTHING = "accepted for symmetry; a live comparison stores nothing"


def _add_terms(parser: Parser) -> None:
    parser.add_yielding(
        "--threshold",
        type=_percent,
        default=sequential.THRESHOLD,
        metavar="PERCENT",
        help="the least slowdown that is a regression; default: 5",
    )
    parser.add_yielding(
        "--compile-time",
        action="store_true",
        help="pair cold compile times too, at five times the threshold",
    )
    parser.add_budget()
    parser.add_format()


def _percent(text: str) -> float:
    if (percent := above_zero(text.removesuffix("%"))) == math.inf:
        raise argparse.ArgumentTypeError("takes a finite number")
    return percent / 100


def _terms(options: argparse.Namespace) -> Terms:
    return Terms(options.budget, options.threshold, options.compile_time)


def _write(file: Path | None, text: str) -> None:
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text + "\n")


def ab_command(parser: Parser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--base", required=True, metavar="SIDE", help="a git ref, a folder or a Python interpreter")
    add("--head", metavar="SIDE", help="default: the working tree")
    new = parser.add_yielding
    new("--strict", action="store_true", help="fail on rows that are inconclusive or not compared")
    new("--summary", type=Path, metavar="FILE", help="also write the result here, in Markdown")
    _add_terms(parser)
    parser.add_results(STORES_NOTHING)
    request, options = parser.parse_request(argv)
    base = SideSpec.parse(options.base)
    head = SideSpec.parse(options.head) if options.head else SideSpec()
    comparison = run_ab(base, head, request, paired_plan(request), _terms(options))
    for side, versions in zip(("base", "head"), comparison.versions, strict=True):
        print(f"{side}: {', '.join(map(' '.join, versions.items()))}", file=sys.stderr)
    print(format_verdicts(comparison.verdicts, options.format))
    _write(options.summary, "## pt2bench\n\n" + format_verdicts(comparison.verdicts, "markdown"))
    return int(outcomes.fails(comparison.verdicts, options.strict))


def bisect_command(parser: Parser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--good", metavar="REF", help="a commit before the change")
    add("--bad", default="HEAD", metavar="REF", help="one after it; default: HEAD")
    add("--python", action="append", default=[], help="interpreters instead, the good one first")
    add("--metric", action="append", default=[], metavar="KEY", help="only these; repeatable")
    add("--time-limit", type=above_zero, default=math.inf, metavar="SECONDS", help="for it all")
    _add_terms(parser)
    parser.add_results(STORES_NOTHING)
    request, options = parser.parse_request(argv)
    if bool(options.good) == bool(options.python) or len(options.python) == 1:
        raise InputError("give either --good REF, or --python two or more times")
    plan = paired_plan(request)
    metrics = [*BUILT_IN, *(metric for planned in plan for metric in planned.scenario.metrics)]
    known = {STATUS, ANSWER, LATENCY.key, COLD.key, *(m.key for m in metrics if not m.noisy)}
    for name in set(options.metric) - known:
        raise unknown("metric", name, known)
    options.compile_time |= COLD.key in options.metric
    how = (request, plan, _terms(options), options.time_limit, options.metric)
    if options.python:
        found = bisect_interpreters(options.python, *how)
    else:
        found = bisect_commits(options.good, options.bad, *how)
    print(format_finding(vars(found), options.format))
    return 128 + signal.SIGINT if found.reason == INTERRUPTED else int(bool(found.reason))


def nightly_command(parser: Parser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--summary", type=Path, metavar="FILE", help="also write the Markdown summary here")
    add("--verdict", type=Path, metavar="FILE", help="also write the JSON verdict here")
    add("--confirm-all", action="store_true", default=True, help="pair every row; the default")
    add("--baseline-python", metavar="PYTHON", help="has the baseline's libraries, if they differ")
    add("--rebuild-stack", action="store_true", help="or install those with pip when needed")
    new = parser.add_yielding
    new("--job", metavar="NAME", help="for `bench notify`; default: the name of --results")
    new("--strict", action="store_true", help="exit with 1 after an unconfirmed night too")
    new(
        "--suspects-only",
        action="store_false",
        dest="confirm_all",
        help="pair only the rows whose stored times differ",
    )
    new(
        "--bisect-budget",
        type=float,
        default=BISECT_SECONDS,
        metavar="SECONDS",
        help="for bisecting all regressions, or 0 for none; default: %(default).0f",
    )
    _add_terms(parser)
    parser.add_results()
    request, options = parser.parse_request(argv)
    how = Confirmation(
        budget=options.budget,
        every_row=options.confirm_all,
        python=options.baseline_python,
        rebuild_stack=options.rebuild_stack,
        threshold=options.threshold,
        compile_time=options.compile_time,
        bisect_seconds=options.bisect_budget,
    )
    night = judge(run_session(request, options.results, skipping=True), request, how, options.job)
    summary, verdict = night_markdown(night.to_dict()), json.dumps(night.to_dict(), indent=1)
    write_whole(night.run.folder / NIGHTLY_SUMMARY, summary + "\n")
    _write(options.summary, summary)
    _write(options.verdict, verdict)
    printed = {"json": verdict, "csv": format_verdicts(night.verdicts, "csv")}
    print(printed.get(options.format, summary))
    return int(night.outcome in ALERTS or (options.strict and night.outcome == Outcome.UNCONFIRMED))
