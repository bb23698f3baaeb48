"""`bench ci`: the steps of the GitHub Action, which can be run anywhere that has a git remote."""

import argparse
import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pt2bench.cli.comparing import ab_command, nightly_command
from pt2bench.cli.options import Parser
from pt2bench.cli.planning import last_value
from pt2bench.environment import checkout, git, remote
from pt2bench.errors import InputError
from pt2bench.jobs.notify import notify
from pt2bench.jobs.site import build_site
from pt2bench.results.baselines import accept_known_change
from pt2bench.results.store import find_run
from pt2bench.verdicts.outcomes import ExitStatus

UNSETTLED = "Unsettled: a regression was neither found nor ruled out. The step's summary says why."


def ci_command(parser: Parser, argv: Sequence[str]) -> int:
    steps = {"gate": _gate, "measure": _measure, "publish": _publish}
    add = parser.add_argument
    add("step", choices=steps)
    add("--measure", type=shlex.split, default="", metavar="WORDS", help="for `ab` or `nightly`")
    add("--build", metavar="COMMAND", help="gate and measure: run on each side")
    add("--base", metavar="REF", help="gate: a ref of origin; default: the event's")
    add("--strict", choices=("true", "false"), default="true", help="gate; default: true")
    add("--job", type=_job_name, default="nightly", help="measure: its folder on the branch")
    add("--accept", metavar="REASON", help="measure: make this night the baseline")
    add("--night", type=Path, default=Path("night"), metavar="DIR", help="from measure to publish")
    add("--site", metavar="DIR", help="publish: also build the site here")
    parser.add_expected_jobs()
    options = parser.parse(argv)
    _refuse_what_cannot_act(options)
    status = steps[options.step](options)
    if status == ExitStatus.UNSETTLED:
        print(f"::error::{UNSETTLED}")
    return status


def _refuse_what_cannot_act(options: argparse.Namespace) -> None:
    steps_of = {
        "measure": ("gate", "measure"),
        "build": ("gate", "measure"),
        "base": ("gate",),
        "accept": ("measure",),
        "site": ("publish",),
        "expect": ("publish",),
    }
    for name, steps in steps_of.items():
        if getattr(options, name) and options.step not in steps:
            raise InputError(f"--{name} applies to {' and '.join(steps)}, not to {options.step}")
    for flag in ("--base", "--results"):
        if last_value(options.measure, flag) is not None:
            raise InputError(f"leave {flag} out of --measure: `bench ci` sets it")


def _job_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", text):
        raise argparse.ArgumentTypeError(f"takes letters, digits, '.', '-' and '_', not '{text}'")
    return text


def _summary(flag: str) -> list[str]:
    return [f"{flag}={file}"] if (file := os.environ.get("GITHUB_STEP_SUMMARY")) else []


def _build(options: argparse.Namespace) -> list[str]:
    return [f"--gate-build={options.build}"] if options.build else []


def _gate(options: argparse.Namespace) -> int:
    base = remote.fork_point(options.base or _base_of_the_event())
    checkout.fetch_submodule_history(git.root() or Path.cwd())
    words = [f"--base={base}", *_summary("--gate-summary"), *_build(options)]
    if options.strict == "true":
        words.append("--gate-strict")
    return ab_command(Parser("ab"), [*options.measure, *words])


def _base_of_the_event() -> str:
    if branch := os.environ.get("GITHUB_BASE_REF"):
        return f"refs/heads/{branch}"
    file = os.environ.get("GITHUB_EVENT_PATH")
    event = json.loads(Path(file).read_bytes()) if file else {}
    commit = event.get("merge_group", {}).get("base_sha") or event.get("before") or ""
    if not commit.strip("0"):
        raise InputError("this event has no base to compare with; name one with --base")
    return commit


def _measure(options: argparse.Namespace) -> int:
    """Needs only to read the remote. It leaves the new files and the verdict in `--night`."""
    remote.fetch_history()
    checkout.fetch_submodule_history(git.root() or Path.cwd())
    with tempfile.TemporaryDirectory(prefix="pt2bench-results-") as folder:
        remote.copy_results(stored := Path(folder))
        earlier, results = set(stored.rglob("*")), stored / options.job
        verdict = options.night / "verdicts" / f"{options.job}.json"
        verdict.unlink(missing_ok=True)
        words = [f"--results={results}", f"--verdict={verdict}", *_summary("--summary")]
        words += _build(options)
        try:
            status = nightly_command(Parser("nightly"), [*options.measure, *words])
        finally:
            try:  # Also after an error, because accepting is the mend for an unreadable baseline.
                measured = (
                    results.is_dir() and (run := find_run(results, None)).folder not in earlier
                )
                if measured and options.accept:
                    accept_known_change(run, options.accept, [])
            finally:
                for file in filter(Path.is_file, set(stored.rglob("*")) - earlier):
                    copy = options.night / "stored" / file.relative_to(stored)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(file, copy)
    return 0 if options.accept else status


def _publish(options: argparse.Namespace) -> int:
    try:
        if (options.night / "stored").is_dir():
            remote.push_results(options.night / "stored")
    finally:
        verdicts = sorted(options.night.glob("verdicts/*.json"))
        print(notify(verdicts, options.expect or [options.job]))
    if options.site:
        with tempfile.TemporaryDirectory(prefix="pt2bench-results-") as folder:
            remote.copy_results(Path(folder))
            print(build_site(Path(folder), Path(options.site)))
    return 0
