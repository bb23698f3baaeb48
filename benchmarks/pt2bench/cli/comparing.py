"""The commands that set two sides against each other, live."""

import argparse
import contextlib
import json
import math
import signal
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pt2bench.cli.options import Parser, above_zero
from pt2bench.cli.planning import Parsed, last_value, parsing
from pt2bench.environment import git
from pt2bench.errors import InputError, unknown
from pt2bench.jobs.ab import paired_plan, run_ab
from pt2bench.jobs.bisect.session import INTERRUPTED, Finding, bisect_commits, bisect_interpreters
from pt2bench.jobs.nightly import BISECT_SECONDS, Confirmation, judge, measure
from pt2bench.jobs.paired_comparison import Settings
from pt2bench.measure.plan import Request
from pt2bench.metrics import BUILT_IN, COLD, LATENCY
from pt2bench.processes.sides import SideSpec
from pt2bench.processes.trees import open_tree
from pt2bench.report.night import night_markdown
from pt2bench.report.verdicts import format_finding, format_verdicts
from pt2bench.results.store import NIGHTLY_SUMMARY, write_whole
from pt2bench.verdicts import outcomes, sequential
from pt2bench.verdicts.compare import ANSWER, STATUS

# Repeatable, so that a user's own file is written beside the one that `bench ci` asks for.
FILES: dict[str, Any] = {"type": Path, "action": "append", "default": [], "metavar": "FILE"}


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
    parser.add_yielding(
        "--build", metavar="COMMAND", help="run in a copy of each side before it is measured"
    )
    parser.add_budget()
    parser.add_format()


def _percent(text: str) -> float:
    if (percent := above_zero(text.removesuffix("%"))) == math.inf:
        raise argparse.ArgumentTypeError("takes a finite number")
    return percent / 100


def _seconds_or_none(text: str) -> float:
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise argparse.ArgumentTypeError(f"takes seconds, or 0 for none, not '{text}'")


def _refuse_what_cannot_act(parser: Parser, parsed: Parsed) -> None:
    if parsed.request.processes is not None:
        parser.error(
            "--processes does not apply: pairs of processes are added until a row is settled, "
            "and --budget limits that"
        )
    if parsed.options.results:
        parser.error("--results does not apply: a live comparison stores nothing")


def _terms(options: argparse.Namespace) -> Settings:
    return Settings(options.budget, options.threshold, options.compile_time)


def _write(files: Sequence[Path], text: str) -> None:
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text + "\n")


