"""`bench ci`: the steps of the GitHub Action, which can be run anywhere that has a git remote."""

import json
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Sequence, Set
from pathlib import Path

import click

from pt2bench.cli import options
from pt2bench.cli.ab import ab
from pt2bench.cli.comparing import nightly
from pt2bench.cli.parsing import call
from pt2bench.cli.scenario_command import ScenarioCommand
from pt2bench.environment import checkout, git, remote
from pt2bench.errors import InputError
from pt2bench.jobs.notify import notify
from pt2bench.jobs.site import build_site
from pt2bench.results.baselines import accept_known_change
from pt2bench.results.store import find_run
from pt2bench.verdicts.outcomes import ExitStatus

UNSETTLED = "Unsettled: a regression was neither found nor ruled out. The step's summary says why."


def _job_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*", text):
        raise click.BadParameter(f"it takes letters, digits, '.', '-' and '_', not '{text}'")
    return text


def _shell_words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command(short_help="Run a step of the GitHub Action.")
@click.argument("step", type=click.Choice(["gate", "measure", "publish"]))
@click.option(
    "--measure", type=_shell_words, default="", metavar="WORDS", help="arguments for ab or nightly"
)
@options.build
@click.option("--base", metavar="REF", help="gate: a ref of origin; default: the event's base")
@click.option(
    "--strict",
    type=click.Choice(["true", "false"]),
    is_flag=False,
    flag_value="true",
    help="gate: exit with 1 unless every row was settled; default: true",
)
@click.option(
    "--job",
    type=_job_name,
    default="nightly",
    metavar="NAME",
    help="the night's job; default: nightly",
)
@click.option("--accept", metavar="REASON", help="measure: make this night the baseline")
@click.option(
    "--night",
    type=Path,
    default="night",
    metavar="DIR",
    help="where measure leaves files for publish",
)
@click.option("--site", metavar="DIR", help="publish: also build the site here")
@options.expected_jobs
def ci(
    step: str,
    measure: list[str],
    build: str | None,
    base: str | None,
    strict: str | None,
    job: str,
    accept: str | None,
    night: Path,
    site: str | None,
    expect: list[str],
) -> int:
    """Run a step of the GitHub Action: gate a pull request, measure a night, or publish it."""
    _refuse_in_other_steps("--measure", measure, step, applies_to=["gate", "measure"])
    _refuse_in_other_steps("--build", build, step, applies_to=["gate", "measure"])
    _refuse_in_other_steps("--base", base, step, applies_to=["gate"])
    _refuse_in_other_steps("--accept", accept, step, applies_to=["measure"])
    _refuse_in_other_steps("--site", site, step, applies_to=["publish"])
    _refuse_in_other_steps("--expect", expect, step, applies_to=["publish"])
    if step == "gate":
        _refuse_in_measure("--base", ab, measure)
        status = _gate([*measure, *_shared_words(build)], base, strict=strict != "false")
    elif step == "measure":
        _refuse_in_measure("--results", nightly, measure)
        status = _measure([*measure, *_shared_words(build)], job, night, accept)
    else:
        status = _publish(night, expect or [job], site)
    if status == ExitStatus.UNSETTLED:
        print(f"::error::{UNSETTLED}")
    return status


def _refuse_in_other_steps(flag: str, value: object, step: str, applies_to: list[str]) -> None:
    # The Action passes an input that was left out as an empty value.
    if value and step not in applies_to:
        raise InputError(f"{flag} applies to {' and '.join(applies_to)}, not to {step}")


def _refuse_in_measure(flag: str, command: ScenarioCommand, words: Sequence[str]) -> None:
    given, _ = command.first_pass(words)
    if flag in given:
        raise InputError(f"leave {flag} out of --measure: `bench ci` sets it")


def _shared_words(build: str | None) -> list[str]:
    """Return the options that `ab` and `nightly` both get."""
    words = []
    summary_file = os.environ.get("GITHUB_STEP_SUMMARY")
    if summary_file:
        words.append(f"--summary={summary_file}")
    if build:
        words.append(f"--build={build}")
    return words


def _gate(words: Sequence[str], base: str | None, strict: bool) -> int:
    fork_point = remote.fork_point(base or _base_of_the_event())
    checkout.fetch_submodule_history(git.root() or Path.cwd())
    words = [*words, f"--base={fork_point}"]
    if strict:
        words.append("--strict")
    given, _ = ab.first_pass(words)
    if "--results" not in given:
        words.append("--no-store")  # Nobody would read it, and later steps use the checkout.
    return call(ab, words, name="bench ab")


def _base_of_the_event() -> str:
    branch = os.environ.get("GITHUB_BASE_REF")
    if branch:
        return f"refs/heads/{branch}"
    file = os.environ.get("GITHUB_EVENT_PATH")
    event = json.loads(Path(file).read_bytes()) if file else {}
    commit = event.get("merge_group", {}).get("base_sha") or event.get("before") or ""
    # The first push of a branch has all zeros there.
    if not commit.strip("0"):
        raise InputError("this event has no base to compare with; name one with --base")
    return commit


def _measure(words: Sequence[str], job: str, night: Path, accept: str | None) -> int:
    """Run a night, and leave its new files and verdict in `night`. It only reads the remote."""
    remote.fetch_history()
    checkout.fetch_submodule_history(git.root() or Path.cwd())
    with tempfile.TemporaryDirectory(prefix="pt2bench-results-") as folder:
        stored = Path(folder)
        remote.copy_results(stored)
        earlier_paths = set(stored.rglob("*"))
        results = stored / job
        verdict = night / "verdicts" / f"{job}.json"
        verdict.unlink(missing_ok=True)
        words = [*words, f"--results={results}", f"--verdict={verdict}"]
        try:
            status = call(nightly, words, name="bench nightly")
        finally:
            # Also after an error, because accepting is the fix for an unreadable baseline.
            try:
                _accept_new_run(results, earlier_paths, accept)
            finally:
                _copy_new_files(stored, earlier_paths, night / "stored")
    return 0 if accept else status


def _accept_new_run(results: Path, earlier_paths: Set[Path], reason: str | None) -> None:
    if not results.is_dir():
        return
    run = find_run(results, None)
    if reason and run.folder not in earlier_paths:
        accept_known_change(run, reason, [])


def _copy_new_files(source: Path, earlier_paths: Set[Path], destination: Path) -> None:
    for path in source.rglob("*"):
        if path.is_file() and path not in earlier_paths:
            copy = destination / path.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)


def _publish(night: Path, expected_jobs: Sequence[str], site: str | None) -> int:
    try:
        if (night / "stored").is_dir():
            remote.push_results(night / "stored")
    finally:
        verdicts = sorted(night.glob("verdicts/*.json"))
        print(notify(verdicts, expected_jobs))
    if site:
        with tempfile.TemporaryDirectory(prefix="pt2bench-results-") as folder:
            remote.copy_results(Path(folder))
            print(build_site(Path(folder), Path(site)))
    return 0
