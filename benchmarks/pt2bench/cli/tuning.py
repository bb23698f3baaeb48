"""The command that searches for a plan."""

import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from pt2bench.cli.options import Parser, above_zero
from pt2bench.jobs.tune.goal import Goal
from pt2bench.jobs.tune.session import SCENARIO, tune_session
from pt2bench.report import tuning
from pt2bench.report.formats import format_rows
from pt2bench.report.table import render_run, wrapped


def tune_command(parser: Parser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--budget", type=above_zero, metavar="SECONDS", help="for it all; default: 300 in quick")
    add("--steps", type=int, metavar="N", help="judge by compile time plus N steps")
    add("--max-memory", metavar="SIZE", help="of a step, beyond the weights, such as 512MiB")
    add("--emit", type=Path, metavar="FILE.py", help="write the chosen plan here")
    add("--precision", dest="race_precision", type=above_zero, metavar="PERCENT", help="default: 2")
    parser.add_results()
    parser.add_format()
    request, options = parser.parse_request(argv, SCENARIO)
    goal = Goal.of(request.preset, options.budget, options.steps, options.max_memory)
    tuned = tune_session(request, goal, options.results, options.emit)
    run = tuned.run
    if options.format == "table":
        print(render_run(run))
    else:
        print(format_rows(run.rows, options.format, run.manifest.request))
    if options.format in ("json", "csv"):
        print(wrapped(tuning.verdict(run.rows)), tuned.source or "", sep="\n\n", file=sys.stderr)
    print(f"stored in {run.folder}", file=sys.stderr)
    if options.emit and tuned.source:
        print(f"the plan is in {options.emit}", file=sys.stderr)
    return 128 + signal.SIGINT if tuned.interrupted else int(not tuned.meets_the_goal)