def ab_command(parser: Parser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--base", required=True, metavar="SIDE", help="a git ref, a folder or a Python interpreter")
    add("--head", metavar="SIDE", help="default: the working tree")
    add("--results", help=argparse.SUPPRESS)
    new = parser.add_yielding
    new("--strict", action="store_true", help="exit with 1 unless every row was settled")
    new("--summary", **FILES, help="also write the result here, in Markdown")
    _add_terms(parser)
    named = (last_value(argv, "--base"), last_value(argv, "--head"))
    if named[0] == "":  # An unset variable in a script must not set the code against itself.
        parser.error("--base is empty")
    specs = [SideSpec.parse(name) if name else SideSpec() for name in named]
    same_files = all(spec.is_working_tree for spec in specs)
    with parsing(parser, argv, as_installed=same_files) as parsed:
        _refuse_what_cannot_act(parser, parsed)
        request, options = parsed.request, parsed.options
        sides = []
        for spec in specs:
            tree = parsed.built if spec == SideSpec() else None
            shared = {"build": options.build, "only_the_stack_differs": same_files}
            sides.append(replace(spec, tree=tree, **shared))
        base, head = sides
        plan = paired_plan(request)
        comparison = run_ab(base, head, request, plan, _terms(options), list_rows=not same_files)
    for side, versions in zip(("base", "head"), comparison.versions, strict=True):
        print(f"{side}: {', '.join(map(' '.join, versions.items()))}", file=sys.stderr)
    print(format_verdicts(comparison.verdicts, options.format))
    _write(options.summary, "## pt2bench\n\n" + format_verdicts(comparison.verdicts, "markdown"))
    return int(outcomes.exit_status(comparison.verdicts, options.strict))


def bisect_command(parser: Parser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--good", metavar="REF", help="a commit before the change")
    add("--bad", metavar="REF", help="one after it; default: HEAD")
    add("--python", action="append", default=[], help="interpreters instead, the good one first")
    add("--metric", action="append", default=[], metavar="KEY", help="only these; repeatable")
    add("--time-limit", type=above_zero, default=math.inf, metavar="SECONDS", help="for it all")
    add("--results", help=argparse.SUPPRESS)
    _add_terms(parser)
    of_interpreters = last_value(argv, "--python") is not None
    with parsing(parser, argv, as_installed=of_interpreters) as parsed:
        _refuse_what_cannot_act(parser, parsed)
        found = _bisect(parsed.request, parsed.options)
    print(format_finding(vars(found), parsed.options.format))
    return 128 + signal.SIGINT if found.reason == INTERRUPTED else int(bool(found.reason))


def _bisect(request: Request, options: argparse.Namespace) -> Finding:
    if bool(options.good) == bool(options.python) or len(options.python) == 1:
        raise InputError("give either --good REF, or --python two or more times")
    if options.python and options.bad:
        raise InputError("--bad does not apply to interpreters: the last --python is the bad one")
    if options.compile_time and options.metric and COLD.key not in options.metric:
        raise InputError(f"--compile-time does not apply unless a --metric is {COLD.key}")
    plan = paired_plan(request)
    metrics = [*BUILT_IN, *(metric for planned in plan for metric in planned.scenario.metrics)]
    known = {STATUS, ANSWER, LATENCY.key, COLD.key, *(m.key for m in metrics if not m.noisy)}
    for name in set(options.metric) - known:
        raise unknown("metric", name, known)
    options.compile_time |= COLD.key in options.metric
    how = (request, plan, _terms(options), options.time_limit, options.metric, options.build)
    if options.python:
        return bisect_interpreters(options.python, *how)
    return bisect_commits(options.good, options.bad or "HEAD", *how)


def nightly_command(parser: Parser, argv: Sequence[str]) -> int:
    add = parser.add_argument
    add("--summary", **FILES, help="also write the Markdown summary here")
    add("--verdict", **FILES, help="also write the JSON verdict here")
    add("--confirm-all", action="store_true", help="pair every row; the default")
    add("--baseline-python", metavar="PYTHON", help="has the baseline's libraries, if they differ")
    add("--rebuild-stack", action="store_true", help="or install those with pip when needed")
    new = parser.add_yielding
    new("--job", metavar="NAME", help="for `bench notify`; default: the name of --results")
    new("--strict", action="store_true", help="exit with 1 unless every row was settled")
    new("--suspects-only", action="store_true", help="pair only the rows whose stored times differ")
    new(
        "--bisect-budget",
        type=_seconds_or_none,
        default=BISECT_SECONDS,
        metavar="SECONDS",
        help="for bisecting all regressions, or 0 for none; default: %(default).0f",
    )
    _add_terms(parser)
    parser.add_results()
    in_a_repository = git.root() is not None  # Any other folder may hold anybody's packages.
    with contextlib.ExitStack() as stack:
        parsed = stack.enter_context(parsing(parser, argv, as_installed=not in_a_repository))
        request, options = parsed.request, parsed.options
        how = _confirmation(options)
        tree = parsed.built
        if tree is None and (in_a_repository or options.build):
            tree = stack.enter_context(open_tree(build_command=options.build))
        run = measure(request, options.results, tree)
        night = judge(run, request, replace(how, tree=tree), options.job)
    summary, verdict = night_markdown(night.to_dict()), json.dumps(night.to_dict(), indent=1)
    write_whole(night.run.folder / NIGHTLY_SUMMARY, summary + "\n")
    _write(options.summary, summary)
    _write(options.verdict, verdict)
    printed = {"json": verdict, "csv": format_verdicts(night.verdicts, "csv")}
    print(printed.get(options.format, summary))
    return int(night.exit_status(options.strict))


def _confirmation(options: argparse.Namespace) -> Confirmation:
    if options.confirm_all and options.suspects_only:
        raise InputError("give either --confirm-all or --suspects-only")
    if options.baseline_python and options.rebuild_stack:
        raise InputError("give either --baseline-python or --rebuild-stack")
    return Confirmation(
        budget=options.budget,
        every_row=not options.suspects_only,
        python=options.baseline_python,
        rebuild_stack=options.rebuild_stack,
        threshold=options.threshold,
        compile_time=options.compile_time,
        bisect_seconds=options.bisect_budget,
        build=options.build,
    )
