"""Keeps one GitHub issue in step with the nightly verdicts, through the `gh` command."""

import json
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from pt2bench.errors import InputError, first_lines
from pt2bench.report.formats import markdown_text
from pt2bench.report.night import night_markdown, setting
from pt2bench.verdicts.night import ALERTS, Outcome

TITLE = "pt2bench: nightly regression"
LONGEST_BODY = 60_000  # GitHub refuses more than 65,536 characters.
# The issue's first line remembers the jobs that have yet to report clean.
WAITING = "<!-- pt2bench waits for: {} -->"


@dataclass(frozen=True)
class Report:
    job: str | None
    file: str
    outcome: Outcome
    setting: str
    text: str


def notify(verdict_files: Sequence[Path], expected: Sequence[str] = ()) -> str:
    """Says what it did. An `expected` job that has not reported is itself an alert."""
    if not (verdict_files or expected):
        raise InputError("give the verdict files, or name the jobs with --expect")
    reports = [_read(file) for file in verdict_files if file.exists() or not expected]
    search = ("--state", "open", "--search", f'in:title "{TITLE}"', "--json", "number,title,body")
    found = json.loads(_gh("list", *search))
    issue: dict[str, Any] = next((one for one in found if one["title"] == TITLE), {})
    marker = re.match(WAITING.format("(.*?)"), issue.get("body") or "")
    awaited = expected or (list(map(unquote, marker[1].split())) if marker else [])
    silent = [job for job in awaited if not any(job in (one.job, one.file) for one in reports)]
    if any(one.outcome in ALERTS for one in reports) or (expected and silent):
        body = _body(reports, silent)
        if not issue:
            return (
                "opened " + _gh("create", "--title", TITLE, "--body-file", "-", body=body).strip()
            )
        _gh("edit", str(issue["number"]), "--body-file", "-", body=body)
        return f"updated issue {issue['number']}"
    if not issue:
        return "nothing to report"
    # A night that set a baseline, or could not confirm, is no evidence of a mend.
    if unproven := silent + [
        one.job or one.file for one in reports if one.outcome != Outcome.CLEAN
    ]:
        return f"left issue {issue['number']} open: no clean night from {', '.join(unproven)}"
    settings = "".join(f"\n- {markdown_text(one.setting)}" for one in reports if one.setting)
    _gh("close", str(issue["number"]), "--comment", "The latest night is clean.\n" + settings)
    return f"closed issue {issue['number']}"


def _body(reports: Sequence[Report], silent: Sequence[str]) -> str:
    waiting = [*silent, *(one.job for one in reports if one.job and one.outcome in ALERTS)]
    parts = [WAITING.format(" ".join(map(quote, waiting)))]
    parts += [f"The job {markdown_text(job)} did not report." for job in silent]
    worst_first = sorted(reports, key=lambda one: list(Outcome).index(one.outcome))
    return "\n\n".join([*parts, *(one.text[: LONGEST_BODY // len(reports)] for one in worst_first)])


def _read(file: Path) -> Report:
    try:
        night = json.loads(file.read_bytes())
        texts = setting(night), night_markdown(night)
        return Report(night.get("job"), file.stem, Outcome(night["outcome"]), *texts)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is not a nightly verdict: {first_lines(error)}") from error


def _gh(*arguments: str, body: str = "") -> str:
    try:
        done = subprocess.run(
            ["gh", "issue", *arguments], input=body, capture_output=True, text=True
        )
    except FileNotFoundError:
        raise InputError("`bench notify` needs GitHub's `gh` command") from None
    if done.returncode:
        raise InputError(f"`gh issue {arguments[0]}` failed: {done.stderr.strip()}")
    return done.stdout
