"""Keeps one GitHub issue in step with the nightly verdicts, through the `gh` command."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pt2bench.errors import InputError, first_lines
from pt2bench.report.verdicts import night_markdown

TITLE = "pt2bench: nightly regression"
LONGEST_BODY = 60_000  # GitHub refuses more than 65,536 characters.


def notify(verdict_files: Sequence[Path]) -> str:
    """Says what it did."""
    nights = [_read(file) for file in verdict_files]
    body = "\n\n".join(text for _, text in nights)[:LONGEST_BODY]
    search = ("--state", "open", "--search", f'in:title "{TITLE}"', "--json", "number,title")
    numbers = [str(i["number"]) for i in json.loads(_gh("list", *search)) if i["title"] == TITLE]
    outcomes = {outcome for outcome, _ in nights}
    if "regression" in outcomes and numbers:
        _gh("edit", numbers[0], "--body-file", "-", body=body)
        return f"updated issue {numbers[0]}"
    if "regression" in outcomes:
        return "opened " + _gh("create", "--title", TITLE, "--body-file", "-", body=body).strip()
    # A night that set a baseline, or could not confirm, is no evidence of a mend.
    if numbers and outcomes == {"clean"}:
        _gh("close", numbers[0], "--comment", "The latest night is clean.")
        return f"closed issue {numbers[0]}"
    return "nothing to report"


def _read(file: Path) -> tuple[str, str]:
    try:
        night = json.loads(file.read_bytes())
        return night["outcome"], night_markdown(night)
    except (OSError, ValueError, KeyError, TypeError) as error:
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
